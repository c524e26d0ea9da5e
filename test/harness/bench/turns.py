"""Runs one program's jobs side by side, and lets them take turns row by row.

A shared machine's speed drifts from second to second. With turns, the figures that a row compares
are milliseconds apart. Before each row, each rank connects to its job's socket, says
"RANKS ORDINAL ROW", and sleeps until the connection is closed; see await_turn_for_row in bench.h.
"""

import contextlib
import os
import select
import socket
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Optional, Sequence

from harness import guest, process

VARIABLE = "BENCH_TURNS"


class Player:
    """A job that has been started. Only its own turns count towards its time limit."""

    def __init__(self, job: guest.Job, cwd: Path, address: Path, deadline: float,
                 stack: contextlib.ExitStack) -> None:
        self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(address))
        self._listener.listen()
        self._running = stack.enter_context(
            process.Running(job.command, {**job.env, VARIABLE: str(address)}, cwd))
        self._exit = os.pidfd_open(self._running.pid)
        stack.callback(os.close, self._exit)
        self._sleepers = stack.enter_context(contextlib.ExitStack())
        self._timeout, self._deadline, self._seconds = job.timeout, deadline, 0.0
        self.next_row = (0, "")
        self.outcome: Optional[process.Outcome] = None

    def play(self) -> None:
        """Until all its ranks wait for their next row, or it has ended."""
        start = time.monotonic()
        self._sleepers.close()
        has_paused = self._await_ranks(min(self._deadline, start + self._timeout - self._seconds))
        self._seconds += time.monotonic() - start
        if not has_paused:
            self.outcome = replace(self._running.finish(0), seconds=self._seconds)

    def _await_ranks(self, deadline: float) -> bool:
        arrived, ranks = 0, 1
        while arrived < ranks:
            ready, _, _ = select.select([self._listener, self._exit], [], [],
                                        max(0, deadline - time.monotonic()))
            if ready != [self._listener]:
                return False
            connection = self._sleepers.enter_context(self._listener.accept()[0])
            if len(words := connection.recv(1024).decode().split()) == 3:
                arrived, ranks = arrived + 1, int(words[0])
                self.next_row = (int(words[1]), words[2])
        return True


def run_all(jobs: Sequence[guest.Job], cues: Sequence[Optional[str]], cwd: Path,
            deadline: float) -> list[process.Outcome]:
    """A job with a cue takes no turns: it runs whole when the others have run the row so named."""
    outcomes: dict[int, process.Outcome] = {}

    def run_whole(index: int) -> None:
        job = jobs[index]
        outcomes[index] = process.run(job.command, job.env, cwd,
                                      max(0, min(job.timeout, deadline - time.monotonic())))

    with contextlib.ExitStack() as stack:
        sockets = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        players = {}
        for index, job in enumerate(jobs):
            if cues[index] is None:
                players[index] = Player(job, cwd, sockets / str(index), deadline, stack)
                players[index].play()
        while waiting := [player for player in players.values() if player.outcome is None]:
            row = min(player.next_row for player in waiting)
            for player in waiting:
                if player.next_row == row:
                    player.play()
            for index, cue in enumerate(cues):
                if cue == row[1] and index not in outcomes:
                    run_whole(index)
        outcomes |= {index: player.outcome for index, player in players.items() if player.outcome}
    for index in sorted(set(range(len(jobs))) - set(outcomes)):
        run_whole(index)
    return [outcomes[index] for index in range(len(jobs))]
