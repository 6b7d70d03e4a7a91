"""Matrix products, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import ALL_DTYPES, SPECIALS, bfloat16, case, refusal, same, sample

x = sample((3, 4, 5))


def product(a, b):
    if a.dtype.kind in "biu":
        return a @ b
    wide = np.result_type(a.dtype, np.float64) if a.dtype != bfloat16 else np.float64
    return np.asarray(a.astype(wide) @ b.astype(wide)).astype(a.dtype)


for dtype in ALL_DTYPES:
    case(
        f"matmul-{dtype}",
        mg.matmul,
        product,
        sample((2, 5, 7), dtype, -2, 3),
        sample((7, 3), dtype, -2, 3),
    )
for a, b in [
    ((4,), (4,)), ((4,), (4, 3)), ((3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)),
    ((3, 4), (2, 4, 5)), ((2, 1, 3, 4), (5, 4, 2)), ((2, 1, 2, 3, 4), (1, 3, 2, 4, 2)),
    ((3, 0), (0, 2)), ((0, 3), (3, 2)), ((1, 1), (1, 1)), ((67, 129), (129, 35)),
]:  # fmt: skip
    case(
        f"matmul-{a}-{b}",
        mg.matmul,
        product,
        sample(a, low=-1, high=1),
        sample(b),
        atol=2e-5,
        any_rank=True,
    )
same(
    "matmul-transposed",
    lambda xp, a, b: a.mT @ b.mT,
    sample((2, 5, 3)),
    sample((2, 4, 5)),
    atol=1e-5,
)
same("matmul-exact-integers", lambda xp, a: a @ a.T, sample((3, 4), "int64", 2**28, 2**29))
same("matmul-nan", lambda xp, a, b: a @ b, SPECIALS.reshape(3, 3), sample((3, 2), low=1))

refusal(
    "matmul-depth",
    mg.matmul,
    sample((2, 3)),
    sample((4, 5)),
    error=ValueError,
    match=r"matmul.*columns.*\(2, 3\).*\(4, 5\)",
)
refusal("matmul-scalar", lambda t: t @ 2, x, error=ValueError, match="matmul.*at least one axis")
