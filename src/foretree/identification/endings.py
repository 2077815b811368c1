"""The chance that a step is its episode's last."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS, some_rows
from foretree.models.validation import GROUPS, SIGNIFICANT, HeldOut, advantage
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits

_ROWS, _TREES, _LEAVES = 20_000, 20, (2, 8, 32)  # budgets


class Ending(NamedTuple):
    """A discrete-time hazard by Extra-Trees, from a row's signals and the steps before it.

    Sizes of leaf compete with a constant rate, on held-out squared error (Brier, 1950).
    """

    forest: Forest
    rate: float  #: the share of logged steps that ended an episode
    error: float  #: the held-out root mean square, as a share of the constant rate's

    @classmethod
    def of(cls, held_out: HeldOut, terminated: np.ndarray, rng: np.random.Generator) -> Self:
        series, rows = held_out.series, some_rows(len(terminated), _ROWS, rng)
        inputs = np.column_stack([series.rows[rows], rows - series.starts[series.runs[rows]]])
        ended, groups = terminated[rows, None].astype(float), held_out.groups[rows]

        def grown(used: np.ndarray, leaf: int) -> Forest:
            limits = Limits(min_samples_leaf=leaf)
            return Grower(inputs[used]).grow(ended[used], n_trees=_TREES, rng=rng, limits=limits)[0]

        def losses(leaf: int) -> np.ndarray:
            chances = np.empty(len(rows))
            for fold in range(FOLDS):
                held = groups % FOLDS == fold
                chances[held] = grown(~held, leaf).predict(inputs[held])[:, 0, 0]
            return np.bincount(groups, np.square(ended[:, 0] - chances), GROUPS)

        constant, tried = losses(len(rows)), {leaf: losses(leaf) for leaf in _LEAVES}
        leaf, error = min(tried, key=lambda each: tried[each].sum()), 1.0
        if advantage(tried[leaf], constant) > SIGNIFICANT:
            error = float(np.sqrt(tried[leaf].sum() / constant.sum()))
        else:
            leaf = len(rows)
        return cls(grown(np.ones(len(rows), bool), leaf), float(terminated.mean()), error)

    def chance(self, row: np.ndarray, steps: int) -> float:
        return float(self.forest.predict(np.append(row, steps)[None])[0, 0, 0])
