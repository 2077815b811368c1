"""The return of `foretree.train`, with its defaults, after a fixed number of steps.

python benchmarks/fixed_budget.py [TASK ...] [--seeds 0 1 2] [--tests 5]

Any task of the Control Suite may be named, as "domain-task". Its 12,500 decisions are 25,000 steps
of the simulator. The policy is tested so many times on the way, which shows whether the one
returned is the run's best. The tests' time is left out of the CPU seconds.
"""

import argparse
import time

from environments import make
from trials import mean_return, record

import foretree as ft

SUITE = "cheetah-run", "walker-walk", "finger-spin", "cup-catch", "reacher-hard", "hopper-stand"
SUITE_DECISIONS = 12_500
STEPS = {
    "HalfCheetah-v5": 10_000,
    "Hopper-v5": 20_000,
    "LunarLander-v3": 20_000,
    "LunarLanderContinuous-v3": 10_000,
}


def run(task, seed, tests):
    steps, scores, seconds = STEPS.get(task, SUITE_DECISIONS), {}, []

    def test(done, policy):
        if done * tests >= (len(scores) + 1) * steps:
            start = time.process_time()
            scores[done] = round(mean_return(task, policy), 1)
            seconds.append(time.process_time() - start)

    start = time.process_time()
    ft.train(make(task), steps=steps, seed=seed, progress=False, callback=test)
    cpu = round(time.process_time() - start - sum(seconds))
    record(agent="foretree", task=task, seed=seed, returns=scores, cpu_seconds=cpu)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*SUITE, *STEPS])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--tests", type=int, default=5)
    options = parser.parse_args()
    for seed in options.seeds:
        for task in options.tasks:
            run(task, seed, options.tests)


if __name__ == "__main__":
    main()
