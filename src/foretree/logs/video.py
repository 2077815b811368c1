"""A column that names video files, beside one that numbers each row's frame, from 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import polars as pl

from foretree.data.frames import MAX_PIXELS, Layout
from foretree.logs.table import Table
from foretree.support.errors import InputError, import_extra

MAX_BYTES = 2**35  #: of a column's frames or images
#: By suffix, the container. Left to guess, FFmpeg would also follow playlists to other places.
_CONTAINERS = {
    "mp4": "mp4",
    "m4v": "mp4",
    "mov": "mp4",
    "mkv": "matroska",
    "webm": "matroska",
    "avi": "avi",
}
PATH = rf"(?i)\.({'|'.join(_CONTAINERS)})$"


def holds_videos(text: pl.Series) -> bool:
    return text.dtype == pl.String and text.count() > 0 and text.str.contains(PATH).all()


def is_video(table: Table, name: str) -> bool:
    return name not in table.labels and table.is_text(name) and holds_videos(table.column(name))


def numbering(table: Table, name: str) -> str:
    """The column with the frame numbers of the videos in `name`."""
    wanted = [
        f"{name}_frame",
        *(f"{'next_' * name.startswith('next_')}{x}" for x in ("frame", "frame_number")),
    ]
    if (found := next(filter(None, map(table.find, wanted)), None)) is None:
        raise InputError(
            f"{table.title}: column {name!r} names video files, so each row needs its frame's "
            f"number, from 0, in a column called {wanted[1]!r} or {wanted[0]!r}."
        )
    return found


def located(table: Table, row: int, text: str) -> Path:
    """A relative path starts at the log's folder."""
    return table.parts[table.part_of[row]].folder / Path(PureWindowsPath(text).as_posix())


def frame_shape(table: Table, name: str) -> tuple[int, ...]:
    """That of the first video's frames, before they are shrunk."""
    table.refuse(table.raw(name).is_null(), name, "is blank, but must name a video.")
    with _opened(table, name, 0) as container:
        first = next(container.decode(video=0))
        return first.height, first.width, 3


def load_frames(table: Table, name: str) -> np.ndarray:
    """(rows, height, width, 3), shrunk as they are decoded. Each file is read once, in order."""
    layout, column = Layout(frame_shape(table, name)), numbering(table, name)
    numbers = table.numbers(column)
    wrong = ~((numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers)))
    table.refuse(wrong, column, "must be a frame's number: a whole number from 0.")
    shape = len(table), *layout.small().shape
    if layout.pixels > MAX_PIXELS or np.prod(shape) > MAX_BYTES:
        raise InputError(
            f"Column {name!r} names {len(table):,} frames of shape {layout.shape}; the limits are "
            f"{MAX_PIXELS:,} pixels each, and {MAX_BYTES:,} bytes once they are shrunk."
        )
    frames, files = np.empty(shape, np.uint8), dict[tuple[int, str], dict[int, list[int]]]()
    for row, file in enumerate(zip(table.part_of.tolist(), table.column(name), strict=True)):
        files.setdefault(file, {}).setdefault(int(numbers[row]), []).append(row)
    for wanted in files.values():
        first, count = min(map(min, wanted.values())), 0
        with _opened(table, name, first) as container:
            for count, frame in enumerate(container.decode(video=0), 1):
                if rows := wanted.pop(count - 1, None):
                    if (size := (frame.height, frame.width, 3)) != layout.shape:
                        problem = f"names a video of {size}, but the first is {layout.shape}."
                        raise table.fault(rows[0], name, problem)
                    frames[rows] = layout.shrunk(frame.to_ndarray(format="rgb24")[None])
                if not wanted:
                    break
        if wanted:
            problem = f"is past the end of its video, which has {count:,} frames, numbered from 0."
            raise table.fault(min(map(min, wanted.values())), column, problem)
    return frames


@contextmanager
def _opened(table: Table, name: str, row: int) -> Iterator[Any]:
    import_extra("av", "video")
    import av

    path = located(table, row, table.column(name)[row])
    try:
        if not path.is_file():
            raise FileNotFoundError("there is no such file")
        with (
            path.open("rb") as file,
            av.open(file, "r", _CONTAINERS[path.name.lower().rpartition(".")[2]]) as container,
        ):
            yield container
    except (OSError, IndexError, StopIteration, av.FFmpegError) as error:
        problem = "it holds no video" if isinstance(error, IndexError | StopIteration) else error
        raise table.fault(row, name, f"names {path}, which cannot be read: {problem}.") from error
