"""Runs commands on Soft-RoCE, many for each boot of tests/rdma/vm."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from launch import ROOT, Outcome, Words, run


def line(command: Words) -> str:
    return shlex.join(str(word) for word in command)


def boot(
    folder: Path,
    shares: Sequence[Path],
    batches: Sequence[Mapping[str, str]],
    deadline: int = 600,
    each: int = 120,
) -> dict[str, Outcome]:
    """Runs named shell commands, batch after batch and two of a batch at a time.

    The guest sees `folder`, where it starts, and `shares`.
    """
    names = [name for batch in batches for name in batch]
    one = f"timeout -k 5 {each} bash -e $0.sh > $0.out 2> $0.err; echo $? > $0.status"
    script = [f"cd {line([folder])}"]
    for batch in batches:
        for name, command in batch.items():
            (folder / f"{name}.sh").write_text(command)
        script.append(f"echo {line(list(batch))} | xargs -n 1 -P 2 sh -c {line([one])}")
    options = [word for share in (folder, *shares) for word in ("--share", str(share))]
    vm = [str(ROOT / "tests/rdma/vm"), *options, "bash", "-c", "\n".join(script)]
    console = run(vm, {"RDMA_VM_LIMIT": str(deadline)}, deadline + 300)

    def outcome(name: str) -> Outcome:
        status, stdout, stderr = (
            path.read_text(errors="replace") if path.exists() else ""
            for path in (folder / f"{name}.{end}" for end in ("status", "out", "err"))
        )
        if not status:
            return Outcome(125, stdout, f"{stderr}\nthe guest stopped first, with {console}")
        return Outcome(int(status), stdout, stderr)

    return {name: outcome(name) for name in names}
