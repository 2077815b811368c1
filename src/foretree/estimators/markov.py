"""Whether something that the state does not hold would bias a model of the log.

To first order, a row's importance weight exceeds its marginal one by the sum of (ratio - 1) over
the episode's earlier rows. If the state is complete, the part of that sum which state and action do
not explain is unrelated to the part of the row's target which they do not explain (the test of Shah
and Peters, 2020). If not, their product estimates the bias, in units of value.
"""

import numpy as np

from foretree.data.split import Split, some_rows
from foretree.estimators.overlap import Overlap
from foretree.estimators.weights import EvaluationProblem
from foretree.regressors import stack

_ROWS, _TREES = 20_000, 16
_LARGEST_RATIO, _EVIDENCE = 20, 3.5


def hidden_bias(
    problem: EvaluationProblem, overlap: Overlap, targets: np.ndarray, rng: np.random.Generator
) -> float:
    """The size of the bias, if there is clear evidence of one; else 0."""
    log = problem.log
    rows = np.flatnonzero(log.within(problem.horizon))
    share = min(1.0, _ROWS / len(rows))
    rows = rows[(rng.random(len(log)) < share)[log.episode[rows]]]
    if len(rows) < 20:
        return 0.0
    outcomes = np.column_stack([targets, *_excesses(problem, overlap)])[rows]
    known = np.column_stack([problem.states[rows], log.data.encoded_actions[rows]])
    split = Split.of(log.episode[rows], rng)
    rest = np.column_stack([x - _held_out(known, x, split, rng) for x in outcomes.T])
    errors = problem.discount ** log.step[rows] * rest[:, 0] / (share * len(log))
    terms = np.array([np.bincount(log.episode[rows], errors * each) for each in rest.T[1:]])
    biases = np.abs(terms.sum(axis=1))
    return float((biases * (biases > _EVIDENCE * np.linalg.norm(terms, axis=1))).max())


def _excesses(problem: EvaluationProblem, overlap: Overlap) -> list[np.ndarray]:
    """Each would be unrelated to a row's target, given a complete state and the action."""
    log, ratios = problem.log, overlap.ratios.clip(max=_LARGEST_RATIO)
    recent = np.ones(len(ratios))
    for lag in (1, 2, 3):  # effects that take several actions together
        recent *= np.where(log.step >= lag, np.roll(ratios, lag), 1)
    excesses = [log.running(ratios - 1) - (ratios - 1), recent.clip(max=5 * _LARGEST_RATIO)]
    if overlap.is_trusted:  # true propensities may reflect a cause that is not logged
        excesses.append(ratios - overlap.estimated.clip(max=_LARGEST_RATIO))
    return excesses


def misfit(problem: EvaluationProblem, residuals: np.ndarray, rng: np.random.Generator) -> float:
    """The root mean square of what can be predicted of held-out residuals; 0 if not clearly any."""
    log = problem.log
    rows = some_rows(len(residuals), _ROWS, rng)
    known = np.column_stack([problem.states[rows], log.data.encoded_actions[rows], log.step[rows]])
    errors, split = residuals[rows] - residuals[rows].mean(), Split.of(log.episode[rows], rng)
    predicted = _held_out(known, errors, split, rng)
    if stack.evidence(predicted * errors, split) <= stack.SIGNIFICANT:
        return 0.0
    return float(predicted @ errors / np.sqrt(len(rows) * (predicted @ predicted)))


def _held_out(x: np.ndarray, y: np.ndarray, split: Split, rng: np.random.Generator) -> np.ndarray:
    return stack.fit(x, y, split=split, rng=rng, n_trees=_TREES).held_out
