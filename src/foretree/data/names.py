"""Finding the parts of an observation by name, in mappings and data frames."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from foretree.data.cells import as_array, name_key, suggestion
from foretree.support.errors import InputError

#: The name of the only field of observations that come as a plain array.
UNNAMED = "observation"
#: The name of the only field, always 0, of a log that observes nothing. Nobody has to supply it.
NOTHING = "(nothing)"


def spread_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """The columns that an array takes in a flat table."""
    return [f"{name}_{i}" for i in range(math.prod(shape))] if shape else [name]


def flattened(nested: Mapping[Any, Any] | tuple[Any, ...]) -> dict[str, Any]:
    """Nested dictionaries and tuples as one level, with names such as `arm.angle`."""

    def leaves(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items() if isinstance(node, Mapping) else enumerate(node):
            if isinstance(value, Mapping | tuple):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(leaves(nested, ""))


def by_name(observations: Any) -> dict[str, Any] | None:
    """The columns of a mapping, data frame, pandas row or list of mappings; None for arrays.

    A named tuple is a mapping here.
    """
    observations = _as_mapping(observations)
    if isinstance(observations, Mapping):
        return flattened(observations)
    if hasattr(observations, "columns"):
        return {str(name): observations[name] for name in observations.columns}
    if hasattr(observations, "iloc") and all(isinstance(name, str) for name in observations.index):
        return dict(observations.items())
    first = observations[0] if isinstance(observations, list) and observations else None
    if isinstance(_as_mapping(first), Mapping):
        rows = [flattened(_as_mapping(row)) for row in observations]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}
    return None


def _as_mapping(row: Any) -> Any:
    return row._asdict() if hasattr(row, "_asdict") else row


def lookup(fields: list[tuple[str, tuple[int, ...]]], named: dict[str, Any]) -> list[Any]:
    """The values of each (name, shape), under that name or spread over its table columns."""
    if fields == [(NOTHING, ())]:
        return [np.zeros(np.shape(next(iter(named.values()), 0))[:1])]
    # A table keeps a part called `step` or `reward` apart from its own columns by this prefix.
    prefix = f"{UNNAMED}."
    named = named | {n.removeprefix(prefix): v for n, v in named.items() if n.startswith(prefix)}
    if all(name in named for name, _ in fields):
        return [named[name] for name, _ in fields]
    loose = {name_key(name): values for name, values in named.items()} | named

    def key(name: str) -> str:
        return name if name in loose else name_key(name)

    found = []
    for name, shape in fields:
        if key(name) in loose:
            found.append(loose[key(name)])
            continue
        columns = spread_names(name, shape)
        for column in columns:
            if key(column) not in loose:
                hint = suggestion(column, named)
                raise InputError(f"The observation has no column {column!r}. {hint}")
        spread = np.stack([as_array(loose[key(column)]) for column in columns], axis=-1)
        found.append(spread.reshape(*spread.shape[:-1], *shape))
    return found


def resolved(name: str, known: list[str], reader: str) -> str:
    """The one of `known` that `name` spells. `reader` is the setting that gave it."""
    alike = [each for each in known if name_key(each) == name_key(name)]
    if name not in known and len(alike) != 1:
        raise InputError(f"{reader} names {name!r}, which is no column. {suggestion(name, known)}")
    return name if name in known else alike[0]
