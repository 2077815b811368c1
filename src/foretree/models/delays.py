"""The steps that pass before an action starts to work."""

import numpy as np

from foretree.features.memory import Memory
from foretree.models.selection import Design, Span
from foretree.models.validation import SIGNIFICANT, HeldOut, advantage
from foretree.regressors.least_squares import TINY_PENALTY

LONGEST_DELAY = 64
_SCANNED_CELLS, _MOST_BASES = 60_000, 4  # budgets: rows times signals, and sets of other signals


def dead_time(
    held_out: HeldOut,
    span: Span,
    outputs: np.ndarray,
    others: np.ndarray,
    action: np.ndarray,
    follows: np.ndarray,
) -> tuple[int, int]:
    """The delay of an `action` (a mask of signals) that best explains the outputs' changes.

    It is 0 unless a delay is better by a standard error. With it comes how much longer it may be,
    within that error.
    """
    series = held_out.series
    design = Design(
        held_out, Memory.of([0] * len(others), min(span.lags, 2), span.slowest), outputs
    )
    longest = min(LONGEST_DELAY, int(np.median(series.lengths[series.runs])) // 4)
    places = np.arange(min(len(design.rows), _SCANNED_CELLS // len(others)))
    rows, groups = design.rows[places], design.groups[places]
    explained = []  # for each set of other signals: a basis of them, and what they leave over
    sets, which = np.unique(others & ~follows[outputs], axis=0, return_inverse=True)
    rare = np.argsort(-np.bincount(which), kind="stable")[_MOST_BASES:]
    sets, which = np.vstack([sets, others]), np.where(np.isin(which, rare), len(sets), which)
    for number in np.unique(which):  # past the budget, an output's setpoints are not left out
        known = design.basis[places][:, design.terms(sets[number], span)]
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
            gram = rest.T @ rest + TINY_PENALTY * np.eye(rest.shape[1])
            misses += list((changes - rest @ np.linalg.solve(gram, rest.T @ changes)).T)
        return np.array([np.bincount(groups, np.square(each)) for each in misses]).T

    scanned, best = [losses(0)], 0
    for delay in range(1, longest + 1):
        scanned.append(losses(delay))
        sizes = [np.log(scanned[each].sum(axis=0) + 1e-30).sum() for each in (best, delay)]
        best = delay if sizes[1] < sizes[0] else best
        # Past the true delay, the fit only gets worse.
        if delay > best + 2 and advantage(scanned[best], scanned[delay]) > 2 * SIGNIFICANT:
            break
    # A model sees no action within the delay, so it must not hide a quicker column's answer.
    columns = np.transpose(scanned[: best + 1], (2, 0, 1))
    own = zip(columns.sum(axis=2).argmin(axis=1).tolist(), columns, strict=True)
    if quicker := [k for k, x in own if advantage(x[k], x[best]) > 2 * SIGNIFICANT]:
        return min(quicker), 0
    plausible = np.flatnonzero([advantage(scanned[best], each) <= 1 for each in scanned])
    best = best if plausible[0] else 0
    return best, int(plausible[-1]) - best
