"""Keeping a policy from being judged on the episodes that trained it."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from foretree.data.split import some_rows
from foretree.data.transitions import Transitions
from foretree.estimators.target_policy import TargetPolicy, restacked
from foretree.estimators.trajectories import Trajectories
from foretree.evaluation.estimate import CannotTell
from foretree.evaluation.seen import copied_rows, seen_rows
from foretree.learners.defaults import fit
from foretree.learners.published.ernst import fitted_q_iteration
from foretree.policy.policy import Policy
from foretree.support.errors import InputError
from foretree.support.workers import map_tasks

FOLDS = 4
LEAST_EPISODES = 20
#: Time and memory grow with the rows times the horizon. Past this, episodes are sampled.
_MOST_WORK = 10**8
_LEARNERS: dict[str, Any] = {"fit": fit, "fitted_q_iteration": fitted_q_iteration}


class HeldOutPolicies(NamedTuple):
    """Episode e of `log` is judged with `targets[groups[e]]`, which did not learn from it."""

    log: Trajectories
    targets: list[TargetPolicy]
    groups: np.ndarray
    inflation: float = 1.0  #: of the variance, for the targets' not being the policy itself
    notes: tuple[str, ...] = ()

    def bounded(self, horizon: int, rng: np.random.Generator) -> "HeldOutPolicies":
        """With few enough episodes to fit in memory."""
        log = self.log
        kept = some_rows(len(log), max(2, len(log) * _MOST_WORK // (len(log.data) * horizon)), rng)
        if len(kept) == len(log):
            return self
        note = f"To bound the work, {len(kept):,} of {len(log):,} episodes were drawn."
        log = Trajectories.of(log.data[np.isin(log.episode, kept)])
        return self._replace(log=log, groups=self.groups[kept], notes=(*self.notes, note))

    def decisions(self) -> np.ndarray:
        """Each point's decision."""
        log = self.log
        decisions = np.empty((len(log.origin), len(log.data.action_space)))
        for group, target in enumerate(self.targets):
            at = self.groups[log.episode[log.origin]] == group
            decisions[at] = target(
                log.observations[at], None if log.allowed is None else log.allowed[at]
            )
        return decisions


def held_out_policies(
    target: TargetPolicy, log: Trajectories, rng: np.random.Generator
) -> HeldOutPolicies:
    """Leave out the episodes that trained the policy or, if they are most of the log, cross-fit."""
    policy, data, notes = target.policy, log.data, tuple[str, ...]()
    if not isinstance(policy, Policy):
        return _as_it_is(target, log, notes)
    if (training := policy.training) is None:
        raise CannotTell(
            "The policy does not record which rows trained it, so they may be in this log. "
            "Fit it again or, if you know that they are not, evaluate policy.act instead."
        )
    seen, is_exact = seen_rows(training, _as_observed(policy, data), rng)
    few_left = len(np.unique(data.episodes[~seen])) < LEAST_EPISODES
    if (
        training.recipe
        and seen.sum() >= 0.8 * len(training.rows)
        and (seen.mean() > 0.75 or few_left)
    ):
        return _cross_fitted(_as_it_is(target, log), rng)
    remedy = ", or on the whole training log" if training.recipe else ""
    if not is_exact:
        raise CannotTell(
            "This log shares more rows with the policy's training than chance explains, and they "
            f"cannot be told from the others. Evaluate it on a separate log{remedy}."
        )
    if seen.any() and few_left:
        raise CannotTell(
            f"The policy was trained on {seen.mean():.0%} of these rows, which would flatter it. "
            f"Evaluate it on {LEAST_EPISODES} or more other episodes{remedy}."
        )
    if seen.any():
        count = len(np.unique(data.episodes[seen]))
        notes = (f"{count:,} episode(s) that trained the policy were left out.",)
        log = Trajectories.of(data[~seen])
    return _as_it_is(target, log, notes)


def _as_it_is(
    target: TargetPolicy, log: Trajectories, notes: tuple[str, ...] = ()
) -> HeldOutPolicies:
    if (copies := copied_rows(log.data)).any():
        count, log = len(log), Trajectories.of(log.data[~copies])
        notes += (f"{count - len(log):,} episode(s) were copies of others, and were left out.",)
    return HeldOutPolicies(log, [target], np.zeros(len(log), int), notes=notes)


def _as_observed(policy: Policy, data: Transitions) -> Transitions:
    """The log with just the policy's columns, in its order."""
    if data.schema == policy.schema:
        return data
    now, later = (
        restacked(x, data.schema, policy.schema)
        for x in (data.observations, data.next_observations)
    )
    return data.replaced(observations=now, next_observations=later, schema=policy.schema)


def _cross_fitted(plain: HeldOutPolicies, rng: np.random.Generator) -> HeldOutPolicies:
    """Train the same way on all but each fold."""
    log, (target,) = plain.log, plain.targets
    if len(log) < LEAST_EPISODES:
        raise CannotTell(too_few(len(log)))
    policy, groups = target.policy, rng.permutation(len(log)) % FOLDS
    shared = (
        _as_observed(policy, log.data),
        groups[log.episode],
        policy.discount,
        policy.training.recipe,
    )
    try:
        with warnings.catch_warnings(action="ignore"):  # those of the whole log were given once
            policies = map_tasks(_refitted, shared, range(FOLDS))
    except InputError as error:
        raise CannotTell(
            f"The policy was trained on this log, and cannot be trained on part of it: {error}"
        ) from None
    targets = [replace(target, policy=each) for each in policies]
    sample = log.data.observations[some_rows(len(log.data), 200, rng)]
    delivered = target(sample)
    unlike = np.mean([np.abs(each(sample) - delivered).max(axis=1).clip(0, 1) for each in targets])
    note = (
        f"The policy was trained on this log, so it was trained again {FOLDS} times, and each "
        "episode judged the one that had not seen it."
    )
    # Each row both trains and judges, which can double the variance if the policies are unstable.
    return HeldOutPolicies(
        log, targets, groups, 1 + min(1.0, 3 * float(unlike)), (*plain.notes, note)
    )


def _refitted(shared: tuple[Transitions, np.ndarray, float, dict[str, Any]], fold: int) -> Policy:
    data, folds, discount, recipe = shared
    settings = dict(recipe)
    learner = _LEARNERS[settings.pop("learner")]
    policy: Policy = learner(data[folds != fold], discount=discount, progress=False, **settings)
    return policy


def too_few(count: int) -> str:
    """The reason to give for a log with so many episodes."""
    return (
        f"The log has {count} episode(s), and an interval takes {LEAST_EPISODES}. If the process "
        "runs on, name a column such as the day or the shift as its episode."
    )
