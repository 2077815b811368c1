"""A plant in its own terms: trends, rates, the actuators' travel and the time out of band."""

from typing import NamedTuple

import numpy as np

from foretree.evaluation.estimate import Estimate, Operation
from foretree.report.drawing import short
from foretree.report.trends import Trend, Trends, over_time, trend

_MOVED, _GIVEN = 6, 3  # the most panels of each kind
_DAY = 86_400


class Figure(NamedTuple):
    name: str
    remark: str
    logged: str
    own: str


class PlantPart(NamedTuple):
    figures: list[Figure]
    trends: Trends
    first_row: int
    has_band: bool
    setpoints: list[str]
    left_out: int  #: columns with no panel


def plant(estimate: Estimate) -> PlantPart | None:
    if (operation := estimate.operation) is None:
        return None
    columns, actions = operation.trends, list(operation.travel)
    moved = list(dict.fromkeys([*operation.bands, *operation.moved]))
    moved = [name for name in moved if name in columns]
    given = [
        name
        for name, (logged, _) in columns.items()
        if name not in moved + actions and len(set(logged.tolist())) > 1
    ]
    setpoints = {name: _setpoint(operation, name, given) for name in moved[:_MOVED]}
    given = [name for name in given if name not in setpoints.values()]
    panels = [
        *(_compared(operation, name, setpoint) for name, setpoint in setpoints.items()),
        *(_compared(operation, name, None) for name in actions[:_MOVED]),
        *(trend(f"{x} (the same in both)", {"given": columns[x][0]}) for x in given[:_GIVEN]),
    ]
    return PlantPart(
        _figures(estimate, operation),
        over_time(panels, len(columns[actions[0]][0]), operation.step_seconds),
        operation.first_row,
        bool(operation.bands),
        [short(name) for name in dict.fromkeys(setpoints.values()) if name],
        len(moved + actions + given) - len(panels),
    )


def _compared(operation: Operation, name: str, setpoint: str | None) -> Trend:
    logged, own = operation.trends[name]
    lines = {"logged": logged, "own": own}
    if setpoint is not None:
        lines["setpoint"] = operation.trends[setpoint][0]
    band = [np.full(len(own), end) for end in operation.bands.get(name, ())]
    return trend(name, lines, band or None, held=name in operation.travel)


def _setpoint(operation: Operation, name: str, given: list[str]) -> str | None:
    """The column that, as it stands, is nearer to this one than this one's own mean is."""
    own = operation.trends[name][1]
    numbers = [x for x in given if own.dtype.kind == operation.trends[x][0].dtype.kind == "f"]
    gaps = {x: np.square(operation.trends[x][0] - own).mean() for x in numbers}
    return min((x for x in gaps if gaps[x] < own.var()), key=gaps.__getitem__, default=None)


def _figures(estimate: Estimate, operation: Operation) -> list[Figure]:
    figures = []
    for title, rate in list(estimate.rates().items())[-1:]:
        assert rate.logged is not None and rate.value is not None  # noqa: PT018
        gain = f"gain {rate.interval(rate.gain, rate.gain_low, rate.gain_high, signed=True)}"
        values = rate.rounded(rate.logged), rate.rounded(rate.value)
        figures.append(Figure(f"Reward {title.lower()}", gain, *values))
    for name, shares in operation.out_of_band.items():
        low, high = operation.bands[name]
        ends = [f"{word} {x:g}" for word, x in (("below", low), ("above", high)) if np.isfinite(x)]
        times = (f"{share:.1%}" for share in shares)
        figures.append(Figure(f"Time out of band: {short(name)}", " or ".join(ends), *times))
    seconds = operation.step_seconds
    steps, period = (_DAY / seconds, "day") if seconds else (1.0, "step")
    for name, moves in operation.travel.items():
        kind = (
            "switches" if operation.trends[name][0].dtype.kind in "OU" else "the sum of its moves"
        )
        sizes = (f"{float(f'{steps * move:.3g}'):,.15g}" for move in moves)
        figures.append(Figure(f"Travel per {period}: {short(name)}", kind, *sizes))
    return figures
