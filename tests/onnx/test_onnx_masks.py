"""`x[mask] = f(y[mask])` as PyTorch exports it, against ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import mpsgraph.onnx
from compare import assert_matches

MODEL = """
    <ir_version: 8, opset_import: ["": 17]>
    masked (float[N, 3] x, bool[M] mask, int64[N, 1] at) => (float[N, 3] y)
    <int64[1] first = {0}, int64[1] last = {1}, int64 zero = {0}, int64 one = {1},
     float[3] row = {1, 2, 3}> {
        found = NonZero(mask)
        listed = Transpose<perm=[1, 0]>(found)
        rows = GatherND(x, listed)
        %s
        y = ScatterND(x, listed, new)
    }
"""
BY_ROWS = {
    "elementwise": "a = Sqrt(rows) new = Mul(a, row)",
    "along a row": "a = Softmax(rows) b = CumSum(a, one) c = ReduceSum(b, last) new = Div(b, c)",
    "indexed": "i = GatherND(at, listed) a = GatherElements<axis=1>(rows, i) new = Add(rows, a)",
    "counted": "s = Shape(rows) new = Expand(row, s)",
}
ACROSS_ROWS = {
    "scanned": "new = CumSum(rows, zero)",
    "reduced": "a = ReduceSum(rows, first) new = Sub(rows, a)",
    "scaled by the count": "s = Shape<end=1>(rows) n = Cast<to=1>(s) new = Mul(rows, n)",
    "numbered": "s = Shape(rows) n = Gather(s, zero) r = Range(zero, n, one) "
    "c = Unsqueeze(r, last) f = Cast<to=1>(c) new = Add(rows, f)",
    "placed": "f = Cast<to=1>(listed) new = Add(rows, f)",
}


@pytest.mark.parametrize("name", [*BY_ROWS, *ACROSS_ROWS])
def test_selected_rows_take_a_cut_only_if_they_depend_on_each_other(name, device):
    model = onnx.parser.parse_model(MODEL % (BY_ROWS | ACROSS_ROWS)[name])
    ours = mpsgraph.onnx.load(model, device)
    theirs = onnxruntime.InferenceSession(model.SerializeToString())

    def compare(*flags):
        mask = np.array(flags, bool)
        chosen = np.resize(mask, 4)[:, None]
        # The other rows have values and indices that would do harm.
        x = np.where(chosen, np.arange(12).reshape(4, 3), [-1, np.nan, np.inf]).astype(np.float32)
        feeds = {"x": x, "mask": mask, "at": np.where(chosen, -1, 99)}
        assert_matches(ours.run(None, feeds)[0], theirs.run(None, feeds)[0], 1e-6, 1e-6)

    compare(0, 1, 0, 1)
    compare(1, 1, 1, 1)
    assert (ours.cache_info().compiles == 1) == (name in BY_ROWS)
    if name == "elementwise":
        compare(0, 0, 0, 0)
        compare(0, 1, 1)  # ONNX allows a mask that is shorter than the rows
