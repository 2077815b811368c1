"""The rows of its log that a model keeps: for its environment, and for its report."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS, some_rows
from foretree.data.transitions import Transitions
from foretree.models.autoregression import Autoregression
from foretree.models.outcomes import steps_of
from foretree.models.validation import HeldOut, Predictor

_ROWS, _BLOCKS = 20_000, 100  # budgets


class Excerpt(NamedTuple):
    """Runs from the log, in signals, with the errors of models that never saw each row."""

    rows: np.ndarray  #: (rows, signals)
    runs: np.ndarray  #: (rows,) numbered from 0
    origins: np.ndarray  #: (runs, signals), as in `Series`
    terminated: np.ndarray
    residuals: np.ndarray  #: (rows whose outcome is known, outputs), of one step
    reward_residuals: np.ndarray  #: (rows,); zeros for a formula

    @classmethod
    def of(
        cls,
        data: Transitions,
        held_out: HeldOut,
        members: Autoregression,
        reward_members: Autoregression | None,
        rng: np.random.Generator,
    ) -> Self:
        series, folds = held_out.series, held_out.groups % FOLDS
        turns = rng.permutation(len(series.origins))[series.runs]
        rows = np.sort(np.argsort(turns, kind="stable")[:_ROWS])
        kept, runs = np.unique(series.runs[rows], return_inverse=True)

        known = held_out.rows
        known = known[~np.isnan(series.following[known][:, members.outputs]).any(axis=1)]
        residuals = held_out.misses(members, known[some_rows(len(known), _ROWS, rng)], 1)[:, 0]

        misses = np.zeros(len(rows))
        if reward_members is not None:
            steps = steps_of(series, len(data.schema.feature_columns) - len(data.schema.flagged))
            steps = np.pad(steps[rows], ((0, 0), (0, 1)))
            memories = reward_members.memory.at_rest(steps)
            expected = reward_members.free_run(memories, steps[:, None], folds[rows])
            misses = data.rewards[rows] - expected[:, 0, 0]
        parts = series.rows[rows], runs, series.origins[kept], data.terminated[rows]
        return cls(*parts, residuals, misses)

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], signals: int, outputs: int) -> Self:
        """From `_asdict()`. Raises ValueError unless a kernel can run on it."""
        excerpt = cls(*(arrays[name] for name in cls._fields))
        count, runs, known = map(len, (excerpt.rows, excerpt.origins, excerpt.residuals))
        expected = [
            ((count, signals), float),
            ((count,), np.int64),
            ((runs, signals), float),
            ((count,), bool),
            ((known, outputs), float),
            ((count,), float),
        ]
        if [(each.shape, each.dtype) for each in excerpt] != expected or not (
            count
            and known
            and np.isin(np.diff(excerpt.runs), (0, 1)).all()
            and (excerpt.runs[0], excerpt.runs[-1]) == (0, runs - 1)
        ):
            raise ValueError("its rows of the log do not match its model")
        return excerpt


class FreeRuns(NamedTuple):
    """Of the held-out blocks' free runs: the one with the median error, and the worst."""

    starts: np.ndarray  #: (2,) rows of the log, in order of time
    rows: np.ndarray  #: (2, steps, signals) as logged; NaN past a block's end
    measured: np.ndarray  #: (2, steps, outputs) what followed each of `rows`
    predicted: np.ndarray

    @classmethod
    def of(cls, held_out: HeldOut, members: Predictor, rng: np.random.Generator) -> Self:
        series, starts = held_out.series, np.flatnonzero(np.diff(held_out.ends, prepend=0))
        starts = starts[some_rows(len(starts), _BLOCKS, rng)]
        places, inside = held_out.places(starts, held_out.horizon)
        predicted = members.run_on(series, places, held_out.groups[starts] % FOLDS)
        parts = series.rows[places], series.following[places][:, :, members.outputs], predicted
        rows, measured, predicted = (np.where(inside[..., None], x, np.nan) for x in parts)
        errors = np.nansum(np.square(measured - predicted), axis=(1, 2))
        shown = np.argsort(errors)[[len(errors) // 2, -1]]
        return cls(starts[shown], rows[shown], measured[shown], predicted[shown])

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], signals: int, outputs: int) -> Self:
        """From `_asdict()`. Raises ValueError for arrays that do not fit together."""
        runs = cls(*(arrays[name] for name in cls._fields))
        steps = runs.rows.shape[1]
        if [x.shape for x in runs] != [(2,), (2, steps, signals), *[(2, steps, outputs)] * 2]:
            raise ValueError("its free runs do not match its model")
        return runs
