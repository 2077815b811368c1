"""Picking a few of the lenses' candidates, by forward selection and backward elimination.

A candidate earns its price by helping to predict the reward, the ending, the action that was taken,
or the next values of the other features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foretree.features.frames import MOMENTS, Lens
from foretree.models.encoders.judging import STATE_FLOOR, Judge

MOST_FEATURES = 12  #: a budget, as the learners' time and data grow with them
#: Of the reward's variance. With more unexplained, it may yet turn out to depend on any object.
_UNEXPLAINED = 0.15


class Group(NamedTuple):
    """Candidates that enter together."""

    columns: tuple[int, ...]
    axes: tuple[int, ...] = ()  #: of an object's place: each column's, numbered over all frames
    pixel: float = 0.0  #: the side of one, in a place's units


def selected(lenses: Sequence[Lens], values: np.ndarray, judge: Judge) -> np.ndarray:
    """(candidates, features): each feature is one of the `values`, or the difference of two."""
    objects, others = _candidates(lenses, values.std(axis=0))
    search, places = _Search(values, judge), list(objects)
    chosen = search.forward([], places)
    chosen = search.forward(chosen, [shape for place in chosen for shape in objects[place]])
    chosen = search.backward(chosen)
    if chosen and 0 < judge.forward(search.of(chosen), values[:, :0], True)[0][0] < _UNEXPLAINED:
        # The reward may show in the frame once it is earned, so what rests could still be a goal.
        places = [x for x in places if judge.median_step(search.of([x])) < x.pixel / 4]
    chosen = search.completed(chosen, places)
    news = [x for x in search.worthy(chosen, others) if not chosen or search.is_news(x, chosen)]
    chosen = search.backward(search.forward(chosen, news), spared=chosen)
    if not chosen:  # nothing has ever changed
        return np.eye(values.shape[1])[:, -1:]
    return search.related(chosen)


def _candidates(
    lenses: Sequence[Lens], spreads: np.ndarray
) -> tuple[dict[Group, list[Group]], list[Group]]:
    """Those that vary: by each object's place, its other moments; and then the rest."""

    def singles(columns: Sequence[int]) -> list[Group]:
        return [Group((j,)) for j in columns if spreads[j] > 1e-4]

    objects, others, start = {}, [], 0
    for frame, lens in enumerate(lenses):
        end, pixel = start + len(lens.least) * len(MOMENTS), 2 / max(lens.backgrounds.shape[2:])
        for size in range(start, end, len(MOMENTS)):
            least = max(spreads[size + 1 : size + 3].max(), pixel) / 10  # less is a wobble
            if axes := np.flatnonzero(spreads[size + 1 : size + 3] > least).tolist():
                columns = tuple(size + 1 + axis for axis in axes)
                place = Group(columns, tuple(2 * frame + axis for axis in axes), pixel)
                objects[place] = singles([size, *range(size + 3, size + len(MOMENTS))])
        others += singles(range(end, start := start + len(lens.names)))
    return objects, others


def _columns(groups: Sequence[Group]) -> list[int]:
    return [j for group in groups for j in group.columns]


class _Search(NamedTuple):
    values: np.ndarray  #: (observations, candidates)
    judge: Judge

    def of(self, groups: Sequence[Group]) -> np.ndarray:
        return self.values[:, _columns(groups)]

    def loss(self, groups: list[Group], known: list[Group], with_trees: bool = False) -> float:
        """With their price. `known` are those whose next values are to be predicted."""
        features = self.of(groups)
        loss = self.judge.loss(features, self.of(known), with_trees)
        return loss + self.judge.price * features.shape[1]

    def is_news(self, group: Group, chosen: list[Group]) -> bool:
        """Whether most of it is neither noise nor known from those that are chosen."""
        novelty = self.judge.novelty(self.of(chosen), own := self.of([group]), bool(group.axes))
        return bool((novelty - self.judge.noise(own) > 1 / 2).any())

    def is_copy(self, group: Group, chosen: list[Group]) -> bool:
        """Whether those that are chosen tell it to within its noise, and nearly in full."""
        novelty = self.judge.novelty(self.of(chosen), own := self.of([group]), False)
        return bool((novelty < self.judge.noise(own).clip(max=STATE_FLOOR)).all())

    def worthy(self, chosen: list[Group], groups: list[Group]) -> list[Group]:
        """Those that would be worth their price, best first."""
        least = self.loss(chosen, chosen) if chosen else np.inf
        losses = {group: self.loss([*chosen, group], chosen) for group in groups}
        return sorted((x for x in groups if losses[x] < least), key=losses.__getitem__)

    def forward(self, chosen: list[Group], groups: list[Group]) -> list[Group]:
        """Add the best while one is worth its price. One that is not is not tried again."""
        while len(_columns(chosen)) < MOST_FEATURES and (groups := self.worthy(chosen, groups)):
            chosen, groups = [*chosen, groups[0]], groups[1:]
        return chosen

    def backward(self, chosen: list[Group], spared: Sequence[Group] = ()) -> list[Group]:
        """Without copies, which only average noise, or what merely helps a polynomial."""
        for group in reversed(chosen):
            rest = [other for other in chosen if other != group]
            if group in spared or not rest:
                continue
            if self.is_copy(group, rest) or self.loss(rest, rest, True) < self.loss(
                chosen, rest, True
            ):
                chosen = rest
        return chosen

    def completed(self, chosen: list[Group], places: list[Group]) -> list[Group]:
        """With each object whose place `is_news`, beginning with the most precise."""
        for place in sorted(places, key=lambda x: self.judge.noise(self.of([x])).mean()):
            has_room = place not in chosen and 0 < len(_columns(chosen)) < MOST_FEATURES
            chosen = chosen + [place] * (has_room and self.is_news(place, chosen))
        return chosen

    def related(self, chosen: list[Group]) -> np.ndarray:
        """The mixing, in which an object's place may be taken from an earlier one's.

        That pays if the reward goes by the difference, or if the two move together.
        """
        columns, spreads = _columns(chosen), self.of(chosen).std(axis=0).clip(1e-9)

        def loss(mixing: np.ndarray) -> float:
            features = self.values @ mixing
            narrowing = np.log((features.std(axis=0) / spreads).clip(1e-9, 1)).sum()
            return self.judge.of_trees(features) + float(narrowing)

        mixing = np.eye(self.values.shape[1])[:, columns]
        for i, place in enumerate(chosen):
            trials = [mixing.copy() for _ in range(i)]
            for trial, origin in zip(trials, chosen, strict=False):
                for axis in set(origin.axes) & set(place.axes):
                    start, end = (x.columns[x.axes.index(axis)] for x in (origin, place))
                    trial[start, columns.index(end)] = -1
            if trials := [trial for trial in trials if (trial != mixing).any()]:
                losses = [loss(mixing) - self.judge.price, *map(loss, trials)]
                mixing = [mixing, *trials][int(np.argmin(losses))]
        return mixing
