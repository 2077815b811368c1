"""The one map from the user's observations to arrays, for trees and networks alike.

It has two steps. `Schema.stack` puts observations side by side as numbers: a category is its code,
a blank is NaN, and a lone array keeps its shape and type. `Schema.features` turns that into the
finite, flat rows that learners see.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from foretree.data.cells import as_array, folded, is_blank, suggestion
from foretree.errors import InputError

MAX_CATEGORIES = 10_000
#: The commonest categories get a feature each; rarer ones are told apart by their code's bits.
ONE_HOT = 32
#: The name of the only field of observations that come as a plain array.
UNNAMED = "observation"


@dataclass(frozen=True)
class Field:
    """One named part of an observation: a number, an array of them, or a category."""

    name: str
    shape: tuple[int, ...] = ()
    categories: tuple[str, ...] | None = None  #: commonest first

    @property
    def columns(self) -> list[str]:
        """The field's column names in a table."""
        if not self.shape:
            return [self.name]
        return [f"{self.name}_{i}" for i in range(math.prod(self.shape))]

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {folded(name): code for code, name in enumerate(self.categories or ())}

    def numbers(self, values: np.ndarray) -> np.ndarray:
        """`values` as numbers. A category that was never seen counts as blank."""
        if self.categories is not None:
            codes = [self._codes.get(_category(cell), np.nan) for cell in values.flat]
            return np.array(codes, np.float32).reshape(values.shape)
        if values.dtype != object:
            return values
        for row, cell in enumerate(values.reshape(-1)):
            if isinstance(cell, str) and not is_blank(cell):
                row //= math.prod(self.shape)
                raise InputError(f"Row {row}, column {self.name!r}: {cell!r} is not a number.")
        raise InputError(f"Column {self.name!r} must hold numbers.")


@dataclass(frozen=True)
class Schema:
    """The fields of an observation, in order, and what stands in for a blank cell."""

    fields: tuple[Field, ...]
    dtype: str = "float64"  #: of stacked observations: uint8, float32 or float64
    fills: tuple[float, ...] = ()  #: per column, its median; empty for uint8
    flagged: tuple[
        int, ...
    ] = ()  #: numeric columns that had blanks, and so get an is-blank feature

    @classmethod
    def learn(cls, observations: Any) -> Self:
        """The schema of a batch: an array, or columns by name (a mapping, frame or list of dicts)."""
        named = _by_name(observations)
        if named is None:
            array = as_array(observations)
            by_place = array.dtype == object and array.ndim == 2
            named = {str(i): c for i, c in enumerate(array.T)} if by_place else {UNNAMED: array}
        columns = {name: as_array(values) for name, values in named.items()}
        if not columns or any(values.ndim == 0 or not values.size for values in columns.values()):
            raise InputError("observations must hold at least one row and one column.")
        fields = tuple(_learn_field(name, values) for name, values in columns.items())
        kinds = {values.dtype for values in columns.values()}
        dtype = next(
            (kind for kind in ("uint8", "float32") if kinds <= {np.dtype("uint8"), np.dtype(kind)}),
            "float64",
        )
        schema = cls(fields, dtype)
        return schema.fitted_to(schema.stack(columns)[0])

    def fitted_to(self, stacked: np.ndarray) -> Self:
        """This schema, with fills and flags taken from stacked observations."""
        if self.dtype == "uint8":
            return self
        rows = stacked.reshape(len(stacked), -1)
        blank = np.isnan(rows.min(axis=0))
        sample = rows[:: 1 + rows.size // 2**20]
        fills = np.median(sample, axis=0).astype(float)
        for j in np.flatnonzero(blank):
            known = rows[~np.isnan(rows[:, j]), j]
            fills[j] = np.median(known) if known.size else 0.0
        flagged = tuple(int(j) for j in np.flatnonzero(blank) if j not in self._categorical)
        fills = np.nan_to_num(fills, posinf=0, neginf=0)
        return type(self)(self.fields, self.dtype, tuple(fills.tolist()), flagged)

    @cached_property
    def columns(self) -> list[str]:
        """The name of each number in a stacked observation."""
        return [column for field in self.fields for column in field.columns]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one stacked observation."""
        if self.fields[0].name == UNNAMED and len(self.fields) == 1:
            return self.fields[0].shape
        return (sum(math.prod(field.shape) for field in self.fields),)

    @cached_property
    def _categorical(self) -> dict[int, int]:
        """For each stacked column that holds category codes, how many there are."""
        starts = np.cumsum([0] + [math.prod(field.shape) for field in self.fields]).tolist()
        return {
            start: len(field.categories)
            for start, field in zip(starts, self.fields, strict=False)
            if field.categories is not None
        }

    @cached_property
    def feature_columns(self) -> np.ndarray:
        """For each feature, the index in `columns` of the column that it comes from."""
        plain = [j for j in range(math.prod(self.shape)) if j not in self._categorical]
        spread = [j for j, n in self._categorical.items() for _ in range(sum(_category_widths(n)))]
        return np.array([*plain, *self.flagged, *spread], np.int64)

    @property
    def n_features(self) -> int:
        return len(self.feature_columns)

    def stack(self, observations: Any) -> tuple[np.ndarray, bool]:
        """One observation or a batch as (rows, *shape) numbers, and whether it was just one."""
        named = None if type(observations) is np.ndarray else _by_name(observations)
        if named is None and isinstance(observations, tuple) and self.fields[0].name[:1] == "0":
            named = _flattened(observations)
        if named is not None:
            parts = [self._field_rows(field, _lookup(field, named)) for field in self.fields]
        else:
            whole, single = _as_batch(as_array(observations), self.shape, "An observation")
            if whole.dtype != object and not self._categorical:
                return self._typed(whole), single
            flat = whole.reshape(len(whole), -1)
            edges = np.cumsum([math.prod(field.shape) for field in self.fields])[:-1]
            parts = [
                (field.numbers(as_array(part)), single)
                for field, part in zip(self.fields, np.split(flat, edges, axis=1), strict=True)
            ]
        if len(lengths := {len(rows) for rows, _ in parts}) > 1:
            raise InputError(f"The observation's columns differ in length: {sorted(lengths)}.")
        rows = parts[0][0] if len(parts) == 1 else np.hstack([rows for rows, _ in parts])
        return self._typed(rows.reshape(len(rows), *self.shape)), all(one for _, one in parts)

    def features(self, stacked: np.ndarray) -> np.ndarray:
        """Stacked observations as finite rows: numbers, is-blank flags, then categories."""
        rows = stacked.reshape(len(stacked), math.prod(self.shape))
        if rows.dtype == np.uint8 and not self.flagged and not self._categorical:
            return rows
        filled = rows
        if not np.isfinite(rows).all():
            self.refuse_infinite(rows)
            filled = np.where(np.isnan(rows), np.array(self.fills or 0, rows.dtype), rows)
        if not self.flagged and not self._categorical:
            return filled
        parts = [
            np.delete(filled, list(self._categorical), axis=1),
            np.isnan(rows[:, self.flagged]),
        ]
        for j, count in self._categorical.items():
            common, bits = _category_widths(count)
            codes = np.nan_to_num(rows[:, j, None].astype(np.float32), nan=-1).astype(np.int32)
            parts += [
                codes == np.arange(common),
                (codes >= common) & (codes >> np.arange(bits) & 1 > 0),
            ]
        return np.concatenate(parts, axis=1, dtype=np.result_type(rows, self.dtype))

    def refuse_infinite(self, stacked: np.ndarray, prefix: str = "") -> None:
        """Raise an error that names the first infinite cell, if there is one."""
        if stacked.dtype.kind == "f" and (infinite := np.isinf(stacked)).any():
            row, column = divmod(int(infinite.argmax()), math.prod(self.shape))
            raise InputError(f"Row {row}, column {prefix + self.columns[column]!r} is infinite.")

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = tuple(
            Field(f["name"], tuple(f["shape"]), f["categories"] and tuple(f["categories"]))
            for f in stored["fields"]
        )
        return cls(fields, stored["dtype"], tuple(stored["fills"]), tuple(stored["flagged"]))

    def _field_rows(self, field: Field, values: Any) -> tuple[np.ndarray, bool]:
        batch, single = _as_batch(as_array(values), field.shape, f"Column {field.name!r}")
        return field.numbers(batch).reshape(len(batch), math.prod(field.shape)), single

    def _typed(self, rows: np.ndarray) -> np.ndarray:
        """Widen to the schema's type. Finer input stays as it is: narrowing could change it."""
        wide = np.result_type(rows.dtype, self.dtype)
        return rows.astype(wide if wide.kind == "f" or wide == np.uint8 else float, copy=False)


def _category(cell: Any) -> str:
    """A cell as a category's key; 2.0 is the category 2."""
    return folded(int(cell) if isinstance(cell, float | np.floating) and cell % 1 == 0 else cell)


def _category_widths(count: int) -> tuple[int, int]:
    return min(count, ONE_HOT), count.bit_length() if count > ONE_HOT else 0


def _learn_field(name: str, values: np.ndarray) -> Field:
    if values.dtype != object:
        return Field(name, values.shape[1:])
    if values.ndim > 1:
        raise InputError(f"Column {name!r} must hold numbers, or one category in each row.")
    cells = [cell for cell in values if not is_blank(cell)]
    spellings = {_category(cell): str(cell).strip() for cell in reversed(cells)}
    if len(spellings) > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {len(spellings):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "If it identifies rows, leave it out."
        )
    counts = Counter(map(_category, cells))
    return Field(
        name, (), tuple(spellings[k] for k in sorted(counts, key=lambda k: (-counts[k], k)))
    )


def _as_batch(array: np.ndarray, shape: tuple[int, ...], what: str) -> tuple[np.ndarray, bool]:
    if array.shape == shape or (array.ndim == 0 and shape == (1,)):
        return array.reshape(1, *shape), True
    if array.shape[1:] == shape or (shape == () and array.shape[1:] == (1,)):
        return array.reshape(len(array), *shape), False
    raise InputError(f"{what} must have shape {shape}, or be a batch of those; got {array.shape}.")


def _flattened(nested: Mapping[Any, Any] | tuple[Any, ...]) -> dict[str, Any]:
    """Nested dictionaries and tuples as one level, with names such as `arm.angle`."""

    def leaves(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items() if isinstance(node, Mapping) else enumerate(node):
            if isinstance(value, Mapping | tuple):
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(leaves(nested, ""))


def _by_name(observations: Any) -> dict[str, Any] | None:
    """The columns of a mapping, data frame, pandas row or list of mappings; None for arrays."""
    if isinstance(observations, Mapping):
        return _flattened(observations)
    if hasattr(observations, "columns"):
        return {str(name): observations[name].to_numpy() for name in observations.columns}
    if hasattr(observations, "iloc") and all(isinstance(name, str) for name in observations.index):
        return dict(observations.items())
    if isinstance(observations, list) and observations and isinstance(observations[0], Mapping):
        rows = [_flattened(row) for row in observations]
        return {name: [row.get(name) for row in rows] for row in rows[:1] for name in row}
    return None


def _lookup(field: Field, named: dict[str, Any]) -> Any:
    """A field's values, under its own name or spread over its table columns."""
    if field.name in named:
        return named[field.name]
    loose = {folded(name): values for name, values in named.items()}
    if folded(field.name) in loose:
        return loose[folded(field.name)]
    for column in field.columns:
        if folded(column) not in loose:
            raise InputError(
                f"The observation has no column {column!r}. {suggestion(column, named)}"
            )
    spread = np.stack([as_array(loose[folded(column)]) for column in field.columns], axis=-1)
    return spread.reshape(*spread.shape[:-1], *field.shape)
