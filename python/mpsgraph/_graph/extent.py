"""Extents that are unknown until a run."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._base.shapes import UnknownExtent

if TYPE_CHECKING:
    from .tensor import Tensor

    _Integer = int
else:
    # Python reads the digits of a real `int` without asking it, so `1.0 / n` would be -1.0.
    _Integer = object

_NUMBERS = (int, float, complex, np.generic, np.ndarray)
_REALS = (int, float, np.integer, np.floating)
_REFLECTED = {
    np.add: "radd",
    np.subtract: "rsub",
    np.multiply: "rmul",
    np.floor_divide: "rfloordiv",
    np.remainder: "rmod",
    np.divmod: "rdivmod",
    np.power: "rpow",
    np.bitwise_and: "rand",
    np.bitwise_or: "ror",
    np.left_shift: "rlshift",
    np.right_shift: "rrshift",
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "gt",
    np.less_equal: "ge",
    np.greater: "lt",
    np.greater_equal: "le",
}


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        if function is operator.pow and not reflected and type(other) is int and other < 0:
            other = float(other)  # as for Python's integers

        def compute() -> Any:
            operand = other.tensor if isinstance(other, Extent) else other
            return function(operand, self.tensor) if reflected else function(self.tensor, operand)

        is_integer = function is not operator.truediv and isinstance(other, int | np.integer)
        return Extent(compute) if is_integer else compute()

    return method


def _is_asked_by_user() -> bool:
    """Our own code, and NumPy's, compare extents to learn what is known already."""
    frame = sys._getframe(2)
    if frame.f_code is Extent.__array_ufunc__.__code__ and frame.f_back:
        frame = frame.f_back
    caller = str(frame.f_globals.get("__name__"))
    return caller.partition(".")[0] not in (__package__, "numpy")


def _warn_of_guess() -> None:
    message = (
        "this depends on an extent that is unknown until a run, so Python sees -1 in its place; "
        "to use the run's value, pass the condition to mg.cond or mg.where"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _equality(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if not isinstance(other, _NUMBERS):
            return NotImplemented  # a tensor is left to compare with the value in the run
        is_known = isinstance(other, _REALS) and not isinstance(other, Extent) and other != -1
        if is_known and _is_asked_by_user():
            return Comparison(self, function, other)
        return function(-1, other)

    return method


def _ordering(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if not isinstance(other, _REALS):
            return NotImplemented
        if isinstance(other, Extent) or other > 0:
            self._has_no_value()
        # `n < 0` asks whether it is unknown.
        if other == 0 and function in (operator.gt, operator.le) and _is_asked_by_user():
            return Comparison(self, function, other)
        return function(-1, other)

    return method


class Extent(UnknownExtent, _Integer):
    """An unknown extent. It equals -1, and ops take it, or arithmetic on it, as a size."""

    def __init__(
        self, record: Callable[[], Tensor], source: tuple[Tensor, int] | None = None
    ) -> None:
        self._record = record
        self._tensor: Tensor | None = None
        self.source = source  # the tensor and the axis, unless it comes from arithmetic
        self.is_size = source is not None  # of a tensor, and so -1 to Python

    if TYPE_CHECKING:

        def __new__(cls, *_: Any) -> Extent: ...
    else:
        __class__ = int  # for `isinstance`

    @property
    def tensor(self) -> Tensor:
        """The extent as an int64 scalar."""
        if self._tensor is None:
            self._tensor = self._record()
        return self._tensor

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        # An operator with NumPy's number or array on its left comes this way too.
        is_operator = ufunc in _REFLECTED and method == "__call__" and not kwargs
        if is_operator and isinstance(args[0], np.ndarray | np.generic):
            result = getattr(self, f"__{_REFLECTED[ufunc]}__")(np.asarray(args[0])[()])
            if result is not NotImplemented:
                return result
        operands = [arg.tensor if isinstance(arg, Extent) else arg for arg in args]
        return getattr(ufunc, method)(*operands, **kwargs)

    def _has_no_value(self) -> NoReturn:
        raise TypeError(
            "this extent is unknown until a run, so only ops can use it: mg.sqrt(n), mg.arange(n), "
            "mg.minimum(n, 8), mg.less(n, 8), mg.cond(n % 2 == 0, ...), mg.fori_loop(0, n, ...) "
            "and so on"
        )

    __float__ = __index__ = _has_no_value

    def __int__(self) -> int:
        return -1

    def __bool__(self) -> bool:
        if not self.is_size and _is_asked_by_user():
            _warn_of_guess()
        return True

    def __hash__(self) -> int:
        return hash(-1)

    def __repr__(self) -> str:
        return "-1"

    def __format__(self, spec: str) -> str:
        return format(-1, spec)

    def __reduce_ex__(self, protocol: Any) -> tuple[type[int], tuple[int]]:
        return int, (-1,)

    def __neg__(self) -> Extent:
        return Extent(lambda: -self.tensor)

    def __pos__(self) -> Extent:
        return self

    def __abs__(self) -> Extent:
        return Extent(lambda: abs(self.tensor))

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    __eq__, __ne__ = _equality(operator.eq), _equality(operator.ne)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __and__, __rand__ = _arithmetic(operator.and_), _arithmetic(operator.and_, True)
    __or__, __ror__ = _arithmetic(operator.or_), _arithmetic(operator.or_, True)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift), _arithmetic(operator.lshift, True)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift), _arithmetic(operator.rshift, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)


class Comparison(Extent):
    """Of an extent with a number. Ops get the run's answer, as 0 or 1.

    Python gets the answer for -1, with a warning unless the extent is a tensor's own.
    """

    def __init__(self, extent: Extent, function: Callable[[Any, Any], Any], number: Any) -> None:
        super().__init__(lambda: function(extent.tensor, number).astype("int64"))
        self._answer = bool(function(-1, number))
        self._is_guess = not extent.is_size

    def __bool__(self) -> bool:
        if self._is_guess:
            _warn_of_guess()
        return self._answer

    def __int__(self) -> int:
        return int(bool(self))

    def __eq__(self, other: Any) -> Any:
        return bool(self) == other if isinstance(other, int) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return bool(self) != other if isinstance(other, int) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._answer)

    def __format__(self, spec: str) -> str:
        return format(bool(self), spec)

    def __repr__(self) -> str:
        return "unknown" if self._is_guess else repr(self._answer)
