"""Anticipative action selection (Maire, section 3), for networks, forests and true dynamics alike.

Everything here takes NumPy or JAX arrays, with any leading batch axes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from foretree.planning.rollout import Model, rollout
from foretree.regressors.networks import Array
from foretree.support.errors import InputError

#: States (..., features) to actions (..., numbers).
Actor = Callable[[Array], Array]
#: States (..., features) to values (...).
Critic = Callable[[Array], Array]

SELECTIONS = ("greedy", "epsilon-greedy", "gibbs")
_EFFECTIVE_HORIZONS, _MOST_STEPS = 4, 200  # budgets for an imagined return


class Scenarios(NamedTuple):
    """What would follow each candidate. The last axis of `rewards` and `endings` is time."""

    scores: Array  #: (..., candidates); -inf where the score was not a finite number
    rewards: Array  #: (..., candidates, horizon)
    endings: Array  #: (..., candidates, horizon): the chance that the step is terminal
    last_states: Array  #: (..., candidates, features)


def scenario_score(rewards: Array, discounts: Array, last_value: Array) -> Array:
    """The discounted rewards plus the discounted value of the last state.

    A zero discount marks a terminal step. What follows it is dropped, not multiplied by zero,
    so it does not matter if the model returns NaN there.
    """
    xp = rewards.__array_namespace__()
    score = last_value
    for step in reversed(range(rewards.shape[-1])):
        discount = discounts[..., step]
        score = rewards[..., step] + discount * xp.where(discount == 0, 0, score)
    return score


def with_random(proposal: Array, random: Array) -> Array:
    """The actor's action (..., numbers), then the random ones (..., others, numbers)."""
    xp = proposal.__array_namespace__()
    others = xp.broadcast_to(random, (*proposal.shape[:-1], *random.shape[-2:]))
    return xp.concat([proposal[..., None, :], others], axis=-2)


def look_ahead(
    states: Array,
    candidates: Array,
    *,
    actor: Actor,
    critic: Critic,
    model: Model,
    horizon: int,
    discount: float,
) -> Scenarios:
    """Take each candidate (..., candidates, numbers) in the model, then follow the actor."""
    xp = states.__array_namespace__()
    states = xp.broadcast_to(states[..., None, :], (*candidates.shape[:-1], states.shape[-1]))
    states, outcomes = rollout(
        model, lambda states, time: actor(states) if time else candidates, states, horizon
    )
    rewards, endings = (xp.concat([x[..., None] for x in each], axis=-1) for each in outcomes)
    scores = scenario_score(rewards, discount * (1.0 - endings), critic(states))
    return Scenarios(xp.where(xp.isfinite(scores), scores, -xp.inf), rewards, endings, states)


def imagined_return(
    starts: np.ndarray, *, actor: Actor, critic: Critic, model: Model, discount: float
) -> float:
    """The actor's mean return in the model, over so many steps that the critic has little say."""
    horizon = min(_MOST_STEPS, int(_EFFECTIVE_HORIZONS / max(1 - discount, 1e-9)))
    last, outcomes = rollout(model, lambda states, _: actor(states), starts, horizon)
    rewards, endings = map(np.transpose, outcomes)
    scores = scenario_score(rewards, discount * (1.0 - endings), critic(last))
    return float(np.where(np.isfinite(scores), scores, -np.inf).mean())


def best(candidates: Array, scores: Array) -> Array:
    """The best-scoring candidate (..., numbers). Ties go to the first, which is the actor's."""
    xp = scores.__array_namespace__()
    index = xp.argmax(xp.where(xp.isnan(scores), -xp.inf, scores), axis=-1)
    return xp.take_along_axis(candidates, index[..., None, None], axis=-2)[..., 0, :]


def selection_probabilities(
    scores: np.ndarray, selection: str, *, epsilon: float = 0.1, temperature: float = 1.0
) -> np.ndarray:
    """The chance of performing each of one state's candidates; none for those without a score."""
    if selection not in SELECTIONS:
        raise InputError(f"selection must be one of {', '.join(SELECTIONS)}; not {selection!r}.")
    if not 0 <= epsilon <= 1 or not temperature > 0:
        raise InputError("epsilon must be from 0 to 1, and temperature above 0.")
    scored = np.isfinite(scores)
    scores = np.where(scored, scores, -np.inf).astype(float)
    greedy = (np.arange(len(scores)) == scores.argmax()).astype(float)
    if selection == "greedy" or not scored.any():
        return greedy
    if selection == "epsilon-greedy":
        return np.asarray((1 - epsilon) * greedy + epsilon * scored / scored.sum())
    weights = np.exp((scores - scores.max()) / temperature)
    return np.asarray(weights / weights.sum())
