"""Branches and loops, as in `jax.lax`. Their values may be nested tuples, lists and dicts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.shapes import described
from .._base.trees import Structure, flatten, flatten_as, unflatten
from .._base.types import DType, int64, widened_by
from .._graph.extent import Extent
from .._graph.promotion import WeakTensor, as_condition, as_tensor, promote, result_type
from .._graph.record import graph_of, loose_tensors, record, record_many
from .._graph.scope import LoopTypes, Scope, entered
from .._graph.tensor import NativeType, Tensor, TensorLike
from ._compose import extent_of

if TYPE_CHECKING:
    from .._graph.graph import Graph

__all__ = ["cond", "fori_loop", "scan", "while_loop"]


def _is_weak(value: Any) -> bool:
    """Whether the user has named no type for it."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype in (np.float64, np.complex128)
    return isinstance(value, Extent) or type(value) in (int, float, complex, WeakTensor)


def _as_tensors(leaves: list[Any], dtypes: Mapping[int, DType]) -> list[Tensor]:
    with widened_by(leaves):
        return [as_tensor(leaf, dtypes.get(i)) for i, leaf in enumerate(leaves)]


def _like(value: Any, other: Any) -> Tensor:
    """The value as a tensor; a Python number takes on the other's type."""
    return promote(value, other)[0] if _is_weak(value) else as_tensor(value)


def _leaves(op: str, structure: Structure, tree: Any, rule: str) -> list[Any]:
    try:
        return flatten_as(structure, tree)
    except TypeError as error:
        raise TypeError(f"{op}: {rule}: {error}") from None


def _parameter(like: Tensor) -> Tensor:
    return record("parameter", [], graph=like.graph, dtype=like.dtype, shape=like._type[1])


def _record_regions(
    op: str,
    scope: Scope,
    inputs: Sequence[Tensor],
    parameters: Sequence[Tensor],
    regions: dict[str, list[Tensor]],
    types: Sequence[NativeType],
    name: str | None,
    **attrs: Any,
) -> list[Tensor]:
    """Records a node whose regions run from `parameters` to their results, of these `types`."""

    def add(graph: Graph) -> list[Tensor]:
        first = scope.first_node(graph)
        closed, captures = graph._nodes.close_regions(
            first,
            [graph._adopt(tensor)._value for tensor in parameters],
            [[graph._adopt(tensor)._value for tensor in results] for results in regions.values()],
        )
        captured = [Tensor(graph, value, types[0]) for value in captures]
        bodies: dict[str, Any] = dict(zip(regions, closed, strict=True))
        return record_many(op, [*inputs, *captured], name, graph=graph, **bodies, **attrs)

    sizes = [value.tensor for value in attrs.values() if isinstance(value, Extent)]
    graph = graph_of([*inputs, *sizes, *(t for results in regions.values() for t in results)])
    if graph is not None:
        return add(graph)
    return loose_tensors(types, lambda graph: add(graph)[0])


def cond(
    pred: TensorLike,
    true_fun: Callable[..., Any],
    false_fun: Callable[..., Any],
    *operands: Any,
    name: str | None = None,
) -> Any:
    """`true_fun(*operands)` if the scalar `pred` holds, else `false_fun(*operands)`.

    Both are recorded now, and must return the same shapes and types; only one runs.
    """
    predicate = as_condition(pred)
    leaves, structure = flatten(operands)
    tensors = _as_tensors(leaves, {})
    scope = Scope()
    with entered(scope):
        yes, returned = flatten(true_fun(*unflatten(structure, (t.copy() for t in tensors))))
        other = false_fun(*unflatten(structure, (t.copy() for t in tensors)))
        no = _leaves("cond", returned, other, "both branches must return the same structure")
        regions = {"then": list(map(_like, yes, no)), "else": list(map(_like, no, yes))}
    if not yes:
        return other
    types = [tensor._type for tensor in regions["then"]]
    results = _record_regions("cond", scope, [predicate], [], regions, types, name)
    return unflatten(returned, results)


class _Body:
    """One turn of a loop, recorded on parameters. `step` gives the next carry and an output."""

    def __init__(self, op: str, step: Callable[[Any], tuple[Any, Any]], init: Any) -> None:
        given, self.structure = flatten(init)
        self._iteration = functools.cache(lambda: _parameter(as_tensor(0, int64)))
        types = LoopTypes.of_next_loop(tuple(_is_weak(leaf) and type(leaf) for leaf in given))

        # A Python number that starts a carry takes on the type that the body gives it.
        while True:
            self.starts = _as_tensors(given, types.carries)
            self.carries = [_parameter(start) for start in self.starts]
            self.scope, types.count = Scope(self._iteration, types), 0
            with entered(self.scope):
                returned, output = step(self.tree(self.carries))
                ends = _leaves(
                    op, self.structure, returned, "the body must return what it is given"
                )
                self.ends = list(map(_like, ends, self.carries))
                rows, self.output_structure = flatten(output)
                self.rows = _as_tensors(rows, {})
            retyped = [
                i
                for i, (leaf, start, end) in enumerate(
                    zip(given, self.starts, self.ends, strict=True)
                )
                if _is_weak(leaf) and start.dtype != end.dtype == result_type(leaf, end)
            ]
            if not retyped:
                break
            for i in retyped:
                types.carries[i] = self.ends[i].dtype
                given[i] = as_tensor(given[i], self.ends[i].dtype)

    def tree(self, carries: Sequence[Tensor]) -> Any:
        """The carry as the user's functions take it."""
        return unflatten(self.structure, (carry.copy() for carry in carries))

    def carry_iteration(self) -> None:
        """Adds the number of the turn as a last carry, if a random draw has asked for it."""
        if self._iteration.cache_info().currsize:
            self.starts.append(as_tensor(0, int64))
            self.carries.append(self._iteration())
            with entered(self.scope):
                self.ends.append(self._iteration() + 1)


def _while(
    op: str,
    cond_fun: Callable[[Any], TensorLike],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    name: str | None,
) -> Any:
    if not flatten(init_val)[0]:
        raise ValueError(f"{op}: the loop must carry at least one value")
    body = _Body(op, lambda carry: (body_fun(carry), None), init_val)
    enters = as_condition(cond_fun(body.tree(body.starts)))
    with entered(body.scope):
        continues = as_condition(cond_fun(body.tree(body.ends)))
    body.carry_iteration()
    inputs, regions = [enters, *body.starts], {"body": [continues, *body.ends]}
    types = [start._type for start in body.starts]
    results = _record_regions("while", body.scope, inputs, body.carries, regions, types, name)
    return unflatten(body.structure, results)


def _row_parameter(rows: Tensor) -> Tensor:
    shape = rows._type[1]
    return record("parameter", [], graph=rows.graph, dtype=rows.dtype, shape=shape and shape[1:])


def _counted(
    op: str,
    step: Callable[[Any, list[Tensor]], tuple[Any, Any]],
    init: Any,
    sequences: list[Tensor],
    length: int | Extent,
    reverse: bool,
    name: str | None,
) -> tuple[Any, Any]:
    """The last carry and the stacked outputs. `step` takes a carry and a row of each sequence."""
    rows = [_row_parameter(sequence) for sequence in sequences]
    body = _Body(op, lambda carry: step(carry, [row.copy() for row in rows]), init)
    body.carry_iteration()
    count = len(body.starts)
    types = [start._type for start in body.starts]
    for dtype, shape in (row._type for row in body.rows):
        types.append((dtype, None if shape is None else [described(length), *shape]))
    results = []
    if types:
        inputs, parameters = [*body.starts, *sequences], [*body.carries, *rows]
        regions = {"body": [*body.ends, *body.rows]}
        attrs = {"carries": count, "sliced": len(rows), "length": length, "reverse": reverse}
        results = _record_regions(
            "loop", body.scope, inputs, parameters, regions, types, name, **attrs
        )
    return unflatten(body.structure, results), unflatten(body.output_structure, results[count:])


def while_loop(
    cond_fun: Callable[[Any], TensorLike],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    *,
    name: str | None = None,
) -> Any:
    """`val = body_fun(val)`, from `init_val`, for as long as `cond_fun(val)` holds.

    The value keeps its shapes and types. The loop has no gradient.
    """
    return _while("while_loop", cond_fun, body_fun, init_val, name)


def fori_loop(
    lower: TensorLike,
    upper: TensorLike,
    body_fun: Callable[[Tensor, Any], Any],
    init_val: Any,
    *,
    name: str | None = None,
) -> Any:
    """`val = body_fun(i, val)`, from `init_val`, for `i` in `range(lower, upper)`.

    It has a gradient if the bounds are integers or extents, rather than tensors.
    """
    first, end = promote(lower, upper)
    if first.dtype.kind not in "iu":
        raise TypeError(f"fori_loop: the bounds must be integers, not {first.dtype}")
    bounds: list[Any] = [b if isinstance(b, Extent | Tensor) else int(b) for b in (lower, upper)]  # type: ignore[arg-type]
    if all(type(bound) is int for bound in bounds) and bounds[1] <= bounds[0]:
        leaves, structure = flatten(init_val)  # the body may not suit these shapes
        return unflatten(structure, [as_tensor(leaf).copy() for leaf in leaves])

    def advance(state: tuple[Tensor, Any]) -> tuple[Tensor, Any]:
        return state[0] + 1, body_fun(*state)

    if any(isinstance(bound, Tensor) for bound in bounds):
        return _while("fori_loop", lambda state: state[0] < end, advance, (first, init_val), name)[
            1
        ]
    turns = bounds[1] - bounds[0]
    (_, result), _ = _counted(
        "fori_loop",
        lambda state, _: (advance(state), None),
        (first, init_val),
        [],
        turns,
        False,
        name,
    )
    return result


def _scan_length(sequences: list[Tensor], length: int | Extent | None) -> int | Extent:
    """A known length if there is one. The op's rule holds the sequences to it."""
    if any(sequence.shape.rank == 0 for sequence in sequences):
        raise ValueError("scan: each leaf of xs needs an axis to be scanned over")
    lengths: list[int | Extent] = [extent_of("scan", sequence, 0) for sequence in sequences]
    if length is not None:
        lengths.insert(0, length if isinstance(length, Extent) else operator.index(length))
    if not lengths:
        raise ValueError("scan: needs xs or a length")
    known = [n for n in lengths if not isinstance(n, Extent)]
    if len(set(known)) > 1:
        raise ValueError(f"scan: xs and length must agree on the number of steps, but give {known}")
    if known and known[0] < 0:
        raise ValueError(f"scan: the length cannot be negative, as {known[0]} is")
    return lengths[0] if isinstance(length, Extent) or not known else known[0]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | Extent | None = None,
    reverse: bool = False,
    *,
    name: str | None = None,
) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)`, from `init`, for each row `x` of `xs`. Returns `carry, stack(ys)`.

    The carry keeps its shapes and types. `length` is the number of steps, and is needed if `xs` is
    None. With `reverse` the steps run from the last row to the first, and each `y` keeps its row.
    """
    leaves, structure = flatten(xs)
    sequences = _as_tensors(leaves, {})

    def step(carry: Any, rows: list[Tensor]) -> tuple[Any, Any]:
        returned = f(carry, unflatten(structure, rows))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(f"scan: f must return a pair, (carry, y), not {returned!r}")
        return returned[0], returned[1]

    return _counted(
        "scan", step, init, sequences, _scan_length(sequences, length), bool(reverse), name
    )
