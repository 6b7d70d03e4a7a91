"""The convolutions of `scipy.signal`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from .operands import MAX_INTEGER_WEIGHTS, operand, padded, require

# np.pad's names for the boundaries.
_BOUNDARIES = {"fill": "constant", "symm": "symmetric", "wrap": "wrap"}
_FEW_WEIGHTS = 64  # so many are summed directly, with a NaN spread as the transform spreads it


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Any, Any]:
    a, b = operand(in1), operand(in2)
    require(a.ndim == b.ndim > 0 and mode in ("full", "same", "valid"), "these arguments")
    require(all(x.dtype.char in "bhilqBHILQfdFD" for x in (a, b)), "this type")
    return a, b


def _must_swap(a: Any, b: Any, mode: str, axes: Sequence[int]) -> bool:
    """Whether it is `a` that slides inside `b`."""
    if mode != "valid" or all(a.shape[i] >= b.shape[i] for i in axes):
        return False
    require(all(a.shape[i] <= b.shape[i] for i in axes), "these shapes")
    return True


def _slid(x: Any, weights: Any, mode: str, is_late: bool, boundary: str, fill: Any) -> Any:
    """Of two windows that are equally central, "same" takes the later if `is_late`."""
    dtype = np.promote_types(x.dtype, weights.dtype)
    require(dtype.kind in "fc" or weights.size <= MAX_INTEGER_WEIGHTS, "so many integer weights")
    require(dtype.kind in "fc" or fill == dtype.type(fill), "this fill value")
    widths = [
        {"full": (n - 1, n - 1), "same": ((n - is_late) // 2, (n - 1 + is_late) // 2)}.get(mode)
        or (0, 0)
        for n in weights.shape
    ]
    x = padded(x.astype(dtype, copy=False), widths, _BOUNDARIES[boundary], fill)
    return ops.stencil(x, weights.astype(dtype, copy=False), "valid")


def _fast_length(n: int) -> int:
    """A length of at least n that has only small factors."""
    return min(odd << (-(-n // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))


def fftconvolve(in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Any:
    a, b = _operands(in1, in2, mode)
    axes = sorted(normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim))
    axes = [i for i in axes if a.shape[i] > 1 and b.shape[i] > 1]
    require(len(axes) > 0, "nothing to sum")
    a, b = (b, a) if _must_swap(a, b, mode, axes) else (a, b)
    pairs = list(enumerate(zip(a.shape, b.shape, strict=True)))
    full = [m + n - 1 if i in axes else max(m, n) for i, (m, n) in pairs]
    valid = [m - n + 1 if i in axes else max(m, n) for i, (m, n) in pairs]
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in (a, b)))
    a, b = (x.astype(dtype, copy=False) for x in (a, b))
    if b.size <= _FEW_WEIGHTS and b.size == math.prod(b.shape[i] for i in axes):
        is_finite = np.isfinite(a).all(tuple(axes), keepdims=True) & np.isfinite(b).all()
        return np.where(is_finite, _slid(a, np.flip(b), mode, False, "fill", 0), np.nan)
    transforms: Any = (np.fft.fftn, np.fft.ifftn), (np.fft.rfftn, np.fft.irfftn)
    forward, inverse = transforms[dtype.kind == "f"]
    lengths = [_fast_length(full[i]) for i in axes]
    first, second = (forward(x, lengths, axes) for x in (a, b))
    kept = {"full": full, "same": a.shape, "valid": valid}[mode]
    middle = [slice((n - k) // 2, (n - k) // 2 + k) for n, k in zip(full, kept, strict=True)]
    return inverse(first * second, lengths, axes)[tuple(middle)].copy()


def convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    a, b = _operands(in1, in2, mode)
    require(method in ("auto", "direct", "fft"), "this method")
    a, b = (b, a) if _must_swap(a, b, mode, range(a.ndim)) else (a, b)
    dtype = np.promote_types(a.dtype, b.dtype)
    if method == "auto" and dtype.kind in "fc":
        # The method decides how far a NaN spreads, so it is SciPy's choice, from the shapes.
        shapes = (np.broadcast_to(0.0, x.shape) for x in (a, b))
        method = sys.modules["scipy.signal"].choose_conv_method(*shapes, mode)
    if method == "fft" and dtype.kind in "fc":
        return fftconvolve(a.astype(dtype, copy=False), b.astype(dtype, copy=False), mode)
    a, b = (b, a) if mode == "full" and b.size > a.size else (a, b)
    if a.ndim == 1 and a.size >= b.size and dtype.kind in "fc":
        return np.convolve(a, b, mode)
    return _slid(a, np.flip(b), mode, False, "fill", 0)


def correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return convolve(in1, np.flip(operand(in2)).conj(), mode, method)


def _in_two_dimensions(is_convolution: bool) -> Callable[..., Any]:
    def slide(
        in1: Any, in2: Any, mode: Any = "full", boundary: Any = "fill", fillvalue: Any = 0
    ) -> Any:
        a, b = _operands(in1, in2, mode)
        require(a.ndim == 2 and np.ndim(fillvalue) == 0, "these arguments")
        is_swapped = _must_swap(a, b, mode, (0, 1))
        a, b = (b, a) if is_swapped else (a, b)
        weights = np.flip(b) if is_convolution else b.conj()
        result = _slid(a, weights, mode, not is_convolution, boundary, fillvalue)
        return np.flip(result) if is_swapped and not is_convolution else result

    return slide


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "convolve": convolve,
    "convolve2d": _in_two_dimensions(is_convolution=True),
    "correlate": correlate,
    "correlate2d": _in_two_dimensions(is_convolution=False),
    "fftconvolve": fftconvolve,
    "oaconvolve": fftconvolve,
}
