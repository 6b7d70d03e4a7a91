"""Pickles one of everything that pickles, as the installed release does.

Usage: python tests/formats/freeze_pickles.py FILE. tests/io/test_formats.py opens these files.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnx.parser

import mpsgraph as mg
import mpsgraph.onnx

values = np.arange(6, dtype=np.float32).reshape(2, 3)
g = mg.Graph()
x = g.placeholder((-1, 3), name="x")
executable = g.compile([x], {"y": x * g.variable(values[1], name="w")}, device="cpu")
model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    double_it (float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }
""")
spatial = mg.SpatialTensor((1, 1, 2, 1, 3), device="cpu")
spatial.upload(values.reshape(1, 1, 2, 1, 3))
classes = [name for name in dir(mg) if name[0].isupper() and not name.endswith("Warning")]
functions = ["jit", "load", "result_type", "devices", "dropout", "hanning", "softmax"]
things = {
    "executable": executable,
    "data": mg.TensorData(values, device="cpu"),
    "spatial": spatial,
    "descriptor": spatial.to_descriptor(),
    "session": mpsgraph.onnx.load(model, device="cpu"),
    "jitted": mg.jit(np.square, device="cpu"),
    "kernel": mg.Kernel("negate", ["a"], ["b"], cpu=np.negative),
    "profile": executable.profile(values),
    "cache_info": executable.cache_info(),
    "values": [
        *(mg.Device("cpu"), mg.float16, mg.Shape((2, -1)), mg.TensorSpec((2,), mg.int8)),
        *(mg.Options(fast_math=True), mg.BHWDC(1, 2, 3, 4, 5)),
    ],
    "names": {name: getattr(mg, name) for name in (*classes, *functions)},
}
Path(sys.argv[1]).write_bytes(pickle.dumps(things))
