"""A dead rank fails the calls that name it."""

from pathlib import Path

import pytest

from launch import PROVIDERS, Tagwire, compile_c


@pytest.mark.parametrize("provider", PROVIDERS)
def test_probes_receives_and_sends_fail(tagwire: Tagwire, tmp_path: Path, provider: str) -> None:
    program = compile_c(Path(__file__).with_name("hosts") / "death.c", tmp_path)
    # Otherwise mpirun ends the job first.
    outcome = tagwire.mpirun(provider, 2, ["--enable-recovery", program])
    assert outcome.stdout.strip() == "all four failed", str(outcome)
    assert "tagwire rank 0: peer" in outcome.stderr, str(outcome)
