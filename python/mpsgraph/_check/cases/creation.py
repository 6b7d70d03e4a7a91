"""New tensors, against NumPy. The operand only supplies extents, which may be unknown."""

import numpy as np

import mpsgraph as mg

from . import ALL_DTYPES, EDGE_SHAPES, case, refusal, same, sample

x = sample((3, 4))

same(
    "filled",
    lambda xp, t: [
        *(xp.zeros(t.shape, dtype) for dtype in ALL_DTYPES),
        *(xp.ones(2), xp.ones(()), xp.zeros((0, 2)), xp.empty(t.shape) > np.inf),
        *(
            xp.full(t.shape, 7),
            xp.full((2, 4), t[0]),
            xp.full(2, 2**63 - 1),
            xp.full(2, 1.5, "int8"),
        ),
        *(xp.asarray([t[0], t[1] * 2]), xp.array([1, t[0, 0]], "float32", ndmin=3), xp.copy(t)),
    ],
    x,
)
for shape in EDGE_SHAPES:
    same(
        f"filled-like-{shape}",
        lambda xp, t: [xp.zeros_like(t), xp.ones_like(t, bool), xp.full_like(t, 2.5, shape=(2,))],
        sample(shape, "int16"),
        any_rank=True,
    )
same(
    "arange",
    lambda xp, t: [
        *(xp.arange(*bounds) for bounds in [(5,), (0,), (4, 1), (9, -2, -3), (0, 1, 0.1), (2.5,)]),
        *(xp.arange(t.shape[0]), xp.arange(t.shape[1], -5, -t.shape[0]), xp.arange(9, t.shape[0])),
        *(xp.arange(0, t.shape[0], 0.5), xp.arange(4, dtype="uint8"), xp.arange(2**62, 2**62 + 2)),
    ],
    x,
)
same(
    "linspace",
    lambda xp, t: [
        *(xp.linspace(0, 1, n) for n in (0, 1, 7, t.shape[1], t.shape[0] - 2)),
        *xp.linspace(t[0, 0], 5, 4, endpoint=False, retstep=True),
        *(xp.linspace(t[0], t[1], 3, axis=1), xp.linspace(-4, 9, 6, dtype="int32")),
        *(xp.logspace(0, 2, 5), xp.geomspace(-1, -100, 3), xp.linspace(1j, 2, 3)),
    ],
    x,
)
same(
    "grids",
    lambda xp, t: [
        *(xp.eye(t.shape[0]), xp.eye(2, t.shape[1], -1, "int8"), xp.eye(0), xp.identity(2)),
        *(xp.tri(t.shape[0], 5, 1), xp.indices(t.shape), *xp.indices((2, 3), sparse=True)),
        *xp.meshgrid(t[0], t[:, 0], [1, 2]),
        *xp.meshgrid(t[0], t[:, 0], indexing="ij", sparse=True),
        t[xp.ix_([2, 0], [True, False, True, True])],
        t[xp.diag_indices(3)],
    ],
    x,
)
same(
    "tapers-and-triangles",
    lambda xp, t: [
        *(f(n) for f in (xp.bartlett, xp.hanning, xp.hamming, xp.blackman) for n in (0, 1, t.size)),
        *(t[xp.tril_indices(3, 0, 4)], t[xp.triu_indices(3, 1)]),
        *(xp.vander(t[0]), xp.vander(t[0], 2, increasing=True)),
    ],
    x,
)

refusal(
    "created-in-another-graph",
    lambda t: t + mg.arange(4, graph=mg.Graph()),
    x,
    error=ValueError,
    match="different graphs",
)
refusal("zeros-negative", lambda: mg.zeros((2, -2)), error=ValueError, match="negative")
refusal("arange-step-zero", lambda: mg.arange(0, 3, 0), error=ValueError, match="zero")
refusal("arange-too-long", lambda: mg.arange(0, 1e12, 0.5), error=ValueError, match="too large")
refusal("linspace-negative", lambda: mg.linspace(0, 1, -1), error=ValueError, match="negative")
refusal("diag_indices-rank", lambda: mg.diag_indices(2, 2**63), error=ValueError, match="limit")

same(
    "ranges-of-large-integers",
    lambda xp, t: [
        xp.linspace(t[0], t[1], 9, dtype=int),
        xp.linspace(-t, t[::-1], 4, endpoint=False, dtype=int),
        xp.linspace(t[0], t[1], 3, retstep=True)[1],
    ],
    np.array([1_700_000_000, 1_700_000_021]),
)
same(
    "ranges-counted-in-float64",
    lambda xp, t: [
        *(xp.arange(0, t.shape[0], step) for step in (0.7, 0.35, 0.1, 1 / 3)),
        *(xp.arange(t.shape[0], 0.7, -0.7), xp.logspace(0, 15, 16, dtype=int)),
        xp.geomspace(1e-30, 1e30, 7),
    ],
    sample(21),
)
case(
    "ranges-of-far-ends",
    lambda t: [mg.linspace(-t[1], t[1], 5), mg.geomspace(t[0], t[1], 3)[::2]],
    lambda t: [t[1] * np.linspace(-1, 1, 5), t],
    np.float32([1e-30, 3e38]),
    atol=0,
)
same(
    "made-in-float64",
    lambda xp, t: [
        *(xp.arange(0, t.shape[0], 0.1, dtype=float), xp.linspace(0.1, 1, t.shape[0], dtype=float)),
        *(xp.logspace(0.1, 2, t.shape[0], dtype=float), xp.geomspace(t[0], 7.1, 5)),
        *(xp.full(2, 0.1, float), xp.eye(2, dtype=float), xp.fft.fftfreq(7, t[0])),
    ],
    sample(3, "float64", low=1),
)
