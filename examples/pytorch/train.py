"""Trains a small transformer to predict the next byte of a text, with DDP or FSDP on CPUs.

torchrun --nproc-per-node 2 examples/pytorch/train.py --parallel fsdp
"""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tagwire  # noqa: F401 (registers the backend)

CONTEXT, WIDTH, BATCH = 32, 64, 8


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bytes = nn.Embedding(256, WIDTH)
        self.places = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, text: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        state = self.bytes(text) + self.places
        for layer in self.layers:
            state = layer(state, mask, is_causal=True)
        scores: Tensor = self.head(state)
        return scores


def parallelise(model: Transformer, how: str) -> nn.Module:
    if how == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for part in (*model.layers, model):
        fully_shard(part, mesh=mesh)
    return model


def train(model: nn.Module, text: Tensor, steps: int) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    passages = text.unfold(0, CONTEXT + 1, 1)
    draws = torch.Generator().manual_seed(dist.get_rank())
    for step in range(steps):
        batch = passages[torch.randint(len(passages), (BATCH,), generator=draws)]
        loss = nn.functional.cross_entropy(model(batch[:, :-1]).mT, batch[:, 1:])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        total = loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"step {step} loss {total.item() / dist.get_world_size():.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="tagwire", help="or gloo, to compare")
    parser.add_argument("--parallel", choices=["ddp", "fsdp"], default="ddp")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--text", type=Path, default=Path(__file__), help="by default, this file")
    options = parser.parse_args()

    dist.init_process_group(options.backend)
    torch.manual_seed(0)
    text = torch.tensor(list(b" ".join(options.text.read_bytes().split())))
    train(parallelise(Transformer(), options.parallel), text, options.steps)
    dist.destroy_process_group()
    if options.backend == "gloo":
        # With Gloo, the process now and then aborts while the interpreter shuts down.
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    main()
