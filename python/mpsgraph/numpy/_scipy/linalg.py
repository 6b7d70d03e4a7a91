"""The solvers of `scipy.linalg`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ops import linalg
from .operands import finite, operand, require

_SYNONYMS = {
    None: "gen",
    "general": "gen",
    "hermitian": "her",
    "positive definite": "pos",
    "symmetric": "sym",
}


def _is_batched_scipy() -> bool:
    """SciPy 1.18 changed what `cho_factor` and `lstsq` give beside the solution."""
    return bool(np.lib.NumpyVersion(sys.modules["scipy"].__version__) >= "1.18.0.dev0")


def _system(check_finite: bool, *values: Any, is_square: bool = True) -> list[Any]:
    """A matrix, or a stack of them, and any right side, in their common type."""
    a, *rest = arrays = [operand(value) for value in values]
    require(all(x.dtype.char in "ilqILQfdFD" for x in arrays), "this type")
    require(a.ndim >= 2 and (not is_square or a.shape[-1] == a.shape[-2]), "this shape")
    require(all(b.ndim > 0 and b.shape[-min(b.ndim, 2)] == a.shape[-2] for b in rest), "this side")
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in arrays))
    arrays = [x.astype(dtype, copy=False) for x in arrays]
    return [finite(x) for x in arrays] if check_finite else arrays


def _by_factor(factor: Any, lower: bool, b: Any) -> Any:
    sides = b[:, None] if b.ndim == 1 else b
    for trans in "NC" if lower else "CN":
        sides = linalg.solve_triangular(factor, sides, trans, lower)
    return sides[..., 0] if b.ndim == 1 else sides


def _solved(a: Any, b: Any, structure: Any, lower: bool) -> Any:
    """It reads only the part of `a` that the structure says."""
    structure = _SYNONYMS.get(structure, structure)
    if structure == "pos":
        return _by_factor(linalg.cholesky(a, upper=not lower), lower, b)
    if structure in ("lower triangular", "upper triangular"):
        return linalg.solve_triangular(a, b, lower=structure == "lower triangular")
    require(structure in ("gen", "her", "sym"), "this structure")
    if structure != "gen":
        side = np.tril(a, -1) if lower else np.triu(a, 1)
        a, other = (a, side.mT) if structure == "sym" else (a.real, side.mT.conj())
        a = side + other + np.triu(np.tril(a))
    return linalg.solve(a, b)


def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    a, b = _system(check_finite, a, b)
    if transposed:
        require(a.dtype.kind == "f" and _SYNONYMS.get(assume_a, assume_a) == "gen", "transposed=")
    return _solved(a.mT if transposed else a, b, assume_a, bool(lower))


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    a, b = _system(check_finite, a, b)
    return linalg.solve_triangular(a, b, trans, lower, unit_diagonal)


def inv(a: Any, overwrite_a: Any = False, check_finite: Any = True, *, assume_a: Any = None) -> Any:
    require(assume_a in (None, "gen", "general"), "this structure")
    return linalg.inv(*_system(check_finite, a))


def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (a,) = _system(check_finite, a)
    return linalg.cholesky(a, upper=not lower)


def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    (a,) = _system(check_finite, a)
    require(a.ndim == 2, "a stack")
    factor: Any = linalg.cholesky(a, upper=not lower)
    if _is_batched_scipy():
        require(not overwrite_a, "overwrite_a=")
        return factor, np.array(lower)
    return factor + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    factor, b = _system(check_finite, c_and_lower[0], b)
    return _by_factor(factor, bool(c_and_lower[1]), b)


def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = None,
) -> Any:
    a, b = _system(check_finite, a, b, is_square=False)
    require(a.ndim == 2 and b.ndim <= 2 and lapack_driver in (None, "gelsd"), "these arguments")
    solution: Any = linalg.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    x, rank, values = solution[0], solution[2], solution[3]
    del solution  # its residuals would raise if the columns depend on each other
    rank = int(rank)
    rows, columns = a.shape
    if rows <= columns or (rank < columns and not _is_batched_scipy()):
        return x, x.ravel()[:0].copy(), rank, values
    residuals = (abs(a @ x - b) ** 2).sum(0)
    if _is_batched_scipy():
        residuals = residuals.astype(x.dtype) * (1 if rank == columns else float("nan"))
    return x, residuals, rank, values


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (cho_factor, cho_solve, cholesky, inv, lstsq, solve, solve_triangular)
}
