"""Collective calls on tensors. Each checks its arguments, and returns the call to make later."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from . import _native
from ._lane import Timed
from ._tensors import Memory, Span, check, check_alike, packed, reducer, span_of

Op = ReduceOp.RedOpType
_NO_BLOCKS: Span = (0, 0)


def in_turn(calls: Sequence[Timed]) -> Timed:
    def call(timeout: float) -> None:
        for each in calls:
            each(timeout)

    return call


class Collectives:
    def __init__(self, group: _native.Group, rank: int, size: int) -> None:
        self._group, self._rank, self._size = group, rank, size

    def broadcast(self, root: int, tensor: Tensor) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            data = memory.input(tensor) if root == self._rank else memory.output(tensor)
            self._group.broadcast(root, data, timeout)
            memory.finish()

        self.check_rank(root)
        return call

    def reduce(self, root: int, tensor: Tensor, op: Op) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            data = memory.output(tensor, True) if root == self._rank else memory.input(tensor)
            self._group.reduce(root, how, data, timeout)
            memory.finish()

        self.check_rank(root)
        how = reducer(tensor.dtype, op)
        return call

    def all_reduce(self, tensor: Tensor, op: Op) -> Timed:
        def call(timeout: float) -> None:
            # Making a Memory is a noticeable part of a short call.
            if span := span_of(tensor):
                return self._group.all_reduce(how, span, timeout)
            memory = Memory()
            self._group.all_reduce(how, memory.output(tensor, True), timeout)
            memory.finish()

        if tensor.is_sparse:
            return self._all_reduce_sparse(tensor, op)
        how = reducer(tensor.dtype, op)
        return call

    def _all_reduce_sparse(self, tensor: Tensor, op: Op) -> Timed:
        def everyones(rows: Tensor, counts: list[int], timeout: float) -> Tensor:
            joined = rows.new_empty((sum(counts), *rows.shape[1:]))
            self.all_gather(joined.split(counts), rows)(timeout)
            return joined

        def call(timeout: float) -> None:
            mine = tensor.detach().coalesce()
            count = torch.tensor([len(mine.values())], device="cpu")
            counts = everyones(count, [1] * self._size, timeout).tolist()
            indices = everyones(mine.indices().t(), counts, timeout).t()
            values = everyones(mine.values(), counts, timeout)
            total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=True)
            with torch.no_grad():
                tensor.copy_(total.coalesce())

        if op != ReduceOp.SUM:
            raise ValueError(f"tagwire reduces sparse tensors with SUM only, not {op.name}")
        return call

    def all_gather(self, outputs: Sequence[Tensor], tensor: Tensor) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            blocks = [memory.output(output) for output in outputs]
            self._group.all_gather(memory.input(tensor, blocks[self._rank][0]), blocks, timeout)
            memory.finish()

        self._check_blocks(outputs, tensor)
        return call

    def all_gather_single(self, output: Tensor, tensor: Tensor) -> Timed:
        def call(timeout: float) -> None:
            memory, each = Memory(), tensor.nbytes
            start, _ = memory.output(output)
            mine = memory.input(tensor, start + self._rank * each)
            self._group.all_gather(mine, (start, each), timeout)
            memory.finish()

        self._check_whole(output, tensor)
        return call

    def reduce_scatter(self, output: Tensor, inputs: Sequence[Tensor], op: Op) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            whole = torch.cat([tensor.detach().reshape(-1) for tensor in inputs])
            blocks = packed(memory.input(whole)[0], [tensor.nbytes for tensor in inputs])
            self._group.reduce_scatter(how, blocks, memory.output(output), timeout)
            memory.finish()

        self._check_blocks(inputs, output)
        how = reducer(output.dtype, op)
        return call

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, op: Op) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            at, each = memory.output(output)
            start, _ = memory.input(tensor, at - self._rank * each)
            self._group.reduce_scatter(how, (start, each), (at, each), timeout)
            memory.finish()

        self._check_whole(tensor, output)
        how = reducer(output.dtype, op)
        return call

    def all_to_all(self, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            into = [memory.output(output) for output in outputs]
            self._group.all_to_all([memory.input(tensor) for tensor in inputs], into, timeout)
            memory.finish()

        self._check_count(inputs)
        check_alike(inputs)
        self._check_blocks(outputs, inputs[self._rank])
        return call

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
    ) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            into, out_of = memory.output(output)[0], memory.input(tensor)[0]
            if output_rows or input_rows:
                self._group.all_to_all(packed(out_of, sent), packed(into, received), timeout)
            else:
                self._group.all_to_all((out_of, sent[0]), (into, received[0]), timeout)
            memory.finish()

        check_alike((output, tensor))
        sent, received = self._lengths(tensor, input_rows), self._lengths(output, output_rows)
        return call

    def gather(self, root: int, outputs: Sequence[Tensor], tensor: Tensor) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            blocks = [memory.output(output) for output in outputs]
            self._group.gather(root, memory.input(tensor), blocks or _NO_BLOCKS, timeout)
            memory.finish()

        self._check_roots_blocks(root, outputs, tensor)
        return call

    def scatter(self, root: int, output: Tensor, inputs: Sequence[Tensor]) -> Timed:
        def call(timeout: float) -> None:
            memory = Memory()
            mine = memory.output(output)
            blocks = [memory.input(tensor) for tensor in inputs]
            self._group.scatter(root, blocks or _NO_BLOCKS, mine, timeout)
            memory.finish()

        self._check_roots_blocks(root, inputs, output)
        return call

    def check_rank(self, rank: int) -> None:
        if not 0 <= rank < self._size:
            raise ValueError(f"tagwire: there is no rank {rank} in a group of {self._size}")

    def _check_count(self, blocks: Sequence[object]) -> None:
        if len(blocks) != self._size:
            raise ValueError(f"tagwire: a list has {len(blocks)} entries for {self._size} ranks")

    def _check_blocks(self, blocks: Sequence[Tensor], own: Tensor) -> None:
        self._check_count(blocks)
        check_alike([*blocks, own])
        if (listed := blocks[self._rank].numel()) != own.numel():
            raise ValueError(
                f"tagwire: this rank's tensor has {own.numel()} elements, but {listed} in the list"
            )

    def _check_roots_blocks(self, root: int, blocks: Sequence[Tensor], own: Tensor) -> None:
        self.check_rank(root)
        if root == self._rank:
            self._check_blocks(blocks, own)
        elif blocks:
            raise ValueError("tagwire: only the root gives a list of tensors")
        check((own,))

    def _check_whole(self, whole: Tensor, part: Tensor) -> None:
        check_alike((whole, part))
        if whole.numel() != self._size * part.numel():
            raise ValueError(
                f"tagwire: {self._size} ranks with {part.numel()} elements each need a tensor of "
                f"{self._size * part.numel()}, not {whole.numel()}"
            )

    def _lengths(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        """The bytes in each rank's share of the rows of `tensor`; equal shares without `rows`."""
        total = len(tensor) if tensor.dim() else 1
        rows = rows or [total // self._size] * self._size
        self._check_count(rows)
        if sum(rows) != total or min(rows) < 0:
            raise ValueError(f"tagwire: {total} rows do not split into {list(rows)}")
        row = math.prod(tensor.shape[1:]) * tensor.element_size()
        return [count * row for count in rows]
