"""Futures of pending work, and the two threads that serve them.

One thread settles futures and runs nobody's code. The other runs callbacks, so a callback may
block, raise or submit more work, and no device's thread ever runs Python (B80).
"""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import itertools
import logging
import os
import queue
import threading
from collections.abc import Callable, Generator
from typing import Any

from .. import _core

# How long an exit waits for callbacks that are due, in seconds.
_EXIT_PATIENCE = 1.0
_CANCEL_PATIENCE = 0.5


class Future(concurrent.futures.Future[Any]):
    """The results of a run that was not waited for. It can be awaited and cancelled."""

    def __init__(self, ticket: _core.Ticket, results: Any, can_cancel: bool = False) -> None:
        super().__init__()
        self._ticket = ticket
        self._can_cancel = can_cancel
        self._is_unwanted = False
        self._results = results
        self._notifier = _notifier
        _notifier.watch(self)

    def _settle(self) -> None:
        """Takes on the outcome of its finished ticket, unless another thread was first."""
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            try:
                self._ticket.wait(0)
            except Exception as error:
                if self._is_unwanted and str(error) == _core.INTERRUPTED:
                    self._end_as_cancelled()
                else:
                    self.set_exception(error.with_traceback(None))
            else:
                self.set_result(self._results)

    def _end_as_cancelled(self) -> None:
        with self._condition:
            if not self.cancelled() and super().cancel():
                self.set_running_or_notify_cancel()  # which wakes concurrent.futures.wait

    def cancel(self) -> bool:
        """Stops the run if it can, and returns whether it is cancelled. If so, no variable changes.

        A run that has not started never does. A loop stops at its next turn, and the CPU before its
        next kernel. If that takes over half a second, this returns False, and the run may yet end
        as cancelled. A run that gives a signal is cancelled only if it has a branch or a loop.
        """
        if not self._can_cancel:
            return False
        self._is_unwanted = True
        if self._ticket.cancel():
            self._end_as_cancelled()
        with contextlib.suppress(TimeoutError, concurrent.futures.CancelledError):
            self.exception(_CANCEL_PATIENCE)
        return self.cancelled()

    def running(self) -> bool:
        """Whether the run has not ended."""
        return not self.done()

    def _catch_up(self, timeout: float | None) -> None:
        """After a fork, or during exit, there is no thread to settle it."""
        if not self._notifier.is_serving:
            with contextlib.suppress(Exception):
                self._ticket.wait(float("inf") if timeout is None else timeout)
            if self._ticket.is_done:
                self._settle()

    def result(self, timeout: float | None = None) -> Any:
        """Waits, and gives the results or raises the run's failure."""
        self._catch_up(timeout)
        try:
            return super().result(timeout)
        finally:
            del self  # a failure's traceback holds this frame, and this future holds the failure

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Waits, and gives the run's failure or None."""
        self._catch_up(timeout)
        return super().exception(timeout)

    def done(self) -> bool:
        """Whether the run has ended."""
        if self._ticket.is_done:
            with contextlib.suppress(concurrent.futures.CancelledError):
                self.exception()
        return super().done()

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        """Calls `fn(future)` on a thread of ours when the run ends, or at once if it has."""
        if super().done():
            _run_callback(fn, self)
        else:
            calls = self._notifier.calls
            super().add_done_callback(lambda future: calls.put((fn, future)))

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(ended.set)

        super().add_done_callback(wake)
        yield from ended.wait().__await__()
        try:
            return self.result()
        finally:
            del self  # as in `result`


def _run_callback(callback: Callable[[Any], object], argument: object) -> None:
    """Calls it, and logs what it raises."""
    try:
        callback(argument)
    except Exception:
        logging.getLogger("mpsgraph").exception("a completion callback raised")


def call_when_done(
    ticket: _core.Ticket, callbacks: list[Callable[[Any], object]], argument: object
) -> Callable[[float], None]:
    """Calls each on our thread. Returns a function that waits, so many seconds, for the last."""
    notifier, ended = _notifier, threading.Event()

    def enqueue(_: object) -> None:
        for callback in callbacks:
            notifier.calls.put((callback, argument))
        notifier.calls.put((threading.Event.set, ended))

    concurrent.futures.Future.add_done_callback(Future(ticket, None), enqueue)

    def wait(timeout: float) -> None:
        can_end = notifier.is_serving and threading.current_thread() not in notifier.threads
        if can_end and not ended.wait(min(timeout, threading.TIMEOUT_MAX)):
            raise TimeoutError("the work has ended, but its callbacks have not")

    return wait


class _Notifier:
    def __init__(self) -> None:
        self.is_serving = True
        self.calls: queue.SimpleQueue[tuple[Callable[[Any], object], object] | None]
        self.calls = queue.SimpleQueue()
        self.threads: list[threading.Thread] = []
        self._pending: dict[int, Future] = {}
        self._starting = threading.Lock()

    def watch(self, future: Future) -> None:
        if not self.is_serving:
            return
        with self._starting:
            for duty in (self._settle_all, self._call_all)[len(self.threads) :]:
                thread = threading.Thread(target=duty, name="mpsgraph", daemon=True)
                thread.start()
                self.threads.append(thread)
        token = next(_tokens)
        self._pending[token] = future
        future._ticket.watch(token)

    def _settle_all(self) -> None:
        while self.is_serving:
            for token in _core.take_finished():
                self._pending.pop(token)._settle()
        self.calls.put(None)

    def _call_all(self) -> None:
        while call := self.calls.get():
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                _run_callback(*call)
            del call  # so that the results are freed before the next wait

    def stop(self) -> None:
        self.is_serving = False
        _core.wake_watcher()
        for thread in self.threads:
            thread.join(_EXIT_PATIENCE)


_tokens = itertools.count(1)
_notifier = _Notifier()


def _start_afresh() -> None:
    global _notifier
    _notifier.is_serving = False
    _notifier = _Notifier()


# This runs before pending work is cancelled, so that no callback hears of that.
atexit.register(lambda: _notifier.stop())
os.register_at_fork(after_in_child=_start_afresh)
