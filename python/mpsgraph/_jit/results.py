"""Turns a run's outputs into the function's result, and into its changes to the arguments."""

from __future__ import annotations

import copy
import functools
import operator
from collections import Counter
from collections.abc import Callable
from types import FunctionType, GeneratorType
from typing import Any, NamedTuple

import numpy as np

from .._graph.tensor import Tensor
from .._runtime.data import TensorData
from .._runtime.device import Device
from .._runtime.placement import has_float64
from .arguments import Rebuilt, contents, empty_like, is_container, refill
from .array import Traced, TracedArray, is_symbolic
from .memory import Storage, from_tensor, lineage, read
from .trace import is_numeric, refusal, tensor_type


class Run(NamedTuple):
    """What one call has to make its result from."""

    values: list[Any]  # the inputs, then the arithmetic on floats
    containers: list[Any]
    outputs: Any
    made: dict[int, Any]


Maker = Callable[[Run], Any]


def _write_back(slot: int, index: int, run: Run) -> None:
    target, new = run.values[slot], run.outputs[index]
    if type(target) is TensorData:
        target.copy_from(new)
    elif target.itemsize > new.dtype.itemsize:  # if narrowed, unchanged elements keep their digits
        new = np.asarray(new)
        with np.errstate(over="ignore"):
            bits = f"u{new.itemsize}"
            np.copyto(target, new, where=new.view(bits) != target.astype(new.dtype).view(bits))
    else:
        target[...] = new


class Results:
    """Chooses a trace's outputs, and says how to make everything else from them."""

    def __init__(self, result: Any, arguments: Rebuilt, data_device: Device | None) -> None:
        self.outputs: list[Tensor] = []
        self._data_device = data_device
        self._containers = {id(c): i for i, c in enumerate(arguments.containers)}
        self._makers: dict[int, Maker] = {}
        self._alive: list[Any] = []
        self.written = [a._storage.slot or 0 for a in arguments.inputs if a._storage.version]
        self.changes: list[Maker] = [
            functools.partial(_write_back, slot, self._output(arguments.inputs[slot]))
            for slot in self.written
        ]
        for array in arguments.inputs:
            if any(alias.version and alias.slot is None for alias in array._storage.aliases):
                array._storage.check_readable()
        changed = [
            (index, now)
            for index, (keys, items) in enumerate(arguments.contents)
            if (now := contents(arguments.containers[index]))[0] != keys
            or len(now[1]) != len(items)
            or not all(map(operator.is_, now[1], items))
        ]
        self.changes_containers = bool(changed)
        self._uses = self._count_uses([result, *(items for _, (_, items) in changed)])
        self.changes += [self._refill(index, *now) for index, now in changed]
        self.make = self._maker(result)

    def _count_uses(self, pending: list[Any]) -> Counter[Storage]:
        seen, uses = set(self._containers), Counter[Storage]()
        while pending:
            if id(item := pending.pop()) not in seen:
                seen.add(id(item))
                if type(item) is TracedArray:
                    uses[item._storage] += 1
                elif is_container(type(item)):
                    pending += contents(item)[1]
        return uses

    def _output(self, array: TracedArray) -> int:
        self.outputs.append(read(array))
        return len(self.outputs) - 1

    def _refill(self, index: int, keys: Any, items: list[Any]) -> Maker:
        makers = [self._maker(item) for item in items]
        return lambda run: refill(run.containers[index], keys, [make(run) for make in makers])

    def _maker(self, value: Any) -> Maker:
        """Each object is made once a call, however often it is referred to."""
        key = id(value)
        if key not in self._makers:
            self._alive.append(value)
            self._makers[key] = lambda run: run.made[key]  # for an object that contains itself
            make = self._new_maker(value)
            self._makers[key] = lambda run: (
                run.made[key] if key in run.made else run.made.setdefault(key, make(run))
            )
        return self._makers[key]

    def _new_maker(self, value: Any) -> Maker:
        kind = type(value)
        if id(value) in self._containers:
            index = self._containers[id(value)]
            return lambda run: run.containers[index]
        if isinstance(value, Tensor):
            return self._array(from_tensor(value, is_scalar=True))
        if kind is TracedArray:
            return self._array(value)
        if isinstance(value, Traced):
            value._refuse()  # type: ignore[attr-defined]
        if kind is np.ndarray:
            return self._constant(value)
        if is_container(kind):
            return self._container(value)
        if kind is GeneratorType or (kind is FunctionType and value.__closure__):
            raise refusal(f"a result that is a {kind.__name__}", "return arrays instead")
        slots = [getattr(value, slot, None) for slot in getattr(kind, "__slots__", ())]
        if is_symbolic(slots):
            raise refusal(f"a result that is a {kind.__name__}", "return a tuple or a dict")
        return lambda run: copy.copy(value) if kind is set else value

    def _container(self, value: Any) -> Maker:
        (keys, items), key = contents(value), id(value)
        makers = [self._maker(item) for item in items]
        model = tuple.__new__(type(value)) if isinstance(value, tuple) else empty_like(value)

        def make(run: Run) -> Any:
            made = (
                model if isinstance(model, tuple) else run.made.setdefault(key, empty_like(model))
            )
            return refill(made, keys, [make(run) for make in makers])

        return make

    def _constant(self, array: Any) -> Maker:
        array, device = array.copy(), self._data_device
        if device is None or not is_numeric(array.dtype):
            return lambda run: array.copy()
        dtype = tensor_type(array.dtype)
        home = device if has_float64(device) or not dtype.is_double else "cpu"
        return lambda run: TensorData(array, dtype=dtype, device=home, copy=True)

    def _array(self, array: TracedArray) -> Maker:
        storage, (root, views) = array._storage, lineage(array)
        slot = array._number.slot if array._number else storage.slot
        if slot is not None and not views:
            return lambda run: run.values[slot]
        is_shared = slot is not None or self._uses[storage] > 1
        if views and is_shared and not array._is_dynamic and self._data_device is None:
            whole, steps = self._maker(root), [view.on_numpy for view in views]
            return lambda run: functools.reduce(lambda x, step: step(x), steps, whole(run))
        if array._is_concrete:
            return self._constant(array._shadow)
        index = self._output(array)
        if self._data_device is not None:
            return lambda run: run.outputs[index]
        if array._is_weak:
            return lambda run: np.asarray(run.outputs[index]).item()
        if array._is_scalar:
            return lambda run: np.asarray(run.outputs[index])[()]
        return lambda run: np.asarray(run.outputs[index])
