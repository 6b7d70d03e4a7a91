"""Reshaping, slicing and joining, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import ALL_DTYPES, EDGE_SHAPES, case, refusal, same, sample


def movements(xp, x, y):
    return [
        x.reshape(4, -1),
        x.T,
        x.transpose(1, 2, 0),
        x[::-1, 1:, ::3],
        xp.concatenate([x, y, x], 1),
        xp.stack([x, y], -1),
        xp.broadcast_to(x[:, :1], (2, 2, 5, 4)),
        xp.take(x, [2, -1, 0, 0], 1),
    ]


for dtype in ALL_DTYPES:
    inputs = sample((2, 3, 4), dtype, 0, 99), sample((2, 3, 4), dtype, 0, 99, seed=1)
    same(f"movements-{dtype}", movements, *inputs, any_rank=True, rtol=0, atol=0)

for shape in EDGE_SHAPES:
    same(
        f"movements-{shape}",
        lambda xp, x: [x.ravel(), x.T, x[..., None], xp.stack([x, x]), xp.squeeze(x), x[...]],
        sample(shape),
        any_rank=True,
    )

x = sample((3, 4, 5))
same("moveaxis", lambda xp, t: [xp.moveaxis(t, 0, -1), xp.moveaxis(t, (0, 1), (-1, 0))], x)
same("swapaxes", lambda xp, t: [t.swapaxes(0, -1), t.swapaxes(2, -1), t.swapaxes(1, 1), t.mT], x)
same("expand-squeeze", lambda xp, t: xp.expand_dims(t, (0, -2)).squeeze(0), x, any_rank=True)
same("broadcast_arrays", lambda xp, a, b: xp.broadcast_arrays(a, b), sample((3, 1)), sample(4))
same("rank16", lambda xp, t: t.T + 1, sample((2, 1) * 8))
same("large-transpose", lambda xp, t: t.transpose(0, 2, 1) * 2, sample((3, 130, 67)))
same("reshape-of-a-transpose", lambda xp, t: t.T.reshape(6, 10)[1:, ::2] + 1, x)
same(
    "concatenate-empty", lambda xp, a, b: xp.concatenate([b, a, b]), sample((2, 3)), sample((0, 3))
)
same("concatenate-flat", lambda xp, a, b: xp.concatenate([a, b], None), x, sample(2, "int8"))
same("stack-many", lambda xp, t: xp.stack([t + i for i in range(70)], 1), sample((2, 3)))
same("symbolic-sizes", lambda xp, t: t.reshape(t.shape[0] * t.shape[1], -1)[: t.shape[2] - 1], x)
same("symbolic-operand", lambda xp, t: t.sum(0) / t.shape[0] + t.shape[1] ** -0.5, x)
case(
    "shape-as-sizes",
    lambda a, b: a.reshape(mg.shape(b)[::-1]),
    lambda a, b: a.reshape(b.shape[::-1]),
    x,
    x,
)
same("size-from-a-feed", lambda xp, t, n: t[:n].reshape(n, -1), x, np.array(2))

for key in np.s_[
    1, -1, 1:, :-1, ::-1, 5:1:-2, -99:99, 99:, 2:2, ::7, ::-7, None, ..., (),
]:  # fmt: skip
    same(f"index-{key}", lambda xp, t, key=key: t[key], x, any_rank=True)
for key in [np.s_[1, 2, 3], np.s_[:, -1], np.s_[..., 1, ::-2], np.s_[None, 0, ..., None, 2:]]:
    same(f"index-{key}", lambda xp, t, key=key: t[key], x, any_rank=True)

refusal(
    "reshape-volume", lambda t: t.reshape(7, -1), x, error=ValueError, match="reshape.*60 elements"
)
refusal(
    "reshape-two-holes", lambda t: t.reshape(-1, -1), x, error=ValueError, match="more than one -1"
)
refusal(
    "reshape-rank17", lambda t: t.reshape([1] * 16 + [60]), x, error=ValueError, match="limit of 16"
)
refusal(
    "too-many-elements",
    lambda t: mg.broadcast_to(t, (2**31, 3, 4, 5)),
    x,
    error=ValueError,
    match=r"2\^31",
)
refusal(
    "too-many-bytes",
    lambda t: mg.broadcast_to(t, (2**25, 3, 4, 5)),
    x,
    error=ValueError,
    match=r"2\^32 bytes",
)
refusal(
    "broadcast-narrower",
    lambda t: mg.broadcast_to(t, (1, 4, 5)),
    x,
    error=ValueError,
    match="broadcast_to",
)
refusal("transpose-short", lambda t: t.transpose(0, 1), x, error=ValueError, match="every axis")
refusal("squeeze-long-axis", lambda t: t.squeeze(0), x, error=ValueError, match="extent 1")
refusal(
    "concatenate-extents",
    lambda t: mg.concatenate([t, t[:, :1]]),
    x,
    error=ValueError,
    match="concatenate.*axis 1",
)
refusal("stack-nothing", lambda: mg.stack([]), error=ValueError, match="at least one")
refusal("index-past-the-end", lambda t: t[3], x, error=IndexError, match="index 3")
refusal("slice-step-zero", lambda t: t[::0], x, error=ValueError, match="zero")
