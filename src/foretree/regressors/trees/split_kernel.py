"""The compiled choice of splits (Geurts, Ernst and Wehenkel, 2006), for a batch of equal nodes.

Features are stored in blocks of one vector's width. A scan, which is one node in one block, passes
over the node's rows twice: for each feature's range, and for the weight and target sum on one side
of its random cut. Each step is taken for many scans in a row, so that the processor overlaps them.

Scores are approximate and only rank the cuts; thresholds keep the full precision of the data.

Nothing here checks bounds: `grow_kernel.py` is the only caller.
"""

from typing import Any, NamedTuple

import numpy as np

from foretree.regressors.trees.pass_kernel import (
    AHEAD,
    FAR,
    NEAR,
    RUN,
    byte_word,
    float_sums,
    integer_sums,
    ranges,
    row_at,
    short_word,
)
from foretree.regressors.trees.simd import (
    advance,
    by_dtype,
    convert,
    fill,
    i64,
    lane,
    largest,
    load,
    no_unrolling,
    pointer,
    poll,
    store,
    view,
    where,
)
from foretree.support.compiled import inline

f32 = np.float32

# A cut's rank is one uint32: its score's leading bits, random bits that break ties, then its lane.
_SCORE_BITS, _TIE_BITS = 0xFFFFF000, 0xFF0
# Terms are centred again once they may be this many times their spread, or their spread this small.
_MOST_OFFSET, _LEAST_SPREAD = 32, 1e-12
_LEAST_STEPS, _MOST_STEPS = 2**10, 2**15 - 1  # the spread of a node's targets, as integers
# Rows of blocks that stay in the first and second cache from a scan's first pass to its second.
_NEAR_ROWS, _CACHED_ROWS = 256, 4096
_HALVES = (0,) * 32


class Rows(NamedTuple):
    """A table, or a copy of some of its rows. Arrays are pointers."""

    x: Any  #: (blocks, size, lanes)
    y: Any  #: (outputs + 1, size): the targets, then the weights
    #: (channels / 2, size, 2) float32: the weight, then each output's weighted, shifted target
    terms: Any
    order: Any  #: (2, size): a node's rows and its children's lie in alternate halves
    size: int
    far: bool  #: whether the rows may lie outside the cache, so that passes should prefetch


class Job(NamedTuple):
    """What all trees share."""

    lanes: Any  #: a tuple as long as a block is wide
    scored: Any  #: a tuple as long as the part of a block that is scored at once
    n_features: int
    n_outputs: int
    n_channels: int
    n_drawn: int
    min_split: int
    min_leaf: int
    max_depth: int
    scale: float  #: brings differences of targets into [-1, 1]
    count_channel: int  #: the one with a row's number of samples; 0 if that is its weight
    run: int  #: if not 0, a row's terms are a step and a word, and so many rows' words may be added
    gathers: bool  #: whether to copy the few drawn features side by side and skip the rest
    n_blocks: int  #: how many a node scans
    halt: Any


class Space(NamedTuple):
    """One thread's scratch memory, as pointers."""

    state: Any  #: the tree's generator
    lane_state: Any  #: 32 generators for cuts, 16 for ties, and the numbers 0 to 15
    features: Any  #: a permutation, whose head is the drawn features
    eligible: Any  #: 1 for each lane that holds a drawn feature
    scans: Any  #: (scans, 3): the node's place in its batch and in `order`, and the block
    cuts: Any  #: (scans, 2, lanes): the cuts, and the features' largest values
    sums: Any  #: (scans, channels, lanes): the sums on one side of the cuts
    totals: Any  #: (scans, channels): the sums over the whole node
    words: Any  #: (1 + outputs, the node's rows): counts and terms as small integers
    gathered: Any


@inline
def random_bits(state: Any) -> Any:
    """The next 32 bits of a tree's own generator (a 64-bit LCG with a mixed output)."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return i64((state[0] >> np.uint64(32)) ^ ((state[0] >> np.uint64(50)) & np.uint64(0x3FFF)))


@inline
def column_of(job: Job, blocks: Any, size: int, feature: Any) -> Any:
    """A feature's value in row 0; that of each later row is one block's width further on."""
    width = len(job.lanes)
    return advance(blocks, feature // width * size * width + (feature & (width - 1)))


@inline
def _terms_of(data: Rows, output: int) -> Any:
    """An output's term in row 0; that of each later row is two further on."""
    return advance(data.terms, (output + 1) // 2 * 2 * data.size + ((output + 1) & 1))


@inline
def _noise(state: Any, lanes: Any) -> Any:
    """The next number of a 32-bit LCG in each lane. Its leading bits are the good ones."""
    noise = load(state, 0, lanes) * 1664525 + 1013904223
    store(state, 0, noise)
    return noise


def _byte_between(low: Any, high: Any, state: Any) -> Any:
    noise, wide = _noise(state, _HALVES), fill(np.uint32(0), low)
    part = convert(view(noise ^ (noise >> 16), np.uint16), wide)
    return low + convert((convert(high - low, wide) * part) >> 16, low)


def _real_between(low: Any, high: Any, state: Any) -> Any:
    part = convert(_noise(state, low) >> 9, low) * 2.0**-23
    cut = (low - low * part) + high * part  # high - low could overflow
    return where(cut < high, where(cut > low, cut, low), low)


#: Lane by lane, a uniform cut in [low, high).
_between = by_dtype(_byte_between, _real_between, lambda low, *_: low.dtype)


@inline
def _term_size(job: Job, data: Rows, rows: Any, n: int, is_root: bool) -> float:
    """About how far apart the node's terms are per unit of weight, or 0 if its targets are equal.

    A node keeps its parent's terms if one of its rows shows that they are still precise enough.
    """
    no_unrolling()
    first, offset, spread = row_at(rows, 0), f32(0), 0.0
    for k in range(job.n_outputs):
        offset += abs(_terms_of(data, k)[2 * first])
    for i in range(n if is_root else 1, n):
        for k in range(job.n_outputs):
            y = advance(data.y, k * data.size)
            gap = abs(y[row_at(rows, i)] - y[first]) * job.scale
            if gap > _LEAST_SPREAD and gap * _MOST_OFFSET * data.terms[2 * first] > offset:
                return gap
    for k in range(job.n_outputs):
        y, terms = advance(data.y, k * data.size), _terms_of(data, k)
        for i in range(n):
            gap = y[row_at(rows, i)] - y[first]
            terms[2 * row_at(rows, i)] = f32(gap * job.scale) * data.terms[2 * row_at(rows, i)]
            spread = abs(gap) if abs(gap) > spread else spread
    return max(spread * job.scale, 1e-37) if spread else 0.0


def _real_terms(job: Job, _space: Space, data: Rows, rows: Any, n: int, is_root: bool) -> Any:
    """Bring the node's terms up to date. Returns their size (0 if pure), and `job.run`.

    Where that is set, a row's terms are the size of a step, and its word for `integer_sums`.
    """
    no_unrolling()
    if not job.run:
        return _term_size(job, data, rows, n, is_root), job.run
    first, spread, words = row_at(rows, 0), 0.0, pointer(advance(data.terms, 1), np.int32)
    step: Any = np.float64(data.terms[2 * first])
    for i in range(1, n):
        spread = max(spread, abs(data.y[row_at(rows, i)] - data.y[first]))
        if spread * job.scale > _LEAST_STEPS * step and not is_root:
            return step, job.run
    step = max(spread * job.scale / _MOST_STEPS, 1e-37) if spread else 0.0
    for i in range(n if spread else 0):
        row = row_at(rows, i)
        steps = np.int32(np.rint((data.y[row] - data.y[first]) / spread * _MOST_STEPS))
        data.terms[2 * row], words[2 * row] = step, (steps * 256 + 1) * (words[2 * row] & 255)
    return step, job.run


def _byte_terms(job: Job, space: Space, data: Rows, rows: Any, n: int, is_root: bool) -> Any:
    """`_real_terms` for bytes. It fills `words` with centred terms whose sums fit 16 bits.

    The run is 0, and there are no words, if rows are weighted or one's count exceeds a byte.
    """
    no_unrolling()
    size = _term_size(job, data, rows, n, is_root)
    weight, heaviest, widest, means = 0.0, f32(1), f32(1e-30), advance(space.totals, 1)
    for i in range(n if size and not job.count_channel else 0):
        count = data.terms[2 * row_at(rows, i)]
        weight, heaviest, space.words[i] = weight + count, max(heaviest, count), byte_word(count)
    if not weight or heaviest > RUN:
        return size, 0
    run, space.totals[0] = int(f32(RUN) / heaviest), weight
    for k in range(job.n_outputs):
        terms, total = _terms_of(data, k), 0.0
        for i in range(n):
            total += terms[2 * row_at(rows, i)]
        means[k] = total / weight
        for start in range(0, n, run):
            total = 0.0
            for i in range(start, min(start + run, n)):
                row = row_at(rows, i)
                total += abs(terms[2 * row] - means[k] * data.terms[2 * row])
            widest = max(widest, f32(total))
    factor = f32(_MOST_STEPS - RUN) / widest  # leaves room for rounding
    for k in range(job.n_outputs):
        terms, mean, means[k] = _terms_of(data, k), means[k], 0
        for i in range(n):
            row = row_at(rows, i)
            term = (terms[2 * row] - mean * data.terms[2 * row]) * factor
            space.words[(k + 1) * n + i] = short_word(term)
    return 1 / np.float64(factor), run


_set_terms = by_dtype(_byte_terms, _real_terms, lambda _job, _space, data, *_: data[0].dtype)


@inline
def _scan(job: Job, space: Space, data: Rows, n: int, n_scans: int, run: int) -> None:
    """Fill `cuts`, `sums` and `totals`."""
    no_unrolling()
    source, lanes, width = space.gathered if job.gathers else data.x, job.lanes, len(job.lanes)
    words = space.words if width == 64 else pointer(data.terms, np.int32)
    stride, first, group = data.size * width, i64(0), int(f32(_NEAR_ROWS) / f32(n)) + 1
    while first < n_scans and not poll(job.halt):
        end = min(first + group, n_scans)
        for s in range(first, end):
            rows = advance(data.order, space.scans[3 * s + 1])
            block = advance(source, space.scans[3 * s + 2] * stride)
            if data.far:
                low, high = ranges(block, rows, n, lanes, FAR)
            else:
                low, high = ranges(block, rows, n, lanes, NEAR)
            store(space.cuts, 2 * s * width, _between(low, high, space.lane_state))
            store(space.cuts, (2 * s + 1) * width, high)
        for s in range(first, end):
            rows, b = advance(data.order, space.scans[3 * s + 1]), i64(space.scans[3 * s + 2])
            block, cut = advance(source, b * stride), load(space.cuts, 2 * s * width, lanes)
            if n < _CACHED_ROWS and b + 1 < job.n_blocks:
                scan = block, rows, n, cut, advance(block, stride), rows
            else:
                scan = block, rows, n, cut, block, advance(rows, AHEAD)
            sums = advance(space.sums, s * job.n_channels * width)
            totals = advance(space.totals, s * job.n_channels)
            for k in range(job.n_outputs if run else 0):
                if data.far:
                    integer_sums(scan, words, k, run, sums, totals, FAR)
                else:
                    integer_sums(scan, words, k, run, sums, totals, NEAR)
            for plane in range(0 if run else job.n_channels >> 1):
                terms = advance(data.terms, 2 * plane * data.size)
                if data.far:
                    float_sums(scan, terms, sums, totals, FAR)
                else:
                    float_sums(scan, terms, sums, totals, NEAR)
                sums, totals = advance(sums, 2 * width), advance(totals, 2)
        first = end


@inline
def _best_cut(job: Job, space: Space, first: int, unit: Any) -> Any:
    """Of the node whose scans start at `first`: the best cut's rank (0 if none) and lane.

    Also whether any drawn feature varies. Terms are multiplied by `unit`, to keep squares in range.
    """
    no_unrolling()
    width, lanes, channels = len(job.lanes), job.scored, job.n_channels
    totals, end = advance(space.totals, first * channels), job.n_blocks * width
    per_weight, least = f32(1) / totals[0], f32(job.min_leaf)
    unit, most = min(unit * per_weight, f32(1e37)), totals[job.count_channel] - least
    spin = random_bits(space.state)  # shuffles the order of lanes, which settles the last ties
    ids = load(space.lane_state, 48, lanes) ^ (spin & (len(lanes) - 1))
    best = places = varies = fill(np.uint32(0), lanes)
    at = (spin * end >> 32) & -len(lanes)
    for _ in range(end // len(lanes)):
        scan, offset = first + at // width, at & (width - 1)
        sums = advance(space.sums, scan * channels * width + offset)
        part, square = load(sums, 0, lanes) * per_weight, fill(f32(0), lanes)
        for k in range(1, job.n_outputs + 1):
            centred = (load(sums, k * width, lanes) - part * totals[k]) * unit
            square = square + centred * centred
        balance = part - part * part
        score = view(square / where(balance > 1e-7, balance, 1e-7) + 1e-30, np.uint32)
        ties = (_noise(advance(space.lane_state, 32), lanes) >> 20) & _TIE_BITS | ids
        cuts = advance(space.cuts, 2 * scan * width + offset)
        rank = where(load(cuts, 0, lanes) < load(cuts, width, lanes), score & _SCORE_BITS | ties, 0)
        if job.n_drawn < job.n_features:
            rank = where(load(space.eligible, at, lanes) > 0, rank, 0)
            varies = varies | rank
        if job.min_leaf > 1:
            held = load(sums, job.count_channel * width, lanes)
            rank = where((held >= least) & (held <= most), rank, 0)
        places = where(rank >= best, fill(np.uint32(at), lanes), places)
        best = where(rank > best, rank, best)
        at = at + len(lanes) if at + len(lanes) < end else 0
    top = largest(best)
    offset = (top ^ spin) & (len(lanes) - 1)
    any_varies = job.n_drawn == job.n_features or largest(varies) > 0
    return top, i64(lane(places, offset)) + offset, any_varies


@inline
def _draw_features(
    job: Job, space: Space, data: Rows, first: int, end: int, rows: Any, n: int
) -> None:
    """Shuffle new features into `features[first:end]`, and mark or gather them."""
    no_unrolling()
    features, width = space.features, len(job.lanes)
    for j in range(first, end):
        other = j + ((random_bits(space.state) * (job.n_features - j)) >> 32)
        features[j], features[other] = features[other], features[j]
        if not job.gathers:
            space.eligible[features[j]] = 1
    for j in range(job.n_drawn if job.gathers else 0):
        source = column_of(job, data.x, data.size, i64(features[min(first + j, end - 1)]))
        copy = column_of(job, space.gathered, data.size, j)
        for i in range(n):
            copy[row_at(rows, i) * width] = source[row_at(rows, i) * width]


@inline
def _split_pair(job: Job, space: Space, data: Rows, rows: Any) -> Any:
    """The split of two rows. All features that tell them apart score the same: take any."""
    no_unrolling()
    feature, width, square, differ = 0, len(job.lanes), 0.0, False
    for k in range(job.n_outputs):
        gap = data.y[k * data.size + row_at(rows, 0)] - data.y[k * data.size + row_at(rows, 1)]
        square, differ = square + (gap * job.scale) ** 2, differ | (gap != 0)
    for attempt in range(job.n_features + 4 if differ else 0):
        if attempt < 4:
            feature = (random_bits(space.state) * job.n_features) >> 32
        else:
            feature = feature + 1 if feature + 1 < job.n_features else 0
        column = column_of(job, data.x, data.size, feature)
        a = fill(column[row_at(rows, 0) * width], job.lanes)
        b = fill(column[row_at(rows, 1) * width], job.lanes)
        if lane(a, 0) != lane(b, 0):
            cut = lane(_between(where(a < b, a, b), where(a > b, a, b), space.lane_state), 0)
            weights = advance(data.y, job.n_outputs * data.size)
            one, other = weights[row_at(rows, 0)], weights[row_at(rows, 1)]
            return feature, cut, square * one * other / (one + other)
    return -1, space.cuts[0], 0.0


@inline
def _is_large_enough(job: Job, data: Rows, rows: Any, n: int) -> bool:
    """Whether the rows stand for enough samples to be split."""
    no_unrolling()
    total, least = 0.0, max(job.min_split, 2 * job.min_leaf)
    for i in range(n if n < least else 0):
        if job.count_channel:
            total += data.terms[job.count_channel * data.size + 2 * row_at(rows, i)]
        else:
            total += data.y[job.n_outputs * data.size + row_at(rows, i)]
    return n > 1 and (n >= least or total >= least)


@inline
def find_splits(job: Job, space: Space, data: Rows, nodes: Any, n_nodes: int, splits: Any) -> None:
    """For each node, write the feature (-1 if none), cut and gain of its best cut to `splits`.

    `nodes` holds each one's number, place in `order`, size and depth. If features are drawn or are
    bytes, there must be only one node.
    """
    no_unrolling()
    n, width = i64(nodes[2]), len(job.lanes)
    n_scans = run = seen = i64(0)
    for j in range(n_nodes):
        node, split = advance(nodes, 4 * j), advance(splits, 3 * j)
        rows, split[0] = advance(data.order, node[1]), -1
        if node[3] >= job.max_depth or not _is_large_enough(job, data, rows, n):
            continue
        if n == 2 and job.min_leaf == 1:
            split[0], split[1], split[2] = _split_pair(job, space, data, rows)
            continue
        split[2], run = _set_terms(job, space, data, rows, n, node[0] == 0)
        for b in range(job.n_blocks if split[2] else 0):
            scan = advance(space.scans, 3 * n_scans)
            scan[0], scan[1], scan[2] = j, node[1], b
            n_scans += 1

    samples, varies = job.n_drawn < job.n_features, not n_scans
    while seen < job.n_features and not varies:  # draw again only if all were constant
        first, seen = seen, min(seen + job.n_drawn, job.n_features)
        if samples:
            _draw_features(job, space, data, first, seen, advance(data.order, nodes[1]), n)
        _scan(job, space, data, n, n_scans, run)
        s = i64(0)
        while s < n_scans and not poll(job.halt):
            split = advance(splits, 3 * space.scans[3 * s])
            rank, at, varies = _best_cut(job, space, s, f32(1) if run else f32(1) / f32(split[2]))
            if rank:
                split[0] = space.features[min(first + at, seen - 1)] if job.gathers else at
                split[1] = space.cuts[2 * (s + at // width) * width + (at & (width - 1))]
                split[2] *= split[2] * np.uint32(rank).view(f32) * space.totals[s * job.n_channels]
            s += job.n_blocks
    for j in range(seen if samples and not job.gathers else 0):
        space.eligible[space.features[j]] = 0
