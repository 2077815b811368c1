"""`read_log`: files or a data frame to `Transitions`."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.cells import listing
from foretree.data.transitions import BEFORE_GAP, EMPTY, UNKNOWN, Reading, Transitions
from foretree.logs import assembly, blanks, choice
from foretree.logs.decisions import declared_labels
from foretree.logs.discounting import ELAPSED, with_elapsed
from foretree.logs.endings import find_endings
from foretree.logs.episodes import Episodes, arrange
from foretree.logs.findings import LogWarning
from foretree.logs.footage import with_next_frames, without_numbering
from foretree.logs.layout import LogLayout
from foretree.logs.options import Options, as_keywords, listed
from foretree.logs.readings import check_pivot, on_clock
from foretree.logs.rewards import read_rewards
from foretree.logs.roles import Keys, Roles
from foretree.logs.sources import read_table, without_blank_rows
from foretree.logs.stages import by_stage
from foretree.logs.table import Table
from foretree.support.errors import InputError

_WARNED = (choice.LEAK, choice.CHANCE, choice.NO_TWIN, choice.LATE)
KNOWN_BEFORE = (
    "The observed columns are taken as known before the decision. If one was measured later, list "
    "it in ignore."
)


@as_keywords(Options)
def read_log(source: Any, options: Options) -> Transitions:
    """Read a log. Where a wrong guess would be silent, an error names the option to set.

    Columns called `action`, `reward`, `episode`, `step`, `terminated`, `truncated`, `propensity`
    and `next_<name>` need no option. The result's `reading` says what was understood.

    Args:
        source: A file, folder or pattern, a list of those, a pandas or Polars frame, arrays by
            name, or a Minari dataset.
    """
    table, layout = _table(source, options)
    options, roles = table.options, Roles.of(table)
    table = table.with_labels(declared_labels(roles.action, options.action_space))
    observed = _named_observation(table, roles, layout)
    by_default = observed is None
    candidates = choice.twinned(table, roles) if observed is None else observed
    twins = {x: table.twins[x] for x in candidates if table.twins.get(x, x) not in candidates}
    carried = bool(twins) and len(twins) == len(candidates) and options.time_discount is None
    roles = roles if carried else _grouped(table, roles)

    episodes = arrange(
        table,
        roles.keys,
        flags=roles.flags,
        pairing=not carried or options.history > 0,
        twins=twins,
        offline=None if options.stages else blanks.offline(table, roles, observed),
    )
    del table  # if rows were moved, this frees the first copy
    if after := options.measured == "after":
        episodes, roles = _actions_first(episodes, roles, carried)
    table, endings = episodes.table, find_endings(episodes, roles, carried)
    if observed is None:
        observed = choice.observable(table, roles.columns, list(twins), episodes.last)
    observed = without_numbering(table, observed)
    rewards = read_rewards(table, roles.reward, episodes.breaks)
    rewards = np.where(episodes.breaks, np.nan, rewards) if after else rewards
    if layout is None:
        blanks.refuse_codes(episodes, roles, endings, observed)
    lost, unknown = blanks.unknown_outcomes(episodes, roles, endings, rewards, observed)

    factors = None
    if options.time_discount is not None:
        episodes, factors = with_elapsed(episodes, roles.keys.time, endings.terminated)
    log = assembly.Log(episodes, roles, endings, rewards, twins, carried, unknown)
    acted, space = log.actions()
    log.count_returns()
    if not twins and layout is None and not options.stages:
        timing = log.timing(observed, acted, space)
        timing.check_row_order(observed)
        observed = timing.known_before(observed) if by_default else observed
    if observed and (by_default or options.stages) and not twins:
        table.reading.notes.append(KNOWN_BEFORE)
    if factors is not None:
        observed, log.rewards = list(dict.fromkeys([*observed, ELAPSED])), rewards * factors
    data = log.transitions(observed, acted, space, layout)
    if lost is not None and lost.gone.any():
        data = log.weighted(data, observed, lost)
    if roles.masks:
        data = log.with_allowed(data, *roles.masks)
    if options.history:
        data = log.with_history(data, options.history)
    _warn(table.reading)
    data = log.described(data)
    return data if factors is None else data.replaced(formula=None)


def _table(source: Any, given: Options) -> tuple[Table, LogLayout | None]:
    """The source with a row for each decision and its labels marked; and its stored layout."""
    table = without_blank_rows(read_table(source, given))
    if given.interval is not None or given.max_gap is not None:
        table.reading.harmless += (EMPTY, BEFORE_GAP)
    if given.interval is not None or given.dropouts:
        table.reading.harmless += (UNKNOWN,)
    if given.pivot is not None or given.interval is not None:
        table = on_clock(table)
    elif given.stages is None:
        check_pivot(table)
    chosen = table.chosen("categorical")
    table = table.with_labels(
        dict.fromkeys([*chosen, *filter(None, map(table.twins.get, chosen))], ())
    )
    if given.time_discount is not None and given.max_gap is None:
        table = table.with_options(max_gap=np.inf)  # a long wait is a step like any other
    if given.stages is not None:
        return by_stage(table), None
    text, *others = {part.layout for part in table.parts}
    if others or text is None:
        return table, None
    layout = LogLayout.from_text(text, table.title)
    table = with_next_frames(table, [layout.fields[i].name for i in layout.schema.frames])
    ids = filter(table.is_text, Keys.of(table).episode)
    table = table.with_labels(
        layout.labels | {x: tuple(table.raw(x).drop_nulls().unique()) for x in ids}
    )
    if given.action is None and given.action_space is None:
        table = table.with_options(action_space=layout.action_space)
    if given.allowed is None and table.matching("allowed_*"):
        table = table.with_options(allowed="allowed_*")
    return table, layout


def _named_observation(table: Table, roles: Roles, layout: LogLayout | None) -> list[str] | None:
    """The observed columns, if the user or the layout gives them."""
    if table.options.observation is None:
        return layout.columns_in(table.names) if layout and table.options.ignore is None else None
    observed = table.chosen("observation")
    if both := set(observed) & set(roles.action):
        raise InputError(f"Column {both.pop()!r} is the action, so it cannot be observed too.")
    return observed


def _grouped(table: Table, roles: Roles) -> Roles:
    """Rows that do not hold their next observation need episodes, in which to find it."""
    if roles.keys.grouped:
        return roles
    if not all(part.in_order for part in table.parts):
        raise InputError(
            f"{table.title} has no episode column, and no next_ columns for all that is observed. "
            "Set episode to a column, to 'per-row' for one-step decisions, to 'per-file', or "
            "to 'one-run' if the files continue one another."
        )
    return replace(roles, keys=replace(roles.keys, per_file=True))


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


def _warn(reading: Reading) -> None:
    leaks = [f"{name} ({why})" for name, why in reading.left_out.items() if why in _WARNED]
    messages = reading.unused_messages(harmless=False) + reading.problems
    if leaks:
        messages.append(
            f"Not observed: {listing(leaks)}. To keep a column, name it in observation."
        )
    for message in messages:
        warnings.warn(message, LogWarning, stacklevel=4)
