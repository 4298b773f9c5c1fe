"""The NCCL plug-in, switched on as the manual says and driven by a stand-in for NCCL."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from launch import ON_LOOPBACK, PROVIDERS, ROOT, Outcome, Tagwire, Variables, run

SOURCES = ROOT / "tests/mpi/plugins"
STATISTICS = r"tagwire process (\d+): (\w+) messages=(\d+)"


@pytest.fixture(scope="module")
def harness(tmp_path_factory: pytest.TempPathFactory) -> Path:
    program = tmp_path_factory.mktemp("nccl") / "nccl"
    flags = ["-O2", "-Wall", "-pthread", f"-I{SOURCES}"]
    run(["cc", *flags, SOURCES / "nccl.c", "-o", program, "-ldl"]).succeeded()
    return program


def drive(tagwire: Tagwire, harness: Path, scenario: str, variables: Variables) -> Outcome:
    script = tagwire.run(["env", "--nccl"], {"TAGWIRE_STATS": "1"}).succeeded().stdout
    command = ["sh", "-c", f'{script}exec "$@"', "sh", str(harness), scenario]
    return run(command, ON_LOOPBACK | dict(variables), deadline=60)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("threads", [0, 1, 3, 4])
def test_rings_from_several_threads(
    tagwire: Tagwire, harness: Path, provider: str, threads: int
) -> None:
    variables = {"TAGWIRE_PROVIDERS": provider, "TAGWIRE_NCCL_THREADS": str(threads)}
    outcome = drive(tagwire, harness, "rings", variables).succeeded()
    sent: dict[str, list[int]] = defaultdict(list)
    for process, name, messages in re.findall(STATISTICS, outcome.stderr):
        assert name == provider, str(outcome)
        sent[process].append(int(messages))
    assert len(sent) == 3, str(outcome)
    for by_endpoint in sent.values():
        assert sum(by_endpoint) >= 4 * 96, str(outcome)
        assert len(by_endpoint) >= min(threads, 2), str(outcome)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("threads", [0, 4])
@pytest.mark.parametrize("scenario", ["aborts", "stalls", "deaths"])
def test_failures_end_in_errors(
    tagwire: Tagwire, harness: Path, scenario: str, provider: str, threads: int
) -> None:
    variables = {"TAGWIRE_PROVIDERS": provider, "TAGWIRE_NCCL_THREADS": str(threads)}
    outcome = drive(tagwire, harness, scenario, variables).succeeded()
    assert "NET/tagwire: " in outcome.stderr


def test_mistakes_are_explained(tagwire: Tagwire, harness: Path) -> None:
    log = drive(tagwire, harness, "mistakes", {}).succeeded().stderr
    for words in ["only host memory", "not an address", "9 bytes came for a receive of 4"]:
        assert words in log


def test_a_bad_setting_fails_at_init(tagwire: Tagwire, harness: Path) -> None:
    outcome = drive(tagwire, harness, "mistakes", {"TAGWIRE_PROVIDERS": "pigeon"})
    assert outcome.status == 1
    assert re.search(r"NET/tagwire: .*TAGWIRE_PROVIDERS.*\n.*net->init", outcome.stderr)
