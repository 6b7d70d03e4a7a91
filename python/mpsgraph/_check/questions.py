"""What no public report says about MPSGraph (docs/apple-behaviour.md, section 7)."""

from __future__ import annotations

from typing import NamedTuple


class Question(NamedTuple):
    """The patterns of the checks that bear on it, and what they leave open."""

    topic: str
    patterns: tuple[str, ...]
    unreached: str = ""


PREFACE = (
    "These go through mpsgraph, which guards against what it fears. A pass shows that the guard\n"
    "and MPSGraph together are right, not what MPSGraph would do alone."
)
QUESTIONS = (
    Question("Types of each op", ("op/*",), "a type that mpsgraph converts never reaches MPSGraph"),
    Question("Complex support", ("op/*/complex64",)),
    Question(
        "The gradient of every op",
        ("gradient/*",),
        "mpsgraph has its own rules, so MPSGraph's automatic differentiation is not tried",
    ),
    Question("NaN order in sort", ("question/nan_order/*",)),
    Question("pow with a negative base", ("question/negative_base/*",)),
    Question("Integer division by zero", ("question/division_by_zero/*",)),
    Question("Values of bandPart", ("question/band_part/*", "op/band_part/*")),
    Question("Values of depthToSpace", ("question/depth_to_space/*", "*/pixel_*")),
    Question("Values of resize", ("*/interpolate-*",)),
    Question("Values of FFT", ("op/fft-*",)),
    Question(
        "Variable state in a saved package",
        (),
        "export makes variables constants or inputs, and mpsgraph never loads a package",
    ),
    Question("Loading a damaged package", (), "mpsgraph never loads a package"),
)
