"""Cases for what no public report says about MPSGraph. `mpsgraph check` lists their answers."""

import numpy as np

import mpsgraph as mg

from . import FLOATS, INTEGERS, case, same, sample

for dtype in FLOATS:
    case(
        f"question-nan_order-{dtype}",
        lambda x: (mg.sort(x), mg.argsort(x, stable=True), mg.argmax(x)),
        lambda x: (x[order := x.astype("float32").argsort(stable=True)], order, np.int64(1)),
        np.array([2, np.nan, -np.inf, 0.5, -np.nan, np.inf, -1]).astype(dtype),
    )
    same(
        f"question-negative_base-{dtype}",
        lambda xp, x, y: xp.power(x, y),
        np.array([[-2], [-0.5], [-1]]).astype(dtype),
        np.array([3, 2, -1, -2, 0, 0.5]).astype(dtype),
    )
    case(
        f"question-band_part-{dtype}",
        lambda x: [mg.band_part(x, 1, 2), mg.band_part(x, 0, -1)],
        lambda x: [np.triu(np.tril(x, 2), -1), np.triu(x)],
        sample((2, 5, 6), dtype),
    )
    case(
        f"question-depth_to_space-{dtype}",
        lambda x: mg.depth_to_space(x, 2),
        lambda x: x.reshape(1, 2, 2, 2, 3, 5).transpose(0, 3, 4, 1, 5, 2).reshape(1, 2, 6, 10),
        sample((1, 8, 3, 5), dtype),
    )
for dtype in INTEGERS:
    same(
        f"question-division_by_zero-{dtype}",
        lambda xp, x, y: (x // y, x % y, xp.fmod(x, y)),
        np.array([7, 0, -7, 7]).astype(dtype),
        np.array([0, 0, 0, 2], dtype),
    )
