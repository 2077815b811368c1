"""A time column as numbers that sort: steps as they are, dates and clock times as microseconds."""

import numpy as np
import polars as pl

from foretree.logs.table import Table
from foretree.support.errors import InputError

_CLOCK = (
    r"(?i)^(?<date>.*?)[ T,]*(?:\b|T)(?<h>\d{1,2}):(?<m>\d\d)(?::(?<s>\d\d(?:[.,]\d+)?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt|(?<sign>[+-])(?<zh>\d\d):?(?<zm>\d\d)?)?$"
)
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?\.?[ -][a-z]{3,9}[ -]"
    r"\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})($|[ T,]+\d\d?:)|^\d\d?:\d\d:\d\d"
)
SECOND = 1_000_000


def is_timestamp(column: pl.Series) -> bool:
    """Whether a stored column holds dates or times of day, to judge by its first cells."""
    if column.dtype != pl.String:
        return column.dtype in (pl.Datetime, pl.Date, pl.Time)
    cells = column.head(1000).drop_nulls().str.strip_chars()
    return 2 * cells.str.contains(_DATE).sum() > len(cells)


def moments(table: Table, name: str) -> tuple[np.ndarray, bool]:
    """Each row's time, and whether it is in microseconds rather than the column's own unit."""
    column, style = table.raw(name), table.dialect.time_format
    clock = column.dtype == pl.String and ":" in str(column.drop_nulls().first())
    stamped = bool(is_timestamp(column) or clock or (style and column.dtype == pl.String))
    if not stamped:
        column = table.values(name)
        numbers = column.to_numpy() if column.dtype.is_integer() else table.numbers(name)
        if numbers.dtype.kind == "f":
            table.refuse(~np.isfinite(numbers), name, "is blank or infinite.")
        return numbers.astype(np.int64 if numbers.dtype.kind != "f" else float, copy=False), False
    if column.dtype == pl.String:
        text = table.text(name)
        table.refuse(text.is_null(), name, "is blank.")
        column = _by_format(text, style) if style else _by_sight(table, name, text)
        remedy = "Set time_format, such as '%d/%m/%Y %H:%M'."
        table.refuse(column.is_null(), name, f"holds {{}}, not a time like the others. {remedy}")
    elif column.dtype == pl.Time:
        column = column.cast(pl.Int64) // 1000
    else:
        column = column.dt.epoch("us")
    table.refuse(column.is_null(), name, "is blank.")
    return column.to_numpy(), True


def _by_format(text: pl.Series, style: str) -> pl.Series:
    try:
        return text.str.to_datetime(style, strict=False, time_zone="UTC").dt.epoch("us")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"time_format {style!r} is not a format of date and time.") from error


def _by_sight(table: Table, name: str, text: pl.Series) -> pl.Series:
    if text.head(100).str.contains(r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:[\d.]+$").all():
        iso = _by_format(text, f"%Y-%m-%d{text[0][10]}%H:%M:%S%.f")  # the usual case, and quicker
        if not iso.has_nulls():
            return iso
    pieces = text.str.extract_groups(_CLOCK).struct.unnest()
    number = {
        key: pl.col(key).str.replace(",", ".").cast(pl.Float64).fill_null(0)
        for key in ("h", "m", "s", "zh", "zm")
    }
    half = pl.col("half").str.to_lowercase()
    hours = (
        pl.when(half.is_null()).then(number["h"]).otherwise(number["h"] % 12 + 12 * (half == "pm"))
    )
    zone = (number["zh"] * 60 + number["zm"]) * pl.when(sign="-").then(-1).otherwise(1)
    seconds = (hours * 60 + number["m"] - zone) * 60 + number["s"]
    clock = pieces.select((seconds * SECOND).round().cast(pl.Int64)).to_series()
    dates = pieces["date"].fill_null(text)
    return clock if (dates == "").all() else _days(table, name, dates) + clock


def _days(table: Table, name: str, dates: pl.Series) -> pl.Series:
    """Midnight of each date. One order of day and month must hold for the whole column."""
    distinct = dates.unique()
    plain = distinct.str.replace_all(r"[-/., ]+", " ").str.replace(
        r"^(\S{1,2} \S+) (\d\d)$", "$1 20$2"
    )

    def read(*styles: str) -> pl.Series:
        tries = (plain.str.to_date(style, strict=False) for style in styles)
        return pl.select(
            pl.coalesce(each.set(each.dt.year() < 1000, None) for each in tries)
        ).to_series()

    clear = read("%Y %m %d", "%d %B %Y", "%B %d %Y")
    day_first, month_first = clear.fill_null(read("%d %m %Y")), clear.fill_null(read("%m %d %Y"))
    if day_first.null_count() == month_first.null_count() and len(distinct) > 1:
        # Nobody writes the month first with dots.
        doubtful = distinct.filter((day_first != month_first) & ~distinct.str.contains(r"\."))
        table.refuse(
            dates.is_in(doubtful.implode()),
            name,
            "holds {}, which could have the day or the month first. Set time_format, such as "
            "'%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'.",
        )
    days = min(day_first, month_first, key=pl.Series.null_count)
    return dates.replace_strict(distinct, days.dt.epoch("us"), return_dtype=pl.Int64)
