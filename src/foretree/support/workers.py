"""The one seam through which independent tasks run: seeds, folds, refits and trees.

They run in threads, in processes or on a Dask cluster, and the place never changes a result.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from foretree.support.parallel import (
    as_task,
    in_task,
    one_blas_thread,
    thread_count,
    thread_results,
)
from foretree.support.remote import Cluster, connected

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

_CLUSTER: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


@contextmanager
def cluster(address: str, *, timeout: float = 30) -> Iterator[None]:
    """Within this block, seeds, folds, refits and large forests run on a Dask cluster.

    Args:
        address: That of its scheduler, such as "tcp://127.0.0.1:8786". You must trust the cluster:
            it gets your data, and what it sends back is unpickled.
        timeout: The seconds to wait for the scheduler, and for a worker whenever there is none.
    """
    with connected(address, timeout) as opened:
        outer = _CLUSTER.set(opened)
        try:
            yield
        finally:
            _CLUSTER.reset(outer)


def on_cluster() -> bool:
    """Whether tasks started from here would leave this machine."""
    return _CLUSTER.get() is not None and not in_task()


def task_results(
    task: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item],
    *,
    local: bool = False,
    processes: int | None = None,
) -> Iterator[Result]:
    """`task(shared, item)` for each item, in order, as they come. Ctrl-C or an error cancels them.

    Each task has one thread, for any tasks and trees of its own too. It must not change `shared`,
    which reaches each of a cluster's workers once.

    Args:
        local: Keep the tasks in this process. Otherwise `task` is a module-level function, and
            `shared`, the items and the results can be pickled.
        processes: With no cluster, use so many processes, for tasks that hold the GIL.
    """
    items, over, threads = list(items), threading.Event(), thread_count(processes)
    run = partial(_run, task, shared, over.is_set)
    if items and not local and on_cluster() and (remote := _CLUSTER.get()):
        yield from remote.results(task, shared, items)
    elif items and not local and processes and threads > 1:
        from joblib import Parallel, delayed

        pool = Parallel(processes, backend="loky", return_as="generator")
        yield from pool(delayed(_run_in_process)(task, shared, item) for item in items)
    elif min(threads, len(items)) > 1:
        with one_blas_thread():
            yield from thread_results(run, items, threads, over.set)
    else:  # in the caller's thread, Ctrl-C reaches the task itself
        yield from map(run, items)


def map_tasks(
    task: Callable[[Shared, Item], Result],
    shared: Shared,
    items: Iterable[Item],
    *,
    local: bool = False,
) -> list[Result]:
    """All of `task_results`."""
    return list(task_results(task, shared, items, local=local))


def _run(
    task: Callable[[Any, Any], Result], shared: Any, over: Callable[[], bool], item: Any
) -> Result:
    with as_task(over):
        return task(shared, item)


def _run_in_process(task: Callable[[Any, Any], Result], shared: Any, item: Any) -> Result:
    # Otherwise the first process to start JAX would reserve most of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return _run(task, shared, lambda: False, item)
