"""A file of every format version still opens, and still computes what it did."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import mpsgraph as mg
from compare import assert_matches
from mpsgraph._io import files, saving

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.mark.parametrize("version", range(1, saving.FORMAT_VERSION + 1))
def test_a_released_file_opens_whole(device, version):
    exe = mg.load(FORMATS / f"format-{version}.safetensors", device)
    with files.reading(FORMATS / f"format-{version}.results.safetensors") as reader:
        expected = {name: tensor.whole() for name, tensor in reader.tensors.items()}
    results = exe([[1, 2], [3, 4], [5, 6]])
    assert np.asarray(results.pop("flat")).tolist() == [1, 4, 3, 8, 5, 12]
    assert float(results.pop("draws")) == pytest.approx(0.5, abs=0.05)
    assert exe.variables["w"].value.tolist() == [-1.25, -1]
    assert exe.variables["v"].value == pytest.approx(0.5)
    assert results.keys() == expected.keys()
    for name, result in results.items():
        assert_matches(result, expected[name], 2e-3, 2e-3)


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.pickle")), ids=lambda path: path.stem)
def test_what_a_release_pickled_opens(path):
    old = pickle.loads(path.read_bytes())
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert old["executable"](values)["y"].tolist() == (values * values[1]).tolist()
    assert old["data"].tolist() == values.tolist()
    assert old["spatial"].download().ravel().tolist() == values.ravel().tolist()
    assert old["descriptor"] == old["spatial"].to_descriptor()
    assert old["session"].run(None, {"x": values})[0].tolist() == (2 * values).tolist()
    assert old["jitted"](values).tolist() == (values**2).tolist()
    assert old["kernel"](values, device="cpu").tolist() == (-values).tolist()
    assert old["profile"].run_seconds > 0 and old["cache_info"].compiles == 1
    assert old["values"] == [
        *(mg.Device("cpu"), mg.float16, mg.Shape((2, -1)), mg.TensorSpec((2,), mg.int8)),
        *(mg.Options(fast_math=True), mg.BHWDC(1, 2, 3, 4, 5)),
    ]
    assert old["names"] == {name: getattr(mg, name) for name in old["names"]}
