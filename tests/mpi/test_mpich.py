"""The `mpi` crate's examples on MPICH, over the libfabric provider."""

import pytest

import suites
from launch import PROVIDERS, Tagwire
from test_libfabric import mpich_on_path, mpirun
from test_rsmpi import RANKS, SILENT


def test_all_examples(tagwire: Tagwire, subtests: pytest.Subtests) -> None:
    mpich = suites.mpich()
    on_path = mpich_on_path(mpich)
    linking = f"--cap-lints allow -C link-arg=-Wl,-rpath,{mpich}/lib"
    mpi = {**on_path, "MPICC": f"{mpich}/bin/mpicc", "RUSTFLAGS": linking}
    examples = suites.rsmpi_examples("-mpich", mpi)
    assert len(examples) == 58
    for at, (name, program) in enumerate(examples.items()):
        with subtests.test(name):
            provider = PROVIDERS[at % len(PROVIDERS)]
            outcome = mpirun(tagwire, on_path, provider, [program], RANKS).succeeded()
            if name not in SILENT:
                outcome.assert_carried_by(provider)
