"""What counts as blank, as true or false, and as the same name or label."""

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from foretree.support.errors import InputError

Label = str | int | float | bool

#: Spellings of a blank cell, folded.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "null", "nat", "<na>", "\\n", "#n/a", "#na"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
#: These are blank only among numbers, since "none" and "-" are also everyday labels.
MISSING_NUMBER = MISSING.union(
    ("none", "nil", "missing", "unavailable", "-", "--", "\u2013", "\u2014", "?", ".")
)
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "falsch", "faux"), False),
}


class CellError(InputError):
    """A fault in one cell. Whoever knows where the row came from can say it better."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = int(row), column, problem

    def __str__(self) -> str:
        return f"Row {self.row}, column {self.column!r} {self.problem}"


def refuse(wrong: np.ndarray, column: str, problem: str) -> None:
    """Raise a `CellError` for the first row in which `wrong` holds, if there is one."""
    if wrong.any():
        raise CellError(int(wrong.argmax()) // (wrong.size // len(wrong)), column, problem)


def is_blank(cell: Any) -> bool:
    """None, NaN, pandas' NA or empty text."""
    if isinstance(cell, str):
        return not cell.strip()
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def all_finite(array: np.ndarray) -> bool:
    """Whether there is no NaN or infinity; as a rule, in one pass and with no temporary array."""
    if array.dtype.kind != "f":
        return True
    with np.errstate(all="ignore"):
        return bool(math.isfinite(np.vdot(array, array)) or np.isfinite(array).all())


def folded(text: object) -> str:
    """`text` without differences of letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).replace("\0", "").split()).casefold()


def name_key(name: object) -> str:
    """What two spellings of one column name share: `Next Angle` is `next_angle`."""
    return folded(name).replace(" ", "_")


def label_key(cell: object) -> str:
    """What two spellings of one label share: `Left.` is `left`, and 2.0 is 2."""
    key = folded(cell)
    whole = re.fullmatch(r"(-?\d+)\.0*|(.*\w)\.", key)
    return (whole[1] or whole[2]) if whole else key


class LabelCodes:
    """Finds a cell among labels: as it is written, or else by a spelling that fits only one."""

    def __init__(self, labels: Iterable[Any]) -> None:
        self._exact = {label: code for code, label in enumerate(labels)}
        self._loose: dict[str, int | None] = {}
        for label, code in self._exact.items():
            key = label_key(label)
            self._loose[key] = None if key in self._loose else code

    def get(self, cell: Any, default: Any = None) -> Any:
        code = self._exact.get(cell)
        if code is None and isinstance(cell, str):
            code = self._exact.get(cell.strip())
        if code is None:
            code = self._loose.get(label_key(cell))
        return default if code is None else code


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest of `known`, or lists them."""
    names = {folded(each): each for each in known}
    if near := difflib.get_close_matches(folded(name), names, n=1):
        return f"Did you mean {names[near[0]]!r}?"
    return f"There are: {listing(map(repr, names.values()))}."


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few of `items`, for a message."""
    texts = list(map(str, items))
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def as_array(values: Any) -> np.ndarray:
    """`values` as numbers (blanks as NaN) if that is what they are, else as objects."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError("The rows must all have the same length.") from error
    if array.dtype.kind in "biuf":
        return array
    array = np.array(values, dtype=object)  # NumPy would turn [1, "a"] into text
    cells: list[Any] = []
    for cell in array.flat:
        if is_blank(cell):
            cells.append(np.nan)
        elif isinstance(cell, int | float | np.number | np.bool_ | np.ndarray | list):
            cells.append(cell)
        else:
            return array
    if array.ndim == 1 and any(isinstance(cell, np.ndarray | list) for cell in cells):
        return as_array(cells)  # a data frame's column of arrays
    return np.array(cells).reshape(array.shape)


@dataclass(frozen=True, eq=False)
class Coded:
    """A column as its different values and each row's place among them.

    Work on labels is then done once for each value, however many rows there are.
    """

    values: list[Any]
    places: np.ndarray

    @classmethod
    def of(cls, column: Any) -> "Coded":
        if isinstance(column, Coded):
            return column
        cells = as_array(column).reshape(-1)
        if cells.dtype != object:
            # Rows rarely hold a value that a sample lacks, and searching is quicker than sorting.
            values = np.unique(cells[:: 1 + len(cells) // 10_000])
            places = np.searchsorted(values, cells)
            if (values.take(places, mode="clip") != cells).any():
                values, places = np.unique(cells, return_inverse=True)
            return cls(values.tolist(), places)
        seen: dict[Any, int] = {}
        try:
            places = np.array([seen.setdefault(cell, len(seen)) for cell in cells], np.int64)
        except TypeError as error:
            raise InputError(f"A label must be text, a number or a boolean: {error}.") from error
        return cls([v.item() if isinstance(v, np.generic) else v for v in seen], places)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray) -> "Coded":
        return Coded(self.values, self.places[rows])

    def map(self, function: Callable[[Any], Any], dtype: type) -> np.ndarray:
        """`function` of each row's value."""
        return np.array([function(value) for value in self.values], dtype)[self.places]

    def tally(self) -> list[tuple[Any, int]]:
        """Each label, as it is written, with its number of rows; commonest first."""
        counts = np.bincount(self.places, minlength=len(self.values)).tolist()
        totals = Counter[Any]()
        for value, count in zip(self.values, counts, strict=True):
            if count and not is_blank(value):
                totals[value] += count
        return sorted(totals.items(), key=lambda x: (-x[1], label_key(x[0]), str(x[0])))
