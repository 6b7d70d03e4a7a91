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

# In float64, 0.3 * 100 is 30 and 0.07 * 100 is just above 7.
for method in [
    *("lower", "higher", "nearest", "midpoint"),
    *("inverted_cdf", "averaged_inverted_cdf", "closest_observation", "weibull"),
]:
    same(
        f"quantile-places-{method}",
        lambda xp, t, method=method: xp.nanpercentile(t, np.arange(201) / 2, 1, method=method),
        np.where(np.arange(101) < [[101], [100], [51], [2]], np.arange(101), np.nan).astype("f4"),
    )
same(
    "quantile-of-far-neighbours",
    lambda xp, t: xp.median(t) / 1e38,
    np.float32([-1e38, 3e38]) * np.float32([3, 1.1]),
    widen=False,
)
