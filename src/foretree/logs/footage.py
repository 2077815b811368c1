"""A table's columns as footage, where some are frames: nothing is stacked, or copied."""

import zlib
from dataclasses import replace

import numpy as np
import polars as pl

from foretree.data.frames import Footage, Layout
from foretree.data.schema import Field, Schema
from foretree.data.transitions import Transitions, sealed
from foretree.logs import video
from foretree.logs.images import holds_images, load_images
from foretree.logs.observations import Column, field_numbers, read_column, stack_for
from foretree.logs.table import Table
from foretree.support.errors import InputError

_GLIMPSE_SIDE = 16


def without_numbering(table: Table, names: list[str]) -> list[str]:
    """The columns, but for those that only say which frame of a video is meant."""
    videos = [name for name in names if video.is_video(table, name)]
    return [name for name in names if name not in [video.numbering(table, x) for x in videos]]


def with_next_frames(table: Table, names: list[str]) -> Table:
    """With the next frames that `write_log` left blank, from the rows of the following steps."""
    for name in names:
        if not {name, twin := f"next_{name}", "episode", "step"} <= set(table.names):
            continue
        own, later, episode, step = map(table.raw, (name, twin, "episode", "step"))
        if later.has_nulls() and own.dtype == later.dtype and step.dtype.is_integer():
            rows = {key: row for row, key in enumerate(zip(episode, step - 1, strict=True))}
            found = np.array([rows.get(key, -1) for key in zip(episode, step, strict=True)])
            blank = later.is_null().to_numpy()
            problem = "is blank, and the next step's row is gone. Select rows after read_log."
            table.refuse(blank & (found < 0), twin, problem)
            places = np.where(blank, len(own) + found, np.arange(len(own)))
            table = table.replacing([pl.concat([later, own]).gather(places)])
    return table


def as_footage(
    table: Table,
    schema: Schema,
    columns: list[Column],
    twins: dict[str, tuple[str, Column]],
    now: np.ndarray,
    later: np.ndarray,
) -> tuple[Schema, Footage]:
    """Row `later` follows row `now`, but for a column that has a twin, of this name and values."""
    names = [field.name for field in schema.fields]
    parts = field_numbers(table, schema, names, columns)
    footage = Footage(tuple(map(sealed, parts)), now, later)
    if twins:
        following = [part[later] for part in parts]
        for i, field in enumerate(schema.fields):
            if field.name in twins:
                name, values = twins[field.name]
                following[i] = field_numbers(table, Schema((field,)), [name], [values])[0][now]
        footage = Footage.of(footage.take(now), following, [False] * len(parts))
    fields = (
        replace(x, full_shape=video.frame_shape(table, x.name))
        if video.is_video(table, x.name)
        else x
        for x in schema.fields
    )
    return replace(schema, fields=tuple(fields)), footage


def parts_for(table: Table, schema: Schema, names: list[str] | None) -> list[np.ndarray]:
    """`stack_for`, as `Schema.parts`. Frames may be larger than the schema's, and are shrunk."""
    if names and len(names) != len(schema.fields):
        raise InputError(
            f"observation names {len(names)} columns; the policy has {len(schema.fields)}."
        )
    parts = []
    for i, field in enumerate(schema.fields):
        name = names[i] if names else table.find(field.name)
        if i in schema.frames and name is not None:
            if not table.is_text(name) or not holds_images(table.column(name)):
                frames = read_column(table, name)
                if isinstance(frames, np.ndarray) and frames.ndim > 2:
                    small = Layout(frames.shape[1:]).shrunk
                    frames = np.concatenate([small(x[None]) for x in frames])
            else:
                frames = load_images(table, name, table.column(name), shrunk=True)
            parts += field_numbers(table, Schema((field,)), [name], [frames])
        else:
            own = stack_for(table, Schema((field,)), names and [names[i]])
            parts.append(own.reshape(len(table), -1))
    return parts


def abridged(data: Transitions) -> Transitions:
    """The log with thumbnails for frames, which is all that its checks need."""
    if (footage := data.footage) is None or not data.schema.has_large_frames:
        return data
    layouts = {i: Layout(data.schema.fields[i].shape) for i in data.schema.frames}
    fields = list(data.schema.fields)
    for i, layout in layouts.items():
        fields[i] = Field(fields[i].name, (int(np.prod(layout.small(_GLIMPSE_SIDE).shape)),))
    schema, rows, marks = Schema(tuple(fields), data.schema.dtype), [], []
    wanted, places = np.unique([footage.now, footage.later], return_inverse=True)
    for parts in footage.blocks(wanted):
        marks += [zlib.crc32(row) for row in np.hstack([parts[i] for i in layouts])]
        for i, layout in layouts.items():
            parts[i] = layout.shrunk(parts[i], _GLIMPSE_SIDE).reshape(len(parts[i]), -1)
        rows.append(schema.joined(parts))
    now, later = np.concatenate(rows)[places.reshape(2, -1)]
    origins = np.array(marks, np.uint64)[places.reshape(2, -1)[0]]
    return data.replaced(
        observations=now, next_observations=later, schema=schema.fitted_to(now), origins=origins
    )
