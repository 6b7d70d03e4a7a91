"""Scans and differences, against NumPy and PyTorch."""

import numpy as np

import mpsgraph as mg

from . import case, refusal, same, sample, torch_case
from .sorting import SAMPLES, x

for label, values in SAMPLES.items():
    same(
        f"scans-{label}",
        lambda xp, t: [t.cumsum(), t.cumsum(0), t.cumprod(-1), xp.cumsum(t, -1, t.dtype)],
        values,
        dynamic=label.startswith("("),
        **({"atol": 1e-2} if label == "float16" else {}),
    )
    if values.ndim and values.dtype.kind != "c":
        case(
            f"running-extremes-{label}",
            lambda t: [mg.cummax(t, -1), mg.cummin(t, 0)],
            lambda t: [np.maximum.accumulate(t, -1), np.minimum.accumulate(t, 0)],
            values,
            dynamic=False,
        )


def exclusive(totals, first):
    return np.concatenate([np.full_like(totals[:, :1], first), totals[:, :-1]], 1)


case(
    "scans-exclusive-reverse",
    lambda t: [
        mg.cumsum(t, 1, reverse=True),
        mg.cumprod(t, 1, exclusive=True),
        mg.cummax(t, 1, exclusive=True, reverse=True),
        mg.cumulative_sum(t, axis=1, include_initial=True),
        mg.cumulative_prod(t[0, 0]),
    ],
    lambda t: [
        t[:, ::-1].cumsum(1)[:, ::-1],
        exclusive(t.cumprod(1), 1),
        exclusive(np.maximum.accumulate(t[:, ::-1], 1), -np.inf)[:, ::-1],
        np.concatenate([t[:, :1] * 0, t.cumsum(1)], 1),
        t[0, 0].cumprod(),
    ],
    x,
)
with_zeros = np.float32([[1.5, 0, 2, -1, 0, 3, 0.5], [2, 2, -1, 0.5, 2, 0, -1]])
torch_case(
    "scans-gradients",
    lambda t: [t.cumsum(1) ** 2, t.cumprod(1), t.cumprod(0), mg.cummax(t, 1), mg.cummin(t, 1)],
    lambda t: [t.cumsum(1) ** 2, t.cumprod(1), t.cumprod(0), t.cummax(1)[0], t.cummin(1)[0]],
    with_zeros,
    order=2,
    dynamic=False,
)
torch_case(
    "cumprod-complex", lambda t: t.cumprod(0), lambda t: t.cumprod(0), sample(5, "complex64", -1, 1)
)
same(
    "differences",
    lambda xp, t, c: [
        *(xp.diff(t, 2, 1), xp.diff(t, 9), xp.diff(t, prepend=0.5, append=t[..., :2])),
        *(*xp.gradient(t), xp.gradient(t, 0.5, axis=1, edge_order=2)),
        *(xp.gradient(t, c, axis=-1, edge_order=order) for order in (1, 2)),
        *(xp.ediff1d(t, [1, 2], 3), xp.unwrap(t), xp.unwrap(t, 2, 1, period=2)),
        *(xp.trapezoid(t), xp.trapezoid(t, c), xp.trapezoid(t, dx=0.1, axis=0)),
    ],
    x,
    np.float32([0, 1, 1.5, 3, 4, 6, 6.5]),
    atol=1e-5,
)


for label, function, error, match in [
    ("cumsum-axis", lambda t: t.cumsum(3), IndexError, "axis 3"),
    ("cummax-complex", lambda t: mg.cummax(t * 1j), TypeError, "float"),
]:
    refusal(label, function, x, error=error, match=match)

same(
    "differences-of-large-coordinates",
    lambda xp, t: [
        xp.gradient(t, 1e9 + np.array([0, 1, 3, 4.5])),
        xp.trapezoid(t, 1e9 + np.arange(4.0)),
    ],
    sample(4),
)
