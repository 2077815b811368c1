"""What a study costs: the time and memory of `fit`, and the width of `evaluate`'s interval.

python benchmarks/study_costs.py people rows forest actions width

`forest` is EconML's DRPolicyForest on the log of `rows`. Memory is the process's peak so far.
"""

import argparse
import resource
import time
import warnings

import numpy as np
import studies

import foretree as ft


def randomised(seed, people, stages):
    """A two-arm trial with ten columns, and an effect that is a line in one of them."""
    study = studies.Study(5 * seed + 1)
    study.people, study.arms, study.columns, study.confounding = people, 2, 10, 0
    rng = np.random.default_rng(seed)
    study.effects = [[studies.curve(x, rng) for x in ("none", "sparse")] for _ in range(stages)]
    study.stages, study.delayed, study.habits = stages, study.delayed[:2], study.habits[:2]
    return study


def timed(learn):
    start = time.process_time()
    policy = learn()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return policy, f"{time.process_time() - start:.1f} CPU s, {peak:.2f} GB"


def cost(agent, people, stages):
    small, study = randomised(0, 200, stages), randomised(0, people, stages)
    agent(small, small.log())  # loads the libraries and compiled code
    log = study.log()
    policy, spent = timed(lambda: agent(study, log))
    regret = study.truth(getattr(policy, "act", policy))[1] / study.truth(None)[1]
    return f"{spent}; regret {regret:.3f}"


def many_actions(rows=100_000, count=1000):
    """Prices tried at random, of which the best rises with the first of ten columns."""
    rng = np.random.default_rng(0)
    x, prices = rng.uniform(-1, 1, (rows, 10)), rng.integers(count, size=rows)

    def loss(x, prices):
        return np.square(4 * prices / count - 2 - x[:, 0])

    rewards = x[:, 1] - loss(x, prices) + rng.normal(size=rows)
    data = ft.Transitions(x, prices, rewards, x, np.ones(rows), action_space=range(count))
    policy, spent = timed(lambda: ft.fit(data, discount=1, progress=False))
    fresh = rng.uniform(-1, 1, (2000, 10))
    return f"{spent}; regret {loss(fresh, policy.act(fresh)).mean() / loss(x, prices).mean():.3f}"


def plain_width(log, rule):
    """Augmented inverse probability weighting, with a least-squares line for each arm and stage."""
    value = fitted = 0
    for states, arms, rewards, _ in reversed(log):
        terms, wanted = np.c_[states[:, :-1], np.ones(len(arms))], rule(states)
        target = rewards + fitted
        lines = np.array([np.linalg.lstsq(terms[arms == a], target[arms == a])[0] for a in (0, 1)])
        fitted = (terms * lines[wanted]).sum(axis=1)
        value = fitted + 2 * (arms == wanted) * (rewards + value - fitted)
    return 2 * 1.96 * value.std() / np.sqrt(len(value))


def width(seeds=range(1000, 1010)):
    """A fixed rule's interval over the plain one, by people and stages."""

    def rule(states):
        return 1 * (states[:, 0] > 0)

    def ratio(log):
        estimate = ft.evaluate(rule, studies.transitions(log), discount=1, batched=True)
        return (estimate.high - estimate.low) / plain_width(log, rule)

    return "; ".join(
        f"{size}: {np.mean([ratio(randomised(seed, *size).log()) for seed in seeds]):.2f}"
        for size in ((300, 1), (300, 2), (1000, 1), (1000, 2))
    )


WORK = {
    "people": lambda: cost(studies.fit, 1000, 2),
    "rows": lambda: cost(studies.fit, 64_000, 1),
    "forest": lambda: cost(studies.forest, 64_000, 1),
    "actions": many_actions,
    "width": width,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="+", choices=WORK)
    warnings.simplefilter("ignore")
    for name in parser.parse_args().work:
        print(f"{name}: {WORK[name]()}", flush=True)
