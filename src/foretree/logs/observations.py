"""A table's columns as stacked observations."""

import math
from bisect import bisect
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from foretree.data.cells import CellError, Coded
from foretree.data.names import NOTHING, UNNAMED
from foretree.data.schema import Field, Schema, check_categories, stacked_type
from foretree.logs.images import holds_images, load_images
from foretree.logs.numerals import as_lists
from foretree.logs.table import Table
from foretree.logs.times import is_timestamp
from foretree.support.errors import InputError
from foretree.support.parallel import map_threads, thread_count

#: A column of plain numbers, which stays with Polars; arrays or images; or labels.
Column = pl.Series | np.ndarray | Coded
_TYPES: dict[object, str] = {pl.UInt8: "uint8", pl.Float32: "float32"}
_BLOCK = 2**18  # numbers: few enough to be turned from columns to rows within the cache


def read_column(table: Table, name: str) -> Column:
    if name not in table.labels and is_timestamp(table.raw(name)):
        raise InputError(
            f"{table.title}: column {name!r} holds dates or times, which cannot be observed. "
            "Derive a number from it, such as the hour."
        )
    values = table.column(name)
    if values.dtype.is_nested():
        return nested_numbers(table, name)
    if values.dtype != pl.String:
        if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
            raise InputError(f"{table.title}: column {name!r} holds neither numbers nor labels.")
        return values
    if name not in table.labels and holds_images(values):
        return load_images(table, name, values)
    check_categories(name, values.n_unique())
    return table.categories(name)


def nested_numbers(table: Table, name: str) -> np.ndarray:
    """A column of lists or arrays, all of one shape, as (rows, *shape). Blank rows are NaN."""
    column = table.raw(name)
    present = column.is_not_null().to_numpy()
    cells, shape = column.drop_nulls(), list[int]()
    while cells.dtype.is_nested() and cells.dtype != pl.Struct and len(cells):
        lengths = (cells.list.len() if cells.dtype == pl.List else cells.arr.len()).fill_null(0)
        if (odd := (lengths != lengths[0]) | (lengths == 0)).any():
            row = int(np.flatnonzero(present)[odd.arg_true()[0] // math.prod(shape)])
            raise table.fault(
                row, name, "holds a list that is empty or unlike the first in length."
            )
        shape.append(lengths[0])
        cells = cells.explode()
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        raise InputError(f"{table.title}: the lists in column {name!r} must hold numbers.")
    numbers = (
        (cells.cast(pl.Float64) if cells.has_nulls() else cells).to_numpy().reshape(-1, *shape)
    )
    if present.all():
        return numbers
    filled = np.full((len(column), *shape), np.nan, np.result_type(numbers, np.float32))
    filled[present] = numbers
    return filled


def learn_schema(names: list[str], columns: list[Column], following: Iterable[Column]) -> Schema:
    """The schema that holds `columns`, in a type that also holds their next values."""
    fields = tuple(
        Field(name) if isinstance(column, pl.Series) else Field.learn(name, column)
        for name, column in zip(names, columns, strict=True)
    )
    return Schema(fields, stacked_type(map(_type, [*columns, *following])))


def stack(
    table: Table,
    schema: Schema,
    names: list[str],
    columns: list[Column],
    rows: np.ndarray | None = None,
    finite: bool = True,
) -> np.ndarray:
    """`Schema.stack` for columns of a table, in some `rows` (rising) or in all.

    Blocks go from the columns to the result while still in the cache, so the whole table is never
    copied in between. Unless `finite` is false, an infinite cell in any row is refused.
    """
    parts, width = _parts(table, schema, names, columns), math.prod(schema.shape)
    rows = np.arange(len(table)) if rows is None else rows
    result = np.empty((len(rows), width), schema.dtype)
    edges = np.cumsum([0, *(field.size for field in schema.fields)]).tolist()
    step = max(_BLOCK // width, min(64 * len(parts), 8192))

    def fill(start: int) -> None:
        pieces = [_numbers(part[start : start + step]) for part in parts]
        block = np.concatenate(pieces, axis=1, dtype=schema.dtype, casting="unsafe")
        if finite and (infinite := np.isinf(block)).any():
            row, column = divmod(int(infinite.argmax()), width)
            raise table.fault(start + row, names[bisect(edges, column) - 1], "is infinite.")
        low, high = rows.searchsorted([start, start + step])
        block.take(rows[low:high] - start, axis=0, out=result[low:high], mode="clip")

    starts = range(0, len(table), step)
    map_threads(fill, starts, thread_count(None) if len(starts) > 1 else 0)
    return result.reshape(len(result), *schema.shape)


def field_numbers(
    table: Table, schema: Schema, names: Sequence[str], columns: Sequence[Column]
) -> list[np.ndarray]:
    """`Schema.parts` for columns of a table."""
    return list(map(_numbers, _parts(table, schema, list(names), list(columns))))


def _parts(
    table: Table, schema: Schema, names: list[str], columns: list[Column]
) -> list[pl.Series | np.ndarray]:
    """Each field's numbers."""
    parts: list[pl.Series | np.ndarray] = []
    for field, name, column in zip(schema.fields, names, columns, strict=True):
        if isinstance(column, pl.Series) and field.categories is None and not field.shape:
            parts.append(column)
            continue
        values = column.to_numpy() if isinstance(column, pl.Series) else column
        shape = () if isinstance(values, Coded) else values.shape[1:]
        if shape != field.shape and {shape, field.shape} != {(), (1,)}:
            raise InputError(f"{table.title}: {name!r} has shape {shape}, not {field.shape}.")
        try:
            parts.append(field.numbers(values).reshape(len(table), -1))
        except CellError as error:
            raise table.fault(error.row, name, error.problem) from None
    return parts


def stack_for(table: Table, schema: Schema, names: list[str] | None = None) -> np.ndarray:
    """The observations in `table` for a policy's `schema`: by name, or from `names` in order."""
    if schema.columns == [NOTHING]:
        return np.zeros((len(table), 1))
    fields: list[Field] = []
    found: list[str] = []
    for field in schema.fields:
        whole = len(names) == len(schema.fields) if names else _find(table, field.name)
        spread = [Field(name) for name in field.columns] if field.shape else [field]
        fields += [field] if whole else spread
    if names and len(names) != len(fields):
        raise InputError(f"observation names {len(names)} columns; the policy has {len(fields)}.")
    for field in [] if names else fields:
        if (name := _find(table, field.name)) is None:
            raise table.lacks(field.name, "the policy's observation")
        found.append(name)
    names = names or found
    pairs = zip(names, fields, strict=True)
    table = table.with_labels({n: f.categories for n, f in pairs if f.categories is not None})
    arrays = (name for name, field in zip(names, fields, strict=True) if field.shape)
    table = table.replacing(as_lists(table.text(name)) for name in arrays if table.is_text(name))
    columns = [read_column(table, name) for name in names]
    flat = Schema(tuple(fields), stacked_type([schema.dtype, *map(_type, columns)]))
    return stack(table, flat, names, columns).reshape(len(table), *schema.shape)


def _find(table: Table, name: str) -> str | None:
    return table.find(f"{UNNAMED}.{name}") or table.find(name)


def _type(column: Column) -> object:
    if isinstance(column, pl.Series):
        blanks = column.dtype == pl.UInt8 and column.has_nulls()
        return "float32" if blanks else _TYPES.get(column.dtype, "float64")
    return "float64" if isinstance(column, Coded) else column.dtype


def _numbers(part: pl.Series | np.ndarray) -> np.ndarray:
    if isinstance(part, np.ndarray):
        return part
    return (part if part.dtype.is_float() else part.cast(pl.Float64)).to_numpy()[:, None]
