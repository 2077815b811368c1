"""The one predictor of time series: of a plant's measurements, of logged actions, and of rewards.

It is a NARX model (Billings, 2013). The next values of some signals are linear in the memory of
all of them, and in cosines of a part of that memory. A linear model has no cosines, a smooth one
has many random ones, and a network has a few fitted ones.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.features.memory import Memory, remember
from foretree.features.signals import Series
from foretree.regressors.networks import Array
from foretree.support.compiled import inline, kernel


class Autoregression(NamedTuple):
    """An ensemble. Its members share a memory, and differ in their frequencies and weights."""

    memory: Memory
    outputs: np.ndarray  #: the signals that are predicted
    inputs: np.ndarray  #: the entries of the memory that the cosines see
    frequencies: np.ndarray  #: (members, inputs + 1, cosines), with the phases last
    weights: np.ndarray  #: (members, 1 + entries + cosines, outputs), with the constant first
    bounds: np.ndarray  #: (2, outputs): predictions are clipped, which keeps a free run finite

    @property
    def reads(self) -> np.ndarray:
        """The signals that its predictions depend on."""
        weighed = self.weights[:, 1 : 1 + len(self.memory.rates)].any(axis=(0, 2))
        return np.unique(self.memory.signals[weighed])

    def predict(self, memories: Array, precision: type = float) -> Array:
        """The first member's predictions (rows, outputs), from memories with the latest row.

        Cosines in single `precision` take a tenth of the time.
        """
        frequencies, weights = self.frequencies[0], self.weights[0]
        edge = 1 + len(self.memory.rates)
        values = memories @ weights[1:edge] + weights[0]
        if len(weights) > edge:
            angles = np.take(memories, self.inputs, axis=1) @ frequencies[:-1] + frequencies[-1]
            values = values + np.cos(angles, dtype=precision) @ weights[edge:]
        return values.clip(*self.bounds)

    def free_run(
        self,
        memories: np.ndarray,
        rows: np.ndarray,
        members: np.ndarray | int = 0,
        offsets: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """The predictions (runs, steps, outputs) that follow each of `rows` (runs, steps, signals).

        A run starts from its memory and its first row. In later rows, the outputs are replaced by
        their predictions. `offsets` are added to those, and broadcast against the result.
        """
        runs, steps, _ = rows.shape
        values = np.empty((runs, steps, len(self.outputs)))
        values[:] = offsets
        members = np.full(runs, members, np.int64)
        memories, rows = (np.require(each, float, ["C", "W"]) for each in (memories, rows))
        _free_run(*self.memory[:2], *self[1:], members, memories, rows, values)
        return values

    def run_on(
        self, series: Series, places: np.ndarray, members: np.ndarray | int = 0
    ) -> np.ndarray:
        """`free_run` over rows `places` (runs, steps) of a series, with the memory of those before.

        The runs must be in order of their starts.
        """
        return self.free_run(
            series.memories(self.memory, places[:, 0]), series.rows[places], members
        )

    def member(self, member: int) -> Self:
        """One member, as a model of its own."""
        part = slice(member, member + 1)
        return self._replace(frequencies=self.frequencies[part], weights=self.weights[part])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.memory._asdict() | dict(zip(self._fields[1:], self[1:], strict=True))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], signals: int) -> Self:
        """The inverse of `to_arrays`. Raises ValueError for arrays that do not fit together."""
        memory = Memory.from_arrays(arrays, signals)
        model = cls(memory, *(arrays[name] for name in cls._fields[1:]))
        (members, _, count), entries = model.frequencies.shape, len(memory.rates)
        outputs, inputs = model.outputs.size, model.inputs.size
        expected = [
            ((outputs,), np.int64),
            ((inputs,), np.int64),
            ((members, inputs + 1, count), float),
            ((members, 1 + entries + count, outputs), float),
            ((2, outputs), float),
        ]
        if [(each.shape, each.dtype) for each in model[1:]] != expected or not (
            members
            and np.isin(model.outputs, np.arange(signals)).all()
            and np.isin(model.inputs, np.arange(entries)).all()
        ):
            raise ValueError("its model does not match its columns")
        return model


_TAYLOR = tuple((-1) ** k / math.factorial(2 * k) for k in range(11, -1, -1))


@inline
def _cosine(angle: float) -> float:
    """Within 1e-12 of the library's, which cannot be vectorized and takes ten times as long."""
    square, value = (angle - 2 * np.pi * np.rint(angle * (0.5 / np.pi))) ** 2, 0.0
    for coefficient in _TAYLOR:
        value = value * square + coefficient
    return value


@kernel
def _free_run(
    sources: Any,
    rates: Any,
    outputs: Any,
    inputs: Any,
    frequencies: Any,
    weights: Any,
    bounds: Any,
    members: Any,
    memories: Any,
    rows: Any,
    values: Any,
) -> None:
    """`Memory.step` and `Autoregression.predict` in turn. `values` arrive holding the offsets."""
    width, entries, count = rows.shape[2], len(rates), frequencies.shape[2]
    held, hidden = np.empty(width + entries), np.empty(count)
    for run in range(len(rows)):
        frequency, weight = frequencies[members[run]], weights[members[run]]
        for i in range(entries):
            held[width + i] = memories[run, i]
        for t in range(rows.shape[1]):
            for j in range(width):
                held[j] = rows[run, t, j]
            for k in range(len(outputs) if t else 0):
                held[outputs[k]] = values[run, t - 1, k]
            remember(sources, rates, held)
            for c in range(count):
                hidden[c] = frequency[-1, c]
            for i in range(len(inputs) if count else 0):
                entry = held[width + inputs[i]]
                for c in range(count):
                    hidden[c] += entry * frequency[i, c]
            for c in range(count):
                hidden[c] = _cosine(hidden[c])
            for k in range(len(outputs)):
                total = weight[0, k]
                for i in range(entries):
                    total += held[width + i] * weight[1 + i, k]
                for c in range(count):
                    total += hidden[c] * weight[1 + entries + c, k]
                values[run, t, k] += min(max(total, bounds[0, k]), bounds[1, k])
