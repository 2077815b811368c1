"""Fitted Q iteration on the logged rows alone, for when no model of the system can be trusted."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.convergence import fixed_point
from foretree.learners.discrete.problem import ROUNDS, Problem, Round, schedule
from foretree.learners.discrete.smoothing import MOST_SHRINKAGE, ChosenSmoothing, choose_smoothing
from foretree.policy.anticipating import Caution
from foretree.regressors.trees.averaging import NO_EFFECT, Averager, Smoothing
from foretree.regressors.trees.forest import Forest

_PRIOR_ROWS = 10  # the least weight of the guess that a rare action is worse
_PLAIN_STEPS = 300  # a budget
_LIGHT_SMOOTHING = 10  # rows: with less there is next to no noise, so a search is spared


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
    count, iterations = len(problem.here), 0
    shares = None if practice is None else practice.predict(problem.states)[:, 0]
    values = np.zeros(count)
    choice = ChosenSmoothing.start(Smoothing(**fixed), problem.data.rewards, not sceptical)

    def averaging(targets: np.ndarray, choice: ChosenSmoothing, n_trees: int) -> Averager:
        return problem.averager(targets, choice.baseline, choice.smoothing.node_size, n_trees, rng)

    def margin(choice: ChosenSmoothing) -> Caution:
        """The noise, over the number of rows that an action's estimate rests on."""
        size, pooling, shrinkage = choice.smoothing
        prior = _PRIOR_ROWS + min(shrinkage, MOST_SHRINKAGE)
        nearby = min(size + pooling * problem.n_actions, count)
        return Caution(caution * choice.error / prior + problem.tie_break, nearby / prior)

    def step(averager: Averager, choice: ChosenSmoothing, values: np.ndarray) -> np.ndarray:
        q_values = averager.predict(problem.targets(values), choice.smoothing)
        return problem.next_values(
            q_values if shares is None else margin(choice).held_back(q_values, shares)
        )

    for number, (n_trees, tolerance) in enumerate(schedule(choices.trees), 1):
        targets = problem.targets(values)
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
            plain_steps=min(len(problem.states), _PLAIN_STEPS) if problem.face_value else 0,
        )
        values, iterations = solution.values, iterations + solution.iterations
        final = problem.targets(values)
        q_forest = averager.forest(final, choice.smoothing)
        choice = choice._replace(baseline=choice.baseline + (final - targets).mean())
        if number == ROUNDS and not problem.face_value and sum(choice.smoothing) > _LIGHT_SMOOTHING:
            # Values may vary over states far more sharply than the actions' effects do. Then trees
            # of their own, on what the state leaves unexplained, predict held-out rows better.
            whole = choose_smoothing(problem, final, choice, fixed, rng)
            rest, start = final - whole.baseline, whole._replace(baseline=np.zeros(count))
            apart = choose_smoothing(problem, rest, start, fixed, rng)
            if apart.smoothing.shrinkage < NO_EFFECT and apart.error < whole.error:
                level = averager.forest(final, choice.smoothing._replace(shrinkage=NO_EFFECT))
                effects = averaging(rest, apart, n_trees).forest(rest, apart.smoothing)
                q_forest, choice = Forest.join([level, effects]), apart
        follows = shares is not None and choice.smoothing.shrinkage >= NO_EFFECT
        progress = iterations, solution.converged
        yield Round(q_forest, choice.smoothing, margin(choice), *progress, follows, held_out)
