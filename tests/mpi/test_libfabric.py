"""The libfabric provider: under Debian's libfabric 1.17, libfabric 2.x and MPICH 5."""

import os
import re
from pathlib import Path

import pytest

import suites
from launch import ON_LOOPBACK, PROVIDERS, ROOT, Outcome, Tagwire, Variables, Words, cannot, run

EVERY_VERSION = ["hints", "messages", "probes", "one-sided", "waits", "closing"]
FROM_VERSION_2 = ["FI_TAG_MPI", "FI_TAG_CCL", "peer groups", "new atomics", "size options"]

# fi_pingpong's server listens on every interface, so it gets a network of its own.
OWN_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]
PINGPONG = """
ip link set lo up
"$@" >/dev/null &
until ss -ltn | grep -q :47592; do kill -0 $! || exit 1; sleep 0.05; done
"$@" 127.0.0.1 && wait $!
"""


def with_provider(tagwire: Tagwire, provider: str, command: Words) -> Outcome:
    script = tagwire.run(["env", "--libfabric"]).succeeded().stdout
    shell = ["sh", "-c", f'{script}exec "$@"', "sh"]
    return run([*shell, *command], ON_LOOPBACK | {"TAGWIRE_PROVIDERS": provider}, deadline=90)


def carriers(outcome: Outcome) -> set[str]:
    return set(re.findall(r"tagwire process \d+: (\w+) messages", outcome.succeeded().stderr))


@pytest.fixture(scope="module")
def mpich() -> Path:
    return suites.mpich()


def mpich_on_path(mpich: Path) -> Variables:
    return {"PATH": f"{mpich}/bin:{os.environ['PATH']}", "MPICH_CC": "cc"}


@pytest.fixture(scope="module")
def on_path(mpich: Path) -> Variables:
    return mpich_on_path(mpich)


def test_fi_info(tagwire: Tagwire) -> None:
    listing = with_provider(tagwire, "all", ["fi_info", "-p", "tagwire"]).succeeded().stdout
    assert re.findall(r"(?:provider|type): (\S+)", listing) == ["tagwire", "FI_EP_RDM"]


def test_a_bad_setting_is_explained(tagwire: Tagwire) -> None:
    outcome = with_provider(tagwire, "pigeon", ["fi_info", "-p", "tagwire"])
    assert outcome.status != 0
    assert "TAGWIRE_PROVIDERS" in outcome.stderr


@pytest.mark.parametrize(("provider", "mode"), [("shm", "msg"), ("tcp", "tagged")])
def test_fi_pingpong(tagwire: Tagwire, provider: str, mode: str) -> None:
    if run([*OWN_NETWORK, "true"]).status != 0:
        cannot("fi_pingpong needs the right to make namespaces")
    pingpong = ["fi_pingpong", "-p", "tagwire", "-e", "rdm", "-m", mode, "-c", "-I", "5"]
    command = [*OWN_NETWORK, "sh", "-c", PINGPONG, "sh", *pingpong]
    assert carriers(with_provider(tagwire, provider, command)) == {provider}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("version", [1, 2])
def test_calls(tagwire: Tagwire, tmp_path: Path, version: int, provider: str) -> None:
    library, expected = ["-lfabric"], EVERY_VERSION
    if version == 2:
        folder = suites.mpich() / "lib"
        library = [f"{folder}/libfabric.so.1", f"-Wl,-rpath,{folder}"]
        expected = EVERY_VERSION + FROM_VERSION_2
    source, program = ROOT / "tests/mpi/plugins/fabric.c", tmp_path / "fabric"
    run(["cc", "-Wall", "-pthread", source, "-o", program, *library]).succeeded()
    outcome = with_provider(tagwire, provider, [program])
    assert carriers(outcome) == {provider}
    assert outcome.stdout.splitlines()[: len(expected)] == expected


def mpirun(
    tagwire: Tagwire, on_path: Variables, provider: str, arguments: Words, ranks: int = 2
) -> Outcome:
    command: Words = ["mpirun", "-iface", "lo", "-n", ranks, *arguments]
    return tagwire.run(command, {"TAGWIRE_PROVIDERS": provider, **on_path})


def compile_c(source: str, mpich: Path, on_path: Variables, folder: Path) -> Path:
    program = folder / "program"
    command: Words = ["mpicc", "-O1", "-pthread", ROOT / "tests/mpi" / source, "-o", program]
    run([*command, f"-Wl,-rpath,{mpich}/lib"], on_path).succeeded()
    return program


@pytest.mark.parametrize("provider", PROVIDERS)
def test_mpich_windows(
    tagwire: Tagwire, mpich: Path, on_path: Variables, tmp_path: Path, provider: str
) -> None:
    program = compile_c("hosts/window.c", mpich, on_path, tmp_path)
    outcome = mpirun(tagwire, on_path, provider, [program])
    outcome.assert_carried_by(provider)
    assert outcome.one_sided(provider) >= 800


def test_mpich_is_forced_even_without_the_environment(
    tagwire: Tagwire, mpich: Path, on_path: Variables, tmp_path: Path
) -> None:
    program = compile_c("hosts/pairs.c", mpich, on_path, tmp_path)
    outcome = mpirun(tagwire, {**on_path, "FI_PROVIDER": "shm"}, "tcp", ["-genvnone", program])
    outcome.assert_carried_by("tcp")


def test_mpich_without_libfabric_is_refused(tagwire: Tagwire, tmp_path: Path) -> None:
    for name, answer in {"mpirun": "HYDRA build details:", "mpichversion": "ch4:ucx"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{answer}'\n")
        (tmp_path / name).chmod(0o755)
    outcome = tagwire.run(["mpirun", "true"], {"PATH": str(tmp_path)})
    assert outcome.status == 1
    assert "--with-device=ch4:ofi" in outcome.stderr
