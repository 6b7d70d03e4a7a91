"""Reductions, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import ALL_DTYPES, INTEGERS, case, extremes, refusal, same, sample

ORDERED = ["max", "min"]
POSITIONS = ["argmax", "argmin"]
TOTALS = ["sum", "prod", "mean", "var", "std", "any", "all"]


def reference(name, x, **arguments):
    """NumPy's result in 64 bits, in the type that we promise."""
    if x.dtype.kind in "biu":
        return getattr(np, name)(x, **arguments)
    result = getattr(np, name)(x.astype(np.result_type(x.dtype, np.float64)), **arguments)
    return result.astype(x.dtype) if result.dtype.kind == "f" and x.itemsize == 2 else result


def group(label, names, x, tolerance=None, **arguments):
    case(
        f"reduce-{label}",
        lambda t: [getattr(mg, name)(t, **arguments) for name in names],
        lambda a: [reference(name, a, **arguments) for name in names],
        x,
        rtol=tolerance,
        any_rank=not (arguments.get("keepdims") and arguments.get("axis") is None),
    )


for dtype in ALL_DTYPES:
    ordered = [] if dtype == "complex64" else ORDERED + POSITIONS
    for axis in [None, 0, -1]:
        group(f"{dtype}-{axis}", TOTALS + ordered, sample((3, 5), dtype, -2, 3), axis=axis)
for dtype in INTEGERS:
    group(f"extremes-{dtype}", ["sum", "prod", *ORDERED, *POSITIONS], extremes(dtype))

rank5 = sample((2, 3, 1, 4, 5), low=0.7, high=1.3)
for axis in [None, 0, 2, -1, (0, 3), (4, 1, 0), ()]:
    for keepdims in [False, True]:
        names = TOTALS + ORDERED + ([] if isinstance(axis, tuple) else POSITIONS)
        group(f"rank5-{axis}-{keepdims}", names, rank5, 2e-5, axis=axis, keepdims=keepdims)
group("rank9", ["sum", "max"], sample((2,) * 9), 2e-5, axis=(0, 2, 4, 6, 8))
group("rank0", TOTALS + ORDERED + POSITIONS, sample(()))
group("empty-axis", TOTALS, sample((3, 0)), axis=1)
group("empty-result", TOTALS + ORDERED + POSITIONS, sample((0, 3)), axis=1)

nan, inf = np.nan, np.inf
specials = np.float32([[1, nan, 3, nan], [nan] * 4, [-inf] * 4, [inf, 2, inf, 0], [4, 4, 1, 1]])
for axis in [None, 0, 1]:
    group(f"specials-{axis}", TOTALS + ORDERED + POSITIONS, specials, axis=axis)

group("long-sum", ["sum", "mean"], sample(1_000_003, low=0, high=1), 1e-6)
group("long-columns", ["sum", "max", "argmin"], sample((50_001, 3), low=0, high=1), axis=0)
group("long-rows", ["sum", "min", "argmax"], sample((3, 70_001), low=0, high=1), axis=1)
group("half-accumulates-in-float32", ["sum", "mean"], np.ones(5000, np.float16))
group("variance-far-from-zero", ["var", "std"], 1000 + sample(500), 1e-4)
group("variance-ddof", ["var", "std"], sample((4, 5)), axis=0, ddof=1)
case("sum-dtype", lambda x: x.sum(dtype="int8"), lambda x: x.sum(dtype="int8"), extremes("int8"))

x = sample((2, 3))
refusal("sum-axis", lambda t: t.sum(2), x, error=ValueError, match=r"sum.*axis 2.*\(2, 3\)")
refusal("sum-repeated-axis", lambda t: t.sum((0, -2)), x, error=ValueError, match="repeated")
refusal("sum-float-axis", lambda t: t.sum(0.5), x, error=TypeError, match="integers")
refusal("max-of-nothing", mg.max, sample((2, 0)), error=ValueError, match="max.*no identity")
refusal("argmin-of-nothing", mg.argmin, sample(0), error=ValueError, match="argmin.*no identity")

same(
    "statistics-of-large-integers",
    lambda xp, t: [
        *(xp.mean(t, dtype=np.int64), xp.mean(-t, 0, np.int64, where=t % 2 == 0)),
        *(xp.var(t), xp.std(t), xp.nanstd(t), xp.cov(t, -t), xp.gradient(t), xp.gradient(t, t)),
    ],
    1_700_000_000 + np.array([0, 2, 3, 7, 30, 31]),
)
case(
    "std-of-equal-values-gradient",
    lambda t: [mg.gradients(f(t), [t])[0] for f in (mg.std, mg.nanstd)],
    lambda t: [t * 0, t * 0],
    np.full(7, 0.1, np.float32),
    atol=0,
)
