"""`tagwire run` as a launcher of any program, and `tagwire perf`."""

import json
import os
import pty
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest

from launch import PROVIDERS, Tagwire, environment, finish

# Each rank starts a process in a session of its own, prints both ids, and ignores SIGTERM.
STUBBORN = "trap '' TERM; setsid sleep 100 >/dev/null 2>&1 & echo $$ $! $PPID; wait"


def shell(ranks: int, script: str, *options: str) -> list[str | int]:
    return ["run", "-n", ranks, *options, "sh", "-c", script]


def soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_gone(pid: str) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_arguments_stay_text(tagwire: Tagwire) -> None:
    words = ["-n", "--prefix", "a b", "$HOME;*", ""]
    outcome = tagwire.run(["run", "-n", 1, "printf", "%s|", *words]).succeeded()
    assert outcome.stdout.split("|")[:-1] == words


def test_prefixed_lines_stay_whole(tagwire: Tagwire) -> None:
    script = "printf a; sleep 0.1; echo $TAGWIRE_RANK/$TAGWIRE_SIZE; printf unended >&2"
    outcome = tagwire.run(shell(3, script, "--prefix")).succeeded()
    assert sorted(outcome.stdout.splitlines()) == [f"[{r}] a{r}/3" for r in range(3)]
    assert sorted(outcome.stderr.splitlines()) == [f"[{r}] unended" for r in range(3)]


def test_only_rank_0_reads_the_input(tagwire: Tagwire) -> None:
    command = [str(word) for word in [tagwire.path, *shell(3, "cat", "--prefix")]]
    done = subprocess.run(command, input=b"typed\n", capture_output=True, timeout=60, check=True)
    assert done.stdout == b"[0] typed\n"


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [("exit 7", 7, "exited with status 7"), ("kill -KILL $$", 137, "was killed by SIGKILL")],
)
def test_the_first_failure_ends_the_job(
    tagwire: Tagwire, failure: str, status: int, words: str
) -> None:
    script = f"trap 'exit 9' TERM; [ $TAGWIRE_RANK = 1 ] && {failure}; sleep 1000 & wait"
    outcome = tagwire.run(shell(3, script))
    assert (outcome.status, outcome.stderr) == (status, f"tagwire: rank 1 {words}\n")


def test_mistakes_are_named_once(tagwire: Tagwire) -> None:
    missing = tagwire.run(["run", "-n", 3, "./no-such-program"])
    assert (missing.status, missing.stderr.count("cannot start ./no-such-program")) == (127, 1)
    assert tagwire.run(["run", "-n", 0, "true"]).status == 2
    bad = tagwire.run(["run", "-n", 3, "true"], {"TAGWIRE_PROVIDERS": "pigeon"})
    assert (bad.status, bad.stderr.count("pigeon")) == (1, 1)


@pytest.mark.parametrize(
    ("victim", "how"),
    [
        ("command", signal.SIGINT),
        ("command", signal.SIGKILL),
        ("supervisor", signal.SIGKILL),
        ("rank", signal.SIGKILL),
    ],
)
def test_nothing_outlives_the_job(tagwire: Tagwire, victim: str, how: signal.Signals) -> None:
    job = tagwire.start(shell(2, STUBBORN))
    assert job.stdout
    pids = job.stdout.readline().split() + job.stdout.readline().split()
    os.kill({"command": job.pid, "rank": int(pids[0]), "supervisor": int(pids[2])}[victim], how)
    assert finish(job, 30).status == (-how if victim == "command" else 128 + how)
    assert soon(lambda: all(map(is_gone, pids)))


def test_ctrl_c_at_a_terminal_reaches_each_rank_once(tagwire: Tagwire) -> None:
    script = "trap 'echo interrupted' INT; echo ready; for i in 1 2 3 4; do sleep 9 & wait; done"
    terminal, line = pty.openpty()
    command = ["setsid", "--ctty", tagwire.path, *shell(2, script)]
    job = subprocess.Popen(
        [str(word) for word in command],
        env=environment({}),
        stdin=line,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert job.stdout
    assert job.stdout.readline() + job.stdout.readline() == "ready\n" * 2
    os.write(terminal, b"\x03")
    outcome = finish(job, 30)
    assert (outcome.status, outcome.stdout) == (-signal.SIGINT, "interrupted\n" * 2)


def test_cores_are_divided_if_there_are_enough(tagwire: Tagwire) -> None:
    def shares(ranks: int, *options: str) -> list[int]:
        script = "grep Cpus_allowed: /proc/self/status"
        lines = tagwire.run(shell(ranks, script, *options)).succeeded().stdout.splitlines()
        return sorted(int(line.split()[1].replace(",", ""), 16) for line in lines)

    cores = sorted(1 << core for core in os.sched_getaffinity(0))
    assert shares(len(cores)) == cores
    assert set(shares(1) + shares(len(cores) + 1) + shares(2, "--no-bind")) == {sum(cores)}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_perf_measures_everything(tagwire: Tagwire, provider: str) -> None:
    arguments = ["perf", "--json", "--time", "1", "--sizes", "0, 8,64K"]
    outcome = tagwire.run(arguments, {"TAGWIRE_PROVIDERS": provider})
    outcome.assert_carried_by(provider)
    rows = json.loads(outcome.stdout)
    assert len({(row["test"], row["mode"], row["bytes"]) for row in rows}) == (7 * 3 + 1) * 2
    assert all(row["microseconds"] > 0 and row["provider"] == provider for row in rows)


def test_perf_prints_one_table_under_a_launcher(tagwire: Tagwire) -> None:
    perf = ["perf", "Latency", "--sizes", "1K", "--mode", "async", "--time", "1"]
    heading, row = (
        tagwire.run(["run", "-n", 3, tagwire.path, *perf]).succeeded().stdout.splitlines()
    )
    assert heading.split()[:4] == ["test", "mode", "via", "bytes"]
    assert row.split()[:4] == ["latency", "async", "shm", "1024"]
