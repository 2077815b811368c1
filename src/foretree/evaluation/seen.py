"""Keeping a policy from being judged on the episodes that trained it."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from foretree.data.transitions import Transitions
from foretree.defaults import fit
from foretree.errors import InputError
from foretree.evaluation.episodes import Episodes
from foretree.evaluation.estimate import CannotTell
from foretree.evaluation.targets import Target, restacked
from foretree.fqi.problem import some_rows
from foretree.fqi.published import fitted_q_iteration
from foretree.policy.policy import Policy
from foretree.policy.training import RARE, Training, marks, repeating
from foretree.workers import map_tasks

FOLDS = 4
LEAST_EPISODES = 20
#: Time and memory grow with the rows times the horizon. Past this, episodes are sampled.
_MOST_WORK = 10**8
_LEARNERS: dict[str, Any] = {"fit": fit, "fitted_q_iteration": fitted_q_iteration}


class Judging(NamedTuple):
    """Episode e of `log` is judged with `targets[groups[e]]`, which did not learn from it."""

    log: Episodes
    targets: list[Target]
    groups: np.ndarray
    inflation: float = 1.0  #: of the variance, for the targets' not being the policy itself
    notes: tuple[str, ...] = ()

    def bounded(self, horizon: int, rng: np.random.Generator) -> "Judging":
        """With few enough episodes to fit in memory."""
        log = self.log
        kept = some_rows(len(log), max(2, len(log) * _MOST_WORK // (len(log.data) * horizon)), rng)
        if len(kept) == len(log):
            return self
        note = f"To bound the work, {len(kept):,} of {len(log):,} episodes were drawn."
        log = Episodes.of(log.data[np.isin(log.episode, kept)])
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


def fair_judging(target: Target, log: Episodes, rng: np.random.Generator) -> Judging:
    """Leave out the episodes that trained the policy or, if they are most of the log, cross-fit."""
    policy, data, notes = target.policy, log.data, tuple[str, ...]()
    if isinstance(policy, Policy):
        if policy.training is None:
            raise CannotTell(
                "The policy does not record which rows trained it, so they may be in this log. "
                "Fit it again or, if you know that they are not, evaluate policy.act instead."
            )
        observed = _as_observed(policy, data)
        seen = _seen(policy.training, observed, rng)
        fresh = len(np.unique(data.episodes[~seen]))
        whole = seen.sum() >= 0.8 * len(policy.training.rows)
        if whole and policy.training.recipe and (seen.mean() > 0.75 or fresh < LEAST_EPISODES):
            return _cross_fitted(target, log, rng)
        if seen.any() and fresh < LEAST_EPISODES:
            remedy = ", or on the whole training log" if policy.training.recipe else ""
            raise CannotTell(
                f"The policy was trained on {seen.mean():.0%} of these rows, which would flatter "
                f"it. Evaluate it on {LEAST_EPISODES} or more other episodes{remedy}."
            )
        if seen.any():
            count = len(np.unique(data.episodes[seen]))
            notes = (f"{count:,} episode(s) that trained the policy were left out.",)
            log = Episodes.of(data[~seen])
    return Judging(log, [target], np.zeros(len(log), int), notes=notes)


def _as_observed(policy: Policy, data: Transitions) -> Transitions:
    """The log with just the policy's columns, in its order."""
    if data.schema == policy.schema:
        return data
    part = data[:]
    vars(part).update(
        observations=restacked(data.observations, data.schema, policy.schema),
        next_observations=restacked(data.next_observations, data.schema, policy.schema),
        schema=policy.schema,
    )
    return part


def _seen(training: Training, data: Transitions, rng: np.random.Generator) -> np.ndarray:
    """Which rows belong to episodes that trained the policy."""
    rows, episodes = marks(data, training.with_rewards)
    places = np.unique(data.episodes, return_inverse=True)[1]
    if (chance := repeating(training.rows)) < RARE:
        # Rows are unique, so even part of an episode is recognised.
        matches, lengths = np.bincount(places, np.isin(rows, training.rows)), np.bincount(places)
        return np.asarray(matches > 10 * chance * lengths)[places]
    copies, beyond_chance = _copies(training.episodes, episodes, rng)
    if repeating(training.episodes) < RARE or (
        beyond_chance and copies.sum() == min(len(episodes), len(training.episodes))
    ):
        if copies.any():
            return np.asarray(copies[places])
    elif beyond_chance:
        raise CannotTell(_MIXED)
    if _copies(training.rows, rows, rng)[1]:
        raise CannotTell(_MIXED)
    return np.zeros(len(rows), bool)


_MIXED = (
    "This log shares more rows with the policy's training than chance explains, and they look like "
    "the others, so they cannot be left out. Evaluate on a separate log, or on the training log."
)


def _copies(
    known: np.ndarray, new: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Which of `new` pair off with one of `known`, and whether more do than luck would give.

    With few states and outcomes, fresh episodes equal old ones all the time. So the count is
    compared with those of random deals of the same episodes into two logs.
    """
    kinds = np.unique(np.append(known, new), return_inverse=True)[1]
    totals, kinds = np.bincount(kinds), kinds[len(known) :]
    counts = np.bincount(kinds, minlength=len(totals))
    order = np.lexsort((rng.random(len(kinds)), kinds))
    rank = np.empty(len(kinds), int)
    rank[order] = np.arange(len(kinds)) - (np.cumsum(counts) - counts)[kinds[order]]
    copies = rank < (totals - counts)[kinds]
    deals = (rng.multivariate_hypergeometric(totals, len(new)) for _ in range(20))
    shortest = min(len(known), len(new))
    unpaired = [shortest - np.minimum(deal, totals - deal).sum() for deal in deals]
    shortfall = shortest - copies.sum()
    everything = shortfall == 0 and (
        min(unpaired) > 3
        or (len(known) == len(new) and max(unpaired) > 0)
        or np.array_equal(known, np.sort(new))
    )
    return copies, bool(everything or shortfall < np.mean(unpaired) - 5 * np.std(unpaired) - 2)


def _cross_fitted(target: Target, log: Episodes, rng: np.random.Generator) -> Judging:
    """Train the same way on all but each fold."""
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
    return Judging(log, targets, groups, 1 + min(1.0, 3 * float(unlike)), (note,))


def _refitted(shared: tuple[Transitions, np.ndarray, float, dict[str, Any]], fold: int) -> Policy:
    data, folds, discount, recipe = shared
    learner, settings = (
        _LEARNERS[recipe["learner"]],
        {k: v for k, v in recipe.items() if k != "learner"},
    )
    policy: Policy = learner(data[folds != fold], discount=discount, progress=False, **settings)
    return policy


def too_few(count: int) -> str:
    """The reason to give for a log with so many episodes."""
    return (
        f"The log has {count} episode(s), and an interval takes {LEAST_EPISODES}. If the process "
        "runs on, name a column such as the day or the shift as its episode."
    )
