"""Elementwise arithmetic and functions, with NumPy's broadcasting and promotion."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from .._base.types import DTypeLike, as_dtype, bool_
from .._graph.promotion import as_tensor, promote, promote_for, promote_inexact, result_type
from .._graph.record import record
from .._graph.tensor import Tensor, TensorLike

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "angle",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "cast",
    "ceil",
    "clip",
    "complex",
    "conj",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "divmod",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fix",
    "floor",
    "floor_divide",
    "fmod",
    "imag",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "positive",
    "pow",
    "power",
    "real",
    "reciprocal",
    "remainder",
    "rint",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "view",
]


class Unary(Protocol):
    """An elementwise function of one operand."""

    def __call__(self, x: TensorLike, /, *, name: str | None = None) -> Tensor: ...


class Binary(Protocol):
    """An elementwise function of two operands."""

    def __call__(self, x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor: ...


def _unary(op: str, doc: str, typed_as: np.ufunc | None = None) -> Unary:
    ufunc = typed_as or getattr(np, op)

    def _function(x: TensorLike, /, *, name: str | None = None) -> Tensor:
        return record(op, promote_for(ufunc, x), name)

    _function.__name__ = _function.__qualname__ = op
    _function.__doc__ = doc
    return _function


def _binary(op: str, doc: str) -> Binary:
    def _function(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> Tensor:
        return record(op, promote_for(getattr(np, op), x1, x2), name)

    _function.__name__ = _function.__qualname__ = op
    _function.__doc__ = doc
    return _function


add = _binary("add", "The sum.")
subtract = _binary("subtract", "The difference.")
multiply = _binary("multiply", "The product.")
divide = true_divide = _binary("divide", "The quotient. Integers give floats.")
floor_divide = _binary("floor_divide", "The quotient rounded down. An integer over 0 gives 0.")
remainder = mod = _binary("remainder", "Python's `%`: the remainder with the divisor's sign.")
fmod = _binary("fmod", "C's remainder, with the dividend's sign.")
power = pow = _binary("power", "`x1` to the power `x2`. A negative integer power raises.")
maximum = _binary("maximum", "The larger operand; NaN if either is.")
minimum = _binary("minimum", "The smaller operand; NaN if either is.")
copysign = _binary("copysign", "The magnitude of `x1` with the sign of `x2`.")
arctan2 = atan2 = _binary("arctan2", "The angle of the point (`x2`, `x1`).")

negative = _unary("negative", "The negation.")
abs = absolute = _unary("abs", "The magnitude.")
sign = _unary("sign", "-1, 0 or 1; NaN for NaN; `x / abs(x)` for a complex number.")
square = _unary("square", "The square.")
floor = _unary("floor", "Rounded down.")
ceil = _unary("ceil", "Rounded up.")
trunc = fix = _unary("trunc", "Rounded towards zero.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "One over the square root.", np.sqrt)
exp = _unary("exp", "e to the power `x`.")
exp2 = _unary("exp2", "2 to the power `x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
log1p = _unary("log1p", "`log(1 + x)`, accurate near 0.")
sin = _unary("sin", "The sine.")
cos = _unary("cos", "The cosine.")
tan = _unary("tan", "The tangent.")
arcsin = asin = _unary("arcsin", "The inverse sine.")
arccos = acos = _unary("arccos", "The inverse cosine.")
arctan = atan = _unary("arctan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
arcsinh = asinh = _unary("arcsinh", "The inverse hyperbolic sine.")
arccosh = acosh = _unary("arccosh", "The inverse hyperbolic cosine.")
arctanh = atanh = _unary("arctanh", "The inverse hyperbolic tangent.")


def erf(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The error function."""
    return record("erf", promote_inexact(x), name)


def erfc(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`1 - erf(x)`, accurate for large `x`."""
    return record("erfc", promote_inexact(x), name)


def positive(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The same values."""
    (x,) = promote_for(np.positive, x)
    return astype(x, x.dtype, name=name)


def reciprocal(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """`1 / x`, in the type of `x`."""
    (x,) = promote_for(np.reciprocal, x)
    if x.dtype.kind in "fc":
        return record("reciprocal", [x], name)
    return multiply(x, abs(x) == 1, name=name)


def divmod(x1: TensorLike, x2: TensorLike, /, *, name: str | None = None) -> tuple[Tensor, Tensor]:
    """`floor_divide` and `remainder`."""
    return floor_divide(x1, x2, name=name), remainder(x1, x2, name=name)


def rint(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """Rounded to the nearest integer, and halves to the even one."""
    (x,) = promote_for(np.rint, x)
    if x.dtype.kind == "c":
        return record("complex", [rint(real(x)), rint(imag(x))], name)
    return record("rint", [x], name)


def round(a: TensorLike, decimals: int = 0, *, name: str | None = None) -> Tensor:
    """Rounded to `decimals` places, and halves to even."""
    a = as_tensor(a)
    if a.dtype.kind in "iu":
        return (
            astype(a, a.dtype, name=name) if decimals >= 0 else _round_integers(a, -decimals, name)
        )
    if decimals == 0:
        return rint(a, name=name)
    if a.dtype.kind == "c":
        return complex(round(real(a), decimals), round(imag(a), decimals), name=name)
    (a,) = promote_inexact(a)
    x = as_tensor(a, a.dtype.compute)
    if math.fabs(decimals) > math.log10(np.finfo(x.dtype.dtype).max):
        return astype(x if decimals > 0 else _if_finite(x, x * 0, x), a.dtype, name=name)
    scale = 10.0 ** math.fabs(decimals)
    if decimals < 0:
        return astype(rint(x / scale) * scale, a.dtype, name=name)
    # A number that overflows here has no digits in those places.
    return astype(_if_finite(x * scale, rint(x * scale) / scale, x), a.dtype, name=name)


around = round


def _if_finite(test: Tensor, x: Tensor, otherwise: Tensor) -> Tensor:
    return record("where", [record("isfinite", [test]), x, otherwise])


def _round_integers(a: Tensor, places: int, name: str | None) -> Tensor:
    wide = as_tensor(a, "uint64" if a.dtype.kind == "u" else "int64")
    if places > math.log10(np.iinfo(wide.dtype.dtype).max):
        return multiply(a, 0, name=name)
    unit = 10**places
    quotient, rest = divmod(wide, unit)
    goes_up = (rest > unit // 2) | ((rest == unit // 2) & (quotient % 2 == 1))
    return astype((quotient + goes_up) * unit, a.dtype, name=name)


def clip(
    a: TensorLike,
    a_min: TensorLike | None = None,
    a_max: TensorLike | None = None,
    *,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Limited to a range; a bound of None is no bound. NaN stays NaN."""
    a = as_tensor(a)
    low, high = a_min if min is None else min, a_max if max is None else max
    if a.dtype.kind in "iu":
        limits = np.iinfo(a.dtype.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    if low is not None and high is not None:
        return record("clip", promote(a, low, high), name)
    if low is not None:
        return maximum(a, low, name=name)
    return astype(a, a.dtype, name=name) if high is None else minimum(a, high, name=name)


def astype(x: TensorLike, dtype: DTypeLike, *, name: str | None = None) -> Tensor:
    """Converted to another type. A float that does not fit an integer type is unspecified."""
    return record("cast", [as_tensor(x)], name, dtype=as_dtype(dtype))


cast = astype


def view(x: TensorLike, dtype: DTypeLike, *, name: str | None = None) -> Tensor:
    """The same bits as another integer or float type of the same size."""
    x = as_tensor(x)
    source = as_tensor(x, "uint8") if x.dtype is bool_ else x
    return record("bitcast", [source], name, dtype=as_dtype(dtype))


def real(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The real part."""
    x = as_tensor(x)
    return record("real", [x], name) if x.dtype.kind == "c" else astype(x, x.dtype, name=name)


def imag(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The imaginary part; zeros for a real type."""
    x = as_tensor(x)
    if x.dtype.kind == "c":
        return record("imag", [x], name)
    return record("broadcast_like", [as_tensor(0, x.dtype), x], name)


def conjugate(x: TensorLike, /, *, name: str | None = None) -> Tensor:
    """The complex conjugate."""
    x = as_tensor(x)
    return record("conjugate", [x], name) if x.dtype.kind == "c" else astype(x, x.dtype, name=name)


conj = conjugate


def angle(z: TensorLike, deg: bool = False, *, name: str | None = None) -> Tensor:
    """The argument of a complex number, in radians unless `deg`."""
    z = as_tensor(z)
    radians = arctan2(imag(z) if z.dtype.kind == "c" else 0, real(z), name=None if deg else name)
    return multiply(radians, 180 / math.pi, name=name) if deg else radians


def complex(real: TensorLike, imag: TensorLike, *, name: str | None = None) -> Tensor:
    """The complex number with these parts: complex128 for float64, and complex64 otherwise."""
    if (dtype := result_type(real, imag, 0.0)).kind == "c":
        raise TypeError("complex: the parts must be real")
    return record("complex", [as_tensor(part, dtype.compute) for part in (real, imag)], name)
