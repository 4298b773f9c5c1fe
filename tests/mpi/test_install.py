"""`tagwire install`, after which plain mpirun finds the components."""

from pathlib import Path

import pytest

from launch import ON_LOOPBACK, ROOT, Outcome, Tagwire, Variables, Words, compile_c, crowd, run


def plain_mpirun(arguments: Words, variables: Variables) -> Outcome:
    counted = ON_LOOPBACK | {"TAGWIRE_STATS": "1", "TAGWIRE_PROVIDERS": "tcp", **variables}
    return run(["mpirun", *crowd(2), *arguments], counted)


@pytest.fixture
def home(tmp_path: Path) -> Variables:
    return {"HOME": str(tmp_path)}


def test_a_users_own_carry_every_job(tagwire: Tagwire, home: Variables, tmp_path: Path) -> None:
    program = compile_c(ROOT / "tests/mpi/programs/accumulate.c", tmp_path)
    for _ in range(2):
        tagwire.run(["install"], home).succeeded()
    outcome = plain_mpirun([program], home)
    outcome.assert_carried_by("tcp")
    assert outcome.one_sided("tcp") > 0

    assert "Removed" in tagwire.run(["uninstall"], home).succeeded().stdout
    assert list((tmp_path / ".openmpi/components").iterdir()) == []
    assert "No components" in tagwire.run(["uninstall"], home).succeeded().stdout


def test_under_a_prefix_they_are_off_until_selected(
    tagwire: Tagwire, pairs: Path, tmp_path: Path
) -> None:
    prefix = tmp_path / "it's shared"
    said = tagwire.run(["install", "--prefix", prefix]).succeeded().stdout.splitlines()
    select, search = (line for line in said if line.startswith("  export "))

    def after(lines: str) -> Outcome:
        command = ["sh", "-c", f'{lines}\nexec "$@"', "sh", "mpirun", *crowd(2), str(pairs)]
        return run(command, ON_LOOPBACK | {"TAGWIRE_STATS": "1"})

    assert "tagwire" not in after(search).succeeded().stderr
    after(f"{search}\n{select}").assert_carried_by("shm")
    tagwire.run(["uninstall", "--prefix", prefix]).succeeded()
    assert list(prefix.rglob("*.so")) == []


def test_a_prefix_that_cannot_be_written_is_named(tagwire: Tagwire) -> None:
    outcome = tagwire.run(["install", "--prefix", "/dev/null"])
    assert outcome.status == 1
    assert "cannot write mca_mtl_tagwire.so in /dev/null/lib/openmpi" in outcome.stderr
