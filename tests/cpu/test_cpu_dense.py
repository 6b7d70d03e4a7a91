"""What the CPU's dense kernels promise beyond their values: fusion, threads and fork."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpsgraph as mg
from compare import run
from mpsgraph._check.cases import sample

FORKING = """
import os, numpy as np, mpsgraph as mg
g = mg.Graph()
x = g.placeholder((600, 600), "complex64")
exe = g.compile([x], x @ x, device="cpu")
ones = np.ones((600, 600), np.complex64)
assert "BLAS" in str(exe.profile(ones))
if os.fork() == 0:
    os._exit(int((np.asarray(exe(ones)) != 600).any()))
assert os.wait()[1] == 0
assert (np.asarray(exe(ones)) == ones @ ones).all()
"""


def test_a_residual_block_is_two_steps(g):
    x = g.placeholder((1, 12, 12, 16))
    w, b = sample((3, 3, 16, 16)), sample((16,))
    y = mg.relu(mg.conv2d(x, w, b, padding=1, layout="NHWC"))
    y = mg.relu(mg.conv2d(y, w, b, padding=1, layout="NHWC") + x)
    profile = str(g.compile([x], y, device="cpu").profile(sample((1, 12, 12, 16))))
    assert profile.count("Winograd") == 2
    assert "loop" not in profile


@pytest.mark.parametrize("shape", [(64, 128), (67, 250), (300, 3)], ids=str)
@pytest.mark.parametrize("turned", [False, True])
def test_packed_weights_can_still_be_read(g, shape, turned):
    weights = sample(shape[::-1] if turned else shape, "int8", -9, 9).astype(np.float32)
    x, w = g.placeholder((None, shape[0])), g.constant(weights)
    y = x @ (w.T if turned else w)
    for rows in (5, 1):
        values = sample((rows, shape[0]), "int8", -9, 9).astype(np.float32)
        product = g.compile([x], y, device="cpu")(values)
        np.testing.assert_array_equal(product, values @ (weights.T if turned else weights))
        same, halved = g.run({}, [w, w[::2] / 2], device="cpu")
        np.testing.assert_array_equal(same, weights)
        np.testing.assert_array_equal(halved, weights[::2] / 2)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    "sizes",
    [(3, 4, 5), (37, 45, 70), (1, 900, 1), (70, 600, 1), (1, 600, 70), (9, 600, 500)],
    ids=str,
)
def test_each_method_of_products(sizes, dtype):
    def whole(*shape):
        x = sample(shape, "int32", -9, 9)
        return (x + 1j * (x * x % 7) if "complex" in dtype else x).astype(dtype)

    rows, depth, columns = sizes
    a, b, bias = whole(2, rows, depth), whole(depth, columns), whole(columns)

    def function(a, fed, turned, batch):
        return [a[0] @ fed, a[1] @ turned.T + bias, a @ b, a @ batch]

    arrays = a, b, b.T.copy(), np.stack([b, -b])
    for found, wanted in zip(run(function, *arrays, device="cpu"), function(*arrays), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_threads_share_the_blas_with_numpy(g):
    x = g.placeholder((600, 600), "complex64")
    exe = g.compile([x], x @ x, device="cpu")

    def square(seed):
        a = sample((600, 600), "int32", seed=seed).astype(np.complex64)
        np.testing.assert_array_equal(np.asarray(exe(a)), a @ a)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(square, range(8)))


def test_the_blas_works_on_both_sides_of_a_fork():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_large_cholesky_factor_reads_the_lower_triangle(dtype):
    lower = np.tril(np.random.default_rng(0).random((390, 390, 2)).view(complex)[..., 0], -1)
    a = (lower if "complex" in dtype else lower.real).astype(dtype) + 999 * np.eye(390, dtype=dtype)
    found = run(mg.linalg.cholesky, a, device="cpu")
    np.testing.assert_allclose(found, np.linalg.cholesky(a), atol=1e-5)
