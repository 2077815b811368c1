"""A column of paths to images, or to videos."""

import numpy as np
import polars as pl

from foretree.data.frames import Layout
from foretree.logs import video
from foretree.logs.table import Table
from foretree.support.errors import InputError
from foretree.support.parallel import map_threads, thread_count

_PATH = r"(?i)\.(png|jpe?g|bmp|gif|tiff?|webp|p[gpn]m)$"


def holds_images(text: pl.Series) -> bool:
    named = text.dtype == pl.String and text.count() > 0 and text.str.contains(_PATH).all()
    return named or video.holds_videos(text)


def load_images(table: Table, name: str, paths: pl.Series, shrunk: bool = False) -> np.ndarray:
    """(rows, height, width), or with 3 colours. A relative path starts at the log's folder.

    If `shrunk`, each is made as small as a camera works on it, as it is read.
    """
    from PIL import Image

    if video.holds_videos(paths):
        return video.load_frames(table, name)
    table.refuse(paths.is_null(), name, "is blank, but must name an image.")
    texts = paths.to_list()

    def load(row: int) -> np.ndarray:
        path = video.located(table, row, texts[row])
        try:
            if not path.is_file():
                raise FileNotFoundError("there is no such file")
            # Pillow hands some other formats to outside programs.
            with Image.open(
                path, formats=("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
            ) as it:
                if it.mode[0] in "IF":  # more than 8 bits
                    return np.asarray(it, np.float32)
                return np.asarray(it.convert("L" if it.mode in ("1", "L", "LA") else "RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise table.fault(row, name, f"names {path}, which cannot be read: {error}.") from error

    first = load(0)
    layout = Layout(first.shape)
    small = layout.shrunk(first[None])[0] if shrunk else first
    if small.nbytes * len(texts) > video.MAX_BYTES:
        raise InputError(
            f"The images of column {name!r} would take {small.nbytes * len(texts):,} bytes; "
            f"the limit is {video.MAX_BYTES:,}. Make them smaller."
        )
    images = np.empty((len(texts), *small.shape), first.dtype)

    def fill(start: int) -> None:
        for row in range(start, min(start + 256, len(texts))):
            image = load(row)
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                kinds = [f"{each.shape} {each.dtype}" for each in (image, first)]
                raise table.fault(
                    row, name, "names an image of {}, but the first is {}.".format(*kinds)
                )
            images[row] = layout.shrunk(image[None])[0] if shrunk else image

    map_threads(fill, range(0, len(texts), 256), thread_count(None))
    return images
