"""CSV and its kin. Polars parses; this finds the header, and the rows that Polars would pad."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.logs import numerals
from foretree.logs.header import NAMELESS, SEARCHED_ROWS, Header, find_header
from foretree.logs.layout import LAYOUT, LogLayout
from foretree.logs.options import Options
from foretree.logs.table import Part
from foretree.logs.times import is_timestamp
from foretree.support.errors import InputError

#: On a tie the comma loses, since it may be a decimal one. A space stands for any run of blanks.
SEPARATORS = ";\t|, "
_SAMPLE = 2**18
_QUOTE, _END = ord('"'), ord("\n")
_MOST_EXTRA = 64  # fields beyond the header's that are checked to be blank


def read_delimited(path: Path, data: bytes, options: Options) -> Part:
    if not re.search(rb"[^\s,;]", data):
        raise InputError(f"{path} is empty.")
    top = data[: data.find(b"\n", max(_SAMPLE, data.find(b"\n") * 8)) + 1 or None]
    separator, header = _find_form(top, options)
    names, first_row = header.names(str(path)), header.data_row + 1
    data, mark = _regular(_without_asides(data, top, header), separator)
    if b'"' in data and data.count(b'"') % 2:
        raise InputError(f"{path}, row {len(_records(data, mark)[0])} has a quote left open.")
    ends = _records(top := data[: 2 * len(top)], mark)[0]
    start = int(ends[min(header.data_row, len(ends)) - 1]) + 1 if header.data_row else 0
    settings: dict[str, Any] = {"skip_lines": top.count(b"\n", 0, start)}
    if (
        separator != ","
        and top.startswith(b'"1"', start)
        and _records(top, mark)[1][header.data_row] > len(names)
    ):
        names.insert(0, f"{NAMELESS}0")  # R gives its row names no header
    sample = _parsed(top[start : top.rfind(b"\n") + 1], mark, dict.fromkeys(names, pl.String))
    types = _types(sample, options, str(path))
    if options.missing is None and LAYOUT not in names and b"NA" in top[start:]:
        numbers = [name for name in names if types[name] != pl.String]
        settings["null_values"] = dict.fromkeys(numbers, "NA")  # as R writes a blank
    frame = _parsed(data, mark, types, strict=True, **settings)
    # Polars fills a short row with blanks, which hides a row that was cut off.
    if frame is None or frame[:, -1].has_nulls():
        counts = _records(data, mark)[1][header.data_row :]
        extra = min(int(counts.max(initial=0)) - len(names), _MOST_EXTRA)
        more = {f"{NAMELESS}{len(names) + i}": pl.String for i in range(extra)}
        for kinds in (types | more, dict.fromkeys(types | more, pl.String)):
            frame = _parsed(data, mark, kinds, **settings) if frame is None else frame
        if frame is None:
            raise InputError(f"{path} cannot be split into rows and columns.")
        _check_fields(frame, counts, len(names), options.footer or 0, f"{path}, row", first_row)
        frame = frame.select(frame.columns[: len(names)])
    if b"'" in data:
        frame = frame.with_columns(_undefused(column) for column in frame.select(pl.col(pl.String)))
        frame.columns = _undefused(pl.Series(names)).to_list()
    notes = header.notes(str(path))
    return Part(str(path), frame, first_row, path.parent, False, notes=notes, separator=separator)


def _find_form(top: bytes, options: Options) -> tuple[str, Header]:
    """The separator that splits the rows and shows the best header."""
    found: dict[str, tuple[bool, Header]] = {}
    for separator in SEPARATORS:
        if separator in ";\t|" and separator.encode() not in top:
            continue
        if separator == " " and any(splits and each.score[0] for splits, each in found.values()):
            break  # names and titles hold spaces too
        text, mark = _regular(top, separator)
        ends, counts = (each[:SEARCHED_ROWS] for each in _records(text, mark))
        columns = dict.fromkeys(map(str, range(counts.max())), pl.String)
        cells = _parsed(text[: ends[-1] + 1], mark, columns)
        rows = [] if cells is None else cells.fill_null("").rows()
        header = find_header([row[:n] for row, n in zip(rows, counts, strict=False)], options)
        found[separator] = bool((counts[header.data_row :] > 1).any()), header

    def merit(separator: str) -> tuple[Any, ...]:
        splits, header = found[separator]
        return splits and len(header.cells) > 1, bool(header.cells) and not splits, header.score

    if any(splits for splits, _ in found.values()):
        found = {each: pair for each, pair in found.items() if pair[0] or pair[1].score[0]}
    best = max(found, key=merit)
    return best, found[best][1]


def _without_asides(data: bytes, top: bytes, header: Header) -> bytes:
    """With blank lines where the header comes again, as after a restart, and for later comments."""
    *lines, first = top.split(b"\n", header.data_row + 1)[: header.data_row + 1]
    start, again = sum(map(len, lines)) + len(lines), b"\n".join([*lines[header.row :], b""])
    # A row may start with a cell such as #ff0000, and the header with a column called #.
    comment = rb"#(?: .*|[a-z][^,;\t|\n]*$|(?:group|datatype|default),.*)"
    asides = [comment] * bool(re.match(rb"#[^,;\t|]", data))
    if again and data.find(b"\n" + again, start) > 0:
        # The lines above it may come again too, with other values, as LabVIEW's segments have.
        titles = {re.split(rb"[,;\t]", line)[0] for line in lines[: header.row]}
        title = b"|".join(re.escape(x) for x in titles if not first.startswith(x)) or b"(?!)"
        asides.insert(0, rb"(?:(?:%b).*\n){0,%d}%b" % (title, header.row, re.escape(again)))
    if not asides:
        return data
    aside = re.compile(b"(?m)^(?:%b)" % b"|".join(asides))
    return data[:start] + aside.sub(lambda found: b"\n" * found[0].count(b"\n"), data[start:])


def _regular(data: bytes, separator: str) -> tuple[bytes, str]:
    """The text with one byte between cells and quotes only round whole cells; and that byte."""
    if separator == " ":
        data = re.sub(rb"(?m)^[#%] +(.*)", lambda m: m[1].replace(b",", b" "), data)
        data = re.sub(rb'("[^"\n]*"|[A-Za-z] [(\[])|[ \t]+', lambda m: m[1] or b"\t", data)
        data, separator = re.sub(rb"(?m)^\t|\t$", b"", data), "\t"
    if b'"' not in data:
        return data, separator
    codes = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    outside = np.append(codes[quotes[::2] - 1], codes[quotes[1::2] + 1])
    if np.isin(outside, (ord(separator), _END, _QUOTE)).all():
        return data, separator
    edge = re.escape(separator).encode() + rb"\n"

    def quoted(cell: re.Match[bytes]) -> bytes:
        return cell[1] or b'"' + cell[2].replace(b'"', b'""') + b'"'

    cell = rb'(?<![^%b])(?: *("(?:[^"]|"")*+") *(?![^%b])|([^%b"]*"[^%b]*))' % ((edge,) * 4)
    return re.sub(cell, quoted, data), separator


def _records(data: bytes, separator: str) -> tuple[np.ndarray, np.ndarray]:
    """Where each row ends, and how many fields it has."""
    codes = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
    marks, breaks = codes == ord(separator), codes == _END
    if b'"' in data:
        outside = ~np.logical_xor.accumulate(codes == _QUOTE)
        marks &= outside
        breaks[:-1] &= outside[:-1]
    ends = np.flatnonzero(breaks)
    return ends, np.diff(np.flatnonzero(marks).searchsorted(ends), prepend=0) + 1


def _parsed(
    data: bytes, separator: str, types: dict[str, Any], strict: bool = False, **settings: Any
) -> pl.DataFrame | None:
    """The rows, or None if Polars refuses them. Unless `strict`, each is cut to fit."""
    try:
        return pl.read_csv(
            data if strict or data.count(b'"') % 2 == 0 else data + b'"',
            has_header=False,
            separator=separator,
            schema=types,
            raise_if_empty=False,
            missing_columns="insert",
            extra_columns="raise" if strict else "ignore",
            truncate_ragged_lines=not strict,
            **settings,
        )
    except pl.exceptions.PolarsError:
        return None


def _types(sample: Any, options: Options, source: str) -> dict[str, Any]:
    """A type for each column that starts plainly, unless the decimal mark is in doubt."""
    types: dict[str, Any] = dict(sample.schema)
    cells = sample.unpivot(variable_name="column", value_name="cell").drop_nulls()
    if options.decimal == "," or numerals.mark_in_doubt(cells["cell"].str.strip_chars()):
        return types
    cell, verbatim = pl.col("cell"), set[str]()
    if LAYOUT in sample.columns and (layout := sample[LAYOUT].drop_nulls().first()):
        verbatim |= {"action", *map(name_key, LogLayout.from_text(str(layout), source).labels)}
    kinds = (
        cells.filter(cell != "NA")
        .group_by("column")
        .agg(
            number=cell.cast(pl.Float64, strict=False).is_not_null().all(),
            flag=cell.str.to_lowercase().is_in(["true", "false"]).all(),
        )
    )
    for name, number, flag in kinds.iter_rows():
        if (number or flag) and not (name_key(name) in verbatim or options.is_verbatim(name)):
            types[name] = pl.Float64 if number else pl.Boolean
    return types


def _check_fields(
    frame: pl.DataFrame, counts: np.ndarray, width: int, footer: int, where: str, first_row: int
) -> None:
    """Refuse a row with too many fields or too few. Last columns that many rows lack may go."""
    named = [i for i, name in enumerate(frame.columns) if not name.startswith(NAMELESS)]
    needed, counts = max(named, default=0) + 1, counts[: len(frame)]
    odd = np.flatnonzero((counts < needed) | (counts > width))
    texts = frame[odd].select(pl.all().cast(pl.String).str.strip_chars().fill_null("") != "")
    filled = texts.to_numpy().reshape(len(odd), frame.width)
    # While it is offline, a logger may write just the time.
    short = (counts[odd] < needed) & filled[:, [not is_timestamp(x) for x in frame]].any(axis=1)
    often = np.bincount(counts[odd][short], minlength=needed) >= max(2, len(frame) / 10)
    least = next((n for n in np.flatnonzero(often) if n > min(2, needed / 2)), needed)
    wrong = odd[(short & (counts[odd] < least)) | filled[:, width:].any(axis=1)]
    rows = np.delete(np.arange(len(frame)), odd[~filled.any(axis=1)])
    if len(wrong := np.setdiff1d(wrong, rows[max(len(rows) - footer, 0) :])):
        row = int(wrong[0])
        hint = " If it is no data, set footer to the number of such last rows." * bool(
            row and len(wrong) == len(rows[rows >= row])
        )
        raise InputError(
            f"{where} {row + first_row} has {counts[row]} field(s), but the header has {needed}. "
            f"Is the row cut off, or is a quote or a separator out of place?{hint}"
        )


def _undefused(text: pl.Series) -> pl.Series:
    """Without the apostrophe that keeps a spreadsheet from running a cell."""
    return text.str.replace(r"^'('*(\s*[=+\-@]|[\t\r]))", "$1")
