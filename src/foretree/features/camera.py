"""From observations with frames to a few columns, which any learner can take as the observation.

Lenses turn each frame into features. A `Memory` of those and of the actions supplies their motion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import all_finite, listing
from foretree.data.frames import Footage, Layout, Part
from foretree.data.names import UNNAMED
from foretree.data.schema import Field, Schema
from foretree.data.transitions import Transitions, sealed
from foretree.features.frames import Lens, blocks
from foretree.features.memory import Memory
from foretree.features.signals import in_order, runs_of
from foretree.regressors.networks import Array
from foretree.regressors.trees.grow import row_hashes
from foretree.support.errors import InputError

#: Where pixels themselves are the features, a frame is shrunk to about a square of this side.
THUMBNAIL_SIDE = 32
#: Motion is told from the last value of each signal, and its averages over 2 and 4 steps.
LAGS, SLOWEST = 2, 4


class Sighted(NamedTuple):
    """Observations that have been through the lenses."""

    features: np.ndarray  #: (rows, features)
    others: np.ndarray  #: (rows, numbers): the columns that are no frames, stacked
    origins: np.ndarray  #: (rows,): a hash of each observation


@dataclass(frozen=True, eq=False)
class Camera:
    """Its columns are the features, then their motion, then the observation's other fields."""

    schema: Schema  #: of the observations, frames and all
    lenses: tuple[Lens, ...]  #: one for each frame; with none, the features are thumbnails' pixels
    mixing: np.ndarray  #: (all that the lenses give, features)
    motion: np.ndarray  #: (entries of the memory, columns of motion)
    names: tuple[str, ...]  #: of the features and of their motion
    #: For each frame, (features, height, width): the pixels that each feature goes by.
    attention: tuple[np.ndarray, ...] = ()

    @cached_property
    def layouts(self) -> dict[int, Layout]:
        """By the place of its field, each frame's."""
        return {i: Layout(self.schema.fields[i].shape) for i in self.schema.frames}

    @cached_property
    def columns(self) -> Schema:
        """The schema of what the camera gives."""
        others = [f for i, f in enumerate(self.schema.fields) if i not in self.layouts]
        if self.lenses:
            return Schema((*map(Field, self.names), *others))
        sizes = [np.prod(x.small(THUMBNAIL_SIDE).shape) for x in self.layouts.values()]
        pixels = Field("pixel", (int(sum(sizes)),))
        in_bytes = not others and all(field.in_bytes for field in self.schema.fields)
        return Schema((pixels, *others), "uint8" if in_bytes else self.schema.dtype)

    @property
    def remembers(self) -> bool:
        return bool(len(self.motion))

    @cached_property
    def memory(self) -> Memory:
        """Of the features, and then of the action before them."""
        return memory_of(len(self.motion) // len(memory_of(1).rates))

    def features(self, parts: list[Array]) -> Array:
        """(rows, features), from `Schema.parts` at the frames' own size or shrunk.

        Those of an object that is out of sight are infinite.
        """
        frames = [
            (x if parts[i].shape[1] == np.prod(x.shape) else x.small(), parts[i])
            for i, x in self.layouts.items()
        ]
        if not self.lenses:
            pixels = [x.small().shrunk(x.shrunk(part), THUMBNAIL_SIDE) for x, part in frames]
            return np.concatenate([each.reshape(len(each), -1) for each in pixels], axis=1)
        given = [
            through(lens, layout.planar(part))
            for lens, (layout, part) in zip(self.lenses, frames, strict=True)
        ]
        return mixed(self.lenses, given, self.mixing)

    def others(self, parts: list[Array]) -> list[Array]:
        return [part for i, part in enumerate(parts) if i not in self.layouts]

    def parts(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        """`Schema.parts`. The frames may also be shrunk already, as `train` records them."""
        try:
            return self.schema.parts(observation)
        except InputError as error:
            try:
                return shrunk_schema(self.schema).parts(observation)
            except InputError:
                raise error from None

    def remembered(self, entries: Array | None, features: Array, previous: Array) -> Array:
        """The memory once `features` have come, after the `previous` action, as `acted` gives it.

        With no `entries`, it is that of something which has always been at rest.
        """
        last = 0.0 if entries is None else self._latest(entries)
        rows = np.concatenate([np.where(np.isinf(features), last, features), previous], axis=1)
        return self.memory.at_rest(rows) if entries is None else self.memory.step(entries, rows)

    def stacked(self, features: Array, entries: Array | None, others: list[Array]) -> Array:
        """Rows of `columns`. With no `entries`, nothing moves."""
        if entries is not None:
            features = self._latest(entries)
        elif self.lenses:
            features = np.where(np.isinf(features), 0.0, features)
        if self.motion.size:
            motion = (
                0 * features[:, :1] @ self.motion[:1] if entries is None else entries @ self.motion
            )
            others = [motion, *others]
        return np.concatenate([features, *others], axis=1)

    def _latest(self, entries: Array) -> Array:
        """The features, where what is out of sight stays as it was last seen."""
        places = np.flatnonzero((self.memory.ages == 0) & (self.memory.rates == 1))
        return np.take(entries, places[: self.mixing.shape[1]], axis=1)

    def named(self, parts: list[np.ndarray]) -> dict[str, np.ndarray]:
        """The inverse of `parts`."""
        small = shrunk_schema(self.schema).fields
        fields = (
            x if x.size == part.shape[1] else y
            for x, y, part in zip(self.schema.fields, small, parts, strict=True)
        )
        return Schema(tuple(fields)).named(parts)

    def step(
        self, entries: np.ndarray | None, observation: Any, previous: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """In a control loop: one row of `columns`, and the memory after it."""
        parts = self.parts(observation)[0]
        if len(parts[0]) != 1:
            raise InputError(f"A controller takes one row at a time, not {len(parts[0]):,}.")
        features = self.features(parts)
        if self.remembers:  # after a frame with blanks, motion starts again from rest
            is_known = entries is not None and all_finite(entries)
            entries = self.remembered(entries if is_known else None, features, previous)
        return self.stacked(features, entries, self.others(parts)), entries

    def sighted(self, footage: Footage) -> tuple[Sighted, Sighted]:
        """Before and after each row. Each frame, which is shrunk already, is looked at once."""
        wanted, places = np.unique([footage.now, footage.later], return_inverse=True)
        found = [
            (
                self.features(parts),
                np.hstack([np.zeros((len(parts[0]), 0), np.uint8), *self.others(parts)]),
                row_hashes(np.hstack(parts, dtype=np.float32)),
            )
            for parts in footage.blocks(wanted)
        ]
        columns = list(map(np.concatenate, zip(*found, strict=True)))
        now, later = (Sighted(*(x[rows] for x in columns)) for rows in places.reshape(2, -1))
        return now, later

    def watched(self, data: Transitions, space: ActionSpace | None = None) -> Transitions:
        """The log as the camera shows it. `space` is the policy's, if it may not be the log's."""
        if data.footage is None and set(self.columns.columns) <= set(data.schema.columns):
            return data
        if (footage := footage_for(shrunk_schema(self.schema), data)) is None:
            wanted = listing(f"{f.name}{list(f.shape) or ''}" for f in self.schema.fields)
            raise InputError(f"The log does not hold what the policy observes: {wanted}.")
        return self.shown(data, *self.sighted(footage), space)

    def shown(
        self, data: Transitions, now: Sighted, later: Sighted, space: ActionSpace | None = None
    ) -> Transitions:
        """`watched`, for a log whose frames have been `sighted`."""
        entries: Any = None, None
        if self.remembers:
            actions = data.encoded_actions
            if space is not None and space != data.action_space:
                actions = _recoded(data, space)
            actions = acted(actions, space or data.action_space)
            entries = traced(self.memory, data, now.features, later.features, actions)
        rows, following = (
            sealed(self.columns.joined([self.stacked(x.features, each, [x.others])]))
            for x, each in zip((now, later), entries, strict=True)
        )
        reads_frames = data.formula and not set(data.formula.names) <= {
            *(prefix + name for name in self.columns.columns for prefix in ("", "next_")),
            *data.action_names,
        }
        return data.replaced(
            observations=rows,
            next_observations=following,
            schema=self.columns.fitted_to(rows),
            origins=sealed(now.origins),
            formula=None if reads_frames else data.formula,
        )

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {"mixing": self.mixing, "motion": self.motion}
        for i, (lens, attention) in enumerate(zip(self.lenses, self.attention, strict=True)):
            named = lens.to_arrays() | {"attention": attention}
            arrays |= {f"{i}/{name}": array for name, array in named.items()}
        schema = replace(self.schema, fills=(), flagged=()).to_json()
        return {"schema": schema, "names": self.names, "lenses": len(self.lenses)}, arrays

    @classmethod
    def from_parts(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray], gives: Schema, actions: int
    ) -> Self:
        """The inverse of `to_parts`. Raises ValueError unless it `gives` those columns."""
        schema, count = Schema.from_json(settings["schema"]), range(settings["lenses"])
        own = [
            {name[2:]: x for name, x in arrays.items() if name.startswith(f"{i}/")} for i in count
        ]
        lenses, attention = tuple(map(Lens.from_arrays, own)), tuple(x["attention"] for x in own)
        names = tuple(map(str, settings["names"]))
        camera = cls(schema, lenses, arrays["mixing"], arrays["motion"], names, attention)
        small = shrunk_schema(schema)
        planes = [layout.planes for layout in camera.layouts.values()]
        maps = [(camera.mixing.shape[1], *each[1:]) for each in planes]
        shapes = [x.backgrounds.shape[1:] for x in lenses], [x.shape for x in attention]
        if lenses and shapes != (planes, maps):
            raise ValueError("its camera does not match its frames")
        parts = [np.zeros((1, field.size), np.float32) for field in small.fields]
        features, entries = camera.features(parts), None
        if camera.remembers:
            entries = camera.remembered(None, features, np.zeros((1, actions)))
        width = camera.stacked(features, entries, camera.others(parts)).shape[1]
        if camera.columns.fields != gives.fields or width != len(gives.columns):
            raise ValueError("its camera does not match its columns")
        return camera


def memory_of(signals: int) -> Memory:
    return Memory.of([0] * signals, LAGS, SLOWEST)


def acted(actions: Array, space: ActionSpace) -> Array:
    """Encoded actions as a memory holds them: (rows, numbers), with labels one-hot."""
    if not isinstance(space, DiscreteActions):
        return actions
    return (actions.reshape(-1, 1) == np.arange(len(space), dtype=float)).astype(float)


def mixed(lenses: Sequence[Lens], given: Sequence[Array], mixing: np.ndarray) -> Array:
    """What the lenses have `given`, as features. Those that are out of sight are infinite."""
    hidden = np.concatenate([x.hidden(y) for x, y in zip(lenses, given, strict=True)], axis=1)
    # Rounded, so that a state which recurs gives the very same numbers.
    features = np.floor(np.concatenate(given, axis=1) @ mixing * 2**18 + 0.5) / 2**18
    return np.where(hidden.astype(float) @ np.abs(mixing) > 0, np.inf, features)


def last_seen(rows: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Rows in order of time, with what is out of sight as it was before, or 0 in a `first` row."""
    is_known = ~np.isinf(rows) | first[:, None]
    latest = np.maximum.accumulate(np.arange(len(rows))[:, None] * is_known)
    return np.take_along_axis(np.where(np.isinf(rows), 0, rows), latest, axis=0)


def held(memory: Memory, rows: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The memory once each row has come. It starts at rest in those that are `first`."""
    first = first | np.roll(np.isnan(rows).any(axis=1), 1)
    rows = last_seen(rows, first)
    before = memory.before(rows, first.cumsum() - 1, rows[first], np.arange(len(rows)))
    return np.asarray(memory.step(before, rows))


def traced(
    memory: Memory, data: Transitions, now: np.ndarray, later: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The memory at each row of a log, and at the observation that follows it."""
    ordered, order = in_order(data)
    first = np.diff(runs_of(ordered), prepend=-1) > 0
    previous = np.where(first[:, None], 0, np.roll(actions[order], 1, axis=0))
    entries = held(memory, np.hstack([now[order], previous], dtype=float), first)[np.argsort(order)]
    later = np.where(np.isinf(later), last_seen(now[order], first)[np.argsort(order)], later)
    return entries, memory.step(entries, np.hstack([later, actions], dtype=float))


def footage_for(schema: Schema, data: Transitions) -> Footage | None:
    """A log's, with the fields of a `shrunk_schema`, if it has them. A lone frame needs no name."""
    theirs, parts = data.schema.fields, list[Part]()
    names = {field.name: i for i, field in enumerate(theirs)}
    if len(schema.fields) == 1 == len(data.schema.frames) and UNNAMED in (
        *names,
        schema.fields[0].name,
    ):
        names = {schema.fields[0].name: data.schema.frames[0]}
    if data.footage is None or not schema.frames or any(f.name not in names for f in schema.fields):
        return None
    for field in schema.fields:
        own, part = theirs[names[field.name]], data.footage.parts[names[field.name]]
        if own.categories != field.categories:
            part = field.numbers(Schema((own,)).unstack(np.asarray(part))[own.name])[:, None]
        elif own.shape != field.shape and {own.shape, field.shape} != {(), (1,)}:
            layout = Layout(own.shape)
            if names[field.name] not in data.schema.frames or layout.small().shape != field.shape:
                return None
            part = [layout.shrunk(row[None]).ravel() for row in part]
        parts.append(part)
    return replace(data.footage, parts=tuple(parts))


def full_schema(schema: Schema) -> Schema:
    """The fields, with frames at the size at which they were filmed."""
    fields = (replace(f, shape=f.full_shape or f.shape, full_shape=()) for f in schema.fields)
    return Schema(tuple(fields), schema.dtype)


def shrunk_schema(schema: Schema) -> Schema:
    """The fields, with frames at the size at which they are worked on."""
    fields = (
        replace(field, shape=Layout(field.shape).small().shape) if i in schema.frames else field
        for i, field in enumerate(schema.fields)
    )
    return Schema(tuple(fields), schema.dtype)


def through(lens: Lens, frames: Array) -> Array:
    """`Lens.features` of any number of planar frames."""
    if not isinstance(frames, np.ndarray):  # in a graph
        return lens.features(frames.astype(np.float32))
    return np.concatenate([np.zeros((0, len(lens.names))), *map(lens.features, blocks(frames))])


def _recoded(data: Transitions, space: ActionSpace) -> np.ndarray:
    """A log's actions, encoded by another space. A label that it lacks is -1."""
    logged = data.action_space
    if isinstance(space, DiscreteActions) and isinstance(logged, DiscreteActions):
        codes = {str(label): code for code, label in enumerate(space.labels)}
        return np.array([codes.get(str(x), -1) for x in logged.labels])[data.encoded_actions]
    if (
        isinstance(space, DiscreteActions)
        or isinstance(logged, DiscreteActions)
        or len(space) != len(logged)
    ):
        raise InputError(f"The policy's actions are {space}, but the log's are {logged}.")
    same = sorted(space.names) == sorted(logged.names)
    order = [logged.names.index(name) for name in space.names] if same else slice(None)
    return space.encode(data.actions[:, order])
