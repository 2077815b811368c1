"""How often `evaluate`'s intervals hold the true value.

python benchmarks/coverage_study.py --tasks chain ... [--logs 200] [--first-seed 0]

Each log is judged with a good, a bad, the logging and a learned policy. The learned one is `fit` on
that same log. Logs with odd seeds carry their propensities. FORETREE_DATA names the public data.
"""

import argparse
import json
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from coverage_tasks import TASKS, make_log, surely, true_value

import foretree as ft

POLICIES = ("good", "bad", "logging", "learned")


@cache
def truth(name, policy, horizon):
    task = TASKS[name]()
    return true_value(task, task.policies[policy], horizon)


def judge(name, kind, seed):
    task = TASKS[name]()
    data, start = make_log(task, seed, known=seed % 2), time.process_time()
    policy = task.policies.get(kind) or ft.fit(data, discount=task.discount, seed=seed)
    estimate = ft.evaluate(policy, data, discount=task.discount, batched=True, seed=seed)
    result = {"task": name, "policy": kind, "seed": seed, "seconds": time.process_time() - start}
    result |= estimate.to_json()
    if estimate.reliable and kind == "learned":
        count = task.actions if isinstance(task.actions, int) else None
        act = (lambda x: surely(policy.act(x), count)) if count else policy.act
        result["truth"] = true_value(task, act, estimate.horizon, task.trials // 10)
    elif estimate.reliable:
        result["truth"] = truth(name, kind, estimate.horizon)
    if estimate.reliable:
        result["true_gain"] = result["truth"] - truth(name, "logging", estimate.horizon)
    return result


def summary(title, results):
    """The width is the mean half-width over 1.96 times the estimates' root mean square error."""
    told = [each for each in results if each["reliable"]]
    line = f"{title:28} {len(results):4} answers, {len(told) / len(results):4.0%} reliable"
    if not told:
        return line
    c = {
        key: np.array([each[key] for each in told]) for key in told[0] if np.isscalar(told[0][key])
    }
    held = np.mean((c["low"] <= c["truth"]) & (c["truth"] <= c["high"]))
    gains = np.mean((c["gain_low"] <= c["true_gain"]) & (c["true_gain"] <= c["gain_high"]))
    errors, half = c["value"] - c["truth"], (c["high"] - c["low"]).mean() / 2
    methods = dict(zip(*np.unique(c["method"], return_counts=True), strict=True))
    return (
        f"{line}; hold {held:.1%} ± {np.sqrt(held * (1 - held) / len(told)):.1%}, "
        f"gain {gains:.1%}; "
        f"width {half / (1.96 * np.sqrt(np.square(errors).mean())):.2f} (± {half:.3g}, bias "
        f"{errors.mean():+.2g}); gain claimed {np.mean(c['gain_low'] > 0):.1%}; "
        f"{np.median(c['seconds']):.2f} s; {', '.join(f'{k} {n}' for k, n in methods.items())}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    Path("results").mkdir(exist_ok=True)
    seeds = range(options.first_seed, options.first_seed + options.logs)
    for name in options.tasks:
        results = []
        for kind in options.policies:
            results += (these := [judge(name, kind, seed) for seed in seeds])
            print(summary(f"{name}, {kind}", these), flush=True)
            with open("results/coverage.jsonl", "a") as file:
                file.writelines(json.dumps(each) + "\n" for each in these)
        for title, parities in (("estimated", {0}), ("known", {1}), ("all", {0, 1})):
            if these := [each for each in results if each["seed"] % 2 in parities]:
                print(summary(f"{name}, {title}", these), flush=True)


if __name__ == "__main__":
    main()
