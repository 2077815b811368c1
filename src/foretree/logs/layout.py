"""What a table cannot say by itself: the shapes and type of observations, and the action space.

`write_log` stores it as JSON, in a Parquet file's metadata or in the first cell of an extra column.
"""

import json
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foretree.data.actions import ActionSpace, space_from_json, space_to_json
from foretree.data.cells import name_key
from foretree.data.names import UNNAMED
from foretree.data.schema import Field, Schema
from foretree.logs.options import CONVENTIONAL
from foretree.support.errors import InputError

#: The name of the metadata entry, and of the column.
LAYOUT = "foretree_layout"
#: The column of `Transitions.weights`. It has that role only in a file with a layout.
WEIGHT = "foretree_weight"
_MAX_NUMBERS = 2**22


@dataclass(frozen=True)
class LogLayout:
    schema: Schema
    action_space: ActionSpace | None  #: None if the log must show it

    @property
    def fields(self) -> list[Field]:
        """The schema's fields, under names that none of a log's other columns has."""
        return [
            replace(field, name=f"{UNNAMED}.{field.name}") if _is_taken(field.name) else field
            for field in self.schema.fields
        ]

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The columns of categories, with those categories, which stay as they are written."""
        return {
            prefix + field.name: field.categories
            for field in self.fields
            for prefix in ("", "next_")
            if field.categories is not None
        }

    def columns_in(self, names: list[str]) -> list[str] | None:
        """The columns that hold the observation, unless some have been removed since."""
        present = set(names)
        wanted = [c for f in self.fields for c in ([f.name] if f.name in present else f.columns)]
        return wanted if present.issuperset(wanted) else None

    def is_footage(self, names: list[str]) -> bool:
        """Whether these columns hold large frames, and each field whole."""
        return self.schema.has_large_frames and names == [field.name for field in self.fields]

    def renamed(self, schema: Schema) -> Schema:
        """The schema of columns that are footage, with what only the layout knows."""
        pairs = zip(schema.fields, self.schema.fields, strict=True)
        fields = (replace(x, name=first.name, full_shape=first.full_shape) for x, first in pairs)
        return replace(schema, fields=tuple(fields))

    def restored(
        self, schema: Schema, now: np.ndarray, following: np.ndarray
    ) -> tuple[Schema, np.ndarray, np.ndarray] | None:
        """Observations that were read by `schema` in their first shapes and type, if they fit."""
        stored = Schema(tuple(self.fields))
        if schema.columns != stored.columns or any(f.categories for f in schema.fields):
            return None  # categories are coded by what was read, which may have been edited
        with np.errstate(invalid="ignore"):
            pair = [each.astype(self.schema.dtype, copy=False) for each in (now, following)]
        if pair[0].dtype == np.uint8 != now.dtype and not all(
            map(np.array_equal, pair, (now, following))
        ):
            return None
        now, following = (each.reshape(len(each), *self.schema.shape) for each in pair)
        return self.schema, now, following

    def to_text(self) -> str:
        bare = replace(self.schema, fills=(), flagged=())
        actions = None if self.action_space is None else space_to_json(self.action_space)
        stored = {"schema": bare.to_json(), "actions": actions}
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str, source: str) -> Self:
        try:
            stored = json.loads(text)
            schema = Schema.from_json(stored["schema"])
            if schema.dtype not in ("uint8", "float32", "float64"):
                raise ValueError(schema.dtype)
            if not 0 < sum(field.size for field in schema.fields) <= _MAX_NUMBERS:
                raise ValueError("size")
            return cls(schema, stored["actions"] and space_from_json(stored["actions"]))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{source}: its {LAYOUT} is damaged. Remove it.") from error


def _is_taken(name: str) -> bool:
    key = name_key(name)
    return key in (*CONVENTIONAL, WEIGHT) or key.startswith(
        ("next_", "allowed_", "action_", "action.")
    )
