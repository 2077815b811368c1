"""Every method's work on one log and policy. The costly parts are done when first needed."""

from functools import cached_property

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.estimators.doubly_robust import DoublyRobust, doubly_robust
from foretree.estimators.fitted_q import FittedQ
from foretree.estimators.importance import importance_sampling
from foretree.estimators.intervals import Sample
from foretree.estimators.overlap import continuous_overlap, discrete_overlap
from foretree.estimators.weights import BY_DECISION, MARGINAL, EvaluationProblem, Weighting
from foretree.evaluation.refits import LEAST_EPISODES, HeldOutPolicies
from foretree.evaluation.rollouts import Rollouts, roll_out
from foretree.evaluation.simulator import Steps
from foretree.evaluation.states import States

#: The most of a policy's behaviour that a log may leave uncovered.
UNCOVERED = 0.05
#: In a table, an action that was taken only in other states counts as this much uncovered.
_BORROWED = 0.2


class Methods:
    def __init__(
        self, policies: HeldOutPolicies, discount: float, horizon: int, rng: np.random.Generator
    ) -> None:
        self.policies, self.log, self.rng = policies, policies.log, rng
        log, decisions = policies.log, policies.decisions()
        self.discrete = isinstance(log.data.action_space, DiscreteActions)
        self.states = States.of(log, rng)
        features, overlap = (
            self.states.features,
            discrete_overlap if self.discrete else continuous_overlap,
        )
        self.overlap = overlap(log, features, decisions, rng)
        self.fit = FittedQ.of(log, features, decisions, discount, horizon, rng)
        uncovered = pooled = np.maximum(self.overlap.uncovered, self.states.never_left(log))
        if self.discrete and self.fit.cells.is_table:
            pooled = np.maximum(uncovered, _BORROWED * self.states.never_tried(log, decisions))
        self.problem = EvaluationProblem(
            log, features, np.column_stack([uncovered, pooled]), discount, horizon
        )
        tried = self.fit.cells.tried
        #: How often the policy takes an action that the log never took anywhere.
        self.untried = float(1 - decisions[:, tried].sum(axis=1).mean()) if self.discrete else 0.0

    @cached_property
    def robust(self) -> list[DoublyRobust]:
        """Empty if no row does what the policy does. A second result is from smoother weights.

        In a thin table, weight can circle among a few rows; larger leaves prevent that, but blur.
        """
        ratios, cells = self.overlap.ratios, self.fit.cells
        if len(self.log) < 2 or not ratios.any():
            return []
        weightings = [Weighting(ratios)]
        if self.overlap.wider is not None:
            weightings.append(Weighting(self.overlap.wider))
        elif cells.is_table and not cells.is_exact and self.problem.horizon > 1:
            weightings.append(Weighting(ratios, leaf=20))
        return doubly_robust(self.fit.steadied(), self.problem, weightings, self.rng)

    def effective(self, way: int) -> float:
        return float(self.robust[0].effective[way]) if self.robust else 0.0

    def weighted(self, way: int) -> Sample:
        """Where two weightings disagree, the interval spans both."""
        first, second = (self.robust[each].sample(way) for each in (0, -1))
        terms = (first.terms + second.terms) / 2 if self.discrete else first.terms
        return first._replace(terms=terms, bias=first.bias + abs(first.value - second.value) / 2)

    @cached_property
    def rollouts(self) -> Rollouts | None:
        steps = Steps.of(self.log, self.states.timed) if len(self.log) >= LEAST_EPISODES else None
        return None if steps is None else roll_out(self.policies, steps, self.problem, self.rng)

    @cached_property
    def baseline(self) -> Sample:
        """The logged returns. Those that were cut off are completed as a policy's are."""
        log, (*_, discount, horizon) = self.log, self.problem
        if not len(log.cut_short(horizon)):
            return Sample(log.returns(discount, horizon)[None])
        problem = self.problem._replace(uncovered=self.states.never_left(log)[:, None] * np.ones(2))
        as_logged = [Weighting(np.ones(len(log.data)))]
        return doubly_robust(self.fit.of_the_log(), problem, as_logged, self.rng)[0].sample(
            BY_DECISION
        )

    def figures(self) -> tuple[dict[str, float | None], float | None]:
        """Each method's own figure, and the effective sample size of importance sampling."""
        fitted, rewards = self.fit.estimate(self.policies.groups, self.rng)
        figures: dict[str, float | None] = {
            "fitted_q_evaluation": None if self.untried > UNCOVERED else fitted
        }
        effective = None
        if self.discrete:
            ratios = self.overlap.estimated if self.overlap.stated is None else self.overlap.stated
            sampled, effective = importance_sampling(
                self.log, ratios, rewards, self.problem.discount, self.problem.horizon
            )
            figures |= sampled
        for name, way in (("doubly_robust", BY_DECISION), ("marginal_doubly_robust", MARGINAL)):
            figures[name] = self.weighted(way).value if self.robust else None
        if (not self.discrete or "rollouts" in vars(self)) and self.rollouts is not None:
            figures["model_rollouts"] = float(self.rollouts.terms.mean())
        return figures, effective
