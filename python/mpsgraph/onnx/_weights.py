"""Tells a model's weights from its other constants."""

from __future__ import annotations

from collections.abc import Iterator

from ._model import Body, Node

_REST = slice(1, None)
# The inputs of each op that are settings, statistics or tables, which training must not move.
_SETTINGS = {
    "BatchNormalization": slice(3, None),
    "NonMaxSuppression": slice(2, None),
    "Range": slice(None),
    "RotaryEmbedding": _REST,
    "com.microsoft.GroupQueryAttention": slice(7, 9),
    "com.microsoft.RotaryEmbedding": _REST,
    **dict.fromkeys(["Clip", "Dropout", "OneHot", "Pad", "Pow", "Resize", "Upsample"], _REST),
    **dict.fromkeys(["DequantizeLinear", "QuantizeLinear"], _REST),
}
_PASS_ON = ("Cast", "Concat", "Identity")


def _backwards(body: Body) -> Iterator[Node]:
    for node in reversed(body.nodes):
        yield node
        for inner in node.attrs.values():
            if isinstance(inner, Body):
                yield from _backwards(inner)


def weight_names(body: Body) -> list[str]:
    """The float initializers, but for scalars, where exporters keep the likes of an epsilon."""
    settings: set[str] = set()
    for node in _backwards(body):
        if node.op in _SETTINGS:
            settings.update(node.proto.input[_SETTINGS[node.op]])
        elif node.op in _PASS_ON and node.proto.output[0] in settings:
            settings.update(node.proto.input)
    return [
        name
        for name, tensor in body.constants.items()
        if tensor.dtype.kind == "f" and tensor.ndim > 0 and name not in settings
    ]
