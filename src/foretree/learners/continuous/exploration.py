"""Exploring in training: noise on the actions, and a reward for reaching new states."""

import numpy as np

LONGEST_PUSH = 10  #: steps
_NEIGHBOURS, _MOST_LANDMARKS = 10, 1024


class Noise:
    """Pushes of random direction, size and length. Each scale gets tried, so none needs tuning.

    A push is held for some steps, so that its effects add up where one step changes little.
    """

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self._rng, self._left = rng, 0
        self._push, self._strength = np.zeros(size), 0.0

    def added_to(self, action: np.ndarray, new_episode: bool) -> np.ndarray:
        """`action` with the next step's noise, in [-1, 1]."""
        rng, size = self._rng, len(self._push)
        if new_episode or not self._left:
            self._left = int(LONGEST_PUSH ** rng.random())
            self._push, self._strength = rng.uniform(-1, 1, size), rng.random() ** 2
        self._left -= 1
        # Jitter lets the model tell an action's effect from that of the state it has led to.
        noise = self._strength * (self._push + rng.normal(0, 0.5, size))
        return np.asarray((action + noise).clip(-1, 1))


def rank_scores(states: np.ndarray) -> np.ndarray:
    """Each number as the log-odds of its rank in its column, which makes both tails equally long.

    Without this, a number that can grow without limit would be the only novelty worth seeking.
    """
    ranks = [
        np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
        for ordered, column in zip(np.sort(states.T), states.T, strict=True)
    ]
    shares = np.column_stack(ranks) / (2 * len(states))
    return np.asarray(np.log(shares / (1 - shares)))


def novelty(states: np.ndarray) -> np.ndarray:
    """How far each state is from its tenth nearest: large where few have been."""
    landmarks = states[:: 1 + len(states) // _MOST_LANDMARKS]
    rank, lengths = min(_NEIGHBOURS, len(landmarks) - 1), (landmarks**2).sum(axis=1)
    squares = [
        np.partition(lengths - 2 * block @ landmarks.T, rank)[:, rank] + (block**2).sum(axis=1)
        for block in np.array_split(states, 1 + len(states) // 4096)
    ]
    return np.sqrt(np.concat(squares).clip(0), dtype=float)
