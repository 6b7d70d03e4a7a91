"""What the array API standard asks for that NumPy's table lacks, or means otherwise."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .._base.limits import MAX_RANK
from .._base.types import DTYPES
from .._runtime.data import TensorData
from .._runtime.device import Device, DeviceLike, default_device, devices
from .._runtime.placement import has_float64
from ._array import ndarray
from ._dispatch import call
from ._functions import asarray
from ._namespace import call_published

Dtypes = dict[str, np.dtype[Any]]


class Info:
    """The standard's inspection API. A device of None is the default one."""

    def capabilities(self) -> dict[str, Any]:
        """What the standard leaves optional."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """Where an array is made if no device is named."""
        return default_device()

    def devices(self) -> list[Device]:
        """Those that can be used, most preferred first."""
        return devices()

    def default_dtypes(self, *, device: DeviceLike = None) -> Dtypes:
        """The types of Python's numbers. Metal has no float64, so its floats are float32."""
        real, pair = ("f8", "c16") if has_float64(Device(device)) else ("f4", "c8")
        kinds = {
            "real floating": real,
            "complex floating": pair,
            "integral": "i8",
            "indexing": "i8",
        }
        return {kind: np.dtype(code) for kind, code in kinds.items()}

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> Dtypes:
        """The standard's types that the device has. The standard has no 16-bit floats."""
        has_doubles = has_float64(Device(device))
        return {
            name: ours.dtype
            for name, ours in DTYPES.items()
            if ours.compute is ours and (has_doubles or not ours.is_double)
            if kind is None or np.isdtype(ours.dtype, kind)
        }


def _dtype_of(type: Any) -> Any:
    return type.dtype if isinstance(type, ndarray | np.ndarray) else type


class finfo:
    """The limits of a float type, or of an array's, as Python's numbers."""

    def __init__(self, type: ndarray | DTypeLike, /) -> None:
        self._limits = np.finfo(_dtype_of(type))

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_":
            raise AttributeError(name)
        value = getattr(self._limits, name)
        return value.item() if isinstance(value, np.generic) else value

    def __repr__(self) -> str:
        return repr(self._limits)


def iinfo(type: ndarray | DTypeLike, /) -> np.iinfo[Any]:
    """The limits of an integer type, or of an array's."""
    return np.iinfo(_dtype_of(type))


def astype(
    x: ndarray, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceLike = None
) -> ndarray:
    """The array in another type. Without `copy` it is `x` itself, if nothing changes."""
    if device is not None and not has_float64(x.device):
        x = x.to_device(device)  # first, in case the type is one that it lacks
    converted: ndarray = asarray(x, dtype, device=device, copy=copy or None)
    return converted


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> ndarray:
    """An array of another library's values. They are copied, so it may go on changing them."""
    if type(x) is not ndarray:
        if copy is False:
            raise BufferError("from_dlpack always copies another library's array")
        x, copy = TensorData(x), None
    array: ndarray = asarray(x, device=device, copy=copy)
    return array


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> ndarray:
    """A sorted copy. The sort is always stable."""
    ordered = call_published(np.sort, (np.flip(a, axis) if descending else a, axis, "stable"), {})
    result: ndarray = call_published(np.flip, (ordered, axis), {}).copy() if descending else ordered
    return result


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = True,
) -> ndarray:
    """The indices that sort it. Ties always keep their order, even if `descending`."""
    order: ndarray = call_published(
        np.argsort, (np.flip(a, axis) if descending else a, axis, "stable"), {}
    )
    return order.shape[axis or 0] - 1 - np.flip(order, axis) if descending else order


def clip(a: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> ndarray:
    """Limited to a range. A bound of None is no bound."""
    bounds = options.pop("a_min", min), options.pop("a_max", max)
    clipped: ndarray = call_published(np.clip, (a, *bounds, out), options)
    return clipped


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def _unique(x: Any, **extras: bool) -> Any:
    """Sorted, unlike NumPy's, since scikit-learn relies on that."""
    return call_published(np.unique, (x,), {"equal_nan": False, **extras})


def unique_all(x: ndarray, /) -> UniqueAllResult:
    """The sorted distinct values, where each is first, which each element is, and their counts."""
    return UniqueAllResult(*_unique(x, return_index=True, return_inverse=True, return_counts=True))


def unique_counts(x: ndarray, /) -> UniqueCountsResult:
    """The sorted distinct values, and how often each occurs."""
    return UniqueCountsResult(*_unique(x, return_counts=True))


def unique_inverse(x: ndarray, /) -> UniqueInverseResult:
    """The sorted distinct values, and which of them each element is."""
    return UniqueInverseResult(*_unique(x, return_inverse=True))


def unique_values(x: ndarray, /) -> ndarray:
    """The sorted distinct values. Each NaN is distinct."""
    values: ndarray = _unique(x)
    return values


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> ndarray:
    """The pseudo-inverse. By default `rtol` is the type's precision times the larger extent."""
    cutoff = {"rtol": rtol} if rcond is None or rtol is not None else {}
    inverse: ndarray = call_published(np.linalg.pinv, (a, rcond, hermitian), cutoff)
    return inverse


def _frequencies(function: Any, n: int, d: Any, dtype: Any, device: DeviceLike) -> ndarray:
    dtype = Info().default_dtypes(device=device)["real floating"] if dtype is None else dtype
    array: ndarray = asarray(function(n, float(d)), dtype, device=device)
    return array


def fftfreq(
    n: int, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> ndarray:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(np.fft.fftfreq, n, d, dtype, device)


def rfftfreq(
    n: int, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> ndarray:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(np.fft.rfftfreq, n, d, dtype, device)


def for_scipy(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """SciPy's protocol for backends of `scipy.fft`. It leaves other arrays to SciPy."""
    if not (args and type(args[0]) is ndarray):
        return NotImplemented
    return call(function, args, kwargs)
