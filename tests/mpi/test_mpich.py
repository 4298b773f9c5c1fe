"""The `mpi` crate's examples on MPICH, over the libfabric provider."""

from pathlib import Path

import pytest

import suites
from launch import PROVIDERS, Outcome, Tagwire
from test_libfabric import mpich_on_path, mpirun
from test_rsmpi import RANKS, run_examples


def prepare(_: Tagwire) -> dict[str, Path]:
    mpich = suites.mpich()
    linking = f"--cap-lints allow -C link-arg=-Wl,-rpath,{mpich}/lib"
    mpi = {**mpich_on_path(mpich), "MPICC": f"{mpich}/bin/mpicc", "RUSTFLAGS": linking}
    return suites.rsmpi_examples("-mpich", mpi)


def test_all_examples(
    tagwire: Tagwire, prepared: dict[str, Path], subtests: pytest.Subtests
) -> None:
    on_path = mpich_on_path(suites.mpich())

    def launch(provider: str, program: Path) -> Outcome:
        return mpirun(tagwire, on_path, provider, [program], RANKS)

    run_examples(launch, prepared, PROVIDERS, subtests, strict=False)
