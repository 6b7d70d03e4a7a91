"""The functions of `numpy.linalg`."""

import numpy as _np
from numpy.linalg import LinAlgError  # noqa: F401

from . import _namespace
from ._standard import pinv  # noqa: F401

_namespace.fill(globals(), _np.linalg)
