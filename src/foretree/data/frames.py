"""A camera's frames: which arrays count as such, their sizes, and how a log holds each once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

#: Frames are shrunk by a whole factor, until they have no more pixels than a square of this side.
WORKING_SIDE = 112
#: Frames of up to so many numbers may be learned from as they are, pixel by pixel.
RAW_NUMBERS = 2500
MAX_CHANNELS, MAX_PIXELS = 16, 1920 * 1080
#: The shortest side of a frame of bytes or booleans, and of one of other numbers.
_LEAST_SIDE, _LEAST_FLOAT_SIDE = 10, 24
_BLOCK = 2**22  # numbers at a time


class Layout(NamedTuple):
    """The shape of a frame: (height, width), with any channels last or first."""

    shape: tuple[int, ...]

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < self.shape[2]

    @property
    def _sides(self) -> tuple[int, ...]:
        return self.shape[1:] if self.channels_first else self.shape[:2]

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // max(self.pixels, 1)

    @property
    def pixels(self) -> int:
        return math.prod(self._sides)

    def is_frame(self, in_bytes: bool) -> bool:
        least = _LEAST_SIDE if in_bytes else _LEAST_FLOAT_SIDE
        is_flat = len(self.shape) in (2, 3) and self.channels <= MAX_CHANNELS
        return is_flat and min(self._sides) >= least

    def _factor(self, square: int) -> int:
        return min(math.ceil(math.sqrt(self.pixels) / square), min(self._sides) // _LEAST_SIDE or 1)

    def small(self, square: int = WORKING_SIDE) -> Self:
        """The layout of `shrunk` frames."""
        sides = tuple(side // self._factor(square) for side in self._sides)
        return type(self)(self.shape[:1] + sides if self.channels_first else sides + self.shape[2:])

    def shrunk(self, frames: Any, square: int = WORKING_SIDE) -> Any:
        """The means of square blocks, of the frames' own type. The ONNX export traces this."""
        frames, small = frames.reshape(len(frames), *self.shape), self.small(square)
        if (factor := self._factor(square)) == 1:
            return frames
        sums = frames
        for axis, side in enumerate(small._sides, 1 + self.channels_first):
            before = (slice(None),) * axis
            cut = sums[(*before, slice(side * factor))]
            cut = cut.reshape(*sums.shape[:axis], side, factor, *sums.shape[axis + 1 :])
            sums = cut[(*before, slice(None), 0)].astype(np.float32)
            for i in range(1, factor):
                sums = sums + cut[(*before, slice(None), i)]
        means = sums / factor**2
        return (means if frames.dtype.kind == "f" else np.floor(means + 0.5)).astype(frames.dtype)

    @property
    def planes(self) -> tuple[int, ...]:
        """The shape of one of `planar` frames."""
        return self.channels, *self.small()._sides

    def planar(self, frames: Any) -> Any:
        """`shrunk` frames as (rows, channels, height, width)."""
        frames = self.shrunk(frames)
        if len(self.shape) == 2:
            return frames[:, None]
        return frames if self.channels_first else frames.transpose(0, 3, 1, 2)


#: One field of some observations: an array (observations, numbers), or a list of such rows.
Part = np.ndarray | Sequence[np.ndarray]


@dataclass(frozen=True, eq=False)
class Footage:
    """A log's observations, field by field. One that follows a row and starts the next is one."""

    parts: tuple[Part, ...]  #: each in a type of its own, so that frames stay bytes
    now: np.ndarray  #: (rows,) places in the parts
    later: np.ndarray

    @classmethod
    def of(
        cls,
        current: Sequence[np.ndarray],
        following: Sequence[np.ndarray],
        in_bytes: Sequence[bool],
    ) -> Self:
        """A copy of each field's values (rows, numbers) before and after each row.

        Those that came `in_bytes` become bytes again, if stacking has widened them.
        """
        count = len(current[0])
        apart = np.arange(count) == count - 1
        for now, later in zip(current, following, strict=True):
            for rows in _slices(count - 1, now.shape[1]):
                apart[rows] |= differ(later[:-1][rows], now[1:][rows])
        parts = []
        for now, later, flag in zip(current, following, in_bytes, strict=True):
            pieces = (x[rows] for x in (now, later) for rows in _slices(count, now.shape[1]))
            kind = np.uint8 if flag and all(map(_are_bytes, pieces)) else np.result_type(now, later)
            part = np.empty((count + apart.sum(), now.shape[1]), kind)
            part[:count] = now
            for rows in _slices(apart.sum(), now.shape[1]):
                part[count:][rows] = later[np.flatnonzero(apart)[rows]]
            part.flags.writeable = False
            parts.append(part)
        places = np.arange(count)
        return cls(tuple(parts), places, np.where(apart, count + np.cumsum(apart) - 1, places + 1))

    def __len__(self) -> int:
        return len(self.now)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(self.parts, self.now[rows], self.later[rows])

    def __add__(self, other: Self) -> Self:
        """These rows and then the others, with no frame copied."""
        parts = tuple([*a, *b] for a, b in zip(self.parts, other.parts, strict=True))
        shift = len(self.parts[0])
        now, later = (
            np.append(a, b + shift) for a, b in [(self.now, other.now), (self.later, other.later)]
        )
        return type(self)(parts, now, later)

    @property
    def breaks(self) -> np.ndarray:
        """(rows - 1,): whether the next row starts somewhere else than a row arrived."""
        return np.asarray(self.later[:-1] != self.now[1:])

    def take(self, places: np.ndarray) -> list[np.ndarray]:
        """Each field's values (places, numbers)."""
        is_range = len(places) and (np.diff(places) == 1).all()
        return [
            (part[places[0] : places[-1] + 1] if is_range else part[places])
            if isinstance(part, np.ndarray)
            else np.array([part[place] for place in places])
            for part in self.parts
        ]

    def sample(self) -> list[np.ndarray]:
        """`take`, of a few of the rows' own observations, evenly spaced."""
        width = sum(part[0].size for part in self.parts)
        return self.take(self.now[:: 1 + 4 * len(self) * width // _BLOCK])

    def blocks(self, places: np.ndarray) -> Iterator[list[np.ndarray]]:
        """`take`, a few observations at a time."""
        width = sum(part[0].size for part in self.parts)
        return (self.take(places[rows]) for rows in _slices(len(places), width))


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of rows, whether they are not the same. Blanks equal blanks."""
    unequal = first != second
    if first.dtype.kind == "f":
        unequal &= (first == first) | (second == second)
    return np.asarray(unequal.any(axis=tuple(range(1, first.ndim))))


def _are_bytes(values: np.ndarray) -> bool:
    return values.dtype in (np.uint8, bool) or bool((values == values.clip(0, 255).round()).all())


def _slices(count: int, width: int) -> list[slice]:
    step = max(1, _BLOCK // width)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
