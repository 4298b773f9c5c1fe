#!/usr/bin/env python3
"""Run LAMMPS and GROMACS on stock Open MPI and on tagwire, and compare answers and times.

    benches/applications.py [lammps] [gromacs] [--ranks 2 8] [--repeats N]

A time is the median of what the application reports for its main loop. The difference is the
greatest relative one among the last step's energies, temperature and pressure: sums over ranks
may be taken in another order. It fails if that is more than rounding explains.

Needs `tagwire` on PATH, and Debian's lammps and gromacs.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from compare import Table, format_table
from stacks import HERE, STOCK, TAGWIRE, Stack, launcher, require, require_tagwire

INPUTS = HERE / "inputs"
RANKS = [2, 8]
# Molecular dynamics magnifies a difference in the last bit some million times in these runs.
TOLERANCE = 1e-6


class Outcome(NamedTuple):
    seconds: float
    answers: list[float]


def run(
    folder: Path, command: Sequence[str | Path], env: dict[str, str] | None = None, text: str = ""
) -> str:
    done = subprocess.run(
        command, cwd=folder, env=env, input=text, text=True, capture_output=True, timeout=120
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def run_ranks(folder: Path, stack: Stack, ranks: int, *program: str | Path) -> str:
    command, env = launcher(stack, ranks)
    return run(folder, [*command, *program], env | {"OMP_NUM_THREADS": "1"})


def find(pattern: str, output: str) -> re.Match[str]:
    return re.search(pattern, output) or sys.exit(f"no {pattern!r} in:\n{output}")


def lammps(folder: Path, stack: Stack, ranks: int) -> Outcome:
    output = run_ranks(folder, stack, ranks, "lmp", "-in", INPUTS / "melt.lammps", "-log", "none")
    last_step, seconds = find(r"(.*)\nLoop time of (\S+)", output).groups()
    return Outcome(float(seconds), [float(value) for value in last_step.split()])


def gromacs(folder: Path, stack: Stack, ranks: int) -> Outcome:
    tool = ["gmx_d", "-quiet", "-nobackup"]
    if not (folder / "topol.tpr").exists():
        prefix = find(r"Data prefix: +(.*)", run(folder, ["gmx_d", "--version"]))[1]
        water = Path(prefix, "share/gromacs/top/spc216.gro")
        run(folder, [*tool, "genconf", "-f", water, "-nbox", "2", "2", "2", "-o", "conf.gro"])
        run(folder, [*tool, "grompp", "-f", INPUTS / "water.mdp", "-p", INPUTS / "water.top"])
    # -reprod turns off the tuning that depends on timings.
    mdrun = "gmx_mpi_d -quiet -nobackup mdrun -reprod -pin off -npme 0 -noconfout"
    seconds = find(r"Time: +\S+ +(\S+)", run_ranks(folder, stack, ranks, *mdrun.split()))[1]
    run(folder, [*tool, "energy", "-dp"], text="Potential\nKinetic\nTemperature\nPressure\n")
    last_step = (folder / "energy.xvg").read_text().splitlines()[-1]
    return Outcome(float(seconds), [float(value) for value in last_step.split()])


# With the program that each needs.
APPLICATIONS: dict[str, tuple[Callable[[Path, Stack, int], Outcome], str]] = {
    "lammps": (lammps, "lmp"),
    "gromacs": (gromacs, "gmx_mpi_d"),
}


def require_applications(names: Sequence[str]) -> None:
    for name in names:
        require(APPLICATIONS[name][1], f"run `apt-get install {name}`")


def compare(folder: Path, name: str, ranks: int, repeats: int) -> list[str]:
    print(f"running {name} on {ranks} ranks", file=sys.stderr)
    application = APPLICATIONS[name][0]
    pairs = [[application(folder, s, ranks) for s in (STOCK, TAGWIRE)] for _ in range(repeats)]
    difference = max(
        abs(ours - theirs) / abs(theirs)
        for stock, tagwire in pairs
        for theirs, ours in zip(stock.answers, tagwire.answers, strict=True)
    )
    if not difference <= TOLERANCE:
        sys.exit(f"{name} on {ranks} ranks gave other answers than on stock Open MPI: {pairs}")
    theirs, ours = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
    cells = [f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.2f}x"]
    return [name, str(ranks), *cells, f"{difference:.0e}" if difference else "none"]


def tabulate(names: Sequence[str], rank_counts: Sequence[int], repeats: int) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(Path(folder), name, n, repeats) for name in names for n in rank_counts]
    return [["seconds", "ranks", "stock", "tagwire", "lead", "difference"], *rows]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="APPLICATION")
    parser.add_argument("--ranks", type=int, nargs="+", default=RANKS)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    names = options.names or list(APPLICATIONS)
    if unknown := set(names) - set(APPLICATIONS):
        parser.error(f"there are {', '.join(APPLICATIONS)}; not {', '.join(sorted(unknown))}")
    require_tagwire()
    require_applications(names)
    print(format_table(tabulate(names, options.ranks, options.repeats), markdown=False))


if __name__ == "__main__":
    main()
