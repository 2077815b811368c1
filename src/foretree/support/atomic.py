"""Writing a file so that a crash or a full disk never damages the one already there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    """A scratch path to write to. It takes the place of `path` only if the block succeeds."""
    target = _target(path)
    scratch = _scratch(target)
    try:
        with naming(path):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
        sync_folder(target.parent)
    finally:
        scratch.unlink(missing_ok=True)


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
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
