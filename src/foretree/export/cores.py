"""Each kind of core's decision in a graph.

The models, networks and scoring are the policy's own code, run on tensors. Only the steps that
branch on values or write into arrays are restated here, each under the name of its original.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from foretree.export.control import refusing, scan
from foretree.export.stacks import stage_values
from foretree.export.tensor import take
from foretree.export.trees import GraphForest
from foretree.features.scaling import Scaler, View
from foretree.models.episodic.expected import ExpectedStep, bounded, mixed
from foretree.planning.lookahead import best, scenario_score, with_random
from foretree.planning.rollout import rollout
from foretree.policy.anticipating import AnticipatingCore, Caution
from foretree.policy.budgeted import BudgetedCore
from foretree.policy.core import Core
from foretree.policy.forests import ForestCore
from foretree.policy.networks import TOO_FAR, DuelingCore, NetworkCore
from foretree.policy.predictive import PredictiveCore
from foretree.policy.remembering import RememberingCore
from foretree.policy.stacked import StackedCore
from foretree.regressors.networks import Array
from foretree.support.errors import InputError


def looks_ahead(core: Core) -> bool:
    if isinstance(core, BudgetedCore | RememberingCore):
        return looks_ahead(core.within)
    if isinstance(core, PredictiveCore):
        return core.plans
    if isinstance(core, NetworkCore):
        return len(core.candidates) > 0
    return isinstance(core, AnticipatingCore) and core.horizon > 0


def without_lookahead(core: Core) -> Core:
    """The core that decides by its forest's own Q-values, or by its actor alone."""
    if isinstance(core, BudgetedCore):
        raise InputError(
            "The budget was set for the policy with its look-ahead. Fit with horizon=0."
        )
    if isinstance(core, PredictiveCore):
        raise InputError("This policy decides by its look-ahead alone, so it cannot drop it.")
    if isinstance(core, RememberingCore) and isinstance(core.within, NetworkCore):
        return replace(core, within=replace(core.within, candidates=core.within.candidates[:0]))
    if isinstance(core, NetworkCore):
        return replace(core, candidates=core.candidates[:0])
    return replace(core, horizon=0) if isinstance(core, AnticipatingCore) else core


def is_exportable(core: Core) -> bool:
    """Whether `discrete_choice` knows the core."""
    return isinstance(
        core, ForestCore | AnticipatingCore | StackedCore | BudgetedCore | DuelingCore
    )


def discrete_choice(core: Core, features: Array, allowed: Array) -> tuple[Array, Array]:
    """`Core.choose` and `Core.q_values`."""
    ranks, q_values = _ranks_and_values(core, features)
    ranks = np.where(allowed, ranks, -np.inf)
    stuck = ~(ranks > -np.inf).any(axis=1)
    codes = refusing(stuck, "No action that the log tried is allowed.", ranks.argmax(axis=1))
    return codes, q_values


def _ranks_and_values(core: Core, features: Array) -> tuple[Array, Array]:
    if isinstance(core, BudgetedCore):
        q_values = _ranks_and_values(core.within, features)[1]
        return q_values - core.prices, q_values
    if isinstance(core, DuelingCore):
        return (q_values := dueling_values(core, features)), q_values
    if isinstance(core, AnticipatingCore):
        ranks = _ranked(core, _viewed(core.view, features))
        return _spread(ranks, core.tried), _spread(ranks.clip(*core.bounds), core.tried)
    if isinstance(core, StackedCore):
        states = _viewed(core.view, features)
        *earlier, q_values = (
            _spread(stage_values(each, states), each.tried) for each in core.stages
        )
        for test, values in reversed(list(zip(core.tests, earlier, strict=True))):
            q_values = np.where(test(states)[:, None], values, q_values)
        return q_values, q_values
    assert isinstance(core, ForestCore)
    q_values = _spread(GraphForest(core.forest).predict(features)[:, :, 0], core.tried)
    return q_values, q_values


def dueling_values(core: DuelingCore, features: Array) -> Array:
    """`DuelingCore.q_values`."""
    values = core.of_states(_encoded(core.encoder, features))
    return refusing(np.isnan(values), TOO_FAR, values)


def _encoded(encoder: Scaler, features: Array) -> Array:
    centred, scale = features - encoder.shift, encoder.scale
    return (centred * scale if scale.ndim == 1 else centred @ scale).astype(np.float32)


def continuous_choice(core: NetworkCore, features: Array) -> Array:
    """`NetworkCore.choose`."""
    agent, states = core.agent, _encoded(core.encoder, features)
    actions = agent.act(states)
    if looks_ahead(core):
        candidates = with_random(actions, core.candidates)
        scores = core.scenarios(states, candidates).scores
        gains = scores - scores[..., :1]
        gains = np.where(np.isnan(gains), -np.inf, gains).min(axis=0)  # ONNX's minimum may drop NaN
        is_actor = np.arange(gains.shape[1]) == 0
        actions = best(candidates, np.where(is_actor, float(core.margin), gains))
    actions = refusing(np.isnan(actions), TOO_FAR, actions)
    return actions if core.reach is None else core.reach[0] + core.reach[1] * actions


def _spread(values: Array, tried: np.ndarray) -> Array:
    if tried.all():
        return values
    return np.where(tried, take(values, np.cumsum(tried) - 1, axis=1), -np.inf)


def _viewed(view: View, features: Array) -> Array:
    features = features.astype(float)
    if not view.skewed.size:
        return features
    width = features.shape[1]
    compressed = np.arcsinh(take(features, view.skewed, axis=1) / view.floors)
    order = np.arange(width)
    order[view.skewed] = width + np.arange(view.skewed.size)
    return take(np.hstack([features, compressed]), order, axis=1)


def _ranked(core: AnticipatingCore, states: Array) -> Array:
    values = _anticipated(core, states) if core.horizon else _estimated(core, states)
    if core.practice is None:
        return values
    return _held_back(core.caution, values, GraphForest(core.practice).predict(states)[:, 0])


def _estimated(core: AnticipatingCore, states: Array) -> Array:
    values = GraphForest(core.q_forest).predict(states.reshape(-1, states.shape[-1])).sum(axis=1)
    return values.reshape(*states.shape[:-1], -1)


def _anticipated(core: AnticipatingCore, states: Array) -> Array:
    """`look_ahead` as one loop, so that each forest is in the file, and in memory, only once.

    The Q-values of the first round are the fallback, and those of an extra round the critic's.
    """
    assert core.model is not None
    parts: dict[str, Any] = {
        "motion": core.model.motion.moved,
        "outcomes": GraphForest(core.model.outcomes),
    }
    model, count = _GraphStep(**vars(core.model) | parts), core.q_forest.values.shape[1]

    def actor(states: Array, time: Array) -> tuple[Array, Array]:
        values = _estimated(core, states)
        return np.where(time == 0, np.arange(count), values.argmax(axis=-1)), values

    def sample(states: Array, decision: tuple[Array, Array]) -> tuple[Array, ...]:
        states, reward, ending = model.sample(states, decision[0])
        return states, decision[1], reward, core.discount * (1.0 - ending)

    starts = states.clip(*model.limits[:2])[:, None]
    starts = np.broadcast_to(starts, (len(states), count, states.shape[1]))
    values, *steps = rollout(sample, actor, starts, core.horizon + 1, scan=scan)[1]
    rewards, discounts = (each[:-1].transpose(1, 2, 0) for each in steps)
    scores = scenario_score(rewards, discounts, values[-1].max(axis=-1))
    return np.where((~np.isfinite(scores)).any(axis=1, keepdims=True), values[0, :, 0], scores)


class _GraphStep(ExpectedStep):
    def settled(self, following: Array, variance: Array, outcomes: Array) -> tuple[Any, Any, Any]:
        following, beyond = bounded.py_func(following, *self.limits)
        running, final, ending = outcomes[:, :, 0].T
        outside = self.outside_value[0] + self.outside_value[1] * running
        return following, *mixed.py_func(running, final, ending, variance, beyond.sum(1), outside)


def _held_back(caution: Caution, q_values: Array, shares: Array) -> Array:
    taken = shares > 0
    worst = np.where(taken, q_values, np.inf).min(axis=1, keepdims=True)
    q_values = np.where(taken, q_values, np.minimum(q_values, worst))
    rarity = np.log((shares.max(axis=1, keepdims=True) + 0.01) / (shares + 0.01))
    return q_values - caution.margin * rarity / (1 + caution.reach * shares)
