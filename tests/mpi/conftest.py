"""Installs the command as a user does, for every test to share."""

import os
import signal
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import pytest

pytest.register_assert_rewrite("launch")

from launch import ROOT, Tagwire, compile_c, end_awaited_jobs, run  # noqa: E402

# A shell's background jobs ignore SIGINT, and would hand that on to the jobs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tagwire", type=Path, help="test this binary instead of installing one")


@pytest.fixture(scope="session")
def tagwire(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Tagwire:
    path: Path | None = pytestconfig.getoption("tagwire")
    if path is None:
        root = tmp_path_factory.mktemp("install")
        install = ["cargo", "install", "--locked", "--path", str(ROOT / "cli"), "--root", str(root)]
        run(install, deadline=1200).succeeded()
        path = root / "bin/tagwire"
    return Tagwire(path.resolve(), tmp_path_factory.mktemp("cache"))


Preparations = dict[ModuleType, Future[object]]


@pytest.fixture(scope="session", autouse=True)
def preparations(request: pytest.FixtureRequest) -> Iterator[Preparations]:
    """Runs each module's `prepare(tagwire)` while the tests of earlier ones leave a core idle."""
    modules = dict.fromkeys(getattr(item, "module", None) for item in request.session.items)
    builder = ThreadPoolExecutor(1, initializer=os.nice, initargs=(19,))
    yield {
        module: builder.submit(module.prepare, request.getfixturevalue("tagwire"))
        for module in modules
        if module and hasattr(module, "prepare")
    }
    builder.shutdown(wait=False, cancel_futures=True)
    end_awaited_jobs()


@pytest.fixture(scope="module")
def prepared(request: pytest.FixtureRequest, preparations: Preparations) -> object:
    """What the module's `prepare` returned."""
    return preparations[request.module].result()


@pytest.fixture(scope="session")
def pairs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A program in which every rank sends to every other."""
    return compile_c(ROOT / "tests/mpi/hosts/pairs.c", tmp_path_factory.mktemp("pairs"))
