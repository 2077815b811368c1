"""A policy with memory over recorded episodes: what its controller would advise at each row."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.logs.episodes import rows_since
from foretree.policy.controller import MOST_BLANKS, Loops
from foretree.policy.core import Recurrent
from foretree.policy.policy import Policy

_BATCH = 128  # loops, or rows, at once


def unanswered(policy: Policy, failed: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of the rows with a `failed` sensor, those that a controller does not ride out."""
    if not isinstance(policy.core, Recurrent):
        return failed
    blanks = rows_since(starts | ~failed)
    never_read = failed[np.arange(len(failed)) - blanks]
    return np.asarray(never_read | (blanks > MOST_BLANKS))


def advice(
    policy: Policy,
    features: np.ndarray,
    episodes: np.ndarray,
    applied: np.ndarray,
    allowed: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's action (as in `Loops`), and its Q-values.

    Args:
        features: In order of time within each episode, with NaN for a failed sensor.
        episodes: Ascending.
        applied: What was done before each row; NaN where the advice was followed.
    """
    space, core = policy.action_space, policy.core
    discrete, actions = isinstance(space, DiscreteActions), np.empty_like(applied)
    values = np.empty((len(features), len(space)) if discrete else len(features))
    for batch in _batches(_steps(policy, features, episodes, applied, allowed)):
        rows = np.concatenate([each for each, _ in batch])
        loops = _mapped(lambda *parts: np.concatenate(parts), *(each for _, each in batch))
        actions[rows] = loops.advised
        given = () if isinstance(space, DiscreteActions) else (space.scaled(loops.advised),)
        if isinstance(core, Recurrent) and hasattr(core, "values"):
            values[rows] = core.values(loops.memory, *given)
        else:
            values[rows] = core.q_values(np.nan_to_num(features[rows]), *given)
    return actions, values


def _steps(
    policy: Policy,
    features: np.ndarray,
    episodes: np.ndarray,
    applied: np.ndarray,
    allowed: np.ndarray | None,
) -> Iterator[tuple[np.ndarray, Loops]]:
    """Rows of one step, and their loops once decided. The longest episodes come first."""
    _, starts, lengths = np.unique(episodes, return_index=True, return_counts=True)
    order = np.argsort(-lengths, kind="stable")
    for first in range(0, len(order), _BATCH):
        part, loops = order[first : first + _BATCH], None
        for step in range(lengths[part[0]]):
            rows = starts[part[lengths[part] > step]] + step
            if loops is None:
                loops = Loops.started(policy, features[rows], applied[rows])
            else:
                loops = _mapped(itemgetter(slice(len(rows))), loops)
                loops = loops.observed(policy, features[rows], applied[rows])
            mask = None if allowed is None else allowed[rows]
            yield rows, (loops := loops.decided(policy, features[rows], mask))


def _batches(steps: Iterator[tuple[np.ndarray, Loops]]) -> Iterator[list[tuple[np.ndarray, Loops]]]:
    batch, count = [], 0
    for step in steps:
        batch.append(step)
        if (count := count + len(step[0])) >= _BATCH:
            yield batch
            batch, count = [], 0
    if batch:
        yield batch


def _mapped(function: Callable[..., np.ndarray], *trees: Any) -> Any:
    """`function` of the arrays at each place in nested named tuples."""
    if not isinstance(trees[0], tuple):
        return function(*trees)
    return type(trees[0])(*(_mapped(function, *parts) for parts in zip(*trees, strict=True)))
