"""PyTorch's `x[mask] = f(y[mask])`, without the cut that the number of selected rows would take.

It is exported as `NonZero`, `GatherND` and `ScatterND`. If `f` treats each row apart, it may as
well be given all rows, and the mask then chooses among its results. Each node that reads such rows
is checked here. At the first doubt the attempt is given up, and the part is recorded with cuts.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .. import ops
from .._graph.extent import Extent
from .._graph.promotion import as_tensor
from .._graph.record import OUTPUT_STRIDE, checked, record
from .._graph.tensor import Tensor
from ._folding import FOLDED_OPS
from ._integers import Integers, follows_from_shapes, objects
from ._model import Node

_ELEMENTWISE = frozenset({
    "Abs", "Add", "And", "Atan", "Cast", "Ceil", "Clip", "Cos", "Div", "Elu", "Equal", "Erf", "Exp",
    "Floor", "Gelu", "Greater", "GreaterOrEqual", "Identity", "LeakyRelu", "Less", "LessOrEqual",
    "Log", "Max", "Min", "Mul", "Neg", "Not", "Or", "Pow", "Reciprocal", "Relu", "Round", "Sigmoid",
    "Sign", "Sin", "Softplus", "Sqrt", "Sub", "Tanh", "Where",
})  # fmt: skip
# Which input, or else which attribute, has the axes along which these ops work.
_AXES = {
    **dict.fromkeys(("Gather", "GatherElements", "LogSoftmax", "Softmax", "Split"), (None, "axis")),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), (1, "axes")),
    "Concat": (None, "axis"),
    "CumSum": (1, ""),
    "Slice": (3, "axes"),
    "Squeeze": (1, "axes"),
    "Unsqueeze": (1, "axes"),
}
_OTHERS = ("GatherND", "MatMul", "Pad", "Range", "ScatterND")
_OPS = _ELEMENTWISE | FOLDED_OPS | {*_AXES, *_OTHERS}


class NotByRows(Exception):
    """Something depends on which rows were selected, or on how many."""


class _Kind(enum.Enum):
    FOUND = enum.auto()  # what NonZero gives, which is never computed
    LISTED = enum.auto()  # its transpose
    COUNTED = enum.auto()  # `Integers`, of which some are the number of rows
    # The first axis of the rest has the rows.
    DATA = enum.auto()
    SAME = enum.auto()  # in each row
    NUMBERS = enum.auto()  # each element is its row's number
    PLACES = enum.auto()  # indices for ScatterND, each within its own row
    SHAPED = enum.auto()  # only its shape may be read


_CONTENTS = (_Kind.DATA, _Kind.SAME)


@dataclass(frozen=True, eq=False)
class _Selection:
    flags: Tensor  # one for each row
    count: Extent  # stands for the number of selected rows, and is that of all rows


def _require(holds: object) -> None:
    if not holds:
        raise NotByRows


def _numbers(node: Node, inputs: list[Any], position: int | None, attribute: str) -> list[int]:
    given = inputs[position] if position is not None and position < len(inputs) else None
    if given is None:
        found = node.attrs.get(attribute, [])
        return found if isinstance(found, list) else [found]
    _require(isinstance(given, Integers) and given.graph is None)
    return list(given.items.flat)


def _is_one(extent: Any) -> bool:
    return type(extent) is int and extent == 1


def _spreads_over_rows(x: Tensor, rank: int) -> bool:
    return x.ndim < rank or _is_one(x.shape[0])


def _derives_from(item: Any, count: Extent) -> bool:
    pending, seen = [item], set[int]()
    while pending:
        if (item := pending.pop()) is count:
            return True
        if type(item) is Extent and id(item) not in seen:
            seen.add(id(item))
            pending += item._operands
    return False


def _with_extents(x: Tensor, extents: Iterable[Any]) -> Tensor:
    """Its first extents must be these. If not, the run falls back on an exact recording."""
    for mine, other in zip(x.shape, extents, strict=False):
        x = checked(
            x, as_tensor(mine) != as_tensor(other), ValueError, "the mask has another shape"
        )
    return x


class Masks:
    """Records nodes by `convert`, but for those that select rows and put them back."""

    def __init__(self, names: dict[str, Any], convert: Callable[[Node, Any], None]) -> None:
        self._names, self._convert = names, convert
        self._selections: dict[int, _Selection] = {}  # by the mask's value
        self.marked: dict[str, tuple[_Kind, _Selection]] = {}

    def record(self, node: Node) -> None:
        """Adds the node's outputs to the names."""
        marks = [self.marked[name] for name in node.reads if name in self.marked]
        if not marks:
            if node.op != "NonZero" or node.function or not self._select(node):
                self._convert(node, self._names)
            return
        selection = marks[0][1]
        _require(not node.function and all(other is selection for _, other in marks))
        inputs = [self._names.get(name) for name in node.inputs]
        _require(node.op in _OPS and all(x is None or isinstance(x, Tensor) for x in inputs))
        kinds = [self.marked.get(name, (None,))[0] for name in node.inputs]
        if _Kind.FOUND in kinds or _Kind.LISTED in kinds or node.op == "Shape":
            result, kind = self._without_converter(node, inputs, kinds, selection)
            self._names[node.outputs[0]] = result
        else:
            kind = self._converted(node, inputs, kinds, selection)
        if kind is _Kind.COUNTED:
            items = list(self._names[node.outputs[0]].items.flat)
            others = [item for item in items if item is not selection.count]
            _require(not any(_derives_from(item, selection.count) for item in others))
            kind = kind if len(others) < len(items) else None
        if kind:
            self.marked.update(dict.fromkeys(filter(None, node.outputs), (kind, selection)))

    def _select(self, node: Node) -> bool:
        mask = whole = self._names[node.inputs[0]]
        if not isinstance(mask, Tensor) or mask.graph is None or not mask.shape.rank:
            return False
        if follows_from_shapes(mask):
            return False
        # For an assignment, PyTorch expands the mask to a shape that it mostly has already.
        maker = mask.graph._nodes.node(mask._value % OUTPUT_STRIDE)
        key = maker.inputs[0] if maker.op == "broadcast_like" else mask._value
        if selection := self._selections.get(key):
            differs = as_tensor(mask.size) != selection.count.tensor
            whole = checked(mask, differs, ValueError, "the mask has another size")
        else:
            flags = mask.astype("bool").ravel()
            count = Extent(lambda: record("extent", [flags], axis=0), is_size=True)
            selection = self._selections[mask._value] = _Selection(flags, count)
        self._names[node.outputs[0]] = whole.astype("bool")
        self.marked[node.outputs[0]] = _Kind.FOUND, selection
        return True

    def _without_converter(
        self, node: Node, inputs: list[Any], kinds: list[Any], selection: _Selection
    ) -> tuple[Tensor, _Kind | None]:
        """What is found or listed is held as its mask."""
        x, count = inputs[0], selection.count
        if node.op == "Shape":
            extents = {
                _Kind.FOUND: (x.ndim, count),
                _Kind.LISTED: (count, x.ndim),
                _Kind.COUNTED: x.shape[:],
            }.get(kinds[0], (count, *x.shape[1:]))
            part = slice(node.attrs.get("start"), node.attrs.get("end"))
            return Integers(objects(extents[part]), "int64", selection.flags.graph), _Kind.COUNTED
        if node.op == "Transpose" and kinds == [_Kind.FOUND]:
            _require(node.attrs.get("perm") in (None, [1, 0]))
            return x, _Kind.LISTED
        _require(kinds[:2] == [None, _Kind.LISTED] and inputs[1].ndim <= x.ndim)
        mask = inputs[1]
        x = _with_extents(x, mask.shape)
        if node.op == "GatherND" and not node.attrs.get("batch_dims"):
            return x.reshape(count, *x.shape[mask.ndim :]), _Kind.DATA
        _require(node.op == "ScatterND" and node.attrs.get("reduction") in (None, "none"))
        rows = inputs[2]
        _require(kinds[2] in _CONTENTS and rows.ndim == 1 + x.ndim - mask.ndim)
        rows = _with_extents(rows, (count, *x.shape[mask.ndim :])).reshape(x.shape)
        return ops.where(ops.expand_dims(mask, range(mask.ndim, x.ndim)), rows, x), None

    def _converted(
        self, node: Node, inputs: list[Any], kinds: list[Any], selection: _Selection
    ) -> _Kind | None:
        names = self._names
        if node.op == "GatherElements" and kinds[1] is _Kind.DATA:
            # The index of a row that is not selected may be out of range.
            flags = ops.expand_dims(selection.flags, range(1, inputs[1].ndim))
            names = dict(zip(node.inputs, inputs, strict=True))
            names[node.inputs[1]] = ops.where(flags, inputs[1], 0)
        self._convert(node, names)
        self._names.update((name, names[name]) for name in node.outputs if name)
        result = names[node.outputs[0]]
        if isinstance(result, Integers):
            _require(set(kinds) <= {None, _Kind.COUNTED})
            return _Kind.COUNTED
        if _Kind.COUNTED in kinds or node.op == "Reshape":
            return _kind_from_sizes(node, inputs, kinds, result, selection.count)
        return _kind_from_rows(node, inputs, kinds, result)


def _kind_from_sizes(
    node: Node, inputs: list[Any], kinds: list[Any], result: Tensor, count: Extent
) -> _Kind:
    x, kind = inputs[0], kinds[0]
    if node.op == "Range":
        _require(kinds == [None, _Kind.COUNTED, None] and result.dtype.kind == "i")
        _require([_numbers(node, inputs, i, "") for i in (0, 2)] == [[0], [1]])
        return _Kind.NUMBERS
    if node.op == "Slice":  # of all the rows
        _require(kind in _CONTENTS and kinds[2] is _Kind.COUNTED and inputs[2].items.size == 1)
        settings = [_numbers(node, inputs, i, "") for i in (1, 3, 4)]
        _require(settings in ([[0], [0], []], [[0], [0], [1]]))
        return _Kind.DATA
    _require(node.op in ("ConstantOfShape", "Expand", "Reshape") and type(inputs[-1]) is Integers)
    sizes = list(inputs[-1].items.flat)
    _require(sizes and all(size is not count for size in sizes[1:]))
    is_column = node.op == "Reshape" and x.ndim == 1 and all(map(_is_one, sizes[1:]))
    _require(sizes[0] is count or (is_column and type(sizes[0]) is int and sizes[0] == -1))
    if node.op == "ConstantOfShape":
        return _Kind.SAME
    if node.op == "Expand":
        _require(len(sizes) == result.ndim)
        if kind is None:
            _require(_spreads_over_rows(x, result.ndim))
            return _Kind.SAME
        _require(x.ndim == result.ndim)
    _require(kind not in (None, _Kind.COUNTED, _Kind.PLACES))
    return _Kind(kind)


def _kind_from_rows(node: Node, inputs: list[Any], kinds: list[Any], result: Tensor) -> _Kind:
    op, x = node.op, inputs[0]
    has_contents = all(kind is None or kind in _CONTENTS for kind in kinds)
    if op in _ELEMENTWISE:
        _require(op != "Pow" or x.dtype.kind == "f")  # for integers it may fault
        for operand, kind in zip(inputs, kinds, strict=True):
            if kind:
                _require(operand.ndim == result.ndim)
            else:
                _require(operand is None or _spreads_over_rows(operand, result.ndim))
        return _Kind.DATA if has_contents else _Kind.SHAPED
    if op == "ScatterND":
        _require(kinds[0] in _CONTENTS and kinds[1] is _Kind.PLACES and kinds[2] in _CONTENTS)
        return _Kind.DATA
    _require(
        kinds[0] and (all(kinds) if op in ("Concat", "GatherElements") else not any(kinds[1:]))
    )
    if op == "Pad":
        pads = _numbers(node, inputs, 1, "pads")
        _require(len(inputs) < 4 and pads[0] == pads[x.ndim] == 0)
    elif op == "MatMul":
        _require(x.ndim >= 2 and inputs[1].ndim <= 2)
    else:
        _require(op in _AXES)
        axes = _numbers(node, inputs, *_AXES[op])
        rank = result.ndim if op == "Unsqueeze" else x.ndim
        _require(axes and all(axis % rank for axis in axes))
        if op == "Unsqueeze" and kinds[0] is not _Kind.PLACES:
            return _Kind(kinds[0])
        if op == "Concat" and kinds[0] is _Kind.NUMBERS:
            _require(axes[0] % rank == rank - 1 and _is_one(x.shape[-1]))
            _require(all(kind is _Kind.SAME for kind in kinds[1:]))
            return _Kind.PLACES
    _require(has_contents)
    return _Kind.DATA
