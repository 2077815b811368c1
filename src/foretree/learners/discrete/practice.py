"""What the log usually did in each state."""

import numpy as np

from foretree.data.split import some_rows
from foretree.learners.discrete.problem import Problem
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Limits, Table


def logged_practice(problem: Problem, rng: np.random.Generator) -> tuple[Forest | None, bool]:
    """Trees for each action's share in similar states, and whether the shares are more than luck.

    A log of uniformly random actions has no practice to follow. Then the trees are kept only for
    repeating states, where they tell which actions were never tried.
    """
    count, total = problem.n_actions, len(problem.here)
    if count == 1:
        return None, False
    rows = some_rows(total, (20_000_000 if problem.is_table else 400_000) // count, rng)
    size = max(20, 4 * count, 0 if problem.is_table else int(len(rows) ** 0.5))
    limits = Limits(min_samples_split=2 if problem.is_exact else size)
    states = problem.states[problem.here[rows]]
    table = Table(states)

    def grown(actions: np.ndarray) -> tuple[Forest, float]:
        taken = (actions[:, None] == np.arange(count)).astype(float)
        forest = table.grow(taken, n_trees=20, rng=rng, limits=limits)[0]
        shares = forest.predict(states[:: 1 + len(states) // 5000])
        return forest, float(np.square(shares - 1 / count).mean())

    forest, unevenness = grown(problem.actions[rows])
    is_real = unevenness > 1.4 * grown(rng.integers(count, size=len(rows)))[1]
    return forest if is_real or problem.is_table else None, is_real
