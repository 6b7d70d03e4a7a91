"""The functions of `numpy.linalg`."""

from numpy.linalg import LinAlgError  # noqa: F401

import numpy as _np

from . import _namespace
from ._standard import pinv  # noqa: F401

_namespace.fill(globals(), _np.linalg)
