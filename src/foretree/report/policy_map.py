"""The policy's action over two columns, and where the data is."""

from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.report.drawing import COLOURS, GREY, Axis, Tick, number, ramp, short
from foretree.report.sampled import Column, SampledDecisions, commonest

FEWEST_ROWS = 3  #: a cell with fewer counts as without data, and so shows no single row
_CATEGORIES, _NUMBERS, _CALLS = 8, 4, 1700


class Side(NamedTuple):
    """One axis of the map: a value for each cell along it, and where the rows fall."""

    name: str
    values: np.ndarray  #: (cells,)
    places: np.ndarray  #: (rows,) in cells, cell i spanning i to i + 1; NaN for a blank
    ticks: list[Tick]
    partial: bool = False  #: whether some rare values have no cell

    @classmethod
    def of(cls, column: Column, rows: np.ndarray, cells: int) -> Self:
        own = rows[:, column.place].astype(float)
        common = commonest(known := own[~np.isnan(own)])
        if column.categories is None and len(common) > _CATEGORIES:
            low, high = np.quantile(known, [0.005, 0.995])
            axis = Axis.around([low, high] if high > low else known, 0.01)
            middles = axis.low + (np.arange(cells) + 0.5) / cells * (axis.high - axis.low)
            middles = middles.round() if (known == known.round()).all() else middles
            return cls(column.name, middles, axis.at(own) * cells / 100, axis.ticks())
        values = np.sort([x for x in common[:_CATEGORIES] if (known == x).sum() >= FEWEST_ROWS])
        partial = len(values) < len(common)
        if column.categories is None:
            texts = [number(x, np.diff(values).min(initial=abs(x) or 1) / 10) for x in values]
        else:
            named = sorted((short(column.categories[int(code)]), code) for code in values)
            texts, values = [text for text, _ in named], np.array([code for _, code in named])
        if len(known) < len(own) or not len(values):
            texts, values = [*texts, "(blank)"], np.append(values, np.nan)
        matches = (own[:, None] == values) | (np.isnan(own)[:, None] & np.isnan(values))
        places = np.where(matches.any(axis=1), matches.argmax(axis=1) + 0.5, np.nan)
        ticks = [Tick(100 * (i + 0.5) / len(texts), text) for i, text in enumerate(texts)]
        return cls(column.name, values, places, ticks, partial)


class Cell(NamedTuple):
    x: int
    y: int
    colour: str
    shape: int
    size: int  #: of its mark: 0 without data, up to 3 where there is most


class MapLayer(NamedTuple):
    """The map of discrete actions, or of one of a continuous action's numbers."""

    title: str
    cells: list[Cell]
    legend: list[tuple[str, str, int]]  #: names, colours and shapes
    scale: tuple[str, str] | None  #: the least and the most that the colours stand for


class PolicyMap(NamedTuple):
    across: Side
    up: Side
    layers: list[MapLayer]
    votes: int  #: the rows that were asked about in each cell


def policy_map(sampled: SampledDecisions, columns: list[Column]) -> PolicyMap:
    """Each cell asks the policy about the nearest rows, with one or two columns set to the cell's.

    The other columns thereby keep values that go with these.
    """
    rows, columns = sampled.rows, sorted(columns[:2], key=lambda c: c.categories is not None)
    cells = int(np.clip((len(rows) / 7) ** 0.5, 6, 20))
    across = Side.of(columns[0], rows, cells)
    up = Side("", np.zeros(1), np.full(len(rows), 0.5), [])
    if len(columns) > 1:
        up = Side.of(columns[1], rows, max(6, cells * 3 // 5))
    shape = len(across.values), len(up.values)
    grid, places = np.indices(shape).reshape(2, -1).T, np.column_stack([across.places, up.places])
    counts = (np.floor(places) == grid[:, None]).all(axis=2).sum(axis=1)
    gaps = np.square((places - grid[:, None] - 0.5) / shape).sum(axis=2)
    votes = int(np.clip(sampled.effort * _CALLS / len(grid), 1, min(25, len(rows) // 4)))
    nearest = np.argsort(gaps, axis=1, kind="stable")[:, :votes]  # NaN sorts last
    asked = rows[nearest].astype(np.result_type(rows, float if rows.dtype.kind == "f" else "u1"))
    for column, side, index in zip(columns, (across, up), grid.T, strict=False):
        values = side.values[index, None]
        asked[..., column.place] = values.clip(0, 255) if rows.dtype == np.uint8 else values
    answers = sampled.ask(asked.reshape(nearest.size, -1), nearest.ravel())
    actions = np.array([sampled.typical(each) for each in np.split(answers, len(grid))])
    sizes = np.where(counts < FEWEST_ROWS, 0, np.ceil(3 * np.sqrt(counts / max(counts.max(), 1))))
    layers = _layers(sampled, actions, grid.tolist(), sizes.astype(int).tolist())
    return PolicyMap(across, up, layers, votes)


def _layers(
    sampled: SampledDecisions, actions: np.ndarray, grid: list[list[int]], sizes: list[int]
) -> list[MapLayer]:
    def cells(looks: list[tuple[str, int]]) -> list[Cell]:
        return [
            Cell(x, y, *look, size) for (x, y), look, size in zip(grid, looks, sizes, strict=True)
        ]

    space = sampled.target.space
    if isinstance(space, DiscreteActions):
        shown, other = np.sort(commonest(actions)[: len(COLOURS)]), (GREY, len(COLOURS))
        looks = {code: (COLOURS[i], i) for i, code in enumerate(shown)}
        legend = [(sampled.named(code), *look) for code, look in looks.items()]
        legend += [] if np.isin(actions, shown).all() else [("other actions", *other)]
        return [MapLayer("", cells([looks.get(code, other) for code in actions]), legend, None)]
    layers = []
    for j, name in enumerate(space.names[:_NUMBERS]):
        colours = [("#" + bytes(rgb).hex(), 0) for rgb in ramp((actions[:, j] + 1) / 2)]
        low, high = (number(x[j], space.high[j] - space.low[j]) for x in (space.low, space.high))
        layers.append(MapLayer(short(name), cells(colours), [], (low, high)))
    return layers
