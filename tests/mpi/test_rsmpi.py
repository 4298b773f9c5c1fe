"""The examples of the `mpi` crate, which check themselves."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

import suites
from launch import PROVIDERS, Outcome, Tagwire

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


def run_examples(
    launch: Callable[[str, Path], Outcome],
    examples: dict[str, Path],
    providers: Sequence[str],
    subtests: pytest.Subtests,
    strict: bool = True,
) -> None:
    """Runs each example once, over the providers in turn.

    Unless `strict`, the MPI may send messages of its own during a silent example.
    """
    assert len(examples) == 58
    for at, (name, program) in enumerate(examples.items()):
        with subtests.test(name):
            provider = providers[at % len(providers)]
            outcome = launch(provider, program).succeeded()
            if name not in SILENT:
                outcome.assert_carried_by(provider)
            elif strict:
                outcome.assert_carried_by()


def on_open_mpi(tagwire: Tagwire) -> Callable[[str, Path], Outcome]:
    return lambda provider, program: tagwire.mpirun(provider, RANKS, [program], deadline=60)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_all_examples(tagwire: Tagwire, provider: str, subtests: pytest.Subtests) -> None:
    run_examples(on_open_mpi(tagwire), suites.rsmpi_examples(), [provider], subtests)
