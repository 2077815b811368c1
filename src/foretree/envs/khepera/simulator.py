"""A Khepera between four walls, with a pole in the middle. Lengths are in millimetres.

It works on plain floats: a step has too few numbers to repay NumPy's cost per call.
"""

import math
from collections.abc import Sequence

import numpy as np

from foretree.envs.drawing import TopView
from foretree.envs.khepera.robot import CONTACT, PIXELS, SENSORS, STEP_SECONDS, Robot
from foretree.envs.steering import bearing_of_origin

# The robot, as in the KiKS simulator that the paper used.
RADIUS = 29.0
WHEEL_BASE = 53.0
SPEED_UNIT = 8.2  #: per second
SENSOR_ANGLES = tuple(map(math.radians, (90, 45, 10, -10, -45, -90, 180, 180)))
SENSOR_RANGE = 50.0
FIELD_OF_VIEW = math.radians(36)

# Assumed.
WALL = 400.0  #: from the middle
POLE_RADIUS = 15.0
WALL_GREY, POLE_GREY, GREY_NOISE = 245, 70, 10
WHEEL_NOISE = 0.05

_NOTHING_NEAR = (0.0,) * SENSORS


class SimulatedRobot(Robot):
    """`x` and `y` are measured from the pole; `heading` is anticlockwise from x, in radians."""

    def __init__(self, rng: np.random.Generator, x: float, y: float, heading: float) -> None:
        self.rng, self.x, self.y, self.heading = rng, x, y, heading

    @property
    def distance(self) -> float:
        """From the robot's centre to the pole's."""
        return math.hypot(self.x, self.y)

    @property
    def bearing(self) -> float:
        """Of the pole, in radians; left is positive."""
        return bearing_of_origin(self.x, self.y, self.heading)

    def scatter(self) -> None:
        """Put the robot anywhere, facing any way."""
        x, y, turns = self.rng.uniform(-1, 1, 3).tolist()
        self.heading = math.pi * turns
        self._move_to(x * (WALL - RADIUS), y * (WALL - RADIUS))

    def drive(self, left: float, right: float) -> None:
        left *= SPEED_UNIT * STEP_SECONDS * (1 + WHEEL_NOISE * self.rng.standard_normal())
        right *= SPEED_UNIT * STEP_SECONDS * (1 + WHEEL_NOISE * self.rng.standard_normal())
        forward, turn = (left + right) / 2, (right - left) / WHEEL_BASE
        midway = self.heading + turn / 2
        self.heading += turn
        self._move_to(self.x + forward * math.cos(midway), self.y + forward * math.sin(midway))

    def proximity(self) -> Sequence[float]:
        reach = RADIUS + SENSOR_RANGE
        if max(abs(self.x), abs(self.y)) < WALL - reach and self.distance > POLE_RADIUS + reach:
            return _NOTHING_NEAR
        gaps = [self._free_length(self.heading + angle) - RADIUS for angle in SENSOR_ANGLES]
        return [CONTACT * (1 - gap / SENSOR_RANGE) if gap < SENSOR_RANGE else 0.0 for gap in gaps]

    def picture(self) -> np.ndarray:
        # A pixel shows the pole if the ray through its middle meets it.
        per_radian = PIXELS / FIELD_OF_VIEW
        middle = PIXELS / 2 - self.bearing * per_radian
        half = math.asin(POLE_RADIUS / self.distance) * per_radian
        grey = (self.rng.random(PIXELS) * (2 * GREY_NOISE + 1)).astype(np.uint8)
        grey += WALL_GREY - GREY_NOISE
        grey[max(0, round(middle - half)) : max(0, round(middle + half))] -= WALL_GREY - POLE_GREY
        return grey

    def close(self) -> None:
        """A simulation holds nothing."""

    def top_view(self) -> np.ndarray:
        """The field, the robot and the edges of its view, as an RGB image."""
        view, centre = TopView(WALL), (self.x, self.y)
        for side in (-0.5, 0.5):
            view.ray(centre, self.heading + side * FIELD_OF_VIEW, 3 * WALL, "lightgray")
        view.disc((0, 0), POLE_RADIUS, "black")
        view.robot(centre, self.heading, RADIUS)
        return view.pixels()

    def _move_to(self, x: float, y: float) -> None:
        """The robot slides along whatever it meets."""
        limit = WALL - RADIUS
        if abs(x) > limit or abs(y) > limit:
            x, y = min(limit, max(-limit, x)), min(limit, max(-limit, y))
        elif math.hypot(x, y) < (touching := RADIUS + POLE_RADIUS):
            away = math.atan2(y, x)
            x, y = touching * math.cos(away), touching * math.sin(away)
        self.x, self.y = x, y

    def _free_length(self, angle: float) -> float:
        """How far a ray from the robot's centre goes before it meets the pole or a wall."""
        dx, dy = math.cos(angle), math.sin(angle)
        along, aside = -self.x * dx - self.y * dy, self.x * dy - self.y * dx
        if along > 0 and -POLE_RADIUS < aside < POLE_RADIUS:
            return along - math.sqrt(POLE_RADIUS**2 - aside**2)
        to_side = ((WALL if dx > 0 else -WALL) - self.x) / dx if dx else math.inf
        to_end = ((WALL if dy > 0 else -WALL) - self.y) / dy if dy else math.inf
        return to_side if to_side < to_end else to_end
