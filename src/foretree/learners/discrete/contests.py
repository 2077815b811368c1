"""Whether the expected step beats the logged rows that it would replace, column by column.

Its rivals draw an outcome from the training rows, so they know of chance where it does not. A
column in which a rival is exact, such as a constant or a clock, is no evidence for the model.
"""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import Split
from foretree.features.scaling import Scaler
from foretree.models.episodic.expected import Misses
from foretree.models.episodic.motion import MOST_ROWS, FourierRidge, LoggedSteps
from foretree.models.episodic.sampled import SimilarRows
from foretree.models.validation import SIGNIFICANT, advantage, ranked_probability_score
from foretree.planning.rollout import free_runs

LONGEST_HORIZON, _TEST_ROWS, _DRAWS = 8, 1_000, 32  # budgets
_ROUNDING = 1e-4  # of a column's spread: an error below it is none


class PairedLosses(NamedTuple):
    """The model's and a rival's losses in one column, on some held-out rows."""

    model: np.ndarray
    rival: np.ndarray
    blocks: np.ndarray
    actions: np.ndarray

    def advantage(self, counted: np.ndarray | bool = True) -> float:
        return advantage(*(np.bincount(self.blocks, each * counted) for each in self[:2]))

    @property
    def is_telling(self) -> bool:
        """Whether a faultless model would win beyond doubt. Rare events may be too few for that."""
        return self._replace(model=0 * self.model).advantage() > SIGNIFICANT

    def is_lost(self, margin: float) -> bool:
        """Whether the model fails to win by so many standard errors, or loses on some action.

        It must win in the sum as well, where a jump or a run that diverges counts in full.
        """
        if self.is_telling and (self.advantage() <= margin or self.model.sum() >= self.rival.sum()):
            return True
        return any(self.advantage(self.actions == x) < -SIGNIFICANT for x in set(self.actions))


class MotionContests(NamedTuple):
    """Free runs from the rows of fold 0, in units of each column's spread. Lists are by column."""

    any_row: list[PairedLosses]  #: one step, against the change in any row with the same action
    #: By lead time, against where similar rows arrive in one step: that is how trees back up.
    similar_rows: list[list[PairedLosses]]

    @classmethod
    def of(
        cls, steps: LoggedSteps, successors: np.ndarray, split: Split, rng: np.random.Generator
    ) -> Self:
        """`successors` are each row's next that goes on, or -1."""
        training = steps.going_on(np.flatnonzero(split.training(0)), MOST_ROWS, rng)
        rows = steps.going_on(np.flatnonzero(split.held_out(0)), _TEST_ROWS, rng)
        motion, scale = FourierRidge.of(steps, training, rng), Scaler.standardizing(steps.states)[1]

        def arrivals(rows: np.ndarray) -> np.ndarray:
            return np.asarray((steps.states[rows] + steps.changes[rows]) * scale)

        similar, states = np.tile(training[0], (_DRAWS, len(rows))), steps.states[rows]
        for action in np.unique(steps.actions[training]):
            pool, at = training[steps.actions[training] == action], steps.actions[rows] == action
            trees = SimilarRows.of(pool, steps.states[pool], arrivals(pool), rng)
            similar[:, at] = trees.draw(states[at], rng.random((_DRAWS, at.sum())))
        rival = ranked_probability_score(arrivals(similar), arrivals(rows))
        drawn = steps.changes[_same_action(steps.actions, training, rows, rng)]
        crude = ranked_probability_score(drawn, steps.changes[rows]) * scale
        # A run stops where its fold does, so it never enters a row that trained the model.
        successors = np.where(split.folds[successors] == 0, successors, -1)
        runs = free_runs(motion, steps.states, steps.actions, successors, rows, LONGEST_HORIZON)

        def against(rival: np.ndarray, rows: np.ndarray, reached: np.ndarray) -> list[PairedLosses]:
            rival, reached, rows = (each[rows >= 0] for each in (rival, reached, rows))
            errors = np.abs(reached * scale - arrivals(rows))
            return _contests(errors, rival, split.blocks[rows], steps.actions[rows])

        leads = [lead for lead in zip(*runs, strict=True) if (lead[0] >= 0).any()]
        return cls(against(crude, *leads[0]), [against(rival, *lead) for lead in leads])

    def lost(self, margin: float) -> list[int]:
        """The columns in which one step is no better than a rival."""
        pairs = enumerate(zip(self.any_row, self.similar_rows[0], strict=True))
        return [j for j, pair in pairs if any(each.is_lost(margin) for each in pair)]

    def horizon(self) -> int:
        """The steps, at least 1, for which a free run stays nearer than the trees do in one."""
        holds = [
            any(x.is_telling for x in lead) and not any(x.is_lost(0) for x in lead)
            for lead in self.similar_rows
        ]
        return max(1, [*holds, False].index(False))

    def error(self, lead: int) -> float:
        """The worst column's mean error."""
        return float(max(each.model.mean() for each in self.similar_rows[lead - 1]))


def outcome_contests(
    steps: LoggedSteps, misses: list[Misses], split: Split, rng: np.random.Generator
) -> dict[str, PairedLosses]:
    """From the `misses` of `ExpectedStep.of`, against any training row with the same action.

    The ending is forecast as a chance, so its score is the squared error (Brier, 1950).
    """
    contests, training = {}, split.training(0)
    unit, pooled = steps.rewards.std() or 1.0, np.zeros_like(steps.actions)
    for name, (rows, errors), pool, column, actions in (
        ("reward", misses[0], ~steps.ends, steps.rewards / unit, steps.actions),
        ("final reward", misses[1], steps.ends, steps.rewards / unit, pooled),
        ("ending", misses[2], True, steps.ends.astype(float), pooled),
    ):
        if len(rows):
            drawn = column[_same_action(actions, np.flatnonzero(training & pool), rows, rng)]
            losses = np.square(errors) if name == "ending" else np.abs(errors) / unit
            pair = losses[:, None], ranked_probability_score(drawn, column[rows])[:, None]
            contests[name] = _contests(*pair, split.blocks[rows], actions[rows])[0]
    return contests


def _contests(
    model: np.ndarray, rival: np.ndarray, blocks: np.ndarray, actions: np.ndarray
) -> list[PairedLosses]:
    losses = (np.maximum(each.T - _ROUNDING, 0) for each in (model, rival))
    return [PairedLosses(own, other, blocks, actions) for own, other in zip(*losses, strict=True)]


def _same_action(
    actions: np.ndarray, pool: np.ndarray, rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(draws, rows) from the `pool`, with each row's action if the pool has it."""
    pool = pool[np.argsort(actions[pool], kind="stable")]
    first, last = (np.searchsorted(actions[pool], actions[rows] + each) for each in (0, 1))
    first, last = np.where(first < last, [first, last], [[0], [len(pool)]])
    return np.asarray(pool[rng.integers(first, last, (_DRAWS, len(rows)))])
