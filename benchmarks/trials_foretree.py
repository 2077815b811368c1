"""Steps that `foretree.train`, with its defaults, needs to reach each task's threshold.

python benchmarks/trials_foretree.py TASK --limit STEPS [--seeds 0 1 2 3 4]

Each seed runs in a new process, so its CPU time includes importing JAX and compiling. The tests
are those of the peers, at the same steps, and their time is left out.
"""

import argparse
import multiprocessing
import time

from environments import make
from trials import TASKS, mean_return, record

import foretree as ft


class Tester:
    """Stops the run at the first test that reaches the threshold."""

    def __init__(self, task):
        self.task, self.reached, self.best, self.seconds = task, None, -1e9, 0.0
        self.tested = 0

    def __call__(self, steps, policy):
        threshold, every = TASKS[self.task]
        if steps // every > self.tested:
            # A round that ends between two tests counts at the later one.
            self.tested, start = -(-steps // every), time.process_time()
            score = mean_return(self.task, policy)
            self.seconds += time.process_time() - start
            self.best = max(self.best, score)
            self.reached = self.tested * every if score >= threshold else None
        return self.reached is not None


def run(task, seed, limit):
    start, tester = time.process_time(), Tester(task)
    ft.train(make(task), steps=limit, seed=seed, progress=False, callback=tester)
    record(
        agent="foretree",
        task=task,
        seed=seed,
        steps=tester.reached,
        limit=limit,
        best=tester.best,
        cpu_seconds=time.process_time() - start - tester.seconds,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--limit", type=int, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    for seed in options.seeds:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(run, (options.task, seed, options.limit))


if __name__ == "__main__":
    main()
