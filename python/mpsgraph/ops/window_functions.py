"""Window functions, for spectral analysis."""

from __future__ import annotations

import math

from .._base.types import float32
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor
from ._compose import counting, finished, larger
from .elementwise import cos

__all__ = ["bartlett", "blackman", "hamming", "hanning"]


def _centred(count: int) -> Tensor:
    """Evenly spaced from -1 to 1; a single point is 0."""
    steps = as_tensor(counting(larger(count, 0)), float32)
    return (2 * steps - (count - 1)) / larger(count - 1, 1)


def bartlett(M: int, *, name: str | None = None) -> Tensor:
    """The triangular window of `M` points."""
    return finished(1 - abs(_centred(M)), name)


def hanning(M: int, *, name: str | None = None) -> Tensor:
    """The Hann window of `M` points."""
    return finished(0.5 + 0.5 * cos(math.pi * _centred(M)), name)


def hamming(M: int, *, name: str | None = None) -> Tensor:
    """The Hamming window of `M` points."""
    return finished(0.54 + 0.46 * cos(math.pi * _centred(M)), name)


def blackman(M: int, *, name: str | None = None) -> Tensor:
    """The Blackman window of `M` points."""
    angle = math.pi * _centred(M)
    return finished(0.42 + 0.5 * cos(angle) + 0.08 * cos(2 * angle), name)
