"""Q-values as averages over trees that all actions share, with the trees held fixed.

From the root down, with n rows and target sum s in a node, n_a and s_a of them for action a:

    mean = (s + pooling * parent's mean) / (n + pooling)
    q_a  = (s_a + pooling * parent's q_a + shrinkage * mean) / (n_a + pooling + shrinkage)

Every value is a weighted average of targets, so the backup stays a contraction.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from foretree.data.split import some_rows
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits
from foretree.support.compiled import kernel
from foretree.support.parallel import map_threads, thread_count

#: Just enough that an action with no rows in a node takes its parent's value.
NO_POOLING = 1e-15
#: So much shrinkage leaves no difference between actions.
NO_EFFECT = 1e12
_CONTRASTS = 4  # random contrasts between actions that guide the splits
_GROWING_STATES = 150_000  # with more distinct states, trees are grown on so many rows
_LEAF_VALUES = 100_000  # per tree
_PARTS = 4  # trees are summed in this many fixed parts, whatever the number of threads


class Smoothing(NamedTuple):
    """How far an action's value in a state leans on other rows. All three count rows."""

    node_size: int = 2  #: smaller nodes are not split
    pooling: float = NO_POOLING  #: the weight of the same action in the parent node
    shrinkage: float = 0.0  #: the weight of the node's average over actions

    def changed(self, **values: Any) -> "Smoothing":
        return self._replace(**values)


def least_node_size(n_states: int, n_rows: int, n_actions: int) -> int:
    """The node size that keeps a tree's table of Q-values, and so time and memory, bounded."""
    if min(n_states, n_rows) * n_actions <= _LEAF_VALUES:
        return 2
    return 3 * n_rows * n_actions // _LEAF_VALUES


def jittered(targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A trace of noise, which makes trees go on splitting where values have yet to arrive."""
    return np.asarray(targets + 1e-4 * (targets.std() or 1.0) * rng.normal(size=len(targets)))


def shared_trees(
    states: np.ndarray,
    places: np.ndarray,
    actions: np.ndarray,
    n_actions: int,
    targets: np.ndarray,
    baseline: np.ndarray,
    *,
    node_size: int,
    n_trees: int,
    rng: np.random.Generator,
) -> Forest:
    """Trees that split where the targets change, or where the actions' effects on them do.

    Row i is in `states[places[i]]` and took `actions[i]`. `baseline` is a guess at each row's
    target from its state alone. What is left of the target, signed by the action, has a mean that
    follows the action's effect.
    """
    count = len(places)
    used = some_rows(count, count if len(states) <= _GROWING_STATES else _GROWING_STATES, rng)
    directions = np.column_stack([np.ones(n_actions), rng.normal(size=(n_actions, _CONTRASTS))])
    signs = np.sqrt(n_actions) * np.linalg.qr(directions)[0][:, 1:]
    effects = (targets - baseline)[used, None] * signs[actions[used]]
    outputs = np.column_stack([jittered(targets[used], rng), effects])
    node_size = max(node_size, least_node_size(len(states), count, n_actions))
    limits = Limits(min_samples_split=max(2, node_size * len(used) // count))
    return Grower(states[places[used]]).grow(outputs, n_trees=n_trees, rng=rng, limits=limits)[0]


@kernel
def _sum_up(jumps: Any, leaves: Any, states: Any, actions: Any, terms: Any, sums: Any) -> None:
    """Set `sums[node, action]` to the sum of the terms in each node of one tree."""
    sums[:] = 0
    for cell in range(len(terms)):
        sums[leaves[states[cell]], actions[cell]] += terms[cell]
    for node in range(len(jumps) - 1, -1, -1):
        if jumps[node] > 0:
            for a in range(sums.shape[1]):
                sums[node, a] = sums[node + jumps[node], a] + sums[node + jumps[node] + 1, a]


@kernel
def _pass_down(jumps: Any, counts: Any, sums: Any, smoothing: Any, q: Any) -> None:
    """Set `q[node, action]` by the equations above, for one tree."""
    node_size, pooling, shrinkage = smoothing
    n_actions = q.shape[1]
    means, sizes = np.empty(len(jumps)), np.empty(len(jumps))
    means[0], sizes[0] = sums[0].sum() / counts[0].sum(), counts[0].sum()
    for a in range(n_actions):
        weight = counts[0, a] + shrinkage
        q[0, a] = (sums[0, a] + shrinkage * means[0]) / weight if weight else means[0]
    for parent in range(len(jumps)):
        if jumps[parent] < 0:
            continue
        for node in range(parent + jumps[parent], parent + jumps[parent] + 2):
            if sizes[parent] < node_size:
                means[node], sizes[node] = means[parent], 0
                for a in range(n_actions):
                    q[node, a] = q[parent, a]
                continue
            total, size = 0.0, 0.0
            for a in range(n_actions):
                total += sums[node, a]
                size += counts[node, a]
            mean = (total + pooling * means[parent]) / (size + pooling)
            means[node], sizes[node] = mean, size
            for a in range(n_actions):
                weighted = sums[node, a] + pooling * q[parent, a] + shrinkage * mean
                q[node, a] = weighted / (counts[node, a] + pooling + shrinkage)


@kernel
def _add_leaves(q: Any, leaves: Any, out: Any) -> None:
    for row in range(len(leaves)):
        for a in range(q.shape[1]):
            out[row, a] += q[leaves[row], a]


class Averager:
    """Regresses any targets of the same rows on the same trees, without growing them again.

    Args:
        states: The distinct states. Row i is in `states[places[i]]`, and took `actions[i]`.
        queries: The states at which `predict` gives Q-values.
        weights: How many rows each row counts for.
    """

    def __init__(
        self,
        forest: Forest,
        states: np.ndarray,
        places: np.ndarray,
        actions: np.ndarray,
        n_actions: int,
        queries: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None:
        self._forest, self._n_actions = forest, n_actions
        self._weights = 1.0 if weights is None else weights
        cells, self._cells = np.unique(places * n_actions + actions, return_inverse=True)
        self._cell_states, self._cell_actions = (
            c.astype(np.int32) for c in divmod(cells, n_actions)
        )
        self._leaves = forest.apply(states)
        self._query_leaves = self._leaves if queries is states else forest.apply(queries)
        self._jumps = np.split(np.array(forest.nodes["jump"]), forest.roots[0, 1:])
        counts = np.bincount(self._cells, weights).astype(float)
        self._counts = [self._sums(tree, counts) for tree in range(len(self._jumps))]
        work = (len(forest.nodes) + self._query_leaves.size) * n_actions
        self._threads = thread_count(None) if work > 2_000_000 else 0

    def predict(self, targets: np.ndarray, smoothing: Smoothing) -> np.ndarray:
        """Q-values at the queries, as (queries, actions)."""
        terms = np.bincount(self._cells, targets * self._weights)

        def part(first: int) -> np.ndarray:
            total = np.zeros((self._query_leaves.shape[1], self._n_actions))
            for tree in range(first, len(self._jumps), _PARTS):
                _add_leaves(self._values(tree, terms, smoothing), self._query_leaves[tree], total)
            return total

        return np.asarray(sum(map_threads(part, range(_PARTS), self._threads)) / len(self._jumps))

    def forest(self, targets: np.ndarray, smoothing: Smoothing) -> Forest:
        """The trees, with each action's Q-value in their leaves."""
        terms = np.bincount(self._cells, targets * self._weights)
        values = [self._values(tree, terms, smoothing) for tree in range(len(self._jumps))]
        return replace(self._forest, values=np.concatenate(values))

    def _sums(self, tree: int, terms: np.ndarray) -> np.ndarray:
        sums = np.empty((len(self._jumps[tree]), self._n_actions))
        _sum_up(
            self._jumps[tree],
            self._leaves[tree],
            self._cell_states,
            self._cell_actions,
            terms,
            sums,
        )
        return sums

    def _values(self, tree: int, terms: np.ndarray, smoothing: Smoothing) -> np.ndarray:
        sums = self._sums(tree, terms)
        q = np.empty_like(sums)
        _pass_down(self._jumps[tree], self._counts[tree], sums, tuple(map(float, smoothing)), q)
        return q
