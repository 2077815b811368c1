"""A stage of the stacked learner in a graph."""

import numpy as np

from foretree.export.tensor import take
from foretree.export.trees import GraphForest
from foretree.policy.stacked import Stage
from foretree.regressors.networks import Array
from foretree.regressors.stack import Stack


def stage_values(stage: Stage, states: Array) -> Array:
    """`Stage.q_values`, of the tried actions."""
    practice, chances, supported = stage.practice, None, None
    if stage.margins.rare:
        scores = _predicted(practice.scores, states)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances = practice.weight * (odds / odds.sum(axis=1)[:, None]) + _predicted(
            practice.rest, states
        )
    if stage.support is not None:
        supported = GraphForest(stage.support.shares).predict(states)[:, 0] > stage.support.least
    return stage.combined(
        _predicted(stage.level, states), _predicted(stage.effects, states), chances, supported
    )


def _predicted(stack: Stack, states: Array) -> Array:
    """`Stack.predict`."""
    (low, high, shift, spread), (first, second) = stack.terms.shapes, stack.terms.pairs
    ramps = (take(states, stack.terms.columns, axis=1).clip(low, high) - shift) / spread
    values = (take(ramps, first, axis=1) * take(ramps, second, axis=1)) @ stack.coefficients
    return (
        values if stack.forest is None else values + GraphForest(stack.forest).predict(states)[:, 0]
    )
