"""Grown trees as flat arrays, and prediction from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.regressors.trees.walk_kernel import TILE, trace_paths, walk, walk_tiles
from foretree.support.errors import InputError
from foretree.support.parallel import map_threads, thread_count

#: A row goes to node `here + jump` if `row[feature] <= threshold`, else (NaN too) to the next one.
#: A leaf has a NaN threshold and a jump of -1, so that every row stays on it.
NODE = np.dtype([("threshold", "<f8"), ("feature", "<i4"), ("jump", "<i4")])
FEATURE_TYPES = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))

_NO_LEAVES = np.empty((0, 0), np.int32)
_NO_MEANS = np.empty((0, 0, 0))
_THREADED_WALKS = 40_000


def kernel_input(array: np.ndarray) -> np.ndarray:
    """A contiguous, read-only view: Numba would compile again for each other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


@dataclass(frozen=True, eq=False)
class Forest:
    """Groups of trees, each group one ensemble (for example, one per action)."""

    nodes: np.ndarray  #: (nodes,) of NODE; a tree's nodes lie together, its root first
    values: np.ndarray  #: (nodes, outputs) float64; only those of leaves are used
    roots: np.ndarray  #: (groups, trees) int64
    n_features: int

    def __post_init__(self) -> None:
        for name in ("nodes", "values", "roots"):
            object.__setattr__(self, name, kernel_input(getattr(self, name)))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.nodes, self.values, self.roots, self.n_features)

    @classmethod
    def join(cls, forests: Sequence[Self]) -> Self:
        """One forest with the groups of all of `forests`."""
        starts = np.cumsum([0] + [len(forest.nodes) for forest in forests[:-1]])
        return cls(
            np.concatenate([forest.nodes.view(np.int64) for forest in forests]).view(NODE),
            np.concatenate([forest.values for forest in forests]),
            np.concatenate([f.roots + start for f, start in zip(forests, starts, strict=True)]),
            forests[0].n_features,
        )

    def predict(self, rows: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """Each group's mean leaf value, as (rows, groups, outputs)."""
        rows = self._checked(rows)
        means = np.zeros((len(rows), len(self.roots), self.values.shape[1]))
        if len(rows) * self.roots.size < _THREADED_WALKS:
            walk(self.nodes, self.roots, self.values, rows, means, _NO_LEAVES)
            return means

        def fill(part: slice | np.ndarray) -> None:
            block = np.zeros_like(means[part])
            self._walk(rows, part, block, _NO_LEAVES)
            means[part] = block

        self._in_blocks(fill, rows, n_jobs)
        return means

    def apply(self, rows: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
        """The leaf that each row reaches, counted from its tree's root, as (trees, rows)."""
        rows = self._checked(rows)
        leaves = np.empty((self.roots.size, len(rows)), np.int32)

        def fill(part: slice | np.ndarray) -> None:
            found = np.empty((len(leaves), len(leaves[0, part])), np.int32)
            self._walk(rows, part, _NO_MEANS, found)
            leaves[:, part] = found

        self._in_blocks(fill, rows, n_jobs)
        return leaves

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        if rows.ndim != 2 or rows.shape[1] != self.n_features:
            raise InputError(
                f"Expected rows of {self.n_features} features, not shape {rows.shape}."
            )
        return kernel_input(rows if rows.dtype in FEATURE_TYPES else rows.astype(np.float64))

    def _walk(self, rows: np.ndarray, part: slice | np.ndarray, *results: np.ndarray) -> None:
        if isinstance(part, slice):
            walk(self.nodes, self.roots, self.values, rows[part], *results)
        else:
            walk_tiles(self.nodes, self.roots, self.values, rows, part, *results)

    def _in_blocks(self, fill: Callable[[Any], None], rows: np.ndarray, n_jobs: int | None) -> None:
        """Call `fill` in threads on blocks of rows: slices or, where it pays, alike rows."""
        n_rows, n_trees = len(rows), self.roots.size
        threads = thread_count(n_jobs) if n_rows * n_trees >= _THREADED_WALKS else 0
        size = max(min(2**19 // max(rows[:1].nbytes, 1), 2**20 // n_trees), 128)
        size = -(-min(size, -(-n_rows // max(threads, 1))) // TILE) * TILE or 1
        parts: list[Any] = [slice(start, start + size) for start in range(0, n_rows, size)]
        # Sorting and transposing rows pays over many trees, and sooner if they overflow the cache.
        large = len(self.nodes) > 8192 * n_trees and n_rows >= 2**16
        if n_rows >= 4096 and n_trees >= (8 if large else 20) + self.n_features // 32:
            paths = np.zeros(n_rows, np.uint16)
            root = self.roots[0, 0]
            map_threads(
                lambda part: trace_paths(self.nodes, root, rows[part], paths[part]), parts, threads
            )
            order = np.argsort(paths, kind="stable")  # a radix sort
            parts = [order[part] for part in parts]
        map_threads(fill, parts, threads)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The forest for a file: a split's threshold and a leaf's values are each stored once."""
        is_leaf = self.nodes["jump"] < 0
        return {
            "jumps": self.nodes["jump"],
            "features": self.nodes["feature"][~is_leaf],
            "thresholds": self.nodes["threshold"][~is_leaf],
            "values": self.values[is_leaf],
            "roots": self.roots,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], n_features: int) -> Self:
        """The inverse of `to_arrays`. Raises ValueError unless every walk ends at a leaf."""
        jumps, features, roots, leaf_values = (
            arrays[name].astype(kind, casting="equiv")
            for name, kind in [
                ("jumps", "i4"),
                ("features", "i4"),
                ("roots", "i8"),
                ("values", "f8"),
            ]
        )
        if jumps.ndim != 1 or roots.ndim != 2 or leaf_values.ndim != 2 or not leaf_values.size:
            raise ValueError("a forest's arrays have the wrong shapes")
        is_leaf = jumps == -1
        splits = np.flatnonzero(~is_leaf)
        if (jumps[splits] < 1).any() or (splits + jumps[splits] + 1 >= len(jumps)).any():
            raise ValueError("a tree node points outside the forest")
        if not roots.size or roots.min() < 0 or roots.max() >= len(jumps):
            raise ValueError("a tree's root is outside the forest")
        if n_features < 1 or (features < 0).any() or (features >= n_features).any():
            raise ValueError("a tree tests a feature that does not exist")
        if not np.isfinite(leaf_values).all():
            raise ValueError("a leaf's value is not finite")
        nodes = np.zeros(len(jumps), NODE)
        nodes["jump"], nodes["threshold"] = jumps, np.nan
        nodes["feature"][splits], nodes["threshold"][splits] = features, arrays["thresholds"]
        values = np.zeros((len(jumps), leaf_values.shape[1]))
        values[is_leaf] = leaf_values
        return cls(nodes, values, roots, n_features)
