"""Runs a compiled program."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .. import _core
from .._base.options import Options, RecompileWarning, settings_of
from .._base.types import DTYPES
from . import feeding
from .device import Device
from .futures import Future
from .queues import CommandBuffer, EventValues, Queue, event_values, native_queue, seconds

# How results are returned: "single", "list", "none", or the keys of a dict.
Structure: TypeAlias = "str | tuple[Any, ...]"

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FORMS: dict[Structure, _core.ResultForm] = {
    "single": _core.ResultForm.SINGLE,
    "list": _core.ResultForm.LIST,
}


class CacheInfo(NamedTuple):
    """Calls that found their plan, compiles, and the plans now kept with their size in bytes."""

    hits: int
    compiles: int
    plans: int
    nbytes: int


class StepTime(NamedTuple):
    """One part of a plan, and how long it took."""

    label: str
    seconds: float


@dataclass(frozen=True)
class Profile:
    """Where one run's time went. `bytes_copied` counts feeds that had to be converted or staged."""

    compile_seconds: float
    bytes_copied: int
    steps: tuple[StepTime, ...]

    @property
    def run_seconds(self) -> float:
        """The steps' total."""
        return sum(step.seconds for step in self.steps)

    def __str__(self) -> str:
        lines = [f"compile: {self.compile_seconds * 1e3:.3f} ms"]
        lines.append(f"copied: {self.bytes_copied} bytes")
        lines += [f"{step.seconds * 1e6:12.1f} us  {step.label}" for step in self.steps]
        return "\n".join([*lines, f"{self.run_seconds * 1e6:12.1f} us  in all"])


class Runnable(_core.Executable):
    """The running half of an `Executable`: a program on a device, which knows of no graph."""

    def __init__(
        self, program: _core.Program, structure: Structure, device: Device, options: Options
    ) -> None:
        self._program = program
        self._structure = structure
        self._device = device
        self._is_on_host = device.kind == "cpu"
        self._settings = settings_of(options)
        form = _FORMS.get(structure, _core.ResultForm.OTHER)
        super().__init__(device._context, program, form, *self._settings)

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._device

    @property
    def options(self) -> Options:
        """A copy of the options that it compiles with."""
        return Options(*self._settings)

    def _call(
        self,
        *feeds: Any,
        out: Any = None,
        queue: Queue | None = None,
        timeout: float | None = None,
    ) -> Any:
        outs = self._outs(out)
        return self._arrange(self._run(feeds, outs, native_queue(queue), seconds(timeout)), outs)

    _call.__qualname__ = "Executable.__call__"  # as errors about its arguments name it
    if TYPE_CHECKING:
        __call__ = _call  # the native class has it, and comes here only with keywords

    def run_async(
        self,
        *feeds: Any,
        out: Any = None,
        queue: Queue | None = None,
        wait_for: EventValues = None,
        signal: EventValues = None,
    ) -> Future:
        """Starts a run, and returns a `concurrent.futures.Future` that can also be awaited.

        The run starts once `wait_for`, an `(event, value)`, is reached. It gives `signal` when it
        ends, even if it fails.
        """
        outs = self._outs(out)
        waits, signals = event_values(wait_for), event_values(signal)
        results, ticket, may_be_endless = self._start(
            feeds, outs, native_queue(queue), waits, signals
        )
        # Whoever waits for the signal takes the results as ready, and may never see the future.
        return Future(ticket, self._arrange(results, outs), may_be_endless or not signals)

    def encode(self, command_buffer: CommandBuffer, *feeds: Any, out: Any = None) -> Any:
        """Records a run. Its results can feed later runs at once, and be read after the commit."""
        buffer = checked_command_buffer(command_buffer)
        outs = self._outs(out)
        with buffer._lock:
            return self._arrange(self._record(buffer._native, feeds, outs), outs)

    def profile(self, *feeds: Any) -> Profile:
        """Times each step of one run with these feeds. No variable changes."""
        self._profile(feeds)  # the first run pays for what is set up lazily
        compile_seconds, copied, steps = self._profile(feeds)
        for index, feed in enumerate(feeds):
            subject, dtype = self._program.describe_feed(index)
            if not feeding.has_dtype(feeding.readable(feed, subject), DTYPES[dtype]):
                copied += self._convert_feed(index, feed).nbytes
        return Profile(compile_seconds, copied, tuple(StepTime(*s) for s in steps))

    def cache_info(self) -> CacheInfo:
        """How often it has compiled, which it does when no plan serves the feeds' shapes."""
        return CacheInfo(*self._cache_info())

    def _plan_bytes(self) -> int:
        return self._cache_info()[3]

    def _outs(self, out: Any) -> list[Any] | None:
        """The caller's arrays in the order of the targets."""
        if out is None:
            return None
        if self._structure == "single":
            given = [out]
        elif isinstance(self._structure, tuple):
            if not isinstance(out, Mapping):
                raise TypeError(f"the targets are a dict, so out must be one: {type(out).__name__}")
            if unknown := [key for key in out if key not in self._structure]:
                raise ValueError(f"out has the keys {unknown}, which the targets lack")
            given = [out.get(key) for key in self._structure]
        elif not isinstance(out, list | tuple):
            raise TypeError(f"the targets are a list, so out must be one: {type(out).__name__}")
        elif len(given := list(out)) != self._program.target_count:
            raise ValueError(f"out has {len(out)} arrays for {self._program.target_count} targets")
        return given

    # The native class calls the rest.

    def _arrange(self, results: Any, given: Sequence[Any] | None = None) -> Any:
        if self._structure == "single":
            return given[0] if given else results
        if given:
            results = [new if own is None else own for new, own in zip(results, given, strict=True)]
        if isinstance(self._structure, tuple):
            return dict(zip(self._structure, results, strict=True))
        return results if self._structure == "list" else None

    def _convert_feed(self, index: int, feed: Any) -> feeding.Operand:
        subject, dtype = self._program.describe_feed(index)
        return feeding.as_feed(feed, DTYPES[dtype], subject)

    def _convert_out(self, out: Any) -> feeding.Operand:
        return feeding.as_out(out)

    def _warn_of_recompiling(self) -> None:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame, level = frame.f_back, level + 1
        message = (
            f"this graph has been compiled {self.cache_info().compiles} times, once for each new "
            "set of feed shapes or sizes, since one of its ops cannot be padded (verbose=True "
            "names it); pad the feeds to a few fixed shapes"
        )
        warnings.warn(message, RecompileWarning, stacklevel=level)

    def __repr__(self) -> str:
        return f"<Executable on {self.device}>"


def checked_command_buffer(command_buffer: CommandBuffer) -> CommandBuffer:
    """The first argument of an `encode`."""
    if not isinstance(command_buffer, CommandBuffer):
        raise TypeError(
            "encode takes a command buffer first, from queue.command_buffer(), "
            f"not {type(command_buffer).__name__}"
        )
    return command_buffer
