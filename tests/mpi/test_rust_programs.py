"""Rust programs as real processes: the examples, each launcher, and a user's own crate."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest

from launch import (
    ON_LOOPBACK,
    PROVIDERS,
    ROOT,
    Outcome,
    Tagwire,
    Words,
    cannot,
    crowd,
    finish,
    run,
    start,
)
from suites import CACHE, cached
from torch_store import serve_store

Built = dict[str, Path]
RING = "the token visited [0, 1, 2]; 3 of 3 ranks are on this host\n"


@pytest.fixture(scope="module")
def built() -> Built:
    """The examples and the `api` test, by name."""
    targets = ["--examples", "--test", "api", "--features", "mpi", "--message-format", "json"]
    command = ["cargo", "build", "--locked", "--manifest-path", str(ROOT / "Cargo.toml"), *targets]
    lines = map(json.loads, run(command, deadline=900).succeeded().stdout.splitlines())
    return {a["target"]["name"]: Path(a["executable"]) for a in lines if a.get("executable")}


@pytest.fixture(scope="module")
def mpiexec() -> Path:
    """MPICH's launcher. Installing its package would replace the system's mpirun."""

    def build(folder: Path) -> None:
        run(["env", "-C", folder, "apt-get", "download", "mpich", "libslurm38"]).succeeded()
        for package in folder.glob("*.deb"):
            run(["dpkg", "-x", package, folder]).succeeded()

    if not shutil.which("dpkg"):
        cannot("MPICH's mpiexec is taken from Debian's package")
    return cached("hydra", build) / "usr/bin/mpiexec.hydra"


def launch(command: Words, **variables: str) -> Outcome:
    return run(command, ON_LOOPBACK | {"TAGWIRE_STATS": "1"} | variables)


def assert_ring(outcome: Outcome, jobs: int = 1) -> None:
    outcome.assert_carried_by("shm")
    assert outcome.stdout == RING * jobs


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def torch_variables(rank: int, port: str) -> dict[str, str]:
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return ON_LOOPBACK | place | {"RANK": str(rank), "WORLD_SIZE": " 3\r"}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(
    ("example", "output"),
    [
        ("ring", RING),
        ("tokio", "the squares up to 1000 sum to 333833500"),
        ("smol", "the blocks of 3 ranks sum to 300000"),
        ("hash_table", "500 keys each hold the counts of 3 ranks"),
        ("parameter_server", "3 ranks fitted 256 weights"),
    ],
)
def test_example(tagwire: Tagwire, built: Built, example: str, output: str, provider: str) -> None:
    outcome = tagwire.run(["run", "-n", 3, built[example]], {"TAGWIRE_PROVIDERS": provider})
    outcome.assert_carried_by(provider)
    assert outcome.stdout.startswith(output)


def test_client_and_server(built: Built) -> None:
    server = start([built["client_server"], "serve"], ON_LOOPBACK)
    try:
        assert server.stdout
        address = server.stdout.readline().strip()
        for provider, text in [("shm", "one"), ("tcp", "two"), ("all", "quit")]:
            client = launch([built["client_server"], address, text], TAGWIRE_PROVIDERS=provider)
            assert client.succeeded().stdout == f"{text.upper()}\n"
    finally:
        outcome = finish(server, 20)
    outcome.succeeded()


def test_an_rsmpi_program_adds_a_window(built: Built) -> None:
    outcome = launch(["mpirun", *crowd(3), built["rsmpi_window"]]).succeeded()
    assert outcome.stdout == "3 ranks did each of 1000 jobs once: they sum to 499500\n"
    assert outcome.one_sided("shm") > 0


def test_no_launcher_is_a_job_of_one(built: Built) -> None:
    outcome = launch([built["ring"]], SLURM_PROCID="0", SLURM_NTASKS="4").succeeded()
    assert "1 of 1 ranks" in outcome.stdout


def test_open_mpi(built: Built) -> None:
    assert_ring(launch(["mpirun", *crowd(3), built["ring"]]))


def test_mpich(built: Built, mpiexec: Path) -> None:
    libraries = next(mpiexec.parents[1].glob("lib/*-gnu"))
    command: Words = [mpiexec, "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n", 3]
    assert_ring(launch([*command, built["ring"]], LD_LIBRARY_PATH=str(libraries)))


def test_torch_variables_with_stray_callers(built: Built) -> None:
    port = free_port()
    early, first = (start([built["ring"]], torch_variables(rank, port)) for rank in (1, 0))
    patient = f"until exec 3<>/dev/tcp/127.0.0.1/{port}; do sleep 0.05; done; echo GET / >&3"
    run(["bash", "-c", patient], deadline=30).succeeded()
    with socket.create_connection(("127.0.0.1", int(port))):
        run([built["ring"]], torch_variables(2, port)).succeeded()
    finish(early).succeeded()
    assert finish(first).succeeded().stdout == RING


def test_torchrun_store_with_an_abandoned_attempt(built: Built) -> None:
    with serve_store() as port:
        agent = {"TORCHELASTIC_USE_AGENT_STORE": "True", "TAGWIRE_STATS": "1"}

        def attempt(ranks: list[int], timeout: str) -> list[Outcome]:
            more = agent | {"TAGWIRE_JOIN_TIMEOUT": timeout}
            jobs = [start([built["ring"]], torch_variables(r, str(port)) | more) for r in ranks]
            return [finish(job) for job in jobs]

        assert all("TimedOut" in outcome.stderr for outcome in attempt([0, 1], "1s"))
        for _ in range(2):
            assert_ring([outcome.succeeded() for outcome in attempt([2, 1, 0], "1min")][-1])


def test_slurm(built: Built) -> None:
    if not shutil.which("dpkg") or run(["unshare", "--net", "--pid", "--fork", "true"]).status != 0:
        cannot("a Slurm of its own needs Debian, and the right to make namespaces: run as root")
    slurm = [ROOT / "scripts/with-slurm", CACHE / "slurm"]
    script = 'srun -n3 --mpi=pmi2 "$0" && srun -n3 --mpi=pmix "$0" && ! srun -n3 "$0"'
    outcome = launch([*slurm, "sh", "-c", script, built["ring"]])
    assert_ring(outcome, jobs=2)
    assert "add --mpi=pmi2 to srun" in outcome.stderr


def test_the_innermost_launcher_counts(tagwire: Tagwire, built: Built) -> None:
    ring, inner = built["ring"], ["mpirun", *crowd(3)]
    assert_ring(launch(["mpirun", *crowd(2), tagwire.path, "run", "-n", 3, ring]), jobs=2)
    assert_ring(launch([tagwire.path, "run", "-n", 1, *inner, "sh", "-c", '"$0"; :', ring]))
    assert_ring(launch([*inner, ring], RANK="0", WORLD_SIZE="1"))


def test_a_rank_that_never_joins_is_an_error(tagwire: Tagwire, built: Built) -> None:
    script: Words = ["sh", "-c", 'test "$TAGWIRE_RANK$PMIX_RANK" = 1 && $1 || exec "$0"']
    left = tagwire.run(["run", "-n", 3, *script, built["ring"], "true"])
    assert (left.status, "rank 1 ended without joining" in left.stderr) == (1, True)

    for launcher in ([tagwire.path, "run", "-n", "2"], ["mpirun", *crowd(2)]):
        late = launch([*launcher, *script, built["ring"], "sleep 100"], TAGWIRE_JOIN_TIMEOUT="1s")
        assert (late.status, "not every rank joined within 1s" in late.stderr) == (1, True)

    alone = launch([built["ring"]], **torch_variables(0, free_port()), TAGWIRE_JOIN_TIMEOUT="1s")
    assert "rank 1, 2 did not join within 1s" in alone.stderr


def test_leaked_requests_and_futures_are_harmless(built: Built) -> None:
    # Peers write into buffers from outside valgrind's sight, so only addresses are checked.
    valgrind = ["valgrind", "--error-exitcode=9", "--undef-value-errors=no", "--fair-sched=yes"]
    outcome = run([*valgrind, built["api"], "leaks::"], deadline=600).succeeded()
    assert "5 passed" in outcome.stdout


def test_a_new_crate_runs_the_first_program(tagwire: Tagwire, tmp_path: Path) -> None:
    crate = tmp_path / "first"
    run(["cargo", "new", "--vcs", "none", crate]).succeeded()
    manifest = ["--manifest-path", str(crate / "Cargo.toml")]
    # By path, since git would miss what is not committed.
    run(["cargo", "add", *manifest, "tagwire", "--path", ROOT]).succeeded()
    program = re.findall(r"```rust\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    assert len(program.splitlines()) <= 10
    (crate / "src/main.rs").write_text(program)
    # A build script that wanted a C compiler would fail.
    alone = {"CC": "false", "CXX": "false", "CARGO_PROFILE_DEV_DEBUG": "0"}
    build = ["cargo", "build", *manifest, "--target-dir", str(crate / "target")]
    run(build, alone, deadline=900).succeeded()

    outcome = tagwire.run(["run", "-n", 3, crate / "target/debug/first"])
    outcome.assert_carried_by("shm")
    heard = [f"rank {rank} heard [{(rank - 1) % 3}.0, 0.5]" for rank in range(3)]
    assert sorted(outcome.stdout.splitlines()) == heard
