"""Whether the observation hides part of the state, and the rows as a memory then shows them."""

import numpy as np

from foretree.data.transitions import Transitions
from foretree.features.memory import Memory
from foretree.features.scaling import Scaler
from foretree.features.signals import runs_of
from foretree.models.plant import MOST_SIGNALS
from foretree.models.selection import NO_MEMORY, Span
from foretree.models.validation import GROUPS, SIGNIFICANT, advantage
from foretree.policy.remembering import recalled
from foretree.regressors.least_squares import Moments

#: The memories that are tried, shortest first. Each entry is one more number for networks to learn.
SPANS = NO_MEMORY, Span(2, 1), Span(2, 8), Span(4, 8), Span(8, 32)
_MOST_ENTRIES, _ROWS_PER_ENTRY = 2 * MOST_SIGNALS, 10
#: In standard errors. It is doubled, as every feature is tested again and again.
_CLEAR = 2 * SIGNIFICANT
_PENALTIES = np.logspace(-3, 2, 4)


def memory_of(span: Span, signals: int) -> Memory | None:
    return None if span == NO_MEMORY else Memory.of([0] * signals, *span)


def with_memory(
    memory: Memory, data: Transitions, now: np.ndarray, later: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's features `now` and `later`, as a `RememberingCore` would recall them."""
    runs = runs_of(data)
    first = np.diff(runs, prepend=-1) > 0
    previous = np.where(first[:, None], 0, np.roll(actions, 1, axis=0))
    rows = np.hstack([now, previous], dtype=float)
    entries = memory.step(memory.before(rows, runs, rows[first], np.arange(len(rows))), rows)
    following = memory.step(entries, np.hstack([later, actions], dtype=float))
    return recalled(memory, entries), recalled(memory, following)


def needed_span(
    span: Span,
    data: Transitions,
    now: np.ndarray,
    later: np.ndarray,
    actions: np.ndarray,
    misses: np.ndarray,
) -> Span:
    """The shortest memory that clearly explains a feature's change which the model mostly cannot.

    `misses` are the model's, with a memory of `span`. They are from rows that it has learned, and
    a line on a longer memory must beat them on held-out rows. The past also stands in for whatever
    a model has yet to learn, so a smaller gain is no sign of a hidden state.
    """
    going = ~data.terminated
    changes, misses = (later - now)[going], misses[going]
    changes = changes - changes.mean(axis=0) if going.any() else changes
    unexplained = np.square(misses).sum(axis=0) > np.square(changes).sum(axis=0) / 2
    unexplained &= changes.any(axis=0)
    if not unexplained.any():
        return span
    groups = np.arange(len(changes)) * GROUPS // len(changes)
    current = np.eye(GROUPS)[groups].T @ np.square(misses[:, unexplained])
    for longer in SPANS[SPANS.index(span) + 1 :]:
        memory = Memory.of([0] * (now.shape[1] + actions.shape[1]), *longer)
        if len(memory.rates) > min(_MOST_ENTRIES, len(changes) / _ROWS_PER_ENTRY):
            break
        terms = np.hstack([with_memory(memory, data, now, later, actions)[0], actions])[going]
        terms = Scaler.standardizing(terms)(terms).astype(float)
        moments = Moments.of(terms, changes[:, unexplained], groups, GROUPS)
        errors = moments.held_out(
            moments.best_penalties(np.outer(_PENALTIES, np.ones(terms.shape[1])))
        )
        if any(advantage(*pair) > _CLEAR for pair in zip(errors.T, current.T, strict=True)):
            return longer
    return span
