"""Inputs and outputs that stay on a device between runs, as in ONNX Runtime."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._base.types import DType, as_dtype
from .._runtime.data import Buffer, TensorData
from .._runtime.device import Device
from ._sequence import TensorList
from ._types import code_of, dtype_of, type_name


def _device(device_type: str, device_id: int) -> Device:
    return Device("cpu" if device_type == "cpu" else f"{device_type}:{device_id}")


def _dtype(element_type: Any) -> DType:
    return dtype_of(element_type) if isinstance(element_type, int) else as_dtype(element_type)


def _at(address: int, device: Device, element_type: Any, shape: Sequence[int]) -> TensorData:
    dtype = _dtype(element_type)
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return TensorData.empty(shape, dtype, device)
    return TensorData(Buffer.from_handle(address, nbytes, device), shape=shape, dtype=dtype)


class OrtValue:
    """A tensor on a device, with ONNX Runtime's methods. `data` is its `mg.TensorData`."""

    def __init__(self, data: TensorData) -> None:
        self.data = data

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """The array on "cpu", "cuda" or "metal". The CPU shares the array's memory."""
        return cls(TensorData(numpy_obj, device=_device(device_type, device_id)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """New memory with arbitrary contents."""
        return cls(TensorData.empty(shape, _dtype(element_type), _device(device_type, device_id)))

    def numpy(self) -> NDArray[Any]:
        """The values, in host memory."""
        return np.asarray(self.data)

    def update_inplace(self, np_arr: Any) -> None:
        """Overwrites the values."""
        self.data.copy_from(np_arr)

    def shape(self) -> list[int]:
        """The extents."""
        return list(self.data.shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return type_name(code_of(self.data.dtype))

    def device_name(self) -> str:
        """The kind of its device."""
        return self.data.device.kind

    def data_ptr(self) -> int:
        """The host address, CUDA device pointer or `id<MTLBuffer>`."""
        return self.data.wait().buffer.handle

    def is_tensor(self) -> bool:
        """True, since it never holds a sequence."""
        return True


def unwrapped(value: Any) -> Any:
    """What one of our `OrtValue`s holds, or one of ONNX Runtime's. Other values pass through."""
    if isinstance(value, OrtValue):
        return value.data
    return value.numpy() if hasattr(value, "ortvalue_from_numpy") else value


class IOBinding:
    """The inputs and outputs of `session.run_with_iobinding`, made by `session.io_binding()`."""

    def __init__(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._names = {"input": list(inputs), "output": list(outputs)}
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}  # the device for a new value, or a value to overwrite
        self._results: list[Any] = []

    def _checked(self, kind: str, name: str) -> str:
        if name not in self._names[kind]:
            raise ValueError(f"the model has the {kind}s {self._names[kind]}, not {name!r}")
        return name

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Each run reads the array as it is then."""
        self._inputs[self._checked("input", name)] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Takes an `OrtValue`, or anything else that can be fed, such as `mg.TensorData`."""
        self._inputs[self._checked("input", name)] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Reads the memory at an address, which the caller must keep alive."""
        device = _device(device_type, device_id)
        self.bind_ortvalue_input(name, _at(buffer_ptr, device, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Each run makes a new value on that device, or else writes the memory at `buffer_ptr`."""
        device = _device(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[self._checked("output", name)] = device
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(_at(buffer_ptr, device, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Each run overwrites this `OrtValue`, which must have the output's shape and type."""
        if not hasattr(ortvalue, "update_inplace"):
            raise TypeError(f"expected an OrtValue, not {type(ortvalue).__name__}")
        self._outputs[self._checked("output", name)] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """The last run's outputs, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Copies of them, as NumPy arrays."""
        return [np.array(result.numpy()) for result in self._results]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Waits for the runs that write the inputs."""
        _wait(list(self._inputs.values()))

    def synchronize_outputs(self) -> None:
        """Waits for the runs that write the outputs."""
        _wait(self._results)

    def _run(self, run: Callable[[Sequence[str], Mapping[str, Any]], list[Any]]) -> None:
        if not self._outputs:
            raise ValueError("no output is bound; call bind_output first")
        results = dict(zip(self._outputs, run(list(self._outputs), self._inputs), strict=True))
        for name, place in self._outputs.items():  # nothing is written unless all of them fit
            if isinstance(result := results[name], TensorList):
                raise NotImplementedError(f"the output {name!r} is a sequence, so use run")
            made = OrtValue(result).data_type(), list(result.shape)
            if not isinstance(place, Device) and made != (place.data_type(), place.shape()):
                raise ValueError(
                    f"the output {name!r} is {made[0]} of shape {made[1]}, but is bound to "
                    f"{place.data_type()} of shape {place.shape()}"
                )
        self._results = [_stored(results[name], place) for name, place in self._outputs.items()]


def _stored(result: TensorData, place: Any) -> Any:
    if isinstance(place, Device):
        return OrtValue(result.to(place))
    place.update_inplace(result if isinstance(place, OrtValue) else np.asarray(result))
    return place


def _wait(values: Sequence[Any]) -> None:
    for data in map(unwrapped, values):
        if isinstance(data, TensorData):
            data.wait()
