"""Run by scripts/test-install with the interpreter of a clean environment: what the wheel holds."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import mpsgraph as mg

package = Path(mg.__file__).parent
assert package.is_relative_to(sys.prefix), package
files = [str(file).lower() for file in importlib.metadata.files("mpsgraph")]
assert {"mpsgraph/py.typed", "mpsgraph/_core.pyi"} <= set(files)
assert not [file for file in files if "standin" in file or file.startswith("tests")]
names = {Path(file).name for file in files}
assert {"license", "notice"} <= names and "api.json" not in names

if sys.platform == "linux":
    assert "metal" not in [device.kind for device in mg.devices()]
    assert os.access(package / "mpsgraph-nvrtc", os.X_OK)
    assert any("openblas" in file and ".so" in file for file in files)
    assert any("openblas" in file and "licen" in file for file in files)
    assert not list(importlib.metadata.distributions(name="scipy-openblas32"))

g = mg.Graph()
a = np.random.default_rng(0).random((700, 700), np.float32)
x = g.placeholder(a.shape)
np.testing.assert_allclose(g.run({x: a}, x @ x, device="cpu"), a @ a, rtol=1e-4)

command = Path(sys.executable).with_name("mpsgraph")
only = ["--only=mode/*", "--only=op/add/*", "--only=gradient/conv1d*"]
subprocess.run([command, "check", "--device=cpu", *only], check=True, stdout=subprocess.DEVNULL)
print(f"mpsgraph {mg.__version__} installs and runs")
