"""Not forgetting: a new policy replaces the last only if the model does not find it worse."""

from functools import partial

import numpy as np

from foretree.arl.learner import MEMBERS, Learner
from foretree.arl.trust import TOLERANCE
from foretree.lookahead import Actor, look_ahead
from foretree.policy.networks import NetworkCore

STARTS = 16  #: for each member
MOST_STEPS = 300


def has_regressed(learner: Learner, kept: NetworkCore) -> bool:
    """Whether the learner's actor does worse than `kept`'s, by over a standard error.

    Both run in the newest model, from the same states, for much longer than the look-ahead.
    A model that cannot be trusted for the whole look-ahead is no judge, and then the answer is no.
    """
    if learner.errors[-1] > TOLERANCE:
        return False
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
