"""Stretches of time in which a log has no rows."""

import numpy as np

from foretree.data.cells import name_key
from foretree.logs.roles import ROW_ORDER, Keys
from foretree.logs.table import Table
from foretree.logs.times import DAY, SECOND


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
