"""`train` for continuous actions: act for a while, learn from everything so far, and repeat."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from foretree.data.transitions import Transitions
from foretree.learners.continuous import trust
from foretree.learners.continuous.exploration import Noise
from foretree.learners.continuous.learner import Learner, check_choices
from foretree.learners.continuous.retention import Keeper
from foretree.planning.bellman import check_discount
from foretree.policy.files import under
from foretree.policy.policy import Policy
from foretree.runs.checkpoint import State
from foretree.runs.loop import Setting

METHOD = "anticipative RL with replay"
#: In each round of the first `EARLY_STEPS` steps. Later rounds are longer, and get twice as many.
MODEL_BURSTS, CONTROL_BURSTS = 12, 6
EARLY_STEPS = 1_000
_EARLY_ROUND = 50
_MOST_ROUNDS = 30  # made up for at once, by a learner that starts with many rows
_AIMLESS = (
    "No episode has terminated and the reward has not depended on the state, so training was "
    "still seeking new states. If there is a goal, it has not been found: train for more steps."
)


class ContinuousTrainer:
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
        self._noise = Noise(setting.rng, len(setting.experience.action_space))
        choices: dict[str, Any] = {"horizon": horizon, "candidates": candidates, "width": width}
        self._new: Callable[..., Learner] = partial(
            Learner, discount=setting.discount, seed=setting.seed, **choices
        )
        #: The "learner", and a "scout" that seeks new states while rewards give nothing to aim for.
        self._learners: dict[str, Learner] = {}
        self._guide: Policy | None = None  # takes the steps
        self._keeper, self._aimless = Keeper(), False
        self._round_start = len(setting.experience)

    def round_length(self, steps_so_far: int) -> int:
        """At first, each few steps change the picture."""
        return _EARLY_ROUND if steps_so_far < EARLY_STEPS else 250 * (1 + steps_so_far // 20_000)

    def step(self) -> None:
        experience, guide = self._experience, self._guide
        action = np.zeros(len(experience.action_space))
        # A scout can keep missing a goal that is straight ahead, so it takes turns.
        if guide is not None and not (self._aimless and len(experience.curve) % 2 == 1):
            action = guide.core.choose(guide.schema.features(experience.stacked), None)[0]
        action = self._noise.added_to(action, experience.episode_steps == 0)
        experience.step(experience.action_space.decode(action)[0])

    def learn(self, data: Transitions) -> None:
        learner, done = self._study("learner", data), self._round_start
        self._aimless = trust.ignores_state(learner.agent, learner.replay, self._setting.rng)
        # Early on, learning is too fast to wait a round for a policy's real episodes.
        returns = [total for end, total in self._experience.curve if end > done >= EARLY_STEPS]
        self._keeper.offer(self._newest(), learner, returns)
        self._round_start = len(self._experience)

    def prepare(self, data: Transitions) -> None:
        self._guide = self._study("scout", data).policy(METHOD) if self._aimless else self._newest()

    def policy(self) -> Policy | None:
        if (kept := self._keeper.policy) is None:
            return None
        learned = kept.settings["transitions"] - self._setting.logged
        if learned >= len(self._experience):
            return kept
        note = (
            f"This is the policy learned from the first {learned:,} of "
            f"{len(self._experience):,} steps; no later one was shown to be as good."
        )
        return replace(kept, notes=(*kept.notes, note))

    def state(self) -> State:
        assert self._keeper.policy is not None
        header: dict[str, Any] = {
            "aimless": self._aimless,
            "notes": self._keeper.policy.notes,
            "returns": self._keeper.returns,
            "learners": {},
        }
        arrays: dict[str, np.ndarray] = {}
        for name, learner in self._learners.items():
            header["learners"][name], parts = learner.to_parts()
            arrays |= {f"{name}/{part}": array for part, array in parts.items()}
        return header, arrays

    def restore(self, policy: Policy, state: State, data: Transitions) -> None:
        header, arrays = state
        for name, settings in header["learners"].items():
            rows = data[: settings["rows"]]
            self._learners[name] = self._new(rows, curious=name == "scout")
            self._learners[name].restore(settings, under(name, arrays), rows)
        self._aimless, self._round_start = header["aimless"], len(data) - self._setting.logged
        kept = replace(policy, notes=tuple(header["notes"]))
        self._keeper = Keeper(kept, header["returns"], self._newest())

    def finish(self, data: Transitions) -> None:
        may_end = bool(data.terminated.any()) or not self._experience.curve
        check_discount(self._setting.discount, may_end)

    def _newest(self) -> Policy:
        return self._learners["learner"].policy(METHOD, (_AIMLESS,) if self._aimless else ())

    def _study(self, name: str, data: Transitions) -> Learner:
        """One round of learning from all the data so far."""
        effort = 1 if len(data) <= EARLY_STEPS else 2
        if name not in self._learners:
            self._learners[name] = self._new(data, curious=name == "scout")
            if name == "learner":
                effort = int(np.clip(len(data) // _EARLY_ROUND, 1, _MOST_ROUNDS))
        learner = self._learners[name]
        if len(data) > len(learner.replay):
            learner.show(data)
        for _ in chain(
            learner.learn_model(effort * MODEL_BURSTS),
            learner.learn_control(effort * CONTROL_BURSTS),
        ):
            pass
        return learner
