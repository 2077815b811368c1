"""Progress bars, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(title: str, total: int | None, show: bool | None) -> Iterator[Callable[..., None]]:
    """Yields `advance(amount=1, note="")`. With `show=None` the bar appears only in a terminal."""
    if not (sys.stderr.isatty() if show is None else show):
        yield lambda *_, **__: None
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns: Any = (
        *Progress.get_default_columns(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=note)
