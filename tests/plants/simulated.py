"""Small plants with known equations, and logs of them."""

from collections import deque
from functools import cache

import gymnasium as gym
import numpy as np
import polars as pl

import foretree as ft


class Oven:
    """A lag behind a dead time, read by a noisy sensor, with a measured draught."""

    action, reward, discount = "gas", "-abs(next_heat - target)", 0.95
    space = gym.spaces.Box(0, 10, (1,), float)

    def __init__(self, seed=0, delay=3, lag=12.0, gain=20.0, load=0.0, moving=True):
        self.rng, self.pipe = np.random.default_rng(seed), deque([5.0] * delay)
        self.lag, self.gain, self.load, self.moving = lag, gain, load, moving
        self.heat, self.target, self.draught, self.steps = 200.0, 200.0, 0.0, 0

    def row(self):
        heat = self.heat + 0.3 * self.rng.normal()
        return {"heat": heat, "target": self.target, "draught": self.draught}

    def step(self, gas):
        self.pipe.append(gas)
        settled = 200 + self.gain * (self.pipe.popleft() - 5) - 4 * self.draught + self.load
        self.heat += (settled - self.heat) / self.lag + 0.05 * self.rng.normal()
        self.draught = 0.97 * self.draught + 0.2 * self.rng.normal()
        self.steps += 1
        if self.moving and self.steps % 80 == 0:
            self.target = self.rng.uniform(170, 230)

    @staticmethod
    def practice(dither=0.3, gain=0.015, reset=20):
        rng, integral = np.random.default_rng(5), 5.0

        def control(row):
            nonlocal integral
            error = row["target"] - row["heat"]
            integral += gain / reset * error
            return integral + gain * error + dither * rng.normal()

        return control


class Cellar:
    """An on-off chiller, with walls that store cold unseen, and a tariff that follows the clock."""

    action, discount, space = "chiller", 0.95, None
    reward = "-tariff * case when chiller = 'on' then 1 else 0 end - greatest(next_air - 8, 0)"

    def __init__(self, seed=0):
        self.rng, self.air, self.walls, self.steps = np.random.default_rng(seed), 6.0, 6.0, 0

    def row(self):
        clock = self.steps % 24
        air = self.air + 0.05 * self.rng.normal()
        return {"air": air, "clock": clock, "tariff": 1.0 if clock >= 18 else 0.2}

    def step(self, chiller):
        flow = 0.3 * (self.walls - self.air)
        self.air += flow + 0.03 * (20 - self.air) - (chiller == "on") + 0.02 * self.rng.normal()
        self.walls -= flow / 4
        self.steps += 1

    @staticmethod
    def practice():
        rng = np.random.default_rng(5)
        return lambda row: "on" if row["air"] + 1.5 * rng.normal() > 6 else "off"


def run(plant, control, steps):
    rows = []
    for _ in range(steps):
        action = np.ravel(control(dict(row := plant.row()))).tolist()[0]
        action = action if plant.space is None else float(np.clip(action, 0, 10))
        rows.append(row | {plant.action: action})
        plant.step(action)
    return pl.DataFrame(rows)


def read(plant, frame, **options):
    given = {"episode": "per-file", "episode_end": "cutoff", "reward": plant.reward} | options
    return ft.read_log(frame, action=plant.action, action_space=plant.space, **given)


def earned(plant, control, steps):
    """The mean reward of a step, on the plant itself."""
    return read(plant, run(plant, control, steps)).rewards.mean()


@cache
def logged(kind, steps=2400):
    return read(kind, run(kind(), kind.practice(), steps))


@cache
def fitted(kind):
    return ft.fit(logged(kind), discount=kind.discount)
