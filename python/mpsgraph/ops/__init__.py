"""Every op, by family. `fft`, `linalg` and `random` keep namespaces of their own."""

# ruff: noqa: F403
import typing as _typing

from . import _widening, fft, linalg, random  # noqa: F401
from .activations import *
from .arrangement import *
from .attention import *
from .autodiff import *
from .contraction import *
from .control import *
from .convolutions import *
from .creation import *
from .diagonals import *
from .elementwise import *
from .encoding import *
from .gather import *
from .histograms import *
from .joining import *
from .logic import *
from .losses import *
from .maths import *
from .normalization import *
from .padding import *
from .polynomials import *
from .pooling import *
from .products import *
from .quantiles import *
from .recurrent import *
from .reduction import *
from .scans import *
from .searching import *
from .shapes import *
from .sorting import *
from .special_functions import *
from .statistics import *
from .vision import *
from .window_functions import *

_widening.install(__name__)

from . import _methods  # noqa: E402, F401  (after that, so that the methods are the wrapped ops)

if not _typing.TYPE_CHECKING:  # a type checker follows the imports above
    __all__ = sorted(name for name, value in globals().items() if callable(value))
