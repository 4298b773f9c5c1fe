"""One rank of mpi4py's suite: mpi4py_rank.py SUITE REPORTS [options of its runtests.py].

Writes RANK.log in REPORTS as it goes, and RANK.json at the end.
"""

import importlib
import json
import sys
import unittest
from pathlib import Path


def main(suite: str, reports: str, *arguments: str) -> None:
    sys.path.insert(0, suite)
    runtests = importlib.import_module("runtests")
    options, names = runtests.getoptionparser().parse_args(list(arguments))
    world = runtests.import_package(options, "mpi4py").MPI.COMM_WORLD
    report = Path(reports) / str(world.rank)

    tests = runtests.load_tests(options, names)
    with report.with_suffix(".log").open("w", buffering=1) as log:
        result = unittest.TextTestRunner(log, verbosity=2, failfast=True).run(tests)
    if not result.wasSuccessful():
        world.Abort(1)  # The other ranks would wait for this one for ever.
    skipped = sorted(test.id() for test, _ in result.skipped)
    report.with_suffix(".json").write_text(json.dumps({"run": result.testsRun, "skipped": skipped}))


if __name__ == "__main__":
    main(*sys.argv[1:])
