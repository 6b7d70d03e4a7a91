"""Fourier transforms and windows. Real and imaginary parts lie along a last axis of 1 or 2."""

from __future__ import annotations

import math

from ... import ops
from ..._graph.tensor import Tensor
from ...ops import fft
from .._types import dtype_of
from ._call import Call, along, converts, fixed, wide


def _joined(x: Tensor) -> Tensor:
    x = wide(x)
    return ops.complex(x[..., 0], x[..., 1]) if fixed(x.shape[-1]) == [2] else x[..., 0]


def _parts(z: Tensor, like: Tensor) -> Tensor:
    parts = [z.real, z.imag] if z.dtype.kind == "c" else [z]
    return ops.stack(parts, -1).astype(like.dtype)


@converts("DFT")
def _transform(
    call: Call, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None
) -> Tensor:
    index = call.attrs.get("axis", -2) if axis is None else call.integers(axis)[0]
    kinds = [[fft.fft, fft.rfft], [fft.ifft, fft.irfft]]
    transform = kinds[bool(call["inverse"])][bool(call["onesided"])]
    index %= x.ndim
    (size,) = call.sizes(length) or [None]
    result = transform(_joined(x), size, index)
    if x.shape[-1] == 1 and result.dtype.kind == "c":
        # A real signal's lowest and middle frequencies are real, whatever rounding leaves there.
        bins = along(ops.arange(result.shape[index]), index, result.ndim)
        is_real = 2 * bins % (x.shape[index] if size is None else size) == 0
        result = ops.where(is_real, result.real, result)
    return _parts(result, x)


@converts("BlackmanWindow", "HammingWindow", "HannWindow")
def _window(call: Call, size: Tensor) -> Tensor:
    hamming = call.attrs.get("alpha", 25 / 46), call.attrs.get("beta", 21 / 46), 0
    a, b, c = {"BlackmanWindow": (0.42, 0.5, 0.08), "HannWindow": (0.5, 0.5, 0)}.get(
        call.op, hamming
    )
    (count,), dtype = call.sizes(size), dtype_of(call["output_datatype"])
    steps = ops.arange(count).astype(dtype.compute if dtype.kind == "f" else "float32")
    angles = steps * (2 * math.pi) / (count - (0 if call["periodic"] else 1))
    return ops.astype(a - b * ops.cos(angles) + c * ops.cos(2 * angles), dtype)


@converts("STFT")
def _short_time(
    call: Call, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    if x.ndim == 2:  # PyTorch leaves out the last axis, and ONNX Runtime allows it
        x = x[..., None]
    (size,) = call.sizes(length) or (x.shape[1:2] if window is None else window.shape)
    (hop,) = call.sizes(step)
    starts = ops.arange((x.shape[1] - size) // hop + 1) * hop
    frames = ops.take(_joined(x), starts[:, None] + ops.arange(size), 1)
    transform = fft.rfft if call["onesided"] else fft.fft
    return _parts(transform(frames if window is None else frames * window), x)
