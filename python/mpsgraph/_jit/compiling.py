"""Makes an `Executable` of a jitted function."""

from __future__ import annotations

from types import CellType
from typing import Any

import numpy as np

from .._base import trees
from .._graph.executable import Executable
from ..numpy._array import ndarray
from ..numpy._recording import refusal
from ..numpy._values import array_of
from .arguments import Call
from .capture.leftovers import replace_within
from .containers import contents, is_container, refill
from .plans import only_numpy_runs
from .results import Results
from .tracing import Settings, Traced, Tracer, is_written


def _commit(traced: Traced, settings: Settings) -> None:
    """Gives the function's changes to globals their one effect."""
    originals = traced.sealed.originals()

    def substitute(value: Any) -> Any:
        if type(value) is ndarray and not value._is_concrete:
            raise refusal("storing data in a global", "return it as a result", settings.place)
        return originals.get(id(value), value._shadow if type(value) is ndarray else value)

    for old, new in traced.outside:
        if is_written(old, new):
            substitute(new)
            old[...] = getattr(new, "_shadow", new)
    for module, stored in traced.sealed.stored_globals():
        replace_within([stored], substitute, 0)
        module.update(stored)
    replace_within([v for v in traced.reach.variables if type(v) is CellType], substitute, 0)
    for old, new in traced.sealed.changed():
        keys, items = contents(new)
        replace_within([items], substitute, 0)
        if is_container(type(old)):
            refill(old, keys, items)


def compiled(settings: Settings, call: Call) -> Executable:
    with np.errstate(all="ignore"):  # an executable has no floating-point errors
        why = only_numpy_runs(call, settings.function, settings.place)
    if why is not None:
        raise refusal(*why)
    tracer = Tracer(settings, call, is_whole=True, is_lenient=True)

    def conclude(traced: Traced) -> tuple[Any, ...]:
        recording, result = traced.supervisor.recording, traced.result
        effects = Results(call, traced.arguments, {}, tracer.device, False)
        if effects.written or effects.changed:
            what = "a function that changes an argument, for compile"
            raise refusal(what, "return a changed copy instead", settings.place)
        leaves, structure = trees.flatten(result)
        targets: Any = [array_of(leaf).__mpsgraph_tensor__() for leaf in leaves]
        if isinstance(result, dict) and not any((structure and structure[2]) or ()):
            targets = dict(zip(result, targets, strict=True))
        _commit(traced, settings)
        return recording.tape, recording.placeholders, targets[0] if structure is None else targets

    tape, feeds, targets = tracer.sealed(conclude, floats_in_graph=True)
    tape.feeds.clear()
    executable: Executable = tape.compile(feeds, targets, device=settings.device)
    executable._prepare([(feed.dtype.name, tuple(feed.shape)) for feed in feeds])
    return executable
