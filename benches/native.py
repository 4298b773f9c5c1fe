#!/usr/bin/env python3
"""Time the safe Rust API beside the bare machine and UCX's own benchmark, in one run.

    benches/native.py [--repeats N] [--tagwire PATH]

Every figure is for 8-byte messages through shared memory between two pinned processes, and is the
median of the repeats. "line" is the one-way time of a cache line between the two cores. A virtual
machine's host moves them now and then; a repeat in which it did so is run again, and repeats are
only combined if the cores were equally far apart.

Needs `tagwire` on PATH and a C compiler. UCX comes from conda-forge, as for compare.py.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from compare import SAME_PLACEMENT
from stacks import COMMON, install, line_time

Figures = dict[str, float]

ENVIRONMENT = os.environ | COMMON | {"UCX_TLS": "self,sm", "TAGWIRE_PROVIDERS": "shm"}
# floors.c pins itself to these.
CORES = (0, 1)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, env=ENVIRONMENT, text=True, timeout=60)


def tagwire(path: str, *tests: str) -> Figures:
    cores = ",".join(map(str, CORES))
    rows = json.loads(output("taskset", "-c", cores, path, "perf", *tests, "--sizes=8", "--json"))
    field = {"latency": "microseconds", "rate": "operations_per_second", "idle": "cpu_percent"}
    scale = {"latency": 1e3, "rate": 1e-6, "idle": 1}
    return {f"{r['mode']} {r['test']}": r[field[r["test"]]] * scale[r["test"]] for r in rows}


def ucx(perftest: Path, test: str, count: int) -> dict[str, float]:
    """The client's final row, by column."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    common = ["-p", port, "-t", test, "-s", "8", "-n", str(count), "-f", "-v"]
    command = [str(perftest), *common, "-c", str(CORES[1])]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as server:
        try:
            while f":{int(port):04X} 00000000:0000 0A" not in Path("/proc/net/tcp").read_text():
                if server.poll() is not None:
                    sys.exit("ucx_perftest's server did not start")
                time.sleep(0.01)
            lines = output(perftest, "127.0.0.1", *common, "-c", str(CORES[0])).splitlines()
        finally:
            server.kill()
    names, values = [line.split(",") for line in lines if line.count(",") > 3][-2:]
    return dict(zip(names, map(float, values), strict=True))


def repeat(path: str, perftest: Path) -> Figures | None:
    lines = [line_time()]
    figures = tagwire(path, "latency", "rate")
    lines.append(line_time())
    figures["ucx latency"] = ucx(perftest, "tag_lat", 200_000)["overall_lat"] * 1e3
    figures["ucx rate"] = ucx(perftest, "tag_bw", 2_000_000)["overall_mr"] / 1e6
    lines.append(line_time())
    steady = max(lines) < SAME_PLACEMENT * min(lines)
    return figures | {"line": statistics.median(lines) * 1e3} if steady else None


def report(f: Figures) -> None:
    print(f"| | latency, ns | million messages/s | idle CPU, % |\n{'|---' * 4}|")
    print(f"| one cache line | {f['line']:.0f} | | |")
    for mode in ("blocking", "async"):
        latency, rate, idle = (f[f"{mode} {test}"] for test in ("latency", "rate", "idle"))
        print(f"| tagwire, {mode} | {latency:.0f} | {rate:.1f} | {idle:.2f} |")
    print(f"| ucx_perftest | {f['ucx latency']:.0f} | {f['ucx rate']:.1f} | |\n")
    latency, rate = f["blocking latency"], f["blocking rate"]
    print(f"latency / line: {latency / f['line']:.2f} ({latency - f['line']:+.0f} ns)")
    print(f"rate / UCX's: {rate / f['ucx rate']:.2f}")
    costs = f["async latency"] / latency, rate / f["async rate"]
    print("async cost / blocking: {:.2f} in latency, {:.2f} in rate".format(*costs))


def enter_own_network() -> None:
    """Runs this script again where loopback is the only interface: UCX's server takes them all."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        start = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *start])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--tagwire", default="tagwire", metavar="PATH")
    options = parser.parse_args()
    perftest = install("ompi5") / "bin/ucx_perftest"
    enter_own_network()

    kept: list[Figures] = []
    for _ in range(4 * options.repeats):
        if figures := repeat(options.tagwire, perftest):
            near = 1 / SAME_PLACEMENT
            kept = [f for f in kept if near < f["line"] / figures["line"] < SAME_PLACEMENT]
            kept.append(figures)
        if len(kept) == options.repeats:
            break
    if not kept:
        sys.exit("the cores kept moving; try again later")
    medians = {name: statistics.median(f[name] for f in kept) for name in kept[0]}
    print(f"median of {len(kept)} repeats\n")
    report(medians | tagwire(options.tagwire, "idle"))


if __name__ == "__main__":
    main()
