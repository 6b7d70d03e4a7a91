"""A model as plain objects, checked, with everything that we cannot run listed."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import onnx
from onnx import AttributeProto, defs

from .. import _core
from .._graph.record import record
from .._graph.tensor import Tensor
from ._integers import MAX_INTEGERS, can_follow, integers_of
from ._order import in_order, reads_of
from ._patterns import atan2_operands
from ._reader import Source, constant_payload
from ._types import FOUR_BIT_TYPES, array_of, dtype_of, is_supported, item_type, type_name
from .ops import CONVERTERS, SCHEMAS
from .ops.packed import FourBits

OLDEST_OPSET = 7
# An op that changed after this may mean something that its converter does not know.
NEWEST_OPSET = 29
MAX_NESTING = 50
# Bounds what unrolled loops and nested functions can add to a model's own nodes.
MAX_NODES = 1_000_000
_FOUR_BIT_OPS = ("DequantizeLinear", "GatherBlockQuantized")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


@dataclass(slots=True)
class Node:
    """One op. Attributes have their defaults; tensors are ours, and graphs are `Body`."""

    proto: onnx.NodeProto
    op: str
    version: int  # of the op's definition
    attrs: dict[str, Any]
    schema: defs.OpSchema | None
    opsets: Mapping[str, int]
    function: Body | None  # what it stands for, unless that depends on its inputs' types
    # The names, since Python's lists are many times quicker to read than the message's.
    inputs: list[str] = field(init=False)
    outputs: list[str] = field(init=False)
    reads: list[str] = field(init=False)  # with what its subgraphs read, and without ""

    def __post_init__(self) -> None:
        self.inputs, self.outputs = self.proto.input[:], self.proto.output[:]
        has_subgraphs = Body in map(type, self.attrs.values())
        self.reads = list(filter(None, reads_of(self.proto) if has_subgraphs else self.inputs))


@dataclass(frozen=True)
class Body:
    """A graph, a subgraph or a function."""

    inputs: list[str]
    outputs: list[str]
    constants: dict[str, Tensor]
    nodes: list[Node]
    output_types: list[onnx.TypeProto] = field(default_factory=list)  # as declared

    @functools.cached_property
    def size(self) -> int:
        """How many nodes it has with its functions expanded, but without its subgraphs."""
        return sum(1 + (node.function.size if node.function else 0) for node in self.nodes)


def check_size(nodes: int) -> None:
    """Refuses a model that is to expand to so many nodes."""
    if nodes > MAX_NODES:
        raise NotImplementedError(f"the model would expand past the limit of {MAX_NODES} nodes")


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(opset.domain): opset.version for opset in imports}


def _bound(node: onnx.NodeProto, given: Mapping[str, AttributeProto]) -> onnx.NodeProto:
    """A function's node, with the caller's attributes where it refers to them."""
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if attribute.ref_attr_name and attribute.ref_attr_name not in given:
            continue
        copy = bound.attribute.add()
        copy.CopyFrom(given[attribute.ref_attr_name] if attribute.ref_attr_name else attribute)
        copy.name = attribute.name
        if not attribute.ref_attr_name and attribute.type == AttributeProto.GRAPH:
            del copy.g.node[:]
            copy.g.node.extend(_bound(inner, given) for inner in attribute.g.node)
    return bound


def _widen(nodes: Iterable[onnx.NodeProto]) -> None:
    """Makes float64 of the float32 in which ONNX's definitions keep scales and running values."""
    single, double = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == single:
            attribute.i = double
        elif attribute.t.data_type == single:
            values = onnx.numpy_helper.to_array(attribute.t).astype("float64")
            attribute.t.CopyFrom(onnx.numpy_helper.from_array(values))
        _widen(attribute.g.node)


class _Definition:
    """What a schema says, which it is slow to be asked for."""

    def __init__(self, schema: defs.OpSchema) -> None:
        self.schema, self.version = schema, schema.since_version
        self._inputs = range(schema.min_input, schema.max_input + 1)
        self._outputs = range(schema.min_output, schema.max_output + 1)
        declared = schema.attributes.items()
        self._kinds = {name: (cast(Any, a.type).value, a.required) for name, a in declared}
        self.defaults = {name: a.default_value for name, a in declared if a.default_value.type}

    def check(self, node: onnx.NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
        if len(node.input) not in self._inputs:
            raise ValueError(f"{node.op_type} cannot take {len(node.input)} inputs")
        if len(node.output) not in self._outputs:
            raise ValueError(f"{node.op_type} cannot give {len(node.output)} outputs")
        for name, (kind, is_required) in self._kinds.items():
            if attributes[name].type != kind if name in attributes else is_required:
                op = node.op_type
                raise ValueError(f"{op} lacks its attribute {name!r}, or has the wrong type")
        for name in attributes:
            if name not in self._kinds:
                raise ValueError(f"{node.op_type} has no attribute {name!r}")


def _attributes(node: onnx.NodeProto) -> dict[str, AttributeProto]:
    return {attribute.name: attribute for attribute in node.attribute[:]}


@dataclass
class Parser:
    """Parses graphs and functions, and collects what they need that we lack."""

    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    unsupported: set[str] = field(default_factory=set)
    # By a node's id: the float64 constants that it last cast, and what it made of them.
    folded: dict[int, tuple[list[Any], list[Any]]] = field(default_factory=dict)
    _depth: int = 0
    _definitions: dict[Any, _Definition | None] = field(default_factory=dict)
    _four_bit_types: dict[str, int] = field(default_factory=dict)  # of initializers, by name
    _expansions: dict[Any, Body] = field(default_factory=dict)
    _literals: dict[bytes, Any] = field(default_factory=dict)  # exporters repeat the small ones

    def raise_if_unsupported(self) -> None:
        """One error names it all."""
        if names := ", ".join(sorted(self.unsupported)):
            self._expansions.clear()
            raise NotImplementedError(f"the model uses what mpsgraph does not support: {names}")

    def _note_type(self, code: int) -> None:
        if not is_supported(code):
            self.unsupported.add(type_name(code))

    def _constant(self, tensor: onnx.TensorProto, payload: _core.Payload | None = None) -> Any:
        is_followed = is_supported(tensor.data_type) and can_follow(
            dtype_of(tensor.data_type), math.prod(tensor.dims)
        )
        if payload is None and (array := array_of(tensor, None)) is not None:
            if is_followed:
                return integers_of(array)
            payload = constant_payload(array)
        elif payload and is_followed and (constant := payload.as_constant()):
            return integers_of(constant[2].view(constant[0]).reshape(constant[1]))
        return payload and record("constant", [], tensor.name or None, value=payload)

    def _initializer(self, tensor: onnx.TensorProto, payload: _core.Payload | None) -> Any:
        constant = self._constant(tensor, payload)
        if tensor.data_type not in FOUR_BIT_TYPES:
            self._note_type(tensor.data_type)
            return constant
        self._four_bit_types[tensor.name] = tensor.data_type
        return FourBits(constant, tuple(tensor.dims), tensor.data_type == onnx.TensorProto.INT4)

    def _note_uses(self, names: Iterable[str]) -> None:
        """Nothing but `_FOUR_BIT_OPS` may take four bits for a byte."""
        for name in self._four_bit_types.keys() & names:
            self._note_type(self._four_bit_types[name])

    def _value(
        self, attribute: AttributeProto, opsets: Mapping[str, int], visible: set[str]
    ) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.GRAPH:
            return self.graph(value, opsets, visible)
        if attribute.type == AttributeProto.TENSOR:
            self._note_type(value.data_type)
            if math.prod(value.dims[:]) > MAX_INTEGERS:
                return self._constant(value)
            if (key := value.SerializeToString()) not in self._literals:
                self._literals[key] = self._constant(value)
            return self._literals[key]
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _definition(self, op: str, opset: int, domain: str) -> _Definition | None:
        if (key := (op, opset, domain)) not in self._definitions:
            self._definitions[key] = _Definition(defs.get_schema(*key)) if defs.has(*key) else None
        return self._definitions[key]

    def _node(self, proto: onnx.NodeProto, opsets: Mapping[str, int], visible: set[str]) -> Node:
        op, domain = proto.op_type, _domain(proto.domain)
        if not (isinstance(op, str) and isinstance(domain, str)):
            raise ValueError("an op's name is not text")
        local = self.functions.get((domain, op, proto.overload))
        schema, opset = None, max(min(opsets.get(domain, 0), 2**30), 0)
        if (domain, op) == ("", "LayerNormalization"):
            opset = max(opset, 17)  # ONNX Runtime's optimiser writes it into older models too
        attributes, version = _attributes(proto), 0
        if local is None and (definition := self._definition(op, opset, domain)):
            definition.check(proto, attributes)
            schema, version = definition.schema, definition.version
            attributes = definition.defaults | attributes
        attrs = {name: self._value(a, opsets, visible) for name, a in attributes.items()}
        function = self.function(local, attributes, opsets) if local else None
        qualified = f"{domain}.{op}" if domain else op
        if not (local or schema) and (contributed := SCHEMAS.get(qualified)):
            refusals = contributed.refusals(proto.input, proto.output, attrs)
            self.unsupported.update(f"{qualified} with {refusal}" for refusal in refusals)
            return Node(proto, qualified, 1, contributed.defaults | attrs, None, opsets, None)
        if schema and not domain and op in CONVERTERS and version <= NEWEST_OPSET:
            for name in _TYPE_ATTRIBUTES:
                if attrs.get(name):
                    self._note_type(attrs[name])
            refused = (
                name for name in attrs if name in ("value_string", "value_strings", "sparse_value")
            )
            self.unsupported.update(f"{op} with {name}" for name in refused)
            return Node(proto, op, version, attrs, None, opsets, None)
        if schema and schema.has_function and not schema.has_context_dependent_function:  # type: ignore[attr-defined]
            function = self.function(schema.function_body, attributes, opsets)
        elif not local and not (schema and schema.has_context_dependent_function):  # type: ignore[attr-defined]
            self.unsupported.add(qualified)
        return Node(proto, op, version, attrs, schema, opsets, function)

    def _nodes(
        self,
        protos: Iterable[onnx.NodeProto],
        outputs: Iterable[str],
        opsets: Mapping[str, int],
        visible: set[str],
        constants: Mapping[str, Tensor],
    ) -> list[Node]:
        if self._depth >= MAX_NESTING:
            raise ValueError(f"functions and subgraphs nest more than {MAX_NESTING} deep")
        self._depth += 1
        try:
            nodes, makers = [], dict[str, Node]()
            for proto in in_order(protos, visible):
                if missing := [name for name in proto.input[:] if name and name not in visible]:
                    raise ValueError(
                        f"{proto.op_type} reads {missing[0]!r} before anything makes it"
                    )
                node = self._node(proto, opsets, visible)
                makers.update((name, node) for name in node.outputs if name not in visible)
                if node.op == "Where" and (
                    pair := atan2_operands(proto.output[0], makers, constants)
                ):
                    whole = onnx.helper.make_node("atan2", pair, proto.output, proto.name)
                    node = Node(whole, "atan2", 1, {}, None, opsets, None)
                if self._four_bit_types and (proto.op_type not in _FOUR_BIT_OPS or node.function):
                    self._note_uses(node.inputs)
                nodes.append(node)
                visible.update(node.outputs)
        finally:
            self._depth -= 1
        self._note_uses(outputs)
        if missing := [name for name in outputs if name not in visible]:
            raise ValueError(f"nothing makes the output {missing[0]!r}")
        return nodes

    def graph(
        self,
        proto: onnx.GraphProto,
        opsets: Mapping[str, int],
        outer: set[str],
        weights: Mapping[str, _core.Payload] | None = None,
    ) -> Body:
        """A graph, which may read the names in `outer`."""
        if proto.sparse_initializer:
            self.unsupported.add("sparse initializers")
        constants = {
            t.name: self._initializer(t, (weights or {}).get(t.name)) for t in proto.initializer
        }
        inputs, outputs = [v.name for v in proto.input], [v.name for v in proto.output]
        visible = {*outer, *inputs, *constants, *(t.values.name for t in proto.sparse_initializer)}
        nodes = self._nodes(proto.node, outputs, opsets, visible, constants)
        return Body(inputs, outputs, constants, nodes, [value.type for value in proto.output])

    def function(
        self,
        proto: onnx.FunctionProto,
        given: Mapping[str, AttributeProto],
        opsets: Mapping[str, int],
    ) -> Body:
        """A function's body, for these attributes."""
        given = {attribute.name: attribute for attribute in proto.attribute_proto} | dict(given)
        key = (
            proto.SerializeToString(),
            *(given[name].SerializeToString() for name in sorted(given)),
        )
        if key not in self._expansions:
            protos = [_bound(node, given) for node in proto.node]
            opsets = {**opsets, **_opsets(proto.opset_import)}
            nodes = self._nodes(protos, (), opsets, set(proto.input), {})
            self._expansions[key] = Body(list(proto.input), list(proto.output), {}, nodes)
        return self._expansions[key]

    def typed_function(self, node: Node, types: list[onnx.TypeProto]) -> Body:
        """The body of a standard op whose definition depends on its inputs' types."""
        assert node.schema is not None
        encoded = node.schema.get_context_dependent_function(  # type: ignore[attr-defined]
            node.proto.SerializeToString(), [kind.SerializeToString() for kind in types]
        )
        if not encoded:
            raise NotImplementedError("ONNX gives no definition for these inputs and attributes")
        function = onnx.FunctionProto.FromString(encoded)
        if types[0].tensor_type.elem_type == onnx.TensorProto.DOUBLE:
            _widen(function.node)
        parser = Parser(self.functions, _expansions=self._expansions)  # threads share this one
        attributes = _Definition(node.schema).defaults | _attributes(node.proto)
        body = parser.function(function, attributes, node.opsets)
        parser.raise_if_unsupported()
        return body


def _has_changed(node: onnx.NodeProto, opset: int) -> bool:
    if opset >= OLDEST_OPSET or not defs.has(node.op_type, OLDEST_OPSET):
        return False
    return defs.get_schema(node.op_type, OLDEST_OPSET).since_version > opset


def parse(source: Source) -> tuple[Body, Parser]:
    """The main graph, and the parser, which expands the remaining functions later."""
    model, opsets = source.model, _opsets(source.model.opset_import)
    parser = Parser({(_domain(f.domain), f.name, f.overload): f for f in model.functions})
    opset, newest = opsets.get("", OLDEST_OPSET), defs.onnx_opset_version()
    # ONNX's own tools label a model with an older opset if none of its ops has changed since.
    if opset > newest or any(_has_changed(node, opset) for node in model.graph.node):
        raise NotImplementedError(f"opset {opset} is not supported; {OLDEST_OPSET} to {newest} are")
    try:
        for value in [*model.graph.input, *model.graph.output]:
            item = item_type(value)
            kind, code = item.WhichOneof("value"), item.tensor_type.elem_type
            if kind not in ("tensor_type", None):
                nested = "nested " * (kind == "sequence_type")
                parser.unsupported.add(f"{nested}{kind.removesuffix('_type')} values")
            elif code and not is_supported(code):
                parser.unsupported.add(type_name(code))
        body = parser.graph(model.graph, opsets, set(), source.weights)
    except ValueError as error:
        raise ValueError(f"the ONNX model is damaged: {error}") from None
    parser.raise_if_unsupported()
    check_size(body.size)
    return body, parser
