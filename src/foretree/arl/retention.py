"""Not forgetting: a new policy replaces the last only if the model does not find it worse."""

from functools import partial

import numpy as np

from foretree.arl.learner import MEMBERS, Learner
from foretree.lookahead import Actor, look_ahead
from foretree.policy.networks import NetworkCore

STARTS = 8  #: for each member
MOST_STEPS = 300


def has_regressed(learner: Learner, kept: NetworkCore) -> bool:
    """Whether the learner's actor does worse than `kept`'s, by over two standard errors.

    Both run in the newest model, from the same stored states, for much longer than the look-ahead.
    A model that cannot be trusted for the whole look-ahead is no judge, and then the answer is no.
    """
    if learner.horizon < learner.longest:
        return False
    replay, agent, world = learner.replay, learner.agent, learner.world
    # `kept` sees states through an older encoder, which is an affine map of the present one.
    rows = learner.rng.integers(len(replay), size=512)
    design = np.column_stack([replay.states[rows], np.ones(len(rows), np.float32)])
    mapping = np.linalg.lstsq(design, kept.encoder(replay.features[rows]), rcond=1e-5)[0]
    starts = replay.states[rows[: MEMBERS * STARTS]].reshape(MEMBERS, STARTS, -1)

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

    losses = returns(lambda x: kept.agent.act(x @ mapping[:-1] + mapping[-1])) - returns(agent.act)
    return bool(losses.mean() > 1.0 * losses.std() / np.sqrt(len(losses)))
