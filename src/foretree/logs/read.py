"""`read_log`: files or a data frame to `Transitions`."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from foretree.data.actions import declared_space, is_declared
from foretree.data.cells import listing
from foretree.data.history import MAX_HISTORY
from foretree.data.transitions import Reading, Transitions
from foretree.logs import assembly, choice
from foretree.logs.decisions import declared_labels
from foretree.logs.dropouts import ask_about_dropouts, find_dropouts, lacks_outcome
from foretree.logs.endings import find_endings
from foretree.logs.episodes import Episodes, arrange
from foretree.logs.findings import LogWarning
from foretree.logs.layout import CONVENTIONAL, WEIGHT, Layout
from foretree.logs.readings import check_pivot, on_clock
from foretree.logs.rewards import read_rewards, reward_source
from foretree.logs.roles import Keys, Roles, one_column
from foretree.logs.sources import begin_reading, read_table
from foretree.logs.stages import by_stage
from foretree.logs.table import Dialect, Names, Table, listed
from foretree.support.errors import InputError, require_whole

_WARNED = ("gives away the reward", "no next_ twin", "after the last action")
KNOWN_BEFORE = (
    "The observed columns are taken as known before the decision. If one was measured later, list "
    "it in ignore."
)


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
    measured: str | None = None,
    stages: Names | None = None,
    dropouts: bool | None = None,
    pivot: Names | None = None,
    interval: float | str | None = None,
    names: Names | None = None,
    footer: int | None = None,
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
        action: One or more columns of labels, or of numbers.
        reward: A column, an SQL expression such as `-abs(T1 - 45)`, or 0 for a log without one.
        observation: By default the columns with a `next_` twin; without twins, all but the other
            roles, row numbers, timestamps and copies of the reward.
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
        categorical: Columns whose values are labels, exactly as they are written.
        max_gap: Rows further apart in time (seconds, for timestamps) are not joined.
        measured: "before" or "after": when a row's readings were taken, relative to its action.
        stages: For one row per person: the action's column at each stage. Or, for each stage, the
            columns that become known and then the action, such as "age,a1".
        dropouts: Whether episodes that stop without an outcome were lost to view. The other rows
            are then weighted to stand for them.
        pivot: For one row per reading: the column of names, and that of values.
        interval: The time between decisions, in seconds or such as "5min". Each column is held
            forward from its latest reading.
        names: The columns' names, for a file with no header.
        footer: How many last rows of each file are no data, such as totals.
        decimal: "." or ",", for a file that does not make it clear.
        missing: What stands for a blank cell, in place of the usual spellings.
        time_format: A `strftime` format, for dates that are not clear.
        encoding: A text file's encoding, if it was not recognised.
        sheet: The sheet of a workbook, or the data frame in R data.
    """
    _check_settings(episode_end, time_limit, history, max_gap, measured)
    given = (action, reward, observation, episode, time, terminated, truncated, propensity)
    dialect = Dialect(
        *(decimal, encoding, sheet, missing, time_format, names, footer),
        numeric=_words(reward or "reward", terminated or "terminated", truncated, propensity, time),
        expected=(*CONVENTIONAL, *_words(*given, stages, pivot)),
        verbatim=(
            *listed("episode" if episode is None else episode),
            *listed(categorical),
            *(f"next_{name}" for name in listed(categorical)),
            *(listed(action or "action") if _may_be_text(action_space) else ()),
        ),
    )
    table, reading = begin_reading(read_table(source, dialect))
    keys, clocked = Keys.of(table, episode, time), pivot is not None or interval is not None
    if clocked:
        table, keys = on_clock(table, keys, pivot, interval, max_gap)
        reading.notes.append(
            f"{reading.rows:,} readings make {len(table):,} rows, one per interval."
        )
        reading.rows, max_gap = len(table), None
    elif stages is None:
        check_pivot(table, action)
    layout = _layout(table)
    if layout is not None and action is None and action_space is None:
        action_space = layout.action_space
    if layout is not None and allowed is None and table.matching("allowed_*"):
        allowed = "allowed_*"
    chosen = [] if categorical is None else table.select(categorical, "categorical")
    table = table.with_labels(
        dict.fromkeys([*chosen, *filter(None, map(table.twins.get, chosen))], ())
    )
    table = table.with_labels(layout.labels if layout else {})
    for name in filter(table.is_text, keys.episode if layout else ()):
        table = table.with_labels({name: tuple(table.raw(name).drop_nulls().unique())})

    observed: list[str] | None
    if stages is not None:
        if any(each is not None for each in (action, time, terminated, truncated, next_allowed)):
            raise InputError(
                "stages gives the actions, their order and the end. Set none of those."
            )
        options: dict[str, Any]
        options = {"episode": episode, "reward": reward, "propensity": propensity, "ignore": ignore}
        options |= {"allowed": allowed, "observation": observation, "dropouts": dropouts}
        action_space = declared_space(action_space) if is_declared(action_space) else action_space
        table, roles, observed = by_stage(table, stages, options, action_space, reading)
        masks: tuple[assembly.Mask, assembly.Mask] = roles.allowed or None, None
        episode_end, measured = "terminal", None
    else:
        masks = assembly.mask_columns(table, allowed, next_allowed)
        actions = table.select("action" if action is None else action, "action")
        if is_declared(action_space):
            action_space = declared_space(action_space, tuple(actions))
        table = table.with_labels(declared_labels(actions, action_space))
        roles = Roles(
            keys,
            actions,
            reward_source(table, "reward" if reward is None else reward),
            one_column(table, terminated, "terminated"),
            one_column(table, truncated, "truncated"),
            one_column(table, propensity, "propensity"),
            [name for mask in masks if mask for name in _columns_of(mask)],
            [WEIGHT, *([] if ignore is None else table.select(ignore, "ignore"))],
        )
        observed = None if observation is None else table.select(observation, "observation")
        if observed is None and layout is not None and ignore is None:
            observed = layout.columns_in(table.names)
    if observed and (both := set(observed) & set(roles.action)):
        raise InputError(f"Column {both.pop()!r} is the action, so it cannot be observed too.")
    candidates = choice.twinned(table, roles) if observed is None else observed
    twins = {x: table.twins[x] for x in candidates if table.twins.get(x, x) not in candidates}
    carried = bool(twins) and len(twins) == len(candidates)
    if not roles.keys.grouped and not carried:
        if not all(part.in_order for part in table.parts):
            raise InputError(
                f"{table.title} has no episode column, and no next_ columns for all that is "
                "observed. Set episode to a column, to 'per-row' for one-step decisions, or to "
                "'per-file'."
            )
        roles = replace(roles, keys=replace(roles.keys, per_file=True))

    episodes = arrange(
        table,
        roles.keys,
        reading,
        flags=roles.flags,
        pairing=not carried or history > 0,
        twins=twins,
        max_gap=max_gap,
        offline=None if stages else _offline(table, roles, observed, clocked),
    )
    del table  # if rows were moved, this frees the first copy
    if measured == "after":
        episodes, roles = _actions_first(episodes, roles, carried)
    endings = find_endings(episodes, roles, carried, episode_end, time_limit, measured == "after")
    table, by_default = episodes.table, observed is None
    if observed is None:
        observed = choice.observable(table, roles, list(twins), episodes.last, reading)
    rewards = read_rewards(table, roles.reward, episodes.breaks)
    if measured == "after":
        rewards = np.where(episodes.breaks, np.nan, rewards)
    lost, unknown = (
        None,
        np.isnan(rewards) & ~episodes.breaks if clocked else endings.closing & False,
    )
    if dropouts:
        unacted = _unacted(table, roles) & ~endings.closing
        lost = find_dropouts(episodes, endings.terminated, unacted, rewards, observed)
        unknown = lost.gone
    elif dropouts is None and episode_end == "terminal" and not (stages or roles.terminated):
        ask_about_dropouts(episodes, episodes.stops_early | lacks_outcome(episodes, rewards))

    log = assembly.Log(episodes, roles, endings, rewards, twins, carried, unknown, reading)
    acted, space = log.actions(action_space, clip_actions)
    log.count_returns()
    if not twins and layout is None and not stages:
        timing = log.timing(acted, space, asks=measured is None)
        timing.check_row_order(observed)
        observed = timing.known_before(observed, reading) if by_default else observed
    if observed and (by_default or stages) and not twins:
        reading.notes.append(KNOWN_BEFORE)
    data = log.transitions(observed, acted, space, layout)
    if lost is not None and lost.gone.any():
        data = log.weighted(data, observed, lost)
    if masks[0] or history:
        data = log.extended(data, masks, history)
    _warn(reading)
    return log.described(data)


def _offline(
    table: Table, roles: Roles, observed: list[str] | None, clocked: bool
) -> np.ndarray | None:
    """The rows that hold neither an action nor a reading. On a clock, all without an action."""
    stored = [table.raw(name) for name in roles.action]
    if not (clocked or any(x.has_nulls() or x.dtype.is_float() for x in stored)):
        return None
    if not (blank := _unacted(table, roles)).any():
        return None
    if not clocked:
        if observed is None:
            free = choice.observable(table, roles, [], np.ones(len(table), bool), Reading())
            observed = [name for name in free if table.raw(name).n_unique() > 1]
        blank &= bool(observed)
        for name in [*observed, *([roles.reward] if isinstance(roles.reward, str) else [])]:
            blank &= table.blanks(name)
    return blank if 0 < blank.sum() < len(table) else None


def _unacted(table: Table, roles: Roles) -> np.ndarray:
    return np.logical_or.reduce([table.blanks(name) for name in roles.action])


def _actions_first(episodes: Episodes, roles: Roles, carried: bool) -> tuple[Episodes, Roles]:
    """Each action, with what belongs to it, moved up to the readings that came before it."""
    if carried or roles.keys.per_row:
        raise InputError("measured='after' needs episodes whose next state is the following row.")
    table, reward = episodes.table, roles.reward
    names = [*roles.action, *roles.allowed, *listed(roles.propensity)]
    if isinstance(reward, str):
        names.append(reward)
    else:
        roles = replace(roles, reward=reward.measured_after(roles.action))
    below = np.arange(len(table)) + ~episodes.breaks
    table = table.replacing(table.raw(name).gather(below) for name in names)
    return replace(episodes, table=table), roles


def _words(*options: Any) -> tuple[str, ...]:
    """Whatever in these options may be a column's name."""
    names = [name for option in options for name in listed(option)]
    pieces = (
        piece.strip(' "')
        for name in names
        for piece in (*name.split(","), *re.findall(r"\w+", name), *re.findall(r'"[^"]*"', name))
    )
    return (*names, *pieces)


def _check_settings(
    episode_end: Any, time_limit: Any, history: Any, max_gap: Any, measured: Any
) -> None:
    if measured not in (None, "before", "after"):
        raise InputError(f"measured must be 'before' or 'after', not {measured!r}.")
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
    leaks = [f"{name} ({why})" for name, why in reading.left_out.items() if why in _WARNED]
    messages = [f"Not used: {line}." for line in reading.unused_lines()] + reading.problems
    if leaks:
        messages.append(
            f"Not observed: {listing(leaks)}. To keep a column, name it in observation."
        )
    for message in messages:
        warnings.warn(message, LogWarning, stacklevel=3)
