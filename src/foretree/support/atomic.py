"""Writing a file so that a crash or a full disk never damages the one already there."""

import filecmp
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from foretree.support.errors import InputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work is done."""
    scratch = _scratch(_target(path))
    try:
        scratch.write_bytes(b"\0")  # permissions do not tell of a full or read-only disk
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A scratch path to write to. It takes the place of `path` only if the block succeeds.

    The new file has the permissions of the one that it replaces.
    """
    target = _target(path)
    scratch = _scratch(target)
    try:
        with naming(path):
            if exists := target.exists():  # what was private stays so while it is written
                scratch.touch(0o600)
            yield scratch
            with scratch.open("rb+") as file:
                sync(file.fileno())
            if exists:
                _copy_permissions(target, scratch)
            scratch.replace(target)
        sync_folder(target.parent)
    finally:
        scratch.unlink(missing_ok=True)


def is_occupied(path: Path) -> bool:
    """Whether there is a file with anything in it."""
    return path.exists() and path.stat().st_size > 0


def free_name(path: Path) -> Path:
    """The first of `log.1.csv`, `log.2.csv`, ... that does not exist."""
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def write_beside(path: Path, write: Callable[[Path], object]) -> Path:
    """Call `write` on `path` or, if that holds something else, on a free name. Gives the file."""
    if not is_occupied(path):
        write(path)
        return path
    write(other := free_name(path))
    if not filecmp.cmp(path, other, shallow=False):
        return other
    other.unlink()
    return path


def sync(descriptor: int) -> None:
    """Wait until a file is on the disk. On macOS, `fsync` leaves it in the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # network volumes do not support it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Put the file's name in an error such as a full disk's, which comes with none."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = os.fspath(path)
        raise


def sync_folder(folder: Path) -> None:
    """Make a folder's new names survive a power cut, where the system has a way to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def _copy_permissions(source: Path, target: Path) -> None:
    """As far as this user and this file system may: the group, the owner and the mode."""
    with suppress(OSError):
        status = source.stat()
        if sys.platform != "win32":
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    with suppress(OSError):
        shutil.copymode(source, target)


def _target(path: PathLike) -> Path:
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {Path(path).parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {Path(path).parent} is read-only.")
    return target


def _scratch(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(4)}.{target.name}")
