"""A log as the default learner sees it: distinct states, compact action codes and folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.split import Split
from foretree.data.transitions import Transitions
from foretree.features.scaling import View, log_scales
from foretree.planning.bellman import backup, best_values, value_bounds
from foretree.policy.anticipating import Caution
from foretree.regressors.trees.averaging import Averager, Smoothing, shared_trees
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import distinct_rows, mostly_repeat

ROUNDS = 3  # growths of the trees
_EPISODE_LOSS = 0.01  # what the solver's discount takes off over an episode, if 1 was stated
ROUGH, _FINE = 2e-2, 2e-3  # tolerances, as shares of the spread of values


def schedule(n_trees: int) -> list[tuple[int, float]]:
    """Each round's trees and tolerance. Early rounds only prepare the last, so they are rough."""
    return [(-(-n_trees // 3), ROUGH)] * (ROUNDS - 1) + [(n_trees, _FINE)]


class Round(NamedTuple):
    """The Q-function after growing trees once more and iterating on them to convergence."""

    q_forest: Forest
    smoothing: Smoothing | None  #: None where a model filled in the rows
    caution: Caution
    iterations: int
    converged: bool
    follows_practice: bool = False
    #: Without a model: the targets that chose the smoothing, and their held-out residuals.
    held_out: tuple[np.ndarray, np.ndarray] | None = None


@dataclass(frozen=True, eq=False)
class Problem:
    """Row i goes from `states[here[i]]` to `states[there[i]]`, which is the same if it ends."""

    data: Transitions
    stated_discount: float
    tried: np.ndarray
    view: View
    states: np.ndarray
    here: np.ndarray
    there: np.ndarray
    actions: np.ndarray  #: each row's place among the tried actions
    episodes: np.ndarray  #: numbered from 0
    split: Split
    face_value: bool = False  #: whether rows are taken to have no noise
    #: Whether rows must be ranked, as for a budget, however weak the evidence for their order.
    must_rank: bool = False

    @classmethod
    def of(cls, data: Transitions, discount: float, rng: np.random.Generator) -> Self:
        features, following = data.features()
        view = log_scales(features)
        both = np.concatenate([features, following[~data.terminated]])
        first, places = distinct_rows(both)
        here = places[: len(data)]
        there = here.copy()
        there[~data.terminated] = places[len(data) :]
        episodes = np.unique(data.episodes, return_inverse=True)[1]
        split = Split.of(episodes, rng)
        tried = data.action_counts() > 0
        actions = (np.cumsum(tried) - 1)[data.encoded_actions]
        return cls(
            data, discount, tried, view, view(both[first]), here, there, actions, episodes, split
        )

    @property
    def n_actions(self) -> int:
        return int(self.tried.sum())

    @property
    def folds(self) -> np.ndarray:
        return self.split.folds

    @cached_property
    def repeats(self) -> bool:
        """Whether most rows share their state with another, as in a table."""
        return mostly_repeat(self.here)

    @cached_property
    def doses(self) -> np.ndarray | None:
        """Each declared action's number, if all are numbers, which then may well be in order."""
        space = self.data.action_space
        assert isinstance(space, DiscreteActions)
        return np.array(space.labels, float) if space.are_numbers else None

    @cached_property
    def discount(self) -> float:
        """At 1, going round in circles would tie with reaching the goal, so stay just below it."""
        if self.stated_discount < 1:
            return self.stated_discount
        return 1 - (1e-7 if self.face_value else _EPISODE_LOSS / np.bincount(self.episodes).mean())

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return value_bounds(self.data.rewards, self.discount)

    @cached_property
    def tie_break(self) -> float:
        """A difference in value too small to matter, yet larger than rounding errors."""
        return 1e-12 * float(np.abs(self.data.rewards).max() or 1e-30)

    def averager(
        self,
        targets: np.ndarray,
        baseline: np.ndarray,
        node_size: int,
        n_trees: int,
        rng: np.random.Generator,
        rows: np.ndarray | slice = slice(None),
        asked: np.ndarray | None = None,
    ) -> Averager:
        """`shared_trees` on some rows, to give the Q-values of the states `asked`, or of all."""
        logged = self.states, self.here[rows], self.actions[rows], self.n_actions
        trees = shared_trees(
            *logged, targets[rows], baseline[rows], node_size=node_size, n_trees=n_trees, rng=rng
        )
        weights = None if self.data.weights is None else self.data.weights[rows]
        if asked is None:
            return Averager(trees, *logged, self.states, weights)
        used, places = np.unique(self.here[rows], return_inverse=True)
        return Averager(trees, self.states[used], places, *logged[2:], self.states[asked], weights)

    def targets(self, next_values: np.ndarray) -> np.ndarray:
        """Each row's backup, given the value of its next state."""
        return backup(self.data.rewards, self.data.terminated, next_values, self.discount)

    def next_values(self, q_values: np.ndarray) -> np.ndarray:
        """Each row's best allowed next value, given the Q-values of `states`."""
        if (allowed := self.data.next_allowed) is None:
            return best_values(q_values, None)[self.there].clip(*self.bounds)
        return best_values(q_values[self.there], allowed[:, self.tried]).clip(*self.bounds)
