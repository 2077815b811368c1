"""The one map from the user's observations to arrays, for trees and networks alike.

It has two steps. `Schema.stack` puts observations side by side as numbers: a category is its code,
a blank is NaN, and a lone array keeps its shape and type. `Schema.features` turns that into the
finite, flat rows that learners see.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from dataclasses import field as attribute
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, Self

import numpy as np

from foretree.data.cells import (
    MISSING_NUMBER,
    TRUTH,
    CellError,
    Coded,
    LabelCodes,
    all_finite,
    as_array,
    folded,
    is_blank,
    refuse,
)
from foretree.data.frames import RAW_NUMBERS, Footage, Layout
from foretree.data.names import UNNAMED, by_name, flattened, lookup, spread_names
from foretree.support.errors import InputError

MAX_CATEGORIES = 10_000
#: The commonest categories get a feature each; rarer ones are told apart by their code's bits.
ONE_HOT = 32


@dataclass(frozen=True)
class Field:
    """One named part of an observation: a number, an array of them, or a category."""

    name: str
    shape: tuple[int, ...] = ()
    categories: tuple[str, ...] | None = None  #: commonest first
    in_bytes: bool = attribute(default=False, compare=False)  #: whether it came as bytes or flags
    #: Of frames that were shrunk as they were read, the shape that they had.
    full_shape: tuple[int, ...] = attribute(default=(), compare=False)

    @classmethod
    def learn(cls, name: str, values: np.ndarray | Coded) -> Self:
        """The field that holds `values`: a category unless they are numbers."""
        if not isinstance(values, Coded):
            if values.dtype != object:
                return cls(name, values.shape[1:], in_bytes=values.dtype in (np.uint8, bool))
            if values.ndim > 1:
                raise InputError(f"Column {name!r} must hold numbers, or one category in each row.")
        column = Coded.of(values)
        check_categories(name, len(column.values))
        return cls(name, (), tuple(dict.fromkeys(str(label) for label, _ in column.tally())))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> list[str]:
        """The field's column names in a table."""
        return spread_names(self.name, self.shape)

    @cached_property
    def _codes(self) -> LabelCodes:
        return LabelCodes(self.categories or ())

    def numbers(self, values: np.ndarray | Coded) -> np.ndarray:
        """`values` as numbers. A category that was never seen counts as blank."""
        if self.categories is None and not isinstance(values, Coded) and values.dtype != object:
            return values
        column = Coded.of(values)
        shape = (len(values),) if isinstance(values, Coded) else values.shape
        if self.categories is not None:
            return column.map(self._code, np.float32).reshape(shape)
        numbers = [_number(cell) for cell in column.values]
        if None in numbers:
            place = numbers.index(None)
            row = int((column.places == place).argmax()) // self.size
            raise CellError(row, self.name, f"holds {column.values[place]!r}, not a number.")
        return np.array(numbers).take(column.places).reshape(shape)

    def features_by_label(self) -> dict[str, list[bool]]:
        labels = self.categories or ()
        codes = np.fmax([self._code(label) for label in labels], -1).astype(int)
        return dict(zip(labels, category_features(len(labels))[codes].tolist(), strict=True))

    def _code(self, cell: Any) -> float:
        return np.nan if is_blank(cell) else self._codes.get(cell, np.nan)


@dataclass(frozen=True)
class Schema:
    """The fields of an observation, in order, and what stands in for a blank cell."""

    fields: tuple[Field, ...]
    dtype: str = "float64"  #: of stacked observations: uint8, float32 or float64
    fills: tuple[float, ...] = ()  #: per column, its median; empty for uint8
    flagged: tuple[int, ...] = ()  #: numeric columns that had blanks: each gets an is-blank feature
    history: int = 0  #: how many earlier rows the last fields hold
    #: A policy's: the columns that had blanks in training. None if there is no record of them.
    blanks: tuple[int, ...] | None = attribute(default=None, compare=False)
    #: A policy's: each feature that never varied in training, with the value at which it is held.
    constants: tuple[tuple[int, float], ...] = attribute(default=(), compare=False)

    @classmethod
    def learn(cls, observations: Any) -> Self:
        """The schema of a batch: an array, or columns by name (a mapping, frame or dicts)."""
        named = by_name(observations)
        if named is None:
            array = as_array(observations)
            by_place = array.dtype == object and array.ndim == 2
            named = {str(i): c for i, c in enumerate(array.T)} if by_place else {UNNAMED: array}
        columns = {name: as_array(values) for name, values in named.items()}
        if not columns or any(values.ndim == 0 or not values.size for values in columns.values()):
            raise InputError("observations must hold at least one row and one column.")
        fields = tuple(Field.learn(name, values) for name, values in columns.items())
        schema = cls(fields, stacked_type(values.dtype for values in columns.values()))
        if schema.frames:
            parts = tuple(schema.parts(columns)[0])
            return schema.fitted_to_footage(Footage(parts, *[np.arange(len(parts[0]))] * 2))
        return schema.fitted_to(schema.stack(columns)[0])

    @cached_property
    def frames(self) -> tuple[int, ...]:
        """The places of the fields that are a camera's frames. Rows with history hold none."""
        return tuple(
            i
            for i, field in enumerate(self.fields)
            if Layout(field.shape).is_frame(field.in_bytes or self.dtype == "uint8")
            and not self.history
        )

    @property
    def has_large_frames(self) -> bool:
        """Whether its frames hold too many numbers to be taken as they are."""
        return sum(self.fields[i].size for i in self.frames) > RAW_NUMBERS

    def fitted_to_footage(self, footage: Footage) -> Self:
        """`fitted_to`, where the frames go by a sample."""
        sample = footage.sample()
        for i, part in enumerate(footage.parts):
            if i not in self.frames:  # each column's first blank, if it has one, joins the sample
                values = np.asarray(part)[footage.now]
                rows = footage.now[np.unique(np.isnan(values).argmax(axis=0))]
                sample = list(map(np.concatenate, zip(sample, footage.take(rows), strict=True)))
        return self.fitted_to(self.joined(sample))

    def fitted_to(self, stacked: np.ndarray) -> Self:
        """This schema, with fills and flags taken from stacked observations."""
        if self.dtype == "uint8":
            return self
        rows = stacked.reshape(len(stacked), -1)
        blank = [] if all_finite(rows) else np.isnan(rows).any(axis=0)
        with np.errstate(invalid="ignore"):  # infinities are refused later, by row and column
            fills = np.median(rows[:: 1 + rows.size // 2**20], axis=0).astype(float)
        for j in np.flatnonzero(blank):
            known = rows[~np.isnan(rows[:, j]), j]
            fills[j] = np.median(known) if known.size else 0.0
        flagged = tuple(int(j) for j in np.flatnonzero(blank) if j not in self.categorical)
        fills = np.nan_to_num(fills, posinf=0, neginf=0)
        return replace(self, fills=tuple(fills.tolist()), flagged=flagged)

    def holding_constants(self, stacked: np.ndarray) -> Self:
        """This schema, with the features that do not vary in these rows held at their value.

        Nothing can have been learned about them, so a network's response to them is arbitrary.
        """
        features = self.features(stacked)
        places = np.flatnonzero(features.min(axis=0) == features.max(axis=0))
        values = features[0, places].tolist()
        return replace(self, constants=tuple(zip(places.tolist(), values, strict=True)))

    def noting_blanks(self, stacked: np.ndarray) -> Self:
        """This schema, with a record of the columns that have blanks in these rows."""
        blank = np.isnan(stacked.reshape(len(stacked), -1).min(axis=0))
        if self.history:  # a blank now is a blank in the history of the next rows
            names = np.array([re.sub(r"\[-\d+\]", "", name) for name in self.columns])
            blank = np.isin(names, names[blank])
        return replace(self, blanks=tuple(np.flatnonzero(blank).tolist()))

    @cached_property
    def required(self) -> np.ndarray:
        """For each column, whether a blank in it is a failed sensor: training had none there."""
        seen = self.categorical if self.blanks is None else self.blanks
        return np.isin(np.arange(self._edges[-1]), [*self.flagged, *seen], invert=True)

    def failed(self, stacked: np.ndarray) -> np.ndarray:
        """(rows, columns): the blanks in `required` columns."""
        return np.asarray(np.isnan(stacked.reshape(len(stacked), self._edges[-1])) & self.required)

    @cached_property
    def columns(self) -> list[str]:
        """The name of each number in a stacked observation."""
        return [column for field in self.fields for column in field.columns]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of one stacked observation."""
        first = self.fields[0]
        if len(self.fields) == 1 and (first.name == UNNAMED or first.shape):
            return first.shape
        return (self._edges[-1],)

    @cached_property
    def _edges(self) -> list[int]:
        """Where each field starts in a flat row, and where the last one ends."""
        return [0, *accumulate(field.size for field in self.fields)]

    @cached_property
    def categorical(self) -> dict[int, int]:
        """For each stacked column that holds category codes, how many there are."""
        return {
            start: len(field.categories)
            for start, field in zip(self._edges, self.fields, strict=False)
            if field.categories is not None
        }

    @cached_property
    def numeric(self) -> np.ndarray:
        """The stacked columns that are no categories."""
        return np.delete(np.arange(self._edges[-1]), list(self.categorical))

    @cached_property
    def feature_columns(self) -> np.ndarray:
        """For each feature, the index in `columns` of the column that it comes from."""
        spread = [j for j, n in self.categorical.items() for _ in range(sum(_category_widths(n)))]
        return np.array([*self.numeric, *self.flagged, *spread], np.int64)

    @property
    def n_features(self) -> int:
        return len(self.feature_columns)

    def stack(self, observations: Any) -> tuple[np.ndarray, bool]:
        """One observation or a batch as (rows, *shape) numbers, and whether it was just one.

        An array of nothing but numbers is stacked already: its categories are codes.
        """
        if self._is_stacked_row(observations):
            return observations[None], True
        parts, single = self._pieces(observations)
        return self.joined(parts), single

    def parts(self, observations: Any) -> tuple[list[np.ndarray], bool]:
        """`stack`, but as each field's numbers (rows, size) in their own type."""
        parts, single = self._pieces(observations)
        return parts if len(parts) > 1 else self.split(parts[0]), single

    def joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """`parts` as stacked observations."""
        rows = parts[0] if len(parts) == 1 else np.hstack(parts)
        return self._typed(rows.reshape(len(rows), *self.shape))

    def _pieces(self, observations: Any) -> tuple[list[np.ndarray], bool]:
        """Each field's numbers, or all of them in one array."""
        first = self.fields[0].name
        if isinstance(observations, tuple) and first.partition(".")[0] == "0":
            observations = flattened(observations)
        elif isinstance(observations, tuple) and first == UNNAMED:
            observations = list(observations)
        named = None if type(observations) is np.ndarray else by_name(observations)
        if named is not None:
            found = lookup([(field.name, field.shape) for field in self.fields], named)
            parts = list(map(self._field_rows, self.fields, found))
        else:
            whole, single = _as_batch(as_array(observations), self.shape, "An observation")
            if whole.dtype != object:
                self._check_codes(whole)
                return [whole], single
            parts = [
                (field.numbers(as_array(part)), single)
                for field, part in zip(self.fields, self.split(whole), strict=True)
            ]
        if len(lengths := {len(rows) for rows, _ in parts}) > 1:
            raise InputError(f"The observation's columns differ in length: {sorted(lengths)}.")
        return [rows for rows, _ in parts], all(one for _, one in parts)

    def unstack(self, stacked: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `stack`: each field's values by name, with None for a blank category.

        Another schema can stack the result, whatever its order of columns and categories.
        """
        return self.named(self.split(stacked))

    def named(self, parts: list[np.ndarray]) -> dict[str, np.ndarray]:
        """The inverse of `parts`."""
        named = {}
        for field, part in zip(self.fields, parts, strict=True):
            values = part.reshape(len(part), *field.shape)
            if field.categories is not None:
                labels = np.array([*field.categories, None], object)
                values = labels[np.nan_to_num(values, nan=-1).astype(int)]
            named[field.name] = values
        return named

    def features(self, stacked: np.ndarray) -> np.ndarray:
        """Stacked observations as finite rows: numbers, is-blank flags, then categories."""
        features = self._encoded(stacked)
        return self._held(features.copy()) if self.constants else features

    @cached_property
    def constant_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The places and the values of `constants`."""
        places, values = np.array(self.constants, float).reshape(-1, 2).T
        return places.astype(np.intp), values

    def _held(self, features: np.ndarray) -> np.ndarray:
        if self.constants:
            places, values = self.constant_arrays
            features[:, places] = values
        return features

    def _encoded(self, stacked: np.ndarray) -> np.ndarray:
        rows = stacked.reshape(len(stacked), math.prod(self.shape))
        if rows.dtype == np.uint8 and not self.flagged and not self.categorical:
            return rows
        filled = rows
        if not all_finite(rows):
            self.refuse_infinite(rows)
            filled = np.where(np.isnan(rows), np.array(self.fills or 0, rows.dtype), rows)
        if not self.flagged and not self.categorical:
            return filled
        parts = [filled.take(self.numeric, axis=1)]
        if self.flagged:
            parts.append(np.isnan(rows[:, self.flagged]))
        for j, count in self.categorical.items():
            codes = np.fmax(rows[:, j], np.int8(-1)).astype(np.intp)
            parts.append(category_features(count).take(codes, axis=0))
        return np.concatenate(parts, axis=1, dtype=np.promote_types(rows.dtype, self.dtype))

    def plain_features(self, observation: Any) -> np.ndarray | None:
        """A short cut for control loops: `features` of one dict that needs no mending, or None."""
        if type(observation) is not dict or observation.keys() != self._spelled.keys():
            return None
        numbers, marks = [], [False] * len(self.flagged)
        for name, labels in self._spelled.items():
            cell = observation[name]
            if labels is None and isinstance(cell, (float, int)):
                numbers.append(cell)
            elif labels is not None and isinstance(cell, str) and cell in labels:
                marks += labels[cell]
            else:
                return None
        is_plain = observation and math.isfinite(sum(numbers))
        return self._held(np.array([numbers + marks], float)) if is_plain else None

    def refuse_infinite(self, stacked: np.ndarray, prefix: str = "") -> None:
        """Raise an error that names the first infinite cell, if there is one."""
        if not all_finite(stacked) and (infinite := np.isinf(stacked)).any():
            row, column = divmod(int(infinite.argmax()), math.prod(self.shape))
            raise CellError(row, prefix + self.columns[column], "is infinite.")

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = tuple(
            Field(
                f["name"],
                tuple(f["shape"]),
                f["categories"] and tuple(f["categories"]),
                bool(f.get("in_bytes")),
            )
            for f in stored["fields"]
        )
        fills, flagged = tuple(stored["fills"]), tuple(stored["flagged"])
        blanks = None if stored.get("blanks") is None else tuple(map(int, stored["blanks"]))
        constants = tuple((int(j), float(value)) for j, value in stored.get("constants", ()))
        history = stored.get("history", 0)
        schema = cls(fields, stored["dtype"], fills, flagged, history, blanks, constants)
        if not all(0 <= j < schema.n_features and math.isfinite(x) for j, x in constants):
            raise ValueError("a constant feature does not exist")
        return schema

    @cached_property
    def _spelled(self) -> dict[str, dict[str, list[bool]] | None]:
        """By field: each category's features, or None for a number. Empty if one is an array."""
        if any(field.shape for field in self.fields):
            return {}
        return {
            field.name: None if field.categories is None else field.features_by_label()
            for field in self.fields
        }

    def _is_stacked_row(self, observation: Any) -> bool:
        return (
            type(observation) is np.ndarray
            and (observation.shape, observation.dtype) == (self.shape, self.dtype)
            and not self.categorical
        )

    def split(self, stacked: np.ndarray) -> list[np.ndarray]:
        """The inverse of `joined`."""
        return np.split(stacked.reshape(len(stacked), self._edges[-1]), self._edges[1:-1], axis=1)

    def _check_codes(self, stacked: np.ndarray) -> None:
        """Refuse numbers that are no category's code, or that could as well be another's label."""
        for j, field in zip(self._edges, self.fields, strict=False):
            if field.categories is None:
                continue
            codes = stacked.reshape(len(stacked), self._edges[-1])[:, j]
            clear = [
                code
                for code in range(len(field.categories))
                if self.history or field._codes.get(str(code), code) == code
            ]
            problem = "is a category. Give its label, in an observation by column name."
            refuse(~np.isin(codes, clear) & (codes == codes), field.name, problem)

    def _field_rows(self, field: Field, values: Any) -> tuple[np.ndarray, bool]:
        if isinstance(values, Coded):
            return field.numbers(values)[:, None], False
        batch, single = _as_batch(as_array(values), field.shape, f"Column {field.name!r}")
        return field.numbers(batch).reshape(len(batch), field.size), single

    def _typed(self, rows: np.ndarray) -> np.ndarray:
        """Widen to the schema's type. Finer input stays as it is: narrowing could change it."""
        wide = np.result_type(rows.dtype, self.dtype)
        return rows.astype(wide if wide.kind == "f" or wide == np.uint8 else float, copy=False)


def stacked_type(kinds: Iterable[Any]) -> str:
    """The narrowest of uint8, float32 and float64 that holds columns of these types exactly."""
    names = {np.dtype(kind).name for kind in kinds}
    return next((kind for kind in ("uint8", "float32") if names <= {"uint8", kind}), "float64")


def check_categories(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise InputError(
            f"Column {name!r} has {count:,} categories; the limit is {MAX_CATEGORIES:,}. "
            "If it identifies rows, leave it out of the observation."
        )


def _number(cell: Any) -> float | None:
    if is_blank(cell) or (text := folded(cell)) in MISSING_NUMBER:
        return np.nan
    try:
        return float(TRUTH.get(text, text))
    except ValueError:
        return None


def _category_widths(count: int) -> tuple[int, int]:
    return min(count, ONE_HOT), count.bit_length() if count > ONE_HOT else 0


@lru_cache(maxsize=256)
def category_features(count: int) -> np.ndarray:
    """Each code's features, and last those of a blank, whose code is -1."""
    (common, bits), codes = _category_widths(count), np.append(np.arange(count), -1)[:, None]
    rare = (codes >= common) & (codes >> np.arange(bits) & 1 > 0)
    return np.hstack([codes == np.arange(common), rare])


def _as_batch(array: np.ndarray, shape: tuple[int, ...], what: str) -> tuple[np.ndarray, bool]:
    if array.shape == shape or (array.ndim == 0 and shape == (1,)):
        return array.reshape(1, *shape), True
    if array.shape == (0,):
        return array.reshape(0, *shape), False
    if array.ndim and (array.shape[1:] == shape or {shape, array.shape[1:]} == {(), (1,)}):
        return array.reshape(len(array), *shape), False
    raise InputError(f"{what} must have shape {shape}, or be a batch of those; got {array.shape}.")
