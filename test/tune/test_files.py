"""The commands of ib-rma-tune that need no MPI job. IB_RMA_TUNE names the program."""

import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

from support import ROOT, SAMPLE, ToolTest

TUNE = Path(os.environ.get("IB_RMA_TUNE", ROOT / "build/check/plain/ib-rma-tune")).absolute()


class FileCommands(ToolTest):
    def tune(self, *words, status=0):
        return self.execute([TUNE, *words], status)

    def choices(self, file, collective, ranks, sizes):
        lines = self.tune("choose", file, "--collectives", collective, "--ranks", ranks,
                          "--bytes", sizes).splitlines()
        return " ".join(line.split()[3] for line in lines)

    def test_version_1_decides_as_it_always_has(self):
        for collective, ranks, sizes, expected in [
                ("barrier", "2,1000", "0", "dissemination dissemination"),
                ("bcast", "2", "1,1K,1025,8G", "slots slots binomial binomial"),
                ("bcast", "3", "1K,1025,64K,65537", "slots knomial knomial scatter_ring"),
                ("bcast", "100000", "0,8G", "slots scatter_ring"),
                ("reduce", "3,4", "512,513", "binomial binomial slots ring"),
                ("allreduce", "9", "4K,4097", "recursive_doubling rabenseifner"),
                ("allgather", "4,5", "64,65", "slots ring bruck mpich"),
                ("alltoall", "4,5", "64,65", "slots_bruck scattered bruck pairwise")]:
            self.assertEqual(self.choices(SAMPLE, collective, ranks, sizes), expected)

    def test_other_ways_of_saving_load_the_same(self):
        text, document = SAMPLE.read_text(), self.load(SAMPLE)
        expected = self.tune("check", SAMPLE) + self.tune("report", SAMPLE)
        for variant in ["\ufeff" + text, text.replace("\n", "\r\n"), text.rstrip(),
                        json.dumps(document, separators=(",", ":")),
                        json.dumps(document, indent="\t", sort_keys=True),
                        json.dumps(json.loads(text, parse_int=float)),
                        json.dumps({"note": ["größer", {}], **document}, ensure_ascii=False),
                        text.replace("slots", "\\u0073lots")]:
            (self.scratch / "v.json").write_bytes(variant.encode())
            self.assertEqual(self.tune("check", "v.json") + self.tune("report", "v.json"), expected)

    def test_refusals_name_the_file(self):
        (self.scratch / "cut.json").write_text(SAMPLE.read_text()[:-10])
        os.mkfifo(self.scratch / "pipe")
        with open(self.scratch / "huge.json", "wb") as huge:
            huge.truncate(1 << 40)
        self.store("many.json", [0] * 1000001)
        for name, cause in [("absent.json", "cannot be opened on .*No such file"),
                            (".", "is a directory"), ("pipe", "is not a regular file"),
                            ("huge.json", "too large"), ("many.json", "line 1, .*too large"),
                            ("cut.json", r"line 3\d, column \d+: not valid JSON: .*end of input")]:
            self.assertRegex(self.tune("check", name, status=1), f"^ib-rma-tune: {name}: {cause}")

    def test_report_has_the_penalties_worked_out_by_hand(self):
        rows = {line[:15].strip(): line[15:].split()
                for line in self.tune("report", SAMPLE).splitlines()}
        # binomial loses 50, 20, 0, 0, 50, 20, 20 and 40 percent, and wins the held-out point.
        self.assertEqual(rows["--depth 0"], "1 1 0.00 0 25.0 20.0 50.0 0.0 0.0 0.0".split())
        self.assertEqual(rows["--depth 1"], "5 4 1.00 1 2.5 0.0 20.0 0.0 0.0 0.0".split())
        self.assertEqual(rows["--depth 2"], "7 5 1.40 2 0.0 0.0 0.0 25.0 25.0 25.0".split())
        self.assertEqual(rows["in the file"], rows["--depth 2"])
        self.assertEqual(rows["always mpich"][4:], ["100.0"] * 6)

    def with_a_second_collective(self):
        """Writes both.json, where node_bcast is bcast, but knomial wins the held-out point."""
        both = self.load(SAMPLE)
        second = both["measurements"]["node_bcast"] = self.load(SAMPLE)["measurements"]["bcast"]
        for point in second["points"]:
            if point["ranks"] not in second["ranks"] or point["bytes"] not in second["bytes"]:
                point["nanoseconds"] = {name: [100 if name == "knomial" else 300]
                                        for name in point["nanoseconds"]}
        self.store("both.json", both)

    def test_report_names_the_best_depth_over_all_collectives(self):
        self.assertIn("--depth 0 has the least held-out penalty: 0.0%", self.tune("report", SAMPLE))
        self.with_a_second_collective()
        # Depth 2 takes knomial there and loses 25 and 0 percent; the others lose 0 and 200.
        self.assertIn("--depth 2 has the least held-out penalty: 12.5%",
                      self.tune("report", "both.json"))

    def test_build_gives_trees_only_to_the_named_collectives(self):
        self.with_a_second_collective()
        self.tune("build", "both.json", "--collectives", "node_bcast", "-o", "one.json")
        self.assertEqual(list(self.load("one.json")["trees"]), ["node_bcast"])
        self.assertEqual(self.load("one.json")["measurements"],
                         self.load("both.json")["measurements"])
        self.assertIn("scan is not completely measured",
                      self.tune("build", "both.json", "--collectives", "bcast,scan", status=1))

    def test_build(self):
        sample = self.load(SAMPLE)
        self.tune("build", SAMPLE, "-o", "exact.json")
        self.assertEqual(self.load("exact.json")["trees"], {"bcast": sample["trees"]["bcast"]})
        self.assertEqual(self.load("exact.json")["measurements"], sample["measurements"])
        self.tune("build", "exact.json", "--depth", "0", "--strip", "-o", "small.json")
        self.assertEqual(self.load("small.json")["trees"], {"bcast": "binomial"})
        self.assertIn("no measurements", self.tune("build", "small.json", status=1))
        self.tune("build", "exact.json", "--accuracy", "25", "-o", "exact.json")
        self.assertEqual(self.load("exact.json")["trees"], {"bcast": "binomial"})

    def test_an_unknown_algorithm_is_refused_and_build_is_the_remedy(self):
        (self.scratch / "new.json").write_text(SAMPLE.read_text().replace("knomial", "multicast"))
        self.assertRegex(self.tune("check", "new.json", status=1),
                         'line 11, .*no bcast algorithm "multicast".*ib-rma-tune build')
        self.assertIn("ignored", self.tune("build", "new.json", "-o", "new.json"))
        self.assertEqual(self.choices("new.json", "bcast", "4", "64K"), "binomial")
        self.assertIn("multicast", (self.scratch / "new.json").read_text())

    def test_writing_loses_nothing(self):
        site = self.scratch / "site.json"
        site.write_text(SAMPLE.read_text())
        site.chmod(0o640)
        (self.scratch / "link.json").symlink_to(site)
        for command in [["svg"], ["c"], ["build", "--strip"]]:
            self.assertIn("is the input",
                          self.tune(*command, "site.json", "-o", "link.json", status=1))
        self.assertIn("no/a.json: cannot be written",
                      self.tune("build", "site.json", "-o", "no/a.json", status=1))
        full_disk = f"trap '' XFSZ; ulimit -f 1; exec {TUNE} build site.json -o site.json"
        self.assertIn("cannot be written", self.execute(["sh", "-c", full_disk], 1))
        self.assertEqual(site.read_text(), SAMPLE.read_text())
        self.tune("build", "link.json", "--depth", "0", "-o", "link.json")
        self.assertEqual(self.load(site)["trees"], {"bcast": "binomial"})
        self.assertEqual(site.stat().st_mode & 0o777, 0o640)
        self.assertEqual(sorted(os.listdir(self.scratch)), ["link.json", "site.json"])

    def test_the_c_code_decides_as_the_library_does(self):
        self.tune("model", "--strip", "-o", "model.json")
        ranks = [*range(2, 20), 31, 32, 33, 1000, 1024, 16384, 2**31 - 1]
        sizes = sorted({2**k + d for k in range(34) for d in (-1, 0, 1)} | {2040, 2041})
        names = list(self.load(SAMPLE)["trees"])
        calls = "".join(
            f'for (r = 0; r < {len(ranks)}; r++) for (s = 0; s < {len(sizes)}; s++) puts('
            f'ib_rma_algorithm_name(ib_rma_choose_{name}(ranks[r], sizes[s])));\n'
            for name in names)
        (self.scratch / "main.c").write_text(
            f'#include "trees.h"\n#include <stdio.h>\nint ranks[] = {{{str(ranks)[1:-1]}}}, r, s;\n'
            f'size_t sizes[] = {{{str(sizes)[1:-1]}}};\nint main(void) {{\n{calls}return 0; }}\n')
        # The model's file has to decide as no file does.
        for file, asked in [(SAMPLE, [SAMPLE]), ("model.json", [])]:
            self.tune("c", file, "-o", "trees.h")
            self.execute(["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "main.c"])
            lines = self.tune("choose", *asked, "--collectives", ",".join(names),
                              "--ranks", ",".join(map(str, ranks)),
                              "--bytes", ",".join(map(str, sizes))).splitlines()
            self.assertEqual(len(lines), len(names) * len(ranks) * len(sizes))
            self.assertTrue(self.execute(["./a.out"]).split() == [x.split()[3] for x in lines])

    def test_the_model_follows_its_figures(self):
        self.tune("model", "--strip", "-o", "usual.json")
        self.tune("model", "--strip", "--latency", "1000000", "-o", "far.json")
        self.assertEqual(self.choices("usual.json", "allreduce", "64", "1M"), "rabenseifner")
        self.assertEqual(self.choices("far.json", "allreduce", "64", "1M"), "recursive_doubling")

    def test_svg(self):
        self.store("odd.json", {**self.load(SAMPLE), "origin": "<a & b> \x01"})
        self.tune("build", "odd.json", "--depth", "1", "-o", "odd.json")
        picture = ElementTree.fromstring(self.tune("svg", "odd.json"))
        cells = [re.search(r": (\w+)", title.text)[1] for title in picture.findall(".//{*}title")]
        small, large = ["slots"] * 2, ["binomial"] * 2
        self.assertEqual(cells[:8], small + large + small + ["knomial", "scatter_ring"])
        self.assertEqual(cells[8:], small + large + small + ["binomial", "scatter_ring"])
        self.assertEqual(len(picture.findall("{*}rect[@stroke='black']")), 4)

    def test_usage_errors(self):
        for words, cause in [([], "-o FILE"), (["build", SAMPLE, "--depth", "17"], "--depth"),
                             (["-o", "a", "--collectives", "exscan"], "exscan"),
                             (["-o", "a", "--bytes", "lots"], "--bytes"),
                             (["--depth", "2", "build", SAMPLE], "options follow")]:
            self.assertIn(cause, self.tune(*words, status=2))
