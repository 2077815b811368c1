"""Spreadsheets, as the person who saved them sees them."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import polars as pl
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from foretree.data.cells import name_key, suggestion
from foretree.logs.arrays import cell_text, series
from foretree.logs.header import SEARCHED_ROWS, find_header
from foretree.logs.options import Options
from foretree.logs.streams import check_archive
from foretree.logs.table import Part
from foretree.support.errors import InputError

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_ROW = f"{_ODS}table-row"


def read_workbook(path: Path, options: Options) -> Part:
    if (suffix := path.suffix.lower()) != ".xls":
        check_archive(path)
    with CalamineWorkbook.from_path(path) as book:
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=suffix != ".ods")
            for name in _sheet_names(book, path, options.sheet)
        }
        order = book.sheet_names
    tops = {n: x.to_python(skip_empty_area=False, nrows=SEARCHED_ROWS) for n, x in sheets.items()}
    headers = {
        name: find_header([list(map(cell_text, row)) for row in rows], options)
        for name, rows in tops.items()
    }
    name = max(headers, key=lambda each: headers[each].score)
    header = headers[name]
    rivals = [each for each in headers if headers[each].score[0] == header.score[0] > 0]
    if len(rivals) > 1:
        raise InputError(f"{path} has a log on each of the sheets {rivals}. Set sheet to one.")
    source = str(path) if len(order) == 1 else f"{path}, sheet {name!r}"
    rows: list[list[Any]] = sheets[name].to_python(skip_empty_area=False)
    if not rows:
        raise InputError(f"{source} is empty.")
    names, index = header.names(source), order.index(name)
    merged = _merged_in_ods(path, index) if suffix == ".ods" else sheets[name].merged_cell_ranges
    for (top, left), (bottom, right) in merged:
        for row in rows[top : bottom + 1] if top >= header.data_row else ():
            row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    body = rows[header.data_row :]
    frame = pl.DataFrame(
        series(column, [None if row[i] == "" else row[i] for row in body], source)
        for i, column in enumerate(names)
    )
    faults = {
        names[column]: f"{source}, row {row + 1}, column {names[column]!r} holds a formula that "
        "was never calculated. Open the workbook in a spreadsheet and save it, or list the column "
        "in ignore."
        for column, row in _uncalculated(path, index, header.data_row).items()
        if column < len(names)
    }
    notes = header.notes(source)
    return Part(source, frame, header.data_row + 1, path.parent, False, notes=notes, faults=faults)


def _sheet_names(book: CalamineWorkbook, path: Path, sheet: str | None) -> list[str]:
    """The sheet that was asked for, or else those that can be seen."""
    names = [
        each.name
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet
        and (
            name_key(each.name) == name_key(sheet)
            if sheet
            else each.visible == SheetVisibleEnum.Visible
        )
    ]
    if not names:
        raise InputError(f"{path} has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}")
    return names


def _merged_in_ods(path: Path, sheet: int) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The corners of each merged range, which Calamine gives for Excel's formats only."""
    with zipfile.ZipFile(path) as archive:
        if b"-spanned" not in (content := archive.read("content.xml")):
            return

    def count(part: ElementTree.Element, what: str) -> int:
        return int(part.get(f"{_ODS}number-{what}", 1))

    top = 0
    for row in ElementTree.fromstring(content).findall(f".//{_ODS}table")[sheet].iter(_ODS_ROW):
        left = 0
        for cell in row:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


def _uncalculated(path: Path, sheet: int, first_row: int) -> dict[int, int]:
    """The columns whose formulas have no result, each with its first such row.

    A program that writes a formula leaves its result out, or writes 0 and asks for calculation on
    loading. Calamine gives only the results.
    """
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return {}
    with zipfile.ZipFile(path) as archive:
        book = archive.read("xl/workbook.xml")
        entry = ElementTree.fromstring(book).findall(".//{*}sheet")[sheet]
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        cells = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    stand_ins = (b"", b"0") if re.search(rb'fullCalcOnLoad="(1|true)"', book) else (b"",)
    formula = rb'<c r="([A-Z]+)(\d+)"([^>]*)><f[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*))?'
    firsts: dict[int, int] = {}
    calculated = set()
    for letters, row, attributes, value in re.findall(formula, cells) if b"<f" in cells else ():
        column = sum((x - 64) * 26**i for i, x in enumerate(reversed(letters))) - 1
        if value not in stand_ins or (not value and b't="str"' in attributes):
            calculated.add(column)
        elif int(row) > first_row:
            firsts.setdefault(column, int(row) - 1)
    return {column: row for column, row in firsts.items() if column not in calculated}
