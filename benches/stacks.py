"""The stacks that are compared, and how each is installed and started."""

import functools
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tagwire-yardstick"
CONDA = {"ompi5": "openmpi=5.0.11", "mpich5": "mpich=5.0.2"}

COMMON = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "FI_TCP_IFACE": "lo",
    "UCX_NET_DEVICES": "lo",
    "TAGWIRE_IFACE": "lo",
}


@dataclass
class Stack:
    name: str
    mpi: str
    flags: str = ""
    env: dict[str, str] = field(default_factory=dict)
    skips: tuple[str, ...] = ()


UCX = "--mca pml ucx --mca osc ucx --mca opal_common_ucx_tls any --mca opal_common_ucx_devices any"
OFI_ONLY = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1"}
# MPICH over libfabric ends a small put's flush in less than a round trip: not the same work.
EARLY_FLUSH = ("put:8",)
SHM = [
    Stack("ompi4", "ompi4", "--mca pml ob1 --mca btl self,vader"),
    Stack("ompi5", "ompi5", "--mca pml ob1 --mca btl self,sm --mca osc ^ucx"),
    Stack("ucx", "ompi5", UCX, {"UCX_TLS": "self,sm"}),
    Stack("libfabric", "mpich5", env=OFI_ONLY | {"FI_PROVIDER": "shm"}, skips=EARLY_FLUSH),
    Stack("mpich", "mpich5", env={"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "shm"}),
    Stack("tagwire", "ompi4"),
]
TCP = [
    Stack("ompi4", "ompi4", "--mca pml ob1 --mca btl self,tcp --mca osc pt2pt"),
    Stack("ompi5", "ompi5", "--mca pml ob1 --mca btl self,tcp --mca osc rdma"),
    Stack("ucx", "ompi5", UCX, {"UCX_TLS": "self,tcp"}),
    # It hangs on deep unexpected queues.
    Stack(
        "libfabric",
        "mpich5",
        env=OFI_ONLY | {"FI_PROVIDER": "tcp"},
        skips=(*EARLY_FLUSH, "unexpected:64", "unexpected:4096"),
    ),
    Stack("tagwire", "ompi4", env={"TAGWIRE_PROVIDERS": "tcp"}),
]
# Both on MPICH, so that only the libfabric provider differs.
MPICH_SHM, MPICH_TCP = (
    [*(s for s in stacks if s.name == "libfabric"), Stack("tagwire", "mpich5", env=env)]
    for stacks, env in [(SHM, {}), (TCP, {"TAGWIRE_PROVIDERS": "tcp"})]
)
# Crowded, MPICH's own shared memory is over 100 times slower than the rest: not worth the wait.
CROWDED = [stack for stack in SHM if stack.name != "mpich"]
# As a user gets them, with no flags.
STOCK = Stack("stock", "ompi4")
TAGWIRE = Stack("tagwire", "ompi4")


def install(mpi: str) -> Path:
    """The MPI library's prefix. It is installed if need be."""
    prefix = CACHE / mpi if mpi in CONDA else Path("/usr")
    CACHE.mkdir(parents=True, exist_ok=True)
    if not prefix.exists():
        if not shutil.which("micromamba"):
            sys.exit(f"{CONDA[mpi]} needs micromamba on PATH; or pass --only ompi4,tagwire")
        print(f"installing {CONDA[mpi]} from conda-forge in {prefix}", file=sys.stderr)
        subprocess.run(
            ["micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", CONDA[mpi]],
            check=True,
            stdout=subprocess.DEVNULL,
        )
    return prefix


def build(mpi: str, source: Path) -> Path:
    """The program, built against that MPI library."""
    prefix, program = install(mpi), CACHE / f"{source.stem}.{mpi}"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(
            [prefix / "bin/mpicc", "-O2", source, "-o", program, f"-Wl,-rpath,{prefix}/lib"],
            check=True,
            env=os.environ | {"OMPI_CC": "gcc", "MPICH_CC": "gcc"},
        )
    return program


def no_yield() -> Path:
    """Stubs out the sched_yield in MPICH's every poll: with a core per rank it only slows it."""
    library = CACHE / "no_yield.so"
    if not library.exists():
        subprocess.run(
            ["gcc", "-shared", "-xc", "-", "-o", library],
            check=True,
            text=True,
            input="int sched_yield(void) { return 0; }",
        )
    return library


def launcher(stack: Stack, ranks: int) -> tuple[list[str], dict[str, str]]:
    """What goes before a program, and the environment."""
    command = [str(install(stack.mpi) / "bin/mpirun"), "-n", str(ranks), *stack.flags.split()]
    env = os.environ | COMMON | stack.env
    if ranks <= len(os.sched_getaffinity(0)):
        command += ["--bind-to", "core"]
        if stack.mpi == "mpich5":
            env["LD_PRELOAD"] = str(no_yield())
    elif stack.mpi != "mpich5":
        command += ["--oversubscribe", "--bind-to", "none"]
    if stack.name == "tagwire":
        command[:1] = ["tagwire", "mpirun"]
        if stack.mpi == "mpich5":
            env["PATH"] = f"{install(stack.mpi) / 'bin'}:{env['PATH']}"
    else:
        env["HOME"] = str(CACHE)  # hides components installed in ~/.openmpi from the peers
    return command, env


def require(program: str, advice: str) -> None:
    if not shutil.which(program):
        sys.exit(f"{program} is not on PATH: {advice}")


def require_tagwire() -> None:
    require("tagwire", "run `cargo install --locked --path cli`")


@functools.cache
def build_floors() -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-O2", HERE / "floors.c", "-o", CACHE / "floors"], check=True)
    return CACHE / "floors"


def line_time() -> float:
    """Microseconds for a cache line from one core to the other."""
    return float(subprocess.check_output([build_floors(), "--line"], timeout=60).split()[1])
