"""One reader for each kind of file, each through that format's own library."""

import json
import posixpath
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.data.names import flattened
from foretree.logs.arrays import brief, frame_of_pandas, leaves, part_of_arrays
from foretree.logs.delimited import read_delimited
from foretree.logs.layout import LAYOUT
from foretree.logs.options import Options
from foretree.logs.streams import COMPRESSED, check_archive, check_expansion, file_text
from foretree.logs.table import Part
from foretree.logs.workbooks import read_workbook
from foretree.support.errors import ForetreeError, InputError, import_extra

MAX_CELLS = 4_000_000_000


def read_file(path: Path, options: Options) -> Part:
    kind, reader = READERS.get(path.suffix.lower(), ("a table", _text))
    try:
        return reader(path, options)
    except (ForetreeError, MemoryError, PermissionError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # each library has its own
        raise InputError(f"Cannot read {path} as {kind}: {brief(error)}") from error


def _parquet(path: Path, options: Options) -> Part:
    scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
    cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
    if cells > MAX_CELLS:
        raise InputError(f"{path} holds {cells:,} cells; the limit is {MAX_CELLS:,}.")
    with path.open("rb") as file:
        layout = pl.read_parquet_metadata(file).get(LAYOUT)
    return Part(str(path), scan.collect(), folder=path.parent, layout=layout)


def _arrow(path: Path, options: Options) -> Part:
    return Part(str(path), pl.read_ipc(path.read_bytes()), folder=path.parent)


def _numpy(path: Path, options: Options) -> Part:
    if path.suffix.lower() == ".npy":
        arrays = {path.stem: np.load(path, allow_pickle=False)}
    else:
        check_archive(path)
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
    return part_of_arrays(_by_field(arrays), str(path), options, path.parent)


def _hdf5(path: Path, options: Options) -> Part:
    h5py = import_extra("h5py", "formats")
    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        found = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
        check_expansion(path, sum(each.nbytes for each in found.values()))
        if any(each.external or each.is_virtual for each in found.values()):
            raise InputError(f"{path} keeps its data in other files. Give those instead.")
        if any("pandas_type" in file[name].attrs for name in names):
            raise InputError(f"{path} is a pandas store. Pass pandas.read_hdf(path) instead.")
        group = posixpath.commonpath(map(posixpath.dirname, found))
        arrays = {
            posixpath.relpath(name, group or ".").replace("/", "."): (
                x.asstr() if h5py.check_string_dtype(x.dtype) else x
            )[()]
            for name, x in found.items()
        }
    if "observations" not in arrays:  # MATLAB and LabVIEW write a signal as one row or column
        arrays = {name: np.squeeze(each) for name, each in arrays.items()}
    return part_of_arrays(_by_field(arrays), str(path), options, path.parent)


def _matlab(path: Path, options: Options) -> Part:
    with warnings.catch_warnings(record=True, action="always") as caught:
        stored = import_extra("pymatreader", "formats").read_mat(path)
    arrays = {name: x for name, x in stored.items() if not name.startswith("__")}
    if any("Complex objects" in str(each.message) for each in caught):
        raise InputError(
            f"{path} holds a MATLAB object, such as a table. Save its columns as arrays "
            "(table2struct with ToScalar), or use writetable."
        )
    if len(arrays) == 1 and isinstance(only := next(iter(arrays.values())), dict):
        arrays = only  # one struct of columns
    if "__header__" not in stored:  # version 7.3's come in another order each time
        arrays = dict(sorted(flattened(arrays).items()))
    return part_of_arrays(arrays, str(path), options, path.parent)


def _statistical(path: Path, options: Options) -> Part:
    """Stata, SAS and SPSS. A column whose every value has a label is read as those labels."""
    readstat, suffix = import_extra("pyreadstat", "formats"), path.suffix.lower()[1:]
    reader = getattr(readstat, "read_" + {"zsav": "sav", "xpt": "xport"}.get(suffix, suffix))
    frame, details = reader(str(path), output_format="polars")
    for name, labels in details.variable_value_labels.items():
        values = frame[name].drop_nulls().unique().to_list()
        numeric = name_key(name) in options.numeric
        if not numeric and len({labels.get(value) for value in values} - {None}) == len(values):
            texts = frame[name].replace_strict(values, [labels[x] for x in values], default=None)
            frame = frame.with_columns(texts.cast(pl.String))
    return Part(str(path), frame, 1, path.parent)


def _r_data(path: Path, options: Options) -> Part:
    rdata = import_extra("rdata", "formats")
    parsed = rdata.parser.parse_file(path, extension=path.suffix.lower().replace(".rdata", ".rda"))
    clocks = {"Date": 86_400e6, "POSIXct": 1e6}  # microseconds in their units
    makers = rdata.conversion.DEFAULT_CLASS_MAP | {
        kind: lambda x, _, unit=unit: (np.asarray(x) * unit).astype("M8[us]")
        for kind, unit in clocks.items()
    }
    with warnings.catch_warnings(action="ignore"):  # of classes that a data frame also has
        stored = rdata.conversion.convert(parsed, makers)
    objects = stored if isinstance(stored, dict) else {path.stem: stored}
    frames = {str(name): each for name, each in objects.items() if hasattr(each, "columns")}
    if not frames:
        return part_of_arrays(objects, str(path), options, path.parent)
    if len(chosen := [name for name in frames if options.sheet in (None, name)]) != 1:
        raise InputError(f"{path} holds the data frames {list(frames)}. Set sheet to one.")
    return Part(str(path), frame_of_pandas(frames[chosen[0]], str(path)), 1, path.parent)


def _by_field(arrays: dict[str, Any]) -> dict[str, Any]:
    """An array of records as its fields."""
    fields: dict[str, Any] = {}
    for name, array in arrays.items():
        prefix, parts = f"{name}." * (len(arrays) > 1), np.asarray(array).dtype.names
        fields |= {prefix + part: array[part] for part in parts} if parts else {name: array}
    return fields


def _text(path: Path, options: Options) -> Part:
    """JSON Lines, a JSON list of records, or a table with separators."""
    data = file_text(path, options.encoding)
    start = b"".join(data[:1000].split())
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if not start or not (
        start.startswith((b"{", b"[{")) or suffixes & {".json", ".jsonl", ".ndjson"}
    ):
        return read_delimited(path, data, options)
    frame = like = None
    if not (whole := start.startswith(b"[")):
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(data, infer_schema_length=None)
    if frame is None:
        # Python's parser takes the NaN that Python writes, and can say where a fault is.
        data = "\n".join(_json_lines(path, data.decode(), whole)).encode()
        frame = pl.read_ndjson(data, infer_schema_length=None)
    with suppress(ValueError):  # Polars does not keep the order of keys
        like = json.loads(data[: data.find(b"\n") + 1 or None])
    return Part(str(path), pl.DataFrame([*leaves(frame.to_dict(), like)]), 1, path.parent)


def _json_lines(path: Path, text: str, whole: bool) -> Iterator[str]:
    for line, piece in enumerate([text] if whole else text.split("\n"), 1):
        if not piece.strip():
            continue
        try:
            parsed = json.loads(piece, parse_constant=lambda word: None if word == "NaN" else word)
        except json.JSONDecodeError as error:
            text = piece.split("\n")[error.lineno - 1]
            raise InputError(
                f"{path}, row {line + error.lineno - 1} is not JSON: {error.msg} at character "
                f"{error.colno}, in {text!r:.60}."
            ) from error
        for record in parsed if whole else [parsed]:
            if not isinstance(record, dict):
                raise InputError(f"{path}, row {line}: {record!r:.40} is not a JSON object.")
            yield json.dumps(record)


#: By suffix: what a file should be, and its reader. A file with any other suffix is text.
READERS: dict[str, tuple[str, Callable[[Path, Options], Part]]] = {
    suffix: (kind, reader)
    for kind, reader, suffixes in (
        ("a table", _text, " ".join((".csv .tsv .lvm .jsonl .ndjson", *COMPRESSED))),
        ("Parquet", _parquet, ".parquet .pq"),
        ("Arrow", _arrow, ".arrow .feather"),
        ("a workbook", read_workbook, ".xlsx .xlsm .xlsb .xls .ods"),
        ("plain arrays of numbers or text", _numpy, ".npz .npy"),
        ("HDF5", _hdf5, ".h5 .hdf5 .hdf"),
        ("a MATLAB file", _matlab, ".mat"),
        ("a Stata file", _statistical, ".dta"),
        ("a SAS file", _statistical, ".sas7bdat .xpt"),
        ("an SPSS file", _statistical, ".sav .zsav .por"),
        ("R data", _r_data, ".rds .rda .rdata"),
    )
    for suffix in suffixes.split()
}
