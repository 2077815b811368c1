"""Limits on how an action may change from one step to the next."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import suggestion
from foretree.regressors.networks import Array
from foretree.support.errors import InputError, require_whole


class Actuator(NamedTuple):
    """What was last applied in each of several loops."""

    action: Array  #: (rows, numbers) in the user's units, or (rows, 1) codes; NaN if not known
    held: Array  #: (rows, 1) the steps for which it has been so; infinite if it was found so

    @classmethod
    def unknown(cls, rows: int, space: ActionSpace) -> Self:
        width = 1 if isinstance(space, DiscreteActions) else len(space)
        return cls(np.broadcast_to(np.nan, (rows, width)), np.broadcast_to(np.inf, (rows, 1)))

    def after(self, action: Array) -> Self:
        changed = (~(action == self.action)).any(axis=1, keepdims=True)
        return type(self)(action, np.where(changed, 1.0, self.held + 1))


@dataclass(frozen=True)
class MoveLimits:
    """`max_move` and `min_hold`. They hold in the user's units, exactly."""

    max_move: tuple[float, ...] | None = None  #: for each number of the action
    min_hold: int = 1

    @classmethod
    def of(cls, max_move: Any, min_hold: Any, space: ActionSpace) -> Self:
        """From the user's settings: one `max_move` for all, one for each, or some by name."""
        require_whole("min_hold", min_hold := 1 if min_hold is None else min_hold)
        if max_move is None:
            return cls(None, int(min_hold))
        if not isinstance(space, DiscreteActions):
            names = space.names
        elif space.are_numbers:
            names = ("action",)
            max_move = [*max_move.values()] if isinstance(max_move, Mapping) else max_move
        else:
            raise InputError("max_move needs actions that are numbers. For labels, see min_hold.")
        if isinstance(max_move, Mapping):
            for name in max_move.keys() - set(names):
                raise InputError(
                    f"max_move names {name!r}, which is no action. {suggestion(name, names)}"
                )
            max_move = [max_move.get(name) for name in names]
        try:
            given = [np.inf if x is None else x for x in np.ravel(np.array(max_move, object))]
            moves = np.broadcast_to(np.array(given, float), len(names))
        except (TypeError, ValueError):
            moves = np.zeros(1)
        if not (moves > 0).all():
            raise InputError(
                f"max_move must be a number above 0, or one for each of {', '.join(names)}; "
                f"not {max_move!r}."
            )
        return cls(tuple(moves.tolist()), int(min_hold))

    def to_json(self) -> dict[str, Any]:
        """The settings that `of` takes. JSON has no infinity, so None stands for no limit."""
        moves = self.max_move and [move if move < np.inf else None for move in self.max_move]
        return {"max_move": moves, "min_hold": self.min_hold}

    def __bool__(self) -> bool:
        return self.max_move is not None or self.min_hold > 1

    def reach(self, actuator: Actuator) -> Array:
        """(rows, numbers): how far the next action may be from the last."""
        return np.where(actuator.held < self.min_hold, 0.0, np.array(self.max_move or [np.inf]))

    def clipped(self, actions: Array, actuator: Actuator, dtype: str) -> Array:
        """The nearest continuous actions that are within the limits even when cast to `dtype`."""
        last: Array = np.where(np.isnan(actuator.action), actions, actuator.action)
        rounding = 2 * float(np.finfo(dtype).eps) * (abs(last) + abs(actions))
        reach = np.maximum(self.reach(actuator) - rounding, 0.0)
        return actions.clip(last - reach, last + reach).astype(dtype).astype(float)

    def allowed(self, actuator: Actuator, space: DiscreteActions) -> Array:
        """(rows, labels): the discrete actions that are within the limits."""
        amounts = np.array(space.labels if self.max_move else range(len(space)), float)
        last = (actuator.action == np.arange(len(space))).astype(float) @ amounts[:, None]
        # A margin for rounding: 0.3 - 0.2 is more than 0.1.
        near = abs(amounts - last) <= self.reach(actuator) * (1 + 1e-12)
        return near | np.isnan(actuator.action)
