"""What the task needs from a Khepera, simulated or real."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

PIXELS = 64
SENSORS = 8
CONTACT = 1023  #: an infrared sensor's largest reading
STEP_SECONDS = 0.1


class Robot(ABC):
    """Two wheels, eight infrared sensors and a linear camera."""

    @abstractmethod
    def drive(self, left: float, right: float) -> None:
        """Turn the wheels at these speeds, in the robot's units, for one step."""

    @abstractmethod
    def proximity(self) -> Sequence[float]:
        """The infrared readings, clockwise from the left: 0 for nothing, 1023 at contact."""

    @abstractmethod
    def picture(self) -> np.ndarray:
        """The camera's 64 grey levels (uint8), from left to right."""

    @abstractmethod
    def close(self) -> None:
        """Leave the robot at rest, and release what it holds."""
