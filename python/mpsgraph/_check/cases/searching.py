"""Searches and selections, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import SPECIALS, case, refusal, same, sample
from .sorting import holed, ties, x

same(
    "searchsorted",
    lambda xp, t, v: [
        *(xp.searchsorted(xp.sort(t), v, side) for side in ("left", "right")),
        *(xp.searchsorted(t, 0.5, sorter=t.argsort()), xp.searchsorted(t[:0], v)),
        *(xp.digitize(v, bins, right) for bins in ([-1, 0, 1], [1, 0, -1]) for right in (0, 1)),
        *(xp.isin(v, t), xp.isin(v, [0, 1]), xp.isin(v, [], invert=True), xp.count_nonzero(v, 0)),
    ],
    SPECIALS,
    np.stack([SPECIALS, SPECIALS + 0.5]),
)
same(
    "isin-of-narrow-types",
    lambda xp, t: [
        xp.isin(t.astype(d), (t[0] // 2 * 2).astype(d)) for d in ("bool", "uint8", "float16")
    ],
    ties,
)
same(
    "interp",
    lambda xp, t, at, f: [
        *(xp.interp(t, at, f), xp.interp(t, at, f, -9, 9), xp.interp(at, at, f)),
        *(xp.interp(t[1:2], at[:1], f[:1]), xp.interp(t[3:], at, f, period=5)),
        xp.interp(t[-9:], at, f + f[::-1] * 1j),
    ],
    np.concatenate([SPECIALS, sample(9)]),
    np.float32([-2, -1, 0.25, 2]),
    sample(4),
)


def padded(values, size, fill=0):
    spare = np.full((size, *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, spare])[:size]


for size in [0, 5, 99]:
    case(
        f"nonzero-{size}",
        lambda t, size=size: [
            *mg.nonzero(t > 1, size=size),
            mg.argwhere(t[0] > 1, size=size, fill_value=-1),
            mg.flatnonzero(t[:0], size=size),
            *(mg.flatnonzero(mask, size=size, fill_value=-1) for mask in (t == t, t != t)),
            mg.extract(t > 1, t, size=size, fill_value=9),
            t.compress(t[:, 0, 0] > 0, 0, size=size),
        ],
        lambda t, size=size: [
            *(padded(at, size) for at in np.nonzero(t > 1)),
            padded(np.argwhere(t[0] > 1), size, -1),
            np.zeros(size, np.int64),
            *(padded(np.flatnonzero(mask), size, -1) for mask in (t == t, t != t)),
            padded(t[t > 1], size, 9),
            padded(t[t[:, 0, 0] > 0], size),
        ],
        x,
    )
for label, values, size in [("ties", ties, 8), ("cut", ties, 3), ("nan", holed, 40)]:
    case(
        f"unique-{label}",
        lambda t, size=size: mg.unique(t, True, True, True, size=size),
        lambda t, size=size: [
            part if i == 2 else padded(part, size)
            for i, part in enumerate(np.unique(t, True, True, True))
        ],
        values,
    )
same(
    "sizes-from-constants",
    lambda xp: [
        *(*xp.nonzero(xp.eye(3)), xp.bincount([1, 4, 1]), xp.unique(xp.zeros(0))),
        *xp.unique(ties[:2] % 2, return_counts=True, axis=1),
    ],
    dynamic=False,
)


for label, function, error, match in [
    ("nonzero-no-size", mg.nonzero, TypeError, "size="),
    ("unique-no-size", mg.unique, TypeError, "size="),
    ("searchsorted-rank", lambda t: mg.searchsorted(t, 0), ValueError, "rank 1"),
]:
    refusal(label, function, x, error=error, match=match)

SECONDS = 1_700_000_000 + 3 * np.arange(12)
TENTHS = np.arange(1, 11) / 10
same(
    "searches-across-types",
    lambda xp, t, f, u, i: [
        *(xp.isin(t, [1700000003.0, 1700000006.5]), xp.isin(t, SECONDS[1:] + TENTHS[-1] * 3)),
        *(xp.isin(f, TENTHS), xp.isin(TENTHS, f), xp.isin(t, f), xp.isin([0.1, np.nan], [np.nan])),
        *(xp.searchsorted(t, 1700000004.5), xp.searchsorted(SECONDS + 0.5, t, "right")),
        *(xp.searchsorted(f, 0.7), xp.searchsorted(TENTHS[::-1], f, sorter=np.arange(10)[::-1])),
        *(xp.digitize(t, [1700000004.5]), xp.digitize(f, TENTHS), xp.digitize(f, TENTHS[::-1])),
        *(xp.isin(u, i), xp.searchsorted(u, i)),
    ],
    SECONDS,
    TENTHS.astype(np.float32),
    np.uint64([0, 2**24, 2**24 + 1]),
    np.int64([-1, 2**24 + 1]),
)
same(
    "interp-extremes",
    lambda xp, t, v: [
        xp.interp(t[1:] - 1, t, np.arange(12.0)),
        xp.interp(t, t[:4], v[:4], period=20),
        *(xp.interp(v, [0, 1, 2], f) for f in ([-np.inf, 0, np.inf], [np.inf, np.inf, -np.inf])),
        *(xp.interp(v, [-np.inf, 1, np.inf], [5, 6, 7]), xp.interp(v, [-3e38, 3e38], [-1, 3])),
    ],
    SECONDS,
    np.float32([-1, 0, 0.5, 1, 1.25, 2, 3, np.nan]),
)
