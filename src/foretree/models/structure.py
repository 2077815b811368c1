"""What a model of a system predicts, what it reads, and each action's dead time."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from foretree.data.names import resolved
from foretree.data.split import FOLDS, some_rows
from foretree.features.memory import Memory
from foretree.features.signals import Signals
from foretree.models.causality import helps, moved_signals
from foretree.models.delays import dead_time
from foretree.models.forecast import held_out_predictions
from foretree.models.selection import NO_MEMORY, Design, Span
from foretree.models.setpoints import is_stepped, paired
from foretree.models.validation import HeldOut
from foretree.support.errors import InputError

_TESTED_LAGS, _ROWS = 4, 5_000  # budgets


class Structure(NamedTuple):
    memory: Memory  #: the longest that a candidate may use
    moved: np.ndarray  #: the mask of the signals that are predicted
    used: np.ndarray  #: the mask of those that are read
    delays: np.ndarray  #: these three are as in `Dynamics`
    slack: np.ndarray
    shown: bool

    @classmethod
    def of(
        cls,
        signals: Signals,
        held_out: HeldOut,
        spans: list[Span],
        disturbances: Sequence[str] | None,
    ) -> Self:
        """Found by linear tests, on the slowest of the `spans`."""
        width, varies = signals.width, signals.varies
        span = max(spans, key=lambda each: (each.slowest, -abs(each.lags - _TESTED_LAGS)))
        observed = varies & (np.arange(len(varies)) < width)
        observed[0] |= not observed.any()  # with nothing that varies, it predicts a constant
        pairs = np.pad(paired(signals, held_out.series), (0, len(varies) - width))
        # The plant's past can foretell a setpoint's schedule, which is no effect of the action.
        # Nor has a setpoint an effect of its own, though it could take the credit for the action's.
        stepped = is_stepped(held_out.series)
        setpoints = stepped & pairs[~stepped].any(axis=0)
        movable = observed & ~(setpoints if disturbances is None else named(signals, disturbances))
        if not len(outputs := np.flatnonzero(movable)):
            raise InputError("disturbances names every column, so the action would move nothing.")

        delays, slack = np.zeros((2, len(varies)), int)
        for action in _actions(signals) if span != NO_MEMORY else ():
            found = dead_time(held_out, span, outputs, varies & ~action, action, pairs)
            delays[action], slack[action] = found
        memory = Memory.of(delays, *np.max(spans, axis=0).tolist())
        design = Design(held_out, memory, outputs)
        moved = moved_signals(design, span, signals, pairs)
        shown = bool(moved.any())
        if disturbances is not None or not shown:
            moved = movable
        used = varies & (moved | ~setpoints)
        # What only looks like a setpoint is read if it adds to the action.
        for signal in np.flatnonzero(pairs[moved].any(axis=0) & used & ~moved):
            more = np.arange(len(used)) == signal
            tested = np.flatnonzero(moved[outputs]).tolist()
            used[signal] = any(helps(design, span, k, used & ~more, more) for k in tested)
        used &= ~_alarms(design, span, signals, moved, used)
        return cls(memory, moved, used, delays[width:], slack[width:], shown)


def _alarms(
    design: Design, span: Span, signals: Signals, moved: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """The mask of the moved flags, if they only restate the numbers, as an alarm does.

    Then they are predicted, but a guess at them is not fed back. The row's numbers must tell them
    better than their own last values do, and they must add nothing to the numbers' predictions.
    """
    series, rng = design.held_out.series, np.random.default_rng(0)
    rows = design.rows[some_rows(len(design.rows), _ROWS, rng)]
    now = series.rows[rows]
    flags = moved & (now[:, None] == signals.limits).any(axis=1).all(axis=0)
    numbers = np.flatnonzero((moved & ~flags)[design.outputs]).tolist()
    if not (flags.any() and numbers):
        return np.zeros_like(flags)
    folds = design.held_out.groups[rows] % FOLDS
    told = held_out_predictions(now[:, moved & ~flags], now[:, flags], folds, rng)
    own, last = (
        np.square(x - now[:, flags]).sum(axis=0) for x in (told, series.following[rows][:, flags])
    )
    is_read = any(helps(design, span, k, used & ~flags, flags) for k in numbers)
    return np.asarray(flags & ((own < last).all() and not is_read))


def named(signals: Signals, disturbances: Sequence[str]) -> np.ndarray:
    """The mask of the signals of the columns that the user named."""
    names = [disturbances] if isinstance(disturbances, str) else disturbances
    columns = signals.schema.columns
    places = [columns.index(resolved(name, columns, "disturbances")) for name in names]
    return np.pad(np.isin(signals.columns, places), (0, len(signals) - signals.width))


def _actions(signals: Signals) -> list[np.ndarray]:
    """A mask of signals for each number of the action that varies, or one for all its labels."""
    places = np.arange(len(signals.varies))
    acted = signals.varies & (places >= signals.width)
    if len(signals.codebook):
        return [acted] if acted.any() else []
    return [places == place for place in np.flatnonzero(acted)]
