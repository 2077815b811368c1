"""The one model of logged practice: what the log does in each state."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import Split, some_rows
from foretree.regressors import stack
from foretree.regressors.linear import logistic, softmax
from foretree.regressors.stack import (
    Stack,
    affordable,
    blocks,
    convex_weights,
    evidence,
    usable_folds,
)
from foretree.regressors.terms import Terms
from foretree.regressors.trees.averaging import contrasts
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits

# Budgets: rows, and rows times actions or features, for a logistic fit; rows that grow a tree.
_LINEAR_ROWS, _LINEAR_CELLS, _LINEAR_TERMS, _GROWING_ROWS = 10_000, 10**6, 128, 50_000
_TREES, _DITHER_TREES, _JUDGING_CELLS = 20, 8, 10**6
#: Shares are taken from nodes with at least so many rows, and so many for each action.
_NODE_ROWS, _NODE_ROWS_AN_ACTION = 20, 4
#: An action counts as never tried in a state if a node of similar rows holds so few on average.
_NEVER = 0.25
#: In standard errors: one randomised log in a hundred is taken to have a practice.
_STATE_MATTERS = 2.33
#: The log's own propensities are rejected if they are off by this share, and by so many errors.
_MISFIT, _MISFIT_ERRORS = 0.2, 5


@dataclass(frozen=True, eq=False)
class Chances:
    """Each action's probability: a mixture of a logistic model, and of a constant and trees."""

    scores: Stack  #: the logistic model's
    weight: float  #: of the logistic model
    rest: Stack

    def __call__(self, states: np.ndarray, allowed: np.ndarray | None = None) -> np.ndarray:
        """(rows, actions), read-only and in single precision, since there may be many of both."""
        shape = len(states), self.rest.coefficients.shape[1]
        if not (self.weight or self.rest.forest or allowed is not None):
            return np.broadcast_to(self.rest.coefficients.astype(np.float32), shape)
        chances = np.empty(shape, np.float32)
        for rows in blocks(*shape):
            chances[rows] = _among(
                self.exact(states[rows]), None if allowed is None else allowed[rows]
            )
        return chances

    def exact(self, states: np.ndarray) -> np.ndarray:
        """In double precision, for a few rows."""
        return np.asarray(
            self.weight * softmax(self.scores.predict(states)) + self.rest.predict(states)
        )


class Support(NamedTuple):
    """Which actions were tried in states like a given one."""

    shares: Forest  #: each action's share in similar states; for doses, with its neighbours'
    least: float

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """(rows, actions) booleans. Some action is true in each row."""
        return np.asarray(self.shares.predict(states)[:, 0] > self.least)

    @classmethod
    def of(
        cls,
        states: np.ndarray,
        actions: np.ndarray,
        n_actions: int,
        rng: np.random.Generator,
        doses: np.ndarray | None = None,
    ) -> Self:
        """`doses` gives each action's number, if actions are ordered. Then neighbours count too."""
        size = node_size(states, n_actions)
        forest = action_shares(states, actions, n_actions, size, rng, doses)
        if doses is not None and n_actions > 2:
            forest = replace(forest, values=with_neighbours(forest.values, doses))
        return cls(forest, _NEVER / size)


@dataclass(frozen=True, eq=False)
class Practice:
    """A constant, a logistic model and trees, weighed by their Brier score on held-out rows."""

    model: Chances  #: from all rows
    by_fold: dict[int, Chances]  #: for each fold, a model that has not seen it
    #: Whether held-out rows fail to show that the state bears on the action. Then all is constant.
    randomised: bool
    chances: np.ndarray  #: (rows, actions), held out
    propensities: np.ndarray  #: (rows,) of the actions taken: the log's own, or else held out
    uses_stated: bool  #: whether the log has propensities that fit how often actions were taken

    def held_out(
        self, states: np.ndarray, folds: np.ndarray, allowed: np.ndarray | None = None
    ) -> np.ndarray:
        """The chances (rows, actions) in any states, each by the model that lacks its fold."""
        return _held_out(self.model, self.by_fold, states, folds, allowed)

    @classmethod
    def of(
        cls,
        states: np.ndarray,
        actions: np.ndarray,
        n_actions: int,
        split: Split,
        rng: np.random.Generator,
        *,
        allowed: np.ndarray | None = None,
        stated: np.ndarray | None = None,
        doses: np.ndarray | None = None,
    ) -> Self:
        """From each row's features and action code.

        Args:
            allowed: (rows, actions) booleans. Chances are shared out among those that are true.
            stated: The log's own propensities. They are used unless its actions contradict them.
            doses: Each action's number, if actions are ordered.
        """
        terms = Terms.of(states, min(states.shape[1] + 1, _LINEAR_TERMS))[0]
        shares = _constant_shares(actions, n_actions, allowed)
        constant = Stack(terms.only(np.arange(1)), shares[None])
        model, by_fold = Chances(constant, 0.0, constant), dict[int, Chances]()
        if n_actions > 1 and len(terms) > 1 and usable_folds(split):
            contest = _Contest(states, actions, split, allowed, doses, constant, terms, rng)
            if contest.state_matters:
                model, by_fold = contest.models()
        chances = _held_out(model, by_fold, states, split.folds, allowed)
        # An action that was taken was possible: it is given at least one row's worth.
        estimated = np.maximum(chances[np.arange(len(actions)), actions], 1 / len(actions))
        if stated is None or not _fits(stated, estimated):
            return cls(model, by_fold, not by_fold, chances, estimated.astype(float), False)
        if n_actions == 2:
            chances = np.where(actions[:, None] == [0, 1], stated[:, None], 1 - stated[:, None])
        return cls(model, by_fold, not by_fold, chances, stated, True)


def dither(
    states: np.ndarray, amounts: np.ndarray, split: Split, rng: np.random.Generator
) -> np.ndarray:
    """For one number of a continuous action: what the state does not explain, on held-out rows."""
    usual = stack.fit(states, amounts, split=split, rng=rng, n_trees=_DITHER_TREES).held_out
    return np.asarray(amounts - usual)


def with_neighbours(table: np.ndarray, doses: np.ndarray) -> np.ndarray:
    """Each action's column, plus those of the next lower and higher doses."""
    order, sums = np.argsort(doses), table.copy()
    sums[:, order[1:]] += table[:, order[:-1]]
    sums[:, order[:-1]] += table[:, order[1:]]
    return sums


def node_size(states: np.ndarray, n_actions: int) -> int:
    """How many rows make a neighbourhood: about the square root of the distinct states."""
    distinct = len(np.unique(states @ np.linspace(1, np.pi, states.shape[1], dtype=np.float32)))
    return max(_NODE_ROWS, _NODE_ROWS_AN_ACTION * n_actions, int(np.sqrt(distinct)))


def action_shares(
    states: np.ndarray,
    actions: np.ndarray,
    n_actions: int,
    size: int,
    rng: np.random.Generator,
    doses: np.ndarray | None = None,
    n_trees: int = _TREES,
) -> Forest:
    """Trees whose leaves hold each action's share. Nodes of under `size` rows are not split."""
    signs = contrasts(n_actions, doses, rng)[actions]
    limits = Limits(min_samples_split=size)
    trees = Grower(states).grow(signs, n_trees=n_trees, rng=rng, limits=limits)[0]
    cells = (trees.apply(states) + trees.roots[0, :, None]) * n_actions + actions
    counts = np.bincount(cells.ravel(), minlength=len(trees.nodes) * n_actions).reshape(
        -1, n_actions
    )
    return replace(trees, values=counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))


class _Contest:
    """The three candidates, fitted for each fold and weighed on a sample of held-out rows."""

    def __init__(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        split: Split,
        allowed: np.ndarray | None,
        doses: np.ndarray | None,
        constant: Stack,
        terms: Terms,
        rng: np.random.Generator,
    ) -> None:
        count, folds = constant.coefficients.shape[1], usable_folds(split)
        self._constant, self._terms = constant, terms
        judged = some_rows(len(actions), _JUDGING_CELLS // count, rng)
        truth = actions[judged, None] == np.arange(count)
        masks = None if allowed is None else allowed[judged]
        predicted = np.tile(_among(constant.predict(states[judged]), masks)[..., None], 3)

        def trees(fold: int, size: int) -> tuple[float, Forest, np.ndarray]:
            rows = np.flatnonzero(split.training(fold))
            rows = rows[some_rows(len(rows), _GROWING_ROWS, rng)]
            forest = action_shares(
                states[rows],
                actions[rows],
                count,
                size,
                rng,
                doses,
                affordable(_TREES // 2, len(rows)),
            )
            chances = forest.predict(states[judged[held]])[:, 0]
            chances = _among(chances, None if masks is None else masks[held])
            return float(np.square(chances - truth[held]).sum()), forest, chances

        self._lines, self._forests = dict[int, np.ndarray](), dict[int, Forest]()
        size = 2 * node_size(states, count)
        for fold in folds:
            held, rows = split.folds[judged] == fold, np.flatnonzero(split.training(fold))
            most = min(_LINEAR_ROWS, _LINEAR_CELLS // max(count, len(terms)))
            rows = rows[some_rows(len(rows), most, rng)]
            self._lines[fold] = logistic(
                terms(states[rows]), actions[rows], np.zeros((len(terms), count))
            )
            chances = softmax(terms(states[judged[held]]) @ self._lines[fold])
            predicted[held, :, 1] = _among(chances, None if masks is None else masks[held])
            best = trees(fold, size)
            while (
                fold == folds[0]
                and size > max(8, count)
                and (finer := trees(fold, size // 4))[0] < best[0]
            ):
                best, size = finer, size // 4
            _, self._forests[fold], predicted[held, :, 2] = best
        self._weights = convex_weights(predicted.reshape(-1, 3), truth.ravel(), np.full(3, 1 / 3))
        plain = predicted[..., 0]
        agreement = np.zeros(len(actions))
        agreement[judged] = ((truth - plain) * (predicted[..., 1:].mean(axis=2) - plain)).sum(
            axis=1
        )
        self.state_matters = evidence(agreement, split) > _STATE_MATTERS

    def models(self) -> tuple[Chances, dict[int, Chances]]:
        """The mixture from all folds, and for each fold."""
        return self._mixed(list(self._lines)), {fold: self._mixed([fold]) for fold in self._lines}

    def _mixed(self, folds: list[int]) -> Chances:
        constant, linear, trees = self._weights
        forest = Forest.join([self._forests[fold] for fold in folds])
        forest = replace(forest, values=trees * forest.values, roots=forest.roots.reshape(1, -1))
        rest = Stack(
            self._constant.terms, constant * self._constant.coefficients, forest if trees else None
        )
        lines = np.mean([self._lines[fold] for fold in folds], axis=0)
        return Chances(Stack(self._terms, lines), float(linear), rest)


def _constant_shares(actions: np.ndarray, n_actions: int, allowed: np.ndarray | None) -> np.ndarray:
    """Each action's share; with restrictions, its strength in Luce's choice model."""
    counts = np.bincount(actions, minlength=n_actions)
    shares = counts / len(actions)
    if allowed is not None:
        menus, repeats = np.unique(np.packbits(allowed, axis=1), axis=0, return_counts=True)
        menus = np.unpackbits(menus, axis=1, count=n_actions).astype(np.float32)
        for _ in range(20):
            shares = counts / np.maximum(repeats / np.maximum(menus @ shares, 1e-12) @ menus, 1e-12)
            shares /= shares.sum()
    return np.asarray(shares)


def _among(chances: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    if allowed is None:
        return chances
    chances = (chances + 1e-9) * allowed
    return np.asarray(chances / chances.sum(axis=1, keepdims=True).clip(1e-300))


def _held_out(
    model: Chances,
    by_fold: dict[int, Chances],
    states: np.ndarray,
    folds: np.ndarray,
    allowed: np.ndarray | None,
) -> np.ndarray:
    if not by_fold:
        return model(states, allowed)
    chances = np.empty((len(states), model.rest.coefficients.shape[1]), np.float32)
    for fold in np.unique(folds):
        rows = folds == fold
        chances[rows] = by_fold.get(fold, model)(
            states[rows], None if allowed is None else allowed[rows]
        )
    return chances


def _fits(stated: np.ndarray, estimated: np.ndarray) -> bool:
    """Any distribution over the logged actions, divided by their true propensities, averages 1."""
    ratios = estimated / stated
    error = ratios.std() / np.sqrt(len(ratios))
    return bool(abs(ratios.mean() - 1) < max(_MISFIT, _MISFIT_ERRORS * error))
