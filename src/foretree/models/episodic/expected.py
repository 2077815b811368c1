"""The expected step, for planning: the motion, and trees for reward and ending.

Past the logged range, or where the motion is unsure, a step may halt at a set value, as in the
pessimistic model of Kidambi et al. (2020).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.data.split import some_rows
from foretree.models.episodic.motion import MOST_ROWS, FourierRidge, LoggedSteps
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits
from foretree.support.compiled import inline, kernel

_OUTCOME_ROWS, _TREES = 60_000, 20
#: A state this share of a column's logged range beyond that range has an even chance to halt.
_MARGIN = 0.01
#: Held-out rows, and the errors on them.
Misses = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class ExpectedStep:
    motion: FourierRidge
    #: From state, predicted next state and action: running reward, final reward, chance of ending.
    outcomes: Forest
    limits: np.ndarray  #: (3, features): the logged low and high, and 1 / the margin beyond them
    #: Halting is worth the first of these, plus the second times the running reward.
    outside_value: tuple[float, float]

    @classmethod
    def of(
        cls,
        steps: LoggedSteps,
        held: np.ndarray,
        outside_value: tuple[float, float],
        rng: np.random.Generator,
    ) -> tuple[Self, list[Misses]]:
        """From all rows. Also each outcome's errors on `held` rows, by trees that saw none."""
        count = len(held)
        motion = FourierRidge.of(steps, steps.going_on(np.arange(count), MOST_ROWS, rng), rng)
        rows = some_rows(count, _OUTCOME_ROWS, rng)
        states, actions, ends = steps.states[rows], steps.actions[rows], steps.ends[rows]
        inputs = cls.inputs(states, motion(states, actions)[0], actions)
        forests, misses = list[Forest](), list[Misses]()
        for part, column in (
            (~ends, steps.rewards),
            (ends, steps.rewards),
            (ends | ~ends, steps.ends),
        ):
            if not part.any():  # nothing ends, so any final reward will do
                forests.append(forests[0])
                misses.append((rows[:0], np.zeros(0)))
                continue
            tested = held[rows[part]] & ~held[rows[part]].all()
            forest, errors = _outcome_trees(inputs[part], column[rows[part]], tested, rng)
            forests.append(forest)
            misses.append((rows[part][tested], errors))
        logged = np.vstack([steps.states, steps.states + steps.changes])
        low, high = logged.min(axis=0), logged.max(axis=0)
        limits = np.array([low, high, 1 / np.where(high > low, _MARGIN * (high - low), np.inf)])
        return cls(motion, Forest.join(forests), limits, outside_value), misses

    def check(self, n_features: int, n_actions: int) -> None:
        """Raise ValueError unless the parts fit together."""
        motion, rows = self.motion, (n_features,)
        arrays = *motion.scaler, motion.frequencies, motion.weights, self.limits
        (_, count), (_, _, outputs) = motion.frequencies.shape, motion.weights.shape
        weights = n_actions, 1 + n_features + count, max(outputs, n_features)
        if (
            [a.shape for a in arrays] != [rows, rows, (n_features + 1, count), weights, (3, *rows)]
            or any(a.dtype != float for a in arrays)
            or (len(self.outcomes.roots), self.outcomes.values.shape[1]) != (3, 1)
        ):
            raise ValueError("its model does not match its observations or actions")

    @staticmethod
    def inputs(states: np.ndarray, following: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.concatenate([states, following, actions[:, None]], axis=1)

    def sample(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, expected rewards and chances of ending. The ONNX export traces this."""
        rows, codes = states.reshape(-1, states.shape[-1]), actions.reshape(-1)
        following, variance = self.motion(rows, codes)
        outcomes = self.outcomes.predict(self.inputs(rows, following, codes))
        following, rewards, stops = self.settled(following, variance, outcomes)
        batch = states.shape[:-1]
        return following.reshape(states.shape), rewards.reshape(batch), stops.reshape(batch)

    def settled(self, following: Any, variance: Any, outcomes: Any) -> tuple[Any, Any, Any]:
        """`bounded` and `mixed` for each row."""
        results = np.empty((2, len(following)))
        settle(following, variance, outcomes, self.limits, *map(float, self.outside_value), results)
        return following, results[0], results[1]


def _outcome_trees(
    inputs: np.ndarray, column: np.ndarray, held: np.ndarray, rng: np.random.Generator
) -> tuple[Forest, np.ndarray]:
    """Trees whose leaves grow while that clearly helps on `held` rows, and their errors there."""
    table, column = Grower(inputs[~held]), column.astype(float)

    def errors(size: int) -> np.ndarray:
        limits = Limits(min_samples_leaf=size)
        trees = table.grow(column[~held, None], n_trees=8, rng=rng, limits=limits)[0]
        return np.asarray(trees.predict(inputs[held])[:, 0, 0] - column[held])

    size, best = 1, errors(1)
    # A handful of exceptional rows is all that is known of a goal: never average those away.
    largest = np.sum(column != np.median(column)) // 8
    while (
        held.any()
        and size < largest
        and np.square(trial := errors(8 * size)).sum() < 0.99 * np.square(best).sum()
    ):
        size, best = 8 * size, trial
    limits = Limits(min_samples_leaf=size)
    return Grower(inputs).grow(column[:, None], n_trees=_TREES, rng=rng, limits=limits)[0], best


@inline
def bounded(value: Any, low: Any, high: Any, sharpness: Any) -> tuple[Any, Any]:
    """A predicted feature, and how far beyond the logged range it is, squared.

    Far outside, nothing is known anyway; stopping there keeps the numbers finite.
    """
    beyond = np.maximum(np.maximum(low - value, value - high), 0.0) * sharpness
    return np.minimum(np.maximum(value, 2 * low - high), 2 * high - low), beyond * beyond


@inline
def mixed(
    running: Any, final: Any, ending: Any, variance: Any, beyond: Any, outside: Any
) -> tuple[Any, Any]:
    """The expected reward and the chance of stopping, where halting is worth `outside`."""
    # Where episodes were seen to end nearby, the log's range stops for that very reason.
    ending = (ending + beyond * (ending > 0.5)) / (1 + beyond * (ending > 0.5))
    # Half halt at an error of 0.45 of a typical step, and almost none at a tenth of a step.
    variance = (5 * variance) * (5 * variance) + beyond
    halts = (1 - ending) * variance / (1 + variance)
    return (1 - ending - halts) * running + ending * final + halts * outside, ending + halts


@kernel
def settle(
    following: Any,
    variance: Any,
    outcomes: Any,
    limits: Any,
    base: float,
    steps: float,
    results: Any,
) -> None:
    for row in range(len(following)):
        beyond = 0.0
        for j in range(following.shape[1]):
            following[row, j], excess = bounded(
                following[row, j], limits[0, j], limits[1, j], limits[2, j]
            )
            beyond += excess
        running, final, ending = outcomes[row, 0, 0], outcomes[row, 1, 0], outcomes[row, 2, 0]
        results[0, row], results[1, row] = mixed(
            running, final, ending, variance[row], beyond, base + steps * running
        )
