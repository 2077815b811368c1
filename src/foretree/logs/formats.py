"""One reader for each kind of file."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import listing, name_key, suggestion
from foretree.data.names import flattened
from foretree.logs.delimited import read_delimited
from foretree.logs.header import SEARCHED_ROWS, column_names, find_header
from foretree.logs.layout import CONVENTIONAL, LAYOUT
from foretree.logs.streams import check_archive, text_blocks
from foretree.logs.table import Dialect, Part
from foretree.support.errors import InputError

MAX_CELLS = 4_000_000_000
#: The names that D4RL, Minari and Stable-Baselines3 give their arrays.
_ARRAY_NAMES = {
    name: column
    for column, names in {
        "observation": "observations obs states",
        "next_observation": "next_observations next_obs next_states",
        "action": "actions",
        "reward": "rewards",
        "terminated": "terminals terminations",
        "truncated": "timeouts truncations",
        "episode": "episodes",
        "propensity": "propensities",
    }.items()
    for name in names.split()
}


def read_parquet(path: Path, dialect: Dialect) -> Part:
    try:
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
        if cells > MAX_CELLS:
            raise InputError(f"{path} holds {cells:,} cells; the limit is {MAX_CELLS:,}.")
        with path.open("rb") as file:
            layout = pl.read_parquet_metadata(file).get(LAYOUT)
        return Part(str(path), scan.collect(), folder=path.parent, layout=layout)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path} is damaged, or is not Parquet: {_brief(error)}") from error


def read_arrays(path: Path, dialect: Dialect) -> Part:
    check_archive(path)
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} must hold plain arrays of numbers or text: {error}") from error
    return Part(str(path), frame_of_arrays(arrays, str(path), dialect), folder=path.parent)


def frame_of_arrays(arrays: Mapping[Any, Any], source: str, dialect: Dialect) -> pl.DataFrame:
    """Arrays or lists with one entry for each row, by name."""
    named = flattened({k: list(v) if isinstance(v, tuple) else v for k, v in arrays.items()})
    expected, columns = set(dialect.expected), []
    for name, values in named.items():
        if (
            isinstance(values, str)
            or not hasattr(values, "__len__")
            or not getattr(values, "ndim", 1)
        ):
            continue  # a setting stored beside the arrays
        head, dot, tail = name.partition(".")
        if head not in expected and (usual := _ARRAY_NAMES.get(head)) and usual not in named:
            name = usual + dot + tail
        if name in CONVENTIONAL and getattr(values, "shape", ())[1:] == (1,):
            values = values[:, 0]
        columns.append(series(name, values, source))
    if len({len(column) for column in columns}) > 1:
        lengths = listing(f"{column.name} {len(column):,}" for column in columns)
        raise InputError(f"{source}: each array needs one entry per row, but they have: {lengths}.")
    return pl.DataFrame(columns)


def series(name: str, values: Any, source: str) -> pl.Series:
    """A column of any Python values. Where they are of several types, it is text."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        values = values.astype(str)
    try:
        if isinstance(values, np.ndarray) and values.dtype != object:
            return pl.Series(name, values)
        cells = [None if isinstance(cell, float) and cell != cell else cell for cell in values]
        if cells and all(isinstance(cell, np.ndarray) for cell in cells):
            return pl.Series(name, np.stack(list(values)))
        if len(kinds := set(map(type, cells)) - {type(None)}) > 1 and not kinds <= {int, float}:
            cells = [None if cell is None else _text(cell) for cell in cells]
        return pl.Series(name, cells, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{source}: cannot read column {name!r}: {_brief(error)}") from error


def frame_of_pandas(frame: Any, source: str) -> pl.DataFrame:
    """A pandas frame, with its index as columns if that has names or dates. Needs no PyArrow."""
    if frame.index.name is None and frame.index.dtype.kind == "M":
        frame = frame.rename_axis("index")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for name, (_, column) in zip(column_names(frame.columns, source), frame.items(), strict=True):
        if getattr(column.dtype, "tz", None):
            column = column.dt.tz_convert(None)
        plain = isinstance(column.dtype, np.dtype) and column.dtype != object
        values = column.to_numpy() if plain else column.astype(object).to_numpy(na_value=None)
        made = series(name, values, source)
        is_category = column.dtype == "category" and made.dtype == pl.String
        columns.append(made.cast(pl.Categorical) if is_category else made)
    return pl.DataFrame(columns)


def read_workbook(path: Path, dialect: Dialect) -> Part:
    from python_calamine import CalamineError, CalamineWorkbook

    if path.suffix.lower() != ".xls":
        check_archive(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = [n for n in book.sheet_names if name_key(n) == name_key(dialect.sheet or n)]
            if not names:
                hint = suggestion(dialect.sheet, book.sheet_names)
                raise InputError(f"{path} has no sheet {dialect.sheet!r}. {hint}")
            sheets = {
                n: book.get_sheet_by_name(n, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for n in names
            }
    except CalamineError as error:
        raise InputError(f"{path} is damaged, or is not a workbook: {error}") from error
    headers = {
        name: find_header(
            [list(map(_label, row)) for row in rows[:SEARCHED_ROWS]], dialect.expected
        )
        for name, rows in sheets.items()
    }
    name = max(headers, key=lambda each: headers[each].score)
    header = headers[name]
    rivals = [each for each in headers if headers[each].score[0] == header.score[0] > 0]
    if len(rivals) > 1:
        raise InputError(f"{path} has a log on each of the sheets {rivals}. Set sheet to one.")
    source = str(path) if len(sheets) == 1 else f"{path}, sheet {name!r}"
    rows = sheets[name][header.data_row :]
    frame = pl.DataFrame(
        [
            series(column, [None if row[i] == "" else row[i] for row in rows], source)
            for i, column in enumerate(column_names(header.cells, source))
        ]
    )
    notes = header.notes(source)
    return Part(source, frame, header.data_row + 1, path.parent, typed=False, notes=notes)


def read_text(path: Path, dialect: Dialect) -> Part:
    """JSON Lines, a JSON list of records, or a table with separators."""
    blocks = text_blocks(path, dialect.encoding)
    first = next(blocks, "").removeprefix("\ufeff")
    start = "".join(first[:1000].split())
    if not start.startswith(("{", "[{")) and not {".json", ".jsonl", ".ndjson"}.intersection(
        suffix.lower() for suffix in path.suffixes[-2:]
    ):
        return read_delimited(path, first, blocks, dialect)
    if not start:
        raise InputError(f"{path} is empty.")
    texts = chain([first], blocks)
    whole = start.startswith("[")
    try:
        frames = list(_json_frames(path, iter(["".join(texts)]) if whole else texts, whole))
        frame = pl.concat(frames, how="diagonal_relaxed")
        like = None
        with suppress(ValueError):  # Polars does not keep the order of keys
            like = json.JSONDecoder().raw_decode(first, first.index("{"))[0]
        return Part(str(path), pl.DataFrame([*leaves(frame.to_dict(), like)]), 1, path.parent)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, RecursionError) as error:
        raise InputError(f"{path}: the records differ in form: {_brief(error)}") from error


def leaves(
    columns: dict[str, pl.Series], like: Any = None, prefix: str = ""
) -> Iterator[pl.Series]:
    """Nested columns as flat ones such as `state.angle`, in the order of the record `like`."""
    like = like if isinstance(like, dict) else {}
    keys = [key for key in {**like, **columns} if key in columns]
    for key in sorted(keys, key=int) if prefix and all(map(str.isdecimal, keys)) else keys:
        if (column := columns[key]).dtype == pl.Struct:
            yield from leaves(column.struct.unnest().to_dict(), like.get(key), f"{prefix}{key}.")
        else:
            yield column.alias(prefix + key)


def _json_frames(path: Path, texts: Iterator[str], whole: bool) -> Iterator[pl.DataFrame]:
    line = 1
    for text in texts:
        frame = None
        if not whole:
            with suppress(pl.exceptions.PolarsError):
                frame = pl.read_ndjson(text.encode(), infer_schema_length=None)
        if frame is None:
            # Python's parser takes the NaN that Python writes, and can say where a fault is.
            lines = "\n".join(_json_lines(path, [text] if whole else text.split("\n"), line, whole))
            frame = pl.read_ndjson(lines.encode(), infer_schema_length=None)
        yield frame
        line += text.count("\n")


def _json_lines(path: Path, pieces: list[str], first_line: int, whole: bool) -> Iterator[str]:
    for line, piece in enumerate(pieces, first_line):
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


def _label(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _text(cell: Any) -> str:
    """A cell of a mixed column. A number gets a form that no decimal mark can misread."""
    text = _label(cell)
    return (
        text + "0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text
    )


def _brief(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200]
