"""Steady differences between people or machines, as a random intercept for each episode."""

from dataclasses import replace

import numpy as np

from foretree.learners.discrete.problem import Problem
from foretree.regressors import stack
from foretree.regressors.linear import NormalEquations, ridge
from foretree.regressors.terms import Terms
from foretree.regressors.trees.averaging import contrasts

_TERMS, _ROWS, _REFITS = 64, 100_000, 3  # budgets
_DIFFERENT = 2.33  # standard errors: one log in a hundred seems to have differences that it lacks


def without_intercepts(problem: Problem, rng: np.random.Generator) -> Problem:
    """The problem with each episode's intercept taken off its rewards, if there are intercepts.

    They are no action's doing. Left in, they would hide effects, fake them where some people are
    treated more often, and be learned by heart from any column that tells people apart.
    """
    episodes, rewards = problem.episodes, problem.data.rewards
    sizes = np.bincount(episodes)
    if np.count_nonzero(sizes > 1) < 2 or not np.ptp(rewards) or len(rewards) > _ROWS:
        return problem
    states = problem.states[problem.here]
    signs = contrasts(problem.n_actions, None, rng)[problem.actions]
    terms, prior = Terms.of(states, _TERMS)
    columns = np.column_stack([terms(states), signs, rewards - rewards.mean()])
    prior = np.append(prior, np.full(signs.shape[1], prior.max()))
    means = np.column_stack([np.bincount(episodes, each) / sizes for each in columns.T])
    ratio = 0.0
    for _ in range(_REFITS):  # feasible generalised least squares (Swamy and Arora, 1972)
        demeaned = columns - ((1 - (1 + sizes * ratio) ** -0.5)[:, None] * means)[episodes]
        gram = demeaned.T @ demeaned
        moments = NormalEquations(gram[:-1, :-1], gram[-1, :-1], gram[-1, -1], len(rewards))
        residuals = columns @ np.append(-ridge(moments, prior), 1)
        if not (ratio := _variance_ratio(residuals, problem)):
            return problem
    # What a line misses may be a curve in a slow state, so the whole stack must miss it too.
    held_out = stack.fit(np.hstack([states, signs]), rewards, split=problem.split, rng=rng).held_out
    if not _variance_ratio(rewards - held_out, problem):
        return problem
    others = np.bincount(episodes, residuals)[episodes] - residuals
    intercepts = others / (sizes[episodes] - 1 + 1 / ratio)
    data = problem.data.replaced(rewards=rewards - (intercepts - intercepts.mean()))
    return replace(problem, data=data)


def _variance_ratio(residuals: np.ndarray, problem: Problem) -> float:
    """The variance between episodes over that within; 0 unless their rows clearly go together."""
    episodes, sizes = problem.episodes, np.bincount(problem.episodes)
    products = residuals * (np.bincount(episodes, residuals)[episodes] - residuals)
    # Were rows independent, each pair's product would have this variance, and enter twice.
    pairs = np.bincount(episodes, residuals**2) ** 2 - np.bincount(episodes, residuals**4)
    if products.sum() <= _DIFFERENT * np.sqrt(2 * max(pairs.sum(), 0)):
        return 0.0
    between = products.sum() / (sizes @ (sizes - 1.0))
    return float(between / max(np.square(residuals).mean() - between, 1e-9 * between))
