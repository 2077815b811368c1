"""The policy of the stacked learner: for each stage, a state's level plus the actions' effects."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.features.scaling import View
from foretree.models.practice import Chances, Support
from foretree.policy.core import Core
from foretree.policy.files import grouped, under
from foretree.policy.forests import spread
from foretree.policy.stacked_kernel import unpacked, values_of_one
from foretree.regressors.stack import Stack, blocks
from foretree.regressors.trees.forest import Forest, kernel_input

#: An action that is at least this share as common as the commonest is as much practice as that.
USUAL = 2 / 3


def rarity(chances: Any) -> Any:
    """From 0 for the actions that practice takes, to 1 for one that it never does."""
    return 1 - np.minimum(chances / (USUAL * chances.max(axis=1, keepdims=True)), 1)


def below_the_rest(values: Any, kept: Any, margin: float) -> Any:
    """Values (rows, actions), in which any that is not `kept` is lower than all that are."""
    worst = np.where(kept, values, np.inf).min(axis=1, keepdims=True)
    return np.where(kept, values, np.minimum(values, worst) - margin)


class Margins(NamedTuple):
    """How far a stage departs from practice."""

    trust: float = 1.0  #: the share of the fitted effects that counts
    rare: float = 0.0  #: what an action loses for each unit of `rarity`
    untried: float = 0.0  #: how far below the rest it is put where it has no support
    doubt: float = 0.0  #: the share of its advantage that an action loses for each unit of `rarity`

    def applied(self, effects: Any, chances: Any) -> Any:
        """The effects (rows, actions) as they count. `chances` are needed only if `rare` is set."""
        if not self.rare:
            return self.trust * effects
        advantages = effects - (effects * chances).sum(axis=1)[:, None]
        losses = self.rare + self.trust * self.doubt * advantages
        return self.trust * effects - losses * rarity(chances)


@dataclass(frozen=True, eq=False)
class Stage:
    """Q(x, a) = level(x) + effect(x, a), less its margins."""

    tried: np.ndarray  #: (actions,) booleans; the parts below have an output for each true one
    level: Stack
    effects: Stack
    practice: Chances
    support: Support | None
    margins: Margins

    def q_values(self, states: np.ndarray) -> np.ndarray:
        """(rows, actions)."""
        supported = None if self.support is None else self.support(states)
        parts = self.level.predict(states), self.effects.predict(states)
        chances = self.practice.exact(states) if self.margins.rare else None
        return spread(self.combined(*parts, chances, supported), self.tried)

    def q_values_of_one(self, state: np.ndarray) -> np.ndarray:
        """`q_values` of (1, features), for control loops."""
        values = np.empty((1, self.effects.coefficients.shape[1]))
        values_of_one(kernel_input(state.astype(float, copy=False)), *self._unpacked, values)
        return spread(values, self.tried)

    def combined(self, level: Any, effects: Any, chances: Any, supported: Any) -> Any:
        """The Q-values of the tried actions, from the parts' outputs as arrays or in a graph."""
        values = level + self.margins.applied(effects, chances)
        return (
            values if supported is None else below_the_rest(values, supported, self.margins.untried)
        )

    @cached_property
    def _unpacked(self) -> tuple[tuple[Any, ...], tuple[float, ...]]:
        practice, (forest, least) = self.practice, self.support or (None, -1.0)
        constant, zeros = practice.rest.terms.only(np.arange(1)), 0 * practice.rest.coefficients[:1]
        stacks = (
            self.level,
            self.effects,
            practice.scores,
            practice.rest,
            Stack(constant, zeros, forest),
        )
        settings = *self.margins, practice.weight, least, USUAL
        return tuple(map(unpacked, stacks)), tuple(map(float, settings))


class StageTest(NamedTuple):
    """What tells a stage from all later ones: `sign * state[column] <= threshold`."""

    column: int
    sign: float
    threshold: float

    def __call__(self, states: Any) -> Any:
        return ~(self.sign * states[:, self.column] > self.threshold)


@dataclass(frozen=True, eq=False)
class StackedCore(Core):
    """A state belongs to the first stage whose test it passes, or else to the last."""

    kind = "stacked"
    view: View
    stages: tuple[Stage, ...]
    tests: tuple[StageTest, ...]  #: one fewer

    def stage_of(self, states: np.ndarray) -> np.ndarray:
        """From 0, for rows that `view` has been given."""
        places = np.zeros(len(states), int)
        for place, test in enumerate(self.tests):
            places += (places == place) & ~test(states.astype(float, copy=False))
        return places

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        places = self.stage_of(states := self.view(features))
        if len(states) == 1:
            return self.stages[places[0]].q_values_of_one(states)
        values = np.empty((len(states), len(self.stages[0].tried)))
        for place, stage in enumerate(self.stages):
            rows = np.flatnonzero(places == place)
            for part in blocks(len(rows), values.shape[1]):
                values[rows[part]] = stage.q_values(states[rows[part]])
        return values

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        groups, stages = {"view": vars(self.view)}, []
        for place, stage in enumerate(self.stages):
            practice, support = stage.practice, stage.support
            stacks = stage.level, stage.effects, practice.scores, practice.rest
            for name, part in zip(_STACKS, stacks, strict=True):
                groups[f"{place}/{name}"] = part.to_arrays()
            groups[f"{place}/support"] = {} if support is None else support.shares.to_arrays()
            groups[str(place)] = {"tried": stage.tried}
            least = None if support is None else support.least
            stages.append({"margins": stage.margins, "logistic": practice.weight, "least": least})
        return {"stages": stages, "tests": self.tests}, grouped(groups)

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        stages = tuple(
            _stage(each, under(str(place), arrays), n_features, n_actions)
            for place, each in enumerate(settings["stages"])
        )
        tests = tuple(StageTest(int(j), float(s), float(t)) for j, s, t in settings["tests"])
        if len(tests) != len(stages) - 1:
            raise ValueError("its stages do not match their tests")
        core = cls(View(**under("view", arrays)), stages, tests)
        core.q_values(np.zeros((1, n_features)))  # so that no decision waits for compiled code
        return core


_STACKS = ("level", "effects", "scores", "rest")


def _stage(
    settings: dict[str, Any], arrays: dict[str, np.ndarray], n_features: int, n_actions: int
) -> Stage:
    tried = arrays["tried"].astype(bool).reshape(n_actions)
    level, effects, scores, rest = (
        Stack.from_arrays(under(name, arrays), n_features, 1 if name == "level" else tried.sum())
        for name in _STACKS
    )
    support = None
    if settings["least"] is not None:
        shares = Forest.from_arrays(under("support", arrays), n_features)
        if shares.values.shape[1] != tried.sum():
            raise ValueError("its record of tried actions does not match its actions")
        support = Support(shares, float(settings["least"]))
    practice = Chances(scores, float(settings["logistic"]), rest)
    margins = Margins(*map(float, settings["margins"]))
    return Stage(tried, level, effects, practice, support, margins)
