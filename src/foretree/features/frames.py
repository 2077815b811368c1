"""From one frame to a few numbers: where its objects are, and some linear patterns.

A small convolutional network marks each object's pixels, and the object is told by the moments of
those (Hu, 1962). Its place is then a spatial soft-argmax (Finn et al., 2016).
The ONNX export traces `Lens.features`, so that keeps to the operations which it knows.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from foretree.features.matting import Matting
from foretree.regressors.networks import Array, Layer, forward

#: What is told of each object. Its spreads and tilt are the second moments about its centre,
#: and its skews, which point to a thin end, are third moments.
MOMENTS = "size", "x", "y", "x spread", "tilt", "y spread", "x skew", "y skew"
COARSE = 16  #: the side of a `blurred` frame
_FILTERS = 1.0, 2.5  # the deviations of the Gaussian filters, in pixels
_BLOCK_PIXELS = 2**14


class Detector(NamedTuple):
    """A network from each pixel's `descriptors` to how much it belongs to each object."""

    hidden_weights: Array
    hidden_biases: Array
    weights: Array  #: (hidden units, objects)
    biases: Array

    def shares(self, descriptors: Array) -> Array:
        scores = forward((Layer(*self[:2]), Layer(*self[2:])), descriptors)
        return 1 / (1 + scores.__array_namespace__().exp(-scores.clip(-30, 30)))

    def masks(self, lit: Array, backgrounds: np.ndarray, noise: np.ndarray) -> Array:
        """(rows, objects, pixels): how much of each pixel each object covers."""
        described, changed = descriptors(lit, backgrounds[0], noise)
        if not isinstance(changed, np.ndarray):  # in a graph, which cannot skip the background
            return self.shares(described.transpose(0, 2, 1)).transpose(0, 2, 1) * changed
        rows, pixels = np.nonzero(changed[:, 0] != 0)
        masks = np.zeros((len(lit), self.weights.shape[1], changed.shape[2]), np.float32)
        masks[rows, :, pixels] = self.shares(described[rows, :, pixels]) * changed[rows, :, pixels]
        return masks


class Lens(NamedTuple):
    """Frames are (rows, channels, height, width) in single precision."""

    backgrounds: np.ndarray  #: (1, channels, height, width), or two for `Matting`
    steady: np.ndarray  #: (pixels, 1): weights on those that seldom change, which show the light
    noise: np.ndarray  #: (1,): the distance from the background at which a pixel begins to count
    least: np.ndarray  #: (objects,): the size below which each is out of sight
    patterns: np.ndarray  #: (cells of the blurred frame, patterns)
    finder: Detector | Matting

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(self._fields[:-1], self[:-1], strict=True)) | self.finder._asdict()

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        kind = Matting if "palette" in arrays else Detector
        finder = kind(*(arrays[name] for name in kind._fields))
        return cls(**{name: arrays[name] for name in cls._fields[:-1]}, finder=finder)

    @property
    def names(self) -> list[str]:
        return [
            *(f"object {i + 1} {moment}" for i in range(len(self.least)) for moment in MOMENTS),
            *(f"pattern {i + 1}" for i in range(self.patterns.shape[1])),
            "brightness",
        ]

    def features(self, frames: Array) -> Array:
        """(rows, names). Places are in halves of the longer side, from the middle; y is up."""
        (lit, gains), channels = self.lit(frames), self.backgrounds.shape[1]
        parts = [gains[:, :, 0] @ np.full((channels, 1), 1 / channels)]
        if self.patterns.shape[1]:
            parts.insert(0, (blurred(lit)[:, None] @ self.patterns)[:, 0])
        if len(self.least):
            sums = self.masks(lit) @ _powers(*self.backgrounds.shape[2:])
            parts.insert(0, _moments(sums).reshape(len(lit), -1))
        return np.concatenate([part.astype(float) for part in parts], axis=1)

    def hidden(self, features: Array) -> Array:
        """Which of the `features` are those of an object that is out of sight, its size apart."""
        places, least = np.arange(len(self.names)), np.full(len(self.names), -np.inf)
        for i, size in enumerate(self.least):
            told = slice(i * len(MOMENTS) + 1, (i + 1) * len(MOMENTS))
            places[told], least[told] = i * len(MOMENTS), size
        return np.take(features, places, axis=1) < least

    def lit(self, frames: Array) -> tuple[Array, Array]:
        """The frames in the background's light, and each channel's gain (rows, channels, 1)."""
        return evenly_lit(frames, self.backgrounds[0], self.steady, self.noise)

    def masks(self, lit: Array) -> Array:
        return self.finder.masks(lit, self.backgrounds, self.noise)

    def attention(self, lit: np.ndarray) -> np.ndarray:
        """(names, height, width): the pixels whose changes move each feature, summing to 1."""
        channels, height, width = lit.shape[1:]
        down, across = _coarse(height), _coarse(width)
        weights = self.patterns.T.reshape(-1, channels, len(down), len(across))
        patterns = (np.abs(down.T @ weights @ across) * lit.std(axis=0)).sum(axis=1)
        masks = np.concatenate([self.masks(block) for block in blocks(lit)]).std(axis=0)
        objects = masks.reshape(-1, height, width).repeat(len(MOMENTS), 0)
        maps = np.concatenate([objects, patterns, self.steady.reshape(1, height, width)])
        return np.asarray(maps / maps.sum(axis=(1, 2), keepdims=True).clip(1e-30))

    def part(self, features: np.ndarray) -> tuple[Self, np.ndarray]:
        """The lens that gives little more than these features, and the places of all it gives."""
        finder, count = self.finder, len(self.least) * len(MOMENTS)
        assert isinstance(finder, Detector)
        objects = np.unique(features[features < count] // len(MOMENTS))
        patterns = np.intersect1d(features - count, np.arange(self.patterns.shape[1]))
        moments = (objects[:, None] * len(MOMENTS) + np.arange(len(MOMENTS))).ravel()
        lens = self._replace(
            least=self.least[objects],
            patterns=self.patterns[:, patterns],
            finder=Detector(*finder[:2], finder.weights[:, objects], finder.biases[:, objects]),
        )
        return lens, np.concatenate([moments, count + patterns, [len(self.names) - 1]]).astype(int)


def evenly_lit(
    frames: Array, background: np.ndarray, steady: np.ndarray, dark: np.ndarray
) -> tuple[Array, Array]:
    """`Lens.lit`. A channel that is about as `dark` as that keeps its gain near 1."""
    flat = frames.reshape(len(frames), len(background), -1)
    usual = background.reshape(len(background), -1) @ steady
    gains = (abs(flat @ steady) + dark) / (abs(usual) + dark)
    return (flat / gains).reshape(frames.shape), gains


def descriptors(lit: Array, background: np.ndarray, noise: np.ndarray) -> tuple[Array, Array]:
    """(rows, numbers, pixels): each pixel's colour, and the amount and colour of foreground nearby.

    The filters are round, so a part looks the same however it is turned, and whatever is behind it.
    Also gives (rows, 1, pixels): whether each pixel is foreground.
    """
    rows, channels, height, width = lit.shape
    flat, behind = (x / noise for x in (lit, background))
    flat, behind = flat.reshape(rows, channels, -1), behind.reshape(channels, -1)
    changed = (np.ones((1, channels), np.float32) @ np.square(flat - behind) - 1).clip(0, 1)
    flat = flat - behind.mean(axis=1, keepdims=True)
    front = np.concatenate([flat * changed, 2 * changed], axis=1).reshape(rows, -1, height, width)
    nearby = [_gaussian(height, height, x) @ front @ _gaussian(width, width, x).T for x in _FILTERS]
    nearby = [x.reshape(rows, channels + 1, -1) for x in nearby]
    return np.concatenate([flat, *nearby], axis=1), changed


def blocks(frames: np.ndarray) -> Iterator[np.ndarray]:
    """In single precision, so few at a time that the work on them stays in the cache."""
    step = max(1, _BLOCK_PIXELS // (frames.shape[2] * frames.shape[3]))
    for start in range(0, len(frames), step):
        yield frames[start : start + step].astype(np.float32, order="C")


def blurred(frames: Array) -> Array:
    """(rows, cells): at most `COARSE` a side, in each channel."""
    height, width = frames.shape[2:]
    return (_coarse(height) @ frames @ _coarse(width).T).reshape(len(frames), -1)


def _coarse(side: int) -> np.ndarray:
    return _gaussian(min(side, COARSE), side, 1.0)


@cache
def _gaussian(cells: int, side: int, deviation: float) -> np.ndarray:
    """(cells, side): each cell's weights on a line of pixels. The `deviation` is in cells."""
    offsets = ((np.arange(side) + 0.5) * cells / side - np.arange(cells)[:, None] - 0.5) / deviation
    weights = np.exp(-np.square(offsets) / 2) * (np.abs(offsets) < 4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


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
