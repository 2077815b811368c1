"""Steering a vehicle of constant speed onto a target (Maire, end of section 4)."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from foretree.envs.drawing import RENDER_MODES, Point, TopView, checked_render_mode
from foretree.envs.steering import (
    MAX_STEPS,
    STEP_REWARD,
    SUCCESS_REWARD,
    bearing_of_origin,
    clipped_action,
)
from foretree.support.errors import InputError

# The paper gives no numbers, so all of these are assumed.
SPEEDS = {"fast": 0.05, "slow": 0.01}
START_DISTANCES = (0.5, 1.0)
START_BEARING = math.pi / 4
TARGET_RADIUS = 0.1
MAX_TURN = 0.2  #: radians a step


class Thruster(gym.Env[np.ndarray, np.ndarray]):
    """A vehicle turns, then moves `speed` forward. The slower it is, the less one action matters.

    Observation: the target's distance, and its bearing in radians (left is positive).
    Action: one number, from -1 (full right) to 1 (full left).
    Reward: 1 for the step that touches the target and ends the episode; -0.01 for any other.
    Info: `success`.

    Args:
        speed: The distance of one step, or "fast" (0.05) or "slow" (0.01).
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 20}  # noqa: RUF012

    def __init__(self, speed: float | str = "fast", render_mode: str | None = None) -> None:
        if isinstance(speed, str) and speed in SPEEDS:
            speed = SPEEDS[speed]
        if not isinstance(speed, int | float | np.floating) or not 0 < speed < math.inf:
            raise InputError(f"speed must be 'fast', 'slow' or a number above 0, not {speed!r}.")
        self.speed = float(speed)
        self.render_mode = checked_render_mode(render_mode)
        self._range = START_DISTANCES[1] + MAX_STEPS * self.speed
        self.observation_space = gym.spaces.Box(
            np.array([0, -math.pi], np.float32), np.array([self._range, math.pi], np.float32)
        )
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self._trail: list[Point] = [(-START_DISTANCES[1], 0.0)]
        self._heading = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._trail = [(-self.np_random.uniform(*START_DISTANCES), 0.0)]
        self._heading = self.np_random.uniform(-START_BEARING, START_BEARING)
        return self._observe(), {"success": False}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._heading += MAX_TURN * clipped_action(action, 1)[0]
        (x, y), dx, dy = self._trail[-1], math.cos(self._heading), math.sin(self._heading)
        self._trail.append((x + self.speed * dx, y + self.speed * dy))
        # The nearest point of the whole move counts, or a fast vehicle could jump the target.
        nearest = min(self.speed, max(0.0, -x * dx - y * dy))
        success = math.hypot(x + nearest * dx, y + nearest * dy) <= TARGET_RADIUS
        reward = SUCCESS_REWARD if success else STEP_REWARD
        return self._observe(), reward, success, False, {"success": success}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        view = TopView(1.2 * max(START_DISTANCES[1], float(np.abs(self._trail).max())))
        view.disc((0, 0), TARGET_RADIUS, "darkorange")
        view.path(self._trail, "gray")
        view.robot(self._trail[-1], self._heading, TARGET_RADIUS / 2)
        return view.pixels()

    def _observe(self) -> np.ndarray:
        x, y = self._trail[-1]
        distance = min(math.hypot(x, y), self._range)
        return np.array([distance, bearing_of_origin(x, y, self._heading)], np.float32)
