"""How far to trust the model, from its errors over several steps."""

from collections.abc import Callable

import numpy as np

from foretree.learners.continuous.replay import Replay
from foretree.policy.agent import Agent

#: The look-ahead stops before the model's squared error passes this share of the states' variance.
TOLERANCE = 0.5
_MOST_ROWS = 256


def drift(
    agent: Agent,
    replay: Replay,
    rows: np.ndarray,
    longest: int,
    translate: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """The model's squared error 1 to `longest` steps after `rows`, under the stored actions.

    It is a share of the states' variance. Where no record is long enough, errors are taken to add
    up. `translate` maps the replay's states to those that `agent` knows.
    """
    rows = rows[~replay.ended[rows]]
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    states = translate(replay.states[rows])
    variance = float(translate(replay.states).var(axis=0).sum()) or 1.0
    errors = np.zeros(longest)
    for step in range(longest):
        if not len(rows):
            errors[step] = errors[step - 1] + errors[0]
            continue
        states = agent.predict(states, replay.actions[rows])[0]
        misses = states - translate(replay.next_states[rows])
        errors[step] = (misses**2).sum(axis=1).mean() / variance
        more = replay.linked[rows] & ~replay.ended[rows + replay.linked[rows]]
        rows, states = rows[more] + 1, states[more]
    # Twice the variance is the error of a random guess; beyond that, size means nothing.
    return np.maximum.accumulate(np.fmin(errors, 2.0))


def trusted_horizon(errors: np.ndarray) -> int:
    """The longest horizon whose error is within the tolerance, but at least 1."""
    return max(1, int((errors <= TOLERANCE).sum()))


def actual_share(errors: np.ndarray) -> float:
    """The weight of actual returns in the critic's target: the worse the model, the more.

    They are the returns of past behaviour, so they never get more than half.
    """
    return min(0.5, float(errors[-1]))


def ignores_state(agent: Agent, replay: Replay, rng: np.random.Generator) -> bool:
    """Whether nothing seen so far makes one state better than another.

    That is so if no episode has terminated, and swapping states barely changes predicted rewards.
    """
    if replay.ended.any():
        return False
    rows, others = rng.integers(len(replay), size=(2, _MOST_ROWS))
    own, swapped = (
        agent.predict(replay.states[r], replay.actions[rows])[1] for r in (rows, others)
    )
    return bool(np.ptp(replay.rewards) == 0 or (own - swapped).std() < 0.04 * replay.rewards.std())
