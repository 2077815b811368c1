"""How far to trust the model, from its errors on rows that it has not learned."""

import numpy as np

from foretree.learners.continuous.replay import ReplayBuffer
from foretree.planning.rollout import free_runs
from foretree.policy.agent import Agent

#: The look-ahead stops before the model's squared error passes this share of the states' variance.
TOLERANCE = 0.5
_MOST_ROWS = 256


def drift(
    agent: Agent, replay: ReplayBuffer, tested: np.ndarray, longest: int, rng: np.random.Generator
) -> np.ndarray:
    """The members' squared error in free runs of 1 to `longest` steps, each within its own rows.

    `tested` (members, rows) marks those. The error is a share of the states' variance. Where no
    record is long enough, errors are taken to add up.
    """
    tested, errors = tested & ~replay.ended, np.zeros(longest)
    if not tested.any(axis=1).all():
        return errors
    starts = np.array([rng.choice(np.flatnonzero(each), _MOST_ROWS) for each in tested])
    goes_on = replay.linked & (tested == np.roll(tested, -1, axis=1)).all(axis=0)
    successors = np.where(goes_on, np.arange(len(replay)) + 1, -1)
    runs = free_runs(agent.predict_each, replay.states, replay.actions, successors, starts, longest)
    variance = float(replay.states.var(axis=0).sum()) or 1.0
    for step, (passed, arrivals) in enumerate(zip(*runs, strict=True)):
        squares = np.square(arrivals - replay.next_states[passed]).sum(axis=-1)[passed >= 0]
        errors[step] = squares.mean() / variance if len(squares) else errors[step - 1] + errors[0]
    # Twice the variance is the error of a random guess; beyond that, size means nothing.
    return np.maximum.accumulate(np.fmin(errors, 2.0))


def state_share(agent: Agent, replay: ReplayBuffer) -> float:
    """The share of the rewards' variance that the model puts down to the state, not the action.

    This is Sobol's total index, by Jansen's estimator (1999): states are swapped, actions kept.
    """
    rows = slice(None, None, 1 + len(replay) // _MOST_ROWS)
    states, actions = replay.states[rows], replay.actions[rows]
    own, swapped = (
        agent.predict(each, actions)[1].astype(float)
        for each in (states, np.roll(states, len(states) // 2, axis=0))
    )
    return float(np.square(own - swapped).mean() / 2 / replay.rewards.var())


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

    An offset that all rows share changes no choice, so it is left out. The errors are absolute,
    lest one surprise decide, which makes the answer a weighted median. None if the two are alike.
    """
    model, critic = (each - np.median(each) for each in (model_errors, critic_errors))
    gaps = critic - model
    if not 0 < np.abs(gaps).sum() < np.inf:
        return None
    exact = critic / np.where(gaps != 0, gaps, 1)  # the weight at which a row has no error
    return float(np.quantile(exact, 0.5, weights=np.abs(gaps), method="inverted_cdf").clip(0, 1))


def useful_horizon(trust: float, longest: int) -> int:
    """2 or `longest`, whichever is nearer to the mean length of a look-ahead that goes on with
    chance `trust`. Each horizon takes seconds to compile, so there are no others.
    """
    return longest if (1 - trust) * (2 + longest) / 2 < 1 else 2
