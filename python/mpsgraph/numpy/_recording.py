"""What this thread's ops on arrays are recorded in, and what may interrupt that."""

from __future__ import annotations

import linecache
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from .._base.limits import check_limits
from .._base.options import Options
from .._base.types import FLOAT32, NUMPY, PRECISION, DType, Precision, as_dtype, nearest
from .._graph.promotion import as_tensor
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike
from .._runtime.placement import Placement
from ._errors import TraceError, Unsupported
from ._tape import Tape

# Pending work runs once it has this many nodes, or keeps this much data alive.
MAX_PENDING_NODES = 1024
MAX_PENDING_BYTES = 128 << 20
MAX_NODES = 200_000  # in a jitted function
# A constant of at least this many elements is worth recording only once.
LARGE_CONSTANT = 256
GROWTH = 256
STAYING = "give its arrays dtype=float32"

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
        raise Unsupported(f"an array of {dtype}", "use float64, which is the widest float")
    return as_dtype(ours)


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.name == "bfloat16"


def is_ours(dtype: np.dtype[Any]) -> bool:
    """Whether a device can hold it as it is."""
    return is_numeric(dtype) and dtype.isnative and nearest(dtype).itemsize == dtype.itemsize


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


class Event(NamedTuple):
    """Why a recording was cut, or a call was made on the host, and how to avoid that."""

    kind: Literal["value", "size", "limit", "fault", "host"]
    what: str
    advice: str
    place: tuple[str, int]


class Policy:
    """Is told what is about to interrupt a recording, and may raise to prevent it."""

    def before_cut(self, reason: Event) -> None:
        """What is pending is about to run."""

    def on_growth(self) -> None:
        """Another `GROWTH` ops have been recorded."""

    def needs_numpy(self, what: str, advice: str) -> None:
        """Only NumPy itself can run the rest."""

    def may_raise(self, is_bad: Callable[[], Any]) -> None:
        """NumPy would raise here if the scalar that this gives is true."""

    def before_host_call(self, function: Any, reason: Event) -> None:
        """NumPy is about to make a call on the values of data."""


class Recording:
    """A thread's own recording, or, in a `with` block, that of one run of a jitted function.

    The first has a tape for each device, which lasts while something is pending in it. The second
    has one device, leaves constants on the host, and makes its arrays pass for NumPy's.
    """

    def __init__(
        self,
        device: DeviceLike = None,
        options: Options | None = None,
        precision: Precision = NUMPY,
        policy: Policy | None = None,
        *,
        placement: Placement | None = None,
        is_named: bool = False,
        is_whole: bool = False,
        floats: DType | None = None,
    ) -> None:
        self.device = Device(device)  # of the op that is being recorded
        self.options, self.precision = options or Options(), precision
        self.policy = policy or Policy()
        self.is_whole, self.is_explicit, self.is_eager = is_whole, False, False
        self.keeps_graph = False  # whether a value that is read is computed again where it is used
        self.depth = 0  # of the ops being recorded, one inside another
        self.is_in_op = False  # as opposed to the user's code, which an op may call back
        self.max_nodes, self.max_bytes = MAX_PENDING_NODES, MAX_PENDING_BYTES
        self.has_shortcuts = precision is NUMPY and floats is None
        # Past the limit, a cut waits for the place of the last one, so that loops repeat a program.
        self.cut_place: Any = None
        self.patience = 2
        self.is_bounded = True  # whether it cuts once enough is pending
        self.checks_at_once = False  # whether an op that can fail runs as soon as it is recorded
        # Whether a likely size may be taken without reading it. If it is wrong, the program fails.
        self.may_guess = self.has_guessed = False
        # The results recorded, those of rank 0, and the sum of each one's largest array.
        self.ops = self.scalar_ops = self.elements = 0
        self.next_report = GROWTH
        self.largest_read = 0  # since the last result
        self.versions_read: dict[int, int] = {}  # by the present op, for each storage
        self.most_made = 0  # before the dead are dropped from `made`
        self.made: list[weakref.ref[Any]] = []
        self.events: list[Event] = []
        self.placeholders: list[Tensor] = []
        self.borrowed: list[weakref.ref[Any]] = []
        # The type of the float inputs if the graph does their arithmetic, so that none is a Number.
        self.floats = floats
        self.input_count = 0
        self.arithmetic: list[tuple[Callable[..., Any], Sequence[Any]]] = []
        self._numbers: dict[Any, Number] = {}
        self.pinned: set[int] = set()  # the float inputs whose values have been used
        self.refusal: TraceError | None = None
        self.met_ndarray = False  # whether an ordinary array may have been asked to take data
        self._placement, self._is_named = placement, is_named
        self._tapes: dict[_core.Context, weakref.ref[Tape]] = {}
        self._kept: Tape | None = None
        self._constants: dict[Any, tuple[bytes, Tensor]] = {}

    def __enter__(self) -> Self:
        self.is_explicit, self._placement = True, self._placement or Placement(STAYING)
        if self.max_nodes == MAX_PENDING_NODES:
            self.max_nodes = MAX_NODES
        self._outer = THREAD.recording, PRECISION.set(self.precision)
        THREAD.recording = self
        return self

    def __exit__(self, *_: object) -> None:
        THREAD.recording, token = self._outer
        PRECISION.reset(token)

    @property
    def open_tape(self) -> Tape | None:
        found = self._tapes.get(self.device._context)
        return None if found is None else found()

    @property
    def tape(self) -> Tape:
        """The graph that ops are recorded in now."""
        if (tape := self.open_tape) is None:
            converts = self.is_explicit and self.floats is None
            tape = Tape(self.device, self.options, self._placement, self._is_named, converts)
            self._tapes[self.device._context] = weakref.ref(tape)
            self._kept = tape if self.is_explicit else None
        return tape

    def owns(self, tape: Tape) -> bool:
        found = self._tapes.get(tape.device._context)
        return found is not None and found() is tape

    def close(self, tape: Tape) -> None:
        """Later ops go into a new graph."""
        if self.owns(tape):
            del self._tapes[tape.device._context]
            self._kept = None
            self._constants.clear()

    def note(self, kind: Any, what: str, advice: str, function: Any = None) -> None:
        """Comes before each cut and each call on the host."""
        if not self.is_explicit:
            return
        if self.is_whole:
            raise refusal(what, advice)
        event = Event(kind, what, advice, user_line())
        if kind == "host":
            self.policy.before_host_call(function, event)
        else:
            self.policy.before_cut(event)
        self.events.append(event)

    def count(self, size: int, ndim: int) -> None:
        """Notes a result."""
        self.ops += 1
        self.scalar_ops += not ndim
        self.elements += max(size, self.largest_read)
        self.largest_read = 0

    def arrays(self) -> list[Any]:
        """The arrays made in its `with` block that are still alive."""
        self.made[:] = [reference for reference in self.made if reference() is not None]
        return [array for reference in self.made if (array := reference()) is not None]

    def go_eager(self) -> None:
        """From now on each op is NumPy's own, and gives NumPy's own arrays."""
        self.is_eager, self.has_shortcuts = True, False

    def detach(self) -> None:
        """Ends all use of borrowed memory, which its owner may then change."""
        if (tape := self.open_tape) is not None:
            self._finish(tape)
            self.close(tape)
        for storage in filter(None, (reference() for reference in self.borrowed)):
            if storage.data is not None:
                storage.data = storage.data.copy()
        self.borrowed.clear()

    _finish: Callable[[Tape], None]  # _storage.py supplies it

    def compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Number:
        """`function` of Numbers and Python's own numbers. A loop's turns share the result."""
        key = function, *(o if isinstance(o, Number) else (type(o), o, repr(o)) for o in operands)
        if (known := self._numbers.get(key)) is not None:
            return known
        value = function(*(o.value if isinstance(o, Number) else o for o in operands))
        sources = frozenset().union(*(o.sources for o in operands if isinstance(o, Number)))
        self.arithmetic.append((function, operands))
        slot = self.input_count + len(self.arithmetic) - 1
        return self._numbers.setdefault(key, Number(slot, value, sources))

    def tensor_for(self, number: Number) -> Tensor:
        tape, dtype = self.tape, self.floats or tensor_type(type(number.value))
        return tape.tensor(tape.number(number.value, number.slot, dtype))

    def constant(self, array: NDArray[Any]) -> Tensor:
        """The array's present values."""
        if not is_numeric(array.dtype):
            raise Unsupported(f"an array of {array.dtype}", "use numbers and bools")
        dtype = tensor_type(array.dtype)
        if array.size < LARGE_CONSTANT or type(array) is not np.ndarray:
            return as_tensor(array, dtype)
        check_limits(array, dtype, "constant")
        if _is_uniform(array):
            return ops.full(array.shape, array[(0,) * array.ndim], dtype)
        if not self.is_explicit:
            tape, home = self.tape, "cpu" if dtype.is_double else self.device
            data = TensorData(array, dtype=dtype, device=home, copy=True)
            return tape.tensor(tape.input(data, array.shape, dtype))
        content, key = array.tobytes(), (array.ctypes.data, array.shape, array.dtype, dtype)
        if key not in self._constants or self._constants[key][0] != content:
            self._constants[key] = content, as_tensor(array, dtype)
        return self._constants[key][1].copy()


class _Thread(threading.local):
    recording: Recording | None = None


THREAD = _Thread()


def current() -> Recording:
    """This thread's recording."""
    if (recording := THREAD.recording) is None:
        recording = THREAD.recording = Recording("cpu")
    return recording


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
    who = "mg.jit cannot trace" if current().is_explicit else "cannot record"
    message = f"{who} {what}, at {place[0]}:{place[1]}: {advice}"
    return message + (f"\n    {source}" if source else "")


def refusal(
    what: str,
    advice: str,
    place: tuple[str, int] | None = None,
    kind: type[TraceError] = TraceError,
) -> TraceError:
    """The error to raise. A jitted function fails with it even if it catches it."""
    error = kind(complaint(what, advice, place))
    if current().is_explicit:
        current().refusal = error
    return error


def escaped() -> TraceError:
    return refusal(
        "an array that has left the call, branch or loop body that made it",
        "return it as a result instead",
    )
