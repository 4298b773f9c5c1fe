#!/usr/bin/env python3
"""Measure everything in docs/performance.md, and rewrite its tables and plots.

    benches/report.py                   all sections: about 11 minutes on an idle machine
    benches/report.py tcp plots         only these
    benches/report.py --quick --page COPY.md      a few rows of each, to try it out

A section is what lies between `<!-- NAME -->` and `<!-- /NAME -->`; the rest of the page is left
alone. Each is written as soon as it is measured, and one that fails keeps its old text. The summary
is always worked out again from the page's tables.

Needs what compare.py and applications.py need.
"""

import argparse
import os
import platform
import random
import re
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import applications
import compare
import plot
import stacks
from compare import PROGRAM, SUITES, K, M, format_table

# Seconds. Repeats are cut short to end within a table's allowance, and none starts after a plot's.
ALLOWANCES = {"shm": 175, "tcp": 155, "crowded": 60, "fresh": 30, "plot": 26}
LAUNCH_LIMIT = 15

LATENCY_SIZES = [8, 64, 512, 4 * K, 32 * K, 256 * K]
BANDWIDTH_SIZES = [64, K, 4 * K, 16 * K, 128 * K, M, 16 * M]
# The bounds of each fresh row's size.
FRESH = [
    ("latency", 40, 4 * K),
    ("latency", 8 * K, 200 * K),
    ("stream", 40, 4 * K),
    ("stream", 16 * K, 2 * M),
    ("exchange", 16 * K, 2 * M),
    ("posted", 100, 4000),
    ("get", 16 * K, 2 * M),
    ("allreduce", K, 4 * M),
]


@dataclass
class Options:
    page: Path
    quick: bool

    @property
    def repeats(self) -> int:
        return 1 if self.quick else 3


def table(options: Options, suite: str, cases: list[str], allowance: float) -> str:
    peers, ranks, _ = SUITES[suite]
    cases = cases[:1] if options.quick else cases
    rows = compare.measure(peers, ranks, cases, options.repeats, PROGRAM, LAUNCH_LIMIT, allowance)
    return format_table(compare.tabulate(rows, peers))


def suite_table(suite: str, options: Options) -> str:
    return table(options, suite, compare.cases_of(SUITES[suite][2]), ALLOWANCES[suite])


def fresh_table(suite: str, options: Options) -> str:
    """Odd sizes, drawn anew for each run, so that nothing is tuned to them."""

    def case(name: str, low: int, high: int) -> str:
        element = 4 if name == "allreduce" else 1
        count = int(low * (high / low) ** random.random()) // element | 1
        return f"{name}:{count * element}"

    return table(options, suite, [case(*row) for row in FRESH], ALLOWANCES["fresh"])


def sweep(suite: str, name: str, sizes: list[int]) -> tuple[dict[str, plot.Curve], str]:
    """Each stack's cost by size, and how far apart the cores were."""
    timings = [compare.Timings(f"{name}:{size}", SUITES[suite][0]) for size in sizes]
    line, end = 0.0, time.monotonic() + ALLOWANCES["plot"]
    while True:
        line = compare.take_turns(timings, 2, PROGRAM, LAUNCH_LIMIT, line, 1)
        if all(timing.repeats_at(line) for timing in timings):
            points, note = [timing.at(line) for timing in timings], f"line {line:.2f} µs"
            break
        if time.monotonic() > end:
            points, note = [timing.samples for timing in timings], "the cores kept moving"
            break
    curves = {
        stack.name: {
            size: point[stack.name][-1].cost
            for size, point in zip(sizes, points, strict=True)
            if point.get(stack.name)
        }
        for stack in SUITES[suite][0]
    }
    return curves, note


def plots(options: Options) -> str:
    folder, links = options.page.with_name("plots"), []
    folder.mkdir(exist_ok=True)
    step = 5 if options.quick else 1
    for suite, medium in (("shm", "shared memory"), ("tcp", "loopback TCP")):
        costs, latency_line = sweep(suite, "latency", LATENCY_SIZES[::step])
        streams, stream_line = sweep(suite, "stream", BANDWIDTH_SIZES[::step])
        rates = {
            name: {size: size / cost / 1e3 for size, cost in curve.items()}
            for name, curve in streams.items()
        }
        for what, unit, curves, line in (
            ("latency", "µs one way (lower is better)", costs, latency_line),
            ("bandwidth", "GB/s (higher is better)", rates, stream_line),
        ):
            title, file = f"MPI {what} over {medium}", f"{what}-{suite}.svg"
            (folder / file).write_text(plot.svg(f"{title} ({line})", unit, curves), "utf-8")
            links.append(f"![{title}](plots/{file})")
    return "\n".join(links)


def floors(options: Options) -> str:
    """The bare machine, and 8 bytes through MPI while the cores stayed where they were."""
    program = stacks.build_floors()

    def bare() -> dict[str, float]:
        lines = subprocess.check_output([program, "--latency"], text=True, timeout=60).splitlines()
        return {name: float(cost) for name, cost in map(str.split, lines)}

    def through_mpi(stack: stacks.Stack) -> compare.Sample:
        return compare.launch(stack, 2, ["latency:8"], PROGRAM, LAUNCH_LIMIT)["latency:8"]

    turns: list[compare.Row] = []
    for _ in range(1 if options.quick else 7):
        row = bare()
        line = row["cache_line_one_way"]
        samples = {"shm": through_mpi(stacks.SHM[-1]), "tcp": through_mpi(stacks.TCP[-1])}
        if compare.held_still([compare.Sample(0, line, line), *samples.values()]) is not None:
            turns.append(row | {"line": line} | {suite: s.cost for suite, s in samples.items()})
    if not turns:
        sys.exit("the cores kept moving; try again later")
    middle = statistics.median_high(turn["line"] for turn in turns)
    factor = compare.SAME_PLACEMENT
    turns = [turn for turn in turns if middle / factor < turn["line"] < middle * factor]
    row = {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
    cells = [["us one way, 8 bytes", "floor", "tagwire through MPI", "over the floor"]]
    for name, floor, ours in (
        ("Shared memory: one cache line", row["line"], row["shm"]),
        ("TCP: a bare socket, polled", row["tcp_one_way:8"], row["tcp"]),
    ):
        excess = f"{(ours - floor) * 1e3:+.0f} ns, {ours / floor - 1:+.0%}"
        cells.append([name, f"{floor:.3f}", f"{ours:.3f}", excess])
    return format_table(cells)


def startup(options: Options) -> str:
    program = stacks.build("ompi4", stacks.HERE / "startup.c")
    sides = [stacks.STOCK, stacks.SHM[0], stacks.TAGWIRE]

    def once(stack: stacks.Stack, ranks: int) -> tuple[float, float]:
        """Milliseconds in the slowest rank, and for the whole job."""
        command, env = stacks.launcher(stack, ranks)
        start = time.monotonic()
        output = subprocess.check_output(
            [*command, program], env=env, stdin=subprocess.DEVNULL, timeout=LAUNCH_LIMIT
        )
        return max(map(float, output.split())), (time.monotonic() - start) * 1e3

    once(stacks.TAGWIRE, 2)  # The first job installs the plug-in.
    cells = [["ms", "ranks", "stock", "stock, shared memory only", "tagwire", "lead over stock"]]
    for ranks in (2, 8):
        turns = [[once(stack, ranks) for stack in sides] for _ in range(1 if options.quick else 7)]
        for index, name in enumerate(["MPI_Init, a barrier, MPI_Finalize", "The whole job"]):
            costs = [statistics.median(t[index] for t in side) for side in zip(*turns, strict=True)]
            lead = f"{costs[0] / costs[-1]:.2f}x"
            cells.append([name, str(ranks), *(f"{cost:.0f}" for cost in costs), lead])
    return format_table(cells)


def application_table(options: Options) -> str:
    names, ranks = list(applications.APPLICATIONS), applications.RANKS
    if options.quick:
        names, ranks = names[:1], ranks[:1]
    return format_table(applications.tabulate(names, ranks, options.repeats))


def machine(_: Options) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = ".".join(platform.release().split(".")[:2])
    processor = (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()})"
    )
    return f"Measured on {time.strftime('%Y-%m-%d')}, on {processor} and Linux {kernel}."


SECTIONS: dict[str, Callable[[Options], str]] = {
    "machine": machine,
    **{suite: partial(suite_table, suite) for suite in SUITES},
    "plots": plots,
    "floors": floors,
    "startup": startup,
    "applications": application_table,
    **{f"fresh-{suite}": partial(fresh_table, suite) for suite in ("shm", "tcp")},
}


def between_markers(page: str, name: str) -> re.Match[str]:
    found = re.search(rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", page, re.DOTALL)
    return found or sys.exit(f"the page needs the lines <!-- {name} --> and <!-- /{name} -->")


def rewrite(path: Path, name: str, text: str) -> None:
    page = path.read_text("utf-8")
    start, end = between_markers(page, name).span()
    path.write_text(f"{page[:start]}\n{text}\n\n{page[end:]}", "utf-8")


def kinds_of(name: str, size: int) -> list[str]:
    """The summary's lines that a row counts in."""
    if name in ("put", "get", "fetch_add"):
        family = "One-sided"
    else:
        family = "Collectives" if name in ("allreduce", "alltoall") else "Point-to-point"
    is_burst = name in ("posted", "unexpected", "wildcard") or (
        name in ("stream", "exchange") and size <= 4 * K
    )
    return ["All rows", family, "Bursts of small messages" if is_burst else "All but the bursts"]


def summary(page: str) -> str:
    def leads(section: str) -> list[tuple[str, int, float]]:
        text = between_markers(page, section)[0] if section in SECTIONS else ""
        rows = re.findall(r"^\| (\w+):(\d+) \|.* ([\d.]+)x \|$", text, re.MULTILINE)
        return [(name, int(size), float(lead)) for name, size, lead in rows]

    def mean(values: list[float]) -> str:
        return f"{compare.mean(values):.2f}x" if values else ""

    def worst(suite: str) -> str:
        rows = sorted(leads(suite), key=lambda row: row[2])
        return "{2:.2f}x (`{0}:{1}`)".format(*rows[0]) if rows else ""

    cells = [["Geometric mean of the leads", *(f"`{suite}`" for suite in SUITES)]]
    families = ["Point-to-point", "One-sided", "Collectives"]
    for kind in ["All rows", *families, "Bursts of small messages", "All but the bursts"]:
        of_kind = [[x for name, n, x in leads(s) if kind in kinds_of(name, n)] for s in SUITES]
        cells.append([kind, *map(mean, of_kind)])
    cells.append(["Fresh sizes", *(mean([row[2] for row in leads(f"fresh-{s}")]) for s in SUITES)])
    cells.append(["The worst row", *map(worst, SUITES)])
    return format_table(cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = ["summary", *SECTIONS]
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(known))
    parser.add_argument("--page", type=Path, default=stacks.HERE.parent / "docs/performance.md")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.sections) - set(known):
        parser.error(f"the sections are {', '.join(known)}; not {', '.join(sorted(unknown))}")
    options = Options(arguments.page, arguments.quick)
    wanted = [name for name in arguments.sections or known if name in SECTIONS]

    # What would stop it stops it now, and not minutes later.
    for name in known:
        between_markers(options.page.read_text("utf-8"), name)
    if wanted:
        stacks.require_tagwire()
    if "applications" in wanted:
        applications.require_applications(list(applications.APPLICATIONS))

    failed = []
    for name in wanted:
        start = time.monotonic()
        try:
            rewrite(options.page, name, SECTIONS[name](options))
        except (Exception, SystemExit):
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    overview = summary(options.page.read_text("utf-8"))
    rewrite(options.page, "summary", overview)
    print(overview)
    if failed:
        sys.exit(f"these failed, and keep their old text: {' '.join(failed)}")


if __name__ == "__main__":
    main()
