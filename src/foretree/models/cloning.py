"""Logged practice as a controller: behaviour cloning, with memory.

The action is an autoregression on the observations and on the actions before it. In the free runs
that judge it, it is fed its own actions, so copying the last logged one earns it nothing.
"""

from typing import NamedTuple, Self

import numpy as np

from foretree.features.memory import Memory
from foretree.features.signals import Series, Signals
from foretree.models.autoregression import Autoregression
from foretree.models.selection import FAMILIES, Design, Selection, affordable_spans
from foretree.models.validation import SIGNIFICANT, HeldOut, advantage

_PREDICTABLE = 3.0  # standard errors; many, as the same rows chose the best of some 30 predictors


class Clone(NamedTuple):
    """Its rows are an observation and the action before it."""

    model: Autoregression
    is_random: bool  #: whether the actions were drawn at random from their whole range
    dither: np.ndarray  #: (acted,) what it cannot predict of an action, as a share of its spread

    @classmethod
    def candidates(
        cls, signals: Signals, held_out: HeldOut, rng: np.random.Generator
    ) -> list[Self]:
        """The best predictors with and without earlier actions, the better one first.

        In a loop, one that reads its own action can get stuck on it (de Haan, Jayaraman and Levine,
        2019).
        """
        series, width = held_out.series, signals.width
        rows, following = series.rows.copy(), np.full_like(series.rows, np.nan)
        following[:, width:] = series.rows[:, width:]
        rows[1:, width:] = series.rows[:-1, width:]
        rows[series.starts] = series.origins
        held_out = held_out.on(Series(rows, following, series.runs, series.origins))

        varies, acted = signals.varies, np.arange(len(signals)) >= width
        spans = affordable_spans(held_out, int(varies.sum()))
        memory = Memory.of([0] * len(signals), *np.max(spans, axis=0).tolist())
        design = Design(held_out, memory, np.flatnonzero(acted), changes=False)
        bounds = signals.limits[:, width:]
        if not len(signals.codebook):  # an integrator must be free to meet a load that is new
            bounds = signals.acted(np.array([[-1.0], [1.0]]))
        fits = [
            Selection(design, used, bounds, rng).winner(spans, (*FAMILIES, "wide"))
            for used in (varies & ~acted, varies)
        ]
        if advantage(fits[1].losses, fits[0].losses) > SIGNIFICANT:
            fits.reverse()
        constant = design.moments.part(np.zeros(1, int)).held_out(np.full((1, 1), 1e-9))
        is_random = varies[acted].any() and all(
            advantage(x.losses, constant) <= _PREDICTABLE for x in fits
        )
        is_random &= signals.is_flags or _are_uniform(series.rows[:, width:])
        return [cls(x.mean, bool(is_random), x.validation.errors[0]) for x in fits]


def _are_uniform(amounts: np.ndarray) -> bool:
    """Whether the amounts are likelier under a uniform distribution than under a normal one.

    If not, they are a usual amount with some dither, and that is a practice.
    """
    return bool(
        (np.ptp(amounts, axis=0) <= np.sqrt(2 * np.pi * np.exp(1)) * amounts.std(axis=0)).all()
    )
