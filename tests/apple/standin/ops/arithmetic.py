"""Elementwise arithmetic, comparisons and logic.

Which types each op has a kernel for is mostly unrecorded (B16), so the lists here are narrow.
"""

import math
from collections.abc import Callable

import numpy as np

from .operands import (
    Array,
    broadcast_shape,
    computed,
    converted,
    garbage,
    is_bfloat16,
    kind,
    one_type,
    widened,
)
from .registry import op, register, require

Elementwise = Callable[..., Array]


def round_half_away(x: Array) -> Array:
    """What `round` does (B40)."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def truncating_divide(a: Array, b: Array) -> Array:
    """Integer quotients go toward zero (B37). By zero is unrecorded: all bits set."""
    if kind(a.dtype) != "i":
        return a / b
    return np.where(b == 0, ~np.zeros((), a.dtype), (a - np.fmod(a, b)) // b)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _sign(x: Array) -> Array:
    require(x.dtype != np.int64, "B133", f"there is no sign of {x.dtype}")
    return (x > 0).astype(np.int8) - (x < 0)  # B36: NaN gives 0


def _reciprocal_root(x: Array) -> Array:
    return 1 / np.sqrt(x)


def _in_float32(function: Elementwise) -> Elementwise:
    """Integers pass through float32, and lose precision above 2^24 (B39)."""

    def run(a: Array, b: Array) -> Array:
        if kind(a.dtype) != "i":
            return function(a, b)
        return converted(function(a.astype(np.float32), b.astype(np.float32)), a.dtype)

    return run


def _shift(function: Elementwise) -> Elementwise:
    """A count outside the width is unrecorded: it wraps, as in Metal's shading language."""
    return lambda a, b: function(a, b & (8 * a.itemsize - 1))


def _broadcasting(function: Elementwise) -> Elementwise:
    def run(*operands: Array) -> Array:
        broadcast_shape(*(x.shape for x in operands))
        return function(*operands)

    return run


def _predicate(function: Elementwise, kinds: str) -> Elementwise:
    def run(*operands: Array) -> Array:
        one_type(*operands, kinds=kinds)
        return function(*map(widened, operands))  # B49: one-byte bool

    return run


def _power(a: Array, b: Array) -> Array:
    require(kind(a.dtype) != "i" or a.itemsize < 8, "B43", "there is no 64-bit integer power")
    result = computed("ifc")(_in_float32(np.power))(a, b)
    return garbage(result.shape, a.dtype) if is_bfloat16(a.dtype) else result  # B47


_UNARY: dict[str, dict[str, Elementwise]] = {
    "f": {
        "acos": np.arccos,
        "acosh": np.arccosh,
        "asin": np.arcsin,
        "asinh": np.arcsinh,
        "atan": np.arctan,
        "atanh": np.arctanh,
        "ceil": np.ceil,
        "erf": _erf,
        "floor": np.floor,
        "rint": np.rint,
        "round": round_half_away,
        "truncate": np.trunc,
    },
    "fc": {
        "cos": np.cos,
        "cosh": np.cosh,
        "exponent": np.exp,
        "exponentBase10": lambda x: np.power(10, x),
        "exponentBase2": np.exp2,
        "logarithm": np.log,
        "logarithmBase10": np.log10,
        "logarithmBase2": np.log2,
        "reciprocal": np.reciprocal,
        "reciprocalSquareRoot": _reciprocal_root,
        "reverseSquareRoot": _reciprocal_root,
        "sin": np.sin,
        "sinh": np.sinh,
        "squareRoot": np.sqrt,
        "tan": np.tan,
        "tanh": np.tanh,
    },
    "if": {"sign": _sign},
    "ifc": {
        "absoluteSquare": lambda x: (x * np.conj(x)).real,
        "conjugate": np.conj,
        "negative": np.negative,
        "square": np.square,
    },
    # B49: these keep the operand's type.
    "bif": {"not": np.logical_not, "signbit": np.signbit},
}

_BINARY: dict[str, dict[str, Elementwise]] = {
    "f": {
        "atan2": np.arctan2,
        "maximumWithNaNPropagation": np.maximum,
        "minimumWithNaNPropagation": np.minimum,
    },
    "if": {
        "divisionNoNaN": lambda a, b: np.where(b == 0, 0, truncating_divide(a, b)),
        # B38. The sign of `modulo` is unrecorded: it is C's.
        "floorModulo": _in_float32(lambda a, b: np.where(b == 0, 0, np.mod(a, b))),
        "modulo": _in_float32(np.fmod),
    },
    "ifc": {
        "addition": np.add,
        "division": truncating_divide,
        "multiplication": np.multiply,
        "subtraction": np.subtract,
    },
    "bif": {
        "maximum": np.fmax,  # B33
        "minimum": np.fmin,
        "logicalAND": np.logical_and,  # B49
        "logicalNAND": lambda a, b: ~np.logical_and(a, b),
        "logicalNOR": lambda a, b: ~np.logical_or(a, b),
        "logicalOR": np.logical_or,
        "logicalXNOR": lambda a, b: ~np.logical_xor(a, b),
        "logicalXOR": np.logical_xor,
    },
}

_BITWISE: dict[str, Elementwise] = {
    "AND": np.bitwise_and,
    "LeftShift": _shift(np.left_shift),
    "OR": np.bitwise_or,
    "RightShift": _shift(np.right_shift),
    "XOR": np.bitwise_xor,
}

_COMPARISONS: dict[str, tuple[Elementwise, str]] = {
    "equal": (np.equal, "bifc"),
    "notEqual": (np.not_equal, "bifc"),
    "greaterThan": (np.greater, "bif"),
    "greaterThanOrEqualTo": (np.greater_equal, "bif"),
    "lessThan": (np.less, "bif"),
    "lessThanOrEqualTo": (np.less_equal, "bif"),
}


def _register_binary(name: str, function: Elementwise) -> None:
    register(f"{name}WithPrimaryTensor:secondaryTensor:", _broadcasting(function))


def _register_tables() -> None:
    for kinds, functions in _UNARY.items():
        for name, function in functions.items():
            register(f"{name}WithTensor:", computed(kinds)(function))
    for name, test in {"Finite": np.isfinite, "Infinite": np.isinf, "NaN": np.isnan}.items():
        register(f"is{name}WithTensor:", _predicate(test, "if"))
    for kinds, functions in _BINARY.items():
        for name, function in functions.items():
            _register_binary(name, computed(kinds)(function))
    for name, function in _BITWISE.items():
        _register_binary(f"bitwise{name}", computed("i", rule="B18")(function))
    for name, (function, kinds) in _COMPARISONS.items():
        _register_binary(name, _predicate(function, kinds))
    _register_binary("power", _power)


_register_tables()


@op("identityWithTensor:")
def identity(x: Array) -> Array:
    return x


@op("absoluteWithTensor:")
def absolute(x: Array) -> Array:
    """Keeps subnormals. A complex operand keeps its type: PyTorch takes the real part after."""
    return np.abs(x).astype(one_type(x, kinds="ifc"))


@op("bitwiseNOTWithTensor:")
@computed("i", rule="B18")
def bitwise_not(x: Array) -> Array:
    return ~x


@op("bitwisePopulationCountWithTensor:")
@computed("i", rule="B18")
def population_count(x: Array) -> Array:
    return np.bitwise_count(x.astype(f"u{x.itemsize}"))


@op("clampWithTensor:minValueTensor:maxValueTensor:")
@_broadcasting
@computed("if")
def clamp(x: Array, low: Array, high: Array) -> Array:
    return np.fmin(np.fmax(x, low), high)  # B36: NaN becomes the lower bound


@op("selectWithPredicateTensor:truePredicateTensor:falsePredicateTensor:")
@_broadcasting
def select(predicate: Array, if_true: Array, if_false: Array) -> Array:
    one_type(if_true, if_false)
    return np.where(predicate.astype(bool, copy=False), if_true, if_false)


@op("complexTensorWithRealTensor:imaginaryTensor:")
def complex_tensor(real: Array, imaginary: Array) -> Array:
    dtype = one_type(real, imaginary)
    require(dtype == np.float32, "B14", f"the stand-in has no complex type of {dtype}")
    result = np.empty(broadcast_shape(real.shape, imaginary.shape), np.complex64)
    result.real, result.imag = real, imaginary
    return result


@op("realPartOfTensor:")
def real_part(x: Array) -> Array:
    return x.real if kind(x.dtype) == "c" else x


@op("imaginaryPartOfTensor:")
def imaginary_part(x: Array) -> Array:
    return x.imag if kind(x.dtype) == "c" else np.zeros_like(x)
