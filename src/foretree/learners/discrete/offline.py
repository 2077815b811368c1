"""`fit` for discrete actions: the stack, trees, or trees with a model, as the log bears out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from foretree.data.split import LEAST_BLOCKS, some_rows
from foretree.data.transitions import Transitions
from foretree.learners.discrete import notes
from foretree.learners.discrete.budget import shares_of, with_budget
from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.effects import Decisions, StageFit
from foretree.learners.discrete.imagined import imagined_rounds
from foretree.learners.discrete.intercepts import without_intercepts
from foretree.learners.discrete.iteration import Iterate, challenge, iterated_fits
from foretree.learners.discrete.observed import observed_rounds
from foretree.learners.discrete.problem import ROUNDS, Problem, Round
from foretree.learners.discrete.rule import MOST_LEAVES, as_rule
from foretree.learners.discrete.smoothing import face_value_stands
from foretree.learners.discrete.stages import Stages
from foretree.learners.discrete.trust import Rehearsal, Trust, trusted_model
from foretree.learners.published.ernst import tried_actions
from foretree.models.practice import action_shares, node_size
from foretree.policy.anticipating import AnticipatingCore
from foretree.policy.policy import Policy
from foretree.policy.stacked import StackedCore, StageTest
from foretree.regressors.trees.forest import Forest
from foretree.support.errors import InputError, keeping, require_whole
from foretree.support.parallel import one_blas_thread
from foretree.support.progress import progress_bar

#: Budgets for long episodes: the rows that the stack iterates on; the trees' table of Q-values;
#: and the states times actions from which trees learn each action's share.
_STACK_ROWS, _TREE_VALUES, _SHARE_CELLS = 200_000, 30_000_000, 400_000
_NO_GAIN_AHEAD = "No look-ahead: it would gain less than the model's error could explain."


def fit_discrete(
    data: Transitions,
    *,
    discount: float,
    seed: int,
    progress: bool | None,
    leaves: int | None = None,
    budget: Mapping[Any, float] | None = None,
    **choices: Any,
) -> Policy:
    """See `foretree.fit`. `choices` are the fields of `Choices`."""
    if leaves is not None:
        require_whole("leaves", leaves, 1)
        if leaves > MOST_LEAVES:
            raise InputError(f"leaves must be at most {MOST_LEAVES}, not {leaves}.")
    if budget is not None:
        shares_of(budget, data.action_space)
    policy, untried, rng = None, tried_actions(data)[1], np.random.default_rng(seed)
    # A policy from a fit that was stopped would not keep to the rule's size or to the budget.
    whole = leaves is None and budget is None
    with (
        keeping(lambda: policy if whole else None),
        progress_bar("Fitting", ROUNDS, progress) as advance,
    ):
        for better in policies(data, discount, Choices(**choices), rng, must_rank=bool(budget)):
            policy = replace(better, notes=untried + better.notes)
            advance()
    assert policy is not None
    with one_blas_thread():
        if leaves is not None:
            return as_rule(policy, data, int(leaves), budget)
        return policy if budget is None else with_budget(policy, data, budget)


def policies(
    data: Transitions,
    discount: float,
    choices: Choices,
    rng: np.random.Generator,
    *,
    own_log: bool = False,
    optimistic: bool = False,
    must_rank: bool = False,
) -> Iterator[Policy]:
    """Ever better policies, of which the last is the result.

    In our `own_log`, practice is only earlier guesses, so it just settles ties. An `optimistic`
    policy, for exploring, heads for the states that its model does not know.
    """
    # Threaded linear algebra would make the result depend on the number of cores.
    with one_blas_thread():
        problem = Problem.of(data, discount, rng)
        problem = replace(problem, face_value=face_value_stands(problem, rng), must_rank=must_rank)
        is_image = problem.states.dtype == np.uint8
        may_stack = not (own_log or problem.face_value or is_image or choices.need_trees)
        if may_stack and (stages := Stages.of(problem)):
            problem = problem if stages.tests else without_intercepts(problem, rng)
            yield _stacked(problem, choices, stages.fit(problem, choices, rng), stages.tests)
            return
        trust = trusted_model(problem, choices, own_log, optimistic, rng)
        if may_stack := may_stack and trust.model is None:
            problem = without_intercepts(problem, rng)
        decisions = None if own_log else Decisions.of(problem, np.arange(len(data)), rng)
        if may_stack and decisions and len(problem.states) * problem.n_actions > _TREE_VALUES:
            for each_fit in iterated_fits(problem, decisions, problem.data.rewards, choices, rng):
                yield _iterated(problem, choices, each_fit)
            return
        randomised = decisions is not None and decisions.practice.randomised
        shares = _shares(problem, randomised, rng) if choices.caution else None
        built = partial(_anticipating, problem, choices, shares)
        if trust.model is not None:
            rounds = imagined_rounds(problem, shares, choices, trust.model, rng)
            yield from _rehearsed(rounds, built, problem, trust, choices, own_log)
            return
        sceptical = bool(choices.caution) and not (own_log or randomised)
        for number, each in enumerate(observed_rounds(problem, shares, choices, sceptical, rng), 1):
            yield built(trust, each)
            # By now the trees' targets hold the later rewards too, so the stack can challenge them.
            due = may_stack and number == ROUNDS - 1 and len(data) <= _STACK_ROWS
            if due and decisions and (winner := challenge(problem, decisions, each, choices, rng)):
                yield _iterated(problem, choices, winner)
                return


def _rehearsed(
    rounds: Iterator[Round],
    built: Callable[[Trust, Round], Policy],
    problem: Problem,
    trust: Trust,
    choices: Choices,
    own_log: bool,
) -> Iterator[Policy]:
    """Each round's policy. The last is run in its model, with and without looking ahead.

    Where states are sparse, trees can promise a safe cycle that does not exist. A policy that falls
    short of its promise gets another round, which adds the states that it heads for, and the one
    that earns more is kept. In our `own_log`, the next batch of real steps does that.
    """
    yield from (built(trust, each) for each in islice(rounds, ROUNDS - 1))
    best = -np.inf
    for each in rounds:
        policy = built(trust, each)
        if choices.horizon is not None:
            yield policy
            return
        assert isinstance(policy.core, AnticipatingCore)
        rehearsal = Rehearsal.of(policy.core, problem, trust.drift)
        if rehearsal.earned > best or best == -np.inf:
            best, blind = rehearsal.earned, trust._replace(reason=_NO_GAIN_AHEAD, horizon=0)
            yield policy if rehearsal.looks_ahead else built(blind, each)
        if own_log or not rehearsal.falls_short:
            return


def _iterated(problem: Problem, choices: Choices, last: Iterate) -> Policy:
    policy = _stacked(problem, choices, [last.fit], ())
    settings = {**policy.settings, "iterations": last.number, "converged": last.settled}
    said = *notes.of_hidden_stages(problem), notes.of_fits(last.number, last.settled)
    return replace(policy, settings=settings, notes=policy.notes + said)


def _stacked(
    problem: Problem, choices: Choices, fits: list[StageFit], tests: tuple[StageTest, ...]
) -> Policy:
    core, data = StackedCore(problem.view, tuple(fit.stage for fit in fits), tests), problem.data
    stages = [
        {name: getattr(fit, name) for name in ("randomised", "evidence", "departs", "weights")}
        for fit in fits
    ]
    settings = {"method": "stacked_q_learning", **vars(choices), "model": False, "horizon": 0}
    settings |= {"stages": stages, "iterations": len(fits), "converged": True}
    settings["follows_practice"] = not any(fit.departs or fit.randomised for fit in fits)
    said = notes.of_stack(fits, data.action_space)
    return Policy(core, data.schema, data.action_space, problem.stated_discount, settings, said)


def _shares(problem: Problem, randomised: bool, rng: np.random.Generator) -> Forest | None:
    """Trees for each action's share. Of random actions, they only tell which were never tried."""
    if (count := problem.n_actions) == 1:
        return None
    total, most = len(problem.here), _SHARE_CELLS // count
    rows = some_rows(total, total if len(problem.states) <= most else most, rng)
    states = problem.states[problem.here[rows]]
    # A state that is met once shows one action. That does not make the others untried near it.
    looked_up = problem.face_value and (problem.repeats or total < LEAST_BLOCKS)
    size = 2 if looked_up else node_size(states, count)
    forest = action_shares(states, problem.actions[rows], count, size, rng)
    return None if randomised and forest.predict(states).all() else forest


def _anticipating(
    problem: Problem, choices: Choices, shares: Forest | None, trust: Trust, last: Round
) -> Policy:
    reason, model, horizon, _ = trust
    core = AnticipatingCore(
        *(problem.view, last.q_forest, problem.tried, np.array(problem.bounds), problem.discount),
        *(shares, last.caution, model, horizon),
    )
    settings = {
        "method": "anticipating_fqi",
        **vars(choices),
        **(last.smoothing._asdict() if last.smoothing else {}),
        "model": model is not None,
        "horizon": core.horizon,
        "iterations": last.iterations,
        "converged": last.converged,
        "follows_practice": last.follows_practice,
    }
    data, said = problem.data, (reason, *notes.of_trees(problem, last))
    return Policy(core, data.schema, data.action_space, problem.stated_discount, settings, said)
