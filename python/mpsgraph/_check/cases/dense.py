"""Sizes and patterns that lead the dense kernels and their passes down each of their paths.

Most inputs are small whole numbers, whose sums of products are exact in any order.
"""

import numpy as np

import mpsgraph as mg

from . import INTEGERS, F, case, extremes, sample, torch, torch_case

EXACT = {"rtol": 0, "atol": 0, "dynamic": False}
CLOSE = {"rtol": 1e-5, "atol": 2e-5, "dynamic": False}


def whole(*shape, seed=0):
    return sample(shape, "int32", -3, 4, seed).astype(np.float32)


def numpy_case(name, function, *inputs):
    case(f"dense-{name}", function, function, *inputs, **EXACT)


def network_case(name, function, *inputs, order=0, tolerance=EXACT):
    """`function` takes a namespace, mg or torch.nn.functional, and then the inputs."""
    torch_case(
        f"dense-{name}",
        lambda *xs: function(mg, *xs),
        lambda *xs: function(F, *xs),
        *inputs,
        order=order,
        **tolerance,
    )


def constant(nn, array):
    return array if nn is mg else torch.from_numpy(array).double()


def permute(nn, x, *axes):
    return mg.transpose(x, axes) if nn is mg else x.permute(axes)


# Rows, depth and columns: ragged tiles, several strips and blocks, vectors, and the BLAS.
for m, k, n in [
    (2, 3, 17),
    (7, 5, 9),
    (13, 33, 70),
    (150, 20, 33),
    (17, 1100, 24),
    (20, 700, 400),
    (1, 300, 130),
    (130, 300, 1),
    (1, 5000, 1),
    (40, 1, 50),
    (300, 70, 2),
    (3, 200, 100),
]:
    a, b = whole(m, k), whole(k, n, seed=1)
    numpy_case(f"matmul-{m}x{k}x{n}", lambda a, b: a @ b, a, b)
    numpy_case(f"matmul-{m}x{k}x{n}-transposed", lambda a, b: a.T @ b.T, a.T.copy(), b.T.copy())
    numpy_case(f"matmul-{m}x{k}x{n}-constant", lambda a, b=b: a @ b, a)

for left, right in [
    ((50, 3, 3), (50, 3, 3)),
    ((2, 1, 9, 20), (3, 20, 18)),
    ((2, 3, 9, 20), (2, 1, 20, 18)),
    ((1, 9, 20), (4, 20, 18)),
    ((6, 1, 40), (1, 40, 18)),
    ((5, 30, 40), (5, 40, 1)),
]:
    numpy_case(f"matmul-{left}-{right}", lambda a, b: a @ b, whole(*left), whole(*right, seed=1))

for name, function in {
    "windows": lambda a, b: a[:, 1:20, 2:30] @ b[:, 3:31, 5:],
    "steps": lambda a, b: a[::-1, ::2, ::2] @ b[:, ::-2, ::3],
    "column": lambda a, b: a @ b[:, :, 7:8],
    "row": lambda a, b: a[:, :, 3:4].swapaxes(1, 2) @ b,
    "dot": lambda a, b: a.reshape(-1, 4)[:, 1] @ b.reshape(-1, 4)[:, 2],
    "inner-batch": lambda a, b: a.swapaxes(0, 1) @ b[:1],
    "self": lambda a, b: (a @ a.swapaxes(1, 2), b @ b),
}.items():
    numpy_case(f"matmul-view-{name}", function, whole(3, 40, 40), whole(3, 40, 40, seed=1))

for dtype in INTEGERS:
    a, b = np.resize(extremes(dtype), (2, 5, 9)), np.resize(extremes(dtype), (9, 71))
    numpy_case(f"matmul-wraps-{dtype}", lambda a, b: (a @ b, b.T @ b[:, :3]), a, b)

for size, (m, k, n) in {"plain": (3, 4, 5), "tiled": (26, 600, 37), "blas": (2, 300, 37)}.items():
    inputs = whole(2, m, k), whole(k, n), whole(n), whole(2, m, n, seed=1)
    for name, function in {
        "all": lambda nn, x, w, b, r: nn.relu(r + (x @ w + b)),
        "bias-last": lambda nn, x, w, b, r: x @ w + r + b,
        "shared": lambda nn, x, w, b, r: (y := x @ w + b, nn.relu(y) + y + r),
        "doubled": lambda nn, x, w, b, r: (y := x @ w) + y,
        "two-products": lambda nn, x, w, b, r: nn.relu(x @ w + (x + 1) @ w),
        "broadcast": lambda nn, x, w, b, r: x @ w + r[:, :, :1] + r[:1],
    }.items():
        network_case(f"epilogue-{size}-{name}", function, *inputs)

for name, function in {
    "gelu": lambda nn, y: nn.gelu(y),
    "gelu_tanh": lambda nn, y: nn.gelu(y, approximate="tanh"),
    "sigmoid": lambda nn, y: nn.sigmoid(y),
    "tanh": lambda nn, y: nn.tanh(y),
}.items():
    network_case(
        f"activation-{name}",
        lambda nn, x, w, f=function: (
            f(nn, x.reshape(-1, 16) @ w.reshape(16, -1)[:, :37] + w.reshape(-1)[:37]),
            f(nn, nn.conv2d(x, w, padding=1)),
        ),
        whole(1, 16, 12, 16) / 4,
        whole(20, 16, 3, 3) / 8,
        tolerance=CLOSE,
    )

# The image's shape, the weights' and the options.
CONVOLUTIONS = {
    "stem": ((1, 3, 30, 33), (20, 3, 7, 7), {"stride": 2, "padding": 3}),
    "pointwise": ((2, 19, 9, 11), (35, 19, 1, 1), {}),
    "pointwise-strided": ((1, 16, 9, 10), (32, 16, 1, 1), {"stride": 2}),
    "deep": ((1, 130, 5, 5), (18, 130, 3, 3), {"padding": 1}),
    "many-taps": ((1, 2, 20, 21), (5, 2, 9, 9), {"dilation": 2, "padding": (1, 0)}),
    "wide-padding": ((1, 2, 3, 2), (3, 2, 2, 2), {"stride": (7, 9), "padding": 4}),
    "grouped": ((2, 12, 8, 7), (27, 4, 3, 2), {"groups": 3, "padding": 1}),
    "depthwise": ((2, 19, 9, 11), (19, 1, 3, 3), {"groups": 19, "padding": 1}),
    "depthwise-strided": ((1, 8, 12, 13), (8, 1, 5, 3), {"groups": 8, "stride": 2, "dilation": 2}),
    "depthwise-multiplier": ((1, 5, 6, 6), (10, 1, 3, 3), {"groups": 5}),
    "many-pixels": ((3, 2, 30, 31), (5, 2, 3, 3), {"padding": 1}),
    "many-filters": ((1, 3, 4, 4), (300, 3, 1, 2), {}),
    "winograd": ((1, 32, 14, 14), (32, 32, 3, 3), {"padding": 1}),
    "winograd-ragged": ((3, 37, 11, 9), (21, 37, 3, 3), {"padding": (2, 0)}),
}
for name, (image, weights, options) in CONVOLUTIONS.items():
    x, w, b = whole(*image), whole(*weights), whole(weights[0])
    network_case(
        f"conv-{name}",
        lambda nn, x, w, b, o=options: nn.conv2d(x, w, b, **o),
        x,
        w,
        b,
        order=1,
        tolerance={**CLOSE, "atol": 1e-3},
    )
    network_case(
        f"conv-{name}-block",
        lambda nn, x, w=w, b=b, o=options: nn.relu(
            nn.conv2d(x, constant(nn, w), constant(nn, b), **o)
            + nn.conv2d(x * x, constant(nn, w), **o)
        ),
        x,
    )

x, w = whole(1, 16, 12, 12), whole(16, 16, 3, 3)
for name, value in {"nan": np.nan, "infinity": np.inf}.items():
    spotted = x.copy()
    spotted[0, 3, 4, 7] = spotted[0, 0, 11, 0] = value
    network_case(
        f"conv-keeps-{name}-in-its-windows",
        lambda nn, x, w=w * 2 + 1: nn.relu(nn.conv2d(x, constant(nn, w), padding=1) + x),
        spotted,
    )
    network_case(f"pool-keeps-{name}", lambda nn, x: nn.max_pool2d(x, 3, 2, 1), spotted)

for channels in (1, 19):
    network_case(
        f"max-pool-gradient-ties-{channels}",
        lambda nn, x: (nn.max_pool2d(x, 3, 2, 1), nn.max_pool2d(x, (2, 3), 1, (1, 0), 2)),
        whole(3, channels, 7, 8),
        order=1,
        tolerance=CLOSE,
    )

for name, function in {
    "broadcasts": lambda nn, y, z: y * z[0, :, :1, :1] + z[0, 0, 0] - z[1, 2],
    "reductions": lambda nn, y, z: (y.sum(1), y.sum((0, 3)), (y + z).sum((2, 3)), y.argmax(2)),
    "slices": lambda nn, y, z: (y[:, 2:9, ::2, 1:] + 1, y[1]),
    "joins": lambda nn, y, z: (mg if nn is mg else torch).concatenate([y, z[:, :3], y], axis=1),
    "transposes": lambda nn, y, z: (y, permute(nn, y, 0, 2, 3, 1), permute(nn, y, 3, 1, 0, 2)),
    "higher-rank": lambda nn, y, z: y + z.reshape(2, 1, 11, 6, 7),
    "pools": lambda nn, y, z: nn.avg_pool2d(nn.max_pool2d(y, 2, 1, 1, 1) * 4, 2, 2, 1),
}.items():
    network_case(
        f"channels-last-{name}",
        lambda nn, x, w, z, f=function: f(nn, nn.conv2d(x, w), z),
        whole(2, 5, 8, 9),
        whole(11, 5, 3, 3),
        whole(2, 11, 6, 7),
    )

for queries, keys, width in [(1, 70, 16), (50, 50, 32), (101, 37, 9), (20, 600, 8)]:
    network_case(
        f"attention-{queries}x{keys}x{width}",
        lambda nn, q, k, v, mask: [
            nn.scaled_dot_product_attention(*(permute(nn, t, 0, 2, 1, 3) for t in (q, k, v)), **o)
            for o in [{}, {"is_causal": True}, {"attn_mask": mask}]
        ],
        sample((2, queries, 3, width), low=-1, high=1),
        sample((2, keys, 3, width), seed=1),
        sample((2, keys, 3, width + 3), seed=2),
        np.where(sample((2, 1, 1, keys), "bool"), sample((2, 1, 1, keys)), np.float32(-np.inf)),
        tolerance=CLOSE,
    )
