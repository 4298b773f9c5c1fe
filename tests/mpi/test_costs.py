"""Guards speed with counts, which a loaded machine does not change. They include Open MPI's own."""

import re
from pathlib import Path

import pytest

from launch import ROOT, Tagwire, compile_c

OPERATIONS = 12_800


@pytest.fixture(scope="module")
def costs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_c(ROOT / "tests/mpi/hosts/costs.c", tmp_path_factory.mktemp("costs"))


@pytest.mark.parametrize(
    ("provider", "operation", "most_instructions", "most_system_calls"),
    [
        ("shm", "send", 400, 0.05),
        ("shm", "receive", 700, 0.05),
        ("shm", "put", 650, 0.05),
        ("tcp", "send", 1100, 0.2),
    ],
)
def test_a_short_message_stays_cheap(
    tagwire: Tagwire,
    costs: Path,
    tmp_path: Path,
    provider: str,
    operation: str,
    most_instructions: int,
    most_system_calls: float,
) -> None:
    counts, trace = tmp_path / "counts", tmp_path / "trace"
    counted = ["valgrind", "--tool=callgrind", "--collect-atstart=no", "--trace-syscalls=yes"]
    counted += [f"--callgrind-out-file={counts}", f"--log-file={trace}", str(costs), operation]
    outcome = tagwire.mpirun(provider, 1, [*counted, ":", "-n", "1", costs, operation])
    outcome.assert_carried_by(provider)

    (total,) = re.findall(r"^totals: (\d+)", counts.read_text(), re.MULTILINE)
    of_main_thread = " ".join(
        re.findall(r"SYSCALL\[\d+,1\]\(\d+\) (\w+)", trace.read_text("latin1"))
    )
    stretches = of_main_thread.split("sys_getsid")[1::2]
    assert len(stretches) >= 200
    instructions = int(total) / OPERATIONS
    system_calls = sum(len(stretch.split()) for stretch in stretches) / OPERATIONS
    print(f"{instructions:.0f} instructions and {system_calls:.3f} system calls each")
    assert 100 < instructions < most_instructions
    assert system_calls < most_system_calls
