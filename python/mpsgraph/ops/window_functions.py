"""Window functions, for spectral analysis."""

from __future__ import annotations

import math

from .._base.types import default_float
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor
from ._compose import counting, finished, larger, operand
from .elementwise import minimum, sin, square
from .logic import where

__all__ = ["bartlett", "blackman", "hamming", "hanning"]


def _triangle(count: int) -> Tensor:
    """From 0 at each end to 1 in the middle; a single point is 1."""
    steps = counting(larger(count, 0))
    rise = as_tensor(minimum(steps, count - 1 - steps), default_float())
    return where(operand(count) == 1, 1, 2 * rise / larger(count - 1, 1))


def _hann(count: int) -> Tensor:
    """As a squared sine, since the usual sum of cosines cancels towards the ends."""
    return square(sin(math.pi / 2 * _triangle(count)))


def bartlett(M: int, *, name: str | None = None) -> Tensor:
    """The triangular window of `M` points."""
    return finished(_triangle(M), name)


def hanning(M: int, *, name: str | None = None) -> Tensor:
    """The Hann window of `M` points."""
    return finished(_hann(M), name)


def hamming(M: int, *, name: str | None = None) -> Tensor:
    """The Hamming window of `M` points."""
    return finished(0.08 + 0.92 * _hann(M), name)


def blackman(M: int, *, name: str | None = None) -> Tensor:
    """The Blackman window of `M` points."""
    hann = _hann(M)
    return finished(hann * (0.36 + 0.64 * hann), name)
