"""An environment that keeps its own record of every trial, and fails when told to."""

import json
import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np

LENGTH = 7


class Plant(gym.Env):
    """Pays for the action that matches the sign of the first number. Episodes last `LENGTH` steps.

    `fault` is called with the number of each step that this instance is about to take.
    """

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fault=lambda step: None, length=LENGTH, record=None):
        self.fault, self.length, self.record, self.trials = fault, length, record, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def observe(self):
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state

    def pay(self, action):
        return float(action == (self.state[0] > 0))

    def step(self, action):
        self.fault(len(self.trials) + 1)
        self.age += 1
        self.trials.append([*self.state.tolist(), np.asarray(action).item(), self.pay(action)])
        if self.record:
            with open(self.record, "a") as file:
                print(json.dumps(self.trials[-1]), file=file)
        return self.observe(), self.trials[-1][-1], self.age == self.length, False, {}


class Dial(Plant):
    """Pays for an action near the first number."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def pay(self, action):
        return -float((action[0] - self.state[0]) ** 2)


def rows(data):
    """Transitions in the form of `Plant.trials`."""
    return np.column_stack([data.observations, data.actions, data.rewards]).tolist()


def recorded(folder):
    path = Path(folder, "trials.jsonl")
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def _fault(step):
    """FAULT is a step, then the name of a signal or an exception."""
    at, _, what = os.environ.get("FAULT", "0").partition(" ")
    if step == int(at):
        if what.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, what))
        raise {"RuntimeError": RuntimeError, "EOFError": EOFError}[what]("the valve is stuck")


gym.register("Plant-v0", lambda: Plant(_fault, record="trials.jsonl"))
