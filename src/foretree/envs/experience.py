"""Running an environment, and keeping what happened."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from foretree.data.actions import ActionSpace, DiscreteActions, JointActions, declared_space
from foretree.data.cells import all_finite
from foretree.data.frames import Footage, differ
from foretree.data.schema import Schema
from foretree.data.transitions import Transitions
from foretree.envs.spaces import Category
from foretree.support.errors import ForetreeError, InputError, blame_environment, require_whole
from foretree.support.progress import progress_bar

Env = gym.Env[Any, Any]


@contextmanager
def opened(env: str | Env, keywords: dict[str, Any] | None = None) -> Iterator[Env]:
    """The environment itself, or one made from its name and `keywords`, and closed afterwards.

    The name is a Gymnasium id, or `module:name` for an id, class or function of that module.
    """
    if isinstance(env, gym.Env):
        yield env
        return
    if not isinstance(env, str):
        raise InputError(
            f"env must be a Gymnasium id or one gymnasium.Env, not {type(env).__name__}."
        )
    try:
        made = _made(env, keywords or {})
    except (gym.error.Error, ImportError) as error:
        raise InputError(f"Cannot make the environment {env!r}: {error}") from error
    except Exception as error:
        blame_environment(error, "as it was made")
        raise
    try:
        yield made
    finally:
        try:
            made.close()
        except Exception as error:  # it must not replace the result, or an error that carries one
            warnings.warn(f"The environment did not close: {error!r}", stacklevel=1)


def _made(name: str, keywords: dict[str, Any]) -> Env:
    module, _, attribute = name.rpartition(":")
    maker = getattr(import_module(module), attribute, None) if module else None
    if maker is None or attribute in gym.registry:
        return gym.make(name, **keywords)
    # An id of its own lets a checkpoint tell this environment and these keywords from others.
    spec = EnvSpec(
        f"{module}.{attribute}", lambda **given: maker(**given), disable_env_checker=True
    )
    return gym.make(spec, **keywords)


def space_schema(space: gym.Space[Any]) -> Schema:
    """The schema of an environment's observations."""
    problem = InputError(f"Observations from {space} are not supported: they must be numbers.")
    try:
        schema = Schema.learn([_named(_example(space, seed)) for seed in range(16)])
    except (ValueError, TypeError) as error:
        raise problem from error
    parts = space.spaces if isinstance(space, gym.spaces.Dict) else {}
    labels = {name: part.labels for name, part in parts.items() if isinstance(part, Category)}
    if any(field.categories is not None and field.name not in labels for field in schema.fields):
        raise problem
    fields = (replace(field, categories=labels.get(field.name)) for field in schema.fields)
    return replace(schema, fields=tuple(fields))


def _example(space: gym.Space[Any], seed: int) -> Any:
    """A member of `space`. A Box is not sampled, since that overflows between very wide bounds."""
    if isinstance(space, gym.spaces.Dict):
        return {name: _example(part, seed) for name, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_example(part, seed) for part in space)
    if isinstance(space, gym.spaces.Box):
        return np.zeros(space.shape, space.dtype).clip(space.low, space.high)
    sampler = deepcopy(space)
    sampler.seed(seed)
    return sampler.sample()


def _named(observation: Any) -> Any:
    return dict(enumerate(observation)) if isinstance(observation, tuple) else observation


class Step(NamedTuple):
    """One row of experience. Observations are `packed`, and the action is the environment's own."""

    observation: np.ndarray
    action: np.ndarray
    reward: float
    next_observation: np.ndarray
    terminated: bool
    truncated: bool
    episode: int
    propensity: float
    allowed: np.ndarray | None
    next_allowed: np.ndarray | None


def packed(schema: Schema, stacked: np.ndarray) -> np.ndarray:
    """One stacked observation. If frames are beside other numbers, as the bytes of each field."""
    if stacked.dtype != schema.dtype or not (kinds := _packed_types(schema)):
        return stacked
    with np.errstate(invalid="ignore"):
        parts = [x.astype(k) for x, k in zip(schema.split(stacked[None]), kinds, strict=True)]
    if not np.array_equal(schema.joined(parts)[0], stacked, equal_nan=True):
        return stacked
    return np.concatenate([part[0].view(np.uint8) for part in parts])


def _packed_types(schema: Schema) -> list[np.dtype]:
    """Empty if the stacked observation is as small."""
    in_bytes = [field.in_bytes and i in schema.frames for i, field in enumerate(schema.fields)]
    if schema.dtype == "uint8" or not any(in_bytes):
        return []
    return [np.dtype(np.uint8 if each else schema.dtype) for each in in_bytes]


def _footage(steps: Sequence[Step], schema: Schema) -> Footage:
    """The steps' own arrays, with no frame copied."""
    rows, places = list[np.ndarray](), []
    for step in steps:
        first = step.observation
        if not rows or (rows[-1] is not first and differ(rows[-1][None], first[None])[0]):
            rows.append(first)
        places.append(len(rows) - 1)
        rows.append(step.next_observation)
    kinds, parts = _packed_types(schema), [list[np.ndarray]() for _ in schema.fields]
    for row in rows:
        start, is_packed, row = 0, kinds and row.dtype == np.uint8, row.reshape(-1)
        for i, field in enumerate(schema.fields):
            kind = kinds[i] if is_packed else row.dtype
            end = start + field.size * kind.itemsize // row.itemsize
            parts[i].append(row[start:end].view(kind))
            start = end
    return Footage(tuple(parts), np.array(places), np.array(places) + 1)


def as_transitions(steps: Sequence[Step], schema: Schema, space: ActionSpace) -> Transitions:
    """Steps as columns. An unfinished episode is marked as truncated."""
    *columns, allowed, next_allowed = zip(*steps, strict=True)
    if schema.frames:
        columns[0] = columns[3] = ()
    arrays: list[Any] = list(map(np.array, columns))
    required, (truncated, episodes, propensities) = arrays[:-3], arrays[-3:]
    if schema.frames:
        required[0] = footage = _footage(steps, schema)
        schema = schema.fitted_to_footage(footage)
    else:
        schema = schema.fitted_to(required[0])
    masks: dict[str, Any] = {}
    if any(mask is not None for mask in allowed):
        anything = np.ones(len(space), bool)
        for name, column in (("allowed", allowed), ("next_allowed", next_allowed)):
            masks[name] = np.array([anything if mask is None else mask for mask in column])
    return Transitions(
        *required,
        truncated=truncated | np.append(episodes[1:] != episodes[:-1], True),
        episodes=episodes,
        propensities=propensities if np.isfinite(propensities).all() else None,
        action_space=space,
        schema=schema,
        **masks,
    )


class _Seen(NamedTuple):
    observation: Any
    stacked: np.ndarray
    allowed: np.ndarray | None
    packed: np.ndarray


class Experience:
    """Steps through an environment, resetting it as episodes end, and records every step.

    `observation` is the current one as the environment gave it, `stacked` is its batch of one, and
    `allowed` is the environment's `action_mask`, if it gives one.

    Args:
        earlier: Steps of an interrupted run, to go on from with a new episode.
        on_step: Called with each new step, before anything else happens.
    """

    def __init__(
        self,
        env: Env,
        seed: int,
        *,
        earlier: Sequence[Step] = (),
        on_step: Callable[[Step], None] | None = None,
    ) -> None:
        require_whole("seed", seed, 0)
        self.env = env
        self.schema, self.action_space = (
            space_schema(env.observation_space),
            declared_space(env.action_space),
        )
        self.curve: list[tuple[int, float]] = []  #: per finished episode: steps so far, its return
        self.episode_steps, self._had_blank = 0, False
        self._seed: int | None = int(seed)
        self.steps, self._on_step, self._return = list[Step](), on_step, 0.0
        for step in earlier:
            self._record(step)
        self._episode = earlier[-1].episode + 1 if earlier else 0
        self._current: _Seen | None = None

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def observation(self) -> Any:
        return self._now()[0]

    @property
    def stacked(self) -> np.ndarray:
        return self._now()[1]

    @property
    def allowed(self) -> np.ndarray | None:
        if (mask := self._now()[2]) is not None and not mask.any():
            raise InputError(
                f"The environment's action_mask allows nothing at step {len(self) + 1}."
            )
        return mask

    def step(self, action: Any, propensity: float = np.nan) -> bool:
        """Take `action`, in the environment's own terms; true if the episode is then over."""
        *_, allowed, start = self._now()
        try:
            # Copied, since an environment may change its argument.
            observation, reward, terminated, truncated, info = self.env.step(deepcopy(action))
        except Exception as error:
            blame_environment(error, f"at step {len(self) + 1:,}")
            raise
        reward = self._reward(reward)
        self._current = *_, next_allowed, following = self._seen(observation, info, terminated)
        outcome = reward, following, bool(terminated), bool(truncated)
        rest = self._episode, propensity, allowed, next_allowed
        over = self._record(step := Step(start, np.array(action), *outcome, *rest))
        if self._on_step is not None:
            self._on_step(step)
        self.episode_steps += 1
        if over:
            self._current, self._episode, self.episode_steps = None, self._episode + 1, 0
        return over

    def transitions(self, start: int = 0, stop: int | None = None) -> Transitions:
        """The steps from `start` to `stop`. An unfinished episode is marked as truncated."""
        return as_transitions(self.steps[start:stop], self.schema, self.action_space)

    def salvaged(self) -> Transitions | None:
        """The steps so far, for an error to carry. Rows that cannot be used must not hide it."""
        with suppress(ForetreeError):
            return self.transitions() if self.steps else None
        return None

    def learning_curve(self) -> np.ndarray:
        """(episodes, 2): the steps so far at each episode's end, and its undiscounted return."""
        return np.array(self.curve, float).reshape(-1, 2)

    def _reward(self, given: Any) -> float:
        try:
            reward = float(np.asarray(given).item())
        except (TypeError, ValueError):
            reward = np.nan
        if not np.isfinite(reward):
            raise InputError(
                f"The environment gave the reward {given} at step {len(self) + 1}. "
                "It must be one finite number."
            )
        return reward

    def _record(self, step: Step) -> bool:
        goes_on = self.steps and self.steps[-1].episode == step.episode
        self._return = step.reward + (self._return if goes_on else 0.0)
        self.steps.append(step)
        if over := step.terminated or step.truncated:
            self.curve.append((len(self), self._return))
        return over

    def _now(self) -> _Seen:
        if self._current is None:  # resets wait until needed: on a real plant they are costly
            try:
                observation, info = self.env.reset(seed=self._seed)
            except Exception as error:
                blame_environment(error, f"in the reset before step {len(self) + 1:,}")
                raise
            self._current, self._seed = self._seen(observation, info), None
        return self._current

    def _seen(self, observation: Any, info: dict[str, Any], terminal: bool = False) -> _Seen:
        mask = info.get("action_mask") if isinstance(self.action_space, DiscreteActions) else None
        # Copied, since an environment may write its next observation into the same array.
        stacked = self.schema.stack(_named(observation))[0].copy()
        if not (terminal or all_finite(stacked)):
            self._check_cells(stacked)
        if mask is not None and np.shape(mask) != (len(self.action_space),):
            raise InputError(
                f"The environment's action_mask has shape {np.shape(mask)} at step "
                f"{len(self) + 1}, but there are {len(self.action_space)} actions."
            )
        allowed = None if mask is None else np.array(mask, bool)
        return _Seen(observation, stacked, allowed, packed(self.schema, stacked[0]))

    def _check_cells(self, stacked: np.ndarray) -> None:
        infinite = np.isinf(stacked)
        column = self.schema.columns[(infinite if infinite.any() else np.isnan(stacked)).argmax()]
        if infinite.any():  # once recorded, such a row would make all the others unusable
            raise InputError(f"The environment's {column} is infinite at step {len(self) + 1}.")
        if not self._had_blank:
            self._had_blank = True
            warnings.warn(
                f"The environment's {column} is NaN at step {len(self) + 1}. Here and from now on, "
                "that is taken as a missing reading.",
                stacklevel=1,
            )


def collect(
    env: str | Env, *, steps: int, policy: Any = None, seed: int = 0, progress: bool | None = None
) -> Transitions:
    """Run `env` (an id or an environment) for `steps` steps.

    `policy` is a `Policy` or a function from an observation to an action. By default actions are
    uniformly random, and discrete ones have their propensities recorded.

    Ctrl-C or an error carries the steps so far as `data`, which is None if there are none.
    """
    require_whole("steps", steps)
    if policy is not None and not callable(policy) and not hasattr(policy, "act"):
        raise InputError(
            f"policy must be a Policy or a function of the observation, not {policy!r}."
        )
    with opened(env) as made, progress_bar("Collecting", steps, progress) as advance:
        experience = Experience(made, seed)
        choose = _chooser(experience, policy, seed)
        try:
            for _ in range(steps):
                experience.step(*choose())
                advance()
            return experience.transitions()
        except BaseException as error:
            vars(error)["data"] = experience.salvaged()
            raise


def _chooser(experience: Experience, policy: Any, seed: int) -> Callable[[], tuple[Any, float]]:
    """A function that gives the next action and its propensity (NaN if unknown)."""
    space = experience.action_space
    if (theirs := getattr(policy, "action_space", None)) is not None and not _fits(theirs, space):
        raise InputError(
            f"The policy's actions are {policy.actions}, but the environment takes "
            f"{experience.env.action_space}."
        )
    rng = np.random.default_rng([seed, 1])  # not the stream that the environment gets from `seed`
    controller = policy.controller() if getattr(policy, "needs_controller", False) else None

    def choose() -> tuple[Any, float]:
        if controller is not None and not experience.episode_steps:
            controller.reset()
        if hasattr(policy, "act"):
            action = (controller or policy).act(experience.observation, allowed=experience.allowed)
            if isinstance(space, JointActions):
                action = space.sent(space.encode([action])[0])
            return action, np.nan
        if policy is not None:
            return policy(experience.observation), np.nan
        if not isinstance(space, DiscreteActions):
            return space.decode(rng.uniform(-1, 1, len(space)))[0], np.nan
        mask = experience.allowed
        codes = range(len(space)) if mask is None else np.flatnonzero(mask)
        return space.sent(codes[rng.integers(len(codes))]), 1 / len(codes)

    return choose


def _fits(given: ActionSpace, taken: ActionSpace) -> bool:
    if isinstance(given, DiscreteActions) and isinstance(taken, DiscreteActions):
        return set(given.labels) <= set(taken.labels)
    return type(given) is type(taken) and len(given) == len(taken)
