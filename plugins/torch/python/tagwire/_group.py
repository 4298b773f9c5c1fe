"""PyTorch's process group interface."""

# The stubs list pybind11's shorthand overloads, which torch.distributed itself never calls.
# mypy: disable-error-code="override, assignment"

import atexit
import contextlib
import functools
import itertools
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store
from torch.distributed import ReduceOp

from . import _native
from ._collectives import Collectives, Op, in_turn
from ._lane import Lane, Timed
from ._messages import Message
from ._rendezvous import exchange
from ._tensors import check, only
from ._work import Work

Tensors = list[Tensor]
# At exit, calls that nobody waited for get this many seconds.
_EXIT_GRACE = 5.0
_ABORT_RETRY = 0.05


class Options(Protocol):
    timeout: timedelta
    asyncOp: bool


class Rooted(Options, Protocol):
    rootRank: int


class ProcessGroupTagwire(dist.ProcessGroup):
    """A group with an endpoint of its own. `init_process_group` and `new_group` make these."""

    # PyTorch asks these of whatever `_get_backend` returns.
    supports_splitting = supports_coalescing = supports_time_estimate = False

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._store, self._timeout = store, timeout.total_seconds()
        self._name = self._description = ""
        self._process = os.getpid()
        self._others = [other for other in range(size) if other != rank]
        self._group = _native.Group(rank, functools.partial(exchange, store, rank, size, timeout))
        # Rank 0 may hold the store, so it must not leave while others still read it.
        self._group.barrier(self._timeout)
        self._calls = Collectives(self._group, rank, size)
        self._lane = Lane()
        atexit.register(self._at_exit)

    def _make(self, call: Timed, outputs: Tensors, opts: Options | None) -> Work:
        given = opts.timeout.total_seconds() if opts is not None else 0
        timeout = given if given > 0 else self._timeout
        if opts is None or opts.asyncOp:
            return self._lane.start(call, timeout, outputs)
        return self._lane.run(call, timeout, outputs)

    def barrier(self, opts: Options | None = None) -> Work:
        return self._make(self._group.barrier, [], opts)

    def broadcast(self, tensors: Tensors | Tensor, opts: Rooted | int | None = None) -> Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        root, options = _rooted(opts)
        return self._make(self._calls.broadcast(root, only(tensors)), tensors, options)

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None, op: Any = None) -> Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        if type(opts) in _OPS:
            opts, op = None, opts
        call = self._calls.all_reduce(only(tensors, sparse=True), _op(opts, op))
        return self._make(call, tensors, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Options | None = None) -> Work:
        check(tensors)
        calls = [self._calls.all_reduce(tensor, _op(opts)) for tensor in tensors]
        return self._make(in_turn(calls), tensors, opts)

    def reduce(self, tensors: Tensors, opts: Rooted | None = None) -> Work:
        call = self._calls.reduce(_rooted(opts)[0], only(tensors), _op(opts))
        return self._make(call, tensors, opts)

    def allgather(
        self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Options | None = None
    ) -> Work:
        outputs = _list(output_tensors)
        return self._make(self._calls.all_gather(outputs, only(input_tensors)), outputs, opts)

    def allgather_coalesced(
        self, output_lists: list[Tensors], input_list: Tensors, opts: Options | None = None
    ) -> Work:
        columns = zip(zip(*output_lists, strict=True), input_list, strict=True)
        calls = list(itertools.starmap(self._calls.all_gather, columns))
        return self._make(in_turn(calls), list(itertools.chain(*output_lists)), opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Options | None = None) -> Work:
        return self._make(self._calls.all_gather_single(output, input), [output], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options | None = None
    ) -> Work:
        calls = [self._calls.all_gather_single(*pair) for pair in zip(outputs, inputs, strict=True)]
        return self._make(in_turn(calls), outputs, opts)

    def reduce_scatter(
        self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Options | None = None
    ) -> Work:
        call = self._calls.reduce_scatter(only(output_tensors), _list(input_tensors), _op(opts))
        return self._make(call, output_tensors, opts)

    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: Options | None = None
    ) -> Work:
        call = self._calls.reduce_scatter_single(output, input, _op(opts))
        return self._make(call, [output], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options | None = None
    ) -> Work:
        pairs = zip(outputs, inputs, strict=True)
        calls = [self._calls.reduce_scatter_single(*pair, _op(opts)) for pair in pairs]
        return self._make(in_turn(calls), outputs, opts)

    def alltoall(
        self, output_tensors: Tensors, input_tensors: Tensors, opts: Options | None = None
    ) -> Work:
        call = self._calls.all_to_all(output_tensors, input_tensors)
        return self._make(call, output_tensors, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Options | None = None,
    ) -> Work:
        rows = [list(map(int, sizes)) for sizes in (output_split_sizes, input_split_sizes)]
        return self._make(self._calls.all_to_all_single(output, input, *rows), [output], opts)

    def gather(
        self, output_tensors: list[Tensors], input_tensors: Tensors, opts: Rooted | None = None
    ) -> Work:
        outputs = _list(output_tensors)
        call = self._calls.gather(_rooted(opts)[0], outputs, only(input_tensors))
        return self._make(call, outputs, opts)

    def scatter(
        self, output_tensors: Tensors, input_tensors: list[Tensors], opts: Rooted | None = None
    ) -> Work:
        call = self._calls.scatter(_rooted(opts)[0], only(output_tensors), _list(input_tensors))
        return self._make(call, output_tensors, opts)

    # The names from before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> Work:
        self._calls.check_rank(dstRank)
        return Message(self._group, only(tensors), [dstRank], self._timeout).send(tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> Work:
        self._calls.check_rank(srcRank)
        return Message(self._group, only(tensors), [srcRank], self._timeout).receive(srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return Message(self._group, only(tensors), self._others, self._timeout).receive(None, tag)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        """Lets the collective calls that were made end, and closes the endpoint."""
        atexit.unregister(self._at_exit)
        self._lane.stop()
        self._group.close()

    def abort(self) -> None:
        """Fails whatever is under way, and closes the endpoint."""
        # A queued call that starts after an abort dials afresh, and has to be aborted in its turn.
        while True:
            with contextlib.suppress(dist.DistBackendError):
                for other in self._others:
                    self._group.abort(other)
            if self._lane.stop(_ABORT_RETRY):
                break
        self._group.close()
        self.shutdown()

    def _at_exit(self) -> None:
        if os.getpid() == self._process:
            if self._lane.stop(_EXIT_GRACE):
                self.shutdown()
            else:
                self.abort()

    # PyTorch keeps the rest in a C++ backend, which a group written in Python does not have.

    def getBackendName(self) -> str:
        return "tagwire"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> "ProcessGroupTagwire":
        return self


# Tested by `type`: their metaclass makes `isinstance` slow.
_OPS = (ReduceOp, ReduceOp.RedOpType)


def _op(opts: Any, op: Any = None) -> Op:
    if op is None:
        op = ReduceOp.SUM if opts is None else opts.reduceOp
    kind: Op = op if type(op) is ReduceOp.RedOpType else op.op
    return kind


def _rooted(opts: Rooted | int | None) -> tuple[int, Rooted | None]:
    if opts is None or isinstance(opts, int):
        return opts or 0, None
    return opts.rootRank, opts


def _list(lists: list[Tensors]) -> Tensors:
    if len(lists) > 1:
        raise ValueError(f"tagwire takes one list of tensors for each rank, not {len(lists)}")
    return list(lists[0]) if lists else []
