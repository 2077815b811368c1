"""`read_log`: files or a data frame to `Transitions`."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from foretree.data.cells import listing
from foretree.data.history import MAX_HISTORY
from foretree.data.transitions import Reading, Transitions
from foretree.logs import assembly, choice
from foretree.logs.decisions import columns_of, declared_labels, mask_columns
from foretree.logs.discounting import ELAPSED, with_elapsed
from foretree.logs.dropouts import ask_about_dropouts, find_dropouts, lacks_outcome
from foretree.logs.endings import find_endings
from foretree.logs.episodes import Episodes, arrange
from foretree.logs.findings import LogWarning
from foretree.logs.footage import without_numbering
from foretree.logs.layout import CONVENTIONAL, WEIGHT, LogLayout
from foretree.logs.readings import check_pivot, on_clock
from foretree.logs.rewards import read_rewards, reward_source
from foretree.logs.roles import Keys, Roles, one_column
from foretree.logs.sources import begin_reading, read_table
from foretree.logs.stages import by_stage
from foretree.logs.table import Dialect, Names, Table, listed
from foretree.support.errors import InputError, require_whole

_WARNED = (choice.LEAK, choice.CHANCE, choice.NO_TWIN, choice.LATE)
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
    time_discount: float | str | None = None,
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
        time_discount: For unevenly spaced rows: a discount per unit of `time`, such as 0.99, or
            "0.99/d" for dates. The policy then observes `elapsed`, and its `discount` is 1.
        names: The columns' names, for a file with no header.
        footer: How many last rows of each file are no data, such as totals.
        decimal: "." or ",", for a file that does not make it clear.
        missing: What stands for a blank cell, in place of the usual spellings.
        time_format: A `strftime` format, for dates that are not clear.
        encoding: A text file's encoding, if it was not recognised.
        sheet: The sheet of a workbook, or the data frame in R data.
    """
    options = SimpleNamespace(**locals())
    _check_settings(episode_end, time_limit, history, max_gap, measured)
    table, keys, layout, reading = _table(options)
    if stages is None:
        table, roles, observed = _roles(table, keys, layout, options)
        masks = mask_columns(table, options.allowed, next_allowed)
    else:
        table, roles, observed = by_stage(table, options, reading)
        masks, episode_end, measured = [roles.allowed] if roles.allowed else [], "terminal", None
    candidates = choice.twinned(table, roles) if observed is None else observed
    twins = {x: table.twins[x] for x in candidates if table.twins.get(x, x) not in candidates}
    carried = bool(twins) and len(twins) == len(candidates) and time_discount is None
    if time_discount is not None and max_gap is None:
        max_gap = np.inf  # a long wait is a step like any other
    roles = roles if carried else _grouped(table, roles)

    episodes = arrange(
        table,
        roles.keys,
        reading,
        flags=roles.flags,
        pairing=not carried or history > 0,
        twins=twins,
        max_gap=max_gap if interval is None else None,
        offline=None if stages else _offline(table, roles, observed, options),
    )
    del table  # if rows were moved, this frees the first copy
    if measured == "after":
        episodes, roles = _actions_first(episodes, roles, carried)
    endings = find_endings(episodes, roles, carried, episode_end, time_limit, measured == "after")
    table, by_default = episodes.table, observed is None
    if observed is None:
        observed = choice.observable(table, roles, list(twins), episodes.last, reading)
    observed = without_numbering(table, observed)
    rewards = read_rewards(table, roles.reward, episodes.breaks)
    if measured == "after":
        rewards = np.where(episodes.breaks, np.nan, rewards)

    lost, unknown = None, np.zeros(len(table), bool)
    if dropouts:
        unacted = _unacted(table, roles) & ~endings.closing
        lost = find_dropouts(episodes, endings.terminated, unacted, rewards, observed)
        unknown = lost.gone
    elif interval is not None:
        unknown = np.isnan(rewards) & ~episodes.breaks
    elif dropouts is None and episode_end == "terminal" and not (stages or roles.terminated):
        ask_about_dropouts(episodes, episodes.stops_early | lacks_outcome(episodes, rewards))

    factors = None
    if time_discount is not None:
        episodes, factors = with_elapsed(episodes, keys.time, endings.terminated, time_discount)
    log = assembly.Log(episodes, roles, endings, rewards, twins, carried, unknown, reading)
    acted, space = log.actions(options.action_space, clip_actions)
    log.count_returns()
    if not twins and layout is None and not stages:
        timing = log.timing(observed, acted, space, asks=measured is None)
        timing.check_row_order(observed)
        observed = timing.known_before(observed, reading) if by_default else observed
    if observed and (by_default or stages) and not twins:
        reading.notes.append(KNOWN_BEFORE)
    if factors is not None:
        observed, log.rewards = list(dict.fromkeys([*observed, ELAPSED])), rewards * factors
    data = log.transitions(observed, acted, space, layout)
    if lost is not None and lost.gone.any():
        data = log.weighted(data, observed, lost)
    if masks:
        data = log.with_allowed(data, *masks)
    if history:
        data = log.with_history(data, history)
    _warn(reading)
    data = log.described(data)
    return data if factors is None else data.replaced(formula=None)


def _dialect(given: SimpleNamespace) -> Dialect:
    numeric = given.reward, given.terminated, given.truncated, given.propensity, given.time
    others = given.action, given.observation, given.episode, given.stages, given.pivot
    return Dialect(
        *(given.decimal, given.encoding, given.sheet, given.missing, given.time_format),
        *(given.names, given.footer),
        numeric=("reward", "terminated", "truncated", "step", *_words(*numeric)),
        expected=(*CONVENTIONAL, *_words(*numeric, *others)),
        verbatim=(
            *listed("episode" if given.episode is None else given.episode),
            *listed(given.categorical),
            *(f"next_{name}" for name in listed(given.categorical)),
            *(listed(given.action or "action") if _may_be_text(given.action_space) else ()),
        ),
    )


def _table(given: SimpleNamespace) -> tuple[Table, Keys, LogLayout | None, Reading]:
    """The source's rows, on a clock if one was asked for, and with their labels marked."""
    table, reading = begin_reading(read_table(given.source, _dialect(given)))
    keys = Keys.of(table, given.episode, given.time)
    if given.pivot is not None or given.interval is not None:
        table, keys = on_clock(table, keys, given.pivot, given.interval, given.max_gap)
        note = f"{reading.rows:,} readings, each held until the next, make {len(table):,} rows."
        reading = replace(reading, rows=len(table))
        reading.notes.append(note)
    elif given.stages is None:
        check_pivot(table, keys, given.action)
    chosen = [] if given.categorical is None else table.select(given.categorical, "categorical")
    twins = filter(None, map(table.twins.get, chosen))
    labels: dict[str, tuple[str, ...]] = dict.fromkeys([*chosen, *twins], ())
    if layout := _layout(table):
        ids = filter(table.is_text, keys.episode)
        labels |= layout.labels | {x: tuple(table.raw(x).drop_nulls().unique()) for x in ids}
        if given.action is None and given.action_space is None:
            given.action_space = layout.action_space
        if given.allowed is None and table.matching("allowed_*"):
            given.allowed = "allowed_*"
    return table.with_labels(labels), keys, layout, reading


def _roles(
    table: Table, keys: Keys, layout: LogLayout | None, given: SimpleNamespace
) -> tuple[Table, Roles, list[str] | None]:
    """The table with the action's labels marked, its roles, and the observation if it is named."""
    masks = mask_columns(table, given.allowed, given.next_allowed)
    actions = table.select("action" if given.action is None else given.action, "action")
    table = table.with_labels(declared_labels(actions, given.action_space))
    roles = Roles(
        keys,
        actions,
        reward_source(table, "reward" if given.reward is None else given.reward),
        one_column(table, given.terminated, "terminated"),
        one_column(table, given.truncated, "truncated"),
        one_column(table, given.propensity, "propensity"),
        allowed=[name for mask in masks for name in columns_of(mask)],
        ignored=[WEIGHT, *([] if given.ignore is None else table.select(given.ignore, "ignore"))],
    )
    if given.interval is not None and roles.flags:
        raise InputError("interval cannot hold end flags forward. Use episode and episode_end.")
    if given.interval is not None and isinstance(roles.reward, str):
        table.notes.append(f"The reward {roles.reward!r} is paid at every tick, as a rate.")
    if given.observation is None:
        stored = layout.columns_in(table.names) if layout and given.ignore is None else None
        return table, roles, stored
    observed = table.select(given.observation, "observation")
    if both := set(observed) & set(actions):
        raise InputError(f"Column {both.pop()!r} is the action, so it cannot be observed too.")
    return table, roles, observed


def _grouped(table: Table, roles: Roles) -> Roles:
    """Rows that do not hold their next observation need episodes, in which to find it."""
    if roles.keys.grouped:
        return roles
    if not all(part.in_order for part in table.parts):
        raise InputError(
            f"{table.title} has no episode column, and no next_ columns for all that is observed. "
            "Set episode to a column, to 'per-row' for one-step decisions, or to 'per-file'."
        )
    return replace(roles, keys=replace(roles.keys, per_file=True))


def _offline(
    table: Table, roles: Roles, observed: list[str] | None, given: SimpleNamespace
) -> np.ndarray | None:
    """The rows that hold neither an action nor a reading. On a clock, all without an action."""
    stored, clocked = map(table.raw, roles.action), given.interval is not None
    if not (clocked or any(x.has_nulls() or x.dtype.is_float() for x in stored)):
        return None
    if not (blank := _unacted(table, roles)).any():
        return None
    if not clocked:
        if observed is None:
            free = choice.observable(table, roles, [], np.ones(len(table), bool), Reading())
            observed = [name for name in free if table.raw(name).n_unique() > 1]
        if given.episode_end == "cutoff" and not isinstance(roles.reward, str):
            observed = list(roles.reward.ahead.values()) or observed  # the weather may be logged on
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


def _layout(table: Table) -> LogLayout | None:
    texts = {part.layout for part in table.parts}
    text = texts.pop()
    return None if texts or text is None else LogLayout.from_text(text, table.title)


def _warn(reading: Reading) -> None:
    leaks = [f"{name} ({why})" for name, why in reading.left_out.items() if why in _WARNED]
    messages = reading.unused_messages(harmless=False) + reading.problems
    if leaks:
        messages.append(
            f"Not observed: {listing(leaks)}. To keep a column, name it in observation."
        )
    for message in messages:
        warnings.warn(message, LogWarning, stacklevel=3)
