"""Checks of custom kernels and spatial tensors, which on a Mac meet Metal's own compiler."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

import mpsgraph as mg

from .._layouts.storage import STORAGES
from .cases import sample
from .compare import Array, Check, assert_matches, require

X = sample((3, 4))

_AXPY = "z[gid] = z_type(a * float(x[gid]) + float(y[gid]));"
_CUDA_AXPY = "z[gid] = z_type(a * x[gid] + y[gid]);"  # it may have doubles
_TRANSPOSE = "y[gid.x * x_shape[0] + gid.y] = x[gid.y * x_shape[1] + gid.x];"
_FLIP = """
const long batch = y_shape[0], slices = (y_shape[4] + 3) / 4;
const long b = gid.x % batch, w = gid.x / batch, d = gid.z / slices, s = gid.z % slices;
y_write(x_read(b, y_shape[1] - 1 - gid.y, w, d, s), b, gid.y, w, d, s);
"""
_REVERSE_METAL = """
threadgroup float row[4];
row[thread_index_in_threadgroup] = x[gid];
threadgroup_barrier(mem_flags::mem_threadgroup);
y[gid] = row[3 - thread_index_in_threadgroup];
"""
_REVERSE_CUDA = """
__shared__ float row[4];
row[threadIdx.x] = x[gid];
__syncthreads();
y[gid] = row[3 - threadIdx.x];
"""


def _axpy_on_the_cpu(x: Array, y: Array, a: float) -> Array:
    return a * x + y


def axpy() -> mg.Kernel:
    """`a * x + y`."""
    return mg.Kernel("axpy", ["x", "y"], ["z"], _AXPY, _CUDA_AXPY, _axpy_on_the_cpu)


def _on_data(device: mg.Device) -> None:
    kernel, buffer = axpy(), mg.Queue(device).command_buffer()
    assert_matches(kernel(X, X, a=2.0, device=device), 3 * X)
    assert_matches(kernel.run_async(X, X, a=-2.0, device=device).result(), -X)
    result = kernel.encode(buffer, kernel.encode(buffer, X, X, a=1.0), X, a=2.0)
    buffer.commit()
    assert_matches(result, 5 * X)


def _threadgroups(device: mg.Device) -> None:
    turn = mg.Kernel("turn", ["x"], ["y"], _TRANSPOSE, _TRANSPOSE, np.transpose)
    spec = mg.TensorSpec(X.T.shape)
    assert_matches(turn(X, out_specs=spec, grid=X.T.shape, threadgroup=(3, 2), device=device), X.T)
    mirror = mg.Kernel("mirror", ["x"], ["y"], _REVERSE_METAL, _REVERSE_CUDA, np.fliplr)
    assert_matches(mirror(X, threadgroup=4, device=device), X[:, ::-1])


def _spatial(storage: str, dtype: str, device: mg.Device) -> None:
    x = sample((2, 3, 5, 2, 3 if storage == "single_texture_2d" else 6), dtype)
    tensor, out, on_cpu = (
        mg.SpatialTensor(x.shape, dtype, storage, place) for place in (device, device, "cpu")
    )
    require(not out.download().any(), "a new tensor is not zero")
    tensor.upload(x)
    on_cpu.upload(x)
    assert_matches(tensor.download(), x, 0, 0)
    require(tensor.tobytes() == on_cpu.tobytes(), "its bytes are not in the CPU's order")
    g = mg.Graph()
    fed = g.placeholder(x.shape, dtype)
    g.run({fed: tensor}, -fed, out=out, device=device)
    assert_matches(out.download(), -x, 0, 0)
    flip = mg.Kernel("flip", ["x"], ["y"], _FLIP, _FLIP, lambda x: x[:, ::-1])
    assert_matches(flip(tensor).download(), x[:, ::-1], 0, 0)


def checks() -> Iterator[tuple[str, Check]]:
    """Kernels on data, and each storage."""
    yield "mode/kernel_on_data", _on_data
    yield "mode/kernel_threadgroups", _threadgroups
    for storage in STORAGES:
        for dtype in ("float32", "float16", "int8"):
            yield f"mode/spatial/{storage}/{dtype}", functools.partial(_spatial, storage, dtype)
