"""How likely the log was to do what the policy does, and where it never did."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from foretree.estimators.held_out import held_out_means
from foretree.estimators.trajectories import Trajectories

#: An action that the log takes less often than this in such states counts as never taken.
_NEVER = 1e-3
#: In standard deviations of the logged action given the state: a continuous action this near the
#: policy's stands for it (at 1,000 rows; less with more).
_NEAR = 0.35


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


def discrete_overlap(
    log: Trajectories, states: np.ndarray, decisions: np.ndarray, rng: np.random.Generator
) -> Overlap:
    """Propensities are the log's own if it has them and they fit its actions, else estimated."""
    data, rows = log.data, np.arange(len(log.data))
    taken = data.encoded_actions[:, None] == np.arange(decisions.shape[1])
    chances = _chances(log, states, taken, log.allowed, rng)
    uncovered = (1 - (decisions * (chances >= _NEVER)).sum(axis=1)).clip(0)
    wanted, estimated = (table[rows, data.encoded_actions] for table in (decisions, chances))
    if data.propensities is None:
        return Overlap(uncovered, wanted / estimated)
    # Any distribution over the logged actions, divided by their true propensities, averages 1.
    check = estimated / data.propensities
    fits = len(rows) < 100 or abs(check.mean() - 1) < max(0.2, 5 * check.std() / np.sqrt(len(rows)))
    return Overlap(uncovered, wanted / estimated, wanted / data.propensities, bool(fits))


def continuous_overlap(
    log: Trajectories, states: np.ndarray, decisions: np.ndarray, rng: np.random.Generator
) -> Overlap:
    """A logged action stands for the policy's if it lies in a narrow window around it."""
    actions = log.data.encoded_actions
    count, usual = len(actions), held_out_means(states[: len(actions)], actions, log.episode, rng)
    spread = np.maximum(np.sqrt(np.square(actions - usual).mean(axis=0)), 1e-6)
    distances = np.sqrt(np.square((actions - decisions[:count]) / spread).mean(axis=1))
    window = _NEAR * min(1, (count / 1000) ** (-1 / (4 + actions.shape[1])))
    near = distances[:, None] <= window * np.array([1, 2])
    chances = _chances(log, states, near, None, rng)
    ratios, uncovered = near / chances[:count].clip(1e-12), chances[:, 1] < _NEVER
    for logged, wanted in zip(np.sort(actions, axis=0).T, decisions.T, strict=True):
        above = np.searchsorted(logged, wanted)
        beside = logged[np.clip([above - 1, above], 0, count - 1)]
        uncovered |= np.abs(beside - wanted).min(axis=0) > 0.03 * np.ptp(logged) + 1e-6
    return Overlap(uncovered.astype(float), ratios[:, 0], wider=ratios[:, 1])


def _chances(
    log: Trajectories,
    states: np.ndarray,
    events: np.ndarray,
    possible: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """At each point, the chance of each of the rows' `events`.

    Held-out trees rank the points, and isotonic regression turns the ranks into frequencies. So
    the chance is 0 just where no point that ranks as low ever had the event.
    """
    scores = held_out_means(states, events, log.episode[log.origin], rng)
    if possible is not None:
        scores *= possible
        scores /= scores.sum(axis=1, keepdims=True).clip(1e-12)
    for score, event in zip(scores.T, events.T, strict=True):
        levels, places, counts = np.unique(score[: len(event)], False, True, True)
        shares = isotonic_regression(np.bincount(places, event) / counts, weights=counts).x
        score[:] = np.interp(score, levels, shares)
    return scores
