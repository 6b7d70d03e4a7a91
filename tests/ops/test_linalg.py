"""What the case list cannot show of linear algebra: large orders, bad numbers and host steps."""

import contextlib

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import mpsgraph as mg
from compare import listed, run
from mpsgraph._check.cases import sample

la = mg.linalg


def test_every_name_of_numpy_is_there():
    assert set(np.linalg.__all__) <= set(la.__all__)
    assert la.LinAlgError is LinAlgError
    a = mg.eye(2)
    for name in "slogdet", "qr", "svd", "eig", "eigh":
        assert getattr(la, name)(a)._fields == getattr(np.linalg, name)(np.eye(2))._fields


@pytest.mark.parametrize("shape", [(2000, 3, 3), (40, 9, 9), (260, 260)], ids=str)
def test_threads_share_a_batch_or_one_large_matrix(shape):
    def results(xp, a, definite):
        linalg = xp.linalg
        return [
            *(linalg.solve(a, definite), linalg.cholesky(definite), *linalg.slogdet(a)),
            *(linalg.svdvals(a), linalg.eigvalsh(definite), linalg.qr(a, "r")),
        ]

    a = sample(shape)
    definite = a @ a.mT + np.eye(shape[-1], dtype=np.float32)
    found = run(lambda *xs: results(mg, *xs), a, definite, device="cpu")
    for ours, wanted in zip(found, results(np, a, definite), strict=True):
        assert_allclose(ours, wanted, rtol=1e-6, atol=1e-6)


def test_solve_leaves_scipys_residual():
    a = scipy.linalg.hilbert(7).astype(np.float32)
    b = a.sum(1)
    ours, theirs = (
        run(la.solve, a, b, device="cpu"),
        scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b),
    )
    residuals = [np.abs(a.astype(float) @ x - b).max() for x in (ours, theirs)]
    assert residuals[0] <= 2 * residuals[1]
    assert run(la.det, np.eye(3, dtype=np.float32) + 10000, device="cpu") == 30001


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("n", [3, 30])
def test_bad_numbers_neither_hang_nor_print(dtype, n, capfd):
    unary = [la.inv, la.det, la.slogdet, la.cholesky, la.qr, la.svd, la.eigh, la.eig, la.pinv]
    binary = [la.solve, la.solve_triangular, lambda a, b: la.lstsq(a, b)[0]]
    functions = [*unary, *(lambda a, f=f: f(a, a) for f in binary)]
    functions.append(lambda a: la.lstsq(mg.eye(n), a)[0])
    limits = np.finfo(dtype)
    for function in functions:
        g = mg.Graph()
        x = g.placeholder((n, n), dtype)
        exe = g.compile([x], listed(function(x)), device="cpu")
        for bad in np.nan, np.inf, limits.max, limits.smallest_subnormal:
            for place in np.s_[n - 1, 0], np.s_[1, 1], np.s_[:]:
                a = sample((n, n), dtype)
                a[place] = complex(bad, bad) if a.dtype.kind == "c" else bad
                with contextlib.suppress(LinAlgError):
                    results = exe(a)
                    if np.isnan(bad) and place != (n - 1, 0):
                        assert any(np.isnan(result).any() for result in results)
    assert capfd.readouterr() == ("", "")


def test_a_side_that_is_not_finite_spoils_no_other():
    b = np.float32([[1, np.inf], [2, 0], [3, 0]])
    x = run(lambda a, b: la.lstsq(a, b)[0], np.eye(3, 2, dtype=np.float32), b, device="cpu")
    assert x[:, 0].tolist() == [1, 2] and np.isnan(x[:, 1]).all()


def test_an_order_that_lapack_cannot_count_is_refused(g):
    a = g.placeholder((24_000, 24_000))
    with pytest.raises(ValueError, match="larger workspace"):
        g.compile({a: mg.TensorSpec(a.shape, a.dtype)}, la.eigh(a).eigenvectors, device="cpu")


def test_factorisations_in_branches_and_loops(device):
    def program(a, b):
        x = mg.fori_loop(0, 3, lambda _, x: la.solve(a, x) + 1, b)
        return mg.cond(x.sum() > -1e9, lambda: la.svdvals(a * x), lambda: x)

    a, b = sample((3, 3)) + 4 * np.eye(3, dtype=np.float32), sample(3)
    x = b
    for _ in range(3):
        x = np.linalg.solve(a, x) + 1
    assert_allclose(run(program, a, b, device=device), np.linalg.svdvals(a * x), rtol=1e-5)
    with pytest.raises(LinAlgError, match="singular"):
        run(program, a * 0, b, device=device)


def test_factorisations_keep_their_place_in_a_queue(device, g):
    x = g.placeholder((2, 2))
    double, root = (g.compile([x], y, device=device) for y in (x * 4, la.cholesky(x)))
    queue, start = mg.Queue(device), np.eye(2, dtype=np.float32)
    commands = queue.command_buffer()
    encoded = double.encode(commands, root.encode(commands, double.encode(commands, start)))
    commands.commit()
    pending = root.run_async(double.run_async(encoded, queue=queue).result(), queue=queue)
    assert_allclose(pending.result(), start * 32**0.5, rtol=1e-6)


def test_a_failed_factorisation_leaves_variables_as_they_were(device, g):
    a, v = g.placeholder((2, 2)), g.variable(np.ones(2, np.float32))
    with pytest.raises(LinAlgError):
        g.run({a: np.ones((2, 2))}, [], operations=[v.assign(la.solve(a, v))], device=device)
    assert v.value.tolist() == [1, 1]


def test_profile_names_a_step_on_the_host(device, g):
    a = g.placeholder((3, 3))
    exe = g.compile([a], la.svdvals(a * 2) + 1, device=device)
    labels = [step.label for step in exe.profile(sample((3, 3))).steps if "svd" in step.label]
    assert {label.startswith("on the host") for label in labels} == {device == "metal"}


@pytest.mark.parametrize("batch", [2, -1])
def test_check_names_a_step_on_the_host(g, batch):
    a = g.placeholder((batch, 3, 3))
    (sentence,) = g.compile([a], la.qr(a).R, device="cpu").check("metal")
    assert "qr" in sentence and "on the host" in sentence and __file__ in sentence
    assert g.compile([a], la.inv(a) * la.norm(a), device="cpu").check("metal") == []
