"""The one way in which we write a file."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = "str | os.PathLike[str]"


def _is_stream(path: str, old: os.stat_result) -> bool:
    """A pipe, a device, or a file that this process was given open, such as /dev/stdout."""
    is_given = re.match(r"/dev/(std(out|err)$|fd/)|/proc/\w+/fd/", os.path.abspath(path))
    return bool(is_given) or not stat.S_ISREG(old.st_mode)


def inherit_ownership(draft: str, old: str) -> None:
    """Gives a draft the owner, group and permissions of what it will replace."""
    ours, theirs = os.stat(draft), os.stat(old)
    if (ours.st_uid, ours.st_gid) != (theirs.st_uid, theirs.st_gid):
        try:
            os.chown(draft, theirs.st_uid, theirs.st_gid)
        except PermissionError:
            reason = "Replacing it would change its owner or group"
            raise PermissionError(errno.EPERM, reason, old) from None
    shutil.copystat(old, draft)
    os.utime(draft)


def sync(path: str) -> None:
    """Waits until a file, or the names in a folder, are on the disk."""
    with contextlib.suppress(OSError):  # not every file system can, nor every folder be read
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def writing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends well, and vanishes otherwise.

    It refuses what `open` would refuse, and any of `inputs`. A pipe or a device is written into.
    """
    given = os.fspath(path)
    path = os.fsdecode(given)
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    is_file = old and stat.S_ISREG(old.st_mode)
    if is_file and any(os.path.exists(each) and os.path.samefile(each, path) for each in inputs):
        raise ValueError(f"{path!r} is also an input, which writing it would destroy")
    if not os.path.basename(path) or (old and _is_stream(path, old)):
        # Standard output may be a log. Any other file would not load with two saves in it.
        is_standard = re.fullmatch(r"/.*/(stdout|stderr|fd/[12])", os.path.abspath(path))
        with open(given, "ab" if is_standard else "wb", buffering=0) as raw:
            # Only `raw` is closed after an error, since a flush could wait for ever for a reader.
            yield (stream := io.BufferedWriter(raw))
            stream.flush()
        return
    if old:
        os.close(os.open(given, os.O_WRONLY))
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".mpsgraph-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if old:
                inherit_ownership(draft, target)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (None, draft, target):
            raise OSError(error.errno, error.strerror, given) from None
        raise
    sync(os.path.dirname(target))
