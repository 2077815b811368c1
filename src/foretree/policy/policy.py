"""A finished policy: it takes the user's observations and answers in their labels and units."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from foretree.data.actions import (
    ActionSpace,
    ArrayActions,
    DiscreteActions,
    JointActions,
    space_from_json,
    space_to_json,
)
from foretree.data.cells import Label, all_finite
from foretree.data.history import stack_with_history
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.features.camera import Camera
from foretree.planning.limits import MoveLimits
from foretree.policy import files
from foretree.policy.allowed import ASK, AllowedActions
from foretree.policy.controller import Controller
from foretree.policy.core import KINDS, Core, Recurrent, core_class
from foretree.policy.explanation import Explanation, explained, noticing
from foretree.policy.familiar import FEWEST_ROWS, Familiar
from foretree.policy.sensors import failure_note, refuse_failed, refuse_misspelt, with_blanks
from foretree.policy.training import Training
from foretree.policy.watching import WatchingController, by_column
from foretree.support.atomic import PathLike
from foretree.support.errors import InputError, PolicyFileError


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """What `fit`, `train`, `fitted_q_iteration`, `anticipative_rl` and `load` return."""

    core: Core
    schema: Schema
    action_space: ActionSpace
    discount: float
    settings: Mapping[str, Any] = field(default_factory=dict)  #: the method, and what it chose
    notes: tuple[str, ...] = ()  #: why it chose so, and what the user should know
    learning_curve: np.ndarray | None = None  #: per training episode: steps so far, and its return
    training: Training | None = None  #: lets `evaluate` notice the rows that it learned from
    familiar: Familiar | None = None  #: tells states that are unlike those rows
    allowed_actions: AllowedActions | None = None  #: if those rows did not allow every action
    limits: MoveLimits = field(default_factory=MoveLimits)  #: what its controller keeps to
    action_names: tuple[str, ...] = ("action",)  #: the action's columns in the log
    #: What turns observations with frames into the columns of `schema`, if they have any.
    camera: Camera | None = None

    @cached_property
    def behind_camera(self) -> Self:
        """The policy of the camera's columns."""
        return replace(self, camera=None)

    def trained_on(self, data: Transitions, recipe: dict[str, Any] | None = None) -> Self:
        """This policy, with a record of the rows that trained it. Every learner ends with this."""
        rows = data.observations
        features = replace(self.schema, constants=()).features(rows)
        masks = data.allowed
        return replace(
            self,
            schema=self.schema.holding_constants(rows).noting_blanks(rows),
            action_names=data.action_names,
            training=Training.of(data, recipe),
            familiar=Familiar.of(features, data.episodes) if len(data) >= FEWEST_ROWS else None,
            allowed_actions=(
                None
                if masks is None or masks.all()
                else AllowedActions.of(features, masks, data.episodes)
            ),
        )

    @property
    def actions(self) -> list[Label]:
        """The labels in the order of the Q columns; for continuous actions, the numbers' names."""
        space = self.action_space
        return list(space.labels if isinstance(space, DiscreteActions) else space.names)

    @property
    def columns(self) -> list[str]:
        """The observation's columns, in the order in which a plain array must give them."""
        return (self.camera or self).schema.columns

    @property
    def has_memory(self) -> bool:
        """Whether a `controller` decides by more than the latest row."""
        moves = self.camera is not None and self.camera.remembers
        return moves or isinstance(self.core, Recurrent) or bool(self.limits)

    @property
    def needs_controller(self) -> bool:
        """Whether `act` on one row after another falls short: it has memory, or reads history."""
        return self.has_memory or bool(self.schema.history)

    def act(self, observation: Any, *, allowed: Any = None, history: Any = None) -> Any:
        """The action for one observation, or an array of them for a batch. Ties go to the first.

        An action in several columns of labels is a dict by column.

        Args:
            observation: An array, or values by column name (a mapping or a data frame). A blank
                in a column that had none in training is an error. In a data frame of several rows,
                such a row gets a blank action instead (None or NaN), and a warning counts them.
            allowed: The labels to choose among, or booleans in the order of `actions`. By default,
                those that training allowed in such a state.
            history: The episode's earlier rows, oldest first, each with the action that was taken.
                Without them, it is a fresh controller's first step. A loop should use `controller`.
        """
        if history is not None and self.has_memory:
            return self.controller().follow(history).act(observation, allowed=allowed)
        features, single, failed = self._features(observation, history)
        space = self.action_space
        if isinstance(space, DiscreteActions):
            given = None if allowed is None else space.mask(allowed, len(features))
            codes = self.core.choose(features, mask := self.mask(features, given, failed))
            if mask is not None and (codes < 0).any():
                problem = ASK if given is None else "no action that the log tried is allowed."
                raise InputError(f"Row {codes.argmin()}: {problem}")
            if single:
                return space.label(codes[0])
            if isinstance(space, ArrayActions) and failed is None:
                return space.arrays(codes)
            if isinstance(space, JointActions):
                named = space.by_column(codes).items()
                return {n: x if failed is None else with_blanks(x, failed) for n, x in named}
            actions = space.decode(codes)
        elif allowed is not None:
            raise InputError("allowed applies to discrete actions only.")
        else:
            actions = space.decode(self.core.choose(features, None))
        return actions[0] if single else actions if failed is None else with_blanks(actions, failed)

    def controller(self) -> Controller:
        """The policy for a control loop: it keeps the memory, and the limits on its moves."""
        return Controller(self) if self.camera is None else WatchingController(self)

    def with_reward(self, reward: str) -> Self:
        """A policy for another reward formula, such as a new setpoint, from the stored model."""
        core = self.core.with_reward(reward)
        note = (
            f"The reward was changed to {reward}, with no new data. Nothing has shown yet that "
            "this policy gains on practice: evaluate it on the log, read with that reward."
        )
        settings = {**self.settings, "method": "predictive control"}
        training = self.training and replace(self.training, recipe=None)
        return replace(self, core=core, settings=settings, notes=(note,), training=training)

    def mask(
        self, features: np.ndarray, given: np.ndarray | None, failed: np.ndarray | None = None
    ) -> np.ndarray | None:
        """What `core.choose` may choose among: as `given`, or else as training allowed.

        `failed` rows get no action anyway, so they are not left without a choice.
        """
        if given is None and self.allowed_actions is not None:
            given = self.allowed_actions.at(features)
        return given if given is None or failed is None else given | failed[:, None]

    def q_values(self, observation: Any, actions: Any = None, *, history: Any = None) -> Any:
        """Expected discounted returns: one for each of `self.actions`, -inf for those ruled out.

        A continuous policy gives one, for `actions` (by default its own).
        """
        features, single, failed = self._features(observation, history)
        if isinstance(self.action_space, DiscreteActions):
            if actions is not None:
                raise InputError("A discrete policy gives the Q-values of all actions; pass none.")
            values = self.core.q_values(features)
        else:
            scaled = (
                self.core.choose(features, None)
                if actions is None
                else self.action_space.encode(actions)
            )
            rows = len(scaled) if single else len(features)
            if len(scaled) not in (1, rows):
                raise InputError(f"There are {rows} observations but {len(scaled)} actions.")
            values = self.core.q_values(
                *(np.broadcast_to(x, (rows, x.shape[1])) for x in (features, scaled))
            )
        if failed is not None:
            return with_blanks(values, failed)
        return values[0] if single and len(values) == 1 else values

    def explain(self, observation: Any, *, allowed: Any = None, history: Any = None) -> Explanation:
        """Why `act` answers as it does for one observation, and whether the state is unusual."""
        if self.camera is not None:
            return self.behind_camera.explain(self._shown(observation, history), allowed=allowed)
        stacked = self._stack(observation, history)[0]
        if len(stacked) != 1:
            raise InputError(f"explain takes one observation, not a batch of {len(stacked):,}.")
        space = self.action_space
        if allowed is not None and isinstance(space, DiscreteActions):
            allowed = space.mask(allowed, 1)
        self.act(observation, allowed=allowed, history=history)  # refuse whatever that refuses
        mask = self.mask(self.schema.features(stacked), allowed)
        return explained(self.core, self.schema, space, self.familiar, stacked, mask)

    def save(self, path: PathLike) -> None:
        """Write the policy to `path`. A file already there is replaced whole or not at all."""
        header: dict[str, Any] = {
            "kind": self.core.kind,
            "schema": self.schema.to_json(),
            "actions": space_to_json(self.action_space),
            "discount": float(self.discount),
            "settings": dict(self.settings),
            "notes": self.notes,
            "action_names": self.action_names,
            "limits": self.limits.to_json(),
        }
        groups = {} if self.familiar is None else {"familiar": self.familiar.to_parts()}
        parts = {"core": self.core, "training": self.training, "allowed": self.allowed_actions}
        for name, part in (parts | {"camera": self.camera}).items():
            if part is not None:
                header[name], groups[name] = part.to_parts()
        arrays = files.grouped(groups)
        if self.learning_curve is not None:
            arrays["learning_curve"] = self.learning_curve
        files.write(path, header, arrays)

    def __repr__(self) -> str:
        method = self.settings.get("method", self.core.kind)
        count = sum(field.size for field in (self.camera or self).schema.fields)
        return f"Policy({method}, {count} columns, actions {self.actions})"

    def __str__(self) -> str:
        return "\n".join([repr(self), *self.settings.get("rule", ())])

    def _features(
        self, observation: Any, history: Any
    ) -> tuple[np.ndarray, bool, np.ndarray | None]:
        """The features, whether the observation is single, and any rows that get no action."""
        if self.camera is not None:
            return self.behind_camera._features(self._shown(observation, history), None)
        schema = self.schema
        if not schema.history and (row := schema.plain_features(observation)) is not None:
            return row, True, None
        stacked, single = self._stack(observation, history)
        if all_finite(stacked):
            return schema.features(stacked), single, None
        refuse_misspelt(schema, observation)
        if not (failed := schema.failed(stacked)).any():
            return schema.features(stacked), single, None
        if len(stacked) == 1 or not hasattr(observation, "columns"):
            refuse_failed(schema, failed, single)
        warnings.warn(failure_note(schema, failed), stacklevel=3)
        return schema.features(stacked), single, np.asarray(failed.any(axis=1))

    def _shown(self, observation: Any, history: Any) -> dict[str, Any]:
        """By the camera. Without a history, nothing moves."""
        camera = self.camera
        assert camera is not None
        if history is not None:
            return WatchingController(self).follow(history).shown(observation)[0]
        parts, single = camera.parts(observation)
        rows = camera.stacked(camera.features(parts), None, camera.others(parts))
        return by_column(camera, rows, single)

    @cached_property
    def noticing(self) -> Schema:
        return noticing(self.schema)

    def _stack(self, observation: Any, history: Any) -> tuple[np.ndarray, bool]:
        if self.schema.history:
            return stack_with_history(self.noticing, observation, history)
        return self.noticing.stack(observation)


def load(path: PathLike) -> Policy:
    """Read a policy that `Policy.save` wrote. The file holds numbers and text, and runs no code."""
    return stored_policy(path, *files.read(path))


def stored_policy(path: PathLike, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Policy:
    if header.get("kind") == files.SYSTEM:
        raise PolicyFileError(f"{path} holds a model from identify, not a policy. See fit.")
    if (kind := header.get("kind")) not in list(KINDS):
        raise PolicyFileError(
            f"{path} holds a policy of the unknown kind {kind!r}. Upgrade foretree."
        )
    folder = partial(files.under, arrays=arrays)

    def part(name: str, read: Callable[..., Any], *sizes: Any) -> Any:
        return read(header[name], folder(name), *sizes) if name in header else None

    try:
        schema, space = Schema.from_json(header["schema"]), space_from_json(header["actions"])
        core = core_class(kind).from_stored(header["core"], folder("core"), schema, space)
        familiar, moves = folder("familiar"), header.get("limits", {})
        if "blanks" in familiar:  # where format 1 kept them
            schema = replace(schema, blanks=tuple(familiar["blanks"].tolist()))
        names = header.get("action_names", getattr(space, "names", ["action"]))
        sizes = schema.n_features, len(space)
        return Policy(
            *(core, schema, space, header["discount"], header["settings"], tuple(header["notes"])),
            learning_curve=arrays.get("learning_curve"),
            training=part("training", Training.from_parts),
            familiar=Familiar.from_parts(familiar, schema.n_features) if familiar else None,
            allowed_actions=part("allowed", AllowedActions.from_parts, *sizes),
            limits=MoveLimits.of(moves.get("max_move"), moves.get("min_hold"), space),
            action_names=tuple(map(str, names)),
            camera=part("camera", Camera.from_parts, schema, len(space)),
        )
    except (LookupError, TypeError, ValueError) as error:
        raise PolicyFileError(f"{path} is damaged: {error}.") from error
