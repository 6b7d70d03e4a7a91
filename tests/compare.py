"""Runs a function as a graph. The comparison is the one that `mpsgraph check` uses."""

import numpy as np

import mpsgraph as mg
from mpsgraph._check.compare import assert_matches, listed

__all__ = ["assert_matches", "listed", "run"]


def run(function, *arrays, device):
    """`function` of placeholders fed with the arrays; a list if it returns several tensors."""
    g = mg.Graph()
    feeds = [g.placeholder(array.shape, array.dtype) for array in arrays]
    targets = function(*feeds)
    results = g.run(dict(zip(feeds, arrays, strict=True)), listed(targets), device=device)
    results = [np.asarray(result) for result in results]
    return results if isinstance(targets, list | tuple) else results[0]
