"""What PyTorch is handed for a call: something to wait on."""

import threading
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

# Guards every work's outcome and future, for a few instructions at a time.
_SETTLING = threading.Lock()


class Work(dist.Work):
    """A call that has succeeded. Subclasses are made before they end, and `_settle` later."""

    _ended = True
    _error: Exception | None = None
    _promise: Future[None] | None = None
    _future: Future[list[Tensor]] | None = None

    def __init__(self, outputs: list[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Raises if the call failed, or if `timeout` passes first, in which case it goes on."""
        if not self._ended:
            self._await(timeout.total_seconds() if timeout else None)
            if not self._ended:
                raise dist.DistBackendError(f"tagwire: the wait timed out after {timeout}")
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        return self._ended

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> Exception | None:
        return self._error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Future[list[Tensor]]:
        with _SETTLING:
            if self._future is not None:
                return self._future
            # C++ callers see a failure only if a callback raises it: set_exception is Python's.
            promise: Future[None] = Future()
            outputs = self._outputs
            self._future = promise.then(lambda done: done.value() or outputs)
            if not self._ended:
                self._promise = promise
                return self._future
        self._keep(promise)
        return self._future

    def _await(self, seconds: float | None) -> None:
        """Returns once the call has ended or the time is up."""
        raise NotImplementedError

    def _settle(self, error: Exception | None) -> None:
        """Records the outcome and runs the future's callbacks."""
        with _SETTLING:
            self._error, self._ended = error, True
            promise, self._promise = self._promise, None
        if promise is not None:
            self._keep(promise)

    def _keep(self, promise: Future[None]) -> None:
        if self._error is None:
            promise.set_result(None)
        else:
            promise.set_exception(self._error)  # type: ignore[arg-type]
