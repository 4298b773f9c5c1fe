"""Sends and receives. They are posted at the call, and the library's thread carries them on."""

import contextlib
import threading
import time

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from . import _native
from ._tensors import Memory
from ._work import Work

# A wait comes up this often, in seconds, for signals and to see whether anyone is left to send.
_SLICE = 0.25
# PyTorch's tags have 32 bits.
_TAG_MASK = (1 << 32) - 1
_NEVER_SENT = 1 << 32


class Message(Work):
    """`peers` are the ranks that may be at the other end."""

    def __init__(
        self, group: _native.Group, tensor: Tensor, peers: list[int], timeout: float
    ) -> None:
        super().__init__([tensor])
        self._ended = False
        self._group, self._peers, self._timeout = group, peers, timeout
        self._memory = Memory()
        self._ending = threading.RLock()
        self._from_any = False
        self._watches: list[_native.Message] | None = None

    def send(self, tag: int) -> "Message":
        span = self._memory.input(self._outputs[0])
        owner = (self._outputs, self._memory)
        self._posted = self._group.send(self._peers[0], tag & _TAG_MASK, span, owner)
        return self

    def receive(self, source: int | None, tag: int) -> "Message":
        self._from_any = source is None
        # A shorter message leaves the rest as it was.
        span = self._memory.output(self._outputs[0], read=True)
        owner = (self._outputs, self._memory)
        self._posted = self._group.recv(source, tag & _TAG_MASK, span, owner)
        return self

    def is_completed(self) -> bool:
        return self._ends_within(0)

    def source_rank(self) -> int:
        source = self._posted.source()
        if source is None:
            raise RuntimeError("tagwire: only a receive that has ended has a source")
        return source

    _source_rank = source_rank

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is None and not self.is_completed():
            threading.Thread(target=self._await, args=(None,), daemon=True).start()
        return super().get_future()

    def _await(self, seconds: float | None) -> None:
        deadline = time.monotonic() + (self._timeout if seconds is None else seconds)
        while not self._ends_within(min(_SLICE, deadline - time.monotonic())):
            if self._from_any:
                self._check_senders()
            if time.monotonic() >= deadline:
                if seconds is None:
                    self._give_up(f"timed out after {self._timeout:g} s")
                return

    def _check_senders(self) -> None:
        if self._watches is None:
            watch = self._group.recv
            self._watches = [watch(peer, _NEVER_SENT, (0, 0), None) for peer in self._peers]
        if all(map(_has_failed, self._watches)):
            self._give_up("cannot come, as every other rank has died or left")

    def _ends_within(self, seconds: float, cause: str | None = None) -> bool:
        if self._ended:
            return True
        error: Exception | None = None
        try:
            if not self._posted.wait(seconds):
                return False
        except dist.DistBackendError as failure:
            error = dist.DistBackendError(cause) if cause else failure
        with self._ending:
            if not self._ended:
                self._watches = None
                try:
                    if error is None:
                        self._memory.finish()
                except RuntimeError as failure:
                    error = failure
                self._settle(error)
        return True

    def _give_up(self, reason: str) -> None:
        """Ends it one way or the other, so that the tensor is not touched afterwards."""
        peer_name = "from any rank" if self._from_any else f"to or from rank {self._peers[0]}"
        cause = f"tagwire: a message {peer_name} {reason}"
        self._posted.cancel()
        if not self._ends_within(_SLICE, cause):
            for peer in self._peers:
                with contextlib.suppress(dist.DistBackendError):
                    self._group.abort(peer)
            self._ends_within(self._timeout, cause)


def _has_failed(message: _native.Message) -> bool:
    try:
        message.wait(0)
    except dist.DistBackendError:
        return True
    return False
