"""Linear algebra, as in `numpy.linalg`. Matrices are in the last two axes."""

from .ops.linalg import *  # noqa: F403
from .ops.linalg import __all__ as __all__
