"""Runs a jitted function's Python on lazy arrays: sealed, or live."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from .._base.errors import TraceError
from .._base.options import Options
from .._base.types import NUMPY, PRECISION, DType, Precision, float32, float64
from .._runtime.data import TensorData
from .._runtime.device import Device
from ..numpy import _recording
from ..numpy._array import ndarray
from ..numpy._dispatch import recorded
from ..numpy._errors import FloatsNeeded
from ..numpy._memory import borrow, from_numpy, number
from ..numpy._recording import Event, Policy, Recording, current, refusal
from .arguments import Call, Rebuilt, overlapping
from .capture.private import Private
from .capture.reach import Doubt, Place, Reach
from .capture.sealed import Sealed
from .handing_back import hand_back
from .replay import Replay, can_write
from .results import NotRemade, Results
from .supervisor import Leave, Supervisor, Warner, Way

# A global array that is larger is fed, rather than compared at each call.
MAX_COMPARED_BYTES = 2**16
_NEW_ARRAYS = "return new arrays, and name floats that are keys in static="
_BYTES = ("byteswap", "data", "tobytes", "tofile", "view")
_OVERLAP = "arguments that are read-only, or overlap each other or a global", "pass a copy of one"


class Settings(NamedTuple):
    """What a jitted function was made with."""

    function: Callable[..., Any]
    place: Place
    device: str | None
    options: Options
    precision: Precision
    warner: Warner


class Traced(NamedTuple):
    """A sealed run that has just returned, while its recording is still open."""

    supervisor: Supervisor
    reach: Reach
    sealed: Sealed
    arguments: Rebuilt
    result: Any
    fed: list[Any]
    outside: list[tuple[Any, Any]]  # each global array, and what the function had for it


class _Thread(threading.local):
    private: Private | None = None


THREAD = _Thread()


class Tracer:
    """One call of a function whose Python runs. Afterwards it can tell what happened."""

    def __init__(
        self, settings: Settings, call: Call, is_whole: bool, is_lenient: bool = False
    ) -> None:
        self._settings, self._call = settings, call
        self._is_whole, self._is_lenient = is_whole, is_lenient
        given = [value.device for value in call.inputs if type(value) in (TensorData, ndarray)]
        self.device = Device(settings.device or next(iter(given), None))
        self.can_use_numpy = not given
        self.events: list[Event] = []
        self.on_host: Doubt | None = None
        self.left: tuple[Way, Doubt, bool] | None = None
        self.is_refused = False  # as opposed to an exception of the function's own
        self.elements = 0
        self.may_guess = self.has_guessed = False  # as in a `Recording`
        self._has_fed = False

    def reach(self, is_brief: bool) -> Reach:
        call, (function, place, *_) = self._call, self._settings
        reach = Reach(function, call.reachable(), set(map(type, call.containers)), place, is_brief)
        self.can_use_numpy &= not reach.uses_ops
        why = self._unlike_ours(reach) if self.can_use_numpy and not self._is_whole else None
        if reach.tests_identity and reach.meets_a_tuple_twice(call.containers):
            why = Doubt("`is`, with a tuple that it meets twice", "compare with ==", place)
        if why is not None:
            reach.needs_numpy = why
            reach.doubts[id(function)] = why
        return reach

    def _unlike_ours(self, reach: Reach) -> Doubt | None:
        """How the code could tell an argument from the array that we make of it."""
        place, arrays = self._settings.place, (*self._call.inputs, *reach.arrays)
        is_swapped = any(type(a) is np.ndarray and not a.dtype.isnative for a in arrays)
        if is_swapped and reach.names.intersection(_BYTES):
            return Doubt("the bytes of an array in another order", "convert it with .astype", place)
        for kind in self._call.converted:
            for name in reach.names.intersection(dir(kind)).difference(dir(np.ndarray)):
                return Doubt(f"{kind.__name__}.{name}", "pass np.asarray of it", place)
        return None

    def _record(
        self,
        way: Way,
        reach: Reach,
        private: Callable[[Supervisor], Private],
        body: Callable[[Supervisor, Any], Any],
        floats: DType | None = None,
    ) -> Any:
        settings, supervisor = self._settings, Supervisor(way, self.can_use_numpy, self._is_lenient)
        recording = supervisor.recording = Recording(
            self.device,
            settings.options,
            settings.precision,
            supervisor,
            placement=settings.warner,
            is_named=settings.device is not None,
            is_whole=self._is_whole,
            floats=floats,
        )
        recording.checks_at_once = (way is Way.LIVE or reach.catches) and not self._is_lenient
        recording.may_guess = self.may_guess and not recording.checks_at_once
        recording.keeps_graph = id(ops.gradients) in reach.seen
        copies, outer, precision = private(supervisor), current(), PRECISION.get()
        try:
            with recording:
                THREAD.private = copies
                return body(supervisor, copies)
        except Exception:
            self.is_refused = recording.refusal is not None
            if way is Way.SEALED:
                supervisor.check()
            raise
        finally:
            # Once more, since Ctrl-C may have come while the recording was putting them back.
            _recording.THREAD.recording = outer
            PRECISION.set(precision)
            copies.close()
            self.events, self.elements = recording.events, recording.elements
            self.has_guessed = recording.has_guessed
            self.on_host, self.left = supervisor.on_host, supervisor.left
            recording.policy, recording.refusal, THREAD.private = Policy(), None, None

    def _sealed(
        self, conclude: Callable[[Traced], Any], floats: DType | None, feeds: bool
    ) -> tuple[Any, bool]:
        """What `conclude` makes of a sealed run, and whether the run had float64."""
        call, reach, place = self._call, self.reach(is_brief=False), self._settings.place
        given = set(map(id, call.inputs))
        fed = [a for a in reach.arrays if a.nbytes > MAX_COMPARED_BYTES and id(a) not in given]
        fed, outside = fed if feeds else [], []
        self._has_fed = bool(fed)

        def constant(array: Any) -> Any:
            if not self._is_lenient:
                reach.compare(array)
            copy = array.copy("K")
            copy.flags.writeable = array.flags.writeable
            outside.append((array, from_numpy(copy)))
            return outside[-1][1]

        def convert(value: Any, slot: int) -> Any:
            return number(value, slot) if type(value) is float else _borrow(value, slot)

        def body(supervisor: Supervisor, sealed: Sealed) -> tuple[Any, bool]:
            if self._is_lenient and reach.random is not None:
                raise refusal(*reach.random)
            supervisor.recording.input_count = len(call.inputs) + len(fed)
            for slot, array in enumerate(fed, len(call.inputs)):
                outside.append(sealed.copies.setdefault(id(array), (array, _borrow(array, slot))))
            arguments = Rebuilt(call, sealed, convert, reach.names)
            result = sealed.value(self._settings.function)(*arguments.args, **arguments.kwargs)
            supervisor.check()
            changed = [old for old, _ in sealed.changed()]
            # Copies do not overlap, so a change matters even if it has been undone.
            for old, new in map(outside.__getitem__, overlapping([old for old, _ in outside])):
                changed += [old] if type(new) is ndarray and new._storage.version else []
            for old in changed + [old for old, new in outside if is_written(old, new)]:
                what = f"a change to a global {type(old).__name__}"
                supervisor.stop(Doubt(what, "pass it as an argument", place))
            try:
                found = conclude(Traced(supervisor, reach, sealed, arguments, result, fed, outside))
            except NotRemade as error:
                supervisor.leave(Way.LIVE, Doubt(str(error), _NEW_ARRAYS, place))
            return found, bool(supervisor.recording.tape.doubles)

        return self._record(Way.SEALED, reach, lambda s: Sealed(reach, s, constant), body, floats)  # type: ignore[no-any-return]

    def sealed(self, conclude: Callable[[Traced], Any], floats_in_graph: bool = False) -> Any:
        """Raises `Leave` if the function must run in another way."""
        feeds = not self._is_lenient
        while not floats_in_graph:
            try:
                return self._sealed(conclude, None, feeds)[0]
            except FloatsNeeded:
                floats_in_graph = True
            except TraceError:
                if not (self._is_whole and self._has_fed):
                    raise
                feeds = False  # Python may need the values of a global
        # The floats are float32 unless there is float64 without them, so that Metal can run it.
        kinds = {str(getattr(value, "dtype", "")) for value in self._call.inputs}
        if self._settings.precision is not NUMPY or kinds.isdisjoint(("float64", "complex128")):
            found, has_doubles = self._sealed(conclude, float32, feeds)
            if not has_doubles or float not in map(type, self._call.inputs):
                return found
        return self._sealed(conclude, float64, feeds)[0]

    def trace(self, is_prepared: bool = True) -> tuple[Replay, bool, Any]:
        """What finishes this call, whether later ones can use it, and any outputs by now."""
        call, settings = self._call, self._settings

        def conclude(traced: Traced) -> tuple[Replay, bool, Any]:
            recording, reach = traced.supervisor.recording, traced.reach
            for is_done in (False, True):  # reading the result may itself need a cut
                if is_done:
                    traced.supervisor.read_guards()
                if is_done or not recording.events:
                    results = Results(
                        call, traced.arguments, traced.sealed.originals(), self.device, is_done
                    )
                    makers = results.plan(traced.result, [new for _, new in traced.outside])
                    if not recording.events:
                        break
            if not (self._is_lenient or can_write(call, results.written, reach)):
                traced.supervisor.stop(Doubt(*_OVERLAP, settings.place))
            results.outputs += recording.tape.unused_checks(results.outputs)
            named = None if settings.device is None else self.device
            replay = Replay(call, reach, traced.fed, recording, results, makers, named)
            outputs = (
                None if is_prepared or not replay.targets else recording.tape.run(replay.targets)
            )
            recording.tape.feeds.clear()
            return replay, not recording.events and reach.holds(), outputs

        return self.sealed(conclude)  # type: ignore[no-any-return]

    def live(self, has_effects: bool = True, is_eager: bool = False) -> Any:
        """The function's result. Without `has_effects`, its arguments' arrays stay unchanged.

        Raises `Leave`, before the function runs, if that is better left to NumPy.
        """
        call, reach, place = self._call, self.reach(is_brief=True), self._settings.place
        if reach.needs_numpy is not None and self.can_use_numpy:
            raise Leave(Way.HOST, reach.needs_numpy)
        hidden = [value for value in reach.hidden.values() if issubclass(type(value), np.ndarray)]
        others = {id(array): array for array in reach.arrays + hidden}
        shared = overlapping([*call.inputs, *others.values()]).intersection(range(len(call.inputs)))
        met = reach.among(call.inputs + call.containers)
        shared |= {at for at, v in enumerate(call.inputs) if type(v) is np.ndarray and id(v) in met}

        if "shuffle" in reach.names:  # a generator's method would take our array for a list
            shared, is_eager = (
                {at for at, v in enumerate(call.inputs) if type(v) is np.ndarray},
                True,
            )

        def convert(value: Any, slot: int) -> Any:
            if slot in shared and type(value) is not TensorData:
                return value if has_effects else value.copy("K")
            return value if type(value) is float else _borrow(value, slot)

        def body(supervisor: Supervisor, private: Private) -> Any:
            recording, box = supervisor.recording, []
            overlap = Doubt("arguments that overlap each other or a global", _OVERLAP[1], place)
            shuffle = Doubt("a shuffle", "index by a permutation instead", place)
            why = shuffle if "shuffle" in reach.names else overlap
            supervisor.on_host = reach.on_host or (why if shared else None)
            recording.input_count = len(call.inputs)
            kept = met if has_effects else None
            arguments = Rebuilt(call, private, convert, reach.names, kept, not has_effects)
            if is_eager:
                recording.go_eager()
            try:
                box.append(
                    private.callee(self._settings.function)(*arguments.args, **arguments.kwargs)
                )
            finally:
                private.copies.clear()
                recording.policy, count = Policy(), len(recording.events)
                if any(
                    type(call.inputs[at]) is TensorData and arguments.inputs[at]._storage.version
                    for at in shared
                ):
                    raise refusal(*overlap)
                hand_back(call, recording, reach, arguments, box, has_effects)
                del recording.events[count:]
            return box[0]

        return self._record(Way.LIVE, reach, lambda s: Private(reach, s), body)


def _borrow(source: Any, slot: int) -> Any:
    return recorded(lambda: borrow(source, slot), None)


def is_written(original: Any, array: Any) -> bool:
    if array.shape != original.shape:
        return True
    if type(array) is ndarray and not array._is_concrete:
        return bool(array._storage.version)
    return bool(getattr(array, "_shadow", array).tobytes() != original.tobytes())
