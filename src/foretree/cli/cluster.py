"""`--scheduler`, for the commands whose work can be spread over a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Compute on the Dask cluster with this scheduler."),
]


@contextmanager
def computing_on(scheduler: str | None) -> Iterator[None]:
    """Run the block's tasks on the scheduler's cluster; with no scheduler, on this machine."""
    if scheduler is None:
        yield
        return
    from foretree.support.workers import cluster

    with cluster(scheduler):
        yield
