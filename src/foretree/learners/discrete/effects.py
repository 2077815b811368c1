"""One regression of the stacked learner: a level, the actions' effects, and their evidence."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS, Split
from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.problem import Problem
from foretree.models.practice import Practice, Support
from foretree.policy.stacked import Margins, Stage, rarity
from foretree.regressors import stack
from foretree.regressors.stack import SIGNIFICANT, CrossFit, Dataset, Regression, Treatments, blocks

_TIE_BREAK = 1e-6  # effects that have not been shown count this little
_ROUNDING = 1e-10
_DOUBTFUL = 2.0  # standard errors by which rare actions must fall short of their fitted advantages


class StageFit(NamedTuple):
    stage: Stage
    weights: dict[str, float]  #: of the candidates for the effects
    #: In standard errors: that the effects add to practice or, if actions were randomised, to the
    #: best single action.
    evidence: float
    departs: bool  #: whether that is enough
    randomised: bool
    residuals: np.ndarray  #: (rows,) held out
    single: int | None  #: the place among the tried actions of one that is best in every row


@dataclass(frozen=True, eq=False)
class Decisions:
    """The rows that one `Stage` is fitted to, with what does not depend on their targets."""

    dataset: Dataset
    tried: np.ndarray  #: (actions,) booleans
    treatments: Treatments
    level: Regression
    practice: Practice
    support: Support | None
    must_rank: bool

    @classmethod
    def of(cls, problem: Problem, rows: np.ndarray, rng: np.random.Generator) -> Self:
        data, states = problem.data, problem.states[problem.here[rows]]
        tried = np.bincount(data.encoded_actions[rows], minlength=len(problem.tried)) > 0
        taken, count = (np.cumsum(tried) - 1)[data.encoded_actions[rows]], int(tried.sum())
        doses = None if problem.doses is None else problem.doses[tried]
        allowed = None if data.allowed is None else data.allowed[rows][:, tried]
        allowed = None if allowed is None or allowed.all() else allowed
        stated = None if data.propensities is None else data.propensities[rows]
        split = Split._make(part[rows] for part in problem.split)
        practice = Practice.of(
            states, taken, count, split, rng, allowed=allowed, stated=stated, doses=doses
        )
        support = None if practice.randomised else Support.of(states, taken, count, rng, doses)
        dataset = Dataset.of(states, split, None if data.weights is None else data.weights[rows])
        given = Treatments(taken, practice.chances, doses)
        return cls(dataset, tried, given, Regression(dataset), practice, support, problem.must_rank)

    def fit(self, targets: np.ndarray, choices: Choices, rng: np.random.Generator) -> StageFit:
        """The R-learner (Nie and Wager, 2021)."""
        level = self.level.fit(targets, rng, choices.trees)
        rest = targets - level.held_out
        regression = Regression(self.dataset, self.treatments, level.relevance)
        effects = regression.fit(rest, rng, choices.trees)
        needed, randomised = choices.caution * SIGNIFICANT, self.practice.randomised
        if randomised:
            evidence, margins = self._against_constant(rest, effects), Margins()
        else:
            # Margins must outlast rounding, even where the state leaves nothing unexplained.
            noise = max(float(rest.std()), _ROUNDING * (np.abs(targets).max() or 1.0))
            evidence, margins = self._against_practice(rest, effects.held_out, needed, noise)
        # No practice is at stake in a randomised log, so there the one-standard-error rule holds.
        departs = evidence > (choices.caution if randomised else needed) or not needed
        if departs and margins.rare and self.tried.sum() > 2:
            margins = margins._replace(doubt=self._doubt(rest, effects))
        chosen = effects.model if departs or self.must_rank else effects.constant
        residuals, (taken, chances, _) = rest - effects.held_out, self.treatments
        # An action with fewer rows than folds cannot be checked, so its lower bound counts.
        coefficients, counts = chosen.coefficients.copy(), np.bincount(taken)
        coefficients[0] -= (counts < FOLDS) * needed * residuals.std() / np.sqrt(counts)
        chosen = replace(chosen, coefficients=coefficients)
        # The first level was that of practice. This one goes with the effects, whatever is done.
        own, best = np.empty(len(targets)), np.empty(len(targets), int)
        for rows in blocks(*chances.shape):
            values = margins.applied(self.dataset.at(chosen.predict, rows), chances[rows])
            own[rows] = values[np.arange(len(values)), taken[rows]]
            best[rows] = values.argmax(axis=1)
        level = self.level.fit(targets - own, rng, choices.trees)
        stage = Stage(self.tried, level.model, chosen, self.practice.model, self.support, margins)
        single = None if np.ptp(best) else int(best[0])
        return StageFit(stage, effects.weights, evidence, departs, randomised, residuals, single)

    def has_effect_on(self, residuals: np.ndarray, rng: np.random.Generator) -> bool:
        """Whether held-out rows give a sign that the action bears on these residuals."""
        _, _, weights, split = self.dataset
        centred = residuals - np.average(residuals, weights=weights)
        effects = Regression(self.dataset, self.treatments).fit(centred, rng, FOLDS)
        return stack.standard_errors(weights * centred * effects.held_out, split) > 1

    def _against_constant(self, rest: np.ndarray, effects: CrossFit) -> float:
        """The evidence that an action's effect differs between states."""
        _, _, weights, split = self.dataset
        cells = np.unique(self.treatments.taken * FOLDS + split.folds, return_inverse=True)[1]
        gap = effects.held_out - effects.held_out_constant
        gap -= (np.bincount(cells, gap) / np.bincount(cells))[cells]
        if gap.std() <= _TIE_BREAK * rest.std():
            return 0.0
        left = rest - effects.held_out_constant
        return stack.standard_errors(weights * gap * left, split)

    def _against_practice(
        self, rest: np.ndarray, effects: np.ndarray, needed: float, noise: float
    ) -> tuple[float, Margins]:
        """The evidence that held-out `effects` add to the guess that rarer actions are worse.

        If it is enough they count, and that guess explains only what they leave.
        """
        chances, weights = self.treatments.chances, self.dataset.weights
        usual = -np.concatenate(
            [
                self.treatments.contrast(rarity(chances[rows]), rows)
                for rows in blocks(*chances.shape)
            ]
        )

        def slope(y: np.ndarray) -> float:
            return float(weights @ (usual * y) / max(weights @ usual**2, 1.0))

        gap, left = effects, rest
        if slope(rest) > 0:
            gap, left = effects - slope(effects) * usual, rest - slope(rest) * usual
        evidence = stack.evidence(weights * gap * left, self.dataset.split)
        trust = 1.0 if evidence > needed or not needed else _TIE_BREAK
        rare = max(slope(rest - trust * effects), noise / np.sqrt(len(rest))) if needed else 0.0
        return evidence, Margins(trust, float(rare), noise)

    def _doubt(self, rest: np.ndarray, effects: CrossFit) -> float:
        """How much less of the fitted advantages held-out rows bear out for rare actions.

        Those have little say in a fit, yet among many of them one will always look good.
        """
        chances, of_rare = self.treatments.chances, np.zeros(len(rest))
        for fold in stack.usable_folds(split := self.dataset.split):
            model, held = effects.without(fold), np.flatnonzero(split.held_out(fold))
            for rows in (held[part] for part in blocks(len(held), chances.shape[1])):
                values = self.dataset.at(model.predict, rows)
                values -= (values * chances[rows]).sum(axis=1, keepdims=True)
                of_rare[rows] = self.treatments.contrast(values * rarity(chances[rows]), rows)
        root = np.sqrt(self.dataset.weights)
        columns = np.column_stack([effects.held_out, of_rare]) * root[:, None]
        solver = np.linalg.pinv(columns)
        slope, change = solver @ (rest * root)
        error = np.linalg.norm(solver[1] * (rest * root - columns @ [slope, change]))
        return float(min(-change / slope, 1)) if slope > 0 and -change > _DOUBTFUL * error else 0.0
