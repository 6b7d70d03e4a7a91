"""Pictures of graphs."""

import itertools
from xml.etree import ElementTree

import mpsgraph as mg
from mpsgraph._io.drawing import MAX_NODES, to_dot

SVG = "{http://www.w3.org/2000/svg}"
ODD = '</text><script>"\\N&lt;\n\0é'


def drawn(g):
    root = ElementTree.fromstring(g._repr_svg_())
    boxes = [
        [float(rect.get(key)) for key in ("x", "y", "width", "height")]
        for rect in root.iter(f"{SVG}rect")
    ]
    return root, boxes[0], boxes[1:], [text.text for text in root.iter(f"{SVG}text") if text.text]


def test_boxes_lie_apart_inside_the_picture_and_below_their_inputs(g):
    x = h = g.placeholder((-1, 4), name="x")
    for i in range(6):
        h = h + mg.relu(h @ g.variable(0.0, shape=(4, 4), name="w" * (5 * i + 1))) * x
    _, (left, top, width, height), boxes, texts = drawn(g)
    assert texts[:2] == ["placeholder x", "float32[?, 4]"] and len(boxes) == len(g._nodes)
    for index, (x, y, w, h) in enumerate(boxes):
        assert left < x and x + w < left + width and top < y and y + h < top + height
        assert all(boxes[source][1] + h < y for source in g._nodes.node(index).inputs)
    for a, b in itertools.combinations(sorted(boxes), 2):
        assert a[1] != b[1] or a[0] + a[2] < b[0]


def test_names_stay_text(g):
    g.placeholder(None, name=ODD)
    root, _, _, texts = drawn(g)
    assert texts == ['placeholder </text><script>"\\N&lt;\\n\\x00é', "float32[...]"]
    assert not list(root.iter(f"{SVG}script"))
    assert r'"placeholder </text><script>\"\\N&amp;lt;\\n\\x00é\nfloat32' in to_dot(g._nodes, 1)


def test_a_huge_graph_gives_a_small_picture(g):
    x = g.placeholder((2,), name="x" * 10_000)
    for _ in range(5_000):
        x = mg.sin(x)
    _, (_, _, width, _), boxes, texts = drawn(g)
    assert len(boxes) == MAX_NODES and texts[0] == f"The first {MAX_NODES} of 5,001 nodes"
    assert width < 500


def test_an_empty_graph_says_so(g):
    assert drawn(g)[3] == ["An empty graph"]
