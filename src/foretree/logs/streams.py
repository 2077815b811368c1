"""A text file as UTF-8 with line feeds, whatever its compression, encoding and line ends."""

import zipfile
from pathlib import Path

from foretree.support.errors import InputError

#: A compressed file may grow to this size, or to `MAX_EXPANSION` times its own if that is more.
ALWAYS_ALLOWED = 2**28
MAX_EXPANSION = 200
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
#: More candidates than these make a short Western file pass for Chinese.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1250 cp1251"
#: Formats that are not text, by how their files start and by their usual suffixes.
_BINARY = {
    "an SQLite database": (b"SQLite format 3", ".sqlite .sqlite3 .db"),
    "a Python pickle, which could run code": (b"\x80\x04\x95", ".pkl .pickle .joblib .pt .pth"),
    "a LabVIEW TDMS file": (b"TDSm", ".tdms"),
    "an ASAM MDF file": (b"MDF     ", ".mdf .mf4"),
    "a NetCDF file": (b"CDF\x01", ".nc"),
    "a ROS bag": (b"#ROSBAG", ".bag .mcap"),
    "an Avro file": (b"Obj\x01", ".avro"),
    "an Access database": (b"\x00\x01\x00\x00Standard", ".mdb .accdb"),
    "a PDF document": (b"%PDF-", ".pdf"),
    "an XML file": (b"<?xml", ".xml"),
    "a web page": (b"<!DOCTYPE html", ".html .htm"),
    "an image": (b"\x89PNG", ".png .jpg .jpeg"),
    "a 7-Zip archive": (b"7z\xbc\xaf", ".7z"),
    "a zip archive, such as a workbook (.xlsx)": (b"PK\x03\x04", ""),
    "an old Office file, such as a workbook (.xls)": (b"\xd0\xcf\x11\xe0", ""),
    "a Parquet file (.parquet)": (b"PAR1\x15", ""),
    "an HDF5 file (.h5)": (b"\x89HDF", ""),
    "a MATLAB file (.mat)": (b"MATLAB 5.0 MAT", ""),
}


def check_expansion(path: Path, size: int) -> None:
    if size > (limit := max(ALWAYS_ALLOWED, MAX_EXPANSION * path.stat().st_size)):
        raise InputError(
            f"{path} expands to more than {limit:,} bytes, the limit for a file of its size. "
            "If it is really a log, unpack it first."
        )


def check_archive(path: Path) -> list[zipfile.ZipInfo]:
    """The files in a zip archive (a workbook and an .npz are such), if they are not too large."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    check_expansion(path, sum(member.file_size for member in members))
    return [m for m in members if not m.is_dir() and not m.filename.startswith("__MACOSX")]


def file_text(path: Path, encoding: str | None) -> bytes:
    data = _unpacked(path).removesuffix(b"\x1a")  # DOS's mark for the end
    data = data.rstrip(b"\0") if data.endswith(bytes(4)) else data  # room that a logger never used
    for kind, (start, suffixes) in _BINARY.items():
        if data.startswith(start) or path.suffix.lower() in suffixes.split():
            advice = "Export it as CSV or Parquet" if suffixes else "Give it that suffix"
            raise InputError(f"{path} is {kind}. {advice}.")
    if encoding or not data.isascii() or b"\0" in data[:100]:
        import chardet

        encoding = encoding or chardet.detect(
            data, max_bytes=2**24, include_encodings=_ENCODINGS.split()
        ).get("encoding")
        if encoding is None:
            raise InputError(
                f"{path} is not text, and foretree has no reader for {path.suffix or 'such'} "
                "files. Export it as CSV or Parquet."
            )
        try:
            data = data.decode(encoding).removeprefix("\ufeff").encode()
        except LookupError as error:
            raise InputError(f"encoding {encoding!r} is not known. Try 'cp1252'.") from error
        except UnicodeError as error:
            raise InputError(
                f"{path} is not text in the encoding that it seemed to have ({error}). "
                "Set encoding, for example to 'cp1252'."
            ) from error
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _unpacked(path: Path) -> bytes:
    from xopen import xopen

    if path.suffix.lower() == ".zip":
        if len(members := check_archive(path)) != 1:
            raise InputError(f"{path} holds {len(members)} files, not one. Unpack it first.")
        with zipfile.ZipFile(path) as archive:
            return archive.read(members[0])
    with xopen(path, "rb", threads=0) as file:
        parts, size = [], 0
        while part := file.read(max(path.stat().st_size, 2**24)):
            parts.append(part)
            if path.is_file():  # a pipe has no size
                check_expansion(path, size := size + len(part))
        return b"".join(parts)
