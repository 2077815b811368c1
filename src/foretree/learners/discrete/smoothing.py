"""Choosing from held-out rows how much the trees that actions share should smooth."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.data.split import LEAST_BLOCKS
from foretree.learners.discrete.problem import Problem
from foretree.regressors.stack import standard_errors, usable_folds
from foretree.regressors.trees.averaging import NO_EFFECT, NO_POOLING, Smoothing, least_node_size

MOST_SHRINKAGE = 400.0  #: short of `NO_EFFECT`
_SLIGHT_SHRINKAGES = (0.0, 0.1, 0.4, 1.5, 5.0)
_GRID = {
    "shrinkage": (*_SLIGHT_SHRINKAGES, 12.0, 25.0, 50.0, 120.0, MOST_SHRINKAGE),
    "pooling": (NO_POOLING, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 1e4, 1e6),
    "node_size": (2, 5, 10, 20, 40, 80, 160, 400, 1000, 4000),
}
_EVIDENCE = 4.0  # standard errors; many, as the same rows also chose the smoothing
_NOISE = 3.0  # standard errors by which smoothing must win to show that rows are noisy
_JUDGING_STATES, _FOLD_TREES = 30_000, 10  # budgets


class ChosenSmoothing(NamedTuple):
    smoothing: Smoothing
    error: float  #: the root mean square error on held-out rows
    baseline: np.ndarray  #: for each row, its state's mean target, as held out where it was
    shown: bool  #: whether the action has been shown to matter
    residuals: np.ndarray | None = None  #: held out; NaN for rows that were not
    is_noisy: bool = False  #: whether smoothing clearly beat taking the rows at face value

    @classmethod
    def start(cls, smoothing: Smoothing, targets: np.ndarray, shown: bool = True) -> Self:
        return cls(smoothing, 0.0, np.full(len(targets), targets.mean()), shown)


def face_value_stands(problem: Problem, rng: np.random.Generator) -> bool:
    """Whether rows can be taken to have no noise.

    That guess falls if two rows disagree, or if smoothing predicts held-out rows clearly better.
    Those cannot judge a handful of rows, nor a table that lists each action of each state.
    """
    data, states = problem.data, len(np.unique(problem.here))
    _, first, cells = np.unique(problem.here * problem.n_actions + problem.actions, True, True)
    if any((x != x[first][cells]).any() for x in (problem.there, data.rewards, data.terminated)):
        return False
    if len(data) < LEAST_BLOCKS or states < len(first) == states * problem.n_actions:
        return True
    if states == len(data):  # no two rows could have disagreed
        return False
    start = ChosenSmoothing.start(Smoothing(), data.rewards)
    return not choose_smoothing(problem, data.rewards, start, {}, rng).is_noisy


def choose_smoothing(
    problem: Problem,
    targets: np.ndarray,
    earlier: ChosenSmoothing,
    fixed: dict[str, Any],
    rng: np.random.Generator,
) -> ChosenSmoothing:
    """The smoothing that best predicts held-out targets, searched from the `earlier` one.

    Actions are taken to have no effect unless one was shown earlier, or is now.
    """
    least = least_node_size(len(problem.states), len(problem.here), problem.n_actions)
    folds, rows, baseline = [], np.zeros(0, int), earlier.baseline.copy()
    for fold in usable_folds(problem.split):
        if min(len(rows), len(problem.states)) > _JUDGING_STATES:
            break
        inside, held = np.flatnonzero(problem.folds != fold), np.flatnonzero(problem.folds == fold)
        asked, places = np.unique(problem.here[held], return_inverse=True)
        averager = problem.averager(targets, baseline, least, _FOLD_TREES, rng, inside, asked)
        folds.append((averager.predictor(targets[inside]), (places, problem.actions[held])))
        rows = np.append(rows, held)
    if not folds:
        return earlier
    truths = targets[rows]

    @cache
    def predicted(smoothing: Smoothing) -> np.ndarray:
        return np.concatenate([predict(smoothing)[cells] for predict, cells in folds])

    def loss(smoothing: Smoothing) -> float:
        return float(np.square(predicted(smoothing) - truths).mean())

    size, pooling, shrinkage = earlier.smoothing
    start = Smoothing(max(size, least), pooling, min(shrinkage, MOST_SHRINKAGE))._replace(**fixed)
    best = _descended(loss, start, least, fixed)
    # Held-out rows say little about rarely tried actions, so take shrinkage where it is free.
    parameter = 2 / len(rows)  # the share of the loss that one is worth (Akaike, 1974)
    affordable = loss(best) * (1 + parameter)
    for value in () if "shrinkage" in fixed else _SLIGHT_SHRINKAGES:
        if value > best.shrinkage and loss(best._replace(shrinkage=value)) <= affordable:
            best = best._replace(shrinkage=value)
    alike = best._replace(shrinkage=NO_EFFECT)
    plain = _descended(loss, alike, least, {*fixed, "shrinkage"})
    # The evidence: do predicted effects go with what the state alone leaves unexplained?
    effects, noise = predicted(best) - predicted(alike), np.square(truths - predicted(best))
    agreement = effects @ (truths - (predicted(alike) + predicted(plain)) / 2)
    variance = max(effects**2 @ noise, effects @ effects * noise.mean())
    shown = earlier.shown or bool(agreement > _EVIDENCE * np.sqrt(variance))
    if "shrinkage" not in fixed and (not shown or loss(plain) < loss(best) * (1 - 2 * parameter)):
        best = plain
    if len(rows) < len(targets):
        baseline = averager.forest(targets[inside], plain).predict(problem.states)[
            problem.here, 0, 0
        ]
    else:
        baseline[rows] = predicted(plain)
    residuals, gains = np.full(len(targets), np.nan), np.zeros(len(targets))
    residuals[rows] = truths - predicted(best)
    gains[rows] = np.square(truths - predicted(Smoothing())) - residuals[rows] ** 2
    is_noisy = standard_errors(gains, problem.split) > _NOISE
    return ChosenSmoothing(best, float(np.sqrt(loss(best))), baseline, shown, residuals, is_noisy)


def _descended(
    loss: Callable[[Smoothing], float], best: Smoothing, least_size: int, fixed: Collection[str]
) -> Smoothing:
    """Coordinate descent, by one or two places in the grid at a time."""
    grids = _GRID | {"node_size": (least_size, *(x for x in _GRID["node_size"] if x > least_size))}
    while True:
        nearby = [best]
        for name, grid in grids.items():
            at = int(np.searchsorted(grid, getattr(best, name)))
            values = () if name in fixed else grid[max(at - 2, 0) : at] + grid[at + 1 : at + 3]
            nearby += [best._replace(**{name: value}) for value in values]  # type: ignore[arg-type]
        if loss(better := min(nearby, key=loss)) >= loss(best) * (1 - 1e-5):
            return best
        best = better
