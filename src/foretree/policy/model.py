"""The learned model of one step with which a tree policy looks ahead."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foretree.regressors.trees.forest import Forest
from foretree.support.compiled import inline, kernel

BATCH = 512  # rows that go through the model together, to stay in the cache


@dataclass(frozen=True, eq=False)
class Motion:
    """Each action's change of state: linear in the state and in fixed random waves of it."""

    shift: np.ndarray  #: (features,)
    scale: np.ndarray  #: (features,)
    waves: np.ndarray  #: (features + 1, waves); the last row is the phase
    weights: np.ndarray  #: (actions, 1 + features + waves, features + draws of the error)

    def basis(self, states: np.ndarray) -> np.ndarray:
        z = (states - self.shift) * self.scale
        waves = np.cos(z @ self.waves[:-1] + self.waves[-1], dtype=np.float32)  # ten times as fast
        return np.concatenate([0 * z[:, :1] + 1, z, waves], axis=1)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next states, and their expected squared error in units of a typical step."""
        if len(states) <= BATCH:
            return self.moved(states, actions)
        following, doubt = np.empty(states.shape), np.empty(len(states))
        for start in range(0, len(states), BATCH):
            part = slice(start, start + BATCH)
            following[part], doubt[part] = self.moved(states[part], actions[part])
        return following, doubt

    def moved(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for rows that go through together. The ONNX export traces this."""
        every, width = self.basis(states) @ self.weights, states.shape[1]
        if type(every) is np.ndarray:  # five times as fast for a few rows
            outputs = every[actions, np.arange(len(actions))]
        else:
            outputs = np.take_along_axis(every, actions[None, :, None], axis=0)[0]
        return states + outputs[:, :width], np.square(outputs[:, width:]).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Model:
    """Predicts a step. Past the logged range, or where the motion is unsure, one may be lost."""

    motion: Motion
    #: From state, predicted next state and action: running reward, final reward, chance of ending.
    outcomes: Forest
    limits: np.ndarray  #: (3, features): the logged low and high, and 1 / the margin beyond them
    #: Being lost is worth the first of these, plus the second times the running reward.
    outside_value: tuple[float, float]

    def check(self, n_features: int, n_actions: int) -> None:
        """Raise ValueError unless the parts fit together."""
        motion, rows = self.motion, (n_features,)
        arrays = motion.shift, motion.scale, motion.waves, motion.weights, self.limits
        (_, waves), (_, _, outputs) = motion.waves.shape, motion.weights.shape
        weights = n_actions, 1 + n_features + waves, max(outputs, n_features)
        if (
            [a.shape for a in arrays] != [rows, rows, (n_features + 1, waves), weights, (3, *rows)]
            or any(a.dtype != float for a in arrays)
            or (len(self.outcomes.roots), self.outcomes.values.shape[1]) != (3, 1)
        ):
            raise ValueError("its model does not match its observations or actions")

    @staticmethod
    def inputs(states: np.ndarray, following: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.concatenate([states, following, actions[:, None]], axis=1)

    def __call__(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, expected rewards and chances of ending. The ONNX export traces this."""
        rows, codes = states.reshape(-1, states.shape[-1]), actions.reshape(-1)
        following, doubt = self.motion(rows, codes)
        outcomes = self.outcomes.predict(self.inputs(rows, following, codes))
        following, rewards, stops = self.settled(following, doubt, outcomes)
        batch = states.shape[:-1]
        return following.reshape(states.shape), rewards.reshape(batch), stops.reshape(batch)

    def settled(self, following: Any, doubt: Any, outcomes: Any) -> tuple[Any, Any, Any]:
        """`bounded` and `mixed` for each row."""
        results = np.empty((2, len(following)))
        settle(following, doubt, outcomes, self.limits, *map(float, self.outside_value), results)
        return following, results[0], results[1]


@inline
def bounded(value: Any, low: Any, high: Any, sharpness: Any) -> tuple[Any, Any]:
    """A predicted feature, and how far beyond the logged range it is, squared.

    Far outside, nothing is known anyway; stopping there keeps the numbers finite.
    """
    beyond = np.maximum(np.maximum(low - value, value - high), 0.0) * sharpness
    return np.minimum(np.maximum(value, 2 * low - high), 2 * high - low), beyond * beyond


@inline
def mixed(
    running: Any, final: Any, ending: Any, doubt: Any, beyond: Any, outside: Any
) -> tuple[Any, Any]:
    """The expected reward and the chance of stopping, where being lost is worth `outside`."""
    # Where episodes were seen to end nearby, the log's range stops for that very reason.
    ending = (ending + beyond * (ending > 0.5)) / (1 + beyond * (ending > 0.5))
    # Half are lost at an error of 0.45 of a typical step, and almost none at a tenth of a step.
    doubt = (5 * doubt) * (5 * doubt) + beyond
    lost = (1 - ending) * doubt / (1 + doubt)
    return (1 - ending - lost) * running + ending * final + lost * outside, ending + lost


@kernel
def settle(
    following: Any, doubt: Any, outcomes: Any, limits: Any, base: float, steps: float, results: Any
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
            running, final, ending, doubt[row], beyond, base + steps * running
        )
