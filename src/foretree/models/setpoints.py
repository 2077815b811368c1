"""Telling setpoints from measurements. Under a controller, one can stand in for the action."""

import numpy as np

from foretree.features.signals import Series, Signals

_ROWS = 5_000  # a budget
_SELDOM = 0.1  # of the steps


def paired(signals: Signals, series: Series) -> np.ndarray:
    """(observed, observed): whether two columns go together as a setpoint and its measurement.

    One, as it stands, predicts the other better than its mean does. Or one is stepped, they lie in
    one range, and the action answers their difference.
    """
    rows, width = series.rows, signals.width
    values = signals.sensors.unscaled(rows[:: 1 + len(rows) // 2_000, : signals.width])
    gaps = np.array([np.square(values - column[:, None]).mean(axis=0) for column in values.T])
    numbers = np.arange(signals.width) < len(signals.schema.numeric)
    numbers &= signals.varies[: signals.width]
    follows = (gaps < values.var(axis=0)) & ~np.eye(signals.width, dtype=bool)
    changes = np.diff(rows, axis=0)[np.diff(series.runs) == 0][:_ROWS]
    slopes = np.linalg.lstsq(changes[:, :width], changes[:, width:])[0].T * signals.sensors.scale
    opposed = np.abs(slopes[:, :, None] + slopes[:, None]) < np.abs(slopes[:, None]) / 3
    near = np.abs(values.mean(axis=0)[:, None] - values.mean(axis=0)) < values.std(axis=0)
    follows |= opposed.any(axis=0) & near & is_stepped(series)[:width]
    return np.asarray((follows | follows.T) & numbers & numbers[:, None])


def is_stepped(series: Series) -> np.ndarray:
    """For each signal, whether it mostly stands still, and otherwise jumps by much of its spread.

    So does a setting. A coarse sensor stands still too, but then moves by little.
    """
    jumps = np.abs(np.nan_to_num(series.following - series.rows))
    moving = (jumps > 0).mean(axis=0)
    return np.asarray((moving < _SELDOM) & (jumps.mean(axis=0) > moving / 2))
