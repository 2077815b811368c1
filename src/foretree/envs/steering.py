"""What Maire's two tasks share: steering to a goal at the origin, for the same rewards."""

import math
from typing import Any

import numpy as np

from foretree.support.errors import InputError

MAX_STEPS = 150
SUCCESS_REWARD = 1.0
STEP_REWARD = -0.01


def bearing_of_origin(x: float, y: float, heading: float) -> float:
    """The angle from the heading to the origin, from -pi to pi radians; left is positive."""
    return math.remainder(math.atan2(-y, -x) - heading, math.tau)


def clipped_action(action: Any, size: int) -> list[float]:
    """The action's numbers, each kept within [-1, 1]."""
    try:
        numbers = np.asarray(action, float).ravel().tolist()
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != size or not all(map(math.isfinite, numbers)):
        raise InputError(f"action must be {size} finite number(s) from -1 to 1, not {action!r}.")
    return [min(1.0, max(-1.0, number)) for number in numbers]
