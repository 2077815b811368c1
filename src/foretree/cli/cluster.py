"""`--scheduler`, for the commands whose work can be spread over a Dask cluster."""

from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer

Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Compute on the Dask cluster with this scheduler."),
]


def computing_on(scheduler: str | None) -> AbstractContextManager[None]:
    """Run the block's tasks on the scheduler's cluster; with no scheduler, on this machine."""
    from foretree.support.workers import cluster

    return nullcontext() if scheduler is None else cluster(scheduler)
