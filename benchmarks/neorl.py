"""`fit` on logs of the NeoRL-2 benchmark, scored in its simulators. It needs the package neorl2."""

import argparse
import os
import time
import warnings
from pathlib import Path

import gymnasium as gym
import neorl2
import numpy as np

import foretree as ft

LOGS = "DMSD-train", "Simglucose-train", "SafetyHalfCheetah-train", "RandomFrictionHopper-val"


def scores(env, policy, episodes):
    for seed in range(episodes):
        np.random.seed(seed)  # noqa: NPY002 - the simulators draw from it
        controller, observation, total = policy.controller(), env.reset(seed=seed)[0], 0.0
        while True:
            observation, reward, *ends, _ = env.step(controller.act(observation))
            total += float(np.sum(reward))
            if any(ends):
                break
        yield env.unwrapped.get_normalized_score(total)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=LOGS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=30)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in given.logs:
        env = neorl2.make(name.split("-")[0])
        path = Path(os.environ["FORETREE_DATA"], "neorl2", f"{name}.npz")
        space = gym.spaces.Box(env.action_space.low, env.action_space.high)
        data, start = ft.read_log(path, terminated="done", action_space=space), time.process_time()
        policy = ft.fit(data, discount=0.99, seed=given.seed, progress=False)
        seconds, got = time.process_time() - start, [*scores(env, policy, given.episodes)]
        print(
            f"{name}: {np.mean(got):.1f} ± {np.std(got) / len(got) ** 0.5:.1f};",
            f"{policy.settings.get('method')}, in {seconds:.0f} CPU s.",
            *policy.notes,
            flush=True,
        )
