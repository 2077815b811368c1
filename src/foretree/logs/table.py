"""A frame that knows where its rows came from, and reads its text cells only when asked to."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from foretree.data.cells import (
    MISSING,
    MISSING_NUMBER,
    TRUTH,
    Coded,
    LabelCodes,
    folded,
    is_blank,
    name_key,
    suggestion,
)
from foretree.data.schema import MAX_CATEGORIES
from foretree.data.transitions import Reading
from foretree.logs import numerals
from foretree.logs.options import CONVENTIONAL, Names, Options, listed, matches
from foretree.logs.spellings import is_one_label, spelling_groups, tidy
from foretree.support.errors import InputError

#: The name of a column's next value: `next_x`, `NextX`, `x_next`, `x next (m)`, `s_next.angle`.
_NEXT = re.compile(r"(?is)next[-_. ]*(.+)|(.+?)[-_. (]*next\)?(\..+|_\d+| ?[(\[].*)?")


@dataclass(frozen=True)
class Part:
    """One file or frame."""

    name: str
    frame: pl.DataFrame
    first_row: int = 0  #: the number by which the user knows the frame's first row
    folder: Path = Path()
    typed: bool = True  #: whether the source itself tells text from numbers
    layout: str | None = None  #: see `foretree.logs.layout`
    notes: tuple[str, ...] = ()
    separator: str | None = None
    faults: Mapping[str, str] = field(default_factory=dict)  #: why a column cannot be used
    in_order: bool = False  #: whether its format says that each row follows the one above


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of one or more parts. Faults in a column count only once it is used."""

    frame: pl.DataFrame
    parts: tuple[Part, ...]  #: with their columns, but not their rows
    starts: np.ndarray  #: where each part's rows began
    options: Options
    reading: Reading  #: the account so far, which the tables made from this one share
    origins: np.ndarray | None = None  #: each row's first position, once rows have been moved
    #: Columns of labels, whatever they look like, each with those that were declared for it.
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)  #: why a column cannot be used
    whole: "Table | None" = None  #: the table that these columns were picked from
    _read: dict[str, pl.Series] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.frame.height

    @cached_property
    def names(self) -> list[str]:
        return self.frame.columns

    @property
    def title(self) -> str:
        more = len(self.parts) - 1
        return self.parts[0].name + (f" (and {more} more)" if more else "")

    @cached_property
    def part_of(self) -> np.ndarray:
        """Each row's index in `parts`."""
        if self.origins is None:
            return np.repeat(np.arange(len(self.parts)), np.diff(self.starts, append=len(self)))
        return np.searchsorted(self.starts, self.origins, "right") - 1

    def take(self, rows: np.ndarray) -> Self:
        """Some rows, by position or (which is quicker) by a mask."""
        is_mask = rows.dtype == bool
        frame = self.frame.filter(pl.Series(rows)) if is_mask else self.frame[rows]
        places = np.flatnonzero(rows) if is_mask else rows
        origins = places if self.origins is None else self.origins[places]
        return replace(self, frame=frame, origins=origins, _read={})

    def only(self, *names: str) -> Self:
        frame = pl.DataFrame([self.raw(name) for name in names])
        return replace(self, frame=frame, _read={}, whole=self.whole or self)

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    def with_labels(self, labels: Mapping[str, tuple[str, ...]]) -> Self:
        return replace(self, labels={**self.labels, **labels})

    def replacing(self, columns: Iterable[pl.Series]) -> Self:
        changed = {column.name: column for column in columns}
        read = {name: column for name, column in self._read.items() if name not in changed}
        return replace(self, frame=self.frame.with_columns(changed.values()), _read=read)

    def place(self, row: int) -> str:
        """A row as the user would find it."""
        origin = row if self.origins is None else int(self.origins[row])
        index = int(np.searchsorted(self.starts, origin, "right")) - 1
        part = self.parts[index]
        return f"{part.name}, row {origin - self.starts[index] + part.first_row}"

    def note_unused(self, rows: np.ndarray, reason: str) -> None:
        """Count the rows that a mask marks as no transitions."""
        self.reading.unused[reason] = int(rows.sum()), self.place(int(rows.argmax()))

    def fault(self, row: int, name: str, problem: str) -> InputError:
        return InputError(f"{self.place(row)}, column {name!r} {problem}")

    def refuse(self, wrong: pl.Series | np.ndarray, name: str, problem: str) -> None:
        """Raise an error for the first wrong row. `{}` in `problem` stands for its cell."""
        if wrong.any():
            row = int(pl.Series(wrong).arg_true()[0])
            cell = self.frame[row, name] if name in self._exact else None
            raise self.fault(row, name, problem.replace("{}", f"{cell!r:.80}"))

    @cached_property
    def _exact(self) -> dict[str, pl.Series]:
        return self.frame.to_dict()

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        loose: dict[str, list[str]] = {}
        for name in self.names:
            loose.setdefault(name_key(name), []).append(name)
        return loose

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its letter case and spacing."""
        if name in self._exact:
            return name
        found = self._loose.get(name_key(name), [])
        if len(found) > 1:
            raise InputError(f"{self.title}: {name!r} could be any of the columns {found}.")
        return found[0] if found else None

    @cached_property
    def twins(self) -> dict[str, str]:
        """For each column that has one, the column of its next value."""
        twins: dict[str, str] = {}
        for name in sorted(self.names, key=lambda each: name_key(each).startswith("next_")):
            if "next" in name.lower() and (parts := _NEXT.fullmatch(name)):
                base = "".join(filter(None, parts.groups()))
                found = [base] if base in self._exact else self._loose.get(name_key(base), [])
                twins |= dict.fromkeys(found[:1], name)
        return twins

    def matching(self, name: str) -> list[str]:
        """The column of this name; else its parts (`name.x`, `name_0`); else a pattern's."""
        if found := self.find(name):
            return [found]
        return [each for each in self.names if matches(name, each)]

    def select(self, names: Names, option: str) -> list[str]:
        """The columns that the user gave for `option`."""
        chosen = []
        for name in listed(names):
            found = self.matching(name)
            if not found and "," in name:
                found = self.select([piece.strip() for piece in name.split(",")], option)
            if not found:
                raise self.lacks(name, option)
            chosen += found
        if not chosen:
            raise InputError(f"{option} must name at least one column.")
        return list(dict.fromkeys(chosen))

    def chosen(self, option: str) -> list[str]:
        """The columns that an option names; or else the one that is called as it is, if any."""
        if (given := getattr(self.options, option)) is not None:
            return self.select(given, option)
        return listed(self.find(option)) if option in CONVENTIONAL else []

    def lacks(self, name: str, option: str) -> InputError:
        hint = suggestion(name, self.names)
        if self.frame.dtypes == [pl.Array]:
            hint += " Set names to split that matrix into columns."
        return InputError(f"{self.title} has no column {name!r} for {option}. {hint}")

    def raw(self, name: str) -> pl.Series:
        """A column as it was stored."""
        if name in self.faults:
            raise InputError(self.faults[name])
        return self._exact[name]

    def is_text(self, name: str) -> bool:
        return self.raw(name).dtype in (pl.String, pl.Categorical, pl.Enum)

    def text(self, name: str) -> pl.Series:
        """A column as trimmed text, with null for each spelling of a blank."""
        column = self.raw(name)
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            raise InputError(f"{self.title}: column {name!r} must hold one label in each row.")
        if column.dtype == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        return _blanked(column.cast(pl.String), self._missing(MISSING), self.labels.get(name, ()))

    def categories(self, name: str) -> Coded:
        """A column of labels. Unless they were declared, each word gets its commonest spelling."""
        column = self.raw(name)
        stored = coded(column if self.is_text(name) else self.text(name))
        known = self.labels.get(name, ())
        cells = _blanked(pl.Series(stored.values, dtype=pl.String), self._missing(MISSING), known)
        codes = LabelCodes(known)
        labels = [x and (tidy(x) if (i := codes.get(x)) is None else known[i]) for x in cells]
        if name not in self.labels and len(labels) <= MAX_CATEGORIES:
            labels = self._merged(name, Coded(labels, stored.places))
        distinct = Coded.of(np.array(labels, object))
        if len(distinct.values) == len(labels):
            return Coded(labels, stored.places)
        return Coded(
            [None if is_blank(x) else x for x in distinct.values], distinct.places[stored.places]
        )

    def _merged(self, name: str, column: Coded) -> list[str | None]:
        spelling: dict[str, str] = {}
        many = spelling_groups(filter(None, set(column.values)))
        for group in spelling_groups(label for label, _ in column.tally()) if many else ():
            if not is_one_label(group):
                raise InputError(
                    f"{self.title}: column {name!r} holds {group}, which may or may not be one "
                    "label. If they differ, list the column in categorical. Else spell them alike."
                )
            spelling |= dict.fromkeys(group, group[0])
            note = f"In column {name!r}, the spellings {group} were taken as {group[0]!r}."
            self.reading.notes.extend({note} - set(self.reading.notes))
        return [spelling.get(label, label) for label in column.values]

    def blanks(self, name: str) -> np.ndarray:
        """Where a column holds nothing."""
        column = self.text(name) if self.is_text(name) else self.raw(name)
        if column.dtype == pl.String and name not in self.labels:
            words = self._numerals(column)
            column = column if numerals.plain(words) is None else words
        elif column.dtype.is_numeric():
            column = self.values(name)
        return (column.fill_nan(None) if column.dtype.is_float() else column).is_null().to_numpy()

    def values(self, name: str) -> pl.Series:
        """A column as numbers or booleans if that is what it holds, with null for blanks."""
        if name not in self._read:
            column = self.raw(name)
            if column.dtype == pl.String:
                column = self._interpreted(name)
            elif column.dtype in (pl.Categorical, pl.Enum):
                column = self.text(name)
            elif column.dtype in (pl.Null, pl.Decimal):
                column = column.cast(pl.Float64)
            elif column.dtype == pl.Duration:
                column = column.dt.total_microseconds() / 1e6
            if self.options.missing and column.dtype.is_numeric():
                marks = pl.Series(list(self._missing(MISSING))).cast(pl.Float64, strict=False)
                if column.dtype == pl.Float32:  # in which -999.9 is another number
                    marks = marks.cast(pl.Float32).cast(pl.Float64)
                column = column.set(column.cast(pl.Float64).is_in(marks.implode()), None)
            self._read[name] = column
        return self._read[name]

    def column(self, name: str) -> pl.Series:
        """`values`, or `text` for a column that is known to hold labels."""
        return self.text(name) if name in self.labels else self.values(name)

    def numbers(self, name: str) -> np.ndarray:
        """A column that must hold numbers, with NaN for blanks."""
        column = self.values(name)
        if column.dtype == pl.String and (digits := numerals.plain(column)) is not None:
            column = digits  # such as a factor of R's
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            self.refuse(column.is_not_null(), name, "holds {}, which is not a number.")
        return column.cast(pl.Float64).to_numpy()

    def flags(self, name: str) -> np.ndarray:
        """A column that must hold true or false."""
        column = self.raw(name)
        if column.dtype == pl.Boolean and not column.has_nulls():
            return column.to_numpy()
        if column.dtype.is_numeric():
            column = (column == 1).set((column != 0) & (column != 1), None)
        elif column.dtype != pl.Boolean:
            column = _truths(self.text(name))
        self.refuse(self.raw(name).is_null(), name, "is blank, but must be true or false.")
        self.refuse(column.is_null(), name, "holds {}, but must be true or false.")
        return column.to_numpy()

    def _missing(self, usual: frozenset[str]) -> frozenset[str]:
        given = self.options.missing
        return usual if given is None else frozenset(map(folded, ["", *listed(given)]))

    def _numerals(self, text: pl.Series) -> pl.Series:
        """Text with null for each word that stands for a missing number."""
        text = _blanked(text, self._missing(MISSING_NUMBER))
        return numerals.without_failed(text) if self.options.missing is None else text

    def _interpreted(self, name: str) -> pl.Series:
        if (plain := numerals.plain(self.raw(name))) is not None:
            return plain
        text = self.text(name)
        distinct = _blanked(text.unique(), self._missing(MISSING_NUMBER)).drop_nulls()
        point, comma = numerals.readings(distinct)
        if (point.is_null() & comma.is_null()).any():
            if _are_truths(distinct):
                return _truths(text)
            if not point.count() and not comma.count() and not numerals.has_units(distinct):
                return text
        return self._numeric(name, text)

    def _numeric(self, name: str, labels: pl.Series) -> pl.Series:
        """A column as numbers; or as `labels`, if few of its cells are numbers."""
        text = self._numerals(labels)
        point, comma = numerals.readings(text)
        value = comma.fill_null(point) if self.options.decimal == "," else point.fill_null(comma)
        if (other := value.is_null() & text.is_not_null()).any():
            if not numerals.is_mostly(value.is_not_null(), text) and not numerals.has_units(text):
                return labels
            remedy = (
                "If the column holds labels, list it in categorical or set action_space. If that "
                "cell stands for a blank, set missing."
            )
            self.refuse(other, name, f"holds {{}}, which is not a number. {remedy}")
        if len(signs := numerals.currencies(text)) > 1:
            raise InputError(f"{self.title}: column {name!r} mixes the currencies {signs}.")
        either = (point != comma).fill_null(False) & point.is_not_nan()
        if self.options.decimal is None and either.any():
            points, commas = (self.whole or self)._decimal_marks[:, self.part_of]
            has_comma = text.str.contains(",", literal=True).fill_null(False)
            # Those who write decimal commas save with semicolons, and put no currency first.
            points = points | (~commas & numerals.leads_with_currency(text))
            semicolons = np.array([part.separator == ";" for part in self.parts])[self.part_of]
            doubted = commas | (~points & (semicolons | numerals.looks_grouped(text)))
            self.refuse(
                either & pl.Series(np.where(has_comma.to_numpy(), points == commas, doubted)),
                name,
                "holds {}, whose mark could be a decimal one or part thousands. "
                "Set decimal to '.' or ','.",
            )
            value = comma.zip_with(either & pl.Series(commas), value)
        return value

    @cached_property
    def _decimal_marks(self) -> np.ndarray:
        """For each part, whether it surely has decimal points, and decimal commas."""
        seen = np.zeros((2, len(self.parts)), bool)
        for column in self.frame.select(pl.col(pl.String)):
            text = column.str.strip_chars()
            point, comma = (each.is_not_null() for each in numerals.readings(text))
            if numerals.is_mostly(point | comma, text.filter(text.str.contains(r"\d"))):
                for row, only in enumerate((point & ~comma, comma & ~point)):
                    seen[row, self.part_of[only.to_numpy()]] = True
        return seen


def blank_where(column: pl.Series, rows: np.ndarray) -> pl.Series:
    return pl.select(pl.when(~pl.Series(rows)).then(column).alias(column.name)).to_series()


def coded(text: pl.Series) -> Coded:
    """A text column as its different labels, with None for a blank."""
    # Rows rarely hold a label that a sample lacks, which spares a pass over them.
    for known in (text.gather_every(1 + len(text) // 10_000), text):
        labels = known.unique().drop_nulls().cast(pl.String).sort()
        places = text.cast(pl.Enum(labels), strict=False).to_physical()
        if places.null_count() == text.null_count():
            break
    places = places.cast(pl.Int32).fill_null(len(labels))
    return Coded([*labels, None] if text.has_nulls() else labels.to_list(), places.to_numpy())


def _blanked(text: pl.Series, missing: frozenset[str], known: Sequence[str] = ()) -> pl.Series:
    """Trimmed text, with null for `missing`, but `known` labels as they are.

    Looking at distinct cells spares a clean column.
    """
    distinct = text.unique().drop_nulls()
    distinct = distinct.filter(~distinct.is_in(list(known)))
    trimmed = distinct.str.strip_chars()
    blank = trimmed.str.to_lowercase().is_in(list(missing)) & ~trimmed.is_in(list(known))
    changed = blank | (trimmed != distinct)
    if not changed.any():
        return text
    return text.replace(distinct.filter(changed), trimmed.set(blank, None).filter(changed))


def _truths(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)


def _are_truths(distinct: pl.Series) -> bool:
    """Lone letters are categories, unless they are Y and N, or T and F, and both are there."""
    if _truths(distinct).has_nulls():
        return False
    words = set(distinct.str.to_lowercase())
    lone = any(len(word) == 1 and word.isalpha() for word in words)
    return not lone or {word[0] for word in words} in ({"y", "n"}, {"t", "f"})
