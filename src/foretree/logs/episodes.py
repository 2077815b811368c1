"""A table as episodes: where each starts, and which rows follow each other."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.data.transitions import Reading
from foretree.logs.gaps import DAY, missed_rows
from foretree.logs.order import find_order
from foretree.logs.roles import ROW_ORDER, Keys
from foretree.logs.table import Table, blank_where
from foretree.logs.times import SECOND, is_timestamp, moments
from foretree.support.errors import InputError

#: Names of columns that are clocks whatever they hold, and of those that are if they count up.
CLOCK = re.compile(r"(time_?stamp|date_?time|time|date|ts)(_?\(.*\)|_?\[.*\]|_(s|ms|utc))?")
COUNTER = re.compile(
    r"(time_?)?step|tick|frame|sample|seq|sequence(_number)?|elapsed.*|(second|minute|hour|day)s?"
    r"|epoch|period|round|turn|time_.+|.+_(time|timestamp|at)"
)


@dataclass(frozen=True, eq=False)
class Episodes:
    """A table in order."""

    table: Table
    first: np.ndarray  #: true on each episode's first row
    ids: np.ndarray  #: each row's episode
    missed: np.ndarray | None = None  #: how many rows seem to be missing after each row
    step_seconds: float | None = None  #: the median time between rows, if a clock tells

    @property
    def last(self) -> np.ndarray:
        return np.append(self.first[1:], True)

    @property
    def breaks(self) -> np.ndarray:
        """True where the row below is not what happened next."""
        return self.last if self.missed is None else self.last | (self.missed > 0)

    @property
    def steps(self) -> np.ndarray:
        """For each row, how many rows lead up to it without a break."""
        rows = np.arange(len(self.first))
        return rows - np.maximum.accumulate(np.where(np.append(True, self.breaks[:-1]), rows, 0))


def arrange(
    table: Table,
    keys: Keys,
    reading: Reading,
    *,
    flags: tuple[str, ...] = (),
    pairing: bool,
    twins: dict[str, str] | None = None,
    max_gap: float | None = None,
) -> Episodes:
    """Sort the rows, and find where episodes start and where rows are missing.

    Args:
        flags: Columns that are true on an episode's last row.
        pairing: Whether rows will be joined to their neighbours, so that order is vital.
        twins: The `next_` columns, by which rows are chained if nothing else groups them.
    """
    if keys.per_row:
        return Episodes(table, np.ones(len(table), bool), np.arange(len(table)))
    times, stamped = _times(table, keys)
    if times is not None and not keys.grouped and pl.Series(times).n_unique() < len(times):
        times = None  # it restarts, with no column to say in which episode
    ended = np.zeros(len(table), bool)
    for name in flags:
        ended |= table.flags(name)
    order = find_order(table, keys, times, ended, reading, pairing)
    ranks = order.ranks
    if (rows := order.rows) is not None:
        table, ranks, ended = table.take(rows), ranks[rows], ended[rows]
        times = None if times is None else times[rows]
    first = np.append(True, ranks[1:] != ranks[:-1])
    if times is None and keys.grouped and not keys.row_order:
        _check_file_order(table, first, ended, keys, pairing)
    given = first.sum()
    first[1:] |= ended[:-1]
    if not keys.grouped:
        for name, following in (twins or {}).items():
            first[1:] |= _jumps(table, name, following, ended)
    if keys.grouped and first.sum() == given:
        ids = order.names[ranks]
    else:
        ids = np.cumsum(first) - 1
        if keys.grouped:
            reading.notes.append(
                f"{first.sum() - given:,} end flag(s) have more rows after them, which start new "
                "episodes. Episodes are numbered from 0."
            )
    missed = (
        None if times is None else missed_rows(table, keys, times, stamped, first, max_gap, reading)
    )
    return Episodes(table, first, ids, missed, _step_seconds(table, keys, first))


def _step_seconds(table: Table, keys: Keys, first: np.ndarray) -> float | None:
    """From the time columns, or else from a column of timestamps that the rows follow."""
    head = table.take(np.arange(min(len(table), 100_000)))
    clocks = [[name] for name in table.names if is_timestamp(head.frame[name])]
    for names in [keys.time] * bool(keys.time) + clocks:
        try:
            columns, stamped = zip(*(moments(head, name) for name in names), strict=True)
        except InputError:
            continue
        if all(stamped) or head.raw(names[0]).dtype == pl.Duration:
            waits = np.diff(sum(columns))[~first[1 : len(head)]] / (SECOND if stamped[0] else 1)
            if len(waits) and (usual := float(np.median(waits))) > 0:
                return usual
    return None


def is_clock(table: Table, name: str) -> bool:
    return CLOCK.fullmatch(name_key(name)) is not None or is_timestamp(table.raw(name))


def may_count(name: str) -> bool:
    return name == "t" or COUNTER.fullmatch(name_key(name)) is not None  # T is a temperature


def _jumps(table: Table, name: str, following: str, ended: np.ndarray) -> np.ndarray:
    """For each row but the first, whether it starts somewhere else than the last one arrived."""
    now = table.column(name)
    if now.dtype == pl.String:
        arrived = table.text(following)
    else:  # what stands after an end may be anything
        arrived = table.replacing([blank_where(table.raw(following), ended)]).values(following)
    if not arrived.count():
        return np.ones(len(now) - 1, bool)
    return now[1:].ne_missing(arrived[:-1]).to_numpy()


def _times(table: Table, keys: Keys) -> tuple[np.ndarray | None, bool]:
    if not keys.time:
        return None, False
    columns, stamped = zip(*(moments(table, name) for name in keys.time), strict=True)
    if len(columns) == 1 or all(stamped):  # a date and a time of day add up
        return sum(columns[1:], columns[0]), stamped[0]
    frame = pl.DataFrame(list(columns))
    return frame.select(pl.struct(pl.all()).rank("dense").cast(pl.Int64)).to_numpy()[:, 0], False


def _check_file_order(
    table: Table, first: np.ndarray, ended: np.ndarray, keys: Keys, pairing: bool
) -> None:
    """With no time column, refuse to rely on the file's order where something speaks against it."""
    inner = ~first[1:] & ~ended[:-1]
    against = []
    for name in table.names:
        if name in keys.episode or not ((clock := is_clock(table, name)) or may_count(name)):
            continue
        try:
            times = moments(table, name)[0]
        except InputError:
            continue
        changes = np.diff(times)[inner]
        if (changes >= 0).all() and (changes > 0).any():
            return
        distinct = pl.DataFrame([np.cumsum(first), times]).n_unique() == len(times)
        of_day = is_timestamp(table.raw(name)) and times.max() < DAY
        changes[(changes < -DAY / 2) & of_day] = 0  # midnight
        if (changes < 0).any() and (clock or (distinct and (times % 1 == 0).all())):
            against.append((name, int(np.flatnonzero(inner)[(changes < 0).argmax()]) + 1))
    remedy = f"or time={ROW_ORDER!r} if the rows are in order as they are."
    if against:
        name, row = against[0]
        raise table.fault(row, name, f"goes back within an episode. Set time={name!r}, {remedy}")
    if pairing and (crossing := inner & (np.diff(table.part_of) != 0)).any():
        raise InputError(
            f"The episode at {table.place(int(crossing.argmax()) + 1)} has the id of one in an "
            f"earlier file. If they differ, add 'per-file' to episode. Else set time, {remedy}"
        )
