"""SpatialTensor, against the index formulas of docs/layouts.md."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsgraph as mg

SLICED = ["buffer", "image_buffer", "texture_2d", "texture_3d", "texture_array"]
FORMS = [(storage, 6) for storage in SLICED] + [("single_texture_2d", c) for c in (1, 2, 3, 4)]
every_form = pytest.mark.parametrize(("storage", "channels"), FORMS)

BY_TEXEL = """
const long B = y_shape[0], S = (y_shape[4] + 3) / 4;
const long b = gid.x % B, w = gid.x / B, d = gid.z / S, s = gid.z % S;
y_write(x_read(b, y_shape[1] - 1 - gid.y, w, d, s) + 1, b, gid.y, w, d, s);
"""
flip = mg.Kernel("flip", ["x"], ["y"], BY_TEXEL, BY_TEXEL, lambda x: x[:, ::-1] + 1)


def values(channels=6, dtype=np.float32):
    shape = (2, 3, 5, 2, channels)
    return (np.arange(np.prod(shape)) % 113 + 1).reshape(shape).astype(dtype)


def stored_bytes(x, storage):
    B, H, W, D, C = x.shape
    S = -(-C // 4)
    b, h, w, d, c = np.indices(x.shape)
    s, k = divmod(c, 4)
    if storage == "single_texture_2d":
        index, size = (((h * W + w) * B + b) * D + d) * C + c, x.size
    elif storage == "texture_2d":
        index, size = ((((h * S + s) * W + w) * B + b) * D + d) * 4 + k, B * H * W * D * S * 4
    else:
        index, size = ((((d * S + s) * H + h) * W + w) * B + b) * 4 + k, B * H * W * D * S * 4
    memory = np.zeros(size, x.dtype)
    memory[index] = x
    return memory.tobytes()


def holding(x, storage, device):
    return mg.SpatialTensor(mg.BHWDC(*x.shape), x.dtype, storage, device).upload(x)


def incrementer(device):
    g = mg.Graph()
    x = g.placeholder(None)
    return g.compile([x], x + 1, device=device)


@every_form
def test_storage_follows_its_formula(storage, channels, device):
    x = values(channels)
    tensor = mg.SpatialTensor(mg.BHWDC(*x.shape), mg.float32, storage, device)
    assert tensor.tobytes() == bytes(tensor.nbytes)
    assert tensor.upload(x).tobytes() == stored_bytes(x, storage)
    assert_array_equal(tensor.download(), x, strict=True)
    assert (tensor.batch, tensor.height, tensor.width, tensor.depth, tensor.channels) == x.shape
    assert (tensor.slices, tensor.storage, tensor.device) == (-(-channels // 4), storage, device)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "float16"])
def test_texture_formats(dtype, device):
    x = (values() % 3).astype(dtype)
    assert holding(x, "texture_2d", device).tobytes() == stored_bytes(x, "texture_2d")


@every_form
def test_as_feed_and_out_in_order_without_the_host_waiting(storage, channels, device):
    x, exe, gate = values(channels), incrementer(device), mg.Event(device)
    first, second = holding(x, storage, device), holding(x * 0, storage, device)
    assert_array_equal(exe(first), x + 1)
    future = exe.run_async(first, out=second, wait_for=(gate, 1))
    commands = mg.Queue.default(device).command_buffer()
    exe.encode(commands, second, out=second)
    exe.encode(commands, exe.encode(commands, second), out=first)
    commands.commit()
    assert not future.done()
    gate.signal(1)
    assert first.tobytes() == stored_bytes(x + 4, storage)
    assert future.result() is second
    assert_array_equal(second, x + 2)


def test_runs_on_another_device_reach_it(device):
    tensor = holding(values(), "texture_3d", device)
    incrementer("cpu")(tensor, out=tensor)
    assert_array_equal(tensor.download(), values() + 1)


@pytest.mark.parametrize(("storage", "channels"), [*FORMS[:5], FORMS[6], FORMS[7]])
def test_a_kernel_uses_it_by_texel(storage, channels, device):
    x = values(channels)
    result = flip(holding(x, storage, device))
    assert (result.storage, result.device) == (storage, device)
    assert result.tobytes() == stored_bytes(x[:, ::-1] + 1, storage)
    assert ("[[texture(0)]]" in flip.sources["metal"]) == (storage != "buffer")


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_kernel_converts_between_storages_and_types(dtype, device):
    x = values(dtype=dtype)
    d = mg.SpatialDescriptor(x.shape, dtype, "texture_2d")
    out = mg.SpatialTensor.over(mg.Buffer(4096, device), d, 256, row_alignment=256)
    assert flip.run_async(holding(x, "buffer", device), out=out).result() is out
    assert_array_equal(out.download(), x[:, ::-1] + 1)


def test_a_plain_kernel_sees_its_values(device):
    body = "y[gid] = x[gid] + gid;"
    kernel = mg.Kernel(
        "ramp", ["x"], ["y"], body, body, lambda x: x + np.arange(x.size).reshape(x.shape)
    )
    tensor = holding(values(), "texture_2d", device)
    kernel(tensor, out=tensor)
    assert_array_equal(tensor.download().ravel(), values().ravel() + np.arange(values().size))


def test_descriptors(device):
    tensor = holding(values(), "texture_2d", device)
    d = tensor.to_descriptor()
    assert d == mg.SpatialDescriptor(tensor.shape, "float32", "texture_2d", tensor.tobytes())
    for copy in [
        mg.SpatialTensor.from_descriptor(d, device),
        mg.SpatialTensor(d.shape, d.dtype, "texture_array", device).upload(d),
        pickle.loads(pickle.dumps(tensor)),
    ]:
        assert_array_equal(copy.download(), values())
    blank = mg.SpatialTensor.from_descriptor(tensor.to_descriptor(data=False), device)
    assert not blank.download().any()
    assert mg.SpatialTensor(d.shape, device=device).storage == mg.Device(device).fastest_storage


@pytest.mark.parametrize("storage", ["buffer", "image_buffer"])
def test_views_share_a_buffer(storage, device):
    x, buffer = values(), mg.Buffer(4096, device)
    d = mg.SpatialDescriptor(x.shape, x.dtype, storage)
    first, second = (mg.SpatialTensor.over(buffer, d, offset) for offset in (0, 2048))
    flip(first.upload(x), out=second)
    halves = [stored_bytes(half, storage).ljust(2048, b"\0") for half in (x, x[:, ::-1] + 1)]
    assert bytes(buffer) == b"".join(halves)


def test_rows_over_a_buffer_are_aligned(device):  # B95
    x, d = values(), mg.SpatialDescriptor(values().shape, "float32", "texture_2d")
    buffer = mg.Buffer(256 + 6 * 512, device)
    view = mg.SpatialTensor.over(buffer, d, 256, row_alignment=256).upload(x)
    rows = np.frombuffer(bytes(buffer), np.uint8)[256:].reshape(6, 512)
    assert view.row_bytes == 512
    assert rows[:, :320].tobytes() == view.tobytes() == stored_bytes(x, "texture_2d")
    assert_array_equal(flip(view).download(), x[:, ::-1] + 1)
    with pytest.raises(ValueError, match="3072 bytes from offset 256"):
        mg.SpatialTensor.over(mg.Buffer(len(buffer) - 1, device), d, 256, row_alignment=256)


@pytest.mark.parametrize("storage", ["buffer", "image_buffer", "texture_2d"])
def test_a_new_buffer_moves_every_view(storage, device):
    x, d = values(), mg.SpatialDescriptor(values().shape, "float32", storage)
    old, new = mg.Buffer(8192, device), mg.Buffer(8192, device)
    tensor = mg.SpatialTensor.over(old, d, 256).upload(x)
    before = bytes(old)
    mg.SpatialTensor.over(new, d).upload(x * 2)
    tensor.buffer = new
    assert tensor.buffer is new
    assert_array_equal(tensor.download(), x * 2)
    assert_array_equal(flip(tensor).download(), x[:, ::-1] * 2 + 1)
    with pytest.raises(ValueError, match="the buffer has 16"):
        tensor.buffer = mg.Buffer(16, device)
    assert_array_equal(tensor.upload(x * 3).download(), x * 3)
    assert bytes(old) == before


@pytest.mark.parametrize("storage", SLICED)
def test_handles(storage, device):
    tensor = holding(values(), storage, device)
    d = tensor.to_descriptor(data=False)
    twin = mg.SpatialTensor.from_handle(tensor.handle, d, device, owner=tensor)
    twin.upload(twin.download() * 2)
    assert_array_equal(tensor.download(), values() * 2)


def test_mistakes_raise_and_touch_nothing(device):  # B95, B96
    x, buffer = values(), mg.Buffer(8192, device)
    tensor = holding(x, "texture_2d", device)
    d, over = tensor.to_descriptor(data=False), mg.SpatialTensor.over
    frozen = over(mg.TensorData(bytes(8192)).buffer, d)

    def make(shape, storage, dtype="float32"):
        return mg.SpatialTensor(shape, dtype, storage, device)

    for message, mistake in [
        ("five extents", lambda: make((1, 2, 3, 4), "buffer")),
        ("five extents", lambda: make((1, 0, 3, 4, 4), "buffer")),
        ("no storage", lambda: make(x.shape, "cube")),
        ("at most 4 channels", lambda: make(x.shape, "single_texture_2d")),
        ("limit", lambda: make((2, 1, 4097, 2, 4), "texture_2d")),
        ("limit", lambda: make((1, 1, 1, 1025, 5), "texture_3d")),
        ("limit", lambda: make((1, 1, 1, 2049, 4), "texture_array")),
        ("past 2", lambda: make((2**40, 2**40, 1, 1, 1), "buffer")),
        ("offset", lambda: over(buffer, d, 4)),
        ("offset", lambda: over(buffer, d, -256)),
        ("the buffer has", lambda: over(buffer, d, 2**70)),
        ("row_alignment", lambda: over(buffer, d, row_alignment=24)),
        ("row_alignment", lambda: over(buffer, d, row_alignment=0)),
        ("cannot lie", lambda: over(buffer, mg.SpatialDescriptor(x.shape, "f", "texture_3d"))),
        ("1920 bytes", lambda: mg.SpatialDescriptor(x.shape, data=bytes(1440))),
        ("no data", lambda: tensor.upload(d)),
        ("cannot copy", lambda: tensor.upload(x[:1])),
        ("read-only", lambda: frozen.upload(x)),
        ("also be an input", lambda: flip(tensor, out=tensor)),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    with pytest.raises(TypeError, match="no texture format"):
        make(x.shape, "texture_2d", "int64")
    with pytest.raises(TypeError, match="must be a SpatialTensor"):
        flip(x, device=device)
    assert tensor.tobytes() == stored_bytes(x, "texture_2d")
