"""The launcher, where maint/patches mends it."""

import hashlib
import os
import random
import signal
import subprocess
import time

from support import BIN, PrefixTest, process

MPIEXEC = BIN / "mpiexec"

# Like srun on another node, with SLURM_EXPORT_ENV=NONE.
SRUN = """#!/bin/sh
while [ "${1#/}" = "$1" ]; do shift; done
exec env -u CHOICE SLURM_NODEID=0 SLURMD_NODENAME=far "$@"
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

SPAWN_AND_READ = """
#include <mpi.h>
#include <stdio.h>
int main(int argc, char** argv) {
    MPI_Comm other;
    char word[8] = "";
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other == MPI_COMM_NULL) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
        scanf("%7s", word);
        puts(word);
    }
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
"""

ONE_HOST, TWO_HOSTS = "-n 2", "-launcher fork -hosts 127.0.0.1,127.0.0.2 -n 2"


class HydraTest(PrefixTest):
    def test_under_slurm_ranks_get_the_users_variables_and_their_own_nodes(self) -> None:
        srun = self.scratch / "srun"
        srun.write_text(SRUN)
        srun.chmod(0o755)
        output = self.output_of(MPIEXEC, "-launcher", "slurm", "-launcher-exec", srun,
                                "-hosts", "localhost", "-n", 1,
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

    def test_a_singleton_that_spawns_keeps_its_input(self):
        (self.scratch / "spawn.c").write_text(SPAWN_AND_READ)
        self.assertEqual(self.shell("mpicc spawn.c -o spawn && echo mine | softhca ./spawn"),
                         "mine\n")
