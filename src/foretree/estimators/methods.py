"""Every method's work on one log and policy. The costly parts are done when first needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.split import LEAST_BLOCKS, Split
from foretree.estimators.basis import ordered_amounts
from foretree.estimators.doubly_robust import DoublyRobust, HeldOutQ
from foretree.estimators.fitted_q import FittedQ
from foretree.estimators.held_out import HeldOutPolicies
from foretree.estimators.importance import importance_sampling
from foretree.estimators.intervals import Sample
from foretree.estimators.linear_q import LinearEstimate, LinearQ, linear_estimate
from foretree.estimators.overlap import (
    Positivity,
    action_spread,
    censoring_by_action,
    continuous_overlap,
    discrete_overlap,
)
from foretree.estimators.rollouts import Rollouts, logged_steps, roll_out
from foretree.estimators.states import States
from foretree.estimators.trajectories import Trajectories
from foretree.estimators.weights import BY_DECISION, MARGINAL, SMOOTH, EvaluationProblem, Weighting
from foretree.models.practice import with_neighbours

#: The most of a policy's behaviour that a log may leave uncovered.
UNCOVERED = 0.05
#: In a table, an action that was taken only in other states counts as this much uncovered.
_BORROWED = 0.2


@dataclass(eq=False)
class LoggedProcess:
    """What is learned of a log once, for a policy and its baselines."""

    log: Trajectories
    folds: np.ndarray  #: (episodes,)
    in_blocks: bool
    discount: float
    horizon: int
    rng: np.random.Generator

    @cached_property
    def states(self) -> States:
        return States.of(self.log, self.rng)

    @cached_property
    def split(self) -> Split:
        episode = self.log.episode
        return Split(episode, self.folds[episode], np.full(len(episode), -1))

    @cached_property
    def positivity(self) -> Positivity:
        log, data = self.log, self.log.data
        return Positivity.of(
            *(log, self.states.features, data.encoded_actions, len(data.action_space)),
            *(self.split, self.rng),
            allowed=log.allowed,
            stated=data.propensities,
        )

    @cached_property
    def censoring(self) -> np.ndarray:
        return censoring_by_action(self.log, self.states.features, self.split, self.rng)

    @cached_property
    def action_spread(self) -> np.ndarray:
        return action_spread(self.log, self.states.features, self.split, self.rng)

    @cached_property
    def past_matters(self) -> bool:
        return self.states.past_matters(self.log, self.in_blocks, self.rng)


class Methods:
    def __init__(self, process: LoggedProcess, policies: HeldOutPolicies) -> None:
        self.process, self.policies, self.states = process, policies, process.states
        self.log, self.rng = log, rng = process.log, process.rng
        self.discrete = isinstance(log.data.action_space, DiscreteActions)
        self.decisions = decisions = policies.decisions()
        features, span = self.states.features, (process.discount, process.horizon)
        if self.discrete:
            self.overlap = discrete_overlap(log, process.positivity, decisions, process.censoring)
        else:
            self.overlap = continuous_overlap(
                log, features, process.action_spread, decisions, process.split, rng
            )
        self.fit = FittedQ.of(log, features, decisions, *span, rng)
        self.problem = EvaluationProblem(log, features, self._uncovered(), *span, policies.folds)
        tried = self.fit.cells.tried
        #: How often the policy takes an action that the log never took anywhere.
        self.untried = float(1 - decisions[:, tried].sum(axis=1).mean()) if self.discrete else 0.0

    def _uncovered(self) -> np.ndarray:
        """Shared weights borrow from other states, and a smooth fit from neighbouring amounts."""
        uncovered = np.tile(self.overlap.uncovered, (3, 1))
        if self.discrete and self.fit.cells.looked_up:
            borrowed = _BORROWED * self.states.never_tried(self.log, self.decisions)
            uncovered[MARGINAL] = np.maximum(uncovered[MARGINAL], borrowed)
        if (amounts := ordered_amounts(self.log.data)) is not None:
            covered = with_neighbours(self.process.positivity.covered, amounts)
            uncovered[SMOOTH] = (self.decisions * ~covered).sum(axis=1)
        return np.asarray(np.maximum(uncovered, self.states.never_left(self.log)).T.copy())

    @cached_property
    def linear_q(self) -> LinearQ | None:
        if len(self.log) < LEAST_BLOCKS:
            return None
        return LinearQ.of(self.problem, self.decisions, self.fit.level)

    @cached_property
    def held_out_q(self) -> HeldOutQ:
        return HeldOutQ.of(self.fit.steadied(), self.linear_q, self.problem, self.rng)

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
        elif cells.looked_up and not cells.noiseless and self.problem.horizon > 1:
            weightings.append(Weighting(ratios, leaf=20))
        return [DoublyRobust.of(self.held_out_q, self.problem, x, self.rng) for x in weightings]

    def effective(self, way: int) -> float:
        return float(self.robust[0].effective[way]) if self.robust else 0.0

    def weighted(self, way: int) -> Sample:
        """Where two weightings disagree, the interval spans both."""
        first, second = (self.robust[each].sample(way) for each in (0, -1))
        terms = (first.terms + second.terms) / 2 if self.discrete else first.terms
        return first._replace(terms=terms, bias=first.bias + abs(first.value - second.value) / 2)

    @cached_property
    def linear_fits(self) -> list[LinearQ]:
        """One for each of the policies, as it decides at every point. Empty if any fails."""
        policies, fits = self.policies, [self.linear_q]
        if self.linear_q and len(policies.targets) > 1:
            tables = (policies.only(target).decisions() for target in policies.targets)
            fits = [LinearQ.of(self.problem, each, self.fit.level) for each in tables]
        return [fit for fit in fits if fit] if all(fits) else []

    @cached_property
    def linear(self) -> LinearEstimate:
        return self._estimated(self.linear_fits)

    @cached_property
    def linear_logged(self) -> Sample:
        """The value of logged practice, by the same terms and rows as `linear`."""
        return self._estimated([fit.of_the_log() for fit in self.linear_fits]).sample

    def _estimated(self, fits: list[LinearQ]) -> LinearEstimate:
        found = linear_estimate(fits)
        terms = found.sample.terms + self.fit.added(self.problem.horizon)
        return found._replace(sample=found.sample._replace(terms=terms))

    @cached_property
    def rollouts(self) -> Rollouts | None:
        if len(self.log) < LEAST_BLOCKS or self.fit.cells.looked_up:
            return None
        steps = logged_steps(self.log, self.states.timed)
        return None if steps is None else roll_out(self.policies, steps, self.problem, self.rng)

    @cached_property
    def logged(self) -> Sample:
        """The logged returns. Those that were cut off are completed as a policy's are."""
        log, problem = self.log, self.problem
        if not len(log.cut_short(problem.horizon)):
            return Sample(log.returns(problem.discount, problem.horizon)[None])
        problem = problem._replace(uncovered=self.states.never_left(log)[:, None] * np.ones(3))
        linear = self.linear_q.of_the_log() if self.linear_q else None
        q = HeldOutQ.of(self.fit.of_the_log(), linear, problem, self.rng)
        as_logged = Weighting(np.where(log.step > 0, self.process.censoring, 1.0))
        return DoublyRobust.of(q, problem, as_logged, self.rng).sample(BY_DECISION)

    def figures(self) -> tuple[dict[str, float | None], float | None]:
        """Each method's own figure, and the effective sample size of importance sampling."""
        fitted, rewards = self.fit.estimate(self.policies.groups, self.rng)
        is_tried = self.untried <= UNCOVERED
        figures: dict[str, float | None] = {"fitted_q_evaluation": fitted if is_tried else None}
        is_cheap = len(self.policies.targets) == 1 or "linear" in vars(self)
        if is_tried and is_cheap and self.linear_fits and np.isfinite(self.linear.sample.value):
            figures["linear_fitted_q_evaluation"] = self.linear.sample.value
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
