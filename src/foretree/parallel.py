"""Threads for kernels that release the GIL.

A pool is made per call. Unlike Numba's own threading layers, that survives both a fork and being
entered from several Python threads.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from foretree.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """Threads to use: all usable cores for None or -1, all but one for -2, and so on."""
    if n_jobs == 0:
        raise InputError("n_jobs must not be 0. Use 1 for one thread, or None for all cores.")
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

    On Ctrl-C or an error, queued items are dropped and `abort` tells running ones to return.
    With no threads the items run in the caller's, which suits work too short to interrupt.
    """
    if threads == 0:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(function, item) for item in items]
        # Short waits, because an endless one cannot be interrupted on Windows.
        while (state := wait(futures, timeout=0.2, return_when="FIRST_EXCEPTION")).not_done:
            for future in state.done:
                future.result()
        return [future.result() for future in futures]
    except BaseException:
        abort()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
