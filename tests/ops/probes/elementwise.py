"""Elementwise ops, against formulas in mpmath, or against NumPy where they are exact."""

import operator

import mpmath as mp
import numpy as np
import scipy.special

from . import VECTOR, like_formula, like_numpy
from .operands import Operand, nonzero, positive, probability, tame, under_one, with_nan

PAIR = VECTOR, VECTOR
NONZERO, POSITIVE = Operand(VECTOR, nonzero), Operand(VECTOR, positive)
UNDER_ONE, PROBABILITY = Operand(VECTOR, under_one), Operand(VECTOR, probability)
# The rounding of a huge angle is many turns.
ANGLE = Operand(VECTOR, styles=("wide", "tiny", "offset", "near one", "zeros", "ties"))


def precisely(formula):
    """With enough bits for a formula whose terms cancel as its operands grow or shrink."""

    def evaluate(*xs):
        with mp.extraprec(2 * max(abs(mp.mag(x)) if x else 0 for x in xs)):
            return formula(*xs)

    return evaluate


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def erfc(x):
    """mpmath's own overflows on the way for the largest doubles."""
    return mp.erfc(x) if abs(x) < 1e9 else 2 * (x < 0) + mp.exp(-x * x) / (x * mp.sqrt(mp.pi))


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def inverse(function, estimate, sign):
    """The inverse of erf or erfc: SciPy's value, and then Newton's method."""

    def evaluate(y):
        x = mp.mpf(estimate(float(y)))
        for _ in range(2):
            x -= sign * (function(x) - y) * mp.exp(x * x) * mp.sqrt(mp.pi) / 2
        return x

    return evaluate


erfcinv = inverse(erfc, scipy.special.erfcinv, -1)


def clamped(x, low, high):
    return min(max(x, low), high)


def elu(x, alpha=1, rate=1):
    return x if x > 0 else alpha * mp.expm1(x / rate)


def gammaln(x):
    return mp.loggamma(x).real


for name, formula in {"add": operator.add, "subtract": operator.sub}.items():
    like_formula(name, formula, *PAIR, kinds="fc")
like_formula("multiply", operator.mul, *PAIR, kinds="fc")
like_formula("divide", operator.truediv, *PAIR, kinds="fc")
# The slope is y * x ** (y - 1), so log(x), of up to 700, multiplies the rounding of y - 1.
like_formula("power", mp.power, POSITIVE, tame(*VECTOR), kinds="fc", magnifies=128)
like_formula("float_power", mp.power, POSITIVE, tame(*VECTOR), magnifies=128)
like_formula("arctan2", mp.atan2, NONZERO, VECTOR)
like_formula("hypot", mp.hypot, *PAIR)
like_formula("logaddexp", lambda a, b: max(a, b) + softplus(-abs(a - b)), *PAIR)
like_formula("logaddexp2", lambda a, b: max(a, b) + softplus(-abs(a - b) * mp.ln2) / mp.ln2, *PAIR)

for name in ["exp", "expm1", "sinh", "cosh", "tanh"]:
    like_formula(name, getattr(mp, name), kinds="fc")
for name, formula, operand in [
    ("sqrt", mp.sqrt, POSITIVE),
    ("rsqrt", lambda x: 1 / mp.sqrt(x), POSITIVE),
    ("log", mp.log, POSITIVE),
    ("log2", lambda x: mp.log(x, 2), POSITIVE),
    ("log10", mp.log10, POSITIVE),
    ("log1p", mp.log1p, Operand(VECTOR, lambda x: np.where(x.real < 0, under_one(x), x))),
    ("asinh", precisely(mp.asinh), VECTOR),
    ("atan", precisely(mp.atan), VECTOR),
    ("asin", precisely(mp.asin), UNDER_ONE),
    ("acos", mp.acos, UNDER_ONE),
    ("atanh", precisely(mp.atanh), UNDER_ONE),
    ("acosh", mp.acosh, Operand(VECTOR, lambda x: 1 + 2**-20 + x * np.sign(x.real))),
    ("exp2", lambda x: mp.exp(x * mp.ln2), VECTOR),
    ("square", lambda x: x * x, VECTOR),
    ("reciprocal", lambda x: 1 / x, VECTOR),
    ("abs", abs, VECTOR),
    ("sign", mp.sign, NONZERO),
    ("angle", mp.arg, NONZERO),
    ("sinc", mp.sincpi, ANGLE),
    ("sin", mp.sin, ANGLE),
    ("cos", mp.cos, ANGLE),
    ("tan", mp.tan, ANGLE),
]:
    like_formula(name, formula, operand, kinds="fc")

for name, formula, *operands in [
    ("cbrt", lambda x: mp.sign(x) * mp.cbrt(abs(x)), NONZERO),
    ("deg2rad", mp.radians),
    ("rad2deg", mp.degrees),
    ("erf", lambda x: mp.erf(clamped(x, -1e9, 1e9))),
    ("erfc", erfc),
    ("erfinv", inverse(mp.erf, scipy.special.erfinv, 1), UNDER_ONE),
    ("ndtr", ndtr),
    ("log_ndtr", lambda x: mp.log(ndtr(x)) if x < 0 else mp.log1p(-ndtr(-x))),
    ("expit", sigmoid),
    ("log_expit", lambda x: -softplus(-x)),
    ("logit", lambda p: mp.log(p / (1 - p)), PROBABILITY),
    ("exprel", lambda x: mp.expm1(x) / x if x else 1),
    ("gamma", mp.gamma),
    ("gammaln", gammaln),
    (
        "digamma",
        lambda x: mp.psi(0, x) if x > 0 else mp.psi(0, 1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x),
    ),
    ("xlogy", lambda x, y: x * mp.log(y), VECTOR, POSITIVE),
    ("xlog1py", lambda x, y: x * mp.log1p(y), VECTOR, POSITIVE),
    ("entr", lambda x: -x * mp.log(x), POSITIVE),
    ("rel_entr", lambda x, y: x * mp.log(x / y), POSITIVE, POSITIVE),
    ("relu", lambda x: max(x, 0)),
    ("relu6", lambda x: clamped(x, 0, 6)),
    ("hardtanh", lambda x: clamped(x, -1, 1)),
    ("leaky_relu", lambda x: x if x > 0 else x * 0.01),
    ("elu", elu),
    ("selu", lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    ("sigmoid", sigmoid),
    ("logsigmoid", lambda x: -softplus(-x)),
    ("hardsigmoid", lambda x: clamped(x + 3, 0, 6) / 6),
    ("hardswish", lambda x: x * clamped(x + 3, 0, 6) / 6),
    ("silu", lambda x: x * sigmoid(x)),
    ("mish", lambda x: x * mp.tanh(softplus(x))),
    ("gelu", lambda x: x * ndtr(x)),
    ("softplus", lambda x: x if x > 20 else softplus(x)),
    ("softsign", lambda x: x / (1 + abs(x))),
    ("tanhshrink", precisely(lambda x: x - mp.tanh(x))),
    ("softshrink", lambda x: x - clamped(x, -0.5, 0.5)),
]:
    like_formula(name, formula, *operands)

like_formula("celu", lambda x: elu(x, 0.3, 0.3), call=lambda f, x: f(x, 0.3))
like_formula("polygamma", lambda x: mp.psi(2, x), POSITIVE, call=lambda f, x: f(2, x))
like_formula(
    "gelu",
    lambda x: x * sigmoid(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3)),
    call=lambda f, x: f(x, "tanh"),
)
# Their slopes are exp(y * y), where y * y is up to 700.
like_formula("erfcinv", erfcinv, Operand(VECTOR, lambda x: 2 * probability(x)), magnifies=500)
like_formula("ndtri", lambda p: -mp.sqrt(2) * erfcinv(2 * p), PROBABILITY, magnifies=500)

betaln = precisely(lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b))
LARGE = Operand(VECTOR, lambda x: 10 + abs(x))
like_formula("betaln", betaln, LARGE, Operand(VECTOR, lambda x: 0.1 + abs(x)))
like_formula("betaln", betaln, POSITIVE, tame(*VECTOR, domain=positive), cancels=10)

EXACT = {"exact": True, "kinds": "fi"}
like_numpy("negative positive real imag conjugate", exact=True, kinds="fci")
like_numpy("floor ceil trunc", gradient=False, **EXACT)
like_numpy("fabs", exact=True)
like_numpy("rint modf frexp", exact=True, gradient=False)
like_numpy("ldexp", lambda f, x: f(x, np.int32([-200, -20, 3, 150])), exact=True, gradient=False)
like_numpy("round", lambda f, x: f(x, -1), gradient=False)
like_numpy("round", lambda f, x: f(x, 2), gradient=False)
like_numpy("nan_to_num", lambda f, x: f(x), Operand(VECTOR, with_nan), **EXACT)
like_numpy("isnan isinf isfinite signbit isposinf isneginf logical_not", **EXACT)
like_numpy("isreal iscomplex", exact=True, kinds="fc")
like_numpy("invert bitwise_count", exact=True, kinds="i")
like_numpy("left_shift right_shift", lambda f, x: f(x, 2), exact=True, kinds="i")
like_numpy("clip", lambda f, x, a: f(x, -abs(a), abs(a)), VECTOR, NONZERO, **EXACT)
like_numpy("where", lambda f, x, y: f(x > y, x, y), *PAIR, **EXACT)
like_numpy("select", lambda f, x, y: f([x > y, x < y], [x, y]), *PAIR, **EXACT)
like_numpy("complex", lambda f, x, y: f(x, y), *PAIR, theirs=lambda x, y: x + 1j * y, exact=True)
like_numpy("astype", lambda f, x: f(x, bool), **EXACT)
like_numpy("hardshrink", theirs=lambda x: x * (abs(x) > 0.5), exact=True)
like_numpy("threshold", lambda f, x: f(x, 1, 2), theirs=lambda x, t, v: np.where(x > t, x, v))


def of_two(paths, second=VECTOR, **options):
    like_numpy(paths, lambda f, x, y: f(x, y), VECTOR, second, **options)


of_two("maximum minimum fmax fmin equal not_equal less less_equal greater greater_equal", **EXACT)
of_two("logical_and logical_or logical_xor array_equal isclose allclose", **EXACT)
of_two("copysign", NONZERO, exact=True)
of_two("heaviside", exact=True, gradient=False)
of_two("fmod remainder floor_divide divmod", NONZERO, kinds="fi", gradient=False)
of_two("add subtract multiply bitwise_and bitwise_or bitwise_xor gcd lcm", exact=True, kinds="i")
