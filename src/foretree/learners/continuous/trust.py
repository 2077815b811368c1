"""How far to trust the model, from its errors on rows that it has not learned."""

import numpy as np

from foretree.learners.continuous.replay import Replay
from foretree.policy.agent import Agent

#: The look-ahead stops before the model's squared error passes this share of the states' variance.
TOLERANCE = 0.5
_MOST_ROWS = 256


def drift(agent: Agent, replay: Replay, rows: np.ndarray, longest: int) -> np.ndarray:
    """The model's squared error 1 to `longest` steps after `rows`, under the stored actions.

    It is a share of the states' variance. Where no record is long enough, errors are taken to add
    up.
    """
    rows = rows[~replay.ended[rows]]
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    states = replay.states[rows]
    variance = float(replay.states.var(axis=0).sum()) or 1.0
    errors = np.zeros(longest)
    for step in range(longest):
        if not len(rows):
            errors[step] = errors[step - 1] + errors[0]
            continue
        states = agent.predict(states, replay.actions[rows])[0]
        misses = states - replay.next_states[rows]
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


def stacking_weight(model_errors: np.ndarray, critic_errors: np.ndarray) -> float | None:
    """The model's weight in the mix of two predictions that errs least (Breiman's stacking, 1996).

    An offset that all rows share changes no choice, so it is left out. Rows are weighed as for
    absolute errors, lest one surprise decide. None if the two do not differ.
    """
    model, critic = model_errors - model_errors.mean(), critic_errors - critic_errors.mean()
    sizes = np.abs(model) + np.abs(critic)
    weighed = (critic - model) / np.where(sizes > 0, sizes, 1)
    total = weighed @ (critic - model)
    return float(np.clip(weighed @ critic / total, 0, 1)) if 0 < total < np.inf else None


def useful_horizon(trust: float, longest: int) -> int:
    """The mean length of a look-ahead that goes on with chance `trust`, as a power of 2 from 2.

    Each horizon is compiled, so there are few.
    """
    length = 1 / max(1 - trust, 1 / longest)
    return max(2, 2 ** int(np.log2(length)))
