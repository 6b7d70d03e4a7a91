"""NumPy's arrays and functions, on a device."""

from . import _dispatch, _lifting  # noqa: F401  (they complete the array)
from ._array import ndarray as ndarray
from ._functions import asarray as asarray
