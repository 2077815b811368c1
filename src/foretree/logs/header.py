"""Finding the column names among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from foretree.data.cells import MISSING_NUMBER, folded, name_key
from foretree.logs.numerals import NO_READING
from foretree.logs.options import Options
from foretree.support.errors import InputError

#: The header must be among this many rows.
SEARCHED_ROWS = 200
#: The start of the name given to a column that has none.
NAMELESS = "unnamed: "
_NUMBER = re.compile(
    r"[-+\u2212]?[.,]?\d[\d.,]*([eE][-+]?\d+)?|[-\d/. T]*\d:\d\d[-+\d:. APMZ]*|\d+-\d\d-\d\d"
)


@dataclass(frozen=True)
class Header:
    cells: list[str]
    row: int  #: counted from 0. With no header in the file, it is `data_row`
    data_row: int  #: the first row below the header and its units
    score: tuple[int, int]  #: expected names found, then names of any kind
    skipped: tuple[str, ...] = ()  #: what was passed over
    fault: str = ""  #: why the columns have no names

    def names(self, source: str) -> list[str]:
        if self.fault:
            raise InputError(f"{source} {self.fault}. Set names to the columns' names, in order.")
        return column_names(self.cells, source)

    def notes(self, source: str) -> tuple[str, ...]:
        return tuple(f"{source}: {each}" for each in self.skipped)


def find_header(rows: Sequence[Sequence[str]], options: Options) -> Header:
    """The first row that holds the most expected names; failing that, the most words."""
    if options.header:
        return _named(rows, options.header)
    wanted = options.expected
    top: list[Sequence[str]] = [*(rows[:SEARCHED_ROWS] or [[]]), []]
    rows = [_uncommented(row, below, wanted) for row, below in pairwise(top)]
    scores = []
    for row in rows:
        words = [cell for cell in row if cell.strip() and not _is_number(cell)]
        found = len(wanted.intersection(map(name_key, words)))
        # In a table with one row for each reading, a name stands beside its time and its value.
        scores.append((0 if found == 1 and any(map(_is_number, row)) else found, len(set(words))))
    index = scores.index(max(scores))
    cells, filled = rows[index], [cell.strip() for cell in rows[index] if cell.strip()]
    counts = filled in (list(map(str, range(x, x + len(filled)))) for x in (0, 1))  # as pandas
    named = not wanted.isdisjoint(name_key(cell) for cell in filled if not _is_number(cell))
    named &= not any(":" in cell and _is_number(cell) for cell in filled)
    if not cells or (not named and any(map(_is_number, filled)) and not counts):
        return Header(
            [], index, index, (0, scores[index][1]), (), "has no header: its first row is data"
        )
    units = _rows_of_units(rows[index + 1 : index + 5])
    skipped = (f"the header is row {index + 1}; the rows above it were skipped.",) * (index > 0)
    skipped += tuple(f"row {index + 2 + i} holds units, and was skipped." for i in range(units))
    return Header(cells, index, index + 1 + units, scores[index], skipped)


def column_names(cells: Iterable[object], source: str) -> list[str]:
    """Trimmed names, with a stand-in for each that is missing. No name may come twice."""
    names = [str(cell).strip() or f"{NAMELESS}{index}" for index, cell in enumerate(cells)]
    for index in [i for i, name in enumerate(names) if name == "X_Value"][1:]:
        names[index] += f" ({index})"  # LabVIEW can give each channel a clock of its own
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{source} has {count} columns called {name!r}. Rename all but one.")
    return names


def _named(rows: Sequence[Sequence[str]], names: list[str]) -> Header:
    """With names from the user, the data starts at the first full row that holds a number."""
    full = [len(row) >= len(names) and not row[0].startswith(("#", "%")) for row in rows]
    start = next((i for i, row in enumerate(rows) if full[i] and any(map(_is_number, row))), 0)
    skipped = (f"the {start} row(s) above the first numbers were skipped.",) * (start > 0)
    fit = sum((len(row) == len(names)) + sum(map(_is_number, row)) for row in rows)
    width = max(map(len, rows), default=0)
    fault = f"has {width} column(s), but names has {len(names)}" * (width < len(names))
    return Header(names, start, start, (0, fit), skipped, fault)


def _uncommented(row: Sequence[str], below: Sequence[str], wanted: set[str]) -> list[str]:
    """Without the `# ` that NumPy puts before a header, which need not have the data's commas."""
    if not row or name_key(row[0]) in wanted or not (bare := re.match(r"[#%]+ *(\S.*)", row[0])):
        return list(row)
    words = bare[1].split()
    fits = len(row) == 1 and len(words) == len(below) and any(map(_is_number, below))
    return words if fits else [bare[1], *row[1:]]


def _is_number(cell: str) -> bool:
    """Or a time."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def _rows_of_units(rows: Sequence[Sequence[str]]) -> int:
    """How many of the rows under a header hold words where the data starts with numbers."""
    if rows[1:] and re.fullmatch(r"[ +]*-[-+ ]*", "".join(rows[0])):
        return 1  # nothing has a unit, or a line is ruled under the header
    start = next((i for i, row in enumerate(rows) if any(map(_is_number, row))), 0)
    words = [
        [
            cell.strip()
            for cell, under in zip(row, rows[start], strict=False)
            if _is_number(under) and folded(cell) not in MISSING_NUMBER
            if not re.match(rf"{NO_READING}|\W*\d", cell)
        ]
        for row in rows[:start]
    ]
    sure = start and (len(words[0]) > 1 or any(word[0] in "[(" for word in words[0]))
    return len(list(takewhile(bool, words))) if sure else 0
