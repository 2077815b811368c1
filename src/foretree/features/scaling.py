"""The one way to bring features to about unit size, and log scales for skewed ones."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

_NORMAL_DECILES = 2.56  # the deviations from the first to the last


class Scaler(NamedTuple):
    """Features to states. It runs in NumPy's float64, so that a large offset costs no precision."""

    shift: np.ndarray  #: (features,)
    scale: np.ndarray  #: a factor for each feature (features,), or a projection (features, state)

    @classmethod
    def standardizing(cls, features: np.ndarray) -> Self:
        """Gives these rows mean 0 and deviation 1. A constant column keeps about its own units."""
        shift, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
        varies = features.min(axis=0) < features.max(axis=0)
        return cls(shift, 1 / np.where(varies, spread, np.maximum(np.abs(shift), 1.0)))

    @classmethod
    def robust(cls, features: np.ndarray) -> Self:
        """The same for normal rows, but by the middle fifth and the range between the deciles."""
        ordered = np.sort(features, axis=0).astype(float)
        middle, tenth = len(ordered) // 2, len(ordered) // 10
        spread = (ordered[-1 - tenth] - ordered[tenth]) / _NORMAL_DECILES
        scale = np.divide(1, spread, out=cls.standardizing(features).scale, where=spread > 0)
        return cls(ordered[middle - tenth : middle + tenth + 1].mean(axis=0), scale)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """In single precision, for networks."""
        return np.asarray(self.scaled(features), np.float32)

    def scaled(self, features: Any) -> Any:
        centred = features - self.shift
        return centred @ self.scale if self.scale.ndim == 2 else centred * self.scale

    def unscaled(self, states: Any) -> Any:
        """The inverse of `scaled`, where each feature has a factor."""
        return states / self.scale + self.shift

    def part(self, features: slice | np.ndarray) -> Self:
        """The scaler of some of the features."""
        return type(self)(self.shift[features], self.scale[features])


def leading_subspace(rows: np.ndarray, basis: np.ndarray, iterations: int) -> np.ndarray:
    """An orthonormal basis of about the leading principal components, by subspace iteration."""
    for _ in range(iterations):
        basis = np.linalg.qr(rows.T @ (rows @ basis) + 1e-3 * basis)[0]
    return basis


@dataclass(frozen=True, eq=False)
class View:
    """Features as the trees see them: with skewed columns on a log scale."""

    skewed: np.ndarray  #: indices of the columns to compress
    floors: np.ndarray  #: for each of those, the size below which it stays linear

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if self.skewed.size:
            features = features.astype(float)
            features[:, self.skewed] = np.arcsinh(features[:, self.skewed] / self.floors)
        return features

    def undone(self, states: np.ndarray) -> np.ndarray:
        """The features that look like `states`."""
        features = states.astype(float)
        features[:, self.skewed] = np.sinh(features[:, self.skewed]) * self.floors
        return features


def log_scales(features: np.ndarray) -> View:
    """Compress columns that span orders of magnitude, where random cuts would miss the low end."""
    if features.dtype == np.uint8:
        return View(np.zeros(0, int), np.zeros(0))
    sizes = np.abs(features[:: 1 + features.size // 2**20].astype(float))
    low, middle, high = np.quantile(sizes, [0.02, 0.25, 0.995], axis=0)
    skewed = np.flatnonzero((high > 30 * middle) & (middle > 0) & (features.min(axis=0) >= 0))
    return View(skewed, np.maximum(low, middle / 100)[skewed])
