import unittest

from harness import direct_path
from harness.process import Outcome

THROUGH_VERBS = Outcome(0, "No Errors\nib-rma: rank 1: doorbells 7\n"
                           "ib-rma: rank 1: transport verbs\n", 0)


class Proof(unittest.TestCase):
    def test_doorbells_through_verbs_fail_a_job_unless_it_chose_them(self):
        proof = direct_path.Proof()
        self.assertIn("through verbs", proof.judge(THROUGH_VERBS, direct_path.SETTINGS))
        self.assertIsNone(proof.judge(THROUGH_VERBS, {direct_path.TRANSPORT: "verbs"}))
        self.assertEqual(direct_path.without_report(THROUGH_VERBS).output, "No Errors\n")

    def test_a_whole_set_needs_a_job_that_counted(self):
        proof = direct_path.Proof()
        self.assertIsNone(proof.judge(Outcome(0, "No Errors\n", 0), direct_path.SETTINGS))
        self.assertEqual([proof.finish(whole_set) for whole_set in (True, False)], [1, 0])
        proof.judge(Outcome(0, "ib-rma: rank 0: mlx5_doorbells 3\n", 0), direct_path.SETTINGS)
        self.assertEqual(proof.finish(True), 0)
