"""The launcher, where maint/patches mends it."""

import hashlib
import os
import random
import signal
import subprocess
import time

from support import BIN, PrefixTest, process

MPIEXEC = BIN / "mpiexec"

# Like srun on other nodes, with SLURM_EXPORT_ENV=NONE.
# While the file "hold" exists, a node waits for the one before it to end.
SRUN = """#!/bin/sh
while [ "${1#/}" = "$1" ]; do [ "$1" != -N ] || nodes=$2; shift; done
for node in $(seq 0 $((nodes - 1))); do
    while [ "$node" != 0 ] && [ -e hold ] && [ -e /proc/$! ]; do sleep 0.02; done
    env -u CHOICE SLURM_NODEID="$node" SLURMD_NODENAME=far "$@" &
done
wait
touch srun-ended
"""

MANY_ADDRESSES = """
#include <ifaddrs.h>
#include <netinet/in.h>
enum { COUNT = 3000 };
int getifaddrs(struct ifaddrs** first) {
    static struct ifaddrs list[COUNT];
    static struct sockaddr_in addresses[COUNT];
    for (int i = 0; i < COUNT; i++) {
        addresses[i] = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK + i)}};
        list[i] = (struct ifaddrs){i + 1 < COUNT ? &list[i + 1] : 0, "lo", 0, (void*)&addresses[i]};
    }
    *first = list;
    return 0;
}
void freeifaddrs(struct ifaddrs* list) {}
"""

# A rank has mpiexec signalled while it is still a copy of its proxy.
SIGNAL_AT_FORK = """
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
pid_t setsid(void) {
    if (strcmp(program_invocation_short_name, "hydra_pmi_proxy") == 0) {
        kill(atoi(getenv("LAUNCHER")), SIGTERM);
        sleep(60);
    }
    return syscall(SYS_setsid);
}
"""

# Both ranks fail after they have greeted the proxy, which then learns of both at once.
FAIL_TOGETHER = """
for command in "init pmi_version=1 pmi_subversion=1" barrier_in; do
    echo "cmd=$command" >&"$PMI_FD" && read -r <&"$PMI_FD"
done
if [ "$PMI_RANK" = 0 ]; then
    kill -STOP $PPID
    setsid -f sh -c "sleep 0.5; kill -CONT $PPID" {PMI_FD}>&- <&- >&- 2>&-
else
    sleep 0.1
fi
exit 3
"""

# Each rank spawns CHILDREN argv[1] times, and echoes a word of input if there is an argv[2].
SPAWN = """
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char** argv) {
    MPI_Comm other;
    MPI_Info info;
    char word[8] = "";
    MPI_Init(&argc, &argv);
    MPI_Info_create(&info);
    if (getenv("CHILDS_HOST")) MPI_Info_set(info, "host", getenv("CHILDS_HOST"));
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Comm_disconnect(&other);
        const char* death = getenv("CHILD_DIES");
        if (death && *death == 'e') exit(3);
        if (death) raise(SIGTERM);
    } else {
        int children = getenv("CHILDREN") ? atoi(getenv("CHILDREN")) : 1;
        for (int i = 0; i < atoi(argv[1]); i++) {
            MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, children, info, 0, MPI_COMM_SELF, &other,
                           MPI_ERRCODES_IGNORE);
            MPI_Comm_disconnect(&other);
            usleep(i * i * 1000); /* the next spawn meets each stage of the child's end */
        }
        if (getenv("CHILD_DIES")) pause();
        if (argc > 2) scanf("%7s", word);
        puts(word);
    }
    MPI_Info_free(&info);
    return MPI_Finalize();
}
"""

# Spawns two ranks for each argument, on the hosts that it names unless it is "-".
SPAWN_MULTIPLE = """
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char** argv) {
    MPI_Comm other, node;
    MPI_Info infos[argc];
    char* commands[argc];
    int counts[argc], rank, neighbours;
    MPI_Init(&argc, &argv);
    for (int i = 1; i < argc; i++) {
        commands[i] = argv[0], counts[i] = 2, infos[i] = MPI_INFO_NULL;
        if (*argv[i] == '-') continue;
        MPI_Info_create(&infos[i]);
        MPI_Info_set(infos[i], "host", argv[i]);
    }
    if (argc > 1) {
        MPI_Comm_spawn_multiple(argc - 1, commands + 1, MPI_ARGVS_NULL, counts + 1, infos + 1, 0,
                                MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
    } else {
        MPI_Comm_get_parent(&other);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
        MPI_Comm_size(node, &neighbours);
        printf("%d %s %d\\n", rank, getenv("MPIR_CVAR_CH3_INTERFACE_HOSTNAME"), neighbours);
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
"""

# Each rank prints how many share its host.
NEIGHBOURS = """
#include <mpi.h>
#include <stdio.h>
int main(void) {
    MPI_Comm node;
    int rank, neighbours;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    printf("%d %d\\n", rank, neighbours);
    return MPI_Finalize();
}
"""

ONE_HOST, TWO_HOSTS = "-n 2", "-launcher fork -hosts 127.0.0.1,127.0.0.2 -n 2"
BY_SRUN = "-launcher slurm -launcher-exec ./srun"
FOUR_HOSTS = "-launcher fork -hosts 127.0.0.1,127.0.0.2,127.0.0.3,127.0.0.4"
BY_EACH_LAUNCHER = [f"mpiexec -launcher {name} -launcher-exec ./launcher -hosts 127.0.0.2"
                    for name in ("slurm", "rsh")]


def rows(output):
    """Lines that begin with a rank, in that order and without it."""
    lines = sorted((line.split() for line in output.splitlines()), key=lambda line: int(line[0]))
    assert [int(line[0]) for line in lines] == list(range(len(lines))), output
    return [" ".join(line[1:]) for line in lines]


class HydraTest(PrefixTest):
    def setUp(self):
        super().setUp()
        self.write_script("srun", SRUN)

    def write_script(self, name, text):
        (self.scratch / name).write_text(text)
        (self.scratch / name).chmod(0o755)

    def test_under_slurm_ranks_get_the_users_variables_and_their_own_nodes(self) -> None:
        output = self.output_of(MPIEXEC, *BY_SRUN.split(), "-hosts", "localhost", "-n", 1,
                                "sh", "-c", "echo $CHOICE $SLURMD_NODENAME",
                                CHOICE="mine", SLURMD_NODENAME="near")
        self.assertEqual(output, "mine far\n")

    def test_a_host_may_have_thousands_of_addresses(self) -> None:
        (self.scratch / "many.c").write_text(MANY_ADDRESSES)
        self.output_of("cc", "-shared", "-fPIC", "many.c", "-o", "many.so")
        output = self.output_of(MPIEXEC, "-n", 1, "echo", "started",
                                LD_PRELOAD=str(self.scratch / "many.so"))
        self.assertEqual(output, "started\n")

    def test_the_status_is_that_of_a_rank(self) -> None:
        command = [str(MPIEXEC), "-n", "2", "sh", "-c", "exit $((PMI_RANK + 1))"]
        self.assertEqual(process.run(command, {}, self.scratch, 120).status, 1)

    def test_the_status_is_kept_when_ranks_fail_together(self) -> None:
        command = [str(MPIEXEC), "-n", "2", "bash", "-c", FAIL_TOGETHER]
        self.assertNotIn(process.run(command, {}, self.scratch, 120).status, (0, None))

    def shell(self, script):
        return self.output_of("sh", "-c", script, PATH=f"{BIN}:{os.environ['PATH']}")

    def test_input_waits_for_a_slow_reader(self):
        text = random.Random(1).randbytes(3_000_001)
        (self.scratch / "input").write_bytes(text)
        for source in "<input", "cat input |":
            output = self.shell(f"{source} mpiexec -n 1 sh -c 'sleep 0.3; sha256sum'")
            self.assertEqual(output, f"{hashlib.sha256(text).hexdigest()}  -\n")

    def test_input_that_rank_0_leaves_does_not_end_the_others(self):
        for layout in ONE_HOST, TWO_HOSTS:
            for source in "yes 2>&-", "(sleep 0.3; echo late)":
                self.assertEqual(self.shell(f"{source} | mpiexec {layout} sh -c "
                                            "'test $PMI_RANK = 0 || (sleep 0.6; echo alive)'"),
                                 "alive\n")

    def test_input_may_end_after_the_ranks(self):
        rank = "echo started; until test -e go; do sleep 0.02; done; echo done"
        with subprocess.Popen([MPIEXEC, "-n", "1", "sh", "-c", rank], cwd=self.scratch, text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
            job.stdout.readline()
            job.send_signal(signal.SIGSTOP)
            (self.scratch / "go").touch()
            time.sleep(0.3)
            job.stdin.close()
            job.send_signal(signal.SIGCONT)
            self.assertEqual((job.wait(60), job.stdout.read()), (0, "done\n"))

    def test_a_signal_passes_a_host_whose_ranks_have_ended(self):
        (self.scratch / "rank").write_text(
            "trap 'echo signalled; exit' USR1; test $PMI_RANK = 0 && exec touch ended\n"
            "until test -e ended; do sleep 0.02; done\n"
            "sleep 0.3; kill -USR1 $LAUNCHER; while :; do :; done\n")
        self.assertEqual(self.shell(f"LAUNCHER=$$ exec mpiexec {TWO_HOSTS} sh rank"), "signalled\n")

    def test_a_rank_that_has_closed_its_output_gets_its_input(self):
        (self.scratch / "rank.py").write_text(
            "import os, sys\nos.closerange(1, 1024)\n"
            "sys.exit(len(sys.stdin.buffer.read()) != 1000000)\n")
        self.shell("head -c 1000000 /dev/zero | mpiexec -n 1 python3 rank.py")

    def spawning(self, script):
        (self.scratch / "spawn.c").write_text(SPAWN)
        return self.shell(f"mpicc spawn.c -o spawn && {script}")

    def test_ranks_spawn_again_and_again_onto_a_host_that_has_none(self):
        for ranks in 1, 2:
            self.assertEqual(self.spawning(
                "CHILDS_HOST=127.0.0.2 softhca mpiexec -launcher fork "
                f"-hosts 127.0.0.1:2,127.0.0.2 -n {ranks} ./spawn 8"), "\n" * ranks)

    def test_spawns_share_the_proxy_of_a_spare_host(self):
        self.assertEqual(self.spawning("softhca mpiexec -launcher fork "
                                       "-hosts 127.0.0.1:2,127.0.0.2:16 -n 2 ./spawn 8"), "\n\n")

    def test_under_slurm_a_spawn_may_span_hosts_with_and_without_ranks(self):
        self.assertEqual(self.spawning(f"CHILDREN=3 softhca mpiexec {BY_SRUN} -hosts "
                                       "127.0.0.1:2,127.0.0.2,127.0.0.3 -n 1 ./spawn 1"), "\n")

    def test_a_spawn_fills_hosts_that_are_partly_full(self):
        # Parents take the first slots, and children the rest, once over or more.
        for idlers, children in (1, 3), (2, 2), (2, 4), (2, 9):
            self.assertEqual(self.spawning(
                f"CHILDREN={children} softhca mpiexec -launcher fork -hosts "
                f"127.0.0.1:2,127.0.0.2:2,127.0.0.3 -n 1 ./spawn 1 : -n {idlers} ./spawn 0"),
                "\n" * (idlers + 1))

    def test_a_spawn_may_skip_the_first_hosts(self):
        hosts = ",".join(f"127.0.0.{each}" for each in range(1, 8))
        self.assertEqual(self.spawning(f"softhca mpiexec -launcher fork -hosts {hosts} "
                                       "-n 1 ./spawn 1 : -n 5 ./spawn 0"), "\n" * 6)

    def test_each_command_of_a_spawn_runs_on_its_own_hosts(self):
        (self.scratch / "multiple.c").write_text(SPAWN_MULTIPLE)
        self.shell("mpicc multiple.c -o multiple")
        for named, hosts in (("127.0.0.3 127.0.0.2 127.0.0.3", "332233"),
                             ("- 127.0.0.4", "2344"),
                             ("127.0.0.2:2,127.0.0.3:2 " * 2, "2233")):
            output = self.shell(f"softhca mpiexec {FOUR_HOSTS} -n 1 ./multiple {named}")
            self.assertEqual(rows(output), [f"127.0.0.{n} {hosts.count(n)}" for n in hosts])

    def test_ranks_run_where_the_rankmap_says(self):
        chance = random.Random(1)
        # The last is too irregular for PMI_process_mapping to describe.
        for count in 4, 5, 12, 500:
            hosts = chance.choices(range(4), k=count)
            output = self.shell(
                f"mpiexec {FOUR_HOSTS} -rankmap {','.join(map(str, hosts))} -n {count} "
                "sh -c 'echo $PMI_RANK $MPIR_CVAR_CH3_INTERFACE_HOSTNAME'")
            self.assertEqual(rows(output), [f"127.0.0.{host + 1}" for host in hosts])

    def test_ranks_know_who_shares_their_host(self):
        (self.scratch / "neighbours.c").write_text(NEIGHBOURS)
        self.shell("mpicc neighbours.c -o neighbours")
        for hosts in "01011", "2221", "020213132":
            output = self.shell(f"softhca mpiexec {FOUR_HOSTS} -rankmap {','.join(hosts)} "
                                f"-n {len(hosts)} ./neighbours")
            self.assertEqual(rows(output), [str(hosts.count(host)) for host in hosts])

    def test_input_reaches_rank_0_on_any_host(self):
        self.assertEqual(self.shell(f"echo mine | mpiexec {TWO_HOSTS} -rankmap 1,0 "
                                    "sh -c 'test $PMI_RANK = 1 || cat'"), "mine\n")

    def test_a_rankmap_must_place_every_rank(self):
        for rankmap in "0,2", "1", "0,-1", "a,b":
            output = self.shell(f"mpiexec {TWO_HOSTS} -rankmap {rankmap} true 2>&1; echo $?")
            self.assertRegex(output, "(?s)must give each rank a host from 0 to 1.*\n255\n")

    def test_a_spawned_rank_that_dies_fails_the_job(self):
        for host in "127.0.0.1", "127.0.0.2":
            for death, status in ("signal", 15), ("exit", 3):
                self.assertRegex(self.spawning(
                    f"CHILD_DIES={death} CHILDS_HOST={host} softhca mpiexec -launcher fork -hosts "
                    "127.0.0.1,127.0.0.2 -n 1 ./spawn 1; echo status $?"), f"status (9|{status})\n")

    def with_a_late_host(self, first_rank):
        (self.scratch / "hold").touch()
        (self.scratch / "rank").write_text(f"test $PMI_RANK = 0 || exec echo late\n{first_rank}\n")
        return self.shell(f"sh -c 'LAUNCHER=$$ exec mpiexec {BY_SRUN} -hosts 127.0.0.1,127.0.0.2 "
                          "sh rank'; echo status $?")

    def test_a_host_that_connects_after_a_failure_starts_no_ranks(self):
        output = self.with_a_late_host("kill $$")
        self.assertIn("status 15\n", output)
        self.assertNotIn("late\n", output)

    def test_a_host_that_connects_after_mpiexec_is_killed_gives_up(self):
        self.assertIn("status 137\n", self.with_a_late_host("kill -KILL $LAUNCHER; exec sleep 60"))
        self.shell("until test -e srun-ended; do sleep 0.02; done")

    def test_a_signal_may_come_before_a_host_has_connected(self):
        rank = "trap 'rm hold; exit 0' {0}; kill -{0} $LAUNCHER; while :; do :; done"
        self.assertEqual(self.with_a_late_host(rank.format("USR1")), "late\nstatus 0\n")
        output = self.with_a_late_host(rank.format("TERM"))
        self.assertRegex(output, "status (9|15)\n")
        self.assertNotIn("late\n", output)

    def with_launcher(self, script, command):
        self.write_script("launcher", f"#!/bin/sh\n{script}\n")
        # Hydra would otherwise fork for a loopback address.
        return self.shell(f"HYDRA_LAUNCHER_AUTOFORK=0 sh -c 'LAUNCHER=$$ exec env {command} true' "
                          "2>&1; echo status $?")

    def test_a_launcher_that_fails_ends_the_job(self):
        for command in BY_EACH_LAUNCHER:
            output = self.with_launcher("echo no such node >&2; exit 1", command)
            self.assertIn("no such node", output)
            self.assertRegex(output, "(?s)started on 127.0.0.2, and its launcher.*status 255\n")

    def test_a_signal_or_the_timeout_ends_a_launcher_that_is_stuck(self):
        stuck = "echo $$ >pid; {}; exec sleep 600"
        for command in BY_EACH_LAUNCHER:
            for action, limit, status in (("kill $LAUNCHER", "", 15),
                                          (":", "MPIEXEC_TIMEOUT=1", 255)):
                self.assertIn(f"status {status}\n",
                              self.with_launcher(stuck.format(action), f"{limit} {command}"))
                self.shell("while grep -qs . /proc/$(cat pid)/task/*/cmdline; do sleep 0.02; done")

    def test_a_signal_may_come_before_the_local_proxy_has_answered(self):
        self.write_script("strace", '#!/bin/sh\nkill $PPID; sleep 0.5\n'
                          'while [ "${1%hydra_pmi_proxy}" = "$1" ]; do shift; done; exec "$@"\n')
        output = self.shell("PATH=.:$PATH HYDRA_USE_STRACE=1 mpiexec -n 1 "
                            "sh -c 'sleep 5; echo ran' 2>&1; echo status $?")
        self.assertRegex(output, "status (9|15)\n")
        self.assertNotIn("ran\n", output)

    def test_a_signal_reaches_a_rank_that_has_only_been_forked(self):
        (self.scratch / "fork.c").write_text(SIGNAL_AT_FORK)
        output = self.shell("cc -shared -fPIC fork.c -o fork.so; LD_PRELOAD=$PWD/fork.so sh -c "
                            f"'LAUNCHER=$$ exec mpiexec {BY_SRUN} -hosts 127.0.0.1 echo ran' 2>&1; "
                            "echo status $?")
        self.assertIn("status 15\n", output)
        self.assertNotIn("ran\n", output)
        self.assertTrue((self.scratch / "srun-ended").exists())

    def test_a_host_that_connects_after_a_death_does_not_await_the_dead(self):
        (self.scratch / "hold").touch()
        (self.scratch / "rank").write_text(
            "trap '' USR1; ask() { echo cmd=$1 >&$PMI_FD; read -r <&$PMI_FD; }\n"
            "ask 'init pmi_version=1 pmi_subversion=1'; test $PMI_RANK = 1 || kill -KILL $$\n"
            "ask barrier_in\n")
        output = self.shell(f"mpiexec {BY_SRUN} -disable-auto-cleanup -hosts 127.0.0.1,127.0.0.2 "
                            "bash rank; echo status $?")
        self.assertRegex(output, "status (9|10)\n")  # SIGUSR1 may come before the trap

    def test_the_status_is_kept_when_other_hosts_are_ended(self):
        output = self.shell(f"mpiexec {TWO_HOSTS} sh -c 'test $PMI_RANK = 0 || {{ touch up; exec "
                            "sleep 60; }; until test -e up; do :; done; kill $$'; echo status $?")
        self.assertIn("status 15\n", output)
        self.assertNotIn("assert", output)

    def test_the_soft_limit_on_open_files_binds_only_the_ranks(self):
        hosts = ",".join(f"127.0.0.{each}" for each in range(1, 25))
        for layout in "-n 24", f"-launcher fork -hosts {hosts}":
            output = self.shell(f"ulimit -Sn 32; mpiexec {layout} sh -c 'ulimit -Sn'")
            self.assertEqual(output, "32\n" * 24)

    def test_select_refuses_more_files_than_it_can_watch(self):
        self.assertRegex(self.shell("mpiexec -demux select -n 400 true 2>&1; echo status $?"),
                         "(?s)too large for select; use -demux poll.*status [1-9]")

    def test_a_job_that_times_out_fails(self):
        self.assertRegex(self.shell(f"MPIEXEC_TIMEOUT=1 mpiexec {TWO_HOSTS} sleep 60; echo $?"),
                         "(?s)TIMED OUT.*\n255\n")

    def test_a_singleton_that_spawns_keeps_its_input(self):
        self.assertEqual(self.spawning("echo mine | softhca ./spawn 1 read"), "mine\n")
