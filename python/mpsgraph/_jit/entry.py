"""The ways in: `mg.jit`, and NumPy's protocols on a tensor. The rest loads at its first use."""

# mypy: disable-error-code="method-assign"

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from .._graph.tensor import Tensor

if TYPE_CHECKING:
    from .._base.options import Options
    from .._runtime.device import DeviceLike
    from .function import Jitted


@overload
def jit(
    function: Callable[..., Any],
    *,
    device: DeviceLike = None,
    static: str | int | Iterable[str | int] = (),
    options: Options | None = None,
    precision: Literal["float32"] | None = None,
    whole: bool = False,
) -> Jitted: ...
@overload
def jit(
    *,
    device: DeviceLike = None,
    static: str | int | Iterable[str | int] = (),
    options: Options | None = None,
    precision: Literal["float32"] | None = None,
    whole: bool = False,
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    *,
    device: DeviceLike = None,
    static: str | int | Iterable[str | int] = (),
    options: Options | None = None,
    precision: Literal["float32"] | None = None,
    whole: bool = False,
) -> Any:
    """Runs a function written with `np.*` on a device. It gives what the function gives without it.

    Where that is sure to be the same, it replays one compiled program. Otherwise the function runs
    at every call, on lazy arrays. What no device can compute runs on the host, with one
    `HostWarning`. With `whole=True`, anything but one replayed program raises `TraceError`.

    Arrays and Python floats are inputs. Other arguments, and those that `static` gives the names or
    positions of, join the signature by value.
    The default device is that of the `TensorData` arguments, else `default_device()`.

    It computes in the types that NumPy would. Metal has no float64, so there such a function runs
    on the CPU, with one `HostWarning`. `precision="float32"` narrows it instead, on any device.
    """
    if function is None:
        return functools.partial(
            jit, device=device, static=static, options=options, precision=precision, whole=whole
        )
    from .function import jitted

    return jitted(function, device, static, options, precision, whole)


def _array_function(self: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    from ..numpy._dispatch import on_tensors

    return on_tensors(function, args, kwargs)


def _array_ufunc(self: Tensor, /, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return _array_function(self, function, (), args, kwargs)


Tensor.__array_function__ = _array_function
Tensor.__array_ufunc__ = _array_ufunc
