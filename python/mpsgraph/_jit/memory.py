"""Mutable arrays and their views, on top of a graph's immutable values."""

from __future__ import annotations

import gc
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._graph.promotion import as_tensor
from .._graph.scope import OPEN_SCOPES
from .._graph.tensor import Tensor
from .array import TracedArray, leaves_of
from .trace import THREAD, Number, current, escaped, is_numeric, refusal, tensor_type

UNKNOWN_ALIAS = "NumPy may or may not have made one a view of the other; .copy() one of them"


class _Loan:
    """The base of an ndarray that a library took, and of all its views. It lives while they do."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.__array_interface__ = array.__array_interface__


class Storage:
    """The memory that an array and its views share."""

    def __init__(self, tensor: Tensor | None, is_layout_known: bool = True) -> None:
        self.tensor = tensor  # None while the shadows hold the values
        self.is_layout_known = is_layout_known
        self.trace = THREAD.trace
        self.scopes = OPEN_SCOPES.get()
        self.version = 0
        self.slot: int | None = None  # if it is an argument's
        # Storages that may be the same memory. Once one is written, the others cannot be read.
        self._aliases: list[Storage] = []  # empty rather than itself alone, which would be a cycle
        self.alias_advice = UNKNOWN_ALIAS
        self.stale = False
        self.loans: list[weakref.ref[Any]] = []

    @property
    def aliases(self) -> list[Storage]:
        return self._aliases or [self]

    def lend(self, shadow: NDArray[Any]) -> NDArray[Any]:
        """An ndarray on a constant's memory, for code that jit does not follow."""
        if THREAD.trace is None or self.trace is None:
            return shadow
        loan = _Loan(shadow)
        self.loans.append(weakref.ref(loan))
        return np.asarray(loan).view(shadow.dtype)

    def check_not_lent(self) -> None:
        """Data that is stored here would not reach such an ndarray."""
        loans = [loan for alias in self.aliases for loan in alias.loans]
        if any(loan() is not None for loan in loans):
            gc.collect()
        if any(loan() is not None for loan in loans):
            raise refusal(
                "storing data in an array whose memory a library still holds",
                "give the library a .copy()",
            )
        self.loans.clear()

    def may_alias(self, other: Storage) -> None:
        if other not in self.aliases:
            joined = other._aliases = other.aliases
            joined += self.aliases
            for storage in list(self.aliases):
                storage._aliases = joined

    def check_readable(self) -> None:
        if self.stale:
            raise refusal("an array that may overlap one that was changed", self.alias_advice)
        if self.tensor is not None and (self.trace is not current() or not self._is_in_scope()):
            raise escaped()

    def _is_in_scope(self) -> bool:
        scopes = OPEN_SCOPES.get()
        return len(scopes) >= len(self.scopes) and all(map(operator.is_, self.scopes, scopes))

    def is_local(self) -> bool:
        """Whether it was made in the branch or loop body that is being traced."""
        return len(OPEN_SCOPES.get()) == len(self.scopes)


class View(NamedTuple):
    """How a view is taken of an ndarray and of a tensor, and how it is put back in the tensor."""

    on_numpy: Callable[[Any], Any]
    get: Callable[[Tensor], Tensor]
    put: Callable[[Tensor, Tensor], Tensor]


def from_tensor(
    tensor: Tensor, dtype: Any = None, *, is_scalar: bool = False, is_layout_known: bool = True
) -> TracedArray:
    """A new array with this value, of the type that NumPy would give it."""
    dtype = np.dtype(tensor.dtype if dtype is None else dtype)
    if tensor.shape.is_dynamic:
        raise refusal("a result whose size depends on data", "use a mask, or an mg op with size=")
    shape = tuple(tensor.shape)
    current().check_size()
    is_layout_known = is_layout_known or sum(extent > 1 for extent in shape) < 2
    array = TracedArray(Storage(cast(tensor, dtype), is_layout_known), shape, dtype, None)
    array._is_scalar = is_scalar and not shape
    return array


def weak(tensor: Tensor, dtype: Any, number: Number | None = None) -> TracedArray:
    """A Python number."""
    array = TracedArray(Storage(tensor), (), np.dtype(dtype), None)
    array._is_scalar, array._is_weak, array._number = True, True, number
    return array


def from_numpy(result: Any, operands: Iterable[Any] = ()) -> Any:
    """What NumPy made of constants, as an array that traced data can later be stored in."""
    if type(result) is not np.ndarray and issubclass(type(result), np.ndarray):
        for operand in operands:
            if type(operand) is TracedArray and np.may_share_memory(result, operand._shadow):
                operand._storage.loans.append(weakref.ref(result))
    if type(result) is not np.ndarray or not is_numeric(result.dtype) or THREAD.trace is None:
        return result
    storage = Storage(None)
    for operand in operands:
        if type(operand) is TracedArray and operand._is_concrete:
            if result is operand._shadow:
                return operand
            if np.may_share_memory(result, operand._shadow):
                storage.may_alias(operand._storage)
                storage.trace, storage.scopes = operand._storage.trace, operand._storage.scopes
        elif type(operand) is np.ndarray and np.may_share_memory(result, operand):
            storage.trace = None
    return TracedArray(storage, result.shape, result.dtype, result)


def view_of(parent: TracedArray, view: View, shadow: NDArray[Any] | None = None) -> TracedArray:
    if parent._is_scalar:
        parent = from_tensor(read(parent), parent.dtype)
    shadow = view.on_numpy(parent._shadow) if shadow is None else shadow
    array = TracedArray(parent._storage, shadow.shape, shadow.dtype, shadow)
    array._parent, array._view, array._is_dynamic = parent, view, parent._is_dynamic
    return array


def lineage(array: TracedArray) -> tuple[TracedArray, list[View]]:
    """The array that owns the storage, and the views that lead from it to this one."""
    views = []
    while array._parent is not None and array._view is not None:
        views.append(array._view)
        array = array._parent
    return array, views[::-1]


def is_in_c_order(tree: Any) -> bool:
    """Whether all its arrays step through memory in C order, as NumPy's result then does."""
    for leaf in leaves_of(tree):
        if type(leaf) is TracedArray:
            if not leaf._storage.is_layout_known and sum(n > 1 for n in leaf.shape) > 1:
                return False
            leaf = leaf._made
        if type(leaf) is np.ndarray:
            steps = [abs(s) for s, n in zip(leaf.strides, leaf.shape, strict=True) if s and n > 1]
            if steps != sorted(steps, reverse=True):
                return False
    return True


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    """The tensor in our type for NumPy's `dtype`."""
    return as_tensor(tensor, tensor_type(dtype))


def read(array: TracedArray) -> Tensor:
    """Its present value."""
    storage, trace = array._storage, current()
    storage.check_readable()
    if array._is_concrete:
        return trace.constant(array._shadow)
    pending = []
    while array._parent is not None and not (array._cached and array._cached[0] == storage.version):
        pending.append(array)
        array = array._parent
    if array._parent is not None and array._cached:
        tensor = array._cached[1]
    else:
        tensor = trace.constant(array._shadow) if storage.tensor is None else storage.tensor
    for array in reversed(pending):
        assert array._view is not None
        tensor = array._view.get(tensor)
        if storage.tensor is not None and storage.is_local():
            array._cached = storage.version, tensor
    return tensor.copy()


def check_writable(array: Any, *, by_data: bool) -> None:
    """Raises unless constants, or with `by_data` traced values too, can be stored in the array."""
    if not isinstance(array, TracedArray | np.ndarray) or getattr(array, "_is_scalar", False):
        raise TypeError(f"{array.__class__.__name__!r} object cannot be assigned to")
    if by_data and (type(array) is not TracedArray or array._storage.trace is not current()):
        if type(array) is TracedArray:
            array._storage.check_readable()
        current().met_ndarray = True
        raise refusal(
            "storing data in an array that the traced function did not make",
            "pass that array as an argument, or copy it with np.array(...) inside the function",
        )
    if type(array) is TracedArray:
        array._storage.check_readable()
        if not array._storage.is_local():
            raise refusal(
                "a change to an outer array inside mg.cond or a loop's body",
                "pass the array through as an operand, and return it",
            )
        if array._made is not None and not array._made.flags.writeable:
            raise ValueError("assignment destination is read-only")


def write(array: TracedArray, tensor: Tensor) -> None:
    """`array[...] = tensor`, for a tensor of the array's shape."""
    check_writable(array, by_data=True)
    storage = array._storage
    if storage.tensor is None:
        storage.check_not_lent()
    current().check_size()
    tensor = cast(tensor, array.dtype)
    updates = []
    while array._parent is not None and array._view is not None:
        updates.append((array, tensor))
        tensor = array._view.put(read(array._parent), tensor)
        array = array._parent
    storage.tensor = tensor
    storage.version += 1
    for view, value in updates:
        view._cached = storage.version, value
    for alias in storage.aliases:
        alias.stale = alias is not storage
