"""Columns drawn against time. Positions are in percent, from the top left."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foretree.report.drawing import Axis, Tick, short

_UNITS = (("Days", 86_400), ("Hours", 3_600), ("Minutes", 60), ("Seconds", 1))
_FEWEST_UNITS, _LABELS = 3, 6  # along the axis of time, and up that of a category


class Trend(NamedTuple):
    title: str
    lines: list[tuple[str, str]]  #: the name of a style, and an SVG path
    band: str  #: a path to fill
    up: list[Tick]


class Trends(NamedTuple):
    """Panels above one another, on one axis of time."""

    panels: list[Trend]
    across: list[Tick]
    unit: str


def over_time(panels: list[Trend], steps: int, step_seconds: float | None) -> Trends:
    """The panels' points are one step apart."""
    span, unit = float(max(steps - 1, 1)), "Steps"
    if step_seconds:
        span *= step_seconds
        unit, seconds = next((x for x in _UNITS if span >= _FEWEST_UNITS * x[1]), _UNITS[-1])
        span /= seconds
    return Trends(panels, Axis(0, span).ticks(6), unit)


def trend(
    title: str,
    lines: Mapping[str, Any],
    band: Sequence[Any] | None = None,
    held: bool = False,
) -> Trend:
    """`lines` are by style, and hold numbers or labels. `held` values last until the next step."""
    columns = {style: np.asarray(values) for style, values in lines.items()}
    if any(each.dtype.kind not in "iuf" for each in columns.values()):
        labels = sorted({str(x) for each in columns.values() for x in each if x is not None})
        codes = {label: code for code, label in enumerate(labels)}
        columns = {k: np.array([codes.get(str(x), np.nan) for x in v]) for k, v in columns.items()}
        axis, band, held = Axis(-0.4, max(len(labels), 1) - 0.6), None, True
        named = list(codes.items())[:: 1 + len(codes) // _LABELS]
        ticks = [Tick(float(axis.at(code)), short(label, 14)) for label, code in named]
    else:
        numbers = np.concatenate([*columns.values(), *(() if band is None else band)])
        axis = Axis.around(finite if len(finite := numbers[np.isfinite(numbers)]) else [0.0])
        ticks = axis.ticks(4 if "given" in lines else 6)
    paths = [(style, _path(_points(axis, values), held)) for style, values in columns.items()]
    outline = ""
    if band is not None:
        low, high = (_points(axis, np.clip(each, axis.low, axis.high)) for each in band)
        outline = _path(np.vstack([low, high[::-1]])[np.isfinite([*low[:, 1], *high[::-1, 1]])])
    return Trend(short(title), paths, outline, ticks)


def _points(axis: Axis, values: np.ndarray) -> np.ndarray:
    return np.column_stack([np.linspace(0, 100, len(values)), 100 - axis.at(values)])


def _path(points: np.ndarray, held: bool = False) -> str:
    """A blank leaves a gap."""
    pieces, joined = [], False
    for x, y in points.tolist():
        if known := np.isfinite(y):
            form = (
                "M{:.4g} {:.3g}h0" if not joined else "H{:.4g}V{:.3g}" if held else "L{:.4g} {:.3g}"
            )
            pieces.append(form.format(x, y))
        joined = bool(known)
    return "".join(pieces)
