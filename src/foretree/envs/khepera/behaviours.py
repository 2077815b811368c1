"""The fixed parts of the controller: two reflexes, and recognising the target picture.

They use only the robot's own senses, so they are the same in simulation and on a real robot.
"""

from collections.abc import Sequence
from operator import mul
from typing import Any

import numpy as np

from foretree.envs.khepera.robot import PIXELS
from foretree.support.errors import InputError

Wheels = tuple[float, float]

# The avoidance network of the KiKS simulator. Its gain and the other constants are assumed.
LEFT_WEIGHTS = (4, 4, 6, -18, -15, -5, 5, 3)
RIGHT_WEIGHTS = (-5, -15, -18, 6, 4, 4, 3, 5)
AVOID_GAIN = 0.35
AVOID_ABOVE = 300
SPIN_BELOW = 800  #: pixel variance
SPIN: Wheels = (-10.0, 10.0)  #: to the left
MAX_SHIFT = 14  #: pixels by which a matching picture may be off centre
MAX_MISMATCH = 1 / 8  #: as a share of the pole's width in the target picture


def avoid(proximity: Sequence[float]) -> Wheels | None:
    """Wheel speeds that steer clear, or None if nothing is close."""
    if max(proximity) <= AVOID_ABOVE:
        return None
    left, right = (
        AVOID_GAIN * (20 + sum(map(mul, weights, proximity)) / 400)
        for weights in (LEFT_WEIGHTS, RIGHT_WEIGHTS)
    )
    return left, right


def shows_pole(picture: np.ndarray) -> bool:
    """Whether the pixels' variance is high enough for the actor to take over from the spin."""
    grey = picture.astype(float)
    return bool(grey.dot(grey) / PIXELS - (grey.sum() / PIXELS) ** 2 >= SPIN_BELOW)


class Target:
    """A picture of the pole at close range.

    Another picture matches if its dark pixels are nearly the same after a limited shift. Without
    the shift, a close pole slightly to one side would differ as much as a distant one.
    """

    def __init__(self, picture: Any) -> None:
        grey = np.asarray(picture)
        numbers = grey.shape == (PIXELS,) and grey.dtype.kind in "iuf"
        if not numbers or not ((grey >= 0) & (grey <= 255)).all():
            raise InputError(f"target must be {PIXELS} grey levels from 0 to 255.")
        self.picture = grey.astype(np.uint8)
        if not shows_pole(self.picture):
            raise InputError(
                "The target picture shows no pole. Put the robot close to the pole, facing it, "
                "and check that the pole is much darker than the walls."
            )
        self._dark_below = (int(grey.min()) + int(grey.max())) // 2
        self._pole = np.pad((self.picture < self._dark_below).astype(float), MAX_SHIFT)
        self._width = int(self._pole.sum())

    def matches(self, picture: np.ndarray) -> bool:
        dark = picture < self._dark_below
        width, allowed = np.count_nonzero(dark), MAX_MISMATCH * self._width
        if abs(width - self._width) > allowed:
            return False
        overlap = np.correlate(self._pole, dark, "valid").max()
        return bool(width + self._width - 2 * overlap <= allowed)
