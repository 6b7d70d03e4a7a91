"""Composed elementwise functions, against NumPy and PyTorch."""

import numpy as np

import mpsgraph as mg

from . import (
    EDGE_SHAPES,
    SPECIALS,
    bfloat16,
    case,
    extremes,
    refusal,
    same,
    sample,
    torch,
    torch_case,
)

x, y = sample((3, 4, 5)), sample((4, 5), seed=1)
wide = np.concatenate([SPECIALS, np.float32([1e-30, -3e30, 27, 1e-3, 88.5]), sample(20)])
UNARY = ["cbrt", "fabs", "deg2rad", "rad2deg", "nan_to_num", "isposinf", "isneginf", "isreal"]
BINARY = ["hypot", "logaddexp", "logaddexp2", "fmax", "fmin", "heaviside", "isclose"]


def composed(xp, a, b):
    return [getattr(xp, f)(a) for f in UNARY] + [getattr(xp, f)(a, b) for f in BINARY]


same("composed-specials", composed, wide[:, None], wide, atol=1e-7, dynamic=False)
for dtype in ["float16", "int32"]:
    same(f"composed-{dtype}", composed, sample(9, dtype), sample(9, dtype, seed=1), dynamic=False)
for shape in EDGE_SHAPES:
    same(f"composed-{shape}", composed, sample(shape), sample(shape, seed=1), any_rank=True)
same(
    "parts-of-floats",
    lambda xp, t, n: [*xp.frexp(t), *xp.modf(t), xp.ldexp(t, n[:, None]), xp.float_power(n, 2)],
    wide,
    np.int32([0, -3, 20, 200, -400]),
    atol=1e-37,
)
same(
    "selection-and-comparison",
    lambda xp, a, b: [
        *(xp.sinc(a), xp.sinc(a * 1e-3), xp.polyval([2, -1, 0.5], a), xp.polyval([], a)),
        xp.select([a > 1, b > 0], [a, b], -1),
        xp.nan_to_num(a / 0 * (b > 0), nan=1, posinf=2, neginf=3),
        *(xp.allclose(a, a + 1e-7, atol=1e-6), xp.allclose(a, b), xp.isclose(a, b, 0.5, 0.1)),
        *(xp.array_equal(a, other) for other in (a, a * 2, a[1:], b, b.reshape(1, 5, 4))),
    ],
    x,
    y,
    atol=4e-6,
)
for dtype in ["int8", "int64", "uint32"]:
    values = np.concatenate([extremes(dtype), np.array([12, 18, 89, 55], dtype)])
    same(f"gcd-{dtype}", lambda xp, t: [xp.gcd(t, t[:, None]), xp.lcm(t[4:], t[4:, None])], values)


def smooth(xp, special, gammaln, digamma, a, b, p):
    return [
        *(xp.hypot(a, b), xp.logaddexp(a, b), xp.logaddexp2(a, b), xp.fmax(a, b), xp.sinc(a)),
        *(special.logsumexp(a, 0), special.expit(a), special.logit(p), special.erfinv(p)),
        *(special.ndtr(a), special.log_ndtr(a), special.ndtri(p), gammaln(p * 9)),
        *(digamma(p + 1), special.xlogy(a, p), special.xlog1py(a, p), special.entr(p)),
    ]


def smooth_in_torch(*inputs):
    """PyTorch's derivative of digamma has float64's digits only far from zero, so shift there."""

    def digamma(x):
        return torch.digamma(x + 40) - sum(1 / (x + k) for k in range(40))

    def gammaln(x):
        shifted = torch.lgamma(x + 40) - sum(torch.log(x + k) for k in range(40))
        return torch.lgamma(x).detach() + (shifted - shifted.detach())

    return smooth(torch, torch.special, gammaln, digamma, *inputs)


torch_case(
    "composed-gradients",
    lambda *inputs: smooth(mg, mg, mg.gammaln, mg.digamma, *inputs),
    smooth_in_torch,
    np.float32([-2.5, -0.7, 0.4, 1.25, 2]),
    np.float32([1.5, -0.7, 2, -1, 0.3]),
    np.float32([0.1, 0.35, 0.5, 0.62, 0.9]),
    order=2,
    dynamic=False,
)
torch_case("cbrt-gradient", mg.cbrt, lambda t: t.sign() * t.abs() ** (1 / 3), y, order=2)

refusal("gcd-floats", lambda t: mg.gcd(t, t), x, error=TypeError, match="gcd")


def in_sixteen_bits(xp, t):
    return [
        *(xp.cumsum(t, 1), xp.sort(t), xp.median(t, 1), xp.hypot(t, t), xp.nanmean(t, 0)),
        *(xp.pad(t, 1, constant_values=2), xp.roll(t, 1), xp.einsum("ij,kj", t, t), xp.diag(t)),
        *(xp.linalg.norm(t), xp.nan_to_num(t), xp.convolve(t[0], t[1]), xp.gradient(t, axis=0)),
    ]


case(
    "bfloat16-keeps-its-type",
    lambda t: in_sixteen_bits(mg, t),
    lambda t: [result.astype(t.dtype) for result in in_sixteen_bits(np, t.astype("float32"))],
    y.astype(bfloat16),
    dynamic=False,
)
