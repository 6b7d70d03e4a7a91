"""Inputs on which MPSGraph's own ops abort or go wrong, by rule of docs/apple-behaviour.md."""

import numpy as np

import mpsgraph as mg

from . import SPECIALS, F, case, extremes, refusal, sample, scipy, torch_case


def trap(name, function, *inputs, **options):
    """`function` takes mpsgraph or NumPy first."""
    case(
        f"trap-{name}",
        lambda *xs: function(mg, *xs),
        lambda *xs: function(np, *xs),
        *inputs,
        **options,
    )


DEEP = sample((2, 3, 2, 3, 2, 3))
GAPS = np.array([[-np.inf, -np.inf, 1, np.nan, 2], [np.inf, 3, -np.inf, 0, np.nan]], np.float32)

trap("b7-first-of-six-axes", lambda m, x: [m.sort(x, axis=0), m.cumsum(x, axis=0)], DEEP)
trap("b8-alternate-axes", lambda m, x: [x.sum((0, 2, 4)), x.max((1, 3, 5)), x.var((0, 5))], DEEP)
trap("b9-first-of-six-axes", lambda m, x: m.fft.rfft(x, axis=0), DEEP)
trap("b22-long-pads", lambda m, x: [m.pad(x, 4, "reflect"), m.pad(x, 2, "wrap")], sample((3,)))
trap("b30-backward-slice", lambda m, x: x[::-2, :0:-1, ::-1], DEEP)
trap("b33-b36-nan", lambda m, x: [m.maximum(x, 0), m.clip(x, -1, 1), m.sign(x)], SPECIALS)
trap("b34-b35-nan", lambda m, x: [x.max(1), x.min(0), x.argmax(1), x.argmin(0)], GAPS)
trap("b38-fmod", lambda m, x: m.fmod(x[:, None], x), SPECIALS)
trap("b41-wide-constant", lambda m, x: x + np.int64(2**62 + 1), sample((3,), "int64"))
trap("b48-top-bit", lambda m, x: x.astype("float32"), extremes("uint8"))
trap("b54-ties", lambda m, x: m.argsort(x, stable=True), np.tile(SPECIALS, 3))
trap("b54-nan", lambda m, x: m.sort(x), np.tile(SPECIALS, (2, 3)))
trap("b55-large-pad", lambda m, x: m.pad(x, 2), sample((70_000,)))
for dtype in ["float32", "float16"]:  # of small integers, so that every sum is exact
    long, wide = (sample(shape, "int8", -1, 2).astype(dtype) for shape in [(16, 70_001), (17, 16)])
    trap(f"long-products-b119-b120-{dtype}", lambda m, x, y: [x @ x[:, ::-1].T, y @ x], long, wide)
trap("b62-infinities", lambda m, x: [m.triu(x, 1), m.tril(x, -1), m.tril(x)], GAPS)

for dtype in ["int16", "int32", "uint32", "int64", "uint64"]:
    trap(
        f"b37-b39-division-{dtype}",
        lambda m, x: [x[:, None] // x, x[:, None] % x, m.fmod(x[:, None], x)],
        extremes(dtype),
    )
    trap(
        f"b16-b54-order-{dtype}",
        lambda m, x: [x.max(), x.argmin(), m.argsort(x, stable=True)],
        np.tile(extremes(dtype), 2),
    )


def scattered(x, indices, updates):
    results = [x.copy() for _ in range(4)]
    for result, ufunc in zip(results, [np.add, np.multiply, np.minimum, np.maximum], strict=True):
        ufunc.at(result, indices, updates)
    return results


for dtype in ["int32", "int64", "uint64", "float32"]:
    values = SPECIALS if dtype == "float32" else extremes(dtype)
    case(
        f"trap-b18-scatter-{dtype}",
        lambda x, indices, updates: [
            mg.scatter(x, indices, updates, combine=how)
            for how in ["add", "multiply", "minimum", "maximum"]
        ],
        scattered,
        values,
        sample((2 * len(values),), "int32", 1, 7),
        np.tile(values, 2),
    )

case(
    "trap-b64-infinite-start",
    lambda x: [mg.cummax(x, axis=1), mg.cummin(x, axis=1)],
    lambda x: [np.maximum.accumulate(x, 1), np.minimum.accumulate(x, 1)],
    GAPS,
)
case(
    "trap-b54-top-k",
    lambda x: [mg.top_k(x, 7)[1], mg.top_k(x, 20)[1]],
    lambda x: [np.argsort(-x, stable=True)[:k] for k in (7, 20)],
    sample((40,), "int32"),
)
case(
    "trap-b57-many-channels",
    mg.conv2d,
    lambda x, w: np.einsum("nchw,oc->nohw", x, w[:, :, 0, 0]),
    sample((1, 2, 1, 2)),
    sample((65_537, 2, 1, 1)),
)
case(
    "trap-b68-attention-window",
    lambda q, k, v: [
        mg.softmax(q @ k.swapaxes(2, 3), axis=-1) @ v,
        mg.scaled_dot_product_attention(q, k, v, scale=1.0),
    ],
    lambda q, k, v: [scipy.special.softmax(q @ k.swapaxes(2, 3), axis=-1) @ v] * 2,
    *(sample((3, 2, 20, 8), low=-1, high=1, seed=seed) for seed in range(3)),
)


def torch_max_pool(x):
    return F.max_pool2d(x, (1, 2), 1)


torch_case(
    "trap-b34-max-pool",
    lambda x: mg.max_pool2d(x, (1, 2), 1),
    torch_max_pool,
    GAPS[None, None],
    order=0,
)

trap("b3-mixed-types", lambda m, x: m.where(x > 0, x, x.astype("int8")) * x, sample((4,)))
trap("b5-empty", lambda m, x: [m.concatenate([x[:0], x]), x[:0].sum(), x[:0] + 1], sample((3,)))
trap("b15-exact-product", lambda m, x: x @ x, sample((3, 3), "int32", 2**13, 2**14))
trap("b16-round-integers", lambda m, x: m.round(x) + m.maximum(x, 1), extremes("int64"))
trap("b18-bool", lambda m, x: [x + x.T, x & x.T, x < x.T, x.cumsum(0)], sample((3, 3), "bool"))
trap("b19-last-axis", lambda m, x: [m.flip(x, -1), m.stack([x, x], -1), x.sum(-2)], sample((2, 3)))
trap("b21-long-slice", lambda m, x: [x[1:99], x[99:], x[-99::2]], sample((5,)))
trap(
    "b24-broadcast-indices",
    lambda m, x, indices: m.take_along_axis(x, indices, 1),
    sample((3, 4)),
    sample((1, 2), "int32", 0, 4),
)
trap("b37-mean", lambda m, x: [x.mean(), x / 2], np.int32([1, 2]))
trap("b40-halves", lambda m, x: m.round(x), np.float32([0.5, 1.5, 2.5, -0.5]))
trap("b43-wide-power", lambda m, x: x ** x[::-1], np.int64([3, 7, 20]))
trap("b44-b45-float16", lambda m, x: [x @ x, m.sqrt(x), x * np.nan], sample((4, 4), "float16"))
trap("b49-signbit", lambda m, x: [m.signbit(x), m.logical_not(x), x.any()], SPECIALS[1:])
trap("b50-no-axes", lambda m, x: [x.sum(()), m.flip(x, ()), x.var(0, ddof=1)], sample((3, 2)))
trap("b52-negative-indices", lambda m, x, i: x[i], sample((4, 2)), np.int32([-1, -4, 2]))
trap(
    "b56-pad-modes",
    lambda m, x: [m.pad(x, (2, 1), mode) for mode in ["reflect", "symmetric", "edge"]],
    sample((4,)),
)
trap("b63-splits", lambda m, x: [*m.array_split(x, 3), x[2::-1]], sample((7,)))
trap("b65-odd-inverse", lambda m, x: m.fft.irfft(m.fft.rfft(x), 5), sample((2, 5)))
trap("b69-scalars", lambda m, x: [x + 1, x.reshape(1, 1).sum()], sample(()))

for name, function, error, match in [
    ("b4-extents", lambda x: x + x.T, ValueError, "broadcast"),
    ("b6-rank", lambda x: x.reshape((1,) * 15 + (2, 3)), ValueError, "16"),
    ("b19-axis", lambda x: x.sum(2), (ValueError, IndexError), "axis"),
    ("b20-volume", lambda x: x.reshape(4, -1), ValueError, "reshape"),
    ("b23-extents", lambda x: mg.concatenate([x, x[:, :1]]), ValueError, "concatenate"),
    ("b51-extents", lambda x: mg.broadcast_to(x, (4, 3)), ValueError, "broadcast"),
]:
    refusal(f"trap-{name}", function, sample((2, 3)), error=error, match=match)


def awkward_gradients(x):
    unused = x.graph.constant(np.float32([1, 2]))
    loss = x.max() + (mg.sort(x) * np.arange(4, dtype=np.float32)).sum() + mg.arcsin(x).sum()
    return mg.gradients(loss, [x, unused])


case(
    "trap-b27-b28-b29-gradients",
    awkward_gradients,
    lambda x: [(x == x.max()) + x.argsort().argsort() + (1 - x * x) ** -0.5, np.zeros(2)],
    sample((4,), low=-0.9, high=0.9),
)
case(
    "trap-b47-bfloat16",
    lambda x: [mg.softmax(x, axis=0), x ** x[::-1]],
    lambda x: [scipy.special.softmax(x.astype(np.float32)).astype(x.dtype), x ** x[::-1]],
    sample((4,), "bfloat16", 1, 2),
)
case(
    "trap-b53-scatter-keeps-the-rest",
    lambda x, indices: mg.scatter(x, indices, x[:1], combine="maximum"),
    lambda x, indices: np.array([-1, -1, -3], x.dtype),
    np.float32([-1, -2, -3]),
    np.int32([1]),
)

case(
    "trap-stored-integers",
    lambda x, indices: mg.scatter(x, indices, x[:2]),
    lambda x, indices: x[[1, 1, 0]],
    np.int32([2**24 + 1, -(2**30) - 1, 5]),
    np.int32([2, 0]),
)


def awkward_windows(layers, x, weights):
    return [
        layers.conv2d(x, weights, weights[:, 0, 0, 0], padding="same"),
        layers.avg_pool2d(x, 2, padding=1),
        layers.avg_pool2d(x, 2, padding=1, ceil_mode=True, count_include_pad=False),
        *layers.max_pool2d(x, 2, padding=1, ceil_mode=True, return_indices=True),
        layers.interpolate(x, scale_factor=2, mode="nearest"),
        layers.pixel_shuffle(x, 2),
    ]


def torch_awkward_windows(x, weights):
    return awkward_windows(F, x, weights)


torch_case(
    "trap-b31-b58-b59-b60-b61-b66-windows",
    lambda x, weights: awkward_windows(mg, x, weights),
    torch_awkward_windows,
    sample((1, 8, 3, 5)),
    sample((5, 8, 2, 3)),
    order=0,
    atol=1e-4,
)
case(
    "trap-b67-masks",
    lambda x, mask: mg.scaled_dot_product_attention(x, x, x, mask),
    lambda x, mask: x[:, :, [0, 0]],
    sample((1, 1, 2, 4)),
    np.array([[True, False], [True, False]]),
)
