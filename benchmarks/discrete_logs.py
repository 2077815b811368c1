"""The logs of the discrete benchmarks. Each is a function from a seed to a `Log`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from trials import mean_return

import foretree as ft
from foretree.envs.car_on_hill import CarOnHill
from foretree.envs.pixel_navigation import PixelNavigation


class Log(NamedTuple):
    data: ft.Transitions
    discount: float
    score: Callable  #: of a function from a batch of observations to action codes


def public(name):
    return Path(os.environ["FORETREE_DATA"]) / name


def reagent_cartpole(_seed):
    data = ft.read_log(public("reagent/cartpole.csv"))
    return Log(data, 0.98, partial(mean_return, "CartPole-v1", episodes=20))


def random_play(task, steps, seed, episodes=20):
    data = ft.collect(task, steps=steps, seed=seed)
    return Log(data, 0.99, partial(mean_return, task, episodes=episodes))


def icu_sepsis(seed):
    """10,000 episodes of 0.75 x clinicians + 0.25 x uniform, scored exactly in the model."""
    tables, rng = dict(np.load(public("icu_sepsis/dynamics.npz"))), np.random.default_rng(seed)
    moves, features, starts = tables["tx_mat"], tables["state_cluster_centers"], tables["d_0"]
    death, survival = 713, 714

    def draw(chances):
        return (chances.cumsum(1) < rng.random((len(chances), 1)) * chances.sum(1)[:, None]).sum(1)

    states, episodes, rows = draw(np.tile(starts, (10_000, 1))), np.arange(10_000), []
    while len(states):
        actions = draw(0.75 * tables["expert_policy"][states] + 0.25 / 25)
        following = draw(moves[states, actions])
        rows.append((episodes, states, actions, following))
        states, episodes = following[following < death], episodes[following < death]
    columns = np.hstack(rows)
    episodes, states, actions, following = columns[:, columns[0].argsort(kind="stable")]
    data = ft.Transitions(
        *(features[states], actions, following == survival, features[following]),
        following >= death,
        episodes=episodes,
        action_space=range(25),
    )

    def score(act):
        chain = moves[np.arange(death), act(features[:death])]
        return starts[:death] @ np.linalg.solve(
            np.eye(death) - chain[:, :death], chain[:, survival]
        )

    return Log(data, 1, score)


def pixels(size, seed):
    env = PixelNavigation()
    return Log(env.sample(size, seed), 0.5, env.score)


def car_on_hill(seed):
    data = ft.collect("foretree/CarOnHill-v0", steps=75_000, seed=seed)
    return Log(data[data.episodes < 1000], 0.95, CarOnHill.score)


def pure_noise(seed):
    """Rewards mean nothing. The score is the share of states in which practice is followed."""
    rng = np.random.default_rng(seed)
    states, tests = rng.normal(size=(3001, 4)), rng.normal(size=(2000, 4))
    actions = np.where(rng.random(3000) < 0.7, states[:-1, 0] > 0, rng.integers(3, size=3000))
    ends = np.arange(3000) % 10 == 9
    data = ft.Transitions(states[:-1], actions, rng.normal(size=3000), states[1:], ends)
    return Log(data, 0.9, lambda act: np.mean(act(tests) == (tests[:, 0] > 0)))


def confounded(seed, rows=3000, width=6):
    """One-step decisions; the column that drives the reward also drives the logged action.

    The score is the share of the best possible gain over random actions.
    """
    rng = np.random.default_rng(seed)
    states, tests = rng.normal(size=(rows, width)), rng.normal(size=(4000, width))

    def means(x):
        return 3 * x[:, [1]] + 0.5 * np.c_[x[:, 0], -x[:, 0], np.full(len(x), 0.5)]

    usual = 2 * (states[:, 1] > 0)
    actions = np.where(rng.random(rows) < 0.6, usual, rng.integers(3, size=rows))
    rewards = means(states)[np.arange(rows), actions] + rng.normal(size=rows)
    gains = means(tests) - means(tests).mean(axis=1, keepdims=True)
    data = ft.Transitions(states, actions, rewards, states, np.ones(rows, bool))
    return Log(
        data, 0.9, lambda act: gains[np.arange(4000), act(tests)].mean() / gains.max(1).mean()
    )


def million_rows(seed, episodes=20_000, steps=50):
    """Twenty noisy columns; five actions push the first, which should be near 0."""

    def run(act, episodes, rng):
        states, rows = rng.normal(size=(episodes, 20)), []
        for _ in range(steps):
            actions = act(states)
            following = 0.9 * states + 0.4 * rng.normal(size=states.shape)
            following[:, 0] += 0.2 * (actions - 2) + 0.2 * states[:, 1]
            rows.append((states, actions, -np.square(states[:, 0]), following))
            states = following
        return [np.stack(c, axis=1).reshape(-1, *c[0].shape[1:]) for c in zip(*rows, strict=True)]

    rng = np.random.default_rng(seed)
    columns = run(lambda states: rng.integers(5, size=len(states)), episodes, rng)
    data = ft.Transitions(*columns, np.zeros(episodes * steps, bool))
    return Log(data, 0.95, lambda act: run(act, 500, np.random.default_rng(99))[2].mean())


class _Blurred(gym.ObservationWrapper):
    def observation(self, observation):
        noise = self.np_random.normal(size=4) * [0.02, 0.1, 0.01, 0.1]
        return (observation + noise).astype(np.float32)


gym.register(
    "NoisyCartPole-v0", lambda: _Blurred(gym.make("CartPole-v1")), disable_env_checker=True
)

LOGS = {
    "reagent-cartpole": reagent_cartpole,
    "cartpole-2000": partial(random_play, "CartPole-v1", 2000),
    "icu-sepsis": icu_sepsis,
    "pixels-500": partial(pixels, 500),
    "pixels-2000": partial(pixels, 2000),
    "pixels-10000": partial(pixels, 10_000),
    "car-on-hill": car_on_hill,
    "pure-noise": pure_noise,
    "confounded": confounded,
    "noisy-cartpole": partial(random_play, "NoisyCartPole-v0", 5000),
    "frozen-lake": partial(random_play, "FrozenLake-v1", 10_000, episodes=300),
    "blackjack": partial(random_play, "Blackjack-v1", 10_000, episodes=3000),
    "frozen-lake-8x8": partial(random_play, "FrozenLake8x8-v1", 50_000, episodes=300),
    "taxi": partial(random_play, "Taxi-v4", 60_000),
    "acrobot": partial(random_play, "Acrobot-v1", 20_000),
    "million-rows": million_rows,
}
