"""`train` with networks: act for a while, learn from everything so far, and repeat."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.transitions import Transitions
from foretree.learners.continuous.exploration import Noise
from foretree.learners.continuous.learner import Learner, check_choices, distribution_of
from foretree.learners.retention import EARLY_STEPS, BestSoFar, joined, part
from foretree.models.selection import NO_MEMORY, Span
from foretree.planning.bellman import check_discount
from foretree.planning.lookahead import imagined_return
from foretree.policy.networks import NetworkCore
from foretree.policy.policy import Policy
from foretree.policy.remembering import Past, RememberingCore, recalled
from foretree.regressors.networks import forward
from foretree.runs.checkpoint import State
from foretree.runs.loop import Setting

METHOD = "anticipative RL with replay"
#: The steps of a round. At first, each few steps change the picture.
EARLY_ROUND, ROUND = 50, 125
#: Rounds grow by `ROUND` after each so many steps, which keeps long runs affordable.
_GROWTH_STEPS = 20_000
#: In a round. Later ones give the actor and critics `CONTROL_WORK` over the width instead.
MODEL_BURSTS, CONTROL_BURSTS, CONTROL_WORK = 12, 6, 12 * 128
_MOST_ROUNDS = 30  # made up for at once, by a learner that starts with many rows
_EXPLORED_SHARE = 0.1  # of an episode's steps, beyond which its return says little of the actor
_JUDGED_STARTS = 16  # in the model, when a rival is compared
_AIMLESS = (
    "No state has been found to be better than another, so training was still seeking new "
    "states. If there is a goal, it has not been found: train for more steps."
)


class NetworkTrainer:
    """The `Trainer` of `foretree.train`. The choices are those of `fit_continuous`."""

    def __init__(
        self,
        setting: Setting,
        horizon: int | None = None,
        candidates: int = 8,
        width: int | None = None,
    ) -> None:
        check_choices(horizon, candidates, width)
        self._setting, self._experience = setting, setting.experience
        self._distribution = distribution_of(setting.experience.action_space)
        self._noise = Noise(setting.rng, self._distribution)
        choices: dict[str, Any] = {"horizon": horizon, "candidates": candidates, "width": width}
        self._new: Callable[..., Learner] = partial(
            Learner, discount=setting.discount, seed=setting.seed, **choices
        )
        self._learner: Learner | None = None
        self._newest: Policy | None = None
        self.best = BestSoFar()
        self._curious = False  # whether the explorer has its turns in this round
        self._past: Past | None = None
        self._episodes = 0  # that this trainer has begun
        self._explored = 0  # of the episode's steps
        self._returns: list[float] = []  # of the round's episodes that the actor has led

    def round_length(self, steps_so_far: int) -> int:
        if steps_so_far < EARLY_STEPS:
            return EARLY_ROUND
        return ROUND * (1 + steps_so_far // _GROWTH_STEPS)

    def step(self) -> None:
        experience, noise = self._experience, self._noise()
        if not experience.episode_steps:
            self._episodes += 1
        # An explorer can keep missing a goal that is straight ahead, so it takes turns.
        exploring = self._curious and self._episodes % 2 == 1
        if self._learner is None:
            outputs = np.zeros(self._distribution.outputs, np.float32)
            noise = self._distribution.noise(self._setting.rng, ())
            action = self._distribution.sample(outputs, noise)[0]
        else:
            action = self._learner.act(self._features(self._learner), noise, exploring)
        space, steps = experience.action_space, experience.episode_steps + 1
        self._explored += exploring
        if isinstance(space, DiscreteActions):
            is_over = experience.step(space.sent(int(action.argmax())))
        else:
            is_over = experience.step(space.decode(action)[0])
        if is_over:
            if self._explored <= _EXPLORED_SHARE * steps:
                self._returns.append(experience.curve[-1][1])
            self._explored = 0

    def learn(self, data: Transitions) -> None:
        if self._newest is not None:
            self.best = self.best.after(self._newest, len(self._experience), self._returns)
        self._returns, learner = [], self._learner
        if learner is None:
            learner = self._caught_up(data, NO_MEMORY)
        else:
            known = len(learner.replay)
            if len(data) > known:
                learner.show(data)
            bursts = CONTROL_WORK // max(learner.width, 64) if len(data) > EARLY_STEPS else 0
            _study(learner, MODEL_BURSTS, max(bursts, CONTROL_BURSTS))
            has_doubled = len(data).bit_length() > known.bit_length()
            if has_doubled and (span := learner.needed_span(data)) != learner.span:
                learner, self._past = self._caught_up(data, span), None
        self._learner, self._newest = learner, self._current(learner)

    def prepare(self, data: Transitions) -> None:
        """The less the state explains of the scores, the more often the explorer leads."""
        assert self._learner is not None
        is_drawn = self._setting.rng.random() < self._learner.unexplained
        self._curious = is_drawn and not data.terminated.all()  # else it could reach no state
        if self._curious:
            self._learner.learn_exploring(CONTROL_BURSTS)

    def policy(self) -> Policy | None:
        if not self.best.is_ahead or (kept := self.best.policy) is None:
            return self._newest
        learned = kept.settings["transitions"] - self._setting.logged
        note = (
            f"This is the policy learned from the first {learned:,} of "
            f"{len(self._experience):,} steps; later ones earned less."
        )
        return replace(kept, notes=(*kept.notes, note))

    def state(self) -> State:
        assert self._learner is not None
        return joined(learner=self._learner.to_parts(), best=self.best.to_parts())

    def restore(self, policy: Policy, state: State, data: Transitions) -> None:
        header = state[0]
        if "learner" not in header:  # format 1 had no Q networks; its policy has all the others
            assert isinstance(policy.core, NetworkCore)
            self._learner = self._new(data, width=policy.settings["width"])
            self._learner.start_from(policy.core)
            self._newest = replace(policy, notes=tuple(header["notes"]))
            return
        width, span = header["learner"]["settings"]["width"], Span(*header["learner"]["span"])
        self._learner = self._new(data, width=width, span=span)
        self._learner.restore(*part(state, "learner"), data)
        self._newest = self._current(self._learner)
        self.best = BestSoFar.from_parts(part(state, "best"), policy)

    def finish(self, data: Transitions) -> None:
        may_end = bool(data.terminated.any()) or not self._experience.curve
        check_discount(self._setting.discount, may_end)

    def gain_over(self, rival: Policy, data: Transitions) -> float:
        """What the networks gain over a discrete policy in the model, from where episodes began."""
        learner = self._learner
        assert learner is not None
        agent, replay, count = learner.agent, learner.replay, learner.schema.n_features
        if replay.encoder.scale.ndim > 1 or rival.schema.n_features != count:
            return 0.0  # the model's states cannot be shown to the rival
        starts = replay.states[np.unique(data.episodes, return_index=True)[1][-_JUDGED_STARTS:]]
        one_hot, bounds = np.eye(len(data.action_space), dtype=np.float32), replay.state_bounds
        rewards = replay.rewards.min(), replay.rewards.max()

        def model(states: np.ndarray, actions: np.ndarray) -> tuple[Any, Any, Any]:
            following, reward, ending = agent.predict(states, actions)
            return following.clip(*bounds), reward.clip(*rewards), ending

        def own(states: np.ndarray) -> np.ndarray:
            return one_hot[forward(agent.actor, states).argmax(axis=-1)]

        def other(states: np.ndarray) -> np.ndarray:
            return one_hot[rival.core.choose(replay.encoder.unscaled(states)[:, :count], None)]

        score = partial(
            imagined_return, starts, critic=lambda _: 0, model=model, discount=learner.discount
        )
        return score(actor=own) - score(actor=other)

    def _caught_up(self, data: Transitions, span: Span) -> Learner:
        """A new learner, after the rounds that these rows would have had."""
        learner = self._new(data, span=span)
        rounds = int(np.clip(len(data) // EARLY_ROUND, 1, _MOST_ROUNDS))
        _study(learner, rounds * MODEL_BURSTS, rounds * CONTROL_BURSTS)
        return learner

    def _features(self, learner: Learner) -> np.ndarray:
        """Of the current observation, with the episode's past if the learner has a memory."""
        experience, space = self._experience, self._experience.action_space
        features = learner.schema.features(experience.stacked)
        assert self._newest is not None
        if not isinstance(core := self._newest.core, RememberingCore):
            return features
        if self._past is None or not experience.episode_steps:
            self._past = core.fresh(features)
        else:
            previous = space.encode(experience.steps[-1].action[None]).reshape(1, -1)
            self._past = core.remember(self._past, features, previous)
        return np.asarray(recalled(core.memory, self._past.entries))

    def _current(self, learner: Learner) -> Policy:
        aimless = learner.unexplained > 0.5 and not learner.replay.ended.any()
        return learner.policy(METHOD, (_AIMLESS,) if aimless else ())


def _study(learner: Learner, model_bursts: int, control_bursts: int) -> None:
    for _ in chain(learner.learn_model(model_bursts), learner.learn_control(control_bursts)):
        pass
