"""`leaves=`: the short rule that loses least against a fitted policy's Q-values.

It is a policy tree (Athey and Wager, 2021), searched a few cuts wide and pruned exactly. It learns
from fitted values rather than from the rows' own scores, which are far noisier.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from foretree.data.schema import ONE_HOT, Schema
from foretree.data.transitions import Transitions
from foretree.learners.discrete.budget import prices_for, sampled_values, shares_of, with_budget
from foretree.policy.explanation import column_fields
from foretree.policy.forests import ForestCore
from foretree.policy.policy import Policy
from foretree.policy.stacked import StackedCore
from foretree.regressors.trees.forest import NODE, Forest
from foretree.support.text import roundest

MOST_LEAVES = 64
#: Budgets: rows, rows times features, cuts of a feature, actions, and cuts tried at each depth.
_ROWS, _CELLS, _CUTS, _ACTIONS, _WIDTHS = 20_000, 10**6, 100, 16, (4, 2)
_LEAF_PRICE = 0.005  # each leaf must bring this share of what the best single action loses
#: A leaf cannot be split to use up a budget, so rules are also sought for these parts of it.
_BUDGET_PARTS = (1.0, 0.97, 0.93, 0.85, 0.7, 0.5)


class Cut(NamedTuple):
    """A subtree. Rows whose feature is at most the threshold go `below`. None is a leaf."""

    feature: int
    threshold: float
    below: "Cut | None"
    above: "Cut | None"


Path = tuple[tuple[int, float, bool], ...]  #: each feature and threshold, and whether above it


def as_rule(
    policy: Policy, data: Transitions, leaves: int, budget: Mapping[Any, float] | None
) -> Policy:
    """A policy that is one tree. A leaf's Q-values are the means of those of its logged rows."""
    most = min(_ROWS, max(_CELLS // max(policy.schema.n_features, len(policy.actions)), 1000))
    features, values, weights = sampled_values(policy, data, most)
    tried = values.max(axis=0) > -np.inf
    shares = np.ones(len(tried)) if budget is None else shares_of(budget, policy.action_space)
    values, shares = values[:, tried], shares[tried]
    # A leaf that would give a row what it cannot have loses more than by any other choice.
    worst = np.where(values > -np.inf, values, np.inf).min(axis=1, keepdims=True)
    filled = np.maximum(values, worst - (np.ptp(values[values > -np.inf]) or 1.0))
    search = _Search(features, policy.schema)

    def attempt(part: float) -> tuple[float, Forest]:
        prices = prices_for(values, weights, np.where(shares < 1, part * shares, 1))
        tree = search.best((filled - prices) * weights[:, None], leaves)
        forest = _forest(tree, features, filled, weights)
        own = np.where(values > -np.inf, forest.predict(features)[:, :, 0], -np.inf)
        chosen = (own - prices_for(own, weights, shares)).argmax(axis=1)
        return weights @ filled[np.arange(len(chosen)), chosen], forest

    forest = max(map(attempt, _BUDGET_PARTS if budget else [1.0]), key=lambda each: each[0])[1]
    rule = replace(policy, core=ForestCore(forest, tried))
    rule = rule if budget is None else with_budget(rule, data, budget)
    staged = policy.core if isinstance(policy.core, StackedCore) and policy.core.tests else None
    stages = staged.stage_of(staged.view(features)) if staged else None
    lines = list(_lines(rule, forest, features, weights, stages))
    settings = {**rule.settings, "leaves": leaves, "rule": lines, "model": False, "horizon": 0}
    return replace(rule, settings=settings, notes=(*rule.notes, "The policy is this rule:", *lines))


class _Search:
    """Features as the bins between round thresholds, and the best trees on them."""

    def __init__(self, features: np.ndarray, schema: Schema) -> None:
        self._thresholds = np.full((features.shape[1], _CUTS), np.inf)
        self._bins = np.zeros(features.shape, np.int32)
        for j, column in enumerate(features.T):
            edges = np.unique(np.quantile(column, np.linspace(0, 1, _CUTS), method="lower"))
            if _category(schema, j) < ONE_HOT:  # the rest are bits of rare categories' codes
                self._thresholds[j, : len(edges) - 1] = list(map(roundest, edges[:-1], edges[1:]))
            self._bins[:, j] = j * _CUTS + np.searchsorted(self._thresholds[j], column)

    def best(self, values: np.ndarray, leaves: int) -> Cut | None:
        """The tree whose leaves, each with one action, have the highest sum of `values`."""
        wins = np.bincount(values.argmax(axis=1), minlength=values.shape[1]) * 1.0
        wins[values.sum(axis=0).argmax()] = np.inf
        values = values[:, np.argsort(-wins, kind="stable")[:_ACTIONS]]
        losses = values.max(axis=1, keepdims=True) - values
        price = _LEAF_PRICE * losses.sum(axis=0).min()
        found = self._trees(np.arange(len(losses)), losses, leaves, 0)
        return found[int(np.argmin([loss + price * n for n, (loss, _) in enumerate(found)]))][1]

    def _trees(
        self, rows: np.ndarray, losses: np.ndarray, leaves: int, depth: int
    ) -> list[tuple[float, Cut | None]]:
        """The least loss on these rows with 1, 2, ... leaves at most, and the tree that has it."""
        found: list[tuple[float, Cut | None]] = [(losses[rows].sum(axis=0).min(), None)]
        if leaves == 1 or found[0][0] <= 0:
            return found
        width = _WIDTHS[depth] if depth < len(_WIDTHS) and leaves > 2 else 1
        for cut in self._cuts(rows, losses[rows], leaves > 2)[:width]:
            feature, low = cut // _CUTS, self._bins[rows, cut // _CUTS] <= cut
            below, above = (
                self._trees(r, losses, leaves - 1, depth + 1) for r in (rows[low], rows[~low])
            )
            found += found[-1:] * (min(len(below) + len(above), leaves) - len(found))
            for i, (first, left) in enumerate(below):
                for k, (second, right) in enumerate(above[: leaves - i - 1]):
                    if first + second < found[i + k + 1][0]:
                        tree = Cut(feature, self._thresholds.flat[cut], left, right)
                        found[i + k + 1] = first + second, tree
        return found

    def _cuts(self, rows: np.ndarray, losses: np.ndarray, goes_on: bool) -> list[int]:
        """The cut that loses least by itself, and those that best part the rows by their losses.

        The latter may gain nothing yet, as the first side of a band does not.
        """
        shape, bins = self._thresholds.shape, self._bins[rows].T.ravel()
        counts, *sums = (
            np.bincount(bins, np.tile(each, shape[0]), self._thresholds.size)
            .reshape(shape)
            .cumsum(1)
            for each in (np.ones(len(rows)), *losses.T)
        )
        below, total = np.array(sums), losses.sum(axis=0)[:, None, None]
        possible = (counts > 0) & (counts < len(rows))
        direct = np.where(possible, below.min(axis=0) + (total - below).min(axis=0), np.inf)
        centred = below - total * counts / len(rows)
        spread = possible * centred.var(axis=0) / np.maximum(counts * (len(rows) - counts), 1)
        features = np.argsort(-spread.max(axis=1), kind="stable")[: max(_WIDTHS) * goes_on]
        parting = (features * _CUTS + spread[features].argmax(axis=1)).tolist()
        gains = direct.min() < total.min() * (1 - 1e-9)
        cuts = [int(direct.argmin())] * int(gains) + parting
        return [cut for cut in dict.fromkeys(cuts) if possible.flat[cut]]


def _forest(
    tree: Cut | None, features: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> Forest:
    """A copy of the tree for each action, with its mean value in each leaf."""
    subtrees, nodes = [tree], []
    for place, each in enumerate(subtrees):
        nodes.append(
            (np.nan, 0, -1)
            if each is None
            else (each.threshold, each.feature, len(subtrees) - place)
        )
        subtrees += [] if each is None else [each.below, each.above]
    shape = Forest(
        np.array(nodes, NODE),
        np.zeros((len(nodes), 1)),
        np.zeros((1, 1), np.int64),
        features.shape[1],
    )
    leaves = shape.apply(features)[0]
    mass = np.maximum(np.bincount(leaves, weights, len(nodes)), 1e-300)
    means = (np.bincount(leaves, weights * each, len(nodes)) / mass for each in values.T)
    return Forest.join([replace(shape, values=each[:, None]) for each in means])


def _lines(
    rule: Policy,
    forest: Forest,
    features: np.ndarray,
    weights: np.ndarray,
    stages: np.ndarray | None,
) -> Iterator[str]:
    """A sentence for each leaf. It names the stage of its rows, which no column may state."""
    leaves = replace(forest, roots=forest.roots[:1]).apply(features)[0]

    def walk(node: int, path: Path) -> Iterator[str]:
        threshold, feature, jump = forest.nodes[node].tolist()
        if jump > 0:
            for above in (False, True):
                yield from walk(node + jump + above, (*path, (feature, threshold, above)))
            return
        action = rule.actions[rule.core.choose(features[leaves == node][:1], None)[0]]
        share = weights[leaves == node].sum()
        conditions = " and ".join(_conditions(rule.schema, path))
        own = np.zeros(0) if stages is None else np.unique(stages[leaves == node])
        rows = f"{share:.0%} of rows" + (f", all at stage {own[0] + 1}" if len(own) == 1 else "")
        yield f"If {conditions}: {action} ({rows})" if path else f"Always: {action}"

    return walk(0, ())


def _category(schema: Schema, feature: int) -> int:
    """A feature's place among those of its column: a category's code, or 1 for a blank's flag."""
    return int((schema.feature_columns[:feature] == schema.feature_columns[feature]).sum())


def _conditions(schema: Schema, path: Path) -> Iterator[str]:
    """What the path asks of each column, in the user's names and values."""
    for j in dict.fromkeys(schema.feature_columns[feature] for feature, _, _ in path):
        tests = [
            (_category(schema, f), t, above)
            for f, t, above in path
            if schema.feature_columns[f] == j
        ]
        name, labels = schema.columns[j], column_fields(schema)[j].categories
        if labels is not None:
            if equal := [labels[place] for place, _, above in tests if above]:
                yield f"{name} is {equal[0]}"
            else:
                yield f"{name} is not {' or '.join(labels[place] for place, _, _ in tests)}"
            continue
        blank = [above for place, _, above in tests if place]
        low = max((t for place, t, above in tests if above and not place), default=-np.inf)
        high = min((t for place, t, above in tests if not (above or place)), default=np.inf)
        bounds = [f"above {low:.15g}"] * (low > -np.inf) + [f"at most {high:.15g}"] * (
            high < np.inf
        )
        words = "blank" if any(blank) else " and ".join(bounds) or "not blank"
        or_blank = j in schema.flagged and not blank and low < schema.fills[j] <= high
        yield f"{name} is {words}{' (or blank)' * bool(or_blank)}"
