"""A jitted function: its cache of traces, and one call."""

from __future__ import annotations

import functools
import inspect
import os
import pickle
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from .._base import trees
from .._base.cache import Cache
from .._base.options import Options, RecompileWarning
from .._base.shapes import TensorSpec
from .._base.types import NUMPY, PRECISION, DType, float32, float64, precision_named
from .._graph.executable import Executable
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike
from .._runtime.executable import CacheInfo, Profile
from .._runtime.placement import Placement, has_float64
from . import pickling
from .arguments import Call, Overlaps, Rebuilt, may_overlap
from .capture.globals import with_traced_globals
from .capture.hooks import hooked
from .capture.watch import Watch, Watched
from .errors import FloatsNeeded
from .feeds import Feeds, TraceGraph
from .memory import read
from .results import Results, Run
from .snapshots import is_plain_class
from .trace import THREAD, Number, Trace, refusal
from .values import array_of

MAX_RECEIVED_FUNCTIONS = 32
MAX_CACHED_TRACES = 64
# This many traces with fewer calls served by the cache earn a RecompileWarning.
STEADY_RETRACING = 32
_NO_OVERLAPS: Overlaps = frozenset()
_STAYING = 'give its arrays dtype=np.float32, or pass precision="float32" to mg.jit'


class Entry(NamedTuple):
    """One trace, compiled."""

    executable: Executable
    feeds: Feeds
    arithmetic: list[tuple[Callable[..., Any], list[tuple[int | None, Any]]]]
    make: Callable[[Run], Any]
    changes: list[Callable[[Run], Any]]
    written: list[int]
    pinned: list[int]
    pins: tuple[str, ...]  # the values that those had
    watched: list[Watched] | None  # None if it cannot be used again
    with_arrays: list[Watched]

    def values(self, call: Call) -> list[Any]:
        values = list(call.inputs) if self.arithmetic else call.inputs
        for function, operands in self.arithmetic:
            values.append(function(*[v if slot is None else values[slot] for slot, v in operands]))
        return values


def _size_of(entry: Entry) -> int:
    return entry.executable._held_bytes()


def _data_device(call: Call) -> Device | None:
    return next((value.device for value in call.inputs if type(value) is TensorData), None)


def _static_places(function: Any, static: tuple[str | int, ...]) -> frozenset[str | int]:
    """Both the names and the positions of the static parameters."""
    if not static:
        return frozenset()
    parameters = inspect.signature(function).parameters
    kinds = [parameter.kind.name for parameter in parameters.values()]
    names = list(parameters)[: sum(kind.startswith("POSITIONAL") for kind in kinds)]
    places = set(static)
    for place in static:
        if place in names or place in range(len(names)):
            position = place if isinstance(place, int) else names.index(place)
            places |= {position, names[position]}
        elif place not in parameters and (
            ("VAR_KEYWORD" if isinstance(place, str) else "VAR_POSITIONAL") not in kinds
        ):
            raise ValueError(f"static names {place!r}, but the parameters are {list(parameters)}")
    return frozenset(places)


class Jitted:
    """What `mg.jit` makes of a function. Any thread may call it."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Any,
        device: DeviceLike,
        static: tuple[str | int, ...],
        options: Options | None,
        precision: str | None = None,  # which the first release's pickles lack
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._settings = (None if device is None else str(device), static, options, precision)
        self._precision, self._placement = precision_named(precision), Placement(_STAYING)
        self._static = _static_places(function, static)
        self._entries: Cache[Entry] = Cache(MAX_CACHED_TRACES, _size_of)
        self._lock = threading.RLock()
        self._hits = self._compiles = 0
        self._warned: set[type] = set()
        _ALL.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if THREAD.trace is not None:
            return self.__wrapped__(*args, **kwargs)
        try:
            call = Call(args, kwargs, self._static)
        except TypeError:
            if any(isinstance(leaf, Tensor) for leaf in trees.flatten((args, kwargs))[0]):
                return self.__wrapped__(*args, **kwargs)
            raise
        entry = self._entry(call)
        values = entry.values(call)
        for slot in entry.written:
            target = values[slot]
            if target.readonly if type(target) is TensorData else not target.flags.writeable:
                raise ValueError("assignment destination is read-only")
            for watched in entry.with_arrays:
                _check_apart(target, watched)
        outputs = entry.executable(*entry.feeds.of(values))
        run = Run(values, call.containers, outputs, {})
        for change in entry.changes:
            change(run)
        return entry.make(run)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else Bound(self, instance)

    def _find(self, key: Any, trace: Callable[[], Entry]) -> Entry:
        entry = self._entries.get(key)
        if entry is None or not _holds(entry):
            with self._lock:
                if (newer := self._entries.get(key)) is None or not _holds(newer):
                    return self._keep(key, trace())
                entry = newer
        return entry

    def _entry(self, call: Call) -> Entry:
        """A first trace says what else matters: the values of some floats, and overlaps."""
        key: Any = call.signature
        overlaps, compiles = _NO_OVERLAPS, self._compiles
        entry = self._find(key, lambda: self._trace(call, overlaps))
        while entry.written or entry.pinned:
            found = overlaps | call.overlaps(entry.written)
            pins = tuple(repr(call.inputs[slot]) for slot in entry.pinned)
            if found == overlaps and pins == entry.pins:
                break
            key, overlaps = (key, found, pins), found
            entry = self._find(key, lambda: self._trace(call, overlaps))  # noqa: B023
        self._hits += compiles == self._compiles
        return entry

    def _keep(self, key: Any, entry: Entry) -> Entry:
        self._compiles += 1
        if entry.watched is not None:
            self._entries.put(key, entry)
        if self._compiles >= STEADY_RETRACING > self._hits:
            message = (
                f"{self!r} has been traced {self._compiles} times: for new shapes, static values, "
                "floats that it converts, or variables outside it that change"
            )
            code = getattr(self.__wrapped__, "__code__", None)
            place = (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)
            self._warn_once(RecompileWarning, message, place)
        return entry

    def _warn_once(self, kind: type[Warning], message: str, place: tuple[str, int]) -> None:
        if kind not in self._warned:
            warnings.warn_explicit(message, kind, *place)
            self._warned.add(kind)

    def _run_traced(
        self,
        call: Call,
        overlaps: Overlaps,
        finish: Callable[[Any, Rebuilt], Any],
        floats: DType | None = None,
    ) -> tuple[Trace, Any, Watch]:
        """Runs the function on traced arrays, and then `finish` on its result."""
        classes = {type(c) for c in call.containers if is_plain_class(type(c))}

        def attempt(convert: Callable[[Any], Any]) -> tuple[Trace, Any, Watch]:
            watch = Watch(self.__wrapped__, [call.constants, classes])
            trace = Trace(self._graph(call, floats), len(call.inputs), self._precision, floats)
            outer, finished = THREAD.trace, None
            THREAD.trace, token = trace, PRECISION.set(self._precision)
            try:
                arguments = Rebuilt(call, trace, overlaps)
                with hooked(watch.variables.values()):
                    result = convert(self.__wrapped__)(*arguments.args, **arguments.kwargs)
                watch.finish()
                for container, key in arguments.replaced_parts():
                    watch.check_not_read(container, key)
                finished = finish(result, arguments)
            except Exception:
                if trace.refusal is None:
                    raise
            finally:
                THREAD.trace = outer
                PRECISION.reset(token)
            return trace, finished, watch

        trace, finished, watch = attempt(lambda function: function)
        # Libraries are happier with real ndarrays, so globals are converted only if they must be.
        if trace.refusal and trace.met_ndarray and watch.with_arrays and watch.is_unchanged():
            first = trace.refusal
            trace, finished, watch = attempt(with_traced_globals)
            if trace.refusal is None and watch.lasting is None:
                raise first
        if trace.refusal is not None:
            raise trace.refusal
        return trace, finished, watch

    def _run_with_floats_in_graph(
        self, call: Call, overlaps: Overlaps, finish: Callable[[Any, Rebuilt], Any]
    ) -> tuple[Trace, Any, Watch]:
        """The floats are float32 unless there is float64 without them, so that Metal can run it."""
        kinds = [getattr(value, "dtype", None) for value in call.inputs]
        is_double = any(kind == name for kind in kinds for name in ("float64", "complex128"))
        if self._precision is not NUMPY or not is_double:
            traced = self._run_traced(call, overlaps, finish, float32)
            if not traced[0].graph.doubles or float not in map(type, call.inputs):
                return traced
        return self._run_traced(call, overlaps, finish, float64)

    def _graph(self, call: Call, floats: DType | None) -> TraceGraph:
        named, _, options, _ = self._settings
        device = Device(_data_device(call) if named is None else named)
        graph = TraceGraph(floats is None, floats is None and not has_float64(device))
        graph._placement, graph._preferred_device = self._placement, device
        graph.options = Options() if options is None else options
        return graph

    def _trace(self, call: Call, overlaps: Overlaps) -> Entry:
        if any(type(value) is TensorSpec for value in call.inputs):
            raise TypeError(f"{self!r} needs data; a TensorSpec is for its .compile")
        device = _data_device(call) and Device(self._settings[0] or _data_device(call))

        def finish(result: Any, arguments: Rebuilt) -> Results:
            return Results(result, arguments, device)

        try:
            trace, results, watch = self._run_traced(call, overlaps, finish)
        except FloatsNeeded:
            trace, results, watch = self._run_with_floats_in_graph(call, overlaps, finish)
        for watched in watch.sampled:
            message = (
                f"{self!r} may miss a change to {watched.name}, which is too large to compare at "
                "each call; pass it as an argument, or set .flags.writeable = False on its array"
            )
            self._warn_once(RuntimeWarning, message, watched.place)
        executable, feeds = trace.graph.compiled(results.outputs, self._settings[0])
        arithmetic: list[Any] = [
            (function, [(o.slot, None) if type(o) is Number else (None, o) for o in operands])
            for function, operands in trace.arithmetic
        ]
        pinned = sorted(trace.pinned)
        return Entry(
            executable,
            feeds,
            arithmetic,
            results.make,
            results.changes,
            results.written,
            pinned,
            tuple(repr(call.inputs[slot]) for slot in pinned),
            watch.lasting,
            watch.with_arrays,
        )

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """An `Executable` for arguments like these, of which any array may be a `TensorSpec`.

        It takes the arrays and floats, in order, and gives the result's arrays: one, a list or a
        dict. The function must leave its arguments unchanged. The floats are float32 feeds, unless
        the function computes in float64.
        """

        def finish(result: Any, arguments: Rebuilt) -> tuple[list[Tensor], Any]:
            effects = Results(None, arguments, None)
            if effects.changes:
                raise refusal("a function that changes an argument, for compile", "return a copy")
            leaves, structure = trees.flatten(result)
            targets: Any = [read(array_of(leaf)) for leaf in leaves]
            if isinstance(result, dict) and not any((structure and structure[2]) or ()):
                targets = dict(zip(result, targets, strict=True))
            return arguments.placeholders, targets[0] if structure is None else targets

        call = Call(args, kwargs, self._static)
        trace, (feeds, targets), _ = self._run_with_floats_in_graph(call, _NO_OVERLAPS, finish)
        executable = trace.graph.compile(feeds, targets, device=self._settings[0])
        executable._prepare([(feed.dtype.name, tuple(feed.shape)) for feed in feeds])
        return executable

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Times each step of one run with these arguments, which stay unchanged."""
        call = Call(args, kwargs, self._static)
        entry = self._entry(call)
        return entry.executable.profile(*entry.feeds.of(entry.values(call)))

    def cache_info(self) -> CacheInfo:
        """Calls that found their trace, compiles, and the traces now kept with their bytes."""
        entries = list(self._entries.values())
        nbytes = sum(entry.executable.cache_info().nbytes for entry in entries)
        return CacheInfo(self._hits, self._compiles, len(entries), nbytes)

    def cache_clear(self) -> None:
        """Forgets every trace."""
        self._entries.clear()

    def __reduce__(self) -> tuple[Any, ...] | str:
        return pickling.reduce(self, restore)

    def __dask_tokenize__(self) -> Any:
        return pickling.token(self)

    def __repr__(self) -> str:
        return f"mg.jit({getattr(self, '__qualname__', None) or self.__wrapped__})"


def _check_apart(written: Any, watched: Watched) -> None:
    """The trace took the variable's arrays for constants."""
    if any(may_overlap(written, array) for array in watched.arrays()):
        what = f"a read of {watched.name}, which overlaps an argument that the function changes"
        raise refusal(what, "use the argument instead, or pass both as arguments", watched.place)


def _holds(entry: Entry) -> bool:
    return not entry.watched or all(watched.holds() for watched in entry.watched)


class Bound(Jitted):
    """A jitted method of one object. All objects of the class share the cache."""

    def __init__(self, method: Jitted, instance: Any) -> None:
        self._method, self.__self__ = method, instance

    __wrapped__ = property(lambda self: MethodType(self._method.__wrapped__, self.__self__))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._method(self.__self__, *args, **kwargs)

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """As for a function. The object's arrays become constants."""
        device, static, options, precision = self._method._settings
        shifted = tuple(p - 1 if isinstance(p, int) else p for p in static if p not in (0, "self"))
        function = Jitted(self.__wrapped__, device, shifted, options, precision)
        return function.compile(*args, **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return self._method.profile(self.__self__, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bound, (self._method, self.__self__)

    def __dask_tokenize__(self) -> Any:
        return pickling.token(self._method, self.__self__)


def jitted(
    function: Any,
    device: DeviceLike,
    static: str | int | Iterable[str | int],
    options: Options | None,
    precision: str | None,
) -> Jitted:
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    places = (static,) if isinstance(static, str | int) else tuple(static)
    if is_plain_class(type(function)):
        function = function.__call__
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        shifted = tuple(place + 1 if isinstance(place, int) else place for place in places)
        method = Jitted(function.__func__, device, shifted, options, precision)
        return Bound(method, function.__self__)
    return Jitted(function, device, places, options, precision)


_ALL: weakref.WeakSet[Jitted] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one is gone in a forked child."""
    for function in _ALL:
        function._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


_received: Cache[Jitted] = Cache(
    MAX_RECEIVED_FUNCTIONS, lambda jitted: sum(map(_size_of, jitted._entries.values())), shared=True
)


def restore(data: bytes) -> Jitted:
    """Pickles name this function, so it keeps its name and its arguments."""
    return _received.put(data, _received.get(data) or Jitted(*pickle.loads(data)))
