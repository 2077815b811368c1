"""Fitted Q iteration on the logged rows alone, for when no model of the system can be trusted."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from foretree.fqi.averaging import Averager, Smoothing
from foretree.fqi.convergence import fixed_point
from foretree.fqi.problem import ROUNDS, Problem, Round
from foretree.fqi.smoothing import NO_EFFECT, Choice, choose_smoothing, shared_trees
from foretree.trees.forest import Forest


def observed_rounds(
    problem: Problem,
    practice: Forest | None,
    *,
    caution: float,
    fixed: dict[str, float],
    n_trees: int,
    limit: int,
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Alternate growing trees for the current targets with re-averaging their leaves."""
    rows = np.arange(len(problem.here))
    shares = None if practice is None else practice.predict(problem.states)[:, 0]
    values, iterations = np.zeros(len(rows)), 0
    smoothing = Smoothing()._replace(**fixed)  # type: ignore[arg-type]
    choice = Choice(smoothing, 0.0, np.full(len(rows), problem.data.rewards.mean()), shown=False)

    def averaging(targets: np.ndarray, choice: Choice, count: int) -> Averager:
        trees = shared_trees(
            problem, rows, targets, choice.baseline, choice.smoothing.node_size, count, rng
        )
        return Averager(
            trees, problem.states, problem.here, problem.actions, problem.n_actions, problem.states
        )

    def margin(choice: Choice) -> float:
        """Smoothing scales down the differences between actions, so it scales this down too."""
        size, pooling, shrinkage = choice.smoothing
        rows_behind = min(size / problem.n_actions + pooling + shrinkage, len(rows))
        return caution * choice.error / (10 + rows_behind) + problem.tie_break

    def step(averager: Averager, choice: Choice, values: np.ndarray) -> np.ndarray:
        q_values = averager.predict(problem.targets(values), choice.smoothing)
        return problem.next_values(q_values, shares, margin(choice))

    for number in range(1, ROUNDS + 1):
        targets, last = problem.targets(values), number == ROUNDS
        if not problem.is_exact:
            choice = choose_smoothing(problem, targets, choice, fixed, rng)
        averager = averaging(targets, choice, n_trees if last else -(-n_trees // 3))
        solution = fixed_point(
            partial(step, averager, choice),
            values,
            discount=problem.discount,
            bounds=problem.bounds,
            tolerance=1e-6 if problem.is_exact else 2e-3 if last else 2e-2,
            limit=limit,
        )
        values, iterations = solution.values, iterations + solution.iterations
        final = problem.targets(values)
        q_forest = averager.forest(final, choice.smoothing)
        baseline = choice.baseline + (final - targets).mean()
        choice = choice._replace(baseline=baseline)
        if last and not (problem.is_exact or problem.is_table) and sum(choice.smoothing) > 10:
            # Values may vary over states far more sharply than the actions' effects do. Then the
            # effects are better fitted apart, on what the state leaves unexplained.
            whole = choose_smoothing(problem, final, choice, fixed, rng)
            rest = final - whole.baseline
            apart = choose_smoothing(
                problem, rest, whole._replace(baseline=np.zeros(len(rows))), fixed, rng
            )
            wider = sum(apart.smoothing[:2]) >= max(100, 4 * sum(whole.smoothing[:2]))
            if apart.shown and wider and apart.error < whole.error:
                level = averager.forest(final, choice.smoothing._replace(shrinkage=NO_EFFECT))
                effects = averaging(rest, apart, n_trees).forest(rest, apart.smoothing)
                q_forest, choice = Forest.join([level, effects]), apart
        yield Round(q_forest, choice.smoothing, margin(choice), iterations, solution.converged)
