"""Fitted Q iteration where a model fills in, for each state, the actions that were not taken."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.convergence import Solution, fixed_point
from foretree.learners.discrete.problem import Problem, Round, schedule
from foretree.models.episodic.expected import ExpectedStep
from foretree.models.episodic.motion import spread_rows
from foretree.planning.bellman import backup, best_values
from foretree.planning.rollout import rollout
from foretree.policy.anticipating import Caution
from foretree.regressors.trees.averaging import jittered
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower

_LOGGED_STATES = 10_000
#: Each round adds states from this many imagined walks, of this many steps.
_WALKS, _WALK_STEPS = 1200, 60


def imagined_rounds(
    problem: Problem,
    practice: Forest | None,
    choices: Choices,
    model: ExpectedStep,
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Alternate adding states that the policy would visit with iterating to convergence.

    There is one round to spare, for a caller that is not content with the scheduled ones.
    """
    logged = problem.states[spread_rows(problem.states, _LOGGED_STATES, rng)].astype(float)
    states, q_forest, iterations = logged, None, 0
    rounds = schedule(choices.trees)
    for trees, tolerance in (*rounds, rounds[-1]):
        if q_forest is not None:
            states = np.concatenate([states, _visited(logged, model, q_forest, rng)])
        q_forest, solution = _solve(
            problem,
            model,
            practice,
            states,
            q_forest,
            trees,
            tolerance,
            choices.max_iterations,
            rng,
        )
        iterations += solution.iterations
        yield Round(q_forest, None, Caution(problem.tie_break), iterations, solution.converged)


def _visited(
    logged: np.ndarray, model: ExpectedStep, q_forest: Forest, rng: np.random.Generator
) -> np.ndarray:
    """States on walks of the current policy, with some random actions, from near logged states."""
    states = logged[rng.integers(len(logged), size=_WALKS)]
    states = (
        states
        + rng.uniform(0, 1.5, (_WALKS, 1)) * logged.std(axis=0) * rng.normal(size=states.shape)
    ).clip(*model.limits[:2])

    def actor(states: np.ndarray, _: int) -> np.ndarray:
        q_values = q_forest.predict(states)[:, 0]
        random = rng.integers(q_values.shape[1], size=len(states))
        return np.where(rng.random(len(states)) < 0.2, random, q_values.argmax(axis=1))

    def sample(states: np.ndarray, actions: np.ndarray, kept: float) -> tuple[np.ndarray, ...]:
        states, _, ending = model.sample(states, actions)
        states = states[rng.random(len(states)) >= ending]
        return states, states[rng.random(len(states)) < kept]

    shares = np.where(np.arange(_WALK_STEPS), 0.25, 1)
    return np.concatenate(rollout(sample, actor, states, _WALK_STEPS, [shares])[1][0])


def _solve(
    problem: Problem,
    model: ExpectedStep,
    practice: Forest | None,
    states: np.ndarray,
    earlier: Forest | None,
    n_trees: int,
    tolerance: float,
    limit: int,
    rng: np.random.Generator,
) -> tuple[Forest, Solution]:
    """Grow trees for the values that `earlier` implies, and iterate on them."""
    count = problem.n_actions
    following, rewards, ending = model.sample(
        np.tile(states, (count, 1)), np.arange(count).repeat(len(states))
    )
    shares = None if practice is None else practice.predict(states)[:, 0]
    penalties = 0 if shares is None else np.where(shares > 0, 0, -np.inf)

    def q_values(next_values: np.ndarray) -> np.ndarray:
        targets = backup(rewards, ending == 1, (1 - ending) * next_values, problem.discount)
        return targets.reshape(count, -1).T

    def best(next_values: np.ndarray) -> np.ndarray:
        return best_values(q_values(next_values) + penalties, None)

    values = best(np.zeros(1) if earlier is None else earlier.predict(following)[:, 0].max(axis=1))
    trees = Grower(states).grow(jittered(values, rng)[:, None], n_trees=n_trees, rng=rng)[0]
    members = _membership(trees, states)
    members.data /= members.sum(axis=0)[members.indices]
    # The product of the two would be dense where leaves are large, as when all values are equal.
    leaves, means = _membership(trees, following) / n_trees, members.T
    solution = fixed_point(
        lambda values: best(leaves @ (means @ values)),
        values,
        discount=problem.discount,
        bounds=problem.bounds,
        tolerance=tolerance,
        limit=limit,
    )
    return replace(trees, values=means @ q_values(leaves @ (means @ solution.values))), solution


def _membership(forest: Forest, states: np.ndarray) -> sparse.csr_array:
    """(states, nodes): 1 at each tree's leaf for the state."""
    leaves = (forest.apply(states).T + forest.roots[0]).ravel()
    starts = np.arange(0, len(leaves) + 1, forest.roots.size)
    return sparse.csr_array(
        (np.ones(len(leaves)), leaves, starts), (len(states), len(forest.nodes))
    )
