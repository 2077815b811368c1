"""Which columns the action moves, and whether it answers them: tests of Granger causality."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtrc

from foretree.data.split import FOLDS, some_rows
from foretree.features.memory import Memory
from foretree.features.signals import Signals
from foretree.models.autoregression import Autoregression
from foretree.models.forecast import held_out_predictions
from foretree.models.selection import Design, Span
from foretree.models.validation import GROUPS, SIGNIFICANT, HeldOut, advantage
from foretree.regressors.least_squares import TINY_PENALTY, Moments

_ANSWERS = 1, 4, 16  # steps within which a controller may answer a reading
_LEVEL = 1e-3  # the chance that any of the tests finds an effect where there is none
_MOST_TESTS, _MOST_FACTORS, _SAMPLED_ROWS = 4, 19, 5_000  # budgets


def helps(design: Design, span: Span, output: int, base: np.ndarray, more: np.ndarray) -> bool:
    """Whether `more` signals improve on `base` for an output's held-out rows (Granger, 1969)."""
    losses = (design.losses(tuple(design.terms(x, span)))[:, [output]] for x in (base | more, base))
    return advantage(*losses) > SIGNIFICANT


class _Sample(NamedTuple):
    """Some rows of a design and one of its outputs, for tests with terms that are not linear."""

    design: Design
    places: np.ndarray
    latest: np.ndarray  #: (rows, signals)
    target: np.ndarray  #: (rows, 1)

    @classmethod
    def of(cls, design: Design, output: int) -> Self:
        # Not every so many rows, which could always miss a clock's jump.
        places = some_rows(len(design.rows), _SAMPLED_ROWS, np.random.default_rng(0))
        latest = design.held_out.series.rows[design.rows[places]]
        return cls(design, places, latest, design.targets[places][:, [output]])

    def losses(self, used: np.ndarray, span: Span, *more: np.ndarray) -> np.ndarray:
        """Held out, by group, of a regression on the memory of `used` signals and `more` terms."""
        linear = self.design.basis[np.ix_(self.places, self.design.terms(used, span))]
        basis = np.hstack([linear, *more])
        moments = Moments.of(basis, self.target, self.design.groups[self.places], GROUPS)
        return moments.held_out(np.full((basis.shape[1], 1), TINY_PENALTY))

    def curve(self, used: np.ndarray) -> np.ndarray:
        """A term: what trees that never saw a row make of its latest `used` signals."""
        folds, rng = self.design.groups[self.places] % FOLDS, np.random.default_rng(0)
        return held_out_predictions(self.latest[:, used], self.target, folds, rng)

    def products(self, used: np.ndarray) -> np.ndarray:
        left, right = (np.flatnonzero(used)[each] for each in np.triu_indices(used.sum()))
        return np.asarray(self.latest[:, left] * self.latest[:, right])


def _helps_in_products(sample: _Sample, span: Span, base: np.ndarray, more: np.ndarray) -> bool:
    """`helps`, through products of two latest values: so a speed moves its angle's sine.

    They must explain most of what was left, even beside trees on the `base`.
    """

    def halve(*terms: np.ndarray) -> bool:
        brief = Span(min(span.lags, 2), 1)
        both, one = (
            sample.losses(x, brief, sample.products(x), *terms) for x in (base | more, base)
        )
        return advantage(2 * both, one) > SIGNIFICANT

    return (base | more).sum() <= _MOST_FACTORS and halve() and halve(sample.curve(base))


def _is_stand_in(sample: _Sample, span: Span, base: np.ndarray, more: np.ndarray) -> bool:
    """Whether `more` signals help a line only because they stand in for a curve of the `base`.

    A room's daily swing tells a line when the clock will jump to 0. Trees need only the clock.
    Beside them, a real effect would keep most of its gain.
    """
    (line, helped), (curved, both) = (
        [sample.losses(used, span, *terms) for used in (base, base | more)]
        for terms in ([], [sample.curve(base)])
    )
    kept, gained = np.median(curved - both), np.median(line - helped)
    return advantage(curved, line) > SIGNIFICANT and bool(kept < abs(gained) / 2)


def moved_signals(design: Design, span: Span, signals: Signals, follows: np.ndarray) -> np.ndarray:
    """The mask of the design's outputs that the action moves, at once or through others.

    A column's setpoint, by `follows`, is kept out of its test: under a controller with no dither,
    the setpoint would say all that the action does.
    """
    acted = signals.varies & (np.arange(len(signals)) >= signals.width)
    columns = np.pad(signals.columns, (0, len(signals) - signals.width), constant_values=-1)
    moved, places = acted, {x: k for k, x in enumerate(design.outputs.tolist())}

    def others(signal: int) -> np.ndarray:
        return np.asarray(signals.varies & ~moved & ~follows[signal])

    def helped() -> set[int]:
        return {
            x
            for x, k in places.items()
            if not moved[x] and helps(design, span, k, others(x), moved)
        }

    def passing(test: Callable[..., bool], candidates: Iterable[int]) -> set[int]:
        return {
            x for x in candidates if test(_Sample.of(design, places[x]), span, others(x), moved)
        }

    # Held-out rows pay for every term twice, so they can miss a faint effect that is really there.
    found = helped()
    tested = sorted(places, key=lambda x: x not in found)[:_MOST_TESTS]
    first = next((x for x in tested if _is_excited(design, span, x, others(x), acted)), None)
    if first is None:
        return np.zeros(len(signals), bool)
    found = found - passing(_is_stand_in, found - {first}) or {first}
    while found:
        moved = moved | np.isin(columns, columns[[*found]])  # a category's flags go together
        found = helped()
        found -= passing(_is_stand_in, found)
        found |= passing(_helps_in_products, (x for x in places if not (moved[x] or x in found)))
    return np.asarray(moved & signals.varies & ~acted)


def _is_excited(
    design: Design, span: Span, signal: int, others: np.ndarray, acted: np.ndarray
) -> bool:
    """Whether the part of the action that the past does not foretell goes on to move a signal.

    It is the likelihood-ratio test. Under a fixed linear controller there is no such part, and any
    model would mistake the controller's inverse for the plant.
    """
    held_out, memory = design.held_out, Memory.of([0] * len(acted), *span)
    series, rows = held_out.series, held_out.rows
    before = series.memories(memory, rows)
    past = [
        np.ones((len(rows), 1)),
        before[:, (others | acted)[memory.signals]],
        series.rows[rows][:, others],
    ]
    known, surprises = np.hstack(past), series.rows.copy()
    weights = np.linalg.solve(
        known.T @ known + TINY_PENALTY * np.eye(known.shape[1]),
        known.T @ series.rows[rows][:, acted],
    )
    surprises[:, acted] = 0
    surprises[np.ix_(rows, acted)] = series.rows[rows][:, acted] - known @ weights
    series = series._replace(rows=surprises, origins=series.origins * ~acted)
    design, sizes, errors = Design(held_out.on(series), design.memory, np.array([signal])), [], []
    for terms in (design.terms(others | acted, span), design.terms(others, span)):
        moments = design.moments.part(terms)
        weights = moments.solved(np.ones(GROUPS), np.full((len(terms), 1), TINY_PENALTY))
        sizes.append(len(terms))
        errors.append(moments.errors(weights, slice(None)).sum() + 1e-30)
    statistic = (len(design.rows) - sizes[0]) * np.log(errors[1] / errors[0])
    return bool(chdtrc(sizes[0] - sizes[1], statistic) < _LEVEL / _MOST_TESTS)


def has_feedback(members: Autoregression, held_out: HeldOut, width: int) -> bool:
    """Whether the action answers what the model could not foresee (Sims, 1972)."""
    series, rows = held_out.series, held_out.rows
    surprises = np.nan_to_num(held_out.misses(members, rows, 1)[:, 0])
    groups = held_out.groups[rows] == np.arange(GROUPS)[:, None]
    groups, statistics = groups[groups.any(axis=1)], []
    totals, ends = series.rows[:, width:].cumsum(axis=0), held_out.ends[rows] - 1
    for lead in _ANSWERS:
        last = np.minimum(rows + lead, ends)
        for answers in (
            totals[last] - totals[rows] - (last - rows)[:, None] * series.rows[rows, width:]
        ).T:
            sums = groups @ (surprises * answers[:, None])
            statistics += list(sums.sum(axis=0) / np.linalg.norm(sums, axis=0).clip(1e-300))
    # Bonferroni's bound for so many tests, at the level of one that is `SIGNIFICANT`.
    return bool(
        np.abs(statistics).max(initial=0)
        > np.sqrt(SIGNIFICANT**2 + 2 * np.log(len(statistics) or 1))
    )
