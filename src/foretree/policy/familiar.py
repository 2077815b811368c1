"""Whether a state is like those that a policy learned from.

Policy files get shared, so this keeps no rows: only rounded limits for each feature, and the mean
and covariance of groups of similar rows.

The k-means and principal components here are not scikit-learn's, because every fit ends with them,
and importing those takes 1.6 s: as long as a whole small fit.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS, Split, some_rows
from foretree.features.scaling import Scaler, leading_subspace
from foretree.support.parallel import one_blas_thread

#: Fewer rows say too little of what is usual, and their summary too much of each of them.
FEWEST_ROWS = 20
WIDE, COMPONENTS = 128, 16  #: more features than the first are reduced to this many components
SMALLEST_GROUP = 5
_SAMPLE, _CELLS = 6000, 2**22
_USUAL = 0.996  # the share of held-out rows that each test lets pass


def _scaling(sample: np.ndarray) -> tuple[Scaler, np.ndarray, np.ndarray]:
    """The scaler; which features have long tails; and the least deviation of a group in each."""
    steps = np.diff(np.sort(sample, axis=0).astype(float), axis=0)
    step = np.nan_to_num(steps.min(axis=0, where=steps > 0, initial=np.inf), posinf=0)
    shift, scale = Scaler.robust(sample)
    if sample.dtype == np.uint8 and sample.shape[1] > WIDE:  # pixels share a unit
        scale[:], step[:] = 1 / max(np.ptp(sample) / 4, 1), 0
    scale /= np.maximum(step * scale / 2, 1)
    tailed = np.maximum(sample.max(axis=0) - shift, shift - sample.min(axis=0)) * scale > 6
    return Scaler(shift, scale), tailed, np.maximum(step * scale / 4, 0.02)


def _compressed(scaler: Scaler, tailed: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Scaled features, with long tails on a log scale. Images are spared double precision."""
    kind = np.result_type(features, np.float32)
    scaled = Scaler(*(each.astype(kind) for each in scaler)).scaled(features)
    scaled[:, tailed] = 2 * np.arcsinh(scaled[:, tailed] / 2)
    return np.asarray(scaled, np.float32)


class Groups(NamedTuple):
    """An ellipsoid around each group of similar scaled rows."""

    basis: np.ndarray  #: (features, components); no components where features are used as they are
    centres: np.ndarray  #: (groups, size)
    whiteners: np.ndarray  #: (groups, size, size): each brings its group's covariance to identity

    @classmethod
    def of(cls, rows: np.ndarray, floors: np.ndarray, rng: np.random.Generator) -> Self:
        basis = np.empty((len(floors), 0), np.float32)
        if len(floors) > WIDE:
            shape = len(floors), min(COMPONENTS, 1 + len(rows) // 10)  # too few to span the rows
            basis = leading_subspace(rows, rng.standard_normal(shape, np.float32), 3)
            rows, floor = rows @ basis, (basis.T * floors**2) @ basis
        else:
            floor = np.diag(floors**2)
        size = rows.shape[1]
        members = _clusters(rows, max(1, min(len(rows) // 40, 64, 2**16 // size**2)), rng)
        parts = [rows[members == group].astype(float) for group in np.unique(members)]
        centres = np.array([part.mean(axis=0) for part in parts])
        scatter = np.array([(x - c).T @ (x - c) for x, c in zip(parts, centres, strict=True)])
        # A group with few rows borrows its shape from the others.
        counts, prior = np.array(list(map(len, parts)))[:, None, None], size + 3
        covariances = (scatter + prior * scatter.sum(axis=0) / len(rows)) / (counts + prior) + floor
        whiteners = np.linalg.inv(np.linalg.cholesky(covariances)).transpose(0, 2, 1)
        return cls(basis, centres.astype(np.float32), whiteners.astype(np.float32))

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 2), squared: from the nearest group in its own units, and from the components."""
        distances = np.zeros((len(rows), 2))
        if self.basis.size:
            lengths, rows = _squares(rows), rows @ self.basis
            distances[:, 1] = lengths - _squares(rows)
        nearest = _nearest(rows, self.centres)
        for group in np.unique(nearest):
            at = np.flatnonzero(nearest == group)
            distances[at, 0] = _squares((rows[at] - self.centres[group]) @ self.whiteners[group])
        return distances

    def strain(self, row: np.ndarray) -> np.ndarray:
        """For each feature, how much nearer one row could come by changing only that feature."""
        point = row @ self.basis if self.basis.size else row
        group = _nearest(point[None], self.centres)[0]
        if self.basis.size:
            return np.asarray(np.square(row - self.basis @ self.centres[group]))
        precision = self.whiteners[group] @ self.whiteners[group].T
        return np.asarray(np.square(precision @ (row - self.centres[group])) / precision.diagonal())


@dataclass(frozen=True, eq=False)
class Familiar:
    """A row is unusual if it is far outside a feature's range, or far from every group of rows."""

    limits: np.ndarray  #: (2, features): well below the least, and well above the most
    scaler: Scaler
    tailed: np.ndarray  #: (features,) booleans
    groups: Groups
    #: The most that is usual: for the two `Groups.distances`, and of features beyond their limits.
    thresholds: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, episodes: np.ndarray | None = None) -> Self:
        """Summarise finite rows. Thresholds let about 99.5% of held-out rows pass.

        Neighbouring rows are near copies, so they are held out together: by episode, or in blocks.
        """
        rng, (count, width) = np.random.default_rng(0), features.shape
        picked = some_rows(count, min(_SAMPLE, max(_CELLS // width, 600)), rng)
        sample, size = features[picked], len(picked)
        scaler, tailed, floors = _scaling(sample)
        rows = _compressed(scaler, tailed, sample)
        # Threaded linear algebra would make the result depend on the number of cores.
        with one_blas_thread():
            groups = Groups.of(rows, floors, rng)
            thresholds = np.array([np.inf, np.inf, 0])
            if size >= FEWEST_ROWS:
                runs = 0 * picked if episodes is None else episodes[picked]
                folds = Split.of(runs, rng, least=FOLDS).folds
                held_out = _held_out(sample, rows, floors, folds, rng)
                own = np.column_stack([groups.distances(rows), np.zeros(size)])
                usual = np.quantile([held_out, own], _USUAL, axis=1, method="higher").max(axis=0)
                thresholds = np.maximum(usual * (1.1 + 20 / size), [12, 1e-2, 0])
        limits = _limits(sample, features.min(axis=0), features.max(axis=0))
        return cls(limits, scaler, tailed, groups, thresholds)

    def scaled(self, features: np.ndarray) -> np.ndarray:
        return _compressed(self.scaler, self.tailed, features)

    def unusual(self, features: np.ndarray) -> np.ndarray:
        """A boolean for each row."""
        flags, step = np.empty(len(features), bool), 1 + 2**20 // max(features.shape[1], 64)
        with np.errstate(all="ignore"):  # a distance that overflows is unusual
            for start in range(0, len(features), step):
                block = features[start : start + step]
                near = self.groups.distances(self.scaled(block)) <= self.thresholds[:2]
                beyond = _beyond(block, self.limits).sum(axis=1) > self.thresholds[2]
                flags[start : start + step] = beyond | ~near.all(axis=1)
        return flags

    def culprits(self, row: np.ndarray) -> np.ndarray:
        """The features that make one row unusual; none if it is not."""
        if not self.unusual(row[None])[0]:
            return np.empty(0, np.int64)
        if (outside := self.outside(row)).size:
            return outside
        with np.errstate(all="ignore"):
            strain = np.nan_to_num(self.groups.strain(self.scaled(row[None])[0]))
        order = np.argsort(-strain, kind="stable")
        return order[strain[order] >= strain.max() / 2]

    def outside(self, row: np.ndarray) -> np.ndarray:
        """The features of one row that are beyond their limits, if that is unusual."""
        beyond = _beyond(row, self.limits)
        return np.flatnonzero(beyond & (beyond.sum() > self.thresholds[2]))

    def to_parts(self) -> dict[str, np.ndarray]:
        own = {"limits": self.limits, "thresholds": self.thresholds, "tailed": self.tailed}
        return own | self.scaler._asdict() | self.groups._asdict()

    @classmethod
    def from_parts(cls, arrays: dict[str, np.ndarray], n_features: int) -> Self:
        """The inverse of `to_parts`. Raises ValueError for parts that do not fit together."""
        scaler, tailed = Scaler(arrays["shift"], arrays["scale"]), arrays["tailed"]
        groups = Groups(*(arrays[name] for name in Groups._fields))
        limits, thresholds = arrays["limits"], arrays["thresholds"]
        (count, size), (_, components) = groups.centres.shape, groups.basis.shape
        numbers = [limits, *scaler, *groups]
        shapes = [(2, n_features), (n_features,), (n_features,), (n_features, components)]
        if (
            [a.shape for a in numbers] != [*shapes, (count, size), (count, size, size)]
            or size != (components or n_features)
            or not count
            or (tailed.dtype, tailed.shape) != (bool, (n_features,))
            or thresholds.shape != (3,)
            or any(a.dtype.kind != "f" or np.isnan(a).any() for a in (*numbers, thresholds))
        ):
            raise ValueError("its summary of familiar states does not match its observations")
        return cls(limits, scaler, tailed, groups, thresholds)


def _held_out(
    sample: np.ndarray,
    rows: np.ndarray,
    floors: np.ndarray,
    folds: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """(rows, 3): what `Familiar.thresholds` bound, for rows that the summary has not seen."""
    scores = np.zeros((len(rows), 3))
    for held in np.unique(folds)[:, None] == folds:
        scores[held, :2] = Groups.of(rows[~held], floors, rng).distances(rows[held])
        if len(floors) > WIDE:  # among very many features, a few are always at a new extreme
            seen = sample[~held]
            limits = _limits(seen, seen.min(axis=0), seen.max(axis=0))
            scores[held, 2] = _beyond(sample[held], limits).sum(axis=1)
    return scores


def _limits(sample: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The range, widened more where its tail is long, and rounded outwards to hide the extremes."""
    low, high, inner = low.astype(float), high.astype(float), min(4, len(sample) // 4)
    ordered = np.partition(sample, [inner, -1 - inner], axis=0)
    tails = np.stack([ordered[inner] - low, high - ordered[-1 - inner]])
    least = np.where(high > low, (high - low) / 5, np.abs(high) / 100 + 1e-9)
    margins, unit = np.maximum(2.0 * tails, least), 2 ** np.floor(np.log2(least / 2))
    rounded = np.floor((low - margins[0]) / unit), np.ceil((high + margins[1]) / unit)
    return np.asarray(np.stack(rounded) * unit)


def _beyond(features: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.asarray((features < limits[0]) | (features > limits[1]))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def _nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.asarray((rows @ centres.T - _squares(centres) / 2).argmax(axis=1))


def _clusters(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's group, by k-means++. Groups that would give a few rows away join others."""
    chosen: list[np.ndarray] = []
    gaps = np.ones(len(rows))
    while len(chosen) < count and gaps.any():
        chosen.append(rows[np.searchsorted(gaps.cumsum(), rng.random() * gaps.sum()) % len(rows)])
        latest = _squares(rows - chosen[-1]).astype(float)
        gaps = np.minimum(gaps, latest) if len(chosen) > 1 else latest
    members = _nearest(rows, np.array(chosen))
    for _ in range(6):
        sizes = np.bincount(members)
        kept = sizes >= min(SMALLEST_GROUP, sizes.max())
        sums = np.stack([np.bincount(members, column) for column in rows.T], axis=1)
        members = _nearest(rows, (sums[kept] / sizes[kept, None]).astype(np.float32))
    sizes = np.bincount(members)
    return np.where(sizes[members] < SMALLEST_GROUP, sizes.argmax(), members)
