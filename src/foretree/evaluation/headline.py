"""From a log to one headline: the method that assumes the least, or the reason why none will do."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foretree.estimators.intervals import Sample
from foretree.estimators.markov import hidden_bias
from foretree.estimators.weights import BY_DECISION, MARGINAL
from foretree.evaluation.estimate import CannotTell, Estimate
from foretree.evaluation.methods import UNCOVERED, Methods
from foretree.evaluation.refits import LEAST_EPISODES, HeldOutPolicies, too_few
from foretree.evaluation.rollouts import Rollouts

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


def from_log(
    policies: HeldOutPolicies, discount: float, horizon: int, rng: np.random.Generator
) -> Estimate:
    """Every method's figure, and the headline if there is one."""
    methods = Methods(policies, discount, horizon, rng)
    try:
        headline = _chosen(methods)
        reason = headline.reason
    except CannotTell as error:
        headline, reason = None, str(error)
    figures, effective = methods.figures()
    estimate = Estimate(
        reliable=headline is not None,
        reason=reason,
        discount=discount,
        horizon=horizon,
        episodes=len(policies.log),
        methods=figures,
        effective_sample_size=effective,
        notes=(*policies.notes, *_notes(methods, headline, effective)),
    )
    if headline is None:
        return estimate
    sample = headline.sample._replace(inflation=policies.inflation)
    (value, low, high), gain = sample.interval(), sample.minus(methods.baseline).interval()
    least, most = _possible(methods)
    return replace(
        estimate,
        method=headline.method,
        logged=methods.baseline.value,
        value=value,
        low=max(low, least) if value >= least else low,
        high=min(high, most) if value <= most else high,
        gain=gain.value,
        gain_low=gain.low,
        gain_high=gain.high,
    )


def _chosen(methods: Methods) -> _Headline:
    _require_usable(methods)
    by_decision = methods.effective(BY_DECISION)
    if by_decision >= max(_FEW, min(_PLENTY, methods.effective(MARGINAL) / 2)):
        return _weighted(methods, BY_DECISION)
    if methods.rollouts is None:
        headline = _weighted(methods, MARGINAL)
    else:
        headline = _modelled(methods, methods.rollouts)
        if _is_unstable(methods, headline):
            headline = _weighted(methods, MARGINAL)
    bias = hidden_bias(methods.problem, methods.overlap, methods.fit.targets, methods.rng)
    if bias <= headline.sample.width / 4 and not methods.states.past_matters(
        methods.log, methods.rng
    ):
        return headline
    if by_decision >= 2 * _FEW:
        return _weighted(methods, BY_DECISION)
    raise CannotTell(
        "Too few episodes follow the policy throughout, and parts of episodes cannot be pieced "
        "together, since something that matters is missing from the observation, such as a later "
        "effect of an action. Add columns, read the log with history, or take a shorter horizon."
    )


def _is_unstable(methods: Methods, modelled: _Headline) -> bool:
    """Whether the rollouts are far less sure than marginal weights that can stand in for them."""
    usable = (
        methods.effective(MARGINAL) >= _FEW and methods.robust[0].uncovered[MARGINAL] <= UNCOVERED
    )
    return usable and modelled.sample.width > 2 * _weighted(methods, MARGINAL).sample.width


def _require_usable(methods: Methods) -> None:
    if methods.untried > UNCOVERED:
        raise CannotTell(
            f"In {methods.untried:.0%} of the logged states the policy takes an action that the "
            "log never tried."
        )
    if len(methods.log) < LEAST_EPISODES:
        raise CannotTell(too_few(len(methods.log)))
    if methods.log.is_disordered:
        raise CannotTell(
            "Many rows do not begin where the one before them arrived, so the episodes' starts and "
            "returns are unknown. Keep each episode whole, and its rows in order."
        )
    if not methods.log.data.rewards.any():
        raise CannotTell("Every logged reward is 0, so nothing shows what there is to earn.")


def _weighted(methods: Methods, way: int) -> _Headline:
    if not methods.robust:
        raise CannotTell("No logged row does what the policy does.")
    if (uncovered := methods.robust[0].uncovered[way]) > UNCOVERED:
        raise CannotTell(
            "Too many of the policy's episodes would come to a state in which the log never did "
            "what the policy does."
        )
    if (effective := methods.effective(way)) < _FEW:
        raise CannotTell(
            f"The log seldom does what the policy does: its {len(methods.log):,} episodes are "
            f"worth {int(effective)}, and an interval takes {_FEW}."
        )
    sample, worth = (
        methods.weighted(way),
        f"worth {effective:,.0f} of {len(methods.log):,} episodes",
    )
    share, unmended = 0.0 if methods.discrete else _SMOOTHING, 0.0
    if way == MARGINAL and not methods.fit.cells.is_table:
        # These weights smooth as the Q-values do, so they mend only part of their error.
        blur = min(1, methods.log.data.schema.n_features / 6)
        share, unmended = max(share, blur * _SMOOTHING), 1.5
    smoothing = math.hypot(
        share * (sample.value - methods.baseline.value),
        unmended * (sample.value - methods.robust[0].fitted),
    )
    sample = sample._replace(bias=sample.bias + smoothing)
    if way == BY_DECISION:
        reason = f"Episodes were weighted by how well they follow the policy; they are {worth}."
        return _Headline("doubly_robust", sample, reason, uncovered)
    reason = f"The policy's course was pieced together from rows that do as it does, {worth}."
    return _Headline("marginal_doubly_robust", sample, f"{reason} {_COMPLETE}", uncovered)


def _modelled(methods: Methods, rollouts: Rollouts) -> _Headline:
    terms, uncovered, span = rollouts
    if uncovered > UNCOVERED:
        raise CannotTell(
            f"Run in a model of the log, {uncovered:.0%} of the policy's decisions are unlike any "
            "that the log made."
        )
    ratios = methods.overlap.ratios if methods.overlap.wider is None else methods.overlap.wider
    if ratios.sum() ** 2 <= 2 * _FEW * (ratios @ ratios):
        raise CannotTell("Too few logged rows do what the policy does.")
    share = _ROLLOUT_SMOOTHING if methods.discrete else _SMOOTHING
    doubt = share * abs(terms.mean() - methods.baseline.value)
    if methods.effective(MARGINAL) >= _FEW:
        # A few models say little of rare outcomes, and all of them may be wrong in one way.
        other = methods.weighted(MARGINAL)
        doubt = max(doubt, abs(other.value - terms.mean()), other._replace(bias=0).width / 2)
    reason = f"The policy was run in {len(terms)} models, fitted on resampled episodes. {_COMPLETE}"
    sample = Sample(terms, math.hypot(doubt, 3 * span / len(ratios)), uncovered * span)
    return _Headline("model_rollouts", sample, reason, uncovered)


def _possible(methods: Methods) -> tuple[float, float]:
    """The least and the most that the logged rewards could add up to."""
    if (
        not methods.discrete
    ):  # an amount between the logged ones may well earn more than any of them
        return -math.inf, math.inf
    rewards, (*_, discount, horizon) = methods.log.data.rewards, methods.problem
    steps = (1 + 1e-9) * float(np.sum(discount ** np.arange(horizon)))
    return steps * min(float(rewards.min()), 0), steps * max(float(rewards.max()), 0)


def _notes(methods: Methods, headline: _Headline | None, effective: float | None) -> Iterator[str]:
    if methods.overlap.stated is not None and not methods.overlap.is_trusted:
        yield (
            "The log's propensities do not fit how often its actions were taken, so all but the "
            "importance sampling figures use estimated ones."
        )
    if count := len(methods.log.cut_short(methods.problem.horizon)):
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
