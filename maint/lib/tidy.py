#!/usr/bin/env python3
"""Runs clang-tidy on the given files, skipping those that passed and have not changed since.

Most of its time goes into the libraries' headers. So the C++ files of a directory are checked as
one, and singly only if their private names clash.
"""

import functools
import hashlib
import itertools
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PASSED = ROOT / "build/lint/tidy"
# maint/graft generates a header there.
GRAFTED = "build/mpich-4.2.1/src/mpid/ch4/netmod/ib_rma"


def analyzer_option(setting: str) -> list[str]:
    return ["-Xclang", "-analyzer-config", "-Xclang", setting]


@functools.cache
def mpich_flags() -> list[str]:
    """How MPICH's build preprocesses its own sources."""
    objects = ROOT / "build/mpich"
    rule = "tidy-flags: ; @echo $(DEFS) $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(CPPFLAGS)"
    shown = subprocess.run(["make", "-s", "-o", "Makefile", "--eval", rule, "tidy-flags"],
                           cwd=objects, capture_output=True, text=True, check=True).stdout
    flags = []
    for word in shlex.split(shown):
        # As system headers, so that MPICH's own code raises no warnings.
        flags += ["-isystem", str(objects / word[2:])] if word.startswith("-I") else [word]
    return flags


@functools.cache
def ch3_flags() -> list[str]:
    """The default build is CH4's, so CH3's headers come first, and its generated one is empty."""
    generated = PASSED / "ch3"
    generated.mkdir(parents=True, exist_ok=True)
    (generated / "mpid_nem_net_module_defs.h").touch()
    device = ROOT / "build/mpich-4.2.1/src/mpid/ch3"
    directories = [generated, device / "include", device / "channels/nemesis/include",
                   device / "channels/nemesis/utils/monitor"]
    return ["-DCH3_RANK_BITS=32", "-D_Float16=float",
            *(word for directory in directories for word in ("-isystem", str(directory)))]


def compiler_flags(source: Path) -> list[str]:
    name = source.as_posix()
    if name.startswith("src/netmod/"):
        # The analyzer would follow calls into MPICH's inline functions, and report on those.
        device = ch3_flags() if source.parent.name == "ch3" else []
        return [f"-I{source.parent}", "-Iinclude", *device, "-isystem", GRAFTED, *mpich_flags(),
                *analyzer_option("ipa=none")]
    if source.suffix == ".c":
        return ["-std=gnu11", "-isystem", "build/prefix/include"]
    if name.startswith("test/drop-in/"):
        return ["-isystem", "build/prefix/include"]
    makefile = source.with_name("Makefile.mk")
    paths = re.findall(r"-D(\w+)='\"", makefile.read_text()) if makefile.exists() else []
    return ["-std=c++20", "-Iinclude", "-Isrc", "-Itest/unit", "-Itest",
            "-DIB_RMA_ASSERTIONS", '-DPACKAGE_VERSION="0"',
            *(["-I."] if name.startswith("test/fuzz/") else []),
            *(f'-D{macro}="/"' for macro in paths)]


def command_for(source: Path) -> list[str]:
    checks = []
    if source.parts[0] == "test" and source.suffix == ".cpp":
        # The analyzer spends minutes in Catch2's macros, and tests use objects after a move.
        checks = ["--checks=-clang-analyzer-*,-bugprone-use-after-move"]
    # The analyzer's shallow mode, with a small budget for each function, keeps the tree affordable.
    return ["clang-tidy", "--quiet", *checks, str(source), "--", *compiler_flags(source),
            *analyzer_option("mode=shallow,max-nodes=4000")]


def files_behind(source: Path, command: list[str]) -> list[Path]:
    """The source, the headers of ours that it reaches, and the configuration that applies."""
    directories = [Path(word[2:]) for word in command if word.startswith("-I")]
    found = [source]
    for path in found:
        for name in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', path.read_text(), re.MULTILINE):
            places = [path.parent, *directories]
            candidates = (Path(os.path.normpath(place / name)) for place in places)
            found += [each for each in candidates if each.is_file() and each not in found][:1]
    return found + [each / ".clang-tidy" for each in source.parents
                    if (each / ".clang-tidy").exists()]


def digest_of(source: Path, version: bytes) -> str:
    command = command_for(source)
    digest = hashlib.sha1(version + shlex.join(command).encode())
    for path in files_behind(source, command):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def join(sources: list[Path]) -> Path:
    """The analyzer looks into included sources if the includer's name has 'UnifiedSource'."""
    joined = PASSED / sources[0].parent / "UnifiedSource.cpp"
    joined.write_text("".join(f'#include "{ROOT / source}"  // NOLINT(*-suspicious-include)\n'
                              for source in sources))
    return joined


def check(sources: list[Path], digests: dict[Path, str]) -> list[Path]:
    """Takes files of one directory, and returns those that fail."""
    (PASSED / sources[0].parent).mkdir(parents=True, exist_ok=True)
    command = command_for(sources[0])
    if len(sources) > 1:
        command[command.index(str(sources[0]))] = str(join(sources))
    name = " ".join([str(sources[0]), *(source.name for source in sources[1:])])
    start = time.monotonic()
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if len(sources) > 1 and (clash := re.search(r".*\[clang-diagnostic-error\]", result.stdout)):
        print(f"singly, after {clash[0]}\n", end="", flush=True)
        return [failure for source in sources for failure in check([source], digests)]
    if result.returncode != 0:
        messages = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout)
        print(f"{messages}FAIL  {name}\n", end="", flush=True)
        return sources
    print(f"ok    {time.monotonic() - start:5.1f} s  {name}\n", end="", flush=True)
    for source in sources:
        (PASSED / source).write_text(digests[source])
    return []


def has_passed(source: Path, digest: str) -> bool:
    return (PASSED / source).exists() and (PASSED / source).read_text() == digest


def group_of(source: Path) -> Path:
    return source.parent if source.suffix == ".cpp" else source


def main() -> int:
    sources = [Path(name).resolve().relative_to(ROOT) for name in sys.argv[1:]]
    if not sources:
        sys.exit("Usage: maint/lib/tidy.py FILE...")
    os.chdir(ROOT)
    version = subprocess.check_output(["clang-tidy", "--version"])
    digests = {source: digest_of(source, version) for source in sources}
    due = sorted((each for each in sources if not has_passed(each, digests[each])), key=group_of)
    groups = sorted((list(group) for _, group in itertools.groupby(due, group_of)), key=len,
                    reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(functools.partial(check, digests=digests), groups))
    failures = [str(source) for result in results for source in result]
    if failures:
        print("clang-tidy objects to:", *failures)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
