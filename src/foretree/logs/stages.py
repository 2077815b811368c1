"""A trial with one row for each person, as one row for each decision."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.data.transitions import Reading
from foretree.logs.choice import LATE, observable
from foretree.logs.decisions import declared_labels
from foretree.logs.rewards import read_rewards, reward_source
from foretree.logs.roles import Keys, Roles
from foretree.logs.table import Table, blank_where, listed
from foretree.support.errors import InputError

_SETTLED = "action time terminated truncated next_allowed interval time_discount"


def by_stage(
    table: Table, given: SimpleNamespace, reading: Reading
) -> tuple[Table, Roles, list[str]]:
    """The longer table, its roles, and the observed columns, which are blank until they are known.

    `given` holds the options of `read_log`. An earlier action is observed too.
    """
    for option in _SETTLED.split():
        if vars(given)[option] is not None:
            raise InputError(f"stages gives the actions, their order and the end. Remove {option}.")
    groups = [table.select(entry, "stages") for entry in listed(given.stages)]
    groups = [[name] for name in groups[0]] if len(groups) == 1 else groups
    actions, everyone = [group[-1] for group in groups], np.ones(len(table), bool)
    for name in actions:
        table = table.with_labels(declared_labels([name], given.action_space))
    keys = Keys.of(table, given.episode, "row-order")
    text = str("reward" if given.reward is None else given.reward)
    several = [table.find(name.strip()) for name in text.split(",")]
    outcomes: Sequence[Any] = several if all(several) else [reward_source(table, text)]
    chances, offers = (
        _per_stage(table, vars(given)[option], option, len(actions))
        for option in ("propensity", "allowed")
    )
    if len(outcomes) not in (1, len(actions)):
        raise InputError("reward must be one outcome, or a column for each of the stages.")
    ignored = [] if given.ignore is None else table.select(given.ignore, "ignore")
    known = {name: stage for stage, group in enumerate(groups) for name in group}
    if len(known) == len(actions):
        used = [name for name in outcomes if isinstance(name, str)] + chances + offers + ignored
        roles = Roles(keys, actions, "", None, None, None, [], used)
        free = observable(table, roles, [], everyone, reading)
        known = _by_position(table, actions, free, reading)
    known |= {name: stage + 1 for stage, name in enumerate(actions)}
    if len(outcomes) > 1:
        known |= {name: stage + 1 for stage, name in enumerate(outcomes)}
    observed = [name for name in table.names if known.get(name, len(actions)) < len(actions)]
    if given.observation is not None:
        observed = table.select(given.observation, "observation")
        if late := [name for name in observed if known.get(name, len(actions)) == len(actions)]:
            raise InputError(f"{late[0]!r} is known at none of the stages. List it in one.")

    # A stage with no action was not reached if the outcome is unknown, and else not needed.
    acted = np.column_stack([~table.blanks(name) for name in actions])
    rewards = np.column_stack([read_rewards(table, each, everyone) for each in outcomes])
    after = (
        np.arange(len(actions)) == np.where(acted, np.arange(len(actions)) + 1, 0).max(1)[:, None]
    )
    lost = np.isnan(rewards[:, -1:]) & (len(outcomes) == 1 or given.dropouts is not False)
    people, stage = np.nonzero(acted | (after & (lost | ~acted.any(axis=1, keepdims=True))))
    last = np.diff(people, append=len(table)) > 0
    gained = rewards[people, stage] if len(outcomes) > 1 else np.where(last, rewards[people, 0], 0)

    def stacked(names: list[str]) -> pl.Series:
        frames = [table.raw(name).to_frame("cell") for name in names]
        cells = pl.concat(frames, how="vertical_relaxed").to_series()
        return cells.gather(stage * len(table) + people).alias(_fresh("/".join(names), observed))

    long = table.take(people)
    action, reward = stacked(actions), pl.Series(_fresh(text, observed), gained)
    more = [stacked(names) for names in (chances, offers) if names]
    person, step = pl.Series("(person)", people), pl.Series("(stage)", stage)
    hidden = [blank_where(long.raw(name), stage < known[name]) for name in observed]
    long = long.replacing([*hidden, action, reward, *more, person, step])
    long = long.with_labels(
        {action.name: table.labels[actions[0]]} if actions[0] in table.labels else {}
    )
    keys = replace(keys, episode=keys.episode or [person.name], time=[step.name], per_row=False)
    chance, offer = more[0].name if chances else None, [more[-1].name] if offers else []
    roles = Roles(
        replace(keys, row_order=False), [action.name], reward.name, None, None, chance, offer, []
    )
    return long, roles, observed


def _by_position(
    table: Table, actions: list[str], free: list[str], reading: Reading
) -> dict[str, int]:
    """The stage at which each column is first known: that of the next action to its right."""
    places = [table.names.index(name) for name in actions]
    known = {name: int(np.searchsorted(places, table.names.index(name))) for name in free}
    if free and (np.diff(places) < 2).any():
        raise InputError(
            f"The order of the columns in {table.title} does not show which are known at each "
            "stage. Set stages to an entry for each, with the columns that become known and then "
            f"the action, such as 'age,{actions[0]}' and 'midway,{actions[-1]}'."
        )
    late = [name for name, stage in known.items() if stage == len(actions)]
    reading.left_out |= dict.fromkeys(late, LATE)
    return known


def _per_stage(table: Table, given: Any, option: str, count: int) -> list[str]:
    names = listed(table.find(option)) if given is None else table.select(given, option)
    if len(names) not in (0, 1, count):
        raise InputError(f"{option} must be one column, or a column for each of the stages.")
    return names * count if len(names) == 1 else names


def _fresh(name: str, taken: list[str]) -> str:
    return f"({name})" if name_key(name) in map(name_key, taken) else name
