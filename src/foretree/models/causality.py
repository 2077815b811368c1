"""Which columns the action moves, and after how many steps."""

import numpy as np

from foretree.data.split import FOLDS
from foretree.features.memory import Memory
from foretree.features.signals import Signals
from foretree.models.autoregression import Autoregression
from foretree.models.selection import Design, Span
from foretree.models.validation import GROUPS, SIGNIFICANT, HeldOut, advantage

LONGEST_DELAY = 64
_ANSWER = 4  # steps within which a controller is taken to answer a reading
_SCANNED_ROWS = 20_000
_PENALTY = 1e-4  # just enough to solve where columns repeat one another


def setpoints(signals: Signals, rows: np.ndarray) -> np.ndarray:
    """(observed, observed): whether column j, as it stands, predicts column i better than its mean.

    That is how a setpoint goes with its measurement.
    """
    values = signals.sensors.unscaled(rows[:: 1 + len(rows) // 2_000, : signals.width])
    gaps = np.array([np.square(values - column[:, None]).mean(axis=0) for column in values.T])
    numbers = np.arange(signals.width) < len(signals.schema.numeric)
    follows = (gaps < values.var(axis=0)[:, None]) & ~np.eye(signals.width, dtype=bool)
    return np.asarray(follows & numbers & numbers[:, None])


def helps(design: Design, span: Span, output: int, base: np.ndarray, more: np.ndarray) -> bool:
    """Whether `more` signals improve on `base` for an output's held-out rows (Granger, 1969)."""
    losses = [
        design.moments.part(terms, np.array([output])).held_out(np.full((len(terms), 1), _PENALTY))
        for terms in (design.terms(base | more, span), design.terms(base, span))
    ]
    return advantage(*losses) > SIGNIFICANT


def moved_signals(design: Design, span: Span, signals: Signals, follows: np.ndarray) -> np.ndarray:
    """The mask of the design's outputs that the action moves, at once or through others.

    A column's setpoint, by `follows`, is kept out of its test: under a controller with no dither,
    the setpoint would say all that the action does.
    """
    acted = np.arange(len(signals.varies)) >= signals.width
    columns, moved = np.pad(signals.columns, (0, acted.sum()), constant_values=-1), acted
    while found := [
        columns[signal]
        for output, signal in enumerate(design.outputs)
        if not moved[signal]
        and helps(design, span, output, signals.varies & ~moved & ~follows[signal], moved)
    ]:
        moved = moved | np.isin(columns, found)  # a category's flags go together
    return np.asarray(moved & signals.varies & ~acted)


def dead_time(
    held_out: HeldOut,
    span: Span,
    outputs: np.ndarray,
    others: np.ndarray,
    action: np.ndarray,
    follows: np.ndarray,
) -> int:
    """The delay of an `action` (a mask of signals) that best explains the outputs' changes.

    It is 0 unless a delay clearly predicts held-out rows better.
    """
    series = held_out.series
    design = Design(
        held_out, Memory.of([0] * len(others), min(span.lags, 2), span.slowest), outputs
    )
    longest = min(LONGEST_DELAY, int(np.median(series.lengths[series.runs])) // 4)
    places = np.arange(min(len(design.rows), _SCANNED_ROWS))
    rows, groups = design.rows[places], design.groups[places]
    explained = []  # for each set of other signals: a basis of them, and what they leave over
    sets, which = np.unique(others & ~follows[outputs], axis=0, return_inverse=True)
    for number, each in enumerate(sets):
        known = design.basis[places][:, design.terms(each, span)]
        known = np.linalg.qr(np.vstack([known, 1e-3 * np.eye(known.shape[1])]))[0][: len(known)]
        changes = design.targets[places][:, which == number]
        explained.append((known, changes - known @ (known.T @ changes)))

    memory = Memory.of([0] * action.sum(), 1, span.slowest)
    acted, origins = (np.ascontiguousarray(x[:, action]) for x in (series.rows, series.origins))
    wanted = np.unique((rows[:, None] - np.arange(longest + 1)).clip(0))
    past = memory.step(memory.before(acted, series.runs, origins, wanted), acted[wanted])
    past, first = np.vstack([past, memory.at_rest(origins)]), series.starts[series.runs[rows]]

    def losses(delay: int) -> np.ndarray:
        at = np.searchsorted(wanted, rows - delay)
        basis = past[np.where(rows - delay >= first, at, len(wanted) + series.runs[rows])]
        misses = []
        for known, changes in explained:
            rest = basis - known @ (known.T @ basis)
            gram = rest.T @ rest + _PENALTY * np.eye(rest.shape[1])
            misses += list((changes - rest @ np.linalg.solve(gram, rest.T @ changes)).T)
        return np.array([np.bincount(groups, np.square(each)) for each in misses]).T

    scanned = [losses(delay) for delay in range(longest + 1)]
    best = int(np.argmin([np.log(each.sum(axis=0) + 1e-30).sum() for each in scanned]))
    return best if advantage(scanned[best], scanned[0]) > 1 else 0


def has_feedback(members: Autoregression, held_out: HeldOut, width: int) -> bool:
    """Whether the action answers what the model could not foresee (Sims, 1972)."""
    series, rows = held_out.series, held_out.rows
    rows = rows[rows + _ANSWER < held_out.ends[rows]]
    memories = members.memory.before(series.rows, series.runs, series.origins, rows)
    predicted = members.free_run(memories, series.rows[rows, None], held_out.groups[rows] % FOLDS)
    surprises = np.nan_to_num(series.following[rows][:, members.outputs] - predicted[:, 0])
    groups = held_out.groups[rows] == np.arange(GROUPS)[:, None]
    groups, statistics = groups[groups.any(axis=1)], []
    for lead in (1, _ANSWER):
        for answers in (series.rows[rows + lead, width:] - series.rows[rows, width:]).T:
            sums = groups @ (surprises * answers[:, None])
            statistics += list(sums.sum(axis=0) / np.linalg.norm(sums, axis=0).clip(1e-300))
    # Bonferroni's bound for so many tests, at the level of one that is `SIGNIFICANT`.
    return bool(
        np.abs(statistics).max(initial=0)
        > np.sqrt(SIGNIFICANT**2 + 2 * np.log(len(statistics) or 1))
    )
