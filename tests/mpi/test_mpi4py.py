"""mpi4py's own suite, which must skip nothing that it runs on stock Open MPI."""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

import suites
from launch import OB1, ON_LOOPBACK, PROVIDERS, Outcome, Tagwire, crowd, run

RANKS = 2
DEADLINE = 300
# Options of mpi4py's runtests.py, and the number of tests that they select.
PARTS = {
    "messages": ("-e rma -e test_win -e spawn -e dynproc", 1232),
    "one_sided": ("-i rma -i test_win", 126),
    "dynproc": ("-i dynproc", 4),
    "spawn": ("-i spawn", 40),
    "point_to_point": ("-i p2p -i msgzero", 144),
    "one_thread": ("--thread-level=single -i p2p -i msgzero -i rma -i test_win", 270),
}


@dataclass
class Report:
    outcome: Outcome
    skipped: set[str]


def prepare(_: Tagwire) -> None:
    suites.mpi4py()


def run_part(part: str, tagwire: Tagwire | None, provider: str = "", ob1: bool = False) -> Report:
    """Runs it over tagwire, or else over stock Open MPI."""
    suite, (selection, count) = suites.mpi4py(), PARTS[part]
    variables = {"PYTHONPATH": str(suite / "lib"), "OMPI_MCA_mpi_yield_when_idle": "1"}
    with tempfile.TemporaryDirectory() as reports:
        rank = [sys.executable, str(Path(__file__).with_name("mpi4py_rank.py"))]
        rank += [str(suite / "test"), reports, *selection.split()]
        if tagwire:
            outcome = tagwire.mpirun(provider, RANKS, OB1 * ob1 + rank, variables, DEADLINE)
        else:
            outcome = run(["mpirun", *crowd(RANKS), *rank], variables | ON_LOOPBACK, DEADLINE)
        for log in sorted(Path(reports).glob("*.log")):
            print(f"The end of {log.name}:\n{log.read_text()[-2500:]}")
        outcome.succeeded()
        results = [json.loads(path.read_text()) for path in Path(reports).glob("*.json")]
    assert [result["run"] for result in results] == [count] * RANKS
    return Report(outcome, {test for result in results for test in result["skipped"]})


@pytest.fixture(scope="module")
def skipped_on_stock() -> set[str]:
    return run_part("messages", None).skipped


@pytest.mark.parametrize("provider", PROVIDERS)
def test_messages(tagwire: Tagwire, provider: str, skipped_on_stock: set[str]) -> None:
    report = run_part("messages", tagwire, provider)
    report.outcome.assert_carried_by(provider)
    assert report.skipped <= skipped_on_stock
    assert len(report.outcome.collectives()) == RANKS
    for calls, in_shared_memory, handed_on in report.outcome.collectives():
        assert calls > 10_000
        assert 0 < handed_on < calls
        assert (in_shared_memory > 0) == (provider == "shm")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_one_sided(tagwire: Tagwire, provider: str) -> None:
    # Stock Debian skips most of these: it cannot make a window on MPI_COMM_SELF.
    report = run_part("one_sided", tagwire, provider)
    report.outcome.assert_carried_by(provider)
    assert not report.skipped
    assert report.outcome.one_sided(provider) > 0


def test_the_quicker_paths_of_one_thread(tagwire: Tagwire, skipped_on_stock: set[str]) -> None:
    report = run_part("one_thread", tagwire, "shm")
    report.outcome.assert_carried_by("shm")
    assert report.skipped <= skipped_on_stock


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("part", ["dynproc", "spawn"])
def test_dynamic_processes(tagwire: Tagwire, part: str, provider: str) -> None:
    report = run_part(part, tagwire, provider)
    report.outcome.assert_carried_by(provider)
    assert not report.skipped


@pytest.mark.parametrize("provider", PROVIDERS)
def test_point_to_point_on_ob1(tagwire: Tagwire, provider: str, skipped_on_stock: set[str]) -> None:
    report = run_part("point_to_point", tagwire, provider, ob1=True)
    report.outcome.assert_carried_by(provider)
    assert report.skipped <= skipped_on_stock
