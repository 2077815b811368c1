"""From a log to one headline: the method that assumes the least, or the reason why none will do."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foretree.estimators.intervals import Sample
from foretree.estimators.weights import BY_DECISION, MARGINAL
from foretree.evaluation.estimate import CannotTell, Estimate
from foretree.evaluation.hidden import hidden_bias
from foretree.evaluation.judging import LEAST_EPISODES, Judging, too_few
from foretree.evaluation.rollouts import Rollouts
from foretree.evaluation.study import UNCOVERED, Study

#: In effective episodes: the fewest for an interval, and so many that no model need be trusted.
_FEW, _PLENTY = 20, 200
#: Smoothing pulls a policy's value toward the log's, so a share of the gain is allowed for bias.
_SMOOTHING, _ROLLOUT_SMOOTHING = 0.15, 0.08
_COMPLETE = "That takes the observation to hold all that matters for what follows."


class _Headline(NamedTuple):
    method: str
    sample: Sample
    reason: str
    uncovered: float


def from_log(judging: Judging, discount: float, horizon: int, rng: np.random.Generator) -> Estimate:
    """Every method's figure, and the headline if there is one."""
    study = Study(judging, discount, horizon, rng)
    try:
        headline = _chosen(study)
        reason = headline.reason
    except CannotTell as error:
        headline, reason = None, str(error)
    methods, effective = study.figures()
    estimate = Estimate(
        reliable=headline is not None,
        reason=reason,
        discount=discount,
        horizon=horizon,
        episodes=len(judging.log),
        methods=methods,
        effective_sample_size=effective,
        notes=(*judging.notes, *_notes(study, headline, effective)),
    )
    if headline is None:
        return estimate
    sample = headline.sample._replace(inflation=judging.inflation)
    (value, low, high), gain = sample.interval(), sample.minus(study.baseline).interval()
    least, most = _possible(study)
    return replace(
        estimate,
        method=headline.method,
        logged=study.baseline.value,
        value=value,
        low=max(low, least) if value >= least else low,
        high=min(high, most) if value <= most else high,
        gain=gain.value,
        gain_low=gain.low,
        gain_high=gain.high,
    )


def _chosen(study: Study) -> _Headline:
    _require_usable(study)
    by_decision = study.effective(BY_DECISION)
    if by_decision >= max(_FEW, min(_PLENTY, study.effective(MARGINAL) / 2)):
        return _weighted(study, BY_DECISION)
    if study.rollouts is None:
        headline = _weighted(study, MARGINAL)
    else:
        headline = _modelled(study, study.rollouts)
        if _is_unstable(study, headline):
            headline = _weighted(study, MARGINAL)
    bias = hidden_bias(study.course, study.overlap, study.fit.targets, study.rng)
    if bias <= headline.sample.width / 4 and not study.states.past_matters(study.log, study.rng):
        return headline
    if by_decision >= 2 * _FEW:
        return _weighted(study, BY_DECISION)
    raise CannotTell(
        "Too few episodes follow the policy throughout, and parts of episodes cannot be pieced "
        "together, since something that matters is missing from the observation, such as a later "
        "effect of an action. Add columns, read the log with history, or take a shorter horizon."
    )


def _is_unstable(study: Study, modelled: _Headline) -> bool:
    """Whether the rollouts are far less sure than marginal weights that can stand in for them."""
    usable = study.effective(MARGINAL) >= _FEW and study.robust[0].uncovered[MARGINAL] <= UNCOVERED
    return usable and modelled.sample.width > 2 * _weighted(study, MARGINAL).sample.width


def _require_usable(study: Study) -> None:
    if study.untried > UNCOVERED:
        raise CannotTell(
            f"In {study.untried:.0%} of the logged states the policy takes an action that the log "
            "never tried."
        )
    if len(study.log) < LEAST_EPISODES:
        raise CannotTell(too_few(len(study.log)))
    if study.log.is_disordered:
        raise CannotTell(
            "Many rows do not begin where the one before them arrived, so the episodes' starts and "
            "returns are unknown. Keep each episode whole, and its rows in order."
        )
    if not study.log.data.rewards.any():
        raise CannotTell("Every logged reward is 0, so nothing shows what there is to earn.")


def _weighted(study: Study, way: int) -> _Headline:
    if not study.robust:
        raise CannotTell("No logged row does what the policy does.")
    if (uncovered := study.robust[0].uncovered[way]) > UNCOVERED:
        raise CannotTell(
            "Too many of the policy's episodes would come to a state in which the log never did "
            "what the policy does."
        )
    if (effective := study.effective(way)) < _FEW:
        raise CannotTell(
            f"The log seldom does what the policy does: its {len(study.log):,} episodes are worth "
            f"{int(effective)}, and an interval takes {_FEW}."
        )
    sample, worth = study.weighted(way), f"worth {effective:,.0f} of {len(study.log):,} episodes"
    share, unmended = 0.0 if study.discrete else _SMOOTHING, 0.0
    if way == MARGINAL and not study.fit.problem.is_table:
        # These weights smooth as the Q-values do, so they mend only part of their error.
        blur = min(1, study.log.data.schema.n_features / 6)
        share, unmended = max(share, blur * _SMOOTHING), 1.5
    smoothing = math.hypot(
        share * (sample.value - study.baseline.value),
        unmended * (sample.value - study.robust[0].fitted),
    )
    sample = sample._replace(bias=sample.bias + smoothing)
    if way == BY_DECISION:
        reason = f"Episodes were weighted by how well they follow the policy; they are {worth}."
        return _Headline("doubly_robust", sample, reason, uncovered)
    reason = f"The policy's course was pieced together from rows that do as it does, {worth}."
    return _Headline("marginal_doubly_robust", sample, f"{reason} {_COMPLETE}", uncovered)


def _modelled(study: Study, rollouts: Rollouts) -> _Headline:
    terms, uncovered, span = rollouts
    if uncovered > UNCOVERED:
        raise CannotTell(
            f"Run in a model of the log, {uncovered:.0%} of the policy's decisions are unlike any "
            "that the log made."
        )
    ratios = study.overlap.ratios if study.overlap.wider is None else study.overlap.wider
    if ratios.sum() ** 2 <= 2 * _FEW * (ratios @ ratios):
        raise CannotTell("Too few logged rows do what the policy does.")
    share = _ROLLOUT_SMOOTHING if study.discrete else _SMOOTHING
    doubt = share * abs(terms.mean() - study.baseline.value)
    if study.effective(MARGINAL) >= _FEW:
        # A few models say little of rare outcomes, and all of them may be wrong in one way.
        other = study.weighted(MARGINAL)
        doubt = max(doubt, abs(other.value - terms.mean()), other._replace(bias=0).width / 2)
    reason = f"The policy was run in {len(terms)} models, fitted on resampled episodes. {_COMPLETE}"
    sample = Sample(terms, math.hypot(doubt, 3 * span / len(ratios)), uncovered * span)
    return _Headline("model_rollouts", sample, reason, uncovered)


def _possible(study: Study) -> tuple[float, float]:
    """The least and the most that the logged rewards could add up to."""
    if not study.discrete:  # an amount between the logged ones may well earn more than any of them
        return -math.inf, math.inf
    rewards, (*_, discount, horizon) = study.log.data.rewards, study.course
    steps = (1 + 1e-9) * float(np.sum(discount ** np.arange(horizon)))
    return steps * min(float(rewards.min()), 0), steps * max(float(rewards.max()), 0)


def _notes(study: Study, headline: _Headline | None, effective: float | None) -> Iterator[str]:
    if study.overlap.stated is not None and not study.overlap.is_trusted:
        yield (
            "The log's propensities do not fit how often its actions were taken, so all but the "
            "importance sampling figures use estimated ones."
        )
    if count := len(study.log.cut_short(study.course.horizon)):
        yield (
            f"{count:,} episode(s) were cut off before the horizon. What would have followed was "
            "estimated from the other rows."
        )
    if headline is not None and headline.uncovered >= 0.01:
        yield (
            f"The log does not cover about {headline.uncovered:.0%} of what the policy does. That "
            "part was taken to do no better or worse than anything in the log."
        )
    if effective == 0:
        yield (
            "No episode follows the policy throughout, so every importance weight is zero and "
            "importance sampling has no figure."
        )
