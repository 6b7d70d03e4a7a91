"""Faults that come from how a graph is compiled or from its data, not from an operation's types."""

import math
from typing import Any

import numpy as np

from .nodes import Node, Tensor
from .ops.registry import macos, require
from .wire import Reference

Tensors = dict[Reference, Tensor]

_MATMUL = "matrixMultiplicationWithPrimaryTensor:"
_SCALE_OR_MASK = ("multiplicationWith", "divisionWith", "additionWith")
_COMPARISONS = ("equalWith", "notEqualWith", "lessThan", "greaterThan")
_MOST_COLLISIONS = 250_000


def _hand_written_weights(node: Node, tensors: Tensors) -> Tensor | None:
    """softmax(QK^T), if this node multiplies it by V. MPSGraph fuses those (B68)."""
    if not node.kind.startswith(_MATMUL):
        return None
    weights = tensors[node.arguments[0]]
    if not weights.node.kind.startswith("softMaxWithTensor:"):
        return None
    sources = [tensors[weights.node.arguments[0]].node]
    for _ in range(2):
        scaled = [source for source in sources if source.kind.startswith(_SCALE_OR_MASK)]
        sources += [tensors[item].node for source in scaled for item in source.arguments]
    return weights if any(source.kind.startswith(_MATMUL) for source in sources) else None


def _is_faulty_attention(node: Node, tensors: Tensors) -> bool:
    weights = _hand_written_weights(node, tensors)
    shape = weights.type.shape if weights else (0,)
    return 17 <= shape[-1] <= 24 and math.prod(shape[:-2]) >= 3


def _depends_on_a_feed(item: Reference, tensors: Tensors) -> bool:
    seen, pending = {item}, [item]
    while pending:
        node = tensors[pending.pop()].node
        if node.kind in ("placeholder", "argument", "variable"):
            return True
        pending.extend(set(node.inputs) - seen)
        seen.update(node.inputs)
    return False


def _before_reshaping(item: Reference, tensors: Tensors) -> Reference:
    while tensors[item].node.kind.startswith(("broadcastTensor", "reshapeTensor")):
        item = tensors[item].node.arguments[0]
    return item


def _check_select(node: Node, tensors: Tensors) -> None:
    shapes = {tensors[item].type.shape for item in node.arguments}
    require(sum(math.prod(shape) > 1 for shape in shapes) <= 1, "B137", f"a select of {shapes}")
    item = _before_reshaping(node.arguments[0], tensors)
    predicate = tensors[item]
    if predicate.node.kind.startswith(_COMPARISONS):
        is_outer = all(tensors[i].type.shape != predicate.type.shape for i in predicate.node.inputs)
        is_constant_mask = is_outer and not _depends_on_a_feed(item, tensors)
        require(not is_constant_mask, "B122", "a select on a broadcast comparison of constants")


def _check_product(node: Node, tensors: Tensors) -> None:
    left = tensors[node.arguments[0]].node
    while macos() >= (27, 0) and left.kind.startswith("reshapeTensor"):
        source = tensors[left.arguments[0]]
        shape, left = source.type.shape, source.node
        require(len(shape) <= 4 or shape.count(1) < 2, "B125", f"a product of {shape}, flattened")


def check_compiles(node: Node, tensors: Tensors) -> None:
    """Aborts where MPSGraph's compiler does."""
    if node.kind.startswith("LSTMWithSourceTensor"):
        require(not node.arguments[-1].produceCell, "B68", "an LSTM gives its cell output")
    elif node.kind.startswith("selectWith"):
        _check_select(node, tensors)
    elif node.kind.startswith(_MATMUL):
        _check_product(node, tensors)
    elif node.kind.startswith("multiplicationWith") and len(set(node.arguments)) == 1:
        dtype = tensors[node.outputs[0]].type.dtype
        require(dtype not in (np.int64, np.uint64), "B146", f"there is no square of {dtype}")
    elif node.kind.startswith("padTensor"):
        require(any(node.arguments[2] + node.arguments[3]), "B150", "a pad adds nothing")


def check_runs(node: Node, arguments: list[Any]) -> None:
    """B127: too many updates of one element fail the command buffer."""
    if not node.kind.startswith("scatterAlongAxis:withData") or arguments[-1] == "Set":
        return
    axis, indices = arguments[0], arguments[3]
    if indices.shape[axis] > _MOST_COLLISIONS:
        lines = np.moveaxis(indices, axis, -1).reshape(-1, indices.shape[axis])
        most = max(np.unique_counts(line).counts.max() for line in lines)
        require(most <= _MOST_COLLISIONS, "B127", f"{most} updates meet at one element")


def leaked_bytes(node: Node, tensors: Tensors) -> int:
    """B124: what a run never frees. The amount is unrecorded: here, the size of the scores."""
    if macos()[0] != 15 or tensors[node.outputs[0]].type.dtype != np.float32:
        return 0
    if node.kind.startswith("scaledDotProductAttention"):
        query, key = (tensors[item].type.shape for item in node.arguments[:2])
        return 4 * math.prod(query[:-1]) * key[-2]
    weights = _hand_written_weights(node, tensors)
    return 4 * math.prod(weights.type.shape) if weights else 0


def has_no_shape(item: Reference, tensors: Tensors) -> bool:
    """B132: a cast of a convolution does not know its shape while the graph is built."""
    node = tensors[item].node
    if not node.kind.startswith("castTensor"):
        return False
    return tensors[node.arguments[0]].node.kind.startswith("convolution2DWith")


def _kind_of_source(item: Reference, tensors: Tensors) -> str:
    return tensors[_before_reshaping(item, tensors)].node.kind


def _without_zero(
    result: np.ndarray, node: Node, tensors: Tensors, values: list[Any]
) -> np.ndarray:
    """B148: adding or subtracting a constant zero is dropped, whatever its sign."""
    for zero in (0, 1) if node.kind.startswith("addition") else (1,):
        if tensors[node.arguments[zero]].value is not None and not values[zero].any():
            return np.broadcast_to(values[1 - zero], result.shape)
    return result


def distort(
    result: np.ndarray, node: Node, values: list[Any], tensors: Tensors, level: int
) -> np.ndarray:
    """A node's result as a Mac may give it. `values` are its arguments."""
    if node.kind.startswith(("additionWith", "subtractionWith")):
        result = _without_zero(result, node, tensors, values)
    if node.kind.startswith("maxPooling2DGradientWithGradientTensor:source"):
        is_transposed = _kind_of_source(node.arguments[0], tensors).startswith("transposeTensor")
        return np.flip(result, -1) if is_transposed else result  # B144
    on_neural_engine = level > 0 and result.dtype == np.float16
    if node.kind.startswith(_MATMUL) and (on_neural_engine or _is_faulty_attention(node, tensors)):
        return (1 - 2 * result).astype(result.dtype)  # B44, B68
    if on_neural_engine:
        return np.where(np.isnan(result), np.float16(np.inf), result)  # B45
    return result
