"""Recognising the rows that trained a policy in another log."""

from typing import NamedTuple

import numpy as np

from foretree.data.transitions import Transitions
from foretree.policy.training import RARE, Training, marks, repeating, rough_marks
from foretree.regressors.trees.grow import distinct_rows


class Seen(NamedTuple):
    rows: np.ndarray  #: booleans
    #: If false, about so many rows trained the policy, but they cannot be told from the others.
    is_exact: bool = True


def seen_rows(training: Training, data: Transitions, rng: np.random.Generator) -> Seen:
    """The rows of episodes that trained the policy. `data` is in the policy's schema."""
    seen = _exact(training, data, rng)
    if not seen.is_exact or seen.rows.all() or seen.rows.sum() >= len(training.rows):
        return seen
    rest = ~seen.rows
    copies, excess = _copies(training.rough, rough_marks(data, training.grid)[rest], rng)
    if excess < 0.02 * len(copies) or not excess:
        return seen
    seen.rows[rest] = copies
    return Seen(seen.rows, False)


def copied_rows(data: Transitions) -> np.ndarray:
    """The rows of episodes that repeat an earlier one, as from overlapping exports.

    Equal episodes may be coincidence, unless the others hardly ever begin in the same state.
    """
    _, starts, places = np.unique(data.episodes, return_index=True, return_inverse=True)
    first = np.unique(marks(data, with_rewards=True)[1], return_index=True)[1]
    if len(starts) > len(first) >= max(len(starts) / 5, 20):
        states = distinct_rows(data.schema.features(data.observations[starts[first]]))[0]
        if len(states) > 0.95 * len(first):
            return np.asarray(~np.isin(places, first))
    return np.zeros(len(data), bool)


def _exact(training: Training, data: Transitions, rng: np.random.Generator) -> Seen:
    rows, episodes = marks(data, training.with_rewards)
    places = np.unique(data.episodes, return_inverse=True)[1]
    if (chance := repeating(training.rows)) < RARE:
        # Rows are unique, so even part of an episode is recognised.
        matches, lengths = np.bincount(places, np.isin(rows, training.rows)), np.bincount(places)
        return Seen((matches > 10 * chance * lengths)[places])
    copies, excess = _copies(training.episodes, episodes, rng)
    if copies.any() and repeating(training.episodes) < RARE:
        return Seen(copies[places])
    if excess:  # if one log holds the other, any of the equal episodes may be left out
        return Seen(copies[places], copies.sum() == min(len(episodes), len(training.episodes)))
    copies, excess = _copies(training.rows, rows, rng)
    return Seen(copies & bool(excess), not excess)


def _copies(
    known: np.ndarray, new: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Which of `new` pair off with one of `known`; and how many more than by luck, if clearly more.

    With few states and outcomes, fresh episodes equal old ones all the time. So the count is
    compared with those of random deals of the same hashes into two logs.
    """
    kinds = np.unique(np.append(known, new), return_inverse=True)[1]
    totals, kinds = np.bincount(kinds), kinds[len(known) :]
    counts = np.bincount(kinds, minlength=len(totals))
    order = np.lexsort((rng.random(len(kinds)), kinds))
    rank = np.empty(len(kinds), int)
    rank[order] = np.arange(len(kinds)) - (np.cumsum(counts) - counts)[kinds[order]]
    copies = rank < (totals - counts)[kinds]
    if np.array_equal(known, np.sort(new)):
        return copies, len(new)
    totals = np.append(totals[totals > 1], np.sum(totals == 1))  # those never pair
    deals = (rng.multivariate_hypergeometric(totals, len(new)) for _ in range(20))
    lucky = np.array([np.minimum(deal, totals - deal)[:-1].sum() for deal in deals])
    excess, everything = copies.sum() - lucky.mean(), copies.sum() == min(len(known), len(new))
    is_clear = excess > 5 * lucky.std() + 2 or (everything and copies.sum() > lucky.max() + 3)
    return copies, float(excess * is_clear)
