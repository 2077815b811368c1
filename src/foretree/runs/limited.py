"""Trials that keep to `max_move` and `min_hold`, whatever the learner asks for."""

from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.envs.experience import Env, Experience
from foretree.planning.limits import Actuator, MoveLimits
from foretree.support.errors import InputError


class LimitedExperience(Experience):
    """Sends the nearest action that is within the limits, and records that one.

    As for a controller that was reset, an episode's first action is free.
    """

    def __init__(self, env: Env, seed: int, limits: MoveLimits, **options: Any) -> None:
        super().__init__(env, seed, **options)
        self._limits, self._actuator = limits, Actuator.unknown(1, self.action_space)

    @property
    def allowed(self) -> np.ndarray | None:
        mask, space = super().allowed, self.action_space
        if not (self._limits and isinstance(space, DiscreteActions)):
            return mask
        within: np.ndarray = self._limits.allowed(self._actuator, space)[0]
        if mask is not None and not (within := within & mask).any():
            raise InputError(
                f"At step {len(self) + 1}, the environment's action_mask allows no action that is "
                "within max_move and min_hold."
            )
        return within

    def step(self, action: Any, propensity: float = np.nan) -> bool:
        if not self._limits:
            return super().step(action, propensity)
        space = self.action_space
        if isinstance(space, DiscreteActions):
            amounts = np.array(space.labels if space.are_numbers else range(len(space)), float)
            distances = np.abs(amounts - amounts[space.encode([action])[0]])
            code = int(np.where(np.asarray(self.allowed), distances, np.inf).argmin())
            sent, action = np.array([[float(code)]]), space.sent(code)
        else:
            asked = np.array(action, float).reshape(1, -1)
            sent = self._limits.clipped(asked, self._actuator, space.dtype)
            action = sent.astype(space.dtype).reshape(space.shape)
        over = super().step(action)  # the learner's propensity is not that of what was sent
        self._actuator = Actuator.unknown(1, space) if over else self._actuator.after(sent)
        return over
