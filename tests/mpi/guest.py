"""Runs commands on Soft-RoCE, many for each boot of tests/rdma/vm."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from launch import ROOT, Outcome, Words, cannot, finish, start

DEADLINE = 900


def line(command: Words) -> str:
    return shlex.join(str(word) for word in command)


def boot(
    folder: Path, shares: Sequence[Path], setup: str, jobs: Mapping[str, str], each: int = 200
) -> dict[str, Outcome]:
    """Runs named shell commands, in order, on whichever of two guests is free.

    A guest sees `folder`, where it starts, and `shares`. It runs `setup` first.
    """
    if not all(map(shutil.which, ["qemu-system-x86_64", "apt-get"])):
        cannot("Soft-RoCE needs QEMU and Debian's kernel")
    for name, command in jobs.items():
        (folder / f"{name}.sh").write_text(command)
    script = f"""
        cd {line([folder])} && {setup} || exit
        for job in {line(list(jobs))}; do
            mkdir $job.taken 2> /dev/null || continue
            timeout -k 5 {each} bash -e $job.sh > $job.out 2> $job.err; echo $? > $job.status
        done"""
    options = [word for share in (folder, *shares) for word in ("--share", str(share))]
    vm = [str(ROOT / "tests/rdma/vm"), *options, "bash", "-c", script]
    guests = [start(vm, {"RDMA_VM_LIMIT": str(DEADLINE)}) for _ in range(2)]
    # The first boot downloads a kernel.
    console = "\n".join(str(finish(guest, DEADLINE + 300)) for guest in guests)

    def outcome(name: str) -> Outcome:
        status, stdout, stderr = (
            path.read_text(errors="replace") if path.exists() else ""
            for path in (folder / f"{name}.{end}" for end in ("status", "out", "err"))
        )
        if not status:
            return Outcome(125, stdout, f"{stderr}\nthe guest stopped first, with {console}")
        return Outcome(int(status), stdout, stderr)

    return {name: outcome(name) for name in jobs}
