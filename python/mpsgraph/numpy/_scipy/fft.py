"""The Fourier, cosine and sine transforms of `scipy.fft`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .operands import along, by_parts, operand, require

# Of n points, y[k] is twice the sum of x[j] * cos(pi * (k + a) * (j + b) / (n + c)), or of sines.
_COSINES = {1: (0, 0, -1), 2: (0, 0.5, 0), 3: (0.5, 0, 0), 4: (0.5, 0.5, 0)}
_SINES = {1: (1, 1, 1), 2: (1, 0.5, 0), 3: (0.5, 1, 0), 4: (0.5, 0.5, 0)}


def _signal(x: Any, workers: Any, plan: Any = None) -> Any:
    x = operand(x)
    require(plan is None and (workers is None or workers > 0 or workers == -1), "these options")
    is_float = x.dtype.kind in "fc"
    return x.astype(np.promote_types(x.dtype, "f4" if is_float else "f8"), copy=False)


def _lengths_and_axes(x: Any, s: Any, axes: Any) -> tuple[list[int] | None, tuple[int, ...]]:
    lengths = None if s is None else [operator.index(n) for n in (s if np.iterable(s) else [s])]
    if axes is None:
        axes = range(-(x.ndim if lengths is None else len(lengths)), 0)
    axes = normalize_axis_tuple(axes, x.ndim)
    require(len(axes) > 0, "no axes")
    if lengths is not None:
        lengths = [x.shape[a] if n == -1 else n for n, a in zip(lengths, axes, strict=True)]
    return lengths, axes


def _fourier(transform: Callable[..., Any]) -> Callable[..., Any]:
    def along_axis(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        return transform(_signal(x, workers, plan), n, axis, norm)

    return along_axis


def _fourier_of_axes(transform: Callable[..., Any], usual: Any) -> Callable[..., Any]:
    def along_axes(
        x: Any,
        s: Any = None,
        axes: Any = usual,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        x = _signal(x, workers, plan)
        return transform(x, *_lengths_and_axes(x, s, axes), norm)

    return along_axes


def _trigonometric(
    x: Any, axis: int, is_sine: bool, form: tuple[float, float, int], power: float, is_even: bool
) -> Any:
    """One real transform, as part of a Fourier transform of twice the length.

    It is divided by that length to the `power`. `is_even` weighs the ends so that it is orthogonal.
    """
    (a, b, c), places = form, np.arange(x.shape[axis])
    half = len(places) + c
    require(half > 0, "so few points")

    def of_ends(offset: float, weight: float) -> Any:
        return np.where((places + offset) % half == 0, weight, 1.0)

    def times(x: Any, factors: Any) -> Any:
        dtype = np.promote_types(x.dtype, "c8") if factors.dtype.kind == "c" else x.dtype
        return x * factors.astype(dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))

    before = of_ends(b, math.sqrt(0.5) if is_even else 0.5)
    if a == 0.5:
        twisted = times(x, before * np.exp(-1j * np.pi * a * places / half))
        spectrum = along(np.fft.fft(twisted, 2 * half, axis), axis, 0, len(places))
    else:
        spectrum = along(np.fft.rfft(times(x, before), 2 * half, axis), axis, int(a), len(places))
    after = of_ends(a, math.sqrt(0.5) if is_even else 1.0) * 2 / (2 * half) ** power
    after = after * np.exp(-1j * np.pi * (places + a) * b / half) * (1j if is_sine else 1)
    return times(spectrum.real, after.real) - times(spectrum.imag, after.imag)


def _real_transforms(is_sine: bool, is_inverse: bool) -> tuple[Callable[..., Any], ...]:
    """The function for one axis, and the one for several."""

    def along_axes(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        x = _signal(x, workers)
        require(orthogonalize is None or x.dtype.kind == "f", "orthogonalize= for complex numbers")
        a, b, c = (_SINES if is_sine else _COSINES)[operator.index(type)]
        power = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}[norm]
        transform = functools.partial(
            _trigonometric,
            is_sine=is_sine,
            form=(b, a, c) if is_inverse else (a, b, c),
            power=1 - power if is_inverse else power,
            is_even=norm == "ortho" if orthogonalize is None else bool(orthogonalize),
        )
        lengths, axes = _lengths_and_axes(x, s, axes)
        for axis, n in zip(axes, lengths or [x.shape[axis] for axis in axes], strict=True):
            require(n > 0, "no points")
            widths = [(0, max(n - x.shape[i], 0) if i == axis else 0) for i in range(x.ndim)]
            x = np.pad(x, widths) if n > x.shape[axis] else along(x, axis, 0, n)
            x = by_parts(functools.partial(transform, axis=axis), x)
        return x

    def along_axis(
        x: Any, type: Any = 2, n: Any = None, axis: Any = -1, *args: Any, **kwargs: Any
    ) -> Any:
        require(n is None or operator.index(n) > 0, "no points")
        return along_axes(x, type, n, normalize_axis_index(axis, np.ndim(x)), *args, **kwargs)

    return along_axis, along_axes


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fftshift": np.fft.fftshift,
    "ifftshift": np.fft.ifftshift,
    "hfft": _fourier(np.fft.hfft),
    "ihfft": _fourier(np.fft.ihfft),
}
for _name in ("fft", "ifft", "rfft", "irfft"):
    FUNCTIONS[_name] = _fourier(getattr(np.fft, _name))
    FUNCTIONS[f"{_name}2"] = _fourier_of_axes(getattr(np.fft, f"{_name}n"), (-2, -1))
    FUNCTIONS[f"{_name}n"] = _fourier_of_axes(getattr(np.fft, f"{_name}n"), None)
for _name in ("dct", "idct", "dst", "idst"):
    FUNCTIONS[_name], FUNCTIONS[f"{_name}n"] = _real_transforms("s" in _name, "i" in _name)
