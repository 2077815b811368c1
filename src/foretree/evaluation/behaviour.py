"""How likely the log was to do what the policy does, and where it never did."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from foretree.evaluation.episodes import Episodes
from foretree.fqi.problem import some_rows
from foretree.trees.grow import Limits, Table, distinct_rows

_FOLDS, _TREES, _ROWS = 4, 12, 100_000
#: An action that the log takes less often than this in such states counts as never taken.
_NEVER = 1e-3
#: In standard deviations of the logged action given the state: a continuous action this near the
#: policy's stands for it (at 1,000 rows; less with more), and one this far is never taken.
_NEAR, _FAR = 0.35, 3.5


class Overlap(NamedTuple):
    ratios: np.ndarray  #: (rows,) the policy's probability of the logged action over the log's
    uncovered: np.ndarray  #: (points,) the chance that the policy does what the log never does
    stated: np.ndarray | None = None  #: the ratios by the log's own propensities, right or wrong
    wider: np.ndarray | None = None  #: for continuous actions, the ratios of a doubled window
    notes: tuple[str, ...] = ()


def discrete_overlap(
    log: Episodes, states: np.ndarray, decisions: np.ndarray, rng: np.random.Generator
) -> Overlap:
    """Propensities are the log's own if it has them and they fit its actions, else estimated."""
    data, rows = log.data, np.arange(len(log.data))
    taken = data.encoded_actions[:, None] == np.arange(decisions.shape[1])
    chances = _chances(log, states, taken, log.allowed, rng)
    uncovered = (1 - (decisions * (chances >= _NEVER)).sum(axis=1)).clip(0)
    wanted, estimated = (table[rows, data.encoded_actions] for table in (decisions, chances))
    if data.propensities is None:
        return Overlap(wanted / estimated, uncovered, notes=("Propensities were estimated.",))
    stated = wanted / data.propensities
    # Any distribution over the logged actions, divided by their true propensities, averages 1.
    check = estimated / data.propensities
    if abs(check.mean() - 1) < max(0.2, 5 * check.std() / np.sqrt(len(rows))) or len(rows) < 100:
        return Overlap(stated, uncovered, stated)
    note = (
        "The log's propensities do not fit how often its actions were taken, so all but the "
        "importance sampling figures use estimated ones."
    )
    return Overlap(wanted / estimated, uncovered, stated, notes=(note,))


def continuous_overlap(
    log: Episodes, states: np.ndarray, decisions: np.ndarray, rng: np.random.Generator
) -> Overlap:
    """A logged action stands for the policy's if it lies in a narrow window around it."""
    actions = log.data.encoded_actions
    count, usual = len(actions), _held_out_means(log, states, actions, rng)
    spread = np.maximum(np.sqrt(np.square(actions - usual[:count]).mean(axis=0)), 1e-6)
    distances = np.sqrt(np.square((actions - decisions[:count]) / spread).mean(axis=1))
    window = _NEAR * min(1, (count / 1000) ** (-1 / (4 + actions.shape[1])))
    near = distances[:, None] <= window * np.array([1, 2])
    ratios = near / _chances(log, states, near, None, rng)[:count].clip(1e-12)
    uncovered = (np.abs(decisions - usual) > _FAR * spread).any(axis=1)
    for logged, wanted in zip(np.sort(actions, axis=0).T, decisions.T, strict=True):
        above = np.searchsorted(logged, wanted)
        beside = logged[np.clip([above - 1, above], 0, count - 1)]
        uncovered |= np.abs(beside - wanted).min(axis=0) > 0.03 * np.ptp(logged) + 1e-6
    return Overlap(ratios[:, 0], uncovered.astype(float), wider=ratios[:, 1])


def _chances(
    log: Episodes,
    states: np.ndarray,
    events: np.ndarray,
    possible: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """At each point, the chance of each of the rows' `events`.

    Held-out trees rank the points, and isotonic regression turns the ranks into frequencies. So
    the chance is 0 just where no point that ranks as low ever had the event.
    """
    scores = _held_out_means(log, states, events, rng)
    if possible is not None:
        scores *= possible
        scores /= scores.sum(axis=1, keepdims=True).clip(1e-12)
    for score, event in zip(scores.T, events.T, strict=True):
        levels, places, counts = np.unique(score[: len(event)], False, True, True)
        shares = isotonic_regression(np.bincount(places, event) / counts, weights=counts).x
        score[:] = np.interp(score, levels, shares)
    return scores


def _held_out_means(
    log: Episodes, states: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """At each point, the mean of the rows' targets in such states, by trees of other episodes."""
    means = np.tile(targets.mean(axis=0), (len(states), 1))
    if len(log) < _FOLDS:
        return means
    folds, size = (rng.permutation(len(log)) % _FOLDS)[log.episode[log.origin]], None
    for fold in range(_FOLDS):
        inside, asked = np.flatnonzero(folds[: len(targets)] != fold), np.flatnonzero(folds == fold)
        inside = inside[some_rows(len(inside), min(_ROWS, 10**7 // targets.shape[1]), rng)]
        first, places = distinct_rows(states[asked])
        table, known = Table(states[inside]), targets[inside].astype(float)

        def guess(size: int, n_trees: int) -> np.ndarray:
            limits = Limits(min_samples_split=size)
            trees = table.grow(known, n_trees=n_trees, rng=rng, limits=limits)[0]  # noqa: B023
            return np.asarray(trees.predict(states[asked[first]])[places, 0])  # noqa: B023

        if size is None:  # the first fold chooses it: from no split at all, down while that helps
            rows, errors = asked[asked < len(targets)], dict[int, float]()
            size = len(inside) + 1
            while size >= 8 and (
                len(errors) < 3 or min(errors, key=errors.__getitem__) < 16 * size
            ):
                errors[size] = np.square(
                    guess(size, _TREES // 2)[: len(rows)] - targets[rows]
                ).mean()
                size //= 3
            size = min(errors, key=errors.__getitem__, default=len(inside) + 1)
        means[asked] = guess(size, _TREES)
    return means
