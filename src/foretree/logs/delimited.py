"""CSV and its kin. Polars parses the regular blocks, and Python's `csv` those that are not."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path

import polars as pl

from foretree.data.cells import name_key
from foretree.logs import numerals
from foretree.logs.header import NAMELESS, SEARCHED_ROWS, Header, column_names, find_header
from foretree.logs.layout import LAYOUT, Layout
from foretree.logs.streams import MAX_LINE
from foretree.logs.table import Dialect, Part
from foretree.support.errors import InputError

#: On a tie the comma loses, since it may be a decimal one.
SEPARATORS = ";\t|,"
_SAMPLE = 2**18


def read_delimited(path: Path, first: str, rest: Iterator[str], dialect: Dialect) -> Part:
    """The table in the text `first` and the blocks after it."""
    first = first.removeprefix("\ufeff")
    top = first[: first.find("\n", max(_SAMPLE, first.find("\n") * 8)) + 1 or None]
    headers = {each: find_header(_top_rows(top, each), dialect.expected) for each in SEPARATORS}
    separator = max(headers, key=lambda each: headers[each].score)
    header = headers[separator]
    if not any(cell.strip() for cell in header.cells):
        raise InputError(f"{path} is empty.")
    lines = io.StringIO(top)
    for _ in islice(_rows(lines, separator), header.data_row):
        pass
    parser = _Parser(path, header, separator, dialect)
    start = lines.tell()
    parser.choose_types(top[start:])
    frames = [parser.parse(text) for text in _whole_records(chain([first[start:]], rest))]
    frame = pl.concat(frames, how="vertical_relaxed")
    notes = header.notes(str(path))
    return Part(str(path), frame, header.data_row + 1, path.parent, typed=False, notes=notes)


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _top_rows(text: str, separator: str) -> list[list[str]]:
    try:
        return list(islice(_rows(io.StringIO(text), separator), SEARCHED_ROWS))
    except csv.Error:  # with the wrong separator, a wide table is one overlong cell
        return []


def _whole_records(blocks: Iterator[str]) -> Iterator[str]:
    """The blocks, joined where one ends inside a quoted cell."""
    held = ""
    for block in blocks:
        held += block
        if '"' not in held or held.count('"') % 2 == 0 or len(held) > MAX_LINE:
            yield held
            held = ""
    if held:
        yield held


class _Parser:
    def __init__(self, path: Path, header: Header, separator: str, dialect: Dialect) -> None:
        self.path, self.separator, self.dialect = path, separator, dialect
        self.names = column_names(header.cells, str(path))
        self.types: dict[str, type[pl.DataType]] = dict.fromkeys(self.names, pl.String)
        named = [i for i, name in enumerate(self.names) if not name.startswith(NAMELESS)]
        self.needed = max(named, default=0) + 1
        self.row = header.data_row + 1
        self.nulls = ["NA"] if dialect.missing is None else []  # as R writes a blank

    def choose_types(self, sample: str) -> None:
        """Give a type to the columns that start plainly, unless the decimal mark is in doubt."""
        frame = self._by_polars(sample)
        if frame is None or frame.is_empty() or self.dialect.decimal == ",":
            return
        cells = frame.unpivot(variable_name="column", value_name="cell")
        point, comma = numerals.readings(text := cells["cell"].str.strip_chars())
        has_point = (point.is_not_null() & comma.is_null()).any()
        if (text.str.contains(",") & (point.is_not_null() | comma.is_not_null())).any() or (
            not has_point and numerals.looks_grouped(text)
        ):
            return
        cell, verbatim = pl.col("cell"), set[str]()
        if LAYOUT in frame.columns and (layout := frame[LAYOUT].drop_nulls().first()):
            labels = Layout.from_text(str(layout), str(self.path)).labels
            verbatim |= {"action", *map(name_key, labels)}
        counts = (
            cells.filter(~cell.is_in(self.nulls))
            .group_by("column")
            .agg(
                number=cell.cast(pl.Float64, strict=False).is_not_null().all(),
                flag=cell.str.to_lowercase().is_in(["true", "false"]).all(),
            )
        )
        for name, number, flag in counts.iter_rows():
            if (number or flag) and not (
                name_key(name) in verbatim or self.dialect.is_verbatim(name)
            ):
                self.types[name] = pl.Float64 if number else pl.Boolean

    def parse(self, text: str) -> pl.DataFrame:
        frame = self._by_polars(text)
        if frame is None:
            frame = self._by_rows(text)
        self.row += frame.height
        return frame

    def _by_polars(self, text: str) -> pl.DataFrame | None:
        """The block, unless it is one that Polars refuses or would misread."""
        if '"' in text and (f'{self.separator} "' in text or '\n "' in text or text.count('"') % 2):
            return None
        try:
            frame = pl.read_csv(
                text.encode(),
                has_header=False,
                separator=self.separator,
                schema=self.types,
                null_values=self.nulls if self.nulls and "N" in text else None,
            )
        except pl.exceptions.PolarsError:
            return None
        # Polars fills a short row with blanks, which hides a row that was cut off.
        if frame[:, self.needed - 1].has_nulls() and (
            '"' in text or text.count(self.separator) != frame.height * (frame.width - 1)
        ):
            for _ in self._checked_rows(text):
                pass
        return frame

    def _by_rows(self, text: str) -> pl.DataFrame:
        rows = list(self._checked_rows(text))
        cells = zip(*rows, strict=True) if rows else [()] * len(self.names)
        columns = []
        for (name, kind), values in zip(self.types.items(), cells, strict=True):
            column = pl.Series(name, values, pl.String).replace("", None)
            typed = column if kind == pl.Boolean else column.cast(kind, strict=False)
            columns.append(typed if typed.null_count() == column.null_count() else column)
        return pl.DataFrame(columns)

    def _checked_rows(self, text: str) -> Iterator[list[str]]:
        width, number = len(self.names), self.row - 1
        lines = io.StringIO(text)
        # `csv` lets a quote that is never closed swallow the rest, and with it this last line.
        rows = _rows(chain(lines, ["\n"]), self.separator)
        try:
            for number, (row, following) in enumerate(pairwise(chain(rows, [None])), self.row):
                if following is None and row:
                    raise InputError(f"{self.path}, row {number} has a quote left open.")
                if following is None or row is None:
                    return
                if len(row) != width:
                    short = len(row) < self.needed and "".join(row).strip()
                    if short or "".join(row[width:]).strip():
                        raise InputError(
                            f"{self.path}, row {number} has {len(row)} field(s), but the header "
                            f"has {self.needed}: {self.separator.join(row)!r:.100}. Is the row cut "
                            f"off, or is a quote or a {self.separator!r} out of place?"
                        )
                    row = (row + [""] * width)[:width]
                yield row
        except csv.Error as error:
            raise InputError(
                f"{self.path}, near row {number + 1}, has a quote left open."
            ) from error
