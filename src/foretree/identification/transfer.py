"""Long free runs, where a model that is fed its own predictions drifts.

To follow a load that nobody measures, a model of one step needs a pole near 1, which then adds up
its errors. A transfer function from the actions and disturbances alone cannot drift, but knows
nothing of the present. So a free run passes from the one to the other (Bates and Granger, 1969).
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from foretree.data.split import FOLDS
from foretree.features.memory import Memory
from foretree.features.signals import Series
from foretree.models.autoregression import Autoregression
from foretree.models.dynamics import Dynamics
from foretree.models.selection import Design, Span, affordable_spans
from foretree.models.validation import (
    GROUPS,
    SIGNIFICANT,
    HeldOut,
    Misses,
    Predictor,
    Validation,
    advantage,
)
from foretree.regressors.least_squares import TINY_PENALTY, Moments

_LAGS = 2
_NOISE = Memory.of([0], 4, 128)  # what the noise model sees of earlier residuals
_ITERATIONS = 4  # a budget
_TRADE_OFFS = np.append(0, np.logspace(-2.5, 1.5, 17))


class Combination(NamedTuple):
    """It runs as an `Autoregression` does."""

    recursive: Autoregression
    transfer: Autoregression
    shares: np.ndarray  #: (leads, outputs): the transfer function's weight; the last holds

    @property
    def outputs(self) -> np.ndarray:
        return self.recursive.outputs

    def run_on(
        self, series: Series, places: np.ndarray, members: np.ndarray | int = 0
    ) -> np.ndarray:
        near, far = (model.run_on(series, places, members) for model in self[:2])
        leads = np.arange(places.shape[1])
        return np.asarray(near + self.shares.take(leads, axis=0, mode="clip") * (far - near))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.transfer.to_arrays() | {"shares": self.shares}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], dynamics: Dynamics) -> Self:
        """The inverse of `to_arrays`. Raises ValueError for arrays that do not fit together."""
        transfer = Autoregression.from_arrays(arrays, len(dynamics.signals))
        if not np.array_equal(transfer.outputs, dynamics.mean.outputs):
            raise ValueError("its transfer function does not match its model")
        return cls(dynamics.mean, transfer, arrays["shares"].reshape(-1, len(transfer.outputs)))


def combined(dynamics: Dynamics, held_out: HeldOut) -> tuple[Dynamics, Combination, Combination]:
    """The dynamics with the combination's held-out errors, and its mean and folds' models."""
    mean, members = _transfer_functions(dynamics, held_out)

    def misses(model: Predictor) -> list[Misses]:
        return held_out.by_octave(held_out.misses(model)) + held_out.past_horizon(model)

    pairs = list(zip(misses(dynamics.members), misses(members), strict=True))
    best = np.array([_shares(*pair) for pair in pairs])
    # Feedback flatters a small gain, so in the end the transfer function must be better by itself.
    best *= best[-1] > 0.5
    mixed = [
        near._replace(values=near.values + share * (far.values - near.values))
        for (near, far), share in zip(pairs, best, strict=True)
    ]
    # A share holds at the middle of its octave, and the last from twice the horizon.
    edges, leads = held_out.octaves, 1 + np.arange(2 * held_out.horizon)
    knots = np.append(np.sqrt((edges[:-1] + 1) * edges[1:]), leads[-1])[: len(pairs)]
    shares = np.array([np.interp(leads, knots, each) for each in best.T]).T
    return (
        replace(dynamics, validation=Validation.of(mixed)),
        Combination(dynamics.mean, mean, shares),
        Combination(dynamics.members, members, shares),
    )


def _shares(near: Misses, far: Misses) -> np.ndarray:
    """For each output, the weight of `far` that is best by least squares."""
    gaps = near.values - far.values
    shares = np.nansum(near.values * gaps, axis=0) / np.nansum(gaps**2, axis=0).clip(1e-30)
    return np.asarray(shares.clip(0, 1))


def _transfer_functions(
    dynamics: Dynamics, held_out: HeldOut
) -> tuple[Autoregression, Autoregression]:
    """One fitted on every row, and one without each fold."""
    recursive, signals = dynamics.mean, dynamics.signals
    given = np.isin(np.arange(len(signals)), recursive.reads)
    given[recursive.outputs] = False
    slowest = max(x.slowest for x in affordable_spans(held_out, int(given.sum())))
    memory = Memory.of([0] * signals.width + dynamics.delays.tolist(), _LAGS, slowest)
    memory = memory.part(given[memory.signals], len(signals))
    design = Design(held_out, memory, recursive.outputs, changes=False)
    orders = [design.terms(given, Span(_LAGS, 2**k)) for k in range(slowest.bit_length())]
    weights = np.stack([_box_jenkins(design, x, orders) for x in design.targets.T], axis=-1)
    nothing = np.zeros(0, np.int64), np.zeros((1 + FOLDS, 1, 0))
    every = Autoregression(memory, recursive.outputs, *nothing, weights, recursive.bounds)
    return every.member(FOLDS), every


def _box_jenkins(design: Design, target: np.ndarray, orders: list[np.ndarray]) -> np.ndarray:
    """Weights (folds + 1, terms) of a regression with autocorrelated errors (Box and Jenkins).

    With its errors whitened, it stays consistent under feedback. Plain least squares has the better
    free runs, but part of what it learns is the controller. The fit goes as far toward that as it
    can before the whitened errors of held-out rows become clearly worse.
    """
    # Feedback hides the slowest part of a response, so a slower term must clearly be needed.
    best = last = _Whitened.of(design, target, orders[0], 0.99 * np.eye(len(_NOISE.rates))[0])
    for terms in orders[1:]:
        stalled, last = last is not best, _Whitened.of(design, target, terms, last.noise)
        if advantage(last.losses, best.losses) > SIGNIFICANT:
            best = last
        elif stalled:
            break
    plain = Moments.of(design.basis[:, best.terms], target[:, None], design.groups, GROUPS)
    penalties, folds = np.full((len(best.terms), 1), TINY_PENALTY), np.arange(GROUPS) % FOLDS
    unit = best.losses.sum() / (plain.held_out(penalties).sum() + 1e-30)
    weights = np.zeros((FOLDS + 1, design.basis.shape[1]))
    for trade_off in unit * _TRADE_OFFS:
        both = Moments(*(x + trade_off * y for x, y in zip(best.moments, plain, strict=True)))
        fits = [both.solved(folds != fold, penalties) for fold in range(FOLDS + 1)]
        if advantage(best.losses, best.moments.of_folds(fits)) > SIGNIFICANT:
            break
        weights[:, best.terms] = np.hstack(fits).T
    return weights


class _Whitened(NamedTuple):
    """A regression, through the filter that leaves its errors white."""

    terms: np.ndarray
    noise: np.ndarray  #: the weights that predict an error from the `_NOISE` memory of those before
    moments: Moments
    losses: np.ndarray  #: held out, by group

    @classmethod
    def of(cls, design: Design, target: np.ndarray, terms: np.ndarray, noise: np.ndarray) -> Self:
        """The filter and the regression are fitted in turn (Cochrane and Orcutt, 1949)."""
        runs = np.unique(design.held_out.series.runs[design.rows], return_inverse=True)[1]
        firsts, rows = np.flatnonzero(np.diff(runs, prepend=-1)), np.arange(len(runs))
        columns = np.vstack([target, design.basis[:, terms].T])
        penalties = np.full((len(terms), 1), TINY_PENALTY)

        def past(values: np.ndarray) -> np.ndarray:
            return _NOISE.before(values[:, None].copy(), runs, values[firsts, None], rows)

        for _ in range(_ITERATIONS):
            white = np.array([each - past(each) @ noise for each in columns]).T
            moments = Moments.of(white[:, 1:], white[:, :1], design.groups, GROUPS)
            errors = target - moments.solved(np.ones(GROUPS), penalties)[:, 0] @ columns[1:]
            earlier = past(errors)
            noise = np.linalg.lstsq(earlier.T @ earlier, earlier.T @ errors)[0]
        return cls(terms, noise, moments, moments.held_out(penalties))
