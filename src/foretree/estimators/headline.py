"""One policy's headline: the method that assumes the least, or the reason why none will do."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from foretree.data.split import LEAST_BLOCKS
from foretree.estimators.held_out import CannotTell, too_few
from foretree.estimators.intervals import Sample, unseen_margin
from foretree.estimators.markov import hidden_bias, misfit
from foretree.estimators.methods import UNCOVERED, Methods
from foretree.estimators.rollouts import Rollouts
from foretree.estimators.weights import BY_DECISION, MARGINAL

DOUBLY_ROBUST, LINEAR, ROLLOUTS = "doubly_robust", "linear_fitted_q_evaluation", "model_rollouts"
#: In effective episodes: the fewest for an interval, and so many that no model need be trusted.
_FEW, _PLENTY = LEAST_BLOCKS, 200
_FAR = 2  #: an interval this many times as wide takes four times the rows to make up for
INCOMPLETE = (
    "Too few episodes follow the policy throughout, and parts of episodes cannot be pieced "
    "together, since something that matters is missing from the observation, such as a later "
    "effect of an action. Add columns, read the log with history, or take a shorter horizon."
)
_COMPLETE = "That takes the observation to hold all that matters for what follows."


class Headline(NamedTuple):
    method: str
    sample: Sample
    reason: str
    uncovered: float
    effective: float  #: how many episodes of the policy itself would show as many rare outcomes


def headline(methods: Methods, *, simulate: bool = True, test: bool = True) -> Headline:
    """Raises `CannotTell` if there is none.

    Without `simulate`, no model is run. Without `test`, the observation is taken to be complete.
    """
    _require_usable(methods)
    by_decision = methods.effective(BY_DECISION)
    if by_decision >= max(_FEW, min(_PLENTY, methods.effective(MARGINAL) / 2)):
        return _weighted(methods, BY_DECISION)
    try:
        found = _pieced_together(methods, simulate)
        if test:
            _require_complete(methods, found)
    except CannotTell:
        if by_decision < 2 * _FEW:
            raise
        return _weighted(methods, BY_DECISION)
    return found


def _pieced_together(methods: Methods, simulate: bool) -> Headline:
    """The linear fit, if held-out rows find no fault with it. Else rollouts, marginal weights or
    that fit: a later one must be far surer, since its interval is more often too narrow."""
    linear, is_adequate = _linear(methods)
    if linear and is_adequate:
        return linear
    rollouts = methods.rollouts if simulate else None
    found = [] if rollouts is None else [_modelled(methods, rollouts)]
    try:
        found.append(_weighted(methods, MARGINAL))
    except CannotTell:
        if not (found or linear):
            raise
    found += [linear] if linear else []
    return reduce(lambda a, b: b if _FAR * b.sample.width < a.sample.width else a, found)


def _require_usable(methods: Methods) -> None:
    if methods.untried > UNCOVERED:
        raise CannotTell(
            f"In {methods.untried:.0%} of the logged states the policy takes an action that the "
            "log never tried."
        )
    if len(methods.log) < LEAST_BLOCKS:
        raise CannotTell(too_few(len(methods.log)))
    if methods.log.is_disordered:
        raise CannotTell(
            "Many rows do not begin where the one before them arrived, so the episodes' starts and "
            "returns are unknown. Keep each episode whole, and its rows in order."
        )
    if not methods.log.data.rewards.any():
        raise CannotTell("Every logged reward is 0, so nothing shows what there is to earn.")


def _require_complete(methods: Methods, found: Headline) -> None:
    bias = hidden_bias(methods.problem, methods.overlap, methods.fit.targets, methods.rng)
    if bias > found.sample.width / 4 or methods.process.past_matters:
        raise CannotTell(INCOMPLETE)


def _weighted(methods: Methods, way: int) -> Headline:
    if not methods.robust:
        raise CannotTell("No logged row does what the policy does.")
    if (uncovered := methods.robust[0].uncovered[way]) > UNCOVERED:
        raise CannotTell(
            "Too many of the policy's episodes would come to a state in which the log never did "
            "what the policy does."
        )
    count, effective = len(methods.log), methods.effective(way)
    if effective < _FEW:
        raise CannotTell(
            f"The log seldom does what the policy does: its {count:,} episodes are worth "
            f"{int(effective)}, and an interval takes {_FEW}."
        )
    sample = methods.weighted(way)
    if way == BY_DECISION:
        reason = (
            "Episodes were weighted by how well they follow the policy; they are worth "
            f"{effective:,.0f} of {count:,} episodes."
        )
        return Headline(DOUBLY_ROBUST, sample, reason, uncovered, effective)
    if not methods.fit.cells.looked_up:
        # These weights smooth as the Q-values do, so they may leave as much error as they mend.
        mended = abs(sample.value - methods.held_out_q.starts.mean())
        sample = sample._replace(bias=sample.bias + mended)
    reason = "The policy's course was pieced together from the rows that do as it does."
    return Headline("marginal_doubly_robust", sample, f"{reason} {_COMPLETE}", uncovered, effective)


def _linear(methods: Methods) -> tuple[Headline | None, bool]:
    """Linear fitted Q evaluation, where it is needed; and whether held-out rows find no fault.

    Two signs of bias are allowed for: held-out errors that trees can still predict, and a
    correction by marginal weights that goes beyond its own noise.
    """
    q = methods.held_out_q
    if q.linear_residuals is None or not methods.linear_fits:
        return None, False
    sample, effective, steps, uncovered = methods.linear
    is_usable = effective >= _FEW and uncovered <= UNCOVERED and np.isfinite(sample.terms).all()
    if not is_usable or _weights_suffice(methods):
        return None, False
    bias = error = steps * misfit(methods.problem, q.linear_residuals, methods.rng)
    if methods.robust:
        correction = methods.weighted(MARGINAL).minus(sample)
        bias = max(bias, abs(correction.value) - correction.standard_error)
    sample = sample._replace(bias=bias + uncovered * q.span)
    reason = (
        f"A regression on all {len(methods.log.data):,} decisions was checked on held-out ones, "
        f"and followed forward under the policy. {_COMPLETE}"
    )
    return Headline(LINEAR, sample, reason, uncovered, effective / steps), not error


def _weights_suffice(methods: Methods) -> bool:
    """Whether there are more episodes than steps, and a linear fit would not halve the variance.

    It assumes more than marginal weights do, so it is then not worth its risk.
    """
    if methods.effective(MARGINAL) < 2 * _FEW or len(methods.log) < methods.problem.horizon:
        return False
    linear = methods.linear.sample.minus(methods.linear_logged)
    weighted = methods.weighted(MARGINAL).minus(methods.logged)
    return 2 * linear.standard_error**2 >= weighted.standard_error**2


def _modelled(methods: Methods, rollouts: Rollouts) -> Headline:
    terms, uncovered, span = rollouts
    if uncovered > UNCOVERED:
        raise CannotTell(
            f"Run in a model of the log, {uncovered:.0%} of the policy's decisions are unlike any "
            "that the log made."
        )
    ratios = methods.overlap.ratios if methods.overlap.wider is None else methods.overlap.wider
    if not methods.robust or ratios.sum() ** 2 <= 2 * _FEW * (ratios @ ratios):
        raise CannotTell("Too few logged rows do what the policy does.")
    # All of the models may be wrong in one way. Held-out rows measure that, to their own margin.
    check = methods.weighted(MARGINAL)._replace(bias=0, unseen=0)
    error = max(abs(check.value - terms.mean()), check.width / 2) / 2
    sample = Sample(terms, unseen_margin(span, len(ratios)), uncovered * span, model_error=error)
    reason = f"The policy was run in {len(terms)} models, fitted on resampled episodes. {_COMPLETE}"
    return Headline(ROLLOUTS, sample, reason, uncovered, methods.effective(MARGINAL))
