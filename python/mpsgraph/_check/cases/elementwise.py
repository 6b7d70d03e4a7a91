"""Elementwise ops in every type, against NumPy."""

import numpy as np

import mpsgraph as mg

from . import (
    ALL_DTYPES,
    EDGE_SHAPES,
    FLOATS,
    INTEGERS,
    SPECIALS,
    bfloat16,
    case,
    extremes,
    refusal,
    sample,
    scipy,
)

EXACT_UNARY = ["negative", "positive", "abs", "sign", "square", "floor", "ceil", "trunc", "rint"]
TESTS = ["isnan", "isinf", "isfinite", "signbit", "logical_not"]
# Each with the range in which it is real and well conditioned.
FUNCTIONS = {
    **dict.fromkeys(["exp", "exp2", "expm1", "sin", "cos", "arctan"], (-3, 3)),
    **dict.fromkeys(["sinh", "cosh", "tanh", "arcsinh"], (-3, 3)),
    **dict.fromkeys(["sqrt", "log", "log2", "log10", "log1p", "reciprocal"], (0.1, 9)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh", "tan"], (-0.9, 0.9)),
    "arccosh": (1.1, 9),
}
ARITHMETIC = ["add", "subtract", "multiply", "maximum", "minimum"]
DIVISION = ["divide", "floor_divide", "remainder", "fmod"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
LOGICAL = ["logical_and", "logical_or", "logical_xor"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]


def through_float32(function):
    """NumPy's result, with bfloat16 computed in float32 and rounded once."""

    def reference(*arrays):
        if not any(a.dtype == bfloat16 for a in arrays):
            return function(*arrays)
        result = function(*(a.astype(np.float32) if a.dtype == bfloat16 else a for a in arrays))
        return result.astype(bfloat16) if result.dtype.kind == "f" else result

    return reference


def group(label, names, *inputs, **options):
    """One graph with a result for each named function."""
    case(
        label,
        lambda *xs: [getattr(mg, name)(*xs) for name in names],
        lambda *xs: [through_float32(getattr(np, name))(*xs) for name in names],
        *inputs,
        **options,
    )


def each(label, names, *inputs, **options):
    for name in names:
        group(f"{name}-{label}", [name], *inputs, **options)


def all_pairs(values):
    return values[:, None], values[None, :]


for name, (low, high) in FUNCTIONS.items():
    for dtype in FLOATS:
        each(dtype, [name], sample((3, 37), dtype, low, high))
    each("specials", [name], SPECIALS, any_rank=True)
    each("complex", [name], sample((3, 7), "complex64", -1.2, 1.2))

for name in ["erf", "erfc"]:
    reference = through_float32(
        lambda x, name=name: getattr(scipy.special, name)(x).astype(x.dtype)
    )
    for dtype in FLOATS:
        case(f"{name}-{dtype}", getattr(mg, name), reference, sample((3, 37), dtype))
    case(f"{name}-specials", getattr(mg, name), reference, SPECIALS)
case("rsqrt", mg.rsqrt, lambda x: 1 / np.sqrt(x), np.append(sample(9, low=0.1), SPECIALS))

for dtype in FLOATS:
    x, y = sample((5, 1, 19), dtype), sample((3, 19), dtype, 0.5, 3)
    group(f"unary-{dtype}", EXACT_UNARY + TESTS, x)
    group(f"binary-{dtype}", ARITHMETIC + DIVISION + COMPARISONS + LOGICAL, x, y, any_rank=True)
    group(f"binary-functions-{dtype}", ["power", "arctan2", "copysign"], y, x)
each("specials", EXACT_UNARY + TESTS, SPECIALS)
each("specials", ARITHMETIC + DIVISION + COMPARISONS + LOGICAL, *all_pairs(SPECIALS))
each("specials", ["power", "arctan2", "copysign"], *all_pairs(SPECIALS))
case("rint-halves", mg.rint, np.rint, np.arange(-4.5, 5, dtype=np.float32))
case(
    "floor_divide-near-an-integer",
    lambda x, y: [x // y, x % y],
    lambda x, y: [x // y, x % y],
    np.float32([1, 6, -1, 1e6]),
    np.float32([0.1, 0.1, 0.1, 0.3]),
)

for dtype in INTEGERS:
    values = extremes(dtype)
    group(f"unary-{dtype}", [*EXACT_UNARY[:-1], *TESTS, "invert", "bitwise_count"], values)
    group(f"arithmetic-{dtype}", ARITHMETIC + BITWISE, *all_pairs(values))
    group(f"division-{dtype}", DIVISION, *all_pairs(values))
    group(f"comparisons-{dtype}", COMPARISONS + LOGICAL, *all_pairs(values))
    counts = np.array([0, 1, 5, 7, 8, 15, 16, 31, 32, 63, 64, 100], dtype)
    group(f"shifts-{dtype}", ["left_shift", "right_shift"], values[:, None], counts)
    each(dtype, ["power"], values[:, None], counts[:7])
    group(f"functions-{dtype}", ["sqrt", "exp", "rint"], sample(7, dtype, 0, 5))

flags = np.array([False, True])
group("bool-unary", ["abs", "invert", "logical_not", "square", "isnan", "sqrt"], flags)
group("bool-binary", ["add", "multiply", "maximum", "minimum", "divide"], *all_pairs(flags))
group("bool-logic", COMPARISONS + LOGICAL + BITWISE, *all_pairs(flags))

z, w = sample((4, 5), "complex64"), sample(5, "complex64", 0.5, 2)
group("complex-unary", ["negative", "abs", "sign", "square", "rint", "isnan", "isfinite"], z)
group("complex-parts", ["real", "imag", "conjugate", "angle"], z)
group("real-parts", ["real", "imag", "conjugate", "angle"], sample(5))
group("complex-binary", ["add", "subtract", "multiply", "divide", "equal", "not_equal"], z, w)
each("complex", ["power"], z, w, rtol=1e-4)
case("complex-join", mg.complex, lambda a, b: a + 1j * b, sample((2, 1)), sample(3))
case("complex-abs-large", mg.abs, np.abs, np.complex64([3e30 + 4e30j, 3e-30j, 0]), atol=0)

for shape in EDGE_SHAPES:
    x = sample(shape, low=0.1, high=0.9)
    group(f"edge-unary-{shape}", EXACT_UNARY + TESTS + list(FUNCTIONS), x)
    group(f"edge-binary-{shape}", ARITHMETIC + DIVISION + COMPARISONS + ["power"], x, x + 1)

for a, b in [
    ("int8", "uint8"), ("int32", "float16"), ("int8", "float16"), ("bool", "int16"),
    ("uint32", "int32"), ("int64", "uint64"), ("float16", "float32"), ("int16", "complex64"),
]:  # fmt: skip
    group(f"promotion-{a}-{b}", ["add", "divide", "equal"], sample(6, a), sample(6, b, 1, 5))
group("compare-int64-uint64", COMPARISONS, extremes("int64")[:, None], extremes("uint64"))
group("compare-uint64-int64", COMPARISONS, extremes("uint64")[:, None], extremes("int64"))


def operators(x):
    return [x + 2, 2 - x, x * 1, x / 2, 7 // (x + 9), x % 3, x**2, 2 ** abs(x), +x, x > 1, x <= 1]


def mixed_with_arrays(x):
    return [np.arange(4, dtype=np.int8) + x, x * np.float32(2), x - [1, 2, 3, 4], x * 0.5]


for dtype in ["float32", "float16", "int8", "uint8", "int64"]:
    case(f"operators-{dtype}", operators, operators, sample((3, 4), dtype))
    case(f"operands-{dtype}", mixed_with_arrays, mixed_with_arrays, sample((3, 4), dtype))


def far_comparisons(x):
    return [x < 300, x == -1, x > -1000, x != 2**70]


case("compare-beyond-the-type", far_comparisons, far_comparisons, extremes("uint8"))
case(
    "large-integer-scalar", lambda x: x + (2**62 + 1), lambda x: x + (2**62 + 1), sample(3, "int64")
)
for exponent in [0, 1, 3, 4, 5, 0.5, -1, -2, 1.5]:
    case(f"power-of-{exponent}", lambda x, e=exponent: x**e, lambda x, e=exponent: x**e, sample(40))

for source in ALL_DTYPES:
    case(
        f"cast-{source}",
        lambda x: [x.astype(to) for to in ALL_DTYPES],
        lambda x: [
            (x if to == "complex64" or to == "bool" else x.real).astype(to) for to in ALL_DTYPES
        ],
        sample((2, 21), source, 0, 100),
    )
    case(
        f"where-{source}",
        mg.where,
        np.where,
        sample((3, 1), "bool"),
        sample(4, source),
        sample((3, 4), source),
        any_rank=True,
    )
for source in INTEGERS:
    targets = [*INTEGERS, "float32", "bool"]
    case(
        f"cast-extremes-{source}",
        lambda x, t=targets: [x.astype(to) for to in t],
        lambda x, t=targets: [x.astype(to) for to in t],
        extremes(source),
    )
case(
    "cast-truncates",
    lambda x: x.astype("int32"),
    lambda x: x.astype("int32"),
    sample(50, low=-99, high=99),
)
case("cast-specials-to-bool", lambda x: x.astype(bool), lambda x: x.astype(bool), SPECIALS)
for dtype in FLOATS[1:]:
    case(
        f"cast-rounds-to-{dtype}",
        lambda x, t=dtype: x.astype(t).astype("float32"),
        lambda x, t=dtype: x.astype(t).astype("float32"),
        np.append(sample(99, high=7e4), SPECIALS),
        rtol=0,
        atol=0,
    )


def as_integers(x):
    return [x.view(f"int{8 * x.dtype.itemsize}"), x.view(f"uint{8 * x.dtype.itemsize}")]


case("view", as_integers, as_integers, sample(5))
case("where-numbers", lambda c: mg.where(c, 1, 0.5), lambda c: np.where(c, 1, 0.5), SPECIALS)

for label, bounds in {
    "both": (-1, 0.5),
    "low": (0, None),
    "high": (None, 1),
    "crossed": (2, 1),
}.items():
    case(
        f"clip-{label}",
        lambda x, b=bounds: mg.clip(x, *b),
        lambda x, b=bounds: np.clip(x, *b),
        SPECIALS,
    )
case("clip-integers", lambda x: x.clip(-5, 1000), lambda x: x.clip(-5, 1000), extremes("int8"))
for decimals in [0, 1, -1]:
    for dtype in ["float32", "int32"]:
        case(
            f"round-{decimals}-{dtype}",
            lambda x, d=decimals: x.round(d),
            lambda x, d=decimals: x.round(d),
            np.array([15, 25, -35, 14.26, -7.74]).astype(dtype),
        )

refusal(
    "add-shapes",
    mg.add,
    sample((2, 3)),
    sample(4),
    error=ValueError,
    match=r"add.*\(2, 3\).*\(4,\).*broadcast",
)
refusal(
    "and-floats",
    mg.bitwise_and,
    sample(2),
    sample(2),
    error=TypeError,
    match="bitwise_and.*float32",
)
refusal("subtract-bools", mg.subtract, flags, flags, error=TypeError, match="subtract.*bool")
refusal("order-complex", mg.less, z, z, error=TypeError, match="less.*complex64")
refusal("scalar-too-large", lambda x: x + 300, extremes("uint8"), error=OverflowError, match="300")
refusal("add-text", lambda x: x + "1", sample(2), error=TypeError, match="not str")
refusal(
    "negative-power",
    mg.power,
    np.int32([2]),
    np.int32([-1]),
    error=ValueError,
    match="negative",
    at_run=True,
)

case(
    "round-far-out",
    lambda h, f, i: [
        mg.round(h, 2),
        mg.round(f, 30),
        mg.round(f, 400),
        mg.round(f, -400),
        mg.round(i, -19),
    ],
    lambda h, f, i: [h, f, f, f * 0, i * 0],
    np.float16([1000.5, -0.25]),
    np.float32([1e20, -0.3]),
    np.int64([4 * 10**18]),
    widen=False,
)
