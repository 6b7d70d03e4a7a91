"""Sequences of tensors. They exist only while a model is recorded, and cost nothing in a run."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ... import ops
from ..._base.types import float32
from ..._graph.promotion import as_tensor
from ..._graph.tensor import Tensor
from ...ops._compose import sliced
from .._sequence import TensorList
from .._types import dtype_of
from ._call import Call, converts, fixed


def _listed(items: Sequence[Tensor], like: Tensor | TensorList) -> TensorList:
    if other := next((item.dtype for item in items if item.dtype is not like.dtype), None):
        raise ValueError(f"a sequence of {like.dtype} cannot hold {other}")
    return TensorList(tuple(items), like.dtype)


def _place(call: Call, sequence: TensorList, position: Tensor | None, last: int) -> int:
    """The position, which may be `last` at most and is that by default."""
    length = len(sequence.items)
    given = last if position is None else int(call.value(position).item())
    if not -length <= given <= last or last < 0:
        raise IndexError(f"position {given} is out of range for a sequence of {length}")
    return given + length if given < 0 else given


@converts("SequenceEmpty")
def _empty(call: Call) -> TensorList:
    return TensorList((), dtype_of(call["dtype"]) if call["dtype"] else float32)


@converts("SequenceConstruct")
def _construct(call: Call, *items: Tensor) -> TensorList:
    return _listed(items, items[0])


@converts("SequenceLength")
def _length(call: Call, sequence: TensorList) -> Tensor:
    return as_tensor(len(sequence.items), "int64")


@converts("SequenceAt")
def _at(call: Call, sequence: TensorList, position: Tensor) -> Tensor:
    item: Tensor = sequence.items[_place(call, sequence, position, len(sequence.items) - 1)]
    return item


@converts("SequenceInsert")
def _insert(
    call: Call, sequence: TensorList, item: Tensor, position: Tensor | None = None
) -> TensorList:
    items, at = sequence.items, _place(call, sequence, position, len(sequence.items))
    return TensorList(items[:at] + _listed([item], sequence).items + items[at:], sequence.dtype)


@converts("SequenceErase")
def _erase(call: Call, sequence: TensorList, position: Tensor | None = None) -> TensorList:
    items, at = sequence.items, _place(call, sequence, position, len(sequence.items) - 1)
    return TensorList(items[:at] + items[at + 1 :], sequence.dtype)


@converts("SplitToSequence")
def _split(call: Call, x: Tensor, split: Tensor | None = None) -> TensorList:
    axis = call["axis"]
    (extent,) = fixed(x.shape[axis])
    lengths = 1 if split is None else call.value(split).tolist()
    if isinstance(lengths, int):
        if lengths < 1:
            raise ValueError(f"it cannot split into parts of {lengths}")
        bounds: Sequence[int] = range(0, extent + lengths, lengths)
    elif sum(lengths) != extent or min(lengths, default=0) < 0:
        raise ValueError(f"the parts {lengths} do not add up to {extent}")
    else:
        bounds = [0, *itertools.accumulate(lengths)]
    call.reserve(len(bounds))
    parts = [sliced(x, axis, start, stop) for start, stop in itertools.pairwise(bounds)]
    if split is None and not call["keepdims"]:
        parts = [ops.squeeze(part, axis) for part in parts]
    return _listed(parts, x)


@converts("ConcatFromSequence")
def _join(call: Call, sequence: TensorList) -> Tensor:
    return (ops.stack if call["new_axis"] else ops.concatenate)(sequence.items, call["axis"])


@converts("SequenceMap")
def _map(call: Call, first: TensorList, *others: Tensor | TensorList) -> list[TensorList]:
    count = len(first.items)
    columns = [x.items if isinstance(x, TensorList) else [x] * count for x in (first, *others)]
    if any(len(column) != count for column in columns):
        raise ValueError("its sequences differ in length")
    rows = [call.run("body", row, count - i) for i, row in enumerate(zip(*columns, strict=True))]
    if not rows:
        declared = call["body"].output_types
        return [TensorList((), dtype_of(kind.tensor_type.elem_type)) for kind in declared]
    return [_listed(column, column[0]) for column in zip(*rows, strict=True)]
