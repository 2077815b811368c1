"""Fitted Q iteration on the logged rows alone, for when no model of the system can be trusted."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.convergence import fixed_point
from foretree.learners.discrete.problem import ROUNDS, Problem, Round, schedule
from foretree.learners.discrete.smoothing import MOST_SHRINKAGE, ChosenSmoothing, choose_smoothing
from foretree.policy.anticipating import Caution
from foretree.regressors.trees.averaging import NO_EFFECT, Averager, shared_trees
from foretree.regressors.trees.forest import Forest


def observed_rounds(
    problem: Problem,
    practice: Forest | None,
    choices: Choices,
    sceptical: bool,
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Alternate growing trees for the current targets with re-averaging their leaves.

    If `sceptical`, logged practice counts: actions are taken to have no effect until held-out rows
    show one, and those seldom taken are held back.
    """
    fixed, caution = choices.smoothing, choices.caution * sceptical
    rows = np.arange(len(problem.here))
    shares = None if practice is None else practice.predict(problem.states)[:, 0]
    values, iterations = np.zeros(len(rows)), 0
    choice = ChosenSmoothing.first(problem, fixed, shown=not sceptical)

    def averaging(targets: np.ndarray, choice: ChosenSmoothing, count: int) -> Averager:
        trees = shared_trees(
            *(problem.states, problem.here, problem.actions, problem.n_actions),
            *(targets, choice.baseline),
            node_size=choice.smoothing.node_size,
            n_trees=count,
            rng=rng,
        )
        return Averager(
            *(trees, problem.states, problem.here, problem.actions, problem.n_actions),
            *(problem.states, problem.data.weights),
        )

    def margin(choice: ChosenSmoothing) -> Caution:
        """The noise, over the number of rows that an action's estimate rests on."""
        size, pooling, shrinkage = choice.smoothing
        prior, nearby = (
            10 + min(shrinkage, MOST_SHRINKAGE),
            min(size + pooling * problem.n_actions, len(rows)),
        )
        return Caution(caution * choice.error / prior + problem.tie_break, nearby / prior)

    def step(averager: Averager, choice: ChosenSmoothing, values: np.ndarray) -> np.ndarray:
        q_values = averager.predict(problem.targets(values), choice.smoothing)
        return problem.next_values(
            q_values if shares is None else margin(choice).held_back(q_values, shares)
        )

    for number, (n_trees, tolerance) in enumerate(schedule(choices.trees), 1):
        targets, last = problem.targets(values), number == ROUNDS
        if not problem.face_value:
            smoothed = choose_smoothing(problem, targets, choice, fixed, rng)
            # Smoothing would erase a goal that was seldom reached, before its value has spread.
            choice = smoothed if number > 1 or sceptical or smoothed.is_noisy else choice
        held_out = None if choice.residuals is None else (targets, choice.residuals)
        averager = averaging(targets, choice, n_trees)
        solution = fixed_point(
            partial(step, averager, choice),
            values,
            discount=problem.discount,
            bounds=problem.bounds,
            tolerance=1e-9 if problem.face_value else tolerance,
            limit=choices.max_iterations,
            # On an exact table, repetition reaches the very values that tell near-ties apart.
            plain_steps=min(len(problem.states), 300) if problem.face_value else 0,
        )
        values, iterations = solution.values, iterations + solution.iterations
        final = problem.targets(values)
        q_forest = averager.forest(final, choice.smoothing)
        baseline = choice.baseline + (final - targets).mean()
        choice = choice._replace(baseline=baseline)
        if last and not problem.face_value and sum(choice.smoothing) > 10:
            # Values may vary over states far more sharply than the actions' effects do. Then the
            # effects are better fitted apart, on what the state leaves unexplained.
            whole = choose_smoothing(problem, final, choice, fixed, rng)
            rest = final - whole.baseline
            apart = choose_smoothing(
                problem, rest, whole._replace(baseline=np.zeros(len(rows))), fixed, rng
            )
            wider = sum(apart.smoothing[:2]) >= max(100, 4 * sum(whole.smoothing[:2]))
            if apart.smoothing.shrinkage < NO_EFFECT and wider and apart.error < whole.error:
                level = averager.forest(final, choice.smoothing._replace(shrinkage=NO_EFFECT))
                effects = averaging(rest, apart, n_trees).forest(rest, apart.smoothing)
                q_forest, choice = Forest.join([level, effects]), apart
        follows = shares is not None and choice.smoothing.shrinkage >= NO_EFFECT
        yield Round(
            q_forest,
            choice.smoothing,
            margin(choice),
            iterations,
            solution.converged,
            follows,
            held_out,
        )
