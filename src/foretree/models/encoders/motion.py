"""Which features have a motion worth telling, and how to tell it from a memory of the past."""

import numpy as np

from foretree.features.camera import memory_of, traced
from foretree.models.encoders.judging import BLOCK, MOST_OTHERS, Clips, Judge, standard, unexplained
from foretree.models.validation import SIGNIFICANT

_SIMPLER = 0.85  # the share of a simpler filter's error that another must get under


def motion_weights(features: np.ndarray, sample: Clips, judge: Judge) -> dict[int, np.ndarray]:
    """By feature, the weights on a memory that best tell its coming change, if any do.

    They are those of an alpha-beta filter: the distance from one average, and maybe past actions.
    The change is that of the step after next, which shares no noise with the present frame.
    """
    count, actions = features.shape[1], sample.actions
    memory = memory_of(count + actions.shape[1])
    now, later = features[sample.now], features[sample.later]
    entries, units = traced(memory, sample.data, now, later, actions)[0], np.eye(len(memory.rates))
    rows = np.flatnonzero(judge.goes_on & judge.follows & judge.lasts)
    if len(rows) < 4 * BLOCK:
        return {}
    given = standard(np.hstack([now[rows], actions[rows], actions[rows + 1]])[:, : 4 * MOST_OTHERS])
    is_latest, folds, found = (memory.ages == 0) & (memory.rates == 1), judge.folds[rows], {}
    for j in range(count):
        target = standard((later[rows + 1] - later[rows])[:, j, None])
        latest = units[:, is_latest & (memory.signals == j)]
        options = [units[:, :0]]
        for place in np.flatnonzero(~is_latest & (memory.signals == j)):
            rate = memory.rates[place]
            own = (latest - units[:, [place]]) / (1 if rate == 1 else 1 / rate - 1)
            pushes = (memory.signals >= count) & (memory.rates == rate) & (memory.ages == 0)
            options += [own, np.hstack([own, units[:, pushes][:, :MOST_OTHERS]])]
        best, least = options[0], np.inf
        for option in options:  # simplest first
            error = unexplained(np.hstack([standard(entries[rows] @ option), given]), target, folds)
            if error[0] < _SIMPLER * least:
                best, least = option, error[0]
        if not best.shape[1] and _has_inertia((later - now)[:, j], rows):
            best = options[1]
        if best.shape[1]:
            terms = np.column_stack([entries[rows] @ best, given, np.ones(len(rows))])
            weights = np.linalg.lstsq(terms, (later[rows + 1] - later[rows])[:, j], rcond=1e-6)[0]
            found[j] = best[:, 0] if best.shape[1] == 1 else best @ weights[: best.shape[1]]
    return found


def _has_inertia(changes: np.ndarray, rows: np.ndarray) -> bool:
    """Whether a change goes with the next, or the one after. Clipped, a few jumps do not decide."""
    limit = np.abs(changes).mean()
    changes = changes.clip(-limit, limit)
    products = changes[rows - 1] * changes[[rows, rows + 1]]
    return bool((products.sum(axis=1) > SIGNIFICANT * np.linalg.norm(products, axis=1)).any())
