"""Runs a group's collective calls one at a time, in the order they were made."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from torch import Tensor

from ._work import Work

# It is given its time limit in seconds.
Timed = Callable[[float], None]


class Queued(Work):
    def __init__(self, lane: "Lane", call: Timed, timeout: float, outputs: list[Tensor]) -> None:
        super().__init__(outputs)
        self._ended = False
        self._lane = lane
        self._call: Timed | None = call
        self._timeout = timeout
        self._failure: Exception | None = None
        self._over = threading.Event()

    def is_due(self) -> bool:
        return self._call is not None

    def run(self) -> None:
        assert self._call is not None
        try:
            self._call(self._timeout)
        except Exception as error:
            self._failure = error
        except BaseException as interrupt:
            self._failure = RuntimeError(f"tagwire: the call was interrupted by {interrupt!r}")
            raise
        finally:
            self._call = None

    def announce(self) -> None:
        # Waiters go first, as the future's callbacks may take any time.
        self._error, self._ended = self._failure, True
        self._over.set()
        self._settle(self._failure)

    def _await(self, seconds: float | None) -> None:
        if seconds is None:
            self._lane.advance_to(self)
        self._over.wait(seconds)


class Lane:
    """A thread runs the asynchronous calls, unless their caller comes to wait before it wakes."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._due: deque[Queued] = deque()
        self._orders: SimpleQueue[Queued | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="tagwire-torch", daemon=True)
        self._stopped = False
        self._thread.start()

    def run(self, call: Timed, timeout: float, outputs: list[Tensor]) -> Work:
        """Makes the call and returns when it has ended."""
        if self._turn.acquire(False):
            try:
                if not self._due:
                    call(timeout)
                    return Work(outputs)
            finally:
                self._turn.release()
        work = self.start(call, timeout, outputs)
        work.wait()
        return work

    def start(self, call: Timed, timeout: float, outputs: list[Tensor]) -> Work:
        work = Queued(self, call, timeout, outputs)
        self._due.append(work)
        if self._is_own_job():
            self.advance_to(work)
        else:
            self._orders.put(work)
        return work

    def advance_to(self, work: Queued) -> None:
        """Runs the calls up to `work`, or leaves them to the thread if one is running already."""
        while work.is_due() and self._turn.acquire(blocking=self._is_own_job()):
            first = None
            try:
                if work.is_due():
                    first = self._due.popleft()
                    first.run()
            finally:
                self._turn.release()
                if first is not None:
                    first.announce()

    def stop(self, seconds: float | None = None) -> bool:
        """Lets the calls that were made end. Returns whether they did in time."""
        self._stopped = True
        self._orders.put(None)
        if threading.current_thread() is self._thread:
            return True
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _is_own_job(self) -> bool:
        # A future's callback may make a call and block on its future, as PowerSGD's hook does.
        return self._stopped or threading.current_thread() is self._thread

    def _serve(self) -> None:
        while (work := self._orders.get()) is not None:
            self.advance_to(work)
            del work
