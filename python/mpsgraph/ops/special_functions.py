"""The common functions of `scipy.special`."""

from __future__ import annotations

import itertools
import math

from .._graph.promotion import as_tensor, promote_inexact
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import finished, widened
from ._numerics import log_ratio, power_series, sin_pi
from .autodiff import stop_gradient
from .elementwise import abs, erfc, exp, expm1, floor, log, log1p, minimum, rint
from .logic import isfinite, isnan, signbit, where
from .reduction import _reduce, max, sum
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

# B2, B4, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# From here on, those are enough for Stirling's series in float64.
_STIRLING_FROM = 10
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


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
    is_far = x < -4
    # Laplace's continued fraction for the ratio of the density to the tail.
    ratio = far = where(is_far, -x, 4)
    for k in range(36 if x.dtype.is_double else 10, 0, -1):
        ratio = far + k / ratio
    tail = far * (far * -0.5) - log(ratio * _ROOT_TWO_PI)
    smaller_side = ndtr(where(is_far, 0, where(x < 0, x, -x)))
    near = where(x < 0, log(where(x < 0, smaller_side, 1)), log1p(-smaller_side))
    return finished(where(is_far, tail, near), name, dtype)


def ndtri(p: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The inverse of `ndtr`."""
    (p,), dtype = widened(p)
    return finished(0 - erfcinv(2 * p) * math.sqrt(2), name, dtype)


def gammaln(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`log(abs(gamma(x)))`."""
    return record("log_gamma", promote_inexact(x), name)


def _stirling_rest(inverse: Tensor) -> Tensor:
    """What Stirling's formula lacks of `gammaln(1 / inverse)`."""
    terms = (b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
    return power_series(inverse * inverse, terms, _STIRLING_FROM**-2) * inverse


def _positive_gamma(x: Tensor, inverts: Tensor) -> Tensor:
    """Or its reciprocal. `exp(gammaln(x))` would magnify the logarithm's rounding."""
    is_far = x > _STIRLING_FROM
    near = where(is_far, 1, x)
    nearest = rint(near)
    above = exp(gammaln(near - nearest + 2))
    for k in range(_STIRLING_FROM - 2, 0, -1):
        above = above * where(nearest >= k + 2, near - k, 1)
    below = where(nearest < 2, near - nearest + 1, 1) * where(nearest < 1, near, 1)
    beyond_range = 190 if x.dtype.is_double else 44
    far = where(is_far, minimum(x, beyond_range), _STIRLING_FROM)
    way = 1 - 2 * as_tensor(inverts, x.dtype)
    half = far ** (way * (far / 2 - 0.25))
    rest = exp(way * (_stirling_rest(1 / far) + math.log(_ROOT_TWO_PI)))
    # The slope comes through the logarithm, since those of the factors overflow.
    logarithm = way * ((far - 0.5) * log(far) - far)
    stirling = stop_gradient(half * exp(-way * far) * half) * exp(
        logarithm - stop_gradient(logarithm)
    )
    quotient = where(inverts, below, above) / where(inverts, above, below)
    return where(is_far, stirling * rest, quotient)


def gamma(z: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The gamma function of a real number."""
    (x,), dtype = widened(z)
    is_negative = x < 0
    size, negative = _positive_gamma(abs(x), is_negative), where(is_negative, x, -0.5)
    reflected = where(x == floor(x), math.nan, size / -negative * (math.pi / sin_pi(negative)))
    return finished(where(is_negative, reflected, where(signbit(x), -size, size)), name, dtype)


def digamma(z: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The derivative of `gammaln`."""
    return polygamma(0, z, name=name)


psi = digamma


def polygamma(n: int, x: TensorLike, *, name: str | None = None) -> Tensor:
    """Derivative `n` of `digamma`, up to 16."""
    return record("polygamma", promote_inexact(x), name, n=n)


def _far_betaln(large: Tensor, small: Tensor) -> Tensor:
    """By Stirling's series, with the large terms cancelled by hand."""
    ratio = small / large
    growth = log1p(ratio)
    rest = _stirling_rest(1 / large) - _stirling_rest(1 / large / (1 + ratio))
    are_both_far = small >= _STIRLING_FROM
    near, far = where(are_both_far, 1, small), where(are_both_far, small, _STIRLING_FROM)
    one_far = gammaln(near) + near * (1 - log(large) - growth)
    both_far = far * (log_ratio(far, large) - growth) + log(_ROOT_TWO_PI / far**0.5)
    own = where(are_both_far, both_far + _stirling_rest(1 / far), one_far)
    # Where the ratio is too small to matter, it may have underflowed too.
    spread = where(abs(ratio) < 2.0**-60, small, (large - 0.5) * growth)
    return own - spread + rest


def betaln(a: TensorLike, b: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`gammaln(a) + gammaln(b) - gammaln(a + b)`, accurate even if `a` or `b` is large."""
    (a, b), dtype = widened(a, b)
    large, small = where(a > b, a, b), where(a > b, b, a)
    is_far = (large >= _STIRLING_FROM) & (large + small >= _STIRLING_FROM)
    far = _far_betaln(where(is_far, large, _STIRLING_FROM), where(is_far, small, 1))
    a, b = where(is_far, 1, a), where(is_far, 1, b)
    return finished(where(is_far, far, gammaln(a) + gammaln(b) - gammaln(a + b)), name, dtype)


def exprel(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`(exp(x) - 1) / x`, and 1 at zero."""
    (x,), dtype = widened(x)
    is_small, is_large = abs(x) < 1, x > 50
    terms = (1 / math.factorial(k) for k in itertools.count(1))
    middle, large = where(is_small | is_large, 1, x), where(is_large, x, 1)
    half = exp(large / 2)  # exp(x) overflows before the result does
    ratio = where(is_large, half / large * half, expm1(middle) / middle)
    ratio = where(is_small, power_series(where(is_small, x, 0), terms), ratio)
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
    inside = x * log_ratio(where(is_zero, 1, x), where(is_zero, 1, y))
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
    if not weights and x.dtype.kind != "c":
        return finished(_reduce("logsumexp", x, axis, keepdims, None), name, dtype)
    if weights:
        x = where(weights[0] == 0, -math.inf, x)
    peak = stop_gradient(max(x.real, axis, keepdims=True, initial=-math.inf))
    peak = where(isfinite(peak), peak, 0)
    terms = exp(x - peak)
    result = log(sum(terms * weights[0] if weights else terms, axis, keepdims=True)) + peak
    return finished(result if keepdims else result.squeeze(axis), name, dtype)
