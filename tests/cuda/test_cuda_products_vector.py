"""CUDA's products of a few rows, and those with quantised matrices, for each way to share them."""

import numpy as np
import pytest
from test_cuda import pytestmark  # noqa: F401

import mpsgraph as mg
from compare import run
from mpsgraph._check.cases import sample, whole_range
from mpsgraph._graph.record import record
from mpsgraph.ops._quantized import packed, times_levels

EPSILON = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-20, "float64": 2**-48}


def assert_close(ours, exact):
    error = EPSILON[ours.dtype.name] * np.abs(exact).max()
    np.testing.assert_allclose(ours.astype(np.float64), exact, rtol=0, atol=error)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype"),
    [
        (1, 2048, 1096, "bfloat16"),
        (3, 136, 25_000, "float16"),
        (2, 9000, 520, "float16"),
        (4, 1028, 1100, "float32"),
        (1, 700, 3002, "float64"),
    ],
)
def test_dense(rows, depth, columns, dtype, is_transposed):
    shapes = (rows, depth), (depth, columns), (columns,)
    x, w, bias = (sample(shape, dtype, -1, 1, seed=len(shape)) for shape in shapes)
    stored = np.ascontiguousarray(w.T) if is_transposed else w

    def products(x, fed):
        fed, constant = (
            m.T if is_transposed else m for m in (fed, x.graph.constant(stored, dtype))
        )
        return mg.relu(x @ fed + bias), abs(x @ constant)

    exact = x.astype(np.float64) @ w.astype(np.float64)
    with_bias, with_follower = run(products, x, stored, device="cuda")
    assert_close(with_bias, np.maximum(exact + bias.astype(np.float64), 0))
    assert_close(with_follower, abs(exact))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "group_size", "dtype"),
    [
        (1, 9000, 37, 32, "bfloat16"),
        (2, 1024, 300, 128, "float32"),
        (7, 400, 50, 40, "float16"),
        (16, 208, 33, 16, "float32"),
        (17, 200, 35, 8, "float16"),
        (40, 2048, 4500, 32, "float32"),
    ],
)
def test_quantized(rows, depth, columns, group_size, dtype, bits):
    w = sample((depth, columns), low=-1, high=1) + sample(columns, low=-1, high=1)
    q, x = mg.QuantizedMatrix(w, bits, group_size), sample((rows, depth), dtype, -1, 1)
    found = run(lambda x: abs(x @ q), x, device="cuda")
    assert_close(found, abs(x.astype(np.float64) @ q.dequantize()))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows", [1, 20])
def test_signed_levels_without_zero_points(rows, bits):
    levels = np.random.default_rng(0).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (20, 96))
    x, scales = sample((rows, 96)), sample((20, 3))
    octets = packed((levels % 2**bits).astype(np.uint8), bits).view(np.int8)
    layout = {"bits": bits, "group_size": 32, "rows": 96}
    found = run(lambda *xs: times_levels(*xs, None, **layout), x, octets, scales, device="cuda")
    assert_close(found, x.astype(np.float64) @ (levels * scales.repeat(32, 1)).T)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 1000, 48), (4, 130, 2064), (70, 208, 80), (65, 67, 130), (1500, 96, 1412)],
)
def test_bytes(rows, depth, columns):
    a, b = whole_range((rows, depth), "uint8"), whole_range((depth, columns), "int8")
    found = run(lambda *xs: record("byte_matmul", xs), a, b, device="cuda")
    np.testing.assert_array_equal(found, a.astype(np.float64) @ b)
