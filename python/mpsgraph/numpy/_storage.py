"""The memory that an array and its views share, and the cut, which gives it values."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.shapes import TensorSpec
from .._base.types import nearest
from .._graph.scope import OPEN_SCOPES, Scope
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device
from .._runtime.placement import has_float64
from ._errors import Overwritten
from ._layout import Ints, with_strides
from ._patches import Patches, patches_of
from ._recording import Recording, current, escaped, refusal, tensor_type
from ._tape import CLOCK, Tape

# What a program raises for bad values, whenever it is run.
_FAULTS = (ArithmeticError, IndexError, TypeError, ValueError)
IN_BODY = "compute it before mg.cond or the loop, or use mg's ops on it"


class _Sharing:
    """Keeps a thread from running another's tape while the data that it is fed is being patched."""

    lock = threading.RLock()

    @classmethod
    def renew(cls) -> None:
        cls.lock = threading.RLock()


os.register_at_fork(after_in_child=_Sharing.renew)


class _Loan:
    """The base of an ndarray that a library took, and of all its views. It lives while they do."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__


class Storage:
    """Its contents are a pending `value` of a `tape`, `data` on a device, or an ndarray, `host`.

    Data is shared freely, and changes only if nothing else holds it. `host` changes in place.
    """

    tape: Tape | None = None
    value = 0
    data: Any = None
    host: NDArray[Any] | None = None
    fault: tuple[type[Exception], tuple[Any, ...]] | None = None
    scopes: tuple[Scope, ...] = ()
    version = 0
    spacing: Ints | None = None  # the strides that it would have in NumPy, if it has gaps
    slot: int | None = None  # if it is an argument's
    loans: tuple[Callable[[], Any], ...] = ()  # each gives None once its ndarray is gone
    is_constant = False  # whether it stays on the host when they are
    # By the clock: when the contents were first used in a graph, and when they left one.
    first_use = stamp = 0

    def __init__(self, shape: Ints, dtype: np.dtype[Any], device: Device) -> None:
        self.shape, self.dtype = shape, dtype
        self.device = home_of(dtype, device)
        self.scopes = OPEN_SCOPES.get()

    @property
    def base(self) -> Storage:
        """The storage that has the contents."""
        return self

    @property
    def is_concrete(self) -> bool:
        return self.host is not None

    @property
    def is_lent(self) -> bool:
        """Whether an ordinary ndarray has the same memory."""
        self.loans = tuple(loan for loan in self.loans if loan() is not None)
        return bool(self.loans)

    def is_local(self) -> bool:
        """Whether it was made in the branch or loop body that is being recorded."""
        return len(OPEN_SCOPES.get()) == len(self.scopes)

    @property
    def is_bound_to_body(self) -> bool:
        """Whether it has values only while a branch or a loop's turn runs."""
        has_own = self.host is not None or (self.data is not None and self.tape is None)
        return bool(self.scopes) and not has_own

    def check_readable(self) -> None:
        if self.fault is not None:
            raise self.fault[0](*self.fault[1])
        if self.scopes and self.is_bound_to_body:
            scopes = OPEN_SCOPES.get()
            if len(scopes) < len(self.scopes) or not all(map(operator.is_, self.scopes, scopes)):
                raise escaped()

    def tensor(self) -> Tensor:
        """The contents, in the graph that is being recorded."""
        self.check_readable()
        recording = current()
        recording.versions_read.setdefault(id(self), self.version)
        if (host := self.host) is not None:
            return recording.constant(host)
        tape = recording.tape
        self.first_use = self.first_use or next(CLOCK)
        if self.tape is tape:
            return tape.tensor(self.value)
        data, dtype = self.settle(), tensor_type(self.dtype)
        value = tape.input(data, self.shape, dtype)
        tape.stamps[value] = self.stamp
        return tape.tensor(value)

    def assign(self, tensor: Tensor, is_write: bool = False) -> None:
        """Makes that its contents."""
        tape = tensor._graph or current().tape
        if not isinstance(tape, Tape):
            raise TypeError(f"an array cannot hold {tensor!r}, which belongs to a Graph")
        value = tape._adopt(tensor)._value
        if self.tape is not tape and not self.scopes:
            tape.live.append(weakref.ref(self))
        version = current().versions_read.pop(id(self), None)
        # Nothing from here on is a call, so no other thread comes between the test and the change.
        if is_write and version is not None and version != self.version:
            raise Overwritten
        self.tape, self.value, self.data, self.host, self.fault = tape, value, None, None, None
        self.version += is_write
        self.first_use = 0

    def settle(self, kind: str = "value", what: str = "a value", advice: str = IN_BODY) -> Any:
        """Its data, for which what is pending runs. The rest says why, for a policy."""
        if self.scopes and self.is_bound_to_body:
            self.check_readable()
            raise refusal(f"{what} inside mg.cond or a loop's body", advice)
        recording = current()
        if self.slot is not None and self.data is not None and not recording.events:
            recording.note(kind, what, advice)  # an argument has its data, but a replay would not
        while (data := self.data) is None and (tape := self.tape) is not None:
            if not recording.owns(tape):
                with _Sharing.lock:
                    compute(tape, [self])
                continue
            if recording.is_explicit:
                recording.note(kind, what, advice)
            if recording.keeps_graph:
                compute(tape, [self], keeps_graph=True)
            else:
                cut(tape)
        if data is None or type(data) is TensorSpec:
            self.check_readable()
            raise escaped()
        return data

    def values(self, *why: str) -> NDArray[Any]:
        """The contents on the host, which the caller must not change."""
        if (host := self.host) is not None:
            return host
        if (tape := self.tape) is not None:
            tape.is_awaited = True
        return np.asarray(self.settle(*why), self.dtype)

    def model(self) -> NDArray[Any]:
        """An ndarray with the strides that NumPy would give it."""
        host = self.host
        return with_strides(self.shape, self.dtype, self.spacing) if host is None else host

    def within(self, root: NDArray[Any]) -> NDArray[Any]:
        """Its view of an ndarray that has the contents and strides of its base."""
        return root

    def draft(self, *why: str) -> NDArray[Any]:
        """The contents on the host, to be changed and given to `replace`."""
        if (host := self.host) is None:
            host = self.model()
            host[...] = self.values(*why)
        return host

    def replace(self, draft: NDArray[Any], version: int) -> None:
        """Makes that its contents, unless another thread has written it since that version."""
        if self.host is not draft:
            data, stamp = TensorData(draft, device=self.device), next(CLOCK)
            if self.version != version:
                raise Overwritten
            self.tape, self.data, self.stamp, self.first_use = None, data, stamp, 0
        self.version += 1

    def writable_values(self, *why: str) -> NDArray[Any]:
        """Moves the contents to the host, to be changed there until `release`."""
        base = self.base
        base.host, base.tape, base.data = base.draft(*why), None, None
        base.version += 1
        return self.within(base.host)

    def release(self) -> None:
        """Moves the contents back to the device, unless they belong on the host."""
        if (host := self.host) is not None and not self.is_constant and not self.is_lent:
            self.data, self.stamp = TensorData(host, device=self.device), next(CLOCK)
            self.host, self.first_use = None, 0

    def lend(self, view: NDArray[Any]) -> NDArray[Any]:
        """That view of its memory on the host, for code that we do not follow."""
        loan = _Loan(view)
        self.loans = (*(self.loans if self.is_lent else ()), weakref.ref(loan))
        return np.asarray(loan).view(view.dtype)


def home_of(dtype: np.dtype[Any], device: Device) -> Device:
    """The device, or the CPU if it lacks that type."""
    return device if has_float64(device) or not nearest(dtype).is_double else Device("cpu")


def now() -> int:
    """A time that is later than every use and stamp so far."""
    return next(CLOCK)


def compute(tape: Tape, storages: list[Storage], keeps_graph: bool = False) -> None:
    """Gives data to storages that are pending in the tape, or else the fault that each meets."""
    pending: dict[int, list[Storage]] = {}
    for storage in storages:
        value = storage.value
        if storage.tape is tape:  # unless another thread has just written it
            pending.setdefault(value, []).append(storage)
    groups = [list(pending)] if pending else []
    while groups:
        targets, fault = groups.pop(), None
        results: list[Any] = [None]
        try:
            results = tape.run(targets)
        except _FAULTS as error:
            if len(targets) > 1:
                groups += targets[: len(targets) // 2], targets[len(targets) // 2 :]
                continue
            fault = type(error), error.args
        stamp = next(CLOCK)
        for value, data in zip(targets, results, strict=True):
            for storage in pending[value]:
                # Another thread may have written it meanwhile.
                if storage.tape is tape and storage.value == value:
                    storage.data, storage.fault, storage.stamp = data, fault, stamp
                    storage.tape = tape if keeps_graph and not fault else None


def _patch(tape: Tape, storage: Storage, patches: Patches, parts: list[Storage]) -> None:
    fault = next((part.fault for part in parts if part.fault), None)
    data, stamp = None if fault else tape.feeds[patches.feed], next(CLOCK)
    values = [] if fault else [part.values() for part in parts]

    def store() -> None:
        if storage.tape is tape and data is not None:
            patches.apply(data, values)
        if storage.tape is tape:
            storage.data, storage.fault, storage.stamp, storage.tape = data, fault, stamp, None

    with _Sharing.lock:
        try:
            store()
        except KeyboardInterrupt:
            store()  # the tape can no longer give the value, so this must not stop halfway
            raise


def finish(tape: Tape, is_last: bool = False) -> None:
    """Runs all that is pending in the tape, as one program. `is_last` if nothing will follow."""
    pending, patched = [], {}
    live = [s for reference in tape.live if (s := reference()) is not None and s.tape is tape]
    for storage in live:
        if storage.data is not None:
            continue
        patches = patches_of(tape, storage.value) if is_last and storage.version else None
        if patches is None or patches.feed in patched:
            pending.append(storage)
            continue
        parts = [Storage((), storage.dtype, storage.device) for _ in patches.values]
        for part, value in zip(parts, patches.values, strict=True):
            part.tape, part.value = tape, value
        pending += parts
        patched[patches.feed] = storage, patches, parts
    compute(tape, pending)
    for storage in live:
        if storage.tape is tape and storage.data is not None:
            storage.tape = None
    if patched:
        current().close(tape)
        for patch in patched.values():
            _patch(tape, *patch)


def cut(tape: Tape) -> None:
    """The same, and begins a new graph unless an op is in the middle of using this one."""
    recording = current()
    is_last = not recording.depth and not OPEN_SCOPES.get()
    finish(tape, is_last)
    if is_last:
        recording.close(tape)


Recording._finish = staticmethod(finish)


class Derived(Storage):
    """A view of another storage that no window gives, such as its real parts.

    `get` and `put` take it from the other's tensor and put it back. Without them that is done on
    the host. `on_numpy` takes it from the other's root, and `like` from its model.
    """

    def __init__(
        self,
        parent: Storage,
        on_numpy: Callable[[NDArray[Any]], NDArray[Any]],
        get: Callable[[Tensor], Tensor] | None = None,
        put: Callable[[Tensor, Tensor], Tensor] | None = None,
        like: Callable[[NDArray[Any]], NDArray[Any]] | None = None,
    ) -> None:
        self.parent, self.on_numpy, self.get, self.put, self.like = parent, on_numpy, get, put, like
        model = self.model()
        super().__init__(model.shape, model.dtype, parent.device)
        self.scopes = self.scopes if like else parent.scopes

    @property
    def base(self) -> Storage:
        return self.parent.base

    @property
    def is_concrete(self) -> bool:
        return self.like is None and self.parent.is_concrete

    def check_readable(self) -> None:
        self.parent.check_readable()
        super().check_readable()

    def tensor(self) -> Tensor:
        if self.get is None:
            return current().constant(self.values("value", "a view of another type"))
        return self.get(self.parent.tensor())

    def assign(self, tensor: Tensor, is_write: bool = False) -> None:
        assert self.put is not None
        self.parent.assign(self.put(self.parent.tensor(), tensor), is_write)

    def values(self, *why: str) -> NDArray[Any]:
        if self.get is None:  # it relies on NumPy's strides
            return self.within(self.base.draft(*why))
        return self.on_numpy(self.parent.values(*why))

    def model(self) -> NDArray[Any]:
        return (self.like or self.on_numpy)(self.parent.model())

    def within(self, root: NDArray[Any]) -> NDArray[Any]:
        return self.on_numpy(self.parent.within(root))
