"""A trial with one row for each person, as one row for each decision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.logs.choice import LATE, observable
from foretree.logs.decisions import declared_labels
from foretree.logs.options import listed
from foretree.logs.rewards import read_rewards, reward_source
from foretree.logs.roles import Keys
from foretree.logs.table import Table, blank_where
from foretree.support.errors import InputError

_SETTLED = "action time terminated truncated next_allowed interval time_discount"


def by_stage(table: Table) -> Table:
    """The longer table, with the options that read it.

    An observed column is blank until it is known. An earlier action is observed too.
    """
    given = table.options
    for option in _SETTLED.split():
        if getattr(given, option) is not None:
            raise InputError(f"stages gives the actions, their order and the end. Remove {option}.")
    groups = [table.select(entry, "stages") for entry in listed(given.stages)]
    groups = [[name] for name in groups[0]] if len(groups) == 1 else groups
    actions, everyone = [group[-1] for group in groups], np.ones(len(table), bool)
    for name in actions:
        table = table.with_labels(declared_labels([name], given.action_space))
    people_in = Keys.of(table).episode
    text = str("reward" if given.reward is None else given.reward)
    several = [table.find(name.strip()) for name in text.split(",")]
    outcomes: Sequence[Any] = several if all(several) else [reward_source(table, text)]
    chances, offers = (_per_stage(table, x, len(actions)) for x in ("propensity", "allowed"))
    if len(outcomes) not in (1, len(actions)):
        raise InputError("reward must be one outcome, or a column for each of the stages.")
    known = {name: stage for stage, group in enumerate(groups) for name in group}
    if len(known) == len(actions):
        used = {*actions, *outcomes, *chances, *offers, *people_in, *table.chosen("ignore")}
        known = _by_position(table, actions, observable(table, used, [], everyone))
    known |= {name: stage + 1 for stage, name in enumerate(actions)}
    if len(outcomes) > 1:
        known |= {name: stage + 1 for stage, name in enumerate(outcomes)}
    observed = [name for name in table.names if known.get(name, len(actions)) < len(actions)]
    if given.observation is not None:
        observed = table.chosen("observation")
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

    action, reward = stacked(actions), pl.Series(_fresh(text, observed), gained)
    more = {
        x: stacked(names) for x, names in (("propensity", chances), ("allowed", offers)) if names
    }
    person, step = pl.Series("(person)", people), pl.Series("(stage)", stage)
    long = table.only(*dict.fromkeys([*actions, *people_in, *observed])).take(people)
    hidden = [blank_where(long.raw(name), stage < known[name]) for name in observed]
    long = long.replacing([*hidden, action, reward, *more.values(), person, step])
    columns = more | {"action": action, "reward": reward, "time": step}
    return long.with_options(
        **{option: column.name for option, column in columns.items()},
        episode=given.episode if people_in else person.name,
        observation=observed or None,
        ignore=actions,
        episode_end="terminal",
        measured=None,
    )


def _by_position(table: Table, actions: list[str], free: list[str]) -> dict[str, int]:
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
    table.reading.left_out |= dict.fromkeys(late, LATE)
    return known


def _per_stage(table: Table, option: str, count: int) -> list[str]:
    names = table.chosen(option)
    if len(names) not in (0, 1, count):
        raise InputError(f"{option} must be one column, or a column for each of the stages.")
    return names * count if len(names) == 1 else names


def _fresh(name: str, taken: list[str]) -> str:
    return f"({name})" if name_key(name) in map(name_key, taken) else name
