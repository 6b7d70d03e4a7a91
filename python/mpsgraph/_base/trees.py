"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

# None for a leaf, else (container type, dict keys, the items' structures).
Structure: TypeAlias = "tuple[type, tuple[Hashable, ...], tuple[Structure, ...]] | None"


def _visit(node: Any, leaves: list[Any]) -> Structure:
    if isinstance(node, dict):
        return dict, tuple(node), tuple([_visit(item, leaves) for item in node.values()])
    if node is None or isinstance(node, list | tuple):
        return type(node), (), tuple([_visit(item, leaves) for item in node or ()])
    leaves.append(node)
    return None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure. None is a container without leaves."""
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves)


def flatten_as(structure: Structure, tree: Any) -> list[Any]:
    """The leaves in the order of `structure`. Lists pass for tuples; a mismatch is a TypeError."""
    if structure is None:
        if tree is None or isinstance(tree, dict | list | tuple):
            raise TypeError(f"expected one tensor, not a {type(tree).__name__}")
        return [tree]
    kind, keys, items = structure
    if kind is dict and isinstance(tree, dict) and set(tree) == set(keys):
        tree = [tree[key] for key in keys]
    elif kind is type(None) and tree is None:
        tree = []
    elif not (issubclass(kind, list | tuple) and isinstance(tree, list | tuple)):
        raise TypeError(f"expected a {kind.__name__}{f' of {keys}' if keys else ''}, not {tree!r}")
    if len(tree) != len(items):
        raise TypeError(f"expected {len(items)} items, not {len(tree)}")
    return [leaf for item, node in zip(items, tree, strict=True) for leaf in flatten_as(item, node)]


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    leaves = iter(leaves)
    if structure is None:
        return next(leaves)
    kind, keys, items = structure
    built = [unflatten(item, leaves) for item in items]
    if kind is dict:
        return dict(zip(keys, built, strict=True))
    if kind is type(None):
        return None
    return kind(*built) if hasattr(kind, "_fields") else kind(built)
