"""Takes a call's arguments apart into inputs and a signature, and rebuilds them for tracing."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from .._base.shapes import TensorSpec
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .array import Traced, TracedArray
from .memory import from_numpy, from_tensor, weak
from .snapshots import ATOMS, is_plain_class, snapshot
from .trace import Trace, escaped, is_numeric, tensor_type
from .values import check_plain

# The tags of a signature's nodes.
ARRAY, DATA, FLOAT, SCALAR, SAME_INPUT, SAME_CONTAINER, CONTAINER, CONSTANT = range(8)
_FLOAT = (FLOAT,)
_OVERLAP_WORK: Any = 10_000

Overlaps = frozenset[tuple[int, int]]


def contents(container: Any) -> tuple[tuple[Any, ...] | None, list[Any]]:
    """The keys, if it has any, and the items of a tuple, a list, a dict or an object."""
    if isinstance(container, list | tuple):
        return None, list(container)
    mapping = container if isinstance(container, dict) else vars(container)
    return tuple(mapping), list(mapping.values())


def is_container(kind: type) -> bool:
    if issubclass(kind, tuple):
        return kind is tuple or hasattr(kind, "_fields")
    return kind is list or issubclass(kind, dict) or is_plain_class(kind)


def empty_like(container: Any) -> Any:
    if isinstance(container, list | dict):
        empty = container.copy()
        empty.clear()
        return empty
    return container.__new__(type(container))


def refill(container: Any, keys: tuple[Any, ...] | None, items: list[Any]) -> Any:
    """The container with these contents instead. A tuple is made anew."""
    if isinstance(container, tuple):
        return tuple.__new__(type(container), items)
    if keys is None:
        container[:] = items
        return container
    mapping = container if isinstance(container, dict) else vars(container)
    if tuple(mapping) != keys:
        mapping.clear()
    for key, item in zip(keys, items, strict=True):
        mapping[key] = item
    return container


class Call:
    """One call's arguments."""

    __slots__ = ("_places", "constants", "containers", "inputs", "names", "signature")

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], static: Container[Any]
    ) -> None:
        self.inputs: list[Any] = []
        self.containers: list[Any] = []
        self.constants: list[Any] = []
        self._places: dict[int, Any] = {}
        self.names = tuple(kwargs)
        if static or kwargs:
            nodes = [
                self._constant(value) if name in static else self._describe(value)
                for name, value in (*enumerate(args), *kwargs.items())
            ]
            self.signature = (self.names, *nodes)
        else:
            self.signature = ((), *map(self._describe, args))

    def _constant(self, value: Any) -> Any:
        self.constants.append(value)
        return CONSTANT, (type(value), value) if type(value) in ATOMS else snapshot(value)

    def _describe(self, value: Any) -> Any:
        kind, inputs = type(value), self.inputs
        if kind is float:
            inputs.append(value)
            return _FLOAT
        if (place := self._places.get(id(value))) is not None:
            return place
        if kind is np.ndarray and value.dtype.kind not in "OSUMm":
            node: Any = ARRAY, value.shape, value.dtype, value.strides
        elif kind in ATOMS:
            return self._constant(value)
        elif kind is TensorData:
            node = DATA, tuple(value.shape), value.dtype.dtype, str(value.device)
        elif kind is TensorSpec:
            node = DATA, tuple(value.shape), value.dtype.dtype, None
        elif issubclass(kind, np.inexact):
            inputs.append(value)
            return SCALAR, (), value.dtype
        elif issubclass(kind, Traced):
            if not (kind is TracedArray and value._is_concrete):
                raise escaped()
            return self._describe(value._shadow)
        elif hasattr(kind, "__array__") and not issubclass(kind, np.generic):
            if issubclass(kind, Tensor):
                raise TypeError("a symbolic Tensor is not data")
            check_plain(value)
            array = np.asarray(value)
            return self._describe(array) if is_numeric(array.dtype) else self._constant(value)
        elif is_container(kind):
            return self._container(value)
        else:
            return self._constant(value)
        self._places[id(value)] = SAME_INPUT, len(inputs)
        inputs.append(value)
        return node

    def _container(self, value: Any) -> Any:
        if not isinstance(value, tuple):
            self._places[id(value)] = SAME_CONTAINER, len(self.containers)
        self.containers.append(value)
        keys, items = contents(value)
        return CONTAINER, type(value), keys, tuple(map(self._describe, items))

    def overlaps(self, written: list[int]) -> Overlaps:
        """The pairs of inputs that may share memory, and of which one is written."""
        pairs = set()
        for i in written:
            for j, other in enumerate(self.inputs):
                if i != j and may_overlap(self.inputs[i], other):
                    pairs.add((i, j))
        return frozenset(pairs)


def _on_host(value: Any) -> Any:
    return np.asarray(value) if type(value) is TensorData and value._is_on_host else value


def may_overlap(a: Any, b: Any) -> bool:
    a, b = _on_host(a), _on_host(b)
    if type(a) is type(b) is TensorData:
        starts = [data._handle + data._offset for data in (a, b)]
        return bool(starts[0] < starts[1] + b.nbytes and starts[1] < starts[0] + a.nbytes)
    if not (type(a) is type(b) is np.ndarray and np.may_share_memory(a, b)):
        return False
    try:
        return bool(np.shares_memory(a, b, _OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _with_strides(shape: tuple[int, ...], dtype: np.dtype[Any], strides: Any) -> Any:
    spans = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
    memory = np.empty(sum(map(abs, spans)) + dtype.itemsize, np.uint8)
    return np.ndarray(shape, dtype, memory, -sum(min(span, 0) for span in spans), strides)


class Rebuilt:
    """A call's arguments with traced arrays for its inputs, in copies of its containers."""

    def __init__(self, call: Call, trace: Trace, overlaps: Overlaps) -> None:
        self._call, self._trace = call, trace
        self._constants: Iterator[Any] = iter(call.constants)
        self.inputs: list[TracedArray] = []
        self.placeholders: list[Any] = []
        self.containers: list[Any] = []
        values = [self._build(node, False) for node in call.signature[1:]]
        count = len(values) - len(call.names)
        self.args, self.kwargs = values[:count], dict(zip(call.names, values[count:], strict=True))
        self.contents = [contents(container) for container in self.containers]
        for i, j in overlaps:
            self.inputs[i]._storage.may_alias(self.inputs[j]._storage)

    def replaced_parts(self) -> Iterator[tuple[Any, Any]]:
        """The caller's dicts and objects, with each key whose value the function replaced."""
        for original, copy, (keys, items) in zip(
            self._call.containers, self.containers, self.contents, strict=True
        ):
            if keys:
                now = copy if isinstance(copy, dict) else vars(copy)
                pairs = zip(keys, items, strict=True)
                yield from ((original, key) for key, item in pairs if now.get(key) is not item)

    def _build(self, node: Any, is_attribute: bool) -> Any:
        tag = node[0]
        if tag == CONSTANT:
            value = next(self._constants)
            return from_numpy(value, [value])
        if tag in (SAME_INPUT, SAME_CONTAINER):
            return (self.inputs if tag == SAME_INPUT else self.containers)[node[1]]
        if tag != CONTAINER:
            self.inputs.append(self._input(node, is_attribute))
            return self.inputs[-1]
        index = len(self.containers)
        original = self._call.containers[index]
        self.containers.append(original if isinstance(original, tuple) else empty_like(original))
        is_attribute = is_attribute or is_plain_class(node[1])
        items = [self._build(item, is_attribute) for item in node[3]]
        self.containers[index] = refill(self.containers[index], node[2], items)
        return self.containers[index]

    def _input(self, node: Any, is_attribute: bool) -> TracedArray:
        trace, slot = self._trace, len(self.inputs)
        if node is _FLOAT:
            number = trace.number(slot, self._call.inputs[slot], frozenset([slot]))
            if is_attribute:
                trace.attributes.add(slot)
            self.placeholders.append(number.placeholder)
            return weak(number.placeholder, float, None if trace.floats else number)
        tag, shape, dtype = node[:3]
        if -1 in shape:
            raise ValueError(f"jit traces for fixed shapes, not {shape}")
        placeholder = trace.graph.input(slot, shape, tensor_type(dtype))
        self.placeholders.append(placeholder)
        array = from_tensor(placeholder.copy(), dtype.newbyteorder("="), is_scalar=tag == SCALAR)
        if tag == ARRAY and array.size and not self._call.inputs[slot].flags.c_contiguous:
            array._made = _with_strides(shape, array.dtype, node[3])
        array._storage.slot = slot
        array._storage.alias_advice = "two arguments overlap; pass a copy of one"
        return array
