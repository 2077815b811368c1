"""From a log to an `Estimate`: the policy's headline, and its gains over the baselines."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.split import FOLDS, LEAST_BLOCKS
from foretree.estimators.headline import DOUBLY_ROBUST, LINEAR, ROLLOUTS, Headline, headline
from foretree.estimators.held_out import CannotTell, HeldOutPolicies
from foretree.estimators.intervals import RULE_OF_THREE, Sample
from foretree.estimators.methods import UNCOVERED, LoggedProcess, Methods
from foretree.estimators.target_policy import TargetPolicy
from foretree.evaluation.estimate import LOGGED, SINGLE_ACTION, Comparison, Estimate
from foretree.evaluation.refits import as_observed
from foretree.learners.discrete.budget import with_budget
from foretree.policy.policy import Policy
from foretree.support.errors import InputError

_SHARES = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)  #: the budgets at which a gain is given


def from_log(
    policies: list[HeldOutPolicies],
    discount: float,
    horizon: int,
    rng: np.random.Generator,
    *,
    is_whole: bool = True,
) -> Estimate:
    """`policies` are the policy and perhaps a baseline; without one, it is logged practice.

    Unless the log `is_whole`, rather than a subgroup, only that gain is given.
    """
    ours, *others = policies
    process = LoggedProcess(ours.log, ours.folds, ours.in_blocks, discount, horizon, rng)
    methods = Methods(process, ours)
    estimate = Estimate(
        baseline=in_words(others[0].targets[0]) if others else LOGGED,
        discount=discount,
        horizon=horizon,
        episodes=len(ours.log),
    )
    found, baseline, notes = None, None, ours.notes
    try:
        candidate = _allowing_for_delivered(methods, headline(methods))
        baseline = _baseline(process, others[0]) if others else None
        found, estimate = candidate, _with_gains(estimate, methods, candidate, baseline)
    except CannotTell as error:
        estimate = replace(estimate, reason=str(error))
    if others and len(others[0].targets) > 1:
        notes += ("The baseline was trained on this log, so it was trained again on each part.",)
    if found and is_whole and found.method != ROLLOUTS:
        single = () if others else tuple(_over_single_action(methods, found))
        budgets = tuple(_at_other_budgets(methods, estimate, baseline))
        estimate = replace(estimate, comparisons=estimate.comparisons + single, budgets=budgets)
    figures, effective = methods.figures()
    notes += tuple(_notes(methods, found, effective))
    return replace(estimate, methods=figures, effective_sample_size=effective, notes=notes)


def _allowing_for_delivered(methods: Methods, found: Headline) -> Headline:
    """The interval also spans the difference between the policy itself and its refits.

    Its own log flatters it, so it is set against the refits on folds that flatter them as much
    (after Burman, 1989).
    """
    refits = methods.policies
    if refits.delivered is None:
        return found

    def flattered(policies: HeldOutPolicies) -> float:
        other = Methods(methods.process, policies)
        return headline(other, simulate=found.method == ROLLOUTS, test=False).sample.value

    itself, others = flattered(refits.only(refits.delivered)), found.sample.value
    with suppress(CannotTell):
        shifted = refits._replace(targets=[*refits.targets[1:], refits.targets[0]])
        others = max(others, flattered(shifted))
    half, sample = (itself - others) / 2, found.sample
    sample = sample._replace(terms=sample.terms + half, bias=sample.bias + abs(half))
    return found._replace(sample=sample)


def _with_gains(
    estimate: Estimate, methods: Methods, found: Headline, baseline: Sample | None
) -> Estimate:
    own = _adjusted(found.sample, methods.policies)
    sample, logged, gain = _beside_the_log(methods, own, found.method)
    comparisons: tuple[Comparison, ...] = ()
    if baseline is not None:
        comparisons, gain = (_comparison(LOGGED, gain),), own.minus(baseline)
    (value, low, high), gains = sample.interval(), gain.claim()
    least, most = _possible(methods)
    share = min(1.0, RULE_OF_THREE / found.effective) if gains.low > 0 else None
    return replace(
        estimate,
        reliable=True,
        reason=found.reason,
        method=found.method,
        logged=logged,
        value=value,
        low=max(low, least) if value >= least else low,
        high=min(high, most) if value <= most else high,
        gain=gains.value,
        gain_low=gains.low,
        gain_high=gains.high,
        comparisons=comparisons,
        unseen_share=share / methods.log.mean_length(estimate.discount, estimate.horizon)
        if share
        else None,
        unseen_loss=gains.value / share if share else None,
    )


def _beside_the_log(methods: Methods, own: Sample, method: str) -> tuple[Sample, float, Sample]:
    """The policy's value, that of logged practice, and the gain.

    A linear fit of both cancels what they share, such as steady differences between people. The
    value is then the logged returns plus that gain, if the two intervals are narrower so.
    """
    policies = methods.policies._replace(instability=np.nan)
    fitted = _adjusted(methods.linear_logged, policies) if method == LINEAR else None
    if fitted and len(methods.log.cut_short(methods.problem.horizon)):
        return own, fitted.value, own.minus(fitted)
    logged = _adjusted(methods.logged, policies)
    pairs = [(own, own.minus(logged))]
    if fitted:
        gain = own.minus(fitted)
        pairs.append((gain._replace(terms=gain.terms + logged.terms), gain))
    value, gain = min(pairs, key=lambda pair: math.prod(each.width for each in pair))
    return value, logged.value, gain


def _adjusted(sample: Sample, policies: HeldOutPolicies) -> Sample:
    """Allowing for refits, and for each episode's weight."""
    if (weights := policies.log.data.weights) is not None:
        sample = sample.weighted(weights[policies.log.starts])
    return sample._replace(instability=policies.instability)


def _baseline(process: LoggedProcess, policies: HeldOutPolicies) -> Sample:
    try:
        return _adjusted(headline(Methods(process, policies)).sample, policies)
    except CannotTell as error:
        reason = str(error).replace("the policy", "the baseline")
        raise CannotTell(f"The log can value the policy, but not the baseline. {reason}") from None


def _over_single_action(methods: Methods, found: Headline) -> Iterator[Comparison]:
    """Each fold is judged against the action that does best, if always taken, on the others.

    There is no such claim for a policy that always takes one action, nor unless the log has enough
    rows of each candidate to tell which is best.
    """
    log, ours, problem = methods.log, methods.policies, methods.problem
    space, target = log.data.action_space, ours.targets[0]
    if not isinstance(space, DiscreteActions) or (methods.decisions.min(axis=0) == 1).any():
        return
    counts = log.data.action_counts()
    candidates = counts > 0
    if log.allowed is not None:
        candidates &= log.allowed[: len(log.data)].all(axis=0)
    steps = log.mean_length(problem.discount, problem.horizon)
    covered = methods.process.positivity.covered.mean(axis=0) >= 1 - UNCOVERED
    if not candidates.any() or not (covered & (counts >= LEAST_BLOCKS * steps))[candidates].all():
        return
    values = (
        methods.fit.constant_values(np.flatnonzero(ours.folds[log.episode] != fold), methods.rng)
        for fold in range(FOLDS)
    )
    codes = [int(np.where(candidates, each, -np.inf).argmax()) for each in values]
    usual = max(codes, key=codes.count)
    targets = [replace(target, policy=space.labels[code]) for code in codes]
    theirs = ours.by_fold(targets, 1 - codes.count(usual) / FOLDS)
    if len(set(codes)) == 1 and len(ours.targets) == 1:
        theirs = theirs._replace(targets=targets[:1])
    try:
        test = found.method == DOUBLY_ROBUST  # any other has passed it
        baseline = headline(Methods(methods.process, theirs), simulate=False, test=test).sample
    except CannotTell:
        return
    gain = _adjusted(found.sample, ours).minus(_adjusted(baseline, theirs))
    yield replace(_comparison(SINGLE_ACTION, gain), action=space.labels[usual])


def _at_other_budgets(
    methods: Methods, estimate: Estimate, baseline: Sample | None
) -> Iterator[Comparison]:
    """For a policy with a budget: the gain if its first limited action had other shares."""
    ours, data = methods.policies, methods.log.data
    first = ours.targets[0].policy
    if not (isinstance(first, Policy) and first.action_space == data.action_space):
        return
    labels = {str(label): label for label in first.actions}
    limits = first.settings.get("budget", {})
    if not (budget := {labels[name]: limits[name] for name in limits if name in labels}):
        return
    (action, own), *_ = budget.items()
    rows = as_observed(first, data)
    for share in sorted({own, *_SHARES}):
        point = estimate
        try:
            if share != own:
                targets = [
                    replace(each, policy=with_budget(each.policy, rows, budget | {action: share}))
                    for each in ours.targets
                ]
                other = Methods(methods.process, ours._replace(targets=targets))
                found = headline(other, simulate=False, test=estimate.method == DOUBLY_ROBUST)
                point = _with_gains(estimate, other, found, baseline)
        except (CannotTell, InputError):  # the log does not cover that share, or it cannot be kept
            continue
        gains = {
            name: getattr(point, name) for name in ("baseline", "gain", "gain_low", "gain_high")
        }
        yield Comparison(**gains, action=action, share=share)


def _comparison(baseline: str, gain: Sample) -> Comparison:
    value, low, high = gain.claim()
    return Comparison(baseline=baseline, gain=value, gain_low=low, gain_high=high)


def in_words(baseline: TargetPolicy) -> str:
    if not baseline.is_constant:
        return "the baseline"
    return f"always {np.asarray(baseline.policy).tolist()!r}"


def _possible(methods: Methods) -> tuple[float, float]:
    """The least and the most that the logged rewards could add up to."""
    if not methods.discrete:  # an amount between the logged ones may earn more than any of them
        return -math.inf, math.inf
    rewards, problem = methods.log.data.rewards, methods.problem
    steps = (1 + 1e-9) * float(np.sum(problem.discount ** np.arange(problem.horizon)))
    return steps * min(float(rewards.min()), 0), steps * max(float(rewards.max()), 0)


def _notes(methods: Methods, found: Headline | None, effective: float | None) -> Iterator[str]:
    if methods.overlap.stated is not None and not methods.overlap.is_trusted:
        yield (
            "The log's propensities do not fit how often its actions were taken, so all but the "
            "importance sampling figures use estimated ones."
        )
    if methods.policies.in_blocks:
        yield (
            f"The log is a long run or a few, so it was cut into {len(methods.log)} blocks. "
            "Returns count from the blocks' starts, and errors are taken by block."
        )
    elif count := len(methods.log.cut_short(methods.problem.horizon)):
        yield (
            f"{count:,} episode(s) were cut off before the horizon. What would have followed was "
            "estimated from the other rows."
        )
    if found is not None and found.uncovered >= 0.01:
        yield (
            f"The log does not cover about {found.uncovered:.0%} of what the policy does. That "
            "part was taken to do no better or worse than anything in the log."
        )
    if effective == 0 and found is None:
        yield (
            "No episode follows the policy throughout, so every importance weight is zero and "
            "importance sampling has no figure."
        )
