"""Ends a live run: changes the arguments, and leaves nothing of ours with the user."""

from __future__ import annotations

import sys
import weakref
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..numpy._array import ndarray
from ..numpy._memory import _same_view
from ..numpy._recording import Recording
from ..numpy._storage import finish
from .arguments import Call, Rebuilt
from .capture.leftovers import replace_anywhere, replace_within, stand_for
from .capture.reach import Reach
from .containers import contents, is_plain_class, refill
from .results import Results, Run, kind_of_results


def _follow(copy: Any, original: Any) -> None:
    """For a copy that cannot be replaced, such as the object of a bound method."""
    kind = copy.__class__
    if is_plain_class(kind) and kind.__dictoffset__ and kind is not SimpleNamespace:
        object.__setattr__(copy, "__dict__", vars(original))
    else:
        refill(copy, *contents(original))


def hand_back(
    call: Call,
    recording: Recording,
    reach: Reach,
    arguments: Rebuilt,
    box: list[Any],
    has_effects: bool,
) -> None:
    """`box` holds the result, if there is one. `arguments` is emptied."""
    arrays = [array._resolved() for array in recording.arrays()]
    if recording.open_tape is not None:
        finish(recording.open_tape)
    results = Results(call, arguments, {}, recording.device, True)
    run, gives_ndarrays = (
        Run(call.inputs, call.containers, (), {}),
        kind_of_results(call) is np.ndarray,
    )
    # If the function has raised, its frames may hold arrays that have no values.
    arrays = [a for a in arrays if not a._storage.scopes and (box or not a._storage.fault)]
    results.uses.update(array._storage.base for array in arrays)
    real = {id(array): results.array(array)(run) for array in arrays}
    alive = {id(array): weakref.ref(array) for array in arrays}
    pairs = list(zip(arguments.containers, call.containers, strict=True))
    real |= {id(new): old for new, old in pairs if not isinstance(new, tuple)}
    copies = [new for new, old in pairs if new is not old and not isinstance(new, tuple)]
    on_host = [
        (array._shadow, source)
        for array, source in zip(arguments.inputs, call.inputs, strict=True)
        if type(array) is ndarray and array._is_concrete and type(source) is np.ndarray
    ]

    def substitute(value: Any) -> Any:
        if type(value) is np.ndarray:  # NumPy may have worked on our copy of an argument
            for ours, source in on_host:
                if value.size and np.may_share_memory(value, ours):
                    is_whole = value.__array_interface__ == ours.__array_interface__
                    return source if is_whole else _same_view(value, ours)(source)
        elif type(value) is ndarray and (id(value) not in alive or alive[id(value)]() is not value):
            is_of_a_thread = gives_ndarrays and id(value) not in reach.seen
            return np.array(value)[() if value._is_scalar else ...] if is_of_a_thread else value
        return (
            real.get(id(value), value)
            if type(value) is ndarray or id(value) not in alive
            else value
        )

    replace_within([box, *(items for _, (_, items) in results.changed)], substitute, len(real))
    gives_ndarrays = False  # elsewhere, other arrays of ours are the user's own
    for change in results.changes(lambda item: lambda _: item) if has_effects else ():
        change(run)
    reached = [*reach.mutable.values(), *call.containers]
    reached += [value for value in reach.unknown if type(value) is np.ndarray]
    replace_within([*reach.variables, reached], substitute, len(real))
    for at in range(len(copies)):
        _follow(copies[at], real[id(copies[at])])
    # Whatever is still alive once we have let go of it is held by something else.
    del arrays, results, pairs
    vars(arguments).clear()
    *counts, alone = map(sys.getrefcount, copies := [*copies, object()])
    left = [copy for copy, count in zip(copies, counts, strict=False) if count > alone]
    left += [array for reference in alive.values() if (array := reference()) is not None]
    del copies
    if left:
        replace_anywhere(left, substitute)
    for array in left:
        if type(array) is ndarray and type(real[id(array)]) is not ndarray:
            stand_for(array, real[id(array)])
