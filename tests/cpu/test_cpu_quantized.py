"""The kernels for packed weights, on values for which they must be exact."""

import numpy as np
import pytest

import mpsgraph as mg
from mpsgraph._check.cases import sample, whole_range
from mpsgraph._graph.record import record


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("size", [1, 2**127])  # the second overflows a sum that lacks its scale
def test_each_weight_is_what_dequantize_gives(g, bits, size):
    q = mg.QuantizedMatrix(sample((600, 301)) / 8, bits, 24)
    x = g.placeholder((-1, 600))
    exe = g.compile([x], x @ q, device="cpu")
    for rows in (1, 2, 7, 150):
        picks = np.eye(600, dtype=np.float32)[::-1][:: 600 // rows][:rows] * np.float32(size)
        assert np.array_equal(exe(picks), picks @ q.dequantize())


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4, 1), (11, 67, 130), (150, 64, 400)])
def test_products_of_bytes(g, rows, depth, columns):
    a, b = whole_range((rows, depth), "uint8"), whole_range((depth, columns), "int8")
    x, weights = g.placeholder(a.shape, a.dtype), g.constant(b)
    exe = g.compile([x], record("byte_matmul", [x, weights]), device="cpu")
    assert np.array_equal(exe(a), a.astype(np.int32) @ b)
    assert np.array_equal(g.run({}, weights, device="cpu"), b)  # from the packed form
