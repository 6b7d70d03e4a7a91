"""Statistics, and reductions that skip NaN, against NumPy and PyTorch."""

import numpy as np

import mpsgraph as mg

from . import EDGE_SHAPES, refusal, same, sample, torch_case

x, y = sample((3, 4, 5)), sample((4, 5), seed=1)

holed = np.where(x > 1.5, np.float32(np.nan), x)
holed[0, 0] = np.nan
SKIPPING = ["nansum", "nanprod", "nanmax", "nanmin", "nanmean", "nanvar", "nanstd"]
for label, values in [
    ("nan", holed),
    ("float16", holed.astype("float16")),
    ("int32", sample((3, 4, 5), "int32")),
    ("rank5", sample(EDGE_SHAPES[2])),
]:
    same(
        f"skipping-nan-{label}",
        lambda xp, t: [
            *(getattr(xp, f)(t, -1) for f in SKIPPING),
            *(xp.nanmax(t), xp.nanvar(t, (0, 2), ddof=1, keepdims=True), xp.ptp(t, 1)),
            *(xp.nanargmax(t), xp.nanargmin(t[1], 0), xp.nancumsum(t, 0), xp.nancumprod(t, 0)),
        ],
        values,
        dynamic=label == "nan",
    )
for dtype in ["float32", "int8", "bool"]:
    same(
        f"reductions-with-where-and-initial-{dtype}",
        lambda xp, t, m: [
            *(f(t, 1, where=m) for f in (xp.sum, xp.prod, xp.any, xp.all, xp.mean)),
            *(f(t, 2, initial=1, where=m) for f in (xp.sum, xp.prod, xp.max, xp.min)),
            t[:, :0].max(1, initial=0),
        ],
        sample((3, 4, 5), dtype),
        y > 0,
    )
same(
    "skipping-nan-edges",
    lambda xp, a, b: [xp.nansum(a, 1), xp.nanmean(a, 1), xp.nanstd(b), xp.nanmin(b)],
    sample((2, 0, 3)),
    sample(()),
)
same(
    "averages",
    lambda xp, t, w: [
        *(*xp.average(t, 1, returned=True), xp.average(t, weights=abs(t))),
        *(*xp.average(t, 2, w[0], True), xp.average(t, (2, 1), w.T, keepdims=True)),
        *(xp.cov(t[0]), xp.cov(t[0, 0]), xp.cov(t[0], t[1], rowvar=False, bias=True)),
        *(xp.cov(t[0], fweights=[1, 2, 1, 3, 1], aweights=w[0]), xp.cov(t[0] + 1j * t[1])),
        *(xp.corrcoef(t[0]), xp.corrcoef(t[0, 0], t[0, 1])),
    ],
    x,
    abs(y),
)
torch_case(
    "statistics-gradients",
    lambda t: [mg.nansum(t, 1), mg.nanmean(t[1:], 1)],
    lambda t: [t.nansum(1), t[1:].nanmean(1)],
    holed,
)
torch_case(
    "cov-gradients", lambda t: [mg.cov(t), mg.corrcoef(t)], lambda t: [t.cov(), t.corrcoef()], y
)


refusal("average-weights", lambda t: mg.average(t, 0, t[0, 0]), x, error=ValueError, match="suit")
refusal(
    "nanargmax-all-nan",
    lambda t: mg.nanargmax(t, 2),
    holed,
    error=ValueError,
    match="NaN",
    at_run=True,
)
