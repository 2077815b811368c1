"""What the sample-efficiency benchmarks share: the tasks, the test, and the record of results."""

import json
from pathlib import Path

import numpy as np
from environments import make

# task: the mean test return to reach, and the steps between tests
TASKS = {
    "Pendulum-v1": (-200, 200),
    "Pendulum-v1-hidden-speed": (-200, 200),
    "InvertedPendulum-v5": (950, 250),
    "Reacher-v5": (-6, 500),
    "MountainCarContinuous-v0": (90, 1000),
    "CartPole-v1": (475, 500),
    "Acrobot-v1": (-100, 500),
    "MountainCar-v0": (-110, 1000),
}
RESULTS = Path("results/trials.jsonl")


def mean_return(task, act, episodes=10):
    """The mean return over test episodes with reset seeds 1000, 1001, ...

    `act` is a function of a batch of observations, or a foretree policy.
    """
    envs = [make(task) for _ in range(episodes)]
    controllers = [act.controller() for _ in envs] if getattr(act, "has_memory", False) else []
    act = getattr(act, "act", act)
    running = {i: env.reset(seed=1000 + i)[0] for i, env in enumerate(envs)}
    total = 0.0
    while running:
        if controllers:
            actions = [controllers[i].act(row) for i, row in running.items()]
        else:
            actions = act(np.array(list(running.values())))
        for i, action in zip(list(running), actions, strict=True):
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
