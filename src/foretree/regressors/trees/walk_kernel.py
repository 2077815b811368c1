"""The compiled walk from roots to leaves.

One walk is a chain of dependent loads and unpredictable branches. Here hundreds of (row, tree)
pairs step down together without branching, so that their loads overlap.

Nothing here checks bounds: `forest.py` is the only caller.
"""

from typing import Any

import numpy as np

from foretree.regressors.trees.simd import advance, pointer, prefetch
from foretree.support.compiled import inline, kernel

_PAIRS = 256


@inline
def _descend(
    nodes: Any, x: Any, at: Any, offsets: Any, slots: Any, live: int, leaves: Any, values: Any
) -> None:
    """Move pair i from node `at[i]`, with its row at `x[offsets[i]]`, to `leaves[slots[i]]`."""
    thresholds, links = pointer(nodes, np.float64), pointer(nodes, np.int32)
    value, n_outputs = pointer(values, np.float64), values.shape[1]
    while live:
        for _ in range(4):
            for i in range(live):
                node = at[i]
                right = not x[offsets[i] + links[4 * node + 2]] <= thresholds[2 * node]
                at[i] = node + links[4 * node + 3] + right  # a leaf steps onto itself
                prefetch(thresholds, 2 * at[i])
        kept = 0
        for i in range(live):
            node, slot = at[i], slots[i]
            leaves[slot] = node
            prefetch(value, node * n_outputs)
            at[kept], offsets[kept], slots[kept] = node, offsets[i], slot
            kept += links[4 * node + 3] > 0
        live = kept


@kernel
def walk(nodes: Any, roots: Any, values: Any, rows: Any, means: Any, found: Any) -> None:
    """Fill `means[row, group, output]` with leaf means or, if it has room, `found[tree, row]`."""
    n_rows, width = rows.shape
    n_groups, per_group = roots.shape
    n_trees, n_outputs, reports_leaves = roots.size, values.shape[1], found.size > 0
    x, root, value = (
        pointer(rows, rows.dtype),
        pointer(roots, np.int64),
        pointer(values, np.float64),
    )
    space = np.empty(4 * _PAIRS, np.int64)
    at = pointer(space, np.int64)
    offsets, slots, leaves = advance(at, _PAIRS), advance(at, 2 * _PAIRS), advance(at, 3 * _PAIRS)
    mean = pointer(means, np.float64)
    stride = n_groups * n_outputs
    row_step = max(1, min(n_rows, _PAIRS))
    tree_step = _PAIRS // row_step

    for first_tree in range(0, n_trees, tree_step):
        trees = min(tree_step, n_trees - first_tree)
        for first_row in range(0, n_rows, row_step):
            count = min(row_step, n_rows - first_row)
            for t in range(trees):
                for i in range(count):
                    pair = t * count + i
                    at[pair], offsets[pair] = root[first_tree + t], (first_row + i) * width
                    slots[pair] = pair
            _descend(nodes, x, at, offsets, slots, trees * count, leaves, values)
            for t in range(trees):  # in tree order, so that no batch size changes the sum's bits
                reached = advance(leaves, t * count)
                if reports_leaves:
                    for i in range(count):
                        found[first_tree + t, first_row + i] = reached[i] - root[first_tree + t]
                    continue
                out = advance(mean, first_row * stride + (first_tree + t) // per_group * n_outputs)
                for k in range(n_outputs):
                    for i in range(count):
                        out[i * stride + k] += value[reached[i] * n_outputs + k]
    for i in range(means.size):
        mean[i] /= per_group
    space[0] = 0  # keeps the buffer alive while its pointers are in use
