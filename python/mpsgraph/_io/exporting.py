"""Taking an executable to Apple's devices: `Executable.check` and `Executable.export`."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import _core
from .._base.shapes import Shape, TensorSpec, described
from .._graph.executable import Executable, FeedShapes
from .._graph.tensor import Tensor
from .._runtime.device import Device
from .._runtime.placement import first_double
from . import atomic

_SUFFIX = ".mpsgraphpackage"
# The first version of each platform that reads packages.
_OLDEST = {"macos": "14.0", "ios": "17.0", "tvos": "17.0", "visionos": "1.1"}


class _Feed(NamedTuple):
    name: str
    dtype: str
    shape: list[int] | None
    is_used: bool


def _position(executable: Executable, names: list[str], key: Any) -> int:
    keys: Sequence[Any] = names
    if isinstance(key, Tensor):
        keys, key = (
            executable._signature.feeds,
            key._value if key.graph is executable._graph else "",
        )
    if key == "" or key not in keys:
        raise ValueError(f"shapes has a key that is not one of the feeds, {names}")
    return keys.index(key)


def _narrowed(feed: _Feed, given: Any) -> _Feed:
    shape = given.shape if isinstance(given, TensorSpec) else Shape(given)
    extents, declared = list(map(described, shape)), feed.shape
    if declared is not None and (
        len(declared) != len(extents)
        or any(known not in (-1, extent) for known, extent in zip(declared, extents, strict=True))
    ):
        raise ValueError(
            f"placeholder {feed.name!r} has shape {tuple(declared)}, "
            f"which {tuple(extents)} does not fit"
        )
    return feed._replace(shape=extents)


def _feeds(executable: Executable, shapes: FeedShapes) -> list[_Feed]:
    feeds = [_Feed(*facts) for facts in _core.describe_feeds(executable._program)]
    shapes = executable._compiled_shapes if shapes is None else shapes
    if isinstance(shapes, Mapping):
        names = [feed.name for feed in feeds]
        given = {_position(executable, names, key): shape for key, shape in shapes.items()}
    else:
        given = dict(enumerate(shapes or ()))
        if shapes is not None and len(given) != len(feeds):
            raise ValueError(f"shapes has {len(given)} entries for {len(feeds)} feeds")
    for index, feed in enumerate(feeds):
        if given.get(index) is not None:
            feeds[index] = _narrowed(feed, given[index])
        elif not feed.is_used:  # any shape will do
            feeds[index] = feed._replace(shape=[max(extent, 1) for extent in feed.shape or ()])
    return feeds


def check(executable: Executable, device: Device | str, shapes: FeedShapes) -> list[str]:
    """See `Executable.check`."""
    if not re.fullmatch(r"metal(:[0-9]+)?", str(device)):
        raise ValueError(f"check knows the limits of 'metal' only, not of {str(device)!r}")
    if double := first_double(executable._program):
        return [f"{double}."]
    return _core.metal_obstacles(executable._program, [f.shape for f in _feeds(executable, shapes)])


def _version(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.split("."))


def _deployment_target(platform: str, minimum_os: str | None) -> str:
    if platform not in _OLDEST:
        raise ValueError(f"export: platform is one of {list(_OLDEST)}, not {platform!r}")
    oldest = _OLDEST[platform]
    version = oldest if minimum_os is None else str(minimum_os)
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){0,2}", version):
        raise ValueError(f"export: minimum_os is a version such as {oldest!r}, not {minimum_os!r}")
    version += "" if "." in version else ".0"
    if _version(version) < _version(oldest):
        raise ValueError(f"export: {platform} reads packages from {oldest} on, not {version}")
    return version


def output_names(executable: Executable) -> list[str]:
    """An imported model's own, or the keys of its targets, or else "output0" and so on."""
    if executable._output_names is not None:
        return list(executable._output_names)
    if isinstance(executable._structure, tuple):
        return [str(key) for key in executable._structure]
    return [f"output{index}" for index in range(executable._program.target_count)]


def _port(name: str, dtype: str, shape: list[int] | None) -> dict[str, Any]:
    return {"name": name, "shape": shape or [1], "dtype": dtype}  # a scalar is one element (B69)


def _without_folder(fault: str) -> str:
    """A fault starts with its op and "(file:line): ", and the file's folder is private."""
    return re.sub(r" \(.*/([^/]*:\d+\): )", r" (\1", fault, count=1)


def _is_package_or_empty(path: Path) -> bool:
    return path.is_dir() and ((path / "manifest.plist").exists() or not any(path.iterdir()))


def _check_replaceable(package: Path, description: Path) -> None:
    """Only an earlier export may be in the way."""
    if package.exists() and not _is_package_or_empty(package):
        raise FileExistsError(errno.EEXIST, "It is not a package, so it is kept", str(package))
    if package.exists() and not os.access(package, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(package))
    if not description.exists():
        return
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        facts = json.loads(description.read_bytes()) if description.is_file() else ()
        if {"platform", "minimum_os", "inputs", "outputs", "faults"} <= set(facts):
            return
    reason = "The package's description would replace this other file; export under another name"
    raise FileExistsError(errno.EEXIST, reason, str(description))


@contextlib.contextmanager
def _replacing(package: Path) -> Iterator[str]:
    """A place for a new package. The older one stays until that is complete."""
    target = package.resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".mpsgraph-") as folder:
        new, old = Path(folder, "new" + _SUFFIX), Path(folder, "old")
        yield str(new)
        for written in (new, *new.rglob("*")):
            atomic.sync(str(written))
        try:
            if target.exists():
                atomic.inherit_ownership(str(new), str(target))
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


def export(
    executable: Executable,
    path: str | os.PathLike[str],
    shapes: FeedShapes,
    platform: str,
    minimum_os: str | None,
) -> Path:
    """See `Executable.export`."""
    package = Path(path)
    if package.suffix != _SUFFIX:
        package = package.with_name(package.name + _SUFFIX)
    version = _deployment_target(platform, minimum_os)
    feeds = _feeds(executable, shapes)
    for index, feed in enumerate(feeds):
        if feed.shape is None or -1 in feed.shape:
            raise ValueError(
                f"export: a package has fixed shapes, but placeholder {feed.name or index!r} has "
                "unknown extents; give them in shapes="
            )
    device = executable.device if executable.device.kind == "metal" else Device("metal")
    executable._graph._placement.of_program(executable._program, device)  # refuses float64

    description = package.with_suffix(".json")
    _check_replaceable(package, description)
    with atomic.writing(description) as file, _replacing(package) as new:
        order, outputs, faults = _core.write_package(
            executable, device._context, [f.shape for f in feeds], new, platform, version
        )
        names = output_names(executable) + (["status"] if faults else [])
        facts = {
            "platform": platform,
            "minimum_os": version,
            "inputs": [
                _port(feeds[i].name or f"input{i}", feeds[i].dtype, feeds[i].shape)
                | {"placeholder": f"input{i}"}
                for i in order
            ],
            "outputs": [_port(name, *spec) for name, spec in zip(names, outputs, strict=True)],
            "faults": [_without_folder(fault) for fault in faults],
        }
        file.write(f"{json.dumps(facts, indent=2)}\n".encode())
        file.flush()
    return package
