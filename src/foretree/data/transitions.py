"""The validated table of experience that every learner takes."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions, infer_space
from foretree.data.cells import as_array, is_blank
from foretree.data.schema import Schema
from foretree.errors import InputError


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Transitions:
    """Rows of (observation, action, reward, next observation), checked and read-only.

    Args:
        observations: An array of rows or images, or columns by name (a mapping or data frame).
            Blank cells are allowed. uint8 images stay uint8.
        actions: Labels, or one or more numbers for each row.
        rewards: A finite number for each row.
        next_observations: Like `observations`. No learner looks at those of terminal rows.
        terminated: True where nothing follows the row.
        truncated: True where the record stops but the process would have gone on.
        episodes: Each row's episode. By default, a new one starts after each end and wherever a
            row does not begin where the one before arrived.
        propensities: The probability with which each logged action was chosen.
        action_space: A Gymnasium space, a list of labels, "discrete" or "continuous".
        allowed, next_allowed: (rows, actions) booleans: what could be chosen in each state.
        schema: Says that the observations are already stacked by this schema.
    """

    observations: np.ndarray
    actions: np.ndarray  #: labels, or (rows, numbers) in the user's units
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  #: never true where `terminated` is
    episodes: np.ndarray
    propensities: np.ndarray | None
    allowed: np.ndarray | None
    next_allowed: np.ndarray | None
    encoded_actions: np.ndarray  #: codes, or (rows, numbers) in [-1, 1]
    action_space: ActionSpace
    schema: Schema

    def __init__(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any,
        *,
        truncated: Any = None,
        episodes: Any = None,
        propensities: Any = None,
        action_space: Any = None,
        allowed: Any = None,
        next_allowed: Any = None,
        schema: Schema | None = None,
    ) -> None:
        if schema is None:
            schema = Schema.learn(observations)
            observations = schema.stack(observations)[0]
            next_observations = schema.stack(next_observations)[0]
        n = len(observations)
        terminated = _flags("terminated", terminated, n)
        truncated = _flags("truncated", truncated, n) & ~terminated
        schema.refuse_infinite(observations)
        following = _without_padding(
            _rows("next_observations", next_observations, n), observations, terminated
        )
        schema.refuse_infinite(following, "next_")
        actions, encoded, space = _actions(actions, action_space, n)
        if episodes is None:
            episodes = _episodes(observations, following, terminated | truncated)
        columns = {
            "observations": observations,
            "actions": actions,
            "rewards": _numbers("reward", rewards, n),
            "next_observations": following,
            "terminated": terminated,
            "truncated": truncated,
            "episodes": _rows("episodes", np.asarray(episodes), n),
            "propensities": _propensities(propensities, n, space),
            "allowed": _mask("allowed", allowed, space, n),
            "next_allowed": _mask("next_allowed", next_allowed, space, n),
            "encoded_actions": encoded,
        }
        vars(self).update({name: _frozen(column) for name, column in columns.items()})
        vars(self).update(action_space=space, schema=schema)

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Transitions({len(self):,} rows of shape {self.schema.shape}, {self.action_space})"

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        """Some of the rows (a slice, indices or a mask), with the same schema and actions."""
        part = object.__new__(type(self))
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray):
                value = value[rows]
                value.flags.writeable = False
            vars(part)[field.name] = value
        return part

    def features(self) -> tuple[np.ndarray, np.ndarray]:
        """Observations and next observations as the finite, flat rows that learners see."""
        return self.schema.features(self.observations), self.schema.features(self.next_observations)


def _frozen(column: np.ndarray | None) -> np.ndarray | None:
    """A read-only array that its maker cannot change. One that is read-only already is kept."""
    if column is not None and column.flags.writeable:
        column = np.array(column, order="C")
        column.flags.writeable = False
    return column


def _rows(name: str, column: np.ndarray, n: int) -> np.ndarray:
    if column.shape[:1] != (n,):
        raise InputError(f"{name} has shape {column.shape}, but there are {n} observations.")
    return column


def _refuse(wrong: np.ndarray, name: str, problem: str) -> None:
    if wrong.any():
        raise InputError(f"Row {np.argwhere(wrong)[0, 0]}, column {name!r} {problem}.")


def _numbers(name: str, values: Any, n: int) -> np.ndarray:
    column = _rows(name, as_array(values), n)
    if column.size != n:
        raise InputError(f"{name} must be one number for each row, not shape {column.shape}.")
    if column.dtype == object:
        _refuse(np.array([isinstance(cell, str) for cell in column.flat]), name, "is not a number")
    column = column.reshape(n).astype(np.float64, copy=False)
    _refuse(~np.isfinite(column), name, "is blank or infinite")
    return column


def _flags(name: str, values: Any, n: int) -> np.ndarray:
    if values is None:
        return np.zeros(n, bool)
    if (column := as_array(values)).dtype == bool and column.shape == (n,):
        return column
    column = _numbers(name, column, n)
    _refuse((column != 0) & (column != 1), name, "must be true or false")
    return np.asarray(column == 1)


def _actions(values: Any, declared: Any, n: int) -> tuple[np.ndarray, np.ndarray, ActionSpace]:
    """Actions in the user's terms, their encoding, and their space."""
    names = tuple(map(str, values.columns)) if hasattr(values, "columns") else None
    table = _rows("actions", as_array(values), n).reshape(n, -1)
    blank = np.frompyfunc(is_blank, 1, 1)(table) if table.dtype == object else ~np.isfinite(table)
    _refuse(blank, "action", "is blank or infinite")
    space = infer_space(table, declared, names)
    width = 1 if isinstance(space, DiscreteActions) else len(space)
    if table.shape[1] != width:
        raise InputError(f"actions has {table.shape[1]} columns, but action_space has {width}.")
    encoded = space.encode(table)
    if isinstance(space, DiscreteActions):
        return space.decode(encoded), encoded, space
    slack = 1e-6 * np.maximum(np.abs(space.low), np.abs(space.high))  # bounds are often float32
    outside = (table < space.low - slack) | (table > space.high + slack)
    _refuse(outside, "action", f"is outside action_space, {space.low} to {space.high}")
    return table.astype(np.float64, copy=False), encoded.clip(-1, 1), space


def _propensities(values: Any, n: int, space: ActionSpace) -> np.ndarray | None:
    if values is None:
        return None
    column = _numbers("propensity", values, n)
    _refuse(column <= 0, "propensity", "must be above 0, since the action was taken")
    if isinstance(space, DiscreteActions):  # a continuous action's is a density
        _refuse(column > 1 + 1e-6, "propensity", "is a probability, so at most 1")
    return column


def _mask(name: str, values: Any, space: ActionSpace, n: int) -> np.ndarray | None:
    if values is None:
        return None
    if not isinstance(space, DiscreteActions):
        raise InputError(f"{name} applies to discrete actions only.")
    return space.mask(values, n)


def _without_padding(following: np.ndarray, current: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Where a terminal row's next observation is not finite, repeat its observation."""
    if following.dtype.kind != "f":
        return following
    rows = np.flatnonzero(ended)
    rows = rows[~np.isfinite(following[rows]).all(axis=tuple(range(1, following.ndim)))]
    if len(rows) and not np.array_equal(following[rows], current[rows], equal_nan=True):
        following = following.copy()
        following[rows] = current[rows]
        following.flags.writeable = False
    return following


def _episodes(current: np.ndarray, following: np.ndarray, ended: np.ndarray) -> np.ndarray:
    a, b = following[:-1], current[1:]
    jumps = ((a != b) & ((a == a) | (b == b))).any(axis=tuple(range(1, a.ndim)))
    return np.append(0, np.cumsum(ended[:-1] | jumps))
