"""The C programs under programs/, each over every provider and every path through Open MPI.

A program starts with `// ranks: N`, and may go on with `// skip: ob1 cm` to leave paths out.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from launch import OB1, PROVIDERS, Tagwire, compile_c

PATHS = {"default": [], "ob1": OB1, "cm": ["--mca", "mtl_tagwire_direct", "0"]}


def directive(source: Path, name: str) -> list[str]:
    found = re.search(rf"^// {name}: (.*)", source.read_text(), re.MULTILINE)
    return found[1].split() if found else []


def cases() -> Iterator[tuple[str, str]]:
    for source in sorted(Path(__file__).with_name("programs").glob("*.c")):
        yield from ((source.stem, path) for path in PATHS if path not in directive(source, "skip"))


@pytest.fixture(scope="module")
def built(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("programs")


def test_ob1_gets_a_message_in_order_when_credit_is_short(tagwire: Tagwire, tmp_path: Path) -> None:
    program = compile_c(Path(__file__).with_name("programs") / "datatypes.c", tmp_path)
    outcome = tagwire.mpirun("shm", 2, [*OB1, program], {"TAGWIRE_UNEXPECTED": "1MiB"})
    outcome.assert_carried_by("shm")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_running_out_of_context_ids_is_an_error_on_every_rank(
    tagwire: Tagwire, tmp_path: Path, provider: str
) -> None:
    program = compile_c(Path(__file__).with_name("hosts") / "identifiers.c", tmp_path)
    tagwire.mpirun(provider, 3, [program]).assert_carried_by(provider)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize(("name", "path"), list(cases()))
def test_program(tagwire: Tagwire, built: Path, name: str, path: str, provider: str) -> None:
    source = Path(__file__).with_name("programs") / f"{name}.c"
    if not (built / name).exists():
        compile_c(source, built)
    ranks = int(directive(source, "ranks")[0])
    tagwire.mpirun(provider, ranks, [*PATHS[path], built / name]).assert_carried_by(provider)
