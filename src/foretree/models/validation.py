"""How far a model can be followed: its errors in free runs over rows that it never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from foretree.data.split import FOLDS, LEAST_BLOCKS, Split, some_rows
from foretree.features.signals import Series

#: Blocks are pooled into this many groups, which are the units of resampling.
GROUPS = 6 * FOLDS
#: In standard errors: what a candidate must gain to replace a simpler one.
SIGNIFICANT = 2.0
GUESS = np.sqrt(2)  #: in spreads, how much two logged rows drawn at random differ
BAND = 0.9  #: the share of rows that a band should hold
_GAP = 8  # rows after a border between blocks, whose latest memory lies across it
_MOST_ROWS, _STRETCH = 60_000, 500  # a longer log is learned from stretches spread over it
_STEPS, _CELLS = 150_000, 600_000  # in all the free runs that judge a candidate; times the signals


class Misses(NamedTuple):
    """The errors of held-out free runs over some lead times."""

    lead: int  #: the last of those
    groups: np.ndarray  #: (rows,)
    values: np.ndarray  #: (rows, outputs); NaN where nothing was measured

    @property
    def losses(self) -> np.ndarray:
        """(groups, outputs) sums of squares."""
        squares = np.nan_to_num(self.values.T) ** 2
        return np.array([np.bincount(self.groups, each, GROUPS) for each in squares]).T


class Predictor(Protocol):
    """What can be validated. See `Autoregression.run_on`."""

    @property
    def outputs(self) -> np.ndarray: ...

    def run_on(
        self, series: Series, places: np.ndarray, members: np.ndarray | int = 0
    ) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A series, and which of its rows teach and judge each fold's model."""

    series: Series
    horizon: int
    groups: np.ndarray  #: (rows,); group g is held out in fold g % `FOLDS`
    ends: np.ndarray  #: (rows,) the first row after each row's block
    rows: np.ndarray  #: those to learn from
    starts: np.ndarray  #: those from which free runs start

    @classmethod
    def of(cls, series: Series, horizon: int, rng: np.random.Generator) -> Self:
        split, count = Split.of(series.runs, rng, _GAP), len(series.runs)
        groups = split.folds + FOLDS * (split.blocks // FOLDS % (GROUPS // FOLDS))
        ends = np.searchsorted(split.blocks, split.blocks, side="right")
        horizon = min(horizon, int(np.median(np.bincount(split.blocks)[split.blocks])))
        spread = np.arange(count) // _STRETCH % -(-count // _MOST_ROWS) == 0
        starts = some_rows(
            count, min(_STEPS, _CELLS // series.rows.shape[1]) // max(horizon, 30), rng
        )
        return cls(
            series, horizon, groups, ends, np.flatnonzero(spread & (split.follows < 0)), starts
        )

    def on(self, series: Series, horizon: int | None = None) -> Self:
        """The same folds, for other signals of the same rows."""
        return replace(self, series=series, horizon=horizon or self.horizon)

    @cached_property
    def octaves(self) -> np.ndarray:
        """The edges of the lead times that are pooled: 1 step, 2, 3 to 4, 5 to 8, and so on."""
        return np.unique(
            np.minimum([0, *2 ** np.arange(self.horizon.bit_length() + 1)], self.horizon)
        )

    def places(self, starts: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows (starts, steps) of free runs, and whether each is still within its block."""
        places = starts[:, None] + np.arange(steps)
        inside = places < self.ends[starts, None]
        return np.where(inside, places, starts[:, None]), inside

    def misses(
        self, members: Predictor, starts: np.ndarray | None = None, steps: int | None = None
    ) -> np.ndarray:
        """(starts, steps, outputs), by default to the horizon. Member k must not have seen fold k.

        A run stops with its block, so it never enters a row that trained its model: NaN follows.
        """
        starts = self.starts if starts is None else starts
        places, inside = self.places(starts, steps or self.horizon)
        predicted = members.run_on(self.series, places, self.groups[starts] % FOLDS)
        truths = self.series.following[:, members.outputs][places]
        return np.where(inside[:, :, None], truths - predicted, np.nan)

    def by_octave(self, misses: np.ndarray) -> list[Misses]:
        """Of `misses` to the horizon."""
        groups, parts = self.groups[self.starts], np.split(misses, self.octaves[1:-1], axis=1)
        return [
            Misses(lead, groups.repeat(part.shape[1]), part.reshape(-1, misses.shape[2]))
            for lead, part in zip(self.octaves[1:].tolist(), parts, strict=True)
        ]

    def past_horizon(self, members: Predictor) -> list[Misses]:
        """The errors of free runs over whole runs of the log, if those reach so far.

        Each fold's member goes through all of a run, reading no measurement but the first. Only its
        own fold's rows count.
        """
        series = self.series
        runs = np.sort(np.argsort(-series.lengths, kind="stable")[:LEAST_BLOCKS])
        firsts, lengths = series.starts[runs, None], series.lengths[runs, None]
        steps = np.arange(min(lengths.max(), _MOST_ROWS // len(runs)))
        if len(steps) <= self.horizon:
            return []
        places, late = (
            firsts + np.minimum(steps, lengths - 1),
            (steps >= self.horizon) & (steps < lengths),
        )
        runs = np.array([members.run_on(series, places, fold)[late] for fold in range(FOLDS)])
        groups, truths = self.groups[places[late]], series.following[places[late]]
        predicted = runs[groups % FOLDS, np.arange(len(groups))]
        return [Misses(len(steps), groups, truths[:, members.outputs] - predicted)]

    def losses(self, misses: np.ndarray) -> np.ndarray:
        """Squared `misses`, summed as (groups, octaves, outputs)."""
        sums = np.add.reduceat(np.nan_to_num(misses) ** 2, self.octaves[:-1], axis=1)
        return np.tensordot(self.groups[self.starts] == np.arange(GROUPS)[:, None], sums, 1)


def advantage(losses: np.ndarray, others: np.ndarray) -> float:
    """By how many standard errors `losses` (groups, ...) are below `others`: a paired t statistic.

    Each group and place counts by its relative change, so no lead time, column or wild group
    drowns the rest. The median in the divisor keeps a group with tiny errors from doing so.
    """
    losses, others = (each.reshape(len(each), -1) for each in (losses, others))
    totals = (losses + others)[used := (losses + others).any(axis=1)]
    totals = totals + np.median(totals, axis=0) if used.any() else totals
    gains = ((others - losses)[used] / np.where(totals > 0, totals, 1)).sum(axis=1)
    if len(gains) < 2 or not gains.std():
        return 0.0
    return float(gains.mean() / gains.std(ddof=1) * np.sqrt(len(gains)))


def ranked_probability_score(draws: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """The continuous one (Gneiting and Raftery, 2007), of independent `draws` (draws, ...).

    For a forecast of one value it is the absolute error, so it can weigh that against a spread.
    """
    count = len(draws)
    ranks = (2 * np.arange(count) + 1 - count) / (count * (count - 1))
    scores = np.abs(draws - truths).mean(axis=0) - np.tensordot(ranks, np.sort(draws, axis=0), 1)
    return np.asarray(scores)


class Validation(NamedTuple):
    """Held-out errors by lead time and output, in units of each output's spread in the log."""

    leads: np.ndarray  #: (octaves,) the last step of each
    errors: np.ndarray  #: (octaves, outputs) root mean squares
    bands: np.ndarray  #: (octaves, outputs) the half-width that should hold `BAND` of new rows

    @classmethod
    def of(cls, parts: Sequence[Misses]) -> Self:
        # Where nothing could be tested, nothing is known: the error is the whole spread.
        errors, bands = (np.full((len(parts), parts[0].values.shape[1]), x) for x in (1.0, 2.0))
        for octave, (_, groups, values) in enumerate(parts):
            for output, sizes in enumerate(np.abs(values).T):
                if (known := ~np.isnan(sizes)).any():
                    errors[octave, output] = np.sqrt(np.square(sizes[known]).mean())
                    bands[octave, output] = _band(sizes[known], groups[known])
        return cls(np.array([each.lead for each in parts]), errors, bands)

    def octave(self, leads: np.ndarray | int) -> np.ndarray:
        """The place of each lead time; past the horizon, the last."""
        return np.asarray(np.searchsorted(self.leads[:-1], leads))


def _band(sizes: np.ndarray, groups: np.ndarray) -> float:
    """The conformal quantile (Vovk et al., 2005) for as many independent errors as these are worth.

    A free run's errors go together, which shows in how much the groups' shares within it differ.
    """
    surplus = np.bincount(groups, (sizes <= np.quantile(sizes, BAND)) - BAND) / len(sizes)
    return float(np.quantile(sizes, min(BAND + np.square(surplus).sum() / (1 - BAND), 1)))
