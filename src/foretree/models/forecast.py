"""Forecasts of the disturbances: the columns that the action does not move."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS, some_rows
from foretree.features.memory import Memory
from foretree.models.validation import GROUPS, SIGNIFICANT, HeldOut, advantage
from foretree.regressors.networks import Array
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits

_ROWS, _TREES, _LEAF = 8_000, 12, 10
_SLOWEST = 64


class Forecast(NamedTuple):
    """Direct multi-step forecasts by Extra-Trees, for the signals where they beat persistence.

    They are compared by absolute error, so a setpoint that jumps without warning stays put.
    """

    memory: Memory  #: of the observed signals
    forest: Forest | None  #: from the memory to the changes, (intervals, forecast signals) flat
    placement: np.ndarray  #: (forecast signals, observed): 1 where each belongs

    @classmethod
    def of(
        cls,
        held_out: HeldOut,
        disturbances: np.ndarray,
        edges: np.ndarray,
        rng: np.random.Generator,
    ) -> Self:
        """`disturbances` is a mask of the observed signals. Each interval's mean is forecast."""
        series, width = held_out.series, len(disturbances)
        memory = Memory.of([0] * width, 1, _SLOWEST)
        memory = memory.part(disturbances[memory.signals], width)
        persistence = cls(Memory.of([0] * width, 1, 1), None, np.zeros((0, width)))
        rows = held_out.rows[some_rows(len(held_out.rows), _ROWS, rng)]
        if not disturbances.any():
            return persistence
        observed, origins = (np.array(x[:, :width]) for x in (series.rows, series.origins))
        inputs = memory.step(memory.before(observed, series.runs, origins, rows), observed[rows])
        changes = _interval_means(observed, series.runs, rows, edges) - observed[rows, None]
        groups = held_out.groups[rows]

        def flat(signals: np.ndarray) -> np.ndarray:
            return changes[:, :, signals].reshape(len(rows), -1)

        def losses(misses: np.ndarray) -> np.ndarray:
            return np.tensordot(groups == np.arange(GROUPS)[:, None], np.abs(misses), 1)

        def held_out_losses(entries: np.ndarray) -> np.ndarray:
            targets = flat(disturbances)
            misses = targets - held_out_predictions(
                inputs[:, entries], targets, groups % FOLDS, rng
            )
            return losses(misses.reshape(*changes.shape[:2], -1))

        latest, every = memory.rates == 1, memory.rates > 0
        short, long, still = held_out_losses(latest), held_out_losses(every), losses(changes)
        entries, best = (every, long) if advantage(long, short) > SIGNIFICANT else (latest, short)
        foreseen = np.zeros(width, bool)
        for place, signal in enumerate(np.flatnonzero(disturbances)):
            foreseen[signal] = advantage(best[..., place], still[..., signal]) > SIGNIFICANT
        if not foreseen.any():
            return persistence
        forest = _grown(inputs[:, entries], flat(foreseen), rng)
        return cls(memory.part(entries, width), forest, np.eye(width)[foreseen])

    def to_arrays(self) -> dict[str, np.ndarray]:
        trees = {} if self.forest is None else self.forest.to_arrays()
        return {"placement": self.placement, **self.memory._asdict(), **trees}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], width: int) -> Self:
        memory = Memory.from_arrays(arrays, width)
        forest = Forest.from_arrays(arrays, len(memory.rates)) if "roots" in arrays else None
        return cls(memory, forest, arrays["placement"])

    def changes(self, memories: Array, intervals: int) -> Array:
        """(rows, intervals, observed): each interval's mean, less the latest value."""
        if self.forest is None:
            return np.zeros((1, intervals, self.placement.shape[1]))
        predicted = self.forest.predict(memories)
        return predicted.reshape(len(memories), intervals, -1) @ self.placement


def held_out_predictions(
    inputs: np.ndarray, targets: np.ndarray, folds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each half of the folds is predicted by Extra-Trees of the other half; by 0 if it is empty."""
    predicted = np.zeros_like(targets)
    for held in (folds < FOLDS // 2, folds >= FOLDS // 2):
        if held.any() and not held.all():
            forest = _grown(inputs[~held], targets[~held], rng)
            predicted[held] = forest.predict(inputs[held]).reshape(held.sum(), -1)
    return predicted


def _grown(inputs: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> Forest:
    limits = Limits(min_samples_leaf=_LEAF)
    return Grower(inputs).grow(targets, n_trees=_TREES, rng=rng, limits=limits)[0]


def _interval_means(
    values: np.ndarray, runs: np.ndarray, rows: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """(rows, intervals, signals). Past a run's end, its last value holds."""
    sums = np.vstack([np.zeros(values.shape[1]), values.cumsum(axis=0)])
    end, places = np.searchsorted(runs, runs[rows], side="right")[:, None], rows[:, None] + edges
    totals = sums[np.minimum(places, end)] + (places - end).clip(0)[..., None] * values[end - 1]
    return np.asarray(np.diff(totals, axis=1) / np.diff(edges)[:, None])
