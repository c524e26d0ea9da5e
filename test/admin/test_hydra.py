"""The launcher, where maint/patches mends it."""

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
