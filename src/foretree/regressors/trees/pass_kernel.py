"""Compiled passes over a node's rows in one block of features, a lane for each feature.

Sums are taken over runs of rows in a fixed order, so every instruction set gives the same bits.
Where `far` is set, the rows may lie outside the cache and are asked for well ahead. Callers pass
it as a constant, so that the loop for rows in the cache spends nothing on it.

Nothing here checks bounds.
"""

from typing import Any

import numpy as np

from foretree.regressors.trees.simd import (
    advance,
    by_dtype,
    convert,
    fill,
    i64,
    interleave,
    load,
    locate,
    no_unrolling,
    prefetch,
    store,
    view,
    where,
)
from foretree.support.compiled import inline

f32 = np.float32

#: The most rows, or samples, in a run: it bounds float32's rounding, and a byte can count them.
RUN = 255
#: How many rows ahead a pass asks for memory. Lists of rows need that much room after them.
AHEAD = 128
FAR, NEAR = np.True_, np.False_  # Numba would compile a helper again for each of Python's own
_PAIR, _QUAD, _WORDS = (0,) * 2, (0,) * 4, (0,) * 16


@inline
def row_at(rows: Any, i: int) -> Any:
    """Lists hold eight times a row's number, for `locate`."""
    return i64(rows[i]) >> 3


@inline
def ranges(block: Any, rows: Any, n: int, lanes: Any, far: bool) -> Any:
    """Each feature's least and largest value."""
    no_unrolling()
    width = len(lanes)
    low = high = load(locate(block, rows[n - 1], width), 0, lanes)
    for i in range(n >> 1):
        if far:
            prefetch(locate(block, rows[2 * i + AHEAD], width))
            prefetch(locate(block, rows[2 * i + AHEAD + 1], width))
        a = load(locate(block, rows[2 * i], width), 0, lanes)
        b = load(locate(block, rows[2 * i + 1], width), 0, lanes)
        small, big = where(a < b, a, b), where(a > b, a, b)
        low, high = where(low < small, low, small), where(high > big, high, big)
    return low, high


@inline
def _add(out: Any, vector: Any, start: int) -> None:
    """Add a run's sums to those of the runs before it."""
    store(out, 0, vector + load(out, 0, vector) if start else vector)


@inline
def float_sums(scan: Any, terms: Any, sums: Any, totals: Any, far: bool) -> None:
    """Sum both columns of `terms[row]`: above each cut into `sums`, and in all into `totals`.

    `scan` is a block, its rows, their number, the cuts, and a block and rows that are needed next.
    """
    no_unrolling()
    block, rows, n, cut, next_block, next_rows = scan
    start = i64(0)
    while start < n:
        first = second = fill(f32(0), cut)
        total = fill(f32(0), _PAIR)
        for i in range(min(RUN, n - start)):
            if far:
                prefetch(locate(next_block, next_rows[start + i], len(cut)))
                prefetch(locate(terms, rows[start + i + AHEAD], 2))
            row = rows[start + i]
            above, pair = cut < load(locate(block, row, len(cut)), 0, cut), locate(terms, row, 2)
            first = first + where(above, fill(pair[0], cut), 0)
            second = second + where(above, fill(pair[1], cut), 0)
            total = total + load(pair, 0, _PAIR)
        _add(sums, first, start)
        _add(advance(sums, len(cut)), second, start)
        _add(totals, total, start)
        start += RUN


def _word_sums(scan: Any, words: Any, _k: int, run: int, sums: Any, totals: Any, far: bool) -> None:
    """`float_sums` in half the operations: `words[row, 1]` holds a term above a byte of count."""
    no_unrolling()
    block, rows, n, cut, next_block, next_rows = scan
    start, real = i64(0), fill(f32(0), cut)
    while start < n:
        both, total = fill(np.int32(0), cut), fill(np.int32(0), _QUAD)
        for i in range(min(run, n - start)):
            if far:
                prefetch(locate(next_block, next_rows[start + i], len(cut)))
                prefetch(locate(words, rows[start + i + AHEAD], 2))
            row = rows[start + i]
            word = locate(words, row, 2)[1]
            both = both + where(
                cut < load(locate(block, row, len(cut)), 0, cut), fill(word, cut), 0
            )
            total = total + word
        _add(sums, convert(both & 255, real), start)
        _add(advance(sums, len(cut)), convert(both >> 8, real), start)
        _add(totals, convert(interleave(total & 255, total >> 8, _PAIR), real), start)
        start += run


def _byte_sums(scan: Any, words: Any, k: int, run: int, sums: Any, _totals: Any, far: bool) -> None:
    """The same for output k on bytes, from the words of `byte_word` and `short_word`.

    Widening a mask is slow without AVX-512. So two lanes' masks are read as one 16-bit number,
    255 * (even + 256 * odd), and multiplied by a term that has been divided by 255.
    """
    no_unrolling()
    block, rows, n, cut, next_block, next_rows = scan
    terms, start, real = advance(words, (k + 1) * n), i64(0), fill(f32(0), cut)
    while start < n:
        count = fill(np.uint8(0), cut)
        both = odd = view(count, np.uint16)
        for i in range(min(run, n - start)):
            if far:
                prefetch(locate(next_block, next_rows[start + i], len(cut)))
            x = load(locate(block, rows[start + i], len(cut)), 0, cut)
            below = where(
                x <= cut, fill(np.uint8(255), cut), 0
            )  # the cheaper side; they score alike
            masks, term = view(below, np.uint16), view(fill(terms[start + i], _WORDS), np.uint16)
            count = count + (below & view(fill(words[start + i], _WORDS), np.uint8))
            both, odd = both + masks * term, odd + (masks >> 8) * term
        total = view(interleave(both - odd * 256, odd, cut), np.int16)
        _add(sums, convert(count, real), start)
        _add(advance(sums, (k + 1) * len(cut)), convert(total, real), start)
        start += run


integer_sums = by_dtype(_byte_sums, _word_sums, lambda scan, *_: scan[0].dtype)


@inline
def byte_word(count: Any) -> Any:
    """A count in each byte of a word."""
    return np.int32(count) * 0x01010101


@inline
def short_word(term: Any) -> Any:
    """A rounded term in each half of a word, times -257, which is 1 / 255 in 16 bits."""
    return (np.int32(np.rint(term)) * -257 & 0xFFFF) * 0x00010001


@inline
def partition(column: Any, width: int, cut: Any, rows: Any, n: int, out: Any, far: bool) -> int:
    """Copy `rows` to `out`, those at or below the cut first, without a branch; count those."""
    no_unrolling()
    front = 0
    for i in range(n):
        if far:
            prefetch(locate(column, rows[i + AHEAD], width))
        row = rows[i]
        out[front] = advance(out, n - 1 - i)[front] = row
        front += locate(column, row, width)[0] <= cut
    return front


@inline
def copy_planes(
    source: Any, size: int, copy: Any, room: int, planes: int, lanes: Any, rows: Any, n: int
) -> None:
    """`copy[:, :n] = source[:, rows]`, shaped (planes, room, lanes) and (planes, size, lanes)."""
    no_unrolling()
    width = len(lanes)
    for plane in range(planes):
        whole, part = advance(source, plane * size * width), advance(copy, plane * room * width)
        for i in range(n):
            prefetch(locate(whole, rows[i + AHEAD], width))
            store(part, i * width, load(locate(whole, rows[i], width), 0, lanes))
