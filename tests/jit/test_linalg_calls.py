"""`np.linalg` and `np.polyfit` give NumPy's own results under `mg.jit`."""

import numpy as np
import pytest
from numpy import linalg as la

import mpsgraph as mg
from mpsgraph._base.trees import flatten
from mpsgraph._check.cases import sample


def everything(a, tall):
    square, v = a @ a.conj().T + np.eye(3, dtype=a.dtype), a[0]
    return [
        *(la.inv(square), la.solve(square, v), la.det(square), la.slogdet(square).logabsdet),
        *(la.cholesky(square), la.qr(tall), la.qr(tall, mode="r"), la.svd(tall), la.svdvals(a)),
        *(la.eigh(square), la.eigvalsh(square, "U"), la.eig(square + 0j), la.eigvals(square * 1j)),
        *(la.pinv(tall), la.lstsq(tall, tall[::-1, 0]), la.lstsq(tall.T, v, rcond=None)),
        *(la.matrix_rank(tall), la.cond(square), la.cond(square, 1), la.norm(a, 2), la.norm(v, 3)),
        *(la.matrix_norm(a, ord="nuc"), la.tensorinv(square, 1), la.tensorsolve(square, v)),
        *(la.matrix_power(square, -1), la.solve(square, v.real.astype(np.int8))),
        np.polyfit(np.arange(5, dtype=np.float32) + v[0].real, tall, 1, full=True),
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int16"])
def test_results_are_numpys(dtype):
    arguments = sample((3, 3), dtype), sample((5, 3), dtype)
    found, wanted = mg.jit(everything, device="cpu")(*arguments), everything(*arguments)
    tolerance = 1e-5 if dtype == "float32" else 1e-10
    for i, pair in enumerate(zip(found, wanted, strict=True)):
        for ours, theirs in zip(*(flatten(results)[0] for results in pair), strict=True):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=i, strict=True)


def test_a_result_whose_form_depends_on_data_is_refused():
    dependent = np.ones((3, 2))
    with pytest.raises(mg.TraceError, match="type depends on data"):
        mg.jit(lambda a: la.eigvals(a), device="cpu", whole=True)(np.eye(2))
    with pytest.warns(mg.HostWarning, match="residuals"):
        assert mg.jit(lambda a: la.lstsq(a, a), device="cpu")(dependent)[1].shape == (0,)
    solution = mg.jit(lambda a: la.lstsq(a, a)[0], device="cpu")(dependent)
    np.testing.assert_allclose(solution, np.full((2, 2), 0.5))
