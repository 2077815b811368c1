"""Whatever the user hands over (files, folders, patterns, frames) as one `Table`."""

import glob
import os
import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from foretree.data.cells import name_key
from foretree.data.transitions import Reading
from foretree.logs import arrays, formats, minari
from foretree.logs.footers import blank_rows, without_footer
from foretree.logs.header import NAMELESS, column_names
from foretree.logs.layout import LAYOUT
from foretree.logs.numerals import as_lists
from foretree.logs.options import Options
from foretree.logs.table import Part, Table
from foretree.support.errors import ForetreeError, InputError

#: The processes in which this one, or one that it was forked from, has read a table.
_readers: set[int] = set()


def read_table(source: Any, options: Options) -> Table:
    """All of `source`, with nested fields as columns such as `state.angle`."""
    if _readers - {os.getpid()}:
        raise ForetreeError(
            "This process was forked from one that had read a log, and Polars would hang in it. "
            "Start workers with multiprocessing.get_context('spawn'), or read the logs first."
        )
    _readers.add(os.getpid())
    parts = [without_footer(_tidied(part), options.footer) for part in _parts(source, options)]
    if not parts:
        raise InputError("There is no log to read: the list of files is empty.")
    if len({part.name for part in parts}) < len(parts):  # frames have no names of their own
        parts = [replace(part, name=f"{part.name} {i}") for i, part in enumerate(parts)]
    parts = _aligned(parts)
    try:
        frame = pl.concat([part.frame for part in parts], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The files' columns differ in kind: {error}") from error
    if not any(part.layout for part in parts):
        texts = frame.select(pl.col(pl.String))
        frame = frame.with_columns(as_lists(c) for c in texts if not options.is_verbatim(c.name))
    starts = np.cumsum([0, *(part.frame.height for part in parts[:-1])])
    emptied = tuple(replace(part, frame=part.frame.clear()) for part in parts)
    shared = set(frame.columns if options.interval is None else ())  # a clock joins any files
    faults = {
        name: part.faults.get(name, f"{part.name} has no column {name!r}, unlike the other files.")
        for part in parts
        for name in shared - {*part.frame.columns} | {*part.faults}
    }
    reading = Reading(frame.height, notes=[note for part in parts for note in part.notes])
    return Table(frame, emptied, starts, options, reading, faults=faults)


def without_blank_rows(table: Table) -> Table:
    if not len(blank := blank_rows(table.frame)):
        return table
    if len(blank) == len(table):
        raise InputError(f"{table.title} has no rows of data.")
    table.reading.rows -= len(blank)
    table.reading.notes.append(f"{len(blank):,} blank row(s) were skipped.")
    return table.take(np.delete(np.arange(len(table)), blank))


def _parts(source: Any, options: Options) -> Iterator[Part]:
    several = isinstance(source, list | tuple | set | Iterator)
    sources = list(source) if several else [source]
    if several and sources and all(_is_record(each) for each in sources):
        names = dict.fromkeys(name for each in sources for name in each)
        sources = [{name: [each.get(name) for each in sources] for name in names}]
    elif isinstance(source, set | Iterator) and all(isinstance(s, str | Path) for s in sources):
        sources.sort(key=_natural)  # the order of a folder's listing is an accident
    seen: set[Path] = set()
    given = [Path(x).expanduser().absolute() for x in sources if isinstance(x, str | os.PathLike)]
    for each in sources:
        if not isinstance(each, str | os.PathLike):
            yield _in_memory(each, options)
        elif folder := minari.dataset_folder(os.fspath(each)):
            yield minari.read_minari(folder)
        else:
            for path in _paths(Path(each).expanduser()):
                if path.resolve() in seen:
                    raise InputError(f"{path} is given twice.")
                seen.add(path.resolve())
                yield _with_partitions(formats.read_file(path, options), path, given)


def _with_partitions(part: Part, path: Path, given: list[Path]) -> Part:
    """With a column for each folder such as `plant=A` that not all that was `given` lies in."""
    folders = path.absolute().parts[:-1]
    pairs = [
        unquote(folder).split("=", 1)
        for depth, folder in enumerate(folders, 1)
        if "=" in folder[1:] and any(each.parts[:depth] != folders[:depth] for each in given)
    ]
    cells = {
        name: pl.lit(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pl.String)
        for name, value in pairs
        if name not in part.frame.columns
    }
    return replace(part, frame=part.frame.with_columns(**cells))


def is_among(file: Path, sources: list[str]) -> bool:
    """Whether an existing file is one of those which `sources` stand for."""
    named = (Path(source).expanduser() for source in sources if not minari.dataset_folder(source))
    return any(file.samefile(each) for path in named for each in _paths(path))


def _is_record(row: Any) -> bool:
    return isinstance(row, Mapping) and any(np.isscalar(cell) for cell in row.values())


def _in_memory(source: Any, options: Options) -> Part:
    name = "the data frame"
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return Part(name, source.lazy().collect())
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return Part(name, arrays.frame_of_pandas(source, name))
    if isinstance(source, Mapping):
        return arrays.part_of_arrays(source, name, options)
    if hasattr(source, "iterate_episodes"):
        return minari.read_minari(source)
    raise InputError(
        "A log is a path, a list of paths, a data frame, arrays by name or a Minari dataset, "
        f"not {type(source).__name__}."
    )


def _paths(path: Path) -> list[Path]:
    """A file; the logs in a folder; or the files that match `*` and `?`. Brackets are literal."""
    if path.is_dir():
        found = [*_logs_in(path, formats.READERS)] or [*_logs_in(path, (".txt", ".dat", ".json"))]
    elif path.exists():
        return [path]
    else:
        found = list(map(Path, glob.glob(str(path).replace("[", "[[]"), recursive=True)))
    if not found:
        problem = "holds no logs" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}.")
    return sorted(found, key=_natural)


def _logs_in(folder: Path, suffixes: Container[str]) -> Iterator[Path]:
    for each in folder.iterdir():
        if each.name.startswith((".", "~$")):
            continue
        if each.is_dir() and "=" in each.name and not each.is_symlink():
            yield from _logs_in(each, suffixes)
        elif each.suffix.lower() in suffixes and each.is_file():
            yield each


def _natural(name: object) -> list[Any]:
    """A key by which `run 10` comes after `run 9`."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(name)))]


def _tidied(part: Part) -> Part:
    columns = list(arrays.leaves(part.frame.to_dict()))
    layout = part.layout
    kept = []
    for name, column in zip(
        column_names([c.name for c in columns], part.name), columns, strict=True
    ):
        if name_key(name) == LAYOUT:
            layout = next(filter(None, column.drop_nulls().cast(pl.String)), None)
        elif not name.startswith(NAMELESS) or column.count():
            kept.append(column.alias(name))
    frame = pl.DataFrame(kept)
    if not frame.height:
        raise InputError(f"{part.name} has no rows of data.")
    return replace(part, frame=frame, layout=layout)


def _aligned(parts: list[Part]) -> list[Part]:
    """The parts, with each column spelt as in the first that has it."""
    spelling: dict[str, str] = {}
    aligned = []
    for part in parts:
        names = set(part.frame.columns)
        renamed = {name: spelling.setdefault(name_key(name), name) for name in part.frame.columns}
        frame = part.frame.rename({old: new for old, new in renamed.items() if new not in names})
        aligned.append(replace(part, frame=frame))
    return aligned
