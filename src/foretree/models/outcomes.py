"""The reward of a step, as a function of its observation, action and arrival."""

import numpy as np

from foretree.features.memory import Memory
from foretree.features.scaling import Scaler
from foretree.features.signals import Series, Signals
from foretree.models.autoregression import Autoregression
from foretree.models.selection import NO_MEMORY, Design, Selection
from foretree.models.validation import HeldOut


def steps_of(series: Series, width: int) -> np.ndarray:
    """Each row's signals, then its next observation's. Where that is unknown, it stays put."""
    following = series.following[:, :width]
    return np.hstack(
        [series.rows, np.where(np.isnan(following), series.rows[:, :width], following)]
    )


def fit_reward(
    signals: Signals, held_out: HeldOut, rewards: np.ndarray, rng: np.random.Generator
) -> tuple[Autoregression, Autoregression, float]:
    """The regression of `rewards` on `steps_of` the series.

    With it come its members, and their held-out error as a share of the rewards' spread.
    """
    series, scaler = held_out.series, Scaler.standardizing(rewards[:, None])
    values = scaler.scaled(rewards)
    rows = np.pad(steps_of(series, signals.width), ((0, 0), (0, 1)))
    following = np.full_like(rows, np.nan)
    blank = np.isnan(series.following[:, : signals.width])
    # Where all of it is unknown, as after an ending, there is nothing better to go by.
    following[:, -1] = np.where(blank.any(axis=1) & ~blank.all(axis=1), np.nan, values)
    held_out = held_out.on(Series(rows, following, series.runs, rows[series.starts]), horizon=1)
    design = Design(
        held_out,
        Memory.of([0] * rows.shape[1], *NO_MEMORY),
        np.array([rows.shape[1] - 1]),
        changes=False,
    )
    used = np.concatenate([signals.varies, signals.varies[: signals.width], [False]])
    low, high = values.min(), values.max()
    bounds = np.array([[2 * low - high], [high]])  # a planner would chase any higher promise
    # A planner asks for thousands of rewards a decision, so the smooth family would be too slow.
    fitted = Selection(design, used, bounds, rng).winner([NO_MEMORY], ("linear", "network"))

    def in_units(model: Autoregression) -> Autoregression:
        weights = model.weights / scaler.scale
        weights[:, 0] += scaler.shift
        return model._replace(weights=weights, bounds=scaler.unscaled(bounds))

    single = fitted.members.member(0) if fitted.family == "network" else fitted.mean
    return in_units(single), in_units(fitted.members), float(fitted.validation.errors[0, 0])
