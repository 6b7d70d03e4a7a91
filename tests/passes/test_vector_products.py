"""Products that share a pass over a matrix, or skip part of one. Whole numbers keep them exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsgraph as mg

# Each has the label that it earns on the CPU, if any.
PRODUCTS = {
    "chained": (lambda a, x, y: [(a @ x) @ a], "each side"),
    "chained_and_kept": (lambda a, x, y: [a.T @ (z := a @ x), z + y], "each side"),
    "independent": (lambda a, x, y: [a @ x + y, y @ a], "each side"),
    "columns_first": (lambda a, x, y: [a.T @ y, x @ a.T], "each side"),
    "needs_all_columns": (lambda a, x, y: [a @ (y @ a % 3)], "by a vector"),
    "needs_them_directly": (lambda a, x, y: [a @ ((y * 0 + 1) @ a)], "by a vector"),
    "computed": (lambda a, x, y: [(2 * a) @ x, y @ np.abs(a), (a * x).T @ y], "multiply sum"),
    "computed_and_kept": (lambda a, x, y: [b := 2 * a, b @ x], "by a vector"),
    "symmetric": (lambda a, x, y: [(b := a[:301, :130]) @ b.T + y[:301]], "triangle"),
    "symmetric_by_columns": (lambda a, x, y: [(b := a[:140, :290]).T @ b], "triangle"),
    "shifted": (lambda a, x, y: [a[:301, :130] @ a[1:302, :130].T], "matmul"),
}


def operands(shape, dtype):
    rng = np.random.default_rng(0)
    return [rng.integers(-1, 2, s, np.int8).astype(dtype) for s in (shape, shape[1], shape[0])]


def check(name, arrays, device):
    function, label = PRODUCTS[name]
    jitted = mg.jit(function, device=device, whole=True)
    for found, expected in zip(jitted(*arrays), function(*arrays), strict=True):
        assert_array_equal(found, expected, strict=True)
    assert mg.Device(device).kind != "cpu" or label in str(jitted.profile(*arrays))


@pytest.mark.parametrize("name", PRODUCTS)
def test_float64_on_the_cpu(name):
    check(name, operands((613, 431), np.float64), "cpu")


@pytest.mark.parametrize("name", ["chained", "independent"])
@pytest.mark.parametrize("shape", [(67, 8300), (16_001, 33)], ids=str)
def test_long_and_short_rows(name, shape):
    check(name, operands(shape, np.float32), "cpu")


def test_a_computed_matrix(device):
    check("computed", operands((190, 181), np.float32), device)


def test_a_few_rows_by_a_deep_matrix():
    a, b = np.full((3, 20_001), 0.1, np.float32), np.full((20_001, 193), 1.1, np.float32)
    found = mg.jit(np.matmul, device="cpu", whole=True)(a, b)
    assert_allclose(found, 20_001 * float(a[0, 0]) * float(b[0, 0]), 5e-6)
