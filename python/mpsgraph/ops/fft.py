"""The functions of `mpsgraph.fft`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from .._base.types import default_float
from .._graph.promotion import as_tensor, result_type
from .._graph.record import record
from .._graph.tensor import Axes, Tensor, TensorLike
from ._compose import as_size, checked, counting, extent_of, finished, larger, operand, sliced
from .arrangement import roll
from .elementwise import sqrt
from .logic import where
from .reduction import _listed
from .shapes import moveaxis

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

# Which direction is divided by the length; "ortho" divides both by its root.
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Extents: TypeAlias = Sequence[int] | None


def _signal(x: Tensor, length: int | None, axis: int) -> Tensor:
    """With the axis last, and cut or padded with zeros to a length."""
    x = moveaxis(x, axis, -1)
    if length is None:
        return x
    x, none = sliced(x, -1, 0, length), [0] * (x.ndim - 1)
    after = [*none, larger(length - x.shape[-1], 0)]
    return record("pad", [x], before=[*none, 0], after=after, mode="constant", value=0.0)


def _length(x: Tensor, n: int) -> tuple[Tensor, int]:
    n = as_size(n)
    return checked(x, operand(n) < 1, ValueError, "a transform needs at least one point"), n


def _scaled(x: Tensor, n: int, axis: int, norm: Norm, inverse: bool) -> Tensor:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    if norm == "ortho" or inverse != (norm == "forward"):
        count = as_tensor(n, x.dtype.real)
        factor, is_real = 1 / (sqrt(count) if norm == "ortho" else count), x.dtype.kind == "f"
        x = x * factor if is_real else record("complex", [x.real * factor, x.imag * factor])
    return moveaxis(x, -1, axis)


def _forward(op: str, x: Tensor, n: int | None, axis: int, **attrs: Any) -> tuple[Tensor, int]:
    x, length = _length(x, extent_of(op, x, axis) if n is None else n)
    return record(op, [_signal(x, None if n is None else length, axis)], **attrs), length


def _as_complex(a: TensorLike) -> Tensor:
    x = as_tensor(a)
    return as_tensor(x, result_type(x, 0.0).complex)


def _complex(a: TensorLike, n: int | None, axis: int, norm: Norm, inverse: bool) -> Tensor:
    return _scaled(*_forward("fft", _as_complex(a), n, axis, inverse=inverse), axis, norm, inverse)


def _from_real(a: TensorLike, n: int | None, axis: int, norm: Norm, inverse: bool) -> Tensor:
    if (x := as_tensor(a)).dtype.kind == "c":
        raise TypeError(f"the input of this transform must be real, not {x.dtype}")
    x = as_tensor(x, result_type(x, 0.0).compute)
    return _scaled(*_forward("rfft", x, n, axis), axis, norm, inverse)


def _to_real(x: Tensor, n: int | None, axis: int, norm: Norm, inverse: bool) -> Tensor:
    x, length = _length(x, 2 * (extent_of("irfft", x, axis) - 1) if n is None else n)
    half = _signal(_as_complex(x), None if n is None else length // 2 + 1, axis)
    signal = _scaled(record("irfft", [half], n=length), length, axis, norm, inverse)
    return as_tensor(signal, result_type(x, 0.0).real)


def fft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The transform along an axis, which is first cut or padded to `n` points."""
    return finished(_complex(a, n, axis, norm, False), name)


def ifft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The inverse of `fft`."""
    return finished(_complex(a, n, axis, norm, True), name)


def rfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The first `n // 2 + 1` frequencies of real input."""
    return finished(_from_real(a, n, axis, norm, False), name)


def irfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The inverse of `rfft`, with `n` points; an even number by default."""
    return finished(_to_real(as_tensor(a), n, axis, norm, True), name)


def hfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The real transform of a signal with Hermitian symmetry, from its first half."""
    return finished(_to_real(as_tensor(a).conj(), n, axis, norm, False), name)


def ihfft(
    a: TensorLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The inverse of `hfft`."""
    return finished(_from_real(a, n, axis, norm, True).conj(), name)


def _over_axes(
    a: TensorLike, s: Extents, axes: Extents, norm: Norm, last: Callable[..., Tensor]
) -> Tensor:
    """Applies `last` to the last of the axes, and the matching complex transform to the others."""
    x = as_tensor(a)
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError(f"a transform over axes {tuple(axes)} cannot have shape {tuple(s)}")
    lengths: list[int | None] = [None] * len(axes) if s is None else list(s)
    others: Callable[..., Tensor] = ifft if last in (ifft, irfft) else fft
    steps = list(zip([*[others] * (len(axes) - 1), last], lengths, axes, strict=False))
    for transform, n, axis in steps if last is irfft else reversed(steps):
        keeps_length = type(n) is int and n == -1
        x = transform(x, extent_of("fft", x, axis) if keeps_length else n, axis, norm)
    return x


def fftn(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = None,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`fft` over several axes, or all, with lengths `s`."""
    return finished(_over_axes(a, s, axes, norm, fft), name)


def ifftn(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = None,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The inverse of `fftn`."""
    return finished(_over_axes(a, s, axes, norm, ifft), name)


def rfftn(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = None,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`fftn` of real input, with half of the last axis."""
    return finished(_over_axes(a, s, axes, norm, rfft), name)


def irfftn(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = None,
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The inverse of `rfftn`."""
    return finished(_over_axes(a, s, axes, norm, irfft), name)


def fft2(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = (-2, -1),
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`fft` over two axes, with lengths `s`."""
    return finished(_over_axes(a, s, axes, norm, fft), name)


def ifft2(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = (-2, -1),
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The inverse of `fft2`."""
    return finished(_over_axes(a, s, axes, norm, ifft), name)


def rfft2(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = (-2, -1),
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """`fft2` of real input, with half of the last axis."""
    return finished(_over_axes(a, s, axes, norm, rfft), name)


def irfft2(
    a: TensorLike,
    s: Extents = None,
    axes: Extents = (-2, -1),
    norm: Norm = None,
    *,
    name: str | None = None,
) -> Tensor:
    """The inverse of `rfft2`."""
    return finished(_over_axes(a, s, axes, norm, irfft), name)


def fftfreq(n: int, d: TensorLike = 1.0, *, name: str | None = None) -> Tensor:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    k = counting(n)
    return finished(as_tensor(where(k < (n + 1) // 2, k, k - n), default_float()) / n / d, name)


def rfftfreq(n: int, d: TensorLike = 1.0, *, name: str | None = None) -> Tensor:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    return finished(as_tensor(counting(n // 2 + 1), default_float()) / n / d, name)


def _shifted(x: Tensor, axes: Axes, sign: int, name: str | None) -> Tensor:
    listed = list(range(x.ndim)) if axes is None else _listed(axes) or []
    return roll(x, [sign * (extent_of("fftshift", x, a) // 2) for a in listed], listed, name=name)


def fftshift(x: TensorLike, axes: Axes = None, *, name: str | None = None) -> Tensor:
    """With the zero frequency moved to the middle."""
    return _shifted(as_tensor(x), axes, 1, name)


def ifftshift(x: TensorLike, axes: Axes = None, *, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(as_tensor(x), axes, -1, name)
