"""The examples of the `mpi` crate, which check themselves."""

from pathlib import Path

import pytest

import suites
from launch import PROVIDERS, Tagwire

RANKS = 4
# These send nothing from one rank to another.
SILENT = {
    "buffered",
    "cartesian_map",
    "comm_name",
    "derive_multiple_thread_init",
    "derive_nonthreaded_panic",
    "derive_postfinalize_panic",
    "derive_preinit_panic",
    "env_inq",
    "group",
    "immediate",
    "init_with_threading",
    "pack",
    "simple",
    "struct",
}


@pytest.fixture(scope="module")
def examples() -> dict[str, Path]:
    return suites.rsmpi_examples()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_all_examples(
    tagwire: Tagwire, examples: dict[str, Path], provider: str, subtests: pytest.Subtests
) -> None:
    assert len(examples) == 58
    for name, program in examples.items():
        with subtests.test(name):
            outcome = tagwire.mpirun(provider, RANKS, [program], deadline=60)
            outcome.assert_carried_by(*([] if name in SILENT else [provider]))
