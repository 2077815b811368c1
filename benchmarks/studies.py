"""Small studies drawn at random: regret and harm of `fit` and its peers, and `evaluate`'s honesty.

python benchmarks/studies.py --count 100 --first 1000 [--agents fit linear forest] [--evaluate]

`linear` is linear Q-learning. `forest` is EconML's DRPolicyForest, which takes one-step studies
only; install `econml` in an environment of its own. Regret is the share of the best possible gain
over logged practice that a policy misses, so it is averaged over the studies that have an effect.
"""

import argparse
import time
import warnings
from dataclasses import dataclass

import numpy as np

SHAPES = ("constant", "sparse", "dense", "step", "band", "product", "wave")
MATTERING, TEST_PEOPLE = 4, 10_000


def curve(shape, rng):
    """A random function of the columns that matter, with a variance of about 1."""
    (i, j), cut = rng.permutation(MATTERING)[:2], rng.normal(0, 0.5)
    sign, slopes, width = rng.choice([-1, 1]), rng.normal(size=MATTERING), rng.uniform(0.5, 1.1)
    return {
        "none": lambda x: 0 * x[:, i],
        "constant": lambda x: sign + 0 * x[:, i],
        "sparse": lambda x: sign * (x[:, i] - cut),
        "dense": lambda x: x[:, :MATTERING] @ slopes / np.linalg.norm(slopes) - cut,
        "step": lambda x: sign * np.sign(x[:, i] - cut),
        "band": lambda x: sign * np.sign(width - abs(x[:, i] - cut)),
        "product": lambda x: sign * x[:, i] * x[:, j] - cut,
        "wave": lambda x: 1.4 * np.sin(2 * width * x[:, i] + 4 * cut),
    }[shape]


@dataclass
class Study:
    """Each stage pays a main effect, its arm's effect, a mediator of the last arm, and noise."""

    seed: int

    def __post_init__(self):
        rng = np.random.default_rng([self.seed, 0])
        self.people = int(np.exp(rng.uniform(np.log(200), np.log(3000))))
        self.stages, self.arms = rng.choice([1, 1, 2, 2, 3]), rng.choice([2, 2, 2, 3, 4])
        self.columns = MATTERING + rng.choice([0, 2, 6, 16])
        self.shape = "none" if self.seed % 5 == 0 else rng.choice(SHAPES)
        self.size = rng.uniform(0.25, 0.8) * (self.shape != "none")
        self.confounding = rng.choice([0, 0, 0.7, 1.5])
        self.insight = rng.uniform(-0.3, 1)  # how far practice follows the true effects
        self.mains = [curve(shape, rng) for shape in ("dense", rng.choice(SHAPES[1:]))]
        self.main_sizes = rng.uniform(0, 1.5), rng.uniform(0, 1)
        self.effects = [
            [curve("none", rng), *(curve(self.shape, rng) for _ in range(1, self.arms))]
            for _ in range(self.stages)
        ]
        self.delayed = self.size * rng.normal(0, 0.5, self.arms)
        self.habits = rng.normal(size=self.arms)

    def __str__(self):
        sizes = (
            f"{self.people} people, {self.stages} stages, {self.arms} arms, {self.columns} columns"
        )
        return f"{self.seed}: {sizes}, {self.shape} {self.size:.2f}, confounding {self.confounding}"

    def play(self, policy, people, rng):
        """For each stage: states, arms, rewards and regrets. Practice acts if `policy` is None."""
        x, mediator, rows = rng.normal(size=(people, self.columns)), np.zeros(people), []
        for stage, curves in enumerate(self.effects):
            states = np.column_stack([x, mediator, np.full(people, stage)])
            main = sum(size * f(x) for size, f in zip(self.main_sizes, self.mains, strict=True))
            now = self.size * np.column_stack([f(x) for f in curves])
            worth = now + self.delayed * (stage < self.stages - 1)
            leaning = self.mains[0](x)[:, None] * self.habits / 2
            leaning += self.insight * worth / (self.size or 1)
            drawn = (self.confounding * leaning + rng.gumbel(size=worth.shape)).argmax(axis=1)
            arms, each = drawn if policy is None else policy(states), np.arange(people)
            rewards = main + mediator + now[each, arms] + rng.normal(size=people)
            rows.append((states, arms, rewards, worth.max(axis=1) - worth[each, arms]))
            mediator = self.delayed[arms] + 0.5 * rng.normal(size=people)
            x = 0.7 * x + 0.714 * rng.normal(size=x.shape)
        return rows

    def log(self):
        return self.play(None, self.people, np.random.default_rng([self.seed, 1]))

    def truth(self, policy, people=TEST_PEOPLE):
        """The mean return and regret of fresh people. All policies meet the same ones."""
        rows = self.play(policy, people, np.random.default_rng([self.seed, 2]))
        return tuple(sum(row[part].mean() for row in rows) for part in (2, 3))


def transitions(log):
    import foretree as ft

    states, arms, rewards, _ = map(np.concatenate, zip(*log, strict=True))
    people, rows = len(log[0][0]), np.arange(len(arms))
    return ft.Transitions(
        *(states, arms, rewards, np.roll(states, -people, axis=0)),
        rows >= len(rows) - people,
        episodes=rows % people,
    )


def fit(study, log):
    import foretree as ft

    return ft.fit(transitions(log), discount=1, seed=study.seed, progress=False)


def linear(study, log):
    """From the last stage back, a least-squares line for each arm."""

    def values(states, lines):
        return np.column_stack([np.ones(len(states)), states[:, :-1]]) @ lines

    stages, later = [], 0
    for states, arms, rewards, _ in reversed(log):
        x, y = np.column_stack([np.ones(len(arms)), states[:, :-1]]), rewards + later
        fits = [np.linalg.lstsq(x[arms == arm], y[arms == arm])[0] for arm in range(study.arms)]
        stages.insert(0, np.column_stack(fits))
        later = values(states, stages[0]).max(axis=1)
    return lambda states: values(states, stages[int(states[0, -1])]).argmax(axis=1)


def forest(study, log):
    from econml.policy import DRPolicyForest

    states, arms, rewards, _ = log[0]
    learner = DRPolicyForest(random_state=study.seed, n_jobs=1).fit(rewards, arms, X=states[:, :-2])
    return lambda states: learner.predict(states[:, :-2])


AGENTS = {"fit": fit, "linear": linear, "forest": forest}


def judged(study, policy, log, gain):
    """Whether `evaluate` answered, claimed a gain, did so falsely, and held the value and gain."""
    import foretree as ft

    estimate = ft.evaluate(policy, transitions(log), seed=study.seed)
    if not estimate.reliable:
        return [False] * 5
    value, claimed = study.truth(policy.act, 5 * TEST_PEOPLE)[0], estimate.gain_low > 0
    held = estimate.low <= value <= estimate.high, estimate.gain_low <= gain <= estimate.gain_high
    return [True, claimed, claimed and gain <= 0, *held]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=["fit", "linear"])
    parser.add_argument("--evaluate", action="store_true", help="also check what evaluate says")
    parser.add_argument("--each", action="store_true", help="print a line for each study")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results, verdicts = {agent: [] for agent in options.agents}, []
    for study in map(Study, range(options.first, options.first + options.count)):
        log, best_gain, said = study.log(), study.truth(None)[1], []
        for agent, rows in results.items():
            if (agent == "forest" and study.stages > 1) or not (best_gain or agent == "fit"):
                continue
            start = time.process_time()
            policy = AGENTS[agent](study, log)
            seconds = time.process_time() - start
            regret = study.truth(getattr(policy, "act", policy))[1]
            if best_gain:
                rows.append((regret / best_gain, study.stages == 1, seconds))
                said.append(f"{agent} {regret / best_gain:.2f}")
            if agent == "fit" and options.evaluate:
                verdicts.append(judged(study, policy, log, best_gain - regret))
        if options.each:
            print(study, *said, sep="; ", flush=True)
    for agent, rows in results.items():
        regrets, one_step, seconds = np.array(rows).T
        print(
            f"{agent}: mean regret {regrets.mean():.3f} in {len(rows)} studies with an effect, and "
            f"{regrets[one_step > 0].mean():.3f} in the {one_step.sum():.0f} of one step; harm in "
            f"{(regrets > 1.1).sum()}; median {np.median(seconds):.2f} CPU s"
        )
    if verdicts:
        answered, claimed, false, values, gains = np.sum(verdicts, axis=0)
        print(
            f"evaluate: answered {answered} of {len(verdicts)}; {claimed} gains, {false} false; "
            f"intervals held {values} values and {gains} gains"
        )


if __name__ == "__main__":
    main()
