"""Exploring in training: how much noise an action gets, and which states are rare."""

import numpy as np

from foretree.learners.continuous.actors import Distribution

LONGEST_SPELL = 50  #: steps with one strength of noise
#: The mean steps for which one draw of the noise is held.
_HOLDS = (1, 1, 2, 6)
_STRENGTHS = -0.4, 1.8  # drawn evenly, and no less than 0
_NEIGHBOURS, _MOST_LANDMARKS = 10, 1024


class Noise:
    """An actor's own noise, in spells of random strength and persistence, so none needs tuning.

    Held noise adds up where one step changes little. Spells without any show where the policy
    would get stuck once it is delivered.
    """

    def __init__(self, rng: np.random.Generator, distribution: Distribution) -> None:
        self._rng, self._distribution = rng, distribution
        self._left, self._strength, self._hold = 0, 0.0, 1
        self._draw = distribution.noise(rng, ())

    def __call__(self) -> np.ndarray:
        """The next step's noise."""
        rng = self._rng
        if not self._left:
            self._left, self._hold = int(LONGEST_SPELL ** rng.random()), rng.choice(_HOLDS)
            self._strength = max(rng.uniform(*_STRENGTHS), 0.0)
        self._left -= 1
        if rng.random() < 1 / self._hold:
            self._draw = self._distribution.noise(rng, ())
        return self._strength * self._draw


def novelty(states: np.ndarray) -> np.ndarray:
    """How far each state is from its tenth nearest: large where few have been."""
    landmarks = states[:: 1 + len(states) // _MOST_LANDMARKS]
    rank, lengths = min(_NEIGHBOURS, len(landmarks) - 1), (landmarks**2).sum(axis=1)
    squares = [
        np.partition(lengths - 2 * block @ landmarks.T, rank)[:, rank] + (block**2).sum(axis=1)
        for block in np.array_split(states, 1 + len(states) // 4096)
    ]
    return np.sqrt(np.concat(squares).clip(0), dtype=float)
