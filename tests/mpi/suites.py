"""Fetches and builds other projects' test suites, once, in the user's cache."""

import fcntl
import hashlib
import json
import os
import shutil
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

from launch import ROOT, UNSET, Variables, cannot, run

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tagwire-suites"
MPI4PY = "mpi4py-3.1.4"
MPI4PY_SHA256 = "17858f2ebc623220d0120d1fa8d428d033dde749c4bc35b33d81a66ad7f93480"


def cached(name: str, build: Callable[[Path], None]) -> Path:
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / "ready").touch()
    return folder


def mpich() -> Path:
    """The prefix of conda-forge's MPICH 5, which brings libfabric 2.x."""

    def build(folder: Path) -> None:
        if not shutil.which("micromamba"):
            cannot("MPICH 5 and libfabric 2.x are fetched with micromamba")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(folder / "prefix")]
        channel = ["--override-channels", "--channel", "conda-forge"]
        run([*create, *channel, "mpich=5.0.2", "libfabric=2.6"], deadline=900).succeeded()

    return cached("mpich-5.0.2", build) / "prefix"


def rsmpi_examples(variant: str = "", mpi: Variables = UNSET) -> dict[str, Path]:
    """The examples of the `mpi` crate, in the version that examples/mpi uses, by name.

    A variant is built with the variables that choose another MPI.
    """

    def build(folder: Path) -> None:
        manifest = ROOT / "examples/mpi/Cargo.toml"
        listing = run(["cargo", "metadata", "--format-version=1", "--manifest-path", manifest])
        packages = json.loads(listing.succeeded().stdout)["packages"]
        (source,) = (Path(p["manifest_path"]).parent for p in packages if p["name"] == "mpi")
        shutil.copytree(source, folder, dirs_exist_ok=True)
        options = ["--examples", "--all-features", "--target-dir", str(folder / "target")]
        # The examples deny warnings, and each new compiler finds more.
        quick = {"CARGO_PROFILE_DEV_DEBUG": "0", "RUSTFLAGS": "--cap-lints allow", **mpi}
        command = ["cargo", "build", "--locked", "--manifest-path", str(folder / "Cargo.toml")]
        run([*command, *options], quick | {"CARGO_INCREMENTAL": "0"}, deadline=900).succeeded()

    folder = cached(f"mpi-0.8.2{variant}", build)
    names = sorted(source.stem for source in folder.glob("examples/*.rs"))
    return {name: folder / "target/debug/examples" / name for name in names}


def mpi4py() -> Path:
    """A folder with the package under lib/ and its suite under test/."""

    def build(folder: Path) -> None:
        pip = [sys.executable, "-m", "pip"]
        alone = ["--no-deps", "--no-build-isolation", "--no-binary", "mpi4py", "--no-cache-dir"]
        run([*pip, "download", *alone, "--dest", folder, MPI4PY.replace("-", "==")]).succeeded()
        archive = folder / f"{MPI4PY}.tar.gz"
        assert hashlib.sha256(archive.read_bytes()).hexdigest() == MPI4PY_SHA256
        with tarfile.open(archive) as files:
            files.extractall(folder)
        install = [*pip, "install", *alone, "--target", str(folder / "lib"), str(folder / MPI4PY)]
        run(install, {"CFLAGS": "-O0 -g0"}, deadline=900).succeeded()
        (folder / MPI4PY / "test").rename(folder / "test")

    return cached(f"{MPI4PY}-{sys.implementation.cache_tag}", build)
