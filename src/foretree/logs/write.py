"""Writing tables and logs. Text stays text when a spreadsheet opens them."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from foretree.data.actions import DiscreteActions, JointActions
from foretree.data.names import spread_names
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.logs.layout import LAYOUT, WEIGHT, LogLayout
from foretree.support.atomic import PathLike, check_writable, replacing
from foretree.support.errors import InputError

SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".xlsx")
_SHEET = (1_048_575, 16_384)
#: In Parquet, a longer array is one column.
_MOST_SPREAD = 64


def check_output(path: PathLike, suffixes: tuple[str, ...] = SUFFIXES) -> str:
    """The kind of file to write. Refuses one that cannot be written, before the work is done."""
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InputError(f"Cannot write {path}: its name must end in one of {', '.join(suffixes)}.")
    check_writable(path)
    return suffix


def write_table(frame: pl.DataFrame, path: PathLike, layout: str | None = None) -> None:
    """Write `frame` in the format that the name of `path` gives."""
    suffix = check_output(path)
    if layout is not None and suffix != ".parquet":
        cells = pl.Series(LAYOUT, [layout]).extend_constant(None, frame.height - 1)
        frame = frame.with_columns(cells)
    # Polars and XlsxWriter hide a full disk in errors of their own, so Python does the writing.
    content = io.BytesIO()
    if suffix == ".parquet":
        frame.write_parquet(content, metadata=None if layout is None else {LAYOUT: layout})
    elif suffix == ".jsonl":
        frame.write_ndjson(content)
    elif suffix == ".xlsx":
        _write_workbook(frame, content)
    else:
        for_spreadsheet(frame).write_csv(content, separator="," if suffix == ".csv" else "\t")
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def for_spreadsheet(frame: pl.DataFrame) -> pl.DataFrame:
    """`frame` with an apostrophe before any text or name that a spreadsheet would run."""
    names = _defused(pl.Series(frame.columns))
    cells = [_defused(column) if column.dtype == pl.String else column for column in frame]
    return pl.DataFrame(dict(zip(names, cells, strict=True)))


def write_log(data: Transitions, path: PathLike) -> None:
    """Write transitions under the conventional names, so that `read_log` needs no option."""
    whole, footage = check_output(path) == ".parquet", data.footage
    layout, space = LogLayout(data.schema, data.action_space), data.action_space

    def observed(prefix: str) -> list[pl.Series]:
        if footage is None or not data.schema.has_large_frames:
            named = data.schema.unstack(data.next_observations if prefix else data.observations)
        elif whole:
            return footage_columns(data, layout, prefix)
        else:
            named = data.schema.named(footage.take(footage.later if prefix else footage.now))
        pairs = zip(layout.fields, named.values(), strict=True)
        return [each for field, x in pairs for each in columns(prefix + field.name, x, whole)]

    def allowed(mask: np.ndarray | None, prefix: str) -> list[pl.Series]:
        if mask is None or not isinstance(space, DiscreteActions):
            return []
        return [pl.Series(f"{prefix}allowed_{x}", mask[:, j]) for j, x in enumerate(space.labels)]

    numbers = data.actions.reshape(len(data), -1)
    actions = {"action": numbers[:, 0] if numbers.shape[1] == 1 else numbers}
    if isinstance(space, JointActions):
        actions = {f"action.{n}": x for n, x in space.by_column(data.encoded_actions).items()}
    frame = pl.DataFrame(
        [
            *columns("episode", data.episodes),
            *observed(""),
            *(each for name, values in actions.items() for each in columns(name, values)),
            *columns("reward", data.rewards),
            *observed("next_"),
            *columns("terminated", data.terminated),
            *columns("truncated", data.truncated),
            *([] if data.propensities is None else columns("propensity", data.propensities)),
            *([] if data.weights is None else columns(WEIGHT, data.weights)),
            *allowed(data.allowed, ""),
            *allowed(data.next_allowed, "next_"),
        ]
    )
    steps = frame.select(step=pl.int_range(pl.len()).over("episode")).to_series()
    write_table(frame.insert_column(1, steps), path, layout.to_text())


def footage_columns(data: Transitions, layout: LogLayout, prefix: str) -> list[pl.Series]:
    """A column for each field. A next frame is blank where its episode's next row holds it."""
    footage, found = data.footage, []
    assert footage is not None
    apart = np.append(footage.breaks | (data.episodes[1:] != data.episodes[:-1]), True)
    for i, field in enumerate(layout.fields):
        written = apart | (not prefix or i not in data.schema.frames)
        places = (footage.later if prefix else footage.now)[written]
        (values,) = (
            Schema((field,))
            .named(replace(footage, parts=(footage.parts[i],)).take(places))
            .values()
        )
        name = prefix + field.name
        (column,) = columns(name, values) if values.ndim == 1 else [pl.Series(name, values)]
        found.append(
            column.gather(pl.Series(written.cumsum() - 1).scatter(np.flatnonzero(~written), None))
        )
    return found


def columns(name: str, values: np.ndarray, whole: bool = False) -> list[pl.Series]:
    """(rows, *shape) values as one column for each number; if `whole`, an image as one column."""
    if values.dtype == object:
        return [
            pl.Series(name, [None if cell is None else str(cell) for cell in values], pl.String)
        ]
    if values.ndim == 1 or (whole and values[0].size > _MOST_SPREAD):
        return [pl.Series(name, values)]
    flat = np.ascontiguousarray(values.reshape(len(values), -1).T)
    return list(map(pl.Series, spread_names(name, values.shape[1:]), flat))


def _defused(text: pl.Series) -> pl.Series:
    risky = text.str.contains(r"^'*(\s*[=+\-@]|[\t\r])") & ~text.str.contains(
        r"^-[\d.,]+([eE][-+]?\d+)?$"
    )
    return ("'" + text).zip_with(risky, text)


class _Exact(float):
    """XlsxWriter formats a number to 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def _write_workbook(frame: pl.DataFrame, file: io.BytesIO) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    if frame.height > _SHEET[0] or frame.width > _SHEET[1]:
        raise InputError(f"A sheet cannot hold {frame.shape} cells. Write CSV or Parquet.")
    book = Workbook(file, {"constant_memory": True})
    sheet = book.add_worksheet()
    for i, row in enumerate([frame.columns, *frame.iter_rows()]):
        for j, cell in enumerate(row):
            if isinstance(cell, float) and np.isfinite(cell):
                sheet.write_number(i, j, _Exact(cell))
            elif isinstance(cell, int) and abs(cell) < 10**15:  # a sheet keeps 15 digits
                sheet.write(i, j, cell)
            elif cell is not None and cell == cell:
                sheet.write_string(i, j, str(cell))  # `write` would make formulas and links
    try:
        book.close()
    except FileCreateError as error:  # its scratch files found no room
        raise error.args[0] from None
