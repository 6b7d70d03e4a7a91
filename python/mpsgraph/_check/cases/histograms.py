"""Counts and histograms, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import case, refusal, same, sample
from .sorting import ties, x

case(
    "bincount",
    lambda n, w: [mg.bincount(n, size=4), mg.bincount(n, w, 9), mg.bincount(n[:0], minlength=2)],
    lambda n, w: [np.bincount(n)[:4], np.bincount(n, w, 9), np.bincount(n[:0], minlength=2)],
    ties[0],
    sample(40),
)
same(
    "histogram",
    lambda xp, t: [
        *(*xp.histogram(t), *xp.histogram(t, 4, (-1, 1), weights=t), *xp.histogram(t[:0], 2)),
        *(xp.histogram(t, [-2, 0, 0.5, 3], density=True)[0], *xp.histogram(t * 0, 3)),
        *xp.histogram2d(t[0].ravel(), t[1].ravel(), (2, 3)),
    ],
    x,
)


for label, function, match in [
    ("bincount-negative", lambda n: mg.bincount(n - 1, size=9), "negative"),
    ("bincount-past-minlength", lambda n: mg.bincount(n, minlength=2), "size="),
    ("digitize-unordered", lambda n: mg.digitize(1, n), "monotonic"),
]:
    refusal(label, function, ties[0], error=ValueError, match=match, at_run=True)


for label, function, error, match in [
    ("bincount-no-size", lambda t: mg.bincount(t.argmax(0)[0]), TypeError, "size="),
    ("histogram-range", lambda t: mg.histogram(t, 3, (1, 0)), ValueError, "range"),
]:
    refusal(label, function, x, error=error, match=match)

same(
    "histogram-of-large-integers",
    lambda xp, t: [
        *(*xp.histogram(t, 4), xp.histogram(t, 5, density=True)[0], xp.histogram(t[:1], 3)[0]),
        *(xp.histogram(t, 3, (1700000002.5, 1700000030))[0], xp.histogram2d(t, -t, 2)[0]),
        xp.histogram(t, [1700000000.5, 1700000009, 1700000020], density=True)[0],
        xp.histogram(t - t[0], 3, (0, t.shape[0]))[0],
    ],
    1_700_000_000 + 3 * np.arange(12),
)
case(
    "bincount-of-integer-weights",
    lambda n, w: mg.bincount(n, w, size=2),
    np.bincount,
    np.array([0, 0, 1]),
    np.int32([2**30 + 1, -(2**30), 5]),
)
case(
    "histogram-density-float16",
    lambda t, w: mg.histogram(t, 2, weights=w, density=True)[0],
    lambda t, w: np.histogram(t, 2, weights=w.astype(float), density=True)[0],
    np.float32([0, 0, 1, 1]),
    np.float16([6e4, 6e4, 6e4, 2e4]),
    widen=False,
)
