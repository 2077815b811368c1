"""The look-ahead's time grid: fine at first and coarser later, so a long horizon stays cheap."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def _edges(first: int, stop: int, count: int) -> np.ndarray:
    """The starts of at most `count` stretches that reach `stop`, and grow geometrically."""
    rates = np.linspace(1, 4, 301)[:, None]
    edges = (first * rates ** np.arange(count)).astype(int).cumsum(axis=1)
    edges = edges[min(int(np.searchsorted(edges[:, -1], stop)), len(edges) - 1), :-1]
    return np.append(0, edges[edges < stop])


@dataclass(frozen=True)
class Grid:
    """Actions are constant over blocks (move blocking), and rewards are taken over intervals."""

    horizon: int
    delay: int  #: the shortest dead time, after which the intervals are fine again
    hold: int  #: the length of the first block
    count: int  #: the most blocks
    discount: float

    @cached_property
    def blocks(self) -> np.ndarray:
        """The edges of the blocks. The last one covers the moves that would come too late."""
        return np.append(_edges(self.hold, self.horizon - self.delay, self.count), self.horizon)

    @cached_property
    def intervals(self) -> np.ndarray:
        """The edges of the intervals."""
        return np.union1d(self.blocks, self.delay + self.blocks[:-1])

    @cached_property
    def block_of_step(self) -> np.ndarray:
        return np.searchsorted(self.blocks[1:-1], np.arange(self.horizon), side="right")

    @cached_property
    def interval_of_step(self) -> np.ndarray:
        """For each step, and for the arrival after the last."""
        return np.searchsorted(self.intervals[1:-1], np.arange(self.horizon + 1), side="right")

    @cached_property
    def means(self) -> np.ndarray:
        """(intervals, steps): takes each interval's mean."""
        return _averaging(self.interval_of_step[:-1])

    @cached_property
    def weights(self) -> np.ndarray:
        """(intervals,) the sum of each one's discounts."""
        return np.add.reduceat(
            self.discount ** np.arange(self.horizon, dtype=float), self.intervals[:-1]
        )

    @cached_property
    def pulses(self) -> np.ndarray:
        """(blocks x intervals, steps): from a step response to each block's effect on each mean."""
        steps = [self.means @ np.eye(self.horizon, k=-edge) for edge in self.blocks]
        return np.asarray(-np.diff(steps, axis=0).reshape(-1, self.horizon))

    @cached_property
    def onward(self) -> np.ndarray:
        """(blocks, blocks): from a plan, on the left, to the same plan seen one step later."""
        later = np.append(self.block_of_step[1:], self.block_of_step[-1])
        return np.asarray((_averaging(self.block_of_step) @ np.eye(later[-1] + 1)[later]).T)

    @cached_property
    def moves(self) -> np.ndarray:
        """(blocks, blocks): from a plan less the last action, on the left, to its moves.

        They are weighted so that their squares are discounted.
        """
        count = len(self.blocks) - 1
        return np.asarray(
            (np.eye(count) - np.eye(count, k=1)) * self.discount ** (self.blocks[:-1] / 2)
        )


def _averaging(places: np.ndarray) -> np.ndarray:
    members = places == np.arange(places[-1] + 1)[:, None]
    return np.asarray(members / members.sum(axis=1, keepdims=True))
