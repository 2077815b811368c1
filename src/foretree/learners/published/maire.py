"""Anticipative reinforcement learning as Maire published it."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from foretree.data.actions import ContinuousActions
from foretree.envs.experience import Env, Experience, opened
from foretree.learners.published.maire_learner import OPTIMIZERS, Episode, PublishedLearner
from foretree.planning.bellman import check_discount
from foretree.planning.lookahead import selection_probabilities
from foretree.policy.networks import MAX_HORIZON, NetworkCore
from foretree.policy.policy import Policy
from foretree.support.errors import InputError, keeping, require_whole
from foretree.support.progress import progress_bar

MAX_WARMUP = 50
DEFAULT_TIME_LIMIT = 1_000

#: The action to perform now and the one that the actor should learn, both in [-1, 1].
Choice = tuple[np.ndarray, np.ndarray]


def anticipative_rl(
    env: str | Env,
    *,
    episodes: int,
    horizon: int = 4,
    candidates: int = 10,
    optimizer: str = "sgd",
    learning_rate: float = 0.001,
    discount: float = 1.0,
    selection: str = "epsilon-greedy",
    epsilon: float = 0.1,
    temperature: float = 1.0,
    initial_policy: Policy | Callable[[Any], Any] | None = None,
    warmup: int | None = None,
    warmup_epsilon: float = 0.5,
    hidden: Sequence[int] = (32, 32),
    passes: int = 10,
    time_limit: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Policy:
    """Choose each action by looking ahead, and adapt the three networks after each episode.

    The actor learns the best-scoring actions, the critic the actual returns (even of an episode cut
    off by a time limit), and the model the actual transitions. No episode is used again.

    Args:
        env: A Gymnasium id or environment with Box actions.
        episodes: Every episode counts, those of the warm-up too.
        horizon: The steps that a scenario looks ahead.
        candidates: The actions to rank: the actor's, and uniformly random ones.
        optimizer: "sgd" or "adam", on errors that are summed over a batch.
        selection: "greedy", "epsilon-greedy", or "gibbs" with `temperature` in units of reward.
        initial_policy: A policy or function to start from. By default the actor's output weights
            are zero, so it answers the middle of the bounds.
        warmup: The first episodes, which follow the initial policy and start critic and model off.
            By default a quarter of all, at most 50.
        warmup_epsilon: The share of random actions in those, which show the model what actions do.
        hidden: The widths of each network's hidden layers.
        passes: How often the networks go over an episode when it ends.
        time_limit: Steps at which to cut off an episode. By default the environment's, or 1,000.
        progress: Whether to show a bar; by default, only in a terminal.

    Raises:
        DivergenceError: If weights blow up. Like Ctrl-C and any other error after the warm-up's
            episodes, it carries the last good policy, with its learning curve, as `policy`.
    """
    counts = {"episodes": episodes, "horizon": horizon, "candidates": candidates, "passes": passes}
    for name, count in counts.items():
        require_whole(name, count)
    warmup = min(max(1, episodes // 4), MAX_WARMUP) if warmup is None else warmup
    require_whole("warmup", warmup)
    if warmup > episodes:
        raise InputError(f"warmup is {warmup}, but episodes, which includes it, is {episodes}.")
    if horizon > MAX_HORIZON:
        raise InputError(f"horizon must be at most {MAX_HORIZON:,}, not {horizon:,}.")
    check_discount(discount)
    numbers = _finite(
        learning_rate=learning_rate,
        epsilon=epsilon,
        warmup_epsilon=warmup_epsilon,
        temperature=temperature,
    )
    if not 0 <= warmup_epsilon <= 1:
        raise InputError(f"warmup_epsilon must be from 0 to 1, not {warmup_epsilon!r}.")
    _check_networks(hidden, optimizer, learning_rate)
    selection_probabilities(np.zeros(1), selection, epsilon=epsilon, temperature=temperature)
    settings = {
        "method": "anticipative_rl",
        **{name: int(count) for name, count in counts.items()},
        "warmup": int(warmup),
        "hidden": list(map(int, hidden)),
        "optimizer": optimizer,
        "selection": selection,
        **numbers,
    }

    with opened(env) as made, progress_bar("Anticipative RL", episodes, progress) as advance:
        run = _Run(_limited(made, time_limit), settings, float(discount), seed)
        initial_action = run.initial_action(initial_policy)
        with keeping(run.policy):
            first = [run.episode(initial_action, advance) for _ in range(warmup)]
            learner = run.start_learning(first)
            learner.warm_up(first)
            for _ in range(episodes - warmup):
                learner.learn(run.episode(run.anticipate, advance))
    policy = run.policy()
    assert policy is not None
    return policy


class _Run:
    """The agent's side of the episodes: choosing actions, and recording the best ones."""

    def __init__(self, env: Env, settings: dict[str, Any], discount: float, seed: int) -> None:
        self.experience = Experience(env, seed)
        if not isinstance(space := self.experience.action_space, ContinuousActions):
            raise InputError(
                "anticipative_rl needs continuous (Box) actions. For discrete ones, use train."
            )
        self.space, self.settings, self.discount = space, settings, discount
        self.rng = np.random.default_rng([seed, 1])  # not the environment's stream
        self.learner: PublishedLearner | None = None
        self._fixed_candidates = self._random(settings["candidates"] - 1)

    def initial_action(self, policy: Any) -> Callable[[], Choice]:
        """Follows `policy`, or else the zero actor, apart from exploring for the model's sake."""
        act = getattr(policy, "act", policy)
        if policy is not None and not callable(act):
            raise InputError(
                f"initial_policy must be a Policy or a function of the observation, not {policy!r}."
            )

        def choose() -> Choice:
            own = np.zeros(len(self.space))
            if act is not None:
                own = self._encoded(act(self.experience.observation))
            exploring = self.rng.random() < self.settings["warmup_epsilon"]
            return self._random(1)[0] if exploring else own, own

        return choose

    def anticipate(self) -> Choice:
        assert self.learner is not None
        settings = self.settings
        candidates, scores = self.learner.rank(
            self.experience.schema.features(self.experience.stacked)[0],
            self._random(settings["candidates"] - 1),
            settings["horizon"],
        )
        chances = selection_probabilities(
            scores,
            settings["selection"],
            epsilon=settings["epsilon"],
            temperature=settings["temperature"],
        )
        return candidates[self.rng.multinomial(1, chances).argmax()], candidates[scores.argmax()]

    def episode(self, choose: Callable[[], Choice], advance: Callable[..., None]) -> Episode:
        start, best_actions, over = len(self.experience), [], False
        while not over:
            performed, best_action = choose()
            best_actions.append(best_action)
            over = self.experience.step(self.space.decode(performed)[0])
        advance(note=f"return {self.experience.curve[-1][1]:.4g}")
        return Episode(self.experience.transitions(start), np.array(best_actions))

    def start_learning(self, warmup: list[Episode]) -> PublishedLearner:
        names = "hidden", "optimizer", "learning_rate", "passes"
        chosen = {name: self.settings[name] for name in names}
        self.learner = PublishedLearner(warmup, self.rng, discount=self.discount, **chosen)
        return self.learner

    def policy(self) -> Policy | None:
        """The agent as it is now, if there is one yet."""
        if self.learner is None:
            return None
        horizon, experience = self.settings["horizon"], self.experience
        core = NetworkCore(
            self.learner.encoder, self.learner.agent, self._fixed_candidates, horizon, self.discount
        )
        curve = experience.learning_curve()
        made = Policy(core, experience.schema, self.space, self.discount, self.settings, (), curve)
        return made.trained_on(experience.transitions())

    def _random(self, count: int) -> np.ndarray:
        return self.rng.uniform(-1, 1, (count, len(self.space))).astype(np.float32)

    def _encoded(self, action: Any) -> np.ndarray:
        if np.size(action) == len(self.space):
            encoded = self.space.encode(action)[0]
            if np.isfinite(encoded).all():
                return np.asarray(encoded.clip(-1, 1))
        raise InputError(
            f"initial_policy must give {len(self.space)} finite number(s), but gave {action!r}."
        )


def _limited(env: Env, time_limit: int | None) -> Env:
    """Nothing is learned until an episode ends, so each must."""
    if time_limit is None:
        time_limit = (env.spec and env.spec.max_episode_steps) or DEFAULT_TIME_LIMIT
    require_whole("time_limit", time_limit)
    return gym.wrappers.TimeLimit(env, int(time_limit))


def _finite(**settings: Any) -> dict[str, float]:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{name} must be a finite number, not {value!r}.")
    return {name: float(value) for name, value in settings.items()}


def _check_networks(hidden: Sequence[int], optimizer: str, learning_rate: float) -> None:
    if not isinstance(hidden, list | tuple):
        raise InputError(f"hidden must list the layers' widths, such as (32, 32), not {hidden!r}.")
    for width in hidden:
        require_whole("Each width in hidden", width)
    if optimizer not in list(OPTIMIZERS):
        raise InputError(f"optimizer must be 'sgd' or 'adam', not {optimizer!r}.")
    if learning_rate <= 0:
        raise InputError(f"learning_rate must be above 0, not {learning_rate!r}.")
