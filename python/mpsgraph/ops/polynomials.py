"""Polynomials that fit data."""

from __future__ import annotations

import operator
from typing import Any

from .._base.types import default_float
from .._graph.promotion import as_tensor, promote_inexact, result_type
from .._graph.tensor import TensorLike
from ._compose import checked, finished, operand
from .diagonals import vander
from .linalg import lstsq, pinv, vector_norm
from .linalg.least_squares import epsilons

__all__ = ["polyfit"]


def polyfit(
    x: TensorLike,
    y: TensorLike,
    deg: int,
    rcond: TensorLike | None = None,
    full: bool = False,
    w: TensorLike | None = None,
    cov: bool | str = False,
    *,
    name: str | None = None,
) -> Any:
    """The coefficients of the polynomial nearest the points, the highest power first.

    Each column of `y` is fitted apart, and `w` multiplies the errors. `full` adds what `lstsq`
    gives and `rcond`. `cov` adds the coefficients' covariance, which may be "unscaled".
    """
    if (order := operator.index(deg) + 1) < 1:
        raise ValueError(f"polyfit: the degree cannot be {deg}")
    given = [as_tensor(x), as_tensor(y), *([] if w is None else [as_tensor(w)])]
    if any(t.ndim != 1 or t.dtype.kind == "c" for t in given[::2]) or given[1].ndim not in (1, 2):
        raise TypeError("polyfit: x and w must be real vectors, and y must have 1 or 2 axes")
    count, dtype = given[0].shape[0], result_type(*given, default_float())
    rcond = epsilons(count, promote_inexact(given[0])[0]) if rcond is None else as_tensor(rcond)
    x, y, *weights = (as_tensor(t, dtype) for t in given)
    x = checked(x.real, operand(count) < 1, TypeError, "polyfit: needs at least one point")
    for other in y, *weights:
        differs = operand(other.shape[0]) != operand(count)
        x = checked(x, differs, TypeError, "polyfit: x, y and w must be equally long")
    powers, sides = vander(x, order), y.T
    for weight in weights:
        powers, sides = powers * weight.real[:, None], sides * weight.real
    scale = vector_norm(powers, axis=0)
    scaled, residuals, rank, s = lstsq(powers / scale, sides.T, rcond)
    coefficients = finished((scaled.T / scale).T, name)
    if full:
        extras = residuals, rank, s, rcond
        return coefficients, *(finished(extra, name) for extra in extras)
    if not cov:
        return coefficients
    # The inverse of the normal equations' matrix, whose condition would be the square of this.
    inverse = pinv(powers / scale, 0) / scale[:, None]
    spread = inverse @ inverse.T if y.ndim == 1 else (inverse @ inverse.T)[..., None]
    if cov != "unscaled":
        message = "polyfit: a scaled covariance needs more points than coefficients"
        spread = checked(spread, operand(count) <= order, ValueError, message)
        spread = spread * residuals / as_tensor(operand(count - order), x.dtype)
    return coefficients, finished(spread, name)
