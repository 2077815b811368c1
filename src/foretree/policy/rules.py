"""A few if-then rules, in the user's columns and round numbers: the leaves of a policy tree.

The tree (Athey and Wager, 2021) is searched a few cuts wide, and pruned exactly. The learners' own
trees cut at random, which suits an average of many; a tree to be read needs the best cuts.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from foretree.data.schema import ONE_HOT, Schema
from foretree.policy.explanation import column_fields
from foretree.support.text import roundest

#: Budgets: the cuts of a feature, the options, and the cuts tried at each depth.
_CUTS, _OPTIONS, _WIDTHS = 100, 16, (4, 2)
_LEAF_PRICE = 0.005  # each leaf must bring this share of what the best single option loses
_LISTED = 3  # more categories are named by those that they leave out


class Test(NamedTuple):
    feature: int
    threshold: float
    above: bool  #: whether the feature must be above the threshold, rather than at most that


Rule = tuple[Test, ...]  #: the way to a leaf
_Tree = tuple[float, list[Rule]]  # its loss, and its leaves


def covered(rule: Rule, features: np.ndarray) -> np.ndarray:
    """The mask of the rows that pass all of a rule's tests."""
    passes = [(features[:, j] > np.float64(cut)) == above for j, cut, above in rule]
    return np.asarray(np.all([np.ones(len(features), bool), *passes], axis=0))


class RuleSearch:
    """Finds and words rules for some rows of `schema`'s features.

    Args:
        columns: Those that rules may test, if not all. Ties go to the earlier.
        least: The fewest rows of a leaf.
    """

    def __init__(
        self, features: np.ndarray, schema: Schema, columns: list[int] | None = None, least: int = 1
    ) -> None:
        self._features, self._schema, self._least = features, schema, least
        self._blank = schema.features(np.full((1, *schema.shape), np.nan))
        # A column's later features are bits of rare categories' codes.
        columns = list(range(len(schema.columns))) if columns is None else columns
        self._tested = [int(j) for column in columns for j in self._features_of(column)[:ONE_HOT]]
        self._thresholds = np.full((len(self._tested), _CUTS), np.inf)
        self._bins = np.zeros((len(features), len(self._tested)), np.int32)
        for j, values in enumerate(features[:, self._tested].T):
            edges = np.unique(np.quantile(values, np.linspace(0, 1, _CUTS), method="lower"))
            self._thresholds[j, : len(edges) - 1] = list(map(roundest, edges[:-1], edges[1:]))
            self._bins[:, j] = j * _CUTS + np.searchsorted(self._thresholds[j], values)

    def best(self, values: np.ndarray, leaves: int) -> list[Rule]:
        """Rules of which one covers any row. With one option each, they sum the most `values`."""
        wins = np.bincount(values.argmax(axis=1), minlength=values.shape[1]) * 1.0
        wins[values.sum(axis=0).argmax()] = np.inf
        values = values[:, np.argsort(-wins, kind="stable")[:_OPTIONS]]
        losses = values.max(axis=1, keepdims=True) - values
        price = _LEAF_PRICE * losses.sum(axis=0).min()
        found = self._trees(np.arange(len(losses)), losses, price, leaves if self._tested else 1, 0)
        return found[int(np.argmin([loss + price * n for n, (loss, _) in enumerate(found)]))][1]

    def conditions(self, rule: Rule) -> Iterator[tuple[int, str]]:
        """Each column that a rule tests, and what it must be, as in "is above 70 (or blank)"."""
        schema = self._schema
        for column in dict.fromkeys(schema.feature_columns[[test.feature for test in rule]]):
            own, labels = self._features_of(column), column_fields(schema)[column].categories
            tests = [test for test in rule if test.feature in own]
            words = _range(tests, own[0]) if labels is None else _categories(tests, own[0], labels)
            blank = self._blank[0, own]
            has_blanks = (
                not schema.required[column] and (self._features[:, own] == blank).all(1).any()
            )
            or_blank = bool(has_blanks and covered(tuple(tests), self._blank)[0])
            yield int(column), f"is {words}{' (or blank)' * or_blank}" if words else "is blank"

    def _features_of(self, column: int) -> np.ndarray:
        """A number and its flag for blanks, or the categories' flags."""
        return np.flatnonzero(self._schema.feature_columns == column)

    def _trees(
        self, rows: np.ndarray, losses: np.ndarray, price: float, leaves: int, depth: int
    ) -> list[_Tree]:
        """The best tree on these rows with 1, 2, ... leaves at most."""
        found: list[_Tree] = [(losses[rows].sum(axis=0).min(), [()])]
        if leaves == 1 or found[0][0] <= price:
            return found
        width = _WIDTHS[depth] if depth < len(_WIDTHS) and leaves > 2 else 1
        for cut in self._cuts(rows, losses[rows], leaves > 2)[:width]:
            low = self._bins[rows, cut // _CUTS] <= cut
            test = Test(self._tested[cut // _CUTS], float(self._thresholds.flat[cut]), False)
            below, above = (
                self._trees(r, losses, price, leaves - 1, depth + 1)
                for r in (rows[low], rows[~low])
            )
            found += found[-1:] * (min(len(below) + len(above), leaves) - len(found))
            for i, (first, left) in enumerate(below):
                for k, (second, right) in enumerate(above[: leaves - i - 1]):
                    if first + second < found[i + k + 1][0]:
                        sides = (test, left), (test._replace(above=True), right)
                        rules = [(head, *rule) for head, side in sides for rule in side]
                        found[i + k + 1] = first + second, rules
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
        possible = np.minimum(counts, len(rows) - counts) >= self._least
        direct = np.where(possible, below.min(axis=0) + (total - below).min(axis=0), np.inf)
        centred = below - total * counts / len(rows)
        spread = possible * centred.var(axis=0) / np.maximum(counts * (len(rows) - counts), 1)
        features = np.argsort(-spread.max(axis=1), kind="stable")[: max(_WIDTHS) * goes_on]
        parting = (features * _CUTS + spread[features].argmax(axis=1)).tolist()
        gains = direct.min() < total.min() * (1 - 1e-9)
        cuts = [int(direct.argmin())] * int(gains) + parting
        return [cut for cut in dict.fromkeys(cuts) if possible.flat[cut]]


def _range(tests: list[Test], number: int) -> str:
    """`number` is the column's first feature. Empty if only blanks pass."""
    if any(test.above for test in tests if test.feature != number):
        return ""
    low, high = (
        [cut for j, cut, above in tests if (j, above) == (number, x)] for x in (True, False)
    )
    bounds = [f"above {max(low):.15g}"] if low else []
    bounds += [f"at most {min(high):.15g}"] if high else []
    return " and ".join(bounds) or "not blank"


def _categories(tests: list[Test], first: int, labels: tuple[str, ...]) -> str:
    """`first` is the feature of the first category. Empty if only blanks pass."""
    dropped = [labels[test.feature - first] for test in tests]
    kept = [name for name, test in zip(dropped, tests, strict=True) if test.above]
    kept = kept or [name for name in labels if name not in dropped]
    if len(kept) <= min(len(dropped), _LISTED):
        return " or ".join(kept)
    return ("not " if len(dropped) == 1 else "neither ") + " nor ".join(dropped)
