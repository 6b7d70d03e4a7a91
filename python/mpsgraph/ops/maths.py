"""NumPy's elementwise functions that are composed of simpler ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.types import bool_, default_float, float16, float32, int32, int64
from .._graph.promotion import as_tensor, promote, promote_for, result_type
from .._graph.tensor import Tensor, TensorLike
from . import elementwise as ew
from ._compose import finished, widened
from ._numerics import difference, limits_of, power_series, sin_pi
from .autodiff import stop_gradient
from .control import while_loop
from .creation import zeros_like
from .logic import isfinite, isinf, isnan, signbit, where
from .shapes import broadcast_arrays

__all__ = [
    "allclose",
    "array_equal",
    "cbrt",
    "deg2rad",
    "degrees",
    "fabs",
    "float_power",
    "fmax",
    "fmin",
    "frexp",
    "gcd",
    "heaviside",
    "hypot",
    "isclose",
    "iscomplex",
    "isneginf",
    "isposinf",
    "isreal",
    "lcm",
    "ldexp",
    "logaddexp",
    "logaddexp2",
    "modf",
    "nan_to_num",
    "polyval",
    "rad2deg",
    "radians",
    "select",
    "sinc",
]


def _for(ufunc: np.ufunc, *values: TensorLike) -> tuple[list[Tensor], Any]:
    return widened(*promote_for(ufunc, *values))


def fabs(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The magnitude, as a float."""
    return ew.abs(promote_for(np.fabs, x)[0], name=name)


def hypot(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`sqrt(x1**2 + x2**2)`, without overflow on the way."""
    (a, b), dtype = _for(np.hypot, x1, x2)
    return finished(ew.abs(ew.complex(a, b)), name, dtype)


def _log_of_sum(a: Tensor, b: Tensor, log_of_base: float) -> Tensor:
    large, small = where(a > b, a, b), where(a > b, b, a)
    gap = where(isinf(large) & (large == small), 0, small - large)
    return large + ew.log1p(ew.exp(gap * log_of_base)) * (1 / log_of_base)


def logaddexp(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`log(exp(x1) + exp(x2))`, without overflow on the way."""
    (a, b), dtype = _for(np.logaddexp, x1, x2)
    return finished(_log_of_sum(a, b, 1.0), name, dtype)


def logaddexp2(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow on the way."""
    (a, b), dtype = _for(np.logaddexp2, x1, x2)
    return finished(_log_of_sum(a, b, math.log(2)), name, dtype)


def cbrt(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The real cube root."""
    (x,), dtype = _for(np.cbrt, x)
    root = ew.copysign(ew.abs(x) ** (1 / 3), x)
    # No float can hold a third, so one Newton step follows.
    refined = root - (root - x / (root * root)) / 3
    return finished(where(isfinite(refined), refined, root), name, dtype)


def fmax(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The larger operand; NaN only if both are."""
    a, b = promote(x1, x2)
    return where((a >= b) | isnan(b), a, b, name=name)


def fmin(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The smaller operand; NaN only if both are."""
    a, b = promote(x1, x2)
    return where((a <= b) | isnan(b), a, b, name=name)


def heaviside(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """0 where `x1` is negative, `x2` where it is zero, and 1 where it is positive."""
    x, at_zero = promote_for(np.heaviside, x1, x2)
    return where(x == 0, at_zero, ew.maximum(ew.sign(x), 0), name=name)


def sinc(x: TensorLike, *, name: str | None = None) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at zero."""
    (x,), dtype = widened(x)
    is_small = ew.abs(x) < 0.4
    square = ew.square(math.pi * where(is_small, x, 0))
    terms = ((-1) ** k / math.factorial(2 * k + 1) for k in itertools.count())
    far = where(is_small, 1, x)
    result = where(is_small, power_series(square, terms, 1.6), sin_pi(far) / math.pi / far)
    return finished(result, name, dtype)


def deg2rad(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Degrees as radians."""
    (x,), dtype = _for(np.deg2rad, x)
    return finished(x * (math.pi / 180), name, dtype)


def rad2deg(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Radians as degrees."""
    (x,), dtype = _for(np.rad2deg, x)
    return finished(x * (180 / math.pi), name, dtype)


radians, degrees = deg2rad, rad2deg


def _largest(x: Tensor) -> float:
    exponent = 16 if x.dtype is float16 else limits_of(x).maxexp
    return math.ldexp(1 - 2.0**-x.dtype.digits, exponent)


def nan_to_num(
    x: TensorLike,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """With NaN and the infinities replaced, by default with 0 and the type's limits."""
    given = result = as_tensor(x)
    if given.dtype.kind == "c":
        parts = (nan_to_num(part, True, nan, posinf, neginf) for part in (given.real, given.imag))
        result = ew.complex(*parts)
    elif given.dtype.kind == "f":
        limit = _largest(given)
        for test, value in [
            (isnan(given), nan),
            (given == math.inf, limit if posinf is None else posinf),
            (given == -math.inf, -limit if neginf is None else neginf),
        ]:
            result = where(test, as_tensor(value, given.dtype), result)
    if not copy:
        given._become(result)
    return finished(result, name)


def isposinf(x: TensorLike, *, name: str | None = None) -> Tensor:
    """Whether it is positive infinity."""
    return finished(isinf(x) & ~signbit(x), name)


def isneginf(x: TensorLike, *, name: str | None = None) -> Tensor:
    """Whether it is negative infinity."""
    return finished(isinf(x) & signbit(x), name)


def isreal(x: TensorLike, *, name: str | None = None) -> Tensor:
    """Whether the imaginary part is zero."""
    return finished(ew.imag(x) == 0, name)


def iscomplex(x: TensorLike, *, name: str | None = None) -> Tensor:
    """Whether the imaginary part is not zero."""
    return finished(ew.imag(x) != 0, name)


def isclose(
    a: TensorLike,
    b: TensorLike,
    rtol: TensorLike = 1e-5,
    atol: TensorLike = 1e-8,
    equal_nan: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    are_integers = all(result_type(x).kind in "iu" for x in (a, b))
    a, b = (as_tensor(a), as_tensor(b)) if are_integers else promote(a, b)
    dtype = result_type(a, b, 0.0).compute
    gap, size = ew.abs(difference(a, b, dtype)), ew.abs(as_tensor(b, dtype))
    close = (gap <= size * rtol + atol) & isfinite(b) | (a == b)
    return finished(close | (isnan(a) & isnan(b)) if equal_nan else close, name)


def allclose(
    a: TensorLike,
    b: TensorLike,
    rtol: TensorLike = 1e-5,
    atol: TensorLike = 1e-8,
    equal_nan: bool = False,
    *,
    name: str | None = None,
) -> Tensor:
    """Whether `isclose` holds everywhere, as a bool tensor."""
    return isclose(a, b, rtol, atol, equal_nan).all(name=name)


def array_equal(
    a1: TensorLike, a2: TensorLike, equal_nan: bool = False, *, name: str | None = None
) -> Tensor:
    """Whether the shapes and all elements are equal, as a bool tensor."""
    a, b = as_tensor(a1), as_tensor(a2)
    if a.ndim != b.ndim:
        return finished(as_tensor(False), name)
    same = (as_tensor(list(a.shape), int64) == as_tensor(list(b.shape), int64)).all()
    a, b = a.ravel()[: b.size], b.ravel()[: a.size]
    return finished(same & ((a == b) | (isnan(a) & isnan(b) & equal_nan)).all(), name)


def select(
    condlist: Sequence[TensorLike],
    choicelist: Sequence[TensorLike],
    default: TensorLike = 0,
    *,
    name: str | None = None,
) -> Tensor:
    """Each element from the choice whose condition is the first to hold, or else `default`."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("select: needs one choice per condition, and at least one")
    result, *choices = promote(default, *choicelist)
    for condition, choice in reversed(list(zip(map(as_tensor, condlist), choices, strict=True))):
        if condition.dtype is not bool_:
            raise TypeError(f"select: conditions are bool, not {condition.dtype}")
        result = where(condition, choice, result)
    return finished(result, name)


def polyval(p: Any, x: TensorLike, *, name: str | None = None) -> Tensor:
    """The polynomial with these coefficients, the highest power first, at `x`."""
    x, coefficients = promote(as_tensor(x), as_tensor(p))
    total = zeros_like(x, x.dtype.compute)
    for coefficient in coefficients:
        total = total * x + coefficient
    return finished(total, name, x.dtype)


def _magnitudes(ufunc: np.ufunc, x1: TensorLike, x2: TensorLike) -> tuple[list[Tensor], Any]:
    """Unsigned, where even that of the most negative integer fits."""
    operands = promote_for(ufunc, x1, x2)
    dtype = operands[0].dtype
    if dtype.kind not in "iu":
        raise TypeError(f"{ufunc.__name__}: takes integers, not {dtype}")
    unsigned = f"uint{8 * dtype.itemsize}"
    return [ew.view(ew.abs(x), unsigned) for x in broadcast_arrays(*operands)], dtype


def _euclid(a: Tensor, b: Tensor) -> Tensor:
    def step(pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return where(pair[1] == 0, pair[0], pair[1]), pair[0] % pair[1]

    divisor: Tensor = while_loop(lambda pair: pair[1].any(), step, (a, b))[0]
    return divisor


def gcd(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The greatest common divisor."""
    (a, b), dtype = _magnitudes(np.gcd, x1, x2)
    return ew.view(_euclid(a, b), dtype, name=name)


def lcm(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The least common multiple."""
    (a, b), dtype = _magnitudes(np.lcm, x1, x2)
    return ew.view(a // _euclid(a, b) * b, dtype, name=name)


def _power_of_two(exponent: Tensor, like: Tensor) -> Tensor:
    limits = limits_of(like)
    biased = as_tensor(exponent + (limits.maxexp - 1), f"int{limits.bits}")
    return ew.view(biased << limits.nmant, like.dtype)


def ldexp(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`x1 * 2**x2`, exactly, for integers `x2`."""
    (x,), dtype = _for(np.fabs, x1)
    if (exponent := as_tensor(x2)).dtype.kind not in "biu":
        raise TypeError(f"ldexp: exponents are integers, not {exponent.dtype}")
    # In three steps, since the factor may not fit a float where the result does. The longest comes
    # last, so that only it can round.
    step = -limits_of(x).minexp
    exponent = as_tensor(ew.clip(as_tensor(exponent, float32), -3 * step, 3 * step), int32)
    last = ew.clip(exponent, -step, step)
    middle = ew.clip(exponent - last, -step, step)
    for part in exponent - last - middle, middle, last:
        x = x * _power_of_two(part, x)
    return finished(x, name, dtype)


def frexp(x: TensorLike, /, *, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The mantissa, from 0.5 up to 1 in magnitude, and the int32 exponent that `ldexp` joins."""
    (x,), dtype = _for(np.fabs, x)
    limits = limits_of(x)
    is_tiny = ew.abs(x) < 2.0 ** (limits.minexp + 16)
    bits = ew.view(stop_gradient(where(is_tiny, x * 2.0**64, x)), f"int{limits.bits}")
    biased = as_tensor((bits >> limits.nmant) & (2**limits.nexp - 1), int32)
    exponent = biased + limits.minexp - as_tensor(is_tiny, int32) * 64
    exponent = where(isfinite(x) & (x != 0), exponent, 0, name=name)
    return finished(ldexp(x, -exponent), name, dtype), exponent


def modf(x: TensorLike, /, *, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The fractional and the integral part, each with the sign of `x`."""
    (x,) = promote_for(np.fabs, x)
    return where(isinf(x), ew.sign(x) * 0, ew.fmod(x, 1), name=name), ew.trunc(x, name=name)


def float_power(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`power`, in the default float type or a wider one, whatever the operands' types."""
    a, b, _ = promote(x1, x2, as_tensor(0, default_float()))
    return ew.power(a, b, name=name)
