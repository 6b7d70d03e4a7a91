"""Where every NumPy call on an array goes: to our ops if they can make it, or else to the host."""

# mypy: disable-error-code="method-assign"
from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._base.callers import call_site
from .._base.types import PRECISION, nearest, widened_by
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from .._runtime.device import Device, DeviceLike
from .._runtime.placement import Double, Placement, has_float64
from . import (
    _masked,
    _methods,  # noqa: F401  (it completes the array)
    _scipy,
    _sliding,
)
from ._array import concrete, is_symbolic, leaves_of, map_leaves, ndarray
from ._errors import Float64Arises, Overwritten, TraceError, Unsupported
from ._functions import CREATORS, SPECIAL, array, generic
from ._host import eagerly, moved, on_constants, on_host
from ._items import Flat, get_item, set_item
from ._masked_statistics import COMPOSED
from ._memory import data_of, read, uploaded, values
from ._recording import GROWTH, STAYING, Recording, current, refusal
from ._sized import SIZED
from ._storage import cut
from ._table import INHERITED, name_of, named, tensor_function, tensor_ufunc
from ._tape import Tape
from ._ufuncs import METHODS, on_numbers, operate, split_method
from ._values import array_of
from ._views import VIEWS

_AT_LEAST = (np.atleast_1d, np.atleast_2d, np.atleast_3d)
_ITEMS: dict[Any, Callable[..., Any]] = {operator.getitem: get_item, operator.setitem: set_item}
_WITHOUT_SHORTCUT = {*VIEWS, *INHERITED, *_ITEMS, np.asarray, np.result_type, _masked._compacted}
_OURS = _masked._compacted
# They call the user's code, which must not run twice.
_CALL_BACK = (np.apply_along_axis,)
_ON_HOST = "make this call outside the jitted function"


def _view(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _AT_LEAST and len(args) != 1:
        return tuple(call(function, (arg,), {}) for arg in args)
    if not args:
        (_, first), *rest = named(function, args, kwargs).items()
        args, kwargs = (first,), dict(rest)
    a = array_of(args[0])
    options, settings = map_leaves(
        lambda v: (
            v._value("a shape", "shapes must be constants", "size") if type(v) is ndarray else v
        ),
        (args[1:], kwargs),
    )
    if a._is_concrete:
        return on_constants(function, (a, *options), settings)
    return VIEWS[function](a, *options, **settings)


def _record(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in _ITEMS:
        return _ITEMS[function](*args)
    if function is _OURS:
        return function(*args)
    if selections := list(filter(_masked.is_selected, leaves_of((args, kwargs)))):
        try:
            if function in COMPOSED and args and _masked.is_selected(args[0]):
                return COMPOSED[function](*args, **kwargs)
            return _masked.call(function, args, kwargs)
        except _masked.NeedsLength:
            for selection in selections:
                selection._resolved()
    if (result := _sliding.reduced(function, args, kwargs)) is not None:
        return result
    if function in VIEWS:
        return _view(function, args, kwargs)
    if function in INHERITED:
        args = (array_of(args[0]), *args[1:]) if args else args
        return getattr(function, "__wrapped__", function)(*args, **kwargs)
    ufunc, method = split_method(function)
    is_scalar_function = function is np.round or (type(function) is np.ufunc and function.nout == 1)
    if is_scalar_function and not kwargs and (result := on_numbers(function, args)) is not None:
        return result
    if ufunc is not None:
        if method not in METHODS:
            raise Unsupported(name_of(function))
        return METHODS[method](ufunc, *args, **kwargs)
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        (value,) = args
        converted = array(value, function)
        return converted if converted.ndim else converted[()]
    if (
        special := SPECIAL.get(function) or SIZED.get(function) or CREATORS.get(function)
    ) is not None:
        return special(*args, **kwargs)
    return generic(function, *args, **kwargs)


def device_of(leaves: list[Any]) -> Device | None:
    """Where an op on these runs: on a GPU, if one of them is there."""
    found = None
    for leaf in leaves:
        if type(leaf) is ndarray:
            device = leaf._storage.device
        elif isinstance(leaf, Tensor) and type(leaf._graph) is Tape:
            return leaf._graph.device
        else:
            continue
        found = device if found is None or found.kind == "cpu" else found
    return found


def bound_pending_work(recording: Recording) -> None:
    """Cuts if enough has gathered, where the last such cut was if that comes soon."""
    if (tape := recording.open_tape) is None or recording.depth or OPEN_SCOPES.get():
        return
    if recording.ops >= recording.next_report:
        recording.next_report = recording.ops + GROWTH
        if len(recording.made) > recording.most_made:
            recording.most_made = 2 * len(recording.arrays()) + 4 * GROWTH
        recording.policy.on_growth()
    if tape.held_bytes >= recording.max_bytes:
        tape.recount()
    if not recording.is_bounded:
        return
    count = max(len(tape._nodes), len(tape.live))
    if count < recording.max_nodes and (
        tape.held_bytes < recording.max_bytes or recording.is_whole
    ):
        return
    place = user_place()
    is_soon = recording.max_nodes <= count < recording.patience * recording.max_nodes
    if is_soon and recording.cut_place not in (None, place):
        return
    if recording.is_explicit and count < recording.max_nodes and not recording.events:
        return
    advice = "Python's loops are unrolled; use whole-array operations or mg.fori_loop"
    recording.note("limit", f"a function of over {recording.max_nodes} ops", advice)
    recording.cut_place = place
    cut(tape)


def user_place() -> tuple[int, int]:
    """The instruction of the caller's that is running."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("mpsgraph."):
        frame = frame.f_back
    return id(frame.f_code), frame.f_lasti


def _leave_gpu(double: Double, device: Device, is_named: bool) -> Device:
    return Placement(STAYING)._instead(device, is_named, double)


def recorded(step: Callable[[], Any], device: Device | None, is_named: bool = False) -> Any:
    """Records one op on the device, or on the CPU if it turns out to need float64."""
    recording, is_in_body = current(), bool(OPEN_SCOPES.get())
    outer, depth, was_in_op = recording.device, recording.depth, recording.is_in_op
    is_free = not recording.is_explicit and not (depth and (was_in_op or is_in_body))
    token = PRECISION.set(PRECISION.get() if was_in_op else recording.precision)
    try:
        if is_free:
            recording.device = device or Device(None)
        bound_pending_work(recording)
        recording.depth, recording.is_in_op = depth + 1, True
        while True:
            if not was_in_op:
                recording.versions_read.clear()
            try:
                return step()
            except Overwritten:
                continue
            except Float64Arises as arises:
                if not is_free:
                    raise
                recording.device = _leave_gpu(arises.args[0], recording.device, is_named)
    finally:
        recording.depth, recording.is_in_op = depth, was_in_op
        recording.device = outer if depth else recording.device
        PRECISION.reset(token)


def _check_now(recording: Recording, results: Any) -> None:
    if (tape := recording.open_tape) is not None and tape.may_fault:
        recording.note("fault", "an op that may raise", "move it out of the try block")
        tape.may_fault = False
        cut(tape)
        for leaf in leaves_of(results):
            if type(leaf) is ndarray:
                leaf._storage.check_readable()


def _independent(result: Any, operands: list[Any]) -> Any:
    """Outside jit no result stays on the host, and none follows later writes to NumPy's arrays."""
    if type(result) is not ndarray or (storage := result._storage.base).host is None:
        return result
    if storage.is_lent and not any(
        type(o) is ndarray and o._storage.base is storage for o in operands
    ):
        return uploaded(result._shadow.copy("K"), storage.device)
    storage.is_constant = False  # it goes to the device when it is next used
    return result


def is_foreign(leaf: Any) -> bool:
    """Whether it is a tensor of one of the user's graphs."""
    return isinstance(leaf, Tensor) and leaf._graph is not None and type(leaf._graph) is not Tape


def call(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], device: DeviceLike = None
) -> Any:
    """`function(*args, **kwargs)` for a function, ufunc, ufunc method or type of NumPy's.

    `device` is where it runs, if not where its arrays are.
    """
    has_shortcut = device is None and function not in _WITHOUT_SHORTCUT
    if has_shortcut and (found := _core.record_call(function, args, kwargs, None)) is not None:
        return found
    recording = current()
    if type(kwargs.get("like")) is ndarray or "device" in kwargs:
        kwargs = dict(kwargs)
        like, given = kwargs.pop("like", None), kwargs.pop("device", None)
        device = device or given or (like.device if type(like) is ndarray else None)
    if recording.is_eager and not OPEN_SCOPES.get() and not recording.depth:
        return eagerly(function, args, kwargs)
    leaves = leaves_of((args, kwargs))
    if any(map(is_foreign, leaves)):
        return _on_graph(function, args, kwargs)
    for leaf in leaves:
        if type(leaf) is ndarray and leaf._storage.base.host is not None:
            leaf._storage.base.release()
    is_data = is_symbolic(leaves)
    if not is_data and (recording.is_explicit or recording.is_in_op or device_of(leaves)):
        return on_constants(function, args, kwargs)
    is_named = device is not None
    where = Device(device) if is_named else device_of(leaves) or Device(None)
    why = name_of(function), _ON_HOST
    if is_data or function in CREATORS:
        try:
            if (composed := _scipy.implementation(function)) is not None:
                return composed(*args, **kwargs)
            result = recorded(lambda: _record(function, args, kwargs), where, is_named)
        except Unsupported as error:
            why = error.what, error.advice
            if any(leaf._storage.is_bound_to_body for leaf in leaves if type(leaf) is ndarray):
                raise refusal(*why) from None
        except (TraceError, Float64Arises, Warning, MemoryError):
            raise
        except Exception:
            # NumPy either takes the call, or has an error of its own for it.
            if recording.is_whole or OPEN_SCOPES.get() or function in _CALL_BACK:
                raise
        else:
            if not (recording.is_explicit or recording.depth):
                result = map_leaves(lambda leaf: _independent(leaf, leaves), result)
            if recording.checks_at_once and not recording.depth:
                _check_now(recording, (result, args[:1], kwargs.get("out")))
            return result
        recording.note("host", *why, function)
    args, kwargs = map_leaves(lambda v: array_of(v) if isinstance(v, Tensor) else v, (args, kwargs))
    result = on_host(function, args, kwargs, where, *why)
    if not has_float64(where) and not recording.is_explicit and (is_data or is_named):
        for leaf in leaves_of(result):
            if type(leaf) is ndarray and (dtype := nearest(leaf.dtype)).is_double:
                _leave_gpu(Double(dtype, why[0], call_site("")[1]), where, is_named)
                break
    return result


def _on_graph(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    args, kwargs = map_leaves(lambda v: values(v) if type(v) is ndarray else v, (args, kwargs))
    ufunc, method = split_method(function)
    if ufunc is None:
        return tensor_function(function, args, kwargs)
    with widened_by(args):
        return tensor_ufunc(ufunc, method, args, kwargs)


def on_tensors(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The same for a call that NumPy dispatched to a plain Tensor."""
    recording = current()
    if not recording.is_in_op and (recording.is_explicit or device_of(leaves_of((args, kwargs)))):
        return call(function, args, kwargs)
    return _on_graph(function, concrete(args), kwargs)


def _as_tensor(a: ndarray) -> Tensor:
    tensor: Tensor = read(a) if current().depth else recorded(lambda: read(a), a.device)
    return tensor


ndarray._dispatch, ndarray._operate = staticmethod(call), staticmethod(operate)
ndarray.__mpsgraph_tensor__, ndarray._moved = _as_tensor, moved
ndarray._read, ndarray._on_device, ndarray._flat = values, data_of, lambda self: Flat(self)
