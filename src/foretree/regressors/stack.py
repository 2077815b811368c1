"""A constant, ridge regression, a sparse fit and trees, weighed by held-out rows (Breiman, 1996).

The same stack fits a mean, and the effects of actions. For effects it minimises the R-loss (Nie and
Wager, 2021): the square of `y - (effect of the action taken - effect of the usual mix)`, where `y`
is what the state alone leaves unexplained. A mean is the case of one action that is never expected.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import Split, some_rows
from foretree.regressors.linear import NormalEquations, ridge, sparse
from foretree.regressors.terms import Terms
from foretree.regressors.trees.averaging import Averager, Smoothing, contrasts, least_node_size
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits, distinct_rows

#: Each candidate's weight where held-out rows cannot tell them apart.
CANDIDATES = {
    "constant": 0.05,
    "ridge": 0.2,
    "sparse": 0.4,
    "smooth": 0.2,
    "coarse trees": 0.05,
    "medium trees": 0.05,
    "fine trees": 0.025,
    "shrunk trees": 0.025,
}
#: The last candidates add trees, smoothed more or less, to this mix of the linear ones.
_TREES, _PRIOR = 4, np.array(list(CANDIDATES.values()))
_BASE = _PRIOR[:-_TREES] / _PRIOR[:-_TREES].sum()
#: In deviations of the noise: the prior size of an action's effect in one leaf of the shrunk trees.
_SMALL_EFFECT = 0.2
#: In standard errors: evidence that chance alone gives one time in twenty.
SIGNIFICANT = 1.645
# Budgets: the terms of the linear fits, multiplications for their sums, and numbers in a block.
_TERMS, _LINEAR_TERMS, _SMOOTH_TERMS, _PRODUCTS, _CELLS = 600, 1024, 120, 1.5e9, 2**18
# Budgets of the trees: the leaves and rows of one, and the rows of all of a fold's together.
_LEAVES, _GROWING_ROWS, _FOREST_ROWS = 1000, 100_000, 150_000
_FOREST_COLUMNS = 32  # a wider row costs as much as several
_NEGLIGIBLE = 0.02  # of its standard error: a smaller coefficient is dropped
_WEIGHT_SPREAD = 0.3  # the prior deviation of a candidate's weight, if all are alike


@dataclass(frozen=True, eq=False)
class Stack:
    """A linear function of some terms, plus a forest."""

    terms: Terms
    coefficients: np.ndarray  #: (terms, outputs)
    forest: Forest | None = None

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(rows, outputs)."""
        values = np.empty((len(x), self.coefficients.shape[1]))
        for rows in blocks(len(x), len(self.terms)):
            values[rows] = self.terms(x[rows]) @ self.coefficients
        if self.forest is not None:
            values += self.forest.predict(x)[:, 0]
        return values

    def to_arrays(self) -> dict[str, np.ndarray]:
        trees = {} if self.forest is None else self.forest.to_arrays()
        return {"coefficients": self.coefficients, **self.terms.to_arrays(), **trees}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], n_features: int, n_outputs: int) -> Self:
        """The inverse of `to_arrays`. Raises ValueError for arrays that do not fit together."""
        terms = Terms.from_arrays(arrays, n_features)
        forest = Forest.from_arrays(arrays, n_features) if "roots" in arrays else None
        coefficients = arrays["coefficients"].astype(float).reshape(len(terms), n_outputs)
        if not np.isfinite(coefficients).all() or (forest and forest.values.shape[1] != n_outputs):
            raise ValueError("a regressor does not match its actions")
        return cls(terms, coefficients, forest)


class Dataset(NamedTuple):
    """Weighted rows in folds. Row i is in `states[places[i]]`."""

    states: np.ndarray  #: distinct
    places: np.ndarray
    weights: np.ndarray  #: positive, and 1 on average
    split: Split

    @classmethod
    def of(cls, x: np.ndarray, split: Split, weights: np.ndarray | None = None) -> Self:
        first, places = distinct_rows(x)
        weights = np.ones(len(x)) if weights is None else weights / weights.mean()
        return cls(x[first], places, weights, split)

    def at(
        self, function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray | slice
    ) -> np.ndarray:
        """`function` of these rows' states. Where those repeat, it sees each one once."""
        places = self.places[rows]
        if 2 * len(self.states) > len(self.places):
            return function(self.states[places])
        distinct, places = np.unique(places, return_inverse=True)
        return np.asarray(function(self.states[distinct])[places])


class Treatments(NamedTuple):
    """What each row was given, and might have been."""

    taken: np.ndarray  #: (rows,) codes
    chances: np.ndarray  #: (rows, actions) propensities, which owe nothing to the row itself
    doses: np.ndarray | None = None  #: (actions,) numbers, if the actions are ordered

    def contrast(self, values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """From the (rows, actions) `values` of these rows: the taken one's, less the expected."""
        own = values[np.arange(len(values)), self.taken[rows]]
        return np.asarray(own - np.einsum("ij,ij->i", values, self.chances[rows]))

    def centred(self, basis: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """The same for each column of an (actions, terms) `basis` that all rows share."""
        taken = self.taken[rows]
        chances = self.chances[rows] if self.chances.strides[0] else self.chances[:1]
        return np.asarray(basis[taken] - chances @ basis.astype(chances.dtype))

    def basis(self) -> tuple[np.ndarray, np.ndarray]:
        """Functions of the action (actions, terms), and the prior probability of each."""
        count = self.chances.shape[1]
        if count <= 2:
            return np.array([[1.0]] if count == 1 else [[-1.0], [1.0]]), np.ones(1)
        each, prior = np.eye(count) * np.sqrt(count), np.full(count, 1 / count)
        if self.doses is None:
            return each, prior
        terms, likely = Terms.of(self.doses[:, None], _TERMS)
        smooth = terms(self.doses[:, None])[:, 1:]
        return np.hstack([smooth, each]), np.append(likely[1:], likely[0] * prior)


class CrossFit(NamedTuple):
    """A stack, and what it predicts for rows that it has not seen."""

    model: Stack  #: from all rows
    held_out: np.ndarray  #: (rows,) each row's prediction; of effects, its `Treatments.contrast`
    without: Callable[[int], Stack]  #: for any of the `usable_folds`, a model that has not seen it
    weights: dict[str, float]  #: of `CANDIDATES`
    constant: Stack  #: the first candidate alone
    held_out_constant: np.ndarray
    relevance: np.ndarray  #: (features,) from 0 to 1: how surely the sparse fit uses each


def fit(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    split: Split,
    rng: np.random.Generator,
    n_trees: int = 40,
) -> CrossFit:
    """The mean of `y` (rows,) given `x` (rows, features)."""
    return Regression(Dataset.of(x, split, weights)).fit(y, rng, n_trees)


class Regression:
    """Fits any targets of one dataset: their mean or, with `treatments`, the effects on them.

    Where too few rows can be held out, only the constant counts. The `relevance` of another fit,
    such as the mean's, gives its features half of the prior.
    """

    def __init__(
        self,
        dataset: Dataset,
        treatments: Treatments | None = None,
        relevance: np.ndarray | None = None,
    ) -> None:
        count, self._is_mean = len(dataset.places), treatments is None
        self._dataset, self._folds = dataset, usable_folds(dataset.split)
        self._treatments = treatments or Treatments(np.zeros(count, int), np.zeros((count, 1)))
        odds = None
        if relevance is not None:
            odds = 1 + relevance * len(relevance) / max(relevance.sum(), 1)
        self._design = _Design(dataset, self._treatments, odds)

    def fit(self, y: np.ndarray, rng: np.random.Generator, n_trees: int) -> CrossFit:
        (_, _, weights, split), design, folds = self._dataset, self._design, self._folds
        mean = float(np.average(y, weights=weights)) if self._is_mean else 0.0
        unit = float(np.abs(y - mean).max()) or 1.0
        y = (y - mean) / unit
        *by_fold, total = design.moments(y)
        lines = dict(zip(folds, map(design.candidates, by_fold), strict=True))
        linear = design.predictions(np.reshape(list(lines.values()), (-1, design.size)))
        forests, predicted = {}, np.zeros((len(design.rows), len(CANDIDATES)))
        for fold, own in zip(folds, np.split(linear, len(folds) or 1, axis=1), strict=False):
            base, held = own @ _BASE, np.flatnonzero(split.folds[design.rows] == fold)
            rest = y - base[design.cells]
            forests[fold] = self._forest(rest, fold, -(-n_trees // len(folds)), rng)
            for cells in (held[p] for p in blocks(len(held), self._treatments.chances.shape[1])):
                trees = self._dataset.at(forests[fold].predict, rows := design.rows[cells])[:, 0]
                added = [self._treatments.contrast(x, rows) for x in np.hsplit(trees, _TREES)]
                predicted[cells] = np.column_stack([own[cells], *(added + base[cells])])
        predicted = predicted[design.cells]

        def blend(shares: np.ndarray, line: np.ndarray, trees: list[Forest]) -> Stack:
            of_lines, of_trees = np.split(unit * shares, [-_TREES])
            model = design.model((of_lines + of_trees.sum() * _BASE) @ line)
            model.coefficients[0] += mean
            if not of_trees.any():
                return model
            values = (of_trees @ x.values.reshape(len(x.nodes), _TREES, -1) for x in trees)
            forest = Forest.join([replace(x, values=next(values)) for x in trees])
            return replace(model, forest=replace(forest, roots=forest.roots.reshape(1, -1)))

        def weighed(rows: np.ndarray | slice) -> np.ndarray:
            root = np.sqrt(weights[rows])
            return convex_weights(predicted[rows] * root[:, None], y[rows] * root, _PRIOR)

        only_constant, line = np.eye(len(CANDIDATES))[0], design.candidates(total)
        shares = weighed(slice(None)) if folds else only_constant
        fold_shares, held_out = {k: weighed(~split.held_out(k)) for k in folds}, np.zeros(len(y))
        for fold, own in fold_shares.items():
            held_out[split.held_out(fold)] = predicted[split.held_out(fold)] @ own
        return CrossFit(
            blend(shares, line, list(forests.values())),
            mean + unit * held_out,
            lambda fold: blend(fold_shares[fold], lines[fold], [forests[fold]]),
            dict(zip(CANDIDATES, shares.tolist(), strict=True)),
            blend(only_constant, line, []),
            mean + unit * predicted[:, 0],
            1 - np.exp(-design.strengths(total, line[2]) / 2),
        )

    def _forest(self, y: np.ndarray, fold: int, n_trees: int, rng: np.random.Generator) -> Forest:
        """Extra-Trees without a fold, with each action's value at each smoothing side by side."""
        (states, places, weights, split), treatments = self._dataset, self._treatments
        rows, count = np.flatnonzero(split.training(fold)), treatments.chances.shape[1]
        kinds, own = np.unique(places[rows], return_inverse=True)
        is_large = len(kinds) > _GROWING_ROWS
        used = rows[some_rows(len(rows), _GROWING_ROWS, rng)] if is_large else rows
        signs = treatments.centred(contrasts(count, treatments.doses, rng), used)
        least = len(used) // _LEAVES if len(kinds) > _LEAVES else 0
        least = max(least, least_node_size(len(kinds), len(used), count))
        trees = Grower(states, places[used]).grow(
            y[used, None] * signs,
            n_trees=affordable(n_trees, len(kinds) * max(states.shape[1] // _FOREST_COLUMNS, 1)),
            rng=rng,
            limits=Limits(min_samples_split=least),
            weights=weights[used] if np.ptp(weights) else None,
        )[0]
        # Overlap weights (Li et al., 2018) make the rows of different actions in a node comparable.
        states, taken = states[kinds], treatments.taken[rows]
        overlap = weights[rows] * np.maximum(1 - treatments.chances[rows, taken], 1e-3)
        averager = Averager(trees, states, own, taken, count, states, overlap / overlap.mean())
        root = np.sqrt(len(rows))
        smoothings = [Smoothing(int(size), size / 4) for size in (4 * root, root, 2)]
        return averager.forest(y[rows], *smoothings, Smoothing(2, 1.0, _SMALL_EFFECT**-2))


def usable_folds(split: Split) -> list[int]:
    """The folds that have rows, and leave some to train on."""
    return [int(fold) for fold in np.unique(split.folds) if split.training(fold).any()]


def convex_weights(predicted: np.ndarray, y: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The non-negative weights, summing to 1, by which columns predict `y` best.

    They are drawn toward the `prior` shares as far as the rows cannot tell the columns apart.
    """
    from scipy.optimize import nnls

    errors, count = predicted - y[:, None], predicted.shape[1]
    gram = errors.T @ errors
    if not gram.any():
        return np.eye(count)[0]
    noise = max(np.diag(gram).min() / len(y), 1e-12 * gram.max())
    gram = gram + noise / _WEIGHT_SPREAD**2 * np.diag(1 / (count * prior))
    # Least squares toward a sum of 1 gives the least w'Gw on the simplex, up to scale.
    root = np.linalg.cholesky(gram / np.diag(gram).min()).T
    shares = nnls(np.vstack([root, np.ones(count)]), np.eye(count + 1)[-1])[0]
    return np.asarray(shares / shares.sum())


def standard_errors(terms: np.ndarray, split: Split) -> float:
    """How many standard errors the sum of the rows' `terms` is above 0, with blocks as units."""
    sums = np.bincount(split.blocks, terms)[np.unique(split.blocks)]
    if len(sums) < 2 or not sums.any():
        return 0.0
    return float(
        sums.mean() / max(sums.std(ddof=1), 1e-12 * np.abs(sums).max()) * np.sqrt(len(sums))
    )


def evidence(terms: np.ndarray, split: Split) -> float:
    """`standard_errors` of the rows' held-out predictions times their residuals.

    Each pair of rows enters that sum twice, as each helps to predict the other. Where there is
    nothing to predict, this doubles its variance.
    """
    return standard_errors(terms, split) / float(np.sqrt(2))


def affordable(n_trees: int, rows: int) -> int:
    """How many of a fold's trees to grow. With many rows, a few are steady enough."""
    return min(n_trees, max(_FOREST_ROWS // rows, 3))


def blocks(count: int, width: int) -> Iterator[slice]:
    """Slices of `count` rows, each short enough that a table so wide stays in the cache."""
    size = max(_CELLS // max(width, 1), 1024)
    return (slice(start, start + size) for start in range(0, count, size))


class _Design:
    """The linear candidates' terms: the likeliest products of a state's term and an action's."""

    def __init__(self, dataset: Dataset, treatments: Treatments, odds: np.ndarray | None) -> None:
        self._dataset, self._treatments, x = dataset, treatments, dataset.states[dataset.places]
        self._grams: np.ndarray | None = None
        # Rows that are alike in all but their targets make a cell, which one of them stands for.
        mark = np.sqrt(np.arange(2.0, 2 + treatments.chances.shape[1]))[:, None]
        acted = treatments.taken, treatments.centred(mark, slice(None))  # this tells chances apart
        alike = dataset.places, dataset.split.folds, dataset.split.follows, *acted
        self.rows, self.cells = distinct_rows(np.column_stack(alike))
        self._basis, by_action = treatments.basis()
        most = min(_TERMS, int(np.sqrt(_PRODUCTS / len(x))))
        terms, by_state = Terms.of(x, max(most, min(x.shape[1] + 1, _LINEAR_TERMS)), odds)
        # What a state changes about a dose's effect is likely to be simpler than that effect.
        prior = by_state[:, None] * by_action**2 / (by_action @ by_action)
        prior[0] = by_state[0] * by_action
        lines = terms.is_linear
        # The constant goes with every action. So does each line, if there is room.
        has_room = lines.sum() * len(by_action) <= _LINEAR_TERMS
        needed = lines if has_room else np.arange(len(terms)) == 0
        most = max(most, needed.sum() * len(by_action) + most // 2)
        kept = np.sort(np.argsort(-(prior + needed[:, None]), axis=None, kind="stable")[:most])
        of_state, self._of_action = np.divmod(kept, len(by_action))
        used, self._of_state = np.unique(of_state, return_inverse=True)
        self._terms, self._prior = terms.only(used), prior.ravel()[kept]
        self._constant, self._lines = np.flatnonzero(of_state == 0), np.flatnonzero(lines[of_state])

    @property
    def size(self) -> int:
        return len(self._prior)

    def _at(self, rows: np.ndarray) -> np.ndarray:
        """(terms, rows)."""
        terms = self._terms(self._dataset.states[self._dataset.places[rows]]).T
        actions = self._treatments.centred(self._basis, rows).T
        if len(actions) > 1:
            terms, actions = terms[self._of_state], np.ascontiguousarray(actions)[self._of_action]
        terms *= actions
        return terms

    def moments(self, y: np.ndarray) -> list[NormalEquations]:
        """Those of each usable fold's training rows, then of all. Grams are summed only once."""
        _, _, weights, split = self._dataset
        masks = np.array([*map(split.training, usable_folds(split)), np.ones(len(y), bool)])
        if is_first := self._grams is None:
            self._grams = np.zeros((len(masks), self.size, self.size))
        mass, sums = np.bincount(self.cells, weights), np.bincount(self.cells, weights * y)
        crosses = np.zeros((len(masks), self.size))
        groups = 2 ** np.arange(len(masks)) @ masks[:, self.rows]
        for group in np.unique(groups):  # cells that train the same fits
            cells, gram = np.flatnonzero(groups == group), 0
            fits = np.flatnonzero(masks[:, self.rows[cells[0]]])
            for part in blocks(len(cells), self.size):
                terms = self._at(self.rows[cells[part]])
                crosses[fits] += terms @ sums[cells[part]]
                if is_first:
                    terms *= np.sqrt(mass[cells[part]])
                    gram += terms @ terms.T
            for place in fits if is_first else ():
                self._grams[place] += gram
        return list(
            map(NormalEquations, self._grams, crosses, masks @ (weights * y**2), masks @ weights)
        )

    def predictions(self, coefficients: np.ndarray) -> np.ndarray:
        """(cells, fits), from coefficients (fits, terms)."""
        parts = blocks(len(self.rows), self.size)
        return np.vstack([(coefficients @ self._at(self.rows[part])).T for part in parts])

    def candidates(self, moments: NormalEquations) -> np.ndarray:
        """(4, terms): the coefficients of the linear candidates."""
        found = np.zeros((4, len(self._prior)))
        found[:2, self._constant] = ridge(moments.only(self._constant), self._prior[self._constant])
        rest = moments.less(found[0]).only(self._lines)
        found[1, self._lines] += ridge(rest, self._prior[self._lines])
        found[2] = sparse(moments, self._prior)
        noise = moments.less(found[2]).square / moments.mass
        found[2] *= found[2] ** 2 * np.diag(moments.gram) > _NEGLIGIBLE**2 * noise
        # The smooth fit is ridge regression on every kind of term, of the columns that matter.
        strengths = self.strengths(moments, found[2])
        variances = (
            self._prior * self._terms.by_term(strengths / (strengths.max() or 1))[self._of_state]
        )
        kept = np.union1d(self._constant, np.argsort(-variances, kind="stable")[:_SMOOTH_TERMS])
        found[3] = found[0]
        found[3, kept] += ridge(moments.less(found[0]).only(kept), variances[kept])
        return found

    def strengths(self, moments: NormalEquations, coefficients: np.ndarray) -> np.ndarray:
        """(features,) the sum of the squared t statistics of the terms that use each."""
        noise = moments.less(coefficients).square / moments.mass or 1.0
        squares = np.bincount(self._of_state, coefficients**2 * np.diag(moments.gram) / noise)
        return self._terms.by_column(squares, self._dataset.states.shape[1])

    def model(self, coefficients: np.ndarray) -> Stack:
        """With the constant first, and without the terms that do not count."""
        table = np.zeros((len(self._terms), self._basis.shape[1]))
        table[self._of_state, self._of_action] = coefficients
        used = table.any(axis=1) | (np.arange(len(table)) == 0)
        return Stack(self._terms.only(used), table[used] @ self._basis.T)
