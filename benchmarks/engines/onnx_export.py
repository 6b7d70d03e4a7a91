"""Writes one of `programs` as an ONNX file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import onnx
from onnx import helper, numpy_helper

from .. import models

_OPSET, _IR_VERSION = 17, 8


def _operator(op: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.ops.node(op, self, other)


@dataclass(frozen=True)
class Value:
    ops: Ops
    name: str

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__ = _operator("Sub")
    __matmul__ = _operator("MatMul")


class Ops:
    def __init__(self, weights: models.Weights) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def _name(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op: str, *operands: Any, **attributes: Any) -> Value:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [*map(self._name, operands)], [name], **attributes))
        return Value(self, name)

    def tanh(self, x: Value) -> Value:
        return self.node("Tanh", x)

    def softmax(self, x: Value) -> Value:
        return self.node("Softmax", x, axis=-1)

    def stack(self, arrays: tuple[Value, ...]) -> Value:
        return self.node("Concat", *(self.node("Unsqueeze", x, [-1]) for x in arrays), axis=-1)

    def from_nchw(self, x: Value) -> Value:
        return x

    def conv(self, x: Value, name: str, stride: int) -> Value:
        kernel, bias = self.weights[f"{name}_weight"], self.weights[f"{name}_bias"]
        pads = [kernel.shape[-1] // 2] * 4
        return self.node("Conv", x, kernel, bias, strides=[stride] * 2, pads=pads)

    def relu(self, x: Value) -> Value:
        return self.node("Relu", x)

    def max_pool(self, x: Value) -> Value:
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def average(self, x: Value) -> Value:
        return self.node("Flatten", self.node("GlobalAveragePool", x))

    def linear(self, x: Value, name: str) -> Value:
        matrix, bias = self.weights[f"{name}_weight"], self.weights[f"{name}_bias"]
        return self.node("Gemm", x, matrix, bias, transB=1)


def export(
    function: Callable[..., Value], arguments: list[Any], weights: models.Weights, path: Path
) -> None:
    """Write the program for float32 arguments of these shapes."""
    ops, describe = Ops(weights), helper.make_tensor_value_info
    inputs = [
        describe(f"input{i}", onnx.TensorProto.FLOAT, x.shape) for i, x in enumerate(arguments)
    ]
    result = function(ops, *(Value(ops, value.name) for value in inputs))
    outputs = [describe(result.name, onnx.TensorProto.FLOAT, None)]
    graph = helper.make_graph(ops.nodes, path.stem, inputs, outputs, ops.constants)
    opsets = [helper.make_opsetid("", _OPSET)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), path)
