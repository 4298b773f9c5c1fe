"""Two simulated hosts, alpha and beta, joined by a veth pair.

Each has its own network, hostname, /tmp, /dev/shm and home. They share one folder, as SHARED.
On request a third, gamma, shares beta's network.
The namespaces have no names: they go when the processes in them do.
"""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from launch import UNSET, Outcome, Variables, Words, cannot, run

SHARED = Path("/tmp/shared")
ADDRESSES = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}
LINK = "10.77.0.0/24"
UNSHARE = ["unshare", "--net", "--uts", "--mount", "--ipc"]

OPTIONS = [
    *("--mca", "plm_rsh_agent", f"{SHARED}/remote-shell"),
    # Open MPI's own daemons are misled by the bridge.
    *("--mca", "oob_tcp_if_include", LINK),
    # Each daemon takes the machine's cores for its own.
    *("--mca", "mpi_yield_when_idle", "1", "--bind-to", "none"),
]

# Runs in the shared folder, and lives until its input is closed.
BOOT = f"""
set -e
hostname "$1"
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp
mkdir {SHARED} /tmp/home
mount --no-canonicalize --bind . {SHARED}
ip link set lo up
echo up
exec cat
"""

# Stands in for ssh, which passes no environment on either.
REMOTE_SHELL = f"""#!/bin/sh
pid=$(cat "{SHARED}/$1.pid") || exit 255
shift
exec nsenter --target "$pid" --net --uts --mount --ipc --root \\
    env -i -C /tmp/home PATH="$PATH" HOME=/tmp/home sh -c "$*"
"""

# What Docker leaves on every host: the same address, leading nowhere.
BRIDGE = """
ip link add docker0 type bridge
ip link add container type veth peer name port
ip link set port master docker0
ip address add 172.17.0.1/16 dev docker0
for device in docker0 container port; do ip link set $device up; done
"""


@dataclass
class Cluster:
    shared: Path
    pids: dict[str, int]

    def on(self, host: str, command: Words, variables: Variables = UNSET) -> Outcome:
        enter = ["nsenter", f"--target={self.pids[host]}", *UNSHARE[1:], "--root"]
        own = {"HOME": "/tmp/home", "XDG_CACHE_HOME": "", "TMPDIR": "/tmp"}
        return run([*enter, "env", "-C", SHARED, *command], own | dict(variables))

    def shell(self, host: str, script: str) -> str:
        return self.on(host, ["sh", "-ec", script]).succeeded().stdout

    def mpirun(self, arguments: Words, variables: Variables = UNSET) -> Outcome:
        """`tagwire mpirun` on alpha."""
        command: Words = [SHARED / "tagwire", "mpirun", *OPTIONS, *arguments]
        return self.on("alpha", command, {"TAGWIRE_STATS": "1", **variables})


@contextlib.contextmanager
def boot(
    shared: Path, tagwire: Path, bridged: bool = False, gamma: bool = False
) -> Iterator[Cluster]:
    if run([*UNSHARE, "true"]).status != 0:
        cannot("two simulated hosts need the right to make namespaces: run as root")
    shutil.copy(tagwire, shared / "tagwire")
    (shared / "remote-shell").write_text(REMOTE_SHELL)
    (shared / "remote-shell").chmod(0o755)
    names = ADDRESSES | {"localhost": "127.0.0.1", "gamma": "10.77.0.3"}
    (shared / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))

    with contextlib.ExitStack() as hosts:
        cluster = Cluster(shared, {})
        for name in [*ADDRESSES, *["gamma"] * gamma]:
            enter = UNSHARE
            if name == "gamma":
                enter = ["nsenter", f"--target={cluster.pids['beta']}", "--net", "unshare"]
                enter += UNSHARE[2:]
            command = [*enter, "sh", "-c", BOOT, "boot", name]
            pipe = subprocess.PIPE
            host = hosts.enter_context(
                subprocess.Popen(command, cwd=shared, stdin=pipe, stdout=pipe)
            )
            assert host.stdout is not None
            assert host.stdout.readline() == b"up\n"
            cluster.pids[name] = host.pid
            (shared / f"{name}.pid").write_text(str(host.pid))
            if bridged:
                cluster.shell(name, BRIDGE)
        cluster.shell("alpha", f"ip link add eth0 type veth peer eth0 netns {cluster.pids['beta']}")
        for name, address in ADDRESSES.items():
            cluster.shell(name, f"ip address add {address}/24 dev eth0; ip link set eth0 up")
        # The kernel reports the link as running up to a second later.
        for name in ADDRESSES:
            cluster.shell(name, "until ip link show eth0 | grep -q 'state UP'; do sleep 0.05; done")
        yield cluster
