"""Fitted Q evaluation (Le, Voloshin and Yue, 2019).

It is fitted Q iteration on trees that all actions share, with the policy's action in place of the
best one, and one backup for each step of the horizon.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from foretree.data.actions import DiscreteActions
from foretree.data.split import Split
from foretree.estimators.trajectories import Trajectories
from foretree.planning.bellman import backup
from foretree.regressors.stack import SIGNIFICANT, standard_errors
from foretree.regressors.trees.averaging import NO_EFFECT, Averager, Smoothing, shared_trees
from foretree.regressors.trees.grow import distinct_rows, mostly_repeat

_TREES = 8
#: Unshrunk, an action whose one row led back to its state would do so for ever.
_TABLE, _STEADY = Smoothing(shrinkage=0.3), Smoothing(shrinkage=8.0)
SEPARATING = 10.0  #: in standard deviations: an offset that trees split on before all else
_SETTLED = 1e-6  #: a backup that moves values by less than this share of their size is the last


class Cells(NamedTuple):
    """Row i takes `actions[i]` in `states[here[i]]`, and arrives in `states[there[i]]`."""

    discount: float
    tried: np.ndarray
    states: np.ndarray
    here: np.ndarray
    there: np.ndarray
    actions: np.ndarray  #: each row's place among the tried actions
    looked_up: bool  #: whether states mostly repeat, and held-out rows do not favour pooling them
    noiseless: bool  #: whether, besides, the same state and action always had the same outcome

    @property
    def n_actions(self) -> int:
        return int(self.tried.sum())

    @property
    def pooled(self) -> Smoothing:
        """Nodes with a few rows of each action."""
        return Smoothing(3 * self.n_actions, 0.3)


@dataclass(frozen=True, eq=False)
class FittedQ:
    """All that is needed to fit one policy's Q-values on any of a log's rows."""

    log: Trajectories
    cells: Cells
    horizon: int
    mixing: csr_array  #: from the states' Q-values, flat, to each point's value under the policy
    smoothing: Smoothing
    targets: np.ndarray  #: what the trees are grown to tell apart
    baseline: np.ndarray  #: a guess at each target from its state alone
    #: Taken off every reward where no episode ends early, so that steps to go do not swamp values.
    level: float
    #: There, added to what trees are grown on, so that last steps do not pass for early endings.
    ending_offset: np.ndarray

    @classmethod
    def of(
        cls,
        log: Trajectories,
        states: np.ndarray,
        decisions: np.ndarray,
        discount: float,
        horizon: int,
        rng: np.random.Generator,
    ) -> "FittedQ":
        """A first, rough fit gives the targets. On those, a table must hold its own.

        Leaves are small: noise averages out over the episodes, and the bias of smoothing does not.
        """
        cells, mixing = _cells(log, states, decisions, discount)
        ends_early = log.ends_early(horizon)
        level = 0.0 if ends_early else float(log.data.rewards.mean())
        rewards, offset = log.data.rewards - level, SEPARATING * (log.data.terminated & ~ends_early)

        def fitted(cells: Cells, smoothing: Smoothing) -> "FittedQ":
            guesses = rewards, np.full(len(rewards), rewards.mean()), level, offset * rewards.std()
            rough = cls(log, cells, horizon // 2, mixing, smoothing, *guesses)
            values = np.zeros(mixing.shape[0])
            for values, _ in rough.backups(np.arange(len(rewards)), rng):  # noqa: B007
                pass
            targets, baseline = rough._targets(values), values[: len(rewards)]
            guesses = targets, baseline + (targets - baseline).mean(), level, offset * targets.std()
            return cls(log, cells, horizon, mixing, smoothing, *guesses)

        if cells.noiseless:
            return fitted(cells, Smoothing())
        if cells.looked_up and not (table := fitted(cells, _TABLE))._pooling_wins(rng):
            return table
        return fitted(cells._replace(looked_up=False), cells.pooled)

    def _pooling_wins(self, rng: np.random.Generator) -> bool:
        """Whether it clearly beats a table on held-out rows, as where measurements were rounded."""
        cells, split = self.cells, Split.of(self.log.episode, rng)
        if not (rows := np.flatnonzero(split.training(0))).size:
            return False
        averager, held = self._averager(rows, rng), split.held_out(0)
        fits = (averager.predict(self.targets[rows], x) for x in (cells.pooled, _TABLE, _STEADY))
        pooled, *tables = (np.square(q[cells.here, cells.actions] - self.targets) for q in fits)
        return min(standard_errors((each - pooled) * held, split) for each in tables) > SIGNIFICANT

    def steadied(self) -> Self:
        """For use with a correction, which in a table removes the bias of shrinking in full."""
        return replace(self, smoothing=_STEADY) if self.smoothing == _TABLE else self

    def of_the_log(self) -> Self:
        """The same for the logged behaviour, whose value is the mean over a state's rows."""
        cells, points = self.cells, len(self.log.origin)
        places = np.append(cells.here, cells.there[self.log.loose]) * cells.n_actions
        mixing = csr_array((np.ones(points), places, np.arange(points + 1)), self.mixing.shape)
        return replace(self, mixing=mixing, smoothing=self.smoothing._replace(shrinkage=NO_EFFECT))

    def backups(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """With 1, 2, ... steps to go: each point's value, and each row's target less its Q-value.

        New trees are grown on `rows`. It stops early if further steps would change nothing.
        """
        if not self.horizon:
            return
        cells, averager = self.cells, self._averager(rows, rng)
        logged_cells = cells.here * cells.n_actions + cells.actions
        values = np.zeros(self.mixing.shape[0])
        for _ in range(self.horizon):
            targets = self._targets(values)
            q_values = averager.predict(targets[rows], self.smoothing).ravel()
            earlier, values = values, self.mixing @ q_values
            yield values, targets - q_values[logged_cells]
            if _has_settled(earlier, values):
                return

    def estimate(self, groups: np.ndarray, rng: np.random.Generator) -> tuple[float, np.ndarray]:
        """The value of the starts; and the rewards, with each cut-off episode's remainder added.

        Each of the episodes' `groups` is valued by its own rows alone.
        """
        log, total, rewards = self.log, 0.0, self.log.data.rewards.copy()
        for group in np.unique(groups):
            inside, cut = groups[log.episode] == group, log.cut_short(self.horizon)
            cut = cut[inside[cut]]
            to_go, remainder = self.horizon - 1 - log.step[cut], np.zeros(len(cut))
            for steps, (values, _) in enumerate(self.backups(np.flatnonzero(inside), rng), 1):
                remainder = np.where(to_go >= steps, values[log.after[cut]], remainder)
            remainder += self.added(to_go)
            rewards[cut] += self.cells.discount * remainder
            total += values[log.starts[groups == group]].sum()
        return float(total / len(log) + self.added(self.horizon)), rewards

    def constant_values(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The value of taking each action always, from these rows alone, less `added`.

        One fit serves them all: each row's target goes on with that row's own action.
        """
        log, cells, averager = self.log, self.cells, self._averager(rows, rng)
        q_values = np.zeros((len(cells.states), cells.n_actions))
        rewards, ends = log.data.rewards[rows] - self.level, log.data.terminated[rows]
        for _ in range(self.horizon):
            later = q_values[cells.there[rows], cells.actions[rows]]
            targets = backup(rewards, ends, later, cells.discount)
            earlier, q_values = q_values, averager.predict(targets, self.smoothing)
            if _has_settled(earlier, q_values):
                break
        values = np.full(len(cells.tried), -np.inf)
        values[cells.tried] = q_values[cells.here[np.intersect1d(log.starts, rows)]].mean(axis=0)
        return values

    def added(self, steps: Any) -> Any:
        """What `level` adds to a value from `backups` with so many steps to go."""
        discount = self.cells.discount
        return self.level * (steps if discount == 1 else (1 - discount**steps) / (1 - discount))

    def _averager(self, rows: np.ndarray, rng: np.random.Generator) -> Averager:
        cells, size = self.cells, self.smoothing.node_size
        logged = cells.states, cells.here[rows], cells.actions[rows], cells.n_actions
        grown_on = ((each + self.ending_offset)[rows] for each in (self.targets, self.baseline))
        trees = shared_trees(*logged, *grown_on, node_size=size, n_trees=_TREES, rng=rng)
        return Averager(trees, *logged, cells.states)

    def _targets(self, values: np.ndarray) -> np.ndarray:
        data, discount = self.log.data, self.cells.discount
        return backup(data.rewards - self.level, data.terminated, values[self.log.after], discount)


def _has_settled(earlier: np.ndarray, values: np.ndarray) -> bool:
    return bool(np.abs(values - earlier).max() <= _SETTLED * np.abs(values).max())


def _cells(
    log: Trajectories,
    states: np.ndarray,
    decisions: np.ndarray,
    discount: float,
) -> tuple[Cells, csr_array]:
    """The log as the trees take it. A continuous action becomes part of the state."""
    data, count = log.data, len(log.data)
    if isinstance(data.action_space, DiscreteActions):
        first, points = distinct_rows(states)
        here, states, tried = points[:count], states[first], data.action_counts() > 0
        actions = (np.cumsum(tried) - 1)[data.encoded_actions]
        chances = decisions[:, tried]
        # An action that was never tried has no Q-value. Its share is uncovered, and gets the mean.
        chances += (1 - chances.sum(axis=1, keepdims=True)).round(9) / tried.sum()
    else:
        both = np.block([[states[:count], data.encoded_actions], [states, decisions]])
        first, places = distinct_rows(both)
        here, points, states = places[:count], places[count:], both[first]
        tried, actions, chances = np.ones(1, bool), np.zeros(count, int), np.ones((len(points), 1))
    there = np.where(data.terminated, here, points[log.after])
    _, first, pairs = np.unique(here * tried.sum() + actions, True, True)
    repeat = mostly_repeat(here)
    agree = all((x == x[first][pairs]).all() for x in (there, data.rewards, data.terminated))
    cells = Cells(discount, tried, states, here, there, actions, repeat, repeat and agree)
    at, action = np.nonzero(chances)
    mixing = csr_array(
        (chances[at, action], (at, points[at] * cells.n_actions + action)),
        (len(points), len(states) * cells.n_actions),
    )
    return cells, mixing
