"""Following the policy through the log: the weight of each row, at each step of the horizon.

Weight starts on the episodes' first rows, and is passed on in two ways.

- By decision: it stays in its episode and is multiplied by each row's ratio, as in importance
  sampling. This assumes nothing about the system, but soon rests on few episodes.
- Marginal (Kallus and Uehara, 2020): it is shared among the rows, from any episode, that did what
  the policy does in a similar state. This does not thin out, but needs the state to be complete.

Where an episode was cut off, weight can only be shared.
"""

from typing import Any, NamedTuple

import numpy as np

from foretree.estimators.trajectories import Trajectories
from foretree.regressors.trees.grow import Grower, Limits
from foretree.support.compiled import kernel

#: The ways to follow a policy. The last is that of linear fitted Q evaluation.
BY_DECISION, MARGINAL, SMOOTH = 0, 1, 2
_TREES = 8


class EvaluationProblem(NamedTuple):
    """A log, its points' states, and how much of the policy's decision at each is uncovered."""

    log: Trajectories
    states: np.ndarray
    uncovered: np.ndarray  #: (points, ways)
    discount: float
    horizon: int
    folds: np.ndarray  #: (episodes,)


class Weighting(NamedTuple):
    ratios: np.ndarray  #: (rows,) the policy's probability of the logged action over the log's
    leaf: int = 2  #: the fewest rows among which weight is shared


def weighted_residuals(
    problem: EvaluationProblem,
    weighting: Weighting,
    values: np.ndarray,
    residuals: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`residuals[h, row]` are those with h + 1 steps to go; the last serve for any more.

    States are similar if they share a leaf in trees grown on the rows' `values`. Returns each
    episode's weighted sum of residuals, and then `DoublyRobust.effective` and `uncovered`.
    """
    (log, states, uncovered, discount, horizon, _), (ratios, leaf) = problem, weighting
    matched = np.flatnonzero(ratios)
    targets = values[matched] + 1e-3 * (values.std() or 1.0) * rng.normal(size=len(matched))
    grower, limits = Grower(states[matched]), Limits(min_samples_leaf=leaf)
    trees = grower.grow(targets[:, None], n_trees=_TREES, rng=rng, limits=limits)[0]
    leaves = np.ascontiguousarray(trees.apply(states).T + trees.roots[0].astype(np.int32))
    held = np.bincount(leaves[matched].ravel(), ratios[matched].repeat(_TREES), len(trees.nodes))
    corrections, totals = np.zeros((2, len(ratios), 2))
    arrived, sums = np.zeros((len(states), 2)), np.zeros((3, 2))
    arrived[log.starts] = 1
    _follow(
        *(arrived, log.after, ratios, uncovered, leaves, 1 / (_TREES * held.clip(1e-300))),
        *(residuals, float(discount), int(horizon), corrections, totals, sums),
    )
    totals = log.totals(totals)
    by_episode = np.square(totals.sum(axis=0)) / np.square(totals).sum(axis=0)
    by_episode[MARGINAL] *= 2  # each episode lends many rows, so half as many will do
    effective = np.minimum(by_episode, len(log) * sums[0] / sums[1])
    return log.totals(corrections), effective, sums[2] / len(log)


@kernel
def _follow(
    arrived: Any,
    after: Any,
    ratios: Any,
    uncovered: Any,
    leaves: Any,
    shares: Any,
    residuals: Any,
    discount: float,
    horizon: int,
    corrections: Any,
    totals: Any,
    sums: Any,
) -> None:
    """Add up `corrections` and `totals` by row; and weights, their squares and those uncovered."""
    n_rows, factor, pooled = len(ratios), 1.0, np.zeros((len(shares), 2))
    for step in range(horizon):
        before, behind = 0.0, 0.0
        for row in range(n_rows):
            before += arrived[row, 0]
            behind += arrived[row, 0] * ratios[row]
        scale = before / behind if behind > 1e-300 else 0.0  # if no weight can stay, it is shared
        pooled[:] = 0
        for point in range(len(arrived)):
            own, marginal = arrived[point, 0], arrived[point, 1]
            if own + marginal == 0:
                continue
            sums[2, 0] += factor * own * uncovered[point, 0]
            sums[2, 1] += factor * marginal * uncovered[point, 1]
            for tree in range(leaves.shape[1]):
                pooled[leaves[point, tree], 0] += 0.0 if scale and point < n_rows else own
                pooled[leaves[point, tree], 1] += marginal
        errors, left = residuals[min(horizon - step, len(residuals)) - 1], 0.0
        arrived[n_rows:] = 0
        for row in range(n_rows - 1, -1, -1):  # backwards: a row's weight moves to a later point
            own, marginal = arrived[row, 0] * scale, 0.0
            arrived[row, 0] = arrived[row, 1] = 0
            if ratios[row] == 0:
                continue
            for tree in range(leaves.shape[1]):
                leaf = leaves[row, tree]
                own += pooled[leaf, 0] * shares[leaf]
                marginal += pooled[leaf, 1] * shares[leaf]
            for k in range(2):
                weight = ratios[row] * (marginal if k else own)
                corrections[row, k] += factor * weight * errors[row]
                totals[row, k] += factor * weight
                sums[0, k] += factor * factor * weight
                sums[1, k] += (factor * weight) ** 2
                if after[row] >= 0:
                    arrived[after[row], k] = weight
                    left += weight
        factor *= discount
        if factor * left < 1e-6:
            return
