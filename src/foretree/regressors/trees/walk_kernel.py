"""The compiled walks from roots to leaves.

One walk is a chain of dependent loads and unpredictable branches. Here hundreds of (row, tree)
pairs step down together without branching, so that their loads overlap. In a large batch, 64 rows
first go down as one set of bits, with one vector comparison per node, for as long as several stay
together.

Nothing here checks bounds: callers pass the arrays of a `Forest`, and rows that it has checked.
"""

from typing import Any

import numpy as np

from foretree.regressors.trees.simd import (
    advance,
    by_dtype,
    count_ones,
    i64,
    load,
    lowest_one,
    mask_bits,
    no_unrolling,
    pointer,
    prefetch,
    without_lowest,
)
from foretree.support.compiled import inline, kernel

_PAIRS = 256
TILE = 64  #: rows that `walk_tiles` takes together
_TILE_LANES, _TILE_TREES = (0,) * TILE, 8
_FEW = 4  # a set of so many rows is broken up into pairs
_ROOM = TILE * _TILE_TREES + 2 * _FEW  # for pairs, or for sets


@inline
def _step(nodes: Any, node: int, x: Any, offset: int, stride: int) -> Any:
    """A row's next node and its turn. Features lie `stride` apart from `x[offset]` on."""
    thresholds, links = pointer(nodes, np.float64), pointer(nodes, np.int32)
    right = not x[offset + links[4 * node + 2] * stride] <= thresholds[2 * node]
    return node + links[4 * node + 3] + right, right  # a leaf steps onto itself


@inline
def _set_pair(pairs: Any, i: int, node: int, offset: int, slot: int) -> None:
    """Pair i is at `node`, has its row at `offset`, and wants its leaf in `slot`."""
    pairs[i], pairs[_ROOM + i], pairs[2 * _ROOM + i] = node, offset, slot


@inline
def _descend(
    nodes: Any, values: Any, x: Any, stride: int, pairs: Any, live: int, leaves: Any
) -> None:
    """Move pairs down to their leaves. After every four steps, those that have arrived drop out."""
    links, value, n_outputs = pointer(nodes, np.int32), pointer(values, np.float64), values.shape[1]
    while live > 0:
        for _ in range(4):
            for i in range(live):
                pairs[i] = node = _step(nodes, pairs[i], x, pairs[_ROOM + i], stride)[0]
                prefetch(advance(links, 4 * node))
        kept = i64(0)
        for i in range(live):
            node, slot = pairs[i], pairs[2 * _ROOM + i]
            leaves[slot] = node
            prefetch(advance(value, node * n_outputs))
            _set_pair(pairs, kept, node, pairs[_ROOM + i], slot)
            kept += links[4 * node + 3] > 0
        live = kept


@inline
def _report(
    roots: Any, values: Any, trees: Any, rows: Any, leaves: Any, step: int, means: Any, found: Any
) -> None:
    """Record `leaves[tree * step + row]` for the (first, count) of `trees` and of `rows`.

    Trees are added in order, so that no batch size changes a sum's bits.
    """
    (first_row, count), n_outputs, per_group = rows, values.shape[1], roots.shape[1]
    stride, (group, place) = len(roots) * n_outputs, divmod(trees[0], per_group)
    for t in range(trees[1]):
        tree, reached = trees[0] + t, advance(leaves, t * step)
        for i in range(count if found.size else 0):
            found[tree, first_row + i] = reached[i] - roots[group, place]
        mean = advance(pointer(means, np.float64), first_row * stride + group * n_outputs)
        for k in range(0 if found.size else n_outputs):
            for i in range(count):
                mean[i * stride + k] += pointer(values, np.float64)[reached[i] * n_outputs + k]
        group, place = (group, place + 1) if place + 1 < per_group else (group + 1, 0)


@kernel
def walk(nodes: Any, roots: Any, values: Any, rows: Any, means: Any, found: Any) -> None:
    """Fill `means[row, group, output]` with leaf means or, if it has room, `found[tree, row]`."""
    (n_rows, width), n_trees = rows.shape, roots.size
    x, root, mean = pointer(rows, rows.dtype), pointer(roots, np.int64), pointer(means, np.float64)
    space = np.empty(_PAIRS + 3 * _ROOM, np.int64)
    leaves = pointer(space, np.int64)
    pairs = advance(leaves, _PAIRS)
    row_step = max(1, min(n_rows, _PAIRS))
    tree_step = _PAIRS // row_step

    for first_tree in range(0, n_trees, tree_step):
        trees = min(tree_step, n_trees - first_tree)
        for first_row in range(0, n_rows, row_step):
            count = min(row_step, n_rows - first_row)
            for t in range(trees):
                for i in range(count):
                    pair = t * count + i
                    _set_pair(pairs, pair, root[first_tree + t], (first_row + i) * width, pair)
            _descend(nodes, values, x, 1, pairs, trees * count, leaves)
            _report(
                roots, values, (first_tree, trees), (first_row, count), leaves, count, means, found
            )
    for i in range(means.size):
        mean[i] /= roots.shape[1]
    space[0] = 0  # keeps the buffer alive while its pointers are in use


def _bytes_left(column: Any, threshold: float) -> Any:
    cut = np.uint8(min(threshold, 255.0) if threshold > 0 else 0.0)
    return mask_bits(load(column, 0, _TILE_LANES) <= cut) * (threshold >= 0)


def _reals_left(column: Any, threshold: float) -> Any:
    kind = type(column[0])
    cut = kind(threshold)
    if cut > threshold:
        cut = np.nextafter(cut, kind(-np.inf))
    return mask_bits(load(column, 0, _TILE_LANES) <= cut)


#: The bits of a tile's rows that are at or below a threshold, compared in their own type.
_goes_left = by_dtype(_bytes_left, _reals_left, lambda column, _: column.dtype)


@inline
def _descend_sets(nodes: Any, tile: Any, sets: Any, n_sets: int, rests: Any) -> int:
    """Split sets (a node, its rows' bits, the first row's slot) until they are few or at a leaf.

    Those are written to `rests`, and counted. `sets` is a ring of `_PAIRS`.
    """
    no_unrolling()
    thresholds, links = pointer(nodes, np.float64), pointer(nodes, np.int32)
    head, tail, n_rests = 0, n_sets, 0
    while head < tail:
        taken = advance(sets, 4 * (head & (_PAIRS - 1)))
        node, rows, slot = taken[0], taken[1], taken[2]
        head += 1
        if links[4 * node + 3] < 0:
            _write(advance(rests, 4 * n_rests), node, rows, slot)
            n_rests += 1
            continue
        column = advance(tile, links[4 * node + 2] * TILE)
        left = rows & _goes_left(column, thresholds[2 * node])
        child = node + links[4 * node + 3]
        prefetch(advance(thresholds, 2 * child))
        prefetch(advance(thresholds, 2 * child + 2))
        many_left, many_right = count_ones(left) > _FEW, count_ones(rows ^ left) > _FEW
        _write(advance(sets, 4 * (tail & (_PAIRS - 1))), child, left, slot)
        _write(advance(rests, 4 * n_rests), child, left, slot)
        tail, n_rests = tail + many_left, n_rests + ((left != 0) & (not many_left))
        _write(advance(sets, 4 * (tail & (_PAIRS - 1))), child + 1, rows ^ left, slot)
        _write(advance(rests, 4 * n_rests), child + 1, rows ^ left, slot)
        tail, n_rests = tail + many_right, n_rests + ((left != rows) & (not many_right))
    return n_rests


@inline
def _write(entry: Any, node: int, rows: int, slot: int) -> None:
    entry[0], entry[1], entry[2] = node, rows, slot


@inline
def _transpose(x: Any, width: int, order: Any, count: int, tile: Any) -> None:
    """`tile[:, :count] = x[order[:count]].T`, a cache line of bytes at a time."""
    for first in range(0, width, 64):
        for i in range(count):
            row, out = advance(x, order[i] * width + first), advance(tile, first * TILE + i)
            for j in range(min(64, width - first)):
                out[j * TILE] = row[j]


@kernel
def walk_tiles(
    nodes: Any, roots: Any, values: Any, rows: Any, order: Any, means: Any, found: Any
) -> None:
    """`walk` for `rows[order]`. It is the faster, the more alike neighbouring rows are."""
    n_rows, width, n_trees, line = len(order), rows.shape[1], roots.size, 64 // rows.itemsize
    x, root, mean = pointer(rows, rows.dtype), pointer(roots, np.int64), pointer(means, np.float64)
    space, tile_space = np.empty(12 * _ROOM, np.int64), np.zeros((width + 1) * TILE, rows.dtype)
    leaves = pointer(space, np.int64)
    pairs, rests, sets = (
        advance(leaves, _ROOM),
        advance(leaves, 4 * _ROOM),
        advance(leaves, 8 * _ROOM),
    )
    tile = advance(
        pointer(tile_space, rows.dtype), -i64(tile_space.ctypes.data) % 64 // rows.itemsize
    )

    for first_row in range(0, n_rows, TILE):
        count = min(TILE, n_rows - first_row)
        _transpose(x, width, advance(pointer(order, np.int64), first_row), count, tile)
        for i in range(first_row + TILE, min(first_row + 2 * TILE, n_rows)):
            for j in range(0, width + line - 1, line):
                prefetch(advance(x, order[i] * width + j))
        for first_tree in range(0, n_trees, _TILE_TREES):
            trees, live = min(_TILE_TREES, n_trees - first_tree), i64(0)
            for t in range(trees):
                _write(advance(sets, 4 * t), root[first_tree + t], ~(-2 << (count - 1)), t * TILE)
            for r in range(_descend_sets(nodes, tile, sets, trees, rests)):
                node, bits, slot = rests[4 * r], rests[4 * r + 1], rests[4 * r + 2]
                if count_ones(bits) > _FEW:  # at a leaf
                    while bits:
                        leaves[slot + lowest_one(bits)], bits = node, without_lowest(bits)
                    continue
                pair, live = live, live + count_ones(bits)
                for i in range(_FEW):  # without a branch: the next set overwrites what is too much
                    _set_pair(pairs, pair + i, node, lowest_one(bits), slot + lowest_one(bits))
                    bits = without_lowest(bits)
            _descend(nodes, values, tile, TILE, pairs, live, leaves)
            _report(
                roots, values, (first_tree, trees), (first_row, count), leaves, TILE, means, found
            )
    for i in range(means.size):
        mean[i] /= roots.shape[1]
    space[0] = tile_space[0] = 0  # keeps the buffers alive while their pointers are in use


@kernel
def trace_paths(nodes: Any, root: int, rows: Any, paths: Any) -> None:
    """Write each row's first 16 turns from `root` to `paths`. Sorted by those, alike rows meet."""
    no_unrolling()
    (n_rows, width), x, line = rows.shape, pointer(rows, rows.dtype), 64 // rows.itemsize
    space = np.empty(TILE, np.int64)
    at, path = pointer(space, np.int64), pointer(paths, np.uint16)
    for first in range(0, n_rows, TILE):
        count = min(TILE, n_rows - first)
        for i in range(count):
            at[i] = root
        for turn in range(16):
            for i in range(first, first + count):
                prefetch(advance(x, (i + TILE) * width + min(turn * line, width)))
                at[i - first], right = _step(nodes, at[i - first], x, i * width, 1)
                path[i] = path[i] << 1 | right
    space[0] = 0  # keeps the buffer alive while its pointer is in use
