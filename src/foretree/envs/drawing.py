"""Top views of a square field, as RGB arrays."""

import math
from collections.abc import Sequence

import numpy as np

from foretree.support.errors import InputError

Point = tuple[float, float]
SIZE = 384  #: pixels a side
#: For an environment's `metadata`. Gymnasium builds its other modes on this one.
RENDER_MODES = ["rgb_array"]


def checked_render_mode(render_mode: str | None) -> str | None:
    """`render_mode`, if it can be drawn."""
    if render_mode is not None and render_mode not in RENDER_MODES:
        raise InputError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
    return render_mode


class TopView:
    """A canvas that shows `reach` units each way from the origin, with y upward."""

    def __init__(self, reach: float) -> None:
        from PIL import Image, ImageDraw

        self._scale = SIZE / (2 * reach)
        self._image = Image.new("RGB", (SIZE, SIZE), "white")
        self._pen = ImageDraw.Draw(self._image)
        self._pen.rectangle((0, 0, SIZE - 1, SIZE - 1), outline="gray", width=2)

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        x, y = self._pixel(centre)
        size = radius * self._scale
        self._pen.ellipse((x - size, y - size, x + size, y + size), fill=colour)

    def ray(self, start: Point, angle: float, length: float, colour: str, width: int = 1) -> None:
        end = start[0] + length * math.cos(angle), start[1] + length * math.sin(angle)
        self.path([start, end], colour, width)

    def path(self, points: Sequence[Point], colour: str, width: int = 1) -> None:
        self._pen.line([self._pixel(point) for point in points], fill=colour, width=width)

    def robot(self, centre: Point, heading: float, radius: float) -> None:
        self.disc(centre, radius, "steelblue")
        self.ray(centre, heading, radius, "white", 2)

    def pixels(self) -> np.ndarray:
        return np.array(self._image)

    def _pixel(self, point: Point) -> Point:
        return SIZE / 2 + point[0] * self._scale, SIZE / 2 - point[1] * self._scale
