"""Running and scoring the published algorithm, and fixed policies that show how hard a task is."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from foretree.envs.experience import Env, Experience
from foretree.support.errors import DivergenceError
from foretree.support.workers import task_results

#: Each task's environment and its options.
TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "Khepera": ("foretree/Khepera-v0", {}),
    "Thruster, fast": ("foretree/Thruster-v0", {"speed": "fast"}),
    "Thruster, slow": ("foretree/Thruster-v0", {"speed": "slow"}),
}
OPTIMIZERS = {"sgd": "SGD", "adam": "Adam"}
BLOCK = 10  #: episodes over which the paper averages each point of a curve
#: The action that turns left as hard as possible, by its size: the thruster's, and the Khepera's.
_FULL_LEFT = {1: np.array([1.0]), 2: np.array([-1.0, 1.0])}
GENTLE = 0.3


class Condition(NamedTuple):
    """The settings of one run. All others are the defaults of `anticipative_rl`."""

    task: str
    optimizer: str
    horizon: int
    seed: int
    warmup: int
    episodes: int  #: the warm-up's included


class Outcome(NamedTuple):
    """A trial's outcome. Episodes that a blow-up prevented count as failures."""

    trial: Condition
    successes: list[bool]  #: of each episode after the warm-up
    warmup_rate: float
    blew_up: bool


class Successes(gym.Wrapper[Any, Any, Any, Any]):
    """Notes whether each finished episode was a success."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.outcomes: list[bool] = []

    def step(self, action: Any) -> Any:
        *_, terminated, truncated, info = result = self.env.step(action)
        if terminated or truncated:
            self.outcomes.append(bool(info["success"]))
        return result


def run(trial: Condition) -> Outcome:
    """Learn once."""
    from foretree.learners.published.maire import anticipative_rl

    settings = trial._asdict()
    name, options = TASKS[settings.pop("task")]
    env, blew_up = Successes(gym.make(name, **options)), False
    with env:
        try:
            anticipative_rl(env, progress=False, **settings)
        except DivergenceError:
            blew_up = True
    outcomes = env.outcomes + [False] * (trial.episodes - len(env.outcomes))
    return Outcome(
        trial, outcomes[trial.warmup :], float(np.mean(outcomes[: trial.warmup])), blew_up
    )


def run_all(trials: Sequence[Condition], processes: int) -> Iterator[Outcome]:
    """Each trial's run, in order. Neither the processes nor a cluster change them."""
    return task_results(_run_task, None, trials, processes=processes)


def _run_task(_: None, trial: Condition) -> Outcome:
    return run(trial)


def baselines(task: str, episodes: int) -> dict[str, float]:
    """Each fixed policy's percentage of successes."""
    name, options = TASKS[task]
    with gym.make(name, **options) as env:
        left = _FULL_LEFT[gym.spaces.flatdim(env.action_space)]
        rng = np.random.default_rng(1)
        policies: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "Straight": lambda _: 0 * left,
            "Random": lambda _: rng.uniform(-1, 1, len(left)),
            "Blind left turn": lambda _: GENTLE * left,
            "Scripted": lambda observation: _needed_turn(observation) * left,
        }
        rates = {}
        for label, policy in policies.items():
            experience = Experience(counted := Successes(env), seed=0)
            while len(counted.outcomes) < episodes:
                experience.step(policy(experience.observation))
            rates[label] = 100 * float(np.mean(counted.outcomes))
    return rates


def _needed_turn(observation: np.ndarray) -> float:
    """In proportion to how far left the goal is, whether it is in a picture or a bearing."""
    if observation.dtype == np.uint8:
        return float(31.5 - np.flatnonzero(observation < 150).mean()) / 16
    return 5 * float(observation[1])


def by_horizon(runs: Sequence[Outcome], task: str, optimizer: str) -> dict[int, list[Outcome]]:
    """The runs of one task and optimizer: for each horizon, those of all seeds."""
    groups: dict[int, list[Outcome]] = {}
    for each in runs:
        if (each.trial.task, each.trial.optimizer) == (task, optimizer):
            groups.setdefault(each.trial.horizon, []).append(each)
    return groups


def success_rates(runs: Sequence[Outcome]) -> np.ndarray:
    """Each run's percentage of successes after the warm-up."""
    return np.asarray(100 * np.mean([each.successes for each in runs], axis=1))


def success_curve(runs: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    """The middle episode of each block, and the block's percentage of successes over all runs."""
    rates = 100 * np.mean([each.successes for each in runs], axis=0)
    blocks = np.split(np.arange(len(rates)), range(BLOCK, len(rates), BLOCK))
    return np.array([b.mean() + 1 for b in blocks]), np.array([rates[b].mean() for b in blocks])


def regression_line(runs: Sequence[Outcome]) -> tuple[float, float]:
    """The slope (points an episode) and intercept of the least-squares line through the curve."""
    episodes, rates = success_curve(runs)
    if len(rates) == 1:
        return 0.0, float(rates[0])
    slope, intercept = np.polyfit(episodes, rates, 1)
    return float(slope), float(intercept)
