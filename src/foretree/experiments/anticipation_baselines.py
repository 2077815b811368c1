"""Policies that do not learn, to show how hard each task is."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np

from foretree.envs.experience import Experience
from foretree.experiments.anticipation_runs import TASKS, Successes

#: The action that turns left as hard as possible, by its size: the thruster's, and the Khepera's.
_FULL_LEFT = {1: np.array([1.0]), 2: np.array([-1.0, 1.0])}
GENTLE = 0.3


def baselines(task: str, episodes: int) -> dict[str, float]:
    """Each fixed policy's percentage of successes."""
    name, options = TASKS[task]
    with gym.make(name, **options) as env:
        left = _FULL_LEFT[gym.spaces.flatdim(env.action_space)]
        rng = np.random.default_rng(1)
        policies: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "Straight": lambda _: 0 * left,
            "Random": lambda _: rng.uniform(-1, 1, len(left)),
            "Blind left turn": lambda _: GENTLE * left,
            "Scripted": lambda observation: _needed_turn(observation) * left,
        }
        rates = {}
        for label, policy in policies.items():
            experience = Experience(counted := Successes(env), seed=0)
            while len(counted.outcomes) < episodes:
                experience.step(policy(experience.observation))
            rates[label] = 100 * float(np.mean(counted.outcomes))
    return rates


def _needed_turn(observation: np.ndarray) -> float:
    """In proportion to how far left the goal is, whether it is in a picture or a bearing."""
    if observation.dtype == np.uint8:
        return float(31.5 - np.flatnonzero(observation < 150).mean()) / 16
    return 5 * float(observation[1])
