"""docs/selectors.md, and the families of MPSGraph ops that the backend is said to call."""

import functools
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg
from compare import assert_matches, listed, run
from mpsgraph._check.cases import sample

ROOT = Path(__file__).parents[2]


def rows(status):
    """(family, selector, detail) for each row of the page with that status."""
    sections = (ROOT / "docs" / "selectors.md").read_text().split("\n## ")[1:]
    return [
        (section.split()[0], selector, detail)
        for section in sections
        for selector, detail in re.findall(rf"\| `(.+?)` \| {status} \| (.+?) \|", section)
    ]


def test_the_page_is_up_to_date():
    subprocess.run([sys.executable, ROOT / "scripts" / "selectors", "--check"], check=True)


def test_every_selector_is_accounted_for():
    assert len({selector for _, selector, _ in rows("[A-Za-z ]+")}) == 378


def test_offered_functions_exist():
    for _, _, function in rows("Offered"):
        assert callable(functools.reduce(getattr, function.strip("`").split(".")[1:], mg)), function


def sgd_step(x):
    w = x.graph.variable(sample((4, 6), seed=1))
    return w.read(after=mg.optim.SGD(0.1).minimize((w * x).sum(), [w]))


def seeded_noise(x):
    """True on every device, though their draws differ."""
    return abs((mg.random.uniform(size=(4096,), graph=x.graph) + 0 * x.sum()).mean() - 0.5) < 0.05


def image(x):
    return x.reshape(1, 2, 3, 4)


def indices(x):
    return (x > 0).astype("int32")


# Each is a function of one (4, 6) tensor.
TOUR = {
    "Activation": lambda x: mg.softmax(x, axis=-1),
    "Arithmetic": lambda x: x * x + 1,
    "ControlFlow": lambda x: mg.cond(x.sum() > 0, mg.sin, mg.cos, x),
    "Convolution": lambda x: mg.conv2d(image(x), sample((3, 2, 2, 3))),
    "ConvolutionTranspose": lambda x: mg.conv_transpose2d(image(x), sample((2, 3, 2, 3))),
    "Cumulative": lambda x: mg.cumsum(x, axis=1),
    "DepthwiseConvolution": lambda x: mg.conv2d(image(x), sample((2, 1, 2, 3)), groups=2),
    "FourierTransform": lambda x: mg.fft.fft(x),
    "Gather": lambda x: mg.take(x, indices(x), axis=1),
    "ImToCol": lambda x: mg.unfold(image(x), (2, 3)),
    "LinearAlgebra": lambda x: mg.tril(x),
    "Loss": lambda x: mg.cross_entropy(x, mg.softmax(x * x, axis=1)),
    "MatrixInverse": lambda x: mg.linalg.inv(x[:, :4] + 9 * np.eye(4)),
    "MatrixMultiplication": lambda x: x @ x.T,
    "Memory": lambda x: x + sample((6,)),
    "NonZero": lambda x: mg.nonzero(x > 0, size=20),
    "Normalization": lambda x: mg.layer_norm(x, (6,)),
    "OneHot": lambda x: mg.one_hot(indices(x), 3),
    "Optimizer": sgd_step,
    "Pooling": lambda x: mg.max_pool2d(image(x), 2),
    "Quantization": lambda x: mg.dequantize(indices(x).astype("int8"), 0.5, 3),
    "RNN": lambda x: mg.gru(x.reshape(4, 2, 3), [(sample((6, 3)), sample((6, 2)))]),
    "Random": seeded_noise,
    "Reduction": lambda x: x.max(axis=0),
    "Resize": lambda x: mg.interpolate(image(x), (5, 7), mode="bilinear"),
    "SampleGrid": lambda x: mg.grid_sample(image(x), sample((1, 2, 3, 2), low=-1, high=1)),
    "ScatterND": lambda x: mg.scatter(x, indices(x), x, axis=1, combine="add"),
    "Sort": lambda x: mg.sort(x),
    "Sparse": lambda x: mg.sparse_matmul(x[0, :4], [2, 0, 2, 1], [3, 1, 3, 0], x, 3),
    "Stencil": lambda x: mg.stencil(x.reshape(2, 2, 2, 3), sample((3, 3, 3, 3))),
    "TensorShape": lambda x: x.T,
    "TopK": lambda x: mg.top_k(x, 2),
}


def test_the_tour_covers_every_family_that_is_called():
    assert set(TOUR) == {family for family, _, _ in rows("Called")}
    assert len(TOUR) >= 32


@pytest.mark.skipif("STANDIN_LIBRARY" not in os.environ, reason="runs under tests/apple/run")
@pytest.mark.parametrize("family", TOUR)
def test_a_family_is_called(family, tmp_path):
    from standin import control

    x = sample((4, 6))
    with control.counting() as sent:
        results = run(TOUR[family], x, device="metal")
        if family == "MatrixInverse":  # which only a package holds
            feed = mg.Graph().placeholder(x.shape)
            feed.graph.compile([feed], TOUR[family](feed), device="metal").export(tmp_path / "inv")
    assert any(sent[selector] for name, selector, _ in rows("Called") if name == family)
    expected = run(TOUR[family], x, device="cpu")
    for result, wanted in zip(listed(results), listed(expected), strict=True):
        assert_matches(result, wanted, rtol=1e-5, atol=1e-5)


def places(x):
    return mg.flatnonzero(x > 0, size=20)


def assigned(x):
    return x.at[x > 1e9].set(mg.zeros(0)) + x.at[abs(x) == abs(x).max()].set([7.0])


@pytest.mark.skipif("STANDIN_LIBRARY" not in os.environ, reason="runs under tests/apple/run")
@pytest.mark.parametrize(
    ("function", "is_called"),
    [
        (lambda x: mg.cond(x.sum() > 0, places, lambda y: places(-y), x), True),
        (assigned, False),
        (lambda x: mg.unique(indices(x), size=3), False),
        (lambda x: mg.extract(x > 0, x, size=20), False),
    ],
)
def test_only_an_explicit_nonzero_is_mpsgraphs_b118(function, is_called):
    from standin import control

    x = sample((4, 6))
    with control.counting() as sent:
        result = run(function, x, device="metal")
    assert bool(sent["nonZeroIndicesOfTensor:name:"]) == is_called
    assert_matches(result, run(function, x, device="cpu"))


def untried_selectors():
    """Those that we send and nobody is known to have run."""
    page = (ROOT / "docs" / "selectors.md").read_text()
    return set(re.findall(r"\| `(\S+)` \| Called \| .+ \| Nobody known \|", page))


# The functions of csrc/metal/ that only rare ops reach.
RARE = ["translate_sparse_matmul", "translate_stencil", "simple_rnn"]


def test_only_rare_ops_rest_on_a_selector_that_nobody_has_run():
    sent_by = runpy.run_path(str(ROOT / "scripts" / "selectors"))["selectors_sent"]
    rare = re.compile(rf"^\S+ ({'|'.join(RARE)})\(.*?^}}", re.DOTALL | re.MULTILINE)
    source = "".join(path.read_text() for path in (ROOT / "csrc" / "metal").rglob("*.mm"))
    assert sorted(rare.findall(source)) == sorted(RARE)
    assert untried_selectors() and not untried_selectors() & sent_by(rare.sub("", source))


@pytest.mark.skipif("STANDIN_LIBRARY" not in os.environ, reason="runs under tests/apple/run")
def test_common_relatives_of_the_rare_ops_do_not_reach_them():
    from standin import control

    def relatives(x):
        return [
            *(mg.convolve(x.ravel(), x[:, :, :4].ravel()), mg.correlate(x.ravel(), x[0, 0])),
            *(mg.stencil(x, sample((7, 7))), mg.stencil(x, sample((4, 4, 4))), x @ x.mT),
            mg.gru(x, [(sample((6, 8)), sample((6, 2)))])[0],
            mg.lstm(x, [(sample((8, 8)), sample((8, 2)))])[0],
        ]

    with control.counting() as sent:
        run(relatives, sample((4, 8, 8)), device="metal")
    assert sent["compiles"] and not untried_selectors() & set(sent)
