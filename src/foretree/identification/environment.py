"""A model as a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import all_finite
from foretree.data.names import UNNAMED
from foretree.data.schema import ONE_HOT, category_features
from foretree.data.split import LEAST_BLOCKS
from foretree.envs.spaces import Category, LabelledActions
from foretree.features.signals import Signals
from foretree.planning.objective import Objective
from foretree.support.errors import InputError

if TYPE_CHECKING:
    from foretree.identification.system import SystemModel

_STEPS = 1_000  # in an episode of a process that runs on


class ModelEnv(gym.Env[Any, Any]):
    """Each episode draws a member of the ensemble, and a place in the stored rows of the log.

    It starts as the log did there, and replays the disturbances that followed; past their end,
    their last values hold. Each step adds a held-out residual (the residual bootstrap; Efron and
    Tibshirani, 1993), and draws each category from its predicted chances.
    """

    def __init__(self, model: "SystemModel", objective: Objective, steps: int | None) -> None:
        self._model, self._objective, self._steps = model, objective, steps
        signals, space, excerpt = model.dynamics.signals, objective.space, model.excerpt
        self._lengths = np.bincount(excerpt.runs)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._runs_on = len(self._lengths) < LEAST_BLOCKS and model.ending is None
        self.observation_space = _observation_space(signals)
        if isinstance(space, DiscreteActions):
            self.action_space = LabelledActions(space)
        else:
            low, high = np.array([space.low, space.high], space.dtype).reshape(2, *space.shape)
            self.action_space = gym.spaces.Box(low, high, dtype=low.dtype.type)
        self._row: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng, excerpt, members = self.np_random, self._model.excerpt, self._model.dynamics.members
        self._member = int(rng.integers(len(members.weights)))
        if self._runs_on:
            run = rng.choice(excerpt.runs)
            length = self._lengths[run]
            self._limit = self._steps or int(np.clip(length // 2, 1, _STEPS))
            self._place = self._starts[run] + rng.integers(max(length - self._limit, 1))
        else:
            run = rng.integers(len(self._lengths))
            length = self._lengths[run] if self._model.ending is None else self._lengths.max()
            self._limit, self._place = self._steps or int(length), self._starts[run]
        self._last, self._taken = self._starts[run] + self._lengths[run] - 1, 0
        self._memory = members.memory.before(*excerpt[:3], np.array([self._place]))
        self._row = excerpt.rows[self._place].copy()
        return self._observation(self._row), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if (row := self._row) is None:
            raise gym.error.ResetNeeded("Call reset before the first step.")
        model, rng = self._model, self.np_random
        signals, members, excerpt = model.dynamics.signals, model.dynamics.members, model.excerpt
        row[signals.width :] = signals.acted(self._encoded(action))[0]
        ended = model.ending is not None and rng.random() < model.ending.chance(row, self._taken)
        expected = members.free_run(self._memory, row[None, None], self._member)[0, 0]
        self._place, self._taken = min(self._place + 1, self._last), self._taken + 1
        following = excerpt.rows[self._place].copy()
        following[members.outputs] = self._drawn(expected)
        self._memory, self._row = members.memory.step(self._memory, row[None]), following
        reward = self._reward(row, following, ended)
        truncated = self._taken >= self._limit and not ended
        return self._observation(following), reward, bool(ended), truncated, {}

    def _encoded(self, action: Any) -> np.ndarray:
        space = self._objective.space
        if isinstance(self.action_space, LabelledActions):
            return np.array([self.action_space.code(action)])
        if len(encoded := space.encode(action)) != 1 or not all_finite(encoded):
            raise InputError(f"An action must be {len(space)} finite number(s), not {action!r}.")
        return np.asarray(encoded.clip(-1, 1))

    def _drawn(self, expected: np.ndarray) -> np.ndarray:
        """The outputs' next values."""
        dynamics, rng = self._model.dynamics, self.np_random
        signals, outputs = dynamics.signals, dynamics.members.outputs
        residuals = self._model.excerpt.residuals
        values = (expected + residuals[rng.integers(len(residuals))]).clip(*dynamics.members.bounds)
        for column, count in signals.schema.categorical.items():
            if (own := signals.columns[outputs] == column).any():
                flags, scaler = outputs[own], signals.sensors.part(outputs[own])
                places = flags - np.argmax(signals.columns == column)
                chances = scaler.unscaled(expected[own]).clip(1e-12) * (places < ONE_HOT)
                code = rng.choice(places, p=chances / chances.sum())
                values[own] = scaler.scaled(category_features(count)[code, places])
        return np.asarray(values)

    def _reward(self, row: np.ndarray, following: np.ndarray, ended: bool) -> float:
        objective, model = self._objective, self._model
        learned = objective.reward is model.objective.reward and model.reward_error is not None
        # A learned reward never saw what follows an ending, and took it to stay put.
        arrival = (row if ended and learned else following)[: objective.signals.width]
        reward = float(objective.rewards(np.append(row, arrival)[None, objective.reads])[0])
        alike = model.excerpt.reward_residuals[model.excerpt.terminated == ended] if learned else ()
        return reward + float(self.np_random.choice(alike)) if len(alike) else reward

    def _observation(self, row: np.ndarray) -> Any:
        signals = self._objective.signals
        named = signals.schema.unstack(signals.stacked(row[None, : signals.width]))
        cells = {name: x[0] if x.dtype == object else np.array(x[0]) for name, x in named.items()}
        return cells[UNNAMED] if [*cells] == [UNNAMED] else cells


def _observation_space(signals: Signals) -> gym.Space[Any]:
    """By column. A number may leave its logged range by more than predictions are allowed to."""
    low, high = signals.limits[:, : signals.width]
    margin = high - low + 1
    bounds = signals.schema.unstack(signals.stacked(np.array([low - margin, high + margin])))
    parts: dict[str, gym.Space[Any]] = {
        field.name: Category(field.categories)
        if field.categories is not None
        else gym.spaces.Box(
            bounds[field.name][0, ...], bounds[field.name][1, ...], field.shape, np.float64
        )
        for field in signals.schema.fields
    }
    return parts[UNNAMED] if [*parts] == [UNNAMED] else gym.spaces.Dict([*parts.items()])
