"""The basis of the linear regressors: columns, and their squares, products, hinges and steps."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

_SAMPLE = 4000  # rows that place the knots
_STEP_LEVELS = 5  # steps lie at the halves, quarters, ... of a column's rows, down to 1 / 2**5
#: The prior probability that a term which matters is of each kind.
_PRIOR = {"constant": 0.1, "line": 0.4, "square": 0.1, "hinge": 0.1, "step": 0.2, "product": 0.1}


@dataclass(frozen=True, eq=False)
class Terms:
    """Each term is the product of two ramps. A ramp is a column, clipped and then standardised.

    Over a column's whole range a ramp is a line, which stays level beyond the data. Over half of
    it, it is a hinge (Friedman, 1991), and over a sliver a step. Ramp 0 is the constant 1.
    """

    columns: np.ndarray  #: (ramps,)
    shapes: np.ndarray  #: (4, ramps): clip(column, low, high) - shift, over spread
    pairs: np.ndarray  #: (2, terms) of ramps; `Terms.of` puts the constant first, then the lines

    def __len__(self) -> int:
        return int(self.pairs.shape[1])

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(rows, terms)."""
        low, high, shift, spread = self.shapes[:, :, None]
        ramps = np.asarray(np.ascontiguousarray(x.T)[self.columns], float)
        np.clip(ramps, low, high, out=ramps)
        ramps -= shift
        ramps /= spread
        terms, products = ramps[self.pairs[0]], self.pairs[1] > 0
        terms[products] *= ramps[self.pairs[1, products]]
        return np.asarray(terms.T)

    def only(self, kept: np.ndarray) -> Self:
        """Some of the terms, by index or mask, without the ramps that they do not use."""
        pairs = self.pairs[:, kept]
        used = np.union1d(pairs, [0])
        return replace(
            self,
            columns=self.columns[used],
            shapes=self.shapes[:, used],
            pairs=np.searchsorted(used, pairs),
        )

    @property
    def is_linear(self) -> np.ndarray:
        """Which terms are the constant, or a line."""
        low, high = self.shapes[:2]
        widest = np.zeros(self.columns.max() + 1)
        np.maximum.at(widest, self.columns, high - low)
        first, second = self.pairs
        return np.asarray(
            (second == 0) & ((first == 0) | (high - low == widest[self.columns])[first])
        )

    @classmethod
    def of(cls, x: np.ndarray, most: int) -> tuple[Self, np.ndarray]:
        """The `most` likeliest terms for these rows, and the prior probability of each."""
        sample = np.sort(x[:: 1 + len(x) // _SAMPLE], axis=0).astype(float)
        low, high = x.min(axis=0).astype(float), x.max(axis=0).astype(float)
        varying = np.flatnonzero(low < high)[: most - 1]
        ramps = [(0, 0.0, 0.0)] + [(j, low[j], high[j]) for j in varying]
        kinds, masses = ["constant"] + ["line"] * len(varying), [1.0] * len(ramps)
        curved = []
        for line, j in enumerate(varying if len(ramps) < most else [], 1):
            knots = _knots(sample[:, j])
            if len(knots) > 1:
                curved.append(line)
                bends = {(a + b) / 2 for (a, b), level in knots.items() if level <= 2}
                found = [("step", a, b, 2 ** (-level / 2)) for (a, b), level in knots.items()]
                found += [("hinge", low[j], bend, 1.0) for bend in sorted(bends)]
                found += [("hinge", bend, high[j], 1.0) for bend in sorted(bends)]
                for kind, start, end, mass in found:
                    ramps.append((j, start, end))
                    kinds.append(kind)
                    masses.append(mass)
        pairs = [(ramp, 0) for ramp in range(len(ramps))] + [(line, line) for line in curved]
        kinds += ["square"] * len(curved)
        if len(varying) * (len(varying) - 1) // 2 <= most:
            pairs += [(i, j) for i in range(1, len(varying) + 1) for j in range(1, i)]
            kinds += ["product"] * (len(pairs) - len(kinds))
        prior, names = np.append(masses, np.ones(len(pairs) - len(masses))), np.array(kinds)
        for kind in set(kinds):
            prior[names == kind] *= _PRIOR[kind] / prior[names == kind].sum()
        first = np.arange(len(prior)) <= len(varying)
        kept = np.sort(np.argsort(-(prior + first), kind="stable")[:most])
        columns, starts, ends = np.array(ramps).T
        shapes = np.array(
            [starts, ends, starts - (starts == ends), ends - starts + (starts == ends)]
        )
        terms = cls(columns.astype(np.int64), shapes, np.array(pairs, np.int64).T).only(kept)
        return terms._standardised(sample), prior[kept] / prior[kept].sum()

    def _standardised(self, sample: np.ndarray) -> Self:
        if len(self.columns) == 1:
            return self
        shapes = self.shapes.copy()
        low, high = shapes[:2, 1:]
        units = (sample[:, self.columns[1:]].clip(low, high) - low) / (high - low)
        # A column that is seldom off its usual value may look constant in the sample.
        spread = np.maximum(units.std(axis=0), len(sample) ** -0.5 / 2)
        shapes[2:, 1:] = low + units.mean(axis=0) * (high - low), spread * (high - low)
        return replace(self, shapes=shapes)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], n_features: int) -> Self:
        """The inverse of `to_arrays`. Raises ValueError for arrays that do not fit together."""
        columns, pairs = (arrays[k].astype("i8", casting="equiv") for k in ("columns", "pairs"))
        columns, pairs = columns.ravel(), pairs.reshape(2, -1)
        shapes = arrays["shapes"].astype(float).reshape(4, len(columns))
        if (
            not (
                np.isin(columns, range(n_features)).all()
                and np.isin(pairs, range(len(columns))).all()
            )
            or not np.isfinite(shapes).all()
            or not shapes[3].all()
        ):
            raise ValueError("a linear term does not match the observations")
        return cls(columns, shapes, pairs)


def _knots(ordered: np.ndarray) -> dict[tuple[float, float], int]:
    """Where a sorted column's steps start and end, and the level at which each first appears."""
    knots: dict[tuple[float, float], int] = {}
    for level in range(1, _STEP_LEVELS + 1):
        shares = np.arange(1, 2**level, 2) / 2**level
        places = (shares + np.array([[-0.5], [0.5]]) / 2**_STEP_LEVELS) * len(ordered)
        starts, ends = ordered[places.astype(int)]
        for start, end in zip(starts, ends, strict=True):
            if start == end and (above := np.searchsorted(ordered, end, "right")) < len(ordered):
                end = ordered[above]  # a common value: step from it to the next one
            if start < end:
                knots.setdefault((start, end), level)
    return knots
