"""Reads the lists of tests that come with MPICH, and our selections from them.

A selection is a file in test/suite/selections. Its lines apply in order, and # starts a comment
line:

  add LAYOUT LIST PATTERN   adds the matching tests of one of MPICH's lists
  drop PATTERN              removes the matching tests that were added so far
  include FILE              adds another selection's tests

LAYOUT is nolocal (each rank is a node), cliques (two nodes) or node. LIST is testlist (written by
hand), testlist.dtp (random datatypes) or testlist.collalgo (each collective algorithm).

A test's name is `DIRECTORY/PROGRAM RANKS ARGUMENTS SETTINGS`, and once added ends in ` @LAYOUT`.
PATTERN is a shell pattern for the name up to a slash, a space or the end, such as rma, coll/bcast*
or *@cliques. One that matches nothing is an error.
"""

import fnmatch
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator

from harness import HarnessError
from harness.mpi import LAYOUTS

LISTS = ("testlist", "testlist.dtp", "testlist.collalgo")


@dataclass
class Test:
    program: str  # with its directory
    ranks: int
    arguments: list[str] = field(default_factory=list)
    launcher_arguments: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)  # timeLimit, mem, xfail, resultTest

    @property
    def name(self) -> str:
        settings = [f"{name}={value}" for name, value in self.env.items()]
        return " ".join([self.program, str(self.ranks), *self.arguments, *settings])


def matches(name: str, pattern: str) -> bool:
    """Whether a shell pattern matches the name up to a slash, a space or the end."""
    return any(fnmatch.fnmatchcase(name, pattern + end) for end in ("", "/*", " *"))


def significant_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank or a comment, after its place for error messages."""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield f"{path}:{number}", line.strip()


class Catalogue:
    """TREE is MPICH's test/mpi, configured."""

    def __init__(self, tree: Path) -> None:
        self._tree = tree

    @functools.cache
    def tests(self, list_name: str) -> list[Test]:
        return list(self._walk(Path(), list_name))

    def _lines(self, directory: Path, list_name: str) -> Iterator[list[str]]:
        path = self._tree / directory / list_name
        lines = path.read_text().splitlines() if path.exists() else []
        return filter(None, (line.split("#")[0].split() for line in lines))

    def _walk(self, directory: Path, list_name: str) -> Iterator[Test]:
        for words in self._lines(directory, list_name):
            if not (self._tree / directory / words[0]).is_dir():
                yield parse_test(directory, words)
        for words in self._lines(directory, "testlist"):
            if (self._tree / directory / words[0]).is_dir():
                yield from self._walk(directory / words[0], list_name)


def parse_test(directory: Path, words: list[str]) -> Test:
    test = Test(str(directory / words[0]), int(words[1]) if len(words) > 1 else 2)
    for word in words[2:]:
        key, _, value = word.partition("=")
        if key == "arg":
            test.arguments.append(value)
        elif key == "mpiexecarg":
            test.launcher_arguments.append(value)
        elif key == "env":
            name, _, setting = value.partition("=")
            test.env[name] = setting
        else:
            test.attributes[key] = value
    return test


def select(path: Path, catalogue: Catalogue) -> dict[str, tuple[str, Test]]:
    """The tests of a selection file, each with its layout, by their full names."""
    chosen: dict[str, tuple[str, Test]] = {}
    for place, line in significant_lines(path):
        verb, *words = line.split()
        if verb == "include" and len(words) == 1:
            chosen |= select(path.with_name(words[0]), catalogue)
        elif verb == "add" and len(words) > 2 and words[0] in LAYOUTS and words[1] in LISTS:
            layout, list_name, pattern = words[0], words[1], " ".join(words[2:])
            found = [test for test in catalogue.tests(list_name) if matches(test.name, pattern)]
            if not found:
                raise HarnessError(f"{place}: no test matches '{pattern}'")
            chosen |= {f"{test.name} @{layout}": (layout, test) for test in found}
        elif verb == "drop" and words:
            dropped = [name for name in chosen if matches(name, " ".join(words))]
            if not dropped:
                raise HarnessError(f"{place}: no test matches '{' '.join(words)}'")
            for name in dropped:
                del chosen[name]
        else:
            raise HarnessError(f"{place}: expected 'include FILE', 'drop PATTERN' or "
                               f"'add {'|'.join(LAYOUTS)} {'|'.join(LISTS)} PATTERN'")
    return chosen
