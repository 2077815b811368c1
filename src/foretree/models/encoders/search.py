"""Picking a few of the lenses' candidates, by forward selection and backward elimination."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from foretree.features.frames import MOMENTS, PATTERNS, Lens
from foretree.models.encoders.judging import (
    STATE_FLOOR,
    Judge,
)

MOST_FEATURES = 12
PRICE = 0.04  #: of one more feature, in `Judge.loss`
CLEAR = 8 * PRICE  #: a difference that is no luck
#: Below one roughness, a candidate is surely no noise. Above the other, it cannot be followed.
_SMOOTH, _ROUGH = 0.1, 1.0
_NOVEL = 0.1  # the share of a candidate's variance that others must leave, for it to be news
_UNEXPLAINED = 0.15  # of the reward's variance: with more, it may depend on any object
_ALIKE = 0.9  # the correlation of near copies
_STARTS = 2  # objects, from each of which a search begins

#: Candidates that enter together, as columns of `Pool.values`.
Group = tuple[int, ...]


class Pool:
    """The candidates of all the lenses, side by side in `values` (observations, candidates)."""

    def __init__(self, lenses: Sequence[Lens], values: np.ndarray, judge: Judge) -> None:
        self.values, self._judge, spreads = values, judge, values.std(axis=0)
        self._varies, self._roughness = spreads > 1e-4, judge.roughness(values)
        #: Each object's place, and its other moments, which may enter once the place has.
        self._objects: dict[Group, list[Group]] = {}
        self._axes: dict[int, tuple[int, int]] = {}  # of each coordinate: its frame, and x or y
        self._singles, self._state, start = list[Group](), list[int](), 0
        for frame, lens in enumerate(lenses):
            sizes = start + len(MOMENTS) * np.arange(lens.objects.shape[1])
            places = dict[int, Group]()
            for i in self._smoothest(sizes, lens):
                size = int(sizes[i])
                least = max(spreads[size + 1 : size + 3].max() / 10, 1e-4)
                places[i] = tuple(j for j in (size + 1, size + 2) if spreads[j] > least)
                shape = tuple(range(size + 3, size + len(MOMENTS)))
                self._objects[places[i]] = [(size,), *zip(shape), shape[:3], shape[3:]]
                self._axes |= {j: (frame, j - size) for j in places[i]}
            self._describe(lens, values[:, sizes], places)
            first, start = start + len(sizes) * len(MOMENTS), start + len(lens.names)
            self._singles += zip(range(first, start))
            least = min(self._roughness[self._state], default=np.inf)
            for j in range(first, min(first + PATTERNS // 2, start - 1)):
                self._state += [j] * (
                    bool(self._roughness[j] < least) and self._is_news(j, self._state)
                )

    @property
    def states(self) -> np.ndarray:
        """What features must predict: a description of the scene that says nothing twice."""
        return self.values[:, self._state]

    def _describe(self, lens: Lens, sizes: np.ndarray, places: dict[int, Group]) -> None:
        """Add to the state each object of one hue, beginning with those that move most pixels."""
        hues, told = lens.hues, np.zeros(len(lens.palette), bool)
        moved = {
            i: sizes[:, i].mean() * self.values[:, place].var(axis=0).sum()
            for i, place in places.items()
        }
        for i in sorted(places, key=moved.__getitem__, reverse=True):
            place, state = places[i], self._state
            if (
                not (place and hues[i].any() and (sizes[:, i] > lens.least[i]).mean() > 1 / 3)
                or len(state) >= MOST_FEATURES
            ):
                continue
            # Another shade of an object is mostly a glint on it, unless it moves very smoothly.
            if (told & hues[i]).any() and self._roughness[list(place)].max() > _SMOOTH:
                continue
            if any(self._is_news(j, state) for j in place):
                told |= hues[i]
                state += [j for j in place if self._roughness[j] < _ROUGH]
                shapes = [shape[0] for shape in self._objects[place][1:-2]]
                for j in sorted(shapes, key=self._roughness.__getitem__):
                    state += [j] * self._is_news(j, state)

    def _smoothest(self, sizes: np.ndarray, lens: Lens) -> list[int]:
        """The objects, but for those of which another with a colour in common is a better copy."""
        places = self.values[:, sizes[:, None] + [1, 2]]
        places = places - places.mean(axis=0)
        spreads, roughness = places.std(axis=0), self._roughness[sizes[:, None] + [1, 2]]
        is_still = spreads <= spreads.max(axis=1, keepdims=True) / 10
        is_smoother = (is_still[:, None] | (roughness < roughness[:, None] / 1.3)).all(axis=2)
        flat = places.transpose(1, 0, 2).reshape(len(sizes), 2 * len(places))
        flat = flat / np.linalg.norm(flat, axis=1, keepdims=True).clip(1e-30)
        colours, is_pure = lens.objects.sum(axis=0), np.asarray(lens.hues.any(axis=1))
        shared, counts = colours @ colours.T, colours.sum(axis=1)
        copies = (shared > 0) & ((flat @ flat.T > _ALIKE) | (shared == counts))
        copies &= is_pure | ~is_pure[:, None]  # a mixture of hues replaces no object of one
        overall = (roughness * spreads**2).sum(axis=1) / (spreads**2).sum(axis=1).clip(1e-30)
        twins = (shared == counts) & (shared == counts[:, None]) & (overall < overall[:, None])
        beaten = ((copies & is_smoother) | (twins & ~is_still.all(axis=1))).any(axis=1)
        return np.flatnonzero(~beaten).tolist()

    def selected(self) -> np.ndarray:
        """(candidates, features): each feature is a candidate, or the difference of two.

        Greedy search cannot foresee that one object's shape may tell more than other objects'
        places, so it also starts from each of the best objects with its shape.
        """
        places = [place for place in self._objects if place]
        starts = sorted(places, key=lambda x: self._priced([x, *self._objects[x][-2:]]))[:_STARTS]
        searches = [self._forward(self._singles)]
        for start in [[], *(self._forward(self._objects[x], [x]) for x in starts)]:
            searches.append(
                self._forward(self._shapes(chosen := self._forward(places, start)), chosen)
            )
        if not any(searches):  # nothing has ever changed
            return np.eye(self.values.shape[1])[:, -1:]
        chosen = min(filter(None, searches), key=self._priced)
        columns = [j for group in chosen for j in group]
        shapes = [shape for shape in self._shapes(chosen) if len(shape) == 1]
        for (j,) in sorted(shapes, key=lambda shape: self._roughness[shape]):
            columns += [j] * (len(columns) < MOST_FEATURES and self._is_news(j, columns))
        extended = self._forward(self._singles, [tuple(self._relevant(columns))], 4 * PRICE)
        return self._related(self._pruned([j for group in extended for j in group]))

    def _shapes(self, groups: list[Group]) -> list[Group]:
        return [shape for group in groups for shape in self._objects.get(group, [])]

    def _is_news(self, j: int, columns: list[int]) -> bool:
        """Whether a candidate moves smoothly, and is no function of the others."""
        if not self._varies[j] or (roughness := self._roughness[j]) >= _ROUGH:
            return False
        # Noise is at most a sixth of the roughness.
        return not columns or bool(self._novelty(j, columns) > max(_NOVEL, roughness / 3))

    def _novelty(self, j: int, columns: list[int]) -> float:
        return self._judge.novelty(self.values[:, columns], self.values[:, j])

    def _forward(
        self, groups: list[Group], chosen: Sequence[Group] = (), margin: float = 0.0
    ) -> list[Group]:
        """Add the best while one is worth its price. Those far from it are not tried again."""
        chosen, loss = list(chosen), self._priced(chosen) if chosen else np.inf
        while len(taken := {j for group in chosen for j in group}) < MOST_FEATURES:
            free = [x for x in groups if x and self._varies[list(x)].all() and not taken & set(x)]
            losses = {group: self._priced([*chosen, group]) for group in free}
            if not losses or losses[best := min(losses, key=losses.__getitem__)] >= loss - margin:
                break
            groups = [x for x in free if losses[x] < loss + PRICE * len(x) / 2]
            chosen, loss = [*chosen, best], losses[best]
        return chosen

    def _priced(self, groups: Sequence[Group]) -> float:
        columns = [j for group in groups for j in group]
        return self._judge.loss(self.values[:, columns], self.states) + PRICE * len(columns)

    def _pruned(self, columns: list[int]) -> list[int]:
        """Without what merely helps a polynomial, since trees can do without it."""
        judge, values = self._judge, self.values
        loss = judge.loss(values[:, columns], self.states, True)
        for j in reversed(columns[1:]):
            is_place = j in self._axes
            others = [k for k in columns if k != j and (k in self._axes or not is_place)]
            # A goal that has been in few places seems a function of anything.
            if (is_place and self._roughness[j] < _SMOOTH) or self._is_news(j, others):
                continue
            rest = [k for k in columns if k != j]
            new = judge.loss(values[:, rest], self.states, True)
            if new < loss + PRICE * (8 if self._novelty(j, others) < STATE_FLOOR else 2):
                columns, loss = rest, new
        return columns

    def _relevant(self, columns: list[int]) -> list[int]:
        """Without objects that bear on nothing else. Until the reward is explained, any might."""
        judge, values = self._judge, self.values
        rewards = judge.forward(values[:, columns], self.states, True)[0][0]
        for place, shapes in self._objects.items() if 0 < rewards < _UNEXPLAINED else ():
            rest = [j for j in columns if j not in set(place).union(*shapes)]
            if 0 < len(rest) < len(columns):
                losses = [judge.loss(values[:, x], values[:, rest], True) for x in (columns, rest)]
                if losses[1] < losses[0] + CLEAR / 2:
                    columns, self._state = rest, rest
        return columns

    def _related(self, columns: list[int]) -> np.ndarray:
        """An object's place is taken from another's, where that predicts better."""
        mixing = np.eye(self.values.shape[1])[:, columns]
        loss = self._judge.loss(self.values @ mixing, self.states, True)
        for origin, j in combinations([j for j in columns if j in self._axes], 2):
            trial = mixing.copy()
            trial[origin, columns.index(j)] = -1
            if self._axes[origin] == self._axes[j] and trial[:, columns.index(j)].sum() == 0:
                new = self._judge.loss(self.values @ trial, self.states, True)
                mixing, loss = (trial, new) if new < loss - PRICE / 2 else (mixing, loss)
        return mixing
