"""Recognising the rows that trained a policy in another log.

An episode trained the policy if the policy's record holds it, and the log has more such matches
than two independent logs would by chance. A log as long as the record is the training log if nine
rows in ten still match when both are rounded coarsely, again beyond chance.

The record holds an episode if it holds most of its rows, or if the episode continues a whole
training episode. Where rows often look alike, only whole episodes are compared. Rounded training
rows among others are noticed, but cannot be picked out.
"""

from typing import NamedTuple

import numpy as np

from foretree.data.split import LEAST_BLOCKS
from foretree.data.transitions import Transitions
from foretree.policy.training import RARE, Training, marks, repeating, rough_marks

_DEALS, _EVIDENCE = 30, 5  # random deals in the permutation test, and its standard deviations
_SURVIVING = 0.9  #: the share of coarse hashes that survive rounding to a hundredth of a deviation


class Seen(NamedTuple):
    rows: np.ndarray  #: booleans: those of the episodes that trained the policy
    #: If false, about so many rows trained it, but they cannot be told from others like them.
    is_exact: bool = True
    shared: int = 0  #: how many of the other rows are in the record too, as after equal starts


def seen_rows(training: Training, data: Transitions, rng: np.random.Generator) -> Seen:
    """`data` is in the policy's schema."""
    rows, episodes = marks(data, training.with_rewards)
    if np.array_equal(np.sort(rows), training.rows):
        return Seen(np.ones(len(data), bool))
    matches = np.isin(rows, training.rows)
    rough = _paired(training.rough, rough_marks(data, training.grid), rng)
    if len(data) == len(training.rows) and rough.mean() >= _SURVIVING:
        return Seen(np.ones(len(data), bool))
    if not matches.any() and rough.sum() >= _SURVIVING * min(len(data), len(training.rows)) / 2:
        return Seen(rough, is_exact=False)
    places = np.unique(data.episodes, return_inverse=True)[1]
    if (chance := repeating(training.rows)) >= RARE:
        return _whole_episodes(training, rows, episodes, places, rng)
    if chance and not _paired(training.rows, rows, rng).any():
        return Seen(np.zeros(len(data), bool))
    if len(episodes) < LEAST_BLOCKS:  # long runs are judged in blocks, so a part can be left out
        return Seen(matches)
    sums = np.zeros(len(episodes), np.uint64)
    np.add.at(sums, places[matches], rows[matches])
    mostly = 2 * np.bincount(places, matches) > np.bincount(places)
    seen = (mostly | np.isin(sums, training.episodes))[places]
    return Seen(seen, shared=int((matches & ~seen).sum()))


def _whole_episodes(
    training: Training,
    rows: np.ndarray,
    episodes: np.ndarray,
    places: np.ndarray,
    rng: np.random.Generator,
) -> Seen:
    """Leaving out look-alikes would select on outcomes, unless one log holds all of the other."""
    if not repeating(training.episodes):
        paired = np.isin(episodes, training.episodes)
    else:
        paired = _paired(training.episodes, episodes, rng)
    if paired.any():
        nested = paired.sum() >= min(len(episodes), len(training.episodes))
        return Seen(paired[places], nested or repeating(training.episodes) < RARE)
    paired = _paired(training.rows, rows, rng)  # the same rows, cut into other episodes
    nested = paired.sum() == min(len(rows), len(training.rows))
    return Seen(paired & nested, not nested)


def _paired(known: np.ndarray, new: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which hashes of `new` pair off with one of `known`; none, unless more do than by chance.

    This is a permutation test: the same hashes are dealt at random into two logs of these sizes.
    """
    kinds = np.unique(np.append(known, new), return_inverse=True)[1]
    totals, kinds = np.bincount(kinds), kinds[len(known) :]
    counts = np.bincount(kinds, minlength=len(totals))
    order = np.lexsort((rng.random(len(kinds)), kinds))
    rank = np.empty(len(kinds), int)
    rank[order] = np.arange(len(kinds)) - (np.cumsum(counts) - counts)[kinds[order]]
    paired = rank < (totals - counts)[kinds]
    totals = np.append(totals[totals > 1], np.sum(totals == 1))  # those never pair
    deals = (rng.multivariate_hypergeometric(totals, len(new)) for _ in range(_DEALS))
    lucky = np.array([np.minimum(deal, totals - deal)[:-1].sum() for deal in deals])
    # Where all pair off, the count can go no higher, so the spread understates the evidence.
    nested = paired.sum() == min(len(known), len(new))
    bar = lucky.max() + 3 if nested else lucky.mean() + _EVIDENCE * lucky.std() + 2
    return np.asarray(paired & (paired.sum() > bar))
