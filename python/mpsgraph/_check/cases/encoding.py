"""Embeddings, one-hot rows and quantisation."""

import numpy as np

import mpsgraph as mg

from . import EDGE_SHAPES, case, sample
from .losses import CLASS_WEIGHTS, LABELS, LOGITS, A
from .torch_functional import ANY_RANK, like_torch, refuses

like_torch("embedding", sample((2, 6), "int64", 0, 5), LOGITS, check=ANY_RANK)
like_torch("embedding", LABELS.astype("int32"), LOGITS, padding_idx=-4)
for shape in EDGE_SHAPES:
    like_torch("one_hot", sample(shape, "int64", 0, 4), num_classes=4, check={"any_rank": True})
    like_torch("embedding", sample(shape, "int64", 0, 5), LOGITS)
case(
    "one_hot-float16",
    lambda i: mg.one_hot(i, 300, dtype=mg.float16),
    lambda i: np.eye(300, dtype=np.float16)[i],
    np.array([255, 0], np.uint8),
)
for index in (-1, 5):
    refuses("embedding", "out of range", np.array([index]), LOGITS, error=IndexError, at_run=True)
    refuses(
        "one_hot", "out of range", np.array([index]), num_classes=5, error=IndexError, at_run=True
    )
refuses("one_hot", "num_classes", LABELS, num_classes=-1)
refuses("embedding", "integer", A, LOGITS, error=TypeError)


def quantized(x, scale, zero_point, dtype):
    limits = np.iinfo(dtype)
    levels = np.nan_to_num(np.rint(x / scale)) + zero_point
    return np.clip(levels, limits.min, limits.max).astype(dtype)


HALVES = np.array([-1e9, -1.25, -0.75, -0.25, 0.25, 0.75, 1.25, 70, np.inf, np.nan], np.float32)
SCALES, ZEROS = sample((3,), low=0.01, high=0.1), np.array([-5, 0, 100], np.int8)
for dtype in ("int8", "uint8", "int16", "uint16"):
    case(
        f"quantize-{dtype}",
        lambda x, t=dtype: mg.quantize(x, 0.5, 3, t),
        lambda x, t=dtype: quantized(x, 0.5, 3, t),
        HALVES,
        any_rank=True,
    )
    case(
        f"dequantize-{dtype}",
        lambda q: mg.dequantize(q, 0.5, 3),
        lambda q: (q - 3.0) * 0.5,
        quantized(HALVES, 0.5, 3, dtype),
        any_rank=True,
    )
case(
    "quantize-per-axis",
    lambda x, s, z: mg.quantize(x, s, z, axis=0),
    lambda x, s, z: quantized(x, s[:, None], z[:, None], "int8"),
    A,
    SCALES,
    ZEROS,
)
case(
    "dequantize-per-axis",
    lambda q, s, z: mg.dequantize(q, s, z, mg.float16, -2),
    lambda q, s, z: ((q.astype(float) - z[:, None]) * s[:, None]).astype("float16"),
    sample((2, 3, 4), "int8", -128, 128),
    SCALES,
    ZEROS,
)
LEVELS = sample((2, 3, 5), "uint8", 0, 4)
case("dequantize_lookup", mg.dequantize_lookup, lambda q, table: table[q], LEVELS, CLASS_WEIGHTS)
case(
    "dequantize_lookup-per-axis",
    lambda q, table: mg.dequantize_lookup(q, table, axis=1),
    lambda q, table: table[np.arange(3)[:, None], q],
    LEVELS,
    A,
)
refuses("quantize", "scales", A, SCALES)
refuses("quantize", "integer type", A, scale=1.0, dtype="int32", error=TypeError)
refuses("dequantize", "integer", A, scale=1.0, error=TypeError)
