"""The rows of a file that are no data: blank ones, and totals at its end."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from foretree.logs import numerals
from foretree.logs.table import Part
from foretree.support.errors import InputError

_SUMMARY = re.compile(
    r"(?i)^\W*((grand|sub)[- ]?)?(totals?|sum|mean|average|avg|median|summe|gesamt|totale|totaal"
    r"|somme|moyenne|mittelwert|итого)( \w+)?\W*$|^\S+ total\W*$"
)
_LAST_ROWS = 6  # as many as a table of summaries has


def blank_rows(frame: pl.DataFrame) -> np.ndarray:
    """The rows that hold nothing. Each column looks only at the rows still in question."""
    rows = None
    for column in sorted(frame, key=lambda each: not each.dtype.is_numeric()):
        cells = column if rows is None else column.gather(rows)
        blank = cells.is_null()
        if cells.dtype == pl.String:
            blank |= cells.str.strip_chars() == ""
        elif cells.dtype.is_float():
            blank |= cells.is_nan()
        rows = blank.arg_true() if rows is None else rows.filter(blank)
        if rows.is_empty():
            break
    return np.asarray(rows)


def without_footer(part: Part, footer: int | None) -> Part:
    """`part` without its last `footer` rows. If that is not given, ask about any that sum up."""
    if footer == 0 or (footer is None and part.layout):
        return part
    count = (footer or 0) + 1_000
    tail = part.frame.tail(count)
    rows = np.delete(np.arange(len(tail)), blank_rows(tail)) + len(part.frame) - len(tail)
    if footer is not None:
        return replace(
            part, frame=part.frame.head(int(rows[-footer:].min(initial=len(part.frame))))
        )
    last = rows[-_LAST_ROWS:].tolist()
    if totals := [row for row in last if _sums_up(part, row, row == last[-1])]:
        row = min(x for x in totals if {y for y in last if x <= y <= totals[-1]} <= set(totals))
        raise InputError(
            f"{part.name}, row {row + part.first_row} looks like a total or a mean of the rows "
            f"above. Set footer to {(rows >= row).sum()} to leave it out, with what follows, or to "
            "0 if it is data. Subtotals further up must be removed."
        )
    return part


def _sums_up(part: Part, row: int, is_last: bool) -> bool:
    """Whether a row has a label such as Total that no row of data has, or holds columns' sums."""
    frame, start, needed = part.frame, 0, 2
    for name, cell in frame.row(row, named=True).items():
        if isinstance(cell, str) and _SUMMARY.search(cell):
            earlier = (frame[name][:row] == cell).arg_true()
            if earlier.is_empty():
                return True
            start, needed = int(earlier[-1]) + 1, 1
    # Sums take a pass over the file, and only files that people edit have them without a label.
    if not (is_last and row - start > needed and (needed == 1 or (not part.typed and row < 10**5))):
        return False
    sums = 0
    for column in frame[start : row + 1].select(pl.selectors.numeric() | pl.selectors.string()):
        if column.dtype == pl.String:
            if not re.fullmatch(r"[^\w:]*\d[\W\d]*", column[-1] or ""):
                continue
            column = min(numerals.readings(column), key=pl.Series.null_count)
        above, (last,) = np.split(np.nan_to_num(column.cast(pl.Float64).to_numpy()), [-1])
        if last and np.count_nonzero(above) > needed:
            sums += bool(np.isclose(above.sum(), last, rtol=1e-4))
    return sums >= needed
