"""Where jobs run, and how each library is told to use the adapter there."""

import math
import time
from dataclasses import dataclass, field
from typing import Iterator, Optional, Sequence

from harness import guest, mpi, process
from harness.bench import WORK, is_peer, turns
from harness.bench.libraries import Library

TITLES = {"node": "one node", "softhca": "softhca", "rxe": "Soft-RoCE",
          "native": "the machine's adapter", "connectx": "the ConnectX model"}
UCX_ON_VERBS = {"UCX_TLS": "rc_v,ud_v,self"}
UCX_SETTINGS = {
    # Newer MPICHs can end by flushing to a rank that has gone, which by default takes 8 s to fail.
    "softhca": {**UCX_ON_VERBS, "UCX_NET_DEVICES": "softhca0:1", "UCX_RC_TIMEOUT": "20ms"},
    "connectx": {"UCX_TLS": "rc_x,ud_x,self", "UCX_NET_DEVICES": "mlx5_0:1",
                 "UCX_RC_TIMEOUT": "20ms"},
    "rxe": {**UCX_ON_VERBS, "UCX_NET_DEVICES": "rxe0:1", "UCX_IB_GID_INDEX": "1",
            "UCX_UD_VERBS_ETH_DGID_CHECK": "n", "UCX_WARN_UNUSED_ENV_VARS": "n"},
    "native": {"UCX_TLS": "ib,self"},
}
OPEN_MPI_ON_UCX = {
    "OMPI_MCA_pml": "ucx", "OMPI_MCA_osc": "ucx", "OMPI_MCA_btl": "self",
    "OMPI_MCA_opal_common_ucx_tls": "any", "OMPI_MCA_opal_common_ucx_devices": "any"}
# Ranks that count as nodes must not queue for the atomic unit of one adapter.
ON_OWN_HOST = ["sh", "-c", 'SOFTHCA_HOST=$((${PMI_RANK-$OMPI_COMM_WORLD_RANK} % 1024)) exec "$@"',
               "-"]


@dataclass
class Bed:
    name: str
    softhca: list[str] = field(default_factory=list)  # the command, with its options
    hosts: list[str] = field(default_factory=list)

    def on_connectx(self) -> "Bed":
        return Bed("connectx", [*self.softhca, "--model", "connectx"])

    def job(self, library: Library, ranks: int, command: Sequence[str], seconds: int) -> guest.Job:
        """On a cluster and on `node` each library has its defaults. Else each rank is a node."""
        words = [*self.softhca, library.installation.mpiexec, "-n", str(ranks)]
        env = dict(library.env)
        if library.open_mpi:
            words += ["--allow-run-as-root", "--oversubscribe"]
        if self.hosts:
            words += ["--map-by", "node", "-x", "LD_LIBRARY_PATH", "--host"] if library.open_mpi \
                else ["-ppn", "1", "-hosts"]
            words.append(",".join(self.hosts))
        elif self.name == "node":
            words += ["--bind-to", "none"]
        else:
            words += ["--bind-to", "none", *(ON_OWN_HOST if self.softhca else [])]
            env |= UCX_SETTINGS[self.name]
            env |= {"SOFTHCA_IGNORE_MEMLOCK": "1"} if self.softhca else {}
            env |= OPEN_MPI_ON_UCX if library.open_mpi else mpi.LAYOUTS["nolocal"]
            env |= {"MPIR_CVAR_CH4_NETMOD": "ucx"} if is_peer(library.name) else {}
        return guest.Job([*words, *command], env, seconds)

    def run(self, jobs: Sequence[guest.Job], deadline: float = math.inf,
            cues: Sequence[Optional[str]] = ()) -> Iterator[process.Outcome]:
        """Whatever is unfinished at the deadline, on time.monotonic's clock, fails.

        Given cues, jobs that run on this machine take turns.
        """
        if self.name == "rxe":
            return guest.run_all(jobs, WORK, deadline - time.monotonic())
        if cues and not self.hosts:
            return iter(turns.run_all(jobs, cues, WORK, deadline))
        return (process.run(job.command, job.env, WORK,
                            max(0, min(job.timeout, deadline - time.monotonic()))) for job in jobs)
