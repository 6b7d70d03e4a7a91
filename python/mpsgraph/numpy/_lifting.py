"""Lets mg's ops, branches, loops and gradients take arrays, and give arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import ops
from .._base.types import GRAPH, NUMPY, precision
from .._graph.tensor import Tensor
from ..ops import _widening
from . import _layout
from ._array import leaves_of, map_leaves, ndarray
from ._dispatch import device_of, is_foreign, recorded, user_place
from ._errors import FloatsNeeded, Unsupported
from ._memory import from_tensor, read, values
from ._recording import current, refusal
from ._storage import Derived, Storage
from ._tape import Tape
from ._values import array_of, for_op

# How many times the usual limit may be pending while a thread takes gradients.
_PATIENCE = 64


def _outward(leaf: Any) -> Any:
    return from_tensor(leaf, is_scalar=True) if isinstance(leaf, Tensor) else leaf


def _called_back(callback: Callable[..., Any], *operands: Any) -> Any:
    recording = current()
    with precision(recording.precision):
        arrays = map_leaves(_outward, operands)
        try:
            recording.is_in_op = False
            result = callback(*arrays)
        finally:
            recording.is_in_op = True
        return map_leaves(_for_control, result)


def _for_control(leaf: Any) -> Any:
    if callable(leaf):
        return functools.partial(_called_back, leaf)
    is_array = isinstance(leaf := for_op(leaf), np.ndarray | np.inexact) and leaf.dtype.kind in "fc"
    return current().constant(np.asarray(leaf)) if is_array else leaf  # it keeps its float64


def _check_uncut(loss: Tensor, storages: list[Storage], sources: list[Tensor]) -> None:
    """Raises if the loss may depend on a source through a value that has left the graph."""
    tape = current().tape
    needed = tape.split([tape._adopt(loss)._value])[0]
    for storage, source in zip(storages, sources, strict=True):
        stamps = [tape.stamps.get(value, 0) for value in needed if value != source._value]
        is_lost = source._value in tape.feeds and source._value not in needed
        if storage.first_use < max(stamps, default=0) or (
            is_lost and storage.first_use < tape.began
        ):
            raise refusal(
                "mg.gradients of a value that was computed, in part, before the call",
                "read no value, and make no call on the host, between the first use of an array "
                "and the gradient by it; for a long computation, use mg.jit",
            )


def _through(storage: Storage, gradient: Tensor) -> Tensor:
    if not isinstance(storage, Derived):
        return gradient
    if storage.like is None or storage.get is None:
        raise refusal("mg.gradients by a view of another type", "copy it before it is used")
    return storage.get(_through(storage.parent, gradient))


def _gradients(loss: Any, tensors: Iterable[Any], *, name: str | None = None) -> list[Any]:
    """A view's gradient is its part of the gradient by its storage."""
    recording = current()
    arrays = [array_of(a) for a in ([tensors] if type(tensors) is ndarray else tensors)]
    if any(a._is_concrete for a in arrays):
        raise refusal("mg.gradients by a constant", "pass that array as an argument")
    if any(a._number or recording.tape.is_bypassed(read(a)) for a in arrays):
        raise refusal("mg.gradients by a float", "pass a NumPy scalar", kind=FloatsNeeded)
    storages = [a._storage.base for a in arrays]
    total, sources = read(array_of(loss)), [storage.tensor() for storage in storages]
    if not recording.is_explicit:
        recording.cut_place, recording.patience = user_place(), _PATIENCE
    if not any(storage.scopes for storage in storages) and not array_of(loss)._storage.scopes:
        _check_uncut(total, storages, sources)
    found = ops.gradients(total, sources, name=name)
    parts = [_through(a._storage, gradient) for a, gradient in zip(arrays, found, strict=True)]
    return [
        p if a._window is None else _layout.get(p, a._window)
        for a, p in zip(arrays, parts, strict=True)
    ]


def _lifted(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """An op has the types that it has in a Graph. Gives NotImplemented if it meets no array."""
    recording = current()
    if recording.is_in_op:
        return NotImplemented
    leaves = leaves_of((args, kwargs))
    has_arrays, is_control = ndarray in map(type, leaves), op.__module__.endswith(".control")
    if any(map(is_foreign, leaves)):
        if not has_arrays:
            return NotImplemented
        args, kwargs = map_leaves(lambda v: values(v) if type(v) is ndarray else v, (args, kwargs))
        return op(*args, **kwargs)
    if not has_arrays and not is_control and device_of(leaves):
        return NotImplemented  # it was given the tensors of arrays
    if not (has_arrays or recording.is_explicit or recording.depth):
        if not is_control:
            return NotImplemented
        # Its functions may use arrays of their own accord.
        results = op.__wrapped__(*args, **kwargs)  # type: ignore[attr-defined]
        if not any(type(getattr(leaf, "_graph", None)) is Tape for leaf in leaves_of(results)):
            return results
        return recorded(lambda: map_leaves(_outward, results), device_of(leaves_of(results)))

    def step() -> Any:
        inward = _for_control if is_control else for_op
        if op is ops.gradients:
            return map_leaves(_outward, _gradients(*args, **kwargs))
        given, options = map_leaves(inward, (args, kwargs))
        with precision(GRAPH if recording.precision is NUMPY else recording.precision):
            results = op(*given, **options)
        return map_leaves(_outward, results)

    try:
        return recorded(step, device_of(leaves))
    except Unsupported as error:
        raise refusal(error.what, error.advice) from None


_widening.lift = _lifted
