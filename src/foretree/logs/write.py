"""Writing tables and logs. Text stays text when a spreadsheet opens them."""

from pathlib import Path

import numpy as np
import polars as pl

from foretree.data.actions import DiscreteActions
from foretree.data.names import spread_names
from foretree.data.transitions import Transitions
from foretree.logs.layout import LAYOUT, Layout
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
    with replacing(path) as scratch:
        if suffix == ".parquet":
            frame.write_parquet(scratch, metadata=None if layout is None else {LAYOUT: layout})
        elif suffix == ".jsonl":
            frame.write_ndjson(scratch)
        elif suffix == ".xlsx":
            _write_workbook(frame, scratch)
        else:
            for_spreadsheet(frame).write_csv(scratch, separator="," if suffix == ".csv" else "\t")


def for_spreadsheet(frame: pl.DataFrame) -> pl.DataFrame:
    """`frame` with an apostrophe before any text or name that a spreadsheet would run."""
    names = _defused(pl.Series(frame.columns))
    cells = [_defused(column) if column.dtype == pl.String else column for column in frame]
    return pl.DataFrame(dict(zip(names, cells, strict=True)))


def write_log(data: Transitions, path: PathLike) -> None:
    """Write transitions under the conventional names, so that `read_log` needs no option."""
    whole = check_output(path) == ".parquet"
    layout, space = Layout(data.schema, data.action_space), data.action_space

    def observed(rows: np.ndarray, prefix: str) -> list[pl.Series]:
        named = zip(layout.fields, data.schema.unstack(rows).values(), strict=True)
        return [
            each for field, values in named for each in columns(prefix + field.name, values, whole)
        ]

    def allowed(mask: np.ndarray | None, prefix: str) -> list[pl.Series]:
        if mask is None or not isinstance(space, DiscreteActions):
            return []
        return [pl.Series(f"{prefix}allowed_{x}", mask[:, j]) for j, x in enumerate(space.labels)]

    actions = data.actions.reshape(len(data), -1)
    frame = pl.DataFrame(
        [
            *columns("episode", data.episodes),
            *observed(data.observations, ""),
            *columns("action", actions[:, 0] if actions.shape[1] == 1 else actions),
            *columns("reward", data.rewards),
            *observed(data.next_observations, "next_"),
            *columns("terminated", data.terminated),
            *columns("truncated", data.truncated),
            *([] if data.propensities is None else columns("propensity", data.propensities)),
            *allowed(data.allowed, ""),
            *allowed(data.next_allowed, "next_"),
        ]
    )
    steps = frame.select(step=pl.int_range(pl.len()).over("episode")).to_series()
    write_table(frame.insert_column(1, steps), path, layout.to_text())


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


def _write_workbook(frame: pl.DataFrame, path: Path) -> None:
    from xlsxwriter import Workbook

    if frame.height > _SHEET[0] or frame.width > _SHEET[1]:
        raise InputError(f"A sheet cannot hold {frame.shape} cells. Write CSV or Parquet.")
    with Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate([frame.columns, *frame.iter_rows()]):
            for j, cell in enumerate(row):
                if isinstance(cell, int | float) and np.isfinite(float(cell)):
                    sheet.write(i, j, cell)
                elif cell is not None and cell == cell:
                    sheet.write_string(i, j, str(cell))  # `write` would make formulas and links
