"""Tensors as plain memory."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from ._native import Reducer

Span = tuple[int, int]

_ELEMENTS = {
    torch.bool: "U8",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.int16: "I16",
    torch.uint16: "U16",
    torch.int32: "I32",
    torch.uint32: "U32",
    torch.int64: "I64",
    torch.uint64: "U64",
    torch.float8_e4m3fn: "F8E4M3",
    torch.float8_e5m2: "F8E5M2",
    torch.float16: "F16",
    torch.bfloat16: "Bf16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.complex64: "ComplexF32",
    torch.complex128: "ComplexF64",
}
_BITWISE = {"BAND": "BitAnd", "BOR": "BitOr", "BXOR": "BitXor"}
_OF_NUMBERS = {"SUM": "Sum", "PRODUCT": "Product", "MIN": "Min", "MAX": "Max", "AVG": "Average"}
_OF_BOOLS = {"SUM": "Or", "PRODUCT": "And", "MIN": "And", "MAX": "Or"}


def reducer(dtype: torch.dtype, op: ReduceOp.RedOpType) -> Reducer:
    # A number is a far quicker key than PyTorch's enumeration.
    return _reducer(dtype, op.value)


@functools.cache
def _reducer(dtype: torch.dtype, number: int) -> Reducer:
    op = ReduceOp.RedOpType(number)
    reductions = _BITWISE | (_OF_BOOLS if dtype == torch.bool else _OF_NUMBERS)
    if dtype not in _ELEMENTS or op.name not in reductions:
        raise ValueError(f"tagwire cannot reduce {dtype} with {op.name}")
    return Reducer(_ELEMENTS[dtype], reductions[op.name])


def check(tensors: Iterable[Tensor], sparse: bool = False) -> None:
    for tensor in tensors:
        if not tensor.is_cpu:
            raise ValueError(
                f"tagwire takes CPU tensors, and this one is on {tensor.device}. Move it with "
                '.cpu(), or use a group for its device, such as new_group(backend="nccl")'
            )
        if tensor.layout is not torch.strided and not (sparse and tensor.is_sparse):
            raise ValueError(f"tagwire takes no {tensor.layout} tensor here; use .to_dense()")


def check_alike(tensors: Sequence[Tensor]) -> None:
    check(tensors)
    if len(dtypes := {tensor.dtype for tensor in tensors}) > 1:
        raise ValueError(f"tagwire: the tensors of a call must have one dtype, not {dtypes}")


def only(tensors: Sequence[Tensor], sparse: bool = False) -> Tensor:
    if len(tensors) != 1:
        raise ValueError(f"tagwire takes one tensor for each rank, not {len(tensors)}")
    check(tensors, sparse)
    return tensors[0]


def packed(address: int, lengths: Sequence[int]) -> list[Span]:
    return list(zip(itertools.accumulate(lengths, initial=address), lengths, strict=False))


class Memory:
    """The memory of one call. What is not laid out as the library needs goes through a copy."""

    __slots__ = ("_copies", "_outputs", "_results")

    def __init__(self) -> None:
        self._copies: list[Tensor] = []
        self._outputs: list[Span] = []
        self._results: list[tuple[Tensor, Tensor]] = []

    def output(self, tensor: Tensor, read: bool = False) -> Span:
        """Where to write `tensor`. With `read`, that holds its present values."""
        span = span_of(tensor)
        if span is None:
            span = self._stage(tensor, read)
            self._results.append((tensor, self._copies[-1]))
        self._outputs.append(span)
        return span

    def input(self, tensor: Tensor, in_place: int | None = None) -> Span:
        """Where to read `tensor`, once the outputs are known.

        It overlaps them only if it starts at the address `in_place`.
        """
        span = span_of(tensor)
        if span is None or (span[0] != in_place and self._is_written(*span)):
            return self._stage(tensor, True)
        return span

    def finish(self) -> None:
        """Copies results to where they belong."""
        for tensor, copy in self._results:
            # Allows writes to parameters and to inference tensors, whichever thread this is.
            with torch.inference_mode():
                tensor.data.copy_(copy)

    def _is_written(self, start: int, length: int) -> bool:
        return any(at < start + length and start < at + size for at, size in self._outputs)

    def _stage(self, tensor: Tensor, read: bool) -> Span:
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        if read:
            copy.copy_(tensor.detach())
        self._copies.append(copy)
        return copy.data_ptr(), copy.nbytes


def span_of(tensor: Tensor) -> Span | None:
    """Where the tensor lies, if it is laid out as the library needs."""
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        # A subclass that wraps other tensors has no address.
        address, length = tensor.data_ptr(), tensor.nbytes
        if address or not length:
            return address, length
    return None
