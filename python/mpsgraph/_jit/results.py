"""Turns a run's outputs into the function's result, and into its changes to the arguments."""

from __future__ import annotations

import copy
import enum
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.types import FLOAT32, PRECISION
from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device
from ..numpy._array import ndarray
from ..numpy._memory import data_of, from_data, from_tensor, remaker, values
from ..numpy._recording import is_numeric, tensor_type
from ..numpy._storage import home_of
from .arguments import Call, Rebuilt
from .capture.known import is_immutable, is_pure
from .containers import contents, empty_like, has_changed, is_container, refill

_LARGE_BYTES = 1 << 19  # which our threads, or a GPU, copy sooner than NumPy


@dataclass(slots=True)
class Run:
    """What one call has to make its result from."""

    values: list[Any]  # the inputs, then the arithmetic on floats
    containers: list[Any]
    outputs: Any
    made: dict[int, Any]


Maker = Callable[[Run], Any]


class NotRemade(Exception):
    """A result that only the function's own Python can make."""


def kind_of_results(call: Call) -> type:
    """The type of array that a call gives."""
    kinds = set(map(type, call.inputs))
    return next((kind for kind in (ndarray, TensorData) if kind in kinds), np.ndarray)


def _write_back(slot: int, data: Maker, shape: tuple[int, ...] | None, run: Run) -> None:
    target, new = run.values[slot], data(run)
    if shape is not None:
        target.shape = shape
    if type(target) is TensorData:
        target.copy_from(new)
    elif type(target) is ndarray:
        target[...] = from_data(new) if type(new) is TensorData else new
    elif target.itemsize > new.dtype.itemsize:  # if narrowed, unchanged elements keep their digits
        new = np.asarray(new)
        with np.errstate(over="ignore"):
            bits = f"u{new.itemsize}"
            np.copyto(target, new, where=new.view(bits) != target.astype(new.dtype).view(bits))
    elif type(new) is TensorData and new.nbytes >= _LARGE_BYTES and target.dtype == new.dtype.dtype:
        new.copy_to(target)
    else:
        target[...] = new


def written_slots(call: Call, arguments: Rebuilt) -> list[int]:
    return [
        slot
        for slot, (source, array) in enumerate(zip(call.inputs, arguments.inputs, strict=True))
        if type(array) is ndarray and not array._is_scalar
        if array._storage.version or array.shape != tuple(source.shape)
    ]


def narrowed_array(value: Any) -> Any:
    """In float32, if it is float64 and the function asked for that."""
    if (
        PRECISION.get() is FLOAT32
        and isinstance(value, np.ndarray | np.generic)
        and value.dtype.kind in "fc"
    ):
        return value.astype(tensor_type(value.dtype).dtype, copy=False)
    return value


def _as_result(kind: type, is_scalar: bool, is_weak: bool, data: Any) -> Any:
    if kind is TensorData:
        return data
    if kind is ndarray and not is_weak:
        array = from_data(data)
        array._is_scalar = is_scalar
        return array
    found = np.asarray(data)
    return found.item() if is_weak else found[()] if is_scalar else found


class Results:
    """Chooses a trace's outputs, and says how to make everything else from them.

    With `is_done` there are no outputs, as the arrays have their values. `originals` has the
    objects from outside the function, by the id of what it saw for each.
    """

    def __init__(
        self,
        call: Call,
        arguments: Rebuilt,
        originals: dict[int, Any],
        device: Device,
        is_done: bool,
    ) -> None:
        self.outputs: list[Tensor] = []
        self.written = written_slots(call, arguments)
        self._kind, self._device, self._is_done = kind_of_results(call), device, is_done
        self._call, self._arguments, self._originals = call, arguments, originals
        self._containers = {id(c): i for i, c in enumerate(arguments.containers)}
        self._makers: dict[int, Maker] = {}
        self._alive: list[Any] = []
        self.uses = Counter[Any]()  # how many results each storage has
        self._outside: set[Any] = set()
        self.changed = [
            (index, contents(container))
            for index, container in enumerate(arguments.containers)
            if has_changed(container, arguments.contents[index])
            if container is not call.containers[index]
        ]

    def plan(self, result: Any, outside: list[Any]) -> tuple[Maker, list[Maker]]:
        """What makes the result, and each change to the arguments. `outside` are the globals."""
        self._outside = {array._storage.base for array in outside if type(array) is ndarray}
        seen, pending = set(self._containers), [result, *(items for _, (_, items) in self.changed)]
        while pending:
            if id(item := pending.pop()) not in seen and id(item) not in self._originals:
                seen.add(id(item))
                if type(item) is ndarray:
                    self.uses[item._resolved()._storage.base] += 1
                elif is_container(type(item)):
                    pending += contents(item)[1]
        is_alone = type(result) is ndarray and not self.changed
        make = self._new_maker(result) if is_alone else self._maker(result)
        return make, self.changes(self._maker)

    def changes(self, maker_of: Callable[[Any], Maker]) -> list[Maker]:
        refills = [
            _refill(at, keys, list(map(maker_of, items))) for at, (keys, items) in self.changed
        ]
        return [*map(self._write, self.written), *refills]

    def _write(self, slot: int) -> Maker:
        array = self._arguments.inputs[slot]
        data = self._data(array)
        shape = None if array.shape == tuple(self._call.inputs[slot].shape) else array.shape
        return functools.partial(_write_back, slot, data, shape)

    def _data(self, array: ndarray) -> Maker:
        if self._is_done:
            data = narrowed_array(values(array)) if self._kind is np.ndarray else data_of(array)
            return lambda run: data
        self.outputs.append(array.__mpsgraph_tensor__())
        index = len(self.outputs) - 1
        return lambda run: run.outputs[index]

    def _maker(self, value: Any) -> Maker:
        """Each object is made once a call, however often it is referred to."""
        key = id(value)
        if key not in self._makers:
            self._alive.append(value)
            self._makers[key] = lambda run: run.made[key]  # for an object that contains itself
            make = self._new_maker(value)
            self._makers[key] = make if is_immutable(value) else _once(key, make)
        return self._makers[key]

    def _new_maker(self, value: Any) -> Maker:
        kind = type(value)
        if id(value) in self._containers:
            index = self._containers[id(value)]
            return lambda run: run.containers[index]
        if isinstance(value, Tensor):
            return self.array(from_tensor(value, is_scalar=True))
        is_argument = kind is ndarray and value._storage.slot in range(len(self._call.inputs))
        if id(value) in self._originals and not is_argument:
            original = self._originals[id(value)]
            return lambda run: original
        if kind is ndarray:
            return self.array(value)
        if (
            is_immutable(tuple(value))
            if kind is set
            else kind is np.ndarray and not value.dtype.hasobject
        ):
            return self._constant(value)
        if is_container(kind):
            return self._container(value)
        if (
            is_immutable(value)
            or (callable(value) and is_pure(value))
            or isinstance(value, np.generic | enum.Enum)
        ):
            value = narrowed_array(value)
            return lambda run: value
        raise NotRemade(f"a result that is a {kind.__name__}")

    def _container(self, value: Any) -> Maker:
        (keys, items), key = contents(value), id(value)
        if not is_immutable(keys):
            raise NotRemade("a result whose keys are data or objects")
        if isinstance(value, defaultdict) and not is_pure(value.default_factory):
            raise NotRemade("a result that is a defaultdict")
        makers = [self._maker(item) for item in items]
        model = empty_like(value, self._originals.get(id(type(value))))

        def make(run: Run) -> Any:
            made = (
                model if isinstance(model, tuple) else run.made.setdefault(key, empty_like(model))
            )
            return refill(made, keys, [make(run) for make in makers])

        return make

    def _constant(self, value: Any) -> Maker:
        value, kind = copy.copy(narrowed_array(value)), self._kind
        if kind is np.ndarray or type(value) is set or not is_numeric(value.dtype):
            return lambda run: copy.copy(value)
        dtype = tensor_type(value.dtype)
        home = home_of(dtype.dtype, self._device)
        return lambda run: _as_result(
            kind, False, False, TensorData(value, dtype=dtype, device=home, copy=True)
        )

    def array(self, array: ndarray) -> Maker:
        """A view stays one, of an argument or of memory that another result shares."""
        storage, inputs = array._resolved()._storage.base, self._arguments.inputs
        slot = array._number.slot if array._number else storage.slot
        if storage in self._outside:
            raise NotRemade("a result that is a view of a global")
        if array._number and self._is_done:
            return lambda run, value=array._number.value: value  # type: ignore[misc]
        if slot is not None and (array._number or array is inputs[slot]):
            return lambda run: run.values[slot]
        if self._kind is np.ndarray and not array._is_scalar:
            if slot is not None and (view := remaker(array, inputs[slot])):
                return lambda run: view(run.values[slot])
            is_reordered = array.size == math.prod(storage.shape) and not array.flags.c_contiguous
            if (self.uses[storage] > 1 or is_reordered) and storage.spacing is None:
                root = ndarray._on(storage, None)
                if (take := remaker(array, root)) is not None:
                    if id(storage) not in self._makers:
                        self._makers[id(storage)] = _once(id(storage), self._own(root))
                    whole = self._makers[id(storage)]
                    return whole if array._is_whole else lambda run: take(whole(run))
        return self._own(array)

    def _own(self, array: ndarray) -> Maker:
        make = self._writeable(array)
        if array._is_writeable or array._is_scalar or self._kind is not np.ndarray:
            return make
        return lambda run: _read_only(make(run))

    def _writeable(self, array: ndarray) -> Maker:
        finish = functools.partial(_as_result, self._kind, array._is_scalar, array._is_weak)
        if self._is_done and (self._kind is np.ndarray or array._is_concrete):
            found = array._shadow if array._is_concrete else values(array).copy("K")
            done = _as_result(np.ndarray, array._is_scalar, array._is_weak, narrowed_array(found))
            return lambda run: done
        if array._is_concrete:
            return self._constant(array._shadow)
        data = self._data(array)
        if self._kind is np.ndarray and not array._is_scalar:
            return lambda run: np.asarray(data(run))
        return lambda run: finish(data(run))


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def _refill(index: int, keys: Any, makers: list[Maker]) -> Maker:
    return lambda run: refill(run.containers[index], keys, [make(run) for make in makers])


def _once(key: int, make: Maker) -> Maker:
    return lambda run: run.made[key] if key in run.made else run.made.setdefault(key, make(run))
