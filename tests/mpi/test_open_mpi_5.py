"""conda-forge's Open MPI 5.0, which comes without its internal headers."""

import os
import shutil
from pathlib import Path

import pytest

import cluster
import suites
from launch import PROVIDERS, REMOVED, ROOT, Tagwire, Variables, compile_c, crowd, finish, run
from test_hosts import TWO_EACH, assert_shm_within_and_tcp_between
from test_install import plain_mpirun
from test_programs import PATHS, cases, directive
from test_rsmpi import on_open_mpi, run_examples

SOURCES = ROOT / "tests/mpi"
ON_EVERY_PATH = ["matching", "send_modes", "windows"]


def open_mpi_5_on_path() -> Variables:
    prefix = suites.open_mpi_5()
    # The libraries' path also moves programs that were linked with 4.1 over to 5.0.
    path = f"{prefix}/bin:{os.environ['PATH']}"
    libraries = f"{prefix}/lib"
    # This release does not start without epoll.
    return {"PATH": path, "LD_LIBRARY_PATH": libraries, "OMPI_CC": "cc", "EVENT_NOEPOLL": REMOVED}


def prepare(tagwire: Tagwire) -> Tagwire:
    suites.rsmpi_examples()
    five = Tagwire(tagwire.path, tagwire.cache.with_name("five"), open_mpi_5_on_path())
    quick = {
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
        "CARGO_PROFILE_RELEASE_LTO": "off",
        "LD_LIBRARY_PATH": "",
        # The configured source and the compiled dependencies serve later runs too.
        "XDG_CACHE_HOME": str(suites.CACHE / "builds"),
    }
    finish(five.start(["build", "--source", suites.open_mpi_5_source()], quick), 1200).succeeded()
    return five


@pytest.fixture(scope="module")
def on_path() -> Variables:
    return open_mpi_5_on_path()


@pytest.fixture(scope="module")
def unbuilt(
    tagwire: Tagwire, on_path: Variables, tmp_path_factory: pytest.TempPathFactory
) -> Tagwire:
    """The command as it is installed, with components for 4.1 only."""
    return Tagwire(tagwire.path, tmp_path_factory.mktemp("unbuilt"), on_path)


@pytest.fixture(scope="module")
def five(prepared: Tagwire) -> Tagwire:
    """The command after `tagwire build --source`."""
    return prepared


@pytest.fixture(scope="module")
def built(on_path: Variables, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("programs")
    others = [SOURCES / f"hosts/{name}.c" for name in ("pairs", "partitioned", "session", "window")]
    for source in (*SOURCES.glob("programs/*.c"), *others):
        compile_c(source, folder, {**on_path, "LD_LIBRARY_PATH": ""})
    return folder


def test_the_mpi_crates_examples(five: Tagwire, subtests: pytest.Subtests) -> None:
    run_examples(on_open_mpi(five), suites.rsmpi_examples(), PROVIDERS, subtests)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_window(five: Tagwire, built: Path, provider: str) -> None:
    outcome = five.mpirun(provider, 2, [built / "window"])
    outcome.assert_carried_by(provider)
    assert outcome.one_sided(provider) >= 800
    assert len(outcome.collectives()) == 2, "these are not tagwire's own components"


@pytest.mark.parametrize(
    ("name", "path"),
    [(name, path) for name, path in cases() if path == "default" or name in ON_EVERY_PATH],
)
def test_program(five: Tagwire, built: Path, name: str, path: str) -> None:
    ranks = int(directive(SOURCES / f"programs/{name}.c", "ranks")[0])
    five.mpirun("shm", ranks, [*PATHS[path], built / name]).assert_carried_by("shm")


@pytest.mark.parametrize(("name", "path"), [("partitioned", "default"), ("session", "ob1")])
def test_calls_of_mpi_4(five: Tagwire, built: Path, name: str, path: str) -> None:
    five.mpirun("shm", 2, [*PATHS[path], built / name]).assert_carried_by("shm")


def test_one_command_serves_both_installations(five: Tagwire, pairs: Path) -> None:
    outcome = Tagwire(five.path, five.cache).mpirun("shm", 2, [pairs])
    outcome.assert_carried_by("shm")
    assert outcome.collectives()


def test_across_hosts(five: Tagwire, built: Path, tmp_path: Path) -> None:
    shutil.copy(built / "pairs", tmp_path)
    shutil.copytree(five.cache / "data", tmp_path / "data")
    variables = {**five.variables, "XDG_DATA_HOME": str(cluster.SHARED / "data")}
    with cluster.boot(tmp_path, five.path) as hosts:
        outcome = hosts.mpirun([*TWO_EACH, cluster.SHARED / "pairs"], variables)
        pairs = cluster.SHARED / "pairs"
        (tmp_path / "apps").write_text(f"-H alpha:2 -n 2 {pairs}\n-H beta:2 -n 2 {pairs}\n")
        assert_shm_within_and_tcp_between(hosts.mpirun(["--app", "apps"], variables))
    assert_shm_within_and_tcp_between(outcome)
    assert outcome.collectives()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_without_a_build_jobs_go_through_libfabric(
    unbuilt: Tagwire, built: Path, provider: str
) -> None:
    outcome = unbuilt.mpirun(provider, 2, [built / "window"])
    outcome.assert_carried_by(provider)
    assert outcome.one_sided(provider) >= 800
    assert "it was built for Open MPI 4.1." in outcome.stderr
    assert f"tagwire build --source openmpi-{suites.OPEN_MPI_5}" in outcome.stderr


def test_building_says_what_it_lacks(unbuilt: Tagwire, tmp_path: Path) -> None:
    assert "has no internal headers; add them" in unbuilt.run(["build"]).stderr
    assert "not a release of Open MPI" in unbuilt.run(["build", "--source", tmp_path]).stderr
    (tmp_path / "configure").touch()
    (tmp_path / "VERSION").write_text("major=5\nminor=0\nrelease=1\n")
    outcome = unbuilt.run(["build", "--source", tmp_path])
    assert outcome.status == 1
    assert "this is Open MPI 5.0.1, not the source of" in outcome.stderr


@pytest.mark.parametrize("running_5", [True, False])
def test_a_stale_component_is_explained(
    five: Tagwire, pairs: Path, tmp_path: Path, running_5: bool
) -> None:
    home = {"HOME": str(tmp_path)}
    installer = Tagwire(five.path, five.cache) if running_5 else five
    installer.run(["install"], home).succeeded()
    variables = {**home, **(five.variables if running_5 else {})}
    outcome = plain_mpirun(["--mca", "pml", "ob1", pairs], variables)
    outcome.assert_carried_by()
    assert outcome.stderr.count("is not used: it was built for Open MPI") == 1
    forced = plain_mpirun(["--mca", "pml", "cm", "--mca", "mtl", "tagwire", pairs], variables)
    assert forced.status not in (0, 124), str(forced)
    assert "run `tagwire install` again" in forced.stderr
    assert "signal" not in forced.stderr.lower().replace("terminated by signals", ""), str(forced)


def test_another_layout_of_the_same_release_is_refused(five: Tagwire, tmp_path: Path) -> None:
    """The preloaded class gives windows the size that they have in some other configuration."""
    source = tmp_path / "layout.c"
    source.write_text("long ompi_win_t_class[8] = {[7] = 4096};")
    run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "layout.so"]).succeeded()
    variables = {"LD_PRELOAD": str(tmp_path / "layout.so"), "XDG_CACHE_HOME": str(tmp_path)}
    outcome = five.run(["install", "--prefix", tmp_path], variables)
    assert outcome.status == 1
    assert "with another layout (ompi_win_t has 4096 bytes" in outcome.stderr


def test_with_gpu_support_active_they_decline(five: Tagwire, built: Path, tmp_path: Path) -> None:
    """Open MPI's own CUDA component runs, over a driver whose answer is "not initialised"."""
    prefix = suites.open_mpi_5()
    needs = run(["nm", "-Du", prefix / "lib/openmpi/mca_accelerator_cuda.so"]).succeeded().stdout
    calls = (word for word in needs.split() if word.startswith("cu"))
    (tmp_path / "driver.c").write_text("".join(f"int {call}() {{ return 3; }}\n" for call in calls))
    run(
        ["cc", "-shared", "-fPIC", tmp_path / "driver.c", "-o", tmp_path / "libcuda.so.1"]
    ).succeeded()
    gpu = {
        **five.variables,
        "LD_LIBRARY_PATH": f"{prefix}/lib:{tmp_path}",
        "OMPI_MCA_opal_cuda_support": "1",
        "HOME": str(tmp_path),
    }
    pairs = built / "pairs"
    refused = five.run(["mpirun", *crowd(2), pairs], gpu)
    assert refused.status not in (0, 124), str(refused)
    assert "GPU support is active" in refused.stderr
    five.mpirun("shm", 2, ["--mca", "accelerator", "null", pairs], gpu).assert_carried_by("shm")

    five.run(["install"], gpu).succeeded()
    passed_over = plain_mpirun(
        ["--mca", "pml", "ob1", "--mca", "btl", "^smcuda,ofi,uct", pairs], gpu
    )
    passed_over.assert_carried_by()
    assert "not used: Open MPI's GPU support is active" in passed_over.stderr
