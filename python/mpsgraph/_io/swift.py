"""Writes the Swift class that runs an export. Users' text is escaped, or cut down to a name."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from importlib import resources

from .package import Export, Package, Port

_TEMPLATE = resources.files(__package__).joinpath("wrapper.swift").read_text("ascii")
# The first line of every wrapper, by which an export knows the file for its own.
MARK = _TEMPLATE.partition("\n")[0].encode()

# Swift's element type, and the case of MPSDataType.
_TYPES = {
    "bool": ("Bool", "bool"),
    **{f"int{bits}": (f"Int{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"UInt{bits}", f"uInt{bits}") for bits in (8, 16, 32, 64)},
    "float16": ("Float16", "float16"),
    "bfloat16": ("UInt16", "bFloat16"),
    "float32": ("Float", "float32"),
    "complex64": ("SIMD2<Float>", "complexFloat32"),
}
_KEYWORDS = (
    "as associatedtype await borrowing break case catch class consuming continue default defer "
    "deinit do else enum extension fallthrough false fileprivate for func guard if import in init "
    "inout internal is let nil nonisolated open operator precedencegroup private protocol public "
    "repeat rethrows return self static struct subscript super switch throw throws true try "
    "typealias var where while"
)


def _literal(text: str) -> str:
    escaped = re.sub(r'[^ -~]|["\\]', lambda match: f"\\u{{{ord(match[0]):x}}}", text)
    return f'"{escaped}"'


def _identifiers(names: Iterable[str]) -> list[str]:
    """Distinct, and in lower case at the start, so that none can hide a type."""
    taken, made = set(_KEYWORDS.split()), []
    for position, name in enumerate(names):
        word = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")
        word = word[0].lower() + word[1:] if word[:1].isalpha() else f"value{word}"
        while word in taken:
            word += f"_{position}"
        taken.add(word)
        made.append(word)
    return made


def _class_name(stem: str) -> str:
    words = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", stem))
    return "_" * words[:1].isdigit() + words.removesuffix("Model") + "Model"


def _listed(items: Iterable[str], depth: int) -> str:
    return "\n".join(f"{'    ' * depth}{item}," for item in items)


def _tensor(port: Port) -> str:
    return f"Tensor<{_TYPES[port.dtype][0]}>"


def _layout(port: Port) -> str:
    return f"shape: {port.shape}, type: .{_TYPES[port.dtype][1]}"


def _variant(export: Export, package: Package) -> str:
    ports = package.parameters
    slots = {
        i: at for at, i in enumerate([*export.used_feeds, *range(export.feed_count, len(ports))])
    }
    lists = {
        "inputs": [
            f'Input(placeholder: "input{i}", slot: {slots[i]}, {_layout(ports[i])})'
            for i in package.inputs
        ],
        "outputs": [f"Output({_layout(port)}, bytes: {port.nbytes})" for port in package.outputs],
        "faults": list(map(_literal, package.faults)),
    }
    shapes = [ports[i].shape for i in export.used_feeds]
    fields = [f"file: {_literal(package.file)}", f"shapes: {shapes}"]
    fields += [
        f"{name}: [\n{_listed(items, 4)}\n{'    ' * 3}]" if items else f"{name}: []"
        for name, items in lists.items()
    ]
    return f"Variant(\n{_listed(fields, 3).removesuffix(',')})"


def wrapper(stem: str, export: Export) -> str:
    """The source of a class named after the export's files."""
    first = export.packages[0]
    feeds = [first.parameters[i] for i in export.used_feeds]
    targets = first.outputs[: export.target_count]
    labels, fields = (_identifiers(port.name for port in ports) for ports in (feeds, targets))
    return string.Template(_TEMPLATE).substitute(
        name=_class_name(stem),
        fields="\n".join(
            f"        public let {field}: {_tensor(port)}"
            for field, port in zip(fields, targets, strict=True)
        ),
        parameters=", ".join(f"{labels[i]} _x{i}: {_tensor(p)}" for i, p in enumerate(feeds)),
        uploads=", ".join(f"upload(_x{i})" for i in range(len(feeds))),
        downloads=", ".join(f"{field}: download(results[{i}])" for i, field in enumerate(fields)),
        variants=_listed((_variant(export, package) for package in export.packages), 2),
        variables=_listed(
            (
                f"Variable(bytes: {port.nbytes}, offset: {'nil' if offset is None else offset})"
                for port, offset in zip(export.state, export.offsets, strict=True)
            ),
            2,
        ),
        state_file="nil" if export.state_file is None else _literal(export.state_file),
        output_count=export.target_count,
    )
