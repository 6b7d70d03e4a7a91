"""Variables to and from files, as they all are between two runs."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._graph.variable import Variable
from .._runtime import feeding
from . import atomic, files
from .atomic import PathLike

# This much of a file is read once and kept until it is stored. The rest is checked, and read again.
_KEPT_BYTES = 256 << 20
# How long Ctrl-C waits for a save or a load to let go of its file, in seconds.
_PATIENCE = 0.25

Parts = Iterable[NDArray[Any]]
IsWanted = Callable[[], bool]

# A fork waits for this, so that the child has all of a load or none.
_storing = threading.RLock()
os.register_at_fork(
    before=_storing.acquire, after_in_parent=_storing.release, after_in_child=_storing.release
)


def _away_from_signals(work: Callable[[IsWanted], object]) -> None:
    """Does the work on a thread that runs no signal handlers, and waits for it.

    A handler may raise at any moment, and one that saves or trains would wait for ever for the
    variables that its own thread holds. This uses no future, whose lock a handler could keep too.
    """
    is_wanted, ended, raised = True, threading.Lock(), list[BaseException]()

    def run() -> None:
        try:
            work(lambda: is_wanted)
        except BaseException as error:
            if is_wanted:
                raised.append(error)
        ended.release()

    ended.acquire()
    thread = threading.Thread(target=run, name="mpsgraph", daemon=True)
    try:
        if threading.current_thread() is threading.main_thread():
            with contextlib.suppress(RuntimeError):  # Python is exiting, or has no room for it
                thread.start()
        if thread.ident is None:
            run()
        ended.acquire()
    except BaseException:
        is_wanted = False
        ended.acquire(timeout=_PATIENCE)
        raise
    if thread.ident is not None:
        thread.join()
    if raised:
        raise raised.pop()


def with_snapshot(
    variables: Mapping[str, Variable],
    use: Callable[[files.Tensors], object],
    constants: Mapping[str, files.Stored] = {},
) -> None:
    """Calls `use` with their values and the constants. Assignments have to wait meanwhile."""

    def given(is_wanted: IsWanted, held: _core.HeldVariables) -> None:
        def parts(tensor: files.Stored) -> Iterator[NDArray[Any]]:
            for part in tensor.parts():
                if not is_wanted():
                    raise concurrent.futures.CancelledError
                yield part

        tensors = dict(constants) | {
            name: files.Stored.filled_by(v.dtype, tuple(v.shape), functools.partial(held.copy, i))
            for i, (name, v) in enumerate(variables.items())
        }
        use({name: t._replace(parts=functools.partial(parts, t)) for name, t in tensors.items()})

    states = [variable._state for variable in variables.values()]
    _away_from_signals(
        lambda is_wanted: _core.hold_variables(states, False, functools.partial(given, is_wanted))
    )


def _write(values: Iterable[Parts], held: _core.HeldVariables) -> None:
    for index, parts in enumerate(values):
        first = 0
        for part in parts:
            held.copy(index, first, part)
            first += part.size


def fill(variable: Variable, parts: Parts) -> None:
    """Sets a new variable, which nothing else uses yet."""
    _core.hold_variables([variable._state], True, functools.partial(_write, [parts]))


def save(variables: Mapping[str, Variable], path: PathLike) -> None:
    """Writes them to a plain safetensors file."""
    with atomic.writing(path) as file:
        with_snapshot(variables, lambda tensors: files.write(file, tensors))


def _converted(tensor: files.Stored, variable: Variable, subject: str) -> Iterator[NDArray[Any]]:
    dtype, what = variable.dtype, f"variable {variable.name!r}"
    for part in tensor.parts():
        try:
            converted = np.asarray(feeding.cast(part, dtype, what))
            is_narrowed = converted is not part and dtype.kind in "fc"
            for side in (np.real, np.imag)[: is_narrowed * (1 + (dtype.kind == "c"))]:
                if (lost := np.isinf(side(converted)) & np.isfinite(side(part))).any():
                    raise OverflowError(f"{what} is {dtype}, which {part[lost][0]} does not fit")
        except (TypeError, OverflowError) as error:
            raise ValueError(f"{subject} does not suit the graph: {error}") from None
        yield converted


def _checked_values(
    variables: Mapping[str, Variable], reader: files.Reader, strict: bool
) -> dict[Variable, Parts]:
    subject, tensors = reader.subject, reader.tensors
    names = tensors.keys() | reader.unsupported
    missing, extra = sorted(variables.keys() - names), sorted(names - variables.keys())
    if strict and (missing or extra):
        faults = [f"lacks {missing}"] * bool(missing) + [f"also has {extra}"] * bool(extra)
        raise ValueError(
            f"{subject} does not match the graph's variables: it {' and '.join(faults)}; "
            "strict=False loads those that match"
        )
    wanted = {name: variable for name, variable in variables.items() if name in names}
    for name, variable in wanted.items():
        if name not in tensors:
            dtype = reader.unsupported[name]
            raise ValueError(f"{subject}: {name!r} has the unsupported type {dtype}")
        if (shape := tensors[name].shape) != variable.shape:
            raise ValueError(f"{subject} has {name!r} in shape {shape}, not {variable.shape}")
    values: dict[Variable, Parts] = {}
    room = _KEPT_BYTES
    for name, variable in wanted.items():
        parts = functools.partial(_converted, tensors[name], variable, subject)
        if variable.nbytes <= room:
            values[variable], room = list(parts()), room - variable.nbytes
        else:
            collections.deque(parts(), maxlen=0)
            values[variable] = parts()
    return values


def load(variables: Mapping[str, Variable], path: PathLike, strict: bool) -> None:
    """Sets the variables from a file, all of them or none.

    Once it has begun to store the values it goes on to the end, even after Ctrl-C, and whatever
    uses the variables waits for it.
    """

    def work(is_wanted: IsWanted) -> None:
        def write(held: _core.HeldVariables) -> None:
            with _storing:
                if is_wanted():
                    _write(values.values(), held)

        with files.reading(path) as reader:
            values = _checked_values(variables, reader, strict)
            _core.hold_variables([variable._state for variable in values], True, write)

    _away_from_signals(work)
