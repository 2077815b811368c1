"""The validated table of experience that every learner takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from foretree.data.actions import (
    ActionSpace,
    ContinuousActions,
    DiscreteActions,
    JointActions,
    as_labels,
    infer_space,
)
from foretree.data.cells import Coded, all_finite, as_array, is_blank, listing, refuse
from foretree.data.formula import Formula
from foretree.data.frames import Footage, differ
from foretree.data.names import by_name
from foretree.data.schema import Schema
from foretree.support.errors import InputError

CLOSING = "final observations, with no action"
CUT_OFF = "last rows of cut-off episodes, with no next observation"
UNKNOWN = "rows whose outcome is not known"
EMPTY = "rows left empty"
BEFORE_GAP = "rows before a gap, with no next observation"
_OBSERVED = {"observations", "next_observations"}


@dataclass
class Reading:
    """What `read_log` understood of its source."""

    rows: int = 0
    dropouts: int = 0  #: episodes whose end is not known. Their returns are NaN
    returns: np.ndarray | None = None  #: of each episode, unused rows included
    #: For each reason why rows are no transition: how many, and where the first is.
    unused: dict[str, tuple[int, str]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  #: columns not observed, and why
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    #: The reasons in `unused` that are just how a record ends, or that an option has accepted.
    harmless: tuple[str, ...] = (CLOSING, CUT_OFF)

    def unused_lines(self) -> list[str]:
        return [f"{n:,} {why} (the first at {at})" for why, (n, at) in self.unused.items()]

    def unused_messages(self, harmless: bool) -> list[str]:
        """A sentence on each reason that is, or is not, harmless."""
        lines = zip(self.unused, self.unused_lines(), strict=True)
        return [f"Not used: {x}." for why, x in lines if (why in self.harmless) == harmless]


@dataclass(frozen=True, eq=False)
class Successors:
    """Next observations that are not held twice: each is the next row's own, but in a few rows."""

    observations: np.ndarray
    rows: np.ndarray  #: those few, the last among them
    values: np.ndarray  #: their next observations

    @cached_property
    def stacked(self) -> np.ndarray:
        following = np.concatenate([self.observations[1:], self.values[-1:]])
        following[self.rows] = self.values
        return sealed(following)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Transitions:
    """Rows of (observation, action, reward, next observation), checked and read-only.

    Args:
        observations: An array of rows or images, or columns by name (a mapping or data frame).
            Blank cells are allowed. uint8 images stay uint8, and each frame is held once.
        actions: Labels or numbers, in one column or several (an array, or columns by name).
        rewards: A finite number for each row.
        next_observations: Like `observations`. No learner looks at those of terminal rows.
        terminated: True where nothing follows the row.
        truncated: True where the record stops but the process would have gone on.
        episodes: Each row's episode. By default, a new one starts after each end and wherever a
            row does not begin where the one before arrived.
        propensities: The probability with which each logged action was chosen.
        action_space: A Gymnasium space, a list of labels, "discrete" or "continuous".
        allowed, next_allowed: (rows, actions) booleans: what could be chosen in each state.
        weights: How much each row counts, above 0. `read_log` sets them to make up for dropouts.
        schema: Says that the observations are already stacked by this schema.
        reading: How the rows came from a log. A selection of them has none.
    """

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  #: never true where `terminated` is
    episodes: np.ndarray
    propensities: np.ndarray | None
    allowed: np.ndarray | None
    next_allowed: np.ndarray | None
    encoded_actions: np.ndarray  #: codes, or (rows, numbers) in [-1, 1]
    action_space: ActionSpace
    schema: Schema
    reading: Reading | None
    weights: np.ndarray | None = None
    #: The reward as a function of `schema.columns`, their `next_` twins and `action_names`, where
    #: it is known. Categories and discrete actions enter it as their labels.
    formula: Formula | None = None
    action_names: tuple[str, ...] = ("action",)  #: the action's columns
    reward_name: str | None = None  #: the reward's column, or its formula's text
    step_seconds: float | None = None  #: the median time between rows, where a clock tells
    #: The observations of a log with frames. They are stacked only if they are asked for.
    footage: Footage | None = None
    #: The next observations of a log whose rows follow each other, until they are asked for.
    successors: Successors | None = None
    #: Where a camera has encoded the observations: a hash of what each row's was made from.
    origins: np.ndarray | None = None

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
        weights: Any = None,
        schema: Schema | None = None,
        reading: Reading | None = None,
    ) -> None:
        stacked, footage = schema is not None, None
        schema = schema or Schema.learn(observations)
        if isinstance(observations, Footage):
            footage = observations
        elif schema.frames:
            pair = observations, next_observations
            now, later = (schema.split(x) if stacked else schema.parts(x)[0] for x in pair)
            n = len(_rows("next_observations", later[0], len(now[0])))
            ended = _flags("terminated", terminated, n)
            later = [_without_padding(*x, ended) for x in zip(later, now, strict=True)]
            footage = Footage.of(now, later, [field.in_bytes for field in schema.fields])
        elif not stacked:
            observations = schema.stack(observations)[0]
            next_observations = schema.stack(next_observations)[0]
        if not (n := len(observations if footage is None else footage)):
            raise InputError("observations must hold at least one row.")
        terminated = _flags("terminated", terminated, n)
        truncated = _flags("truncated", truncated, n) & ~terminated
        observed = {}
        if isinstance(next_observations, Successors):  # from `read_log`, which has checked them
            observed, vars(self)["successors"] = {"observations": observations}, next_observations
        elif footage is None:
            schema.refuse_infinite(observations)
            following = _without_padding(
                _rows("next_observations", next_observations, n), observations, terminated
            )
            schema.refuse_infinite(following, "next_")
            observed = {"observations": observations, "next_observations": following}
        else:
            _refuse_infinite(footage, schema)
        actions, encoded, space = _actions(actions, action_space, n)
        if allowed is not None and next_allowed is None and not terminated.all():
            raise InputError("allowed needs next_allowed too: a backup chooses in the next state.")
        if episodes is None and footage is not None:
            episodes = np.append(0, np.cumsum((terminated | truncated)[:-1] | footage.breaks))
        elif episodes is None:
            episodes = chained_episodes(observations, following, terminated | truncated)
        columns = {
            **observed,
            **({} if actions is None else {"actions": actions}),
            "rewards": _numbers("reward", rewards, n),
            "terminated": terminated,
            "truncated": truncated,
            "episodes": _episodes(episodes, n),
            "propensities": _propensities(propensities, n, space),
            "allowed": _mask("allowed", allowed, space, n),
            "next_allowed": _mask("next_allowed", next_allowed, space, n),
            "encoded_actions": encoded,
            "weights": _weights(weights, n),
        }
        vars(self).update({name: _frozen(column, stacked) for name, column in columns.items()})
        vars(self).update(action_space=space, schema=schema, reading=reading, footage=footage)
        if isinstance(space, JointActions | ContinuousActions):
            vars(self).update(action_names=space.names)

    @cached_property
    def observations(self) -> np.ndarray:
        """Stacked by `schema`."""
        assert self.footage is not None
        return sealed(self.schema.joined(self.footage.take(self.footage.now)))

    @cached_property
    def next_observations(self) -> np.ndarray:
        if self.successors is not None:
            return self.successors.stacked
        assert self.footage is not None
        return sealed(self.schema.joined(self.footage.take(self.footage.later)))

    @cached_property
    def actions(self) -> np.ndarray:
        """Labels, or (rows, numbers) in the user's units. Few learners need the labels."""
        return sealed(self.action_space.decode(self.encoded_actions))

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        observed = listing(field.name for field in self.schema.fields)
        return f"Transitions({len(self):,} rows of {observed}; {self.action_space})"

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        """Some of the rows (a slice, indices or a mask), with the same schema and actions."""
        if not isinstance(rows, slice) and np.ndim(rows) == 0:
            raise TypeError("Select rows of Transitions with a slice, indices or a mask.")
        part = self.replaced(reading=None, successors=None)
        if self.successors is not None:
            vars(part).update(next_observations=self.next_observations)
        columns = {name: x for name, x in vars(part).items() if isinstance(x, np.ndarray)}
        if self.footage is not None:
            vars(part).update(footage=self.footage[rows])
            for name in columns.keys() & _OBSERVED:
                del columns[name], vars(part)[name]
        vars(part).update({name: sealed(x[rows]) for name, x in columns.items()})
        if not len(part):
            raise InputError("A selection of Transitions must hold at least one row.")
        return part

    def replaced(self, **parts: Any) -> Self:
        """These rows with some parts exchanged, which the caller has checked."""
        other = object.__new__(type(self))
        if parts.keys() & _OBSERVED:
            parts |= {name: getattr(self, name) for name in _OBSERVED - parts.keys()}
            parts |= {"footage": None, "successors": None}
        vars(other).update(vars(self), **parts)
        return other

    def action_counts(self) -> np.ndarray:
        """How many rows took each discrete action."""
        return np.bincount(self.encoded_actions, minlength=len(self.action_space))

    def features(self) -> tuple[np.ndarray, np.ndarray]:
        """Observations and next observations as the finite, flat rows that learners see."""
        return self.schema.features(self.observations), self.schema.features(self.next_observations)


def sealed(column: np.ndarray) -> np.ndarray:
    """Make read-only an array that nobody else holds, so that `Transitions` need not copy it."""
    column.flags.writeable = False
    return column


def require_transitions(data: object) -> None:
    """Refuse anything else, such as the path or frame that a log would be read from."""
    if not isinstance(data, Transitions):
        raise InputError(f"data must be Transitions, not {type(data).__name__}. See read_log.")


def _frozen(column: np.ndarray | None, trusted: bool) -> np.ndarray | None:
    """A read-only array that its maker cannot change. One that is so already is kept.

    pandas hands out read-only views of arrays that it goes on writing to, so a view of a writable
    array is kept only if `trusted`.
    """
    if column is None:
        return None
    shared = not trusted and isinstance(column.base, np.ndarray) and column.base.flags.writeable
    if column.flags.c_contiguous and not (column.flags.writeable or shared):
        return column
    return sealed(np.array(column, order="C"))


def _episodes(values: Any, n: int) -> np.ndarray:
    column = _rows("episodes", np.asarray(values), n)
    if column.ndim > 1:
        raise InputError(f"episodes must be one id for each row, not shape {column.shape}.")
    if column.dtype.kind == "f":
        refuse(np.isnan(column), "episode", "is blank.")
    elif column.dtype == object and set(map(type, column)) != {str}:
        refuse(np.array([is_blank(cell) for cell in column]), "episode", "is blank.")
        return column.astype(str)  # ids of several types cannot be sorted
    return column


def _rows(name: str, column: np.ndarray, n: int) -> np.ndarray:
    if column.shape[:1] != (n,):
        raise InputError(f"{name} has shape {column.shape}, but there are {n} observations.")
    return column


def _numbers(name: str, values: Any, n: int) -> np.ndarray:
    column = _rows(name, as_array(values), n)
    if column.size != n:
        raise InputError(f"{name} must be one number for each row, not shape {column.shape}.")
    if column.dtype == object:
        refuse(np.array([isinstance(cell, str) for cell in column.flat]), name, "is not a number.")
    column = column.reshape(n).astype(np.float64, copy=False)
    if not all_finite(column):
        refuse(~np.isfinite(column), name, "is blank or infinite.")
    return column


def _flags(name: str, values: Any, n: int) -> np.ndarray:
    if values is None:
        return np.zeros(n, bool)
    if (column := as_array(values)).dtype == bool and column.shape == (n,):
        return column
    column = _numbers(name, column, n)
    refuse((column != 0) & (column != 1), name, "must be true or false.")
    return np.asarray(column == 1)


def _actions(
    values: Any, declared: Any, n: int
) -> tuple[np.ndarray | None, np.ndarray, ActionSpace]:
    """Continuous actions in the user's units, the actions' encoding, and their space."""
    named = by_name(values) if hasattr(values, "columns") or isinstance(values, Mapping) else None
    names = None if named is None else tuple(named)
    if named is not None:
        parts = [_rows("actions", as_array(each), n).reshape(n, -1) for each in named.values()]
        values = np.hstack(parts)
    table = values
    if not isinstance(values, Coded):
        table = _rows("actions", as_array(values), n).reshape(n, -1)
        table = as_labels(table) if table.dtype == object else table
    if isinstance(table, Coded):
        if any(map(_lacks_label, table.values)):
            refuse(table.map(_lacks_label, bool), "action", "is blank.")
    elif not all_finite(table):
        refuse(~np.isfinite(table), "action", "is blank or infinite.")
    space = infer_space(table, declared, names)
    width = len(space.names) if isinstance(space, JointActions | ContinuousActions) else 1
    if not isinstance(table, Coded) and table.shape[1] != width:
        raise InputError(f"The actions have {table.shape[1]} column(s); action_space has {width}.")
    if isinstance(space, DiscreteActions):
        return None, sealed(space.encode(as_labels(table))), space
    if isinstance(table, Coded):
        raise InputError("action_space is continuous, so the actions must be numbers.")
    encoded = space.encode(table)
    slack = 1e-6 * np.maximum(np.abs(space.low), np.abs(space.high))  # bounds are often float32
    outside = (table < space.low - slack) | (table > space.high + slack)
    refuse(outside, "action", f"is outside action_space, {space.low} to {space.high}.")
    return table.astype(np.float64, copy=False), sealed(encoded.clip(-1, 1, out=encoded)), space


def _lacks_label(cell: Any) -> bool:
    return any(map(is_blank, cell)) if isinstance(cell, tuple) else is_blank(cell)


def _propensities(values: Any, n: int, space: ActionSpace) -> np.ndarray | None:
    if values is None:
        return None
    column = _numbers("propensity", values, n)
    refuse(column <= 0, "propensity", "must be above 0, since the action was taken.")
    if isinstance(space, DiscreteActions):  # a continuous action's is a density
        refuse(column > 1 + 1e-6, "propensity", "is a probability, so at most 1.")
    return column


def _weights(values: Any, n: int) -> np.ndarray | None:
    if values is None:
        return None
    column = _numbers("weight", values, n)
    refuse(column <= 0, "weight", "must be above 0.")
    return column


def _mask(name: str, values: Any, space: ActionSpace, n: int) -> np.ndarray | None:
    if values is None:
        return None
    if not isinstance(space, DiscreteActions):
        raise InputError(f"{name} applies to discrete actions only.")
    return space.mask(values, n)


def _refuse_infinite(footage: Footage, schema: Schema) -> None:
    for each, part in zip(schema.fields, footage.parts, strict=True):
        if isinstance(part, np.ndarray) and not all_finite(part):
            infinite = np.asarray(np.isinf(part).any(axis=1))
            refuse(infinite[footage.now], each.name, "is infinite.")
            refuse(infinite[footage.later], f"next_{each.name}", "is infinite.")


def _without_padding(following: np.ndarray, current: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Where a terminal row's next observation is not finite, repeat its observation."""
    if following.dtype.kind != "f":
        return following
    rows = np.flatnonzero(ended)
    rows = rows[~np.isfinite(following[rows]).all(axis=tuple(range(1, following.ndim)))]
    if len(rows) and not np.array_equal(following[rows], current[rows], equal_nan=True):
        following = following.copy()
        following[rows] = current[rows]
        sealed(following)
    return following


def chained_episodes(current: np.ndarray, following: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Episode numbers: a new one after each end, and where a row starts somewhere else."""
    return np.append(0, np.cumsum(ended[:-1] | differ(following[:-1], current[1:])))
