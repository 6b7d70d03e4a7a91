"""Imports modules at their first use, which keeps `import mpsgraph` quick."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping
from typing import Any

# None while it is being imported.
_MODULES: dict[str, Any] = {}


def module(name: str) -> Any:
    """A module of this package, imported now if need be."""
    if _MODULES.get(name) is None:
        _MODULES[name] = None
        _MODULES[name] = importlib.import_module(f"{__package__}.{name}")
    return _MODULES[name]


def _finish_imports() -> None:
    """A child would wait for ever for an import that another thread of its parent had begun."""
    for name in _MODULES.copy():
        module(name)


os.register_at_fork(before=_finish_imports)


def attributes(
    namespace: dict[str, Any], homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `homes` has the module that each name is or is in."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        home = module(homes[name])
        namespace[name] = home if home.__name__.endswith(f".{name}") else getattr(home, name)
        return namespace[name]

    return find, lambda: sorted({*namespace, *homes})
