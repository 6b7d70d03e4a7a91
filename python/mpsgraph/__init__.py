"""Apple's MPSGraph and Metal for people who write NumPy, with CPU and CUDA backends."""

from . import fft as fft
from . import kernels as kernels
from . import linalg as linalg
from . import optim as optim
from . import random as random
from ._base import types as _types
from ._base import version as _version
from ._base.errors import TraceError as TraceError
from ._base.options import HostWarning as HostWarning
from ._base.options import Options as Options
from ._base.options import RecompileWarning as RecompileWarning
from ._base.shapes import Shape as Shape
from ._base.shapes import TensorSpec as TensorSpec
from ._base.types import DType as DType
from ._core import DeviceError as DeviceError
from ._graph.executable import Executable as Executable
from ._graph.graph import Graph as Graph
from ._graph.promotion import result_type as result_type
from ._graph.tensor import Tensor as Tensor
from ._graph.variable import Operation as Operation
from ._graph.variable import Variable as Variable
from ._io import old_pickles as _old_pickles
from ._io.methods import load as load
from ._jit.entry import jit as jit
from ._kernels.kernel import Kernel as Kernel
from ._layouts.spatial import SpatialTensor as SpatialTensor
from ._layouts.storage import BHWDC as BHWDC
from ._layouts.storage import SpatialDescriptor as SpatialDescriptor
from ._runtime.data import Buffer as Buffer
from ._runtime.data import TensorData as TensorData
from ._runtime.device import Device as Device
from ._runtime.device import default_device as default_device
from ._runtime.device import devices as devices
from ._runtime.queues import CommandBuffer as CommandBuffer
from ._runtime.queues import Event as Event
from ._runtime.queues import Queue as Queue
from .ops import *  # noqa: F403
from .ops._quantized import QuantizedMatrix as QuantizedMatrix
from .random import dropout as dropout

__version__ = _version.VERSION

bool = bool_ = _types.bool_
int8, int16, int32, int64 = _types.int8, _types.int16, _types.int32, _types.int64
uint8, uint16, uint32, uint64 = _types.uint8, _types.uint16, _types.uint32, _types.uint64
float16, bfloat16, float32 = _types.float16, _types.bfloat16, _types.float32
float64, complex64, complex128 = _types.float64, _types.complex64, _types.complex128

_old_pickles.install()
