"""Step responses, and the first-order-plus-dead-time (FOPDT) curve that is nearest to each."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import least_squares
from scipy.special import stdtrit

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.split import FOLDS
from foretree.models.dynamics import Dynamics
from foretree.models.validation import BAND

_SHORTEST, _LONGEST = 0.05, 100  # time constants: in steps, and in lengths of the response
_BEYOND = 1_000  # times the model's bounds: as far as an unstable response is followed
_GRID, _REWEIGHTINGS = 40, 3  # budgets


class Characteristic(NamedTuple):
    """An estimate, and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3g} ({self.low:.3g} to {self.high:.3g})"


class Response(NamedTuple):
    """What a lasting step in an action does to a column, from the middle of the log."""

    step: str  #: what the step is: one unit, or from one label to another
    gain: Characteristic  #: in the column's units
    time_constant: Characteristic  #: in steps
    dead_time: Characteristic  #: in steps; 0 if the very next reading moves
    curve: np.ndarray  #: (steps + 1,) the model's own response, from 0
    band: np.ndarray  #: (2, steps + 1) its 90% band
    misfit: float  #: the FOPDT curve's root mean square distance, as a share of the curve's size

    @classmethod
    def of(cls, step: str, curve: np.ndarray, members: np.ndarray, delay: int) -> Self:
        """Weighted least squares. A step's variance is the members', plus the curve's misfit.

        So the ill-determined tail counts little, yet a response of higher order is not judged by
        its first steps alone. Neighbouring steps repeat one another, so each octave of time past
        the model's own delay counts alike. The members get the same weights, for the intervals.
        """
        # The first of each fold only leaves that fold out. The others are bootstraps.
        members, size = members[FOLDS:], float(np.sqrt(np.square(curve).mean())) or 1.0
        variances, misfit = members.var(axis=0, ddof=1), size**2
        since = np.arange(1, len(curve) + 1) - delay
        for _ in range(_REWEIGHTINGS):
            weights = (since > 0) / since.clip(1) / (variances + misfit + (1e-6 * size) ** 2)
            best = _fitted(curve, weights, delay)
            squares = np.square(curve - best[0] * _shape(len(curve), *best[1:]))
            misfit = float(weights @ squares / weights.sum())
        fits = np.array([_fitted(each, weights, delay, best) for each in members])
        freedom = len(members) - 1
        margins = stdtrit(freedom, 0.975) * fits.std(axis=0, ddof=1)
        gain, log_lag, dead = np.transpose([best, best - margins, best + margins])
        half = stdtrit(freedom, (1 + BAND) / 2) * np.sqrt(variances)
        return cls(
            step,
            Characteristic(*gain.tolist()),
            Characteristic(*np.exp(log_lag).tolist()),
            Characteristic(*dead.clip(0).round(2).tolist()),
            np.append(0, curve),
            np.pad([curve - half, curve + half], ((0, 0), (1, 0))),
            float(np.sqrt(squares.mean()) / size),
        )

    @property
    def first_order(self) -> np.ndarray:
        """The FOPDT curve, at the steps of `curve`."""
        lag, dead = np.log(self.time_constant.value), self.dead_time.value
        return np.append(0, self.gain.value * _shape(len(self.curve) - 1, lag, dead))

    @property
    def settles(self) -> bool:
        """Whether a time constant fits in the response. If not, only gain over it is known."""
        return bool(self.dead_time.value + self.time_constant.value < len(self.curve))


def responses_of(
    dynamics: Dynamics, space: ActionSpace, names: tuple[str, ...], steps: int
) -> dict[str, dict[str, Response]]:
    """By action and column, for the actions that varied and the numbers that they move."""
    signals, outputs = dynamics.signals, dynamics.mean.outputs
    # The bounds that keep free runs near the log would make an integrator seem to settle.
    free = (x._replace(bounds=_BEYOND * x.bounds) for x in (dynamics.mean, dynamics.members))
    dynamics = replace(dynamics, mean=next(free), members=next(free))
    curves, members = dynamics.step_responses(steps)[0], dynamics.step_responses(steps, True)
    found: dict[str, dict[str, Response]] = {}
    for j, (name, step, size) in enumerate(_steps(space, names, signals.codebook)):
        if not signals.varies[signals.width + j]:
            continue
        for k in np.flatnonzero(outputs < len(signals.schema.numeric)):
            factor = size * signals.actuators.scale[j] / signals.sensors.scale[outputs[k]]
            column = signals.schema.columns[signals.columns[outputs[k]]]
            parts = factor * curves[j, :, k], factor * members[:, j, :, k]
            found.setdefault(name, {})[column] = Response.of(step, *parts, dynamics.delays[j])
    return found


def _steps(
    space: ActionSpace, names: tuple[str, ...], codebook: np.ndarray
) -> list[tuple[str, str, float]]:
    """For each of the action's signals: a name, the step in words, and its size unscaled."""
    if not isinstance(space, DiscreteActions):
        widths = np.subtract(space.high, space.low).tolist()
        return [(x, "per unit", 2 / (w or 1)) for x, w in zip(space.names, widths, strict=True)]
    if len(codebook) > codebook.shape[1] + 1:
        return [(names[0], "per unit", 1.0)]
    flagged = codebook.argmax(axis=0).tolist()
    (base,) = (label for code, label in enumerate(space.labels) if code not in flagged)
    steps = []
    for label in (space.labels[code] for code in flagged):
        name = f"{label}" if names[1:] else f"{names[0]}={label}" if flagged[1:] else names[0]
        if space.are_numbers:
            low, high = sorted([float(base), float(label)])
            size = 1 / (float(label) - float(base))
            steps.append((name, f"per unit, between {low:g} and {high:g}", size))
        else:
            steps.append((name, f"from {base} to {label}", 1.0))
    return steps


def _shape(steps: int, log_lag: np.ndarray | float, dead: np.ndarray | float) -> np.ndarray:
    """The response of unit gain at steps 1, 2, ..., along the last axis."""
    return np.asarray(-np.expm1(-np.maximum(np.arange(1, steps + 1) - dead, 0) / np.exp(log_lag)))


def _fitted(
    curve: np.ndarray, weights: np.ndarray, delay: int, start: np.ndarray | None = None
) -> np.ndarray:
    """The gain, the time constant's logarithm, and the dead time. The gain is solved exactly."""
    steps, roots = len(curve), np.sqrt(weights / weights.sum()) / (np.abs(curve).max() or 1.0)
    bounds = np.array([[np.log(_SHORTEST), 0], [np.log(_LONGEST * steps), max(steps - 1, 0.5)]])

    def projected(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gains = shapes @ (weights * curve) / (shapes**2 @ weights + 1e-300)
        return gains, roots * (gains[..., None] * shapes - curve)

    if start is None:
        deads = np.minimum(delay + np.geomspace(1, steps, _GRID) - 1, bounds[1, 1])
        grid = np.array(np.meshgrid(np.linspace(bounds[0, 0], bounds[1, 0], _GRID), deads)).reshape(
            2, -1
        )
        misses = projected(_shape(steps, *grid[:, :, None]))[1]
        start = np.append(0, grid[:, np.square(misses).sum(axis=1).argmin()])
    first = start[1:].clip(*bounds)
    best = least_squares(
        lambda x: projected(_shape(steps, *x))[1], first, bounds=bounds, method="dogbox", gtol=None
    ).x
    return np.append(projected(_shape(steps, *best))[0], best)
