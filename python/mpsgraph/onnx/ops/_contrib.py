"""Declares ONNX Runtime's own ops, for which `onnx` has no schemas."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ._call import CONVERTERS, Call, Converter


class Only(NamedTuple):
    """An attribute that is supported only with this value."""

    value: Any


class Schema(NamedTuple):
    """An op's inputs and outputs, of which those marked with "!" are refused, and its defaults."""

    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]

    @property
    def defaults(self) -> dict[str, Any]:
        """The attributes that a node need not give."""
        return {k: v.value if isinstance(v, Only) else v for k, v in self.attributes.items()}

    def refusals(
        self, inputs: Sequence[str], outputs: Sequence[str], attrs: Mapping[str, Any]
    ) -> Iterator[str]:
        """What a node has that we lack. That includes all that later releases add to the op."""
        for kind, given, known in ("input", inputs, self.inputs), ("output", outputs, self.outputs):
            for position, name in enumerate([] if "..." in known else given):
                role = known[position] if position < len(known) else f"!{position}"
                if name and role.startswith("!"):
                    yield f"the {kind} {role[1:]}"
        for name, value in attrs.items():
            if name not in self.attributes:
                yield name
            elif isinstance(only := self.attributes[name], Only) and value != only.value:
                yield f"{name}={value!r}"


SCHEMAS: dict[str, Schema] = {}


def contributed(
    op: str, signature: str, domain: str = "com.microsoft", **attributes: Any
) -> Callable[[Converter], Converter]:
    """Registers the converter of an op whose signature is like "x bias !past -> y".

    The converter gets every input that is not refused, with None for one that the node leaves out.
    """
    inputs, outputs = (side.split() for side in signature.split("->"))
    name = f"{domain}.{op}" if domain else op
    places = [place for place, role in enumerate(inputs) if not role.startswith("!")]

    def register(converter: Converter) -> Converter:
        def convert(call: Call, *given: Any) -> Any:
            taken = [given[place] if place < len(given) else None for place in places]
            return converter(dataclasses.replace(call, op=op), *given if "..." in inputs else taken)

        SCHEMAS[name], CONVERTERS[name] = Schema(inputs, outputs, attributes), convert
        return converter

    return register


def standard(call: Call, op: str, *inputs: Any, **attrs: Any) -> Any:
    """One of ONNX's own ops, with this node's attributes and these."""
    inner = dataclasses.replace(call, op=op, attrs=call.attrs | attrs, output_count=1)
    return CONVERTERS[op](inner, *inputs)


# The attributes of a window, with ONNX's defaults.
WINDOW: dict[str, Any] = dict.fromkeys(["kernel_shape", "strides", "dilations", "pads"])
WINDOW["auto_pad"] = "NOTSET"
