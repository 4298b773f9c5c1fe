"""Time torch.distributed backends side by side on CPU tensors, checking every result.

    python benches/torch_bench.py gloo tagwire [--ranks 2] [--cases all_reduce:4096,ddp_step:512]

Prints microseconds per operation, and with two backends the first's cost over the second's.
A backend other than gloo is registered by importing the module of the same name.
"""

import argparse
import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing import SimpleQueue, get_context

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

K, M = 1 << 10, 1 << 20
CASES = [f"all_reduce:{size}" for size in (4, 4 * K, 256 * K, 4 * M, 64 * M)] + [
    f"all_reduce_bf16:{4 * M}",
    f"all_gather:{M}",
    f"reduce_scatter:{M}",
    f"all_to_all:{M}",
    "ddp_step:512",
]
Step = Callable[[], None]


def all_reduce(size: int, rank: int, ranks: int, dtype: torch.dtype = torch.float32) -> Step:
    values = torch.zeros(size // dtype.itemsize, dtype=dtype)

    def step() -> None:
        values.fill_(rank + 1)
        dist.all_reduce(values)
        assert values[-1].item() == ranks * (ranks + 1) // 2

    return step


def all_reduce_bf16(size: int, rank: int, ranks: int) -> Step:
    return all_reduce(size, rank, ranks, torch.bfloat16)


def exchange(call: Callable[..., object], into: int, out_of: int, rank: int, last: int) -> Step:
    source, result = torch.zeros(out_of // 4), torch.zeros(into // 4)

    def step() -> None:
        source.fill_(rank + 1)
        result[-1] = 0
        call(result, source)
        assert result[-1].item() == last

    return step


def all_gather(size: int, rank: int, ranks: int) -> Step:
    return exchange(dist.all_gather_into_tensor, size * ranks, size, rank, ranks)


def reduce_scatter(size: int, rank: int, ranks: int) -> Step:
    return exchange(dist.reduce_scatter_tensor, size, size * ranks, rank, ranks * (ranks + 1) // 2)


def all_to_all(size: int, rank: int, ranks: int) -> Step:
    return exchange(dist.all_to_all_single, size * ranks, size * ranks, rank, ranks)


def ddp_step(width: int, rank: int, ranks: int) -> Step:
    layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8)))
    bias = layers.get_parameter("7.bias")
    model, batch = (
        torch.nn.parallel.DistributedDataParallel(layers),
        torch.full((4, width), rank + 1.0),
    )

    def step() -> None:
        model.zero_grad()
        (model(batch).sum() * (rank + 1)).backward()
        assert bias.grad is not None
        assert abs(bias.grad[0].item() - 2 * (ranks + 1)) < 1e-3

    return step


def cost(step: Step) -> float:
    def run(count: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(count):
            step()
        seconds = torch.tensor([time.perf_counter() - start])
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
        return seconds.item()

    count = 1
    run(2)
    while run(count) < 0.05:
        count *= 2
    return statistics.median(run(count) for _ in range(7)) * 1e6 / count


def worker(
    rank: int,
    ranks: int,
    backend: str,
    cases: list[str],
    folder: str,
    results: "SimpleQueue[list[float]]",
) -> None:
    if backend != "gloo":
        importlib.import_module(backend)
    torch.set_num_threads(1)
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=ranks)
    costs = [
        cost(globals()[name](int(size), rank, ranks))
        for name, size in (c.split(":") for c in cases)
    ]
    dist.destroy_process_group()
    if rank == 0:
        results.put(costs)
    if backend == "gloo":
        # Its threads can abort the process while the interpreter shuts down.
        os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--cases", type=lambda text: text.split(","), default=CASES)
    options = parser.parse_args()
    os.environ.update(
        GLOO_SOCKET_IFNAME="lo", TAGWIRE_IFACE="lo", PYTHONWARNINGS="ignore::FutureWarning"
    )

    columns = []
    for backend in options.backends:
        results: SimpleQueue[list[float]] = get_context("spawn").SimpleQueue()
        with tempfile.TemporaryDirectory() as folder:
            spawn(worker, (options.ranks, backend, options.cases, folder, results), options.ranks)
        columns.append(results.get())
    print(f"{'us per operation':26}" + "".join(f"{name:>12}" for name in options.backends))
    for case, *costs in zip(options.cases, *columns, strict=True):
        ratio = f"{costs[0] / costs[1]:10.2f}x" if len(costs) == 2 else ""
        print(f"{case:26}" + "".join(f"{value:12.1f}" for value in costs) + ratio)


if __name__ == "__main__":
    main()
