"""A job that hangs by its own fault says why."""

import signal
import threading
from collections.abc import Iterable
from pathlib import Path

from launch import Tagwire, compile_c, crowd, stop

CULPRITS = {
    "tagwire rank 0:   1 pending send to rank 1, group 0, tag 7 (4 bytes)",
    "tagwire rank 1:   1 posted receive from rank 0, group 0, tag 8 (4 bytes)",
    "tagwire rank 1:   1 unexpected message from rank 0, group 0, tag 7 (4 bytes)",
}


def read_until_explained(lines: Iterable[str]) -> str:
    seen: list[str] = []
    for line in lines:
        seen.append(line.rstrip())
        if CULPRITS.issubset(seen):
            break
    assert CULPRITS.issubset(seen), "\n".join(seen)
    return "\n".join(seen)


def test_a_lull_and_then_a_signal_each_print_the_mismatch(tagwire: Tagwire, tmp_path: Path) -> None:
    program = compile_c(Path(__file__).with_name("hosts") / "hang.c", tmp_path)
    job = tagwire.start(["mpirun", *crowd(2), program], {"TAGWIRE_REPORT_AFTER": "1s"})
    deadline = threading.Timer(120, job.terminate)
    deadline.start()
    try:
        assert job.stderr
        assert "nothing sent or received for 1s" in read_until_explained(job.stderr)
        job.send_signal(signal.SIGUSR2)
        assert "asked for by a signal" in read_until_explained(job.stderr)
    finally:
        deadline.cancel()
        stop(job)
