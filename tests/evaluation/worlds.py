"""Small systems whose true values are known."""

import numpy as np

import foretree as ft

DISCOUNT = 0.9


def play(step, start, policy, episodes, length, seed, *, dropout=0.0, known=False, space=None):
    """A log of `policy`, which gives probabilities or, with a `space`, actions."""
    rng = np.random.default_rng(seed)
    states, alive, rows = start(episodes, rng), np.arange(episodes), []
    for time in range(length):
        actions, chances = policy(states, rng), np.ones(len(states))
        if space is None:
            table, actions = actions, (actions.cumsum(1) < rng.random((len(states), 1))).sum(1)
            chances = table[np.arange(len(states)), actions]
        following, rewards, ends = step(states, actions, time, rng)
        rows.append((alive, states, actions, rewards, following, ends, chances))
        stays = ~ends & (rng.random(len(ends)) >= dropout)
        states, alive = following[stays], alive[stays]
    columns = [np.concatenate(column) for column in zip(*rows, strict=True)]
    ids, *columns, chances = (column[columns[0].argsort(kind="stable")] for column in columns)
    return ft.Transitions(
        *columns,
        truncated=np.append(np.diff(ids) != 0, True),
        episodes=ids,
        propensities=chances if known else None,
        action_space=space,
    )


def coin(states, _rng):
    return np.full((len(states), 2), 0.5)


def ladder(episodes, seed, policy=coin, length=10, **more):
    """Rungs 0 to 3. Action 1 climbs one with chance 0.8, and 0 falls off. Rung n pays n."""

    def step(states, actions, _time, rng):
        up = np.minimum(states + (rng.random(len(states)) < 0.8), 3)
        return up * actions, states + rng.normal(size=len(states)), np.zeros(len(states), bool)

    return play(step, lambda n, _: np.zeros(n, int), policy, episodes, length, seed, **more)


def ladder_value(climbing, horizon=10):
    """The value of climbing with this chance on each rung, from the matrix of moves."""
    climb = 0.2 * np.eye(4) + 0.8 * np.eye(4)[[1, 2, 3, 3]]
    chance = np.broadcast_to(climbing, 4)[:, None]
    moves = chance * climb + (1 - chance) * np.eye(4)[[0] * 4]
    return sum(
        np.linalg.matrix_power(DISCOUNT * moves, t)[0] @ np.arange(4) for t in range(horizon)
    )


def noise(episodes, seed, table=False):
    """One-step decisions whose rewards have mean 0, whatever is done."""
    rng = np.random.default_rng(seed)
    states = rng.integers(60, size=(episodes, 1)) if table else rng.normal(size=(episodes, 3))
    rewards = rng.choice([-1, 1], episodes) if table else rng.normal(size=episodes)
    return ft.Transitions(
        states, rng.integers(3, size=episodes), rewards, states, [True] * episodes
    )


def trial(people, seed):
    """Two randomised stages. Treatment 1 helps where the first column is positive; one is idle."""

    def step(states, actions, time, rng):
        following = np.c_[
            states[:, :3] / 2 + rng.normal(size=(len(states), 3)), np.ones(len(states))
        ]
        paid = states[:, 1] + actions * states[:, 0] + rng.normal(size=len(states))
        return following, paid, np.full(len(states), time == 1)

    return play(
        step, lambda n, rng: np.c_[rng.normal(size=(n, 3)), np.zeros(n)], coin, people, 2, seed
    )


#: Of treating just where it helps: E max(x, 0) for the two stages' variances, 1 and 1.25.
TRIAL_VALUE = (1 + np.sqrt(1.25)) / np.sqrt(2 * np.pi)


def holds(estimate, value):
    """Whether the 95% interval, as it is, holds `value`."""
    assert estimate.reliable, estimate.reason
    return estimate.low <= value <= estimate.high


def standardised_error(estimates, truths, field="value"):
    """The root mean square of errors over the standard errors that the intervals imply.

    It is 1 for intervals that hold 95% of the time, and 1.36 for those that hold 85%.
    """
    prefix = "gain_" * (field == "gain")
    middle, low, high = (
        np.array([getattr(each, name) for each in estimates])
        for name in (field, f"{prefix}low", f"{prefix}high")
    )
    return np.sqrt(np.mean(np.square((middle - truths) / (high - low) * 2 * 1.96)))
