"""The state on which evaluation's models condition."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import LEAST_BLOCKS, Split, some_rows
from foretree.estimators.trajectories import Trajectories
from foretree.features.scaling import log_scales
from foretree.regressors import stack
from foretree.regressors.trees.grow import distinct_rows

_ROWS, _TREES = 20_000, 8
_SHARE, _EVIDENCE = 0.02, 3


class States(NamedTuple):
    """Each point's features. Where `timed`, the last is its step.

    That is needed if, say, every batch ends after ten steps and no column counts them.
    """

    features: np.ndarray
    timed: bool

    @classmethod
    def of(cls, log: Trajectories, rng: np.random.Generator) -> Self:
        features = log.data.schema.features(log.observations)
        features = log_scales(features)(features)
        rows = some_rows(len(log.data), _ROWS, rng)
        steps, outcomes = log.step[rows], [log.data.rewards, log.data.terminated]
        if steps.any() and _tells_more(log, rows, features, (0 * steps, steps), outcomes, rng):
            return cls(np.column_stack([features, log.clock.astype(np.float32)]), True)
        return cls(features, False)

    def never_left(self, log: Trajectories) -> np.ndarray:
        """The points that lie outside the range of those from which the log went on."""
        known, loose = np.split(self.features, [len(log.data)])
        outside = ((loose < known.min(axis=0)) | (loose > known.max(axis=0))).any(axis=1)
        return np.append(np.zeros(len(known), bool), outside)

    def never_tried(self, log: Trajectories, decisions: np.ndarray) -> np.ndarray:
        """For a table: each point's chance of an action that no row took in that very state."""
        places = distinct_rows(self.features[:, : self.features.shape[1] - self.timed])[1]
        tried = np.zeros((places.max() + 1, decisions.shape[1]), bool)
        tried[places[: len(log.data)], log.data.encoded_actions] = True
        return np.asarray((decisions * ~tried[places]).sum(axis=1))

    def past_matters(self, log: Trajectories, strict: bool, rng: np.random.Generator) -> bool:
        """Whether the row before says more of a row's reward than its own state does.

        Steady differences between people or machines do no such harm. They show as well in any
        earlier row of the episode, so one of those is the yardstick.
        """
        data, rows = log.data, np.flatnonzero(log.after[:-1] == np.arange(1, len(log.data)))
        rows = rows[some_rows(len(rows), _ROWS, rng)]
        earlier = rows - rng.integers(log.step[rows] + 1)
        plain, more = (
            np.column_stack([self.features[at], data.encoded_actions[at], data.rewards[at]])
            for at in (earlier, rows)
        )
        return _tells_more(log, rows + 1, self.features, (plain, more), [data.rewards], rng, strict)


def _tells_more(
    log: Trajectories,
    rows: np.ndarray,
    features: np.ndarray,
    extras: tuple[np.ndarray, np.ndarray],
    outcomes: list[np.ndarray],
    rng: np.random.Generator,
    strict: bool = False,
) -> bool:
    """Whether, beside state and action, the second of `extras` predicts an outcome better.

    On held-out episodes it must clearly explain 2% more: of the outcome's variance or, if `strict`,
    of what was left. Strictness takes a system with no noise for one with a hidden state.
    """
    if len(rows) < LEAST_BLOCKS:
        return False
    split = Split.of(log.episode[rows], rng)
    plain = np.column_stack([features[rows], log.data.encoded_actions[rows]])
    for outcome in (each[rows].astype(float) for each in outcomes if np.ptp(1.0 * each[rows])):
        inputs = (np.column_stack([plain, each]) for each in extras)
        fits = (stack.fit(x, outcome, split=split, rng=rng, n_trees=_TREES) for x in inputs)
        before, after = (np.square(fit.held_out - outcome) for fit in fits)
        is_large = (before - after).mean() > _SHARE * (before.mean() if strict else outcome.var())
        if is_large and stack.standard_errors(before - after, split) > _EVIDENCE:
            return True
    return False
