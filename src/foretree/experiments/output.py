"""What the reproductions write: figures, and tables of their numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


@contextmanager
def figure(path: Path, rows: int, columns: int, size: tuple[float, float]) -> Iterator[Any]:
    """Yields the axes of a figure (`size` in inches), then saves it. It needs no screen."""
    from matplotlib.figure import Figure

    drawing = Figure(figsize=size, layout="constrained")
    yield drawing.subplots(rows, columns)
    drawing.savefig(path, dpi=110)


def spread(values: Any, digits: int = 3) -> str:
    """The mean and standard deviation of one figure over seeds."""
    mean = f"{np.mean(values):.{digits}f}"
    return f"{mean} ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else mean


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A table that reads well both as text and as Markdown."""
    cells = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
