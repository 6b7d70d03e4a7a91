"""The state of the trace that this thread is making, and its refusals."""

from __future__ import annotations

import linecache
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import ops
from .._base.limits import check_limits
from .._base.types import FLOAT32, PRECISION, DType, Precision, as_dtype, nearest
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor
from .errors import TraceError
from .feeds import TraceGraph

MAX_NODES = 200_000
# A constant of at least this many elements is worth recording only once.
LARGE_CONSTANT = 256

# Their code is never traced into: it sees NumPy as it is, and is not blamed in errors.
_LIBRARIES = (
    *("PIL", "dask", "jax", "matplotlib", "ml_dtypes", "mpsgraph", "numba", "numpy", "pandas"),
    *("scipy", "skimage", "sklearn", "torch", "_pytest"),
)
_STANDARD_LIBRARY = linecache.__file__.removesuffix("linecache.py")


def is_library(module: str | None) -> bool:
    """Whether the module is part of Python or of a well-known library, and so not the user's."""
    top = str(module).partition(".")[0]
    if top in sys.stdlib_module_names:  # unless the user has a module of the same name
        file = getattr(sys.modules.get(top), "__file__", None)
        return file is None or file.startswith(_STANDARD_LIBRARY) or not file.endswith(".py")
    return top in _LIBRARIES


def tensor_type(dtype: Any) -> DType:
    """Our type for NumPy's: the same one, unless the function is narrowed to float32."""
    ours = nearest(dtype := np.dtype(dtype))
    if ours.itemsize < dtype.itemsize and PRECISION.get() is not FLOAT32:
        raise refusal(f"an array of {dtype}", "use float64, which is the widest float")
    return as_dtype(ours)


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.name == "bfloat16"


def _is_uniform(array: NDArray[Any]) -> bool:
    """Whether all elements have the same bits, found without a copy of the whole."""
    first = array[(slice(1),) * array.ndim].tobytes()
    chunks: Any = np.nditer(array, ["external_loop", "buffered"], buffersize=1 << 16)
    return all(chunk.tobytes() == first * chunk.size for chunk in chunks)


@dataclass(eq=False)
class Number:
    """A Python float argument, or Python's arithmetic on some, which each call redoes exactly."""

    slot: int  # in a call's values: the inputs, then these results
    value: Any
    sources: frozenset[int]
    placeholder: Tensor


class Trace:
    """What one run of a function on traced arrays has recorded."""

    def __init__(
        self, graph: TraceGraph, input_count: int, precision: Precision, floats: DType | None
    ) -> None:
        self.graph, self.precision = graph, precision
        # The type of the float inputs if the graph does their arithmetic, so that none is a Number.
        self.floats = floats
        self.input_count = input_count
        self.arithmetic: list[tuple[Callable[..., Any], Sequence[Any]]] = []
        self.pinned: set[int] = set()  # the float inputs whose values the trace has used
        self.attributes: set[int] = set()  # the float inputs that are attributes of objects
        self.refusal: TraceError | None = None
        self.met_ndarray = False  # whether an ordinary array was asked to take data
        self._constants: dict[Any, tuple[bytes, Tensor]] = {}

    def number(self, slot: int, value: Any, sources: frozenset[int]) -> Number:
        placeholder = self.graph.number(slot, self.floats or tensor_type(type(value)))
        return Number(slot, value, sources, placeholder)

    def compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Number:
        """`function` of Numbers and Python's own numbers."""
        value = function(*(o.value if isinstance(o, Number) else o for o in operands))
        sources = frozenset().union(*(o.sources for o in operands if isinstance(o, Number)))
        self.arithmetic.append((function, operands))
        return self.number(self.input_count + len(self.arithmetic) - 1, value, sources)

    def check_size(self) -> None:
        if self.refusal is None and len(self.graph._nodes) > MAX_NODES:
            raise refusal(
                f"a function of over {MAX_NODES} ops",
                "Python's loops are unrolled; use whole-array operations or mg.fori_loop",
            )

    def constant(self, array: NDArray[Any]) -> Tensor:
        """The array's present values."""
        if not is_numeric(array.dtype):
            return as_tensor(array)
        dtype = tensor_type(array.dtype)
        if array.size < LARGE_CONSTANT or type(array) is not np.ndarray:
            return as_tensor(array, dtype)
        check_limits(array, dtype, "constant")
        if _is_uniform(array):
            return ops.full(array.shape, array[(0,) * array.ndim], dtype)
        content, key = array.tobytes(), (array.ctypes.data, array.shape, array.dtype, dtype)
        if key not in self._constants or self._constants[key][0] != content:
            self._constants[key] = content, as_tensor(array, dtype)
        return self._constants[key][1].copy()


class _Thread(threading.local):
    trace: Trace | None = None


THREAD = _Thread()


def current() -> Trace:
    """This thread's trace."""
    if THREAD.trace is None:
        raise escaped()
    return THREAD.trace


def _user_frame() -> tuple[FrameType, str | None]:
    """The innermost frame of the user's, and the library function that it called, if any."""
    frame, called = sys._getframe(), None
    while frame.f_back and is_library(module := frame.f_globals.get("__name__")):
        if not str(module).startswith("mpsgraph"):
            public = [part for part in str(module).split(".") if not part.startswith("_")]
            called = ".".join([*public, frame.f_code.co_name])
        frame = frame.f_back
    return frame, called


def user_line() -> tuple[str, int]:
    frame = _user_frame()[0]
    return frame.f_code.co_filename, frame.f_lineno


def complaint(what: str, advice: str, place: tuple[str, int] | None = None) -> str:
    """Names what cannot be traced, the user's line, and what to do."""
    if place is None:
        frame, called = _user_frame()
        place = frame.f_code.co_filename, frame.f_lineno
        what += f" (in {called})" if called else ""
    source = linecache.getline(*place).strip()
    message = f"mg.jit cannot trace {what}, at {place[0]}:{place[1]}: {advice}"
    return message + (f"\n    {source}" if source else "")


def refusal(
    what: str,
    advice: str,
    place: tuple[str, int] | None = None,
    kind: type[TraceError] = TraceError,
) -> TraceError:
    """The error to raise. The trace fails with it even if the function catches it."""
    error = kind(complaint(what, advice, place))
    if THREAD.trace is not None:
        THREAD.trace.refusal = error
    return error


def escaped() -> TraceError:
    return refusal(
        "an array that has left the call, thread or mg.cond branch that made it",
        "return it as a result instead",
    )
