"""A discount per unit of time, for decisions that come at uneven times (a semi-Markov process).

Each reward is discounted to its episode's start, and the time since then joins the observation.
That is an ordinary undiscounted problem with the same returns, so every learner and estimator
solves it as it is.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from foretree.logs.episodes import Episodes, rows_since
from foretree.logs.times import SECOND, duration, timed
from foretree.support.errors import InputError

ELAPSED = "elapsed"


def with_elapsed(
    episodes: Episodes, time: list[str], terminated: np.ndarray
) -> tuple[Episodes, np.ndarray]:
    """The table with a column `ELAPSED`, and the factor on each row's reward."""
    table, given = episodes.table, episodes.table.options.time_discount
    rate, _, unit = str(given).partition("/")
    if not 0 < (discount := pl.Series([rate.strip()]).cast(float, strict=False)[0] or 0) <= 1:
        raise InputError(f"time_discount must be above 0 and at most 1, not {given!r}.")
    if not time or (ELAPSED in table.names and time != [ELAPSED]):
        raise InputError(f"time_discount needs time, and no other column called {ELAPSED!r}.")
    if not terminated.any():
        raise InputError(
            "time_discount needs episodes that end. For a process that goes on, set interval to a "
            "unit of time and give the reward as a rate. The discount is then per interval."
        )
    times, stamped = timed(table, time, unit)
    if not stamped and len(time) > 1:
        raise InputError("time_discount needs time to be one column, or a date and a time of day.")
    if stamped and not unit:
        raise InputError(f"time holds dates, so time_discount needs a unit, such as '{rate}/d'.")
    starts = np.arange(len(times)) - rows_since(episodes.first)
    elapsed = (times - times[starts]) / duration(unit or 1, "time_discount's unit")
    elapsed /= SECOND if stamped else 1
    table.reading.notes.append(
        f"Rewards are discounted by {ELAPSED!r}, the time since their episode's start, which the "
        "policy observes too. Set discount to 1."
    )
    return replace(
        episodes, table=table.replacing([pl.Series(ELAPSED, elapsed)])
    ), discount**elapsed
