"""What the sample-efficiency benchmarks share: the tasks, the test, and the record of results."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np

# task: the mean test return to reach, and the steps between tests
TASKS = {
    "Pendulum-v1": (-200, 200),
    "InvertedPendulum-v5": (950, 250),
    "Reacher-v5": (-6, 500),
    "MountainCarContinuous-v0": (90, 1000),
    "CartPole-v1": (475, 500),
    "Acrobot-v1": (-100, 500),
    "MountainCar-v0": (-110, 1000),
}
RESULTS = Path("results/trials.jsonl")


def mean_return(task, act, episodes=10):
    """The mean return of `act` over test episodes with reset seeds 1000, 1001, ..."""
    envs = [gym.make(task) for _ in range(episodes)]
    running = {i: env.reset(seed=1000 + i)[0] for i, env in enumerate(envs)}
    total = 0.0
    while running:
        for i, action in zip(list(running), act(np.array(list(running.values()))), strict=True):
            running[i], reward, terminated, truncated, _ = envs[i].step(action)
            total += float(reward)
            if terminated or truncated:
                del running[i]
    return total / episodes


def record(**result):
    """Print one run's result, and append it to the results file."""
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("a") as file:
        print(json.dumps(result), file=file)
    print(result, flush=True)
