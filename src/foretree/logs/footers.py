"""The rows of a file that are no data: blank ones, and totals at its end."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from foretree.logs import numerals
from foretree.logs.table import Part
from foretree.support.errors import InputError

_SUMMARY = (
    r"(?i)^\W*((grand|sub)[- ]?)?(totals?|sum|mean|average|avg|median|summe|gesamt|totale|totaal"
    r"|somme|moyenne|mittelwert|итого)( \w+)?\W*$|^\S+ total\W*$"
)
_LAST_ROWS = 6  # as many as a table of summaries has
_EDITED_ROWS = 10**5  # a longer file was not added up by hand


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
    for column in part.frame.select(pl.col(pl.String)) if _is_edited(part) else ():
        for row in column.str.contains(_SUMMARY).arg_true()[:1]:
            if _summaries(part.frame[: row + 1], 1):
                raise InputError(
                    f"{part.name}, row {row + part.first_row} looks like a subtotal of the rows "
                    "above. Remove such rows, or set footer to 0 if it is data."
                )
    return part


def _is_edited(part: Part) -> bool:
    return not part.typed and len(part.frame) < _EDITED_ROWS


def _sums_up(part: Part, row: int, is_last: bool) -> bool:
    """Whether a row has a label such as Total that no row of data has, or holds columns' sums."""
    for name, cell in part.frame.row(row, named=True).items():
        if isinstance(cell, str) and re.search(_SUMMARY, cell):
            earlier = (part.frame[name][:row] == cell).arg_true()
            rows = part.frame[earlier[-1] + 1 : row + 1] if len(earlier) else None
            return rows is None or (is_last and _summaries(rows, 1))
    return is_last and _is_edited(part) and _summaries(part.frame[: row + 1], 2)


def _summaries(frame: pl.DataFrame, needed: int) -> bool:
    """Whether, in so many columns, the last row holds the sum or the mean of the others."""
    found = 0
    for column in frame.select(pl.selectors.numeric() | pl.selectors.string()):
        if column.dtype == pl.String:
            if not re.fullmatch(r"[^\w:]*\d[\W\d]*", column[-1] or ""):
                continue
            column = min(numerals.readings(column), key=pl.Series.null_count)
        above, (last,) = np.split(
            np.nan_to_num(column.cast(float).to_numpy(), posinf=0, neginf=0), [-1]
        )
        if last and np.count_nonzero(above) > needed:
            is_mean = last not in above and abs(above.mean() - last) < 1e-4 * above.std()
            found += bool(is_mean or np.isclose(above.sum(), last, rtol=1e-4))
    return found >= needed
