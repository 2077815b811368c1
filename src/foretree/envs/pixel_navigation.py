"""The navigation task of Ernst, Marée and Wehenkel (2006), section 3."""

import os
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from foretree.data.transitions import Transitions
from foretree.support.errors import InputError, require_whole

SIDE, WINDOW, STRIDE, DISCOUNT = 100, 30, 25, 0.5
#: Each reward region reaches this far from its corner. The paper gives it only in a figure.
CORNER = 20
#: Up, down, left and right, as changes of (horizontal, vertical) position.
MOVES = STRIDE * np.array([[0, 1], [0, -1], [-1, 0], [1, 0]])
#: All 101 x 101 positions; (x, y) is in row 101 x + y.
POSITIONS = np.indices((SIDE + 1, SIDE + 1)).reshape(2, -1).T
#: The grey levels of the paper's section 5, top row first.
PAPER_TILES = (
    (164, 55, 175, 6, 132, 27, 35, 255, 47, 11),
    (169, 155, 87, 5, 77, 39, 197, 179, 82, 111),
    (5, 92, 176, 10, 148, 37, 57, 119, 32, 193),
    (156, 110, 54, 38, 186, 103, 190, 212, 241, 108),
    (65, 103, 125, 239, 73, 235, 128, 199, 3, 247),
    (42, 129, 233, 3, 250, 101, 196, 119, 108, 192),
    (199, 91, 240, 254, 71, 2, 250, 250, 36, 227),
    (109, 150, 111, 224, 244, 152, 57, 205, 173, 174),
    (124, 242, 42, 62, 0, 234, 252, 127, 28, 114),
    (163, 7, 198, 92, 192, 163, 115, 208, 160, 168),
)


def move(positions: np.ndarray, actions: Any) -> np.ndarray:
    """Where each action leads; the border stops a move."""
    return np.asarray(np.clip(positions + MOVES[actions], 0, SIDE))


def reward(positions: np.ndarray) -> np.ndarray:
    """What is paid for being at each position: 2 at the lower left, 1 at the upper right."""
    low, high = (positions <= CORNER).all(axis=-1), (positions >= SIDE - CORNER).all(axis=-1)
    return np.asarray(2.0 * low + high)


def _q_values(probabilities: np.ndarray | None) -> np.ndarray:
    """Exact Q at every position, for action probabilities (positions, 4) or else optimal play."""
    arrivals = move(POSITIONS[:, None], np.arange(4)) @ [SIDE + 1, 1]
    rewards, q = reward(POSITIONS)[:, None], np.zeros(arrivals.shape)
    for _ in range(60):  # 0.5 ** 60 is below float64's resolution
        values = q.max(axis=1) if probabilities is None else (q * probabilities).sum(axis=1)
        q = rewards + DISCOUNT * values[arrivals]
    return q


@cache
def _optimal_q() -> np.ndarray:
    return _q_values(None)


class Observability(NamedTuple):
    """Whether the observation tells every position from every other."""

    observable: bool
    distinct: int  #: different observations
    positions: int


class PixelNavigation(gym.Env[np.ndarray, Any]):
    """Reach a rewarding corner of a square, seeing only the pixels around you.

    Observation: the 30 x 30 grey pixels around the agent, black outside the image; or, with
        `observation="position"`, its two coordinates from 0 to 100.
    Actions: 0 up, 1 down, 2 left, 3 right; each moves 25 pixels.
    Reward: for the position before the move. The paper's discount is 0.5.
    Episodes: start anywhere, or at `options={"position": (x, y)}`, and never terminate.

    Args:
        tile_size: Draw an image of random square tiles with this side, from `image_seed`. By
            default the image is the paper's; so it is for a size of 10 without a seed.
        image: Your own picture, as an array or a file. It is made grey and 100 x 100.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        observation: str = "pixels",
        tile_size: int = 10,
        image: Any = None,
        image_seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if observation not in ("pixels", "position"):
            raise InputError(f"observation must be 'pixels' or 'position', not {observation!r}.")
        self.image = _tiled(tile_size, image_seed) if image is None else _grey(image)
        self.sees_pixels, self.render_mode = observation == "pixels", render_mode
        padded = np.pad(self.image, WINDOW // 2)
        self._windows = np.lib.stride_tricks.sliding_window_view(padded, (WINDOW, WINDOW))
        high, shape = (255, (WINDOW, WINDOW)) if self.sees_pixels else (SIDE, (2,))
        self.observation_space = gym.spaces.Box(
            0, high, shape, np.uint8 if self.sees_pixels else np.float32
        )
        self.action_space = gym.spaces.Discrete(4)
        self.position = np.zeros(2, int)

    def observe(self, positions: np.ndarray) -> np.ndarray:
        """The observation at each of `positions` (..., 2)."""
        if not self.sees_pixels:
            return positions.astype(np.float32)
        return np.array(self._windows[SIDE - positions[..., 1], positions[..., 0]])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        start = np.array((options or {}).get("position", self.np_random.integers(SIDE + 1, size=2)))
        if start.shape != (2,) or not np.isin(start, range(SIDE + 1)).all():
            raise InputError(f"position must be two whole numbers from 0 to {SIDE}, not {start}.")
        self.position = start.astype(int)
        return self.observe(self.position), {"position": self.position.copy()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise InputError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        paid, self.position = float(reward(self.position)), move(self.position, action)
        return self.observe(self.position), paid, False, False, {"position": self.position.copy()}

    def render(self) -> Any:
        """The image, with the reward regions in green and the agent's window in red."""
        if self.render_mode is None:
            return None
        from PIL import Image, ImageDraw

        zoom = 4
        picture = Image.fromarray(self.image.repeat(zoom, 0).repeat(zoom, 1)).convert("RGB")
        pen = ImageDraw.Draw(picture, "RGBA")
        for x, y in ((0, SIDE - CORNER), (SIDE - CORNER, 0)):
            pen.rectangle([zoom * v for v in (x, y, x + CORNER, y + CORNER)], (0, 200, 0, 110))
        x, y = zoom * int(self.position[0]), zoom * int(SIDE - self.position[1])
        reach = zoom * WINDOW // 2
        pen.rectangle([x - reach, y - reach, x + reach, y + reach], outline="red", width=2)
        pen.circle((x, y), 5, "red")
        return np.array(picture)

    def observability(self) -> Observability:
        """The paper's check that no two positions look alike."""
        distinct = len({each.tobytes() for each in self.observe(POSITIONS)})
        return Observability(distinct == len(POSITIONS), distinct, len(POSITIONS))

    def sample(self, count: int, seed: int = 0) -> Transitions:
        """One-step episodes from random positions with random actions (section 3.2)."""
        require_whole("count", count)
        rng = np.random.default_rng(seed)
        starts, actions = rng.integers(SIDE + 1, size=(count, 2)), rng.integers(4, size=count)
        return Transitions(
            self.observe(starts),
            actions,
            reward(starts),
            self.observe(move(starts, actions)),
            np.zeros(count, bool),
            truncated=np.ones(count, bool),
            propensities=np.full(count, 0.25),
            action_space=self.action_space,
        )

    @staticmethod
    def optimal_actions() -> np.ndarray:
        """(101, 101, 4) booleans: whether each action is optimal at (x, y)."""
        q = _optimal_q()
        return np.asarray(q >= q.max(axis=1, keepdims=True) - 1e-12).reshape(SIDE + 1, SIDE + 1, 4)

    @staticmethod
    def optimal_score() -> float:
        """The best possible `score`."""
        return float(_optimal_q().max(axis=1).mean())

    def score(self, policy: Any) -> float:
        """The exact discounted return, averaged over all starting positions.

        `policy` is a `Policy`, or a function from a batch of observations to actions or to
        (rows, 4) probabilities.
        """
        chosen = np.asarray(getattr(policy, "act", policy)(self.observe(POSITIONS)))
        probabilities = chosen if chosen.ndim == 2 else np.eye(4)[chosen]
        return float((_q_values(probabilities) * probabilities).sum(axis=1).mean())


def _tiled(size: int, seed: int | None) -> np.ndarray:
    require_whole("tile_size", size)
    size = min(size, SIDE)
    tiles = np.random.default_rng(seed or 0).integers(256, size=(-(-SIDE // size),) * 2)
    if (size, seed) == (10, None):
        tiles = np.array(PAPER_TILES)
    return tiles.astype(np.uint8).repeat(size, 0).repeat(size, 1)[:SIDE, :SIDE]


def _grey(image: Any) -> np.ndarray:
    from PIL import Image

    if isinstance(image, str | os.PathLike):
        with Image.open(image) as file:
            image = np.array(file) >> 8 if file.mode == "I;16" else np.array(file.convert("L"))
    levels = np.asarray(image)
    if levels.dtype.kind in "fb" and levels.size and levels.max() <= 1:
        levels = levels * 255.0
    shaped = levels.size and (levels.ndim == 2 or levels.shape[2:] in ((3,), (4,)))
    if not shaped or not ((levels >= 0) & (levels <= 255)).all():
        raise InputError(
            "image must be grey or RGB, with levels from 0 to 255 (or floats from 0 to 1)."
        )
    return np.array(
        Image.fromarray(levels.round().astype(np.uint8)).convert("L").resize((SIDE, SIDE))
    )
