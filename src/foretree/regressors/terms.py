"""The linear regressors' basis: columns, and their squares, products, hinges, steps and bands."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

_SAMPLE = 4000  # rows that place the knots
_STEP_LEVELS = 5  # steps lie at the halves, quarters, ... of a column's rows, down to 1 / 2**5
#: The prior probability that a term which matters is of each kind.
_PRIOR = {
    "constant": 0.1,
    "line": 0.3,
    "square": 0.1,
    "hinge": 0.1,
    "step": 0.2,
    "band": 0.1,
    "product": 0.1,
}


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

    def by_column(self, amounts: np.ndarray, n_columns: int) -> np.ndarray:
        """For each column, the sum of the `amounts` (terms,) of the terms that use it."""
        uses = (self.pairs > 0) * amounts
        return np.bincount(self.columns[self.pairs].ravel(), uses.ravel(), n_columns)

    def by_term(self, factors: np.ndarray) -> np.ndarray:
        """For each term, the product of the `factors` (columns,) of the columns that it uses."""
        first, second = np.where(self.pairs > 0, factors[self.columns[self.pairs]], 1.0)
        return np.asarray(
            first * np.where(np.ptp(self.columns[self.pairs], axis=0) > 0, second, 1.0)
        )

    @classmethod
    def of(
        cls, x: np.ndarray, most: int, odds: np.ndarray | None = None
    ) -> tuple[Self, np.ndarray]:
        """The `most` likeliest terms for these rows, and the prior probability of each.

        `odds` (columns,) makes some columns likelier to matter than others.
        """
        sample = np.sort(x[:: 1 + len(x) // _SAMPLE], axis=0).astype(float)
        low, high = x.min(axis=0).astype(float), x.max(axis=0).astype(float)
        varying = np.flatnonzero(low < high)[: most - 1]
        ramps = [(0, 0.0, 0.0)] + [(j, low[j], high[j]) for j in varying]
        lines = range(1, len(ramps))
        # Each term's kind, its two ramps, and its prior odds against others of its kind.
        found = [("constant", 0, 0, 1.0)] + [("line", line, 0, 1.0) for line in lines]
        for line, j in zip(lines, varying if len(ramps) < most else [], strict=False):
            if len(knots := _knots(sample[:, j])) < 2:
                continue
            found.append(("square", line, line, 1.0))
            edges = []
            for (start, end), level in sorted(knots.items()):
                found.append(("step", len(ramps), 0, 2 ** (-level / 2)))
                edges += [len(ramps)] * (level <= 3)
                ramps.append((j, start, end))
                if level <= 2:
                    found += [("hinge", len(ramps) + side, 0, 1.0) for side in (0, 1)]
                    ramps += [(j, low[j], (start + end) / 2), (j, (start + end) / 2, high[j])]
            found += [("band", a, b, 1.0) for i, a in enumerate(edges) for b in edges[i + 2 :]]
        if len(lines) * (len(lines) - 1) // 2 <= most:
            found += [("product", a, b, 1.0) for a in lines for b in range(1, a)]
        kinds, *pairs, prior = map(np.array, zip(*found, strict=True))
        columns, starts, ends = np.array(ramps).T
        level = starts == ends  # only the constant, which these make 1
        shapes = np.array([starts, ends, starts - level, ends - starts + level])
        terms = cls(columns.astype(np.int64), shapes, np.array(pairs, np.int64))
        prior *= 1.0 if odds is None else terms.by_term(odds)
        for kind in set(kinds):
            prior[kinds == kind] *= _PRIOR[kind] / prior[kinds == kind].sum()
        first = np.arange(len(prior)) <= len(varying)
        kept = np.sort(np.argsort(-(prior + first), kind="stable")[:most])
        return terms.only(kept)._standardised(sample), prior[kept] / prior[kept].sum()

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
