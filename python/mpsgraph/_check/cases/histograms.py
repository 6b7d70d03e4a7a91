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
