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
OPEN_MPI_5 = "5.0.7"
OPEN_MPI_5_SHA256 = "97f10c04e9b9a1771db3fd005009e4c07afa3ce739f940e41eb0fc7397cb9473"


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


def conda(name: str, *packages: str) -> Path:
    """A prefix with these packages from conda-forge."""

    def build(folder: Path) -> None:
        if not shutil.which("micromamba"):
            cannot(f"{name} is fetched with micromamba")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(folder / "prefix")]
        channel = ["--override-channels", "--channel", "conda-forge"]
        run([*create, *channel, *packages], deadline=900).succeeded()

    return cached(name, build) / "prefix"


def mpich() -> Path:
    """The prefix of conda-forge's MPICH 5, which brings libfabric 2.x."""
    return conda("mpich-5.0.2", "mpich=5.0.2", "libfabric=2.6")


def open_mpi_5() -> Path:
    """The prefix of conda-forge's Open MPI 5.0, which has CUDA support and no internal headers."""
    return conda(f"openmpi-{OPEN_MPI_5}", f"openmpi={OPEN_MPI_5}", "libfabric=2.6")


def open_mpi_5_source() -> Path:
    """Its source release, as Debian 13 has it, from the mirror that this machine uses."""
    name = f"openmpi_{OPEN_MPI_5}.orig.tar.xz"

    def build(folder: Path) -> None:
        if not shutil.which("apt-get"):
            cannot("Open MPI's source is fetched with apt-get")
        targets = run(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
        mirrors = targets.succeeded().stdout.split()
        if not mirrors:
            cannot("Open MPI's source comes from Debian, and apt knows no mirror of it")
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (folder / "sources.list").write_text(f"deb-src [signed-by={keys}] {mirrors[0]} trixie main")
        (folder / "lists/partial").mkdir(parents=True)
        places = {
            "Etc::sourcelist": "sources.list",
            "Etc::sourceparts": "none",
            "State::lists": "lists",
            "Cache": "lists",
        }
        apt = ["env", "-C", str(folder), "apt-get"]
        apt += [f"--option=Dir::{key}={folder / place}" for key, place in places.items()]
        run([*apt, "update"], deadline=600).succeeded()
        run([*apt, "source", "--download-only", "openmpi"], deadline=600).succeeded()
        shutil.rmtree(folder / "lists")
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == OPEN_MPI_5_SHA256

    return cached(f"openmpi-{OPEN_MPI_5}-source", build) / name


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
