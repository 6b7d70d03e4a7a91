"""An optimiser's first step."""

import numpy as np

import mpsgraph as mg

from . import case, sample


def stepped(optimizer, x):
    w = x.graph.variable(np.ones(7), dtype=x.dtype)
    return w.read(after=optimizer(0.1).minimize(mg.sum(w * x), [w]))


x = sample(7)
case("sgd", lambda x: stepped(mg.optim.SGD, x), lambda x: 1 - 0.1 * x, x)
case("adam", lambda x: stepped(mg.optim.Adam, x), lambda x: 1 - 0.1 * x / (abs(x) + 1e-8), x)
