"""CUDA's factorisations, at sizes on both sides of each change of routine."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from test_cuda import pytestmark  # noqa: F401
from test_cuda_algorithms import run

import mpsgraph as mg
from mpsgraph import linalg

each_type = pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
SQUARES = [(1, 1), (5, 5), (70_000, 3, 3), (3, 32, 32), (300, 33, 33), (2, 100, 100), (300, 300)]
OBLONGS = [(50, 7, 3), (50, 3, 7), (40, 9), (9, 40), (2, 150, 70), (70, 150), (9, 40, 3)]


def normal(shape, dtype):
    parts = np.random.default_rng(0).standard_normal((2, *shape)) / shape[-1] ** 0.5
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)


def regular(shape, dtype):
    """Its rows are out of order, so that it needs pivoting."""
    a = normal(shape, dtype) / 2 + 4 * np.eye(shape[-1], dtype=dtype)
    return np.random.default_rng(1).permutation(a, axis=-2) / 4


def wide(a):
    return a.astype(np.result_type(a, np.float64))


def adjoint(a):
    return wide(a).mT.conj()


def assert_near(actual, expected, dtype, roundings=64):
    """Within some roundings of the largest element."""
    allowed = roundings * float(np.finfo(dtype).eps) * float(np.abs(expected).max())
    assert np.abs(wide(actual) - expected).max() <= allowed


def assert_orthonormal(columns):
    assert_near(adjoint(columns) @ columns, np.eye(columns.shape[-1]), columns.dtype, 128)


@each_type
@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_systems_and_determinants(shape, dtype):
    a, b = regular(shape, dtype), normal((*shape[:-1], 2), dtype)
    x, inverse, det, sign, logarithm = run(
        lambda a: [linalg.solve(a, b), linalg.inv(a), linalg.det(a), *linalg.slogdet(a)], a
    )
    assert_near(x, np.linalg.solve(wide(a), b), dtype)
    assert_near(inverse, np.linalg.inv(wide(a)), dtype)
    for ours in det, sign * np.exp(logarithm):
        assert_near(ours, np.linalg.det(wide(a)), dtype, 256)


@each_type
@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_cholesky_factors_and_triangular_systems(shape, dtype):
    a, b = regular(shape, dtype), normal((*shape[:-1], 2), dtype)
    a = (a @ adjoint(a)).astype(dtype)

    def results(a):
        solutions = [linalg.solve_triangular(a, b, lower=lower) for lower in (True, False)]
        return linalg.cholesky(mg.tril(a)), *solutions

    factor, from_lower, from_upper = run(results, a)
    assert_near(factor, np.linalg.cholesky(wide(a)), dtype)
    assert_near(np.tril(wide(a)) @ from_lower, b, dtype)
    assert_near(np.triu(wide(a)) @ from_upper, b, dtype)


@pytest.mark.parametrize("shape", [(1, 3, 3), (50, 3, 3), (2, 100, 100)], ids=str)
def test_failures_raise_and_nan_spreads(shape):
    a = np.float32(np.eye(shape[-1]) * np.ones(shape))
    a[-1, 1, 1] = 0
    for function in linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a):
        with pytest.raises(LinAlgError):
            run(lambda a, function=function: [function(a)], a)
    assert [x[-1] for x in run(lambda a: [linalg.det(a), *linalg.slogdet(a)], a)] == [0, 0, -np.inf]
    a[-1, 1, 1] = np.nan
    for result in run(lambda a: [linalg.inv(a), linalg.det(a), linalg.qr(a).R], a):
        assert np.isnan(result[-1]).any()
        assert not np.isnan(result[:-1]).any()
    with pytest.raises(LinAlgError):
        run(lambda a: [linalg.svdvals(a)], a)


def test_a_determinant_does_not_overflow_on_the_way():
    a = np.diag([1e200, 1e200, 1e-200, -1e-200])
    assert_near(run(lambda a: [linalg.det(a)], a)[0], -1, "float64")


def check_qr(a, mode):
    q, r = run(lambda a: linalg.qr(a, mode), a)
    assert_near(wide(q) @ r, a, a.dtype)
    assert_orthonormal(q)
    assert not np.tril(r, -1).any()


def check_svd(a, full):
    u, s, vh, alone = run(lambda a: [*linalg.svd(a, full), linalg.svdvals(a)], a)
    k = s.shape[-1]
    assert_near(wide(u)[..., :k] * s[..., None, :] @ vh[..., :k, :], a, a.dtype, 128)
    for vectors in u, vh.mT:
        assert_orthonormal(vectors)
    for values in s, alone:
        assert_near(values, np.linalg.svdvals(wide(a)), a.dtype)


def check_eigh(a):
    values, vectors, alone = run(lambda a: [*linalg.eigh(mg.tril(a)), linalg.eigvalsh(a)], a)
    assert_near(wide(vectors) * values[..., None, :] @ adjoint(vectors), a, a.dtype, 128)
    assert_orthonormal(vectors)
    for ours in values, alone:
        assert_near(ours, np.linalg.eigvalsh(wide(a)), a.dtype)


@each_type
@pytest.mark.parametrize("shape", SQUARES + OBLONGS, ids=str)
def test_qr_and_svd(shape, dtype):
    for is_full in {False, shape in OBLONGS}:
        check_qr(normal(shape, dtype), "complete" if is_full else "reduced")
        check_svd(normal(shape, dtype), is_full)


@each_type
@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_eigh(shape, dtype):
    a = normal(shape, dtype)
    check_eigh(a + a.mT.conj())


@each_type
@pytest.mark.parametrize("shape", [(3, 6, 4), (3, 90, 70), (3, 70, 90)], ids=str)
def test_singular_and_nearly_singular_matrices(shape, dtype):
    u, s, vh = np.linalg.svd(wide(normal(shape, dtype)), full_matrices=False)
    for least in np.finfo(dtype).eps * np.array([1e-3, 1, 30, 1e3]):
        s[0], s[1], s[2, 2:] = np.geomspace(1, least, s.shape[1]), 0, 0
        a = (u * s[:, None] @ vh).astype(dtype)
        check_svd(a, False)
        check_qr(a, "reduced")


@pytest.mark.parametrize("shape", [(4, 3, 3), (70, 70)], ids=str)
@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1e30), ("complex64", 1e-30), ("float64", 1e-300)]
)
def test_squares_neither_overflow_nor_vanish(shape, dtype, scale):
    a = normal(shape, dtype) * scale
    check_qr(a, "reduced")
    check_svd(a, False)
    check_eigh(a + a.mT.conj())


@each_type
@pytest.mark.parametrize(
    ("shape", "scale"), [((3, 9, 9), 1), ((2, 256, 256), 1), ((257, 257), 1e30)]
)
def test_eig(shape, scale, dtype):
    a = normal(shape, dtype) * scale
    values, vectors, alone = run(lambda a: [*linalg.eig(a), linalg.eigvals(a)], a)
    scaled = wide(vectors) * values[..., None, :]
    assert_near(wide(a) @ vectors, scaled, dtype, 512)
    assert_near(np.linalg.norm(wide(vectors), axis=-2), 1, dtype)
    for ours in values, alone:
        assert_near(np.sort(abs(ours)), np.sort(abs(np.linalg.eigvals(wide(a)))), dtype, 4096)


def test_queues_on_several_threads_share_the_libraries(g):
    x = g.placeholder((100, 100), mg.float64)
    y = x
    for _ in range(2):
        y = linalg.inv(y.T @ y @ y.T @ y @ y.T)
    exe = g.compile([x], [y, linalg.svdvals(x)], device="cuda")

    def work(seed):
        queue, a = mg.Queue("cuda"), np.eye(100) + normal((100, 100), "float64") / (20 + seed)
        resident, expected = mg.TensorData(a, dtype=mg.float64, device="cuda"), a
        for _ in range(2):
            expected = np.linalg.inv(expected.T @ expected @ expected.T @ expected @ expected.T)
        for _ in range(10):
            inverse, values = map(np.asarray, exe(resident, queue=queue))
            assert_near(inverse, expected, "float64", 4096)
            assert_near(values, np.linalg.svdvals(a), "float64")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
