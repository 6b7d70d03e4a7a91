"""The common functions of `scipy.special`."""

from __future__ import annotations

import math

from .._graph.promotion import promote_inexact
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import finished, widened
from .autodiff import stop_gradient
from .elementwise import abs, copysign, erfc, exp, expm1, floor, log, log1p, minimum
from .logic import isfinite, isnan, where
from .reduction import max, sum
from .shapes import broadcast_arrays

__all__ = [
    "betaln",
    "digamma",
    "entr",
    "erfcinv",
    "erfinv",
    "expit",
    "exprel",
    "gamma",
    "gammaln",
    "log_expit",
    "log_ndtr",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "rel_entr",
    "xlog1py",
    "xlogy",
]


def expit(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return record("sigmoid", promote_inexact(x), name)


def log_expit(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`log(expit(x))`, accurate far from zero."""
    (x,), dtype = widened(x)
    return finished(where(x < 0, x, 0) - log1p(exp(where(x < 0, x, -x))), name, dtype)


def logit(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `expit`."""
    (x,), dtype = widened(x)
    is_central = abs(x - 0.5) < 0.2
    offset = where(is_central, 2 * x - 1, 0)
    return finished(
        where(is_central, log1p(offset) - log1p(-offset), log(x / (1 - x))), name, dtype
    )


def erfinv(y: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The inverse of `erf`."""
    return record("erfinv", promote_inexact(y), name)


def erfcinv(y: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The inverse of `erfc`."""
    return record("erfcinv", promote_inexact(y), name)


def ndtr(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The standard normal distribution function."""
    (x,), dtype = widened(x)
    return finished(erfc(x * -math.sqrt(0.5)) * 0.5, name, dtype)


def log_ndtr(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`log(ndtr(x))`, accurate far from zero."""
    (x,), dtype = widened(x)
    far = minimum(x, -9)
    r = 1 / (far * far)
    series = log1p(r * (-1 + r * (3 + r * (-15 + r * 105))))
    tail = series - far * far / 2 - log(-far * math.sqrt(2 * math.pi))
    smaller_side = ndtr(where(x < -10, 0, where(x < 0, x, -x)))
    near = where(x < 0, log(where(x < 0, smaller_side, 1)), log1p(-smaller_side))
    return finished(where(x < -10, tail, near), name, dtype)


def ndtri(p: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The inverse of `ndtr`."""
    (p,), dtype = widened(p)
    return finished(0 - erfcinv(2 * p) * math.sqrt(2), name, dtype)


def gammaln(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`log(abs(gamma(x)))`."""
    return record("log_gamma", promote_inexact(x), name)


def gamma(z: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The gamma function of a real number."""
    (x,), dtype = widened(z)
    whole = floor(x)
    sign = where(x < 0, where(x == whole, math.nan, 1 - 2 * (whole % 2)), copysign(1, whole))
    return finished(exp(gammaln(x)) * sign, name, dtype)


def digamma(z: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The derivative of `gammaln`."""
    return polygamma(0, z, name=name)


psi = digamma


def polygamma(n: int, x: TensorLike, *, name: str | None = None) -> Tensor:
    """Derivative `n` of `digamma`, up to 16."""
    return record("polygamma", promote_inexact(x), name, n=n)


def betaln(a: TensorLike, b: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`gammaln(a) + gammaln(b) - gammaln(a + b)`."""
    (a, b), dtype = widened(a, b)
    return finished(gammaln(a) + gammaln(b) - gammaln(a + b), name, dtype)


def exprel(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`(exp(x) - 1) / x`, and 1 at zero."""
    (x,), dtype = widened(x)
    is_tiny = abs(x) < 1e-2
    far = where(is_tiny, 1, x)
    ratio = where(is_tiny, 1 + x * (1 / 2 + x * (1 / 6 + x / 24)), expm1(far) / far)
    return finished(where(x == math.inf, x, ratio), name, dtype)


def xlogy(x: TensorLike, y: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x * log(y)`, and 0 where `x` is."""
    (x, y), dtype = widened(x, y)
    is_zero = (x == 0) & ((y <= 0) | (y == math.inf))
    return finished(x * log(where(is_zero, 1, y)), name, dtype)


def xlog1py(x: TensorLike, y: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x * log1p(y)`, and 0 where `x` is."""
    (x, y), dtype = widened(x, y)
    is_zero = (x == 0) & ((y <= -1) | (y == math.inf))
    return finished(x * log1p(where(is_zero, 0, y)), name, dtype)


def entr(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`-x * log(x)`; 0 at zero and -inf below."""
    (x,) = promote_inexact(x)
    return where(x < 0, -math.inf, 0 - xlogy(x, x), name=name)


def rel_entr(x: TensorLike, y: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x * log(x / y)`; 0 where `x` is, and inf outside the domain."""
    (x, y), dtype = widened(x, y)
    is_zero = (x == 0) & (y >= 0)
    inside = x * log(where(is_zero, 1, x) / where(is_zero, 1, y))
    is_inside = ((x > 0) & (y > 0)) | is_zero | isnan(x) | isnan(y)
    return finished(where(is_inside, inside, math.inf), name, dtype)


def logsumexp(
    a: TensorLike,
    axis: Axes = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """`log(sum(b * exp(a)))`, without overflow on the way."""
    (x, *weights), dtype = widened(a) if b is None else widened(*broadcast_arrays(a, b))
    if weights:
        x = where(weights[0] == 0, -math.inf, x)
    peak = stop_gradient(max(x.real, axis, keepdims=True, initial=-math.inf))
    peak = where(isfinite(peak), peak, 0)
    terms = exp(x - peak) * weights[0] if weights else exp(x - peak)
    result = log(sum(terms, axis, keepdims=True)) + peak
    return finished(result if keepdims else result.squeeze(axis), name, dtype)
