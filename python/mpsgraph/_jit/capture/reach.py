"""All that a function can reach, found before it runs, and the checks that it is unchanged.

Code gets objects only from its arguments, variables and imports, from the attributes that it names,
and from calls. So a run that meets no object with a `Doubt` has read and changed nothing else.
"""

from __future__ import annotations

import abc
import contextvars
import enum
import importlib
import importlib.util
import io
import operator
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from functools import cache, partial
from types import CellType, FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any, Generic, NamedTuple, cast

import numpy as np

from ...numpy._recording import is_library, is_numeric
from ..containers import contents, is_container, is_plain_class
from .bytecode import IS_KNOWN_PYTHON, Load, scan
from .hidden import glance, held_by
from .known import is_immutable, is_op, is_pure, is_safe_attribute, package_of

MISSING: Any = object()
OUTSIDE = "do that outside the function, and pass in what it needs as arrays and numbers"
HOST_PACKAGES = ("numpy.random", "numpy.ma", "pandas", "scipy.sparse")
# A brief search looks at only this many of a list's newest items.
NEWEST = 64
_GLANCED = 2000  # of the oldest, to see whether one has an argument
_SEARCHED = 2000
_MAX_OBJECTS = 100_000
CACHED = type(cache(abs))
_STATELESS = (tuple, list, dict, OrderedDict, object, Generic)
_READ_OBJECTS = (id(vars), id(operator.attrgetter))
_READ_MODULES = (id(eval), id(exec), id(globals))
RAISING = frozenset({"raise", "call", "log"})  # NumPy's ways with an error that the program sees
# Python calls these unasked, but seldom. The private copy of a class stops in them.
_SELDOM = ("__repr__", "__str__", "__format__", "__getstate__", "__setstate__", "__replace__")
_SELDOM += ("__annotate__", "__annotate_func__", "__reduce__", "__copy__", "__deepcopy__")  # type: ignore[assignment]
_CONSTRUCTORS = ("__init__", "__post_init__")
_FIELDS = (GetSetDescriptorType, type(slice.start), type(Load.name))
_BINARY_FILES = (io.BufferedIOBase, io.RawIOBase)
_BINARY_MODE = re.compile(r"[rwax]\+?b\+?")
# From NumPy 2.1 these are in a context variable, which is quicker to ask.
(_context := contextvars.Context()).run(
    np.set_printoptions, formatter=np.get_printoptions()["formatter"]
)
_PRINT_OPTIONS = next((variable.get for variable in _context), np.get_printoptions)

Place = tuple[str, int]


class Doubt(NamedTuple):
    """Something that keeps a function from being one replayed program."""

    what: str
    advice: str
    place: Place


class Wrapper:
    """A jitted function, which inside another stands for the function that it wraps."""

    __wrapped__: Callable[..., Any]


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def is_users(function: Any) -> bool:
    return type(function) is FunctionType and not is_library(function.__globals__.get("__name__"))


def decorated(value: Any) -> Any:
    """The user's function, if this is one under a decorator such as `np.errstate`."""
    module = type(value) is FunctionType and str(value.__globals__.get("__name__"))
    is_known = module and module.partition(".")[0] in ("contextlib", "functools", "numpy")
    return inner if is_known and is_users(inner := vars(value).get("__wrapped__")) else None


def can_be_copied(kind: Any) -> bool:
    """Whether a private copy of the class can be made unnoticed."""
    hooks = any(
        "__init_subclass__" in vars(base) for base in kind.__mro__[:-1] if base is not Generic
    )
    return (
        type(kind) in (type, abc.ABCMeta)
        and kind.__new__ is object.__new__
        and not is_library(kind.__module__)
        and not (hooks or hasattr(kind, "__del__"))
    )


def _identities(container: Any) -> Any:
    keys, items = contents(container)
    return type(container), keys and list(map(id, keys)), list(map(id, items))


def _layout(array: Any) -> Any:
    return array.shape, array.dtype, array.strides


class Reach:
    """`constants` are the arguments' other objects, each with the attribute that leads to it.

    `kinds` are the classes of the arguments' containers.
    """

    def __init__(
        self,
        function: Any,
        constants: Iterable[tuple[Any, str | None]],
        kinds: Iterable[type],
        place: Place,
        is_brief: bool = False,
    ) -> None:
        self.doubts: dict[int, Doubt] = {}  # by the id of the object
        self.on_host: Doubt | None = None  # an object of a library that computes on the host
        self.needs_numpy: Doubt | None = None  # what would go wrong among our arrays
        self.random: Doubt | None = None  # a generator
        self.catches = self.uses_ops = self.tests_identity = False
        self.names: set[str] = set()  # of all the attributes that the code mentions
        self.seen: dict[int, Any] = {}
        self.passed: set[int] = set()  # the modules and classes on the way to what it has seen
        self.arrays: list[Any] = []
        self.mutable: dict[int, Any] = {}  # the arrays and containers
        self.unknown: list[Any] = []  # the objects that cannot be looked into
        self.hidden: dict[int, Any] = {}  # what a brief search finds in those all the same
        self._skipped: list[Any] = []  # what it has no time to look into
        self.variables: list[Any] = []  # the cells and modules' dicts that it stores in
        self._same: tuple[list[Callable[[], Any]], list[Any]] = [], []
        self._equal: tuple[list[Callable[[], Any]], list[Any]] = [], []
        self._looked_up: set[tuple[int, str]] = set()
        self._kept: list[Any] = []  # so that no other object takes an id that is compared
        self._pending: deque[tuple[Any, str, Place]] = deque()
        self._waiting: dict[str, list[Callable[[], None]]] = {}
        self._strings: set[str] = set()
        self._tuples: dict[int, Any] = {}
        self._place, self._is_brief = place, is_brief
        self._check(self._equal, _PRINT_OPTIONS)
        self._add(function, "the function")
        for kind in kinds:
            self._class(kind)
            self._cached_methods(kind)
        for value, name in constants:
            self._when_named(name, partial(self._add, value, name or "an argument"))
        self._visit_pending()
        self.unknown += self._read_by_name() if is_brief else []
        for value in self.unknown if is_brief else ():  # to which this may add
            self._search(value)
            self._visit_pending()
        self._place = place
        self._note_idioms()
        self.is_complete = not self._pending
        self._skipped += [value for value, _, _ in self._pending]
        self._waiting.clear()
        self._pending.clear()

    def holds(self) -> bool:
        """Whether all is as it was. Arrays count by their layouts, unless they are compared."""
        getters, values = self._same
        return all(map(operator.is_, map(operator.call, getters), values)) and (
            list(map(operator.call, self._equal[0])) == self._equal[1]
        )

    def compare(self, array: Any) -> None:
        """Makes the array's elements part of what must hold."""
        self._check(self._equal, array.tobytes)

    def may_store(self, cell: CellType) -> bool:
        return not self.is_complete or any(cell is stored for stored in self.variables)

    def among(self, values: list[Any]) -> set[int]:
        """The ids of those that the function may also meet outside its arguments."""
        given = set(map(id, values))
        found = (self.mutable.keys() & given) | (self.hidden.keys() & given)
        return found | glance(self._skipped, values) if self._skipped else found

    def meets_a_tuple_twice(self, containers: list[Any]) -> bool:
        """Whether one of the arguments' tuples is also another, or is reached from outside."""
        given = [id(value) for value in containers if isinstance(value, tuple) and value]
        return len(set(given)) < len(given) or not self._tuples.keys().isdisjoint(given)

    def _read_by_name(self) -> list[Any]:
        """The objects of which the code may read more than it names."""
        found = []
        if self.names & {"getattr", "__dict__"} or not self.seen.keys().isdisjoint(_READ_OBJECTS):
            found += [value for value in self.mutable.values() if is_plain_class(type(value))]
        if not self.seen.keys().isdisjoint(_READ_MODULES):
            modules = {id(f.__globals__): f.__globals__ for f in self.seen.values() if is_users(f)}
            found += [v for module in modules.values() for v in module.values() if not callable(v)]
        return found

    def _visit_pending(self) -> None:
        """What is left unseen stops a sealed run, like a doubt."""
        while self._pending and len(self.seen) < (_SEARCHED if self._is_brief else _MAX_OBJECTS):
            value, what, self._place = self._pending.popleft()
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self._visit(value, what)

    def _search(self, root: Any) -> None:
        found = [root]
        for value in found:
            if id(value) in self.hidden or len(self.hidden) > _SEARCHED:
                continue
            self.hidden[id(value)] = value
            if is_users(value) or issubclass(type(value), Wrapper):
                self._add(value, "a function")
                continue
            found += (held := list(held_by(value))[:_SEARCHED])
            if type(value) is np.errstate and RAISING & {v for v in held if type(v) is str}:
                self._needs_numpy("floating-point errors that raise", "test with np.isfinite")

    def _note_idioms(self) -> None:
        if "error" in self._strings and self.names & {"simplefilter", "filterwarnings"}:
            self._needs_numpy("warnings that raise", "test with np.isfinite instead")
        packages = map(package_of, self.unknown)
        if self.names & {"iat", "iloc"} and any(name.startswith("pandas") for name in packages):
            self._needs_numpy("positions in a data frame", "index its .to_numpy() instead")
        if self.names & {"write", "readinto"} and (
            any(map(_BINARY_MODE.fullmatch, self._strings))
            or any(v is io.BytesIO or issubclass(type(v), _BINARY_FILES) for v in self.unknown)
        ):
            self._needs_numpy("a binary file", "read and write it outside the function")

    def _needs_numpy(self, what: str, advice: str) -> None:
        self.needs_numpy = self.needs_numpy or Doubt(what, advice, self._place)

    def _cached_methods(self, kind: type) -> None:
        """Their caches know an object by its identity, which a copy lacks."""
        for base in kind.__mro__[:-1] if is_plain_class(kind) else ():
            for name, member in vars(base).items():
                if type(member) is CACHED:
                    why = f"the cached method {name}", "use functools.cached_property"
                    self._when_named(name, partial(self._needs_numpy, *why))

    def _check(self, checks: Any, getter: Callable[..., Any], *operands: Any) -> Any:
        checks[0].append(partial(getter, *operands))
        checks[1].append(value := getter(*operands))
        return value

    def _doubts(self, value: Any, what: str, advice: str = OUTSIDE) -> None:
        self.doubts.setdefault(id(value), Doubt(what, advice, self._place))

    def _add(self, value: Any, what: str) -> None:
        if issubclass(type(value), tuple):
            self._tuples[id(value)] = value
        if value is not MISSING and not is_immutable(value):
            self._pending.append((value, what, self._place))

    def _name(self, names: Iterable[str]) -> None:
        for name in set(names) - self.names:
            self.names.add(name)
            for action in self._waiting.pop(name, ()):
                action()

    def _when_named(self, name: str | None, action: Callable[[], None]) -> None:
        if name is None or name in self.names:
            action()
        else:
            self._waiting.setdefault(name, []).append(action)

    def _look_up(self, mapping: Any, name: str) -> Any:
        if (id(mapping), name) in self._looked_up:
            return mapping.get(name, MISSING)
        self._looked_up.add((id(mapping), name))
        return self._check(self._same, mapping.get, name, MISSING)

    def _attributes(self, mapping: Any, owner: str) -> None:
        """Those of a module, class, function or object that the code names."""

        def follow(name: str) -> None:
            if type(value := self._look_up(mapping, name)) not in _FIELDS:
                self._add(value, f"{owner}.{name}")

        self._check(self._equal, tuple, mapping)
        for name in list(mapping):
            self._when_named(name, partial(follow, name))

    def _visit(self, value: Any, what: str) -> None:
        kind = type(value)
        if issubclass(kind, Wrapper):
            self._add(self._check(self._equal, getattr, value, "__wrapped__"), what)
            self._check(self._equal, len, vars(value))
            for name in (name for name in vars(value) if name[0] != "_"):
                self._when_named(name, partial(self._doubts, value, f"the use of {what}.{name}"))
        elif is_users(value):
            self._function(value)
        elif kind is np.ndarray and is_numeric(value.dtype):
            self.arrays.append(value)
            self.mutable[id(value)] = value
            self._check(self._equal, _layout, value)
        elif kind is MethodType and is_users(value.__func__):
            self._add((value.__func__, value.__self__), what)
        elif kind is partial:
            self._add((value.func, value.args, value.keywords), what)
        elif kind in (staticmethod, classmethod, property):
            self._add(
                (value.fget, value.fset, value.fdel) if kind is property else value.__func__, what
            )
        elif kind is ModuleType:
            self._module(value)
        elif issubclass(kind, type) and not is_library(value.__module__):
            self._class(value, is_called=True)
        elif issubclass(kind, enum.Enum) and is_immutable(value.value):
            self._class(kind)
        elif kind is set and is_immutable(tuple(value)):
            self._check(self._equal, _identities, value)
            self._kept.append(tuple(value))
        elif is_container(kind):
            self._container(value, what)
        elif is_library(package_of(value)) and is_op(value):
            self.uses_ops = True
        elif not is_pure(value):
            self._unknown(value, what)

    def _unknown(self, value: Any, what: str) -> None:
        self.unknown.append(value)
        self.uses_ops |= package_of(value).startswith("mpsgraph") and callable(value)
        described = what if callable(value) else f"{what}, which is a {type(value).__name__}"
        self._doubts(value, f"the use of {described}")
        self._add(decorated(value), what)
        if not callable(value) and package_of(value).startswith(HOST_PACKAGES):
            self.on_host = self.on_host or Doubt(described, OUTSIDE, self._place)
        if not callable(value) and package_of(value).startswith(("numpy.random", "random")):
            self.random = Doubt(f"random numbers from {what}", OUTSIDE, self._place)

    def _container(self, value: Any, what: str) -> None:
        kind: Any = type(value)
        self._class(kind)
        if not issubclass(kind, tuple):
            self.mutable[id(value)] = value
        if is_plain_class(kind) and kind.__dictoffset__:
            self._check(self._same, type, value)
            self._attributes(self._check(self._same, vars, value), what)
            if is_library(kind.__module__):  # whose == and repr read every attribute
                self._check(self._equal, _identities, value)
                self._kept.append(contents(value))
            return
        if self._is_brief and kind is list:
            self._skipped += value[: min(_GLANCED, max(0, len(value) - NEWEST))]
            value = value[-NEWEST:]
        keys, items = contents(value)
        self._kept.append((keys, items))
        if not issubclass(kind, tuple):
            self._check(self._equal, _identities, value)
        if not is_immutable(keys):
            self._doubts(value, f"the keys of {what}", "use strings or numbers as keys")
            self._add(keys, f"a key of {what}")
        for item in items:
            self._add(item, f"an item of {what}" if kind is not tuple else what)

    def _class(self, kind: Any, is_called: bool = False) -> None:
        if is_called:
            self._name(_CONSTRUCTORS)
        if kind in _STATELESS or (id(kind), "") in self._looked_up:
            return
        self._looked_up.add((id(kind), ""))
        self.passed.add(id(kind))
        if is_library(kind.__module__):
            if not (is_plain_class(kind) or is_pure(kind) or kind.__module__ in ("abc", "enum")):
                self._doubts(kind, f"an object of the class {kind.__name__}")
            if issubclass(kind, dict):
                self._doubts(kind, f"a {kind.__name__}", "use a dict")
            return
        members = vars(kind)
        self._kept.append(members)
        self.catches |= "__exit__" in members
        if "__array__" in members:  # which NumPy would not let return one of ours
            self._needs_numpy("a class with __array__", "use the array that it holds")
        if can_be_copied(kind):
            self._name(
                name
                for name, member in members.items()
                if name.startswith("__") and name not in _SELDOM + _CONSTRUCTORS
                if callable(member) or type(member) is classmethod
            )
            self._attributes(members, kind.__name__)
        elif issubclass(kind, tuple | enum.Enum | Exception):
            self._shared_class(kind, members)
        else:
            self._doubts(kind, f"the class {kind.__name__}", "use a plain class, or a dict")
            self.unknown.append(kind)
        self._check(self._same, getattr, kind, "__mro__")
        for base in kind.__bases__:
            if base not in (int, str, float):
                self._class(base)

    def _shared_class(self, kind: type, members: Any) -> None:
        """The function gets the class itself, so it may use only what Python made for it."""

        def follow(name: str) -> None:
            member = self._look_up(members, name)
            source = getattr(member, "__func__", member)
            is_made = type(source) is FunctionType and (
                not is_users(source) or source.__code__.co_filename == "<string>"
            )
            if not (is_made or type(member) in (*_FIELDS, kind, enum.property)):
                self._doubts(kind, f"{kind.__name__}.{name}", "use a plain class, or a function")

        self._check(self._equal, tuple, members)
        for name, member in members.items():
            is_special = name.startswith("__") and is_users(getattr(member, "__func__", member))
            if name != "_fields" and "annotate" not in name:
                self._when_named(None if is_special else name, partial(follow, name))

    def _module(self, module: ModuleType) -> None:
        def follow(name: str) -> None:
            getattr(module, name, None)  # which may load it
            self._add(self._look_up(vars(module), name), f"{module.__name__}.{name}")

        if is_library(module.__name__):
            for name in dir(module):
                if not name.startswith("__"):
                    self._when_named(name, partial(follow, name))
        else:
            if "__getattr__" in vars(module):
                self._doubts(module, f"the module {module.__name__}, which computes its attributes")
            self._attributes(vars(module), module.__name__)

    def _function(self, function: FunctionType) -> None:
        code = self._check(self._same, getattr, function, "__code__")
        found, file = scan(code), code.co_filename
        self._place = file, code.co_firstlineno
        if not IS_KNOWN_PYTHON:
            self._doubts(function, "code of this version of Python", "use CPython 3.11 to 3.14")
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part) is not None:  # or else no call can have used one
                self._add(self._check(self._same, getattr, function, part), "a default argument")
        self._attributes(vars(function), function.__name__)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, line in found.stores.items():
            self._place = file, line
            self._doubts(function, f"the assignment to {name}", "return the new value instead")
            self.variables.append(cells.get(name, function.__globals__))
        for op, line in found.unknown.items():
            self._place = file, line
            self._doubts(function, f"Python's instruction {op}")
        for name, line in found.attributes.items():
            self._place = file, line
            if not is_safe_attribute(name):
                self._doubts(function, f"the attribute {name}")
        for name, line in found.imports:
            self._place = file, line
            self._import(name, function)
        for load in found.loads:
            self._place = file, load.line
            self._load(load, function, cells)
        self.catches |= bool(found.catches)
        self.tests_identity |= bool(found.identities)
        self._strings |= found.strings
        self._name(found.attributes)
        if "getattr" in self.names:
            self._name(self._strings)
        if "format" in self.names:
            self._name(re.findall(r"\.(\w+)", " ".join(self._strings)))
        if "__class__" in self.names:
            self._name(_CONSTRUCTORS)

    def _import(self, name: str, function: FunctionType) -> None:
        try:
            name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            if name.partition(".")[0] in ("numpy", "scipy"):
                importlib.import_module(name)
        except ImportError:
            pass
        for each in (name, name.partition(".")[0]):
            self._add(module := self._look_up(sys.modules, each), each)
            if module is MISSING:
                self._doubts(
                    function, f"the first import of {name}", "import it outside the function"
                )

    def _load(self, load: Load, function: FunctionType, cells: dict[str, CellType]) -> None:
        what, path = load.name, list(load.path)
        if not load.is_global:
            is_new = (id(cells[what]), "") not in self._looked_up
            self._looked_up.add((id(cells[what]), ""))
            value = cell_value(cells[what])
            if is_new:
                self._check(self._same, cell_value, cells[what])
        elif (value := self._look_up(function.__globals__, what)) is MISSING:
            value = self._look_up(cast(Any, function).__builtins__, what)
        while path and type(value) is ModuleType and is_library(value.__name__):
            what += f".{path[0]}"
            self.passed.add(id(value))
            found = getattr(value, path[0], MISSING)
            if (value := self._look_up(vars(value), path.pop(0))) is not found:
                self._doubts(function, f"the use of {what}")
        if self._is_brief and type(value) is list and path == ["append"]:  # so none of it is read
            self.mutable[id(value)] = value
            return
        if value is type:
            self._name(["__class__"])
        is_by_name = (value is getattr or value is hasattr) and load.is_global and not path
        if is_by_name and load.is_called:  # the private copy checks what it is asked
            self._name(["getattr"])
            return
        self._add(value, what)
