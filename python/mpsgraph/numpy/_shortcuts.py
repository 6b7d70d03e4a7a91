"""What csrc/bindings/shortcuts.cpp needs in order to record the common ops without Python.

It has none of NumPy's rules for functions. It asks `learn` how a call is recorded, and repeats that
for later calls like it. It takes the names here from this module.
"""

from __future__ import annotations

import atexit
import sys
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._base.callers import is_public
from .._graph.scope import OPEN_SCOPES as OPEN_SCOPES
from .._runtime.placement import has_float64
from ._array import leaves_of, map_leaves, ndarray
from ._dispatch import bound_pending_work as bound_pending_work
from ._dispatch import call
from ._layout import Window as Window
from ._layout import overlap
from ._memory import from_tensor, read, weak
from ._order import ALWAYS_IN_C_ORDER
from ._recording import THREAD as THREAD
from ._recording import Recording, current, tensor_type
from ._storage import Storage as Storage
from ._tape import CLOCK as CLOCK
from ._tape import Tape

_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum)
# Their nodes are the same whatever number they are given.
WITH_NUMBERS = {
    *_ARITHMETIC,
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
}
# Like the ufuncs', their nodes are the same for any extents, unless a node names some.
_FOR_ANY_EXTENTS = (np.sum, np.max, np.min, np.where)
_MAX_NODES = 64


class Lesson(NamedTuple):
    """A call's nodes, which begin with a placeholder for each of its arrays."""

    nodes: _core.Graph
    result: int
    dtype: np.dtype[Any]
    is_scalar: bool
    is_general: bool  # whether it holds for other extents, and for another number
    takes_any_order: bool


def _is_general(function: Any, args: Any, kwargs: Any, nodes: list[_core.Node]) -> bool:
    arrays = [arg for arg in args if type(arg) is ndarray]
    if not (isinstance(function, np.ufunc) or function in _FOR_ANY_EXTENTS):
        return False
    if getattr(function, "signature", None) and function is not np.matmul:
        return False  # Python checks its extents
    if any("shape" in node.attrs or "starts" in node.attrs for node in nodes):
        return False
    if any(not array.size for array in arrays) or any(type(a) in (list, tuple) for a in args):
        return False
    if function not in WITH_NUMBERS or len(arrays) == len(args):
        return True
    constants = [node.outputs[0] for node in nodes if node.op == "constant"]
    others = [node.op for node in nodes if node.op not in ("constant", "cast")]
    is_plain = len(constants) == 1 and others == [function.__name__] and not kwargs
    if not is_plain or constants[0][0] not in ("float32", "float64", "int32", "int64", "uint8"):
        return False
    # A comparison in another type than the array's is made exact in a way that suits the number.
    number = next(arg for arg in args if type(arg) is not ndarray)
    is_own_type = np.result_type(arrays[0].dtype, number) == arrays[0].dtype == constants[0][0]
    return function in _ARITHMETIC or bool(is_own_type and not arrays[0]._is_weak)


def learn(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Lesson | None:
    """Records the call on placeholders. None unless all it does is to give one new array."""
    device, kwargs = current().device, kwargs or {}
    if function is np.power and getattr(args[0], "dtype", None) == np.bool_:
        return None  # `**` has types of its own
    if function is np.multiply and any(type(arg) in (list, tuple) for arg in args):
        return None  # `*` may repeat it
    with Recording(device, is_whole=True) as scratch:
        scratch.has_shortcuts, tape = False, scratch.tape

        def as_placeholder(leaf: Any) -> Any:
            if type(leaf) is not ndarray:
                return leaf
            tensor = tape.placeholder(leaf._shape, tensor_type(leaf.dtype))
            if leaf._is_weak:
                return weak(tensor, leaf.dtype)
            return from_tensor(tensor, leaf.dtype, is_scalar=leaf._is_scalar)

        try:
            args, kwargs = map_leaves(as_placeholder, (args, kwargs))
            result = call(function, args, kwargs)
        except Exception:  # the call itself will meet it, or get round it
            return None
    given = [leaf._storage for leaf in leaves_of((args, kwargs)) if type(leaf) is ndarray]
    if type(result) is not ndarray or result._is_weak or result._selection or result._window:
        return None
    storage = result._storage
    if storage in given or storage.tape is not tape or any(s.version for s in given):
        return None
    nodes = [tape._nodes.node(i) for i in range(len(given), len(tape._nodes))]
    if len(nodes) > _MAX_NODES or tape.may_fault or tape.held_bytes > 1024 or tape.feeds:
        return None
    if any(node.sizes for node in nodes) or (tape.doubles and not has_float64(device)):
        return None
    is_general = _is_general(function, args, kwargs, nodes)
    any_order = function in ALWAYS_IN_C_ORDER or result.ndim < 2
    return Lesson(
        tape._nodes, storage.value, result.dtype, result._is_scalar, is_general, any_order
    )


def value_of(array: ndarray, tape: Tape) -> int | None:
    """In a jitted function, the value of an array that C++ cannot read, such as a constant."""
    is_elsewhere = array._storage.tape is not None and array._storage.tape is not tape
    if is_elsewhere or tape._has_prelude or current().open_tape is not tape:
        return None
    if overlap(array._place) > 1:  # Python has better ways than to write such windows out
        return None
    return tape._adopt(read(array))._value


def line_of(frame: FrameType) -> str | None:
    """Its `file:line`, unless the file is ours."""
    file = frame.f_code.co_filename
    line = f"{file}:{frame.f_lineno}".encode(errors="replace").decode()
    return line if is_public(file) is None else None


_core.install_shortcuts(sys.modules[__name__])
atexit.register(_core.install_shortcuts, None)
