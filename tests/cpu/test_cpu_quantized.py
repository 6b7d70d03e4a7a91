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


@pytest.mark.parametrize(("bits", "group_size"), [(4, 32), (8, 40), (4, 192), (8, 384)])
def test_one_row_keeps_its_small_elements(g, bits, group_size):
    weights = sample((384, 141)) / 8
    weights[5::32, ::2] = 0
    q = mg.QuantizedMatrix(weights, bits, group_size)
    x, exact = g.placeholder((384,)), q.dequantize().astype(np.float64)
    exe = g.compile([x], x @ q, device="cpu")
    for size, outlier in [(1, 1), (1, 1e3), (1, 1e7), (1, 1e20), (1e-33, 0), (1, 1e35), (0, 0)]:
        row = sample(384) * np.float32(size)
        row[5::32] = outlier
        assert np.all(abs(exe(row) - row @ exact) <= 1e-6 * (abs(row) @ abs(exact)))
    row[7] = np.nan
    assert np.isnan(exe(row)).all()


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4, 1), (11, 67, 130), (150, 64, 400)])
def test_products_of_bytes(g, rows, depth, columns):
    a, b = whole_range((rows, depth), "uint8"), whole_range((depth, columns), "int8")
    x, weights = g.placeholder(a.shape, a.dtype), g.constant(b)
    exe = g.compile([x], record("byte_matmul", [x, weights]), device="cpu")
    assert np.array_equal(exe(a), a.astype(np.int32) @ b)
    assert np.array_equal(g.run({}, weights, device="cpu"), b)  # from the packed form


def test_unsigned_weights_come_back_from_their_packed_form(g):
    a, b = whole_range((3, 90), "uint8"), whole_range((70, 90), "uint8")
    x, weights = g.placeholder(a.shape, a.dtype), g.constant(b)
    signed = mg.view(weights.T ^ 128, "int8")
    exe = g.compile([x], record("byte_matmul", [x, signed]), device="cpu")
    assert np.array_equal(exe(a), a @ (b.T.astype(np.int32) - 128))
    assert np.array_equal(g.run({}, weights, device="cpu"), b)
