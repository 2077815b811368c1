"""Threads for kernels that release the GIL.

A pool is made per call. Unlike Numba's own threading layers, that survives both a fork and being
entered from several Python threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

from foretree.support.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

#: Inside a task of `workers`: a function that says whether the task has been cancelled.
_TASK: ContextVar[Callable[[], bool] | None] = ContextVar("task", default=None)


def thread_count(n_jobs: int | None) -> int:
    """Threads to use: all usable cores for None or -1, all but one for -2, and so on."""
    if n_jobs == 0:
        raise InputError("n_jobs must not be 0. Use 1 for one thread, or None for all cores.")
    if in_task():
        return 1
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (cores or 1) + 1 + (n_jobs or -1))


def map_threads(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    abort: Callable[[], None] = lambda: None,
) -> list[Result]:
    """`function` of each item, in order.

    With no threads the items run in the caller's, which suits work too short to interrupt.
    So they do inside a task, which stops between two items if it has been cancelled.
    """
    if threads == 0 or in_task():
        return [function(item) for item in items if _not_cancelled()]
    return list(thread_results(function, items, threads, abort))


def thread_results(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    abort: Callable[[], None],
) -> Iterator[Result]:
    """On Ctrl-C or an error, queued items are dropped and `abort` tells running ones to return."""
    with ThreadPoolExecutor(threads) as pool:
        try:
            # A few at a time: a Ctrl-C that lands in a collection of garbage can be swallowed.
            queued = (pool.submit(function, item) for item in items)
            futures = deque(islice(queued, 8 * threads))
            while futures:
                # In short spells, because an endless wait cannot be interrupted on Windows.
                if wait([futures[0]], 0.2).done:
                    futures.extend(islice(queued, 1))
                    yield futures.popleft().result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            abort()
            raise


def in_task() -> bool:
    """Whether this is one of several tasks that share the cores, and so must start no threads."""
    return _TASK.get() is not None


@contextmanager
def as_task(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Run a block on one thread, its linear algebra too. A task within a task is part of it."""
    if in_task() and _not_cancelled():
        yield
        return
    token = _TASK.set(is_cancelled)
    try:
        with one_blas_thread():
            yield
    finally:
        _TASK.reset(token)


def _not_cancelled() -> bool:
    if (is_cancelled := _TASK.get()) is not None and is_cancelled():
        raise CancelledError
    return True


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit linear algebra from now until the result is left as a block, if it ever is.

    Some libraries have one limit for the whole process. Whatever starts tasks side by side must
    therefore set it first, or the first task to end would lift it for the others.
    """
    import numpy  # noqa: F401 (only a library that is loaded can be limited)
    from threadpoolctl import threadpool_limits

    limit: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limit
