"""Taking an executable to Apple's devices: `Executable.check` and `Executable.export`."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from .. import _core
from .._base.shapes import Shape, TensorSpec, described
from .._graph.executable import Executable, FeedShapes
from .._graph.tensor import Tensor
from .._runtime.device import Device
from .._runtime.placement import first_double
from . import atomic, swift
from .package import Export, Package, Port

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


def _is_set(entry: Any) -> bool:
    """Whether an entry of `shapes` is a whole set of them, and not one feed's shape."""
    shapes = list, tuple, Shape, TensorSpec
    is_list = isinstance(entry, list | tuple) and any(isinstance(x, shapes) for x in entry)
    return is_list or isinstance(entry, Mapping)


def _sets(shapes: FeedShapes) -> list[FeedShapes]:
    are_several = isinstance(shapes, list | tuple) and shapes and all(map(_is_set, shapes))
    return list(shapes or ()) if are_several else [shapes]


def check(executable: Executable, device: Device | str, shapes: FeedShapes) -> list[str]:
    """See `Executable.check`."""
    if not re.fullmatch(r"metal(:[0-9]+)?", str(device)):
        raise ValueError(f"check knows the limits of 'metal' only, not of {str(device)!r}")
    if double := first_double(executable._program):
        return [f"{double}."]
    sets = [[feed.shape for feed in _feeds(executable, each)] for each in _sets(shapes)]
    found = (text for each in sets for text in _core.metal_obstacles(executable._program, each))
    return list(dict.fromkeys(found))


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


def _without_folder(fault: str) -> str:
    """A fault starts with its op and "(file:line): ", and the file's folder is private."""
    return re.sub(r" \(.*/([^/]*:\d+\): )", r" (\1", fault, count=1)


def _is_package_or_empty(path: Path) -> bool:
    return path.is_dir() and ((path / "manifest.plist").exists() or not any(path.iterdir()))


def _keep(path: Path, reason: str) -> NoReturn:
    raise FileExistsError(errno.EEXIST, f"{reason}; export under another name", str(path))


def _check_package(package: Path) -> None:
    if package.exists() and not _is_package_or_empty(package):
        _keep(package, "It is not a package, so it is kept")
    if package.exists() and not os.access(package, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(package))


def _check_wrapper(wrapper: Path) -> None:
    if wrapper.exists() and not (wrapper.is_file() and wrapper.read_bytes().startswith(swift.MARK)):
        _keep(wrapper, "The package's Swift wrapper would replace this other file")


def _nth(package: Path, position: int) -> Path:
    """The package for one of the sets of shapes."""
    return package.with_suffix(f".shapes{position + 1}{_SUFFIX}") if position else package


def _earlier_extras(package: Path) -> set[Path]:
    """The further packages and the state that an earlier export under this name wrote."""
    if not (description := package.with_suffix(".json")).exists():
        return set()
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        facts = json.loads(description.read_bytes()) if description.is_file() else {}
        if {"platform", "minimum_os", "inputs", "outputs", "faults"} <= facts.keys():
            extras = {_nth(package, i + 1) for i in range(len(facts.get("other_shapes", ())))}
            return extras | ({package.with_suffix(".state")} if facts.get("state_file") else set())
    _keep(description, "The package's description would replace this other file")


@contextlib.contextmanager
def _replacing(package: Path) -> Iterator[str]:
    """A place for a new package. The older one stays until that is complete."""
    target = package.resolve()
    try:
        workspace = tempfile.TemporaryDirectory(dir=target.parent, prefix=".mpsgraph-")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(package)) from None
    with workspace as folder:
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


def _fixed_sets(executable: Executable, shapes: FeedShapes) -> list[list[Port]]:
    """The feeds for each distinct set of shapes."""
    sets: list[list[Port]] = []
    for each in _sets(shapes):
        ports = []
        for index, feed in enumerate(_feeds(executable, each)):
            if feed.shape is None or -1 in feed.shape:
                raise ValueError(
                    f"export: a package has fixed shapes, but placeholder {feed.name or index!r} "
                    "has unknown extents; give them in shapes="
                )
            ports.append(Port(feed.name or f"input{index}", feed.dtype, feed.shape))
        sets += [ports] * (ports not in sets)
    return sets


def _contents(
    executables: list[Executable], package: Path, sets: list[list[Port]], reports: list[Any]
) -> tuple[Export, list[bytes]]:
    """What `_core.write_packages` reports of each, and the parts of the state's file."""
    executable, assigned = executables[0], reports[0][1]
    if any(len(others) != len(assigned) for _, others in reports):
        raise ValueError("export: only some of these shapes have state, so export them apart")
    written = [each for report in reports for each in report[0]]
    variables = {variable._state.id: variable for variable in executable.variables.values()}
    program, ids = executable._program, executable._program.variable_ids
    state, parts, size = [], [], 0
    offsets: list[int | None] = []
    for index, value in assigned:
        variable = variables[ids[index]]
        state.append(Port(variable.name, variable.dtype.name, list(variable.shape)))
        is_zero = value.count(0) == len(value)
        offsets.append(None if is_zero else size)
        if not is_zero:
            parts.append(value)
            size += len(value)
    names = [*output_names(executable), *(port.name for port in state), "status"]
    packages = [
        Package(
            _nth(package, position).name,
            [*feeds, *state],
            order,
            [Port(name, *spec) for name, spec in zip(names, outputs, strict=False)],
            list(map(_without_folder, faults)),
        )
        for position, (feeds, (order, outputs, faults)) in enumerate(
            zip(sets, written, strict=True)
        )
    ]
    uses = zip(*(_core.describe_feeds(each._program) for each in executables), strict=True)
    used = [i for i, feeds in enumerate(uses) if any(is_used for *_, is_used in feeds)]
    file = package.with_suffix(".state").name if parts else None
    return Export(packages, used, program.feed_count, program.target_count, offsets, file), parts


def export(
    executable: Executable,
    path: str | os.PathLike[str],
    shapes: FeedShapes,
    platform: str,
    minimum_os: str | None,
) -> Path:
    """See `Executable.export`."""
    return export_together([(executable, shapes)], path, platform, minimum_os)


def export_together(
    recordings: Sequence[tuple[Executable, FeedShapes]],
    path: str | os.PathLike[str],
    platform: str,
    minimum_os: str | None,
) -> Path:
    """One export of a model that may have been recorded apart for its sets of shapes."""
    package = Path(path)
    if package.suffix != _SUFFIX:
        package = package.with_name(package.name + _SUFFIX)
    version = _deployment_target(platform, minimum_os)
    executables = [executable for executable, _ in recordings]
    groups = [_fixed_sets(*each) for each in recordings]
    sets = [feeds for group in groups for feeds in group]
    device = executables[0].device if executables[0].device.kind == "metal" else Device("metal")
    for executable in executables:
        executable._graph._placement.of_program(executable._program, device)  # refuses float64

    stale, packages = _earlier_extras(package), [_nth(package, i) for i in range(len(sets))]

    def claimed(extra: Path) -> Path:
        if extra.exists() and extra not in stale:
            _keep(extra, "The export would replace this other file")
        stale.discard(extra)
        return extra

    for each in (package, *map(claimed, packages[1:])):
        _check_package(each)
    _check_wrapper(package.with_suffix(".swift"))
    # Nothing takes an older file's place until all have been written.
    with contextlib.ExitStack() as stack:

        def write(target: Path, *parts: bytes) -> None:
            file = files.enter_context(atomic.writing(target))
            file.writelines(parts)
            file.flush()

        files = stack.enter_context(contextlib.ExitStack())
        drafts = (stack.enter_context(_replacing(each)) for each in packages)
        reports = []
        for executable, group in zip(executables, groups, strict=True):
            extents = [[port.shape for port in feeds] for feeds in group]
            paths = [next(drafts) for _ in group]
            reports.append(
                _core.write_packages(executable, device._context, extents, paths, platform, version)
            )
        contents, state = _contents(executables, package, sets, reports)
        facts = {"platform": platform, "minimum_os": version, **contents.described()}
        write(package.with_suffix(".json"), f"{json.dumps(facts, indent=2)}\n".encode())
        write(package.with_suffix(".swift"), swift.wrapper(package.stem, contents).encode())
        if state:
            write(claimed(package.with_suffix(".state")), *state)
    for extra in stale:
        if extra.is_symlink() or extra.suffix == ".state":
            extra.unlink(missing_ok=True)
        elif _is_package_or_empty(extra):
            shutil.rmtree(extra)
    return package
