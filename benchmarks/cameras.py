"""Learning from frames, with the defaults.

python benchmarks/cameras.py train TASK --steps 2000 [--seeds 0 1 2] [--episodes 20]
python benchmarks/cameras.py fit --frames 2000
python benchmarks/cameras.py decide

Each run is a new process, so its CPU time includes importing JAX and compiling. The time that an
environment takes to draw its frames is given apart. Returns are of fresh episodes, undiscounted.
"""

import argparse
import json
import logging
import multiprocessing
import resource
import sys
import time

import gymnasium as gym
import numpy as np
from camera_tasks import TASKS, pendulum

import foretree as ft


class Timed(gym.Wrapper):
    """Keeps the time of its steps apart, and tells how a long run is going."""

    seconds, steps, earned = 0.0, 0, 0.0

    def step(self, action):
        start = time.process_time()
        outcome = self.env.step(action)
        self.seconds += time.process_time() - start
        self.steps, self.earned = self.steps + 1, self.earned + outcome[1]
        if self.steps % 1000 == 0:
            print(f"{self.steps:,} steps: {self.earned / 1000:.3g} a step", file=sys.stderr)
            self.earned = 0.0
        return outcome


def train(task, seed, steps, episodes):
    logging.basicConfig(format="%(message)s")
    logging.getLogger("foretree").setLevel(logging.INFO)
    env, start = Timed(TASKS[task](seed)), time.process_time()
    policy = ft.train(env, steps=steps, seed=seed, progress=False)
    seconds, drawing = time.process_time() - start, env.seconds
    estimate = ft.evaluate(policy, env, episodes=episodes, discount=1, seed=seed, progress=False)
    return {
        "return": estimate.value,
        "cpu_seconds": seconds - drawing,
        "environment_seconds": drawing,
        "training_returns": [
            x.mean().round() for x in np.array_split(policy.learning_curve[:, 1], 8)
        ],
        "notes": policy.notes,
    }


def resized(env, height, width):
    """The environment with its frames stretched."""
    rows, columns = (np.arange(side) * 64 // side for side in (height, width))
    space = gym.spaces.Box(0, 255, (height, width, 3), np.uint8)
    return gym.wrappers.TransformObservation(env, lambda x: x[rows][:, columns], space)


def fit(frames, seed, discrete):
    """On random steps of Pendulum at 84 x 84 x 3. Memory is the whole process's peak."""
    env = resized(pendulum(seed), 84, 84)
    if discrete:
        env = gym.wrappers.TransformAction(env, lambda a: [2.0 * (a - 1)], gym.spaces.Discrete(3))
    data = ft.collect(env, steps=frames, seed=seed, progress=False)
    start = time.process_time()
    policy = ft.fit(data, discount=0.99, seed=seed, progress=False)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "return": ft.evaluate(policy, env, episodes=20, discount=1, progress=False).value,
        "cpu_seconds": seconds,
        "peak_megabytes": peak / 1e3,
        "peak_over_frames": 1024 * peak / (frames * 84 * 84 * 3),
        "notes": policy.notes,
    }


def decide(seed):
    """The median time of a controller's decision, on a scene of three objects."""
    env = resized(TASKS["fetch"](seed), 480, 640)
    controller, times = ft.train(env, steps=300, seed=seed, progress=False).controller(), []
    frame = env.reset(seed=seed)[0]
    for _ in range(200):
        frame, start = np.ascontiguousarray(frame), time.process_time()
        action = controller.act(frame)
        times.append(time.process_time() - start)
        frame = env.step(action)[0]
    return {"milliseconds": 1e3 * np.median(times)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["train", "fit", "decide"])
    parser.add_argument("task", nargs="?", choices=TASKS, default="pendulum")
    parser.add_argument("--steps", type=int, default=2000, help="decisions, not simulator steps")
    parser.add_argument("--frames", type=int, default=2000)
    parser.add_argument("--discrete", action="store_true")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    given = parser.parse_args()
    for seed in given.seeds:
        work, arguments = {
            "train": (train, (given.task, seed, given.steps, given.episodes)),
            "fit": (fit, (given.frames, seed, given.discrete)),
            "decide": (decide, (seed,)),
        }[given.work]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(json.dumps({"run": arguments, **pool.apply(work, arguments)}), flush=True)


if __name__ == "__main__":
    main()
