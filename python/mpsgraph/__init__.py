"""Apple's MPSGraph and Metal for people who write NumPy, with CPU and CUDA backends."""

import typing as _typing

from . import _types
from ._core import DeviceError as DeviceError
from ._data import Buffer as Buffer
from ._data import TensorData as TensorData
from ._device import Device as Device
from ._device import default_device as default_device
from ._device import devices as devices
from ._executable import Executable as Executable
from ._executable import load as load
from ._graph import Graph as Graph
from ._jit import TraceError as TraceError
from ._jit import jit as jit
from ._operands import result_type as result_type
from ._options import Options as Options
from ._options import PrecisionWarning as PrecisionWarning
from ._options import RecompileWarning as RecompileWarning
from ._queue import CommandBuffer as CommandBuffer
from ._queue import Event as Event
from ._queue import Queue as Queue
from ._tensor import Tensor as Tensor
from ._types import DType as DType
from ._types import Shape as Shape
from ._types import TensorSpec as TensorSpec
from ._variable import Operation as Operation
from ._variable import Variable as Variable

__version__ = "0.1.0"

bool = bool_ = _types.bool_
int8, int16, int32, int64 = _types.int8, _types.int16, _types.int32, _types.int64
uint8, uint16, uint32, uint64 = _types.uint8, _types.uint16, _types.uint32, _types.uint64
float16, bfloat16, float32 = _types.float16, _types.bfloat16, _types.float32
complex64 = _types.complex64

# These are imported at first use, which keeps `import mpsgraph` quick.
if _typing.TYPE_CHECKING:
    from . import fft as fft
    from . import kernels as kernels
    from . import linalg as linalg
    from . import optim as optim
    from . import random as random
    from ._kernel import Kernel as Kernel
    from ._spatial import SpatialTensor as SpatialTensor
    from ._storage import BHWDC as BHWDC
    from ._storage import SpatialDescriptor as SpatialDescriptor
    from .ops import *  # noqa: F403
    from .random import dropout as dropout
else:
    from . import _late, ops

    _HOMES = {name: name for name in ("fft", "kernels", "linalg", "optim", "random")} | {
        "Kernel": "_kernel",
        "SpatialTensor": "_spatial",
        "BHWDC": "_storage",
        "SpatialDescriptor": "_storage",
        "dropout": "random",
    }
    __getattr__, __dir__ = _late.attributes(globals(), _HOMES | ops._HOMES)
    __all__ = [name for name in __dir__() if not name.startswith("_")]
