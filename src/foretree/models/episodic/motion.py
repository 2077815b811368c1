"""Ridge regression of each state's change on random Fourier features (Rahimi and Recht, 2007).

It is solved in closed form, and on smooth systems it is far more precise than trees.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foretree.features.scaling import Scaler
from foretree.regressors.least_squares import leave_one_out_ridge, random_frequencies
from foretree.regressors.trees.grow import distinct_rows

#: Budgets: the widest state that is modelled, and the rows and cosines of one fit.
MOST_COLUMNS, MOST_ROWS, _COSINES = 32, 8_000, 384
BATCH = 512  # rows that go through the model together, to stay in the cache
_DRAWS = 6  # of the weights' error
_PENALTIES = np.logspace(-5, 8, 14)  # the largest leaves a linear model


class LoggedSteps(NamedTuple):
    """A log's rows as numbers."""

    states: np.ndarray
    actions: np.ndarray  #: codes, or encoded numbers
    changes: np.ndarray  #: 0 where the episode ends, since that next state may be padding
    rewards: np.ndarray
    ends: np.ndarray
    n_actions: int  #: 1 for continuous ones

    def going_on(self, rows: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
        """At most so many of the `rows` that do not end, spread over the states."""
        rows = rows[~self.ends[rows]]
        return np.asarray(rows[spread_rows(self.states[rows], most, rng)])


def spread_rows(states: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` row numbers, in order, dropping rows where the states are most crowded."""
    if len(states) <= most:
        return np.arange(len(states))
    low, span = states.min(axis=0), np.ptp(states, axis=0)
    bins = min(max(2.0, most ** (1 / states.shape[1])), 255.0)
    grid = ((states - low) * (bins / np.where(span > 0, span, 1))).astype(np.uint8)
    cells = distinct_rows(grid)[1]
    return np.sort(np.argpartition(np.bincount(cells)[cells] * rng.random(len(cells)), most)[:most])


@dataclass(frozen=True, eq=False)
class FourierRidge:
    """Each action's change of state: linear in the scaled state, and in cosines of it."""

    scaler: Scaler
    frequencies: np.ndarray  #: (features + 1, cosines), with the phases last
    weights: np.ndarray  #: (actions, 1 + features + cosines, features + draws of the error)

    @classmethod
    def of(
        cls,
        steps: LoggedSteps,
        rows: np.ndarray,
        rng: np.random.Generator,
        cosines: int = _COSINES,
        most_jitter: float = np.inf,
    ) -> Self:
        """Jitter steadies a model but flattens it. `most_jitter` is a share of the spread."""
        states, changes, width = steps.states[rows], steps.changes[rows], steps.states.shape[1]
        unit = np.where(changes.any(axis=0), np.sqrt(np.square(changes).mean(axis=0)), 1)
        count = min(cosines, max(len(states) // steps.n_actions, 16))
        frequencies, scaler = random_frequencies(width, count, rng), Scaler.standardizing(states)
        # Linear terms and slow cosines are penalised least, which keeps extrapolation calm.
        priors = np.append(np.full(1 + width, 300.0), 1 / np.square(frequencies[:-1]).sum(axis=0))
        motion = cls(scaler, frequencies, np.zeros((steps.n_actions, len(priors), width + _DRAWS)))
        for action, weights in enumerate(motion.weights):
            if (taken := steps.actions[rows] == action).any():
                # A free run feeds the model its own errors. Training on states that are off by as
                # much stops it from leaning on relations between columns that hold only in the log.
                inputs, targets = states[taken], changes[taken] / unit
                misses = leave_one_out_ridge(motion.basis(inputs) * priors, targets, _PENALTIES)[1]
                jitter = 3 * unit * np.median(np.abs(misses), axis=0)
                inputs += np.fmin(jitter, most_jitter / scaler.scale) * rng.normal(
                    size=inputs.shape
                )
                fitted, root = _smooth_part(motion.basis(inputs) * priors, targets)
                draws = root @ rng.normal(size=(len(root), _DRAWS)) / np.sqrt(_DRAWS)
                weights[:] = priors[:, None] * np.hstack([fitted * unit, draws])
        return motion

    def basis(self, states: np.ndarray) -> np.ndarray:
        z, frequencies = self.scaler.scaled(states), self.frequencies
        cosines = np.cos(z @ frequencies[:-1] + frequencies[-1], dtype=np.float32)  # much faster
        return np.concatenate([0 * z[:, :1] + 1, z, cosines], axis=1)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next states, and the variance of their fit, in units of a typical step."""
        if len(states) <= BATCH:
            return self.moved(states, actions)
        following, variance = np.empty(states.shape), np.empty(len(states))
        for start in range(0, len(states), BATCH):
            part = slice(start, start + BATCH)
            following[part], variance[part] = self.moved(states[part], actions[part])
        return following, variance

    def moved(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for rows that go through together. The ONNX export traces this."""
        every, width = self.basis(states) @ self.weights, states.shape[1]
        if type(every) is np.ndarray:  # five times as fast for a few rows
            outputs = every[actions, np.arange(len(actions))]
        else:
            outputs = np.take_along_axis(every, actions[None, :, None], axis=0)[0]
        return states + outputs[:, :width], np.square(outputs[:, width:]).sum(axis=1)


def _smooth_part(basis: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and the root of their covariance, without the rows that jump.

    A smooth function that bends to fit a collision is wrong everywhere else. The jumps still count:
    a sampled step draws them again, and an expected step must pass its validation with them.
    """
    kept = np.ones(len(basis), bool)
    for _ in range(4):
        weights, left_out, root = leave_one_out_ridge(basis[kept], targets[kept], _PENALTIES)
        misses = np.abs(targets - basis @ weights)
        misses[kept] = np.abs(left_out)
        worst = misses.max(axis=1)
        if ((smooth := worst <= max(0.5, 10 * np.median(worst))) == kept).all():
            break
        kept = smooth
    return weights, root
