"""Q-values as averages over trees that all actions share, with the trees held fixed.

From the root down, with n rows and target sum s in a node, n_a and s_a of them for action a:

    mean = (s + pooling * parent's mean) / (n + pooling)
    q_a  = (s_a + pooling * parent's q_a + shrinkage * mean) / (n_a + pooling + shrinkage)

Every value is a weighted average of targets, so the backup stays a contraction.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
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
_CONTRASTS = 4  # a budget: the contrasts between actions that guide the splits
_GROWING_STATES = 150_000  # with more distinct states, trees are grown on so many rows
_LEAF_VALUES = 100_000  # per tree
_PARTS = 4  # trees are summed in this many fixed parts, whatever the number of threads


class Smoothing(NamedTuple):
    """How far an action's value in a state leans on other rows. All three count rows."""

    node_size: int = 2  #: smaller nodes are not split
    pooling: float = NO_POOLING  #: the weight of the same action in the parent node
    shrinkage: float = 0.0  #: the weight of the node's average over actions


def least_node_size(n_states: int, n_rows: int, n_actions: int) -> int:
    """The node size that keeps a tree's table of Q-values, and so time and memory, bounded."""
    if min(n_states, n_rows) * n_actions <= _LEAF_VALUES:
        return 2
    return 3 * n_rows * n_actions // _LEAF_VALUES


def jittered(targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A trace of noise, which makes trees go on splitting where values have yet to arrive."""
    return np.asarray(targets + 1e-4 * (targets.std() or 1.0) * rng.normal(size=len(targets)))


def contrasts(count: int, doses: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Orthogonal contrasts (actions, a few) for trees to split on. Those of doses are smooth."""
    if count == 1:
        return np.ones((1, 1))
    directions = np.column_stack([np.ones(count), rng.normal(size=(count, _CONTRASTS))])
    if doses is not None:
        places = (doses.argsort().argsort()[:, None] + 0.5) / count
        directions = np.cos(np.pi * places * np.arange(_CONTRASTS + 1))
    return np.asarray(np.sqrt(count) * np.linalg.qr(directions)[0][:, 1:])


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
    effects = (targets - baseline)[used, None] * contrasts(n_actions, None, rng)[actions[used]]
    outputs = np.column_stack([jittered(targets[used], rng), effects])
    node_size = max(node_size, least_node_size(len(states), count, n_actions))
    limits = Limits(min_samples_split=max(2, node_size * len(used) // count))
    return Grower(states, places[used]).grow(outputs, n_trees=n_trees, rng=rng, limits=limits)[0]


@kernel
def _sum_up(splits: Any, leaves: Any, states: Any, actions: Any, terms: Any, sums: Any) -> None:
    """Add to `sums[node, action]` the terms in each node of one tree."""
    for cell in range(len(terms)):
        sums[leaves[states[cell]], actions[cell]] += terms[cell]
    for split in range(len(splits) - 1, -1, -1):
        parent, left, right = splits[split, 0], splits[split, 1], splits[split, 2]
        for a in range(sums.shape[1]):
            sums[parent, a] = sums[left, a] + sums[right, a]


@kernel
def _pass_down(splits: Any, counts: Any, sums: Any, smoothing: Any, q: Any, owners: Any) -> None:
    """Set `q[owners[node], action]` by the equations above, for one tree.

    A node's owner is itself or, if there is one, its first ancestor that is too small to be split.
    """
    node_size, pooling, shrinkage = smoothing
    n_actions = q.shape[1]
    means, sizes = np.empty(len(q)), np.empty(len(q))
    total, size = 0.0, 0.0
    for a in range(n_actions):
        total, size = total + sums[0, a], size + counts[0, a]
    means[0], sizes[0], owners[0] = total / size, size, 0
    for a in range(n_actions):
        weight = counts[0, a] + shrinkage
        q[0, a] = (sums[0, a] + shrinkage * means[0]) / weight if weight else means[0]
    for split in range(len(splits)):
        parent, left, right = splits[split, 0], splits[split, 1], splits[split, 2]
        if sizes[owners[parent]] < node_size:
            owners[left] = owners[right] = owners[parent]
            continue
        for node in (left, right):
            total, size = 0.0, 0.0
            for a in range(n_actions):
                total, size = total + sums[node, a], size + counts[node, a]
            mean = (total + pooling * means[parent]) / (size + pooling)
            means[node], sizes[node], owners[node] = mean, size, node
            for a in range(n_actions):
                weighted = sums[node, a] + pooling * q[parent, a] + shrinkage * mean
                q[node, a] = weighted / (counts[node, a] + pooling + shrinkage)


@kernel
def _add_leaves(q: Any, owners: Any, leaves: Any, out: Any) -> None:
    for row in range(len(leaves)):
        node = owners[leaves[row]]
        for a in range(q.shape[1]):
            out[row, a] += q[node, a]


def _splits(jumps: np.ndarray) -> np.ndarray:
    """(splits, 3): a tree's parents, from the root down, each with its two children.

    A loop over these has no branch on leaves, which no processor could foresee.
    """
    left = (parents := np.flatnonzero(jumps > 0)) + jumps[parents]
    return np.column_stack([parents, left, left + 1]).astype(np.uint32)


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
            c.astype(np.uint32) for c in divmod(cells, n_actions)
        )
        self._leaves = forest.apply(states).view(np.uint32)
        self._query_leaves = (
            self._leaves if queries is states else forest.apply(queries).view(np.uint32)
        )
        self._splits = list(map(_splits, np.split(forest.nodes["jump"], forest.roots[0, 1:])))
        self._counts = list(map(self._sums(np.ones(len(places))), range(len(self._splits))))
        work = (len(forest.nodes) + self._query_leaves.size) * n_actions
        self._threads = thread_count(None) if work > 2_000_000 else 0

    def predict(self, targets: np.ndarray, smoothing: Smoothing) -> np.ndarray:
        """Q-values at the queries, as (queries, actions)."""
        return self._predict(self._sums(targets), smoothing)

    def predictor(self, targets: np.ndarray) -> Callable[[Smoothing], np.ndarray]:
        """`predict` for any number of smoothings, with the targets summed only once."""
        return partial(self._predict, cache(self._sums(targets)))

    def forest(self, targets: np.ndarray, *smoothings: Smoothing) -> Forest:
        """The trees, with each action's Q-value in their leaves, for each smoothing in turn."""
        sums, forest = self._sums(targets), self._forest
        values = np.empty((len(forest.nodes), len(smoothings), self._n_actions))
        for tree, own in enumerate(np.split(values, forest.roots[0, 1:])):
            summed = sums(tree)
            for place, smoothing in enumerate(smoothings):
                own[:, place] = np.take(*self._values(tree, summed, smoothing), axis=0)
        return replace(forest, values=values.reshape(len(values), -1))

    def _sums(self, targets: np.ndarray) -> Callable[[int], np.ndarray]:
        """A function from a tree's number to its weighted sums of targets (nodes, actions)."""
        cells = self._cell_states, self._cell_actions
        terms = np.bincount(self._cells, targets * self._weights)

        def of_tree(tree: int) -> np.ndarray:
            sums = np.zeros((2 * len(self._splits[tree]) + 1, self._n_actions))
            _sum_up(self._splits[tree], self._leaves[tree], *cells, terms, sums)
            return sums

        return of_tree

    def _values(
        self, tree: int, sums: np.ndarray, smoothing: Smoothing
    ) -> tuple[np.ndarray, np.ndarray]:
        out = np.empty_like(sums), np.empty(len(sums), np.uint32)
        _pass_down(self._splits[tree], self._counts[tree], sums, tuple(map(float, smoothing)), *out)
        return out

    def _predict(self, sums: Callable[[int], np.ndarray], smoothing: Smoothing) -> np.ndarray:
        def part(first: int) -> np.ndarray:
            total = np.zeros((self._query_leaves.shape[1], self._n_actions))
            for tree in range(first, len(self._splits), _PARTS):
                values = self._values(tree, sums(tree), smoothing)
                _add_leaves(*values, self._query_leaves[tree], total)
            return total

        return np.asarray(sum(map_threads(part, range(_PARTS), self._threads)) / len(self._splits))
