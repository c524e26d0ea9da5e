"""Two guests and their link. They start slowly, so this needs IB_RMA_TEST_FULL to be set."""

import os
import unittest

from harness import ROOT, guest

RSH = str(guest.GUEST / "rsh")
IDENTITY = ("echo $HOSTNAME $(</proc/sys/kernel/random/boot_id) $(</sys/class/net/fabric/address) "
            "$(</sys/class/infiniband/rxe0/ports/1/gids/1)")
LOSS = "/sbin/tc qdisc show dev fabric | grep -o 'loss.*'"
PING = "busybox ping -c 3 -i 0.1 -w 3 192.0.2.2"


@unittest.skipUnless(os.environ.get("IB_RMA_TEST_FULL"), "only in maint/check full")
class Pair(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        def shell(script, limit=120, memlock=None):
            return guest.Job(["bash", "-c", script], {}, limit, memlock)

        def on_both(script):
            return guest.Job(["bash", "-c", f'{script}; {RSH} guest2 "$0"', script], {}, 120)

        jobs = {"identity": on_both(IDENTITY),
                "status": shell(f"{RSH} guest2 'printf $UID,$(ulimit -l); exit 7'", memlock=64),
                "silent": shell(f"$IB_RMA_TEST_LINK loss 100 && ! {PING}"),
                "loss": on_both(LOSS),
                "down": shell(f"$IB_RMA_TEST_LINK down && cat /sys/class/infiniband/*/ports/1/state"
                              f" && {RSH} guest2 true"),
                "restored": shell(PING),
                "stray": shell(f"{RSH} guest2 'setsid sleep 1000 & echo $! >/tmp/stray'; exit 1"),
                # It may remain as a zombie, which has no root directory.
                "ended": shell(f"{RSH} guest2 'test -s /tmp/stray -a "
                               "! -e /proc/$(</tmp/stray)/root'")}
        (ROOT / "build").mkdir(exist_ok=True)
        outcomes = list(guest.run_all(list(jobs.values()), ROOT / "build", bed="lossy"))
        cls.outcomes = dict(zip(jobs, outcomes))

    def check(self, name, status, output=None):
        outcome = self.outcomes[name]
        self.assertEqual(outcome.status, status, outcome.output)
        if output is not None:
            self.assertEqual(outcome.output, output)

    def test_each_has_its_own_name_random_state_and_addresses(self):
        self.check("identity", 0)
        self.assertEqual(len(set(self.outcomes["identity"].output.split())), 8)

    def test_the_remote_shell_keeps_user_limit_and_status(self):
        self.check("status", 7, "65534,64")

    def test_total_loss_gives_way_to_the_beds_own(self):
        self.check("silent", 0)
        self.check("loss", 0, "loss 1%\n" * 2)

    def test_a_port_goes_down_without_the_launchers_link(self):
        self.check("down", 0, "1: DOWN\n")
        self.check("restored", 0)

    def test_a_failed_job_leaves_nothing_on_the_second_guest(self):
        self.check("ended", 0)
