"""Runs jobs under a deadline, and reads tagwire's counters from their output."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROVIDERS = ["shm", "tcp"]
OB1 = ["--mca", "pml", "ob1", "--mca", "btl", "self,tagwire"]

Words = Sequence[str | Path | int]
Variables = Mapping[str, str]
UNSET: Variables = {}

# A copy, as pytest changes the real one while another thread starts builds.
INHERITED = dict(os.environ)
# The jobs that some thread is waiting for.
AWAITED: set[subprocess.Popen[str]] = set()

ANY_USER = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
# With epoll, Debian's PMIx 4.2 now and then leaves a spawned child waiting in MPI_Init for ever,
# whatever the transport.
RELIABLE_SPAWN = {"EVENT_NOEPOLL": "1"}
# The value of a variable that must not be set at all.
REMOVED = "\0"
ON_LOOPBACK = {
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "TAGWIRE_IFACE": "lo",
}
STATS_LINE = re.compile(r"tagwire rank (\d+): ([\w-]+) messages=(\d+) bytes=(\d+) one_sided=(\d+)")
COLLECTIVES_LINE = re.compile(
    r"tagwire rank \d+: collectives calls=(\d+) in_shared_memory=(\d+) handed_on=(\d+)"
)


class Traffic(NamedTuple):
    rank: int
    provider: str
    messages: int
    bytes: int
    one_sided: int


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    def __str__(self) -> str:
        return f"status {self.status}\n{self.stdout[-4000:]}\n{self.stderr[-8000:]}"

    def succeeded(self) -> "Outcome":
        if self.status != 0:
            pytest.fail(str(self), pytrace=False)
        return self

    def traffic(self, provider: str | None = None) -> list[Traffic]:
        """What each rank sent to other ranks."""
        lines = STATS_LINE.findall(self.stderr)
        every = [Traffic(int(rank), name, *map(int, counts)) for rank, name, *counts in lines]
        sent = (t for t in every if t.messages and t.provider != "self")
        return [t for t in sent if provider in (None, t.provider)]

    def assert_carried_by(self, *providers: str) -> None:
        self.succeeded()
        assert {t.provider for t in self.traffic()} == set(providers), str(self)

    def collectives(self) -> list[tuple[int, ...]]:
        """Each rank's calls that tagwire ran, those of them in shared memory, and those it left."""
        return [tuple(map(int, counts)) for counts in COLLECTIVES_LINE.findall(self.stderr)]

    def one_sided(self, provider: str) -> int:
        return sum(t.one_sided for t in self.traffic(provider))


def cannot(reason: str) -> None:
    """Skips a test for something that this machine lacks, which in CI is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def environment(variables: Variables) -> dict[str, str]:
    """The caller's environment, less whatever would steer tagwire or Open MPI."""
    steers = ("TAGWIRE_", "OMPI_MCA_", "PRTE_MCA_", "FI_", "MPIR_CVAR_", "NCCL_", "SLURM_", "PBS_")
    inherited = {name: value for name, value in INHERITED.items() if not name.startswith(steers)}
    merged = inherited | ANY_USER | RELIABLE_SPAWN | dict(variables)
    return {name: value for name, value in merged.items() if value != REMOVED}


def start(command: Words, variables: Variables = UNSET) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [str(word) for word in command],
        env=environment(variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    )


def finish(job: subprocess.Popen[str], deadline: float = 120) -> Outcome:
    """Waits for a job. Past the deadline it is ended, with the status that `timeout` gives."""
    AWAITED.add(job)
    try:
        stdout, stderr = job.communicate(timeout=deadline)
    except subprocess.TimeoutExpired:
        return Outcome(124, *stop(job))
    except BaseException:
        stop(job)
        raise
    finally:
        AWAITED.remove(job)
    return Outcome(job.returncode, stdout, stderr)


def end_awaited_jobs() -> None:
    for job in AWAITED.copy():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGTERM)


def stop(job: subprocess.Popen[str]) -> tuple[str, str]:
    # Asked politely, mpirun takes its ranks with it.
    for how in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, how)
        with contextlib.suppress(subprocess.TimeoutExpired):
            stdout, stderr = job.communicate(timeout=10)
            return stdout, f"{stderr}\nstopped at its deadline"
    return "", "stopped at its deadline"


def run(command: Words, variables: Variables = UNSET, deadline: float = 120) -> Outcome:
    return finish(start(command, variables), deadline)


def compile_c(source: Path, folder: Path, mpi: Variables = UNSET) -> Path:
    program = folder / source.stem
    flags = ["-O1", "-g", "-Wall", "-pthread"]
    run(["mpicc", *flags, source, "-o", program, "-lm"], mpi).succeeded()
    return program


def crowd(ranks: int) -> list[str]:
    """mpirun's options for this many ranks on however few cores."""
    return ["--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


@dataclass
class Tagwire:
    """The installed command, with a cache of its own."""

    path: Path
    cache: Path
    # For every run, such as those that choose the MPI.
    variables: Variables = field(default_factory=dict)

    def start(self, arguments: Words, variables: Variables = UNSET) -> subprocess.Popen[str]:
        own = {"XDG_CACHE_HOME": str(self.cache), "XDG_DATA_HOME": str(self.cache / "data")}
        usual = ON_LOOPBACK | own | {"TAGWIRE_STATS": "1", **self.variables}
        return start([self.path, *arguments], usual | dict(variables))

    def run(self, arguments: Words, variables: Variables = UNSET) -> Outcome:
        return finish(self.start(arguments, variables))

    def mpirun(
        self,
        provider: str,
        ranks: int,
        arguments: Words,
        variables: Variables = UNSET,
        deadline: float = 120,
    ) -> Outcome:
        variables = {"TAGWIRE_PROVIDERS": provider, **variables}
        return finish(self.start(["mpirun", *crowd(ranks), *arguments], variables), deadline)
