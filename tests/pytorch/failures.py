"""Restarts, refusals, timeouts and a death, on three ranks. Run under torchrun with one restart."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import refuses, run_all

import tagwire  # noqa: F401

RANK = int(os.environ["RANK"])
LONG, SHORT = timedelta(seconds=1000), timedelta(milliseconds=300)


def sums(group: dist.ProcessGroup | None = None) -> None:
    one = torch.ones(1)
    dist.all_reduce(one, group=group)
    assert one.item() == 3


def new_group() -> dist.ProcessGroup:
    group: dist.ProcessGroup = dist.new_group(backend="tagwire", timeout=LONG)
    return group


def starts_again() -> None:
    sums()
    dist.destroy_process_group()
    for mixed in ("cpu:tagwire,cuda:nccl", "cuda:tagwire"):
        refuses(ValueError, r'new_group\(backend="tagwire"\)', dist.init_process_group, mixed)
    dist.init_process_group("cpu:tagwire")
    sums()


def beside_gloo() -> None:
    dist.destroy_process_group()
    dist.init_process_group("gloo")
    sums(new_group())
    # A subgroup inherits the device of an NCCL world that was given one.
    sums(dist.new_group(backend="tagwire", device_id=torch.device("cuda", 0)))


def timeouts() -> None:
    group = new_group()
    group.set_timeout(SHORT)
    if RANK == 0:
        for source in (1, None):
            refuses(dist.DistBackendError, "timed out", dist.recv, torch.ones(1), source, group)
        refuses(dist.DistBackendError, "late", sums, group)
        failed = dist.barrier(group, async_op=True)
        refuses(RuntimeError, "late", failed.get_future().wait)
        refuses(dist.DistBackendError, "timed out", dist.send, torch.ones(1 << 22), 2, group)
    dist.barrier()
    group = new_group()
    if RANK == 1:
        refuses(dist.DistBackendError, "late", dist.barrier, group, False, None, SHORT)
    dist.barrier()


def abort() -> None:
    group = new_group()
    if RANK == 0:
        work = dist.barrier(group, async_op=True)
        group.abort()
        refuses(dist.DistBackendError, "tagwire", work.wait)
    dist.barrier()


def death() -> None:
    whole, trained, pair = new_group(), new_group(), dist.new_group([0, 2], LONG, "tagwire")
    layer = torch.nn.Linear(2, 2)
    model = torch.nn.parallel.DistributedDataParallel(layer, process_group=trained)
    for _ in range(50):
        sums(whole)
    if RANK == 2:
        # With status 0, torchrun leaves the others running.
        os._exit(0)
    refuses(dist.DistBackendError, "rank 2", sums, whole)
    refuses(dist.DistBackendError, "tagwire", dist.recv, torch.ones(1), 2, whole)
    refuses(RuntimeError, "tagwire.*rank", model(torch.ones(2)).sum().backward)
    if RANK == 0:
        refuses(dist.DistBackendError, "died or left", dist.recv, torch.ones(1), None, pair)
    else:
        # Last, since PyTorch's names for later groups would differ on this rank.
        refuses(dist.DistError, "", dist.new_group, [1, 2], SHORT, "tagwire", None, True)


dist.init_process_group("tagwire", timeout=LONG)
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    sums()
    sys.exit("leaving, so that torchrun starts the job again")
run_all([starts_again, beside_gloo, timeouts, abort, death])
