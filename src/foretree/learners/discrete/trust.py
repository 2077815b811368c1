"""Whether to use a model at all, and how far to look ahead with it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.dynamics import fit_model, motion_errors
from foretree.learners.discrete.problem import Problem
from foretree.planning.lookahead import look_ahead
from foretree.policy.anticipating import AnticipatingCore
from foretree.policy.model import Model
from foretree.support.errors import InputError

_MODEL_COLUMNS, _MODEL_ROWS = 32, 25  # at most so many columns; at least so many rows an action
#: The model is used if it explains all but this share of a step's motion and reward...
_TRUSTED_ERROR = 0.35
#: ...and is followed while it drifts by less than this share of the states' spread.
_TRUSTED_DRIFT = 0.02
_TRIALS, _TRIAL_STEPS = 16, 200


class Trust(NamedTuple):
    reason: str
    model: Model | None = None
    horizon: int = 0
    drift: float = 0.0  #: the model's held-out error at that horizon


def trusted_model(
    problem: Problem, choices: Choices, own_log: bool, daring: bool, rng: np.random.Generator
) -> Trust:
    """A model if held-out episodes bear it out. A `daring` one is drawn to the unknown."""
    if choices.model is False or choices.smoothing:
        return Trust("No model and no look-ahead, as set by hand.")
    obstacle, insists = _obstacle(problem), bool(choices.model or choices.horizon)
    if obstacle and insists and not own_log:  # a later batch may remove the obstacle
        raise InputError(f"A model, and so a horizon above 0, cannot be used here: {obstacle}.")
    if obstacle:
        return Trust(f"No look-ahead: {obstacle}.")
    missed = "No look-ahead: on held-out episodes a model misses {:.0%} of the {}."
    error, drift = motion_errors(problem, rng)
    if not (insists or error <= _TRUSTED_ERROR):
        return Trust(missed.format(error, "motion"))
    model, error = fit_model(problem, rng)
    if daring:
        model = replace(model, outside_value=(problem.bounds[1], 0.0))
    elif not (insists or error <= _TRUSTED_ERROR):
        return Trust(missed.format(error, "reward"))
    elif own_log and not problem.data.terminated.any():
        # Nothing has ever ended, so expect new ground to pay as its edge does. Fear of it would
        # keep every batch inside the range of the one before.
        model = replace(model, outside_value=(0.0, 1 / (1 - problem.discount)))
    if choices.horizon is not None:
        return Trust(
            f"Looks {choices.horizon} step(s) ahead, as set by hand.", model, choices.horizon
        )
    horizon = max(1, int(np.argmin([*(each <= _TRUSTED_DRIFT for each in drift), False])))
    reason = (
        f"Looks {horizon} step(s) ahead: on held-out episodes the model is then off by "
        f"{drift[horizon - 1]:.2%} of the states' spread."
    )
    return Trust(reason, model, horizon, drift[horizon - 1])


def looking_ahead_pays(core: AnticipatingCore, problem: Problem, drift: float) -> bool:
    """Whether it beats the trees alone, in the model, by more than the model's error could."""
    gain = _imagined_return(core, problem) - _imagined_return(replace(core, horizon=0), problem)
    span = np.ptp(core.estimated(problem.states[:: 1 + len(problem.states) // 2000]))
    return bool(gain >= (2 * drift - 1e-3) * span)  # a near tie goes to an all but exact model


def _imagined_return(core: AnticipatingCore, problem: Problem) -> float:
    """What the policy earns in its own model, from some of the logged starts."""
    assert core.model is not None
    firsts = np.unique(problem.episodes, return_index=True)[1]
    # With few episodes, later rows stand in for the missing starts.
    rows = np.resize(firsts, _TRIALS) + np.arange(_TRIALS) // len(firsts)
    starts = problem.states[problem.here[rows % len(problem.here)]].astype(float)

    def actor(states: np.ndarray) -> np.ndarray:
        return np.asarray(core.ranked(states[:, 0]).argmax(axis=1)[:, None, None])

    scenarios = look_ahead(
        starts,
        actor(starts[:, None]),
        actor=actor,
        critic=lambda states: core.estimated(states).max(axis=-1),
        model=core.model,
        horizon=min(_TRIAL_STEPS, int(4 / max(1 - problem.discount, 1e-9))),
        discount=problem.discount,
    )
    return float(scenarios.scores.mean())


def _obstacle(problem: Problem) -> str | None:
    """Why no model can be fitted and tested at all."""
    goes_on = ~problem.data.terminated
    if not goes_on.any() or problem.discount == 0:
        return "only the immediate reward counts"
    if problem.states.shape[1] > _MODEL_COLUMNS:
        return f"the observations have over {_MODEL_COLUMNS} features, too many for a model"
    if (np.bincount(problem.here)[problem.here] > 1).mean() > 0.5:
        return "the states are few and repeat, so they are looked up"
    if problem.data.next_allowed is not None and not problem.data.next_allowed[goes_on].all():
        return "a model cannot tell which actions will be allowed"
    rarest = np.bincount(
        problem.actions[goes_on & (problem.folds != 0)], minlength=problem.n_actions
    ).min()
    if rarest < _MODEL_ROWS or (goes_on & (problem.folds == 0)).sum() < 10:
        return "some action has too few rows to learn and test a model"
    return None
