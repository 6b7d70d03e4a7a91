"""NumPy's arrays and functions on a device. It follows the array API standard, 2024.12."""

# ruff: noqa: F401
import numpy as _np

from numpy import bool, bool_, complex64, complex128, float16, float32, float64  # isort: skip
from numpy import int8, int16, int32, int64, intp, uint8, uint16, uint32, uint64  # isort: skip
from numpy import complexfloating, floating, inexact, integer, number  # isort: skip
from numpy import signedinteger, unsignedinteger  # isort: skip
from numpy import broadcast_shapes, dtype, isdtype, issubdtype, promote_types  # isort: skip
from numpy import e, euler_gamma, inf, nan, newaxis, pi  # isort: skip

from . import _lifting, _namespace, _shortcuts, fft, linalg
from ._array import ndarray
from ._functions import asarray
from ._standard import Info as __array_namespace_info__
from ._standard import (
    argsort,
    astype,
    clip,
    finfo,
    from_dlpack,
    iinfo,
    sort,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)

__array_api_version__ = "2024.12"

_namespace.fill(globals(), _np)
