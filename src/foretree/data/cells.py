"""What counts as blank, and as the same name or label."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np

Label = str | int | float | bool


def is_blank(cell: Any) -> bool:
    """None, NaN, pandas' NA or empty text."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def folded(text: object) -> str:
    """`text` without differences of letter case or spacing."""
    return " ".join(str(text).split()).casefold()


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest of `known`, or lists them."""
    names = {folded(each): each for each in known}
    if near := difflib.get_close_matches(folded(name), names, n=1):
        return f"Did you mean {names[near[0]]!r}?"
    shown = ", ".join(repr(each) for each in list(names.values())[:12])
    return f"There are: {shown}{', ...' if len(names) > 12 else ''}."


def as_array(values: Any) -> np.ndarray:
    """`values` as numbers (blanks as NaN) if that is what they are, else as objects."""
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return array
    array = np.array(values, dtype=object)  # NumPy would turn [1, "a"] into text
    cells = [np.nan if is_blank(cell) else cell for cell in array.flat]
    if all(isinstance(cell, int | float | np.number | np.bool_) for cell in cells):
        return np.array(cells).reshape(array.shape)
    return array
