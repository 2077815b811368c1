"""The task: episodes, rewards, and the subsumption of the actor by the reflexes."""

import warnings
from typing import Any

import gymnasium as gym
import numpy as np

from foretree.envs.drawing import RENDER_MODES, SIZE, checked_render_mode
from foretree.envs.khepera.behaviours import SPIN, Target, Wheels, avoid, shows_pole
from foretree.envs.khepera.link import SerialRobot
from foretree.envs.khepera.robot import PIXELS, STEP_SECONDS, Robot
from foretree.envs.khepera.simulator import SimulatedRobot
from foretree.envs.steering import MAX_STEPS, STEP_REWARD, SUCCESS_REWARD, clipped_action
from foretree.support.atomic import PathLike
from foretree.support.errors import CheckpointError, ForetreeError

WANDER_SECONDS = 20

# Assumed.
CRUISE, STEER = 8.0, 4.0  #: a wheel's speed is CRUISE + STEER * its action
TARGET_DISTANCE = 80.0  #: mm between centres when the simulator takes the target picture
START_DISTANCE = 200.0  #: mm; a simulated wander goes on until the robot is this far from the pole
ATTEMPTS = 10  #: wanders after which a robot that cannot find the pole gives up


class Khepera(gym.Env[np.ndarray, np.ndarray]):
    """Drive to a pole until the camera sees what it saw in a picture taken at close range.

    Three layers control the wheels: avoiding obstacles comes first, then spinning until the pole
    is in view, then the action. The reflexes run inside `reset` and `step`, which return only when
    the next action will be obeyed or the episode is over.

    Observation: the camera's 64 grey levels, from left to right.
    Action: the left and right wheel, each from -1 (slowest) to 1 (fastest); zeros go straight.
    Reward: 1 for the 0.1 s step that ends in success; -0.01 for any other, the reflexes' too.
    Ending: success terminates an episode; 150 steps, the reflexes' included, truncate it.
    Info: `success`, and `steps` used so far.

    Args:
        port: The serial port of a real robot. By default the robot is simulated.
        baudrate: The rate that the real robot is set to.
        timeout: Seconds to wait for each of its replies.
        target: The 64 grey levels to drive to. By default a picture is taken now, so put a real
            robot close to the pole first, facing it.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": round(1 / STEP_SECONDS)}  # noqa: RUF012

    def __init__(
        self,
        render_mode: str | None = None,
        *,
        port: PathLike | None = None,
        baudrate: int = 9600,
        timeout: float = 1.0,
        target: Any = None,
    ) -> None:
        self.render_mode = checked_render_mode(render_mode)
        self.observation_space = gym.spaces.Box(0, 255, (PIXELS,), np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.robot: Robot = (
            SimulatedRobot(np.random.default_rng(0), -TARGET_DISTANCE, 0, 0)
            if port is None
            else SerialRobot(port, baudrate, timeout)
        )
        try:
            self._picture = self.robot.picture()
            self.target = Target(self._picture if target is None else target)
        except BaseException:
            self.robot.close()  # or the next attempt would find the port taken
            raise
        self._steps, self._success, self._running = 0, False, False
        self._photographed = target is None

    def goal_to_keep(self) -> list[int]:
        """The target picture, for a checkpoint."""
        return list(map(int, self.target.picture))

    def resume_goal(self, kept: list[int] | None) -> None:
        """Drive to a checkpoint's target again, rather than to the picture just taken."""
        if kept is None:
            if self._photographed and isinstance(self.robot, SerialRobot):
                warnings.warn(
                    "The checkpoint does not hold its target picture, so the new one changes the "
                    "goal. Give the run's own as target.",
                    stacklevel=1,
                )
        elif self._photographed:
            self.target = Target(kept)
        elif kept != self.goal_to_keep():
            raise CheckpointError("The checkpoint is of a run with another target picture.")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, self._success, self._running = 0, False, False
        if isinstance(self.robot, SimulatedRobot) and self.robot.rng is not self.np_random:
            # A new seed must erase the past. Otherwise the robot goes on from where it stopped.
            self.robot.rng = self.np_random
            self.robot.scatter()
        for _ in range(ATTEMPTS):
            self._wander()
            self._steps = 0
            self._run_reflexes()
            if self._running:
                self._steps = 0  # the clock starts at the first action, so every start is winnable
                return self._picture.copy(), self._info()
        raise ForetreeError(
            f"No episode could start after {ATTEMPTS} wanders. Check that the robot moves freely, "
            "and that the pole is much darker than the walls."
        )

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        wheels = _wheels(*clipped_action(action, 2))
        if self._success or self._steps >= MAX_STEPS:
            warnings.warn("The episode is over, so the robot stays put. Call reset.", stacklevel=2)
            return self._picture.copy(), 0.0, self._success, not self._success, self._info()
        if not self._running:
            raise gym.error.ResetNeeded("No episode is running. Call reset first.")
        before, self._running = self._steps, False
        self._drive(wheels)
        self._run_reflexes()
        reward = STEP_REWARD * (self._steps - before - self._success)
        reward += SUCCESS_REWARD * self._success
        truncated = not (self._running or self._success)
        return self._picture.copy(), reward, self._success, truncated, self._info()

    def render(self) -> Any:
        """The camera's picture above the target picture, under a top view if there is one."""
        if self.render_mode is None:
            return None
        pictures = np.stack([self._picture, self.target.picture])
        strips = np.kron(pictures[..., None], np.ones((16, SIZE // PIXELS, 3), np.uint8))
        if isinstance(self.robot, SimulatedRobot):
            return np.vstack([self.robot.top_view(), strips])
        return strips

    def close(self) -> None:
        self._running = False
        self.robot.close()

    def _wander(self) -> None:
        """Drive along a new random curve each second, avoiding obstacles."""
        robot, second, steps = self.robot, round(1 / STEP_SECONDS), 0
        while steps < WANDER_SECONDS * second or (
            isinstance(robot, SimulatedRobot) and robot.distance < START_DISTANCE
        ):
            if avoid(robot.proximity()):
                # In a corner the avoidance network comes to rest, so turn away on the spot.
                turning = int(self.np_random.integers(second // 2, 3 * second // 2))
                for _ in range(turning):
                    robot.drive(*SPIN)
                steps += turning
            curve = _wheels(*self.np_random.uniform(-1, 1, 2).tolist())
            for _ in range(second):
                robot.drive(*(avoid(robot.proximity()) or curve))
            steps += second

    def _run_reflexes(self) -> None:
        """Go on until the actor's turn, which sets `_running`, or the end of the episode."""
        while True:
            self._picture = self.robot.picture()
            in_view = shows_pole(self._picture)
            self._success = in_view and self.target.matches(self._picture)
            if self._success or self._steps >= MAX_STEPS:
                return
            reflex = avoid(self.robot.proximity()) or (None if in_view else SPIN)
            if reflex is None:
                self._running = True
                return
            self._drive(reflex)

    def _drive(self, wheels: Wheels) -> None:
        self.robot.drive(*wheels)
        self._steps += 1

    def _info(self) -> dict[str, Any]:
        return {"success": self._success, "steps": self._steps}


def _wheels(left: float, right: float) -> Wheels:
    return CRUISE + STEER * left, CRUISE + STEER * right
