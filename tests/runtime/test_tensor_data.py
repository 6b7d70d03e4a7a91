"""TensorData, Buffer and DLPack."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import mpsgraph as mg

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
DTYPES = [mg.bool, mg.int8, mg.int16, mg.int32, mg.int64, mg.uint8, mg.uint16, mg.uint32]
DTYPES += [mg.uint64, mg.float16, mg.bfloat16, mg.float32, mg.complex64]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
def test_round_trip(shape, dtype, device):
    array = np.resize(A, shape).astype(np.dtype(dtype))
    data = mg.TensorData(array, device=device)
    assert (data.shape, data.dtype, data.device) == (shape, dtype, device)
    assert (data.ndim, data.size, data.nbytes) == (array.ndim, array.size, array.nbytes)
    for twin in (data, data.copy(), data.to("cpu"), pickle.loads(pickle.dumps(data))):
        assert_array_equal(np.asarray(twin), array, strict=True)
    assert bytes(data.buffer) == array.tobytes()


def test_it_borrows_and_keeps_the_source_alive():
    source = A.copy()
    data, watched = mg.TensorData(source, copy=False), weakref.ref(source)
    assert not np.shares_memory(np.asarray(mg.TensorData(source, copy=True)), source)
    data.fill(2)
    assert (source == 2).all()
    view = np.asarray(data)
    del source, data
    gc.collect()
    assert watched() is not None
    del view
    assert watched() is None


@pytest.mark.parametrize("source", [A.T, A.astype(">f4"), [1.0, 2.0], 3.0])
def test_copy_false_raises_rather_than_copy(source, device):
    with pytest.raises(ValueError, match="copy=False"):
        mg.TensorData(source, device=device, copy=False)
    assert_array_equal(mg.TensorData(source, device=device), source)


def test_copy_false_raises_rather_than_convert(device):
    source = A.astype(np.float64)
    with pytest.raises(ValueError, match="copy=False"):
        mg.TensorData(source, dtype=mg.float32, device=device, copy=False)
    assert_array_equal(mg.TensorData(source, dtype=mg.float32, device=device), source)


def test_raw_bytes_are_checked_for_length():
    assert_array_equal(mg.TensorData(A.tobytes(), shape=A.shape, dtype=mg.float32), A)
    for shape in [(23,), (25,)]:
        with pytest.raises(ValueError, match="96"):
            mg.TensorData(A.tobytes(), shape=shape, dtype=mg.float32)
        with pytest.raises(ValueError, match="does not fill"):
            mg.TensorData(A, shape=shape)
    assert mg.TensorData(A, shape=(6, 4), copy=False).shape == (6, 4)


def test_read_only_data_refuses_writes(g):
    data = mg.TensorData(A.tobytes(), shape=A.shape, dtype=mg.float32)
    assert data.readonly
    assert not np.asarray(data).flags.writeable
    writes = [lambda: data.fill(0), lambda: data.copy_from(A), lambda: data.copy().copy_to(data)]
    for write in [*writes, lambda: g.run({}, g.constant(A + 1), out=data)]:
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert_array_equal(data, A)
    assert not data.copy().readonly


def test_copies_both_ways(device):
    data = mg.TensorData.empty(A.shape, mg.float32, device=device)
    for source in (A, np.asfortranarray(A), A[::-1, :, ::-1], A.astype(int), A.tolist()):
        destination = np.zeros((4, 3, 4), np.float32).T[::2]
        data.fill(-1).copy_from(source).copy_to(destination)
        assert_array_equal(destination, source)
    other = mg.TensorData.empty(A.shape, mg.float32, device=device).copy_from(data)
    assert_array_equal(other.copy_from(other), A)
    with pytest.raises(ValueError, match=r"\(3, 4\)"):
        data.copy_from(A[0])
    with pytest.raises(TypeError, match="int32"):
        data.copy_to(np.zeros(A.shape, np.int32))
    with pytest.raises(OverflowError):
        mg.TensorData.empty(2, mg.uint8, device=device).fill(256)


def test_a_copy_may_overlap_its_source():
    source = np.arange(100 * 100, dtype=np.int16).reshape(100, 100)
    expected = source.T.copy()
    mg.TensorData(source).copy_from(source.T)
    assert_array_equal(source, expected)


def test_numbers_and_text(device):
    assert float(mg.TensorData([[2.5]], device=device)) == 2.5
    assert "[1, 2, 3]" in repr(mg.TensorData([1, 2, 3], device=device))
    with pytest.raises(TypeError, match="one element"):
        float(mg.TensorData(A, device=device))


def test_data_reads_as_an_array_does(device):
    loss, data = mg.TensorData(0.25, device=device), mg.TensorData(A, device=device)
    assert (f"{loss:.3f}", f"{loss}", round(loss, 1)) == ("0.250", str(loss), 0.2)
    assert loss == 0.25 and loss != 1 and 0 < loss <= 0.25 and loss >= loss.copy()
    assert_array_equal(data > 2, A > 2, strict=True)
    assert_array_equal(data[1:, ::2], A[1:, ::2], strict=True)
    assert_array_equal(list(data), A)
    assert [loss, data].index(data) == {data: 1}[data] == 1
    with pytest.raises(ValueError, match="read-only"):
        data[0][0] = 1


def test_the_buffer_protocol(device):
    data = mg.TensorData(A, device=device, copy=True)
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(mg.TensorData.empty(2, mg.bfloat16, device=device))
    if device == "cuda":
        with pytest.raises(BufferError, match="cannot address"):
            memoryview(data)
        with pytest.raises(ValueError, match="without a copy"):
            np.asarray(data, copy=False)
        return
    view = memoryview(data)
    assert (view.format, view.shape, view.strides) == ("f", A.shape, A.strides)
    view[1, 2, 3] = -5.0
    assert data.copy_to(np.empty_like(A))[1, 2, 3] == -5
    assert mg.TensorData(np.asarray(data)[1], device=device, copy=False).tolist()[2][3] == -5


def test_buffers_and_their_handles(device):
    buffer = mg.Buffer(A.nbytes, device=device)
    assert bytes(buffer) == bytes(A.nbytes)
    twin = mg.Buffer.from_handle(buffer.handle, buffer.nbytes, device, owner=buffer)
    mg.TensorData(twin, shape=A.shape, dtype=mg.float32, copy=False).copy_from(A)
    assert bytes(buffer) == A.tobytes()
    with pytest.raises(ValueError, match="handle"):
        mg.Buffer.from_handle(0, 4, device)
    with pytest.raises(ValueError, match="-1"):
        mg.Buffer(-1, device=device)


@pytest.mark.parametrize("shape", [(-1,), (2**31,), (2**40, 2**40), (2**70,), (1,) * 17])
def test_shapes_past_the_limits_are_refused(shape):
    with pytest.raises(ValueError, match=r"shape|rank|too large"):
        mg.TensorData.empty(shape)


def test_dlpack_shares_memory_with_numpy_and_pytorch():
    data = mg.TensorData(A, copy=True)
    np.from_dlpack(data)[0, 0, 0] = 7
    torch.from_dlpack(data)[0, 0, 1] = 8
    assert data.tolist()[0][0][:2] == [7, 8]
    assert not np.shares_memory(np.from_dlpack(data, copy=True), np.asarray(data))

    tensor = torch.arange(6, dtype=torch.bfloat16)
    borrowed = mg.TensorData(tensor[2:], copy=False).fill(1)
    assert tensor.tolist() == [0, 1, 1, 1, 1, 1]
    assert torch.from_dlpack(borrowed).dtype == torch.bfloat16


def test_dlpack_keeps_data_read_only():
    data = mg.TensorData(b"1234")
    assert not np.from_dlpack(data).flags.writeable
    assert mg.TensorData(Producer(data)).readonly
    with pytest.raises(BufferError, match="read-only"):
        data.__dlpack__()


class Producer:
    """Offers nothing but DLPack."""

    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__
        self.__dlpack_device__ = source.__dlpack_device__


def test_dlpack_of_device_memory(device, g):  # B104, B106
    x, data = g.placeholder(A.shape), mg.TensorData.empty(A.shape, device=device)
    g.run_async({x: A}, x + 1, out=data, device=device)
    assert data.__dlpack_device__() == ({"cpu": 1, "cuda": 2, "metal": 8}[device], 0)
    assert_array_equal(np.from_dlpack(data, device="cpu"), A + 1)
    twin = mg.TensorData(Producer(data), copy=False)
    assert (twin.device, twin.buffer.handle) == (device, data.buffer.handle)
    g.run({x: Producer(data)}, x * 2, out=Producer(twin), device=device)
    assert_array_equal(data, A * 2 + 2)


def test_dlpack_of_a_view_into_shared_memory(device):  # B104, B107
    if device == "cuda":
        pytest.skip("NumPy cannot view CUDA memory")
    data = mg.TensorData(A, device=device, copy=True)
    view = mg.TensorData(np.asarray(data)[1], copy=False)
    assert view.device == device
    assert view.buffer.handle + view.buffer.offset == data.buffer.handle + A[0].nbytes
    assert_array_equal(mg.TensorData(Producer(view)), A[1])


def test_dlpack_with_pytorch_on_cuda(device, g):
    if device != "cuda" or not torch.cuda.is_available():
        pytest.skip("needs CUDA, and a PyTorch built for it")
    x, tensor = g.placeholder((4, 3, 2)), torch.from_numpy(A).cuda()
    out = torch.zeros((4, 3, 4), device="cuda")
    result = g.run({x: tensor.permute(2, 1, 0)}, x + 1, device=device)
    g.run({x: result}, x * 2, out=out[..., ::2], device=device)
    assert torch.from_dlpack(result).data_ptr() == result.buffer.handle
    assert_array_equal(out[..., ::2].cpu(), A.T * 2 + 2)
    assert not out[..., 1::2].any()


def test_bool_data_fills_with_0_and_1(device):
    data = mg.TensorData.empty((2,), mg.bool, device=device)
    assert [np.asarray(data.fill(value)).tolist() for value in (1, 0)] == [[True] * 2, [False] * 2]
