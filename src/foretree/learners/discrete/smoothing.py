"""Choosing from held-out rows how much the trees that actions share should smooth."""

from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS, LEAST_BLOCKS
from foretree.learners.discrete.problem import Problem
from foretree.regressors.stack import standard_errors, usable_folds
from foretree.regressors.trees.averaging import (
    NO_EFFECT,
    NO_POOLING,
    Averager,
    Smoothing,
    least_node_size,
    shared_trees,
)

MOST_SHRINKAGE = 400.0  #: short of `NO_EFFECT`
_GRID = {
    "shrinkage": (0.0, 0.1, 0.4, 1.5, 5.0, 12.0, 25.0, 50.0, 120.0, MOST_SHRINKAGE),
    "pooling": (NO_POOLING, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 1e4, 1e6),
    "node_size": (2, 5, 10, 20, 40, 80, 160, 400, 1000, 4000),
}
_EVIDENCE = 4.0  # standard errors; many, as the same rows also chose the smoothing
_NOISE = 3.0  # standard errors by which smoothing must win to show that rows are noisy
_JUDGING_STATES = 30_000  # a budget


class ChosenSmoothing(NamedTuple):
    smoothing: Smoothing
    error: float  #: the root mean square error on held-out rows
    baseline: np.ndarray  #: for each row, its state's mean target, as held out where it was
    shown: bool  #: whether the action has been shown to matter
    residuals: np.ndarray | None = None  #: held out; NaN for rows that were not
    is_noisy: bool = False  #: whether smoothing clearly beat taking the rows at face value

    @classmethod
    def first(cls, problem: Problem, fixed: dict[str, float], shown: bool) -> Self:
        """No smoothing but what is `fixed`."""
        rewards = problem.data.rewards
        return cls(Smoothing(**fixed), 0.0, np.full(len(rewards), rewards.mean()), shown)


def face_value_stands(problem: Problem, rng: np.random.Generator) -> bool:
    """Whether rows can be taken to have no noise.

    That guess falls if two rows disagree, or if smoothing predicts held-out rows clearly better.
    Those cannot judge a handful of rows, nor a table that lists each action of each state.
    """
    data, states = problem.data, len(np.unique(problem.here))
    _, first, cells = np.unique(problem.here * problem.n_actions + problem.actions, True, True)
    if any(
        (each != each[first][cells]).any()
        for each in (problem.there, data.rewards, data.terminated)
    ):
        return False
    if len(data) < LEAST_BLOCKS or states < len(first) == states * problem.n_actions:
        return True
    if states == len(data):  # no two rows could have disagreed
        return False
    return not choose_smoothing(
        problem, data.rewards, ChosenSmoothing.first(problem, {}, True), {}, rng
    ).is_noisy


def choose_smoothing(
    problem: Problem,
    targets: np.ndarray,
    earlier: ChosenSmoothing,
    fixed: dict[str, float],
    rng: np.random.Generator,
) -> ChosenSmoothing:
    """The smoothing that best predicts held-out targets, by coordinate descent from `earlier`.

    Actions are taken to have no effect unless one was shown earlier, or is now.
    """
    start, baseline, shown = earlier.smoothing, earlier.baseline, earlier.shown
    least = least_node_size(len(problem.states), len(problem.here), problem.n_actions)
    folds, held, first = [], list[np.ndarray](), None
    weights = np.ones(len(targets)) if problem.data.weights is None else problem.data.weights
    for fold in usable_folds(problem.split):
        if min(sum(map(len, held)), len(problem.states)) > _JUDGING_STATES:
            break
        inside, outside = (
            np.flatnonzero(problem.folds != fold),
            np.flatnonzero(problem.folds == fold),
        )
        trees = shared_trees(
            *(problem.states, problem.here[inside], problem.actions[inside], problem.n_actions),
            *(targets[inside], baseline[inside]),
            node_size=least,
            n_trees=40 // FOLDS,
            rng=rng,
        )
        states, places = np.unique(problem.here[inside], return_inverse=True)
        queries, asked = np.unique(problem.here[outside], return_inverse=True)
        averager = Averager(
            trees,
            problem.states[states],
            places,
            problem.actions[inside],
            problem.n_actions,
            problem.states[queries],
            weights[inside],
        )
        folds.append((averager.predictor(targets[inside]), (asked, problem.actions[outside])))
        first = first or partial(averager.forest, targets[inside])
        held.append(outside)
    if not held:
        return earlier
    rows = np.concatenate(held)

    @cache
    def predicted(smoothing: Smoothing) -> np.ndarray:
        return np.concatenate([predict(smoothing)[cells] for predict, cells in folds])

    @cache
    def loss(smoothing: Smoothing) -> float:
        return float(np.square(predicted(smoothing) - targets[rows]).mean())

    def descend(best: Smoothing, names: list[str]) -> Smoothing:
        while True:
            nearby = [best]
            for name in names:
                grid = [v for v in _GRID[name] if name != "node_size" or v > least]
                grid = [least, *grid] if name == "node_size" else grid
                at = int(np.searchsorted(grid, getattr(best, name)))
                nearby += [
                    best._replace(**{name: grid[i]})
                    for i in (at - 2, at - 1, at + 1, at + 2)
                    if 0 <= i < len(grid)
                ]
            if loss(better := min(nearby, key=loss)) >= loss(best) * (1 - 1e-5):
                return best
            best = better

    free = [name for name in _GRID if name not in fixed]
    start = start._replace(
        node_size=max(start.node_size, least), shrinkage=min(start.shrinkage, MOST_SHRINKAGE)
    )
    best = descend(start._replace(**fixed), free)
    # Held-out rows say little about rarely tried actions, so take shrinkage where it is free.
    affordable = loss(best) * (1 + 2 / len(rows))
    for value in _GRID["shrinkage"][:5] if "shrinkage" in free else ():
        if value > best.shrinkage and loss(best._replace(shrinkage=value)) <= affordable:
            best = best._replace(shrinkage=value)
    plain = descend(
        best._replace(shrinkage=NO_EFFECT), [name for name in free if name != "shrinkage"]
    )
    from_state = predicted(plain)
    # The evidence: do predicted effects go with what the state alone leaves unexplained?
    level = predicted(best._replace(shrinkage=NO_EFFECT))
    fitted = predicted(best)
    effects, noise = fitted - level, np.square(targets[rows] - fitted)
    agreement = (effects * (targets[rows] - (level + from_state) / 2)).sum()
    variance = max((effects**2 * noise).sum(), (effects**2).sum() * noise.mean())
    shown = shown or bool(agreement > _EVIDENCE * np.sqrt(variance))
    if "shrinkage" in free and (not shown or loss(plain) < loss(best) * (1 - 4 / len(rows))):
        best = plain
    baseline = baseline.copy()
    baseline[rows] = from_state
    if len(rows) < len(baseline):
        baseline = first(plain).predict(problem.states)[problem.here, 0, 0]
    residuals, gains = np.full(len(targets), np.nan), np.zeros(len(targets))
    residuals[rows] = targets[rows] - predicted(best)
    gains[rows] = np.square(targets[rows] - predicted(Smoothing())) - residuals[rows] ** 2
    is_noisy = standard_errors(gains, problem.split) > _NOISE
    return ChosenSmoothing(best, float(np.sqrt(loss(best))), baseline, shown, residuals, is_noisy)
