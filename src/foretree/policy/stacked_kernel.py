"""One state's Q-values in a stage of the stacked learner, compiled whole, for control loops.

It restates `Stage.q_values`. That suits batches and ONNX; on one row, its array operations take ten
times as long as the arithmetic. Nothing here checks bounds: `Stack.from_arrays` has.
"""

from typing import Any

import numpy as np

from foretree.regressors.stack import Stack
from foretree.regressors.trees.forest import NODE, Forest, kernel_input
from foretree.regressors.trees.walk_kernel import walk
from foretree.support.compiled import kernel

_NO_TREES = Forest(np.zeros(0, NODE), np.zeros((0, 1)), np.zeros((1, 0), np.int64), 1)


def unpacked(stack: Stack) -> tuple[np.ndarray, ...]:
    """A stack's arrays, of the same types for every stack."""
    terms, forest = stack.terms, stack.forest or _NO_TREES
    linear = map(kernel_input, (terms.columns, terms.shapes, terms.pairs, stack.coefficients))
    return *linear, forest.nodes, forest.roots, forest.values


@kernel
def values_of_one(state: Any, stacks: Any, settings: Any, values: Any) -> None:
    """Fill `values` (1, tried actions) for `state` (1, features).

    `stacks` are the level, the effects, practice's scores and rest, and the support's shares.
    `settings` are the `Margins`, the scores' weight, the least share that supports, and `USUAL`.
    """
    trust, rare, untried, doubt, weight, least, usual = settings
    count = values.shape[1]
    outputs, no_leaves = np.empty((len(stacks), count)), np.empty((0, 0), np.int32)
    for part in range(len(stacks)):
        columns, shapes, pairs, coefficients, nodes, roots, leaves = stacks[part]
        ramps, means = np.empty(len(columns)), np.empty((1, len(roots), coefficients.shape[1]))
        means[:] = 0
        if roots.size:
            walk(nodes, roots, leaves, state, means, no_leaves)
        for r in range(len(ramps)):
            clipped = min(max(state[0, columns[r]], shapes[0, r]), shapes[1, r])
            ramps[r] = (clipped - shapes[2, r]) / shapes[3, r]
        for a in range(coefficients.shape[1]):
            total = 0.0
            for t in range(len(coefficients)):
                total += ramps[pairs[0, t]] * ramps[pairs[1, t]] * coefficients[t, a]
            outputs[part, a] = total + means[0, 0, a]
    level, effects, scores, chances, shares = (
        outputs[0, 0],
        outputs[1],
        outputs[2],
        outputs[3],
        outputs[4],
    )
    top, odds, commonest, expected, worst = -np.inf, 0.0, 0.0, 0.0, np.inf
    for a in range(count):
        top = max(top, scores[a])
    for a in range(count):
        odds += np.exp(scores[a] - top)
    for a in range(count):
        chances[a] += weight * np.exp(scores[a] - top) / odds
        commonest, expected = max(commonest, chances[a]), expected + chances[a] * effects[a]
    for a in range(count):
        loss = rare + trust * doubt * (effects[a] - expected) if rare else 0.0
        rarity = 1 - min(chances[a] / (usual * commonest), 1)
        values[0, a] = level + (trust * effects[a] - loss * rarity)
        worst = min(worst, values[0, a]) if shares[a] > least else worst
    for a in range(count):
        if not shares[a] > least:
            values[0, a] = min(values[0, a], worst) - untried
