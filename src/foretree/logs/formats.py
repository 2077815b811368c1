"""One reader for each kind of file, each through that format's own library."""

import json
import re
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
_NO_ANSWER = (
    r"(?i)^\W*(missing|unknown|refus|do(n.?t| not) know|no (answer|response|data)|n/?a$|dk$"
    r"|not (applicable|asked|answered|available|recorded|done|known|stated|assessed))"
)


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
    return part_of_arrays(arrays, str(path), options, path.parent)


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
        arrays = {
            name.replace("/", "."): (x.asstr() if h5py.check_string_dtype(x.dtype) else x)[()]
            for name, x in found.items()
        }
    if not any(name.endswith("observations") for name in arrays):
        # MATLAB and LabVIEW write a signal as one row or column
        arrays = {name: np.squeeze(each) for name, each in arrays.items()}
    return part_of_arrays(arrays, str(path), options, path.parent)


def _matlab(path: Path, options: Options) -> Part:
    with warnings.catch_warnings(record=True, action="always") as caught:
        stored = import_extra("pymatreader", "formats").read_mat(path)
    arrays = {name: x for name, x in stored.items() if not name.startswith("__")}
    if any("Complex objects" in str(each.message) for each in caught):
        raise InputError(
            f"{path} holds a MATLAB object, such as a table. Save its columns as arrays "
            "(table2struct with ToScalar), or use writetable."
        )
    for struct in arrays.values():  # Simulink's "structure with time"
        signals = struct.get("signals") if isinstance(struct, dict) else None
        if isinstance(signals, dict) and isinstance(signals.get("label"), list):
            pairs = enumerate(zip(signals["label"], struct.pop("signals")["values"], strict=True))
            struct |= {str(label) if len(label) else f"signal{i + 1}": x for i, (label, x) in pairs}
    if "__header__" not in stored:  # version 7.3's come in another order each time
        arrays = dict(sorted(flattened(arrays).items()))
    return part_of_arrays(arrays, str(path), options, path.parent)


def _statistical(path: Path, options: Options) -> Part:
    """Stata, SAS and SPSS. A column whose every value has a label is read as those labels."""
    readstat, suffix = import_extra("pyreadstat", "formats"), path.suffix.lower()[1:]
    reader = getattr(readstat, "read_" + {"zsav": "sav", "xpt": "xport"}.get(suffix, suffix))
    frame, details = reader(str(path), output_format="polars")
    notes = []
    for name, labels in details.variable_value_labels.items():
        values = (column := frame[name]).drop_nulls().unique().to_list()
        quoted = any(f"'{label}'" in str(options.reward) for label in labels.values())
        numeric = name_key(name) in options.numeric and not quoted
        if not numeric and len({labels.get(value) for value in values} - {None}) == len(values):
            texts = column.replace_strict(values, [labels[x] for x in values], default=None)
            frame = frame.with_columns(texts.cast(pl.String).cast(pl.Categorical))
        elif codes := [x for x in values if re.search(_NO_ANSWER, labels.get(x, ""))]:
            if numeric and len(values) == len(codes) + 1:
                continue  # beside one other value, "Refused" is the outcome itself
            frame = frame.with_columns(column.replace(codes, None))
            notes.append(f"{path}: in {name!r}, {codes} were taken as blank, as their labels say.")
    return Part(str(path), frame, 1, path.parent, notes=tuple(notes))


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
    # One object, on one line or many, is a whole document too.
    whole = start.startswith(b"[") or not re.search(rb"\A[^\n]*\}\s*\n\s*\S|\n\{", data)
    if not whole:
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
        for record in _records(parsed) if whole else [parsed]:
            if not isinstance(record, dict):
                raise InputError(f"{path}, row {line}: {record!r:.40} is not a JSON object.")
            yield json.dumps(record)


def _records(document: Any) -> list[Any]:
    """The rows of a list, or of lists in one; of the list in an object; or of named columns."""
    if isinstance(document, list):
        return [row for each in document for row in (each if isinstance(each, list) else [each])]
    columns = [list(x.values()) if isinstance(x, dict) else x for x in document.values()]
    lists = [each for each in columns if isinstance(each, list)]
    if len(lists) == len(columns) and len(set(map(len, lists))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    tables = (x for x in lists if x and isinstance(x[0], dict))
    return max(tables, key=len, default=[document])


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
