"""Noise on the actions taken in training. It is held for a while, so that its effects add up."""

import numpy as np

#: The longest that one push lasts, in steps: beside a policy's action, and without one.
LONGEST_NUDGE, LONGEST_SEARCH = 10, 60
LARGEST_NUDGE = 0.7


class Explorer:
    """Pushes of random direction, size and length. Each scale gets tried, so none needs tuning."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self._rng, self._left = rng, 0
        self._push, self._strength = np.zeros(size), 0.0

    def action(self, proposal: np.ndarray | None, new_episode: bool) -> np.ndarray:
        """`proposal` with a nudge, in [-1, 1]; with no proposal, a push of up to full strength."""
        rng, size = self._rng, len(self._push)
        if new_episode or not self._left:
            self._left = int(
                (LONGEST_SEARCH if proposal is None else LONGEST_NUDGE) ** rng.random()
            )
            self._push = rng.uniform(-1, 1, size)
            self._strength = LARGEST_NUDGE * rng.random() ** 2
        self._left -= 1
        # Jitter lets the model tell an action's effect from that of the state it has led to.
        jitter = rng.normal(size=size)
        if proposal is None:
            return np.asarray((2 * self._push + 0.3 * jitter).clip(-1, 1))
        return np.asarray((proposal + self._strength * (self._push + 0.5 * jitter)).clip(-1, 1))
