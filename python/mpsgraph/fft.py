"""Discrete Fourier transforms of any length, as in `numpy.fft`, in complex64 and float32."""

from .ops.fft import *  # noqa: F403
from .ops.fft import __all__ as __all__
