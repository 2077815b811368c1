"""A log as time series: its columns and actions side by side, standardized, in unbroken runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.schema import Schema, category_features
from foretree.data.transitions import Transitions, chained_episodes
from foretree.features.memory import Memory
from foretree.features.scaling import Scaler
from foretree.regressors.networks import Array

MOST_FLAGS = 6  #: labels that are told apart by flags; more must be amounts to be planned over
_LEADS = (1, 4, 16, 64)  # steps over which a column's coming change tells that it is not at rest


class Series(NamedTuple):
    """Rows of signals in order of time, and what some of the signals became one step later."""

    rows: np.ndarray  #: (rows, signals); a blank repeats the value before it
    following: np.ndarray  #: (rows, signals); NaN where it is unknown
    runs: np.ndarray  #: (rows,) numbered from 0; a new one starts at each episode and each gap
    origins: np.ndarray  #: (runs, signals): the state of rest that is taken to precede each run

    @property
    def starts(self) -> np.ndarray:
        """Each run's first row."""
        return np.flatnonzero(np.diff(self.runs, prepend=-1))

    @property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.runs)

    def memories(self, memory: Memory, rows: np.ndarray) -> np.ndarray:
        """Those just before each of `rows` (row numbers, ascending)."""
        return memory.before(self.rows, self.runs, self.origins, np.ascontiguousarray(rows))

    def joined(self, borders: np.ndarray) -> Self:
        """With each run and the next made one, where `borders` (runs - 1,) is true."""
        kept = np.append(True, ~borders)
        return self._replace(runs=(kept.cumsum() - 1)[self.runs], origins=self.origins[kept])


@dataclass(frozen=True, eq=False)
class Signals:
    """The observation's features, less those that flag a blank; then the action.

    A continuous action is its encoded numbers. A discrete one is a flag for each label but the
    commonest or, if the labels are many and numbers, its amount.
    """

    schema: Schema
    codebook: np.ndarray  #: (labels, acted): each label's signals; no rows for a continuous action
    scaler: Scaler
    limits: np.ndarray  #: (2, signals): the logged low and high, standardized
    #: (observed + 1, acted): the action, linear in the observation, that leaves it where it is.
    resting: np.ndarray

    @classmethod
    def of(cls, data: Transitions) -> Self:
        """`data` must be `in_order`."""
        codebook = _codebook(data)
        acted = codebook[data.encoded_actions] if len(codebook) else data.encoded_actions
        observed = np.delete(data.schema.features(data.observations), _flags(data.schema), axis=1)
        rows, width = np.hstack([observed, acted], dtype=float), observed.shape[1]
        scaler = Scaler.standardizing(rows)
        rows, codebook = scaler.scaled(rows), scaler.part(slice(width, None)).scaled(codebook)
        limits = np.array([rows.min(axis=0), rows.max(axis=0)])
        return cls(
            data.schema, codebook, scaler, limits, _resting(rows, width, runs_of(data), _LEADS)
        )

    def __len__(self) -> int:
        return self.limits.shape[1]

    @cached_property
    def features(self) -> np.ndarray:
        """The feature that each observed signal is."""
        return np.delete(np.arange(self.schema.n_features), _flags(self.schema))

    @cached_property
    def columns(self) -> np.ndarray:
        """For each observed signal, the index of its column in the schema."""
        return np.asarray(self.schema.feature_columns[self.features])

    @property
    def width(self) -> int:
        """How many signals are observed. The action's follow."""
        return len(self.features)

    @cached_property
    def sensors(self) -> Scaler:
        return self.scaler.part(slice(self.width))

    @cached_property
    def actuators(self) -> Scaler:
        return self.scaler.part(slice(self.width, None))

    @property
    def varies(self) -> np.ndarray:
        return np.asarray(self.limits[1] > self.limits[0])

    @property
    def is_flags(self) -> bool:
        """Whether the action is discrete, and its signals are flags rather than one amount."""
        return len(self.codebook) == self.codebook.shape[1] + 1

    def observed(self, features: Array) -> Array:
        """Features as signals (rows, width), with NaN for a blank number."""
        values = np.take(features, self.features, axis=1).astype(float)
        if flags := _flags(self.schema):
            marks = self.columns == np.array(self.schema.flagged)[:, None]
            blank = np.take(features, flags, axis=1).astype(float) @ marks.astype(float) > 0
            values = np.where(blank, np.nan, values)
        return self.sensors.scaled(values)

    def as_features(self, observed: np.ndarray) -> np.ndarray:
        """The inverse of `observed`, for signals with no blank."""
        features = np.zeros((len(observed), self.schema.n_features))
        features[:, self.features] = self.sensors.unscaled(observed)
        return features

    def stacked(self, observed: np.ndarray) -> np.ndarray:
        """Signals as stacked observations. A category is the one whose flags are nearest."""
        values, schema = self.sensors.unscaled(observed), self.schema
        rows = np.empty((len(values), len(schema.columns)))
        rows[:, schema.numeric] = values[:, : len(schema.numeric)]
        for j, count in schema.categorical.items():
            rows[:, j] = nearest_category(values[:, self.columns == j], count)
        return rows.reshape(len(rows), *schema.shape)

    def acted(self, encoded: Array) -> Array:
        """Encoded actions as signals (rows, acted)."""
        if len(self.codebook):
            return (encoded[:, None] == np.arange(len(self.codebook))).astype(float) @ self.codebook
        return self.actuators.scaled(encoded)

    def nearness(self, acted: Array) -> Array:
        """(rows, labels): larger, the nearer each label is to these signals."""
        return -np.square((acted[:, None] - self.codebook) / self.actuators.scale).sum(axis=-1)

    def at_rest(self, observed: Array) -> Array:
        """The action under which the log would have stayed at these observations."""
        acted = observed @ self.resting[:-1] + self.resting[-1]
        return acted.clip(*self.limits[:, self.width :])

    def under_way(self, series: Series) -> Self:
        """With `at_rest` giving the action that the log usually had, whether at rest or not."""
        return replace(self, resting=_resting(series.rows, self.width, series.runs, ()))

    def series(self, data: Transitions) -> Series:
        """Rows of observation and action, followed by the next observation."""
        runs, (now, later) = (
            runs_of(data),
            map(self.schema.features, (data.observations, data.next_observations)),
        )
        observed = _held_forward(self.observed(now), runs)
        rows = np.hstack([observed, self.acted(data.encoded_actions)])
        following = np.full_like(rows, np.nan)
        following[:, : self.width] = self.observed(later)
        following[data.terminated] = np.nan  # it may be padding
        firsts = observed[np.flatnonzero(np.diff(runs, prepend=-1))]
        return Series(rows, following, runs, np.hstack([firsts, self.at_rest(firsts)]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        names = "codebook", "limits", "resting"
        return {name: getattr(self, name) for name in names} | self.scaler._asdict()

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], schema: Schema, actions: int) -> Self:
        """The inverse of `to_arrays`. Raises ValueError for arrays that do not fit together."""
        scaler = Scaler(arrays["shift"], arrays["scale"])
        signals = cls(schema, arrays["codebook"], scaler, arrays["limits"], arrays["resting"])
        (labels, acted), width = signals.codebook.shape, signals.width
        shapes = [each.shape for each in (*scaler, signals.limits, signals.resting)]
        count = width + acted
        if (
            shapes != [(count,), (count,), (2, count), (width + 1, acted)]
            or (labels or acted) != actions
        ):
            raise ValueError("its model does not match its observations or actions")
        return signals


def nearest_category(features: Array, count: int) -> Array:
    """The code of the category whose features are nearest to these (..., features)."""
    flags = category_features(count)[:-1].astype(float)
    return (features @ flags.T - flags.sum(axis=1) / 2).argmax(axis=-1)


def in_order(data: Transitions) -> tuple[Transitions, np.ndarray]:
    """The log with each episode's rows together, and the row that each came from."""
    _, first, ids = np.unique(data.episodes, return_index=True, return_inverse=True)
    order = np.argsort(first[ids], kind="stable")
    return (data if (np.diff(order) == 1).all() else data[order]), order


def runs_of(data: Transitions) -> np.ndarray:
    """Each row's unbroken run, for a log that is `in_order`."""
    ended = data.terminated | data.truncated
    ended = ended | np.append(data.episodes[1:] != data.episodes[:-1], True)
    if data.footage is not None:
        return np.append(0, np.cumsum(ended[:-1] | data.footage.breaks))
    return chained_episodes(data.observations, data.next_observations, ended)


def _flags(schema: Schema) -> list[int]:
    return list(range(len(schema.numeric), len(schema.numeric) + len(schema.flagged)))


def _codebook(data: Transitions) -> np.ndarray:
    space = data.action_space
    if not isinstance(space, DiscreteActions):
        return np.zeros((0, len(space)))
    if len(space) > MOST_FLAGS and space.are_numbers:
        return np.array(space.labels, float)[:, None]
    return np.delete(np.eye(len(space)), data.action_counts().argmax(), axis=1)


def _held_forward(rows: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Each blank as the run's last reading, or as the mean if there was none."""
    first = np.diff(runs, prepend=-1) > 0
    for j in np.flatnonzero(np.isnan(rows).any(axis=0)):
        column = np.where(first & np.isnan(rows[:, j]), 0, rows[:, j])
        places = np.where(np.isnan(column), 0, np.arange(len(column)))
        rows[:, j] = column[np.maximum.accumulate(places)]
    return rows


def _resting(rows: np.ndarray, width: int, runs: np.ndarray, leads: tuple[int, ...]) -> np.ndarray:
    """Regress the action on the observation and its coming changes, then set those to zero."""
    at = np.arange(0, len(rows), 1 + len(rows) // 20_000)
    last = np.searchsorted(runs, runs[at], side="right") - 1
    now = rows[at, :width]
    changes = [rows[np.minimum(at + lead, last), :width] - now for lead in leads]
    basis = np.hstack([now, np.ones((len(at), 1)), *changes])
    gram = basis.T @ basis + np.eye(basis.shape[1])
    return np.linalg.solve(gram, basis.T @ rows[at, width:])[: width + 1]
