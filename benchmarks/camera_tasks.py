"""Tasks that are seen through a camera. A scene's texture and colours are drawn from its seed."""

import os

import gymnasium as gym
import numpy as np
from scipy.ndimage import gaussian_filter

SIDE = 64
#: The steps for which an action is held, as in the published results from frames.
REPEATS = {"cartpole-swingup": 8, "reacher-easy": 4}


class Scene:
    """Rods and discs on a texture, in light that varies by 20% and with noise of 5 grey levels."""

    def __init__(self, seed, grey=False):
        self.rng = rng = np.random.default_rng([seed, 7])
        layers = (gaussian_filter(rng.normal(size=(SIDE, SIDE, 3)), (s, s, 0)) for s in (1, 4))
        self.texture = 110 + 22 * sum(layer / layer.std() for layer in layers)
        corners = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [1, 1, 1]])
        self.colours = 30 + 170 * rng.permutation(corners) + rng.uniform(-20, 20, corners.shape)
        self.points = np.stack(np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2), axis=-1)
        self.grey = grey

    def frame(self, *shapes):
        """Each shape is two ends and a radius. The frame reaches from -1 to 1."""
        image = self.texture
        for (start, end, radius), colour in zip(shapes, self.colours, strict=False):
            along, offsets = np.subtract(end, start), self.points - start
            nearest = (offsets @ along / (along @ along + 1e-12)).clip(0, 1)[..., None] * along
            distances = np.linalg.norm(offsets - nearest, axis=-1, keepdims=True)
            image = image + ((radius - distances) * SIDE / 2 + 0.5).clip(0, 1) * (colour - image)
        image = image @ [0.3, 0.59, 0.11] if self.grey else image
        image = image * self.rng.uniform(0.8, 1.2) + self.rng.normal(0, 5, image.shape)
        return image.round().clip(0, 255).astype(np.uint8)


def pendulum(seed, grey=False):
    scene = Scene(seed, grey)

    def frame(state):
        return scene.frame(((0, 0), (0.8 * state[1], -0.8 * state[0]), 0.08))

    return _seen(gym.make("Pendulum-v1"), frame, (SIDE, SIDE) + (3,) * (not grey))


class Fetch(gym.Env):
    """Push a puck to a small goal that is drawn anew for each episode, while a decoy circles."""

    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (7,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 7) * [0.8, 0.8, 0, 0, 0.8, 0.8, np.pi]
        return self.state.copy(), {}

    def step(self, action):
        place, speed, goal, phase = np.split(self.state, [2, 4, 6])
        speed[:] = 0.8 * speed + 0.03 * np.asarray(action)
        place[:], phase[:] = (place + speed).clip(-0.9, 0.9), phase + 0.15
        return self.state.copy(), -np.linalg.norm(place - goal), False, False, {}


def fetch(seed):
    scene, env = Scene(seed), gym.wrappers.TimeLimit(Fetch(), 40)

    def frame(state):
        decoy = 0.6 * np.cos(state[6]), 0.6 * np.sin(state[6])
        discs = (state[:2], 0.12), (state[4:6], 0.05), (decoy, 0.1)
        return scene.frame(*((centre, centre, radius) for centre, radius in discs))

    return _seen(env, frame, (SIDE, SIDE, 3))


def cartpole(seed):
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    env = gym.make("CartPole-v1", render_mode="rgb_array")
    return _seen(env, lambda _: env.render(), (400, 600, 3))


def control_suite(task):
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    from environments import ControlSuite

    env = ControlSuite(task, REPEATS[task])
    return _seen(env, lambda _: env.physics.render(84, 84, camera_id=0), (84, 84, 3))


def breakout(seed):
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv("breakout", use_minimal_action_set=True), 2_000)


def _seen(env, frame, shape):
    return gym.wrappers.TransformObservation(env, frame, gym.spaces.Box(0, 255, shape, np.uint8))


TASKS = {
    "pendulum": pendulum,
    "grey-pendulum": lambda seed: pendulum(seed, grey=True),
    "fetch": fetch,
    "cartpole": cartpole,
    "cartpole-swingup": lambda _: control_suite("cartpole-swingup"),
    "reacher-easy": lambda _: control_suite("reacher-easy"),
    "breakout": breakout,
    "navigation": lambda _: gym.make("foretree/PixelNavigation-v0"),
}
