"""Linear fitted Q evaluation, with its influence function (Duan and Wang, 2020).

A backup is a ridge regression on a `Basis`, and so a product of small matrices. The estimate is a
weighted sum of rewards, and its error is the same weighted sum of the Bellman residuals.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS
from foretree.estimators.basis import Basis
from foretree.estimators.intervals import Sample, unseen_margin
from foretree.estimators.weights import SMOOTH, EvaluationProblem

_STAGES = 12  #: the most steps that each get a regression of their own
_UPDATES = 8  #: of the penalties, each time that they are chosen
_NO_PENALTY, _UNIT_INFORMATION, _EXCLUDED = 1e-8, 1.0, 1e30


class LinearEstimate(NamedTuple):
    sample: Sample
    effective: float  #: how many equally weighted rows would be as precise
    steps: float  #: the expected discounted length of an episode
    uncovered: float  #: the share of the policy's decisions that the log does not cover


class _Influence(NamedTuple):
    terms: np.ndarray  #: (episodes,) their mean is the estimate
    weights: np.ndarray  #: (rows,) over all steps
    residuals: np.ndarray  #: (rows,)
    #: The error of shrinking the finer terms, if they are as large as their penalties imply
    #: (Wahba, 1983).
    shrinkage: float


class _Regression(NamedTuple):
    """A backup takes coefficients c to `inverse @ (moment + cross @ c)`."""

    inverse: np.ndarray
    moment: np.ndarray
    cross: np.ndarray


@dataclass(frozen=True, eq=False)
class LinearQ:
    """Short episodes get a regression for each stage. In long ones, all steps share one."""

    problem: EvaluationProblem
    basis: Basis
    rewards: np.ndarray
    following: np.ndarray  #: (rows, terms) discounted, at the next point; 0 where nothing follows
    stages: np.ndarray  #: each row's regression, counted from the last step; -1 for none
    #: (stages, folds, terms, ...): `basis.logged` times itself, the rewards and `following`.
    products: np.ndarray
    penalties: np.ndarray  #: (stages, terms)

    @classmethod
    def of(cls, problem: EvaluationProblem, decisions: np.ndarray, level: float) -> Self | None:
        """None if there are too many columns, or backups diverge. Rewards are less `level`."""
        log, horizon = problem.log, problem.horizon
        count, states = 1, problem.states
        stages = np.where(log.data.terminated & ~log.ends_early(horizon), -1, 0)
        if horizon == log.step.max() + 1 <= min(_STAGES, np.sqrt(len(log))):
            count, stages = horizon, horizon - 1 - log.step
            # A column that only tells the stage would pass for the constant, and not extrapolate.
            rows, first = states[: len(stages)], np.unique(log.step, return_index=True)[1]
            states = states[:, (rows != rows[first[log.step]]).any(axis=0)]
        if (basis := Basis.of(log.data, states, decisions, len(stages) // count)) is None:
            return None
        rewards, width = log.data.rewards - level, len(basis.groups)
        following = problem.discount * basis.chosen[log.after] * (log.after >= 0)[:, None]
        products = np.zeros((count, FOLDS, width, 2 * width + 1))
        for stage, fold in np.ndindex(count, FOLDS):
            at = (stages == stage) & (problem.folds[log.episode] == fold)
            terms = basis.logged[at]
            products[stage, fold] = terms.T @ np.column_stack([terms, rewards[at], following[at]])
        fit = cls(problem, basis, rewards, following, stages, products, np.ones((count, width)))
        return fit._penalised()

    def of_the_log(self) -> Self:
        """The same for the logged behaviour, whose value is a regression on the state alone."""
        return replace(self, penalties=np.where(self.basis.has_action, _EXCLUDED, self.penalties))

    def held_out(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """From the other folds: its starts' values, and its residuals (steps to go, rows)."""
        log, folds = self.problem.log, self.problem.folds
        backups = self._backups(self._regressions(np.arange(FOLDS) != fold, self.penalties))
        rows = folds[log.episode] == fold
        targets = self.rewards[rows] + backups[:-1] @ self.following[rows].T
        starts = self.basis.chosen[log.starts[folds == fold]] @ backups[-1]
        return starts, targets - backups[1:] @ self.basis.logged[rows].T

    def influence(self, fold: int | None = None) -> _Influence:
        """Linear terms are hardly penalised here, since shrinking them would shrink the gain.

        For a policy that the other folds trained, Q-values come from those, and are corrected on
        `fold`. Without one, residuals are corrected for their leverage instead (HC2).
        """
        log, (logged, chosen, *_) = self.problem.log, self.basis
        weak = self.basis.is_linear & (self.penalties < _EXCLUDED)
        penalties = np.where(weak, self.penalties.clip(max=_UNIT_INFORMATION), self.penalties)
        regressions = self._regressions(np.ones(FOLDS, bool), penalties)
        duals = self._duals(regressions, chosen[log.starts].sum(axis=0))
        backups = self._backups(self._regressions(np.arange(FOLDS) != fold, penalties))
        (weights, errors, residuals), shrinkage = np.zeros((3, len(logged))), 0.0
        for stage, (inverse, *_) in enumerate(regressions):
            steps, at = self._stage(np.arange(len(duals))) == stage, self.stages == stage
            dual, before, after = duals[steps], backups[:-1][steps], backups[1:][steps]
            here, there, rewards = logged[at], self.following[at], self.rewards[at]
            weights[at] = here @ dual.sum(axis=0)
            later = (here @ (dual.T @ before)) * there - (here @ (dual.T @ after)) * here
            errors[at] = weights[at] * rewards + later.sum(axis=1)
            if fold is None:
                errors[at] /= np.sqrt((1 - ((here @ inverse) * here).sum(axis=1)).clip(1e-2))
            residuals[at] = rewards + there @ before[-1] - here @ after[-1]
            imbalance = penalties[stage] @ np.square(dual.sum(axis=0))
            shrinkage += imbalance * np.square(residuals[at]).mean()
        corrections = log.totals(errors)
        terms = chosen[log.starts] @ backups[-1] + corrections - corrections.mean() * (fold is None)
        return _Influence(terms, weights, residuals, np.sqrt(shrinkage) / len(log))

    def _stage(self, steps_after: np.ndarray | int) -> np.ndarray:
        return np.asarray(np.minimum(steps_after, len(self.penalties) - 1))

    def _regressions(self, folds: np.ndarray, penalties: np.ndarray) -> list[_Regression]:
        width = penalties.shape[1]
        return [
            _Regression(np.linalg.inv(x[:, :width] + np.diag(penalty)), x[:, width], x[:, -width:])
            for x, penalty in zip(self.products[:, folds].sum(axis=1), penalties, strict=True)
        ]

    def _backups(self, regressions: list[_Regression]) -> np.ndarray:
        """The coefficients with 0, 1, ... steps to go."""
        backups = np.zeros((self.problem.horizon + 1, len(self.basis.groups)))
        for step in range(self.problem.horizon):
            inverse, moment, cross = regressions[self._stage(step)]
            backups[step + 1] = inverse @ (moment + cross @ backups[step])
        return backups

    def _duals(self, regressions: list[_Regression], occupancy: np.ndarray) -> np.ndarray:
        """With 1, 2, ... steps to go: the coefficients that give each row's weight."""
        duals = np.zeros((self.problem.horizon, len(occupancy)))
        for step in reversed(range(len(duals))):
            inverse, _, cross = regressions[self._stage(step)]
            duals[step] = inverse @ occupancy
            occupancy = duals[step] @ cross
        return duals

    def _penalised(self) -> Self | None:
        """Penalties are chosen for each stage or, if there is one, after 1, 2, 4, ... backups."""
        penalties, width = self.penalties.copy(), len(self.basis.groups)
        coefficients, products = np.zeros(width), self.products.sum(axis=1)
        largest = 10 * self.problem.horizon * np.abs(self.rewards).max()
        for step in range(self.problem.horizon):
            stage = int(self._stage(step))
            gram, moment = products[stage, :, :width], products[stage, :, width]
            moment = moment + products[stage, :, -width:] @ coefficients
            if step == stage or not step & (step + 1):
                targets = (self.rewards + self.following @ coefficients)[self.stages == stage]
                penalties[stage] = _evidence_penalties(gram, moment, targets, self.basis.groups)
                inverse = np.linalg.inv(gram + np.diag(penalties[stage]))
            coefficients = inverse @ moment
            if not np.abs(coefficients).max() <= largest:
                return None
        return replace(self, penalties=penalties)


def linear_estimate(fits: list[LinearQ]) -> LinearEstimate:
    """From one policy's fit; or from that of each fold's policy, which counts on its own fold."""
    problem, log = fits[0].problem, fits[0].problem.log
    parts = [fit.influence(None if len(fits) == 1 else fold) for fold, fit in enumerate(fits)]
    terms, weights, residuals, shrinkage = map(np.array, zip(*parts, strict=True))
    owners = problem.folds % len(fits)
    weights, residuals = (np.choose(owners[log.episode], x) for x in (weights, residuals))
    effective, steps = weights.sum() ** 2 / (weights @ weights), weights.sum() / len(log)
    arrivals = np.bincount(log.starts, minlength=len(log.origin)).astype(float)
    arrivals[log.after[log.after >= 0]] += problem.discount * weights[log.after >= 0]
    uncovered = np.average(problem.uncovered[:, SMOOTH], weights=arrivals.clip(0))
    unseen = unseen_margin(np.abs(residuals).max() * steps, effective)
    sample = Sample(np.choose(owners, terms)[None], unseen, model_error=float(shrinkage.mean()))
    return LinearEstimate(sample, float(effective), float(steps), float(uncovered))


def _evidence_penalties(
    gram: np.ndarray, moment: np.ndarray, targets: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Each group's ridge penalty, by maximising the marginal likelihood (MacKay, 1992)."""
    count, total = len(targets), float(targets @ targets)
    penalties = np.where(groups, np.sqrt(count + 1), _NO_PENALTY)
    for _ in range(_UPDATES if total else 0):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        coefficients, freedom = inverse @ moment, (1 - penalties * np.diag(inverse)).clip(1e-9)
        squares = total - coefficients @ (2 * moment - gram @ coefficients)
        noise = max(squares, 0) / max(count - freedom.sum(), 1)
        signal = np.bincount(groups, coefficients**2) + 1e-18 * total / count
        chosen = (noise * np.bincount(groups, freedom) / signal).clip(1e-3, 1e3 * count)
        penalties = np.where(groups, chosen[groups], _NO_PENALTY)
    return penalties
