"""A log as evaluation sees it: rows chained into episodes, and points where a policy decides."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foretree.data.split import LEAST_BLOCKS
from foretree.data.transitions import Transitions
from foretree.regressors.trees.grow import row_hashes

#: Steps whose discount is below this are past any default horizon.
_NEGLIGIBLE = 1e-4
_LEAST_BLOCK_ROWS = 5


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The points are the rows' observations, and then the next observations that no row continues.

    Row i is point i, and leads to point `after[i]`, which is -1 if it terminates.
    """

    data: Transitions  #: each episode's rows together, in their order
    episode: np.ndarray  #: (rows,) numbered from 0
    step: np.ndarray  #: (rows,) counted from the episode's start
    followed: np.ndarray  #: (rows,) whether no gap lies between the episode's start and the row
    after: np.ndarray
    loose: np.ndarray  #: the rows that lead to the points that are no rows

    @classmethod
    def of(cls, data: Transitions) -> Self:
        ids = np.unique(data.episodes, return_inverse=True)[1]
        if (np.diff(ids) != 0).sum() > ids.max():
            order = np.argsort(ids, kind="stable")
            data, ids = data[order], ids[order]
        rows = np.arange(len(data))
        first = np.append(True, (np.diff(ids) != 0) | (data.terminated | data.truncated)[:-1])
        episode = np.cumsum(first) - 1
        starts = np.flatnonzero(first)[episode]
        gaps = _gaps(data) & ~first
        loose = np.flatnonzero(np.append((first | gaps)[1:], True) & ~data.terminated)
        after = np.where(data.terminated, -1, rows + 1)
        after[loose] = len(data) + np.arange(len(loose))
        followed = np.maximum.accumulate(np.where(gaps, rows, 0)) <= starts
        return cls(data, episode, rows - starts, followed, after, loose)

    def __len__(self) -> int:
        return int(self.episode[-1]) + 1

    @cached_property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(self.step == 0)

    @cached_property
    def origin(self) -> np.ndarray:
        """For each point, the row that holds it."""
        return np.append(np.arange(len(self.data)), self.loose)

    @cached_property
    def observations(self) -> np.ndarray:
        """Each point's stacked observation."""
        return np.concatenate([self.data.observations, self.data.next_observations[self.loose]])

    @cached_property
    def allowed(self) -> np.ndarray | None:
        """Each point's allowed actions."""
        now, later = self.data.allowed, self.data.next_allowed
        if now is None or later is None:
            return now
        return np.concatenate([now, later[self.loose]])

    @property
    def clock(self) -> np.ndarray:
        """Each point's step."""
        return np.append(self.step, self.step[self.loose] + 1)

    @property
    def is_disordered(self) -> bool:
        """Whether many rows fail to continue the one before, as after shuffling."""
        links = len(self.step) - len(self)
        return bool((np.append(self.step[1:], 0)[self.loose] > 0).sum() > links / 4)

    def default_horizon(self, discount: float) -> int:
        """The longest episode, or fewer steps if the discount leaves nothing of later ones.

        A log of unconnected transitions has no episodes to go by, so there the discount decides.
        """
        longest = int(self.step.max()) + 1
        if longest == 1 and len(self.loose):
            return discount_horizon(discount) or 1000
        return min(longest, discount_horizon(discount) or longest)

    def ends_early(self, horizon: int) -> bool:
        """Whether any episode terminates before the horizon."""
        return bool((self.data.terminated & (self.step < horizon - 1)).any())

    def runs_on(self, horizon: int) -> bool:
        """Whether these are a few long runs of a process that does not end, to be cut in blocks."""
        is_long = len(self.data) >= LEAST_BLOCKS * _LEAST_BLOCK_ROWS and horizon > 1
        return len(self) < LEAST_BLOCKS and is_long and not self.ends_early(horizon + 1)

    def within(self, horizon: int) -> np.ndarray:
        """Which rows count toward a return."""
        return np.asarray(self.followed & (self.step < horizon))

    def cut_short(self, horizon: int) -> np.ndarray:
        """The last rows of the episodes that were cut off before the horizon."""
        return np.asarray(self.loose[self.within(horizon - 1)[self.loose]])

    def totals(self, terms: np.ndarray) -> np.ndarray:
        """Each episode's sum of its rows' terms."""
        return np.add.reduceat(terms, self.starts)

    def running(self, terms: np.ndarray) -> np.ndarray:
        """Each row's sum of the terms since its episode's start."""
        sums = np.cumsum(terms)
        return np.asarray(sums - (sums - terms)[self.starts][self.episode])

    def mean_length(self, discount: float, horizon: int) -> float:
        """An episode's steps, discounted, as far as they were logged."""
        return float((self.within(horizon) * discount**self.step).sum() / len(self))

    def returns(self, discount: float, horizon: int) -> np.ndarray:
        """What each episode earned, as far as it was logged."""
        return self.totals(self.within(horizon) * discount**self.step * self.data.rewards)


def discount_horizon(discount: float) -> int | None:
    """The steps after which rewards hardly count; None if they always do."""
    if discount == 1:
        return None
    return max(1, math.ceil(math.log(_NEGLIGIBLE) / math.log(discount))) if discount else 1


def _gaps(data: Transitions) -> np.ndarray:
    """Rows that do not begin where the one before arrived.

    Where no next observation is ever met again, as when they were rounded apart, ids are trusted.
    """
    here, there = (
        row_hashes(data.schema.features(part))
        for part in (data.observations, data.next_observations)
    )
    gaps = np.append(False, here[1:] != there[:-1])
    return gaps if np.isin(there[~data.terminated], here).any() else np.zeros_like(gaps)
