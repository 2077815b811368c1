"""`train` for discrete actions: collect, refit on everything so far, and repeat."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.transitions import Transitions
from foretree.envs.experience import Env, Experience
from foretree.errors import keeping
from foretree.fqi.choices import Choices
from foretree.fqi.offline import policies
from foretree.policy.policy import Policy
from foretree.progress import progress_bar
from foretree.trees.grow import Limits, Table, distinct_rows

_LEAST_BATCH, _GROWTH = 250, 0.25
#: The share of steps that start a run of one random action, and the longest such run.
_RANDOM_RUNS, _LONGEST_RUN = 0.05, 30
_EXPLORING = Choices(horizon=0, caution=0, trees=12)


def train_discrete(
    env: Env,
    *,
    steps: int,
    discount: float,
    seed: int,
    progress: bool | None,
    callback: Callable[[int, Policy], bool | None] | None,
    **choices: Any,
) -> Policy:
    """See `foretree.train`. `choices` are the fields of `Choices`."""
    chosen = Choices(**choices)
    experience, rng = Experience(env, seed), np.random.default_rng([seed, 1])
    explorer = Explorer(experience, rng)
    policy = behaviour = None

    def refit(data: Transitions, discount: float, choices: Choices, daring: bool = False) -> Policy:
        rounds = policies(data, discount, choices, rng, own_log=True, daring=daring)
        return deque(rounds, maxlen=1)[0]

    with keeping(lambda: policy), progress_bar("Training", steps, progress) as advance:
        while len(experience) < steps:
            batch = _LEAST_BATCH * max(1, round(_GROWTH * len(experience) / _LEAST_BATCH))
            for _ in range(min(batch, steps - len(experience))):
                explorer.step(behaviour)
                advance(
                    note=f"last return {experience.curve[-1][1]:.4g}" if experience.curve else ""
                )
            data = experience.transitions()
            # Until an episode has ended, undiscounted values would be infinite.
            bounded = discount if discount < 1 or data.terminated.any() else 0.999
            # Nothing has happened yet that a policy could aim for or avoid.
            stuck = not data.terminated.any() and np.ptp(data.rewards) == 0
            policy = behaviour = replace(
                refit(data, bounded, Choices(model=False, trees=1) if stuck else chosen),
                learning_curve=experience.learning_curve(),
            )
            if stuck:
                policy = replace(
                    policy, notes=("Every reward so far is the same: train for longer.",)
                )
            if callback is not None and callback(len(experience), policy):
                break
            if stuck and len(experience) < steps:
                behaviour = refit(_paid_for_novelty(data, rng), 0.97, _EXPLORING, daring=True)
    assert policy is not None
    return policy


class Explorer:
    """Follows a policy, but tries what it has not, and now and then holds one random action.

    Runs of one action have a heavy-tailed length. They get much further than single random steps,
    which mostly cancel out.
    """

    def __init__(self, experience: Experience, rng: np.random.Generator) -> None:
        assert isinstance(experience.action_space, DiscreteActions)
        self._experience, self._labels, self._rng = experience, experience.action_space.labels, rng
        self._taken: dict[int, set[int]] = {}
        self._held, self._left = 0, 0

    def step(self, policy: Policy | None) -> None:
        """Take one step; with no policy, a random one."""
        experience, rng = self._experience, self._rng
        allowed = (
            np.ones(len(self._labels), bool) if experience.allowed is None else experience.allowed
        )
        options = np.flatnonzero(allowed).tolist()
        taken = self._taken.setdefault(hash(experience.stacked.tobytes()), set())
        if not self._left and (policy is None or rng.random() < _RANDOM_RUNS):
            self._held, self._left = int(rng.choice(options)), min(int(rng.zipf(2)), _LONGEST_RUN)
        if taken and (untried := [code for code in options if code not in taken]):
            code = int(rng.choice(untried))
        elif self._left or policy is None:
            code = self._held
        else:
            code = int(
                policy.core.choose(policy.schema.features(experience.stacked), allowed[None])[0]
            )
        code = code if code in options else int(rng.choice(options))
        taken.add(code)
        ended = experience.step(self._labels[code])
        self._left = 0 if ended else max(self._left - 1, 0)


def _paid_for_novelty(data: Transitions, rng: np.random.Generator) -> Transitions:
    """The same steps, rewarded for arriving somewhere rare.

    Rare means that few others share its leaves in random trees. Where states do not repeat, it
    also means far from the middle, which leads outward long before any leaf is sparse.
    """
    arrivals = data.features()[1]
    limits = Limits(max_features=1, max_depth=8)
    trees = Table(arrivals).grow(
        rng.normal(size=(len(data), 1)), n_trees=50, rng=rng, limits=limits
    )[0]
    novelty = np.mean(
        [np.bincount(leaves)[leaves] ** -0.5 for leaves in trees.apply(arrivals)], axis=0
    )
    if len(distinct_rows(arrivals)[0]) > len(arrivals) / 2:
        spread = arrivals.std(axis=0)
        distance = np.square(
            (arrivals - arrivals.mean(axis=0)) / np.where(spread > 0, spread, 1)
        ).sum(1)
        novelty = novelty / novelty.mean() + distance / distance.mean()
    return Transitions(
        data.observations,
        data.actions,
        novelty,
        data.next_observations,
        data.terminated,
        episodes=data.episodes,
        action_space=data.action_space,
        next_allowed=data.next_allowed,
        schema=data.schema,
    )
