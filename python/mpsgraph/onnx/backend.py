"""mpsgraph as an `onnx.backend`, for ONNX's test runner and other tools.

A device is "CPU", "CUDA", "CUDA:1" or "METAL".
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx.backend import base

import onnx

from .._base.types import GRAPH, precision
from .._core import DeviceError
from .._runtime.device import Device
from ._reader import read
from ._session import Session


class Prepared(base.BackendRep):
    """A loaded model."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, from one array, a list of them or a dict."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [value.name for value in self.session.get_inputs()]
            if len(arrays) != len(names):
                raise ValueError(f"the model takes the inputs {names}, not {len(arrays)} arrays")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = base.namedtupledict("Outputs", [v.name for v in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    """See `onnx.backend.base.Backend`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Loads a model."""
        with precision(GRAPH):
            return Prepared(Session(read(model), device.lower()))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether all of its ops and types are supported."""
        try:
            cls.prepare(model, device)
        except NotImplementedError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the newest opset unless `opset_version` is given."""
        names = filter(None, node.input)
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.asarray(x).dtype), None
            )
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs), opset_imports=[opset]
        )
        return cls.prepare(model, device).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether that device is present."""
        try:
            Device(device.lower())
        except (DeviceError, ValueError):
            return False
        return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
