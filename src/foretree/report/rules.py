"""A few if-then rules: the leaves of one small tree, in the user's columns and round numbers.

The learners' trees cut at random, which suits an average of many. A tree to be read needs the best
cuts, whole categories and blanks of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from foretree.report.drawing import number, short
from foretree.report.sampled import Column, commonest
from foretree.support.text import roundest

_DEPTH, _CATEGORIES = 4, 24
SMALLEST_LEAF = 5


class Test(NamedTuple):
    """Passed by values up to `value`, or by the category with that code."""

    column: Column
    value: float
    blank_passes: bool

    def passes(self, rows: np.ndarray) -> np.ndarray:
        cells = rows[:, self.column.place].astype(float)
        passed = cells <= self.value if self.column.categories is None else cells == self.value
        return np.asarray(passed | (np.isnan(cells) & self.blank_passes))


class Rule(NamedTuple):
    """Tests, each with the answer that it must give."""

    tests: tuple[tuple[Test, bool], ...]

    def covers(self, rows: np.ndarray) -> np.ndarray:
        covered = np.ones(len(rows), bool)
        for test, answer in self.tests:
            covered &= test.passes(rows) == answer
        return covered

    def conditions(self, rows: np.ndarray) -> list[tuple[str, str]]:
        """Each column's name, and what it must be. Blanks are mentioned if `rows` have any."""
        told = []
        for column in dict.fromkeys(test.column for test, _ in self.tests):
            own = [(test, answer) for test, answer in self.tests if test.column == column]
            blank = np.isnan(rows[:, column.place]).any() and all(
                test.blank_passes == answer for test, answer in own
            )
            words = _range(own) if column.categories is None else _labels(column, own)
            told.append(
                (column.name, f"is {words}{' (or blank)' * bool(blank)}" if words else "is blank")
            )
        return told


@dataclass
class _Node:
    rule: Rule
    loss: float  #: as a leaf
    children: list["_Node"] = field(default_factory=list)

    def pruned(self, price: float) -> tuple[float, list[Rule]]:
        """The cheapest subtree when each leaf costs `price`: its cost and its leaves."""
        below = [child.pruned(price) for child in self.children]
        if below and (cost := sum(each for each, _ in below)) < self.loss + price:
            return cost, [rule for _, rules in below for rule in rules]
        return self.loss + price, [self.rule]


def learn_rules(
    rows: np.ndarray, targets: np.ndarray, columns: list[Column], *, most: int, labels: bool
) -> list[Rule]:
    """At most `most` rules, of which exactly one covers any row, that predict `targets`.

    With `labels`, targets are one-hot, and a rule must pay for itself in rows that it gets right.
    """

    def grown(rule: Rule, at: np.ndarray) -> _Node:
        own = targets[at]
        loss = len(own) - own.sum(axis=0).max() if labels else own.var(axis=0).sum() * len(own)
        node = _Node(rule, float(loss))
        if loss > 0 and len(rule.tests) < _DEPTH and len(at) >= 2 * SMALLEST_LEAF:
            part, centred = rows[at], own - own.mean(axis=0)
            found = [each for column in columns for each in _tests(column, part, centred)]
            if found:
                test = max(found, key=lambda each: each[0])[1]
                passed = test.passes(part)
                node.children = [
                    grown(Rule((*rule.tests, (test, answer))), at[passed == answer])
                    for answer in (True, False)
                ]
        return node

    root = grown(Rule(()), np.arange(len(rows)))
    price = 0.01 * root.loss
    while len(rules := root.pruned(price)[1]) > most:
        price *= 1.2
    return rules


def _tests(column: Column, rows: np.ndarray, centred: np.ndarray) -> Iterator[tuple[float, Test]]:
    """A column's best tests, each with the drop in squared error that it brings."""
    cells = rows[:, column.place].astype(float)
    blank = np.isnan(cells)
    numeric = column.categories is None
    tests = [Test(column, -math.inf, True)] if blank.any() else []
    if numeric:
        tests += _best_cuts(column, cells, centred)
    else:
        tests += [Test(column, code, False) for code in commonest(cells[~blank])[:_CATEGORIES]]
    for test in tests:
        passed = test.passes(rows)
        if gain := _gains(centred[passed].sum(axis=0), passed.sum(), len(rows)):
            yield float(gain), test


def _best_cuts(column: Column, cells: np.ndarray, centred: np.ndarray) -> Iterator[Test]:
    """The best cut with blanks on either side, moved to the roundest number that does as well."""
    blank = np.isnan(cells)
    order = np.argsort(cells)[: len(cells) - blank.sum()]
    values, sums = cells[order], centred[order].cumsum(axis=0)[:-1]
    for blank_passes in (False, True)[: 1 + int(blank.any())]:
        moved = blank & blank_passes
        counts = np.arange(1, len(values)) + moved.sum()
        gains = _gains(sums + centred[moved].sum(axis=0), counts, len(cells))
        gains[values[1:] == values[:-1]] = 0
        if gains.any():
            best = int(gains.argmax())
            near = np.flatnonzero(gains >= 0.98 * gains[best])
            near = near[np.abs(near - best) <= len(cells) / 100]
            yield Test(column, roundest(values[near[0]], values[near[-1] + 1]), blank_passes)


def _gains(sums: np.ndarray, counts: np.ndarray, total: int) -> np.ndarray:
    """From the count and the sum of centred targets on one side; 0 if a side is too small."""
    large = np.minimum(counts, total - counts) >= SMALLEST_LEAF
    return np.asarray(
        large * np.square(sums).sum(axis=-1) / np.maximum(counts * (total - counts), 1)
    )


def _range(tests: list[tuple[Test, bool]]) -> str:
    """Empty if no number passes."""
    high = min((test.value for test, answer in tests if answer), default=math.inf)
    low = max((test.value for test, answer in tests if not answer), default=-math.inf)
    bounds = [f"above {number(low)}"] * (low > -math.inf) + [f"at most {number(high)}"] * (
        high < math.inf
    )
    return "" if high == -math.inf else " and ".join(bounds) or "not blank"


def _labels(column: Column, tests: list[tuple[Test, bool]]) -> str:
    """Empty if no category passes."""
    names = column.categories or ()
    passes = [all((code == t.value) == answer for t, answer in tests) for code in range(len(names))]
    kept, dropped = (
        [short(name) for name, passed in zip(names, passes, strict=True) if passed == side]
        for side in (True, False)
    )
    if not dropped:
        return "not blank"
    if len(kept) <= 3:
        return " or ".join(kept)
    return ("not " if len(dropped) == 1 else "neither ") + " nor ".join(dropped)
