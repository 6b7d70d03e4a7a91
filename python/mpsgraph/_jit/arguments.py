"""Takes a call's arguments apart into inputs and a signature, and rebuilds them for tracing."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._base.shapes import TensorSpec
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from ..numpy._array import ndarray
from ..numpy._recording import is_numeric
from .capture.known import ATOMS, is_immutable
from .capture.private import Private
from .containers import contents, empty_like, has_changed, is_container, refill

# The tags of a signature's nodes.
INPUT, CONTAINER, SAME, VALUE, OBJECT = range(5)
_FLOAT = (INPUT,)
_WRITEABLE = 0x400  # NumPy's bit, since the attribute warns for some broadcast arrays
_OVERLAP_WORK: Any = 10_000


class HasTensor(TypeError):
    """The call belongs to a graph of the user's."""


class Call:
    """One call's arguments."""

    __slots__ = (
        "_places",
        "args",
        "containers",
        "converted",
        "inputs",
        "kwargs",
        "objects",
        "signature",
    )

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], static: Container[Any]
    ) -> None:
        self.args, self.kwargs = args, kwargs
        self.inputs: list[Any] = []
        self.containers: list[Any] = []
        self.objects: list[Any] = []  # the rest, which the signature has by identity
        self.converted: tuple[type, ...] = ()  # the classes of those that were made ndarrays
        self._places: dict[int, int] = {}  # of the inputs, and of the containers as ~place
        if static or kwargs:
            nodes = [
                self._static(value) if name in static else self._describe(value)
                for name, value in (*enumerate(args), *kwargs.items())
            ]
            self.signature = (tuple(kwargs), *nodes)
        else:
            self.signature = ((), *map(self._describe, args))

    def _static(self, value: Any) -> Any:
        if is_container(type(value)) and id(value) not in self._places:
            return self._container(value, self._static)
        if is_container(type(value)):
            return self._describe(value)
        return self._constant(value)

    def _constant(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return VALUE, value, type(value)
        if is_immutable(value) and type(value) is not slice:
            return VALUE, value, type(value), repr(value)  # which tells 0.0 from -0.0
        self.objects.append(value)
        return OBJECT, id(value)

    def _describe(self, value: Any) -> Any:
        kind, inputs = type(value), self.inputs
        if kind is float:
            inputs.append(value)
            return _FLOAT
        if (place := self._places.get(id(value))) is not None:
            return SAME, place
        if kind is np.ndarray and (value.dtype.kind in "fiubc" or is_numeric(value.dtype)):
            node: Any = INPUT, value.shape, value.dtype, value.strides, value.flags.num & _WRITEABLE
        elif kind in ATOMS:
            return VALUE, value, kind
        elif kind is TensorData or kind is TensorSpec:
            node = INPUT, tuple(value.shape), value.dtype, kind, getattr(value, "device", None)
        elif kind is ndarray:
            node = INPUT, value.shape, value.dtype, value.strides, value.device, value._is_scalar
        elif issubclass(kind, np.inexact):
            inputs.append(value)
            return INPUT, kind
        elif is_container(kind):
            return self._container(value, self._describe)
        elif issubclass(kind, Tensor):
            raise HasTensor("a symbolic Tensor is not data")
        elif _is_only_an_array(kind) and is_numeric((array := np.asarray(value)).dtype):
            self.converted += (kind,)
            return self._describe(array)
        else:
            return self._constant(value)
        self._places[id(value)] = len(inputs)
        inputs.append(value)
        return node

    def _container(self, value: Any, describe: Callable[[Any], Any]) -> Any:
        keys, items = contents(value)
        kinds = keys and isinstance(value, dict) and tuple(map(type, keys))  # 1 is not True
        if kinds and not ATOMS.issuperset(kinds):
            if not is_immutable(keys):
                return self._constant(value)
            kinds = (*kinds, repr(keys))
        if not isinstance(value, tuple):
            self._places[id(value)] = ~len(self.containers)
        self.containers.append(value)
        return CONTAINER, type(value), keys, tuple(map(describe, items)), kinds

    def reachable(self) -> list[tuple[Any, str | None]]:
        """Its objects, each with the last attribute that leads to it, if one does."""
        objects, found = iter(self.objects), []
        pending: list[Any] = [(node, None) for node in self.signature[:0:-1]]
        while pending:
            node, name = pending.pop()
            if node[0] == OBJECT:
                found.append((next(objects), name))
            elif node[0] == CONTAINER:
                is_object = node[2] is not None and not issubclass(node[1], dict)
                names = node[2] if is_object else [name] * len(node[3])
                pending += reversed(list(zip(node[3], names, strict=True)))
        return found


def _is_only_an_array(kind: type) -> bool:
    """As opposed to those whose operators have meanings of their own."""
    is_special = issubclass(kind, (np.ndarray, np.generic)) or hasattr(kind, "loc")
    return kind is np.memmap or (hasattr(kind, "__array__") and not is_special)


def _span(value: Any) -> tuple[Any, int, int] | None:
    """The memory that an input lies in, and its first and last places there."""
    if type(value) is TensorData:
        if not value._is_on_host:
            start = value._handle + value._offset
            return value.device.kind, start, start + value.nbytes
        value = np.asarray(value)
    if type(value) is ndarray:
        return "storage", id(value._storage.base), id(value._storage.base) + 1
    return ("", *byte_bounds(value)) if isinstance(value, np.ndarray) else None


def _may_overlap(a: Any, b: Any) -> bool:
    try:
        return not type(a) is type(b) is np.ndarray or np.shares_memory(a, b, _OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


def are_apart(values: Sequence[Any]) -> bool:
    """A quick answer for distinct values, which is yes if each array has memory of its own."""
    for value in values:
        if not (value.flags.owndata if type(value) is np.ndarray else type(value) is float):
            return False
    return True


def overlapping(values: Sequence[Any]) -> set[int]:
    """The positions of the arrays that may share memory with another, or among their elements."""
    spans = sorted((span, at) for at, value in enumerate(values) if (span := _span(value)))
    found: set[int] = set()
    for first, ((memory, begin, end), i) in enumerate(spans):
        if type(array := values[i]) is np.ndarray and array.flags.num & _WRITEABLE:
            found.update([i] if array.nbytes > end - begin else [])
        for later in range(first + 1, len(spans)):
            (other, start, _), j = spans[later]
            if other != memory or start >= end:
                break
            if not found.issuperset((i, j)) and _may_overlap(values[i], values[j]):
                found.update((i, j))
    return found


class Rebuilt:
    """A call's arguments with our arrays for its inputs, in copies of its containers.

    `convert` gives what stands for an input. With `shared`, those containers and any in which
    nothing was converted are passed as they are. With `is_trial`, the arrays that are not inputs
    are copied.
    """

    def __init__(
        self,
        call: Call,
        private: Private,
        convert: Callable[[Any, int], Any],
        named: Container[str],
        shared: Container[int] | None = None,
        is_trial: bool = False,
    ) -> None:
        self._call, self._private, self._convert, self._shared = call, private, convert, shared
        kinds = (np.ndarray, ndarray, TensorData) if is_trial else ()
        copies = {id(v): v.copy() for v in call.objects if issubclass(type(v), kinds)}
        self._objects = iter(
            [(copies.get(id(v), v), name is None or name in named) for v, name in call.reachable()]
        )
        self.inputs: list[Any] = []
        self.containers: list[Any] = []
        values = [self._build(node) for node in call.signature[1:]]
        self.args = values[: len(call.args)]
        self.kwargs = dict(zip(call.kwargs, values[len(call.args) :], strict=True))
        self.contents = [contents(container) for container in self.containers]

    def _build(self, node: Any) -> Any:
        tag, private = node[0], self._private
        if tag == VALUE:
            return node[1]
        if tag == OBJECT:
            value, is_named = next(self._objects)
            return private.value(value) if is_named else value
        if tag == SAME:
            return self.inputs[node[1]] if node[1] >= 0 else self.containers[~node[1]]
        if tag == INPUT:
            source = self._call.inputs[len(self.inputs)]
            self.inputs.append(array := self._convert(source, len(self.inputs)))
            if type(source) is np.ndarray:
                private.copies[id(source)] = source, array
            return array
        original = self._call.containers[index := len(self.containers)]
        self.containers.append(copy := empty_like(original, private.kind(node[1])))
        if not isinstance(original, tuple):
            private.copies[id(original)] = original, copy
        copy = refill(copy, node[2], [self._build(item) for item in node[3]])
        if self._shared is not None and (
            id(original) in self._shared or not has_changed(copy, contents(original))
        ):
            copy = original
        self.containers[index] = copy
        return copy
