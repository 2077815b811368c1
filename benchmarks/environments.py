"""The benchmarks' environments. In the DeepMind Control Suite, an action is held for two steps."""

import os

import gymnasium as gym
import numpy as np

ACTION_REPEAT = 2
DOMAINS = {"cup": "ball_in_cup"}


class ControlSuite(gym.Env):
    """`task` is a domain and a task, as in "cheetah-run". An episode has 500 decisions."""

    def __init__(self, task, repeat=ACTION_REPEAT):
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        domain, name = task.split("-")
        self._env = suite.load(DOMAINS.get(domain, domain), name)
        self.physics, self._repeat = self._env.physics, repeat
        bounds = self._env.action_spec()
        size = sum(int(np.prod(each.shape)) for each in self._env.observation_spec().values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self.action_space = gym.spaces.Box(np.float32(bounds.minimum), np.float32(bounds.maximum))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self._env.task.random.seed(seed)
        return _flat(self._env.reset()), {}

    def step(self, action):
        steps = [self._env.step(action) for _ in range(self._repeat)]
        return _flat(steps[-1]), sum(step.reward for step in steps), False, steps[-1].last(), {}


def _flat(step):
    return np.concatenate([np.ravel(each) for each in step.observation.values()], dtype=np.float32)


def make(task):
    """By a Gymnasium id, or the name of a task of the Control Suite. One more has no speed."""
    if task == "Pendulum-v1-hidden-speed":
        angle = gym.spaces.Box(-1, 1, (2,))
        return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x[:2], angle)
    return gym.make(task) if task in gym.registry else ControlSuite(task)
