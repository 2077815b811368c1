"""`fit` for discrete actions: fitted Q iteration that looks ahead where it can trust a model."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from foretree.data.transitions import Transitions
from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.imagined import imagined_rounds
from foretree.learners.discrete.observed import observed_rounds
from foretree.learners.discrete.practice import logged_practice
from foretree.learners.discrete.problem import ROUNDS, Problem, Round
from foretree.learners.discrete.trust import looking_ahead_pays, trusted_model
from foretree.learners.published.ernst import tried_actions
from foretree.policy.anticipating import AnticipatingCore
from foretree.policy.policy import Policy
from foretree.regressors.trees.averaging import NO_EFFECT
from foretree.support.errors import keeping
from foretree.support.parallel import one_blas_thread
from foretree.support.progress import progress_bar


def fit_discrete(
    data: Transitions, *, discount: float, seed: int, progress: bool | None, **choices: Any
) -> Policy:
    """See `foretree.fit`. `choices` are the fields of `Choices`."""
    policy, notes = None, tried_actions(data)[1]
    with keeping(lambda: policy), progress_bar("Fitting", ROUNDS, progress) as advance:
        for better in policies(data, discount, Choices(**choices), np.random.default_rng(seed)):
            policy = replace(better, notes=notes + better.notes)
            advance()
    assert policy is not None
    return policy


def policies(
    data: Transitions,
    discount: float,
    choices: Choices,
    rng: np.random.Generator,
    *,
    own_log: bool = False,
    daring: bool = False,
) -> Iterator[Policy]:
    """A better policy after each growth of the trees.

    In our `own_log`, practice is only earlier guesses, so it just settles ties. A `daring` policy,
    for exploring, heads for the states that its model does not know.
    """
    # Threaded linear algebra would make the result depend on the number of cores.
    with one_blas_thread():
        problem = Problem.of(data, discount, rng)
        practice, is_real = logged_practice(problem, rng) if choices.caution else (None, False)
        reason, model, horizon, drift = trusted_model(problem, choices, own_log, daring, rng)
        if model is None:
            rounds = observed_rounds(problem, practice, choices, is_real and not own_log, rng)
        else:
            rounds = imagined_rounds(problem, practice, choices, model, rng)
        for number, each in enumerate(rounds, 1):
            core = AnticipatingCore(
                problem.view,
                each.q_forest,
                problem.tried,
                np.array(problem.bounds),
                problem.discount,
                practice,
                each.caution,
                model,
                horizon,
            )
            may_drop = horizon and choices.horizon is None and number == ROUNDS
            if may_drop and not looking_ahead_pays(core, problem, drift):
                core = replace(core, horizon=0)
                reason = "No look-ahead: it would gain less than the model's error could explain."
            settings = {
                "method": "anticipating_fqi",
                **asdict(choices),
                **(each.smoothing._asdict() if each.smoothing else {}),
                "model": model is not None,
                "horizon": core.horizon,
                "iterations": each.iterations,
                "converged": each.converged,
            }
            notes = (reason, *_explained(problem, each))
            yield Policy(core, data.schema, data.action_space, discount, settings, notes)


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
            f"Held-out rows were predicted best by nodes of {size} rows or more, with "
            f"{pooling:.0f} rows' weight on similar states and {shrinkage:g} on the state's mean."
        )
    if last.converged:
        yield f"Converged after {last.iterations} iterations."
    else:
        yield f"Not converged after {last.iterations} iterations: raise max_iterations."
