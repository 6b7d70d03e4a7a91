"""Watches one run of a jitted function, and decides when it must go on in another way."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.options import HostWarning
from .._runtime.device import Device
from .._runtime.placement import Double, Placement
from .._staging.programs import COUNTS
from ..numpy._dispatch import call
from ..numpy._recording import Event, Policy, Recording, current, refusal, user_line
from .capture.private import Listener
from .capture.reach import Doubt

# The budget of a run, in the time that it takes to record and compile one op.
FREE_OPS = 3000
CUT_COST = 6
COMPILE_COST = 20
# NumPy takes about half of that time for this many elements, so they earn one more op.
ELEMENTS_PER_OP = 20_000
# A run that may yet be one program earns ops sooner, up to a point, except where Metal compiles it.
UNCUT_ELEMENTS_PER_OP = 1500
MOST_UNCUT_OPS = 60_000
# With fewer elements than this for each op, the code is mostly scalar steps.
FEW_ELEMENTS = 64
_STAYING = 'give its arrays dtype=np.float32, or pass precision="float32" to mg.jit'
_SMALL_STEPS = "use whole-array operations or mg.fori_loop, or pass whole=True to mg.jit"


class Way(enum.Enum):
    """How the calls of one signature run."""

    SEALED = "on private copies of all that it reaches, as one program if it can be"
    LIVE = "on lazy arrays, with the real variables and objects"
    HOST = "in NumPy"


class Leave(BaseException):
    """Gives up a sealed run, which has had no effect, for another way."""

    def __init__(self, way: Way, why: Doubt, is_quiet: bool = False) -> None:
        self.way, self.why, self.is_quiet = way, why, is_quiet


class Warner(Placement):
    """Gives a function's one `HostWarning`, for float64 or for anything else."""

    def __init__(self) -> None:
        super().__init__(_STAYING)

    def _instead(self, wanted: Device, is_named: bool, double: Double) -> Device:
        try:
            return super()._instead(wanted, is_named, double)
        except TypeError as error:
            if current().is_explicit:  # NumPy must not take over
                current().refusal = error  # type: ignore[assignment]
            raise

    def warn(self, name: str, why: Doubt) -> None:
        if not self._has_warned:
            file, line = why.place
            message = f"{name} uses the host for {why.what}, at {file}:{line}: {why.advice}"
            warnings.warn_explicit(message, HostWarning, file, line)
            self._has_warned = True


class Supervisor(Policy, Listener):
    """`is_lenient` is for `.compile()`, where globals are constants and effects happen once."""

    recording: Recording

    def __init__(self, way: Way, can_use_numpy: bool, is_lenient: bool = False) -> None:
        self._way, self._can_use_numpy, self._is_lenient = way, can_use_numpy, is_lenient
        self._compiles = COUNTS.compiles
        self._guards: list[Any] = []
        self.on_host: Doubt | None = None  # the first thing that left the device
        self.left: tuple[Way, Doubt, bool] | None = None  # as a `Leave`, which may have been caught

    def is_current(self) -> bool:
        return current() is self.recording

    def leave(self, way: Way, why: Doubt, is_quiet: bool = False) -> None:
        if self.recording.is_whole:
            raise refusal(*why)
        self.left = self.left or (way, why, is_quiet)
        if way is Way.HOST:
            self.recording.go_eager()
        if self._way is Way.SEALED:
            raise Leave(*self.left)

    def check(self) -> None:
        """Raises again what was raised to stop a sealed run, which the function may have caught."""
        if self.recording.refusal is not None:
            raise self.recording.refusal
        if self.left is not None:
            raise Leave(*self.left)

    def stop(self, doubt: Doubt) -> None:
        if not self._is_lenient:
            self.leave(Way.LIVE, doubt)

    def uses_host(self, what: str, advice: str) -> None:
        if self.recording.is_whole:
            raise refusal(what, advice)
        self.on_host = self.on_host or Doubt(what, advice, user_line())

    def needs_numpy(self, what: str, advice: str) -> None:
        if not self._is_lenient:
            self.leave(Way.HOST, Doubt(what, advice, user_line()))

    def may_raise(self, is_bad: Callable[[], Any]) -> None:
        if not self._is_lenient:
            # The index is then out of range, and NumPy makes the call of a program that fails.
            index = call(np.where, (is_bad(), 1, 0), {})
            self._guards.append(call(np.take, (np.zeros(1, np.int32), index), {}))

    def read_guards(self) -> None:
        """A run of several programs raises only for what it reads."""
        while self._guards:
            int(self._guards.pop())

    def before_host_call(self, function: Any, reason: Event) -> None:
        self.on_host = self.on_host or Doubt(reason.what, reason.advice, reason.place)
        self.on_growth()

    def before_cut(self, reason: Event) -> None:
        self.on_growth()

    def on_growth(self) -> None:
        recording = self.recording
        if recording.is_whole or recording.is_eager or not self._can_use_numpy:
            return
        cost = recording.ops + CUT_COST * len(recording.events)
        cost += COMPILE_COST * (COUNTS.compiles - self._compiles)
        budget = FREE_OPS + recording.elements // ELEMENTS_PER_OP
        if self._way is Way.SEALED and not recording.events and recording.device.kind != "metal":
            budget += min(recording.elements // UNCUT_ELEMENTS_PER_OP, MOST_UNCUT_OPS)
        if cost > budget:
            # On the CPU, array work that NumPy does sooner has left no device.
            is_quiet = (
                recording.device.kind == "cpu" and recording.elements > FEW_ELEMENTS * recording.ops
            )
            self.leave(
                Way.HOST,
                Doubt("code that is mostly small steps", _SMALL_STEPS, user_line()),
                is_quiet,
            )
