"""Arrays, Python values and pandas frames as Polars frames with flat columns."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import listing, name_key
from foretree.data.names import flattened
from foretree.logs.header import column_names
from foretree.logs.options import CONVENTIONAL, RUN, Options
from foretree.logs.table import Part
from foretree.support.errors import InputError

#: The names that D4RL, Minari and Stable-Baselines3 give their arrays.
_ARRAY_NAMES = {
    name: column
    for column, names in {
        "observation": "observations obs states",
        "next_observation": "next_observations next_obs next_states",
        "action": "actions",
        "reward": "rewards",
        "terminated": "terminals terminations",
        "truncated": "timeouts truncations episode_terminals",
        "episode": "episodes",
        "propensity": "propensities",
    }.items()
    for name in names.split()
}
_EXTRAS = ("infos.", "metadata.")


def part_of_arrays(
    arrays: Mapping[Any, Any], source: str, options: Options, folder: Path = Path()
) -> Part:
    """Arrays or lists with one entry for each row, by name. Settings beside them are left out."""
    named = flattened({key: _by_field(values) for key, values in arrays.items()})
    whole = {name: values for name, values in named.items() if _length(values) is not None}
    named = _without_group(whole, options)
    # In D4RL's layout, rows follow each other and flags end the episodes.
    d4rl = {"observations", "actions"} <= {*named} and bool({"terminals", "timeouts"} & {*named})
    extras = _EXTRAS if d4rl else ()
    named = {n: x for n, x in named.items() if _is_wanted(n, options) or not n.startswith(extras)}
    if runs := _runs(whole, options) or _runs(named, options):
        parts = [part_of_arrays(run, f"{source}, run {i}", options) for i, run in enumerate(runs)]
        frames = (x.frame.with_columns(**{RUN: i}) for i, x in enumerate(parts))
        frame = pl.concat(frames, how="diagonal_relaxed")
        return replace(parts[0], name=source, frame=frame, folder=folder)
    own = [name for name in named if _is_wanted(name, options)]
    named = {x if x in own else _usual(x, named): values for x, values in named.items()}
    if _length(named.get("observation")) == (_length(named.get("action")) or -2) + 1:
        seen = named["observation"]  # with the one that follows the last action
        named |= {"observation": seen[:-1], "next_observation": seen[1:]}
    return replace(_part(named, own, source, options), folder=folder, in_order=d4rl)


def _part(named: dict[str, Any], own: list[str], source: str, options: Options) -> Part:
    """The arrays as columns. Those that the options name, `own`, say how many rows there are."""
    width = len(options.header)
    for name, values in named.items():  # MATLAB's users often keep time along the rows
        if getattr(values, "ndim", 1) == 2 and len(values) == width != values.shape[1]:
            named[name] = values.T
    rows = max((len(named[name]) for name in own or named), default=0)
    columns, small, faults = list[pl.Series](), [], {}
    for name, values in named.items():
        if len(values) != rows and getattr(values, "shape", ())[1:] == (rows,):
            values = values.T
        shape = getattr(values, "shape", ())[1:]
        if len(values) == rows or name in (*own, *_ARRAY_NAMES.values()):
            if width and shape == (width,):
                columns += map(series, options.header, values.T, [source] * width)
            else:
                lone = shape == (1,) and name_key(name) in (*CONVENTIONAL, *options.numeric)
                columns.append(series(name, values[:, 0] if lone else values, source))
        elif 2 * len(values) < rows:
            small.append(name)
        else:
            columns.append(pl.repeat(None, rows, eager=True).alias(name))
            faults[name] = (
                f"{source}: each array needs one entry per row, but {name!r} has "
                f"{len(values):,}, not {rows:,}. If it is not needed, list it in ignore."
            )
    if len({len(column) for column in columns}) > 1:
        lengths = listing(f"{column.name} {len(column):,}" for column in columns)
        raise InputError(f"{source}: each array needs one entry per row, but they have: {lengths}.")
    notes = (f"{source}: too short to be columns: {listing(sorted(small))}.",) * bool(small)
    return Part(source, pl.DataFrame(columns), notes=notes, faults=faults)


def _length(values: Any) -> int | None:
    """None for a setting."""
    is_column = hasattr(values, "__len__") and not isinstance(values, str | bytes)
    return len(values) if is_column and getattr(values, "ndim", 1) > 0 else None


def _by_field(values: Any) -> Any:
    """An array of records as its fields, and a tuple as a column."""
    if fields := getattr(getattr(values, "dtype", None), "names", None):
        return {name: values[name] for name in fields}
    return list(values) if isinstance(values, tuple) else values


def _is_wanted(name: str, options: Options) -> bool:
    return not options.expected.isdisjoint(map(name_key, (name, name.partition(".")[0])))


def _usual(name: str, named: dict[str, Any]) -> str:
    head, dot, tail = name.partition(".")
    usual = _ARRAY_NAMES.get(head, head)
    return name if usual in named else usual + dot + tail


def _without_group(named: dict[str, Any], options: Options) -> dict[str, Any]:
    """Without the name of the struct or group that holds the longest arrays, unless it is used."""
    longest = max(map(len, named.values()), default=0)
    groups = [name.rpartition(".")[0] + "." for name, x in named.items() if len(x) == longest]
    prefix = commonprefix(groups).rpartition(".")[0] + "."  # noqa: RUF071
    bare = {name.removeprefix(prefix): values for name, values in named.items()}
    is_used = any(_is_wanted(x, options) for name in named for x in (name, _usual(name, {})))
    return named if is_used or len(bare) < len(named) else bare


def _runs(named: dict[str, Any], options: Options) -> list[dict[str, Any]]:
    """Each run's arrays: from numbered groups, or where a reward or a time has a list for each."""
    groups: dict[int, dict[str, Any]] = {}
    for name, values in named.items():
        if (found := re.fullmatch(r"\D*(\d+)\.(.+)", name)) and not _is_wanted(name, options):
            groups.setdefault(int(found[1]), {})[found[2]] = values
    if sum(map(len, groups.values())) == len(named) and len(groups) > 1:
        return [groups[number] for number in sorted(groups)]
    for name, values in named.items():
        if (
            name_key(_usual(name, {})) in options.numeric
            and (_length(next(iter(values), 0)) or 0) > 1
        ):
            whole = {key: x for key, x in named.items() if len(x) == len(values)}
            return [{key: x[i] for key, x in whole.items()} for i in range(len(values))]
    return []


def series(name: str, values: Any, source: str) -> pl.Series:
    """A column of any Python values. Where they are of several types, it is text."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    try:
        if isinstance(values, np.ndarray) and values.dtype != object:
            if values.dtype.kind in "mM":
                values = values.astype(f"{values.dtype.kind}8[us]")
            return pl.Series(name, values.astype(values.dtype.newbyteorder("="), copy=False))
        cells = [None if isinstance(cell, float) and cell != cell else cell for cell in values]
        if cells and all(isinstance(cell, np.ndarray) for cell in cells):
            return pl.Series(name, np.stack(list(values)))
        if len(kinds := set(map(type, cells)) - {type(None)}) > 1 and not kinds <= {int, float}:
            cells = [None if cell is None else _unmistakable(cell) for cell in cells]
        return pl.Series(name, cells, strict=False)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{source}: cannot read column {name!r}: {brief(error)}") from error


def frame_of_pandas(frame: Any, source: str) -> pl.DataFrame:
    """A pandas frame, with its index as columns if that has names or dates. Needs no PyArrow."""
    if frame.index.name is None and frame.index.dtype.kind == "M":
        frame = frame.rename_axis("index")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for name, (_, column) in zip(column_names(frame.columns, source), frame.items(), strict=True):
        if getattr(column.dtype, "tz", None):
            column = column.dt.tz_convert(None)
        plain = isinstance(column.dtype, np.dtype) and column.dtype != object
        values = column.to_numpy() if plain else column.astype(object).to_numpy(na_value=None)
        made = series(name, values, source)
        is_category = column.dtype == "category" and made.dtype == pl.String
        columns.append(made.cast(pl.Categorical) if is_category else made)
    return pl.DataFrame(columns)


def leaves(
    columns: dict[str, pl.Series], like: Any = None, prefix: str = ""
) -> Iterator[pl.Series]:
    """Nested columns as flat ones such as `state.angle`, in the order of the record `like`."""
    like = like if isinstance(like, dict) else {}
    keys = [key for key in {**like, **columns} if key in columns]
    for key in sorted(keys, key=int) if prefix and all(map(str.isdecimal, keys)) else keys:
        if (column := columns[key]).dtype == pl.Struct:
            yield from leaves(column.struct.unnest().to_dict(), like.get(key), f"{prefix}{key}.")
        else:
            yield column.alias(prefix + key)


def cell_text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def brief(error: BaseException) -> str:
    return str(error).partition("\n")[0][:200]


def _unmistakable(cell: Any) -> str:
    """A cell of a mixed column. A number gets a form that no decimal mark can misread."""
    text = cell_text(cell)
    return (
        text + "0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text
    )
