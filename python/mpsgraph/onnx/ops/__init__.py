"""One converter per ONNX op. An op without one runs as the function that ONNX defines it by."""

from . import (
    contrib_attention,
    contrib_fused,
    contrib_quantized,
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
from ._contrib import SCHEMAS

__all__ = [
    "CONVERTERS",
    "SCHEMAS",
    "Call",
    "contrib_attention",
    "contrib_fused",
    "contrib_quantized",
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
