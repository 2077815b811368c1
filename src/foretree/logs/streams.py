"""A file's text, in blocks, whatever its compression, encoding and line ends."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foretree.support.errors import InputError

#: Characters read at a time, so that a file's text is never all in memory.
BLOCK = 2**24
MAX_LINE = 2**26
#: A compressed file may grow to this size, or to `MAX_EXPANSION` times its own if that is more.
ALWAYS_ALLOWED = 2**28
MAX_EXPANSION = 200
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
#: More candidates than these make a short Western file pass for Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS_OF_WINDOWS = ("cp1252", "cp1250", "cp1251")


def check_expansion(path: Path, size: int) -> None:
    limit = max(ALWAYS_ALLOWED, MAX_EXPANSION * path.stat().st_size)
    if size > limit and path.is_file():
        raise InputError(
            f"{path} expands to more than {limit:,} bytes, the limit for a file of its size. "
            "If it is really a log, unpack it first."
        )


def check_archive(path: Path) -> list[zipfile.ZipInfo]:
    """The files in a zip archive (a workbook and an .npz are such), if they are not too large."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is empty, damaged, or not what its name says.") from error
    check_expansion(path, sum(member.file_size for member in members))
    return [m for m in members if not m.is_dir() and not m.filename.startswith("__MACOSX")]


def text_blocks(path: Path, encoding: str | None) -> Iterator[str]:
    """The text in runs of whole lines, each line ended by a line feed."""
    try:
        with _decoded(path, encoding) as file:
            size = 0
            while block := file.read(BLOCK):
                if len(rest := file.readline(MAX_LINE)) == MAX_LINE:
                    raise InputError(f"{path} has a line of over {MAX_LINE:,} characters.")
                check_expansion(path, size := size + len(block) + len(rest))
                yield block + rest
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in the encoding that it seemed to have ({error}). "
            "Set encoding, for example to 'cp1252'."
        ) from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"Cannot read {path}: {error}") from error


def _decoded(path: Path, encoding: str | None) -> io.TextIOWrapper:
    import chardet

    stream = io.BufferedReader(_opened(path), BLOCK)
    encoding = encoding or chardet.detect(
        stream.peek(), max_bytes=BLOCK, include_encodings=_ENCODINGS + _ENCODINGS_OF_WINDOWS
    ).get("encoding")
    try:
        return io.TextIOWrapper(stream, encoding or "utf-8")
    except LookupError as error:
        stream.close()
        raise InputError(f"encoding {encoding!r} is not known. Try 'utf-8' or 'cp1252'.") from error


def _opened(path: Path) -> Any:
    if path.suffix.lower() != ".zip":
        from xopen import xopen

        return xopen(path, "rb", threads=0)
    if len(members := check_archive(path)) != 1:
        raise InputError(f"{path} holds {len(members)} files, not one. Unpack it first.")
    with zipfile.ZipFile(path) as archive:
        return archive.open(members[0])
