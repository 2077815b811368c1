"""The one way to hold rows out: whole episodes, or blocks with gaps where runs are few and long."""

from typing import NamedTuple, Self

import numpy as np

FOLDS = 4
#: The fewest independent parts from which a standard error is taken. With fewer episodes, runs are
#: cut into blocks.
LEAST_BLOCKS = 20


class Split(NamedTuple):
    """Blocked cross-validation (Racine, 2000). A block's rows are held out together."""

    blocks: np.ndarray  #: (rows,) numbered from 0: an episode, or a stretch of one
    folds: np.ndarray  #: (rows,) from 0 to `FOLDS` - 1
    #: (rows,) the fold of the block that has just ended, for a block's first `gap` rows; else -1.
    follows: np.ndarray

    @classmethod
    def of(
        cls, episodes: np.ndarray, rng: np.random.Generator, gap: int = 0, least: int = LEAST_BLOCKS
    ) -> Self:
        """`episodes` names each row's episode; an episode's rows must be in order of time.

        Episodes are cut only if there are under `least`.
        """
        _, ids, lengths = np.unique(episodes, return_inverse=True, return_counts=True)
        parts = np.ones(len(lengths), int)
        if len(lengths) < least:
            parts = np.minimum(np.ceil(lengths * LEAST_BLOCKS / len(ids)).astype(int), lengths)
        part, into = np.divmod(steps_into(ids) * parts[ids], lengths[ids])
        blocks = (np.cumsum(parts) - parts)[ids] + part
        # Each run of `FOLDS` blocks is dealt at random, so every fold spans the whole log.
        deals = np.tile(np.arange(FOLDS), (-(-parts.sum() // FOLDS), 1))
        by_block = rng.permuted(deals, axis=1).ravel()
        follows = np.where((part > 0) & (into // parts[ids] < gap), by_block[blocks - 1], -1)
        return cls(blocks, by_block[blocks], follows)

    def held_out(self, fold: int) -> np.ndarray:
        """The mask of a fold's rows."""
        return np.asarray(self.folds == fold)

    def training(self, fold: int) -> np.ndarray:
        """The mask of rows that may train what the fold will judge: not its own, nor the gaps."""
        return np.asarray((self.folds != fold) & (self.follows != fold))


def steps_into(episodes: np.ndarray) -> np.ndarray:
    """Each row's place among those of its episode, from 0."""
    order, steps = np.argsort(episodes, kind="stable"), np.empty(len(episodes), int)
    steps[order] = np.arange(len(order)) - np.searchsorted(episodes[order], episodes[order])
    return steps


def some_rows(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """All of `count` row numbers or, if that is more than `most`, so many at random; in order."""
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))
