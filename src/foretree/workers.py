"""The one seam through which independent tasks run: seeds, folds, refits and trees."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from foretree.parallel import map_threads, thread_count

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")


def map_tasks(
    task: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
) -> list[Result]:
    """`task(shared, item)` for each item, in order. `task` is a module-level function."""
    return map_threads(lambda item: task(shared, item), items, thread_count(None))
