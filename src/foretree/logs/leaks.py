"""Columns that give away the action or the reward."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

#: A likeness over fewer stretches of rows than this may be chance, unless the copy is exact.
MIN_RUNS = 8
_FEW_VALUES = 50
_SAMPLE = 4_000
#: Gives as many of a column's first rows as are asked for.
Cells = Callable[[int], np.ndarray]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What an observation must not hold, for rows in order of episode and time."""

    actions: np.ndarray  #: (rows, columns) numbers; for text labels, codes
    rewards: np.ndarray
    first: np.ndarray  #: true on each episode's first row
    returns: np.ndarray  #: for each true in `first`, with the rows that are no transitions

    def given_away(self, cells: Cells, *, labels: bool = False, reward: bool = True) -> str | None:
        """'action' or 'reward' if a column is a copy of it: rescaled, renamed, split or summed.

        `labels` says that its cells are codes, whose order means nothing.
        """
        tests: list[tuple[str, np.ndarray, Callable[..., bool]]]
        tests = [("action", each, test) for each in self.actions.T for test in (_copies, _marks)]
        if reward:
            kinds = (_copies, _renames) if labels else (_copies, _sums, self._foretells)
            tests += [("reward", self.rewards, test) for test in kinds]
        # Nearly every column fails on the first rows, which spares reading the rest.
        head = cells(_SAMPLE)
        tests = [each for each in tests if each[2](head, each[1][:_SAMPLE], self.first[:_SAMPLE])]
        column = cells(len(self.rewards)) if tests else head
        for name, target, test in tests:
            if self._is_telling(column, target) and test(column, target, self.first):
                return name
        return None

    def _foretells(self, column: np.ndarray, rewards: np.ndarray, first: np.ndarray) -> bool:
        """Whether each episode starts with its own return in `column`."""
        starts = column[first][:-1]  # a sample may end within the last episode
        returns = self.returns[: len(starts)]
        if len(starts) < MIN_RUNS or np.ptp(returns) == 0:
            return False
        return bool(np.allclose(starts, returns, rtol=0, atol=1e-4 * np.ptp(returns)))

    def _is_telling(self, column: np.ndarray, target: np.ndarray) -> bool:
        """Whether both vary enough for a likeness to be more than chance."""
        filled = _filled(column)
        changes = filled[1:] != filled[:-1]
        if not changes.any() or (target == target[0]).all():
            return False
        needed = 3 if np.array_equal(column, target) else MIN_RUNS
        rare = np.count_nonzero(filled != np.quantile(filled, 0.5, method="lower"))
        return bool((changes | self.first[1:]).sum() >= needed and rare >= needed // 2)


def persists(column: np.ndarray, first: np.ndarray) -> bool:
    """Whether a column changes little from step to step, as a plant's state does."""
    inner = ~first[1:]
    return inner.sum() >= MIN_RUNS and _correlation(column[1:][inner], column[:-1][inner]) > 0.9


def _copies(column: np.ndarray, target: np.ndarray, first: np.ndarray) -> bool:
    """Whether `column` is `target` on another scale."""
    if np.array_equal(column, target) or abs(_correlation(column, target)) > 0.9999:
        return True
    order = np.argsort(target)
    moves, steps = np.sign(np.diff(target[order].astype(float))), np.sign(np.diff(column[order]))
    # A slow state may well rise with the reward that is paid for it.
    return bool((steps == moves).all() or (steps == -moves).all()) and not persists(column, first)


def _marks(column: np.ndarray, actions: np.ndarray, first: np.ndarray) -> bool:
    """Whether the action fixes `column` (its name, its price, a flag), or whether it is blank."""
    blank = np.isnan(column)
    partly = blank.any() and not blank.all()
    return _fixes(actions, _filled(column)) or bool(partly and _fixes(actions, blank))


def _renames(column: np.ndarray, rewards: np.ndarray, first: np.ndarray) -> bool:
    """Whether each reward has a label of its own, such as won and lost."""
    return _fixes(rewards, column) and _fixes(column, rewards)


def _fixes(cause: np.ndarray, effect: np.ndarray) -> bool:
    """Whether `cause` has few values, and each always comes with the same `effect`."""
    values, places = np.unique(cause, return_inverse=True)
    if len(values) > min(_FEW_VALUES, len(cause) / 2):
        return False
    table = np.empty(len(values), effect.dtype)
    table[places] = effect
    return bool((table[places] == effect).all())


def _sums(column: np.ndarray, rewards: np.ndarray, first: np.ndarray) -> bool:
    """Whether `column` is the return so far with this row's reward, or the return still to come."""
    inner = ~first[1:]
    steps = np.diff(column)[inner]
    if len(steps) < MIN_RUNS:
        return False
    same = partial(np.allclose, rtol=1e-6, atol=1e-6 * np.abs(rewards).max())
    if same(steps, rewards[1:][inner]) and same(column[first], rewards[first]):
        return True
    ends = np.append(first[1:], False)
    return bool(same(steps, -rewards[:-1][inner]) and same(column[ends], rewards[ends]))


def _filled(column: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(column), np.inf, column)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    known = np.isfinite(a) & np.isfinite(b)
    if known.sum() < MIN_RUNS:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(a[known], b[known])[0, 1]))
