"""One state's look-ahead with trees, compiled whole, for control loops.

It restates `lookahead.look_ahead` over an `ExpectedStep`. Those suit batches; on one row, their
several hundred array operations take five times as long as the arithmetic.

Nothing here checks bounds: `ExpectedStep.check` and `AnticipatingCore.from_parts` have.
"""

from typing import Any

import numpy as np

from foretree.models.episodic.expected import ExpectedStep, settle
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.walk_kernel import walk
from foretree.support.compiled import inline, kernel


def scores_of_one(
    state: np.ndarray, q_forest: Forest, model: ExpectedStep, horizon: int, discount: float
) -> np.ndarray:
    """Each tried action's score, as (1, actions)."""
    motion, outcomes = model.motion, model.outcomes
    scores = np.zeros((1, len(motion.weights)))
    _score(
        *(state, horizon, float(discount), scores[0]),
        *(q_forest.nodes, q_forest.roots, q_forest.values),
        *(outcomes.nodes, outcomes.roots, outcomes.values),
        *(*motion.scaler, motion.frequencies, motion.weights),
        *(model.limits, *map(float, model.outside_value)),
    )
    return scores


@inline
def _move(
    state: Any, shift: Any, scale: Any, frequencies: Any, weights: Any, basis: Any, outputs: Any
) -> None:
    """`FourierRidge.moved` up to its `outputs`, with one action's weights."""
    width, count = len(shift), frequencies.shape[1]
    phases = basis[1 + width :]
    basis[0] = 1
    for k in range(count):
        phases[k] = frequencies[width, k]
    for j in range(width):
        basis[1 + j] = z = (state[j] - shift[j]) * scale[j]
        for k in range(count):
            phases[k] += z * frequencies[j, k]
    for k in range(count):
        phases[k] = np.cos(np.float32(phases[k]))
    outputs[:] = 0
    for k in range(len(basis)):
        for j in range(len(outputs)):
            outputs[j] += basis[k] * weights[k, j]


@kernel
def _score(
    state: Any, horizon: int, discount: float, scores: Any,
    q_nodes: Any, q_roots: Any, q_values: Any,
    nodes: Any, roots: Any, values: Any,
    shift: Any, scale: Any, frequencies: Any, weights: Any,
    limits: Any, base: float, steps: float,
) -> None:  # fmt: skip
    count, width, no_leaves = len(scores), len(state), np.empty((0, 0), np.int32)
    states, inputs = np.empty((count, width)), np.empty((count, 2 * width + 1))
    basis, outputs = np.empty(weights.shape[1]), np.empty(weights.shape[2])
    variance, best, worth = np.empty(count), np.empty(count), np.empty(count)
    actions, results = np.empty(count, np.int64), np.empty((2, count))
    outcomes, estimates = np.empty((count, 3, 1)), np.empty((count, len(q_roots), count))
    for row in range(count):
        actions[row], worth[row] = row, 1
        for j in range(width):
            states[row, j] = min(max(state[j], limits[0, j]), limits[1, j])
    for _ in range(horizon):
        for row in range(count):
            _move(states[row], shift, scale, frequencies, weights[actions[row]], basis, outputs)
            inputs[row, -1], variance[row] = actions[row], 0
            for j in range(width):
                inputs[row, j] = states[row, j]
                inputs[row, width + j] = states[row, j] = states[row, j] + outputs[j]
            for j in range(width, len(outputs)):
                variance[row] += outputs[j] * outputs[j]
        outcomes[:], estimates[:] = 0, 0
        walk(nodes, roots, values, inputs, outcomes, no_leaves)
        settle(states, variance, outcomes, limits, base, steps, results)
        walk(q_nodes, q_roots, q_values, states, estimates, no_leaves)
        for row in range(count):
            scores[row] += worth[row] * results[0, row]
            worth[row] *= discount * (1 - results[1, row])
            for action in range(count):
                value = 0.0
                for group in range(len(q_roots)):
                    value += estimates[row, group, action]
                if action == 0 or value > best[row]:
                    best[row], actions[row] = value, action
    for row in range(count):
        scores[row] += worth[row] * best[row]
