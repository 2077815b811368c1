"""Not forgetting: a new policy replaces the last only if the evidence does not find it worse."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from foretree.learners.continuous.learner import MEMBERS, Learner
from foretree.learners.continuous.trust import TOLERANCE
from foretree.planning.lookahead import Actor, look_ahead
from foretree.policy.networks import NetworkCore
from foretree.policy.policy import Policy

STARTS = 16  #: for each member
MOST_STEPS = 300
FEWEST_EPISODES = 4  #: that can vouch for a policy


@dataclass
class Keeper:
    """Holds the policy to return. The model judges each new one if it can, else real episodes."""

    policy: Policy | None = None
    returns: Sequence[float] = ()  #: of `policy`, if real episodes chose it
    previous: Policy | None = None  #: the last one offered

    def offer(self, newest: Policy, learner: Learner, returns: Sequence[float]) -> None:
        """Consider `newest`. `returns` are those that the policy offered before has just earned."""
        tried, self.previous = self.previous, newest
        if self.policy is not None and learner.errors[-1] <= TOLERANCE:
            if not has_regressed(learner, cast(NetworkCore, self.policy.core)):
                self.policy, self.returns = newest, ()
        elif tried is None or len(returns) < FEWEST_EPISODES:
            self.policy, self.returns = newest, ()
        elif not self.returns or not _is_lower(returns, self.returns):
            self.policy, self.returns = tried, returns


def _is_lower(new: Sequence[float], old: Sequence[float]) -> bool:
    """Whether the mean of `new` is below that of `old` by over a standard error."""
    error = np.sqrt(np.var(new) / len(new) + np.var(old) / len(old))
    return bool(np.mean(new) < np.mean(old) - error)


def has_regressed(learner: Learner, kept: NetworkCore) -> bool:
    """Whether the learner's actor does worse than `kept`'s, by over a standard error.

    Both run in the newest model, from the same states, for much longer than the look-ahead.
    """
    replay, agent, world = learner.replay, learner.agent, learner.world
    translate = replay.translation(kept.encoder)
    shape = MEMBERS, STARTS // 2
    stored = replay.states[learner.rng.integers(len(replay), size=shape)]
    starts = np.concat([stored, replay.scattered(learner.rng, shape)], axis=1)

    def returns(actor: Actor) -> np.ndarray:
        scenarios = look_ahead(
            starts,
            actor(starts)[..., None, :],
            actor=actor,
            critic=lambda states: np.zeros(states.shape[:-1]),
            model=partial(world.predict, agent),
            horizon=min(MOST_STEPS, round(3 / (1 - learner.discount))),
            discount=learner.discount,
        )
        return np.asarray(scenarios.scores.ravel())

    losses = returns(lambda states: kept.agent.act(translate(states))) - returns(agent.act)
    return bool(losses.mean() > losses.std() / np.sqrt(len(losses)))
