"""Whether to use a model at all, and how far to look ahead with it."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.contests import MotionContests, outcome_contests
from foretree.learners.discrete.problem import ROUGH, Problem
from foretree.models.episodic.expected import ExpectedStep
from foretree.models.episodic.motion import MOST_COLUMNS, LoggedSteps
from foretree.models.validation import SIGNIFICANT
from foretree.planning.lookahead import imagined_return
from foretree.policy.anticipating import AnticipatingCore
from foretree.support.errors import InputError

_TRIALS = 16
_LOST = "No look-ahead: on held-out episodes a model predicts {} no better than logged rows do."


class Trust(NamedTuple):
    reason: str
    model: ExpectedStep | None = None
    horizon: int = 0
    drift: float = 0.0  #: the model's held-out error at that horizon


def trusted_model(
    problem: Problem, choices: Choices, own_log: bool, optimistic: bool, rng: np.random.Generator
) -> Trust:
    """A model if held-out episodes bear it out. An `optimistic` one is drawn to the unknown."""
    if choices.model is False or choices.smoothing:
        return Trust("No model and no look-ahead, as set by hand.")
    obstacle, insists = _obstacle(problem), bool(choices.model or choices.horizon)
    if obstacle and insists and not own_log:  # a later batch may remove the obstacle
        raise InputError(f"A model, and so a horizon above 0, cannot be used here: {obstacle}.")
    if obstacle:
        return Trust(f"No look-ahead: {obstacle}.")
    steps, successors = _steps(problem)
    motion, schema = MotionContests.of(steps, successors, problem.split, rng), problem.data.schema
    # A model overrides logged practice, so it bears the burden of proof. Our own log has none.
    if not insists and (lost := motion.lost(0 if own_log else SIGNIFICANT)):
        return Trust(_LOST.format(f"column {schema.columns[schema.feature_columns[lost[0]]]!r}"))
    outside = (problem.bounds[1], 0.0) if optimistic else _outside_value(problem, own_log)
    model, misses = ExpectedStep.of(steps, problem.folds == 0, outside, rng)
    if not (insists or optimistic):
        outcomes = outcome_contests(steps, misses, problem.split, rng)
        if names := [name for name, contest in outcomes.items() if contest.is_lost(0)]:
            return Trust(_LOST.format(f"the {names[0]}"))
        if not any(each.is_telling for each in (*motion.any_row, *outcomes.values())):
            return Trust(_LOST.format("each step"))
    if (horizon := choices.horizon) is not None:
        return Trust(f"Looks {horizon} step(s) ahead, as set by hand.", model, horizon)
    drift = motion.error(horizon := motion.horizon())
    reason = (
        f"Looks {horizon} step(s) ahead: on held-out episodes the model is then off by "
        f"{'under 0.01%' if drift < 1e-4 else f'{drift:.2%}'} of the spread in its worst column."
    )
    return Trust(reason, model, horizon, drift)


def _steps(problem: Problem) -> tuple[LoggedSteps, np.ndarray]:
    """The rows, and for each one a row that goes on from where it arrives, or -1."""
    data, states = problem.data, problem.states[problem.here].astype(float)
    leaving = np.full(len(problem.states), -1)
    leaving[problem.here[~data.terminated]] = np.flatnonzero(~data.terminated)
    rest = problem.states[problem.there] - states, data.rewards, data.terminated, problem.n_actions
    return LoggedSteps(states, problem.actions, *rest), leaving[problem.there]


def _outside_value(problem: Problem, own_log: bool) -> tuple[float, float]:
    """Halting is as bad as the worst ending, or as the worst running reward for good."""
    data, steps = problem.data, 1 / (1 - problem.discount)
    if own_log and not data.terminated.any():
        # Nothing has ever ended, so expect new ground to pay as its edge does. Fear of it would
        # keep every batch inside the range of the one before.
        return 0.0, steps
    return float(min(0, data.rewards.min(), steps * data.rewards[~data.terminated].min())), 0.0


class Rehearsal(NamedTuple):
    """How a policy does in its own model, from some of the logged starts."""

    looks_ahead: bool  #: whether that beats the trees alone by more than the model's error could
    earned: float
    falls_short: bool  #: of its own Q-values, by more than a rough round's tolerance

    @classmethod
    def of(cls, core: AnticipatingCore, problem: Problem, drift: float) -> Self:
        firsts = np.unique(problem.episodes, return_index=True)[1]
        # With few episodes, later rows stand in for the missing starts.
        rows = np.resize(firsts, _TRIALS) + np.arange(_TRIALS) // len(firsts)
        starts = problem.states[problem.here[rows % len(problem.here)]].astype(float)
        ahead, alone = (_imagined_return(x, starts) for x in (core, replace(core, horizon=0)))
        span = np.ptp(core.estimated(problem.states[:: 1 + len(problem.states) // 2000]))
        # A near tie goes to an all but exact model.
        looks_ahead = bool(ahead - alone >= (2 * drift - 1e-3) * span)
        earned, promised = ahead if looks_ahead else alone, core.estimated(starts).max(1).mean()
        return cls(looks_ahead, earned, bool(promised - earned > ROUGH * span))


def _imagined_return(core: AnticipatingCore, starts: np.ndarray) -> float:
    assert core.model is not None
    return imagined_return(
        starts,
        actor=lambda states: core.ranked(states).argmax(axis=1),
        critic=lambda states: core.estimated(states).max(axis=1),
        model=core.model.sample,
        discount=core.discount,
    )


def _obstacle(problem: Problem) -> str | None:
    """Why no model can be fitted and tested at all."""
    goes_on = ~problem.data.terminated
    if not goes_on.any() or problem.discount == 0:
        return "only the immediate reward counts"
    if problem.states.shape[1] > MOST_COLUMNS:
        return f"the observations have over {MOST_COLUMNS} features, too many for a model"
    if problem.repeats:
        return "the states are few and repeat, so they are looked up"
    if problem.data.next_allowed is not None and not problem.data.next_allowed[goes_on].all():
        return "a model cannot tell which actions will be allowed"
    parts = (goes_on & each for each in (problem.split.training(0), problem.split.held_out(0)))
    # A standard error takes two rows.
    if min(np.bincount(problem.actions[x], minlength=problem.n_actions).min() for x in parts) < 2:
        return "some action has too few rows to learn and test a model"
    return None
