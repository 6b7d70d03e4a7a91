"""A jitted function: how each signature runs, and one call."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
import pickle
import threading
import time
import warnings
import weakref
from collections.abc import Iterable
from types import FunctionType, MethodType
from typing import Any

from .._base.cache import Cache
from .._base.options import Options, RecompileWarning
from .._base.shapes import TensorSpec
from .._base.types import NUMPY, precision_named
from .._base.types import precision as in_precision
from .._graph.executable import Executable
from .._runtime.device import DeviceLike
from .._runtime.executable import CacheInfo, Profile
from .._staging.programs import COUNTS
from ..numpy._array import map_leaves
from ..numpy._recording import current, refusal
from . import pickling
from .arguments import Call, HasTensor
from .capture.reach import Doubt, Wrapper
from .compiling import compiled
from .containers import is_plain_class
from .plans import Plan, only_numpy_runs, raises_on_errors
from .replay import Replay
from .results import narrowed_array
from .supervisor import Leave, Warner, Way
from .tracing import THREAD, Settings, Tracer

MAX_RECEIVED_FUNCTIONS = 32
MAX_SIGNATURES = 64
# This many compiles with fewer calls served by the cache earn a RecompileWarning.
STEADY_RETRACING = 32
# After this many more traces in a row for the same shapes, some constant is taken to be changing.
_CHANGING = 2
# What a program raises for bad values.
_FAULTS = (ArithmeticError, LookupError, ValueError)
_NOT_RUN: Any = object()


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


def _place_of(function: Any) -> tuple[str, int]:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)


class Jitted(Wrapper):
    """What `mg.jit` makes of a function. Any thread may call it."""

    def __init__(
        self,
        function: Any,
        device: DeviceLike,
        static: tuple[str | int, ...],
        options: Options | None,
        precision: str | None = None,  # the first release's pickles lack these two
        whole: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        name = None if device is None else str(device)
        self._settings = (name, static, options, precision, whole)
        self._how = Settings(
            function,
            _place_of(function),
            name,
            options or Options(),
            precision_named(precision),
            Warner(),
        )
        self._static, self._is_whole = _static_places(function, static), whole
        self._may_race = not whole and precision is None
        self._plans: Cache[Plan] = Cache(MAX_SIGNATURES, Plan.nbytes)
        self._lock = threading.RLock()
        self._executables: weakref.WeakSet[Any] = weakref.WeakSet()
        self._hits = self._compiles = 0
        self._last_traced: tuple[Any, int] = None, 0  # its shapes, and how often in a row
        self._has_warned = False
        _ALL.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current().is_explicit:
            private = THREAD.private
            return (private.callee(self) if private else self.__wrapped__)(*args, **kwargs)
        try:
            call = Call(args, kwargs, self._static)
        except HasTensor:
            return self.__wrapped__(*args, **kwargs)
        except RecursionError:
            why = Doubt("an argument that is nested deeply", "pass its arrays", self._how.place)
            if self._is_whole:
                raise refusal(*why) from None
            self._how.warner.warn(repr(self), why)
            return self.__wrapped__(*args, **kwargs)
        plan = self._plans.get(call.signature)
        if plan is not None and plan.race is None and not raises_on_errors():
            replay = plan.replay
            if replay is not None and replay.suits(call):
                self._hits += 1
                self._last_traced = None, 0
                return self._replay(call, plan, replay, None)
            if plan.way is Way.HOST and plan.interpreter and plan.interpreter.has_paid:
                self._hits += 1
                return self._in_numpy(call, plan)
        return self._call(call, True)[0]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else Bound(self, instance)

    def _plan(self, call: Call, tracer: Tracer) -> Plan:
        why = only_numpy_runs(call, self._how.function, self._how.place)
        if why is not None and not tracer.reach(is_brief=True).uses_ops:
            if self._is_whole:
                raise refusal(*why)
            return Plan(call, tracer.device, Way.HOST, why)
        if (plan := self._plans.get(call.signature)) is None:
            with self._lock:
                plan = self._plans.get(call.signature) or Plan(call, tracer.device)
                self._plans.put(call.signature, plan)
        return plan

    def _call(self, call: Call, has_effects: bool) -> tuple[Any, Plan]:
        """Any call but a plain replay. Without effects, it is one that `explain` makes."""
        if any(type(value) is TensorSpec for value in call.inputs):
            raise TypeError(f"{self!r} needs data; a TensorSpec is for its .compile")
        tracer, compiles = Tracer(self._how, call, self._is_whole), self._compiles
        plan = self._plan(call, tracer)
        tracer.can_use_numpy &= plan.can_use_numpy
        way, is_timed = plan.next_way(has_effects), has_effects and plan.race is not None
        result, counts = _NOT_RUN, (COUNTS.compiles, COUNTS.runs)
        start, used = time.perf_counter(), time.process_time()
        if way is Way.SEALED:
            result, way = self._sealed(call, plan, tracer, has_effects), plan.way
        if result is _NOT_RUN and way is Way.HOST and tracer.can_use_numpy:
            result = self._in_numpy(call, plan) if has_effects else None
        elif result is _NOT_RUN:
            try:
                result = tracer.live(has_effects, way is Way.HOST)
                plan.note(tracer, self._may_race)
            except Leave as leave:
                plan.leave(way := leave.way, leave.why, leave.is_quiet)
            if result is _NOT_RUN:
                result = self._in_numpy(call, plan) if has_effects else None
        if plan.replay is None and way is not Way.HOST:
            self._compiles += COUNTS.compiles - counts[0]
            plan.programs = COUNTS.runs - counts[1]
        self._hits += compiles == self._compiles
        if is_timed and compiles == self._compiles:
            # On a busy machine, the processor's time is the better measure.
            seconds = min(time.perf_counter() - start, time.process_time() - used)
            plan.time(seconds, self._how.place)
        self._warn(plan)
        return result, plan

    def _sealed(self, call: Call, plan: Plan, tracer: Tracer, has_effects: bool) -> Any:
        """The result, or `_NOT_RUN` if the function has had no effect and must run otherwise."""
        # Threads wait for each other's first trace, but not for runs that cannot be replayed.
        with self._lock if plan.is_new or plan.replay else contextlib.nullcontext():
            replay, outputs = plan.replay, None
            if replay is None or not replay.suits(call):
                try:
                    replay, outputs = self._trace(call, plan, tracer)
                except Leave as leave:
                    plan.can_use_numpy = tracer.can_use_numpy
                    plan.leave(leave.way, leave.why, leave.is_quiet)
                    return _NOT_RUN
                except (Warning, MemoryError):
                    raise
                except Exception as error:
                    if self._is_whole or tracer.is_refused:
                        raise
                    replay, what = None, f"a step that failed on the device ({error})"
        if replay is not None:
            return self._replay(call, plan, replay, outputs) if has_effects else None
        if not (tracer.can_use_numpy and has_effects):
            return _NOT_RUN
        result = self._in_numpy(call)  # which raises too, unless the failure was ours
        plan.leave(Way.HOST, Doubt(what, "write it in another way", self._how.place), False)
        return result

    def _trace(self, call: Call, plan: Plan, tracer: Tracer) -> tuple[Replay, Any]:
        shapes = [getattr(value, "shape", None) for value in call.inputs]
        repeats = self._last_traced[1] + 1 if shapes == self._last_traced[0] else 0
        self._last_traced, compiles = (shapes, repeats), COUNTS.compiles
        # Where a constant changes at every call, the cache feeds it to one plan.
        replay, is_kept, outputs = plan.trace(tracer, is_prepared=repeats < _CHANGING)
        plan.way, plan.why, plan.replay = Way.SEALED, None, replay if is_kept else None
        plan.note(tracer, self._may_race)
        if is_kept:
            found = replay.compiled() if outputs is None else None
            if found is None:
                self._compiles += COUNTS.compiles - compiles if replay.targets else 1
            elif (executable := found[0].executable) not in self._executables:
                self._executables.add(executable)
                self._compiles += 1
            plan.device = replay.device
            self._plans.put(call.signature, plan)
        return replay, outputs

    def _replay(self, call: Call, plan: Plan, replay: Replay, outputs: Any) -> Any:
        try:
            values = replay.values(call)
            outputs = replay.run(values) if outputs is None else outputs
        except _FAULTS as error:
            if replay.has_guessed:
                plan.may_guess, plan.replay = False, None
                return self._call(call, True)[0]
            if self._is_whole and not plan.can_use_numpy:
                raise
            what = f"data that the program cannot take ({error})"
        else:
            return replay.finish(call, values, outputs)
        # These raise too, and leave the arguments as they are at that point of the function.
        if not plan.can_use_numpy:
            return Tracer(self._how, call, is_whole=False).live()
        result = self._in_numpy(call)
        self._how.warner.warn(repr(self), Doubt(what, "test for it first", self._how.place))
        return result

    def _in_numpy(self, call: Call, plan: Plan | None = None) -> Any:
        """With a plan, its interpreter may take the small steps."""
        function, interpreter = self.__wrapped__, plan and plan.interpreter
        if interpreter and interpreter.suits(
            function, call, lambda: Tracer(self._how, call, False).reach(is_brief=False)
        ):
            result = interpreter.run(function, call)
        else:
            result = function(*call.args, **call.kwargs)
        if self._how.precision is NUMPY:
            return result
        with in_precision(self._how.precision):
            return map_leaves(narrowed_array, result)

    def _warn(self, plan: Plan) -> None:
        if plan.on_host is not None:
            self._how.warner.warn(repr(self), plan.on_host)
        if self._compiles >= STEADY_RETRACING > self._hits and plan.replay and not self._has_warned:
            message = (
                f"{self!r} has been compiled {self._compiles} times: for new shapes, "
                "static values, or variables outside it that change"
            )
            warnings.warn_explicit(message, RecompileWarning, *self._how.place)
            self._has_warned = True

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What runs where for these arguments, in how many programs, and why.

        The function may run for this, but the arguments' arrays stay unchanged.
        """
        return self._call(Call(args, kwargs, self._static), False)[1].text(repr(self))

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """An `Executable` for arguments like these, of which any array may be a `TensorSpec`.

        It takes the arrays and floats, in order, and gives the result's arrays: one, a list or a
        dict. The function must be one program, and leave its arguments unchanged. The floats are
        float32 feeds, unless the function computes in float64.
        """
        return compiled(self._how, Call(args, kwargs, self._static))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Times each step of one run with these arguments, which stay unchanged.

        The function must be one program.
        """
        call = Call(args, kwargs, self._static)
        replay = Tracer(self._how, call, is_whole=True, is_lenient=True).trace()[0]
        if (profile := replay.run(replay.values(call), is_profiled=True)) is None:
            raise ValueError(f"{self!r} computes nothing on a device")
        return profile  # type: ignore[no-any-return]

    def cache_info(self) -> CacheInfo:
        """Calls that compiled nothing, compiles, and the signatures now kept with their bytes."""
        plans = self._plans.values()
        return CacheInfo(self._hits, self._compiles, len(plans), sum(map(Plan.nbytes, plans)))

    def cache_clear(self) -> None:
        """Forgets every trace, and how each signature runs."""
        self._plans.clear()
        self._executables.clear()
        self._last_traced = None, 0

    def __reduce__(self) -> tuple[Any, ...] | str:
        return pickling.reduce(self, restore)

    def __copy__(self, memo: Any = None) -> Any:
        return self  # as a function does, which thus keeps its globals

    __deepcopy__ = __copy__

    def __dask_tokenize__(self) -> Any:
        return pickling.token(self)

    def __repr__(self) -> str:
        return f"mg.jit({getattr(self, '__qualname__', None) or self.__wrapped__})"


class Bound(Jitted):
    """A jitted method of one object. All objects of the class share the cache."""

    def __init__(self, method: Jitted, instance: Any) -> None:
        self._method, self.__self__, self.__doc__ = method, instance, method.__doc__

    __wrapped__ = property(lambda self: MethodType(self._method.__wrapped__, self.__self__))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._method(self.__self__, *args, **kwargs)

    def compile(self, /, *args: Any, **kwargs: Any) -> Executable:
        """As for a function. The object's arrays become constants."""
        device, static, options, precision, whole = self._method._settings
        shifted = tuple(p - 1 if isinstance(p, int) else p for p in static if p not in (0, "self"))
        function = Jitted(self.__wrapped__, device, shifted, options, precision, whole)
        return function.compile(*args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        return self._method.explain(self.__self__, *args, **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return self._method.profile(self.__self__, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._method, self.__self__)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return type(self)(self._method, copy.deepcopy(self.__self__, memo))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and self.__wrapped__ == other.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __dask_tokenize__(self) -> Any:
        return pickling.token(self._method, self.__self__)


class CallableObject(Bound):
    """A jitted object, which follows whatever `__call__` its class has now."""

    @property
    def _method(self) -> Jitted:
        method: Jitted = vars(self)["_method"]
        if (present := type(self.__self__).__call__) is not method.__wrapped__:
            method = vars(self)["_method"] = Jitted(present, *method._settings)
        return method

    @_method.setter
    def _method(self, method: Jitted) -> None:
        vars(self)["_method"] = method


def jitted(
    function: Any,
    device: DeviceLike,
    static: str | int | Iterable[str | int],
    options: Options | None,
    precision: str | None,
    whole: bool,
) -> Jitted:
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    places = (static,) if isinstance(static, str | int) else tuple(static)
    if is_object := is_plain_class(function.__class__):
        function = function.__call__
    if isinstance(function, MethodType) and isinstance(function.__func__, FunctionType):
        shifted = tuple(place + 1 if isinstance(place, int) else place for place in places)
        method = Jitted(function.__func__, device, shifted, options, precision, whole)
        follows = is_object and type(function.__self__).__call__ is function.__func__
        return (CallableObject if follows else Bound)(method, function.__self__)
    return Jitted(function, device, places, options, precision, whole)


_ALL: weakref.WeakSet[Jitted] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held one is gone in a forked child."""
    for function in _ALL:
        function._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


_received: Cache[Jitted] = Cache(
    MAX_RECEIVED_FUNCTIONS, lambda jitted: jitted.cache_info().nbytes, shared=True
)


def restore(data: bytes) -> Jitted:
    """Pickles name this function, so it keeps its name and its arguments."""
    known = _received.get(data)
    # Only one that has run, and never on its real variables, has shown that it keeps no state.
    if known is None or {plan.way for plan in known._plans.values()} != {Way.SEALED}:
        known = Jitted(*pickle.loads(data))
    return _received.put(data, known)
