"""Branches and loops, as in `jax.lax`. Their values may be nested tuples, lists and dicts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.trees import Structure, flatten, flatten_as, unflatten
from .._base.types import DType, int64, widened_by
from .._graph.extent import Extent
from .._graph.promotion import WeakTensor, as_condition, as_tensor, promote, result_type
from .._graph.record import graph_of, loose_tensors, record, record_many
from .._graph.scope import LoopTypes, Scope, entered
from .._graph.tensor import Tensor, TensorLike

if TYPE_CHECKING:
    from .._graph.graph import Graph

__all__ = ["cond", "fori_loop", "while_loop"]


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
    like: Sequence[Tensor],
    name: str | None,
    **attrs: Any,
) -> list[Tensor]:
    """Records a node whose regions run from `parameters` to their results."""

    def add(graph: Graph) -> list[Tensor]:
        first = scope.first_node(graph)
        closed, captures = graph._nodes.close_regions(
            first,
            [graph._adopt(tensor)._value for tensor in parameters],
            [[graph._adopt(tensor)._value for tensor in results] for results in regions.values()],
        )
        captured = [Tensor(graph, value, like[0]._type) for value in captures]
        bodies: dict[str, Any] = dict(zip(regions, closed, strict=True))
        return record_many(op, [*inputs, *captured], name, graph=graph, **bodies, **attrs)

    graph = graph_of([*inputs, *(tensor for results in regions.values() for tensor in results)])
    if graph is not None:
        return add(graph)
    return loose_tensors([tensor._type for tensor in like], lambda graph: add(graph)[0])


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
    results = _record_regions("cond", scope, [predicate], [], regions, regions["then"], name)
    return unflatten(returned, results)


def _loop(
    op: str,
    cond_fun: Callable[[Any], TensorLike],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    name: str | None,
    trips: int | None = None,
) -> Any:
    given, structure = flatten(init_val)
    if not given:
        raise ValueError(f"{op}: the loop must carry at least one value")
    iteration = functools.cache(lambda: _parameter(as_tensor(0, int64)))
    types = LoopTypes.of_next_loop(tuple(_is_weak(leaf) and type(leaf) for leaf in given))

    # A Python number that starts a carry takes on the type that the body gives it.
    while True:
        starts = _as_tensors(given, types.carries)
        carries = [_parameter(start) for start in starts]
        scope, types.count = Scope(iteration, types), 0
        with entered(scope):
            returned = body_fun(unflatten(structure, (carry.copy() for carry in carries)))
            ends = _leaves(op, structure, returned, "the body must return what it is given")
            ends = list(map(_like, ends, carries))
        retyped = [
            i
            for i, (leaf, start, end) in enumerate(zip(given, starts, ends, strict=True))
            if _is_weak(leaf) and start.dtype != end.dtype == result_type(leaf, end)
        ]
        if not retyped:
            break
        for i in retyped:
            types.carries[i] = ends[i].dtype
            given[i] = as_tensor(given[i], ends[i].dtype)

    def holds(values: list[Tensor]) -> Tensor:
        return as_condition(cond_fun(unflatten(structure, (value.copy() for value in values))))

    enters = holds(starts)
    with entered(scope):
        continues = holds(ends)
        if iteration.cache_info().currsize:
            starts.append(as_tensor(0, int64))
            carries.append(iteration())
            ends.append(iteration() + 1)
    body = {"body": [continues, *ends]}
    results = _record_regions(
        "while", scope, [enters, *starts], carries, body, starts, name, trips=trips
    )
    return unflatten(structure, results)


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
    return _loop("while_loop", cond_fun, body_fun, init_val, name)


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
    is_fixed = not any(isinstance(bound, Tensor) for bound in bounds)
    if all(type(bound) is int for bound in bounds) and bounds[1] <= bounds[0]:
        leaves, structure = flatten(init_val)  # the body may not suit these shapes
        return unflatten(structure, [as_tensor(leaf).copy() for leaf in leaves])
    _, result = _loop(
        "fori_loop",
        lambda state: state[0] < end,
        lambda state: (state[0] + 1, body_fun(*state)),
        (first, init_val),
        name,
        bounds[1] - bounds[0] if is_fixed else None,
    )
    return result
