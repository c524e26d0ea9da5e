"""Runs a series of commands in one start of the Soft-RoCE guest, or of a pair of them."""

import math
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Optional, Sequence

from harness import ROOT
from harness.process import Outcome

GUEST = ROOT / "test/guest"

# The options of test/guest/run that make each bed.
BEDS: dict[str, list[str]] = {
    "rxe": [], "pair": ["--hosts", "2"], "lossy": ["--hosts", "2", "--loss", "1"]}
# Time limits are written for the host. A lost packet can cost a second.
SLOWDOWN = {"rxe": 4, "pair": 4, "lossy": 12}

# run INDEX SECONDS COMMAND...: prints the index, the status and the microseconds taken.
PRELUDE = r"""
# Ranks have sessions of their own, and would compete with the next command.
end_strays() {
    local process
    for process in /proc/[0-9]*; do
        [[ $process != /proc/$$ && $process/root -ef / ]] && kill -KILL "${process#/proc/}"
    done
}
run() {
    local index=$1 limit=$2 start=${EPOCHREALTIME/[.,]} status
    shift 2
    timeout --signal KILL "$limit" "$@" >/tmp/output 2>&1 <>/tmp/input
    status=$?
    local taken=$((${EPOCHREALTIME/[.,]} - start))
    if ((status != 0)); then
        ((taken < limit * 1000000)) || status=timeout
        end_strays
        [[ $HOSTNAME == guest ]] ||
            "$HYDRA_LAUNCHER_EXEC" guest2 "$(declare -f end_strays); end_strays" >&2
    fi
    [[ ! -e /tmp/link-disturbed ]] || "$IB_RMA_TEST_LINK" restore >&2 || exit
    cp /tmp/output "$results/$index"
    echo "$index $status $taken"
} 2>/dev/null
results=$(dirname "$0")
rm -rf /tmp/input /tmp/output
mkfifo /tmp/input
"""


@dataclass
class Job:
    command: list[str]
    env: dict[str, str]
    timeout: int
    memlock: Optional[int] = None  # in KiB; with it, the job is unprivileged

    def words(self) -> list[str]:
        limited = [] if self.memlock is None else [
            "prlimit", f"--memlock={self.memlock * 1024}", str(GUEST / "unprivileged")]
        return [*limited, "env", *(f"{name}={value}" for name, value in self.env.items()),
                *self.command]

    def shell_line(self, bed: str = "rxe") -> str:
        """Runs this job alone."""
        return shlex.join([str(GUEST / "run"), *BEDS[bed], *self.words()])


def run_all(jobs: Sequence[Job], work: Path, seconds: float = math.inf,
            bed: str = "rxe") -> Iterator[Outcome]:
    """Yields each job's outcome as it ends. If the guest stops, the remaining jobs fail."""
    with tempfile.TemporaryDirectory(dir=work) as scratch, tempfile.TemporaryFile("w+") as errors:
        script = Path(scratch, "script")
        script.write_text(PRELUDE + "".join(f"run {index} {job.timeout} {shlex.join(job.words())}\n"
                                            for index, job in enumerate(jobs)))
        limit = max(1, math.ceil(min(seconds, sum(job.timeout for job in jobs) + 60)))
        command = [str(GUEST / "run"), *BEDS[bed], "--scratch", scratch, "--timeout", str(limit),
                   "bash", str(script)]
        finished = 0
        with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, stderr=errors,
                              text=True) as guest:
            for line in guest.stdout or ():
                index, status, microseconds = line.split()
                finished += 1
                yield Outcome(None if status == "timeout" else int(status),
                              Path(scratch, index).read_text(errors="replace"),
                              int(microseconds) / 1e6)
        errors.seek(0)
        stopped = Outcome(125, f"the guest stopped:\n{errors.read()}", 0)
        yield from [stopped] * (len(jobs) - finished)
