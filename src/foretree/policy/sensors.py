"""Failed sensors: blanks in columns that had none in training, from which nothing can be told."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from foretree.data.cells import CellError, listing, name_key, suggestion
from foretree.data.names import flattened
from foretree.data.schema import Schema
from foretree.support.errors import InputError

_PROBLEM = "is blank, and never was in training. If its sensor has failed, no action is known."


def refuse_failed(schema: Schema, failed: np.ndarray, single: bool) -> None:
    """Raise an error that names the first cell that `Schema.failed` found."""
    row, column = divmod(int(failed.argmax()), failed.shape[1])
    if single:
        raise InputError(f"Column {schema.columns[column]!r} {_PROBLEM}")
    raise CellError(row, schema.columns[column], _PROBLEM)


def failure_note(schema: Schema, failed: np.ndarray) -> str:
    """How many of a table's rows get no action, and which columns are to blame."""
    names = listing(repr(schema.columns[j]) for j in np.flatnonzero(failed.any(axis=0)))
    return (
        f"{failed.any(axis=1).sum():,} of {len(failed):,} rows have no action: they are blank in "
        f"{names}, which had no blanks in training."
    )


def refuse_misspelt(schema: Schema, rows: Any) -> None:
    """In a list of mappings, refuse a row that lacks a column and has a key of its own instead.

    It would otherwise pass for a blank, in a column where those are ordinary.
    """
    if not (isinstance(rows, list) and rows and all(isinstance(row, Mapping) for row in rows)):
        return
    keys = [flattened(row).keys() for row in rows]
    known = {*schema.columns, *(field.name for field in schema.fields)}
    anywhere = set[str]().union(*keys)
    loose = set(map(name_key, known))
    wanted = {key for key in anywhere if name_key(key) in loose}
    for name in sorted(wanted & known) or sorted(wanted):
        beside = set[str]().union(*(own for own in keys if name in own))
        for row, own in enumerate(keys):
            if name not in own and (strays := sorted(own - beside - known)):
                raise CellError(row, name, f"is missing. {suggestion(name, strays)}")


def with_blanks(values: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """`values` with NaN in the `blank` rows, or None if they are no floats."""
    floats = values.dtype.kind == "f"
    values = values.astype(values.dtype if floats else object)
    values[blank] = np.nan if floats else None
    return values
