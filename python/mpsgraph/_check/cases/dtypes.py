"""Each family's ops in the types that its own cases leave out, with integers of any size."""

import math

import numpy as np

import mpsgraph as mg

from . import ALL_DTYPES, FLOATS, INTEGERS, F, case, sample, scipy, torch, torch_case, whole_range
from .torch_functional import VALUES, like_torch
from .vision import BOXES, suppressed


def in_type(name, function, *inputs, reference=None):
    """`function(xp, ...)`, or else `reference`, computed on wider floats and rounded once."""
    dtype = inputs[0].dtype
    is_half = dtype.name in FLOATS[1:]

    def rounded(*arrays):
        arrays = [a.astype("float32") if is_half and a.dtype == dtype else a for a in arrays]
        results = map(np.asarray, reference(*arrays) if reference else function(np, *arrays))
        return [r.astype(dtype) if is_half and r.dtype.kind == "f" else r for r in results]

    case(f"{name}-{dtype}", lambda *xs: function(mg, *xs), rounded, *inputs, dynamic=False)


def assigned(x, key, values):
    x = x.copy()
    x[key] = values
    return x


def moved(xp, x, i):
    return [
        *(xp.take(x, i[0], 1), xp.take_along_axis(x, i, 1), x[i[0] % 5, i[1]], x[1:, ::-2].T),
        *(xp.tile(xp.flip(x, 1), (2, 1)), xp.pad(x, (1, 2)), xp.tril(x, 1), xp.stack([x, x], 1)),
        *(xp.where(i[:, :1] > 2, x, x[0]), xp.choose(i % 2, [x[:, :3], x[:, 4:]])),
        *(assigned(x, np.s_[1::2], x[0]), assigned(x, ([4, 0, -2], i[0]), x[0, :3])),
    ]


def ordered(xp, x):
    return [
        *(xp.sort(x), xp.sort(x, 0), xp.argsort(x, stable=True), x.max(0), x.min(1)),
        *(x.argmax(1), x.argmin(0), xp.maximum(x, x[0]), xp.minimum(x, x[0]), x < x[0], x <= x[0]),
    ]


def added_at(x, i):
    result = x.copy()
    np.add.at(result, (np.arange(len(x))[:, None], i), x[:, :3])
    return [result]


places = sample((5, 3), "int32", 0, 7)
for dtype in ALL_DTYPES:
    x = whole_range((5, 7), dtype)
    in_type("add", lambda xp, x: [xp.add(x, x[0])], x)
    in_type("moved", moved, x, places)
    in_type(
        "dynamic_slice",
        lambda xp, x, i: [
            mg.dynamic_slice(x, (i, i), (2, 3)),
            mg.dynamic_update_slice(x, x[:2, :3], (i, i)),
        ],
        *(x, np.array(2, "int32")),
        reference=lambda x, i: [x[2:4, 2:5], assigned(x, np.s_[2:4, 2:5], x[:2, :3])],
    )
    in_type(
        "nonzero",
        lambda xp, x: [*mg.nonzero(x, size=3), mg.extract(x, x, size=3)],
        np.where(np.eye(5, 7, 4, bool), x | True if dtype == "bool" else x, np.zeros_like(x)),
        reference=lambda x: [*np.nonzero(x), np.extract(x, x)],
    )
    in_type("accumulated", lambda xp, x: [x.sum(1), x.prod(0), x.cumsum(1), x.cumprod(0)], x)
    if dtype != "bool":
        in_type(
            "scatter_add",
            lambda xp, x, i: [mg.scatter(x, i, x[:, :3], combine="add")],
            *(x if dtype in INTEGERS else sample((5, 7), dtype, low=0), places),
            reference=added_at,
        )
    if dtype != "complex64":
        in_type("ordered", ordered, x)
    if dtype in FLOATS + INTEGERS:
        in_type(
            "searched",
            lambda xp, x: [xp.searchsorted(xp.sort(x[0]), x), xp.clip(x, x[0], x[1])],
            x,
        )
        in_type(
            "largest",
            lambda xp, x: [mg.top_k(x, 3)[0], mg.cummax(x, 0)],
            x,
            reference=lambda x: [np.sort(x)[:, :-4:-1], np.maximum.accumulate(x)],
        )
    if dtype in INTEGERS:
        in_type(
            "arithmetic-of-any-size",
            lambda xp, x, y: [x - y, x * y, x // y, x % y, xp.fmod(x, y), x @ y.T, x ^ y, -x],
            *(x, whole_range((5, 7), dtype, 1) >> sample((5, 7), dtype, 0, 8 * x.itemsize)),
        )

for dtype in FLOATS:
    x, unit = sample((5, 7), dtype), sample((5, 7), dtype, 0.1, 0.9)
    in_type(
        "control",
        lambda xp, x: [
            *(mg.cond(holds, mg.sin, mg.cos, x) for holds in (x.max() > 0, x.max() < 0)),
            mg.while_loop(lambda y: y.max() < 100, lambda y: y * 2, x),
            mg.fori_loop(0, 2, lambda _, y: y * mg.stop_gradient(x), x),
        ],
        x,
        reference=lambda x: [np.sin(x), np.cos(x), x * 64, x**3],
    )
    in_type(
        "sizes",
        lambda xp, x: [x[None].squeeze(0), xp.asarray(xp.shape(x)), xp.moveaxis(x, 0, 1)],
        x,
    )
    in_type("rank8", lambda xp, x: [xp.sum(x.T * x, (1, 6))], sample((2,) * 8, dtype, 0, 1))

for dtype in FLOATS[1:]:
    x, unit = sample((5, 7), dtype), sample((5, 7), dtype, 0.1, 0.9)
    in_type(
        "special-functions",
        lambda xp, x: [mg.rsqrt(x), mg.erfinv(x), mg.erfcinv(x), mg.gammaln(x), mg.polygamma(1, x)],
        unit,
        reference=lambda x: [
            *(x**-0.5, scipy.special.erfinv(x), scipy.special.erfcinv(x)),
            *(np.vectorize(math.lgamma)(x), scipy.special.polygamma(1, x)),
        ],
    )
    in_type(
        "stencil",
        lambda xp, x, w: [mg.stencil(x, w), mg.convolve(x, w)],
        *(unit.ravel(), unit[0, :3]),
        reference=lambda x, w: [np.correlate(x, w, "same"), np.convolve(x, w)],
    )
    in_type(
        "sparse_matmul",
        lambda xp, v, x: [mg.sparse_matmul(v, [4, 0, 3], [1, 6, 1], x, 5)],
        *(x[0, :3], x.T),
        reference=lambda v, x: [assigned(np.zeros((5, 7)), ([4, 0, 3], [1, 6, 1]), v) @ x],
    )
    in_type("large-matmul", lambda xp, a, b: [a @ b.T], *(sample((n, 259), dtype) for n in (67, 9)))
    in_type(
        "quantize",
        lambda xp, x: [mg.quantize(x, 1 / 64, 3)],
        x,
        reference=lambda x: [np.clip(np.rint(x * 64) + 3, -128, 127).astype(np.int8)],
    )
    in_type(
        "non_max_suppression",
        lambda xp, boxes, scores: [mg.non_max_suppression(boxes, scores, 0.3, size=6)],
        *(BOXES[:7].round().astype(dtype), x[0]),
        reference=lambda boxes, scores: [suppressed(boxes, scores, 0.3, 6)],
    )

    images, heads = sample((2, 4, 6, 6), dtype, -1, 1), sample((3, 2, 19, 8), dtype, -1, 1)
    for op, inputs, arguments in [
        ("relu", [x], {}),
        ("leaky_relu", [x], {}),
        ("sigmoid", [x], {}),
        ("gelu", [x], {"approximate": "tanh"}),
        ("log_softmax", [x], {"axis": 1}),
        ("cross_entropy", [x, places[:, 0].astype("int64")], {}),
        ("cross_entropy", [x, unit], {}),
        ("batch_norm", [images, x[0, :4], unit[0, :4]], {}),
        ("batch_norm", [images], {"running_mean": None, "running_var": None, "training": True}),
        ("conv1d", [images[0], images[:, :3, :, :3][0]], {"dilation": 2}),
        ("conv2d", [images, images[0, :, None, :3, :3]], {"groups": 4}),
        ("conv3d", [images[None], images[None, :, :2, :2, :2]], {}),
        ("conv_transpose2d", [images, images[..., :3, :3].swapaxes(0, 1)], {}),
        ("unfold", [images], {"kernel_size": 3}),
        ("fold", [sample((2, 8, 9), dtype)], {"output_size": (4, 4), "kernel_size": 2}),
        ("max_pool2d", [images], {"kernel_size": 3, "stride": 2, "return_indices": True}),
        ("avg_pool2d", [images], {"kernel_size": 3, "stride": 2}),
        ("adaptive_avg_pool2d", [images], {"output_size": 2}),
        ("interpolate", [images], {"scale_factor": 2.0}),
        ("interpolate", [images], {"size": (3, 3), "mode": "bilinear"}),
        ("interpolate", [images], {"size": (7, 9), "mode": "bilinear", "align_corners": True}),
        ("grid_sample", [images, sample((2, 3, 3, 2), dtype, -1.1, 1.1)], {}),
        ("pixel_shuffle", [images], {"upscale_factor": 2}),
        ("pixel_unshuffle", [images], {"downscale_factor": 2}),
    ]:
        like_torch(op, *inputs, check=VALUES | {"dynamic": False}, **arguments)
    # Devices draw different numbers, so the rate is one at which none should drop anything.
    torch_case(
        f"attention-with-negligible-dropout-{dtype}",
        lambda x: mg.scaled_dot_product_attention(x, x, x, dropout_p=1e-9),
        lambda x: F.scaled_dot_product_attention(x, x, x),
        heads,
        order=0,
    )
    for kind, gates in [("rnn", 1), ("gru", 3), ("lstm", 4)]:
        torch_case(
            f"{kind}-{dtype}",
            lambda x, *weights, kind=kind: getattr(mg, kind)(x, [weights])[0],
            lambda x, w, u, kind=kind: torch.func.functional_call(
                getattr(torch.nn, kind.upper())(5, 3, bias=False),
                {"weight_ih_l0": w, "weight_hh_l0": u},
                x,
            )[0],
            sample((3, 4, 5), dtype),
            *(sample((3 * gates, n), dtype, -0.5, 0.5) for n in (5, 3)),
            order=0,
        )
