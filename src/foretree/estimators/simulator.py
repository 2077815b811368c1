"""A model of a log that can be run in its place.

A step is a smooth prediction of motion and reward, plus what that prediction missed on a similar
logged row. So noise, jumps and endings are the log's own.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.split import some_rows
from foretree.estimators.trajectories import Trajectories
from foretree.learners.discrete.dynamics import motion_of
from foretree.learners.discrete.problem import spread_rows
from foretree.policy.model import Motion
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Limits, Table, distinct_rows

_COLUMNS, _SMOOTH_ROWS, _ROWS, _TREES = 32, 4_000, 50_000, 8
_LEVELS = 32  #: a column with no more values than this is not a measurement


class Steps(NamedTuple):
    """The log's rows as numbers. A state ends with its step, which is 0 unless that matters."""

    states: np.ndarray
    actions: np.ndarray  #: codes, or encoded numbers
    outcomes: np.ndarray  #: the change of state, and then the reward
    ends: np.ndarray
    n_actions: int  #: 1 for continuous ones

    @classmethod
    def of(cls, log: Trajectories, timed: bool) -> Self | None:
        """None unless the observations are a few measurements, with no blanks, that seldom repeat.

        Categories and flags may be among them if they stay as they are, and so may counters.
        """
        data, schema = log.data, log.data.schema
        if len(schema.columns) > _COLUMNS or not (log.allowed is None or log.allowed.all()):
            return None
        points = np.column_stack([log.observations.reshape(len(log.origin), -1), log.clock * timed])
        states = points[: len(data)].astype(float)
        changes = np.where(data.terminated[:, None], 0, points[log.after] - states)
        few = (np.diff(np.sort(states[:: 1 + len(states) // 5000], axis=0), axis=0) != 0).sum(
            0
        ) < _LEVELS
        few[[schema.columns.index(field.name) for field in schema.fields if field.categories]] = (
            True
        )
        going = changes[~data.terminated][:, few]
        jumps = not np.allclose(going, going[:1], rtol=1e-4, atol=0)
        discrete = isinstance(data.action_space, DiscreteActions)
        is_table = len(distinct_rows(states[:, :-1])[0]) < len(states) / 2
        if np.isnan(points).any() or jumps or (is_table and (discrete or changes.any())):
            return None
        outcomes, count = np.column_stack([changes, data.rewards]), len(data.action_space)
        return cls(
            states, data.encoded_actions, outcomes, data.terminated, count if discrete else 1
        )


@dataclass(frozen=True, eq=False)
class Simulator:
    motion: Motion
    limits: np.ndarray  #: (2, columns): the range of next states in which episodes went on
    trees: Forest
    rows: np.ndarray  #: each tree's logged rows, ordered by leaf
    edges: np.ndarray  #: where each node's rows begin in `rows`
    misses: np.ndarray  #: by logged row

    @classmethod
    def of(cls, steps: Steps, rows: np.ndarray, rng: np.random.Generator) -> Self:
        """Fitted on these rows alone."""
        rows = rows[some_rows(len(rows), _ROWS, rng)]
        inputs, codes = _inputs(steps.states[rows], steps.actions[rows])
        outcomes, ends, width = steps.outcomes[rows], steps.ends[rows], steps.outcomes.shape[1]
        going = np.flatnonzero(~ends | ends.all())
        smooth = going[spread_rows(inputs[going], _SMOOTH_ROWS, rng)]
        changes = np.pad(outcomes[smooth], ((0, 0), (0, inputs.shape[1] - width)))
        motion = motion_of(
            inputs[smooth],
            changes,
            codes[smooth],
            steps.n_actions,
            rng,
            n_waves=160,
            most_jitter=0.01,
        )
        predicted = motion(inputs, codes)[0][:, :width]
        misses = np.zeros_like(steps.outcomes)
        misses[rows] = outcomes - (predicted - inputs[:, :width])
        misses[steps.ends, :-1] = 0
        limits = np.array([predicted[going].min(axis=0), predicted[going].max(axis=0)])
        # Similar rows share their ending first, then their action, then their misses.
        spread = outcomes.std(axis=0)
        shares = misses[rows] / np.where(spread > 0, spread, np.inf)
        sizes = np.abs(shares).max(axis=1) + 1e-6 * rng.normal(size=len(rows))
        targets = np.column_stack([5 * ends / (ends.std() or 1), 5 * codes, sizes, shares])
        targets[:, -1] *= 3  # the reward's count most
        seen = _described(inputs, codes, predicted, limits)
        trees = Table(seen).grow(
            targets, n_trees=_TREES, rng=rng, limits=Limits(min_samples_split=5)
        )[0]
        leaves = (trees.apply(seen) + trees.roots[0, :, None]).ravel()
        edges = np.append(0, np.cumsum(np.bincount(leaves, minlength=len(trees.nodes))))
        return cls(
            motion, limits, trees, rows[leaves.argsort(kind="stable") % len(rows)], edges, misses
        )

    def step(
        self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outcomes, and the logged row from which each one borrows."""
        (inputs, codes), width = _inputs(states, actions), self.misses.shape[1]
        predicted = self.motion(inputs, codes)[0][:, :width]
        tree = rng.integers(_TREES, size=len(states))
        leaves = self.trees.apply(_described(inputs, codes, predicted, self.limits))
        leaves = leaves[tree, np.arange(len(states))] + self.trees.roots[0, tree]
        like = self.rows[rng.integers(self.edges[leaves], self.edges[leaves + 1])]
        return predicted - inputs[:, :width] + self.misses[like], like


def _inputs(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `Motion` takes them: with a column of zeros for the reward, and any continuous action."""
    columns = [states, np.zeros(len(states))]
    if actions.ndim == 1:
        return np.column_stack(columns), actions
    return np.column_stack([*columns, actions]), np.zeros(len(states), int)


def _described(
    inputs: np.ndarray, codes: np.ndarray, predicted: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Endings often follow sharp limits, which random cuts would miss, so those are columns too."""
    return np.column_stack([inputs, codes, predicted, predicted < limits[0], predicted > limits[1]])
