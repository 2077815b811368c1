"""Readings that come when they will, as historians export them, put on a regular clock."""

import re

import numpy as np
import polars as pl

from foretree.data.actions import combined
from foretree.data.cells import name_key
from foretree.logs.numerals import OFFLINE
from foretree.logs.options import listed
from foretree.logs.order import check_clock, episode_ranks
from foretree.logs.roles import Keys
from foretree.logs.table import Table, blank_where
from foretree.logs.times import SECOND, duration, is_clock, timed
from foretree.support.errors import InputError

MAX_CELLS = 2**31
_ROUNDING = 1e-9  # of an interval
_QUALITY = "(?i)^(opc|status)?[ _]?(quality|validity)$"


def check_pivot(table: Table) -> None:
    """Where the action is no column but a name in one, say how to read the table."""
    action = listed(table.options.action or "action")
    wanted = [name_key(name) for name in action if not table.matching(name)]
    for column in table.frame.select(pl.col(pl.String, pl.Categorical)) if wanted else ():
        if wanted[0] in map(name_key, column.unique().head(100_000)):
            others = (x for x in table.names if x != column.name and not is_clock(table, x))
            values = max(others, key=lambda x: bool(re.search("(?i)value|state", x)), default="")
            raise InputError(
                f"{table.title} has one row for each reading, with its name in {column.name!r}. "
                f"Set pivot to that column and the values' ({column.name},{values}), "
                "and interval to the time between decisions, such as '5min'."
            )


def on_clock(table: Table) -> Table:
    """A row for each tick, in which each column holds its latest reading.

    With `pivot`, the columns are the names of the readings. Ticks start once every column has a
    reading, but for one that has none in the first tenth of the time. A tick is
    blank if there has been none at all for `max_gap`.
    """
    keys, interval, max_gap = Keys.of(table), table.options.interval, table.options.max_gap
    clocks = keys.time or [
        x for x in table.names if is_clock(table, x) and table.raw(x).n_unique() > 1
    ]
    if interval is None or not clocks or (len(clocks) > 1 and not keys.time):
        raise InputError(
            "To put readings on a clock, set time to their time column, and interval to the time "
            "between decisions, such as '5min'."
        )
    times, stamped = timed(table, clocks, interval)
    unit, ranks = SECOND if stamped else 1, episode_ranks(table, keys)[0].astype(np.int64)
    step, rows = duration(interval, "interval") * unit, np.lexsort((times, ranks))
    sources = _sources(table, rows, clocks + keys.episode)
    for name, (own, values) in sources.items() if table.options.pivot else ():
        at_once = (np.diff(times[own]) == 0) & (np.diff(ranks[own]) == 0)
        if 3 * (at_once & (np.diff(values.gather(own).hash()) != 0)).sum() > len(own):
            raise InputError(
                f"{table.title} has several readings of {name!r} at once. Set pivot to all the "
                "columns that tell them apart, and then that of values."
            )
    for own, _ in sources.values() if not keys.row_order else ():
        check_clock(table, clocks[0], times, stamped, ranks, own[np.lexsort((own, ranks[own]))])
    events = pl.DataFrame({"run": ranks, "time": times / step}).with_row_index("row")
    readings = {name: events[own] for name, (own, _) in sources.items()}
    ticks = _ticks(events, readings, f"{table.title}, with interval={interval!r},")

    def latest(among: pl.DataFrame) -> pl.Series:
        due = ticks.with_columns(pl.col("time") + _ROUNDING)
        return due.join_asof(among, on="time", by="run", check_sortedness=False)["row"]

    last, clock = latest(events[rows]).to_numpy(), ticks["time"].to_numpy() * step
    stale, time = clock - times[last] > (max_gap or np.inf) * unit, pl.Series(clocks[0], clock)
    columns = [time.cast(pl.Int64).cast(pl.Datetime("us")) if stamped else time]
    for name, (_, values) in sources.items():
        columns.append(values.gather(blank_where(latest(readings[name]), stale)).alias(name))
    note = f"{len(table):,} readings, each held until the next, make {len(ticks):,} rows."
    table.reading.notes.append(note)
    table.reading.rows = len(ticks)
    clocked = table.only(*keys.episode, clocks[0]).take(last).replacing(columns)
    return clocked.with_options(time=clocks[:1], max_gap=None)


def _ticks(events: pl.DataFrame, readings: dict[str, pl.DataFrame], source: str) -> pl.DataFrame:
    """Each run's whole times. `events` and each column's `readings` have a run and a time."""
    time = pl.col("time")
    firsts = pl.concat(x.group_by("run").agg(time.min()) for x in (events, *readings.values()))
    ends = events.group_by("run").agg(start=time.min(), end=time.max())
    early = firsts.join(ends, "run").filter(
        time <= (9 * pl.col("start") + pl.col("end")) / 10 + _ROUNDING
    )
    spans = early.group_by("run").agg(
        first=(time.max() - _ROUNDING).ceil(), stop=(pl.max("end") + _ROUNDING).floor() + 1
    )
    if not 0 < (count := (spans["stop"] - spans["first"]).sum()) * len(readings) <= MAX_CELLS:
        problem = (
            f"would make over {MAX_CELLS:,} cells" if count else "is shorter than one interval"
        )
        raise InputError(f"{source} {problem}.")
    ticks = spans.sort("run").select("run", time=pl.int_ranges("first", "stop"))
    return ticks.explode("time").drop_nulls().cast({"time": float})


def _sources(
    table: Table, rows: np.ndarray, keys: list[str]
) -> dict[str, tuple[np.ndarray, pl.Series]]:
    """For each column to be, those of `rows` that give it a reading, and where the values are."""
    if table.options.pivot is None:
        cells = {name: table.raw(name) for name in table.names if name not in keys}
        return {n: (rows[x.is_not_null().to_numpy()[rows]], x) for n, x in cells.items()}
    *named, measured = table.chosen("pivot")
    if not named:
        raise InputError(f"pivot must be the column of names and that of values, not {measured!r}.")
    for name in named:
        table.refuse(table.text(name).is_null(), name, "is blank, but must name a reading.")
    names, others = combined(map(table.categories, named)), set(table.names) - {*named, *keys}
    values, places = blank_where(table.raw(measured), _failed(table, others)), names.places[rows]
    sources: dict[str, tuple[np.ndarray, pl.Series]] = {}
    for i in np.argsort(np.unique(names.places, return_index=True)[1]):
        name, own = ".".join(names.values[i]), rows[places == i]
        # A reading may have more to it, as a thermostat's has its setpoint.
        wanted = (x for x in sorted(others) if name_key(f"{name}.{x}") in table.options.expected)
        sources |= {name: (own, values)} | {f"{name}.{x}": (own, table.raw(x)) for x in wanted}
    return sources


def _failed(table: Table, names: set[str]) -> np.ndarray:
    """The readings that these columns mark as bad: by a word, or by an unusual code of quality."""
    failed = np.zeros(len(table), bool)
    for name in names:
        if (column := table.raw(name)).dtype.is_numeric() and re.search(_QUALITY, name):
            failed |= (odd := (column != column.mode().max()).fill_null(False).to_numpy())
            note = f"{odd.sum():,} reading(s) with an unusual {name!r} were taken as blank."
            table.reading.notes.extend([note] * bool(odd.any()))
        elif table.is_text(name):
            failed |= table.text(name).str.contains(OFFLINE).fill_null(False).to_numpy()
    return failed
