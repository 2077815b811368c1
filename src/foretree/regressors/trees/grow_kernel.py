"""The compiled Extra-Trees grower, for uint8 and both floats.

Large nodes are split depth first. A node whose rows fit the cache is copied, and its whole subtree
grown on the copy. There the small nodes, which are most of a tree, wait in one queue for each size:
a run of equal loops is predicted well, and the processor works on several nodes at once.

Nothing here checks bounds: `grow.py` is the only caller.
"""

from typing import Any

import numpy as np

from foretree.regressors.trees.pass_kernel import AHEAD, FAR, NEAR, copy_planes, partition, row_at
from foretree.regressors.trees.simd import advance, i64, no_unrolling, pointer, poll
from foretree.regressors.trees.split_kernel import (
    Job,
    Rows,
    Space,
    column_of,
    find_splits,
    random_bits,
)
from foretree.support.compiled import inline, kernel

# Queue n holds the copy's nodes of n rows; then come a stack of its others, and one of the table's.
_OTHERS = 32
_OUTSIDE = _OTHERS + 1
_SCANS = 32  # a batch has as many nodes as make this many scans


def scratch(
    blocks: np.ndarray, terms: np.ndarray, n_outputs: int, copied: int, gathered: int
) -> tuple[np.ndarray, ...]:
    """One thread's memory for `grow_trees`, which copies up to `copied` rows.

    `gathered` is the number of blocks into which drawn features are gathered, if they are.
    """
    n_blocks, n_rows, width = blocks.shape
    scans, channels = max(n_blocks, _SCANS), 2 * len(terms)
    words = (n_outputs + 1) * n_rows if width == 64 else 0
    singles = n_blocks * width + channels * (scans * (width + 1) + copied)
    indices = 128 + n_blocks * width + 3 * scans + 2 * (n_rows + copied) + words + AHEAD
    return (
        aligned((indices,), np.uint32),
        np.empty((_OUTSIDE * (copied // 2 + 1) + n_rows // 2 + 2, 4), np.uint32),
        aligned((singles,), np.float32),
        np.empty(3 * _SCANS + (n_outputs + 1) * copied),
        aligned((2 * scans + n_blocks * copied + gathered * n_rows, width), blocks.dtype),
        terms.copy(),
    )


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line: a row's block must not straddle two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


@inline
def _mean(y: Any, weights: Any, rows: Any, n: int) -> float:
    """The weighted mean, exact where the targets are all equal."""
    no_unrolling()
    pivot, total, weight = y[row_at(rows, 0)], 0.0, 0.0
    for i in range(n):
        total += (y[row_at(rows, i)] - pivot) * weights[row_at(rows, i)]
        weight += weights[row_at(rows, i)]
    return pivot + total / weight


@inline
def _write_node(tree: Any, node: Any, threshold: Any, feature: Any, jump: Any) -> None:
    thresholds, links = tree
    thresholds[2 * node], links[4 * node + 2], links[4 * node + 3] = threshold, feature, jump


@inline
def _write_task(tasks: Any, place: int, node: int, start: int, n: int, depth: int) -> None:
    task = advance(tasks, 4 * place)
    task[0], task[1], task[2], task[3] = node, start, n, depth


@inline
def _queue_up(
    tasks: Any, tops: Any, parents: int, node: int, start: int, n: int, depth: int
) -> None:
    """Put a child of a node from the queue `parents` in its own, unless it has one row."""
    queue = _OUTSIDE if parents == _OUTSIDE else min(n, _OTHERS)
    _write_task(tasks, i64(tops[queue]), node, start, n, depth)
    tops[queue] += n > 1


@kernel
def grow_trees(
    blocks: Any, lanes: Any, scored: Any, n_features: int, targets: Any, scale: float,
    count_channel: int, run: int, limits: Any, copied: int, gathered: int,
    seeds: Any, nodes: Any, node_values: Any, sizes: Any, gains: Any, stop: Any,
    index_space: Any, task_space: Any, single_space: Any, double_space: Any, block_space: Any,
    terms: Any,
) -> None:  # fmt: skip
    """Grow one tree per seed into `nodes[tree]` and `node_values[tree]`.

    `Rows` and `Job` explain most arguments, and the last six are `scratch`. `limits` is
    max_features, min_samples_split, min_samples_leaf and max_depth.
    """
    no_unrolling()
    (n_blocks, n_rows, _), n_outputs, width = blocks.shape, len(targets) - 1, len(lanes)
    padded, (n_drawn, min_split, min_leaf, max_depth) = n_blocks * width, limits
    n_scans, channels = max(n_blocks, _SCANS), 2 * len(terms)
    # The counts of weighted rows are needed in a scan only to keep leaves large.
    scanned = channels - 2 * (count_channel > 0 and min_leaf == 1)
    job = Job(lanes, scored, n_features, n_outputs, scanned, n_drawn, min_split, min_leaf,
              max_depth, scale, count_channel, run, gathered > 0, gathered or n_blocks,
              pointer(stop, np.uint8))  # fmt: skip

    # `index_space` starts with 16 words for `state`, 64 for `lane_state` and 48 for `tops`.
    lane_state, tasks = advance(pointer(index_space, np.uint32), 16), pointer(task_space, np.uint32)
    tops, features = advance(lane_state, 64), advance(lane_state, 112)
    order, splits = advance(features, padded + 3 * n_scans), pointer(double_space, np.float64)
    eligible, cuts = pointer(single_space, np.float32), pointer(block_space, blocks.dtype)
    totals = advance(eligible, padded + n_scans * channels * width)
    table = Rows(pointer(blocks, blocks.dtype), pointer(targets, np.float64),
                 pointer(terms, np.float32), order, n_rows, True)  # fmt: skip
    copy = Rows(advance(cuts, 2 * n_scans * width), advance(splits, 3 * _SCANS),
                advance(totals, n_scans * channels), advance(order, 2 * n_rows),
                copied, False)  # fmt: skip
    space = Space(pointer(index_space, np.uint64), lane_state, features, eligible,
                  advance(features, padded), cuts, advance(eligible, padded), totals,
                  pointer(advance(copy.order, 2 * copied), np.int32),
                  advance(copy.x, padded * copied))  # fmt: skip

    room, half_step = copied // 2 + 1, 0.5 if width == 64 else 0.0
    batch = 1 if width == 64 or n_drawn < n_features else n_scans // n_blocks
    for t in range(len(seeds)):
        tree = pointer(nodes[t], np.float64), pointer(nodes[t], np.int32)
        values, gain = pointer(node_values[t], np.float64), pointer(gains[t], np.float64)
        space.state[0] = seeds[t]
        for i in range(64):
            lane_state[i] = random_bits(space.state) if i < 48 else i - 48
        for i in range(padded):
            features[i], eligible[i] = i, job.gathers and i < n_drawn
        for i in range(n_rows):
            order[i] = 8 * i
        for i in range(_OUTSIDE + 1):
            tops[i] = i * room + (i == _OUTSIDE)
        _write_task(tasks, _OUTSIDE * room, 0, 0, n_rows, 0)
        queue, size = i64(_OUTSIDE), i64(1)

        while not poll(job.halt):
            waiting = i64(tops[queue]) - queue * room
            if not waiting:
                if queue == _OUTSIDE:
                    break
                queue = queue - 1 if queue > 2 else _OUTSIDE
                continue
            count = 1 if queue >= _OTHERS else min(waiting, batch)
            tops[queue] -= count
            taken, data = advance(tasks, 4 * tops[queue]), table if queue == _OUTSIDE else copy
            n = i64(taken[2])
            if queue == _OUTSIDE and n <= copied:
                rows = advance(order, taken[1])
                copy_planes(table.x, n_rows, copy.x, copied, n_blocks, lanes, rows, n)
                copy_planes(table.y, n_rows, copy.y, copied, n_outputs + 1, (0,), rows, n)
                copy_planes(table.terms, n_rows, copy.terms, copied, len(terms), (0, 0), rows, n)
                for i in range(n):
                    copy.order[i] = 8 * i
                queue = max(min(n, _OTHERS), 2)
                _write_task(tasks, queue * room, i64(taken[0]), 0, n, i64(taken[3]))
                tops[queue] += 1
                continue

            find_splits(job, space, data, taken, count, splits)
            for j in range(count):
                task, split = advance(taken, 4 * j), advance(splits, 3 * j)
                node, start, depth = i64(task[0]), i64(task[1]), i64(task[3])
                feature, rows = i64(split[0]), advance(data.order, start)
                if feature < 0:
                    _write_node(tree, node, np.nan, 0, -1)
                    weights = advance(data.y, n_outputs * data.size)
                    for k in range(n_outputs):
                        y = advance(data.y, k * data.size)
                        values[node * n_outputs + k] = _mean(y, weights, rows, n)
                    continue
                cuts[0] = split[1]
                start += data.size if start < data.size else -data.size
                column = column_of(job, data.x, data.size, feature)
                parted = advance(data.order, start)
                if data.far:
                    n_left = partition(column, width, cuts[0], rows, n, parted, FAR)
                else:
                    n_left = partition(column, width, cuts[0], rows, n, parted, NEAR)
                gain[feature] += split[2]
                _write_node(tree, node, split[1] + half_step, feature, size - node)
                # Both children start as one-row leaves; only those with more rows stay in a queue.
                _write_node(tree, size, np.nan, 0, -1)
                _write_node(tree, size + 1, np.nan, 0, -1)
                for k in range(n_outputs):
                    y, value = advance(data.y, k * data.size), advance(values, size * n_outputs + k)
                    value[0], value[n_outputs] = y[row_at(parted, 0)], y[row_at(parted, n - 1)]
                _queue_up(tasks, tops, queue, size + 1, start + n_left, n - n_left, depth + 1)
                _queue_up(tasks, tops, queue, size, start, n_left, depth + 1)
                size += 2
        sizes[t] = size


@kernel
def hash_rows(rows: Any, factors: Any, out: Any) -> None:
    """A universal hash of each row of bytes."""
    for i in range(rows.shape[0]):
        total = np.uint64(0)
        for j in range(rows.shape[1]):
            total += rows[i, j] * factors[j]
        out[i] = total
