"""Every call, held to what one process works out alone. Run under torchrun."""

import functools
import itertools
import time
import weakref
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import refuses, run_all, same
from torch import Tensor, nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.fsdp import FullyShardedDataParallel

import tagwire

dist.init_process_group("tagwire", timeout=timedelta(seconds=100))
RANK, SIZE = dist.get_rank(), dist.get_world_size()
RANKS, LAST, NEXT, PREVIOUS = range(SIZE), SIZE - 1, (RANK + 1) % SIZE, (RANK - 1) % SIZE
STORE = dist.distributed_c10d._get_default_store()


def values(rank: int, rows: int = 4, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randint(3, (rows, 2), generator=torch.Generator().manual_seed(rank)).to(dtype)


def strided(tensor: Tensor) -> Tensor:
    return tensor.new_zeros(*tensor.shape, 2)[..., 0].copy_(tensor)


def reductions() -> None:
    folds: dict[ReduceOp.RedOpType, Callable[[Tensor, Tensor], Tensor]] = {
        ReduceOp.SUM: torch.add,
        ReduceOp.PRODUCT: torch.mul,
        ReduceOp.MIN: torch.minimum,
        ReduceOp.MAX: torch.maximum,
        ReduceOp.BAND: torch.bitwise_and,
        ReduceOp.BOR: torch.bitwise_or,
        ReduceOp.BXOR: torch.bitwise_xor,
    }
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    integers = [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
    for (op, fold), dtype in itertools.product(folds.items(), floats + integers):
        mine = values(RANK, 20, dtype)
        if dtype in floats and op.name.startswith("B"):
            refuses(ValueError, "tagwire", dist.all_reduce, mine, op)
            continue
        dist.all_reduce(mine, op)
        same(mine, functools.reduce(fold, [values(rank, 20, dtype) for rank in RANKS]))
    for dtype in (*floats, torch.float8_e4m3fn, torch.float8_e5m2, torch.complex64):
        mine = values(RANK, 20, dtype) if dtype.is_complex else values(RANK, 20).to(dtype)
        dist.all_reduce(mine, ReduceOp.AVG)
        mean = torch.stack([values(rank, 20).double() for rank in RANKS]).mean(0)
        same(mine.to(torch.complex128), mean.to(dtype).to(torch.complex128))


def collectives_of(rows: int, lay: Callable[[Tensor], Tensor], later: bool) -> None:
    """Makes every call before it waits for any."""
    mine, every = values(RANK, rows), [values(rank, rows) for rank in RANKS]
    long = [values(rank, SIZE * rows) for rank in RANKS]
    total, shares = torch.stack(every).sum(0), [whole.chunk(SIZE)[RANK] for whole in long]
    works, expectations = [], []

    def copy(start: Tensor, expected: Tensor | None = None) -> Tensor:
        expectations.append((lay(start.clone()), start if expected is None else expected))
        return expectations[-1][0]

    def result(expected: Tensor) -> Tensor:
        return copy(torch.full_like(expected, -1), expected)

    def make(call: Callable[..., dist.Work | None], *arguments: object) -> None:
        works.append(call(*arguments, async_op=later))

    is_root, pieces = RANK == LAST, [copy(piece) for piece in long[RANK].chunk(SIZE)]
    make(dist.broadcast, copy(mine, every[LAST]), LAST)
    make(dist.all_reduce, copy(mine, total))
    make(dist.reduce, copy(mine, total if is_root else mine), LAST)
    make(dist.all_gather, [*map(result, every)], copy(mine))
    make(dist.all_gather_into_tensor, result(torch.cat(every)), copy(mine))
    make(dist.gather, copy(mine), [*map(result, every)] if is_root else None, LAST)
    make(dist.scatter, result(mine), [*map(copy, every)] if is_root else None, LAST)
    make(dist.reduce_scatter, result(torch.stack(shares).sum(0)), pieces)
    make(dist.reduce_scatter_tensor, result(torch.stack(shares).sum(0)), copy(long[RANK]))
    make(dist.all_to_all, [*map(result, shares)], pieces)
    make(dist.all_to_all_single, result(torch.cat(shares)), copy(long[RANK]))
    make(dist.all_reduce_coalesced, [copy(mine, total), copy(mine[:1], total[:1])])
    make(dist.all_gather_coalesced, [[result(v), result(v)] for v in every], [mine, copy(mine)])
    works.append(dist.barrier(async_op=later))
    for work in reversed(works):
        assert work.wait() if later else work is None
    for actual, expected in expectations:
        same(actual, expected)


def collectives() -> None:
    layouts: list[Callable[[Tensor], Tensor]] = [torch.Tensor.contiguous, strided]
    for rows, lay, later in itertools.product((1, 20_001), layouts, (False, True)):
        collectives_of(rows, lay, later)


def uneven_and_empty() -> None:
    every = [values(rank, rank) for rank in RANKS]
    gathered = [torch.empty_like(tensor) for tensor in every]
    dist.all_gather(gathered, every[RANK])
    same(torch.cat(gathered), torch.cat(every))
    output = torch.empty(SIZE * RANK, 2)
    dist.all_to_all_single(output, torch.cat(every) + RANK, [RANK] * SIZE, list(RANKS))
    same(output, torch.cat([every[RANK] + rank for rank in RANKS]))
    output = torch.empty(RANK, 2)
    dist.reduce_scatter(output, every)
    same(output, every[RANK] * SIZE)
    dist.all_reduce(torch.empty(0))


def shared_memory_between_arguments() -> None:
    every = [values(rank, 5000) for rank in RANKS]
    for block in (RANK, NEXT):
        whole = torch.zeros(SIZE, 5000, 2)
        dist.all_gather_into_tensor(whole, whole[block].copy_(every[RANK]))
        same(whole, torch.stack(every))
        dist.reduce_scatter_tensor(whole[block], whole)
        same(whole[block], every[RANK] * SIZE)
    whole = torch.stack(every) + RANK
    dist.all_to_all_single(whole, whole)
    same(whole, torch.stack([every[RANK] + rank for rank in RANKS]))


def unusual_tensors() -> None:
    total = torch.stack([values(rank) for rank in RANKS]).sum(0)
    parameter = nn.Parameter(strided(values(RANK)))
    dist.all_reduce(parameter, async_op=True).get_future().wait()
    same(parameter.detach(), total)
    with torch.inference_mode():
        inferred = strided(values(RANK))
        dist.all_reduce(inferred, async_op=True).get_future().wait()
    same(inferred, total)
    negated = (values(RANK) * 1j).conj().imag
    dist.all_reduce(negated)
    same(negated, -total)
    sparse = values(RANK).to_sparse()
    dist.all_reduce(sparse)
    same(sparse.to_dense(), total)
    objects = [None] * SIZE
    dist.all_gather_object(objects, "x" * RANK)
    assert objects == ["x" * rank for rank in RANKS]


def functional_collectives() -> None:
    every, world = [values(rank, SIZE) for rank in RANKS], dist.group.WORLD
    total = torch.stack(every).sum(0)
    same(functional.all_reduce(every[RANK], "sum", world) + 0, total)
    same(functional.all_gather_tensor(every[RANK], 0, world) + 0, torch.cat(every))
    same(functional.reduce_scatter_tensor(every[RANK], "sum", 0, world)[0], total[RANK])
    traded = functional.all_to_all_single(every[RANK], None, None, world)
    same(traded + 0, torch.stack(every)[:, RANK])


def bad_arguments() -> None:
    one, elsewhere = torch.ones(1), torch.ones(1, device="meta")
    refuses(ValueError, "CPU tensors.* on meta", dist.all_reduce, elsewhere)
    refuses(ValueError, "CPU tensors.* on meta", dist.send, elsewhere, NEXT)
    refuses(ValueError, "CPU tensors.* on meta", dist.all_gather, [elsewhere] * SIZE, one)
    refuses(ValueError, f"tensor of {SIZE}, not 1", dist.all_gather_into_tensor, one, one)
    refuses(ValueError, "one dtype", dist.reduce_scatter_tensor, one.int(), torch.ones(SIZE))
    refuses(ValueError, "do not split", dist.all_to_all_single, one, one)
    refuses(ValueError, "no rank 99", dist.broadcast, one, 99)
    dist.all_reduce(one)
    assert one.item() == SIZE


def messages() -> None:
    for rows in (1, 300_000):
        first, second = strided(torch.empty(rows, 2)), torch.empty(rows, 2)
        works = dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, strided(values(RANK, rows)), NEXT, tag=1),
                dist.P2POp(dist.isend, values(RANK, rows) + 1, NEXT, tag=2),
                dist.P2POp(dist.irecv, second, PREVIOUS, tag=2),
                dist.P2POp(dist.irecv, first, PREVIOUS, tag=1),
            ]
        )
        assert all([work.wait() for work in works])
        same(first, values(PREVIOUS, rows))
        same(second, first + 1)
    heard = torch.empty(1)
    if RANK == 0:
        pairs = [(dist.recv(heard, tag=3), heard.item()) for _ in RANKS[1:]]
        assert sorted(pairs) == [(rank, rank) for rank in RANKS[1:]]
    else:
        dist.send(torch.tensor([float(RANK)]), 0, tag=3)
    dist.send(torch.ones(2), NEXT)
    refuses(dist.DistBackendError, "did not fit", dist.recv, heard, PREVIOUS)


def overlap() -> None:
    """Results arrive while this thread makes no call at all."""
    summed, heard = torch.ones(1 << 20), torch.zeros(1 << 20)
    if RANK > 0:
        STORE.wait(["started"])
    work, incoming = dist.all_reduce(summed, async_op=True), dist.irecv(heard, PREVIOUS)
    assert incoming is not None
    if RANK == 0:
        assert not work.is_completed()
        assert not incoming.is_completed()
        refuses(dist.DistBackendError, "timed out", work.wait, timedelta(milliseconds=10))
        STORE.set("started", "")
    outgoing = dist.isend(torch.ones(1 << 20), NEXT)
    assert outgoing is not None
    while not (work.is_completed() and heard[-1] == 1):
        time.sleep(0.001)
    same(work.get_future().wait()[0], torch.full_like(summed, SIZE))
    same(incoming.get_future().wait()[0], torch.ones_like(heard))
    outgoing.wait()


def tensors_are_released() -> None:
    summed, sent, heard = (torch.ones(100_000) for _ in range(3))
    references = [weakref.ref(tensor) for tensor in (summed, sent, heard)]
    dist.all_reduce(summed, async_op=True).get_future().wait()
    works = [dist.isend(sent, NEXT), dist.irecv(heard, PREVIOUS)]
    assert all([work and work.wait() for work in works])
    del summed, sent, heard, works
    # The group's thread lets go of a call just after it has ended.
    while any(reference() is not None for reference in references):
        time.sleep(0.001)


def subgroups() -> None:
    ends, alone = dist.new_group([0, LAST]), dist.new_group([LAST])
    gloo = dist.new_group(backend="gloo")
    for group, ranks in ((ends, [0, LAST]), (alone, [LAST]), (gloo, list(RANKS))):
        if RANK in ranks:
            assert isinstance(group, tagwire.ProcessGroupTagwire) == (group is not gloo)
            mine = torch.tensor([RANK])
            dist.all_reduce(mine, group=group)
            assert mine.item() == sum(ranks)
            dist.destroy_process_group(group)
    if RANK == LAST:
        refuses(dist.DistBackendError, "destroyed", alone.allreduce(torch.ones(1)).wait)


def wrappers() -> None:
    def gradient_of(model: nn.Module, batch: Tensor, weight: Tensor) -> Tensor:
        for _ in range(3):
            model.zero_grad()
            model(batch).sum().backward()
        assert weight.grad is not None
        return weight.grad.to_dense()

    table = nn.Embedding(SIZE, 2, sparse=True)
    model = nn.parallel.DistributedDataParallel(table)
    same(gradient_of(model, torch.tensor([RANK]), table.weight), torch.ones(SIZE, 2) / SIZE)

    # The hook makes calls, and waits for them, within a future's callback.
    layer = nn.Linear(16, 16, bias=False)
    model = nn.parallel.DistributedDataParallel(layer)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    batch, mean = torch.full((1, 16), float(RANK)), torch.full((16, 16), LAST / 2)
    torch.testing.assert_close(gradient_of(model, batch, layer.weight), mean)

    sharded = FullyShardedDataParallel(nn.Linear(16, 3 * SIZE, False), device_id="cpu")
    shard = gradient_of(sharded, batch, next(sharded.parameters()))
    torch.testing.assert_close(shard, torch.full((48,), LAST / 2))


run_all(
    [
        *(reductions, collectives, uneven_and_empty, shared_memory_between_arguments),
        *(unusual_tensors, functional_collectives, bad_arguments, messages, overlap),
        *(tensors_are_released, subgroups, wrappers),
    ]
)
dist.destroy_process_group()
