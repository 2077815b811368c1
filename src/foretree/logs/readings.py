"""Readings that come when they will, as historians export them, put on a regular clock."""

from itertools import pairwise

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.logs.options import listed
from foretree.logs.order import check_clock, episode_ranks
from foretree.logs.roles import Keys
from foretree.logs.table import Table, blank_where
from foretree.logs.times import SECOND, duration, is_clock, joint_moments
from foretree.support.errors import InputError

MAX_CELLS = 2**31
#: What historians and home automation write while a sensor gives nothing.
_OFFLINE = r"^(unavailable|unknown|bad([ _].*)?|i/o timeout|no data|comm fail)$"


def check_pivot(table: Table) -> None:
    """Where the action is no column but a name in one, say how to read the table."""
    keys, action = Keys.of(table), table.options.action
    wanted = [name_key(name) for name in listed(action or "action") if not table.matching(name)]
    for column in table.frame.select(pl.col(pl.String, pl.Categorical)) if wanted else ():
        if wanted[0] in map(name_key, column.unique().head(100_000)):
            others = [
                n
                for n in table.names
                if n not in (column.name, *keys.time, *keys.episode) and not is_clock(table, n)
            ]
            raise InputError(
                f"{table.title} has one row for each reading, with its name in {column.name!r}. "
                f"Set pivot to that column and the values' ({column.name},{''.join(others[:1])}), "
                "and interval to the time between decisions, such as '5min'."
            )


def on_clock(table: Table) -> Table:
    """A row for each tick, in which each column holds its latest reading.

    With `pivot`, the columns are the names in its first column. Ticks start once every column has
    a reading. A tick is blank if there has been none at all for `max_gap`.
    """
    keys, interval, max_gap = Keys.of(table), table.options.interval, table.options.max_gap
    clocks = keys.time or [name for name in table.names if is_clock(table, name)]
    if interval is None or not clocks or (len(clocks) > 1 and not keys.time):
        raise InputError(
            "To put readings on a clock, set time to their time column, and interval to the time "
            "between decisions, such as '5min'."
        )
    times, stamped = joint_moments(table, clocks)
    unit, ranks = SECOND if stamped else 1, episode_ranks(table, keys)[0].astype(np.int64)
    step, rows = duration(interval, "interval") * unit, np.lexsort((times, ranks))
    sources = _sources(table, rows, clocks + keys.episode)
    for own, _ in sources.values() if not keys.row_order else ():
        check_clock(table, clocks[0], times, stamped, ranks, own[np.lexsort((own, ranks[own]))])
    edges = np.flatnonzero(np.diff(ranks[rows], prepend=-1, append=-1))
    ticks, latest = list[np.ndarray](), []
    picks = {name: list[np.ndarray]() for name in sources}
    for start, stop in pairwise(edges):
        run = rows[start:stop]
        owns = {}
        for name, (own, _) in sources.items():
            low, high = ranks[own].searchsorted([ranks[run[0]], ranks[run[0]] + 1])
            owns[name] = own[low:high]
        begin = max(times[own[0]] for own in (run, *owns.values()) if len(own))
        first, last = np.ceil(begin / step - 1e-9), np.floor(times[run[-1]] / step + 1e-9)
        if (last - first + sum(x.size for x in ticks)) * len(sources) > MAX_CELLS:
            raise InputError(f"interval={interval!r} would make over {MAX_CELLS:,} cells.")
        ticks.append(clock := np.arange(first, last + 1) * step)
        due = clock + 1e-9 * step
        latest.append(run[times[run].searchsorted(due, "right") - 1])
        fresh = clock - times[latest[-1]] <= (max_gap or np.inf) * unit
        for name, own in owns.items():
            held = np.append(own, -1)[times[own].searchsorted(due, "right") - 1]
            picks[name].append(np.where(fresh, held, -1))
    if not len(clock := np.concatenate(ticks)):
        raise InputError(f"{table.title} is shorter than one interval, {interval!r}.")
    time = pl.Series(clocks[0], clock)
    columns = [time.cast(pl.Int64).cast(pl.Datetime("us")) if stamped else time]
    for name, (_, values) in sources.items():
        held = pl.Series(np.concatenate(picks[name]))
        columns.append(values.gather(held.set(held < 0, None)).alias(name))
    base = table.only(*keys.episode, clocks[0]).take(np.concatenate(latest))
    reading = table.reading
    reading.notes.append(
        f"{len(table):,} readings, each held until the next, make {len(base):,} rows."
    )
    reading.rows = len(base)
    return base.replacing(columns).with_options(time=clocks[:1], max_gap=None)


def _sources(
    table: Table, rows: np.ndarray, keys: list[str]
) -> dict[str, tuple[np.ndarray, pl.Series]]:
    """For each column to be, those of `rows` that give it a reading, and where the values are."""
    if table.options.pivot is None:
        cells = {name: table.raw(name) for name in table.names if name not in keys}
        return {n: (rows[x.is_not_null().to_numpy()[rows]], x) for n, x in cells.items()}
    if len(chosen := table.chosen("pivot")) != 2:
        raise InputError(f"pivot must be the column of names and that of values, not {chosen}.")
    names, values = table.categories(chosen[0]), table.raw(chosen[1])
    table.refuse(table.text(chosen[0]).is_null(), chosen[0], "is blank, but must name a reading.")
    for name in filter(table.is_text, set(table.names) - {chosen[0], *keys}):  # or its quality
        failed = table.text(name).str.to_lowercase().str.contains(_OFFLINE).fill_null(False)
        values = blank_where(values, failed.to_numpy())
    places = names.places[rows]
    order = {names.values[i]: i for i in np.argsort(np.unique(names.places, return_index=True)[1])}
    return {name: (rows[places == i], values) for name, i in order.items()}
