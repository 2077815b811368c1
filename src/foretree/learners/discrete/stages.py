"""Short episodes, fitted stage by stage from the last, in Murphy's (2003) regret form."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import LEAST_BLOCKS, steps_into
from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.effects import Decisions, StageFit
from foretree.learners.discrete.problem import Problem
from foretree.planning.bellman import backup, best_values
from foretree.policy.stacked import StageTest
from foretree.regressors.stack import blocks

MOST_STAGES = 6  # a budget: each has a model of its own


class Stages(NamedTuple):
    numbers: np.ndarray  #: (rows,) from 0
    successors: np.ndarray  #: (rows,) the row that goes on from each, or -1
    tests: tuple[StageTest, ...]

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """None unless only the next reward counts, or episodes are short and show their stage."""
        ended, count = problem.data.terminated, len(problem.here)
        if ended.all() or problem.stated_discount == 0:
            return cls(np.zeros(count, int), np.full(count, -1), ())
        if not are_short(problem):
            return None
        numbers, successors = steps_into(problem.episodes), np.full(count, -1)
        order = np.argsort(problem.episodes, kind="stable")
        before, after = order[:-1], order[1:]
        follows = (numbers[after] > 0) & (problem.there[before] == problem.here[after])
        successors[before[follows]] = after[follows]
        tests = []
        for number in range(numbers.max()):
            later = problem.there[(numbers >= number) & ~ended]
            later = np.union1d(later, problem.here[numbers > number])
            own = problem.states[problem.here[numbers == number]]
            if (test := _separating(own, problem.states[later])) is None:
                return None
            tests.append(test)
        return cls(numbers, successors, tuple(tests))

    def fit(self, problem: Problem, choices: Choices, rng: np.random.Generator) -> list[StageFit]:
        """Each stage's fit, the first one first.

        A stage passes down the outcome that was observed, plus the regret of the action taken, so
        that errors in its level do no harm. Half of its residual is left out, as in TD(1/2), unless
        the earlier action has an effect on that: then the state did not tell all that happened.
        """
        data, fits, discount = problem.data, list[StageFit](), problem.stated_discount
        outcomes, noise = np.zeros((2, len(data) + 1))  # the last entry stands for no successor
        for number in range(len(self.tests), -1, -1):
            rows = np.flatnonzero(self.numbers == number)
            decisions = Decisions.of(problem, rows, rng)
            later, left_out = outcomes[self.successors[rows]], noise[self.successors[rows]]
            if fits and (lost := (self.successors[rows] < 0) & ~data.terminated[rows]).any():
                values = fits[0].stage.q_values(problem.states[problem.there[rows[lost]]])
                later[lost] = best_values(values, _part(data.next_allowed, rows[lost]))
            if left_out.any() and decisions.has_effect_on(left_out, rng):
                left_out = np.zeros(len(rows))
            targets = backup(data.rewards[rows], data.terminated[rows], later - left_out, discount)
            fits.insert(0, decisions.fit(targets, choices, rng))
            outcomes[rows] = targets + discount * left_out
            noise[rows] = fits[0].residuals / 2 + discount * left_out
            for part in blocks(len(rows) * (number > 0), len(problem.tried)):
                values = decisions.dataset.at(fits[0].stage.q_values, part)
                taken = values[np.arange(len(values)), data.encoded_actions[rows[part]]]
                outcomes[rows[part]] += best_values(values, _part(data.allowed, rows[part])) - taken
        return fits


def are_short(problem: Problem) -> bool:
    """Whether there are many episodes of a few steps, and the longest of them all end."""
    lengths = np.bincount(problem.episodes)
    ended = np.bincount(problem.episodes, problem.data.terminated)[lengths == lengths.max()]
    return bool(lengths.max() <= MOST_STAGES and len(lengths) >= LEAST_BLOCKS and ended.all())


def _part(allowed: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if allowed is None else allowed[rows]


def _separating(own: np.ndarray, later: np.ndarray) -> StageTest | None:
    """The cut in one column that parts two sets of states by the widest share of its range."""
    first, second = (np.hstack([each, -each.astype(float)]) for each in (own, later))
    gaps, span = second.min(axis=0) - first.max(axis=0), second.max(axis=0) - first.min(axis=0)
    if not (gaps > 0).any():
        return None
    best = int(np.argmax(np.where(gaps > 0, gaps / np.where(gaps > 0, span, 1), 0)))
    negated, column = divmod(best, own.shape[1])
    return StageTest(column, 1.0 - 2 * negated, float(first[:, best].max() + gaps[best] / 2))
