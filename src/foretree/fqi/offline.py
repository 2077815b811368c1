"""`fit` for discrete actions: fitted Q iteration that looks ahead where it can trust a model."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from foretree.data.transitions import Transitions
from foretree.errors import InputError, keeping, require_whole
from foretree.fqi.averaging import NO_POOLING
from foretree.fqi.dynamics import fit_model, motion_errors
from foretree.fqi.imagined import imagined_return, imagined_rounds
from foretree.fqi.observed import observed_rounds
from foretree.fqi.problem import ROUNDS, Problem, Round
from foretree.fqi.published import tried_actions
from foretree.fqi.smoothing import NO_EFFECT
from foretree.policy.anticipating import MAX_HORIZON, AnticipatingCore, Model
from foretree.policy.policy import Policy
from foretree.progress import progress_bar

_MODEL_COLUMNS, _MODEL_ROWS = 32, 25  # at most so many columns; at least so many rows an action
#: The model is used if it explains all but this share of a step's motion and reward...
_TRUSTED_ERROR = 0.35
#: ...and is followed while it drifts by less than this share of the states' spread.
_TRUSTED_DRIFT = 0.02


@dataclass(frozen=True)
class Choices:
    """What may be set by hand. None means: choose from the data."""

    model: bool | None = None  #: whether a model fills in the actions that were not taken
    horizon: int | None = None  #: steps to look ahead with it when acting
    node_size: int | None = None  #: this and the next two are those of `Smoothing`
    pooling: float | None = None
    shrinkage: float | None = None
    caution: float = 1.0  #: how firmly to hold to logged practice; 0 ignores it
    trees: int = 40
    max_iterations: int = 2000  #: backups between two growths of the trees

    def __post_init__(self) -> None:
        for name, least in {"horizon": 0, "node_size": 2, "trees": 1, "max_iterations": 2}.items():
            if getattr(self, name) is not None:
                require_whole(name, getattr(self, name), least)
        for name in ("pooling", "shrinkage", "caution"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise InputError(f"{name} must be a number of at least 0, not {value!r}.")
        if (self.horizon or 0) > MAX_HORIZON:
            raise InputError(f"horizon must be at most {MAX_HORIZON}, not {self.horizon}.")
        if self.model not in (None, True, False):
            raise InputError(f"model must be true or false, not {self.model!r}.")
        if (self.horizon or self.model) and (self.smoothing or self.model is False):
            raise InputError(
                "A horizon above 0 needs a model; node_size, pooling and shrinkage apply without one."
            )

    @property
    def smoothing(self) -> dict[str, float]:
        given = {name: getattr(self, name) for name in ("node_size", "pooling", "shrinkage")}
        fixed = {name: value for name, value in given.items() if value is not None}
        return fixed | ({"pooling": NO_POOLING} if self.pooling == 0 else {})


def fit_discrete(
    data: Transitions, *, discount: float, seed: int, progress: bool | None, **choices: Any
) -> Policy:
    """See `foretree.fit`. `choices` are the fields of `Choices`."""
    tried, notes = tried_actions(data)
    policy = None
    with keeping(lambda: policy), progress_bar("Fitting", ROUNDS, progress) as advance:
        for policy in policies(
            data, discount, tried, notes, Choices(**choices), np.random.default_rng(seed)
        ):  # noqa: B007
            advance()
    assert policy is not None
    return policy


def policies(
    data: Transitions,
    discount: float,
    tried: np.ndarray,
    notes: tuple[str, ...],
    choices: Choices,
    rng: np.random.Generator,
    daring: bool = False,
) -> Iterator[Policy]:
    """A better policy after each growth of the trees.

    A `daring` one, for exploring, heads for the states that its model does not know.
    """
    # Threaded linear algebra would make the result depend on the number of cores.
    with threadpool_limits(1, "blas"):
        problem = Problem.of(data, discount, tried, rng)
        practice = problem.practice(rng) if choices.caution else None
        model, horizon, reason = _anticipation(problem, choices, daring, rng)
        effort: dict[str, Any] = {
            "n_trees": choices.trees,
            "limit": choices.max_iterations,
            "rng": rng,
        }
        if model is None:
            rounds = observed_rounds(
                problem, practice, caution=choices.caution, fixed=choices.smoothing, **effort
            )
        else:
            rounds = imagined_rounds(problem, model, practice, **effort)
        for number, each in enumerate(rounds, 1):
            core = AnticipatingCore(
                problem.view,
                each.q_forest,
                tried,
                np.array(problem.bounds),
                discount,
                practice,
                each.caution,
                model,
                horizon,
            )
            if model is not None and choices.horizon is None and number == ROUNDS:
                direct = replace(core, horizon=0)
                if imagined_return(direct, problem) > imagined_return(core, problem):
                    core, reason = direct, "No look-ahead: in the model, the trees alone do better."
            settings = {
                "method": "anticipating_fqi",
                **asdict(choices),
                **(each.smoothing._asdict() if each.smoothing else {}),
                "model": model is not None,
                "horizon": core.horizon,
                "iterations": each.iterations,
                "converged": each.converged,
            }
            told = (*notes, reason, *_explained(problem, each))
            yield Policy(core, data.schema, data.action_space, discount, settings, told)


def _anticipation(
    problem: Problem, choices: Choices, daring: bool, rng: np.random.Generator
) -> tuple[Model | None, int, str]:
    """The model and how far to look ahead with it, or none; and why."""
    if choices.model is False or choices.smoothing:
        return None, 0, "No model and no look-ahead, as set by hand."
    obstacle = _obstacle(problem)
    insists = bool(choices.model or choices.horizon)
    if obstacle and insists:
        raise InputError(f"A model, and so a horizon above 0, cannot be used here: {obstacle}.")
    if obstacle:
        return None, 0, f"No look-ahead: {obstacle}."
    missed = "No look-ahead: on held-out episodes a model misses {:.0%} of the {}."
    error, drift = motion_errors(problem, rng)
    if not (insists or error <= _TRUSTED_ERROR):
        return None, 0, missed.format(error, "motion")
    model, error = fit_model(problem, rng)
    if daring:
        model = replace(model, outside_value=problem.bounds[1])
    elif not (insists or error <= _TRUSTED_ERROR):
        return None, 0, missed.format(error, "reward")
    if choices.horizon is not None:
        return model, choices.horizon, f"Looks {choices.horizon} step(s) ahead, as set by hand."
    horizon = max(1, int(np.argmin([*(each <= _TRUSTED_DRIFT for each in drift), False])))
    return (
        model,
        horizon,
        (
            f"Looks {horizon} step(s) ahead: on held-out episodes the model is then off by "
            f"{drift[horizon - 1]:.2%} of the states' spread."
        ),
    )


def _obstacle(problem: Problem) -> str | None:
    """Why no model can be fitted and tested at all."""
    goes_on = ~problem.data.terminated
    if not goes_on.any() or problem.discount == 0:
        return "only the immediate reward counts"
    if problem.states.shape[1] > _MODEL_COLUMNS:
        return f"the observations have over {_MODEL_COLUMNS} features, too many for a model"
    if problem.is_table:
        return "the states are few and repeat, so they are looked up"
    if problem.data.next_allowed is not None and not problem.data.next_allowed[goes_on].all():
        return "a model cannot tell which actions will be allowed"
    rarest = np.bincount(
        problem.actions[goes_on & (problem.folds != 0)], minlength=problem.n_actions
    ).min()
    if rarest < _MODEL_ROWS or (goes_on & (problem.folds == 0)).sum() < 10:
        return "some action has too few rows to learn and test a model"
    return None


def _explained(problem: Problem, last: Round) -> Iterator[str]:
    if last.smoothing is None:
        yield "The model filled in the actions that the log did not take."
    elif problem.is_exact:
        yield "Rows are taken at face value: none disagree, and they repeat or are too few to test."
    elif last.smoothing.shrinkage >= NO_EFFECT:
        yield "Held-out rows show no effect of the action, so the policy follows logged practice."
    else:
        size, pooling, shrinkage = last.smoothing
        yield (
            f"Held-out rows were predicted best by nodes of {size} rows or more, with {pooling:.0f} "
            f"rows' weight on similar states and {shrinkage:g} on the state's average."
        )
    if last.converged:
        yield f"Converged after {last.iterations} iterations."
    else:
        yield f"Not converged after {last.iterations} iterations. Raise max_iterations, or lower the discount."
