"""The `mpi` crate's examples on MPICH, over the libfabric provider."""

from pathlib import Path

import pytest

import suites
from launch import PROVIDERS, Outcome, Tagwire
from test_libfabric import mpich_on_path, mpirun
from test_rsmpi import RANKS, run_examples


def test_all_examples(tagwire: Tagwire, subtests: pytest.Subtests) -> None:
    mpich = suites.mpich()
    on_path = mpich_on_path(mpich)
    linking = f"--cap-lints allow -C link-arg=-Wl,-rpath,{mpich}/lib"
    mpi = {**on_path, "MPICC": f"{mpich}/bin/mpicc", "RUSTFLAGS": linking}
    examples = suites.rsmpi_examples("-mpich", mpi)

    def launch(provider: str, program: Path) -> Outcome:
        return mpirun(tagwire, on_path, provider, [program], RANKS)

    run_examples(launch, examples, PROVIDERS, subtests, strict=False)
