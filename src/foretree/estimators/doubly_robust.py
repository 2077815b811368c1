"""Cross-fitted doubly robust estimates (Jiang and Li, 2016; Chernozhukov et al., 2018).

Q-values are fitted without each fold, and corrected by their weighted errors on it. They are the
mixture of trees and a linear fit that has the least such errors.
"""

from typing import NamedTuple

import numpy as np

from foretree.estimators.fitted_q import SEPARATING, FittedQ
from foretree.estimators.intervals import Sample, unseen_margin
from foretree.estimators.linear_q import LinearQ
from foretree.estimators.weights import EvaluationProblem, Weighting, weighted_residuals
from foretree.support.workers import map_tasks


class HeldOutQ(NamedTuple):
    """What Q-values that were fitted on other folds say of each episode and row."""

    starts: np.ndarray  #: (episodes,) values
    residuals: np.ndarray  #: (steps to go, rows); the last serve for any more steps
    values: np.ndarray  #: (rows,) by which states count as similar
    linear_residuals: np.ndarray | None  #: (rows,) the linear fit's, if it has any weight
    span: float  #: the range of the rows' targets

    @classmethod
    def of(
        cls,
        trees: FittedQ,
        linear: LinearQ | None,
        problem: EvaluationProblem,
        rng: np.random.Generator,
    ) -> "HeldOutQ":
        log, folds = problem.log, np.unique(problem.folds).tolist()
        seeds = rng.integers(2**63, size=len(folds)).tolist()
        by_trees = map_tasks(_by_trees, (trees, problem.folds), zip(folds, seeds, strict=True))
        held = [np.flatnonzero(problem.folds[log.episode] == fold) for fold in folds]
        by_line = [linear.held_out(fold) for fold in folds] if linear else []
        # Each row is judged with the steps that its own episode had to go.
        to_go = np.where(
            log.step < problem.horizon, problem.horizon - 1 - log.step, problem.horizon
        )
        to_go[log.data.terminated & ~log.ends_early(problem.horizon)] = 0
        own, share = np.zeros((2, len(to_go))), 0.0
        for errors, fits in zip(own, ([x[:2] for x in by_trees], by_line), strict=True):
            for rows, (_, residuals) in zip(held, fits, strict=False):
                errors[rows] = residuals[to_go[rows].clip(max=len(residuals) - 1), range(len(rows))]
        if linear and np.isfinite(scale := (gap := own[0] - own[1]) @ gap) and scale:
            share = float(np.clip(own[0] @ gap / scale, 0, 1))
        steps = problem.horizon if share else max(len(each[1]) for each in by_trees)
        starts, values = np.empty(len(log)), np.empty(len(to_go))
        residuals = np.empty((steps, len(to_go)))
        for i, (fold, rows) in enumerate(zip(folds, held, strict=True)):
            first, errors, values[rows] = by_trees[i]
            errors = errors[np.arange(steps).clip(max=len(errors) - 1)]
            if share:
                first = first + share * (by_line[i][0] - first)
                errors += share * (by_line[i][1] - errors)
            starts[problem.folds == fold], residuals[:, rows] = first, errors
        starts += trees.added(problem.horizon)
        if trees.ending_offset[log.step == problem.horizon - 1].any():
            # Episodes end on a fixed step. Weight that moved to a later one would end too soon.
            values += SEPARATING * (values.std() or 1.0) * log.step
        values += trees.ending_offset
        return cls(starts, residuals, values, own[1] if share else None, np.ptp(trees.targets))


def _by_trees(
    shared: tuple[FittedQ, np.ndarray], item: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A fold's values at its starts, its residuals, and its rows' values half way."""
    (fit, folds), (fold, seed) = shared, item
    held, residuals = folds[fit.log.episode] == fold, list[np.ndarray]()
    for values, errors in fit.backups(np.flatnonzero(~held), np.random.default_rng(seed)):
        if len(residuals) <= fit.horizon // 2:
            midway = values[: len(held)][held]
        residuals.append(errors[held])
    return values[fit.log.starts[folds == fold]], np.array(residuals), midway


class DoublyRobust(NamedTuple):
    """The last axis of each array is `BY_DECISION`, `MARGINAL`."""

    terms: np.ndarray  #: (episodes, 2): their mean is the estimate
    effective: np.ndarray  #: how many equally weighted episodes would be as precise
    uncovered: np.ndarray  #: how often an episode meets a decision that the log does not cover
    q: HeldOutQ

    @classmethod
    def of(
        cls, q: HeldOutQ, problem: EvaluationProblem, weighting: Weighting, rng: np.random.Generator
    ) -> "DoublyRobust":
        corrections, effective, uncovered = weighted_residuals(
            problem, weighting, q.values, q.residuals, rng
        )
        return cls(q.starts[:, None] + corrections, effective, uncovered, q)

    def sample(self, way: int) -> Sample:
        """An uncovered decision may lead to any value that the log has seen."""
        unseen = unseen_margin(np.abs(self.q.residuals[-1]).max(), self.effective[way])
        return Sample(self.terms[None, :, way], unseen, self.uncovered[way] * self.q.span)
