"""Threads for kernels that release the GIL.

A pool is made per call. Unlike Numba's own threading layers, that survives both a fork and being
entered from several Python threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
    queue, results = deque(enumerate(items)), dict[int, Result]()

    def work() -> None:
        while True:
            try:
                index, item = queue.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException:
                queue.clear()
                raise

    with ThreadPoolExecutor(threads) as pool:
        try:
            for worker in [pool.submit(work) for _ in range(min(threads, len(queue)))]:
                # Short waits, because an endless one cannot be interrupted on Windows.
                while not worker.done():
                    with suppress(TimeoutError):
                        worker.exception(timeout=0.2)
                worker.result()
        except BaseException:
            queue.clear()
            abort()
            raise
    return [results[index] for index in range(len(results))]
