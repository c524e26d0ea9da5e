"""The core keeps to the layers of docs/architecture.md."""

import re
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "src"
LAYERS = ["base", "verbs", "memory", "transport", "endpoint", "match", "p2p", "rma", "tuning",
          "coll", "diagnosis", "api"]
# The tuner models and names the algorithms, and the collectives ask it which to run.
PARTNERS = {("tuning", "coll")}


def files_of(layers):
    return [path for layer in layers for path in (SOURCE / layer).glob("*.?pp")]


class LayersTest(unittest.TestCase):
    def test_a_layer_includes_only_those_below_it(self):
        includes = [(path, layer) for path in files_of(LAYERS)
                    for layer in re.findall(r'#include "(\w+)/', path.read_text())
                    if layer != "ib_rma"]
        self.assertGreater(len(includes), 200)
        self.assertEqual([(path.name, layer) for path, layer in includes
                          if LAYERS.index(layer) > LAYERS.index(path.parent.name)
                          and (path.parent.name, layer) not in PARTNERS], [])

    def test_nothing_above_the_seam_posts_or_polls_by_verbs(self):
        verbs = re.compile(r"\b(ibv_(send_wr|recv_wr|wc|sge|qp|cq|post_\w+|poll_cq)|mlx5dv_\w+)\b")
        naming = {path.parent.name for path in files_of(LAYERS) if verbs.search(path.read_text())}
        self.assertEqual(naming, {"verbs", "transport"})
