"""`fit` and `train`: the best method that foretree has for the kind of action."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from foretree.data.actions import DiscreteActions, declared_space
from foretree.data.cells import suggestion
from foretree.data.transitions import Transitions, require_transitions
from foretree.envs.experience import Env, opened
from foretree.logs.findings import LogWarning, findings
from foretree.planning.bellman import check_discount
from foretree.policy.policy import Policy
from foretree.runs.loop import Callback, Run
from foretree.support.atomic import PathLike
from foretree.support.errors import InputError, require_whole


def fit(
    data: Transitions,
    *,
    discount: float,
    seed: int = 0,
    progress: bool | None = None,
    leaves: int | None = None,
    budget: Mapping[Any, float] | None = None,
    **choices: Any,
) -> Policy:
    """The best policy that we can get from a log, for discrete or continuous actions.

    It runs the checks of `check` first, and warns of what they find.

    Args:
        discount: What a reward one step later is worth now, from 0 to 1.
        progress: Whether to show a bar; by default, only in a terminal.
        leaves: For discrete actions: make the policy itself a rule of at most so many leaves.
        budget: For discrete actions: by action, the largest share of rows that may get it.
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
    for problem in findings(data)[1]:
        warnings.warn(problem, LogWarning, stacklevel=2)
    try:
        policy = method(data, discount=discount, seed=seed, progress=progress, **choices)
    except BaseException as error:
        if (kept := getattr(error, "policy", None)) is not None:
            vars(error)["policy"] = kept.trained_on(data)
        raise
    return policy.trained_on(data, {"learner": "fit", "seed": int(seed), **choices})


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
    **choices: Any,
) -> Policy:
    """The best policy that we can get from `steps` steps of trial and error.

    Ctrl-C or an error carries the best policy so far as `policy`, and the steps as `data`. Either
    is None if there is none yet.

    Args:
        env: A Gymnasium id or environment, with Discrete or Box actions.
        steps: Every step counts, those of the warm-up too.
        callback: Called after each round of learning with the steps so far and the policy that
            would be returned now. Training stops if it returns true.
        checkpoint: A folder that gets each step as it is taken, and what each round has learned.
            The same call then resumes, and the stored steps count toward `steps`.
        log: Earlier experience to learn from as well. Its rows do not count toward `steps`.

    The other arguments are those of `fit`. The policy has a `learning_curve`.
    """
    options = {"progress": progress, "callback": callback, "checkpoint": checkpoint, "log": log}
    return train_with_rows(env, Run(steps, discount, seed, choices), **options)[0]


def train_with_rows(env: str | Env, run: Run, **options: Any) -> tuple[Policy, Transitions]:
    """`train`, which also gives the rows that the policy learned from."""
    with opened(env) as made:
        if isinstance(declared_space(made.action_space), DiscreteActions):
            from foretree.learners.discrete.choices import Choices
            from foretree.learners.discrete.online import DiscreteTrainer

            _check_choices(Choices, run.choices)
            return run(made, DiscreteTrainer, **options)
        from foretree.learners.continuous.online import ContinuousTrainer

        _check_choices(ContinuousTrainer, run.choices)
        return run(made, ContinuousTrainer, **options)


def _check_choices(method: Callable[..., object], choices: dict[str, Any]) -> None:
    known = [
        name for name, p in inspect.signature(method).parameters.items() if p.default is not p.empty
    ]
    for name in choices:
        if name not in known:
            raise InputError(
                f"{name!r} is not a setting for these actions. {suggestion(name, known)}"
            )
