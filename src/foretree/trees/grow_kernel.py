"""The compiled Extra-Trees grower (Geurts, Ernst and Wehenkel, 2006), for uint8 and both floats.

Features are stored in blocks of one vector's width, `blocks[block, row, lane]`. A node makes two
passes over its rows per block: one for every feature's range, and one for the weight and target
sum to the left of every feature's random cut. Scores are float32 and only rank the cuts;
thresholds and leaf values keep the full precision of the data.

Nothing here checks bounds: `grow.py` is the only caller.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from foretree.trees.simd import (
    advance,
    bits,
    convert,
    fill,
    largest,
    load,
    pointer,
    poll,
    store,
    where,
)

_inline = njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)
f32 = np.float32

# A cut's rank is one uint32: its score's leading bits, random bits that break ties, then its lane.
_SCORE_BITS, _TIE_BITS, _LANE_BITS = 0xFFFFF000, 0xFFF, 0x3F
# Past this many rows float32 sums need targets centred on the mean, not just on one of the targets.
_LARGE_NODE = 2048
# A node of fewer than 2**_COUNT_BITS samples can add targets and counts as one 32-bit word.
_COUNT_BITS = 12
_TERM_UNIT = f32(2 ** (31 - _COUNT_BITS))


@_inline
def _random(state: Any) -> Any:
    """The next 32 bits of a tree's own generator (a 64-bit LCG with a mixed output)."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64((state[0] >> np.uint64(32)) ^ ((state[0] >> np.uint64(50)) & np.uint64(0x3FFF)))


def _between(low: Any, high: Any, share: Any) -> Any:
    """Lane by lane, the cut in [low, high) that lies `share` of the way from `low`."""


@overload(_between, jit_options={"forceinline": True})
def _between_by_type(low: Any, high: Any, share: Any) -> Any:
    def whole(low: Any, high: Any, share: Any) -> Any:
        return low + convert(convert(high - low, share) * share, low)

    def real(low: Any, high: Any, share: Any) -> Any:
        part = convert(share, low)
        cut = (low - low * part) + high * part  # high - low could overflow
        return where((cut < high) & (cut > low), cut, low)

    return whole if isinstance(low.dtype, types.Integer) else real


@_inline
def _centre(y: Any, weights: Any, rows: Any, n: int, pivot: float, scale: float, out: Any) -> Any:
    """Write weighted, shifted targets to `out`; return their sum, reach and total weight."""
    total, reach, weight = f32(0), 0.0, f32(0)
    for i in range(n):
        gap = y[rows[i]] - pivot
        out[i] = f32(gap * scale) * weights[rows[i]]
        total += out[i]
        weight += weights[rows[i]]
        reach = abs(gap) if abs(gap) > reach else reach
    return total, reach, weight


@_inline
def _mean(y: Any, weights: Any, rows: Any, n: int) -> float:
    """The weighted mean, exact where the targets are all equal."""
    pivot, total, weight = y[rows[0]], 0.0, 0.0
    for i in range(n):
        total += (y[rows[i]] - pivot) * weights[rows[i]]
        weight += weights[rows[i]]
    return pivot + total / weight


@_inline
def _ranges(block: Any, rows: Any, n: int, lanes: Any) -> Any:
    width = len(lanes)
    low = high = load(block, rows[0] * width, lanes)
    for i in range(1, n, 2):
        a = load(block, rows[i] * width, lanes)
        b = load(block, rows[min(i + 1, n - 1)] * width, lanes)
        small, big = where(a < b, a, b), where(a > b, a, b)
        low, high = where(small < low, small, low), where(big > high, big, high)
    return low, high


@_inline
def _left_sums(
    block: Any, rows: Any, n: int, cut: Any, lanes: Any, terms: Any, weights: Any
) -> Any:
    """For each lane, the sums of `terms[i]` and `weights[rows[i]]` over rows at or below its cut."""
    total = weight = fill(f32(0), cut)
    for i in range(n):
        left = load(block, rows[i] * len(lanes), lanes) <= cut
        total = where(left, total + terms[i], total)
        weight = where(left, weight + weights[rows[i]], weight)
    return total, weight


@_inline
def _pack(terms: Any, mean: Any, counts: Any, rows: Any, n: int, words: Any) -> Any:
    """Centre `terms`, scale their sizes to add up to one, and round them into `words`."""
    spread = f32(1e-30)
    for i in range(n):
        terms[i] -= mean * counts[rows[i]]
        spread += abs(terms[i])
    unit = f32(1) / spread
    for i in range(n):
        term = np.int32(np.rint(terms[i] * unit * _TERM_UNIT))
        words[i] = (term << _COUNT_BITS) + np.int32(counts[rows[i]])
    return unit


@_inline
def _packed_left_sums(block: Any, rows: Any, n: int, cut: Any, lanes: Any, words: Any) -> Any:
    """`_left_sums` in half the additions: a word holds a rounded term above a row count."""
    both = fill(np.uint32(0), cut)
    for i in range(n):
        both = where(load(block, rows[i] * len(lanes), lanes) <= cut, both + words[i], both)
    real = fill(f32(0), cut)
    total = convert((both ^ 0x80000000) >> _COUNT_BITS, real) - (1 << (31 - _COUNT_BITS))
    return total, convert(both & ((1 << _COUNT_BITS) - 1), real)


@_inline
def _partition(column: Any, width: int, cut: Any, rows: Any, n: int, out: Any) -> int:
    """Copy `rows` to `out`, those at or below the cut first, without a branch; count those."""
    front, back = 0, n - 1
    for i in range(n):
        row = rows[i]
        out[front] = out[back] = row
        left = np.int64(column[row * width] <= cut)
        front += left
        back += left - 1
    return front


@njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)
def grow_trees(
    blocks: Any,
    lanes: Any,
    n_features: int,
    targets: Any,
    scale: float,
    exact_weights: Any,
    row_weights: Any,
    row_counts: Any,
    weights_are_counts: bool,
    limits: Any,
    seeds: Any,
    nodes: Any,
    node_values: Any,
    sizes: Any,
    gains: Any,
    stop: Any,
    index_space: Any,
    real_space: Any,
    cut_space: Any,
) -> None:
    """Grow one tree per seed into `nodes[tree]` and `node_values[tree]`.

    `lanes` is a tuple as long as a block is wide. `targets` is (outputs, rows). A row stands for
    `row_counts[row]` samples of total weight `exact_weights[row]` (`row_weights` is its float32 copy).
    `limits` is max_features, min_samples_split, min_samples_leaf and max_depth.
    """
    n_blocks, n_rows, width = blocks.shape[0], blocks.shape[1], len(lanes)
    n_outputs, padded = targets.shape[0], n_blocks * width
    n_drawn, min_split, min_leaf, max_depth = limits
    x, y = pointer(blocks, blocks.dtype), pointer(targets, np.float64)
    weights, counts = pointer(row_weights, f32), pointer(row_counts, f32)
    exact, halt = pointer(exact_weights, np.float64), pointer(stop, np.uint8)

    state = pointer(index_space, np.uint64)
    lane_state = advance(pointer(index_space, np.uint32), 16)
    identity = advance(lane_state, 64)
    features = advance(identity, max(n_rows, 64))
    order = advance(features, padded)
    words = advance(order, 2 * n_rows)
    stack = advance(words, n_rows)
    eligible = pointer(real_space, f32)
    means = advance(eligible, padded)
    terms = advance(means, n_outputs)
    cuts = pointer(cut_space, blocks.dtype)
    gathered = advance(cuts, padded)

    samples = n_drawn < n_features
    gathers = len(cut_space) > padded  # few features: copy them side by side, skip the rest
    counts_matter = min_split > 2 or min_leaf > 1
    may_pack = weights_are_counts and n_outputs == 1 and width == 64
    half_step = 0.5 if blocks.itemsize == 1 else 0.0
    for i in range(max(n_rows, 64)):
        identity[i] = i
    lane_ids = load(identity, 0, lanes)

    for tree in range(len(seeds)):
        capacity = nodes.shape[1]
        thresholds = advance(pointer(nodes, np.float64), 2 * tree * capacity)
        links = advance(pointer(nodes, np.int32), 4 * tree * capacity)
        values = advance(pointer(node_values, np.float64), tree * capacity * n_outputs)
        gain = advance(pointer(gains, np.float64), tree * n_features)
        state[0] = pointer(seeds, np.uint64)[tree]
        for i in range(width):
            lane_state[i] = _random(state)
        noise = load(lane_state, 0, lanes)
        for i in range(padded):
            features[i] = i
            eligible[i] = gathers or not samples
        for i in range(n_rows):
            order[i] = i
        stack[0], stack[1], stack[2], stack[3] = 0, 0, n_rows, 0
        top, size = 4, 1

        while top > 0 and not poll(halt):
            top -= 4
            node, start = np.int64(stack[top]), np.int64(stack[top + 1])
            n, depth = np.int64(stack[top + 2]), np.int64(stack[top + 3])
            # A node's rows and its children's lie in alternate halves of `order`.
            rows = advance(order, (depth & 1) * n_rows + start)
            sorted_rows = advance(order, (1 - (depth & 1)) * n_rows + start)

            count = 0.0
            if counts_matter:
                for i in range(n):
                    count += counts[rows[i]]
            splits = depth < max_depth and not (
                counts_matter and count < max(min_split, 2 * min_leaf)
            )

            reach, weight = 0.0, f32(0)
            for k in range(n_outputs if splits else 0):
                column = advance(y, k * n_rows)
                pivot = column[rows[0]]
                out = advance(terms, k * n_rows)
                total, far, weight = _centre(column, weights, rows, n, pivot, scale, out)
                if n > _LARGE_NODE and far > 0 and abs(total) > 0.5 * far * scale * weight:
                    pivot += total / weight / scale
                    total, far, weight = _centre(column, weights, rows, n, pivot, scale, out)
                means[k] = total / weight
                reach = max(reach, far)

            feature, cut, improvement = -1, cuts[0], 0.0
            if reach > 0 and n == 2 and min_leaf == 1:
                # Every feature that tells two rows apart scores the same: take one at random.
                for attempt in range(n_features + 4):
                    if attempt < 4:
                        feature = (_random(state) * n_features) >> 32
                    else:
                        feature = feature + 1 if feature + 1 < n_features else 0
                    at = (feature // width) * n_rows * width + feature % width
                    a, b = x[at + rows[0] * width], x[at + rows[1] * width]
                    if a != b:
                        noise = noise * 1664525 + 1013904223
                        share = convert(noise >> 9, fill(f32(0), noise)) * 2.0**-23
                        low, high = fill(a if a < b else b, noise), fill(b if a < b else a, noise)
                        store(cuts, 0, _between(low, high, share))
                        cut = cuts[0]
                        for k in range(n_outputs):
                            improvement += np.float64(means[k]) ** 2
                        improvement *= weight * weights[rows[0]] / weights[rows[1]]
                        break
                else:
                    feature = -1
            elif reach > 0:
                unit = f32(1 / max(reach * scale * weight, 1e-37))
                per_weight = f32(1) / weight
                packs = may_pack and weight < 1 << _COUNT_BITS
                if packs:
                    unit = _pack(terms, means[0], weights, rows, n, words)
                spin = _random(state)  # shuffles lane and block numbers, which settle the last ties
                best, seen, varies = 0, 0, False
                while seen < n_features and not varies:  # draw again only if all were constant
                    first, seen = seen, min(seen + n_drawn, n_features)
                    source, source_rows, searched = x, rows, n_blocks
                    for j in range(first, seen if samples else 0):
                        other = j + ((_random(state) * (n_features - j)) >> 32)
                        features[j], features[other] = features[other], features[j]
                        eligible[features[j]] = 1
                    if gathers:
                        source, source_rows, searched = (
                            gathered,
                            identity,
                            (n_drawn - 1) // width + 1,
                        )
                        for j in range(n_drawn):
                            chosen = np.int64(features[min(first + j, seen - 1)])
                            read = advance(x, (chosen // width) * n_rows * width + chosen % width)
                            write = advance(gathered, (j // width) * n_rows * width + j % width)
                            for i in range(n):
                                write[i * width] = read[rows[i] * width]

                    for b in range(searched):
                        block = advance(source, b * n_rows * width)
                        low, high = _ranges(block, source_rows, n, lanes)
                        noise = noise * 1664525 + 1013904223
                        share = convert(noise >> 9, fill(f32(0), noise)) * 2.0**-23
                        candidates = _between(low, high, share)
                        store(cuts, b * width, candidates)
                        valid = low < high
                        if samples:
                            valid = valid & (load(eligible, b * width, lanes) > 0)
                        if samples:
                            varies |= largest(where(valid, fill(np.uint32(1), noise), 0)) > 0
                        square = left = fill(f32(0), noise)
                        if packs:
                            centred, left = _packed_left_sums(
                                block, source_rows, n, candidates, lanes, words
                            )
                            square = centred * centred * (1 / _TERM_UNIT**2)
                        for k in range(0 if packs else n_outputs):
                            total_left, left = _left_sums(
                                block,
                                source_rows,
                                n,
                                candidates,
                                lanes,
                                advance(terms, k * n_rows),
                                weights,
                            )
                            centred = (total_left - left * means[k]) * unit
                            square = square + centred * centred
                        if min_leaf > 1:
                            held = left
                            if not weights_are_counts:
                                held = _left_sums(
                                    block, source_rows, n, candidates, lanes, terms, counts
                                )[1]
                            valid = valid & (held >= min_leaf) & (held <= count - min_leaf)
                        part = left * per_weight
                        balance = part - part * part
                        score = square / where(balance > 1e-7, balance, 1e-7)
                        ties = ((noise >> 4) & (_TIE_BITS - _LANE_BITS)) | (
                            lane_ids ^ (spin & (width - 1))
                        )
                        rank = (bits(score + 1e-30) & _SCORE_BITS) | ties
                        rank = where(valid, rank, 0)
                        best = max(best, (np.int64(largest(rank)) << 32) | (b ^ spin >> 6))
                        if n > _LARGE_NODE and poll(halt):
                            break

                    if best >> 32:
                        slot = ((best & 0xFFFFFFFF) ^ spin >> 6) * width + (
                            ((best >> 32) ^ spin) & (width - 1)
                        )
                        cut = cuts[slot]
                        improvement = (
                            np.uint32(best >> 32).view(f32) / np.float64(unit) ** 2 / weight
                        )
                        feature = (
                            np.int64(features[min(first + slot, seen - 1)]) if gathers else slot
                        )
                if samples and not gathers:
                    for j in range(seen):
                        eligible[features[j]] = 0

            if feature < 0:
                thresholds[2 * node], links[4 * node + 2], links[4 * node + 3] = np.nan, 0, -1
                for k in range(n_outputs):
                    values[node * n_outputs + k] = _mean(advance(y, k * n_rows), exact, rows, n)
                continue

            column_x = advance(x, (feature // width) * n_rows * width + feature % width)
            n_left = _partition(column_x, width, cut, rows, n, sorted_rows)
            gain[feature] += improvement
            thresholds[2 * node] = cut + half_step
            links[4 * node + 2], links[4 * node + 3] = feature, size - node
            # Both children start as one-row leaves; only those with more rows stay on the stack.
            for child, offset, length in ((size + 1, n_left, n - n_left), (size, 0, n_left)):
                thresholds[2 * child], links[4 * child + 2], links[4 * child + 3] = np.nan, 0, -1
                for k in range(n_outputs):
                    values[child * n_outputs + k] = y[k * n_rows + sorted_rows[offset]]
                stack[top], stack[top + 1] = child, start + offset
                stack[top + 2], stack[top + 3] = length, depth + 1
                top += 4 * (length > 1)
            size += 2
        sizes[tree] = size


@njit(nogil=True, cache=True, no_cfunc_wrapper=True)
def hash_rows(rows: Any, factors: Any, out: Any) -> None:
    """A universal hash of each row of bytes."""
    for i in range(rows.shape[0]):
        total = np.uint64(0)
        for j in range(rows.shape[1]):
            total += rows[i, j] * factors[j]
        out[i] = total
