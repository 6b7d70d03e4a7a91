"""Sorting, against NumPy and PyTorch."""

import numpy as np

import mpsgraph as mg

from . import (
    EDGE_SHAPES,
    INTEGERS,
    SPECIALS,
    case,
    extremes,
    refusal,
    same,
    sample,
    torch_case,
    whole_range,
)

x, ties = sample((3, 4, 7)), sample((5, 40), "int32", 0, 6)
holed = np.where(sample((4, 9), seed=1) > 2, np.float32(np.nan), sample((4, 9)))
holed[0], holed[1, :2] = np.nan, [0.5, 0.5]
SAMPLES = {
    **{dtype: np.stack([extremes(dtype), extremes(dtype)[::-1]]) for dtype in INTEGERS},
    **{dtype: sample((3, 6), dtype, -1.5, 1.5) for dtype in ["bool", "float16", "complex64"]},
    **{str(shape): sample(shape) for shape in EDGE_SHAPES},
    "specials": np.stack([SPECIALS, SPECIALS[::-1]]),
    "long": sample((2, 5000), "int32", -99, 99),
}

for label, values in SAMPLES.items():
    if values.ndim == 0:
        continue
    same(
        f"sort-{label}",
        lambda xp, t: [
            xp.sort(t),
            xp.sort(t, None),
            t.argsort(stable=True),
            xp.sort(t, 0),
            xp.diff(t),
        ],
        values,
        dynamic=label.startswith("("),
    )

# Long enough that no GPU sorts a line in one block, and with integers that no float holds.
for dtype in ["float32", "float16", "int16", "int32", "uint32", "int64", "uint64"]:
    case(
        f"sort-large-{dtype}",
        lambda t: [
            *(mg.sort(t), mg.sort(t.T, 0), mg.argsort(t, stable=True), mg.top_k(t, 9)[0]),
        ],
        lambda t: [np.sort(t), np.sort(t).T, t.argsort(stable=True), np.sort(t)[:, :-10:-1]],
        whole_range((2, 20_011), dtype),
        dynamic=False,
    )


def descending(t, k):
    order = t.shape[-1] - 1 - np.argsort(t[..., ::-1], stable=True)[..., ::-1][..., :k]
    return np.take_along_axis(t, order, -1), order


for label, values, counts in [
    ("ties", ties, [0, 1, 3, 40]),
    ("nan", holed, [1, 4]),
    ("extremes", extremes("int64"), [5]),
    ("long", sample((2, 5003), "int32", 0, 900), [20]),
]:
    case(
        f"top_k-{label}",
        lambda t, counts=counts: [
            *(part for k in counts for part in mg.top_k(t, k)),
            *(mg.top_k(t.T, 2, 0, largest=False)[1].T, mg.argsort(t, descending=True)),
        ],
        lambda t, counts=counts: [
            *(part for k in counts for part in descending(t, k)),
            *(t.argsort(stable=True)[..., :2], descending(t, None)[1]),
        ],
        values,
    )
torch_case(
    "sort-gradients",
    lambda t: [mg.sort(t, 1) ** 2, mg.top_k(t, 3)[0], mg.quantile(t, 0.3, 2), mg.median(t, 2)],
    lambda t: [t.sort(1)[0] ** 2, t.topk(3)[0], t.quantile(0.3, 2), t.median(2)[0]],
    x,
    order=2,
    dynamic=False,
)
torch_case(
    "partition-gradient",
    lambda t: mg.partition(t, 100)[:100].prod() + (mg.partition(t, -9)[-9:] ** 2).sum(),
    lambda t: t.sort()[0][:100].prod() + (t.sort()[0][-9:] ** 2).sum(),
    1 + np.cos(np.arange(300, dtype=np.float32) * 0.7) / 100,
    rtol=2e-5,
)
same(
    "partition-of-other-types",
    lambda xp, t: [
        *(xp.partition(t.astype(d), -3, 0)[-3] for d in ("bool", "int8", "float16", "complex64")),
        *(xp.partition(t, 50, None)[50], xp.partition(t[:0], 2), xp.partition(t[:, :1], 0)),
    ],
    ties,
)
same(
    "partition-lexsort",
    lambda xp, t, k: [
        *(xp.partition(t, 2)[..., 2], xp.argpartition(t, [1, 2], 1)[:, 2]),
        xp.lexsort([k[0], k[1], k[2]]),
    ],
    x,
    ties,
)
for label, function, error, match in [
    ("top_k-too-many", lambda t: mg.top_k(t, 8), ValueError, "k is 8"),
    ("partition-kth", lambda t: mg.partition(t, 7), ValueError, "kth"),
]:
    refusal(label, function, x, error=error, match=match)

same(
    "sort-complex-with-nan",
    lambda xp, t: xp.argsort(t, stable=True),
    np.complex64([complex(a, b) for a in (np.nan, 2, 1) for b in (np.nan, 3, 0)]),
)
