"""Car on the Hill (Ernst, Geurts and Wehenkel, 2005)."""

from typing import Any

import gymnasium as gym
import numpy as np

from foretree.support.compiled import kernel
from foretree.support.errors import InputError

DISCOUNT, GRAVITY = 0.95, 9.81
FORCES = np.array([-4.0, 4.0])
#: The 17 x 17 starts over which a policy's return is averaged.
SCORE_STARTS = (np.indices((17, 17)).reshape(2, -1).T - 8) * [0.125, 0.375]


@kernel
def advance(states: np.ndarray, forces: np.ndarray) -> np.ndarray:
    """Each (position, speed) 0.1 s later, by Euler steps of 1 ms."""
    following = np.empty_like(states)
    for i in range(len(states)):
        p, s = states[i]
        for _ in range(100):
            # The hill is p^2 + p on the left and p / sqrt(1 + 5 p^2) on the right.
            if p < 0:
                slope, bend = 2 * p + 1, 2.0
            else:
                root = np.sqrt(1 + 5 * p * p)
                slope, bend = 1 / root**3, -15 * p / root**5
            push = (forces[i] - GRAVITY * slope - s * s * slope * bend) / (1 + slope * slope)
            p, s = p + 0.001 * s, s + 0.001 * push
        following[i] = p, s
    return following


def outcome(states: np.ndarray) -> np.ndarray:
    """The reward on arriving in each state. Any but 0 ends the episode."""
    lost = (states[:, 0] < -1) | (np.abs(states[:, 1]) > 3)
    return np.where(lost, -1.0, states[:, 0] > 1)


class CarOnHill(gym.Env[np.ndarray, Any]):
    """Swing an underpowered car to the top of a hill without going too far back or too fast.

    Observation: position and speed.
    Actions: 0 pushes left and 1 right, with a force of 4.
    Reward: 1 past position 1; -1 before position -1 or at a speed above 3. The discount is 0.95.
    Episodes: start at rest at -0.5, or at `options={"state": (p, s)}`, and end with a reward.
    """

    def __init__(self) -> None:
        reach = np.array([2.0, 6.0])  # a last step overshoots the task's limits
        self.observation_space = gym.spaces.Box(-reach, reach, dtype=np.float64)
        self.action_space = gym.spaces.Discrete(2)
        self.state = np.zeros(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.array((options or {}).get("state", (-0.5, 0.0)), float).reshape(2)
        return self.state.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise InputError(f"The action must be 0 or 1, not {action!r}.")
        self.state = advance(self.state[None], FORCES[[int(action)]])[0]
        reward = float(outcome(self.state[None])[0])
        return self.state.copy(), reward, reward != 0, False, {}

    @staticmethod
    def score(policy: Any) -> float:
        """The mean discounted return from `SCORE_STARTS`.

        `policy` is a `Policy`, or a function from a batch of states to actions.
        """
        states, total = SCORE_STARTS, 0.0
        for step in range(300):
            states = advance(states, FORCES[getattr(policy, "act", policy)(states)])
            rewards = outcome(states)
            total += DISCOUNT**step * rewards.sum()
            if not len(states := states[rewards == 0]):
                break
        return total / len(SCORE_STARTS)
