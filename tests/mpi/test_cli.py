"""The tagwire command, on one host."""

import json
import os
import pty
import signal
import subprocess
import time
from pathlib import Path

import pytest

from launch import OB1, ON_LOOPBACK, ROOT, Tagwire, crowd, environment, finish, run

SELECTION = ["sh", "-c", "echo $OMPI_MCA_pml $OMPI_MCA_mtl $OMPI_MCA_btl"]
HOSTILE = "a b'c\"d$(touch e)`f`[g]{h\\i"


def test_a_job_runs_over_shm_with_no_settings(tagwire: Tagwire, pairs: Path) -> None:
    tagwire.run(["mpirun", *crowd(2), pairs]).assert_carried_by("shm")


def test_the_demo_checks_its_answer_over_both_transports(tagwire: Tagwire) -> None:
    build = ["cargo", "build", "--locked", "--manifest-path", str(ROOT / "examples/mpi/Cargo.toml")]
    built = run([*build, "--example=halo", "--message-format=json"], deadline=600).succeeded()
    halo = json.loads(built.stdout.splitlines()[-2])["executable"]
    variables = ON_LOOPBACK | {"TAGWIRE_STATS": "1", "XDG_CACHE_HOME": str(tagwire.cache)}
    outcome = run([ROOT / "examples/mpi/demo", tagwire.path, halo, 31, 200], variables)
    outcome.assert_carried_by("shm")
    assert outcome.stdout.count(" s  correct") == 2


def test_the_programs_arguments_are_untouched(tagwire: Tagwire) -> None:
    words = ["--mca", "pml", "ucx", "--help", "--", "-x", "TAGWIRE_PORTS=no", HOSTILE]
    outcome = tagwire.run(["mpirun", "-np", 1, "printf", r"%s\n", *words])
    assert outcome.succeeded().stdout.splitlines() == words


@pytest.mark.parametrize(
    "arguments",
    [
        ["--version"],
        ["--help"],
        [],
        ["-n"],
        ["-n", "1", "sh", "-c", "exit 7"],
        ["-n", "1", "/absent"],
    ],
    ids=" ".join,
)
def test_output_and_status_are_mpiruns(tagwire: Tagwire, arguments: list[str]) -> None:
    ours, stock = tagwire.run(["mpirun", *arguments]), run(["mpirun", *arguments], ON_LOOPBACK)
    assert (ours.status, ours.stdout) == (stock.status, stock.stdout)


def test_signals_reach_the_ranks(tagwire: Tagwire, tmp_path: Path) -> None:
    script = 'trap "echo caught; exit" USR1; touch "$0"; while sleep 0.05; do :; done'
    job = tagwire.start(["mpirun", "-n", 1, "sh", "-c", script, tmp_path / "ready"])
    deadline = time.monotonic() + 60
    while not (tmp_path / "ready").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    job.send_signal(signal.SIGUSR1)
    assert finish(job).stdout == "caught\n"


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["--mca", "pml", "ucx"], {}),
        (["-mca", "mtl", "psm2"], {}),
        (["--gmca", "mtl", "^tagwire"], {}),
        (["-x", "OMPI_MCA_mtl=ofi"], {}),
        (["--mca", "pml", "ob1", "--mca", "btl", "self,vader"], {}),
        (["-n", "1", "true", ":", "--mca", "pml", "ucx"], {}),
        ([], {"OMPI_MCA_pml": "^cm,ob1"}),
        ([], {"OMPI_MCA_mtl": "ofi"}),
        (["--mca", "pml", "ob1"], {"OMPI_MCA_btl": "self,tcp"}),
    ],
    ids=str,
)
def test_selecting_another_transport_is_refused(
    tagwire: Tagwire, options: list[str], variables: dict[str, str]
) -> None:
    outcome = tagwire.run(["mpirun", *options, *crowd(1), "echo", "started"], variables)
    assert (outcome.status, outcome.stdout) == (1, "")
    assert "would run the job without tagwire" in outcome.stderr


@pytest.mark.parametrize(
    ("options", "variables", "selected"),
    [
        ([], {}, "cm tagwire tagwire"),
        (OB1, {}, "ob1 tagwire self,tagwire"),
        (["--mca", "pml", "^ucx", "--mca", "btl", "^openib"], {}, "cm tagwire tagwire"),
        (["--mca", "pml", "ob1", "--mca", "btl", "vader,tagwire"], {}, "ob1 tagwire tagwire"),
        ([], {"OMPI_MCA_pml": "ob1", "OMPI_MCA_mtl": "^ofi"}, "ob1 tagwire tagwire"),
        (["--mca", "pml", "cm"], {"OMPI_MCA_pml": "ucx"}, "cm tagwire tagwire"),
        (["--mca", "btl", "self"], {}, "cm tagwire self"),
    ],
    ids=str,
)
def test_a_selection_that_allows_tagwire_is_narrowed_to_it(
    tagwire: Tagwire, options: list[str], variables: dict[str, str], selected: str
) -> None:
    outcome = tagwire.run(["mpirun", *options, "-n", 1, *SELECTION], variables)
    assert outcome.succeeded().stdout.strip() == selected


def test_a_component_path_of_the_users_own_is_added_to(tagwire: Tagwire, pairs: Path) -> None:
    options = ["--mca", "mca_base_component_path", "SYSTEM_DEFAULT:/absent"]
    tagwire.run(["mpirun", *options, *crowd(2), pairs]).assert_carried_by("shm")


def test_a_job_that_tagwire_cannot_carry_fails(tagwire: Tagwire, pairs: Path) -> None:
    outcome = tagwire.mpirun("self", 2, [pairs])
    assert outcome.status not in (0, 124), str(outcome)
    assert "TAGWIRE_PROVIDERS" in outcome.stderr


@pytest.mark.parametrize(
    ("options", "variables"),
    [([], {"TAGWIRE_PROVIDERS": "tpc"}), (["-x", "TAGWIRE_PROVIDERS=tpc"], {})],
)
def test_a_bad_setting_is_reported_once(
    tagwire: Tagwire, pairs: Path, options: list[str], variables: dict[str, str]
) -> None:
    outcome = tagwire.run(["mpirun", *options, *crowd(3), pairs], variables)
    (line,) = outcome.stderr.splitlines()
    assert outcome.status == 1
    assert all(word in line for word in ("TAGWIRE_PROVIDERS", "tpc", "shm", "tcp"))


def test_a_misspelt_setting_gets_a_warning(tagwire: Tagwire) -> None:
    outcome = tagwire.run(["mpirun", "-n", 1, "true"], {"TAGWIRE_PROVIDER": "tcp"})
    assert "TAGWIRE_PROVIDER is not a setting" in outcome.succeeded().stderr


@pytest.mark.parametrize("version", [None, "mpirun (Open MPI) 4.0.7", "Intel(R) MPI Library"])
def test_another_mpi_is_not_launched(tagwire: Tagwire, tmp_path: Path, version: str | None) -> None:
    if version:
        (tmp_path / "mpirun").write_text(f"#!/bin/sh\necho '{version}'\n")
        (tmp_path / "mpirun").chmod(0o755)
    outcome = tagwire.run(["mpirun", "true"], {"PATH": str(tmp_path)})
    assert outcome.status == 1
    assert "Open MPI 4.1, Open MPI 5.0 or MPICH first on PATH" in outcome.stderr


def test_racing_launches_unpack_one_sound_copy(tagwire: Tagwire, tmp_path: Path) -> None:
    fresh = Tagwire(tagwire.path, tmp_path)
    jobs = [fresh.start(["env"]) for _ in range(16)]
    assert len({finish(job).succeeded().stdout for job in jobs}) == 1
    (folder,) = {library.parent for library in tmp_path.glob("tagwire/*/*.so")}
    assert {file.resolve() for file in folder.iterdir()} == {folder / "mca_mtl_tagwire.so"}
    assert (folder / "mca_btl_tagwire.so").read_bytes() in tagwire.path.read_bytes()
    assert folder.parent.stat().st_mode & 0o777 == 0o700


def test_a_damaged_plugin_is_replaced(tagwire: Tagwire, pairs: Path, tmp_path: Path) -> None:
    fresh = Tagwire(tagwire.path, tmp_path / "with space")
    fresh.run(["env"]).succeeded()
    (library,) = fresh.cache.glob("tagwire/*/mca_mtl_tagwire.so")
    os.truncate(library, 100)
    fresh.mpirun("shm", 2, [pairs]).assert_carried_by("shm")


@pytest.mark.parametrize("open_folder", ["", "tagwire"])
def test_a_cache_that_others_can_write_is_refused(
    tagwire: Tagwire, tmp_path: Path, open_folder: str
) -> None:
    (tmp_path / "tagwire").mkdir()
    (tmp_path / open_folder).chmod(0o777)
    outcome = Tagwire(tagwire.path, tmp_path).run(["mpirun", "true"])
    assert outcome.status == 1
    assert f"others can write to {tmp_path / open_folder}" in outcome.stderr


def test_without_a_usable_home_the_cache_is_temporary(tagwire: Tagwire, tmp_path: Path) -> None:
    variables = {"XDG_CACHE_HOME": "", "HOME": "/dev/null", "TMPDIR": str(tmp_path)}
    assert f"{tmp_path}/tagwire-{os.geteuid()}/" in tagwire.run(["env"], variables).stdout


def test_env_makes_plain_mpirun_use_tagwire(tagwire: Tagwire, pairs: Path, tmp_path: Path) -> None:
    lines = tagwire.run(["env", "--dir", tmp_path / HOSTILE], {"TAGWIRE_PROVIDERS": "tcp"})
    command = ["sh", "-c", lines.succeeded().stdout + 'exec "$@"', "sh", "mpirun"]
    run([*command, *crowd(2), pairs], ON_LOOPBACK).assert_carried_by("tcp")


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("tcl", r"""setenv TAGWIRE_X "a b'c\"d\$(touch e)`f`\[g\]\{h\\i" """),
        ("lua", r"""setenv("TAGWIRE_X", "a b'c\"d$(touch e)`f`[g]{h\\i")"""),
    ],
)
def test_env_quotes_for_modulefiles(tagwire: Tagwire, language: str, line: str) -> None:
    outcome = tagwire.run(["env", "--format", language], {"TAGWIRE_X": HOSTILE})
    assert line.strip() in outcome.succeeded().stdout.splitlines()


def test_info_lists_providers_and_limits(tagwire: Tagwire) -> None:
    only_tcp = {"TAGWIRE_PROVIDERS": " TCP "}
    info = json.loads(tagwire.run(["info", "--json"], only_tcp).succeeded().stdout)
    providers = {provider["name"]: provider for provider in info["providers"]}
    assert [providers[name]["available"] for name in ("self", "shm", "tcp")] == [True, False, True]
    assert "TAGWIRE_PROVIDERS" in providers["shm"]["rejected"]
    assert info["limits"]["max_message"] > 1 << 32
    assert info["open_mpi_builds"]
    text = tagwire.run(["info"], only_tcp).succeeded().stdout
    assert all(word in text for word in (*providers, *info["limits"], providers["shm"]["rejected"]))


def test_help_version_and_completions(tagwire: Tagwire) -> None:
    assert tagwire.run(["--version"]).succeeded().stdout.startswith("tagwire 0.")
    assert "tagwire mpirun -n 4" in tagwire.run(["--help"]).succeeded().stdout
    script = tagwire.run(["completions", "Bash"]).succeeded().stdout
    ask = 'COMP_WORDS=(tagwire un); COMP_CWORD=1; _tagwire tagwire un tagwire; echo "$COMPREPLY"'
    assert run(["bash", "-c", script + ask]).succeeded().stdout == "uninstall\n"


def test_colour_and_progress_are_for_terminals(tagwire: Tagwire) -> None:
    variables = ON_LOOPBACK | {"PATH": "", "TERM": "xterm", "NO_COLOR": "", "CLICOLOR_FORCE": ""}
    piped = tagwire.run(["doctor"], variables).succeeded()
    assert "\x1b" not in piped.stdout
    assert piped.stderr == ""
    launched = tagwire.run(["mpirun", "-n", 1, tagwire.path, "info"], {"TERM": "xterm"})
    assert "\x1b" not in launched.succeeded().stdout
    screen, terminal = pty.openpty()
    command = [str(tagwire.path), "doctor"]
    subprocess.run(
        command,
        env=environment(variables),
        stdout=terminal,
        stderr=terminal,
        timeout=120,
        check=True,
    )
    shown = os.read(screen, 4000)
    os.close(terminal)
    os.close(screen)
    assert b"Trying self..." in shown
    assert b"\x1b[32mok" in shown
