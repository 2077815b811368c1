"""The learned model of one step with which a tree policy looks ahead."""

from dataclasses import dataclass

import numpy as np

from foretree.trees.forest import Forest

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
        return np.concatenate([np.broadcast_to(1.0, (len(z), 1)), z, waves], axis=1)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next states, and their expected squared error in units of a typical step."""
        following, doubt = np.empty(states.shape), np.empty(len(states))
        for start in range(0, len(states), BATCH):
            part = slice(start, start + BATCH)
            following[part], doubt[part] = self.moved(states[part], actions[part])
        return following, doubt

    def moved(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for rows that go through together. The ONNX export traces this."""
        every, width = self.basis(states) @ self.weights, states.shape[1]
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

    @staticmethod
    def inputs(states: np.ndarray, following: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([states, following, actions[:, None]])

    def __call__(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, expected rewards and chances of ending. The ONNX export traces this."""
        rows, codes, batch = (
            states.reshape(-1, states.shape[-1]),
            actions.reshape(-1),
            states.shape[:-1],
        )
        following, doubt = self.motion(rows, codes)
        running, final, ending = self.outcomes.predict(self.inputs(rows, following, codes))[
            :, :, 0
        ].T
        low, high, sharpness = self.limits
        beyond = np.square(
            np.maximum(np.maximum(low - following, following - high), 0) * sharpness
        ).sum(1)
        # Far outside, nothing is known anyway; stopping there keeps the numbers finite.
        following = following.clip(2 * low - high, 2 * high - low)
        # Where episodes were seen to end nearby, the log's range stops for that very reason.
        ending = np.where(ending > 0.5, (ending + beyond) / (1 + beyond), ending)
        # Half are lost at an error of 0.45 of a typical step, and almost none at a tenth of a step.
        doubt = np.square(5 * doubt) + beyond
        outside = self.outside_value[0] + self.outside_value[1] * running
        lost = (1 - ending) * doubt / (1 + doubt)
        rewards = (1 - ending - lost) * running + ending * final + lost * outside
        return (
            following.reshape(states.shape),
            rewards.reshape(batch),
            (ending + lost).reshape(batch),
        )
