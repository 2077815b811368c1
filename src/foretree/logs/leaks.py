"""Signs that a column was not known before its row's action, but is that action's result."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

#: With fewer rows, a likeness between two columns may well be chance.
ENOUGH_ROWS = 30
#: So it may, if they change fewer times than this.
MIN_RUNS = 8
_FEW_VALUES = 50
_STRONG = 6  # evidence, on the scale of Kass and Raftery (1995)
_BLOCKS, _BLOCK = 8, 1_000
#: The rows within which an action is expected to show its effect.
_HORIZONS = (1, 4, 16, 64)


def sample_rows(count: int) -> np.ndarray:
    """All rows, or stretches of them from the whole log."""
    if count <= _BLOCKS * _BLOCK:
        return np.arange(count)
    return (np.linspace(0, count - _BLOCK, _BLOCKS, dtype=int)[:, None] + np.arange(_BLOCK)).ravel()


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What was done and earned in some rows, in order of episode and time.

    A column is given as its numbers in these rows, with codes for labels and NaN for blanks.
    """

    actions: np.ndarray  #: (rows, columns) numbers; for labels, codes
    rewards: np.ndarray
    first: np.ndarray  #: true on each episode's first row
    follows: np.ndarray  #: true where the row above came just before
    returns: np.ndarray  #: of each row's episode
    discrete: bool

    @classmethod
    def of(
        cls, rows: np.ndarray, actions: np.ndarray, rewards: np.ndarray, first: np.ndarray
    ) -> Self:
        """For some `rows` of a log, given their `actions` and the whole log's other arrays."""
        starts = np.flatnonzero(first)
        returns = np.add.reduceat(np.nan_to_num(rewards), starts)
        follows = (np.diff(rows, prepend=-2) == 1) & ~first[rows]
        own = returns[starts.searchsorted(rows, "right") - 1]
        numbers = actions.reshape(len(rows), -1).astype(float)
        return cls(numbers, rewards[rows], first[rows], follows, own, actions.dtype.kind == "i")

    def marks_action(self, column: np.ndarray) -> bool:
        """Whether `column` is the action on another scale, or singles out one of the actions."""
        filled = np.nan_to_num(column, nan=np.inf)
        values, places, counts = np.unique(filled, return_inverse=True, return_counts=True)
        for action, kinds in zip(self.actions.T, self._kinds, strict=True):
            if abs(_correlation(column, action)) > 0.9999 and self._is_telling(filled, action):
                return True
            # A time or an amount of something is 0, or blank, for the actions that use none.
            amounts = len(values) > 2 * len(kinds) + MIN_RUNS
            common = np.argsort(-counts)[: 1 if amounts else _FEW_VALUES]
            for kind in kinds:
                own, share = kind.mean(), counts[common] / len(column)
                both = np.bincount(places[kind], minlength=len(values))[common] / len(column)
                spread = own * (1 - own) * share * (1 - share)  # the denominator of phi squared
                close = common[(both - own * share) ** 2 > spread * (0.5 if amounts else 1 - 1e-9)]
                if any(self._is_telling(places == value, kind) for value in close):
                    return True
        return False

    def copies_reward(self, column: np.ndarray, labels: bool) -> bool:
        """Whether `column` is the reward on another scale, or has a label for each reward."""
        order, moves = self._ranking
        steps = np.sign(np.diff(column[order]))
        if labels:
            count = len(np.unique(column))
            same = ((steps == 0) == (moves == 0)).all() and count == moves.sum() + 1
            return bool(same and self._is_telling(column, self.rewards))
        # A slow state may well rise with the reward that is paid for it.
        rises = ((steps == moves).all() or (steps == -moves).all()) and not self.persists(column)
        same = rises or abs(_correlation(column, self.rewards)) > 0.9999
        return bool(same and self._is_telling(np.nan_to_num(column), self.rewards))

    def totals_reward(self, column: np.ndarray) -> bool:
        """Whether `column` is the return so far, with this row's reward; to come; or whole."""
        inner, rewards = self.follows[1:], self.rewards
        if inner.sum() < MIN_RUNS:
            return False

        def same(a: np.ndarray, b: np.ndarray) -> bool:
            return np.allclose(a, b, rtol=1e-6, atol=1e-6 * np.abs(rewards).max())

        steps, starts = np.diff(column)[inner], column[self.first]
        returns = self.returns[self.first]
        so_far = same(steps, rewards[1:][inner]) and same(starts, rewards[self.first])
        many = len(starts) >= MIN_RUNS and np.ptp(returns) > 0
        whole = many and np.allclose(starts, returns, rtol=0, atol=1e-4 * np.ptp(returns))
        to_come = same(steps, -rewards[:-1][inner]) and same(starts, returns)
        return bool(so_far or whole or to_come) and self._is_telling(np.nan_to_num(column), rewards)

    def carries_over(self, column: np.ndarray) -> bool:
        """Whether a column's value in the row before tells anything of it."""
        now = np.flatnonzero(self.follows)
        return _Effect.of(column[now - 1], column[now]).evidence > _STRONG

    def persists(self, column: np.ndarray) -> bool:
        """Whether a column changes little from step to step, as a plant's state does."""
        inner = self.follows[1:]
        return _correlation(column[1:][inner], column[:-1][inner]) > 0.9

    def is_steered(self, column: np.ndarray) -> bool:
        """Whether the action in the row before moves `column`."""
        now = np.flatnonzero(self.follows)
        return _Effect.of(self._design[now - 1], column[now], column[now - 1]).evidence > _STRONG

    def goes_with_action(self, column: np.ndarray, *states: np.ndarray) -> bool:
        """On average, or in a way that depends on `states`."""
        centred = self._design - self._design.mean(axis=0)
        products = [centred * (x - x.mean())[:, None] for x in states]
        return _Effect.of(centred, column).is_significant or (
            bool(states) and _Effect.of(np.hstack(products), column, *states).is_significant
        )

    def is_propensity(self, column: np.ndarray) -> bool:
        """One over the logged action's chance has a mean of exactly the number of actions."""
        inverse, count = 1 / column, len(np.unique(self.actions))
        fits = abs(inverse.mean() - count) < 3 * inverse.std() / len(column) ** 0.5
        return bool(self.discrete and fits and self.goes_with_action(column))

    def fixes_reward(self, column: np.ndarray) -> bool:
        """Whether rows with about the same value of `column` have about the same reward."""
        return bool(np.var(np.diff(self.rewards[np.argsort(column)])) < np.var(self.rewards))

    def answers_action(self, column: np.ndarray, others: list[np.ndarray]) -> bool:
        """Whether `column` seems to be measured after its row's action.

        The action must explain most of what is new in it, move it most times that it moves, and
        move it the same way in the long run. A controller that reacts to the column can look the
        same, but it also heeds earlier readings, and later rows show it pushing back.
        """
        now = np.flatnonzero(self.follows)
        before = np.column_stack([self._design[now - 1], *(x[now - 1] for x in others)])
        tie = _Effect.of(self._design[now], column[now], before)
        if not (tie.is_significant and tie.share > 0.5):
            return False
        push = self._design @ tie.slopes
        answers = np.mean((column[now] != column[now - 1])[push[now] != push[now - 1]])
        edges = np.arange(0, len(column), int(len(column) ** 0.5))
        slow = [
            np.add.reduceat(x - np.nanmean(x), edges)
            for x in (push, np.nan_to_num(column, nan=np.nanmean(column)))
        ]
        is_copy = _correlation(push, column) > 0.9999  # which `marks_action` finds
        if is_copy or answers < 0.5 or _correlation(*slow) < 0.5:
            return False
        if not _Effect.of(column[now - 1], push[now], self._design[now - 1]).is_significant:
            return True
        if tie.share > 0.99:  # a feedback law is exact, where a plant adds noise of its own
            return False
        given = np.column_stack([before, *(x[now] for x in others)])
        runs = np.cumsum(~self.follows)
        for other in others:
            at_once = _Effect.of(push[now], other[now], before)
            totals = np.cumsum(np.nan_to_num(other, nan=np.nanmean(other)))
            for horizon in _HORIZONS:
                ends = np.minimum(now + horizon, len(runs) - 1)
                inside = (runs[ends] == runs[now]) & (ends == now + horizon)
                later = _Effect.of(
                    push[now], np.where(inside, totals[ends] - totals[now], np.nan), given
                )
                lingers = at_once.is_significant and later.slopes @ at_once.slopes > 0
                if later.is_significant and not lingers:
                    return False
        return True

    @cached_property
    def _kinds(self) -> list[np.ndarray]:
        """For each column of the action, (values, rows): where it has each common value."""
        found = []
        for action in self.actions.T:
            values, counts = np.unique(action, return_counts=True)
            order = np.argsort(-counts)[:_FEW_VALUES]
            found.append(values[order][counts[order] >= MIN_RUNS, None] == action)
        return found

    @cached_property
    def _design(self) -> np.ndarray:
        """The action as regressors."""
        return self._kinds[0][1:].T.astype(float) if self.discrete else self.actions

    @cached_property
    def _ranking(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.rewards)
        return order, np.sign(np.diff(self.rewards[order]))

    def _is_telling(self, column: np.ndarray, target: np.ndarray) -> bool:
        """Whether both vary enough for a likeness to be more than chance."""
        if len(column) < ENOUGH_ROWS or (target == target[0]).all():
            return False
        changes = np.count_nonzero((column[1:] != column[:-1]) | self.first[1:])
        rare = np.count_nonzero(column != np.quantile(column, 0.5, method="lower"))
        return bool(changes >= MIN_RUNS and rare >= MIN_RUNS // 2)


@dataclass(frozen=True)
class _Effect:
    """Least squares of an outcome on causes, with other regressors partialled out."""

    slopes: np.ndarray
    share: float  #: of the variance that the others leave
    evidence: float  #: the gain in the Bayesian information criterion (Schwarz, 1978)

    @property
    def is_significant(self) -> bool:
        return self.evidence > 0

    @classmethod
    def of(cls, causes: np.ndarray, outcome: np.ndarray, *given: np.ndarray) -> Self:
        width = np.column_stack([causes]).shape[1]
        table = np.column_stack([causes, outcome, *given]).astype(float)
        table = table[np.isfinite(table).all(axis=1)]
        if len(table) < max(ENOUGH_ROWS, 2 * table.shape[1]) or not width:
            return cls(np.zeros(width), 0.0, 0.0)
        both, others = np.split(table - table.mean(axis=0), [width + 1], axis=1)
        left = both - others @ np.linalg.lstsq(others, both)[0]
        left *= left.var(axis=0) > 1e-12 * both.var(axis=0)  # what remains of a copy is rounding
        slopes = np.linalg.lstsq(left[:, :-1], left[:, -1])[0]
        share = np.var(left[:, :-1] @ slopes) / (left[:, -1].var() or 1)
        gain = -len(table) * np.log(max(1 - share, 1e-300)) - width * np.log(len(table))
        return cls(slopes, share, float(gain))


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    known = np.isfinite(a) & np.isfinite(b)
    if known.sum() < MIN_RUNS:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(a[known], b[known])[0, 1]))
