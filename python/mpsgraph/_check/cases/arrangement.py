"""Splitting, joining, repeating, padding and diagonals, against NumPy and PyTorch."""

import numpy as np

import mpsgraph as mg

from ..._graph.record import record
from . import ALL_DTYPES, EDGE_SHAPES, F, case, refusal, same, sample, torch_case

x, image = sample((3, 4, 5)), sample((2, 12, 4, 6))


def rearranged(xp, t):
    return [xp.flip(t), xp.tile(t, (2, 1, 2)), xp.roll(t, 5), xp.repeat(t, 2), xp.pad(t[None], 1)]


for dtype in ALL_DTYPES:
    same(
        f"rearranged-{dtype}",
        lambda xp, t: [*rearranged(xp, t), xp.pad(t, 2, "reflect"), xp.tril(t), xp.triu(t, 1)],
        sample((3, 4), dtype, 0, 99),
        dynamic=False,
    )
for shape in EDGE_SHAPES:
    same(f"rearranged-{shape}", rearranged, sample(shape))
same(
    "flip-roll",
    lambda xp, t, n: [
        *(xp.flip(t, 1), xp.flip(t, (0, -1)), xp.flipud(t), xp.fliplr(t)),
        *(xp.rot90(t, k, (2, 0)) for k in range(-1, 3)),
        *(xp.roll(t, -1, 0), xp.roll(t, (1, 7), (1, 2)), xp.roll(t, 2, (0, 0)), xp.roll(t, n, -1)),
    ],
    x,
    np.array(-7),
)
same(
    "tile-repeat",
    lambda xp, t: [
        *(xp.tile(t, 2), xp.tile(t, (2, 0, 1, 1)), xp.tile(t[0, 0], (t.shape[0], 2))),
        *(xp.resize(t, (7, 11)), xp.resize(t, t.shape[1]), xp.resize(t[:0], 2)),
        *(t.repeat(3, 1), t.repeat(0, -1), xp.repeat(t, [2, 0, 3], 0), xp.repeat(t, [2], 2)),
        *(
            xp.repeat(t, [0, 1, 0, 0], 1),
            xp.repeat(t, t.shape[0], 2),
            xp.repeat(t, xp.arange(3), 0),
        ),
    ],
    x,
)
case(
    "repeat-by-data",
    lambda t, n: [mg.repeat(t, n, 0, size=size) for size in (2, 4, 6)],
    lambda t, n: [t[rows] for rows in ([0, 0], [0, 0, 0, 2], [0, 0, 0, 2, 2, 2])],
    x,
    np.array([3, 0, 1]),
)
same(
    "split",
    lambda xp, t: [
        *(*xp.split(t, 2, 1), *xp.split(t, [1, 3, 9], -1), *xp.array_split(t, 3, 2)),
        *(*xp.hsplit(t, 2), *xp.vsplit(t, [1]), *xp.dsplit(t, [2]), *xp.array_split(t, 4)),
    ],
    x,
)
same("unstack", lambda xp, t: xp.unstack(t, axis=1), x, dynamic=False)
same(
    "join",
    lambda xp, t, v: [
        *(f([u, u]) for f in (xp.hstack, xp.vstack, xp.dstack) for u in (v[0], v, t[0], t)),
        *(xp.column_stack([v, t[0]]), xp.append(t, v), xp.append(t, t[:1], 0)),
        *(xp.block([[t[0], t[1]], [t[2], t[0]]]), xp.block([v, 1.5]), *xp.atleast_2d(v, t)),
        *(xp.atleast_1d(v[0]), xp.delete(t, -1, 1), xp.delete(v, 1), xp.insert(t, 1, 9, 2)),
        *(xp.insert(v, -1, [1, 2]), xp.insert(t[0], 5, v, 1)),
    ],
    x,
    sample(4),
)
same(
    "insert-delete-several",
    lambda xp, t: [xp.delete(t, [0, 2], 2), xp.delete(t, np.s_[::2]), xp.insert(t, [3, 0], 7, 1)],
    x,
    dynamic=False,
)
for mode in ["constant", "edge", "reflect", "symmetric", "wrap", "maximum", "mean", "median"]:
    same(
        f"pad-{mode}",
        lambda xp, t, mode=mode: [
            xp.pad(t, widths, mode) for widths in [1, (0, 2), ((2, 3), (11, 9)), ((t.shape[0],),)]
        ],
        x[0],
    )
same(
    "pad-options",
    lambda xp, t, n: [
        xp.pad(t, 1, constant_values=np.nan),
        xp.pad(t, (1, 2), constant_values=((1, 2), (3, 4))),
        xp.pad(t, 1, constant_values=t[0, 0]),
        xp.pad(n, 1, constant_values=2**63 - 1),
        xp.pad(n, 1, "mean"),
        xp.pad(t, (2, 3), "linear_ramp", end_values=(1, -1)),
        xp.pad(t, 1, "minimum", stat_length=2),
        xp.pad(t, (1, 2), "reflect", reflect_type="odd"),
        xp.pad(t[:1], 2, "reflect"),
        xp.pad(t[:0], 1),
    ],
    x[0],
    np.array([1, 2, 2]),
)
same(
    "diagonals",
    lambda xp, t: [
        *(t.diagonal(k, 2, 1) for k in (-9, -1, 0, 2, 9)),
        *(t.trace(), xp.trace(t > 0, 1, 1, 2), xp.diag(t[0], -1), xp.diagflat(t[0, :2], 1)),
        *(xp.diag(t[0, 0], k) for k in (-2, 0, 1)),
        *(f(t, k) for f in (xp.tril, xp.triu) for k in (-9, -1, 0, 2)),
        *(xp.tril(t[0, 0]), xp.triu(t[:, :0]), xp.diagonal(t[:0])),
    ],
    x,
)
case("band_part", lambda t: mg.band_part(t, 1, 2), lambda t: np.triu(np.tril(t, 2), -1), x)
WINDOWS = [(3, 1), (20, -1), ((2, 17), None), ((2, 2), (1, 1))]
case(
    "sliding_window_view",
    lambda t: [mg.sliding_window_view(t, *arguments) for arguments in WINDOWS],
    lambda t: [np.lib.stride_tricks.sliding_window_view(t, *arguments) for arguments in WINDOWS],
    sample((3, 22)),
)


def regrouped(t):
    last = t.transpose(0, 2, 3, 1)
    return [
        mg.space_to_depth(t, (2, 3)),
        mg.depth_to_space(t, 2, mode="CRD"),
        mg.depth_to_space(last, 2, layout="NHWC").transpose(0, 3, 1, 2),
        mg.space_to_batch(t, 2),
        mg.batch_to_space(mg.space_to_batch(last, 2, layout="NHWC"), 2, layout="NHWC"),
    ]


def regrouped_by_slices(t):
    return [
        np.concatenate([t[..., i::2, j::3] for i in range(2) for j in range(3)], 1),
        t.reshape(2, 3, 2, 2, 4, 6).transpose(0, 1, 4, 2, 5, 3).reshape(2, 3, 8, 12),
        t.reshape(2, 2, 2, 3, 4, 6).transpose(0, 3, 4, 1, 5, 2).reshape(2, 3, 8, 12),
        np.concatenate([t[..., i::2, j::2] for i in range(2) for j in range(2)]),
        t.transpose(0, 2, 3, 1),
    ]


case("space-depth-batch", regrouped, regrouped_by_slices, image)


def torch_rearranged(t):
    return [
        *(t.flip(1), t.roll(2, 2), t.tile(2, 1, 2), t.repeat_interleave(2, 1), t.tril(1)),
        *(t.diagonal(1, 1, 2), t[0, 0].diag(1), t.unfold(2, 3, 1)),
        *(
            F.pad(t, (1, 2, 2, 0), mode)
            for mode in ("constant", "replicate", "reflect", "circular")
        ),
    ]


torch_case(
    "rearranged-gradients",
    lambda t: [
        *(mg.flip(t, 1), mg.roll(t, 2, 2), mg.tile(t, (2, 1, 2)), t.repeat(2, 1), mg.tril(t, 1)),
        *(t.diagonal(1, 1, 2), mg.diag(t[0, 0], 1), mg.sliding_window_view(t, 3, 2)),
        *(mg.pad(t, [(0, 0), (2, 0), (1, 2)], m) for m in ("constant", "edge", "reflect", "wrap")),
    ],
    torch_rearranged,
    x,
)

for label, function, error, match in [
    ("split-unequal", lambda t: mg.split(t, 2), ValueError, "equal parts"),
    ("pad-negative", lambda t: mg.pad(t, -1), ValueError, "negative"),
    ("pad-mode", lambda t: mg.pad(t, 1, "mirror"), ValueError, "mode"),
    ("pad-keyword", lambda t: mg.pad(t, 1, "edge", constant_values=1), ValueError, "not take"),
    ("pad-empty-edge", lambda t: mg.pad(t[:0], 1, "edge"), ValueError, "empty"),
    ("tile-too-large", lambda t: mg.tile(t, (2**40, 2**40)), ValueError, "too large"),
    ("repeat-negative", lambda t: mg.repeat(t, [1, -1, 1], 0), ValueError, "negative"),
    ("repeat-by-data", lambda t: mg.repeat(t, t[:, 0, 0] > 0, 0), TypeError, "size="),
    ("flip-axis", lambda t: mg.flip(t, 3), IndexError, "axis 3"),
    ("window-too-long", lambda t: mg.sliding_window_view(t, 4, 0), ValueError, "fit"),
    ("blocks-unequal", lambda t: mg.space_to_depth(t[None], 2), ValueError, "divide"),
]:
    refusal(label, function, x, error=error, match=match)

same(
    "pad-of-large-integers",
    lambda xp, t: [xp.pad(t, 4, mode) for mode in ("mean", "median", "linear_ramp")],
    1_700_000_000 + np.array([[0, 3, 4, 7], [-5, 2, 3, 6], [1, 1, 2, 2]]),
)
case(
    "pad-mean-whose-sum-overflows",
    lambda t: mg.pad(t, (1, 0), "mean")[0],
    lambda t: np.int64(sum(t.tolist()) // len(t)),
    2**62 + np.array([1, 2, 6]),
)

# Padded plans rest on this op, which no public function records.
for dtype, value, stored in [("float32", -np.inf, -np.inf), ("int64", np.inf, 2**63 - 1)]:
    case(
        f"mask_padding-{dtype}",
        lambda t, n, value=value: record("mask_padding", [t, n], axis=1, value=value),
        lambda t, n, stored=stored: np.where(np.arange(5)[:, None] < n, t, t.dtype.type(stored)),
        sample((2, 5, 3), dtype),
        np.array(3, np.int32),
    )
