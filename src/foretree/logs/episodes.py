"""A table as episodes: where each starts, and which rows follow each other."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.data.transitions import EMPTY
from foretree.logs.order import find_order, missed_rows
from foretree.logs.roles import ROW_ORDER, Keys
from foretree.logs.table import Table, blank_where
from foretree.logs.times import DAY, SECOND, is_clock, is_timestamp, joint_moments, moments
from foretree.support.errors import InputError

#: Names of columns that may count an episode's steps. If one goes back, the user is asked.
_COUNTER = re.compile(
    r"(time_?)?step|tick|frame|sample|seq|sequence(_number)?|elapsed.*|second|minute|hour|day|date"
    r"|epoch|period|round|turn|stage|time_(s|ms|utc)|.+_(timestamp|at)"
)


@dataclass(frozen=True, eq=False)
class Episodes:
    """A table in order."""

    table: Table
    first: np.ndarray  #: true on each episode's first row
    ids: np.ndarray  #: each row's episode
    missed: np.ndarray | None = None  #: how many rows seem to be missing after each row
    step_seconds: float | None = None  #: the median time between rows, if a clock tells

    @cached_property
    def last(self) -> np.ndarray:
        return np.append(self.first[1:], True)

    @cached_property
    def breaks(self) -> np.ndarray:
        """True where the row below is not what happened next."""
        return self.last if self.missed is None else self.last | (self.missed > 0)

    @property
    def stops_early(self) -> np.ndarray:
        """True on the last row of each episode that went on after it, unrecorded."""
        return self.last & (self.missed is not None and self.missed > 0)

    @property
    def steps(self) -> np.ndarray:
        """For each row, how many rows lead up to it without a break."""
        return rows_since(np.append(True, self.breaks[:-1]))


def rows_since(starts: np.ndarray) -> np.ndarray:
    """For each row, how far it is below the latest that `starts` marks."""
    rows = np.arange(len(starts))
    return np.asarray(rows - np.maximum.accumulate(np.where(starts, rows, 0)))


def arrange(
    table: Table,
    keys: Keys,
    *,
    flags: tuple[str, ...] = (),
    pairing: bool,
    twins: dict[str, str] | None = None,
    offline: np.ndarray | None = None,
) -> Episodes:
    """Sort the rows, and find where episodes start and where rows are missing.

    Args:
        flags: Columns that are true on an episode's last row.
        pairing: Whether rows will be joined to their neighbours, so that order is vital.
        twins: The `next_` columns, by which rows are chained if nothing else groups them.
        offline: Marks rows that were left empty. They are removed, and leave a gap.
    """
    if offline is not None:
        table.note_unused(offline, EMPTY)
    if keys.per_row:
        table = table if offline is None else table.take(~offline)
        return Episodes(table, np.ones(len(table), bool), np.arange(len(table)))
    times, stamped = joint_moments(table, keys.time) if keys.time else (None, False)
    if times is not None and not keys.grouped and pl.Series(times).n_unique() < len(times):
        times = None  # it restarts, with no column to say in which episode
    ended = np.zeros(len(table), bool)
    for name in flags:
        if offline is None:
            ended |= table.flags(name)
        else:
            ended[~offline] |= table.only(name).take(~offline).flags(name)
    ranks, names, rows = find_order(table, keys, times, stamped, ended, pairing)
    if rows is not None:
        table, ranks, ended = table.take(rows), ranks[rows], ended[rows]
        times, offline = (None if each is None else each[rows] for each in (times, offline))
    first = np.append(True, ranks[1:] != ranks[:-1])
    if times is None and keys.grouped and not keys.row_order:
        _check_file_order(table, first, ended, keys, pairing)
    given = first.sum()
    first[1:] |= ended[:-1]
    if not keys.grouped:
        for name, following in (twins or {}).items():
            first[1:] |= _jumps(table, name, following, ended)
    if keys.grouped and first.sum() == given:
        ids = names[ranks]
    else:
        ids = np.cumsum(first) - 1
        if keys.grouped:
            table.reading.notes.append(
                f"{first.sum() - given:,} end flag(s) have more rows after them, which start new "
                "episodes. Episodes are numbered from 0."
            )
    missed, (clock, seconds) = None, _clock(table, keys, first)
    if times is not None:
        missed = missed_rows(table, keys, times, stamped, first)
    elif (
        clock
        and pairing
        and table.options.episode_end == "cutoff"
        and not (keys.time or keys.row_order)
    ):
        missed = _outages(table, replace(keys, time=clock), first)
    episodes = Episodes(table, first, ids, missed, seconds)
    return episodes if offline is None else _without(episodes, offline)


def _without(episodes: Episodes, offline: np.ndarray) -> Episodes:
    kept, numbers = np.flatnonzero(~offline), np.cumsum(episodes.first)
    missed = offline + (0 if episodes.missed is None else episodes.missed)
    first = np.diff(numbers[kept], prepend=0) > 0
    missed[numbers != np.maximum.accumulate(numbers * ~offline)] = 0  # before the first kept row
    table, missed = episodes.table.take(kept), np.add.reduceat(missed.astype(float), kept)
    return replace(episodes, table=table, first=first, ids=episodes.ids[kept], missed=missed)


def _clock(table: Table, keys: Keys, first: np.ndarray) -> tuple[list[str], float | None]:
    """The time columns, or else timestamps that the rows follow; and a step's seconds."""
    head = replace(table, frame=table.frame.head(10_000), _read={})
    clocks = [[name] for name in table.names if is_timestamp(head.frame[name])]
    for names in [keys.time] * bool(keys.time) + clocks:
        with suppress(InputError):
            times, stamped = joint_moments(head, names)
            waits = np.diff(times)[~first[1 : len(head)]] / (SECOND if stamped else 1)
            in_seconds = stamped or head.raw(names[0]).dtype == pl.Duration
            if in_seconds and len(waits) and (usual := float(np.median(waits))) > 0:
                return names, usual
    return [], None


def _outages(table: Table, keys: Keys, first: np.ndarray) -> np.ndarray | None:
    """`missed_rows` by timestamps that were not named as the time, where a logger was offline.

    Gaps as common as weekends are rather the rhythm of the decisions, and stay steps.
    """
    with suppress(InputError):
        times, stamped = joint_moments(table, keys.time)
        waits = np.diff(times)[~first[1:]]
        if waits.min() > 0 and np.quantile(waits, 0.95, method="higher") <= 1.5 * np.median(waits):
            return missed_rows(table, keys, times, stamped, first)
    return None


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


def _check_file_order(
    table: Table, first: np.ndarray, ended: np.ndarray, keys: Keys, pairing: bool
) -> None:
    """With no time column, refuse to rely on the file's order where something speaks against it."""
    inner = ~first[1:] & ~ended[:-1]
    against = []
    for name in table.names:
        counts = name == "t" or _COUNTER.fullmatch(name_key(name))  # T is a temperature
        if name in (*keys.episode, *table.faults) or not (
            (clock := is_clock(table, name)) or counts
        ):
            continue
        try:
            times = moments(table, name)[0]
        except InputError:
            continue
        if not len(changes := np.diff(times)[inner]):
            continue
        if (changes >= 0).all() and (changes > 0).any():
            return
        distinct = pl.DataFrame([np.cumsum(first), times]).n_unique() == len(times)
        of_day = is_timestamp(table.raw(name)) and times.max() < DAY
        changes[(changes < -DAY / 2) & of_day] = 0  # midnight
        changes[(changes == -np.ptp(times)) & (np.mean(changes == 1) > 0.5)] = 0  # hour 23 to 0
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
