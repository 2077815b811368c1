"""Whether something that the state does not hold would bias a model of the log.

To first order, a row's importance weight exceeds its marginal one by the sum of (ratio - 1) over
the episode's earlier rows. If the state is complete, the part of that sum which state and action do
not explain is unrelated to the part of the row's target which they do not explain (the test of Shah
and Peters, 2020). If not, their product estimates the bias, in units of value.
"""

import numpy as np

from foretree.estimators.held_out import held_out_means
from foretree.estimators.overlap import Overlap
from foretree.estimators.weights import EvaluationProblem

_ROWS, _LINEAR = 20_000, 128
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
    spreads = np.where(outcomes.std(axis=0), outcomes.std(axis=0), 1)
    known = np.column_stack([problem.states[rows], log.data.encoded_actions[rows]])
    means = held_out_means(known, outcomes / spreads, log.episode[rows], rng)
    # Trees flatten slopes, which would leave a common trend in all that is left.
    basis = np.column_stack([means, known[:, :_LINEAR]])
    basis = (basis - basis.mean(axis=0)) / np.where(basis.std(axis=0), basis.std(axis=0), 1)
    rest = outcomes - outcomes.mean(axis=0)
    rest -= basis @ np.linalg.lstsq(basis, rest)[0]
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
