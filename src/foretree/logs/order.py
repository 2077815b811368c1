"""The order of a table's rows: by episode, then by time; and the gaps in that time."""

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.logs.roles import ROW_ORDER, Keys
from foretree.logs.spellings import is_one_label, spelling_groups
from foretree.logs.table import Table
from foretree.logs.times import DAY, SECOND
from foretree.support.errors import InputError


def find_order(
    table: Table,
    keys: Keys,
    times: np.ndarray | None,
    stamped: bool,
    ended: np.ndarray,
    pairing: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Sort by episode and time, and settle what it means where an episode has a time twice.

    Gives `episode_ranks`, and the rows in order: None if they are so already.
    """
    ranks, names = episode_ranks(table, keys)
    if keys.episode and table.labels.keys().isdisjoint(keys.episode):
        ranks = _without_case(table, ranks, names, times)
    rows = _sorted(ranks, times)
    if times is not None and rows is not None and not keys.row_order:
        check_clock(table, keys.time[0], times, stamped, ranks, np.argsort(ranks, kind="stable"))
    if times is None or not len((pairs := _repeats(ranks, times, rows))[0]):
        return ranks, names, rows
    earlier, later = pairs
    exact = ~table.frame.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    starts = np.full(len(names), times.max())
    np.minimum.at(starts, ranks, times)
    restarts = (table.part_of[earlier] != table.part_of[later]) & (times == starts[ranks])[later]
    if restarts.any() and not exact[later].all():
        table.reading.notes.append("The files use the same episode ids, for episodes of their own.")
        ranks, names = _combined(_file_ranks(table), (ranks, names))
        earlier, later = _repeats(ranks, times, rows := _sorted(ranks, times))
    grouped = np.argsort(ranks, kind="stable")
    rising = (np.diff(times[grouped]) > 0) | (np.diff(ranks[grouped]) > 0) | ended[grouped][:-1]
    if rising.all() and not exact[later].all():
        return ranks, names, grouped  # the clock restarts after each end flag
    # Where different rows share a time, it is too coarse to show that equal ones are copies.
    if len(later) and exact[later].all() and not keys.row_order:
        table.reading.unused["exact duplicates"] = len(later), table.place(int(later.min()))
        rows = np.arange(len(table)) if rows is None else rows
        rows = rows[~np.isin(rows, later)]
    elif len(later):
        first = int(exact[later].argmin())
        message = (
            f"{len(later):,} row(s) repeat another's episode and time "
            f"({', '.join(keys.time)}), the first at {table.place(int(earlier[first]))} and "
            f"{table.place(int(later[first]))}."
        )
        if pairing and not keys.row_order:
            raise InputError(
                f"{message} Remove the duplicates, or add a column to episode, or add "
                f"{ROW_ORDER!r} to time if such rows follow each other as in the file."
            )
        table.reading.problems.append(f"Duplicates: {message}")
    return ranks, names, rows


def check_clock(
    table: Table, name: str, times: np.ndarray, stamped: bool, ranks: np.ndarray, rows: np.ndarray
) -> None:
    """Refuse to sort `rows` if they are in order already, and it is the clock that jumps back."""
    times, inner = times[rows], ranks[rows[1:]] == ranks[rows[:-1]]
    waits = np.diff(times) * inner
    direction = np.sign(np.median(waits[inner])) if inner.any() else 0
    against = waits * direction < 0
    if not 0 < 3 * against.sum() <= inner.sum():
        return
    if stamped and not 0 <= times.min() <= times.max() < DAY:
        hours = (times[1:] + DAY // 24) % DAY * 24 // DAY  # from 23:00
        jumps = against & (np.abs(waits) <= DAY // 24) & (hours < 5)
        jumps &= np.diff(table.part_of[rows]) == 0  # files may come in any order
        why = "by up to an hour at night, as when summer time ends"
    else:
        # Sorting would put such an episode's end before its start, with a gap between them.
        edges = np.flatnonzero(np.r_[True, ~inner, True])
        apart = (times[edges[:-1]] - times[edges[1:] - 1]) * direction > (waits * direction).max()
        once = np.add.reduceat(np.r_[0, against], edges[:-1]) == 1
        jumps = against & np.repeat(apart & once, np.diff(edges))[1:]
        why = "as at midnight, or when a counter starts again"
    if jumps.any():
        raise table.fault(
            int(rows[jumps.argmax() + 1]),
            name,
            f"goes back {why}. Set time={ROW_ORDER!r} if the rows are in order as they are. To "
            f"sort them all the same, add {ROW_ORDER!r} to time.",
        )


def missed_rows(
    table: Table, keys: Keys, times: np.ndarray, stamped: bool, first: np.ndarray
) -> np.ndarray | None:
    """How many rows are missing after each. Only a regular clock, or `max_gap`, can tell."""
    waits, inner, max_gap = np.diff(times), ~first[1:], table.options.max_gap
    sample = waits[:100_000][inner[:100_000]]
    if not len(sample := sample[sample > 0]):
        return None
    usual, unit = np.quantile(sample, 0.5, method="lower"), SECOND if stamped else 1
    long = inner & (waits > (1.5 * usual if max_gap is None else max_gap * unit))
    if not long.any():
        return None
    if stamped and 0 <= times.min() <= times.max() < DAY and waits[long].max() > DAY / 2:
        raise table.fault(
            int(np.where(long, waits, 0).argmax()) + 1,
            keys.time[0],
            "is a time of day, and its episode seems to pass midnight. Add a date column to time, "
            f"or set time={ROW_ORDER!r}.",
        )
    counts_steps = usual == 1 and name_key(keys.time[0]) == "step"
    regular = counts_steps or (
        usual % 1 == 0 and (sample % 1 == 0).all() and (sample == usual).mean() >= 0.75
    )
    cut, seconds = regular or max_gap is not None, " s" * stamped
    (table.reading.problems if max_gap is None else table.reading.notes).append(
        f"{long.sum():,} gap(s) in time, of up to {waits[long].max() / unit:g}{seconds} where "
        f"{usual / unit:g}{seconds} is usual; "
        f"the first is before {table.place(int(long.argmax()) + 1)}. "
        + (
            "No transition spans one"
            if cut
            else "Each counts as one step, unless interval sets a regular clock"
        )
        + "; max_gap changes that."
    )
    return (
        np.append(np.where(long, np.maximum(np.rint(waits / usual) - 1, 1), 0), 0) if cut else None
    )


def _sorted(ranks: np.ndarray, times: np.ndarray | None) -> np.ndarray | None:
    """The rows by episode and time, ties as in the file; None if they are so already."""
    rising = ranks[1:] >= ranks[:-1]
    if times is not None:
        rising &= (ranks[1:] > ranks[:-1]) | (times[1:] >= times[:-1])
    return None if rising.all() else _arg_sort([ranks] if times is None else [ranks, times])


def _arg_sort(columns: list[np.ndarray] | list[pl.Series]) -> np.ndarray:
    frame = pl.DataFrame(columns)
    return frame.select(pl.arg_sort_by(frame.columns, maintain_order=True)).to_series().to_numpy()


def _repeats(
    ranks: np.ndarray, times: np.ndarray, rows: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The earlier and the later of each two rows with one episode and time."""
    if rows is not None:
        ranks, times = ranks[rows], times[rows]
    places = np.flatnonzero((ranks[1:] == ranks[:-1]) & (times[1:] == times[:-1]))
    return (places, places + 1) if rows is None else (rows[places], rows[places + 1])


def _without_case(
    table: Table, ranks: np.ndarray, names: np.ndarray, times: np.ndarray | None
) -> np.ndarray:
    """Join ids that differ only in case or spacing, unless their times show them to be two."""
    if names.dtype != object:
        return ranks
    lower = pl.Series(names, dtype=pl.String).str.normalize("NFKC").str.to_lowercase()
    lower = lower.str.replace_all("\0", "", literal=True).str.replace_all(r"\s+", " ")
    if lower.n_unique() == len(lower):
        return ranks
    _, firsts, groups = np.unique(lower.to_numpy(), return_index=True, return_inverse=True)
    joined = firsts[groups][ranks]
    if times is not None and len(_repeats(joined, times, _sorted(joined, times))[0]):
        return ranks
    for group in spelling_groups(names[lower.is_duplicated().to_numpy()]):
        if not is_one_label(group):
            raise InputError(
                f"{table.title} has the episodes {group}, which may or may not be one. If they "
                "differ, list their column in categorical. If not, spell them alike."
            )
    table.reading.notes.append("Episode ids that differ only in case or spacing were taken as one.")
    return np.asarray(joined)


def episode_ranks(table: Table, keys: Keys) -> tuple[np.ndarray, np.ndarray]:
    """Each row's episode as a number from 0, in the natural order of the ids; and those ids."""
    groups = [_column_ranks(table, name) for name in keys.episode]
    if keys.per_file or not keys.grouped:
        groups.insert(0, _file_ranks(table))
    ranks, names = groups[0] if groups else (np.zeros(len(table), int), np.zeros(1, int))
    for group in groups[1:]:
        ranks, names = _combined((ranks, names), group)
    return ranks, names


def _file_ranks(table: Table) -> tuple[np.ndarray, np.ndarray]:
    return table.part_of, np.array([part.name for part in table.parts], object)


def _combined(*groups: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    (outer, outer_names), (inner, inner_names) = groups
    pairs, ranks = np.unique(outer.astype(np.int64) * len(inner_names) + inner, return_inverse=True)
    names = zip(
        outer_names[pairs // len(inner_names)], inner_names[pairs % len(inner_names)], strict=True
    )
    return ranks, np.array([f"{a}/{b}" for a, b in names], object)


def _column_ranks(table: Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    # An episode's rows usually come together, so only the first of each run is looked at.
    column = table.raw(name)
    lengths = column.rle().struct.field("len").cast(pl.Int64).to_numpy()
    runs = table.only(name).take(np.cumsum(lengths) - lengths)
    ids = (
        runs.values(name).fill_nan(None)
        if column.dtype.is_float() or column.dtype == pl.Duration
        else runs.raw(name)
    )
    if not ids.dtype.is_numeric():
        ids = runs.text(name)
        ids = ids if name in table.labels else ids.str.replace(r"^(-?\d+)\.0$", "$1")
    runs.refuse(ids.is_null(), name, "is blank.")
    whole = ids.cast(pl.Int64, strict=False)
    if whole.cast(ids.dtype).eq_missing(ids).all():
        ids = whole
    distinct = ids.unique().sort()
    if ids.dtype == pl.String:
        padded = distinct.str.replace_all(r"\d+", "0" * 20 + "$0").str.replace_all(
            r"0*(\d{20})", "$1"
        )
        distinct = distinct.gather(_arg_sort([padded]))
        ranks = ids.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).to_numpy()
    else:
        ranks = distinct.search_sorted(ids).cast(pl.Int32).to_numpy()
    return np.repeat(ranks, lengths), distinct.to_numpy()
