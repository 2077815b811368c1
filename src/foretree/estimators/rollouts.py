"""Running the policy in several models, each fitted on a resample of the log's episodes."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.split import FOLDS, some_rows
from foretree.estimators.held_out import HeldOutPolicies
from foretree.estimators.target_policy import drawn
from foretree.estimators.trajectories import Trajectories
from foretree.estimators.weights import EvaluationProblem
from foretree.models.episodic.motion import MOST_COLUMNS, LoggedSteps
from foretree.models.episodic.sampled import SampledStep
from foretree.planning.rollout import rollout
from foretree.regressors.trees.grow import Grower, Limits
from foretree.support.workers import map_tasks

_LEVELS = 32  #: a column with no more values than this is not a measurement
_STEPS, _LEAST_STARTS = 40_000, 40  #: imagined steps in all, unless that leaves too few starts


class Rollouts(NamedTuple):
    terms: np.ndarray  #: (models, episodes): their mean over episodes is the estimate
    uncovered: float  #: the share of imagined decisions that the log does not cover
    span: float  #: the range of imagined and logged returns


def logged_steps(log: Trajectories, timed: bool) -> LoggedSteps | None:
    """None unless the observations are a few measurements, with no blanks.

    Categories and flags may be among them if they stay as they are, and so may counters.
    A state ends with its step, which is 0 unless the log is `timed`.
    """
    data, schema = log.data, log.data.schema
    if len(schema.columns) > MOST_COLUMNS or not (log.allowed is None or log.allowed.all()):
        return None
    points = np.column_stack([log.observations.reshape(len(log.origin), -1), log.clock * timed])
    states = points[: len(data)].astype(float)
    changes = np.where(data.terminated[:, None], 0, points[log.after] - states)
    ordered = np.sort(states[:: 1 + len(states) // 5000], axis=0)
    few = np.count_nonzero(np.diff(ordered, axis=0), axis=0) < _LEVELS
    few[[schema.columns.index(field.name) for field in schema.fields if field.categories]] = True
    going = changes[~data.terminated][:, few]
    if np.isnan(points).any() or not np.allclose(going, going[:1], rtol=1e-4, atol=0):
        return None
    count = len(data.action_space) if isinstance(data.action_space, DiscreteActions) else 1
    return LoggedSteps(states, data.encoded_actions, changes, data.rewards, data.terminated, count)


def roll_out(
    policies: HeldOutPolicies,
    steps: LoggedSteps,
    problem: EvaluationProblem,
    rng: np.random.Generator,
) -> Rollouts:
    """Each model runs the policy from the same logged starts.

    A model takes two of the folds (balanced half-samples; McCarthy, 1969), or for a cross-fitted
    policy the fold that it did not see.
    """
    log, parts = policies.log, combinations(range(FOLDS), 2 if len(policies.targets) == 1 else 1)
    used = [np.isin(policies.folds, part) for part in parts]
    seeds = rng.integers(2**63, size=len(used)).tolist()
    models = map_tasks(_fitted, (steps, log.episode), zip(used, seeds, strict=True))
    length = min(problem.horizon, 3 * len(steps.ends) // max(steps.ends.sum(), 1))
    picked = some_rows(len(log), max(_LEAST_STARTS, _STEPS // (len(models) * length)), rng)
    returns, uncovered, decisions = _run(
        policies, steps, problem, models, steps.states[log.starts[picked]], rng
    )
    terms = _terms(returns.reshape(len(models), -1), picked, len(log))
    span = np.ptp(np.append(returns, log.returns(problem.discount, problem.horizon)))
    return Rollouts(terms, float(uncovered.sum() / decisions.sum()), float(span))


def _fitted(shared: tuple[LoggedSteps, np.ndarray], item: tuple[np.ndarray, int]) -> SampledStep:
    (steps, episode), (used, seed) = shared, item
    return SampledStep.of(steps, np.flatnonzero(used[episode]), np.random.default_rng(seed))


def _run(
    policies: HeldOutPolicies,
    steps: LoggedSteps,
    problem: EvaluationProblem,
    models: list[SampledStep],
    starts: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """By model and start, discounted sums: of rewards, of uncovered steps, and of 1."""
    targets, data = policies.targets, policies.log.data
    logged = np.vstack([steps.states, steps.states + steps.changes])
    low, high, margin = logged.min(axis=0), logged.max(axis=0), 0.05 * np.ptp(logged, axis=0)
    paid = data.rewards.min() - np.ptp(data.rewards), data.rewards.max() + np.ptp(data.rewards)
    whole = (logged == logged.round()).all(axis=0)
    rows = some_rows(len(steps.ends), 20_000, rng)
    coverage = Grower(steps.states[rows]).grow(
        problem.uncovered[rows, :1], n_trees=8, rng=rng, limits=Limits(min_samples_split=10)
    )[0]

    # The last column of `runs` numbers them, and so tells each one's model and policy.
    def actor(runs: np.ndarray, _: int) -> np.ndarray:
        decisions = np.empty((len(runs), len(data.action_space)))
        for number, target in enumerate(targets):
            if (at := runs[:, -1] // len(starts) % len(targets) == number).any():
                decisions[at] = target(runs[at, :-2].reshape(-1, *data.schema.shape))
        return decisions if steps.actions.ndim > 1 else drawn(decisions, rng)

    def sample(runs: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        states, numbers = runs[:, :-1], runs[:, -1].astype(int)
        following, (rewards, ends) = np.empty_like(states), np.empty((2, len(runs)))
        for number, model in enumerate(models):
            if (at := numbers // len(starts) == number).any():
                outcome = model.sample(states[at], actions[at], rng.random(at.sum()))
                following[at], rewards[at], ends[at] = outcome
        following = following.clip(low - 2 * margin, high + 2 * margin)
        following[:, whole] = following[:, whole].clip(low[whole], high[whole]).round()
        outside = ((states < low - margin) | (states > high + margin)).any(axis=1)
        uncovered = np.maximum(outside, coverage.predict(states)[:, 0, 0])
        gained = np.array([rewards.clip(*paid), uncovered, np.ones(len(runs))])
        return np.column_stack([following, numbers])[ends == 0], numbers, gained

    totals = np.zeros((3, len(models) * len(starts)))
    runs = np.column_stack([np.tile(starts, (len(models), 1)), np.arange(totals.shape[1])])
    outcomes = rollout(sample, actor, runs, problem.horizon)[1]
    for step, (numbers, gained) in enumerate(zip(*outcomes, strict=True)):
        totals[:, numbers] += problem.discount**step * gained
    return totals


def _terms(returns: np.ndarray, picked: np.ndarray, episodes: int) -> np.ndarray:
    """Returns (models, picked starts) as terms whose spreads are those of starts and of models.

    The luck of single runs is counted once, among the starts.
    """
    mean, by_model, by_start = returns.mean(), returns.mean(axis=1), returns.mean(axis=0)
    luck = (returns - by_model[:, None] - by_start).var() / (len(picked) - 1)
    real = np.sqrt(max(0.0, 1 - luck / by_model.var())) if by_model.var() else 0.0
    terms = np.full(episodes, mean)
    terms[picked] += (by_start - mean) * episodes / len(picked)
    return np.asarray(terms + real * (by_model - mean)[:, None])
