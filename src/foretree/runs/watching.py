"""`train` from frames: any trainer learns behind a camera, refitted as steps accumulate."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from foretree.data.frames import Layout
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.envs.experience import Env, Experience, space_schema
from foretree.features.camera import Camera, Sighted, acted
from foretree.models.encoders.choice import Choice, check_frames, choose_camera
from foretree.policy.policy import Policy
from foretree.policy.watching import Watching
from foretree.runs.checkpoint import State

if TYPE_CHECKING:
    from foretree.runs.loop import Setting, Trainer

#: The random steps from which the first camera is fitted.
FIRST_STEPS = 250
logger = logging.getLogger("foretree")


def with_small_frames(env: Env) -> Env:
    """The environment, with its frames shrunk to the size at which they are worked on."""
    check_frames(schema := space_schema(env.observation_space))
    shapes = {schema.fields[i].shape for i in schema.frames}
    if not (large := {shape for shape in shapes if Layout(shape).small().shape != shape}):
        return env

    def small(space: Any) -> Any:
        if isinstance(space, gym.spaces.Dict):
            return gym.spaces.Dict([(name, small(part)) for name, part in space.items()])
        if isinstance(space, gym.spaces.Tuple):
            return gym.spaces.Tuple(map(small, space))
        if space.shape not in large:
            return space
        bounds = space.low.min(), space.high.max()
        return gym.spaces.Box(*bounds, Layout(space.shape).small().shape, space.dtype)

    def shrunk(seen: Any) -> Any:
        if isinstance(seen, Mapping):
            return {name: shrunk(part) for name, part in seen.items()}
        if isinstance(seen, tuple):
            return tuple(map(shrunk, seen))
        return Layout(seen.shape).shrunk(seen[None])[0] if np.shape(seen) in large else seen

    return gym.wrappers.TransformObservation(env, shrunk, small(env.observation_space))


class Watched:
    """An `Experience` whose current observation is as a camera shows it."""

    def __init__(self, experience: Experience, camera: Camera) -> None:
        self._experience, self._camera, self.schema = experience, camera, camera.columns
        spaces = Watching(experience.env, camera, experience.action_space)
        self.env = SimpleNamespace(observation_space=spaces.observation_space)
        self._entries: np.ndarray | None = None
        self._row, self._steps = np.zeros(0), -1  # the latest, and the steps taken before it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._experience, name)

    def __len__(self) -> int:
        return len(self._experience)

    @property
    def stacked(self) -> np.ndarray:
        experience, space = self._experience, self._experience.action_space
        if self._steps != len(experience):
            entries, previous = None, np.zeros((1, len(space)))
            if experience.episode_steps and self._steps == len(experience) - 1:
                entries = self._entries
                previous = acted(space.encode(experience.steps[-1].action[None]), space)
            row, self._entries = self._camera.step(entries, experience.observation, previous)
            self._row, self._steps = self.schema.joined([row]), len(experience)
        return self._row


class WatchingTrainer:
    """A new trainer starts, on all the steps so far, whenever a clearly better camera is found.

    Args:
        method: Makes a trainer from a setting.
        schema: The environment's own, whose frames the camera is to take.
    """

    def __init__(
        self, setting: "Setting", method: Callable[["Setting"], "Trainer"], schema: Schema
    ) -> None:
        self._setting, self._method, self._schema = setting, method, schema
        self._trainer, self._choice = method(setting), Choice(None, "")
        self._chosen_from = 0  # rows
        self._sighted: list[tuple[Sighted, Sighted]] = []

    def round_length(self, steps_so_far: int) -> int:
        return self._trainer.round_length(steps_so_far) if self._chosen_from else FIRST_STEPS

    def step(self) -> None:
        self._trainer.step()

    def learn(self, data: Transitions) -> None:
        if not self._chosen_from:
            self._choose(data)
        self._trainer.learn(self.shown(data))

    def prepare(self, data: Transitions) -> None:
        if len(data) >= 2 * self._chosen_from and self._choose(data):
            self._trainer.learn(self.shown(data))
        self._trainer.prepare(self.shown(data))

    def policy(self) -> Policy | None:
        if (policy := self._trainer.policy()) is None:
            return None
        camera, note = self._choice
        return replace(policy, camera=camera, notes=(note, *policy.notes))

    def state(self) -> State:
        header, arrays = self._trainer.state()
        return header | {"camera": {"rows": self._chosen_from, "note": self._choice.note}}, arrays

    def restore(self, policy: Policy, state: State, data: Transitions) -> None:
        stored = state[0].get(
            "camera", {"rows": len(data), "note": "Frames are taken pixel by pixel."}
        )
        self._adopt(Choice(policy.camera, stored["note"]))
        self._chosen_from = stored["rows"]
        self._trainer.restore(policy.behind_camera, state, self.shown(data))

    def finish(self, data: Transitions) -> None:
        self._trainer.finish(self.shown(data))

    def shown(self, data: Transitions) -> Transitions:
        """The rows as the camera shows them. Only those that are new go through its lenses."""
        if (camera := self._choice.camera) is None:
            return data
        assert data.footage is not None
        if (known := sum(len(now.features) for now, _ in self._sighted)) < len(data):
            self._sighted.append(camera.sighted(data.footage[known:]))
        now, later = (
            Sighted(*(np.concatenate(column)[: len(data)] for column in zip(*side, strict=True)))
            for side in zip(*self._sighted, strict=True)
        )
        return camera.shown(data, now, later)

    def _choose(self, data: Transitions) -> bool:
        """Whether the camera has changed."""
        choice = choose_camera(data, self._choice if self._chosen_from else None)
        is_new, self._chosen_from = choice is not self._choice, len(data)
        if is_new:
            camera = choice.camera and replace(choice.camera, schema=self._schema)
            self._adopt(choice._replace(camera=camera))
            logger.info(f"After {len(data):,} steps: {choice.note}")
        return is_new

    def _adopt(self, choice: Choice) -> None:
        setting = self._setting
        if choice.camera is not None:
            watched: Any = Watched(setting.experience, choice.camera)
            setting = replace(setting, experience=watched)
        self._trainer, self._choice, self._sighted = self._method(setting), choice, []
