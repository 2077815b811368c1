"""`fit` and `train`: the best method that foretree has for the kind of action."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from foretree.bellman import check_discount
from foretree.data.actions import DiscreteActions, declared_space
from foretree.data.cells import suggestion
from foretree.data.transitions import Transitions, require_transitions
from foretree.envs.experience import Env, opened
from foretree.errors import InputError, require_whole
from foretree.logs.findings import LogWarning, findings
from foretree.policy.policy import Policy, recording


def fit(
    data: Transitions,
    *,
    discount: float,
    seed: int = 0,
    progress: bool | None = None,
    **choices: Any,
) -> Policy:
    """The best policy that we can get from a log, for discrete or continuous actions.

    It runs the checks of `check` first, and warns of what they find.

    Args:
        discount: What a reward one step later is worth now, from 0 to 1.
        progress: Whether to show a bar; by default, only in a terminal.
        choices: Settings to fix by hand rather than choose from the data. The policy's `settings`
            and `notes` say what was chosen and why.
    """
    require_transitions(data)
    check_discount(discount, bool(data.terminated.any()))
    require_whole("seed", seed, 0)
    if isinstance(data.action_space, DiscreteActions):
        from foretree.fqi.choices import Choices
        from foretree.fqi.offline import fit_discrete

        method: Callable[..., Policy] = fit_discrete
        _check_choices(Choices, choices)
    else:
        from foretree.arl.offline import fit_continuous

        method = fit_continuous
        _check_choices(method, choices)
    for problem in findings(data)[1]:
        warnings.warn(problem, LogWarning, stacklevel=2)
    recipe = {"learner": "fit", "seed": int(seed), **choices}
    with recording(lambda: data, recipe) as record:
        return record(method(data, discount=discount, seed=seed, progress=progress, **choices))


def train(
    env: str | Env,
    *,
    steps: int,
    discount: float = 0.99,
    seed: int = 0,
    progress: bool | None = None,
    callback: Callable[[int, Policy], bool | None] | None = None,
    **choices: Any,
) -> Policy:
    """The best policy that we can get from `steps` steps of trial and error.

    Args:
        env: A Gymnasium id or environment, with Discrete or Box actions.
        steps: Every step counts, those of the warm-up too.
        callback: Called after each round of learning with the steps so far and the policy that
            would be returned now. Training stops if it returns true.

    The other arguments are those of `fit`. The policy has a `learning_curve`.
    """
    check_discount(discount)
    require_whole("steps", steps)
    require_whole("seed", seed, 0)
    with opened(env) as made:
        if isinstance(declared_space(made.action_space), DiscreteActions):
            from foretree.fqi.choices import Choices
            from foretree.fqi.online import train_discrete

            method: Callable[..., Policy] = train_discrete
            _check_choices(Choices, choices)
        else:
            from foretree.arl.online import train_continuous

            method = train_continuous
            _check_choices(method, choices)
        return method(
            made,
            steps=steps,
            discount=discount,
            seed=seed,
            progress=progress,
            callback=callback,
            **choices,
        )


def _check_choices(method: Callable[..., object], choices: dict[str, Any]) -> None:
    known = [
        name for name, p in inspect.signature(method).parameters.items() if p.default is not p.empty
    ]
    for name in choices:
        if name not in known:
            raise InputError(
                f"{name!r} is not a setting for these actions. {suggestion(name, known)}"
            )
