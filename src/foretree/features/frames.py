"""From one frame to a few numbers: where its objects are, and its most predictable patterns.

An object is a set of colours. Each pixel is taken for a blend of the background and one colour
(difference matting), and the object is told by the moments of what it covers (Hu, 1962).
Patterns are the linear features of a blurred frame that best
predict themselves a step later (time-lagged independent components; Molgedey and Schuster, 1994).
The ONNX export traces `Lens.features`, so that keeps to the operations which it knows.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.ndimage import median_filter

from foretree.regressors.networks import Array

#: What is told of each object. Its spreads and tilt are the second moments about its centre,
#: and its skews, which point to a thin end, are third moments.
MOMENTS = "size", "x", "y", "x spread", "tilt", "y spread", "x skew", "y skew"
COLOURS, PATTERNS = 8, 6
_COARSE, _WHITENED = 16, 32  # the side of a blurred frame, and the components that are searched
_STILLS, _PALETTE_PIXELS = 192, 2048  # frames for the background, and pixels for the colours
_BLOCK_PIXELS = 2**14
_GLIMPSE = 0.15  # of an object's usual size: with less in sight, its place is not known
_HUE = np.radians(6)  # between the colours of two shades
#: A pixel has changed if by so many deviations of the noise, and by this share of the full range.
_NOISE_DEVIATIONS, _LEAST_CHANGE = 2.5, 0.04


class Lens(NamedTuple):
    """Frames are (rows, channels, height, width) in single precision."""

    #: (2, channels, height, width): the usual frame, and that without its detail. The first copes
    #: with clutter, and the second with an object that has hardly left its place.
    backgrounds: np.ndarray
    steady: np.ndarray  #: (pixels, 1): weights on those that seldom change, which show the light
    noise: np.ndarray  #: (1,): the distance from the background at which a pixel begins to count
    palette: np.ndarray  #: (colours, channels)
    objects: np.ndarray  #: (2, objects, colours): each one's colours, against either background
    least: np.ndarray  #: (objects,): the size below which each is out of sight
    patterns: np.ndarray  #: (cells of the blurred frame, patterns)

    @classmethod
    def of(cls, frames: np.ndarray, now: np.ndarray, later: np.ndarray) -> tuple[Self, np.ndarray]:
        """The lens of every candidate, and its `features`. Frames at `later` follow those `now`."""
        lens = cls._of_scene(np.concatenate(list(blocks(stills(frames)))))
        count = len(lens.palette)
        singles = np.eye(2 * count, dtype=np.float32).reshape(2 * count, 2, count)
        lens = lens._replace(objects=singles.transpose(1, 0, 2))
        found = [
            (
                lens._sums(lit) if count else np.zeros((len(lit), 0, len(MOMENTS))),
                _blurred(lit),
                gains,
            )
            for lit, gains in map(lens._lit, blocks(frames))
        ]
        sums, blurred, gains = map(np.concatenate, zip(*found, strict=True))
        halves = np.split(sums, 2, axis=1)
        # A colour that never stands out of the plain background is that, seen as an object leaves.
        real = halves[1][:, :, 0].max(axis=0) > 0.5
        groups = block_diag(*(_groups(half, lens.palette, real, now, later) for half in halves))
        objects = groups.reshape(len(groups), 2, count).transpose(1, 0, 2).astype(np.float32)
        moments = _moments(groups @ sums)
        least = np.float32(_GLIMPSE * np.quantile(moments[:, :, 0], 0.9, axis=0)).clip(0.25)
        lens = lens._replace(objects=objects, least=least, patterns=_patterns(blurred, now, later))
        parts = moments.reshape(len(frames), -1), blurred @ lens.patterns, gains.mean(axis=1)
        return lens, np.hstack(parts)

    @classmethod
    def _of_scene(cls, stills: np.ndarray) -> Self:
        """The background, the noise and the colours."""
        extent, pixels = float(np.ptp(stills)) or 1.0, stills[0, 0].size
        steady, unknown = np.full((pixels, 1), 1 / pixels, np.float32), np.zeros((0, 0), np.float32)
        floor = np.array([_LEAST_CHANGE * extent], np.float32)
        lens = cls(stills.mean(axis=0)[None], steady, floor, *[unknown] * 4)
        variances = lens._lit(stills)[0].var(axis=0).sum(axis=0).ravel()
        calm = (variances <= np.median(variances)).astype(np.float32)
        lens = lens._replace(steady=calm[:, None] / calm.sum())
        lit = lens._lit(stills)[0]
        # What mostly rests in one place would pass for background, were like frames all counted.
        usual = np.median(lit[_farthest(_blurred(lit), len(lit) // 6 + 1)], axis=0)
        squares = np.square(lit - usual).sum(axis=1).reshape(len(lit), -1)
        deviation = np.sqrt(squares.mean(axis=0) @ lens.steady)
        # In a view that moves as a whole, nothing is steady, and what differs is not noise.
        noise = np.clip(_NOISE_DEVIATIONS * deviation, floor, 5 * floor)
        rows, places = np.nonzero(squares > np.square(1.5 * noise))
        drawn = np.random.default_rng(0).permutation(len(rows))[:_PALETTE_PIXELS]
        seen = lit.reshape(len(lit), -1, pixels)[rows[drawn], :, places[drawn]].T
        palette = _palette(seen, usual.reshape(-1, pixels)[:, places[drawn]], noise)
        return lens._replace(
            backgrounds=np.stack([usual, _plain(usual)]), noise=noise, palette=palette
        )

    @property
    def names(self) -> list[str]:
        objects = range(1, self.objects.shape[1] + 1)
        return [
            *(f"object {i} {moment}" for i in objects for moment in MOMENTS),
            *(f"pattern {i + 1}" for i in range(self.patterns.shape[1])),
            "brightness",
        ]

    def features(self, frames: Array) -> Array:
        """(rows, names). Places are in halves of the longer side, from the middle; y is up."""
        lit, gains = self._lit(frames)
        parts = [
            gains[:, :, 0] @ np.full((self.backgrounds.shape[1], 1), 1 / self.backgrounds.shape[1])
        ]
        if self.patterns.shape[1]:
            parts.insert(0, (_blurred(lit)[:, None] @ self.patterns)[:, 0])
        if self.objects.shape[1]:
            parts.insert(0, _moments(self._sums(lit)).reshape(len(lit), -1))
        return np.concatenate([part.astype(float) for part in parts], axis=1)

    @property
    def hues(self) -> np.ndarray:
        """(objects, colours): whether each colour is a shade of all the object's own."""
        colours = self.objects.sum(axis=0)
        return np.asarray(
            colours @ _same_hue(self.palette, self.palette) == colours.sum(axis=1)[:, None]
        )

    def hidden(self, features: Array) -> Array:
        """Which of the `features` are those of an object that is out of sight, its size apart."""
        places, least = np.arange(len(self.names)), np.full(len(self.names), -np.inf)
        for i, size in enumerate(self.least):
            told = slice(i * len(MOMENTS) + 1, (i + 1) * len(MOMENTS))
            places[told], least[told] = i * len(MOMENTS), size
        return np.take(features, places, axis=1) < least

    def _lit(self, frames: Array) -> tuple[Array, Array]:
        """The frames in the background's light, and each channel's gain (rows, channels, 1)."""
        channels = self.backgrounds.shape[1]
        flat, dark = frames.reshape(len(frames), channels, -1), self.noise
        usual = self.backgrounds[0].reshape(channels, -1) @ self.steady
        gains = (abs(flat @ self.steady) + dark) / (abs(usual) + dark)
        return (flat / gains).reshape(frames.shape), gains

    def masks(self, lit: Array) -> Array:
        """(rows, objects, pixels): how much of each pixel each object covers."""
        flat, masks = lit.reshape(len(lit), lit.shape[1], -1), []
        for background, objects in zip(self.backgrounds, self.objects, strict=True):
            if objects.any():
                behind = background.reshape(len(background), -1)
                cover, misfits, squares = _blends(flat, behind, self.palette)
                # Colours that fit within the noise of the best share the pixel.
                shares = np.maximum(
                    misfits.min(axis=1, keepdims=True) + self.noise**2 / 4 - misfits, 0
                )
                totals = np.ones((1, len(self.palette)), np.float32) @ shares
                changed = (squares / self.noise**2 - 1).clip(0, 1)
                masks.append(objects @ (cover * shares) * (changed / totals))
        return sum(masks[1:], masks[0])

    def _sums(self, lit: Array) -> Array:
        """(rows, objects, moments): the masks' sums of `_powers`."""
        return self.masks(lit) @ _powers(*self.backgrounds.shape[2:])

    def attention(self, frames: np.ndarray) -> np.ndarray:
        """(names, height, width): the pixels whose changes move each feature, summing to 1."""
        lit = self._lit(frames)[0]
        channels, height, width = lit.shape[1:]
        down, across = _blur(height), _blur(width)
        weights = self.patterns.T.reshape(-1, channels, len(down), len(across))
        patterns = (np.abs(down.T @ weights @ across) * lit.std(axis=0)).sum(axis=1)
        maps = [patterns, self.steady.reshape(1, height, width)]
        if self.objects.shape[1]:
            masks = np.concatenate([self.masks(block) for block in blocks(lit)])
            maps.insert(0, masks.std(axis=0).reshape(-1, height, width).repeat(len(MOMENTS), 0))
        joined = np.concatenate(maps)
        return np.asarray(joined / joined.sum(axis=(1, 2), keepdims=True).clip(1e-30))

    def part(self, features: np.ndarray) -> tuple[Self, np.ndarray]:
        """The lens that gives little more than these features, and the places of all it gives."""
        count = self.objects.shape[1] * len(MOMENTS)
        objects = np.unique(features[features < count] // len(MOMENTS))
        patterns = np.intersect1d(features - count, np.arange(self.patterns.shape[1]))
        moments = (objects[:, None] * len(MOMENTS) + np.arange(len(MOMENTS))).ravel()
        lens = self._replace(
            objects=self.objects[:, objects],
            least=self.least[objects],
            patterns=self.patterns[:, patterns],
        )
        return lens, np.concatenate([moments, count + patterns, [len(self.names) - 1]]).astype(int)


def blocks(frames: np.ndarray) -> Iterator[np.ndarray]:
    """In single precision, so few at a time that the work on them stays in the cache."""
    step = max(1, _BLOCK_PIXELS // (frames.shape[2] * frames.shape[3]))
    for start in range(0, len(frames), step):
        yield frames[start : start + step].astype(np.float32, order="C")


def stills(frames: np.ndarray) -> np.ndarray:
    """A few of the frames, evenly spaced."""
    return np.asarray(
        frames[np.linspace(0, len(frames) - 1, min(len(frames), _STILLS)).astype(int)]
    )


@cache
def _powers(height: int, width: int) -> np.ndarray:
    """(pixels, moments): 1, x, y, xx, xy, yy, and x and y times the squared radius."""
    down, across = np.indices((height, width)).reshape(2, -1)
    x, y = np.array([2 * across + 1 - width, height - 1 - 2 * down]) / max(height, width)
    powers = [np.ones_like(x), x, y, x * x, x * y, y * y, x * (x * x + y * y), y * (x * x + y * y)]
    return np.column_stack(powers).astype(np.float32)


def _moments(sums: Array) -> Array:
    """`MOMENTS` in the last axis."""
    size = sums[..., :1].astype(float)
    means = sums.astype(float) / np.maximum(size, 1e-3)
    x, y, xx, xy, yy, x3, y3 = (means[..., i : i + 1] for i in range(1, len(MOMENTS)))
    across, tilt, up = xx - x * x, xy - x * y, yy - y * y
    skews = (
        x3 - x * (xx + yy) - 2 * (x * across + y * tilt),
        y3 - y * (xx + yy) - 2 * (x * tilt + y * up),
    )
    return np.concatenate([size, x, y, across, tilt, up, *skews], axis=-1)


@cache
def _blur(side: int) -> np.ndarray:
    """(cells, side): Gaussian weights, as wide as a cell."""
    cells = min(side, _COARSE)
    offsets = (np.arange(side) + 0.5) * cells / side - np.arange(cells)[:, None] - 0.5
    weights = np.exp(-np.square(offsets) / 2) * (np.abs(offsets) < 4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _blurred(frames: Array) -> Array:
    height, width = frames.shape[2:]
    return (_blur(height) @ frames @ _blur(width).T).reshape(len(frames), -1)


def _farthest(points: np.ndarray, count: int) -> np.ndarray:
    """The places of points that are far from each other (Gonzalez, 1985)."""
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        gaps = np.minimum(gaps, np.square(points - points[chosen[-1]]).sum(axis=1))
        if not gaps.any():
            break
        chosen.append(int(gaps.argmax()))
    return np.array(chosen)


def _plain(background: np.ndarray) -> np.ndarray:
    """A median over a third of the frame, taken on a coarse grid."""
    step = -(-max(background.shape[1:]) // (2 * _COARSE))
    coarse = background[:, ::step, ::step]
    coarse = median_filter(coarse, (1, *[max(coarse.shape[1:]) // 3 | 1] * 2))
    fine = coarse.repeat(step, axis=1).repeat(step, axis=2)
    return np.asarray(fine[:, : background.shape[1], : background.shape[2]])


def _blends(seen: Array, behind: np.ndarray, colours: np.ndarray) -> tuple[Array, Array, Array]:
    """Pixels (..., channels, pixels) as blends of what is `behind` them and each of the colours.

    Gives the colour's share and the squared misfit (..., colours, pixels), and the squared change.
    """
    change, ones = seen - behind, np.ones((1, len(behind)), np.float32)
    squares, along = ones @ np.square(change), colours @ change - ones @ (change * behind)
    contrasts = np.square(colours[:, :, None] - behind).sum(axis=1) + np.float32(1e-12)
    cover = (along / contrasts).clip(0, 1)
    misfits = squares + cover * (cover * contrasts - 2 * along)
    if len(behind) == 1:  # any grey is a blend of a stronger one, so the nearer is preferred
        misfits = misfits + (squares + contrasts - 2 * along) / 8
    return cover, misfits, squares


def _palette(seen: np.ndarray, behind: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Colours whose blends explain the pixels (channels, pixels), by greedy facility location."""
    candidates, chosen = seen.T[: _PALETTE_PIXELS // 4], list[int]()
    _, misfits, squares = _blends(seen, behind, candidates)
    costs, left = (np.maximum(np.sqrt(x.clip(0)), noise / 2) for x in (misfits, squares))
    while seen.size and len(chosen) < COLOURS:
        gains = np.maximum(left - costs, 0).mean(axis=1)
        if not (worthy := gains > noise[0] / 100).any():
            break
        is_shade = _same_hue(candidates, candidates[chosen]).any(axis=1)
        chosen.append(int((gains * worthy / np.where(is_shade, 16, 1)).argmax()))
        left = np.minimum(left, costs[chosen[-1]])
    return np.ascontiguousarray(candidates[chosen])


def _same_hue(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(first, second): whether one colour could be a shade of the other."""
    first, second = (x / np.linalg.norm(x, axis=1)[:, None].clip(1e-30) for x in (first, second))
    return np.asarray((first @ second.T > np.cos(_HUE)) | (first[:, None] == second).all(axis=2))


def _groups(
    sums: np.ndarray, palette: np.ndarray, real: np.ndarray, now: np.ndarray, later: np.ndarray
) -> np.ndarray:
    """(objects, colours): single colours, the shades of each, and unions that move more smoothly.

    The colours of one object take pixels from each other, which jolts the centre of each.
    """
    chained = np.flatnonzero(later[:-1] == now[1:])

    def roughness(group: np.ndarray) -> float:
        centres = _moments(group @ sums)[:, 1:3]
        steps = centres[later] - centres[now]
        jolts = steps[chained + 1] - steps[chained]
        return float((np.square(jolts).sum() + 1e-9) / (centres.var(axis=0).sum() + 1e-12))

    groups = list(np.eye(sums.shape[1])[real])
    apart = [(group, roughness(group)) for group in groups]
    while len(apart) > 1 and len(chained):
        gain, i, j = min(
            (roughness(apart[i][0] + apart[j][0]) / min(apart[i][1], apart[j][1]), i, j)
            for i, j in combinations(range(len(apart)), 2)
        )
        if gain >= 1:
            break
        groups.append(union := apart.pop(j)[0] + apart.pop(i)[0])
        apart.append((union, roughness(union)))
    groups += [hue for hue in _same_hue(palette, palette) & real if hue.sum() > 1]
    return np.unique(np.reshape(groups, (len(groups), len(palette))), axis=0)


def components(rows: np.ndarray, count: int) -> np.ndarray:
    """(columns, at most `count`): the leading principal components, scaled to unit variance."""
    centred = rows - rows.mean(axis=0)
    basis = np.random.default_rng(0).normal(size=(rows.shape[1], count + 8)).astype(rows.dtype)
    for _ in range(3):  # Halko, Martinsson and Tropp (2011)
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    _, sizes, directions = np.linalg.svd(centred @ basis, full_matrices=False)
    kept = np.flatnonzero(sizes > 1e-3 * sizes[0] + 1e-5 * np.abs(rows).max() * len(rows) ** 0.5)
    return np.asarray(basis @ directions[kept[:count]].T / sizes[kept[:count]] * len(rows) ** 0.5)


def _patterns(blurred: np.ndarray, now: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The most predictable directions, and then as many of those that vary most."""
    whitening = components(blurred, min(_WHITENED, len(blurred) // 8 + 1))
    white = (blurred - blurred.mean(axis=0)) @ whitening
    steps = white[later] - white[now]
    slowest = np.linalg.eigh(steps.T @ steps)[1][:, : PATTERNS * (len(now) > len(whitening.T))]
    return np.hstack([whitening @ slowest, whitening[:, :PATTERNS]], dtype=np.float32)
