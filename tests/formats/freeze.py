"""Writes the test file of the current format version, and NumPy's and PyTorch's results for it.

Run it once, when a version is introduced, with tests/ on the import path. The files never change.
"""

import sys
from pathlib import Path

import numpy as np

import mpsgraph as mg
from compare import listed
from mpsgraph._check import cases
from mpsgraph._check.references import expected_results
from mpsgraph._io import saving

MAX_BYTES = 4000


def kinds_of(graph):
    return {(node.op, *node.attrs) for node in map(graph.node, range(len(graph)))}


def covering_cases():
    """Small cases that between them record every op with every set of attributes."""
    cases.load()
    seen = set()
    for case in cases.CASES:
        is_small = sum(array.nbytes for array in case.inputs) <= MAX_BYTES
        if case.name.startswith("kernel"):  # custom kernels cannot be saved
            continue
        if not is_small or any(a.dtype.name.endswith("float16") for a in case.inputs):
            continue
        g = mg.Graph()
        targets = listed(case.ours(*(g.placeholder(a.shape, a.dtype) for a in case.inputs)))
        if kinds := kinds_of(g._nodes) - seen:
            results = expected_results(case)[: len(targets)]
            if sum(result.nbytes for result in results) <= 4 * MAX_BYTES:
                seen |= kinds
                yield case, results


def main():
    path = Path(__file__).with_name(f"format-{saving.FORMAT_VERSION}.safetensors")
    if path.exists():
        sys.exit(f"{path.name} is there already, and must stay as it is")
    g, targets, expected = mg.Graph(seed=0), {}, {}
    for case, results in covering_cases():
        tensors = listed(case.ours(*map(g.variable, case.inputs)))
        for i, (tensor, result) in enumerate(zip(tensors, results, strict=True)):
            targets[f"{case.name}/{i}"] = tensor
            expected[f"{case.name}/{i}"] = np.asarray(result).astype(tensor.dtype.dtype)

    # What the case list lacks: a feed of unknown extent, training steps and a random draw.
    x, w, v = (
        g.placeholder((-1, 2), name="x"),
        g.variable([1.0, 2.0], name="w"),
        g.variable(1.0, name="v"),
    )
    targets["flat"] = (x * w).reshape(x.shape[0] * 2).astype(mg.bfloat16)
    targets["draws"] = mg.random.uniform(size=1000).mean()
    steps = mg.optim.SGD(0.25).minimize((x * w).sum(), [w]) + mg.optim.Adam(0.5).minimize(
        v * v, [v]
    )

    exe = g.compile([x], targets, operations=steps, device="cpu")
    exe.save(path)
    results = mg.Graph()
    for name, array in expected.items():
        results.variable(array, array.dtype, name=name)
    results.save_variables(path.with_suffix(".results.safetensors"))


if __name__ == "__main__":
    main()
