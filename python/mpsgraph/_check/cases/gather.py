"""Taking elements by their indices, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import INTEGERS, case, refusal, same, sample

x = sample((3, 4, 5))

indices = np.array([[0, -1], [2, -3]])
for axis in [None, 0, 1, -1]:
    same(f"take-{axis}", lambda xp, t, i, a=axis: xp.take(t, i, a), x, indices, any_rank=True)
for dtype in INTEGERS:
    case(
        f"take-{dtype}-indices",
        lambda t, i: mg.take(t, i, 2),
        lambda t, i: t[:, :, i],
        x,
        sample(6, dtype, -4, 5),
    )
for mode in ["clip", "wrap"]:
    same(
        f"take-{mode}",
        lambda xp, t, i, m=mode: xp.take(t, i, 1, mode=m),
        x,
        np.array([-9, -1, 3, 4, 2**20]),
    )
same("take-scalar", lambda xp, t, i: xp.take(t, i, 1), x, np.array(2))
same("take-nothing", lambda xp, t, i: xp.take(t, i, 1), x, np.zeros(0, int))
same("take-rank5", lambda xp, t, i: xp.take(t, i, 0), sample((3, 2, 1, 2, 2)), indices)
same(
    "take_along_axis",
    lambda xp, t, i: xp.take_along_axis(t, i, 1),
    x,
    sample((3, 6, 5), int, -4, 4),
)
same(
    "take_along_axis-broadcast",
    lambda xp, t, i: xp.take_along_axis(t, i, -1),
    x,
    sample((1, 4, 2), int),
)


refusal("take-float-indices", lambda t: mg.take(t, [0.5]), x, error=TypeError, match="integer")
for index in [4, -5, 2**32]:
    refusal(
        f"take-{index}",
        lambda t, i: mg.take(t, i, 1),
        x,
        np.array([0, index]),
        error=IndexError,
        match="take.*axis 1",
        at_run=True,
    )
