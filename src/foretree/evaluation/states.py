"""The state on which evaluation's models condition."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import some_rows
from foretree.estimators.trajectories import Trajectories
from foretree.learners.discrete.problem import log_scales
from foretree.regressors.trees.grow import Limits, Table, distinct_rows

_ROWS = 20_000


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
        rows, outcomes = (
            some_rows(len(log.data), _ROWS, rng),
            [log.data.rewards, log.data.terminated],
        )
        if log.step.any() and _tells_more(log, rows, features, log.step[rows], outcomes, rng):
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

    def past_matters(self, log: Trajectories, rng: np.random.Generator) -> bool:
        """Whether the row before says more of a row's reward than its own state does."""
        data, rows = log.data, np.flatnonzero(log.after[:-1] == np.arange(1, len(log.data)))
        rows = rows[some_rows(len(rows), _ROWS, rng)]
        past = np.column_stack(
            [self.features[rows], data.encoded_actions[rows], data.rewards[rows]]
        )
        return _tells_more(log, rows + 1, self.features, past, [data.rewards], rng)


def _tells_more(
    log: Trajectories,
    rows: np.ndarray,
    features: np.ndarray,
    more: np.ndarray,
    outcomes: list[np.ndarray],
    rng: np.random.Generator,
) -> bool:
    """Whether, beside state and action, `more` explains 2% of an outcome on held-out episodes."""
    held = log.episode[rows] % 2 == 0
    if min(held.sum(), (~held).sum()) < 10:
        return False
    plain = np.column_stack([features[rows], log.data.encoded_actions[rows]])
    tables = [(Table(x[~held]), x[held]) for x in (plain, np.column_stack([plain, more]))]
    for outcome in (each[rows].astype(float) for each in outcomes):
        errors = []
        for table, inputs in tables:
            limits = Limits(min_samples_split=20)
            trees = table.grow(outcome[~held, None], n_trees=8, rng=rng, limits=limits)[0]
            errors.append(np.square(trees.predict(inputs)[:, 0, 0] - outcome[held]))
        gains = errors[0] - errors[1]
        if gains.mean() > max(0.02 * outcome.var(), 3 * gains.std() / np.sqrt(len(gains))):
            return True
    return False
