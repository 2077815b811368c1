"""Keeping a policy from being judged on the episodes that trained it."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.cells import all_finite
from foretree.data.split import FOLDS, LEAST_BLOCKS, Split, some_rows
from foretree.data.transitions import Transitions
from foretree.estimators.basis import ordered_amounts
from foretree.estimators.held_out import CannotTell, HeldOutPolicies, too_few
from foretree.estimators.methods import UNCOVERED
from foretree.estimators.target_policy import TargetPolicy, restacked
from foretree.estimators.trajectories import Trajectories
from foretree.evaluation.seen import seen_rows
from foretree.learners.defaults import fit
from foretree.learners.published.ernst import fitted_q_iteration
from foretree.policy.explanation import noticing
from foretree.policy.policy import Policy
from foretree.policy.sensors import failure_note
from foretree.policy.training import marks
from foretree.regressors.trees.grow import distinct_rows
from foretree.support.errors import InputError
from foretree.support.workers import map_tasks

#: Time and memory grow with the rows times the horizon. Past this, episodes are sampled.
_MOST_WORK = 10**8
#: A log that lacks more of the training rows than a refit does is not the training log.
_TRAINING_SHARE = 1 - 1 / FOLDS
_LEARNERS: dict[str, Any] = {"fit": fit, "fitted_q_iteration": fitted_q_iteration}


def held_out_policies(
    targets: list[TargetPolicy], log: Trajectories, horizon: int, rng: np.random.Generator
) -> list[HeldOutPolicies]:
    """The policy and any baseline, on the same episodes and folds.

    Episodes that trained either are left out. On its own training log, a policy is refitted.
    """
    log, failures = _without_failed_sensors(targets, log)
    log, refitted, notes = _without_training(targets, log, horizon, rng)
    notes += failures
    if in_blocks := log.runs_on(horizon):
        log = Trajectories.of(log.data.replaced(episodes=Split.of(log.episode, rng).blocks))
    clusters, copies = _clusters(log)
    if copies:
        notes.append(
            f"{copies:,} episode(s) are just like another, though few begin alike. All count. If "
            "they are copies, remove them: the interval is too narrow."
        )
    folds = Split.of(clusters, rng).folds
    plain = HeldOutPolicies(log, [], folds, in_blocks, tuple(notes))
    found = [
        _cross_fitted(plain, target, rng) if refit else plain.only(target)
        for target, refit in zip(targets, refitted, strict=True)
    ]
    kept = some_rows(len(log), max(2, len(log) * _MOST_WORK // (len(log.data) * horizon)), rng)
    if len(kept) == len(log):
        return found
    note = f"To bound the work, {len(kept):,} of {len(log):,} episodes were drawn."
    return [each.on(kept)._replace(notes=(*each.notes, note)) for each in found]


def _without_failed_sensors(
    targets: list[TargetPolicy], log: Trajectories
) -> tuple[Trajectories, list[str]]:
    """The rows for which each policy gives an action, and notes on the others."""
    notes = []
    for schema in (noticing(x.policy.schema) for x in targets if isinstance(x.policy, Policy)):
        if all_finite(log.data.observations):
            break
        cells = schema.failed(restacked(log.data.observations, log.data.schema, schema))
        if (failed := np.asarray(cells.any(axis=1))).mean() > UNCOVERED:
            raise CannotTell(failure_note(schema, cells))
        if failed.any():
            notes.append(f"{failure_note(schema, cells)} They are left out.")
            log = Trajectories.of(log.data[~failed])
    return log, notes


def _without_training(
    targets: list[TargetPolicy], log: Trajectories, horizon: int, rng: np.random.Generator
) -> tuple[Trajectories, list[bool], list[str]]:
    """The log that is left, whether each target is to be refitted on it, and notes."""
    data, left_out, refitted, notes = log.data, np.zeros(len(log.data), bool), [], []
    for target, name in zip(targets, ("policy", "baseline"), strict=False):
        refitted.append(False)
        if not isinstance(policy := target.policy, Policy):
            continue
        if (training := policy.training) is None:
            raise CannotTell(
                f"The {name} does not record which rows trained it, so they may be in this log. "
                "Fit it again or, if you know that they are not, evaluate policy.act instead."
            )
        seen, is_exact, shared = seen_rows(training, as_observed(policy, data), rng)
        too_few_left = seen.all() or (seen.any() and not _suffices(data[~seen], horizon))
        if training.recipe and too_few_left and seen.sum() > _TRAINING_SHARE * len(training.rows):
            refitted[-1] = True
            continue
        remedy = ", or on the whole training log" if training.recipe else ""
        if not is_exact:
            raise CannotTell(
                f"This log shares more rows with the {name}'s training than chance explains, and "
                f"they cannot be told from the others. Evaluate it on a separate log{remedy}."
            )
        if too_few_left:
            raise CannotTell(
                f"The {name} was trained on {seen.mean():.0%} of these rows, which would flatter "
                f"it. Evaluate it on {LEAST_BLOCKS} or more other episodes{remedy}."
            )
        if seen.any():
            count = len(np.unique(log.episode[seen]))
            notes.append(
                f"{seen.sum():,} rows of {count:,} episode(s) trained the {name}: left out."
            )
        if shared:
            notes.append(
                f"{shared:,} rows equal ones that trained the {name}, as when two logs share their "
                "starts. They count, since their episodes go on differently."
            )
        left_out |= seen
    if left_out.all() or (any(refitted) and left_out.mean() > 1 - _TRAINING_SHARE):
        raise CannotTell(
            "The policy and the baseline were trained on different parts of this log. Compare them "
            "on a log that trained both or neither."
        )
    return Trajectories.of(data[~left_out]) if left_out.any() else log, refitted, notes


def _suffices(data: Transitions, horizon: int) -> bool:
    log = Trajectories.of(data)
    return len(log) >= LEAST_BLOCKS or log.runs_on(horizon)


def _clusters(log: Trajectories) -> tuple[np.ndarray, int]:
    """A number that possible copies share, and so a fold; and how many are copies throughout.

    They are told by their starts, which owe nothing to outcomes; but only where hardly any
    different episodes share a start, since otherwise whole states would be held out.
    """
    data = log.data
    first, starts = distinct_rows(data.schema.features(data.observations[log.starts]))
    if len(log) > len(first) >= max(len(log) / FOLDS, LEAST_BLOCKS):
        episodes = np.unique(marks(data.replaced(episodes=log.episode), with_rewards=True)[1])
        if len(first) > 0.95 * len(episodes):
            return starts, len(log) - len(episodes)
    return np.arange(len(log)), 0


def as_observed(policy: Policy, data: Transitions) -> Transitions:
    """The log with just the policy's columns, in its order."""
    if data.schema == policy.schema:
        return data
    now, later = (
        restacked(x, data.schema, policy.schema)
        for x in (data.observations, data.next_observations)
    )
    return data.replaced(observations=now, next_observations=later, schema=policy.schema)


def _cross_fitted(
    plain: HeldOutPolicies, target: TargetPolicy, rng: np.random.Generator
) -> HeldOutPolicies:
    """Train the same way on all but each fold."""
    log, policy = plain.log, target.policy
    if len(log) < LEAST_BLOCKS:
        raise CannotTell(too_few(len(log)))
    data, folds = as_observed(policy, log.data), plain.folds[log.episode]
    if data.footage is not None:  # the policy goes by pixels, so a refit is offered no encoder
        data = data.replaced(observations=data.observations)
    try:
        with warnings.catch_warnings(action="ignore"):  # those of the whole log were given once
            shared = data, folds, policy.discount, policy.training.recipe
            policies = map_tasks(_refitted, shared, range(FOLDS))
    except InputError as error:
        raise CannotTell(
            f"The policy was trained on this log, and cannot be trained on part of it: {error}"
        ) from None
    targets = [replace(target, policy=each) for each in policies]
    sample = log.data.observations[some_rows(len(log.data), 200, rng)]
    decisions = np.array([each(sample) for each in [target, *targets]])
    if (amounts := ordered_amounts(log.data)) is not None:  # they differ as continuous ones do
        decisions = decisions @ (2 * amounts[:, None] / np.ptp(amounts))
    unlike = np.abs(decisions[1:] - decisions[0]).max(axis=2).clip(0, 1).mean()
    note = (
        f"The policy was trained on this log, so it was trained again {FOLDS} times, and each "
        "part of the log judged the one that had not seen it."
    )
    refits = plain.by_fold(targets, float(unlike))
    return refits._replace(notes=(*plain.notes, note), delivered=target if unlike else None)


def _refitted(shared: tuple[Transitions, np.ndarray, float, dict[str, Any]], fold: int) -> Policy:
    data, folds, discount, recipe = shared
    settings = dict(recipe)
    learner = _LEARNERS[settings.pop("learner")]
    policy: Policy = learner(data[folds != fold], discount=discount, progress=False, **settings)
    return policy
