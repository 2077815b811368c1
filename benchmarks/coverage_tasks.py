"""The tasks of the coverage study: logs, policies, and true values from an independent simulator.

Observations are rows of numbers. A policy here maps a batch of them to probabilities, or to
continuous actions.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from discrete_logs import public

import foretree as ft


class Task(NamedTuple):
    start: Callable  #: (count, rng) to states
    step: Callable  #: (states, actions, time, rng) to next states, rewards and endings
    policies: dict  #: "logging", "good" and "bad"
    discount: float
    episodes: int
    limit: int  #: steps, after which an episode is cut off
    actions: object  #: how many there are, or a Box
    observe: Callable = lambda states: states
    dropout: float = 0.0  #: the chance at each step that the record stops
    exact: Callable | None = None  #: (policy, horizon) to the true value; else it is simulated
    trials: int = 100_000


def draw(chances, rng):
    return (chances.cumsum(1) < rng.random((len(chances), 1)) * chances.sum(1)[:, None]).sum(1)


def surely(codes, count):
    return np.eye(count)[np.asarray(codes, int)]


def mixed(policy, share, count):
    """`policy`, except that this share of actions is uniformly random."""
    return lambda x: (1 - share) * policy(x) + share / count


def run(task, policy, episodes, steps, rng, dropout=0.0):
    """Yields each step's episodes, states, actions, propensities, rewards, next states, endings."""
    states, alive = task.start(episodes, rng), np.arange(episodes)
    for time in range(steps):
        actions, chances = policy(task.observe(states)), np.ones(len(states))
        if isinstance(task.actions, int):
            table, actions = actions, draw(actions, rng)
            chances = table[np.arange(len(actions)), actions]
        following, rewards, ends = task.step(states, actions, time, rng)
        yield alive, states, actions, chances, rewards, following, ends
        stays = ~ends & (rng.random(len(ends)) >= dropout)
        states, alive = following[stays], alive[stays]
        if not len(alive):
            return


def make_log(task, seed, known):
    rng = np.random.default_rng([seed, 7])
    steps = run(task, task.policies["logging"], task.episodes, task.limit, rng, task.dropout)
    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    order = columns[0].argsort(kind="stable")
    episodes, states, actions, chances, rewards, following, ends = (c[order] for c in columns)
    discrete = isinstance(task.actions, int)
    return ft.Transitions(
        *(task.observe(states), actions, rewards, task.observe(following), ends),
        truncated=np.append(np.diff(episodes) != 0, True),
        episodes=episodes,
        propensities=chances if known and discrete else None,
        action_space=range(task.actions) if discrete else task.actions,
    )


def true_value(task, policy, horizon, trials=None):
    if task.exact:
        return task.exact(policy, horizon)
    count = trials or task.trials
    steps = run(task, policy, count, horizon, np.random.default_rng(12345))
    return sum(task.discount**t * each[4].sum() for t, each in enumerate(steps)) / count


def tabular(moves, pay, starts, ending, features, noise, **more):
    """`moves[s, a]` are the chances of next states, and `pay[s, a, next]` the mean reward."""

    def step(states, actions, _time, rng):
        following = draw(moves[states, actions], rng)
        rewards = pay[states, actions, following] + noise * rng.normal(size=len(states))
        return following, rewards, ending[following]

    def exact(policy, horizon):
        chances, values = policy(features), np.zeros(len(moves))
        chain, earned = np.einsum("sa,san->sn", chances, moves), (chances * mean_pay).sum(1)
        for _ in range(horizon):
            values = earned + more["discount"] * chain @ (values * ~ending)
        return starts @ values

    mean_pay = np.einsum("san,san->sa", moves, pay)
    start = lambda count, rng: rng.choice(len(starts), count, p=starts / starts.sum())  # noqa: E731
    return Task(
        start, step, observe=features.__getitem__, exact=exact, actions=moves.shape[1], **more
    )


def chain(dropout=0.0, limit=12):
    """Six states in a row. Moves slip a quarter of the time; the far end pays 2 and ends."""
    moves, pay = np.zeros((7, 2, 7)), np.zeros((7, 2, 7))
    for state in range(6):
        for action, way in enumerate((-1, 1)):
            moves[state, action, max(state + way, 0)] += 0.75
            moves[state, action, max(state - way, 0)] += 0.25
    moves[6, :, 6], pay[:, :, 6], pay[0, 0] = 1, 2, 0.1
    policies = {
        "logging": lambda x: np.where(x < 3, [0.3, 0.7], [0.6, 0.4]),
        "good": lambda x: surely(np.ones(len(x)), 2),
        "bad": lambda x: surely(x[:, 0] % 2, 2),
    }
    return tabular(
        *(moves, pay, np.array([0.5, 0.3, 0.2, 0, 0, 0, 0]), np.arange(7) == 6),
        *(np.arange(7.0)[:, None], 0.5),
        policies=policies, discount=0.95, episodes=1000, limit=limit, dropout=dropout,
    )  # fmt: skip


def one_step():
    """Six measurements and three actions. A column that drives the reward drives practice too."""

    def means(x):
        return 2 * x[:, [1]] + 0.5 * np.c_[x[:, 0], -x[:, 0], np.full(len(x), 0.5)]

    def step(x, actions, _time, rng):
        rewards = means(x)[np.arange(len(x)), actions] + rng.normal(size=len(x))
        return x, rewards, np.ones(len(x), bool)

    policies = {
        "logging": mixed(lambda x: surely(2 * (x[:, 1] > 0), 3), 0.6, 3),
        "good": lambda x: surely(means(x).argmax(1), 3),
        "bad": lambda x: surely(means(x).argmin(1), 3),
    }
    return Task(
        lambda n, rng: rng.normal(size=(n, 6)), step, policies, 1.0, 1000, 1, 3, trials=400_000
    )


def pure_noise():
    """Five steps through drifting measurements. Rewards are noise, so every policy is worth 0."""

    def step(x, actions, time, rng):
        following = 0.8 * x + 0.6 * rng.normal(size=x.shape)
        following[:, 0] += 0.3 * (actions - 1)
        return following, rng.normal(size=len(x)), np.full(len(x), time == 4)

    policies = {
        "logging": mixed(lambda x: surely(x[:, 0] > 0, 3), 0.6, 3),
        "good": lambda x: surely(x[:, 0] > 0, 3),
        "bad": lambda x: surely(np.full(len(x), 2), 3),
    }
    start = lambda n, rng: rng.normal(size=(n, 3))  # noqa: E731
    return Task(start, step, policies, 0.9, 1000, 5, 3, exact=lambda *_: 0.0)


def plant(width=5, noise=0.4, continuous=False):
    """A noisy linear plant, ten steps long, whose first measurement should be near 0."""

    def step(x, actions, time, rng):
        push = actions[:, 0] if continuous else actions - 1
        following = 0.9 * x + noise * rng.normal(size=x.shape)
        following[:, 0] += 0.4 * push + 0.2 * x[:, 1]
        return following, -np.square(x[:, 0]) - 0.1 * push**2, np.full(len(x), time == 9)

    rng = np.random.default_rng(0)
    policies = {
        "logging": mixed(lambda x: surely(np.ones(len(x)), 3), 0.7, 3),
        "good": lambda x: surely(1 - np.round(x[:, 0].clip(-1, 1)), 3),
        "bad": lambda x: surely(np.full(len(x), 2), 3),
    }
    if continuous:
        policies = {
            "logging": lambda x: rng.uniform(-1, 1, (len(x), 1)),
            "good": lambda x: (-x[:, :1]).clip(-0.9, 0.9),
            "bad": lambda x: np.full((len(x), 1), 0.5),
        }
    space = gym.spaces.Box(-1, 1, (1,), float) if continuous else 3
    return Task(lambda n, rng: rng.normal(size=(n, width)), step, policies, 0.95, 1000, 10, space)


def curved_plant():
    """Twelve measurements, kinks in the motion, and a reward for staying in a band."""
    task = plant(width=12, noise=0.2)

    def step(x, actions, time, rng):
        following, _, ends = task.step(x, actions, time, rng)
        following[:, 0] += 0.3 * np.sign(x[:, 2]) * np.tanh(x[:, 3]) * (actions == 0) - 0.2 * (
            x[:, 0] > 1
        )
        return following, (np.abs(x[:, 0]) < 0.5) * 1.0, ends

    return task._replace(step=step)


def hidden_state():
    """The plant, seen through a noisy sensor: the observation is not the whole state."""
    task, rng = plant(width=2, noise=0.2), np.random.default_rng(1)

    def step(x, actions, time, generator):
        following, rewards, ends = task.step(x[:, 1:], actions, time, generator)
        return sensed(following), rewards, ends

    def sensed(x):
        return np.c_[x[:, 0] + 0.7 * rng.normal(size=len(x)), x]

    start = lambda n, generator: sensed(task.start(n, generator))  # noqa: E731
    return task._replace(start=start, step=step, observe=lambda x: x[:, :1])


def icu_sepsis():
    """The log is of 0.75 x clinicians + 0.25 x uniform. Good and bad choose among usual actions."""
    tables = dict(np.load(public("icu_sepsis/dynamics.npz")))
    moves, features, expert = (
        tables["tx_mat"],
        tables["state_cluster_centers"],
        tables["expert_policy"],
    )
    ending, values = np.arange(716) >= 713, np.zeros(716)
    expert = np.where(ending[:, None], 1 / 25, expert)
    for _ in range(300):
        q = moves @ np.where(ending, np.arange(716) == 714, values)
        values = (expert * q).sum(1)
    usual = expert >= 0.5 * expert.max(1, keepdims=True)
    keys = features @ np.arange(1.0, 48)
    order = keys.argsort()

    def by_state(table):
        def policy(x):
            return table[order[np.searchsorted(keys[order], x @ np.arange(1.0, 48) - 1e-4)]]

        return policy

    policies = {
        "logging": by_state(0.75 * expert + 0.01),
        "good": by_state(surely(np.where(usual, q, -1).argmax(1), 25)),
        "bad": by_state(surely(np.where(usual, q, 2).argmin(1), 25)),
    }
    pay = np.broadcast_to(np.arange(716) == 714, moves.shape)
    return tabular(
        *(moves, pay, tables["d_0"], ending, features, 0.0),
        policies=policies, discount=1.0, episodes=10_000, limit=500,
    )  # fmt: skip


def _gymnasium(name):
    """Gymnasium's own step, for one state after another."""
    env = gym.make(name).unwrapped
    env.reset(seed=0)

    def step(states, actions, _time, _rng):
        rows = []
        for state, action in zip(states, actions, strict=True):
            env.state, env.steps_beyond_terminated = state, None
            _, reward, ended, *_ = env.step(action)
            rows.append((env.state, reward, ended))
        return tuple(map(np.array, zip(*rows, strict=True)))

    return step


def cartpole():
    """100 episodes of up to 100 steps, from a weak controller with 60% random actions."""

    def weak(x):
        return surely(x[:, 2] + 0.15 * x[:, 3] > 0, 2)

    policies = {
        "logging": mixed(weak, 0.6, 2),
        "good": lambda x: surely(x @ [0.02, 0.1, 1, 0.4] > 0, 2),
        "bad": lambda x: surely(x[:, 2] > 0, 2),
    }
    start = lambda n, rng: rng.uniform(-0.05, 0.05, (n, 4))  # noqa: E731
    return Task(start, _gymnasium("CartPole-v1"), policies, 0.98, 100, 100, 2, trials=2000)


def pendulum():
    """60 episodes of 100 steps, from a swing-up controller with noise added to its torque."""
    rng = np.random.default_rng(0)

    def swing_up(x):
        angle, speed = np.arctan2(x[:, 1], x[:, 0]), x[:, 2]
        energy = speed**2 / 30 + x[:, 0] - 1
        torque = np.where(x[:, 0] > 0.85, -10 * angle - 2 * speed, -5 * energy * speed)
        return torque.clip(-2, 2)[:, None]

    policies = {
        "logging": lambda x: (0.7 * swing_up(x) + rng.normal(0, 1.2, (len(x), 1))).clip(-2, 2),
        "good": swing_up,
        "bad": lambda x: np.zeros((len(x), 1)),
    }
    return Task(
        lambda n, rng: rng.uniform([-np.pi, -1], [np.pi, 1], (n, 2)),
        *(_gymnasium("Pendulum-v1"), policies, 0.98, 60, 100, gym.spaces.Box(-2, 2, (1,), float)),
        observe=lambda x: np.c_[np.cos(x[:, 0]), np.sin(x[:, 0]), x[:, 1]],
        trials=3000,
    )


TASKS = {
    "chain": chain,
    "one-step": one_step,
    "pure-noise": pure_noise,
    "icu-sepsis": icu_sepsis,
    "cartpole": cartpole,
    "pendulum": pendulum,
    "chain-cut-off": lambda: chain(dropout=0.15),
    "plant": plant,
    "plant-cut-off": lambda: plant()._replace(dropout=0.1),
    "plant-continuous": lambda: plant(continuous=True),
    "plant-curved": curved_plant,
    "plant-wide": lambda: plant(width=40),
    "hidden-state": hidden_state,
}
TASKS = {name: cache(make) for name, make in TASKS.items()}
