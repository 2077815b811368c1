"""`evaluate` beside d3rlpy's fitted Q evaluation, on the same policies and logs.

python benchmarks/evaluation_peer.py [--tasks chain ...] [--logs 6]

Run it in d3rlpy's environment, on one core. Each is scored against the value that it aims at: ours
over the stated horizon, d3rlpy's with no horizon.
"""

import argparse
import logging
import time
import warnings
from types import SimpleNamespace

import d3rlpy
import numpy as np
import structlog
import torch
from coverage_tasks import TASKS, make_log, true_value
from discrete import fit_quietly

import foretree as ft


def their_value(task, policy, data, seed):
    """Its defaults, for 10,000 updates."""
    discrete = isinstance(task.actions, int)

    def act(observations):
        answers = policy(observations.numpy().astype(float))
        return torch.as_tensor(answers.argmax(1) if discrete else answers.astype(np.float32))

    d3rlpy.seed(seed)
    algorithm = SimpleNamespace(impl=SimpleNamespace(predict_best_action=act))
    kind = d3rlpy.ope.DiscreteFQE if discrete else d3rlpy.ope.FQE
    fqe = kind(algorithm, d3rlpy.ope.FQEConfig(gamma=task.discount))
    fit_quietly(fqe, data)
    starts = data.observations[np.unique(data.episodes, return_index=True)[1]].astype(np.float32)
    return fqe.predict_value(starts, act(torch.as_tensor(starts)).numpy()).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = ["chain", "icu-sepsis", "cartpole", "pendulum"]
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=default)
    parser.add_argument("--logs", type=int, default=6)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    for name in options.tasks:
        task, rows = TASKS[name](), []
        for seed in range(options.logs):
            data, policy = make_log(task, seed, False), task.policies[("good", "bad")[seed % 2]]
            if not rows:  # load the compiled code, as d3rlpy's imports are loaded by now
                ft.evaluate(policy, data[:2000], discount=task.discount, batched=True)
            start = time.process_time()
            ours = ft.evaluate(policy, data, discount=task.discount, batched=True, seed=seed)
            middle = time.process_time()
            theirs = their_value(task, policy, data, seed)
            end = time.process_time()
            truths = [true_value(task, policy, steps) for steps in (ours.horizon, 400)]
            rows.append([ours.value - truths[0], theirs - truths[1], middle - start, end - middle])
            print(name, seed, np.round([*truths, *rows[-1]], 4), flush=True)
        means = np.abs(rows).mean(axis=0)
        print("{}: error {:.3g} against {:.3g}; {:.2f} s against {:.1f}".format(name, *means))


if __name__ == "__main__":
    main()
