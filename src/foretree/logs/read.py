"""`read_log`: files or a data frame to `Transitions`."""

import re
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from foretree.data.actions import declared_space, is_declared
from foretree.data.cells import listing
from foretree.data.history import MAX_HISTORY
from foretree.data.transitions import Reading, Transitions
from foretree.logs import assembly, choice
from foretree.logs.endings import find_endings
from foretree.logs.episodes import arrange
from foretree.logs.findings import LogWarning
from foretree.logs.layout import CONVENTIONAL, Layout
from foretree.logs.rewards import reward_source
from foretree.logs.roles import Keys, Roles, one_column, twin
from foretree.logs.sources import begin_reading, read_table
from foretree.logs.table import Dialect, Names, Table, listed
from foretree.support.errors import InputError, require_whole


def read_log(
    source: Any,
    *,
    action: Names | None = None,
    reward: str | float | None = None,
    observation: Names | None = None,
    episode: Names | None = None,
    time: Names | None = None,
    terminated: str | None = None,
    truncated: str | None = None,
    propensity: str | None = None,
    episode_end: str | None = None,
    time_limit: int | None = None,
    action_space: Any = None,
    clip_actions: bool = False,
    allowed: Names | Mapping[Any, str] | None = None,
    next_allowed: Names | Mapping[Any, str] | None = None,
    history: int = 0,
    ignore: Names | None = None,
    categorical: Names | None = None,
    max_gap: float | None = None,
    decimal: str | None = None,
    missing: Sequence[Any] | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Transitions:
    """Read a log. Where a wrong guess would be silent, an error names the option to set.

    Columns called `action`, `reward`, `episode`, `step`, `terminated`, `truncated`, `propensity`
    and `next_<name>` need no option. The result's `reading` says what was understood.

    Args:
        source: A file, folder or pattern, a list of those, a pandas or Polars frame, arrays by
            name, or a Minari dataset.
        action: A column of labels, or one or more of numbers.
        reward: A column, or an SQL expression such as `-abs(T1 - 45)`.
        observation: By default the columns with a `next_` twin; without twins, all but the other
            roles, indexes, timestamps and copies of the action or reward.
        episode: Columns that identify an episode, "per-row" or "per-file".
        time: Columns that order an episode's rows, or "row-order".
        terminated: A flag for rows after which nothing follows.
        truncated: A flag for rows where only the record stops.
        propensity: The probability with which the logged action was chosen.
        episode_end: "terminal" or "cutoff": how episodes without a flag ended.
        time_limit: Episodes of this many steps were cut off, and shorter ones ended.
        action_space: A list of labels, a Gymnasium space, "discrete" or "continuous".
        clip_actions: Move actions outside `action_space` to its bounds, rather than refuse them.
        allowed: A flag column for each action, or one column that lists the allowed ones.
        next_allowed: The same for the next state; by default from twins or the following row.
        history: How many earlier rows, with their actions, join each observation.
        ignore: Columns to leave out of the default observation.
        categorical: Columns whose values are labels, although they look like numbers.
        max_gap: Rows further apart in time (seconds, for timestamps) are not joined.
        decimal: "." or ",", for a file that does not make it clear.
        missing: What stands for a blank cell, in place of the usual spellings.
        time_format: A `strftime` format, for dates that are not clear.
        encoding: A text file's encoding, if it was not recognised.
        sheet: The sheet of a workbook.
    """
    _check_settings(episode_end, time_limit, history, max_gap)
    if is_declared(action_space):
        declared_space(action_space)  # refused now, rather than after a long read
    given = (action, reward, observation, episode, time, terminated, truncated, propensity)
    names = [name for option in given for name in listed(option)]
    words = [
        word.strip() for name in names for word in (*name.split(","), *re.findall(r"\w+", name))
    ]
    dialect = Dialect(
        decimal,
        encoding,
        sheet,
        missing,
        time_format,
        expected=(*CONVENTIONAL, *names, *words),
        verbatim=(
            *listed("episode" if episode is None else episode),
            *listed(categorical),
            *(f"next_{name}" for name in listed(categorical)),
            *(listed(action or "action") if _may_be_text(action_space) else ()),
        ),
    )
    table, reading = begin_reading(read_table(source, dialect))
    if categorical is not None:
        chosen = table.select(categorical, "categorical")
        table = table.with_labels([*chosen, *filter(None, (twin(table, name) for name in chosen))])
    layout = _layout(table)
    table = table.with_labels(layout.labels if layout else ())
    if allowed is None and layout is not None and table.matching("allowed_*"):
        allowed = "allowed_*"
    masks = assembly.mask_columns(table, allowed, next_allowed)
    roles = Roles(
        Keys.of(table, episode, time),
        table.select("action" if action is None else action, "action"),
        reward_source(table, "reward" if reward is None else str(reward)),
        one_column(table, terminated, "terminated"),
        one_column(table, truncated, "truncated"),
        one_column(table, propensity, "propensity"),
        [name for mask in masks if mask for name in listed(_columns_of(mask))],
        [] if ignore is None else table.select(ignore, "ignore"),
    )
    if observation is None:
        observed = layout.columns_in(table.names) if layout and not roles.ignored else None
    else:
        observed = table.select(observation, "observation")
    if observed and (both := set(observed) & set(roles.action)):
        raise InputError(f"Column {both.pop()!r} is the action, so it cannot be observed too.")
    candidates = observed or choice.twinned(table, roles)
    twins = {name: found for name in candidates if (found := twin(table, name))}
    carried = bool(twins) and len(twins) == len(candidates)
    if not roles.keys.grouped and not carried:
        raise InputError(
            f"{table.title} has no episode column, and no next_ columns for all that is observed. "
            "Set episode to a column, to 'per-row' for one-step decisions, or to 'per-file'."
        )
    episodes = arrange(
        table,
        roles.keys,
        reading,
        flags=tuple(filter(None, (roles.terminated, roles.truncated))),
        pairing=not carried or history > 0,
        twins=twins,
        max_gap=max_gap,
    )
    del table  # if rows were moved, this frees the first copy
    endings = find_endings(episodes, roles, carried, episode_end, time_limit)
    log = assembly.Log(episodes, roles, endings, twins, carried, reading)
    if action_space is None and layout is not None and action is None:
        action_space = layout.action_space
    data = log.transitions(observed, action_space, clip_actions, layout)
    if masks[0] or history:
        data = log.extended(data, masks, history)
    _warn(reading)
    return data


def _check_settings(episode_end: Any, time_limit: Any, history: Any, max_gap: Any) -> None:
    if episode_end not in (None, "terminal", "cutoff"):
        raise InputError(f"episode_end must be 'terminal' or 'cutoff', not {episode_end!r}.")
    if time_limit is not None:
        require_whole("time_limit", time_limit)
    require_whole("history", history, 0)
    if history > MAX_HISTORY:
        raise InputError(f"history is {history:,}; the limit is {MAX_HISTORY:,}.")
    if max_gap is not None and not (isinstance(max_gap, Real) and float(max_gap) > 0):
        raise InputError(f"max_gap must be a number above 0, not {max_gap!r}.")


def _may_be_text(action_space: Any) -> bool:
    if isinstance(action_space, str):
        return action_space == "discrete"
    return isinstance(action_space, list | tuple) and any(isinstance(x, str) for x in action_space)


def _columns_of(mask: Mapping[Any, str] | list[str]) -> list[str]:
    return list(mask.values()) if isinstance(mask, Mapping) else mask


def _layout(table: Table) -> Layout | None:
    texts = {part.layout for part in table.parts}
    text = texts.pop()
    return None if texts or text is None else Layout.from_text(text, table.title)


def _warn(reading: Reading) -> None:
    leaks = [f"{name} {why}" for name, why in reading.left_out.items() if why.startswith("gives")]
    messages = [f"Not used: {line}." for line in reading.unused_lines()] + reading.problems
    if leaks:
        messages.append(
            f"Not observed: {listing(leaks)}. To keep a column, name it in observation."
        )
    for message in messages:
        warnings.warn(message, LogWarning, stacklevel=3)
