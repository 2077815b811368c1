"""Arrays, Python values and pandas frames as Polars frames with flat columns."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import listing, name_key
from foretree.data.names import flattened
from foretree.logs.header import column_names
from foretree.logs.options import CONVENTIONAL, Options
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
        "truncated": "timeouts truncations",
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
    named = flattened({k: list(v) if isinstance(v, tuple) else v for k, v in arrays.items()})
    named = {
        name: values
        for name, values in named.items()
        if hasattr(values, "__len__") and not isinstance(values, str | bytes)
        if getattr(values, "ndim", 1)
    }
    wanted = options.expected
    # In D4RL's layout, rows follow each other and flags end the episodes.
    d4rl = {"observations", "actions"} <= named.keys() and bool(
        {"terminals", "timeouts"} & {*named}
    )
    own = {n for n in named if not wanted.isdisjoint(map(name_key, (n, n.partition(".")[0])))}
    named = {n: x for n, x in named.items() if n in own or not (d4rl and n.startswith(_EXTRAS))}
    rows = max((len(named[name]) for name in own or named), default=0)
    for name, values in named.items():  # MATLAB's users often keep time along the rows
        if len(values) != rows and getattr(values, "shape", ())[1:] == (rows,):
            named[name] = values.T
    spare = [n for n in named if n not in own and n not in _ARRAY_NAMES and len(named[n]) != rows]
    small = [name for name in spare if 2 * len(named[name]) < rows]
    faults = {
        name: f"{source}: each array needs one entry per row, but {name!r} has "
        f"{len(named[name]):,}, not {rows:,}. If it is not needed, list it in ignore."
        for name in spare
        if name not in small
    }
    columns = [pl.repeat(None, rows, eager=True).alias(name) for name in faults]
    for name, values in named.items():
        if name in spare:
            continue
        head, dot, tail = name.partition(".")
        if name not in own and (usual := _ARRAY_NAMES.get(head)) and usual not in named:
            name = usual + dot + tail
        shape = getattr(values, "shape", ())[1:]
        if name in CONVENTIONAL and shape == (1,):
            values = values[:, 0]
        if options.header and shape == (len(options.header),):
            columns += map(series, options.header, values.T, [source] * shape[0])
        else:
            columns.append(series(name, values, source))
    if len({len(column) for column in columns}) > 1:
        lengths = listing(f"{column.name} {len(column):,}" for column in columns)
        raise InputError(f"{source}: each array needs one entry per row, but they have: {lengths}.")
    notes = (f"{source}: too short to be columns: {listing(sorted(small))}.",) * bool(small)
    frame = pl.DataFrame(columns)
    return Part(source, frame, folder=folder, notes=notes, faults=faults, in_order=d4rl)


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
