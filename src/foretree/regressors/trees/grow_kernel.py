"""The compiled Extra-Trees grower (Geurts, Ernst and Wehenkel, 2006), for uint8 and both floats.

Features are stored in blocks of one vector's width, `blocks[block, row, lane]`. A node makes two
passes over its rows per block: one for every feature's range, and one for the weight and target
sum to the left of every feature's random cut. Scores are float32 and only rank the cuts;
thresholds and leaf values keep the full precision of the data.

Nothing here checks bounds: `grow.py` is the only caller.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from foretree.regressors.trees.simd import (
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
from foretree.support.compiled import inline, kernel

f32 = np.float32

# A cut's rank is one uint32: its score's leading bits, random bits that break ties, then its lane.
_SCORE_BITS, _TIE_BITS = 0xFFFFF000, 0xFC0
# Past this many rows float32 sums need targets centred on the mean, not just on one of the targets.
_LARGE_NODE = 2048
# A node of fewer than 2**_COUNT_BITS samples can add targets and counts as one 32-bit word.
_COUNT_BITS = 12
_TERM_UNIT = f32(2 ** (31 - _COUNT_BITS))


class _Job(NamedTuple):
    """What all trees share. Arrays are pointers."""

    x: Any  #: (blocks, rows, lanes)
    y: Any  #: (outputs, rows)
    weights: Any
    counts: Any
    lanes: Any
    n_rows: int
    n_features: int
    n_outputs: int
    n_drawn: int
    min_leaf: int
    scale: float  #: brings differences of targets into float32's range
    weights_are_counts: bool
    gathers: bool  #: whether to copy the few drawn features side by side and skip the rest
    halt: Any


class _Space(NamedTuple):
    """One thread's scratch memory, as pointers."""

    state: Any  #: the tree's generator
    lane_state: Any  #: a generator for each lane
    identity: Any  #: 0, 1, 2, ...
    features: Any  #: a permutation, whose head is the drawn features
    eligible: Any  #: 1 for each drawn feature
    terms: Any  #: (outputs, rows): the node's weighted, shifted targets
    means: Any  #: their mean for each output
    words: Any  #: the terms, packed with counts
    cuts: Any
    gathered: Any


@inline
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


@inline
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


@inline
def _mean(y: Any, weights: Any, rows: Any, n: int) -> float:
    """The weighted mean, exact where the targets are all equal."""
    pivot, total, weight = y[rows[0]], 0.0, 0.0
    for i in range(n):
        total += (y[rows[i]] - pivot) * weights[rows[i]]
        weight += weights[rows[i]]
    return pivot + total / weight


@inline
def _ranges(block: Any, rows: Any, n: int, lanes: Any) -> Any:
    width = len(lanes)
    low = high = load(block, rows[0] * width, lanes)
    for i in range(1, n, 2):
        a = load(block, rows[i] * width, lanes)
        b = load(block, rows[min(i + 1, n - 1)] * width, lanes)
        small, big = where(a < b, a, b), where(a > b, a, b)
        low, high = where(small < low, small, low), where(big > high, big, high)
    return low, high


@inline
def _left_sums(
    block: Any, rows: Any, n: int, cut: Any, lanes: Any, terms: Any, weights: Any
) -> Any:
    """For each lane, the sums of `terms[i]` and `weights[rows[i]]` at or below its cut."""
    total = weight = fill(f32(0), cut)
    for i in range(n):
        left = load(block, rows[i] * len(lanes), lanes) <= cut
        total = where(left, total + terms[i], total)
        weight = where(left, weight + weights[rows[i]], weight)
    return total, weight


@inline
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


@inline
def _packed_left_sums(block: Any, rows: Any, n: int, cut: Any, lanes: Any, words: Any) -> Any:
    """`_left_sums` in half the additions: a word holds a rounded term above a row count."""
    both = fill(np.uint32(0), cut)
    for i in range(n):
        both = where(load(block, rows[i] * len(lanes), lanes) <= cut, both + words[i], both)
    real = fill(f32(0), cut)
    total = convert((both ^ 0x80000000) >> _COUNT_BITS, real) - (1 << (31 - _COUNT_BITS))
    return total, convert(both & ((1 << _COUNT_BITS) - 1), real)


@inline
def _partition(column: Any, width: int, cut: Any, rows: Any, n: int, out: Any) -> int:
    """Copy `rows` to `out`, those at or below the cut first, without a branch; count those."""
    front, back = 0, n - 1
    for i in range(n):
        row = rows[i]
        out[front] = out[back] = row
        left = int(column[row * width] <= cut)
        front += left
        back += left - 1
    return front


@inline
def _column(job: _Job, blocks: Any, feature: Any) -> Any:
    """A feature's value in row 0; that of each later row is one block's width further on."""
    width = len(job.lanes)
    return advance(blocks, feature // width * job.n_rows * width + feature % width)


@inline
def _random_cuts(job: _Job, space: _Space, low: Any, high: Any) -> Any:
    """A uniform cut in each lane, and the random bits that it came from."""
    noise = load(space.lane_state, 0, job.lanes) * 1664525 + 1013904223
    store(space.lane_state, 0, noise)
    return _between(low, high, convert(noise >> 9, fill(f32(0), noise)) * 2.0**-23), noise


@inline
def _set_terms(job: _Job, space: _Space, rows: Any, n: int) -> Any:
    """Fill `terms` and `means`; return the targets' reach from their pivot, and the weight."""
    reach, weight = 0.0, f32(0)
    for k in range(job.n_outputs):
        y, out = advance(job.y, k * job.n_rows), advance(space.terms, k * job.n_rows)
        pivot = y[rows[0]]
        total, far, weight = _centre(y, job.weights, rows, n, pivot, job.scale, out)
        if n > _LARGE_NODE and abs(total) > 0.5 * far * job.scale * weight:
            pivot += total / weight / job.scale
            total, far, weight = _centre(y, job.weights, rows, n, pivot, job.scale, out)
        space.means[k] = total / weight
        reach = max(reach, far)
    return reach, weight


@inline
def _split_pair(job: _Job, space: _Space, rows: Any, weight: Any) -> Any:
    """`_search` for two rows. All features that tell them apart score the same: take any."""
    feature, width = 0, len(job.lanes)
    for attempt in range(job.n_features + 4):
        if attempt < 4:
            feature = (_random(space.state) * job.n_features) >> 32
        else:
            feature = feature + 1 if feature + 1 < job.n_features else 0
        column = _column(job, job.x, feature)
        a, b = column[rows[0] * width], column[rows[1] * width]
        if a != b:
            like = load(space.identity, 0, job.lanes)
            low, high = fill(a if a < b else b, like), fill(b if a < b else a, like)
            store(space.cuts, 0, _random_cuts(job, space, low, high)[0])
            square = 0.0
            for k in range(job.n_outputs):
                square += np.float64(space.means[k]) ** 2
            gain = square * weight * job.weights[rows[0]] / job.weights[rows[1]]
            return feature, space.cuts[0], gain
    return -1, space.cuts[0], 0.0


@inline
def _draw_features(job: _Job, space: _Space, first: int, end: int, rows: Any, n: int) -> None:
    """Shuffle new features into `features[first:end]`, and mark or gather them."""
    features, width = space.features, len(job.lanes)
    for j in range(first, end):
        other = j + ((_random(space.state) * (job.n_features - j)) >> 32)
        features[j], features[other] = features[other], features[j]
        space.eligible[features[j]] = 1
    for j in range(job.n_drawn if job.gathers else 0):
        source = _column(job, job.x, np.int64(features[min(first + j, end - 1)]))
        copy = _column(job, space.gathered, j)
        for i in range(n):
            copy[i * width] = source[rows[i] * width]


@inline
def _squares(
    job: _Job, space: _Space, block: Any, rows: Any, n: int, cuts: Any, unit: Any, packed: bool
) -> Any:
    """For each lane, the squared sum of centred targets left of its cut, and the weight there."""
    if packed:
        centred, left = _packed_left_sums(block, rows, n, cuts, job.lanes, space.words)
        return centred * centred * (1 / _TERM_UNIT**2), left
    square = left = fill(f32(0), cuts)
    for k in range(job.n_outputs):
        terms = advance(space.terms, k * job.n_rows)
        total, left = _left_sums(block, rows, n, cuts, job.lanes, terms, job.weights)
        centred = (total - left * space.means[k]) * unit
        square = square + centred * centred
    return square, left


@inline
def _search(
    job: _Job, space: _Space, rows: Any, n: int, count: float, reach: Any, weight: Any
) -> Any:
    """The feature (-1 if none), cut and gain of the best of one random cut per drawn feature."""
    lanes, width, samples = job.lanes, len(job.lanes), job.n_drawn < job.n_features
    unit, per_weight = f32(1 / max(reach * job.scale * weight, 1e-37)), f32(1) / weight
    packed = (
        width == 64 and job.weights_are_counts and job.n_outputs == 1 and weight < 1 << _COUNT_BITS
    )
    if packed:
        unit = _pack(space.terms, space.means[0], job.weights, rows, n, space.words)
    source, at, columns = job.x, rows, job.n_features
    if job.gathers:
        source, at, columns = space.gathered, space.identity, job.n_drawn
    spin = _random(space.state)  # shuffles lane and block numbers, which settle the last ties
    lane_ids = load(space.identity, 0, lanes) ^ (spin & (width - 1))

    best, first, seen, varies = 0, 0, 0, False
    while seen < job.n_features and not varies:  # draw again only if all were constant
        first, seen = seen, min(seen + job.n_drawn, job.n_features)
        if samples:
            _draw_features(job, space, first, seen, rows, n)
        for b in range((columns - 1) // width + 1):
            block = advance(source, b * job.n_rows * width)
            low, high = _ranges(block, at, n, lanes)
            cuts, noise = _random_cuts(job, space, low, high)
            store(space.cuts, b * width, cuts)
            valid = low < high
            if samples:
                valid = valid & (load(space.eligible, b * width, lanes) > 0)
                varies |= largest(where(valid, fill(np.uint32(1), noise), 0)) > 0
            square, left = _squares(job, space, block, at, n, cuts, unit, packed)
            if job.min_leaf > 1:
                held = left
                if not job.weights_are_counts:
                    held = _left_sums(block, at, n, cuts, lanes, space.terms, job.counts)[1]
                valid = valid & (held >= job.min_leaf) & (held <= count - job.min_leaf)
            part = left * per_weight
            balance = part - part * part
            score = square / where(balance > 1e-7, balance, 1e-7)
            rank = (bits(score + 1e-30) & _SCORE_BITS) | ((noise >> 4) & _TIE_BITS) | lane_ids
            best = max(best, (np.int64(largest(where(valid, rank, 0))) << 32) | (b ^ spin >> 6))
            if n > _LARGE_NODE and poll(job.halt):
                break
    for j in range(seen if samples and not job.gathers else 0):
        space.eligible[space.features[j]] = 0

    if not best >> 32:
        return -1, space.cuts[0], 0.0
    slot = ((best & 0xFFFFFFFF) ^ spin >> 6) * width + (((best >> 32) ^ spin) & (width - 1))
    feature = np.int64(space.features[min(first + slot, seen - 1)]) if job.gathers else slot
    return (
        feature,
        space.cuts[slot],
        np.uint32(best >> 32).view(f32) / np.float64(unit) ** 2 / weight,
    )


@inline
def _write_node(tree: Any, node: Any, threshold: Any, feature: Any, jump: Any) -> None:
    thresholds, links = tree
    thresholds[2 * node], links[4 * node + 2], links[4 * node + 3] = threshold, feature, jump


@kernel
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
    `row_counts[row]` samples of total weight `exact_weights[row]`; `row_weights` is that in
    float32. `limits` is max_features, min_samples_split, min_samples_leaf and max_depth.
    """
    n_rows, n_outputs, width = blocks.shape[1], len(targets), len(lanes)
    padded, (n_drawn, min_split, min_leaf, max_depth) = len(blocks) * width, limits
    x, y, exact = (
        pointer(blocks, blocks.dtype),
        pointer(targets, np.float64),
        pointer(exact_weights, np.float64),
    )
    weights, counts, gathers = (
        pointer(row_weights, f32),
        pointer(row_counts, f32),
        len(cut_space) > padded,
    )
    job = _Job(x, y, weights, counts, lanes, n_rows, n_features, n_outputs, n_drawn, min_leaf,
               scale, weights_are_counts, gathers, pointer(stop, np.uint8))  # fmt: skip

    lane_state = advance(pointer(index_space, np.uint32), 16)
    identity = advance(lane_state, 64)
    features = advance(identity, max(n_rows, 64))
    order = advance(features, padded)
    words = advance(order, 2 * n_rows)
    stack = advance(words, n_rows)
    eligible, cuts = pointer(real_space, f32), pointer(cut_space, blocks.dtype)
    means, gathered = advance(eligible, padded), advance(cuts, padded)
    space = _Space(pointer(index_space, np.uint64), lane_state, identity, features, eligible,
                   advance(means, n_outputs), means, words, cuts, gathered)  # fmt: skip

    least = max(min_split, 2 * min_leaf)
    half_step = 0.5 if blocks.itemsize == 1 else 0.0
    for i in range(max(n_rows, 64)):
        identity[i] = i

    for t in range(len(seeds)):
        tree = pointer(nodes[t], np.float64), pointer(nodes[t], np.int32)
        values, gain = pointer(node_values[t], np.float64), pointer(gains[t], np.float64)
        space.state[0] = seeds[t]
        for i in range(width):
            lane_state[i] = _random(space.state)
        for i in range(padded):
            features[i], eligible[i] = i, gathers
        for i in range(n_rows):
            order[i] = i
        stack[0], stack[1], stack[2], stack[3] = 0, 0, n_rows, 0
        top, size = 4, 1

        while top > 0 and not poll(job.halt):
            top -= 4
            node, start = np.int64(stack[top]), np.int64(stack[top + 1])
            n, depth = int(np.int64(stack[top + 2])), np.int64(stack[top + 3])
            # A node's rows and its children's lie in alternate halves of `order`.
            rows = advance(order, (depth & 1) * n_rows + start)
            sorted_rows = advance(order, (1 - (depth & 1)) * n_rows + start)

            count = 0.0 if least > 2 else 2.0
            for i in range(n if least > 2 else 0):
                count += counts[rows[i]]
            feature, cut, improvement = -1, cuts[0], 0.0
            if depth < max_depth and count >= least:
                reach, weight = _set_terms(job, space, rows, n)
                if reach > 0 and n == 2 and min_leaf == 1:
                    feature, cut, improvement = _split_pair(job, space, rows, weight)
                elif reach > 0:
                    feature, cut, improvement = _search(job, space, rows, n, count, reach, weight)
            if feature < 0:
                _write_node(tree, node, np.nan, 0, -1)
                for k in range(n_outputs):
                    values[node * n_outputs + k] = _mean(advance(y, k * n_rows), exact, rows, n)
                continue

            n_left = _partition(_column(job, x, feature), width, cut, rows, n, sorted_rows)
            gain[feature] += improvement
            _write_node(tree, node, cut + half_step, feature, size - node)
            # Both children start as one-row leaves; only those with more rows stay on the stack.
            for child, offset, length in ((size + 1, n_left, n - n_left), (size, 0, n_left)):
                _write_node(tree, child, np.nan, 0, -1)
                for k in range(n_outputs):
                    values[child * n_outputs + k] = y[k * n_rows + sorted_rows[offset]]
                stack[top], stack[top + 1] = child, start + offset
                stack[top + 2], stack[top + 3] = length, depth + 1
                top += 4 * (length > 1)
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
