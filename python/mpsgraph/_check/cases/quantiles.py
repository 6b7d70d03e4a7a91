"""Quantiles and medians, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import refusal, same
from .sorting import holed, ties, x

for method in ["linear", "lower", "higher", "nearest", "midpoint", "hazen", "inverted_cdf"]:
    same(
        f"quantile-{method}",
        lambda xp, t, method=method: [
            xp.quantile(t, [0, 0.26, 0.5, 1], (0, 2), method=method, keepdims=True),
            xp.percentile(t, 90, method=method),
        ],
        x,
    )
same(
    "median",
    lambda xp, t, n, q: [
        *(
            xp.median(t, 1),
            xp.nanmedian(t, 1),
            xp.nanmedian(t),
            xp.median(n, 1),
            xp.median(n[0, 0]),
        ),
        *(xp.nanpercentile(t, [10, 75], 0), xp.quantile(n, q, 1), xp.median(t[:, :0], 1)),
        xp.median(t[2:, :1] * 0 + np.float32([[1, np.inf, np.inf, 2]]), 1),
    ],
    holed,
    ties,
    np.float32([0.25, 0.5]),
)


for label, function, error, match in [
    ("quantile-range", lambda t: mg.quantile(t, 1.5), ValueError, "between"),
]:
    refusal(label, function, x, error=error, match=match)
