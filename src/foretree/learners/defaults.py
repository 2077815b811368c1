"""`fit` and `train`: the best method that foretree has for the kind of action."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions, declared_space
from foretree.data.cells import listing, suggestion
from foretree.data.history import without_history
from foretree.data.transitions import Transitions, require_transitions
from foretree.envs.experience import Env, opened
from foretree.logs.findings import LogWarning, findings
from foretree.models.encoders.choice import choose_camera
from foretree.models.overlap import variety
from foretree.models.plant import Plant, can_be_modelled, may_need_memory, obstacle
from foretree.planning.bellman import check_discount
from foretree.planning.limits import MoveLimits
from foretree.planning.objective import Band, bands_to_json, checked_bands
from foretree.policy.policy import Policy
from foretree.runs.loop import Callback, Run
from foretree.support.atomic import PathLike
from foretree.support.errors import InputError, require_whole
from foretree.support.parallel import one_blas_thread


def fit(
    data: Transitions,
    *,
    discount: float,
    seed: int = 0,
    progress: bool | None = None,
    leaves: int | None = None,
    budget: Mapping[Any, float] | None = None,
    max_move: Any = None,
    min_hold: int | None = None,
    keep: Mapping[str, tuple[float | None, float | None]] | None = None,
    disturbances: Sequence[str] | None = None,
    **choices: Any,
) -> Policy:
    """The best policy that we can get from a log, for discrete or continuous actions.

    It runs the checks of `check` first, and warns of what they find.

    Args:
        discount: What a reward one step later is worth now, from 0 to 1.
        progress: Whether to show a bar; by default, only in a terminal.
        leaves: For discrete actions: make the policy itself a rule of at most so many leaves.
        budget: For discrete actions: by action, the largest share of rows that may get it.
        max_move: The most that the action may change in a step: one number, or one by action.
        min_hold: The fewest steps for which an action is kept. `Policy.controller` obeys both.
        keep: By column, a low and a high to hold it between. None leaves an end open.
        disturbances: All the columns that the action does not move. By default they are found.
        choices: Settings to fix by hand rather than choose from the data. The policy's `settings`
            and `notes` say what was chosen and why.
    """
    require_transitions(data)
    check_discount(discount, bool(data.terminated.any()))
    require_whole("seed", seed, 0)
    if isinstance(data.action_space, DiscreteActions):
        from foretree.learners.discrete.choices import Choices
        from foretree.learners.discrete.offline import fit_discrete

        method: Callable[..., Policy] = fit_discrete
        _check_choices(Choices, choices)
        if isinstance(budget, Mapping):  # as a policy file can hold it
            budget = {str(label): share for label, share in budget.items()}
        choices |= {k: v for k, v in {"leaves": leaves, "budget": budget}.items() if v is not None}
    elif leaves is not None or budget is not None:
        raise InputError("leaves and budget apply to discrete actions only.")
    else:
        from foretree.learners.continuous.offline import fit_continuous

        method = fit_continuous
        _check_choices(method, choices)
    limits, bands = MoveLimits.of(max_move, min_hold, data.action_space), checked_bands(keep)
    camera, note = (None, "") if data.footage is None else choose_camera(data)
    data = data if camera is None else camera.watched(data)
    for problem in variety(data).problems + findings(data):
        warnings.warn(problem, LogWarning, stacklevel=2)

    def learner(rows: Transitions) -> Policy:
        return method(rows, discount=discount, seed=seed, progress=progress, **choices)

    try:
        policy = _best(data, learner, discount, seed, limits, bands, disturbances, choices)
    except BaseException as error:
        if (kept := getattr(error, "policy", None)) is not None:
            vars(error)["policy"] = replace(kept.trained_on(data), camera=camera)
        raise
    given = {
        "max_move": limits.to_json()["max_move"],
        "min_hold": min_hold,
        "keep": bands_to_json(bands),
        "disturbances": disturbances,
    }
    recipe = {"learner": "fit", "seed": int(seed), **choices} | {
        k: v for k, v in given.items() if v
    }
    found = policy.settings
    if found.get("needs_memory") is found.get("model") is False and not (leaves or disturbances):
        # Tests of prediction ruled both out, and judged no policy. So refits need not repeat them.
        recipe["model"] = False
    policy = replace(policy, camera=camera, notes=(note,) * bool(note) + policy.notes)
    return policy.trained_on(data if policy.schema.history else without_history(data), recipe)


def _best(
    data: Transitions,
    learner: Callable[[Transitions], Policy],
    discount: float,
    seed: int,
    limits: MoveLimits,
    keep: dict[str, Band],
    disturbances: Sequence[str] | None,
    choices: dict[str, Any],
) -> Policy:
    """A log of time series gets a model with memory, unless a learner's settings are given."""
    by_hand = choices.keys() - {"horizon"} or choices.get("horizon") == 0
    reason = f"{listing(choices)} was set by hand" if by_hand else obstacle(data)
    if reason and (keep or disturbances is not None):
        raise InputError(f"keep and disturbances need a planner, and here there is none: {reason}.")
    amounts = not isinstance(data.action_space, DiscreteActions)
    if by_hand or (reason and not (amounts and can_be_modelled(data))):
        return replace(learner(data), limits=limits)
    from foretree.learners.plants import fit_episodes, fit_plant

    # Threaded linear algebra would make the result depend on the number of cores.
    with one_blas_thread():
        rng = np.random.default_rng([seed, 3])
        if reason:
            return fit_episodes(data, partial(learner, data), limits, rng)
        plans, plant = keep or amounts, None
        if plans or may_need_memory(data, discount, deepcopy(rng), disturbances):
            plant = Plant.of(data, discount, rng, disturbances)
        if plant is None or not (plans or plant.needs_memory):
            policy = learner(data)
            return replace(
                policy, limits=limits, settings={**policy.settings, "needs_memory": False}
            )
        rival, horizon = partial(learner, without_history(data)), choices.get("horizon")
        return fit_plant(
            plant, rival, discount=discount, limits=limits, keep=keep, horizon=horizon, rng=rng
        )


def train(
    env: str | Env,
    *,
    steps: int,
    discount: float = 0.99,
    seed: int = 0,
    progress: bool | None = None,
    callback: Callback | None = None,
    checkpoint: PathLike | None = None,
    log: Transitions | None = None,
    max_move: Any = None,
    min_hold: int | None = None,
    **choices: Any,
) -> Policy:
    """The best policy that we can get from `steps` steps of trial and error.

    Ctrl-C or an error carries the best policy so far as `policy`, and the steps as `data`. Either
    is None if there is none yet.

    Args:
        env: A Gymnasium id or environment. Its actions are Discrete, MultiDiscrete, MultiBinary
            or a Box.
        steps: Every step counts, those of the warm-up too.
        callback: Called after each round of learning with the steps so far and the policy that
            would be returned now. Training stops if it returns true.
        checkpoint: A folder that gets each step as it is taken, and what each round has learned.
            The same call then resumes, and the stored steps count toward `steps`.
        log: Earlier experience to learn from as well. Its rows do not count toward `steps`.
        max_move, min_hold: As for `fit`. No trial breaks them either.

    The other arguments are those of `fit`. The policy has a `learning_curve`.
    """
    options = {"progress": progress, "callback": callback, "checkpoint": checkpoint, "log": log}
    run = Run(steps, discount, seed, choices, max_move, min_hold)
    return train_with_rows(env, run, **options)[0]


def train_with_rows(env: str | Env, run: Run, **options: Any) -> tuple[Policy, Transitions]:
    """`train`, which also gives the rows that the policy learned from."""
    with opened(env) as made:
        if isinstance(declared_space(made.action_space), DiscreteActions):
            from foretree.learners.discrete.choices import Choices
            from foretree.learners.discrete.competition import discrete_trainer

            _check_choices(Choices, run.choices)
            return run(made, discrete_trainer, **options)
        from foretree.learners.continuous.online import NetworkTrainer

        _check_choices(NetworkTrainer, run.choices)
        return run(made, NetworkTrainer, **options)


def _check_choices(method: Callable[..., object], choices: dict[str, Any]) -> None:
    known = [
        name for name, p in inspect.signature(method).parameters.items() if p.default is not p.empty
    ]
    for name in choices:
        if name not in known:
            raise InputError(
                f"{name!r} is not a setting for these actions. {suggestion(name, known)}"
            )
