"""Gains over other baselines, in subgroups and at other budgets, as pictures."""

from typing import NamedTuple

import numpy as np

from foretree.evaluation.estimate import Comparison, Estimate
from foretree.report.drawing import Axis, Tick, percent, points, short


class GainRow(NamedTuple):
    name: str
    remark: str
    figures: str
    places: list[float]  #: the interval's low end, middle and high end; empty if it cannot tell


class GainPlot(NamedTuple):
    """A forest plot. Positions are in percent."""

    rows: list[GainRow]
    zero: float
    ticks: list[Tick]


class BudgetPlot(NamedTuple):
    action: str
    points: list[tuple[float, float, bool]]  #: across, up, and whether it is the policy's budget
    line: str  #: the points of SVG shapes
    band: str
    zero: float
    across: list[Tick]
    up: list[Tick]
    figures: list[tuple[str, str]]


_Entry = tuple[str, str, Comparison | Estimate]


def baselines(estimate: Estimate) -> GainPlot | None:
    if not estimate.comparisons:
        return None
    entries: list[_Entry] = [(f"Over {estimate.baseline}", "", estimate)]
    for each in estimate.comparisons:
        remark = "" if each.action is None else f"always {short(each.action)}"
        entries.append((f"Over {each.baseline}", remark, each))
    return _plot(entries, estimate)


def subgroups(estimate: Estimate) -> GainPlot | None:
    entries: list[_Entry] = [
        (name, f"{part.episodes:,} episodes", part) for name, part in estimate.subgroups.items()
    ]
    if not entries:
        return None
    return _plot([("All", f"{estimate.episodes:,} episodes", estimate), *entries], estimate)


def _plot(entries: list[_Entry], whole: Estimate) -> GainPlot:
    gains = [[] if x.gain is None else [x.gain_low, x.gain, x.gain_high] for *_, x in entries]
    axis, rows = Axis.around(np.concatenate([[0], *gains]), 0.08), []
    for (name, remark, each), gain in zip(entries, gains, strict=True):
        figures = _in_words(each, whole) if gain else "cannot tell"
        rows.append(GainRow(short(name), remark, figures, axis.at(gain).tolist()))
    return GainPlot(rows, float(axis.at(0)), axis.ticks())


def _in_words(each: Comparison | Estimate, whole: Estimate) -> str:
    rounded = (each if isinstance(each, Estimate) else whole).rounded
    gains = np.array([each.gain, each.gain_low, each.gain_high], float).tolist()
    return "{} ({} to {})".format(*(rounded(x, signed=True) for x in gains))


def budgets(estimate: Estimate, own: dict[str, float]) -> BudgetPlot | None:
    """`own` is the policy's budget, by label."""
    if len(found := estimate.budgets) < 2:
        return None
    shares, *gains = np.array([(x.share, x.gain_low, x.gain, x.gain_high) for x in found], float).T
    across, up = Axis(0, 1), Axis.around([0, *np.ravel(gains)])
    x, (low, middle, high) = across.at(shares), up.at(gains)
    action = str(found[0].action)
    return BudgetPlot(
        short(action),
        list(zip(x.tolist(), (100 - middle).round(2), shares == own.get(action), strict=True)),
        points(x, middle),
        points(np.append(x, x[::-1]), np.append(low, high[::-1])),
        round(100 - float(up.at(0)), 2),
        [Tick(at, f"{at}%") for at in range(0, 101, 25)],
        up.ticks(),
        [(percent(each.share or 0), _in_words(each, estimate)) for each in found],
    )
