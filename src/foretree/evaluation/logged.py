"""From a log to one headline: run the methods, and take the one that assumes the least."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.evaluation import importance
from foretree.evaluation.behaviour import continuous_overlap, discrete_overlap
from foretree.evaluation.estimate import CannotTell, Estimate
from foretree.evaluation.fitted_q import FittedQ
from foretree.evaluation.intervals import Sample
from foretree.evaluation.robust import Robust, doubly_robust
from foretree.evaluation.rollouts import Rollouts, roll_out
from foretree.evaluation.seen import LEAST_EPISODES, Judging, too_few
from foretree.evaluation.simulator import Steps
from foretree.evaluation.states import States
from foretree.evaluation.weights import BY_DECISION, MARGINAL, Course, Weighting

#: In effective episodes: the fewest for an interval, and so many that no model need be trusted.
_FEW, _PLENTY = 20, 200
_UNCOVERED = 0.05
#: Models pull a policy's value toward the log's, so these shares of the gain are allowed for bias.
_ROLLOUT_BIAS, _MARGINAL_BIAS = 0.08, 0.15


class _Headline(NamedTuple):
    method: str
    sample: Sample
    reason: str


def from_log(judging: Judging, discount: float, horizon: int, rng: np.random.Generator) -> Estimate:
    """Every method's figure, and the headline or the reason why there is none."""
    study = _Study(judging, discount, horizon, rng)
    try:
        headline, reason = study.headline(), ""
    except CannotTell as error:
        headline, reason = None, str(error)
    methods, effective = study.figures()
    estimate = Estimate(
        reliable=False,
        reason=reason,
        discount=discount,
        horizon=horizon,
        episodes=len(judging.log),
        methods=methods,
        effective_sample_size=effective,
        notes=(*judging.notes, *study.notes()),
    )
    if headline is None:
        return estimate
    sample = headline.sample._replace(inflation=judging.inflation)
    value, gain = sample.interval(), sample.minus(study.baseline).interval()
    return replace(
        estimate,
        reliable=True,
        reason=headline.reason,
        method=headline.method,
        logged=study.baseline.value,
        **value._asdict(),
        gain=gain.value,
        gain_low=gain.low,
        gain_high=gain.high,
    )


class _Study:
    """The costly parts are computed when first needed."""

    def __init__(
        self, judging: Judging, discount: float, horizon: int, rng: np.random.Generator
    ) -> None:
        self.judging, self.log, self.rng = judging, judging.log, rng
        log, decisions = judging.log, judging.decisions()
        self.discrete = isinstance(log.data.action_space, DiscreteActions)
        self.states = States.of(log, rng)
        features = self.states.features
        self.overlap = (discrete_overlap if self.discrete else continuous_overlap)(
            log, features, decisions, rng
        )
        uncovered = np.maximum(self.overlap.uncovered, self.states.never_left(log))
        self.course = Course(log, features, uncovered, discount, horizon)
        self.fit = FittedQ.of(log, features, decisions, discount, horizon, rng)
        tried = self.fit.problem.tried
        self.untried = float(1 - decisions[:, tried].sum(axis=1).mean()) if self.discrete else 0.0
        self.rollouts: Rollouts | None = None

    @cached_property
    def robust(self) -> list[Robust]:
        """Empty if no row does what the policy does. A second result is from smoother weights.

        In a thin table, weight can circle among a few rows; larger leaves prevent that, but blur.
        """
        ratios, problem = self.overlap.ratios, self.fit.problem
        if len(self.log) < 2 or not ratios.any():
            return []
        weightings = [Weighting(ratios)]
        if self.overlap.wider is not None:
            weightings.append(Weighting(self.overlap.wider))
        elif problem.is_table and not problem.is_exact and self.course.horizon > 1:
            weightings.append(Weighting(ratios, leaf=20))
        return doubly_robust(self.fit.steadied(), self.course, weightings, self.rng)

    def weighted_sample(self, way: int) -> Sample:
        """Where two weightings disagree, the interval spans both."""
        first, second = (self.robust[each].sample(way) for each in (0, -1))
        terms = (first.terms + second.terms) / 2 if self.discrete else first.terms
        return first._replace(terms=terms, bias=first.bias + abs(first.value - second.value) / 2)

    @cached_property
    def baseline(self) -> Sample:
        """The logged returns. Those that were cut off are completed as a policy's are."""
        log, (*_, discount, horizon) = self.log, self.course
        if not len(log.cut_short(horizon)):
            return Sample(log.returns(discount, horizon)[None])
        course = self.course._replace(uncovered=self.states.never_left(log).astype(float))
        (robust,) = doubly_robust(
            self.fit.of_the_log(), course, [Weighting(np.ones(len(log.data)))], self.rng
        )
        return robust.sample(BY_DECISION)

    def headline(self) -> _Headline:
        if self.untried > _UNCOVERED:
            raise CannotTell(
                f"In {self.untried:.0%} of the logged states the policy takes an action that the "
                "log never tried."
            )
        if len(self.log) < LEAST_EPISODES:
            raise CannotTell(too_few(len(self.log)))
        by_decision, marginal = self.robust[0].effective if self.robust else (0, 0)
        if by_decision >= max(_FEW, min(_PLENTY, marginal / 2)):
            return self._weighted(BY_DECISION)
        if self.states.past_matters(self.log, self.fit.targets, self.rng):
            if by_decision >= 2 * _FEW:
                return self._weighted(BY_DECISION)
            raise CannotTell(
                "Too few episodes follow the policy throughout, and parts of episodes cannot be "
                "pieced together, since earlier rows tell more than the observation does. Add "
                "columns, read the log with history, or take a shorter horizon."
            )
        if self._roll_out() is None:
            return self._weighted(MARGINAL)
        return self._modelled()

    def _weighted(self, way: int) -> _Headline:
        if not self.robust:
            raise CannotTell("No logged row does what the policy does.")
        robust = self.robust[0]
        if (uncovered := robust.uncovered[way]) > _UNCOVERED:
            raise CannotTell(
                f"About {min(uncovered, 1):.0%} of the policy's episodes would come to a state in "
                "which the log never did what the policy does."
            )
        if (effective := robust.effective[way]) < _FEW:
            raise CannotTell(
                f"The log seldom does what the policy does: its {len(self.log):,} episodes are "
                f"worth {effective:.0f}, and an interval takes {_FEW}."
            )
        sample = self.weighted_sample(way)
        bias, worth = sample.bias, f"worth {effective:,.0f} of {len(self.log):,} episodes"
        if way == BY_DECISION:
            reason = f"Episodes were weighted by how well they follow the policy; they are {worth}."
            return _Headline("doubly_robust", sample, reason)
        if not self.fit.problem.is_table:
            # The weights smooth as the Q-values do, so they mend only a part of their error.
            bias += 1.5 * abs(sample.value - robust.fitted)
            bias += _MARGINAL_BIAS * abs(sample.value - self.baseline.value)
        reason = f"The policy's course was pieced together from rows that do as it does, {worth}."
        return _Headline("marginal_doubly_robust", sample._replace(bias=bias), reason)

    def _modelled(self) -> _Headline:
        assert self.rollouts is not None
        terms, uncovered, scale = self.rollouts
        if uncovered > _UNCOVERED:
            raise CannotTell(
                f"Run in a model of the log, {uncovered:.0%} of the policy's decisions are unlike "
                "any that the log made."
            )
        ratios = self.overlap.ratios
        if self.discrete and ratios.sum() ** 2 <= 2 * _FEW * (ratios @ ratios):
            raise CannotTell("Too few logged rows do what the policy does.")
        doubts = [3 * scale / len(ratios), _ROLLOUT_BIAS * (terms.mean() - self.baseline.value)]
        if self.robust and self.robust[0].effective[MARGINAL] >= _FEW:
            doubts.append((self.robust[0].sample(MARGINAL).value - terms.mean()) / 2)
        reason = f"The policy was run in {len(terms)} models, fitted on resampled episodes."
        return _Headline(
            "model_rollouts", Sample(terms, math.hypot(*doubts), uncovered * scale), reason
        )

    def _roll_out(self) -> Rollouts | None:
        if self.rollouts is None and (steps := Steps.of(self.log, self.states.timed)):
            self.rollouts = roll_out(self.judging, steps, self.course, self.rng)
        return self.rollouts

    def figures(self) -> tuple[dict[str, float | None], float | None]:
        """Each method's own figure, and the effective sample size of importance sampling."""
        fitted, rewards = self.fit.estimate(self.judging.groups, self.rng)
        figures: dict[str, float | None] = {
            "fitted_q_evaluation": None if self.untried > _UNCOVERED else fitted
        }
        effective = None
        if self.discrete:
            ratios = self.overlap.ratios if self.overlap.stated is None else self.overlap.stated
            sampled, effective = importance.importance_sampling(
                self.log, ratios, rewards, self.course.discount, self.course.horizon
            )
            figures |= sampled
        elif len(self.log) >= LEAST_EPISODES:
            self._roll_out()
        for name, way in (("doubly_robust", BY_DECISION), ("marginal_doubly_robust", MARGINAL)):
            figures[name] = self.weighted_sample(way).value if self.robust else None
        if self.rollouts is not None:
            figures["model_rollouts"] = float(self.rollouts.terms.mean())
        self._unweighted = effective == 0
        return figures, effective

    def notes(self) -> list[str]:
        log, notes = self.log, list(self.overlap.notes)
        if count := len(log.cut_short(self.course.horizon)):
            notes.append(
                f"{count:,} episode(s) were cut off before the horizon. What would have followed "
                "was estimated from the other rows."
            )
        if self._unweighted:
            notes.append(
                "No episode follows the policy throughout, so every importance weight is zero and "
                "importance sampling has no figure."
            )
        return notes
