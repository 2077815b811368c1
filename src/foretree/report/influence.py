"""Which columns matter: how often the decision changes when one gets another row's value."""

from typing import NamedTuple

import numpy as np

from foretree.data.schema import Field
from foretree.regressors.trees.grow import Grower, Limits
from foretree.report.drawing import png, ramp, short
from foretree.report.sampled import Column, SampledDecisions, commonest

#: Budgets: the columns measured, decisions asked for, pixels of an image, and actions imitated.
_MEASURED, _CALLS, _PIXELS, _OUTPUTS = 12, 2400, 24, 16
_SIDE = 96  # heat maps are reduced to at most this many cells a side


class HeatMap(NamedTuple):
    name: str
    average: str  #: the mean image, for orientation
    heat: str


class Influence(NamedTuple):
    shares: list[tuple[str, float]]  #: of decisions changed, by column or image; largest first
    unmeasured: int  #: columns that the imitating trees ranked lower than those
    columns: list[Column]  #: those worth a rule or an axis, best first
    heat_maps: list[HeatMap]


def influence(sampled: SampledDecisions) -> Influence:
    """Among many columns, trees that imitate the policy pick those to measure on the policy."""
    width = sampled.rows.shape[1]
    gains = _surrogate_gains(sampled) if width > _MEASURED else np.ones(width)
    ranked = np.argsort(-gains, kind="stable")
    images = sampled.images[:4]
    pixels = np.isin(ranked, [place for _, places in sampled.images for place in places])
    parts = [np.array([place]) for place in ranked[~pixels][:_MEASURED]]
    names = [sampled.column(part[0]).name for part in parts] + [short(f.name) for f, _ in images]
    parts += [places for _, places in images]
    count = min(len(sampled.rows), int(sampled.effort * min(_CALLS // len(parts), 600)))
    shares = [_changed(sampled, part, count) for part in parts]
    order = np.argsort(np.negative(shares), kind="stable")
    places = [
        place
        for i in order
        if shares[i] > 0
        for place in ranked[np.isin(ranked, parts[i])][:_PIXELS]
    ]
    return Influence(
        [(names[i], shares[i]) for i in order],
        max(int((~pixels).sum()) - _MEASURED, 0),
        [sampled.column(place) for place in places],
        [_heat_map(field, sampled.rows[:, at], gains[at]) for field, at in images],
    )


def _changed(sampled: SampledDecisions, places: np.ndarray, count: int) -> float:
    """The rows are in random order, so the last ones are strangers to the first."""
    rows = sampled.rows[:count].copy()
    rows[:, places] = np.roll(sampled.rows[:, places], max(1, len(sampled.rows) // 2), axis=0)[
        :count
    ]
    return float(
        1 - sampled.same(sampled.ask(rows, np.arange(count)), sampled.chosen[:count]).mean()
    )


def _surrogate_gains(sampled: SampledDecisions) -> np.ndarray:
    """Each column's drop in squared error, in trees that imitate the policy."""
    schema, features, chosen = sampled.schema, sampled.features, sampled.chosen
    gains = Grower(features).grow(
        1.0 * (chosen[:, None] == commonest(chosen)[:_OUTPUTS]) if sampled.discrete else chosen,
        n_trees=int(np.clip(1e8 / features.size, 10, 100)),
        rng=np.random.default_rng(0),
        limits=Limits(min_samples_leaf=5, max_depth=10),
    )[1]
    return np.bincount(schema.feature_columns, gains.sum(axis=0), len(schema.columns))


def _heat_map(field: Field, pixels: np.ndarray, gains: np.ndarray) -> HeatMap:
    average = _plane(np.nansum(pixels, axis=0, dtype=float).reshape(field.shape))
    heat = _plane(gains.reshape(field.shape))
    grey = (average - average.min()) / (np.ptp(average) or 1)
    colours = ramp(np.sqrt((heat - heat.min()) / (np.ptp(heat) or 1)))
    return HeatMap(short(field.name), png((255 * grey).astype(np.uint8)), png(colours))


def _plane(image: np.ndarray) -> np.ndarray:
    """The mean over colours and frames, taken to be the shortest axes, in blocks if it is large."""
    image = image.mean(axis=tuple(np.argsort(image.shape, kind="stable")[:-2]))
    step = -(-max(image.shape) // _SIDE)
    for axis, size in enumerate(image.shape):
        starts = np.arange(0, size, step)
        counts = np.expand_dims(np.diff(starts, append=size), 1 - axis)
        image = np.add.reduceat(image, starts, axis) / counts
    return image
