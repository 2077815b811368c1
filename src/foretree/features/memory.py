"""Memory as a fixed bank of linear filters: delay lines, and exponential averages.

Delay lines hold dead time, and averages whose time constants double hold slow and hidden states
and smooth sensor noise, much as a Laguerre basis does (Wahlberg, 1991). Nothing here is learned.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.regressors.networks import Array
from foretree.support.compiled import inline, kernel


class Memory(NamedTuple):
    """Each entry moves toward its source, a value of the new row or an earlier entry, at a rate."""

    sources: np.ndarray  #: (entries,) places in the new row followed by the memory
    rates: np.ndarray  #: 1 in a delay line, else 1 / the time constant
    signals: np.ndarray  #: the column of the row that each entry follows
    ages: np.ndarray  #: in a delay line, the steps since the dead time (negative within it)

    @classmethod
    def of(cls, delays: Sequence[int] | np.ndarray, lags: int, slowest: int) -> Self:
        """After each signal's delay: `lags` values, and averages over 2, 4, ... `slowest` steps."""
        entries: list[tuple[int, float, int, int]] = []
        for signal, delay in enumerate(delays):
            first = len(delays) + len(entries)
            line = [signal, *range(first, first + delay + lags - 1)]
            entries += [(source, 1.0, signal, age - delay) for age, source in enumerate(line)]
            entries += [(line[delay], 0.5**k, signal, 0) for k in range(1, slowest.bit_length())]
        return cls(*map(np.array, zip(*entries, strict=True)))

    def entries(self, lags: int, slowest: int) -> np.ndarray:
        """The mask of what a shorter memory holds, past the dead time."""
        return np.asarray((self.ages >= 0) & (self.ages < lags) & (self.rates * slowest >= 1))

    def part(self, kept: np.ndarray, signals: int) -> Self:
        """The memory of just the `kept` entries, which must include their sources."""
        places = np.append(np.arange(signals), signals + np.cumsum(kept) - 1)
        return type(self)(places[self.sources[kept]], *(each[kept] for each in self[1:]))

    def at_rest(self, rows: Array) -> Array:
        """The memories (rows, entries) of signals that have always been as they are in `rows`."""
        return np.take(rows, self.signals, axis=1)

    def step(self, memories: Array, rows: Array) -> Array:
        """The memories once `rows` have arrived."""
        sources = np.take(np.concatenate([rows, memories], axis=1), self.sources, axis=1)
        return memories + self.rates * (sources - memories)

    def before(
        self, rows: np.ndarray, runs: np.ndarray, origins: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """The memory just before each `wanted` row of a log (row numbers, ascending).

        `runs` numbers each row's unbroken run, which starts at rest in its row of `origins`.
        """
        memories = np.empty((len(wanted), len(self.rates)))
        _trace(self.sources, self.rates, rows, runs, self.at_rest(origins), wanted, memories)
        return memories

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], signals: int) -> Self:
        """From `_asdict()`. Raises ValueError unless a kernel can run it on so many signals."""
        memory = cls(*(arrays[name] for name in cls._fields))
        count, kinds = memory.rates.size, [(each.shape, each.dtype) for each in memory]
        if kinds != [((count,), kind) for kind in (np.int64, float, np.int64, np.int64)] or not (
            np.isin(memory.sources, np.arange(signals + count)).all()
            and np.isin(memory.signals, np.arange(signals)).all()
        ):
            raise ValueError("its memory does not match its columns")
        return memory


@inline
def remember(sources: Any, rates: Any, held: Any) -> None:
    """`Memory.step` in place, where `held` is one row followed by its memory.

    A source lies before its entry, so going backward reads each before it changes.
    """
    start = len(held) - len(rates)
    for i in range(len(rates) - 1, -1, -1):
        held[start + i] += rates[i] * (held[sources[i]] - held[start + i])


@kernel
def _trace(
    sources: Any, rates: Any, rows: Any, runs: Any, origins: Any, wanted: Any, memories: Any
) -> None:
    width, found = rows.shape[1], 0
    held = np.empty(width + len(rates))
    for t in range(len(rows)):
        if t == 0 or runs[t] != runs[t - 1]:
            for i in range(len(rates)):
                held[width + i] = origins[runs[t], i]
        while found < len(wanted) and wanted[found] == t:
            for i in range(len(rates)):
                memories[found, i] = held[width + i]
            found += 1
        for j in range(width):
            held[j] = rows[t, j]
        remember(sources, rates, held)
