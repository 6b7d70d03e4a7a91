"""What a jitted function remembers of one signature: which way it runs, and why."""

from __future__ import annotations

import contextvars
import inspect
import linecache
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._runtime.device import Device
from .arguments import Call
from .capture.known import package_of
from .capture.reach import RAISING, Doubt, Place
from .interpreting import Interpreter
from .replay import Replay
from .supervisor import Leave, Way
from .tracing import Tracer

# A call is raced against NumPy only if it takes this long, and longer than NumPy well might.
RACED_SECONDS = 2e-3
FASTEST_ELEMENT = 1e-10
RACED_CALLS = 4
# NumPy's time as a share of ours: below the first it takes over, and above the second it is out.
WINNING_SHARE = 0.9
HOPELESS_SHARE = 2
# NumPy keeps its settings in a context variable, which is quicker to ask than `np.geterr`.
(_context := contextvars.Context()).run(np.seterr, all="ignore")
(_ERROR_STATE,) = _context


class Race(NamedTuple):
    """On the CPU, the device and NumPy take turns at a few calls."""

    threshold: float
    times: list[float]


class Plan:
    def __init__(
        self, call: Call, device: Device, way: Way = Way.SEALED, why: Doubt | None = None
    ) -> None:
        self._objects = call.objects  # whose ids are in the signature
        self.device, self.way, self.why, self.on_host = device, way, why, why
        self.replay: Replay | None = None
        self.race: Race | None = None
        self.interpreter = Interpreter() if way is Way.SEALED else None
        self.is_new = self.can_use_numpy = self.may_guess = True
        self.programs = self._calls = 0
        self._events: Counter[tuple[bool, Doubt]] = Counter()

    def nbytes(self) -> int:
        return 0 if self.replay is None else self.replay.nbytes()

    def next_way(self, has_effects: bool) -> Way:
        self._calls += 1
        if self.race and len(self.race.times) % 2 and has_effects:
            return Way.HOST
        # What it changed may have been a cache that is now full, so try again, ever more seldom.
        return Way.SEALED if self.way is Way.LIVE and self._calls.bit_count() == 1 else self.way

    def trace(self, tracer: Tracer, is_prepared: bool) -> tuple[Replay, bool, Any]:
        """A guessed size stands only in a replay, where it is checked before anything happens."""
        tracer.may_guess = self.may_guess
        try:
            traced = tracer.trace(is_prepared)
            if traced[1] or not tracer.has_guessed:
                return traced
        except (Exception, Leave):
            if not tracer.has_guessed:
                raise
        self.may_guess = False
        return self.trace(tracer, is_prepared)

    def leave(self, way: Way, why: Doubt, is_quiet: bool) -> None:
        self.way, self.why, self.replay = way, why, None
        self.race = None if way is Way.HOST else self.race
        if way is Way.HOST and not is_quiet:
            self.on_host = why

    def note(self, tracer: Tracer, may_race: bool) -> None:
        """Takes in what a run of the function's Python has shown."""
        self.on_host, self.can_use_numpy = self.on_host or tracer.on_host, tracer.can_use_numpy
        self._events = Counter((event.kind == "host", Doubt(*event[1:])) for event in tracer.events)
        if tracer.left is not None:
            self.leave(*tracer.left)
        elif self.is_new and self.can_use_numpy and self.device.kind == "cpu":
            threshold = max(RACED_SECONDS, FASTEST_ELEMENT * tracer.elements)
            self.race = Race(threshold, []) if may_race else None
        self.is_new = False

    def time(self, seconds: float, place: Place) -> None:
        """Takes in the time of a call that compiled nothing."""
        if (race := self.race) is None:
            return
        race.times.append(seconds)
        ours, numpys = min(race.times[::2]), min(race.times[1::2], default=0.0)
        if (
            ours < race.threshold
            or numpys > HOPELESS_SHARE * ours
            or len(race.times) == RACED_CALLS
        ):
            self.race = None
        if len(race.times) == RACED_CALLS and numpys < WINNING_SHARE * ours:
            what = f"the host took {numpys * 1e3:.1f} ms, and the device {ours * 1e3:.1f} ms"
            self.leave(Way.HOST, Doubt(what, "pass whole=True to keep it there", place), True)

    def text(self, name: str) -> str:
        """The first line says where it runs, and each of the others gives a reason."""
        if self.replay is not None:
            return f"{name} runs as one program on {self.device}, replayed without its Python."
        if self.way is Way.HOST:
            is_interpreted = self.interpreter is not None and self.interpreter.has_paid
            how = "interpreted without Python" if is_interpreted else "in NumPy"
            lines = [f"{name} runs on the host, {how}."]
        else:
            count = f"{self.programs} program{'s' * (self.programs != 1)}"
            lines = [f"{name} runs its Python at every call, with {count} on {self.device}."]
        reasons = [("The reason", self.why, 1)] if self.why else []
        if self.way is not Way.HOST:
            labels = "A program ends", "A call on the host"
            reasons += [(labels[host], why, n) for (host, why), n in self._events.items()]
            if self.on_host and (True, self.on_host) not in self._events:
                reasons.append(("On the host", self.on_host, 1))
        for label, (what, advice, (file, line)), times in reasons:
            lines.append(f"{label}{f', {times} times' * (times > 1)}: {what}, at {file}:{line}")
            lines += [
                f"    {text}"
                for text in (linecache.getline(file, line).strip(), f"Advice: {advice}.")
                if text
            ]
        return "\n".join(lines)


def raises_on_errors() -> bool:
    """Whether the caller has asked NumPy to raise for floating-point errors."""
    return _ERROR_STATE.get(None) is not None and not RAISING.isdisjoint(np.geterr().values())


def only_numpy_runs(call: Call, function: Any, place: Place) -> Doubt | None:
    """Why, if that is plain before the function runs."""
    if raises_on_errors():
        return Doubt("floating-point errors that raise", "call it outside np.errstate", place)
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        return Doubt("a function that goes on after it returns", "jit its steps", place)
    for value, name in call.reachable() if call.objects else ():
        is_array = isinstance(value, np.ndarray) and type(value) is not np.ndarray
        is_array |= type(value) is np.ndarray and value.dtype.names is not None
        is_data = hasattr(type(value), "loc") or package_of(value).startswith("scipy.sparse")
        if name is None and (is_array or is_data):
            kind = "structured array" if type(value) is np.ndarray else type(value).__name__
            return Doubt(f"an argument that is a {kind}", "pass plain arrays of numbers", place)
    return None
