"""The exchange of addresses through PyTorch's store."""

import time
from datetime import timedelta

import torch.distributed as dist
from torch._C._distributed_c10d import Store


def exchange(store: Store, rank: int, size: int, timeout: timedelta, mine: bytes) -> list[bytes]:
    """Returns every rank's bytes.

    The store may still hold those of an earlier attempt, since it outlives torchrun's restarts and
    destroy_process_group. So rank 0 opens a new round each time, and publishes it once it is full.
    An earlier round cannot mislead: a rank has been in it already, or it is never published.
    """
    rounds = f"tagwire/{size}"
    if rank == 0:
        latest = f"{rounds}/{store.add(rounds, 1)}"
        store.set(f"{latest}/0", mine.hex())
        keys = [f"{latest}/{other}" for other in range(size)]
        store.wait(keys, timeout)
        published = b" ".join(map(store.get, keys)).decode()
        store.set(f"{latest}/all", published)
    else:
        published = _follow(store, rounds, rank, timeout, mine)
    return [bytes.fromhex(word) for word in published.split()]


def _follow(store: Store, rounds: str, rank: int, timeout: timedelta, mine: bytes) -> str:
    deadline, pause = time.monotonic() + timeout.total_seconds(), 0.001
    entered = None
    while True:
        # Read first: rank 0 opens no further round before it has published the last.
        latest = f"{rounds}/{store.add(rounds, 0)}"
        if entered and store.check([f"{entered}/all"]):
            return store.get(f"{entered}/all").decode()
        if latest != entered and store.add(f"{latest}/visits/{rank}", 1) == 1:
            store.set(f"{latest}/{rank}", mine.hex())
            entered = latest
        elif time.monotonic() > deadline:
            raise dist.DistStoreError(f"tagwire: not every rank joined the group within {timeout}")
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
