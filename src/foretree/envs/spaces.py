"""Gymnasium spaces whose members have labels, as a log's actions and categories do."""

from typing import Any

import gymnasium as gym
import numpy as np

from foretree.data.actions import DiscreteActions


class LabelledActions(gym.spaces.Discrete[np.int64]):
    """An action is given by its label, or by its number in the space. The two never clash."""

    def __init__(self, actions: DiscreteActions) -> None:
        count = len(actions)
        numbers = {code: x for code, x in enumerate(actions.labels) if not isinstance(x, str)}

        def clashes(start: int) -> bool:
            places = range(start, start + count)
            return any(x in places and x != start + code for code, x in numbers.items())

        starts = 0, int(numbers.get(0, 0)), int(max(numbers.values(), default=0)) + 1
        super().__init__(count, start=next(start for start in starts if not clashes(start)))
        self.actions = actions

    def code(self, action: Any) -> int:
        """The action's place among the labels."""
        action = action.item() if isinstance(action, np.ndarray) and action.size == 1 else action
        if isinstance(action, int | np.integer) and 0 <= int(action) - self.start < self.n:
            return int(int(action) - self.start)
        return int(self.actions.encode([action])[0])


class Category(gym.spaces.Text):
    """Text that is one of some labels."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        letters = "".join(sorted(set("".join(labels))))
        super().__init__(max(map(len, labels)), min_length=0, charset=letters)
        self.labels = labels

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return self.labels[self.np_random.integers(len(self.labels))]

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and x in self.labels
