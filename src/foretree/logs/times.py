"""A time column as numbers that sort: steps as they are, dates and clock times as microseconds."""

import re
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.logs.table import Table
from foretree.support.errors import InputError

_CLOCK = (
    r"(?i)^(?<date>.*?)[ T,]*(?:\b|T)(?<h>\d+):(?<m>\d\d)(?::(?<s>\d\d(?:[.,]\d+)?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zh>\d\d):?(?<zm>\d\d)?)?"
    r"(?: ?[a-z]{2,3}t| utc| \(.*\))?$"
)
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?\.?[ -][a-z]{3,9}[ -]"
    r"\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})($|[ T,]+\d\d?:)|^\d\d?:\d\d:\d\d"
    r"|^(\d\d?[-/.]\d\d?\.?|\d\d?[ -][a-z]{3}|[a-z]{3} +\d\d?) +\d\d?:\d\d"
)
#: Other ways to write a time, each with its usual form.
_SPELLINGS = {
    r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +": "",
    r"^(\D+\d+) (\d\d:[\d:]+)( [A-Z]+)? (\d{4})$": "$1 $4 $2",  # C's ctime
    r"^(\d\d)([A-Za-z]{3})(\d{4}|\d\d):": "$1 $2 $3 ",  # SAS
    r"^(\d{4})(\d\d)(\d\d)[T_ ](\d\d):?(\d\d)": "$1-$2-$3 $4:$5",
    r"( \d\d:\d\d)(\d\d)": "$1:$2",
    r"(\d)_(\d\d:)": "$1 $2",
    r"(:\d\d:\d\d):(\d{3})$": "$1.$2",
}
#: By their number of digits, the whole numbers that may be dates.
_DIGITS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_NAME = re.compile(r"(time(_?stamp)?|x_value)(_?\(.*\)|_?\[.*\])?")
_UNITS = {
    "ms": 1e-3,
    "(sec(ond)?)?s?": 1,
    "m|min(ute)?s?": 60,
    "h(our)?s?": 3_600,
    "d(ay)?s?": 86_400,
}
SECOND = 1_000_000
DAY = 86_400 * SECOND


def is_clock(table: Table, name: str) -> bool:
    """Whether a column is called `time` or `timestamp`, with or without a unit, or holds such."""
    return _NAME.fullmatch(name_key(name)) is not None or is_timestamp(table.raw(name))


def is_timestamp(column: pl.Series) -> bool:
    """Whether a stored column holds dates or times of day, to judge by its first cells."""
    if column.dtype != pl.String:
        return column.dtype in (pl.Datetime, pl.Date, pl.Time)
    cells = _respelt(column.head(1000).drop_nulls().str.strip_chars())
    return 2 * cells.str.contains(_DATE).sum() > len(cells)


def moments(table: Table, name: str) -> tuple[np.ndarray, bool]:
    """Each row's time, and whether it is in microseconds rather than the column's own unit."""
    column, style = table.raw(name), table.options.time_format
    clock = column.dtype == pl.String and re.search(
        r"[:/]|\d-\d|[A-Za-z]{3}", str(column.drop_nulls().first())
    )
    stamped = bool(is_timestamp(column) or clock or (style and column.dtype == pl.String))
    if not stamped:
        column = table.values(name)
        numbers = column.to_numpy() if column.dtype.is_integer() else table.numbers(name)
        if numbers.dtype.kind == "f":
            table.refuse(~np.isfinite(numbers), name, "is blank or infinite.")
        if (dates := _from_digits(numbers)) is not None:
            return dates, True
        return numbers.astype(np.int64 if numbers.dtype.kind != "f" else float, copy=False), False
    if column.dtype == pl.String:
        text = table.text(name)
        table.refuse(text.is_null(), name, "is blank.")
        column = _by_format(text, style) if style else _by_sight(table, name, _respelt(text))
        remedy = "Set time_format, such as '%d/%m/%Y %H:%M'."
        table.refuse(column.is_null(), name, f"holds {{}}, not a time like the others. {remedy}")
    elif column.dtype == pl.Time:
        column = column.cast(pl.Int64) // 1000
    else:
        column = column.dt.epoch("us")
    table.refuse(column.is_null(), name, "is blank.")
    return column.to_numpy(), True


def joint_moments(table: Table, names: list[str]) -> tuple[np.ndarray, bool]:
    """`moments` of several columns. A date and a time of day add up; others give only an order."""
    columns, stamped = zip(*(moments(table, name) for name in names), strict=True)
    if len(columns) == 1 or all(stamped):
        return sum(columns[1:], columns[0]), stamped[0]
    frame = pl.DataFrame(list(columns))
    return frame.select(pl.struct(pl.all()).rank("dense").cast(pl.Int64)).to_numpy()[:, 0], False


def timed(table: Table, names: list[str], span: Any) -> tuple[np.ndarray, bool]:
    """`joint_moments`, to compare with a `span`. If that has a unit, Unix times count as dates."""
    times, stamped = joint_moments(table, names)
    for ticks in (1, 1e3, 1e6, 1e9) if not stamped and re.search("[a-z:]", str(span)) else ():
        if 5e8 < times.min() / ticks < 5e9:  # from 1985 to 2128
            return np.rint(times * (SECOND / ticks)).astype(np.int64), True
    return times, stamped


def duration(given: Any, option: str) -> float:
    """In seconds, or in the unit of a time column that holds plain numbers."""
    if hasattr(given, "total_seconds"):
        given = given.total_seconds()
    elif found := re.fullmatch(r"(?=.)(\d*\.?\d+)? ?([a-z]*)", str(given).strip().lower()):
        units = (seconds for unit, seconds in _UNITS.items() if re.fullmatch(unit, found[2]))
        given = float(found[1] or 1) * next(units, np.nan)
    if not (isinstance(given, Real) and 0 < float(given) < np.inf):
        raise InputError(
            f"{option} must be a number of seconds above 0, or such as '5min' or '1h'."
        )
    return float(given)


def _respelt(text: pl.Series) -> pl.Series:
    for pattern, usual in _SPELLINGS.items() if text[:9].str.contains(r":\d|\d{8}").any() else ():
        text = text.str.replace(pattern, usual) if text[:9].str.contains(pattern).any() else text
    return text


def _from_digits(numbers: np.ndarray) -> np.ndarray | None:
    """Numbers such as 20240131 in microseconds, if every one is a date."""
    first = f"{numbers[0]:.0f}"
    if len(first) not in _DIGITS or first[:2] not in ("19", "20") or (numbers % 1).any():
        return None
    dates = _by_format(pl.Series(numbers.astype(np.int64)).cast(pl.String), _DIGITS[len(first)])
    return None if dates.has_nulls() else dates.to_numpy()


def _by_format(text: pl.Series, style: str) -> pl.Series:
    if "%d" in style and not re.search("%[YyFDG]", style):
        leap = _by_format("2000 " + text, f"%Y {style}")
        return _in_years(
            min(_by_format("2001 " + text, f"%Y {style}"), leap, key=pl.Series.null_count)
        )
    late = text.str.contains(r"\b24:00(:00)?$") & ("%H" in style)
    text = text.str.replace(r"\b24(:00(:00)?)$", "00$1") if late.any() else text
    try:
        times = text.str.to_datetime(style, strict=False, time_zone="UTC").dt.epoch("us")
        return times + late.cast(pl.Int64) * DAY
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
    if dates.str.contains(r"^(\d+ days?)?$").all():  # a time of day, or the time since the start
        return clock + dates.str.extract(r"(\d+)").cast(pl.Int64).fill_null(0) * DAY
    return _dated(table, name, dates, clock)


def _dated(table: Table, name: str, dates: pl.Series, clock: pl.Series) -> pl.Series:
    """Each date at its time of day. One order of day, month and year must hold for them all."""
    distinct = dates.unique()
    plain = distinct.str.replace_all(r"[-/., ]+", " ").str.strip_chars()
    plain = plain.str.replace(r"^(\d{4} \d\d?)$", "$1 1")
    yearless = plain.str.count_matches(" ").max() == 1

    def read(texts: pl.Series, style: str) -> pl.Series:
        tries = (
            texts.str.to_date(x, strict=False) for x in ("%Y %m %d", "%d %B %Y", "%B %d %Y", style)
        )
        days = pl.select(pl.coalesce(x.set(x.dt.year() < 1000, None) for x in tries)).to_series()
        return dates.replace_strict(distinct, days.dt.epoch("us"), return_dtype=pl.Int64) + clock

    def reading(style: str) -> pl.Series:
        if not yearless:
            return read(_with_century(plain), style)
        years = (read(plain + year, style) for year in (" 2001", " 2000"))
        return _in_years(min(years, key=pl.Series.null_count))

    day_first, month_first = reading("%d %m %Y"), reading("%m %d %Y")
    times = min(day_first, month_first, key=pl.Series.null_count)
    # Nobody writes the month first with dots.
    doubt = (day_first != month_first) & ~dates.str.contains(r"\.")
    doubt &= day_first.null_count() == month_first.null_count() and len(distinct) > 1
    running = [x for x in (day_first, month_first) if yearless and _longest_wait(x) < DAY]
    if len(running) == 1:  # by only one order does the clock run on through midnight
        return running[0]
    if (
        plain.str.contains(r"^\d\d \d\d \d\d$").all()
        and not (year_first := read("20" + plain, "%Y %m %d")).has_nulls()
    ):
        doubt |= _longest_wait(year_first) < _longest_wait(times)
    table.refuse(
        doubt.fill_null(False),
        name,
        "holds {}, whose day and month could be in either of two places. Set time_format, such as "
        "'%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'.",
    )
    return times


def _with_century(dates: pl.Series) -> pl.Series:
    """Years of two digits, in the centuries that put them closest together."""
    short = r"^(\S{1,2} \S+|\D+ \d+) (\d\d)$"
    years = dates.str.extract(short, 2).cast(pl.Int64)
    known = years.drop_nulls().unique().sort().to_numpy()
    earliest = known[np.diff(known, prepend=known[-1] - 100).argmax()] if len(known) else 0
    earlier = ((years >= earliest) & (known[:1] < earliest).any()).fill_null(False)
    return dates.str.replace(short, "$1 19$2").zip_with(
        earlier, dates.str.replace(short, "$1 20$2")
    )


def _in_years(times: pl.Series) -> pl.Series:
    """Dates without a year, in which a new one starts where January follows December."""
    jumps = times.diff().fill_null(0) / DAY
    length = 365 + times.cast(pl.Datetime("us")).dt.is_leap_year().any()
    return times - (jumps.sign().cast(pl.Int64) * (jumps.abs() > 300)).cum_sum() * length * DAY


def _longest_wait(times: pl.Series) -> float:
    return np.inf if times.has_nulls() else float(np.diff(np.sort(times)).max(initial=0))
