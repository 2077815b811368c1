"""Anticipative action selection (Maire, section 3), for networks, forests and true dynamics alike.

Everything here takes NumPy or JAX arrays, with any leading batch axes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from foretree.support.errors import InputError

Array = Any
#: States (..., features) to actions (..., numbers).
Actor = Callable[[Array], Array]
#: States (..., features) to values (...).
Critic = Callable[[Array], Array]
#: States and actions to next states, rewards (...), and the chance (...) that the step is terminal.
Model = Callable[[Array, Array], tuple[Array, Array, Array]]
#: States to the next states, rewards and discounts under the actor.
Step = Callable[[Array], tuple[Array, Array, Array]]

SELECTIONS = ("greedy", "epsilon-greedy", "gibbs")


class Scenarios(NamedTuple):
    """What would follow each candidate. The last axis of `rewards` and `discounts` is time."""

    scores: Array  #: (..., candidates); -inf where the score was not a finite number
    rewards: Array  #: (..., candidates, horizon)
    discounts: Array  #: (..., candidates, horizon); 0 at a terminal step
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


def _repeat(step: Step, states: Array, count: int) -> tuple[Array, list[Array], list[Array]]:
    rewards, discounts = [], []
    for _ in range(count):
        states, reward, discount = step(states)
        rewards.append(reward)
        discounts.append(discount)
    return states, rewards, discounts


def look_ahead(
    states: Array,
    candidates: Array,
    *,
    actor: Actor,
    critic: Critic,
    model: Model,
    horizon: int,
    discount: float,
    repeat: Callable[[Step, Array, int], tuple[Array, Any, Any]] = _repeat,
) -> Scenarios:
    """Take each candidate (..., candidates, numbers) in the model, then follow the actor.

    `repeat` runs the steps after the first. JAX compiles a scan much sooner than a Python loop.
    """
    xp = states.__array_namespace__()

    def step(states: Array, actions: Array = None) -> tuple[Array, Array, Array]:
        states, reward, ending = model(states, actor(states) if actions is None else actions)
        return states, reward, discount * (1.0 - ending)

    states = xp.broadcast_to(states[..., None, :], (*candidates.shape[:-1], states.shape[-1]))
    states, first_reward, first_discount = step(states, candidates)
    states, later_rewards, later_discounts = repeat(step, states, horizon - 1)
    rewards = xp.concat([each[..., None] for each in (first_reward, *later_rewards)], axis=-1)
    discounts = xp.concat([each[..., None] for each in (first_discount, *later_discounts)], axis=-1)
    scores = scenario_score(rewards, discounts, critic(states))
    return Scenarios(xp.where(xp.isfinite(scores), scores, -xp.inf), rewards, discounts, states)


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
