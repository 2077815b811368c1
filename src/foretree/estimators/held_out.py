"""Conditional means that owe nothing to the row at hand, nor to its episode."""

import numpy as np

from foretree.data.split import some_rows
from foretree.regressors.trees.grow import Limits, Table, distinct_rows

_FOLDS, _TREES, _ROWS = 4, 12, 100_000
_LINEAR_FEATURES, _LINEAR_TARGETS = 128, 4


def held_out_means(
    states: np.ndarray, targets: np.ndarray, episodes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """At each of `states`, the mean of `targets` in such states, by trees on other episodes.

    There may be more states than targets; the first ones are theirs.
    """
    means = np.tile(targets.mean(axis=0), (len(states), 1))
    episodes = np.unique(episodes, return_inverse=True)[1]
    if episodes.max() + 1 < _FOLDS:
        return means
    folds, size = (rng.permutation(episodes.max() + 1) % _FOLDS)[episodes], 0
    first, places = distinct_rows(states)
    for fold in range(_FOLDS):
        inside, asked = np.flatnonzero(folds[: len(targets)] != fold), np.flatnonzero(folds == fold)
        inside = inside[some_rows(len(inside), min(_ROWS, 10**7 // targets.shape[1]), rng)]
        learner = _Learner(states[first], places[inside], targets[inside].astype(float), rng)
        rows = asked[asked < len(targets)]
        size = size or learner.best_size(places[rows], targets[rows])
        means[asked] = learner.means(places[asked], size, _TREES)
    return means


class _Learner:
    """Trees on some rows. Rows and queries are given as places among the distinct `states`."""

    def __init__(
        self, states: np.ndarray, rows: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> None:
        if states.shape[1] <= _LINEAR_FEATURES and len(states) > len(rows) / 2:
            # Trees would blur a rule on a weighted sum of columns, and so take it for random.
            spread = states.std(axis=0, dtype=float)
            scaled = (states - states[rows].mean(axis=0, dtype=float)) / np.where(spread, spread, 1)
            widest = np.argsort(-targets.var(axis=0), kind="stable")[:_LINEAR_TARGETS]
            gram = scaled[rows].T @ scaled[rows] + np.eye(states.shape[1])
            weights = np.linalg.solve(gram, scaled[rows].T @ targets[:, widest])
            states = np.column_stack([states, scaled @ weights])
        self._states, self._table = states, Table(states[rows])
        self._targets, self._rng = targets, rng

    def means(self, queries: np.ndarray, size: int, n_trees: int) -> np.ndarray:
        """Nodes of fewer than `size` rows are not split."""
        limits, (distinct, places) = Limits(min_samples_split=size), np.unique(queries, False, True)
        trees = self._table.grow(self._targets, n_trees=n_trees, rng=self._rng, limits=limits)[0]
        return np.asarray(trees.predict(self._states[distinct])[places, 0])

    def best_size(self, queries: np.ndarray, truths: np.ndarray) -> int:
        """From no split at all, down for as long as that helps."""
        size = best = len(self._targets) + 1
        least = np.inf
        while size >= 8 and best < 16 * size:
            if (error := np.square(self.means(queries, size, _TREES // 2) - truths).sum()) < least:
                best, least = size, error
            size //= 3
        return best
