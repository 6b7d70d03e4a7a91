"""One converter per ONNX op. An op without one runs as the function that ONNX defines it by."""

from . import (
    control,
    elementwise,
    indexing,
    layers,
    normalization,
    quantization,
    random,
    recurrent,
    reduction,
    sampling,
    sequences,
    shapes,
    signal,
    windows,
)
from ._call import CONVERTERS, Call

__all__ = [
    "CONVERTERS",
    "Call",
    "control",
    "elementwise",
    "indexing",
    "layers",
    "normalization",
    "quantization",
    "random",
    "recurrent",
    "reduction",
    "sampling",
    "sequences",
    "shapes",
    "signal",
    "windows",
]
