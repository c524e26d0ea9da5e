#!/usr/bin/env python3
"""Runs clang-tidy on the given files, skipping those that passed and have not changed since.

A file that a UnifiedSource.cpp includes is checked with that. Only under such a name does the
analyzer look into included sources.
"""

import functools
import hashlib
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
            "-DIB_RMA_ASSERTIONS", '-DPACKAGE_VERSION="0"', '-DIB_RMA_SYSCONFDIR="/"',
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


def unit_of(source: Path) -> Path:
    """What the compiler is given."""
    units = source.parent.glob("UnifiedSource*.cpp")
    return next((unit for unit in units if f'"{source.name}"' in unit.read_text()), source)


def passes(source: Path, digest: str) -> bool:
    start = time.monotonic()
    result = subprocess.run(command_for(source), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                            text=True)
    if result.returncode != 0:
        messages = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout)
        print(f"{messages}FAIL  {source}\n", end="", flush=True)
        return False
    print(f"ok    {time.monotonic() - start:5.1f} s  {source}\n", end="", flush=True)
    (PASSED / source.parent).mkdir(parents=True, exist_ok=True)
    (PASSED / source).write_text(digest)
    return True


def has_passed(source: Path, digest: str) -> bool:
    return (PASSED / source).exists() and (PASSED / source).read_text() == digest


def main() -> int:
    sources = [Path(name).resolve().relative_to(ROOT) for name in sys.argv[1:]]
    if not sources:
        sys.exit("Usage: maint/lib/tidy.py FILE...")
    os.chdir(ROOT)
    version = subprocess.check_output(["clang-tidy", "--version"])
    digests = {unit: digest_of(unit, version) for unit in set(map(unit_of, sources))}
    due = [unit for unit, digest in digests.items() if not has_passed(unit, digest)]
    due.sort(key=lambda unit: (unit.suffix != ".cpp", unit))  # the slow ones first
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, due, [digests[unit] for unit in due]))
    failures = [str(unit) for unit, has in zip(due, results) if not has]
    if failures:
        print("clang-tidy objects to:", *failures)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
