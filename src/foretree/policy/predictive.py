"""A policy for plants: it looks ahead through a model with memory, or does as the log did."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.data.actions import ActionSpace
from foretree.data.schema import Schema
from foretree.features.signals import Signals
from foretree.models.autoregression import Autoregression
from foretree.models.forecast import Forecast
from foretree.planning.grid import Grid
from foretree.planning.objective import Objective
from foretree.planning.predictive import Outlook, Planner
from foretree.policy import files
from foretree.policy.core import Foresight, Recurrent, first_best
from foretree.regressors.networks import Array
from foretree.support.errors import InputError

_BLOCK = 128  # rows planned for at once, which bounds the memory that a batch takes


class Belief(NamedTuple):
    """All that a loop remembers. Each part has a row for each loop, and is in signals."""

    observed: Array  #: the latest observation, with the model's guess for a blank
    previous: Array  #: the action that was applied before it
    known: Array  #: 1 if that action is known, 0 if it is a guess
    dynamics: Array  #: the model's memory of the rows before the latest
    offsets: Array  #: a slow average of the model's errors, which is added to its predictions
    practice: Array
    bump: Array  #: what is added to practice's action after taking over; it fades as memory fills
    disturbances: Array
    plan: Array


@dataclass(frozen=True, eq=False)
class PredictiveCore(Recurrent):
    """Offset-free predictive control (Muske and Badgwell, 2002), backed by cloned practice."""

    kind = "predictive"
    planner: Planner
    forecast: Forecast
    clone: Autoregression
    covered: np.ndarray  #: (2, observed): outside this range, it does as the log did
    tried: np.ndarray  #: (labels,) booleans
    span: np.ndarray  #: (2, acted): the actions that the log covers
    reach: np.ndarray  #: (acted,) the largest move of a step, which may be infinite
    offset_rate: float
    shown: bool  #: whether the log showed what the action does
    plans: bool = True  #: if not, it does as the log did everywhere

    @property
    def signals(self) -> Signals:
        return self.planner.objective.signals

    @property
    def horizon(self) -> int:
        return self.planner.grid.horizon

    def with_reward(self, reward: str) -> Self:
        if not self.shown:
            raise InputError(
                "The log did not show what the action does, so its model cannot plan for a reward."
            )
        planner = replace(self.planner, objective=self.planner.objective.with_formula(reward))
        return replace(self, planner=planner, plans=True)

    def start(self, features: Array, previous: Array) -> Belief:
        signals, model = self.signals, self.planner.model
        observed = signals.observed(features)
        observed = np.where(np.isnan(observed), 0.0, observed)
        known = ~np.isnan(previous).any(axis=1, keepdims=True)
        acted: Array = np.where(known, self._acted(previous), signals.at_rest(observed))
        row, blocks = np.concatenate([observed, acted], axis=1), len(self.planner.grid.moves)
        dynamics, practice = model.memory.at_rest(row), self.clone.memory.at_rest(row)
        # Bumpless transfer: an amount that is known is taken to be holding the plant where it is.
        steady = known.astype(float) * (not signals.is_flags)
        return Belief(
            observed,
            acted,
            known.astype(float),
            dynamics,
            steady * (np.take(observed, model.outputs, axis=1) - model.predict(dynamics)),
            practice,
            steady * (acted - self.clone.predict(practice)),
            self.forecast.memory.at_rest(observed),
            acted[..., None] + np.zeros(blocks),
        )

    def remember(self, memory: Belief, features: Array, previous: Array) -> Belief:
        planner, model, acted = self.planner, self.planner.model, self._acted(previous)
        dynamics = model.memory.step(
            memory.dynamics, np.concatenate([memory.observed, acted], axis=1)
        )
        expected = model.predict(dynamics) + memory.offsets
        guess = np.take(
            np.concatenate([memory.observed, expected], axis=1), planner.placement, axis=1
        )
        observed = self.signals.observed(features)
        observed = np.where(np.isnan(observed), guess, observed)
        errors = np.take(observed, model.outputs, axis=1) - expected
        return Belief(
            observed,
            acted,
            np.maximum(memory.known, 1.0),
            dynamics,
            memory.offsets + self.offset_rate * errors,
            self.clone.memory.step(memory.practice, np.concatenate([observed, acted], axis=1)),
            (1 - self.clone.memory.rates.min(initial=self.offset_rate)) * memory.bump,
            self.forecast.memory.step(memory.disturbances, observed),
            memory.plan @ planner.grid.onward,
        )

    def control(self, memory: Belief, forecast: Array | None = None) -> tuple[Array, Belief]:
        signals, decision = self.signals, self._decision(self._usual(memory))
        if not self.plans:
            return decision, memory
        plans, scores = self._planned(memory, self._outlook(memory, forecast), self._firsts)
        if signals.is_flags:
            scores = np.where(self.tried, scores, -np.inf)
            plan = np.take_along_axis(plans, scores.argmax(axis=1)[:, None, None, None], axis=1)[
                :, 0
            ]
        else:
            plan, scores = plans[:, 0], self._decision(plans[:, 0, :, 0])
        outside = (memory.observed < self.covered[0]) | (memory.observed > self.covered[1])
        decision = np.where(outside.any(axis=1, keepdims=True), decision, scores)
        return decision, memory._replace(plan=plan)

    def _usual(self, memory: Belief) -> Array:
        """What practice would do."""
        return (self.clone.predict(memory.practice) + memory.bump).clip(*self.clone.bounds)

    def _acted(self, previous: Array) -> Array:
        return self.signals.acted(previous[:, 0] if len(self.tried) else previous)

    def _decision(self, acted: Array) -> Array:
        if len(self.tried):
            return np.where(self.tried, self.signals.nearness(acted), -np.inf)
        return self.signals.actuators.unscaled(acted)

    @property
    def _firsts(self) -> np.ndarray | None:
        """A label cannot be taken in part, so each is tried as the first action."""
        return self.signals.codebook[None] if self.signals.is_flags else None

    def _outlook(self, memory: Belief, forecast: Array | None) -> Outlook:
        grid = self.planner.grid
        changes = self.forecast.changes(memory.disturbances, len(grid.weights))
        later = memory.observed[:, None] + np.take(changes, grid.interval_of_step[1:], axis=1)
        if forecast is not None:
            later = later + self._corrections(forecast, later)
        path = np.concatenate([memory.observed[:, None], later], axis=1)
        return self.planner.outlook(memory.dynamics, path, memory.offsets, memory.plan)

    def _corrections(self, forecast: Array, own: Array) -> Array:
        """What a given forecast adds to our own. Where it ends, the last difference lasts."""
        given = self.signals.sensors.scaled(np.take(forecast, self.signals.features, axis=2))
        known = ~np.isnan(gaps := given - own)
        lateness = np.where(known, np.arange(own.shape[1])[:, None], -1)
        gaps = np.where(known, gaps, 0.0)
        last = np.take_along_axis(gaps, lateness.argmax(axis=1)[:, None], axis=1)
        return np.where(
            np.arange(own.shape[1])[:, None] > lateness.max(axis=1, keepdims=True), last, gaps
        )

    def _planned(
        self, memory: Belief, outlook: Outlook, firsts: Array | None
    ) -> tuple[Array, Array]:
        """The best plans that start with each of `firsts` (rows, options, acted); their scores.

        Actions stay in the logged range, or go as far beyond it as practice now would.
        """
        usual, blocks = self._usual(memory), self.planner.grid.blocks
        low, high = self.span
        low, high = (
            each[:, None, :, None] for each in (np.minimum(usual, low), np.maximum(usual, high))
        )
        last, reach = (
            memory.previous[:, None, :, None],
            self.reach[:, None] * (1 + blocks[:-1] // self.planner.grid.hold),
        )
        low, high = low.clip(last - reach, last + reach), high.clip(last - reach, last + reach)
        if firsts is not None:
            low, high = (
                np.where(blocks[:-1] == 0, firsts[..., None], each) for each in (low, high)
            )
        return self.planner.improved(outlook, memory.plan, memory.previous, memory.known, low, high)

    def choose(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        decisions = _in_blocks(lambda rows: self.control(self.fresh(rows))[0], features)
        return first_best(decisions, allowed) if len(self.tried) else decisions

    def decide(
        self, features: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.choose(features, allowed), self.q_values(features)

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        arrays = (features,) if actions is None else (features, actions)
        return _in_blocks(lambda rows, *given: self.values(self.fresh(rows), *given), *arrays)

    def values(self, memory: Belief, actions: np.ndarray | None = None) -> np.ndarray:
        """The score of the best plan that starts with each label, or with each row's action."""
        signals = self.signals
        firsts = signals.codebook[None] if actions is None else signals.acted(actions)[:, None]
        scores = self._planned(memory, self._outlook(memory, None), firsts)[1]
        return np.where(self.tried, scores, -np.inf) if actions is None else scores[:, 0]

    def weigh(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        decision = self.control(self.fresh(features))[0]
        return (
            (np.arange(len(self.tried)), decision[0])
            if len(self.tried)
            else (decision, np.zeros(1))
        )

    def foresee(self, features: np.ndarray) -> Foresight | None:
        if not self.plans:
            return None
        memory, planner = self.fresh(features), self.planner
        plans = self._planned(memory, self._outlook(memory, None), self._firsts)[0][0]
        memory = Belief(*(np.repeat(each, len(plans), axis=0) for each in memory))
        outlook = self._outlook(memory._replace(plan=plans), None)
        rewards = planner.expected(outlook.under(plans.reshape(len(plans), 1, 1, -1)))[:, 0, 0]
        places = np.arange(len(plans))
        if len(self.tried):
            places = self.signals.nearness(plans[:, :, 0]).argmax(axis=1)
        steps = rewards[:, planner.grid.interval_of_step[:-1]]
        arrivals = self.signals.as_features(outlook.arrival)
        return Foresight(places, rewards @ planner.grid.weights, steps, 0 * steps, arrivals)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        planner, objective = self.planner, self.planner.objective
        settings, reward = objective.to_parts()
        settings |= {
            "grid": astuple(planner.grid),
            "move_cost": float(planner.move_cost),
            **{name: getattr(self, name) for name in ("offset_rate", "shown", "plans")},
        }
        groups = {
            "signals": self.signals.to_arrays(),
            "reward": reward,
            "model": planner.model.to_arrays(),
            "clone": self.clone.to_arrays(),
            "forecast": self.forecast.to_arrays(),
        }
        own = {
            "noise": planner.noise,
            "covered": self.covered,
            "tried": self.tried,
            "span": self.span,
            "reach": self.reach,
        }
        return settings, own | files.grouped(groups)

    @classmethod
    def from_stored(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        schema: Schema,
        space: ActionSpace,
    ) -> Self:
        group = partial(files.under, arrays=arrays)
        signals = Signals.from_arrays(group("signals"), schema, len(space))
        model, clone = (
            Autoregression.from_arrays(group(x), len(signals)) for x in ("model", "clone")
        )
        objective = Objective.from_parts(settings, group("reward"), signals, space)
        grid = Grid(*settings["grid"])
        planner = Planner(model, objective, grid, arrays["noise"], float(settings["move_cost"]))
        forecast = Forecast.from_arrays(group("forecast"), signals.width)
        own = arrays["covered"], arrays["tried"], arrays["span"], arrays["reach"]
        core = cls(
            planner,
            forecast,
            clone,
            *own,
            float(settings["offset_rate"]),
            settings["shown"],
            settings["plans"],
        )
        # This checks the shapes that remain, and no decision will then wait for compiled code.
        core.choose(signals.as_features(np.zeros((1, signals.width))), None)
        return core


def _in_blocks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    count = len(arrays[0])
    if not count:  # the shape of no rows is that of one, less the row
        return function(*(np.zeros((1, *each.shape[1:])) for each in arrays))[:0]
    parts = ([each[start : start + _BLOCK] for each in arrays] for start in range(0, count, _BLOCK))
    return np.concatenate([function(*part) for part in parts])
