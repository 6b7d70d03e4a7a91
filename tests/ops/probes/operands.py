"""Extreme and badly scaled operands."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

FLOAT_STYLES = ["plain", "wide", "huge", "tiny", "mixed", "offset", "near one", "zeros", "ties"]
INTEGER_STYLES = ["small", "past 2**24", "past 2**53", "negative"]


def _floats(rng, style, shape, reach, digits):
    """`reach` bounds the binary exponents."""
    normal = rng.normal(size=shape)
    unit = np.copysign(rng.uniform(0.5, 1, shape), normal)
    if style == "zeros":
        normal = np.where(rng.random(shape) < 0.5, 0, normal)
        normal[: len(shape) > 1] = 0
        return normal
    return {
        "plain": lambda: 2 * normal,
        "wide": lambda: unit * 2 ** rng.uniform(-12, np.log2(reach), shape),
        "huge": lambda: unit * 2 ** (reach * rng.uniform(0.6, 1) - rng.uniform(0, 2, shape)),
        # Short of the subnormal numbers, which a GPU may take for zeros.
        "tiny": lambda: unit / 2 ** (reach * rng.uniform(0.6, 0.85) - rng.uniform(0, 2, shape)),
        "mixed": lambda: unit * 2 ** rng.uniform(-reach / 2, reach / 2, shape),
        "offset": lambda: 2 ** (digits / 2) + normal,
        "near one": lambda: 1 + normal / 2 ** (digits / 2),
        "ties": lambda: rng.integers(-4, 5, shape) / 2,
    }[style]()


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    # Maps any values to some that the op takes.
    domain: Callable = np.asarray
    # The styles to try, if the op's result is beyond any type for the others.
    styles: tuple[str, ...] = ()

    def draw(self, rng, style, dtype, reach):
        dtype = np.dtype(dtype)
        if self.styles and style not in self.styles:
            style = "small" if dtype.kind == "i" else "plain"
        if dtype.kind == "i":
            start = dict(zip(INTEGER_STYLES, [0, 1_700_000_000, 2**60, -(2**40)], strict=True))
            return self.domain(np.asarray(start[style] + rng.integers(0, 40, self.shape), dtype))
        values = _floats(rng, style, self.shape, reach, ml_dtypes.finfo(dtype).nmant)
        if dtype.kind == "c":
            turn = np.exp(1j * rng.uniform(0.1, 1.4, self.shape))
            values = (
                values + 1j * (np.flip(values) + 0.25)
                if style in ("offset", "ties")
                else values * turn
            )
        return np.asarray(self.domain(values)).astype(dtype)


def tame(*shape, domain=np.asarray):
    """An operand such as a layer's weights, which is never extreme."""
    return Operand(shape, domain, ("plain", "zeros", "ties"))


def nonzero(x):
    return np.where(x == 0, 1, x)


def positive(x):
    return abs(nonzero(x))


def under_one(x):
    """Within -1 to 1, and near each end as well as near zero."""
    return np.where(abs(x) < 1, x, np.sign(x) * (1 - 0.5 / positive(x)))


def probability(x):
    return abs(under_one(x))


def with_nan(x):
    if x.dtype.kind == "f" and x.size:
        x.flat[1] = np.nan
    return x
