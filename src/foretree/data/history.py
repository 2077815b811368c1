"""Observations that also hold earlier rows, for plants whose state is not all measured.

A row is the current observation, then the observation and action of one step before, of two steps
before, and so on. Before an episode's start, its first observation repeats and the action is blank.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions, JointActions
from foretree.data.cells import Coded
from foretree.data.schema import Field, Schema
from foretree.data.transitions import Transitions, sealed
from foretree.support.errors import InputError


def extended(schema: Schema, actions: tuple[Field, ...], length: int) -> Schema:
    """`schema` with fields such as `angle[-1]` for `length` earlier rows."""
    earlier = tuple(
        replace(field, name=f"{field.name}[-{lag}]")
        for lag in range(1, length + 1)
        for field in schema.fields + actions
    )
    return Schema(schema.fields + earlier, history=length)


def action_fields(space: ActionSpace, names: tuple[str, ...]) -> tuple[Field, ...]:
    """The fields that stack an action as its numbers, or as its code."""
    if isinstance(space, DiscreteActions):
        return (Field(names[0], (), tuple(map(str, space.labels))),)
    return tuple(map(Field, space.names))


def actions_as_observed(
    data: Transitions, names: list[str]
) -> tuple[tuple[Field, ...], np.ndarray]:
    """The log's action columns, called `names`, as fields of an observation; and their numbers."""
    space = data.action_space
    if isinstance(space, JointActions):
        columns = {n: Coded.of(x) for n, x in space.by_column(data.encoded_actions).items()}
        fields = tuple(Field(n, (), tuple(map(str, x.values))) for n, x in columns.items())
        return fields, np.column_stack([each.places for each in columns.values()])
    if isinstance(space, DiscreteActions):
        return action_fields(space, tuple(names)), data.encoded_actions
    shape = () if len(names) == len(space) else (len(space),)
    return tuple(Field(name, shape) for name in names), data.actions


def parts(schema: Schema) -> tuple[Schema, Schema]:
    """The schemas of one observation and of one action, in a schema that was `extended`."""
    last = [field for field in schema.fields if field.name.endswith(f"[-{schema.history}]")]
    row = tuple(replace(field, name=field.name.rpartition("[")[0]) for field in last)
    current = len(schema.fields) - schema.history * len(row)
    return Schema(row[:current]), Schema(row[current:])


def lagged(now: np.ndarray, acted: np.ndarray, steps: np.ndarray, length: int) -> np.ndarray:
    """Rows in order of time, each with its history. `steps` counts from each episode's start."""
    now, acted = _flat(now), _flat(acted)
    columns = [now]
    for lag in range(1, length + 1):
        rows = np.arange(len(now)) - np.minimum(steps, lag)
        columns += [now[rows], np.where((steps >= lag)[:, None], acted[rows], np.nan)]
    return np.concatenate(columns, axis=1, dtype=float)


def advanced(rows: np.ndarray, acted: np.ndarray, following: np.ndarray) -> np.ndarray:
    """`lagged` rows one step later."""
    following, acted = _flat(following), _flat(acted)
    width = following.shape[1]
    kept = rows[:, width : -(width + acted.shape[1])]
    return np.concatenate([following, rows[:, :width], acted, kept], axis=1, dtype=float)


def with_lags(
    schema: Schema, now: np.ndarray, last: np.ndarray | None, acted: np.ndarray | None
) -> np.ndarray:
    """Rows with their history, from the `last` such rows and the actions after them, if any."""
    if last is not None and acted is not None:
        return advanced(last, acted, now)
    blank = np.full((len(now), len(parts(schema)[1].columns)), np.nan)
    return lagged(now, blank, np.zeros(len(now), int), schema.history)


def without_history(data: Transitions) -> Transitions:
    """The log with just each row's own observation."""
    if not data.schema.history:
        return data
    schema = parts(data.schema)[0]
    now, later = (
        sealed(np.array(rows[:, : len(schema.columns)]).reshape(len(rows), *schema.shape))
        for rows in (data.observations, data.next_observations)
    )
    return data.replaced(observations=now, next_observations=later, schema=schema.fitted_to(now))


def stack_with_history(schema: Schema, observation: Any, history: Any) -> tuple[np.ndarray, bool]:
    """`Schema.stack` for one observation and the rows before it, or for rows that hold them."""
    observed, action = parts(schema)
    if history is None:
        try:
            return schema.stack(observation)
        except InputError:
            observed.stack(observation)  # a fault of its own is the better message
            raise InputError(
                f"This policy also needs history: up to {schema.history} earlier row(s), oldest "
                f"first, each with its {', '.join(action.columns)}. Pass history=[] at the start."
            ) from None
    now, single = observed.stack(observation)
    if len(now) != 1:
        raise InputError("history goes with one observation, not with a batch.")
    now = _flat(now)
    rows = np.column_stack([now, np.full((1, len(action.columns)), np.nan)])
    if len(history):
        try:
            earlier = Schema(observed.fields + action.fields).stack(history)[0]
        except InputError as error:
            raise InputError(f"In history, where each row needs its action too: {error}") from None
        rows = np.vstack([earlier[-schema.history :], rows])
    steps, width = np.arange(len(rows)), now.shape[1]
    return lagged(rows[:, :width], rows[:, width:], steps, schema.history)[-1:], single


def _flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))
