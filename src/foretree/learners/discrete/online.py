"""`train` with trees: collect, refit on everything so far, and repeat."""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.transitions import Transitions
from foretree.envs.experience import Experience
from foretree.features.scaling import Scaler
from foretree.learners.discrete.choices import Choices
from foretree.learners.discrete.offline import policies
from foretree.policy.policy import Policy
from foretree.regressors.trees.grow import Grower, Limits, distinct_rows, mostly_repeat
from foretree.runs.checkpoint import State
from foretree.runs.loop import Setting

_LEAST_BATCH, _GROWTH = 250, 0.25
#: The share of steps that start a run of one random action, and the longest such run.
_RANDOM_RUNS, _LONGEST_RUN = 0.05, 30
_EXPLORING = Choices(horizon=0, caution=0, trees=12)


class TreeTrainer:
    """The `Trainer` of `foretree.train`. `choices` are the fields of `Choices`."""

    def __init__(self, setting: Setting, **choices: Any) -> None:
        self._chosen, self._discount, self._rng = Choices(**choices), setting.discount, setting.rng
        self._explorer = Explorer(setting.experience, setting.rng)
        self._policy: Policy | None = None
        self._behaviour: Policy | None = None

    def round_length(self, steps_so_far: int) -> int:
        return _LEAST_BATCH * max(1, round(_GROWTH * steps_so_far / _LEAST_BATCH))

    def step(self) -> None:
        self._explorer.step(self._behaviour)

    def learn(self, data: Transitions) -> None:
        # Until an episode has ended, undiscounted values would be infinite.
        bounded = self._discount if self._discount < 1 or data.terminated.any() else 0.999
        if _is_stuck(data):
            policy = self._refit(data, bounded, Choices(model=False, trees=1))
            notes = ("Every reward so far is the same: train for longer.",)
            self._policy = replace(policy, notes=notes)
        else:
            self._policy = self._refit(data, bounded, self._chosen)

    def prepare(self, data: Transitions) -> None:
        self._behaviour = self._policy
        if _is_stuck(data):
            novel = _paid_for_novelty(data, self._rng)
            self._behaviour = self._refit(novel, 0.97, _EXPLORING, optimistic=True)

    def policy(self) -> Policy | None:
        return self._policy

    def state(self) -> State:
        assert self._policy is not None
        return {"notes": self._policy.notes}, {}  # each round starts afresh from the data

    def restore(self, policy: Policy, state: State, data: Transitions) -> None:
        self._policy = replace(policy, notes=tuple(state[0]["notes"]))

    def finish(self, data: Transitions) -> None:
        pass

    def _refit(
        self, data: Transitions, discount: float, choices: Choices, optimistic: bool = False
    ) -> Policy:
        rounds = policies(data, discount, choices, self._rng, own_log=True, optimistic=optimistic)
        return deque(rounds, maxlen=1)[0]


def _is_stuck(data: Transitions) -> bool:
    """Whether nothing has happened yet that a policy could aim for or avoid."""
    return not data.terminated.any() and bool(np.ptp(data.rewards) == 0)


class Explorer:
    """Follows a policy, but tries what it has not, and now and then holds one random action.

    Runs of one action have a heavy-tailed length. They get much further than single random steps,
    which mostly cancel out.
    """

    def __init__(self, experience: Experience, rng: np.random.Generator) -> None:
        assert isinstance(experience.action_space, DiscreteActions)
        self._experience, self._space, self._rng = experience, experience.action_space, rng
        self._taken: dict[int, set[int]] = {}
        codes = experience.transitions().encoded_actions.tolist() if len(experience) else []
        for step, code in zip(experience.steps, codes, strict=True):
            self._taken.setdefault(hash(step.observation.tobytes()), set()).add(code)
        self._held, self._left = 0, 0

    def step(self, policy: Policy | None) -> None:
        """Take one step; with no policy, a random one."""
        experience, rng = self._experience, self._rng
        allowed = (
            np.ones(len(self._space), bool) if experience.allowed is None else experience.allowed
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
        ended = experience.step(self._space.sent(code))
        self._left = 0 if ended else max(self._left - 1, 0)


def _paid_for_novelty(data: Transitions, rng: np.random.Generator) -> Transitions:
    """The same steps, rewarded for arriving somewhere rare.

    Rare means that few others share its leaves in random trees. Where states do not repeat, it
    also means far from the middle, which leads outward long before any leaf is sparse.
    """
    arrivals = data.features()[1]
    limits = Limits(max_features=1, max_depth=8)
    trees = Grower(arrivals).grow(
        rng.normal(size=(len(data), 1)), n_trees=50, rng=rng, limits=limits
    )[0]
    novelty = np.mean(
        [np.bincount(leaves)[leaves] ** -0.5 for leaves in trees.apply(arrivals)], axis=0
    )
    if not mostly_repeat(distinct_rows(arrivals)[1]):
        distance = np.square(Scaler.standardizing(arrivals).scaled(arrivals)).sum(axis=1)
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
