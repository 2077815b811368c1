"""Finding the column names among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from foretree.data.cells import MISSING_NUMBER, folded, name_key
from foretree.support.errors import InputError

#: The header must be among this many rows.
SEARCHED_ROWS = 200
#: The start of the name given to a column that has none.
NAMELESS = "unnamed: "


@dataclass(frozen=True)
class Header:
    cells: list[str]
    row: int  #: counted from 0
    data_row: int  #: the first row below the header and its units
    score: tuple[int, int]  #: expected names found, then names of any kind

    def notes(self, source: str) -> tuple[str, ...]:
        above = f"{source}: the header is row {self.row + 1}; the rows above it were skipped."
        units = f"{source}: row {self.data_row} holds units, and was skipped."
        return (above,) * (self.row > 0) + (units,) * (self.data_row > self.row + 1)


def find_header(rows: Sequence[Sequence[str]], expected: Iterable[str]) -> Header:
    """The first row that holds the most `expected` names; failing that, the most words."""
    wanted = set(map(name_key, expected))
    scores = []
    for row in rows[:SEARCHED_ROWS]:
        words = [cell for cell in row if cell.strip() and not _is_number(cell)]
        scores.append((len(wanted.intersection(map(name_key, words))), len(words)))
    if not scores:
        return Header([], 0, 0, (0, 0))
    index = scores.index(max(scores))
    units = len(rows) > index + 2 and _are_units(rows[index + 1], rows[index + 2])
    return Header(list(rows[index]), index, index + 1 + units, scores[index])


def column_names(cells: Iterable[object], source: str) -> list[str]:
    """Trimmed names, with a stand-in for each that is missing. No name may come twice."""
    names = [str(cell).strip() or f"{NAMELESS}{index}" for index, cell in enumerate(cells)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns called {name!r}. Rename all but one.")
    return names


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*", cell) is not None


def _are_units(row: Sequence[str], below: Sequence[str]) -> bool:
    """Whether `row` holds no number, and has words where the row below has numbers."""
    if {cell.strip() for cell in row} - {""} == {"-"}:  # nothing has a unit
        return True
    words = [
        cell.strip()
        for cell, under in zip(row, below, strict=False)
        if _is_number(under) and folded(cell) not in MISSING_NUMBER and not re.match(r"\W*\d", cell)
    ]
    return not any(map(_is_number, row)) and (len(words) > 1 or any(w[0] in "[(" for w in words))
