"""Cross-fitted doubly robust estimates (Jiang and Li, 2016; Chernozhukov et al., 2018).

Each refit draws half of the episodes, fits Q-values on them, and corrects those by their weighted
errors on the other half; then the halves change places.
"""

from typing import NamedTuple

import numpy as np

from foretree.estimators.fitted_q import FittedQ
from foretree.estimators.intervals import Sample
from foretree.estimators.weights import EvaluationProblem, Weighted, Weighting, weighted_residuals
from foretree.support.workers import map_tasks


class DoublyRobust(NamedTuple):
    """The last axis of each array is `BY_DECISION`, `MARGINAL`."""

    terms: np.ndarray  #: (refits, episodes, 2): their mean over episodes is the estimate
    effective: np.ndarray
    uncovered: np.ndarray
    fitted: float  #: the estimate before its correction
    surprise: float  #: the largest error of a Q-value on any row
    span: float  #: the range of the rows' targets

    def sample(self, way: int) -> Sample:
        """An outcome that n episodes did not show may yet come 3 times in n (the rule of three).

        An uncovered decision may lead to any value that the log has seen.
        """
        unseen = 3 * self.surprise / self.effective[way]
        return Sample(self.terms[..., way], unseen, self.uncovered[way] * self.span)


def doubly_robust(
    fit: FittedQ, problem: EvaluationProblem, weightings: list[Weighting], rng: np.random.Generator
) -> list[DoublyRobust]:
    """A result for each of `weightings`. In a large log, the draw of the halves matters less."""
    seeds = rng.integers(2**63, size=4 if len(fit.targets) < 20_000 else 2).tolist()
    starts, surprises, weighted = zip(
        *map_tasks(_refit, (fit, problem, weightings), seeds), strict=True
    )
    results = []
    for each in zip(*weighted, strict=True):
        corrections, effective, uncovered = map(np.array, zip(*each, strict=True))
        results.append(
            DoublyRobust(
                np.array(starts)[:, :, None] + corrections,
                effective.mean(axis=0),
                uncovered.mean(axis=0),
                *map(float, (np.mean(starts), np.mean(surprises), np.ptp(fit.targets))),
            )
        )
    return results


def _refit(
    shared: tuple[FittedQ, EvaluationProblem, list[Weighting]], seed: int
) -> tuple[np.ndarray, float, list[Weighted]]:
    fit, problem, weightings = shared
    log, rng = fit.log, np.random.default_rng(seed)
    halves = (rng.permutation(len(log)) % 2)[log.episode]
    residuals, values = np.empty((fit.horizon, len(halves))), np.empty(len(halves))
    starts, settled = np.empty(len(log)), []
    for half in range(2):
        held, firsts = np.flatnonzero(halves == half), halves[log.starts] == half
        for steps, (worth, errors) in enumerate(fit.backups(np.flatnonzero(halves != half), rng)):
            residuals[steps, held] = errors[held]
            if steps <= fit.horizon // 2:
                midway = worth
        values[held], starts[firsts] = midway[held], worth[log.starts[firsts]]
        settled.append((steps, held))
    values += fit.ending_offset
    residuals = residuals[: 1 + max(steps for steps, _ in settled)]
    for steps, held in settled:
        residuals[steps + 1 :, held] = residuals[steps, held]
    weighted = [weighted_residuals(problem, each, values, residuals, rng) for each in weightings]
    return starts + fit.added(fit.horizon), float(np.abs(residuals[-1]).max()), weighted
