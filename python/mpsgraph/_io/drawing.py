"""Draws a graph as SVG, with a layout of our own so that it needs no Graphviz, or as DOT."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import dataclass, field

from .. import _core
from .._graph.record import OUTPUT_STRIDE

MAX_NODES = 300
_MAX_LABEL = 44
# In pixels. The text is monospaced, so its length gives its width.
_CHARACTER, _LINE, _PADDING, _GAP, _BOX_HEIGHT, _ROW = 7.3, 14, 8, 14, 38, 68
_FILLS = {
    "placeholder": "#d6e8fb",
    "parameter": "#d6e8fb",
    "constant": "#ececec",
    "variable": "#fdebc8",
    "assign": "#fdebc8",
}
_RESULT_FILL, _OP_FILL = "#d9f2dc", "#ffffff"


@dataclass
class _Box:
    """A node. One with no lines is a place for an edge to pass through a row."""

    lines: tuple[str, ...]
    inputs: list[int]
    fill: str = _OP_FILL
    row: int = 0
    x: float = 0
    above: list[_Box] = field(default_factory=list, repr=False)

    @property
    def width(self) -> float:
        return max(map(len, self.lines)) * _CHARACTER + 2 * _PADDING if self.lines else 0


def printable(text: str) -> str:
    """The text, with escapes for what a terminal would obey or XML would reject."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def describe_type(dtype: object, shape: Iterable[int] | None) -> str:
    """Such as "float32[?, 3]"."""
    extents = ["..."] if shape is None else [str(n) if n >= 0 else "?" for n in shape]
    return f"{getattr(dtype, 'name', dtype)}[{', '.join(extents)}]"


def _shortened(text: str) -> str:
    text = printable(text[: _MAX_LABEL + 1])
    return text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 3] + "..."


def _boxes(graph: _core.Graph, limit: int) -> list[_Box]:
    """The first nodes. Each comes after its inputs, so none of these lacks one."""
    results = {value % OUTPUT_STRIDE for value in graph.results}
    boxes = []
    for index in range(min(len(graph), limit)):
        node = graph.node(index)
        name = node.origin[1]
        types = ", ".join(describe_type(*output) for output in node.outputs[:_MAX_LABEL])
        lines = _shortened(f"{node.op} {name}" if name else node.op), _shortened(types)
        values = [*node.inputs, *(value for _, _, value in node.sizes)]
        inputs = list(dict.fromkeys(value % OUTPUT_STRIDE for value in values))
        fill = _RESULT_FILL if index in results else _FILLS.get(node.op, _OP_FILL)
        boxes.append(_Box(lines, inputs, fill))
    return boxes


def _caption(graph: _core.Graph, limit: int) -> str:
    if len(graph) > limit:
        return f"The first {limit:,} of {len(graph):,} nodes"
    return "" if len(graph) else "An empty graph"


def to_dot(graph: _core.Graph, limit: int) -> str:
    """The first `limit` nodes, in Graphviz's language."""

    def quoted(*lines: str) -> str:
        escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
        return '"' + "\\n".join(escaped).replace("&", "&amp;") + '"'

    lines = ["digraph mpsgraph {", f"  label={quoted(_caption(graph, limit))};"]
    lines.append('  node [shape=box, style="rounded,filled", fontname=monospace];')
    for index, box in enumerate(_boxes(graph, limit)):
        lines.append(f'  n{index} [label={quoted(*box.lines)}, fillcolor="{box.fill}"];')
        lines += [f"  n{source} -> n{index};" for source in box.inputs]
    return "\n".join([*lines, "}"])


def _rows(boxes: list[_Box]) -> list[list[_Box]]:
    """Puts each node below its inputs, and joins them through the rows in between."""
    for box in boxes:
        box.row = max((boxes[source].row + 1 for source in box.inputs), default=0)
    first_use: dict[int, int] = {}
    for index, box in reversed(list(enumerate(boxes))):
        box.row = first_use.get(index, box.row + 1) - 1  # weights sink to their layers
        for source in box.inputs:
            first_use[source] = min(first_use.get(source, box.row), box.row)
    rows: list[list[_Box]] = [[] for _ in range(max((b.row + 1 for b in boxes), default=0))]
    lanes = [[box] for box in boxes]  # all the edges from one node share a lane
    for box in boxes:
        rows[box.row].append(box)
        for lane in (lanes[source] for source in box.inputs):
            for row in range(lane[-1].row + 1, box.row):
                lane.append(_Box((), [], row=row, above=[lane[-1]]))
                rows[row].append(lane[-1])
            box.above.append(lane[box.row - 1 - lane[0].row])
    return rows


def _spread(row: list[_Box]) -> None:
    """Moves overlapping boxes apart, as little as it can: crowds merge and are centred."""
    row.sort(key=lambda box: box.x)
    offsets, end = [], 0.0
    for box in row:
        offsets.append(end + box.width / 2)
        end += box.width + _GAP
    crowds: list[tuple[float, int]] = []  # the sum of the shifts wanted, and how many want them
    for box, offset in zip(row, offsets, strict=True):
        total, count = box.x - offset, 1
        while crowds and crowds[-1][0] / crowds[-1][1] > total / count:
            others, many = crowds.pop()
            total, count = total + others, count + many
        crowds.append((total, count))
    shifts = (total / count for total, count in crowds for _ in range(count))
    for box, offset, shift in zip(row, offsets, shifts, strict=True):
        box.x = offset + shift


def _place(rows: list[list[_Box]]) -> None:
    """Puts each box under its inputs, and each box without inputs beside its first user's."""
    for row, below in zip(rows, [*rows[1:], []], strict=False):
        for box in row:
            if box.above:
                followed = [source for source in box.above if source.above] or box.above
                box.x = sum(source.x for source in followed) / len(followed)
        for box in reversed(below):
            beside = next((source.x for source in box.above if source.above), 0)
            for source in box.above:
                if not source.above:
                    source.x = beside
        _spread(row)
        middle = (row[0].x + row[-1].x) / 2
        for box in row:
            box.x -= middle / 4  # or a long chain with weights on one side would drift off


def _edges(box: _Box) -> Iterable[str]:
    top = box.row * _ROW
    start, middle = top - _ROW + _BOX_HEIGHT, top - (_ROW - _BOX_HEIGHT) / 2
    for index, source in enumerate(sorted(box.above, key=lambda source: source.x)):
        x = box.x + box.width * ((index + 1) / (len(box.above) + 1) - 0.5)
        curve = f"M{source.x:.0f} {start}C{source.x:.0f} {middle:.0f} {x:.0f} {middle - 4:.0f}"
        end = f"{top - 4}v4m-3-5l3 5l3-5" if box.lines else f"{top}v{_BOX_HEIGHT}"
        yield f"{curve} {x:.0f} {end}"


def _node(box: _Box) -> str:
    top = box.row * _ROW
    title, types = map(html.escape, box.lines)
    return (
        f'<rect x="{box.x - box.width / 2:.0f}" y="{top}" width="{box.width:.0f}" '
        f'height="{_BOX_HEIGHT}" rx="5" fill="{box.fill}" stroke="#555"/>'
        f'<text x="{box.x:.0f}" y="{top + _LINE + 2}" font-weight="bold">{title}</text>'
        f'<text x="{box.x:.0f}" y="{top + 2 * _LINE + 2}" fill="#555">{types}</text>'
    )


def to_svg(graph: _core.Graph, limit: int = MAX_NODES) -> str:
    """The first `limit` nodes, as a picture that flows downwards."""
    boxes, caption = _boxes(graph, limit), _caption(graph, limit)
    rows = _rows(boxes)
    _place(rows)
    everything = [box for row in rows for box in row]
    left = min((box.x - box.width / 2 for box in everything), default=0) - _GAP
    right = max((box.x + box.width / 2 for box in everything), default=0) + _GAP
    top = -_GAP - (2 * _LINE if caption else 0)
    width = round(max(right - left, len(caption) * _CHARACTER + 2 * _GAP))
    height = max(len(rows) * _ROW - _ROW + _BOX_HEIGHT, 0) + _GAP - top
    edges = "".join(edge for box in everything for edge in _edges(box))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="{left:.0f} {top} {width} {height}" font-family="monospace" font-size="12">',
        f'<rect x="{left:.0f}" y="{top}" width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="{left + _GAP:.0f}" y="{-_LINE}">{caption}</text>',
        f'<path d="{edges}" fill="none" stroke="#777"/>',
        '<g text-anchor="middle">',
    ]
    svg = "\n".join([*parts, *map(_node, boxes), "</g></svg>"])
    return svg.encode("ascii", "xmlcharrefreplace").decode()
