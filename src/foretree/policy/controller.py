"""A policy in a control loop: its memory, and the limits on its moves."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import all_finite, as_array, name_key, suggestion
from foretree.data.history import action_fields, parts, with_lags
from foretree.data.names import by_name
from foretree.data.schema import Schema
from foretree.planning.limits import Actuator
from foretree.policy.core import Recurrent, first_best
from foretree.policy.sensors import refuse_failed
from foretree.regressors.networks import Array
from foretree.support.errors import InputError

if TYPE_CHECKING:
    from foretree.policy.policy import Policy

#: The most steps in a row for which a policy with a model goes on without a reading.
MOST_BLANKS = 5
NONE_LEFT = "No action that the log tried is both allowed and within the limits."


class Loops(NamedTuple):
    """Any number of control loops side by side, one for each row. The ONNX export traces this.

    Actions are (rows, numbers) in the user's units, or (rows, 1) codes.
    """

    actuator: Actuator
    advised: Array  #: the last decision; NaN until there is one
    memory: Any  #: a `Recurrent` core's, else empty

    @classmethod
    def started(cls, policy: "Policy", features: Array, applied: Array | None = None) -> "Loops":
        """At their first observation. `applied` is where the actuators stand, or NaN."""
        actuator = Actuator.unknown(len(features), policy.action_space)
        actuator = actuator if applied is None else actuator._replace(action=applied)
        core, memory = policy.core, ()
        if isinstance(core, Recurrent):
            memory = core.start(features, _encoded(policy, actuator.action))
        return cls(actuator, actuator.action, memory)

    def observed(self, policy: "Policy", features: Array, applied: Array | None = None) -> "Loops":
        """One step later. Where `applied` is None or NaN, the advice was followed."""
        action = (
            self.advised if applied is None else np.where(np.isnan(applied), self.advised, applied)
        )
        core, memory = policy.core, self.memory
        if isinstance(core, Recurrent):
            memory = core.remember(memory, features, _encoded(policy, action))
        return Loops(self.actuator.after(action), action, memory)

    def decided(
        self,
        policy: "Policy",
        features: Array,
        allowed: Array | None = None,
        forecast: Array | None = None,
    ) -> "Loops":
        """With the decision in `advised`: a code of -1 where no label is left."""
        space, limits, core = policy.action_space, policy.limits, policy.core
        if isinstance(space, DiscreteActions) and limits:
            within = limits.allowed(self.actuator, space)
            allowed = within if allowed is None else allowed & within
        if isinstance(core, Recurrent):
            chosen, memory = core.control(self.memory, forecast)
            chosen = first_best(chosen, allowed) if isinstance(space, DiscreteActions) else chosen
        else:
            chosen, memory = core.choose(features, allowed), ()
        if isinstance(space, DiscreteActions):
            return Loops(self.actuator, chosen[:, None].astype(float), memory)
        actions = space.in_units(chosen).astype(space.dtype).astype(float)
        actions = limits.clipped(actions, self.actuator, space.dtype) if limits else actions
        return Loops(self.actuator, actions, memory)


def _encoded(policy: "Policy", actions: Array) -> Array:
    space = policy.action_space
    return actions if isinstance(space, DiscreteActions) else space.scaled(actions)


def in_loops(policy: "Policy") -> Callable[..., np.ndarray]:
    """A function from each step's features (loops, features) to the loops' encoded actions."""
    loops = None

    def act(features: np.ndarray, applied: np.ndarray | None = None) -> np.ndarray:
        """`applied` is the encoded action before the first step, and is ignored later."""
        nonlocal loops
        space = policy.action_space
        discrete = isinstance(space, DiscreteActions)
        if loops is not None:
            loops = loops.observed(policy, features)
        elif applied is None or isinstance(space, DiscreteActions):
            loops = Loops.started(policy, features, None if applied is None else applied[:, None])
        else:
            loops = Loops.started(policy, features, space.in_units(applied))
        loops = loops.decided(policy, features, policy.mask(features, None))
        return loops.advised[:, 0].astype(int) if discrete else _encoded(policy, loops.advised)

    return act


class Controller:
    """What `Policy.controller` returns. Call `act` once for each step of the log's interval."""

    def __init__(self, policy: "Policy") -> None:
        self.policy = policy
        self.reset()

    def reset(self) -> None:
        """Forget the past, as at the start of an episode."""
        self._loops: Loops | None = None
        self._row: np.ndarray | None = None  # the last one with its history, if the policy has one
        self._blanks = 0

    def act(
        self, row: Any, applied: Any = None, forecast: Any = None, *, allowed: Any = None
    ) -> Any:
        """The action for this step's observation. After an error, the controller is as it was.

        Args:
            applied: What was really done after the last row, if not what was advised. With the
                first
                row: where the actuator stands, so that the controller takes over without a bump.
            forecast: By column, the coming values of disturbances, from the next row on.
            allowed: As for `Policy.act`.
        """
        policy, space = self.policy, self.policy.action_space
        features, loops, stacked, blanks = self._seen(row, applied)
        if isinstance(space, DiscreteActions):
            allowed = policy.mask(features, None if allowed is None else space.mask(allowed, 1))
        elif allowed is not None:
            raise InputError("allowed applies to discrete actions only.")
        loops = loops.decided(policy, features, allowed, self._forecast(forecast))
        if not isinstance(space, DiscreteActions):
            action = loops.advised[0].astype(space.dtype).reshape(space.shape)
        elif (code := int(loops.advised[0, 0])) >= 0:
            action = space.label(code)
        else:
            raise InputError(NONE_LEFT)
        self._loops, self._row, self._blanks = loops, stacked, blanks
        return action

    def follow(self, history: Any) -> "Controller":
        """Take in earlier rows, oldest first, each with the action that was taken."""
        policy, space = self.policy, self.policy.action_space
        if not len(history):
            return self
        observed = parts(policy.schema)[0] if policy.schema.history else policy.schema
        try:
            rows = Schema(observed.fields + action_fields(space, policy.action_names)).stack(
                history
            )[0]
        except InputError as error:
            raise InputError(f"In history, where each row needs its action too: {error}") from None
        for row, action in zip(*np.split(rows, [len(observed.columns)], axis=1), strict=True):
            if np.isnan(action).any():
                raise InputError("In history, an action is blank, or is none of the policy's.")
            named = observed.unstack(row[None])
            _, loops, self._row, self._blanks = self._seen(named, None)
            self._loops = loops._replace(advised=action[None].astype(float))
        return self

    def _seen(self, row: Any, applied: Any) -> tuple[np.ndarray, Loops, np.ndarray | None, int]:
        """The features, the loop once it has them, and the next `_row` and `_blanks`."""
        policy, schema, stacked, blanks = self.policy, self.policy.schema, None, 0
        applied = None if applied is None else self._applied(applied)
        if schema.history or (features := schema.plain_features(row)) is None:
            stacked = (parts(schema)[0] if schema.history else policy.noticing).stack(row)[0]
            if len(stacked) != 1:
                raise InputError(f"A controller takes one row at a time, not {len(stacked):,}.")
            if schema.history:
                last = applied if applied is not None or not self._loops else self._loops.advised
                stacked = with_lags(schema, stacked, self._row, last)
            features = schema.features(stacked)
            if not all_finite(stacked) and (failed := schema.failed(stacked)).any():
                blanks = self._blanks + 1
                if not (self._loops and isinstance(policy.core, Recurrent)) or blanks > MOST_BLANKS:
                    refuse_failed(schema, failed, True)
                features = np.where(failed[:, schema.feature_columns], np.nan, features)
        if self._loops is None:
            return features, Loops.started(policy, features, applied), stacked, blanks
        return features, self._loops.observed(policy, features, applied), stacked, blanks

    def _applied(self, applied: Any) -> np.ndarray:
        space = self.policy.action_space
        if isinstance(space, DiscreteActions):
            label = (
                applied.item() if isinstance(applied, np.ndarray) and applied.size == 1 else applied
            )
            try:
                return space.encode([label]).astype(float)[None]
            except InputError:
                hint = suggestion(label, space.labels)
                raise InputError(f"applied is {label!r}, which is not an action. {hint}") from None
        if isinstance(applied, Mapping):
            applied = [applied.get(name) for name in space.names]
        numbers = as_array(applied)
        if numbers.dtype == object or numbers.size != len(space) or not all_finite(numbers):
            raise InputError(
                f"applied must be a finite number for each of: {', '.join(space.names)}."
            )
        return numbers.astype(float).reshape(1, -1)

    def _forecast(self, forecast: Any) -> np.ndarray | None:
        """Features (1, steps, features), NaN where nothing is forecast."""
        if forecast is None:
            return None
        schema, core = self.policy.schema, self.policy.core
        if (named := by_name(forecast)) is None:
            raise InputError("forecast must give values by column, such as {'price': [0.1, 0.3]}.")
        steps = core.horizon if isinstance(core, Recurrent) else 0
        stacked = np.full((steps, len(schema.columns)), np.nan)
        places = {name_key(name): j for j, name in enumerate(schema.columns)}
        for name, values in named.items():
            if (j := places.get(name_key(name))) is None:
                raise InputError(f"forecast names {name!r}. {suggestion(name, schema.columns)}")
            field = next(each for each in schema.fields if schema.columns[j] in each.columns)
            values = field.numbers(as_array(values).reshape(-1))[:steps]
            stacked[: len(values), j] = values
        blank = np.isnan(stacked)[:, schema.feature_columns]
        return np.where(blank, np.nan, schema.features(stacked))[None] if steps else None
