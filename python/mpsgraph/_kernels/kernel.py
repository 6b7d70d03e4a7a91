"""Custom kernels."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._base.cache import Cache
from .._base.shapes import TensorSpec
from .._base.types import (
    DTYPES,
    NUMPY,
    PRECISION,
    DType,
    default_float,
    float32,
    int32,
    is_double,
    narrowed,
    nearest,
    precision,
)
from .._graph.executable import Executable
from .._graph.extent import Extent
from .._graph.graph import Graph
from .._graph.promotion import as_tensor
from .._graph.record import record_many
from .._graph.tensor import Tensor
from .._layouts.spatial import SpatialTensor
from .._runtime import feeding
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike
from .._runtime.executable import checked_command_buffer
from .._runtime.futures import Future
from .._runtime.placement import Placement
from .._runtime.queues import CommandBuffer, EventValues, Queue
from .source import ARRAY, SCALAR, Argument, Source
from .text import UserText, check_argument_names, check_identifier

Sides: TypeAlias = "int | Tensor | Sequence[int | Tensor] | None"
OutSpecs: TypeAlias = "TensorSpec | Sequence[TensorSpec] | None"

# How many sets of shapes a kernel stays prepared for, when it is called on data.
MAX_PREPARED = 128
_DTYPE_CODES = {name: code for code, name in enumerate(DTYPES)}
_NUMBERS = (int, float, complex, np.generic)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
# NumPy is slow to name a dtype, so these spare each call that.
_READY = {t.dtype for t in DTYPES.values() if t.name != "bfloat16" and not t.is_double}


class KernelCacheInfo(NamedTuple):
    """How often a GPU compiled its source, and how often any device prepared it for shapes."""

    compiles: int
    prepares: int


class _Launch(NamedTuple):
    """All that a kernel's node needs besides its inputs. An int spec copies that input's shape."""

    arguments: tuple[Argument, ...]
    out_shapes: tuple[tuple[int, ...] | int, ...]
    grid: tuple[Any, ...] | None
    threadgroup: tuple[Any, ...] | None
    pitches: tuple[int, ...]


class _Stored(_core.Array):
    """A SpatialTensor's memory, for a body that uses it by texel."""

    def __init__(self, tensor: SpatialTensor) -> None:
        placement = tensor._placement
        super().__init__(_core.bound_as_stored(placement.array, placement.texture))
        self.tensor = tensor


class _KernelExecutable(Executable):
    def _arrange(self, results: Any, given: Sequence[Any] | None = None) -> Any:
        shown = given and [out.tensor if isinstance(out, _Stored) else out for out in given]
        return super()._arrange(results, shown)


def _sides(given: Sides) -> tuple[Any, ...] | None:
    if given is None:
        return None
    sides = given if isinstance(given, Iterable) and not isinstance(given, Tensor) else [given]
    return tuple(s if isinstance(s, Tensor | Extent) else operator.index(s) for s in sides)


def _scalar(value: Any) -> Any:
    """Python's numbers get the types that a body's literals have."""
    if isinstance(value, Extent):
        return as_tensor(value, int32)
    if type(value) is int and -(2**31) <= value < 2**31:
        return np.asarray(value, np.int32)
    if type(value) is float and abs(value) <= _FLOAT32_MAX and default_float() is float32:
        return np.asarray(value, np.float32)
    return value


def _dtype_of(dtype: Any) -> DType:
    return DTYPES[dtype.name] if isinstance(dtype, DType) else nearest(np.dtype(dtype))


def as_data(value: Any, subject: str) -> Any:
    """Any array-like as an ndarray or our own data, of the type that a constant would have."""
    is_ready = type(value) is np.ndarray and value.dtype in _READY
    if is_ready or isinstance(value, TensorData | SpatialTensor):
        return value
    operand = feeding.readable(value, subject)
    operand = feeding.cast(operand, narrowed(feeding.dtype_for(operand).dtype), subject)
    return TensorData._of(operand) if isinstance(operand, _core.Array) else operand


def _spec_of_out(out: Any) -> Any:
    """An array that is to be written keeps its type, which thus counts as named."""
    if out is None or isinstance(out, TensorData | SpatialTensor):
        return out
    if type(out) is np.ndarray and out.dtype in _READY:
        return out
    operand = feeding.readable(out, "out")
    shape = operand.shape if isinstance(operand, np.ndarray) else operand._shape
    return TensorSpec(shape, feeding.dtype_for(operand))


def device_for(values: Iterable[Any], queue: Queue | None, device: DeviceLike) -> Device:
    """The one named, else the queue's, else that of the data (a GPU first), else the default."""
    if device is not None:
        return Device(device)
    if isinstance(queue, Queue):
        return queue.device
    homes = [value.device for value in values if isinstance(value, TensorData | SpatialTensor)]
    return min(homes, key=lambda home: home.kind == "cpu") if homes else Device(None)


class Kernel:
    """A hand-written kernel, with a body for each kind of device that it is to run on.

    `inputs` and `outputs` name its arguments. A `metal` or `cuda` body runs once for each `gid`,
    and sees each argument by name, with `<name>_shape`, `_ndim`, `_size` and `_type`. A header
    holds functions for the body to call. `cpu` is a NumPy function from inputs to outputs.
    """

    def __init__(
        self,
        name: str,
        inputs: Iterable[str],
        outputs: Iterable[str],
        metal: str | None = None,
        cuda: str | None = None,
        cpu: Callable[..., Any] | None = None,
        *,
        metal_header: str = "",
        cuda_header: str = "",
    ) -> None:
        check_identifier(name, "a kernel's name")
        self.name = name
        self.inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        self.outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        check_argument_names(name, self.inputs + self.outputs)
        if not self.outputs:
            raise ValueError(f"kernel {name!r} needs at least one output")
        if metal is None and cuda is None and cpu is None:
            raise ValueError(f"kernel {name!r} needs a body: metal=, cuda= or cpu=")
        if cpu is not None and not callable(cpu):
            raise TypeError(f"cpu= is a NumPy function, not {type(cpu).__name__}")
        self._cpu = cpu
        self._texts = {
            kind: (UserText.locate(header, f"{kind}_header="), UserText.locate(body, f"{kind}="))
            for kind, header, body in (("metal", metal_header, metal), ("cuda", cuda_header, cuda))
            if body is not None
        }
        self._by_texel = {
            argument
            for argument in self.inputs + self.outputs
            for _, body in self._texts.values()
            if body.mentions(rf"{argument}(_|\s*\.\s*)(read|write)\s*\(")
        }
        self._start_caches()

    def _start_caches(self) -> None:
        self._placement = Placement("give the kernel float32 data")
        self._definitions: dict[object, _core.Payload] = {}
        self._executables: Cache[Executable] = Cache(MAX_PREPARED, Executable._plan_bytes)
        self._latest_launch: _Launch | None = None
        self._latest_kind = "metal"

    def __getstate__(self) -> dict[str, Any]:
        compiled = ("_placement", "_definitions", "_executables", "_latest_launch")
        return {name: value for name, value in vars(self).items() if name not in compiled}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_caches()

    @property
    def sources(self) -> dict[str, str]:
        """The whole "metal" and "cuda" source, for the latest call's types, or for float32."""
        if launch := self._latest_launch:
            return self._sources(launch.arguments, len(launch.grid or (0,)))
        arguments = tuple(
            Argument(
                name,
                float32,
                "texture_2d" if name in self._by_texel else ARRAY,
                name in self.outputs,
            )
            for name in self.inputs + self.outputs
        )
        return self._sources(arguments, 3 if self.outputs[0] in self._by_texel else 1)

    @property
    def source(self) -> str:
        """One of `sources`: CUDA's if it last ran there or has no Metal body, else Metal's."""
        sources = self.sources
        return sources.get(self._latest_kind) or next(iter(sources.values()), "")

    def cache_info(self) -> KernelCacheInfo:
        """It compiles once for each list of types, and prepares once for each list of shapes."""
        counts = [_core.kernel_counts(payload) for payload in list(self._definitions.values())]
        return KernelCacheInfo(sum(count[0] for count in counts), sum(count[1] for count in counts))

    def __call__(
        self,
        *inputs: Any,
        out_specs: OutSpecs = None,
        grid: Sides = None,
        threadgroup: Sides = None,
        out: Any = None,
        queue: Queue | None = None,
        device: DeviceLike = None,
        **named: Any,
    ) -> Any:
        """Its output, or a list of them: tensors if any input is one, else it runs and waits.

        A number, given as an input or by any other keyword, is a run-time scalar. `out_specs`
        defaults to `out`'s or the first input's, and `grid` to a thread per element of output 0.
        """
        if not any(isinstance(value, Tensor | Extent) for value in (*inputs, *named.values())):
            run = (out_specs, grid, threadgroup, out, queue, device)
            executable, feeds, outs = self._prepare(inputs, named, *run)
            return executable._call(*feeds, out=outs, queue=queue)
        if out is not None or queue is not None or device is not None:
            raise TypeError(f"kernel {self.name!r} on tensors takes no out, queue or device")
        values, arguments = self._bind(inputs, named, lambda value, _: as_tensor(value), out_specs)
        outs = [None] * len(self.outputs)
        launch = self._launch(values, arguments, outs, out_specs, grid, threadgroup, None)
        return self._record(values, launch)

    def run_async(
        self,
        *inputs: Any,
        out_specs: OutSpecs = None,
        grid: Sides = None,
        threadgroup: Sides = None,
        out: Any = None,
        queue: Queue | None = None,
        device: DeviceLike = None,
        wait_for: EventValues = None,
        signal: EventValues = None,
        **named: Any,
    ) -> Future:
        """Starts it on data, and returns a future. See `Executable.run_async`."""
        run = (out_specs, grid, threadgroup, out, queue, device)
        executable, feeds, outs = self._prepare(inputs, named, *run)
        return executable.run_async(*feeds, out=outs, queue=queue, wait_for=wait_for, signal=signal)

    def encode(
        self,
        command_buffer: CommandBuffer,
        /,
        *inputs: Any,
        out_specs: OutSpecs = None,
        grid: Sides = None,
        threadgroup: Sides = None,
        out: Any = None,
        **named: Any,
    ) -> Any:
        """Records a run on data in a command buffer. See `Executable.encode`."""
        queue = checked_command_buffer(command_buffer).queue
        run = (out_specs, grid, threadgroup, out, queue, None)
        executable, feeds, outs = self._prepare(inputs, named, *run)
        return executable.encode(command_buffer, *feeds, out=outs)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    def _bind(
        self,
        inputs: Sequence[Any],
        named: dict[str, Any],
        convert: Callable[[Any, str], Any],
        outputs: Any,
    ) -> tuple[list[Any], list[Argument]]:
        """The inputs and then the other scalars, converted, and how the body sees each.

        Arrays and numbers keep all their digits if another input or an output is float64.
        """
        if PRECISION.get() is not NUMPY and is_double((*inputs, *named.values(), outputs)):
            with precision(NUMPY):
                return self._bind(inputs, named, convert, outputs)
        given = dict(zip(self.inputs, inputs, strict=False)) | named
        if len(given) != len(inputs) + len(named) or any(n not in given for n in self.inputs):
            raise TypeError(
                f"kernel {self.name!r} takes the inputs ({', '.join(self.inputs)}), each once, "
                f"but got {len(inputs)} by position and {list(named)} by keyword"
            )
        values, arguments = [], []
        for name in (*self.inputs, *sorted(named.keys() - self.inputs)):
            value = convert(_scalar(given[name]), f"argument {name!r} of kernel {self.name!r}")
            is_extra = name not in self.inputs
            if is_extra and value.shape != ():
                raise TypeError(f"kernel {self.name!r}: {name!r} is neither an input nor a scalar")
            is_scalar = is_extra or isinstance(given[name], _NUMBERS)
            form = SCALAR if is_scalar and name not in self._by_texel else self._form(name, value)
            values.append(value)
            arguments.append(Argument(name, _dtype_of(value.dtype), form))
        return values, arguments

    def _form(self, name: str, value: Any) -> str:
        if name not in self._by_texel:
            return ARRAY
        if not isinstance(value, SpatialTensor) or value.dtype.itemsize > 4:
            raise TypeError(
                f"kernel {self.name!r} uses {name!r} by texel, so it must be a SpatialTensor "
                "with elements of at most 32 bits"
            )
        return value.storage

    def _listed(self, given: Any, what: str) -> list[Any]:
        """One item for each output."""
        if given is None:
            return [None] * len(self.outputs)
        listed = list(given) if isinstance(given, list | tuple) else [given]
        if len(listed) != len(self.outputs):
            raise ValueError(
                f"kernel {self.name!r} has {len(self.outputs)} outputs, but {len(listed)} {what}"
            )
        return listed

    def _launch(
        self,
        values: list[Any],
        arguments: list[Argument],
        outs: list[Any],
        out_specs: OutSpecs,
        grid: Sides,
        threadgroup: Sides,
        device: Device | None,
    ) -> _Launch:
        """Settles the outputs. Those used by texel that `outs` lacks are made there."""
        first = next((i for i, argument in enumerate(arguments) if argument.form != SCALAR), 0)
        storage = next((v.storage for v in values if isinstance(v, SpatialTensor)), None)
        shapes: list[tuple[int, ...] | int] = []
        for index, spec in enumerate(self._listed(out_specs, "out_specs")):
            name, out = self.outputs[index], outs[index]
            if spec is None and out is not None:
                spec = _spec_of_out(out)
            if spec is None and not values:
                raise TypeError(f"kernel {self.name!r} has no inputs, so it needs out_specs")
            like = values[first] if spec is None else spec
            if not (hasattr(like, "shape") and hasattr(like, "dtype")):
                raise TypeError(f"out_specs has a TensorSpec for each output, not {spec!r}")
            if out is None and device is not None and name in self._by_texel:
                out = outs[index] = SpatialTensor(like.shape, like.dtype, storage, device)
            shapes.append(first if spec is None else tuple(spec.shape))
            dtype = _dtype_of(like.dtype)
            arguments.append(Argument(name, dtype, self._form(name, out), is_output=True))
        if grid is None and self.outputs[0] in self._by_texel:
            b, h, w, d, _ = outs[0].shape
            grid = (w * b, h, d * outs[0].slices)
        pitches = tuple(
            value.row_bytes // value.dtype.itemsize if argument.is_spatial else 0
            for argument, value in zip(arguments, values + outs, strict=True)
        )
        launch = _Launch(
            tuple(arguments), tuple(shapes), _sides(grid), _sides(threadgroup), pitches
        )
        self._latest_launch = launch
        return launch

    def _sources(self, arguments: Sequence[Argument], grid_rank: int) -> dict[str, str]:
        return {
            kind: str(Source(kind == "metal", f"{self.name}_kernel", arguments, grid_rank, *texts))
            for kind, texts in self._texts.items()
        }

    def _definition(self, arguments: tuple[Argument, ...], grid_rank: int) -> _core.Payload:
        if found := self._definitions.get((arguments, grid_rank)):
            return found
        check_argument_names(self.name, [argument.name for argument in arguments])
        sources = self._sources(arguments, grid_rank)
        body = None
        if self._cpu is not None:
            from .numpy_body import NumpyBody, parameter_names  # `import mpsgraph` stays quick

            body = NumpyBody(self._cpu, arguments, len(self.inputs), parameter_names(self._cpu))
        metal, cuda = sources.get("metal", ""), sources.get("cuda", "")
        made = _core.define_kernel(self.name, f"{self.name}_kernel", metal, cuda, body)
        return self._definitions.setdefault((arguments, grid_rank), made)

    def _record(self, inputs: list[Tensor], launch: _Launch, graph: Graph | None = None) -> Any:
        shapes = launch.out_shapes
        outputs = record_many(
            "kernel",
            inputs,
            self.name,
            graph=graph,
            kernel=self._definition(launch.arguments, len(launch.grid or (0,))),
            dtypes=[_DTYPE_CODES[output.dtype.name] for output in launch.arguments[len(inputs) :]],
            ranks=[-1 - shape if isinstance(shape, int) else len(shape) for shape in shapes],
            extents=[n for shape in shapes if not isinstance(shape, int) for n in shape],
            pitches=launch.pitches,
            grid=launch.grid,
            threadgroup=launch.threadgroup,
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def _prepare(
        self,
        inputs: Sequence[Any],
        named: dict[str, Any],
        out_specs: OutSpecs,
        grid: Sides,
        threadgroup: Sides,
        out: Any,
        queue: Queue | None,
        device: DeviceLike,
    ) -> tuple[Executable, list[Any], Any]:
        """An executable of this one node, with its feeds and its `out`."""
        outs = self._listed(out, "arrays in out")
        outputs = (out_specs, *map(_spec_of_out, outs))
        values, arguments = self._bind(inputs, named, as_data, outputs)
        is_named = device is not None or queue is not None
        device = device_for(values + outs, queue, device)
        launch = self._launch(values, arguments, outs, out_specs, grid, threadgroup, device)
        shapes = tuple(tuple(value.shape) for value in values)
        executable = self._executable(launch, shapes, device, is_named)
        device = executable.device
        self._latest_kind = device.kind
        bound = values + outs
        for index, argument in enumerate(launch.arguments):
            if argument.is_spatial:
                bound[index] = self._stored(argument, bound[index], values, device)
        feeds, outs = bound[: len(values)], bound[len(values) :]
        return executable, feeds, outs[0] if len(outs) == 1 else outs

    def _stored(
        self, argument: Argument, tensor: SpatialTensor, inputs: list[Any], device: Device
    ) -> Any:
        subject = f"kernel {self.name!r} uses {argument.name!r} by texel"
        if tensor.device is not device:
            raise ValueError(f"{subject}, so it must be on {device}, not {tensor.device}")
        if argument.is_output and any(value is tensor for value in inputs):
            raise ValueError(f"{subject}, so it cannot also be an input")
        return tensor if device.kind == "cpu" else _Stored(tensor)

    def _executable(
        self, launch: _Launch, shapes: tuple[tuple[int, ...], ...], device: Device, is_named: bool
    ) -> Executable:
        key = (launch, shapes, id(device), is_named)
        executable = self._executables.get(key)
        if executable is None:
            graph = Graph()
            graph._placement, graph._preferred_device = self._placement, device
            feeds = [
                graph.placeholder(shape, argument.dtype, argument.name)
                for shape, argument in zip(shapes, launch.arguments, strict=False)
            ]
            signature = graph._signature(feeds, self._record(feeds, launch, graph), None)
            fresh = _KernelExecutable(graph, signature, device if is_named else None, graph.options)
            executable = self._executables.put(key, fresh)
        return executable
