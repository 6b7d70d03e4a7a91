"""The ops of shape arithmetic, on `Integers`. Whatever is unusual is left to the op's converter."""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import ops
from .._graph.extent import Extent
from .._graph.record import graph_of
from .._graph.tensor import Tensor
from ..ops._compose import larger, smaller
from ._integers import MAX_INTEGERS, RANGES, Integers, elements_of, follows_from_shapes, objects
from ._types import dtype_of

if TYPE_CHECKING:
    from ._model import Node

Items = NDArray[Any]


def _numbers(items: Items | None, otherwise: Any = None) -> Any:
    """Raises TypeError for an unknown extent."""
    return otherwise if items is None else [operator.index(item) for item in items.flat]


def _is_size(item: Any) -> bool:
    return bool(item >= 0 if type(item) is int else item.is_size)


def _add(a: Any, b: Any) -> Any:
    return b if type(a) is int and a == 0 else a if type(b) is int and b == 0 else a + b


def _multiply(a: Any, b: Any) -> Any:
    return b if type(a) is int and a == 1 else a if type(b) is int and b == 1 else a * b


def _divide(a: Any, b: Any) -> Any:
    if type(b) is not int or b <= 0:
        raise ValueError
    if _is_size(a):
        return a // b
    return -(-a // b) if type(a) is int else _where(a < 0, -(-a // b), a // b)


def _equal(a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int:
        return int(a == b)
    if a is b:
        return 1
    known, unknown = (a, b) if type(a) is int else (b, a)
    return 0 if type(known) is int and known < 0 and unknown.is_size else unknown == known


def _less(a: Any, b: Any) -> Any:
    if type(b) is int and type(a) is not int and b <= 0 and a.is_size:
        return 0
    return int(a < b) if type(a) is int and type(b) is int else a < b


def _where(condition: Any, a: Any, b: Any) -> Any:
    if type(condition) is int:
        return a if condition else b
    is_size = _is_size(a) and _is_size(b)
    return Extent(lambda c, *both: ops.where(c != 0, *both), condition, a, b, is_size=is_size)


_ARITHMETIC: dict[str, Any] = {
    "Add": np.frompyfunc(_add, 2, 1),
    "Div": np.frompyfunc(_divide, 2, 1),
    "Max": np.frompyfunc(larger, 2, 1),
    "Min": np.frompyfunc(smaller, 2, 1),
    "Mul": np.frompyfunc(_multiply, 2, 1),
    "Sub": np.frompyfunc(operator.sub, 2, 1),
}
_COMPARISONS: dict[str, Any] = {
    "Equal": np.frompyfunc(_equal, 2, 1),
    "Greater": np.frompyfunc(lambda a, b: _less(b, a), 2, 1),
    "Less": np.frompyfunc(_less, 2, 1),
}
_WHERE = np.frompyfunc(_where, 3, 1)


def _slice(node: Node, x: Items, *settings: Items | None) -> Items:
    given = (*settings, None, None, None, None)
    starts, ends, axes, steps = (
        _numbers(items, node.attrs.get(name))
        for items, name in zip(given, ("starts", "ends", "axes", "steps"), strict=False)
    )
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX moves a start from before the first element onto it.
        positions = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        x = x.take(np.array(positions, np.intp), axis)
    return x


def _reshape(node: Node, x: Items, shape: Items) -> Items:
    sizes = _numbers(shape)
    if 0 in sizes or min(sizes, default=0) < -1:
        raise ValueError
    return x.reshape(sizes)


def _expand(node: Node, x: Items, shape: Items) -> Items:
    whole = np.broadcast_shapes(x.shape, tuple(_numbers(shape)))
    if math.prod(whole) > MAX_INTEGERS:
        raise ValueError
    return np.broadcast_to(x, whole)


# Their results have the type of their first input.
_ARRANGEMENTS: dict[str, Any] = {
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "Expand": _expand,
    "Gather": lambda node, x, at: x.take(at.astype(np.intp), node.attrs["axis"]),
    "Identity": lambda node, x: x,
    "Neg": lambda node, x: -x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda node, x, axes=None: x.squeeze(
        tuple(_numbers(axes, node.attrs.get("axes")) or ()) or None
    ),
    "Transpose": lambda node, x: x.transpose(node.attrs.get("perm")),
    "Unsqueeze": lambda node, x, axes=None: np.expand_dims(
        x, _numbers(axes, node.attrs.get("axes"))
    ),
}
_OTHERS = ("Cast", "ConstantOfShape", "Shape", "Where")
FOLDED_OPS = frozenset((*_ARITHMETIC, *_COMPARISONS, *_ARRANGEMENTS, *_OTHERS))


def _shape(node: Node, x: Tensor) -> Integers | None:
    if not isinstance(x, Tensor):
        return None
    extents = list(x.shape[node.attrs.get("start") : node.attrs.get("end")])
    if x.graph is None and x.shape.is_dynamic:
        return None
    return Integers(objects(extents), "int64", x.graph)


def _as_part(x: Any) -> Any:
    """One part of a shape may have come through ops that are not followed here."""
    is_short = type(x) is Tensor and x._type[0] == "int64" and x._type[1] in ([1], [2], [3])
    if is_short and follows_from_shapes(x):
        return Integers(objects(elements_of(x)), "int64", x.graph)
    return x


def _result(node: Node, items: list[Any], dtypes: list[str]) -> tuple[Any, str]:
    """The items and the type of a node's result."""
    op = node.op
    if op == "Cast":
        dtype = dtype_of(node.attrs["to"]).name
        if dtype == "bool" and dtypes[0] != "bool":
            return np.frompyfunc(lambda n: 1 - _equal(n, 0), 1, 1)(items[0]), dtype
        return items[0], dtype
    if op == "ConstantOfShape":
        value = node.attrs["value"]
        return _expand(node, value.items.reshape(()), items[0]), value._type[0]
    if op == "Where" and dtypes[0] == "bool" and dtypes[1] == dtypes[2]:
        return _WHERE(*items), dtypes[1]
    if op in _ARRANGEMENTS and (op != "Concat" or len(set(dtypes)) == 1):
        return _ARRANGEMENTS[op](node, *items), dtypes[0]
    if len(set(dtypes)) > 1 or dtypes[0] == "bool":
        raise ValueError
    if op in _COMPARISONS:
        return _COMPARISONS[op](*items), "bool"
    return functools.reduce(lambda a, b: objects(_ARITHMETIC[op](a, b)), items), dtypes[0]


def folded(node: Node, inputs: list[Any]) -> Integers | None:
    """The result of a node whose op is in `FOLDED_OPS`, or None."""
    try:
        if node.op == "Shape":
            return _shape(node, inputs[0])
        if node.op == "Concat" and any(type(x) is Integers for x in inputs):
            inputs = list(map(_as_part, inputs))
        given = [x for x in inputs if x is not None]
        if any(type(x) is not Integers or x._type[0] not in RANGES for x in given):
            return None
        items = [x if x is None else x.items for x in inputs]
        result, dtype = _result(node, items, [x._type[0] for x in given])
        result = objects(result)
        whole = Integers(result, dtype, graph_of(given))
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        return None
    if result.size > MAX_INTEGERS:
        return None
    if dtype not in RANGES:
        return whole if dtype == "float32" and whole.graph is not None else None
    low, high = RANGES[dtype]
    return whole if all(type(n) is not int or low <= n <= high for n in result.flat) else None
