"""A camera in front of a policy: in a control loop, and as a wrapper of an environment."""

from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.history import action_fields
from foretree.data.schema import Schema
from foretree.envs.experience import Env
from foretree.envs.spaces import Category
from foretree.features.camera import Camera, acted, held
from foretree.policy.controller import Controller
from foretree.support.errors import InputError

if TYPE_CHECKING:
    from foretree.policy.policy import Policy


def by_column(camera: Camera, rows: np.ndarray, single: bool = True) -> dict[str, Any]:
    """Rows of the camera's columns, as the policy behind it takes them."""
    named = camera.columns.unstack(rows)
    return {name: values[0] for name, values in named.items()} if single else named


def as_remembered(actions: np.ndarray, space: ActionSpace) -> np.ndarray:
    """Codes, or amounts in the user's units, as a camera's memory takes them."""
    return np.asarray(
        acted(actions if isinstance(space, DiscreteActions) else space.scaled(actions), space)
    )


def along(
    camera: Camera, space: ActionSpace, features: np.ndarray, applied: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The camera's memory at each of some rows in order of time. `steps` count from each start."""
    previous, first = np.roll(applied, 1, axis=0), steps == 0
    goes_by_actions = camera.motion[camera.memory.signals >= features.shape[1]].any()
    if goes_by_actions and np.isnan(previous[~first]).any():
        raise InputError("This policy tells motion with the help of the actions: give each row's.")
    previous = np.where(first[:, None], 0, np.nan_to_num(as_remembered(previous, space)))
    return held(camera.memory, np.hstack([features, previous]), first)


class WatchingController(Controller):
    """The controller of a policy that has a camera."""

    def __init__(self, policy: "Policy") -> None:
        assert policy.camera is not None
        self._camera = policy.camera
        super().__init__(policy.behind_camera)

    def reset(self) -> None:
        super().reset()
        self._entries: np.ndarray | None = None

    def act(
        self, row: Any, applied: Any = None, forecast: Any = None, *, allowed: Any = None
    ) -> Any:
        shown, entries = self.shown(row, applied)
        action = super().act(shown, applied, forecast, allowed=allowed)
        self._entries = entries
        return action

    def shown(self, row: Any, applied: Any = None) -> tuple[dict[str, Any], np.ndarray | None]:
        """This step's observation as the camera shows it, and the camera's memory after it."""
        space = self.policy.action_space
        previous = np.zeros((1, len(space)))
        if self._loops is not None:
            last = self._loops.advised if applied is None else self._applied(applied)
            previous = as_remembered(last, space)
        rows, entries = self._camera.step(self._entries, row, previous)
        return by_column(self._camera, rows), entries

    def follow(self, history: Any) -> "WatchingController":
        if not len(history):
            return self
        fields = action_fields(self.policy.action_space, self.policy.action_names)
        try:
            parts, actions = self._camera.parts(history)[0], Schema(fields).stack(history)[0]
        except InputError as error:
            raise InputError(f"In history, where each row needs its action too: {error}") from None
        for i in range(len(actions)):
            shown, entries = self.shown(self._camera.named([part[[i]] for part in parts]))
            done = Schema(fields).unstack(actions[[i]])
            super().follow([shown | {name: values[0] for name, values in done.items()}])
            self._entries = entries
        return self


class Watching(gym.Wrapper[Any, Any, Any, Any]):
    """Its observations are the camera's columns. `space` is the actions of the camera's policy."""

    def __init__(self, env: Env, camera: Camera, space: ActionSpace) -> None:
        super().__init__(env)
        self._camera, self._space = camera, space
        self._entries: np.ndarray | None = None
        kind: Any = np.dtype(camera.columns.dtype)
        low, high = (0, 255) if kind == np.uint8 else (-np.inf, np.inf)
        self.observation_space = gym.spaces.Dict(
            {
                field.name: Category(field.categories)
                if field.categories
                else gym.spaces.Box(low, high, field.shape, kind)
                for field in camera.columns.fields
            }
        )

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self._entries = None
        return self._shown(observation, np.zeros((1, len(self._space)))), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        previous = acted(self._space.encode([action]), self._space)
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._shown(observation, previous), reward, terminated, truncated, info

    def _shown(self, observation: Any, previous: np.ndarray) -> dict[str, Any]:
        rows, self._entries = self._camera.step(self._entries, observation, previous)
        return by_column(self._camera, rows)
