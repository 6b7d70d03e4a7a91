"""Extents that are unknown until a run."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._base.shapes import UnknownExtent
from .tensor import Tensor

if TYPE_CHECKING:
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

# Of sizes, these give something that cannot be negative either.
_KEEP_SIZES = (operator.add, operator.mul, operator.floordiv, operator.mod, operator.pow)


def _value_of(operand: Any) -> Any:
    return operand.tensor if isinstance(operand, Extent) else operand


def _precise_value_of(operand: Any) -> Any:
    if isinstance(operand, ExtentFloat):
        return operand.precise
    return operand.tensor.astype("float64") if isinstance(operand, Extent) else operand


def _computed(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """What a function gives for extents and numbers, as a tensor that can have all its digits."""
    result = function(*(v.copy() if type(v) is ExtentFloat else _value_of(v) for v in operands))
    if isinstance(result, Tensor) and result.dtype.name in ("float32", "complex64"):
        return ExtentFloat(result, function(*map(_precise_value_of, operands)))
    return result


def _is_on_numbers(method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    are_numbers = all(isinstance(arg, (*_NUMBERS, ExtentFloat)) for arg in args)
    return are_numbers and method == "__call__" and not kwargs


def _is_size(operand: Any) -> bool:
    return operand.is_size if isinstance(operand, Extent) else bool(operand >= 0)


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        if function is operator.pow and not reflected and type(other) is int and other < 0:
            other = float(other)  # as for Python's integers
        operands = (other, self) if reflected else (self, other)
        if function is operator.truediv or not isinstance(other, int | np.integer):
            return _computed(function, operands)
        is_size = function in _KEEP_SIZES and all(map(_is_size, operands))
        return Extent(function, *operands, is_size=is_size)

    return method


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def method(self: Extent, other: Any) -> Any:
        if not isinstance(other, _NUMBERS):
            return NotImplemented  # a tensor is left to compare with the value in the run
        if not isinstance(other, _REALS):
            return function(self.tensor, other)
        # No size is -1, so this can only be the question of whether it is unknown.
        is_question = self.is_size and not isinstance(other, Extent) and other == -1
        if is_question and function in (operator.eq, operator.ne):
            return function is operator.eq
        return Extent(lambda a, b: function(a, b).astype("int64"), self, other)

    return method


def _float_arithmetic(name: str) -> tuple[Any, Any]:
    """That operator's method, and its reflection."""

    def make(prefix: str) -> Any:
        def method(self: Tensor, other: Any) -> Any:
            if not isinstance(other, (*_NUMBERS, ExtentFloat)):
                return getattr(Tensor, f"__{prefix}{name}__")(self, other)
            return _computed(getattr(operator, name), (other, self) if prefix else (self, other))

        return method

    return make(""), make("r")


class ExtentFloat(Tensor):
    """A float32 such as `1 / n`. Like a Python float, it has all its digits if it meets float64."""

    def __init__(self, rounded: Tensor, precise: Tensor) -> None:
        super().__init__(rounded._graph, rounded._value, rounded._type, None, rounded._loose)
        self.precise = precise

    def _become(self, other: Tensor) -> None:
        super()._become(other)
        self.precise = other.copy()

    def __array_ufunc__(self, /, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if _is_on_numbers(method, args, kwargs):
            return _computed(ufunc, args)
        return super().__array_ufunc__(ufunc, method, *args, **kwargs)

    def __neg__(self) -> Tensor:
        return ExtentFloat(-self.copy(), -self.precise)

    __add__, __radd__ = _float_arithmetic("add")
    __sub__, __rsub__ = _float_arithmetic("sub")
    __mul__, __rmul__ = _float_arithmetic("mul")
    __truediv__, __rtruediv__ = _float_arithmetic("truediv")
    __floordiv__, __rfloordiv__ = _float_arithmetic("floordiv")
    __mod__, __rmod__ = _float_arithmetic("mod")
    __pow__, __rpow__ = _float_arithmetic("pow")


class Extent(UnknownExtent, _Integer):
    """An integer that only a run knows: an extent, or arithmetic or a comparison on extents.

    Ops take it wherever they take a size or a number. One that cannot be negative answers `== -1`
    with True, and whatever else needs its value in Python raises TypeError.
    """

    def __init__(
        self, record: Callable[..., Tensor], *operands: Any, is_size: bool = False
    ) -> None:
        self._record, self._operands = record, operands
        self._tensor: Tensor | None = None
        self.is_size = is_size
        self.source: tuple[Tensor, int] | None = None  # the tensor and axis that it is of

    if TYPE_CHECKING:

        def __new__(cls, *_: Any, **__: Any) -> Extent: ...
    else:
        __class__ = int  # for `isinstance`

    @property
    def tensor(self) -> Tensor:
        """The extent as an int64 scalar."""
        pending = [self]  # a sum of many extents is deeper than Python's stack
        while self._tensor is None:
            last = pending[-1]
            waiting = [e for e in last._operands if isinstance(e, Extent) and e._tensor is None]
            if waiting:
                pending.append(waiting[0])
            else:
                pending.pop()._tensor = last._record(*map(_value_of, last._operands))
        return self._tensor

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        # An operator with NumPy's number or array on its left comes this way too.
        is_operator = ufunc in _REFLECTED and method == "__call__" and not kwargs
        if is_operator and isinstance(args[0], np.ndarray | np.generic):
            result = getattr(self, f"__{_REFLECTED[ufunc]}__")(np.asarray(args[0])[()])
            if result is not NotImplemented:
                return result
        if _is_on_numbers(method, args, kwargs):
            return _computed(ufunc, args)
        return getattr(ufunc, method)(*map(_value_of, args), **kwargs)

    def _has_no_value(self, *_: Any) -> NoReturn:
        raise TypeError(
            "this extent is unknown until a run, so only ops can use it: pass n itself for int(n), "
            "and use mg.maximum or mg.minimum for max and min, mg.cond or mg.where for a branch, "
            "mg.fori_loop or mg.arange for range, and mg.sqrt and its kin for math. "
            "n == -1 tells whether an extent is unknown"
        )

    __bool__ = __int__ = __float__ = __index__ = __reduce_ex__ = _has_no_value

    def __hash__(self) -> int:
        return hash(-1)

    def __repr__(self) -> str:
        return "-1" if self.is_size else "unknown"

    def __format__(self, spec: str) -> str:
        return format(-1, spec) if self.is_size else repr(self)

    def __copy__(self, memo: Any = None) -> Extent:
        return self

    __pos__ = __deepcopy__ = __copy__

    def __neg__(self) -> Extent:
        return Extent(operator.neg, self)

    def __abs__(self) -> Extent:
        return Extent(abs, self, is_size=True)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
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
