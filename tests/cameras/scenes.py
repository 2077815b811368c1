"""Small scenes whose true state is known."""

import gymnasium as gym
import numpy as np

SHAPE = 30, 40, 3
TABLE = np.random.default_rng(0).uniform(60, 140, SHAPE)
COLOURS = (200, 30, 30), (20, 40, 200), (40, 200, 40)


def drawn(places, rng, zoom=1):
    """A disc at each (across, down), on clutter, in light that varies by 20% and with noise."""
    image, cells = TABLE, np.moveaxis(np.indices(SHAPE[:2])[::-1], 0, -1)
    for place, colour, radius in zip(places, COLOURS, (3, 1.6, 2.5), strict=False):
        cover = (radius + 0.5 - np.linalg.norm(cells - place, axis=-1)).clip(0, 1)
        image = image + cover[..., None] * (colour - image)
    image = image * rng.uniform(0.8, 1.2) + rng.normal(0, 3, SHAPE)
    return image.clip(0, 255).astype(np.uint8).repeat(zoom, axis=1).repeat(zoom, axis=0)


class Slide(gym.Env):
    """A puck with momentum should stay over a small mark. A decoy wanders below them."""

    def __init__(self, discrete=True, zoom=1, beside=False):
        self.zoom, self.beside = zoom, beside
        frame = gym.spaces.Box(0, 255, (SHAPE[0] * zoom, SHAPE[1] * zoom, 3), np.uint8)
        named = gym.spaces.Dict(view=frame, heat=gym.spaces.Box(-1, 1, ()))
        self.observation_space = named if beside else frame
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.puck, self.mark, self.decoy = self.np_random.uniform(8, 32, 3)
        self.speed, self.steps, self.states = 0.0, 0, getattr(self, "states", [])
        return self.seen(), {}

    def step(self, action):
        self.states.append((self.puck, self.mark, self.speed))
        push = action[0] if np.ndim(action) else 2 * action - 1
        moved = np.clip(self.puck + 0.7 * self.speed + push, 4, 36)
        self.puck, self.speed, self.steps = moved, moved - self.puck, self.steps + 1
        self.decoy = np.clip(self.decoy + self.np_random.normal(), 4, 36)
        return self.seen(), -abs(self.puck - self.mark), False, self.steps == 12, {}

    def seen(self):
        places = (self.puck, 6), (self.mark, 15), (self.decoy, 24)
        frame = drawn(places, self.np_random, self.zoom)
        heat = np.array(self.np_random.uniform(-1, 1), np.float32)
        return {"view": frame, "heat": heat} if self.beside else frame


def mean_return(env, decide, episodes=10):
    """`decide` makes, for each episode, a function from an observation to an action."""
    total = 0.0
    for seed in range(1000, 1000 + episodes):
        observation, over, act = env.reset(seed=seed)[0], False, decide()
        while not over:
            observation, reward, _, over, _ = env.step(act(observation))
            total += reward
    return total / episodes


def score(env, policy):
    """0 for standing still, and 1 for a regulator that knows the true state."""

    def regulated(_):
        push = np.clip((env.mark - env.puck) / 2 - 0.7 * env.speed, -1, 1)
        return int(push > 0) if isinstance(env.action_space, gym.spaces.Discrete) else [push]

    still, best = (mean_return(env, lambda act=act: act) for act in (lambda _: [0], regulated))
    return (mean_return(env, lambda: policy.controller().act) - still) / (best - still)
