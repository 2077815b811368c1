"""`train` for discrete actions: trees and networks learn from the same steps, and compete.

Neither is always better. Trees are exact where states repeat, and take any scale or noise.
Networks learn smooth dynamics from far fewer steps.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import flatten_space

from foretree.data.transitions import Transitions
from foretree.learners.discrete.online import TreeTrainer
from foretree.learners.retention import BestSoFar, from_state, joined, part, to_state
from foretree.models.validation import SIGNIFICANT
from foretree.policy.policy import Policy
from foretree.regressors.trees.grow import distinct_rows, mostly_repeat
from foretree.runs.checkpoint import State
from foretree.runs.loop import Setting, Trainer

if TYPE_CHECKING:
    from foretree.learners.continuous.online import NetworkTrainer

#: The share of the episodes, and of its rounds of learning, that is left to one that is far behind.
_LEAST_SHARE = 0.2


def discrete_trainer(setting: Setting, **choices: Any) -> Trainer:
    """Trees alone if one of their settings is given, or if observations are whole numbers."""
    kind = flatten_space(setting.experience.env.observation_space).dtype
    if choices or not np.issubdtype(kind, np.floating):
        return TreeTrainer(setting, **choices)
    return Competition(setting)


class Competition:
    """Each leads whole episodes. Their returns decide once they differ clearly, and until then
    long runs in the networks' model do. Networks enter once the steps show a use for them.
    """

    def __init__(self, setting: Setting) -> None:
        self._setting, self._experience = setting, setting.experience
        self._trees, self._best_trees = TreeTrainer(setting), BestSoFar()
        self._networks: NetworkTrainer | None = None
        self._leader: Trainer = self._trees
        self._refit_at = 0  # the steps at which the trees are next due
        self._returns: list[float] = []  # of the round's episodes that the trees have led
        self._model_prefers_networks = False
        self._studied: list[Trainer] = []  # in the last round

    def round_length(self, steps_so_far: int) -> int:
        if self._networks is None:
            return self._trees.round_length(steps_so_far)
        return self._networks.round_length(steps_so_far)

    def step(self) -> None:
        experience = self._experience
        if self._networks is not None and not experience.episode_steps:
            pair: list[Trainer] = [self._trees, self._networks]
            if abs(lead := self._lead()) > SIGNIFICANT:
                self._leader = pair[(lead > 0) != (self._setting.rng.random() < _LEAST_SHARE)]
            else:
                self._leader = pair[self._leader is self._trees]
        if experience.allowed is not None:
            self._leader, self._networks = self._trees, None
        self._leader.step()
        if self._leader is self._trees and not experience.episode_steps:
            self._returns.append(experience.curve[-1][1])

    def learn(self, data: Transitions) -> None:
        steps, trees = len(self._experience), self._trees.policy()
        if trees is not None:
            self._best_trees = self._best_trees.after(trees, steps, self._returns)
        self._returns, self._studied = [], []
        lead, spared = self._lead(), self._setting.rng.random() >= _LEAST_SHARE
        if self._networks is None or steps >= self._refit_at:
            self._refit_at = steps + self._trees.round_length(steps)
            if not (spared and lead > SIGNIFICANT):
                self._studied.append(self._trees)
        if self._networks is not None and not (spared and lead < -SIGNIFICANT):
            self._studied.append(self._networks)
        for trainer in self._studied:
            trainer.learn(data)
        if self._networks and self._trees in self._studied and abs(self._lead()) <= SIGNIFICANT:
            trees = self._trees.policy()
            assert trees is not None
            self._model_prefers_networks = self._networks.gain_over(trees, data) > 0

    def prepare(self, data: Transitions) -> None:
        if self._networks is None and self._could_gain(data):
            self._networks = self._new_networks()
            self._networks.learn(data)
            self._studied.append(self._networks)
        for trainer in self._studied:
            trainer.prepare(data)

    def policy(self) -> Policy | None:
        trees = self._best_trees.policy if self._best_trees.is_ahead else self._trees.policy()
        if self._networks is None or (networks := self._networks.policy()) is None or trees is None:
            return trees
        is_clear = abs(lead := self._lead()) > SIGNIFICANT
        networks_win = lead > 0 if is_clear else self._model_prefers_networks
        winner, loser = ("Networks", "trees") if networks_win else ("Trees", "networks")
        where = "in real episodes" if is_clear else "in a model; real episodes were not yet clear"
        chosen = networks if networks_win else trees
        note = f"{winner} did at least as well as {loser} {where}."
        return replace(chosen, notes=(*chosen.notes, note))

    def state(self) -> State:
        if self._networks is None:
            return self._trees.state()
        header, arrays = joined(
            trees=to_state(self._trees.policy()),
            best_trees=self._best_trees.to_parts(),
            networks=self._networks.state(),
        )
        return header | {"model_prefers_networks": self._model_prefers_networks}, arrays

    def restore(self, policy: Policy, state: State, data: Transitions) -> None:
        self._studied = [self._trees]
        if "networks" not in state[0]:
            self._trees.restore(policy, state, data)
            return
        trees = from_state(part(state, "trees"), policy)
        self._trees.restore(trees, ({"notes": trees.notes}, {}), data)
        self._best_trees = BestSoFar.from_parts(part(state, "best_trees"), policy)
        self._networks = self._new_networks()
        self._networks.restore(policy, part(state, "networks"), data)
        self._model_prefers_networks = state[0]["model_prefers_networks"]
        self._studied.append(self._networks)

    def finish(self, data: Transitions) -> None:
        pass

    def _could_gain(self, data: Transitions) -> bool:
        """Networks gain by a model of new states. It could not foresee forbidden actions."""
        has_future = self._setting.discount > 0 and not data.terminated.all()
        is_table = mostly_repeat(distinct_rows(data.features()[0])[1])
        return has_future and data.allowed is None and not is_table

    def _lead(self) -> float:
        """By how many standard errors the networks' expected return is above the trees'."""
        if self._networks is None:
            return 0.0
        networks, trees = self._networks.best, self._best_trees
        error = np.hypot(networks.error, trees.error)
        return float((networks.level - trees.level) / max(error, np.finfo(float).eps))

    def _new_networks(self) -> "NetworkTrainer":
        from foretree.learners.continuous.online import NetworkTrainer  # imports JAX

        return NetworkTrainer(self._setting)
