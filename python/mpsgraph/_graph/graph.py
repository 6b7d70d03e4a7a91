"""The graph that users build and run."""

from __future__ import annotations

import itertools
import operator
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import _core
from .._base.cache import Cache
from .._base.options import Options, settings_of
from .._base.shapes import Shape, ShapeLike, TensorSpec
from .._base.types import DTypeLike, as_dtype, float32
from .._runtime.device import Device, DeviceLike
from .._runtime.executable import Structure, checked_command_buffer
from .._runtime.futures import Future
from .._runtime.placement import Placement
from .._runtime.queues import CommandBuffer, EventValues, Queue
from .executable import Executable, Signature
from .literals import literal, payload_of
from .record import LooseNode, record
from .tensor import NativeType, Tensor
from .variable import Declaration, Operation, Variable, as_operations

Feeds: TypeAlias = "Mapping[Any, Any] | None"
Targets: TypeAlias = "Tensor | Sequence[Tensor] | Mapping[Any, Tensor] | None"
Operations: TypeAlias = "Operation | Iterable[Operation] | None"

# How many executables `run` keeps, for the feeds, targets, devices and options used last.
MAX_CACHED_EXECUTABLES = 32


class Graph:
    """Records ops, and runs them on any device. `seed` seeds its random ops."""

    def __init__(self, seed: int | None = None) -> None:
        self._nodes = _core.Graph()
        self._seed = None if seed is None else operator.index(seed)
        self._placeholders: dict[str, int] = {}  # values by name
        self._adopted: weakref.WeakKeyDictionary[LooseNode, int] = weakref.WeakKeyDictionary()
        self._random_state: int | None = None  # the key of its value
        self._draw_count = 0
        self.options = Options()
        # Tensors hold their graph, so it holds none of them, and is freed with its last reference.
        self._variables: dict[str, Declaration] = {}
        self._held_variables = weakref.WeakValueDictionary[str, Variable]()
        self._executables: Cache[Executable] = Cache(MAX_CACHED_EXECUTABLES, Executable._plan_bytes)
        self._placement = Placement("give that tensor dtype=mg.float32, or mg.complex64")
        self._preferred_device: Device | None = None  # in place of the default device

    def placeholder(
        self, shape: ShapeLike | None, dtype: DTypeLike = float32, name: str | None = None
    ) -> Tensor:
        """An input. An extent of -1 takes any size, and a shape of None any rank."""
        return self._placeholder(shape, dtype, name, None)

    def _placeholder(
        self, shape: ShapeLike | None, dtype: DTypeLike, name: str | None, line: str | None
    ) -> Tensor:
        if name in self._placeholders:
            raise ValueError(f"this graph already has a placeholder named {name!r}")
        extents = Shape(shape)._description
        tensor = record(
            "placeholder",
            [],
            name,
            graph=self,
            line=line,
            dtype=as_dtype(dtype),
            shape=extents,
        )
        tensor._feed = tensor._value
        if name is not None:
            self._placeholders[name] = tensor._value
        return tensor

    def constant(
        self,
        value: Any,
        dtype: DTypeLike | None = None,
        shape: ShapeLike | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A copy of an array, of a scalar spread over `shape`, or of `bytes`.

        Without `dtype`, NumPy's float64 becomes float32 and its complex128 becomes complex64.
        """
        array = literal(value, dtype, shape)
        tensor = record("constant", [], name, graph=self, value=payload_of(array))
        if shape is None or array.ndim > 0:
            return tensor
        return record("broadcast_to", [tensor], name, shape=Shape(shape))

    def variable(
        self,
        value: Any,
        dtype: DTypeLike | None = None,
        shape: ShapeLike | None = None,
        name: str | None = None,
    ) -> Variable:
        """A variable with a copy of what `constant` takes, or of a tensor of constants."""
        return self._variable(value, dtype, shape, name, None)

    def _variable(
        self,
        value: Any,
        dtype: DTypeLike | None,
        shape: ShapeLike | None,
        name: str | None,
        line: str | None,
    ) -> Variable:
        if name in self._variables:
            raise ValueError(f"this graph already has a variable named {name!r}")
        if isinstance(value, Tensor):
            # A queue of its own, so as not to wait behind unrelated work.
            value = self.compile((), value, device="cpu")(queue=Queue("cpu"))
        array = literal(value, dtype, shape)
        if shape is not None:
            array = np.broadcast_to(array, tuple(Shape(shape)))
        if name is None:
            names = (f"variable_{n}" for n in itertools.count(len(self._variables)))
            name = next(name for name in names if name not in self._variables)
        kind = array.dtype.name, list(array.shape)
        return self._declare_variable(name, _core.VariableState(array), kind, line)

    def _declare_variable(
        self, name: str, state: _core.VariableState, kind: NativeType, line: str | None
    ) -> Variable:
        """Several graphs may share one state."""
        attrs: dict[str, Any] = {"dtype": kind[0], "shape": kind[1], "line": line}
        node = record("variable", [], name, graph=self, state=state.payload, **attrs)
        self._variables[name] = Declaration(state, node._value, node._type)
        return self._variable_named(name)

    def _variable_named(self, name: str) -> Variable:
        return self._held_variables.setdefault(name, Variable(self, name, self._variables[name]))

    @property
    def variables(self) -> dict[str, Variable]:
        """Its variables by name, with the state of optimisers and of random ops."""
        return {name: self._variable_named(name) for name in list(self._variables)}

    def dump(self) -> str:
        """The graph as text: each node's op, inputs, shapes, types and name."""
        return self._nodes.dump()

    if TYPE_CHECKING:  # _io/methods.py supplies these

        def save_variables(self, /, path: str | os.PathLike[str]) -> None: ...
        def load_variables(
            self, /, path: str | os.PathLike[str], *, strict: bool = True
        ) -> None: ...
        def _repr_svg_(self, /) -> str: ...

    def compile(
        self,
        feeds: Sequence[Tensor | str] | Mapping[Any, TensorSpec],
        targets: Targets = None,
        *,
        operations: Operations = None,
        device: DeviceLike = None,
        options: Options | None = None,
    ) -> Executable:
        """An executable that takes one argument for each of `feeds`, placeholders or their names.

        It compiles at a call whose shapes no earlier plan serves. If `feeds` maps placeholders to
        `TensorSpec`s, it also compiles for those now. Without `device`, a program with float64
        runs on the CPU if the default device is Metal, with one `HostWarning`.
        """
        if not isinstance(feeds, Iterable) or isinstance(feeds, Tensor | str):
            raise TypeError(f"feeds is a list of placeholders or a dict of specs, not {feeds!r}")
        signature = self._signature(feeds, targets, operations)
        options = self.options if options is None else options
        executable = Executable(self, signature, device, options)
        if isinstance(feeds, Mapping):
            if not all(isinstance(spec, TensorSpec) for spec in feeds.values()):
                raise TypeError("a dict of feeds for compile maps placeholders to TensorSpecs")
            if all(spec.shape.rank is not None for spec in feeds.values()):
                types = [(s.dtype.name, s.shape._description or ()) for s in feeds.values()]
                executable._prepare(types)
                executable._compiled_shapes = [shape for _, shape in types]
        return executable

    def run(
        self,
        feeds: Feeds = None,
        targets: Targets = None,
        *,
        operations: Operations = None,
        out: Any = None,
        queue: Queue | None = None,
        device: DeviceLike = None,
        timeout: float | None = None,
    ) -> Any:
        """Computes the targets, performs the operations, and waits.

        `feeds` maps placeholders, or their names, to arrays. A target gives `TensorData`, and a
        list or dict of them a list or dict. `out` mirrors `targets` with arrays to write into.
        """
        executable, values = self._cached(feeds, targets, operations, device, queue)
        return executable._call(*values, out=out, queue=queue, timeout=timeout)

    def run_async(
        self,
        feeds: Feeds = None,
        targets: Targets = None,
        *,
        operations: Operations = None,
        out: Any = None,
        queue: Queue | None = None,
        device: DeviceLike = None,
        wait_for: EventValues = None,
        signal: EventValues = None,
    ) -> Future:
        """Like `run`, but returns a future at once. See `Executable.run_async`."""
        executable, values = self._cached(feeds, targets, operations, device, queue)
        return executable.run_async(*values, out=out, queue=queue, wait_for=wait_for, signal=signal)

    def encode(
        self,
        command_buffer: CommandBuffer,
        feeds: Feeds = None,
        targets: Targets = None,
        *,
        operations: Operations = None,
        out: Any = None,
        device: DeviceLike = None,
    ) -> Any:
        """Like `run`, but records the run in a command buffer. See `Executable.encode`."""
        queue = checked_command_buffer(command_buffer).queue
        executable, values = self._cached(feeds, targets, operations, device, queue)
        return executable.encode(command_buffer, *values, out=out)

    def _add_node(
        self,
        op: str,
        inputs: list[int],
        attrs: dict[str, Any],
        sizes: list[tuple[str, int, int]],
        origin: tuple[str, str, str],
    ) -> tuple[int, list[NativeType]]:
        """Its first output's value, and its outputs' types."""
        return self._nodes.add(op, inputs, attrs, sizes, origin)

    def _is_known_to_host(self, tensor: Tensor) -> bool:
        """Whether the host would compute it before the run, if it were float64."""
        return False

    def _adopt(self, tensor: Tensor) -> Tensor:
        """The tensor in this graph, recording it first if it belongs to none."""
        if tensor._graph is self:
            return tensor
        if tensor._loose is None:
            raise ValueError(f"{tensor!r} belongs to another graph")
        pending = [tensor._loose]
        while pending:
            node = pending[-1]
            missing = [t._loose for t in node.needs if t._loose and t._loose not in self._adopted]
            if missing:
                pending += missing
                continue
            if node not in self._adopted:
                self._adopted[node] = node.record(self, [self._adopted_as(t) for t in node.needs])
            pending.pop()
        return self._adopted_as(tensor)

    def _adopted_as(self, tensor: Tensor) -> Tensor:
        assert tensor._loose is not None
        value = self._adopted[tensor._loose] + tensor._value
        return Tensor(self, value, tensor._type, tensor.name)

    def _feed_value(self, key: Tensor | str) -> int:
        if isinstance(key, str):
            if key not in self._placeholders:
                names = ", ".join(map(repr, self._placeholders)) or "none"
                raise ValueError(f"there is no placeholder named {key!r}; there are: {names}")
            return self._placeholders[key]
        if not isinstance(key, Tensor):
            raise TypeError(f"a feed is keyed by a placeholder or its name, not {key!r}")
        value = self._adopt(key)._value
        return value if key._feed is None else key._feed

    def _target_value(self, target: Tensor) -> int:
        if isinstance(target, Operation):
            raise TypeError("an Operation has no value to be a target; pass it in operations=")
        if not isinstance(target, Tensor):
            raise TypeError(f"a target must be a Tensor, not {type(target).__name__}")
        return self._adopt(target)._value

    def _signature(
        self, feeds: Iterable[Tensor | str], targets: Targets, operations: Operations
    ) -> Signature:
        structure: Structure
        tensors: Iterable[Any]
        if isinstance(targets, list | tuple):
            structure, tensors = "list", targets
        elif isinstance(targets, Tensor) or not (targets is None or isinstance(targets, Mapping)):
            structure, tensors = "single", [targets]
        elif targets is None:
            structure, tensors = "none", []
        else:
            structure, tensors = tuple(targets), targets.values()
        return Signature(
            tuple(map(self._feed_value, feeds)),
            tuple(map(self._target_value, tensors)),
            tuple(self._adopt(op._assigned)._value for op in as_operations(operations)),
            structure,
        )

    def _cached(
        self,
        feeds: Feeds,
        targets: Targets,
        operations: Operations,
        device: DeviceLike,
        queue: Queue | None,
    ) -> tuple[Executable, Iterable[Any]]:
        feeds = {} if feeds is None or (isinstance(feeds, list | tuple) and not feeds) else feeds
        if not isinstance(feeds, Mapping):
            raise TypeError(
                f"feeds maps placeholders to arrays; it is not a {type(feeds).__name__}"
            )
        device = queue.device if device is None and isinstance(queue, Queue) else device
        signature = self._signature(feeds, targets, operations)
        key = (signature, id(Device(device)), device is None, settings_of(self.options))
        executable = self._executables.get(key)
        if executable is None:
            # The proxy avoids a cycle, so that dropping the graph frees its plans at once.
            fresh = Executable(weakref.proxy(self), signature, device, self.options)
            executable = self._executables.put(key, fresh)
        return executable, feeds.values()
