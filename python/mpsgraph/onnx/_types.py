"""ONNX's element types and tensors as ours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import onnx

from .._base.types import DTYPES, DType, as_dtype

_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}
_ELEMENT_TYPES: dict[int, DType] = {
    getattr(onnx.TensorProto, _NAMES.get(name, name.upper())): dtype
    for name, dtype in DTYPES.items()
}
# Of initializers that are only dequantised.
FOUR_BIT_TYPES = (onnx.TensorProto.INT4, onnx.TensorProto.UINT4)


def type_name(code: int) -> str:
    """As ONNX Runtime writes it, such as "tensor(float)"."""
    if code not in onnx.TensorProto.DataType.values() or not code:
        raise ValueError(f"there is no element type {code}")
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


def is_supported(code: int) -> bool:
    """Whether we have exactly this element type."""
    return code in _ELEMENT_TYPES


def dtype_of(code: int) -> DType:
    """Our type for it, in the precision that is being recorded."""
    if not is_supported(code):
        raise NotImplementedError(f"the type {type_name(code)} is not supported")
    return as_dtype(_ELEMENT_TYPES[code])


def code_of(dtype: DType) -> int:
    """ONNX's number for it."""
    return next(code for code, ours in _ELEMENT_TYPES.items() if ours is dtype)


def is_sequence(value: onnx.ValueInfoProto) -> bool:
    """Whether an input or an output is declared to be one."""
    return bool(value.type.HasField("sequence_type"))


def item_type(value: onnx.ValueInfoProto) -> onnx.TypeProto:
    """Its type, or that of its items if it is a sequence."""
    return value.type.sequence_type.elem_type if is_sequence(value) else value.type


def _octets(tensor: onnx.TensorProto, raw: memoryview | None) -> NDArray[np.uint8]:
    octets = np.frombuffer(tensor.raw_data if raw is None else raw, np.uint8)
    octets = octets if len(octets) else np.array(tensor.int32_data).astype(np.uint8)
    if len(octets) != (math.prod(tensor.dims) + 1) // 2:
        raise ValueError(f"tensor {tensor.name!r} has {len(octets)} bytes for {list(tensor.dims)}")
    return octets


def array_of(tensor: onnx.TensorProto, raw: memoryview | None = None) -> NDArray[Any] | None:
    """The tensor's values, which are `raw` if that is given; None for a type that we lack.

    Those of four bits stay as they are stored, in a vector of bytes.
    """
    if not is_supported(tensor.data_type) and tensor.data_type not in FOUR_BIT_TYPES:
        return None
    if min(tensor.dims, default=0) < 0 or (raw is None and tensor.data_location):
        raise ValueError(f"tensor {tensor.name!r} has a negative extent, or no data")
    if tensor.data_type in FOUR_BIT_TYPES:
        return _octets(tensor, raw)
    if raw is None:
        return onnx.numpy_helper.to_array(tensor)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if len(raw) != math.prod(tensor.dims) * dtype.itemsize:
        raise ValueError(f"tensor {tensor.name!r} has {len(raw)} bytes for {list(tensor.dims)}")
    return np.frombuffer(raw, dtype).reshape(tensor.dims)
