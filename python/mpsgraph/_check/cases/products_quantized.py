"""Products with quantised matrices, against NumPy's with the weights that they stand for."""

from typing import Any

import numpy as np

import mpsgraph as mg

from ..._graph.promotion import as_tensor
from ..._graph.record import record, record_many
from . import SPECIALS, case, refusal, sample, torch, torch_case, whole_range


def against_numpy(name: str, x: Any, q: mg.QuantizedMatrix, **options: Any) -> None:
    def reference(x):
        dtype = np.float32 if x.dtype.kind == "i" else x.dtype
        return (x.astype(np.float64) @ q.dequantize()).astype(dtype)

    case(f"quantized_matmul-{name}", lambda x: x @ q, reference, x, **options)


def matrix(rows: int, columns: int, bits: int = 4, group_size: int = 32) -> mg.QuantizedMatrix:
    # The groups differ in range, and so in their zero points too.
    w = sample((rows, columns), low=-0.1, high=0.1) + sample(columns, low=-0.1, high=0.1)
    return mg.QuantizedMatrix(w, bits, group_size)


for bits in (4, 8):
    # One row, a few and many; groups and columns that do not come out even; several deep blocks.
    for shape, columns, group_size in [
        ((70,), 19, 32), ((2, 64), 16, 8), ((7, 600), 37, 24), ((3, 5, 600), 150, 48),
    ]:  # fmt: skip
        q = matrix(shape[-1], columns, bits, group_size)
        against_numpy(f"{bits}-{shape}", sample(shape, low=-1, high=1), q, atol=5e-6)
    # Large enough for Metal's own kernel.
    q = matrix(2100, 125, bits, 32 if bits == 4 else 24)
    for rows in (1, 6):
        against_numpy(f"{bits}-large-{rows}", sample((rows, 2100), low=-1, high=1), q, atol=5e-6)
for dtype in ("float16", "bfloat16", "int8"):
    against_numpy(dtype, sample((3, 40), dtype), matrix(40, 5), atol=5e-6)
for rows, depth, columns in [(0, 8, 3), (2, 0, 3), (2, 8, 0)]:
    against_numpy(f"empty-{rows}-{depth}", sample((rows, depth)), matrix(depth, columns))
against_numpy("nan", SPECIALS.reshape(9, 1), matrix(1, 5), any_rank=True)

WEIGHTS = matrix(40, 18)
for rows in (1, 3):
    torch_case(
        f"quantized_matmul-gradient-{rows}",
        lambda x: mg.matmul(x, WEIGHTS),
        lambda x: x @ torch.from_numpy(WEIGHTS.dequantize()).double(),
        sample((rows, 40)),
        atol=5e-6,
    )


def byte_product(a, b):
    return record("byte_matmul", [a, as_tensor(b)])


def exact_product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


for shape, columns in [((5,), 3), ((2, 7, 130), 83), ((2, 0), 3)]:
    operands = whole_range(shape, "uint8"), whole_range((shape[-1], columns), "int8")
    case(f"byte_matmul-{shape}", byte_product, exact_product, *operands)
# Sums that neither 16 bits nor float32 can hold.
EXTREMES = np.tile(np.int8([-128, 127, -127]), (1100, 1))
case(
    "byte_matmul-constant",
    lambda a: byte_product(a, EXTREMES),
    lambda a: exact_product(a, EXTREMES),
    sample((3, 1100), "uint8", 253, 256),
)


def quantized_to_fit(x):
    return record_many("quantize_to_fit", [x])


def fitted(x):
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 if high > low else x.dtype.type(1)
    zero = np.rint(-low / scale)
    return [np.clip(np.rint(x / scale) + zero, 0, 255).astype(np.uint8), scale, np.uint8(zero)]


for name, values in [("mixed", [-100, 0.9, 77.2, 410] * 9), ("zeros", [0, 0]), ("empty", [])]:
    case(f"quantize_to_fit-{name}", quantized_to_fit, fitted, np.float32(values))

refusal(
    "quantized_matmul-depth",
    lambda x: x @ WEIGHTS,
    sample((2, 64)),
    error=ValueError,
    match="matmul.*columns",
)
refusal(
    "quantized_matmul-complex",
    lambda x: x @ WEIGHTS,
    sample(40, "complex64"),
    error=TypeError,
    match="matmul.*complex64",
)
