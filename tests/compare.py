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


def precision_for(device):
    """What keeps a jitted function with float64 on the device."""
    return "float32" if mg.Device(device).kind == "metal" else None


def as_computed(expected, like, device):
    """NumPy's result, narrowed if `precision_for` has narrowed ours."""
    single = {"float32": "float64", "complex64": "complex128"}
    wide = single.get(np.asarray(like).dtype.name)
    is_narrowed = precision_for(device) and np.asarray(expected).dtype.name == wide
    return expected.astype(like.dtype) if is_narrowed else expected
