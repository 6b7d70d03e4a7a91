"""NCHW, NHWC and NC4HW4. layouts.json holds buffers that MNN packed."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

CASES = json.loads((Path(__file__).parent / "layouts.json").read_text())["cases"]
X = np.arange(1, 61, dtype=np.float32).reshape(2, 5, 2, 3)


def packed_bytes(x):
    padded = np.pad(x.reshape(*x.shape[:2], -1), [(0, 0), (0, -x.shape[1] % 4), (0, 0)])
    return padded.reshape(len(x), -1, 4, padded.shape[2]).transpose(1, 0, 3, 2).tobytes()


def packed(x, device):
    return mg.TensorData(x, layout="NC4HW4", device=device)


def doubler(device):
    g = mg.Graph()
    x = g.placeholder(None)
    return g.compile([x], x * 2, device=device)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['shape_nchw']}{case['dtype']}")
def test_packed_bytes_are_mnns(case, device):
    shape, expected = tuple(case["shape_nchw"]), bytes.fromhex(case["nc4hw4_hex"])
    x = np.arange(1, np.prod(shape) + 1).astype(case["dtype"]).reshape(shape)
    data = mg.TensorData(x, device=device).to(layout="NC4HW4")
    assert (data.shape, data.layout, data.nbytes) == (shape, "NC4HW4", len(expected))
    assert bytes(data.buffer) == expected == packed_bytes(x)
    raw = mg.TensorData(expected, shape=shape, dtype=x.dtype, layout="NC4HW4", device=device)
    assert_array_equal(np.asarray(raw), x, strict=True)
    if "nhwc" in case:
        last = data.to(layout="NHWC")
        assert np.asarray(last).ravel().tolist() == case["nhwc"]
        assert bytes(last.to(layout="NC4HW4").buffer) == expected


@pytest.mark.parametrize("dtype", ["bool", "int64", "uint16", "bfloat16", "complex64"])
def test_every_kind_of_element_packs(dtype, device):
    x = (X % 7).astype(mg.DType(dtype).dtype)
    data = packed(x, device)
    assert bytes(data.buffer) == packed_bytes(x)
    assert np.asarray(data).tobytes() == x.tobytes()


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "NC4HW4"])
def test_layout_survives_copies(layout, device):
    data = mg.TensorData(X, device=device).to(layout=layout)
    assert data.to(layout=layout) is data
    copies = [data.copy(), data.to("cpu"), mg.TensorData(data), pickle.loads(pickle.dumps(data))]
    blank = mg.TensorData.empty(data.shape, device=device, layout=layout)
    for copy in [data, *copies, blank.copy_from(mg.TensorData(X))]:
        assert copy.layout == layout
        assert (copy.batch, copy.channels, copy.height, copy.width) == X.shape
        assert_array_equal(copy, X.transpose(0, 2, 3, 1) if layout == "NHWC" else X)
        assert_array_equal(copy.to(layout="NCHW"), X)
    assert_array_equal(data.copy_to(mg.TensorData.empty(X.shape, device=device)), X)


def test_spare_lanes_stay_zero(device):
    data = mg.TensorData.empty(X.shape, device=device, layout="NC4HW4")
    assert bytes(data.fill(7).buffer) == packed_bytes(np.full_like(X, 7))
    assert bytes(data.copy_from(X[::-1]).buffer) == packed_bytes(X[::-1])
    assert doubler(device)(X, out=data) is data
    assert bytes(data.buffer) == packed_bytes(X * 2)

    dirty = np.ones(data.nbytes // 4, np.float32).tobytes()
    cleaned = mg.TensorData(dirty, shape=X.shape, dtype="float32", layout="NC4HW4", device=device)
    assert bytes(cleaned.buffer) == packed_bytes(np.ones_like(X))


@pytest.mark.parametrize("home", ["cpu", None])
def test_packed_data_is_a_feed_and_an_out_without_the_host_waiting(home, device):
    exe, data, gate = doubler(device), packed(X, home or device), mg.Event(device)
    assert_array_equal(exe(data), X * 2)
    futures = [exe.run_async(data, out=data, wait_for=(gate, 1)) for _ in range(3)]
    assert not futures[0].done()
    gate.signal(1)
    assert bytes(data.buffer) == packed_bytes(X * 8)
    assert futures[-1].result() is data
    assert_array_equal(exe(packed(X.astype(np.float16), device)), X * 2)


def test_a_conversion_does_not_wait_behind_other_work(device):
    gate = mg.Event(device)
    held = doubler(device).run_async(X, wait_for=(gate, 1))
    assert_array_equal(packed(X, device).to(layout="NHWC"), X.transpose(0, 2, 3, 1))
    gate.signal(1)
    held.result()


def test_packed_data_borrows_a_buffer_and_refuses_the_buffer_protocol(device):
    buffer = mg.Buffer(len(packed_bytes(X)), device)
    data = mg.TensorData(buffer, shape=X.shape, dtype="float32", layout="NC4HW4", copy=False)
    data.copy_from(X)
    assert bytes(buffer) == packed_bytes(X)
    with pytest.raises(BufferError, match="packed"):
        memoryview(data)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(data, copy=False)
    assert_array_equal(np.from_dlpack(data, device="cpu"), X)


@pytest.mark.parametrize("shape", [(0, 5, 2, 2), (2, 0, 3), (2, 5, 0)])
def test_empty_data_converts(shape, device):
    data = packed(np.zeros(shape, np.float32), device)
    assert data.nbytes == 0
    assert np.asarray(data).shape == shape
    assert data.to(layout="NHWC").shape == (shape[0], *shape[2:], shape[1])


def test_mistakes_raise_and_touch_nothing(device):
    data, raw = packed(X, device), packed_bytes(X)
    frozen = mg.TensorData(raw, shape=X.shape, dtype="float32", layout="NC4HW4")
    for message, mistake in [
        ("no layout", lambda: data.to(layout="NCWH")),
        ("channel axis", lambda: packed(np.ones(4, np.float32), device)),
        ("channel axis", lambda: mg.TensorData(np.ones(4), layout="NHWC")),
        ("copy=False", lambda: mg.TensorData(X, layout="NC4HW4", copy=False)),
        ("384 bytes", lambda: mg.TensorData(raw[4:], shape=X.shape, dtype="f", layout="NC4HW4")),
        ("cannot copy", lambda: data.copy_from(X[:1])),
        ("out 0", lambda: doubler(device)(X[:1], out=data)),
        ("read-only", lambda: frozen.fill(0)),
        ("read-only", lambda: doubler(device)(X, out=frozen)),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    assert bytes(data.buffer) == raw == packed_bytes(X)
