"""`train` on Maire's two tasks, and `fit` on a Pendulum log.

python benchmarks/continuous.py {khepera,thruster,log} [--seeds 0 1 2 3 4]

`log` reads reagent/pendulum.csv in the folder that FORETREE_DATA names. Only the first seed's CPU
time includes compilation.
"""

import argparse
import os
import time
from pathlib import Path

import gymnasium as gym
from trials import mean_return

import foretree as ft

TEST_EPISODES = 200
MOST_STEPS = 150  # in an episode of either task


def success_rate(env, policy):
    """The share of test episodes, with reset seeds 1000, 1001, ..., that reach the goal."""
    successes = 0
    for seed in range(1000, 1000 + TEST_EPISODES):
        observation, info = env.reset(seed=seed)
        over = False
        while not over:
            observation, _, terminated, truncated, info = env.step(policy.act(observation))
            over = terminated or truncated
        successes += info["success"]
    return successes / TEST_EPISODES


def steer(task, episodes, seed, discount, **options):
    """Test the last policy that was learned within `episodes` training episodes."""
    within = []

    def keep(steps, policy):
        over = len(policy.learning_curve) >= episodes
        if not over:
            within.append((steps, policy))
        return over

    env = gym.make(task, **options)
    ft.train(env, steps=episodes * MOST_STEPS, discount=discount, seed=seed, callback=keep)
    steps, policy = within[-1]
    print(
        f"{task} {options or ''} seed {seed}: {success_rate(env, policy):.1%} of {TEST_EPISODES} "
        f"test episodes, after {len(policy.learning_curve)} episodes ({steps} steps); "
        f"horizon {policy.settings['horizon']}",
        flush=True,
    )


def khepera(seed, discount):
    steer("foretree/Khepera-v0", 100, seed, discount)


def thruster(seed, discount):
    for speed in ("fast", "slow"):
        steer("foretree/Thruster-v0", 50, seed, discount, speed=speed)


def log(seed, discount):
    data = ft.read_log(Path(os.environ["FORETREE_DATA"]) / "reagent/pendulum.csv")
    start = time.process_time()
    policy = ft.fit(data, discount=discount, seed=seed)
    seconds = time.process_time() - start
    score = mean_return("Pendulum-v1", policy.act)
    print(f"Pendulum log, seed {seed}: mean return {score:.1f} in {seconds:.1f} CPU s", flush=True)


def main():
    benchmarks = {run.__name__: run for run in (khepera, thruster, log)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--discount", type=float, default=0.99)
    options = parser.parse_args()
    for seed in options.seeds:
        benchmarks[options.benchmark](seed, options.discount)


if __name__ == "__main__":
    main()
