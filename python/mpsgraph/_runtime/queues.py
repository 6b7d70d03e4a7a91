"""Queues, command buffers and events."""

from __future__ import annotations

import operator
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

from .. import _core
from .device import Device, DeviceLike
from .futures import call_when_done


def seconds(timeout: float | None) -> float:
    """A caller's timeout as the runtime takes it."""
    if timeout is None:
        return float("inf")
    if timeout != timeout:
        raise ValueError("a timeout is a number of seconds or None, not NaN")
    return float(timeout)


def checked_handle(handle: int) -> int:
    """A native handle as an integer. Whether it points at anything cannot be checked."""
    if not 0 < operator.index(handle) < 2**64:
        raise ValueError(f"{handle} is not a handle")
    return operator.index(handle)


def _count(value: int) -> int:
    if not 0 <= operator.index(value) < 2**64:
        raise ValueError(f"an event's value is from 0 to 2**64 - 1, not {value}")
    return operator.index(value)


class Event:
    """A counter that starts at 0 and only rises. The host and any queue can signal or wait for it.

    On Metal it is an `MTLSharedEvent`.
    """

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = Device(device)
        self._native = _core.Event(self.device._context)

    @property
    def value(self) -> int:
        """The highest value signalled so far."""
        return self._native.value

    @property
    def handle(self) -> int:
        """The `id<MTLSharedEvent>`, or 0 on other devices."""
        return self._native.handle

    def signal(self, value: int) -> None:
        """Raises the counter to `value`, if it is lower."""
        self._native.signal(_count(value))

    def wait(self, value: int, timeout: float | None = None) -> bool:
        """Returns True once the counter is at least `value`, or raises `TimeoutError`."""
        self._native.wait(_count(value), seconds(timeout))
        return True

    def __repr__(self) -> str:
        return f"<Event on {self.device} at {self.value}>"


EventValues: TypeAlias = "tuple[Event, int] | Sequence[tuple[Event, int]] | None"


def event_values(given: EventValues) -> list[tuple[_core.Event, int]]:
    """`wait_for` or `signal`, as the runtime takes it."""
    if given is None:
        return []
    is_many = isinstance(given, Sequence) and not (given and isinstance(given[0], Event))
    pairs: Sequence[Any] = given if is_many else [given]
    values = []
    for pair in pairs:
        if not (isinstance(pair, Sequence) and len(pair) == 2 and isinstance(pair[0], Event)):
            raise TypeError(
                f"wait_for and signal take (event, value) or a list of those: {given!r}"
            )
        values.append((pair[0]._native, _count(pair[1])))
    return values


class Queue:
    """Runs work in the order in which it is committed. Work on two queues may overlap."""

    def __init__(self, device: DeviceLike = None) -> None:
        self.device = Device(device)
        self._native = _core.Queue(self.device._context, 0)

    @classmethod
    def _of(cls, device: Device, native: _core.Queue) -> Self:
        queue = cls.__new__(cls)
        queue.device, queue._native = device, native
        return queue

    @classmethod
    def default(cls, device: DeviceLike = None) -> Self:
        """The queue that runs use when they are given none."""
        device = Device(device)
        return cls._of(device, _core.Queue.default_of(device._context))

    @classmethod
    def from_handle(cls, handle: int, device: DeviceLike = None) -> Self:
        """A queue over the caller's `id<MTLCommandQueue>` or CUDA stream, which must outlive it."""
        device = Device(device)
        if device.kind == "cpu":
            raise ValueError("the CPU has no native queues; use Queue('cpu')")
        if device.kind == "cuda" and handle == 0:
            handle = 1  # CUDA's other name for the default stream
        return cls._of(device, _core.Queue(device._context, checked_handle(handle)))

    @property
    def handle(self) -> int:
        """The `id<MTLCommandQueue>` or the CUDA stream; 0 on the CPU."""
        return self._native.handle

    def command_buffer(self) -> CommandBuffer:
        """A new, empty command buffer for this queue."""
        return CommandBuffer(self)

    def wait(self, timeout: float | None = None) -> None:
        """Waits for all work committed so far. Failures are raised by results, not here."""
        self._native.wait(seconds(timeout))

    def __repr__(self) -> str:
        return f"<Queue on {self.device}>"


def native_queue(queue: Queue | None) -> _core.Queue | None:
    """`queue=`, as the runtime takes it."""
    if queue is not None and not isinstance(queue, Queue):
        raise TypeError(f"queue must be a Queue, not {queue!r}")
    return None if queue is None else queue._native


class CommandBuffer:
    """Runs recorded by `encode`, which start when it is committed."""

    def __init__(self, queue: Queue, *, _handle: int = 0) -> None:
        if not isinstance(queue, Queue):
            raise TypeError(f"a command buffer needs a Queue, not {queue!r}")
        self.queue = queue
        self._native = _core.CommandBuffer(queue._native, _handle)
        self._ticket = self._native.ticket
        self._lock = threading.RLock()  # for `_native` and what follows
        self._early_callbacks: list[Callable[[CommandBuffer], object]] = []
        self._callback_waits: list[Callable[[float], None]] = []

    @classmethod
    def from_handle(cls, handle: int, queue: Queue | DeviceLike = None) -> Self:
        """Records into the caller's uncommitted `id<MTLCommandBuffer>`, or onto a CUDA stream.

        On Metal, `queue` is the Queue that the buffer was made from. Commit it through this object.
        """
        device = queue.device if isinstance(queue, Queue) else Device(queue)
        owner = queue if isinstance(queue, Queue) else Queue.default(device)
        if device.kind == "metal":
            return cls(owner, _handle=checked_handle(handle))
        return cls(owner if owner.handle == handle != 0 else Queue.from_handle(handle, device))

    @property
    def device(self) -> Device:
        """Its queue's device."""
        return self.queue.device

    @property
    def handle(self) -> int:
        """The `id<MTLCommandBuffer>` with the runs so far in it, or the CUDA stream; 0 on the CPU.

        Ask again after each `encode`, which may replace the Metal buffer (B77).
        """
        with self._lock:
            return self._native.handle()

    def wait_for(self, event: Event, value: int) -> None:
        """Holds back what is encoded after this until the event reaches `value`."""
        with self._lock:
            self._native.add_events(event_values((event, value)), [])

    def signal(self, event: Event, value: int) -> None:
        """Signals the event once what was encoded before this has run."""
        with self._lock:
            self._native.add_events([], event_values((event, value)))

    def commit(self) -> Self:
        """Starts the work without waiting for it. A second commit raises `RuntimeError`."""
        with self._lock:
            self._native.commit()
            callbacks, self._early_callbacks = self._early_callbacks, []
            if callbacks:
                self._watch(callbacks)
        return self

    def cancel(self) -> None:
        """Stops its runs as a future's `cancel` does, without waiting. `wait` raises if any was."""
        with self._lock:
            self._native.cancel()

    def add_done_callback(self, fn: Callable[[CommandBuffer], object]) -> None:
        """Calls `fn(command_buffer)` on a thread of ours once the work has ended, well or badly."""
        if not callable(fn):
            raise TypeError(f"a callback must be callable, not {fn!r}")
        with self._lock:
            if self._ticket.is_committed:
                self._watch([fn])
            else:
                self._early_callbacks.append(fn)

    def _watch(self, callbacks: list[Callable[[CommandBuffer], object]]) -> None:
        self._callback_waits.append(call_when_done(self._ticket, callbacks, self))

    def done(self) -> bool:
        """Whether it has been committed and its work has ended."""
        return self._ticket.is_done

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the work and its callbacks. Raises the first failure among its runs."""
        deadline = time.monotonic() + seconds(timeout)
        try:
            self._ticket.wait(seconds(timeout))
        finally:
            for wait in self._callback_waits if self.done() else ():
                wait(deadline - time.monotonic())

    def __repr__(self) -> str:
        state = "done" if self.done() else "committed" if self._ticket.is_committed else "open"
        return f"<CommandBuffer on {self.device}, {state}>"
