"""A column of paths to images."""

from pathlib import Path, PureWindowsPath

import numpy as np
import polars as pl

from foretree.logs.table import Table
from foretree.support.errors import InputError
from foretree.support.parallel import map_threads, thread_count

MAX_IMAGE_BYTES = 2**35
_PATH = r"(?i)\.(png|jpe?g|bmp|gif|tiff?|webp|p[gpn]m)$"


def holds_images(text: pl.Series) -> bool:
    return text.dtype == pl.String and text.count() > 0 and text.str.contains(_PATH).all()


def load_images(table: Table, name: str, paths: pl.Series) -> np.ndarray:
    """(rows, height, width), or with 3 colours. A relative path starts at the log's folder."""
    from PIL import Image

    table.refuse(paths.is_null(), name, "is blank, but must name an image.")
    texts, parts = paths.to_list(), table.part_of

    def load(row: int) -> np.ndarray:
        folder = table.parts[parts[row]].folder
        path = folder / Path(PureWindowsPath(texts[row]).as_posix())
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
    if first.nbytes * len(texts) > MAX_IMAGE_BYTES:
        raise InputError(
            f"The images of column {name!r} would take {first.nbytes * len(texts):,} bytes; "
            f"the limit is {MAX_IMAGE_BYTES:,}. Make them smaller."
        )
    images = np.empty((len(texts), *first.shape), first.dtype)

    def fill(start: int) -> None:
        for row in range(start, min(start + 256, len(texts))):
            image = load(row)
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                kinds = [f"{each.shape} {each.dtype}" for each in (image, first)]
                raise table.fault(
                    row, name, "names an image of {}, but the first is {}.".format(*kinds)
                )
            images[row] = image

    map_threads(fill, range(0, len(texts), 256), thread_count(None))
    return images
