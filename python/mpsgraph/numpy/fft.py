"""The functions of `numpy.fft`. It is also a backend for `scipy.fft.set_backend`."""

import numpy as _np

from . import _namespace
from ._standard import fftfreq, rfftfreq  # noqa: F401
from ._standard import for_scipy as __ua_function__  # noqa: F401

__ua_domain__ = "numpy.scipy.fft"

_namespace.fill(globals(), _np.fft)
