"""Random draws, by their means and variances, since devices draw different numbers."""

import numpy as np

import mpsgraph as mg

from . import case


def moments(x):
    draws = [mg.random.uniform(x), mg.random.normal(x), mg.dropout(x + 1)]
    draws.append(mg.random.categorical(x).astype(x.dtype))
    return mg.stack([mg.stack([mg.mean(draw), mg.var(draw)]) for draw in draws])


for name, dtype in [("random", "float32"), ("random-float64", "float64")]:
    case(
        name,
        moments,
        lambda x: np.array([[0.5, 1 / 12], [0, 1], [1, 1], [0.5, 0.25]], x.dtype),
        np.zeros((100_000, 2), dtype),
        atol=0.02,
        widen=False,  # the tolerance is for chance, so it must not shrink
    )
