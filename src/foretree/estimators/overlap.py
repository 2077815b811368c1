"""How likely the log was to do what the policy does, and where it never did."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import Split, some_rows
from foretree.estimators.intervals import RULE_OF_THREE
from foretree.estimators.trajectories import Trajectories
from foretree.models.practice import Practice, Support, dither
from foretree.regressors import stack

#: In standard deviations of the logged action given the state: a continuous action this near the
#: policy's stands for it (at 1,000 rows; less with more).
_NEAR = 0.35
_SUPPORT_ROWS, _TREES = 200_000, 8


class Overlap(NamedTuple):
    """A ratio is the policy's probability of a row's action over the log's."""

    uncovered: np.ndarray  #: (points,) the chance that the policy does what the log never does
    estimated: np.ndarray  #: the ratios by estimated propensities
    stated: np.ndarray | None = None  #: those by the log's own
    is_trusted: bool = False  #: whether the log's own fit how often its actions were taken
    wider: np.ndarray | None = None  #: for continuous actions, the ratios of a doubled window

    @property
    def ratios(self) -> np.ndarray:
        return self.stated if self.stated is not None and self.is_trusted else self.estimated


class Positivity(NamedTuple):
    """Logged practice, for actions or any other classes of rows."""

    propensities: np.ndarray  #: (rows,) estimated on held-out rows
    covered: np.ndarray  #: (points, classes): whether the class occurs in such states
    is_trusted: bool  #: whether the stated propensities fit

    @classmethod
    def of(
        cls,
        log: Trajectories,
        states: np.ndarray,
        classes: np.ndarray,
        n_classes: int,
        split: Split,
        rng: np.random.Generator,
        *,
        allowed: np.ndarray | None = None,
        stated: np.ndarray | None = None,
    ) -> Self:
        """A class is uncovered where similar rows lack it, and the model of practice agrees.

        Both blur a sharp rule. So it is also uncovered in the states that the model ranks below
        every one in which it occurred, if those are too many for luck.
        """
        count = len(classes)
        masks = None if allowed is None else allowed[:count]
        practice = Practice.of(
            states[:count], classes, n_classes, split, rng, allowed=masks, stated=stated
        )
        chances = practice.held_out(states, split.folds[log.origin], allowed)
        own, lowest = chances[np.arange(count), classes], np.full(n_classes, np.inf)
        np.minimum.at(lowest, classes, own)
        below = chances < lowest
        expected = below[:count].mean(axis=0) * np.bincount(classes, minlength=n_classes)
        rows = some_rows(count, _SUPPORT_ROWS, rng)
        support = Support.of(states[rows], classes[rows], n_classes, rng)
        covered = support(states) | (chances >= support.least)
        covered &= ~(below & (expected > RULE_OF_THREE))
        return cls(own.clip(1 / count).astype(float), covered, practice.uses_stated)


def discrete_overlap(
    log: Trajectories, positivity: Positivity, decisions: np.ndarray, censoring: np.ndarray
) -> Overlap:
    """Propensities are the log's own if it has them and they fit its actions, else estimated.

    Estimated ones are of the rows that remain, so they already allow for `censoring`. At an
    episode's start its weight does so too, and that is taken out again.
    """
    data, first = log.data, log.step == 0
    uncovered = (1 - (decisions * positivity.covered).sum(axis=1)).clip(0)
    wanted = decisions[np.arange(len(data)), data.encoded_actions]
    estimated = wanted / positivity.propensities / np.where(first, censoring, 1)
    if data.propensities is None:
        return Overlap(uncovered, estimated)
    stated = wanted / data.propensities * np.where(first, 1, censoring)
    return Overlap(uncovered, estimated, stated, positivity.is_trusted)


def censoring_by_action(
    log: Trajectories, states: np.ndarray, split: Split, rng: np.random.Generator
) -> np.ndarray:
    """The factor by which a row's weight has grown, over that of other rows in such a state.

    It is above 1 for an action after which more drop out. What the state accounts for needs no
    weights: episodes that were cut off are completed from those that went on in such states.
    """
    if (weights := log.data.weights) is None:
        return np.ones(len(log.data))
    growth = weights / np.where(log.step > 0, np.roll(weights, 1), 1)
    known = np.column_stack([states[: len(growth)], log.step > 0])
    usual = stack.fit(known, growth, split=split, rng=rng, n_trees=_TREES).held_out
    return np.asarray(growth / usual.clip(growth.min(), growth.max()))


def action_spread(
    log: Trajectories, states: np.ndarray, split: Split, rng: np.random.Generator
) -> np.ndarray:
    """The standard deviation of each number of a continuous action, given the state."""
    errors = [dither(states[: len(a)], a, split, rng) for a in log.data.encoded_actions.T]
    return np.asarray(np.sqrt(np.square(errors).mean(axis=1)).clip(1e-6))


def continuous_overlap(
    log: Trajectories,
    states: np.ndarray,
    spread: np.ndarray,
    decisions: np.ndarray,
    split: Split,
    rng: np.random.Generator,
) -> Overlap:
    """A logged action stands for the policy's if it lies in a narrow window around it."""
    actions, count = log.data.encoded_actions, len(log.data)
    distances = np.sqrt(np.square((actions - decisions[:count]) / spread).mean(axis=1))
    window = _NEAR * min(1, (count / 1000) ** (-1 / (4 + actions.shape[1])))
    near = distances <= window * np.array([[1], [2]])
    found = [Positivity.of(log, states, each.astype(int), 2, split, rng) for each in near]
    ratios, wider = near / [each.propensities for each in found]
    uncovered = ~found[1].covered[:, 1]
    for logged, wanted in zip(np.sort(actions, axis=0).T, decisions.T, strict=True):
        above = np.searchsorted(logged, wanted)
        beside = logged[np.clip([above - 1, above], 0, count - 1)]
        uncovered |= np.abs(beside - wanted).min(axis=0) > 0.03 * np.ptp(logged) + 1e-6
    return Overlap(uncovered.astype(float), ratios, wider=wider)
