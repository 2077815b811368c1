"""Prepare a table for the compiled grower, and grow forests on it in threads or on a cluster."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foretree.regressors.trees.forest import FEATURE_TYPES, NODE, Forest, kernel_input
from foretree.regressors.trees.grow_kernel import aligned, grow_trees, hash_rows, scratch
from foretree.regressors.trees.pass_kernel import RUN
from foretree.support.errors import InputError
from foretree.support.parallel import map_threads, thread_count
from foretree.support.remote import Lasting
from foretree.support.workers import map_tasks, on_cluster

MAX_ROWS = 2**29  # node numbers are 32-bit
MAX_TARGET = 1e290  # sums of targets must not overflow
_WAVE_BYTES = 2**31  # address space reserved for trees at a time
_COPY_BYTES = 2**17  # rows are copied together once they fit this much of a core's own cache
_LINE = 64  # bytes
_LEAST_RUN = 8  # over fewer rows, adding integers saves less than unpacking their sums costs
#: In the units of `Grower._work`: the least forest that goes to a cluster, and one task there.
CLUSTER_WORK, _TASK_WORK = 30_000_000, 3_000_000


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row's bytes. Policy files store these, so they must never change."""
    raw = kernel_input(np.ascontiguousarray(rows).view(np.uint8))
    hashes = np.empty(len(raw), np.uint64)
    hash_rows(raw, np.random.PCG64(0).random_raw(raw.shape[1]), hashes)
    return hashes


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One index for each distinct row, and each row's place among those.

    Distinct rows are ordered by their contents, so shuffling `rows` changes nothing built on them.
    """
    raw = np.ascontiguousarray(rows).view(f"u{rows.itemsize}")
    hashes = row_hashes(raw)
    order = np.argsort(hashes)
    hashes = hashes[order]
    is_new = np.append(True, hashes[1:] != hashes[:-1])
    repeats = np.flatnonzero(~is_new)
    for part in np.array_split(repeats, 1 + repeats.size * raw[0].nbytes // 2**22):
        is_new[part] = (raw[order[part]] != raw[order[part - 1]]).any(axis=1)
    places = np.empty(len(raw), np.int64)
    places[order] = np.cumsum(is_new) - 1
    return order[is_new], places


def mostly_repeat(places: np.ndarray) -> bool:
    """Whether most rows share their place with another, so that a table could look them up."""
    return bool((np.bincount(places)[places] > 1).mean() > 0.5)


@dataclass(frozen=True)
class Limits:
    """What stops a tree, in scikit-learn's terms. `max_features` None means all of them."""

    max_features: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    max_depth: int | None = None


class Grower(Lasting):
    """Features laid out for the grower, once, for any number of forests.

    Equal rows always share a leaf, so they are merged into one that carries their count and weight.
    Given `places`, the rows are `rows[places]`, which need not be written out.
    """

    def __init__(self, rows: np.ndarray, places: np.ndarray | None = None) -> None:
        if not 0 < len(rows) <= MAX_ROWS or rows.ndim != 2 or not rows.shape[1]:
            raise InputError(f"Trees need 1 to {MAX_ROWS:,} rows of features, not {rows.shape}.")
        rows = np.ascontiguousarray(rows, rows.dtype if rows.dtype in FEATURE_TYPES else np.float64)
        self.n_features = rows.shape[1]
        if places is not None:
            used, places = np.unique(places, return_inverse=True)
            rows = rows[used]
        distinct, kinds = distinct_rows(rows)
        self._places = kinds if places is None else kinds[places]
        self._first = np.empty_like(distinct)  # a row of each kind
        self._first[self._places] = np.arange(len(self._places))
        self._counts = np.bincount(self._places).astype(np.float64)
        width = (
            64
            if rows.dtype == np.uint8
            else min(max(4, 2 ** (self.n_features - 1).bit_length()), 16)
        )
        shape = (-(-self.n_features // width), len(self._first), width)
        self._blocks = aligned(shape, rows.dtype)
        step = max(2**20 // rows[0].nbytes, 64)  # so many rows are rearranged within the cache
        for start in range(0, len(self._first), step):
            some = rows.take(distinct[start : start + step], axis=0)
            for b, block in enumerate(self._blocks):
                part = some[:, b * width : (b + 1) * width]
                block[start : start + step, : part.shape[1]] = part
        if np.isnan(rows.min()):
            for block in self._blocks:
                block[:] = _missing_last(block)

    def grow(
        self,
        targets: np.ndarray,
        *,
        n_trees: int,
        rng: np.random.Generator,
        limits: Limits = Limits(),
        weights: np.ndarray | None = None,
        n_jobs: int | None = None,
    ) -> tuple[Forest, np.ndarray]:
        """A forest for `targets` (rows, outputs), and each tree's drop in squared error by feature.

        `weights` must be positive.
        """
        if not np.abs(targets).max() <= MAX_TARGET:
            raise InputError(f"Targets must be finite and at most {MAX_TARGET:g} in size.")
        job = _Job(self, *self._merge(targets, weights), weights is None, limits)
        seeds = rng.bit_generator.random_raw(n_trees)
        if on_cluster() and self._work * n_trees >= CLUSTER_WORK:
            tasks = min(n_trees, -(-self._work * n_trees // _TASK_WORK))
            parts = map_tasks(_grow, job, np.array_split(seeds, tasks))
        else:
            parts = [_grow(job, seeds, n_jobs)]
        nodes, values, sizes, gains = _joined(parts)
        return Forest(nodes, values, (np.cumsum(sizes) - sizes)[None], self.n_features), gains

    @property
    def _work(self) -> int:
        """The cost of a tree, in units of about 30 ns."""
        return len(self._first) * (len(self._blocks) + 2)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._blocks = aligned(state["_blocks"].shape, state["_blocks"].dtype)
        self._blocks[:] = state["_blocks"]

    def _merge(
        self, targets: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Equal rows' mean targets (outputs, rows), exact where they agree, and their weights."""
        mass = self._counts
        if weights is not None:
            weights = np.ldexp(weights, -np.frexp(weights.max())[1])
            mass = np.bincount(self._places, weights).astype(float)
        merged = np.array(targets[self._first].T, np.float64, order="C")
        if len(self._first) < len(targets):
            for means, column in zip(merged, targets.T, strict=True):
                gaps = column - means[self._places]
                means += (
                    np.bincount(self._places, gaps if weights is None else gaps * weights) / mass
                )
        return merged, mass


class _Job(NamedTuple):
    """All that a forest's trees have in common."""

    table: Grower
    merged: np.ndarray
    mass: np.ndarray
    unweighted: bool
    limits: Limits


#: Some trees' nodes and values end to end, and each tree's size and gains.
_Trees = tuple[np.ndarray, ...]


def _grow(job: _Job, seeds: np.ndarray, n_jobs: int | None = None) -> _Trees:
    """A tree for each seed. It depends on nothing else, so it is the same wherever it grows."""
    table, merged, mass, _, limits = job
    blocks, n_features, work = table._blocks, table.n_features, table._work
    n_rows, width = blocks.shape[1:]
    drawn = min(limits.max_features or n_features, n_features)
    depth = min(limits.max_depth or n_rows, n_rows)
    most_leaves = max(len(table._places) // limits.min_samples_leaf, 1)
    leaves = min(n_rows, most_leaves, 2 ** min(depth, 30))
    # Copying a few drawn features together beats scanning all and ignoring most.
    gathers = drawn * (4 + width // 2) < n_features and n_features > width
    gathered = -(-drawn // width) if gathers else 0
    terms, count_channel, run = _terms(job)
    row_bytes = blocks[:, 0].nbytes + terms[:, 0].nbytes + merged[:, 0].nbytes
    copied = min(max(_COPY_BYTES // row_bytes, 16), n_rows)
    # Threads poll this, and add to their trees' gains, at every node: none may share a cache line.
    stop = aligned((_LINE,), np.uint8)
    shared = (
        *(blocks, (0,) * width, (0,) * min(width, 16), n_features, np.vstack([merged, mass])),
        *(1 / max(float(np.ptp(merged, axis=1).max()), 1e-300), count_channel, run),
        (drawn, int(limits.min_samples_split), int(limits.min_samples_leaf), int(depth)),
        *(copied, gathered),
    )
    threads = thread_count(n_jobs) * (work * len(seeds) > 30_000)

    spare: list[tuple[np.ndarray, ...]] = []  # scratch memory that no thread is using

    def wave(seeds: np.ndarray) -> _Trees:
        count = len(seeds)
        nodes = np.empty((count, 2 * leaves - 1), NODE)
        values = np.empty((*nodes.shape, len(merged)))
        values[:, 0] = 0
        sizes, gains = np.zeros(count, np.int64), np.zeros((count, n_features + _LINE // 8))

        def task(part: slice) -> None:
            try:
                space = spare.pop()
            except IndexError:
                space = scratch(blocks, terms, len(merged), copied, gathered)
            grow_trees(
                *shared,
                *(seeds[part], nodes[part], values[part], sizes[part], gains[part], stop),
                *space,
            )
            spare.append(space)

        step = max(1, min(100_000 // work, -(-count // max(threads, 1))))
        parts = [slice(first, first + step) for first in range(0, count, step)]
        map_threads(task, parts, threads, abort=lambda: stop.fill(1))
        return _closed_up(nodes, sizes), _closed_up(values, sizes), sizes, gains[:, :n_features]

    per_wave = max(threads, 1, _WAVE_BYTES // (2 * leaves * (16 + 8 * len(merged))))
    return _joined([wave(seeds[i : i + per_wave]) for i in range(0, len(seeds), per_wave)])


def _terms(job: _Job) -> tuple[np.ndarray, int, int]:
    """The grower's `Rows.terms` before any target is in them, `Job.count_channel` and `Job.run`."""
    table, merged, mass, unweighted, _ = job
    planes = len(merged) // 2 + 1
    terms = np.zeros((planes + (not unweighted), len(mass), 2), np.float32)
    terms[0, :, 0] = np.maximum(mass, 1e-20)
    if not unweighted:
        terms[planes, :, 0] = table._counts
        return terms, 2 * planes, 0
    run = RUN // int(mass.max())
    if run < _LEAST_RUN or len(merged) > 1 or table._blocks.dtype == np.uint8:
        return terms, 0, 0
    terms.view(np.int32)[0, :, 1] = mass
    return terms, 0, run


def _joined(parts: list[_Trees]) -> _Trees:
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


def _missing_last(columns: np.ndarray) -> np.ndarray:
    """Replace NaN by a value above its column's others, as prediction sends NaN to the right."""
    low, high = np.nan_to_num([np.fmin.reduce(columns), np.fmax.reduce(columns)])
    with np.errstate(over="ignore"):
        above = np.nextafter(high + (high - low), np.inf)
    return np.where(np.isnan(columns), np.minimum(above, np.finfo(columns.dtype).max), columns)


def _closed_up(trees: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The first `sizes[i]` entries of each `trees[i]`, end to end; no copy if all are full."""
    if (sizes == trees.shape[1]).all():
        return trees.reshape(-1, *trees.shape[2:])
    words = trees.reshape(*trees.shape[:2], -1).view(np.float64)  # records copy slowly
    joined = np.concatenate([tree[:size] for tree, size in zip(words, sizes, strict=True)])
    return joined.view(trees.dtype).reshape(-1, *trees.shape[2:])
