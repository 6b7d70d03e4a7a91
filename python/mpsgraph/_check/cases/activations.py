"""Activations and softmax."""

import numpy as np

import mpsgraph as mg

from . import EDGE_SHAPES, F, case, extremes, sample, torch_case
from .torch_functional import ANY_RANK, SECOND, VALUES, like_torch, refuses

# The tails, and the piecewise functions' corners but 0, where elu has no second derivative.
CORNERS = np.array([-90, -25, -3, -1, -0.5, 0.5, 1, 3, 6, 25, 90], np.float32)
POINTS = np.concatenate([sample((24,), low=-7, high=7), CORNERS])
NOT_FINITE = np.array([np.nan, np.inf, -np.inf, 1], np.float32)

PLAIN = "relu relu6 leaky_relu hardtanh sigmoid logsigmoid hardsigmoid hardswish silu mish gelu"
for op in [*PLAIN.split(), *["elu", "celu", "selu", "softplus", "softsign", "tanhshrink"]]:
    # PyTorch has no second derivative of hardsigmoid.
    widen = {"widen": op != "hardsigmoid"}  # see below
    like_torch(
        op, POINTS, check=widen | {"any_rank": True, "order": 1 if op == "hardsigmoid" else 2}
    )
    like_torch(op, np.zeros(1, np.float32), check=widen)
    like_torch(op, NOT_FINITE[::3] if op == "gelu" else NOT_FINITE, check=VALUES)
    like_torch(op, sample((9,), "float16"), check=VALUES)
for shape in EDGE_SHAPES:
    for op in ("relu", "gelu", "elu"):
        like_torch(op, sample(shape))
    for op in ("softmax", "log_softmax"):
        like_torch(op, sample(shape), axis=min(len(shape) - 1, 1))

like_torch("gelu", POINTS, approximate="tanh", check=SECOND)
like_torch("gelu", sample((9,), "bfloat16"))
like_torch("leaky_relu", POINTS, negative_slope=2.5)
like_torch("elu", POINTS, alpha=0.3, check=SECOND)
like_torch("celu", POINTS, alpha=0.3, check=SECOND | {"widen": False})
# PyTorch rounds a constant in these two gradients to float32, so float64 needs their formulas.
torch_case(
    "hardsigmoid-float64", mg.hardsigmoid, lambda x: F.relu6(x + 3) / 6, POINTS.astype(float)
)
torch_case(
    "celu-float64",
    lambda x: mg.celu(x, alpha=0.3),
    lambda x: x.relu() + 0.3 * (x.clamp(max=0) / 0.3).expm1(),
    POINTS.astype(float),
    order=2,
)
like_torch("softplus", POINTS, beta=2.0, threshold=5.0, check=SECOND)
like_torch("hardtanh", POINTS, min_val=-0.5, max_val=3.0)
like_torch("threshold", POINTS, threshold=0.5, value=-7.0)
for op in ("hardshrink", "softshrink"):
    like_torch(op, POINTS, check=ANY_RANK)
    like_torch(op, NOT_FINITE, lambd=1.0, check=VALUES)
for op in ("relu", "relu6"):
    like_torch(op, extremes("int32"))
like_torch("prelu", sample((2, 3, 4)), sample((3,)), check=SECOND)
like_torch("prelu", sample((2, 3)), sample((1,)))
like_torch("prelu", sample(()), sample((1,)))
like_torch("glu", sample((2, 4, 3)), axis=1, check=SECOND)
like_torch("glu", sample((3, 6), "float16"))

for op in ("softmax", "log_softmax", "softmin"):
    like_torch(op, sample((3, 37)), axis=-1, check=ANY_RANK)
    like_torch(op, sample((4, 3, 5), low=-200, high=200), axis=0, check={"atol": 1e-4})
    like_torch(op, np.array([[1, -np.inf, 2], [np.nan, 0, 1]], np.float32), axis=1, check=VALUES)
    like_torch(op, sample((3, 300), "float16"), axis=1, check=VALUES)


def awkward_rows(length):
    """Masked, tied, confident and not finite, with the odd element first and last."""
    rows = sample((12, length), low=-5, high=5)
    for row, value in enumerate([np.nan, np.inf, -np.inf, 30]):
        rows[row, 0] = rows[row + 4, -1] = value
    rows[8], rows[9, ::2], rows[10, 1:], rows[11] = -np.inf, 6, -1e9, 3e38
    return rows


for op in ("softmax", "log_softmax"):
    for length in (16, 45, 1100):
        like_torch(op, awkward_rows(length), axis=1, check=VALUES)


def spelled_softmax(xp, x, max_axis, sum_axis):
    weights = xp.exp(x - x.max(max_axis, keepdims=True))
    return weights / weights.sum(sum_axis, keepdims=True)


for axes in [(1, 1), (0, 1), ((0, 1), (0, 1))]:
    case(
        f"spelled-softmax-{axes}",
        lambda x, axes=axes: spelled_softmax(mg, x, *axes),
        lambda x, axes=axes: spelled_softmax(np, x, *axes),
        sample((4, 4)),
    )

refuses("softmax", "axis 2", sample((2, 3)), axis=2)
refuses("gelu", "approximate", sample((2,)), approximate="erf")
refuses("relu", "type", sample((2,), "complex64"), error=TypeError)
refuses("elu", "complex", sample((2,), "complex64"), error=TypeError)
refuses("glu", "even", sample((2, 3)))
refuses("prelu", "weight", sample((2, 3)), sample((2,)))
refuses("hardtanh", "min_val", sample((2,)), min_val=1, max_val=0)
refuses("celu", "alpha", sample((2,)), alpha=0)
refuses("softshrink", "lambd", sample((2,)), lambd=-1)

case(
    "elu-gradient-far-below-zero",
    lambda t: mg.gradients(mg.elu(t), [t]),
    np.exp,
    np.float32([-20, -60]),
    atol=0,
)
