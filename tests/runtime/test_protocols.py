"""DLPack capsules and buffer requests, field by field, as their own documents lay them out."""

import contextlib
import ctypes as c
import enum
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import mpsgraph as mg

A = np.arange(6, dtype=np.float32).reshape(2, 3)
READ_ONLY, IS_COPIED = 1, 2
Deleter = c.CFUNCTYPE(None, c.c_void_p)  # ctypes releases the GIL to call one
Longs = c.POINTER(c.c_int64)


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def python_api(name, result, *arguments):
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


Tensor = struct(
    data=c.c_void_p,
    device=c.c_int32 * 2,
    ndim=c.c_int32,
    code=c.c_uint8,
    bits=c.c_uint8,
    lanes=c.c_uint16,
    shape=Longs,
    strides=Longs,
    byte_offset=c.c_uint64,
)
Legacy = struct(tensor=Tensor, manager=c.c_void_p, deleter=Deleter)
Versioned = struct(
    version=c.c_uint32 * 2, manager=c.c_void_p, deleter=Deleter, flags=c.c_uint64, tensor=Tensor
)
new_capsule = python_api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)
name_of = python_api("PyCapsule_GetName", c.c_char_p, c.py_object)
rename = python_api("PyCapsule_SetName", c.c_int, c.py_object, c.c_char_p)
pointer_of = python_api("PyCapsule_GetPointer", c.c_void_p, c.py_object, c.c_char_p)
NAME, USED_NAME = b"dltensor_versioned", b"used_dltensor_versioned"


def contents(capsule):
    kind = Versioned if name_of(capsule) == NAME else Legacy
    managed = kind.from_address(pointer_of(capsule, name_of(capsule)))
    managed.capsule = capsule
    return managed


def longs(*values):
    return (c.c_int64 * len(values))(*values)


class Producer:
    """Exports a copy of A with some fields changed, and counts its deletions."""

    def __init__(self, version=(1, 1), flags=0, **changes):
        self.memory, self.deletions = A.copy(), []
        fields = {"data": self.memory.ctypes.data, "device": (1, 0), "ndim": 2}
        fields |= {"code": 2, "bits": 32, "lanes": 1, "shape": longs(2, 3)}
        tensor = Tensor(**fields | changes)
        self.managed = Versioned(version, None, Deleter(self.deletions.append), flags, tensor)

    def __dlpack_device__(self):
        return enum.Enum("Kind", {"OWN": self.managed.tensor.device[0]}).OWN, 0

    def __dlpack__(self, max_version, **_):
        self.capsule = new_capsule(c.addressof(self.managed), NAME, None)
        return self.capsule


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, A),
        ({"ndim": 0, "shape": None, "byte_offset": 8}, A[0, 2]),
        ({"strides": longs(-3, -1), "byte_offset": 20}, A[::-1, ::-1]),
        ({"strides": longs(0, 1)}, A[[0, 0]]),
        ({"shape": longs(1, 3), "strides": longs(2**63 - 1, 1)}, A[:1]),
        ({"shape": longs(0, 3), "data": None}, A[:0]),
        ({"device": (3, 0)}, A),
        ({"device": (11, 0)}, A),
    ],
)
def test_an_import_follows_the_fields_and_deletes_once(changes, expected):
    producer = Producer(**changes)
    data = mg.TensorData(producer)
    assert_array_equal(np.asarray(data), expected, strict=True)
    assert name_of(producer.capsule) == USED_NAME
    del data
    assert producer.deletions == [c.addressof(producer.managed)]


def test_an_import_lasts_as_long_as_its_views_and_needs_no_deleter():
    producer = Producer()
    view = np.asarray(mg.TensorData(producer, copy=False))
    assert view.ctypes.data == producer.memory.ctypes.data and not producer.deletions
    del view
    assert len(producer.deletions) == 1
    producer.managed.deleter = Deleter()
    assert_array_equal(mg.TensorData(producer), A)


@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        ({"version": (2, 0)}, BufferError, "DLPack 2.0"),
        ({"device": (4, 0)}, BufferError, "device type 4"),
        ({"shape": longs(2, -1)}, BufferError, "negative"),
        ({"shape": None}, BufferError, "no shape"),
        ({"shape": longs(2**40, 2**40)}, ValueError, "too large"),
        ({"strides": longs(2**62, 1)}, BufferError, "stride"),
        ({"data": None}, BufferError, "no memory"),
        ({"lanes": 4}, TypeError, "4 lanes"),
        ({"code": 10, "bits": 8}, TypeError, "type code 10"),
    ],
)
def test_an_import_that_is_refused_has_one_owner(changes, error, match):
    producer = Producer(**changes)
    with pytest.raises(error, match=match):
        mg.TensorData(producer)
    assert len(producer.deletions) == (name_of(producer.capsule) == USED_NAME)


def test_an_import_heeds_the_flags(g):
    empty = Producer(flags=READ_ONLY, shape=longs(0, 3))
    assert mg.TensorData(empty).readonly
    negated = torch.complex(torch.zeros(2, 3), -torch.from_numpy(A)).conj().imag
    for source in (Producer(flags=IS_COPIED), negated):
        assert_array_equal(mg.TensorData(source), A)
        with pytest.raises(ValueError, match="copy=False"):
            mg.TensorData(source, copy=False)
        with pytest.raises(ValueError, match="exports a copy"):
            g.run({}, g.constant(A), out=source)


def test_constants_take_what_feeds_take(g):
    tensor = torch.tensor(A, dtype=torch.bfloat16, requires_grad=True)
    for source in (tensor, tensor.double(), Producer()):
        assert_array_equal(g.run({}, g.constant(source).astype(mg.float32), device="cpu"), A)


def test_an_export_says_whether_it_is_a_copy(device):
    def flags(data, **arguments):
        return contents(data.__dlpack__(max_version=(1, 0), **arguments)).flags

    data = mg.TensorData(A, device=device, copy=True)
    assert [flags(data, copy=copy) for copy in (None, False, True)] == [0, 0, IS_COPIED]
    assert flags(data, dl_device=(1, 0)) == (IS_COPIED if device == "cuda" else 0)
    assert [flags(mg.TensorData(b"12"), copy=copy) for copy in (None, True)] == [1, IS_COPIED]
    packed = data.to(layout="NC4HW4")
    assert flags(packed) == flags(packed, dl_device=(1, 0)) == IS_COPIED
    assert_array_equal(np.from_dlpack(packed, device="cpu"), A)
    with pytest.raises(BufferError, match="without a copy"):
        packed.__dlpack__(copy=False)


@pytest.mark.parametrize("max_version", [None, (0, 8), (1, 0), (7, 0)])
def test_an_export_has_the_version_that_the_consumer_knows(max_version):
    data = mg.TensorData(A)
    managed = contents(data.__dlpack__(max_version=max_version))
    is_new = max_version is not None and max_version >= (1, 0)
    assert managed.version[0] == 1 if is_new else name_of(managed.capsule) == b"dltensor"
    tensor = managed.tensor
    assert (tensor.data, tensor.byte_offset, tensor.device[:]) == (A.ctypes.data, 0, [1, 0])
    assert (tensor.shape[: tensor.ndim], tensor.strides[:2]) == ([2, 3], [3, 1])


def test_empty_and_rank_0_exports(device):
    whole = mg.TensorData(A, device=device, copy=True)
    empty = mg.TensorData(np.asarray(whole)[1:1], device=device)
    assert contents(empty.__dlpack__()).tensor.data is None
    for data, expected in [(empty, A[:0]), (mg.TensorData(A[1, 1], device=device), A[1, 1])]:
        assert_array_equal(np.from_dlpack(data, device="cpu"), expected, strict=True)
        assert_array_equal(torch.from_dlpack(data.to("cpu")), expected, strict=True)


def test_an_export_checks_its_arguments(device):
    data = mg.TensorData(A, device=device)
    streams = {"cpu": [None, -1], "cuda": [None, -1, 1, 2], "metal": [None, object()]}[device]
    assert {name_of(data.__dlpack__(stream=stream)) for stream in streams} == {b"dltensor"}
    with pytest.raises(ValueError, match="stream"):
        data.__dlpack__(stream=0, dl_device=None if device == "cuda" else (1, 0))
    with pytest.raises(TypeError, match="max_version"):
        data.__dlpack__(max_version=1)
    with pytest.raises(BufferError, match="DLPack device"):
        data.__dlpack__(dl_device=(4, 0))


@pytest.mark.parametrize("is_consumed", [False, True])
def test_an_export_is_deleted_by_its_capsule_or_without_the_gil(is_consumed):
    source = A.copy()
    watched, capsule = weakref.ref(source), mg.TensorData(source).__dlpack__(max_version=(1, 0))
    address = pointer_of(capsule, NAME)
    del source
    if is_consumed:
        rename(capsule, USED_NAME)
    del capsule
    if is_consumed:
        assert watched() is not None
        Versioned.from_address(address).deleter(address)
        mg.TensorData(A).copy()  # the runtime drops Python objects when it next has the GIL
    assert watched() is None


View = struct(
    buf=c.c_void_p,
    obj=c.c_void_p,
    len=c.c_ssize_t,
    itemsize=c.c_ssize_t,
    readonly=c.c_int,
    ndim=c.c_int,
    format=c.c_char_p,
    shape=Longs,
    strides=Longs,
    suboffsets=Longs,
    internal=c.c_void_p,
)
get_buffer = python_api("PyObject_GetBuffer", c.c_int, c.py_object, c.POINTER(View), c.c_int)
release_buffer = python_api("PyBuffer_Release", None, c.POINTER(View))
WRITABLE, FORMAT = 0x1, 0x4
STRUCTURES = {"ND": 0x8, "STRIDES": 0x18, "C": 0x38, "F": 0x58, "ANY": 0x98, "INDIRECT": 0x118}


def answer(exporter, flags):
    """The fields of its view, or None if it refuses."""
    view = View()
    with contextlib.suppress(BufferError):
        get_buffer(exporter, view, flags)
        axes = [p[: view.ndim] if p else None for p in (view.shape, view.strides, view.suboffsets)]
        if view.len == 0 or flags & STRUCTURES["F"] == STRUCTURES["F"]:
            axes[1] = bool(axes[1])  # several sets of strides are right
        fields = (view.len, view.itemsize, view.readonly, view.ndim, view.format, *axes)
        release_buffer(view)
        return fields
    return None


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (1, 3, 1), (2, 0, 3)])
@pytest.mark.parametrize("is_writable", [False, True])
def test_buffer_requests_are_answered_as_a_memoryview_would(shape, is_writable):
    array = np.zeros(shape, np.float32)
    array.flags.writeable = is_writable
    data, extras = mg.TensorData(array), (0, WRITABLE, FORMAT, WRITABLE | FORMAT)
    for flags in [0, WRITABLE, *(kind | extra for kind in STRUCTURES.values() for extra in extras)]:
        assert answer(data, flags) == answer(memoryview(array), flags), hex(flags)


def test_strided_raw_bytes_are_copied():
    doubled = memoryview(np.repeat(A.view(np.uint8), 2).tobytes())
    assert_array_equal(mg.TensorData(doubled[::2], shape=A.shape, dtype=mg.float32), A)
    with pytest.raises(ValueError, match="copy=False"):
        mg.TensorData(doubled[::2], copy=False)
