"""Choosing a camera: encoders compete on held-out prediction of the next state and the reward.

Features enter by forward selection and leave by backward elimination. Besides the reward and the
next state, they must tell which action was taken from what followed it (inverse dynamics), which
favours those that are precise and that the action moves.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.cells import all_finite
from foretree.data.frames import MAX_PIXELS, Layout
from foretree.data.schema import Schema
from foretree.data.split import FOLDS
from foretree.data.transitions import Transitions
from foretree.features.camera import (
    THUMBNAIL_SIDE,
    Camera,
    acted,
    full_schema,
    last_seen,
    memory_of,
    mixed,
    through,
    traced,
)
from foretree.features.frames import MOMENTS, PATTERNS, Lens, blocks, components, stills
from foretree.features.scaling import Scaler
from foretree.features.signals import in_order, runs_of
from foretree.regressors.least_squares import Moments
from foretree.regressors.trees.grow import Limits, Table
from foretree.support.errors import InputError
from foretree.support.parallel import one_blas_thread

MOST_FEATURES, MOST_FRAMES = 12, 4
#: The rows that choose, in stretches of so many; and the rows that are held out together.
_ROWS, _STRETCH, _BLOCK = 2000, 20, 10
#: Errors count by the logarithm of their share of the variance, plus a floor.
_FLOOR, _STATE_FLOOR = 0.01, 0.05
_PRICE = 0.04  # of one more feature, in those logarithms
_CLEAR = 8 * _PRICE  # what it takes to replace the camera in use, or small frames' own pixels
_SMOOTH = 0.1  # the roughness of what is no noise, and the novelty of what is not known already
_ROUGH = 1.0  # beyond it, a candidate changes too fast to be followed
_UNEXPLAINED = 0.15  # of the reward's variance: with more, it may depend on any object
_ALIKE = 0.9  # the correlation of near copies
_INERTIA = 0.2  # how much more often a change keeps its sign than reverses it, if motion counts
_STARTS = 2  # objects, from each of which a search begins
_MOST_OTHERS = 16  # of the other columns and of the action's numbers, for the judging


class Choice(NamedTuple):
    camera: Camera | None  #: None: the frames as they are
    note: str


@dataclass(frozen=True, eq=False)
class Sample:
    """Stretches of a log, in order. `now` and `later` are places among its observations."""

    data: Transitions
    frames: list[np.ndarray]  #: each frame's, planar
    others: np.ndarray  #: (observations, features) of the other columns
    now: np.ndarray
    later: np.ndarray

    @classmethod
    def of(cls, data: Transitions) -> Self:
        data = in_order(data)[0]
        if len(data) > _ROWS:
            starts = np.linspace(0, len(data) - _STRETCH, _ROWS // _STRETCH).astype(int)
            data = data[np.unique(starts[:, None] + np.arange(_STRETCH))]
        footage, schema = data.footage, data.schema
        assert footage is not None
        wanted, places = np.unique([footage.now, footage.later], return_inverse=True)
        layouts = {i: Layout(schema.fields[i].shape) for i in schema.frames}
        found = [
            [layouts[i].planar(x).copy() if i in layouts else x for i, x in enumerate(parts)]
            for parts in footage.blocks(wanted)
        ]
        parts = list(map(np.concatenate, zip(*found, strict=True)))
        others = np.zeros((len(wanted), 0))
        if rest := [i for i in range(len(parts)) if i not in layouts]:
            own = Schema(tuple(schema.fields[i] for i in rest))
            stacked = own.joined([parts[i] for i in rest])
            others = own.fitted_to(stacked).features(stacked)[:, :_MOST_OTHERS]
        return cls(data, [parts[i] for i in layouts], _standard(others), *places.reshape(2, -1))

    @property
    def actions(self) -> np.ndarray:
        return np.asarray(acted(self.data.encoded_actions, self.data.action_space))

    def filled(self, features: np.ndarray) -> np.ndarray:
        """Features (observations, features), with what is out of sight as it was last seen."""
        now = last_seen(features[self.now], np.diff(runs_of(self.data), prepend=-1) > 0)
        filled = np.empty_like(features)
        filled[self.later] = np.where(np.isinf(features[self.later]), now, features[self.later])
        filled[self.now] = now
        return filled


class Judge:
    """Held-out errors of predictions from features, which are (observations, features)."""

    def __init__(self, sample: Sample) -> None:
        data, self._sample = sample.data, sample
        runs, rows = runs_of(data), np.arange(len(data))
        self.goes_on = np.append(runs[1:] == runs[:-1], False)
        self.follows = np.roll(self.goes_on, 1)
        self._before = sample.now[rows - self.follows]
        self._after = sample.later[rows + self.goes_on]
        self._actions = _standard(sample.actions[:, :_MOST_OTHERS])
        self._previous = self._actions[rows - self.follows] * self.follows[:, None]
        self.folds = rows // min(_BLOCK, 1 + len(rows) // (4 * FOLDS)) % FOLDS
        self._outcomes = _standard(np.column_stack([data.rewards, data.terminated]))

    def loss(self, features: np.ndarray, states: np.ndarray, with_trees: bool = False) -> float:
        """Summed over the reward and ending, the action, and the next values of `states`."""
        outcomes, following = self.forward(features, states, with_trees)
        total = np.log(outcomes + _FLOOR).sum() + np.log(self._inverse(features) + _FLOOR).mean()
        return float(total + 2 * np.log(following + _STATE_FLOOR).sum() / max(len(following), 1))

    def forward(
        self, features: np.ndarray, states: np.ndarray, with_trees: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The unexplained shares of the reward and ending, and of the next `states`."""
        sample, features = self._sample, _standard(features)
        now = np.hstack([features[sample.now], sample.others[sample.now]])
        changes = _standard(features[sample.now] - features[self._before])
        inputs = np.hstack([now, changes, self._actions, self._previous])
        first, second = np.triu_indices(now.shape[1])
        terms = [inputs, now[:, first] * now[:, second], _products(now, self._actions[:, :4])]
        targets = self._targets(states)
        errors = unexplained(np.hstack(terms), targets, self.folds)
        if with_trees:
            errors = np.minimum(errors, self._by_trees(inputs, targets))
        return errors[:2], errors[2:]

    def of_pixels(self, pixels: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`forward`, for trees on the pixels themselves (Ernst, Marée and Wehenkel, 2006)."""
        sample = self._sample
        rest = np.hstack([sample.others[sample.now], self._actions])
        if pixels.dtype.kind != "f":  # bytes, so that the trees are quick
            rest = (128 + 32 * rest).clip(0, 255).astype(np.uint8)
        errors = self._by_trees(np.hstack([pixels[sample.now], rest]), self._targets(states))
        return errors[:2], errors[2:]

    def roughness(self, values: np.ndarray) -> np.ndarray:
        """Each column's mean squared change of speed, over its variance: 6 for white noise."""
        sample = self._sample
        jolts = values[sample.later] - values[sample.now]
        if self.follows.any():
            jolts = (jolts - values[sample.now] + values[self._before])[self.follows]
        return np.asarray(np.square(jolts).mean(axis=0) / (values.var(axis=0) + 1e-30))

    def novelty(self, features: np.ndarray, other: np.ndarray) -> float:
        """The share of another's variance that is no function of the features."""
        rows = self._sample.now
        features, other = _standard(features[rows]), _standard(other[rows, None])
        terms = np.hstack([features, _products(features, features)])
        return float(
            min(unexplained(terms, other, self.folds)[0], self._by_trees(features, other)[0])
        )

    def _targets(self, states: np.ndarray) -> np.ndarray:
        """What is seen after an ending is no state, so there the state stays."""
        sample = self._sample
        places = np.where(sample.data.terminated, sample.now, sample.later)
        return np.hstack([self._outcomes, _standard(states[places])])

    def _inverse(self, features: np.ndarray) -> np.ndarray:
        sample, features = self._sample, _standard(features)
        path = features[[self._before, sample.now, sample.later, self._after]]
        steps = np.diff(path, axis=0)
        jolts, later = map(_standard, np.diff(steps, axis=0))
        others = sample.others[sample.now], sample.others[sample.later]
        terms = [path[1], _standard(steps[1]), jolts, later, _products(path[1], jolts), *others]
        return unexplained(np.hstack([*terms, self._previous]), self._actions, self.folds)

    def _by_trees(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        misses, rng = targets.astype(float), np.random.default_rng(0)
        for held in (self.folds % 2 == 0, self.folds % 2 == 1):
            if held.any() and not held.all():
                limits = Limits(min_samples_split=4)
                forest = Table(inputs[~held]).grow(
                    targets[~held], n_trees=12, rng=rng, limits=limits
                )
                misses[held] -= forest[0].predict(inputs[held])[:, 0]
        return _shares(np.square(misses).sum(axis=0), targets)


def unexplained(terms: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each centred target's share of variance that ridge regression leaves on held-out rows."""
    terms = np.column_stack([terms, np.ones(len(terms))]).astype(float)
    moments = Moments.of(terms, targets.astype(float), folds, FOLDS)
    penalties = (np.full((terms.shape[1], 1), penalty) for penalty in (0.03, 30.0))
    return _shares(np.min([moments.held_out(x).sum(axis=0) for x in penalties], axis=0), targets)


def check_frames(schema: Schema) -> None:
    """Refuse frames past the limits."""
    if len(schema.frames) > MOST_FRAMES:
        raise InputError(
            f"The observation has {len(schema.frames)} frames; the limit is {MOST_FRAMES}."
        )
    for field in (schema.fields[i] for i in schema.frames):
        if Layout(field.shape).pixels > MAX_PIXELS:
            raise InputError(
                f"The frames of {field.name!r} have shape {field.shape}; the limit is "
                f"{MAX_PIXELS:,} pixels. Make them smaller."
            )


def choose_camera(data: Transitions, current: Choice | None = None) -> Choice:
    """The best encoder of a log's frames. The `current` choice stands unless clearly beaten."""
    check_frames(schema := data.schema)
    is_small = not schema.has_large_frames
    in_use = current.camera if current and current.camera and current.camera.lenses else None
    kept = None if in_use else current  # of pixels
    with one_blas_thread():
        sample = Sample.of(data)
        if not all(map(all_finite, sample.frames)):
            return current or _pixels(schema, is_small, "some are blank")
        judge = Judge(sample)
        lenses, found = zip(
            *(Lens.of(x, sample.now, sample.later) for x in sample.frames), strict=True
        )
        every = mixed(lenses, found, np.eye(sum(len(lens.names) for lens in lenses)))
        pool = Pool(lenses, sample.filled(every), judge)
        features = pool.values @ (mixing := pool.selected())
        if isinstance(data.action_space, DiscreteActions):
            margin = _CLEAR * (bool(kept) or is_small) - _CLEAR * bool(in_use)
            if _lead_of_pixels(sample, judge, features) > -margin:
                reason = "they predicted held-out steps as well as any encoder"
                return kept or _pixels(schema, is_small, reason)
        if current and in_use:
            pairs = zip(in_use.lenses, sample.frames, strict=True)
            old = sample.filled(mixed(in_use.lenses, [through(*x) for x in pairs], in_use.mixing))
            losses = [judge.loss(x, pool.states, True) for x in (old, features)]
            if losses[0] < losses[1] + _CLEAR:
                return current
        hides = judge.goes_on.any() and np.isinf(every[:, mixing.any(axis=1)]).any()
        camera = _camera(sample, lenses, mixing, _motion(features, sample, judge), bool(hides))
        share = 1 - judge.forward(features, features, True)[0][0]
    earned = f" They explain {share:.0%} of the variance of held-out rewards." * bool(
        np.ptp(data.rewards)
    )
    moving = " Earlier frames count too, so run the policy with policy.controller()."
    names = ", ".join(camera.names[: mixing.shape[1]])
    return Choice(camera, f"Frames are seen as: {names}.{earned}{moving * camera.remembers}")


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
        colours, is_pure = lens.objects.sum(axis=0), lens.hues.any(axis=1)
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
        extended = self._forward(self._singles, [tuple(self._relevant(columns))], 4 * _PRICE)
        return self._related(self._pruned([j for group in extended for j in group]))

    def _shapes(self, groups: list[Group]) -> list[Group]:
        return [shape for group in groups for shape in self._objects.get(group, [])]

    def _is_news(self, j: int, columns: list[int]) -> bool:
        """Whether a candidate moves smoothly, and is no function of the others."""
        if not self._varies[j] or (roughness := self._roughness[j]) >= _ROUGH:
            return False
        # Noise is at most a sixth of the roughness.
        return not columns or bool(self._novelty(j, columns) > max(_SMOOTH, roughness / 3))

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
            groups = [x for x in free if losses[x] < loss + _PRICE * len(x) / 2]
            chosen, loss = [*chosen, best], losses[best]
        return chosen

    def _priced(self, groups: Sequence[Group]) -> float:
        columns = [j for group in groups for j in group]
        return self._judge.loss(self.values[:, columns], self.states) + _PRICE * len(columns)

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
            if new < loss + _PRICE * (8 if self._novelty(j, others) < _STATE_FLOOR else 2):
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
                if losses[1] < losses[0] + _CLEAR / 2:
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
                mixing, loss = (trial, new) if new < loss - _PRICE / 2 else (mixing, loss)
        return mixing


def _motion(features: np.ndarray, sample: Sample, judge: Judge) -> dict[int, np.ndarray]:
    """By feature, the weights on a memory that best tell its coming change, if any do.

    They are those of an alpha-beta filter: the distance from one average, and maybe past actions.
    The change is that of the step after next, which shares no noise with the present frame.
    """
    count, actions = features.shape[1], sample.actions
    memory = memory_of(count + actions.shape[1])
    now, later = features[sample.now], features[sample.later]
    entries, units = traced(memory, sample.data, now, later, actions)[0], np.eye(len(memory.rates))
    rows = np.flatnonzero(judge.goes_on & judge.follows)
    if len(rows) < 4 * _BLOCK:
        return {}
    given = _standard(
        np.hstack([now[rows], actions[rows], actions[rows + 1]])[:, : 4 * _MOST_OTHERS]
    )
    is_latest, folds, found = (memory.ages == 0) & (memory.rates == 1), judge.folds[rows], {}
    for j in range(count):
        target = _standard((later[rows + 1] - later[rows])[:, j, None])
        latest = units[:, is_latest & (memory.signals == j)]
        options = [units[:, :0]]
        for place in np.flatnonzero(~is_latest & (memory.signals == j)):
            rate = memory.rates[place]
            own = (latest - units[:, [place]]) / (1 if rate == 1 else 1 / rate - 1)
            pushes = (memory.signals >= count) & (memory.rates == rate) & (memory.ages == 0)
            options += [own, np.hstack([own, units[:, pushes][:, :_MOST_OTHERS]])]
        best, least = options[0], np.inf
        for option in options:  # simplest first
            error = unexplained(
                np.hstack([_standard(entries[rows] @ option), given]), target, folds
            )
            if error[0] < 0.85 * least - _FLOOR / 2:
                best, least = option, error[0]
        signs = np.sign(later - now)[:, j]  # so that a few jumps do not decide
        if (
            not best.shape[1]
            and signs[rows] @ signs[rows - 1] > _INERTIA * np.abs(signs[rows]).sum()
        ):
            best = options[1]  # it has inertia, if not for two steps
        if best.shape[1]:
            terms = np.column_stack([entries[rows] @ best, given, np.ones(len(rows))])
            weights = np.linalg.lstsq(terms, (later[rows + 1] - later[rows])[:, j], rcond=1e-6)[0]
            found[j] = best[:, 0] if best.shape[1] == 1 else best @ weights[: best.shape[1]]
    return found


def _camera(
    sample: Sample,
    lenses: Sequence[Lens],
    mixing: np.ndarray,
    motion: dict[int, np.ndarray],
    hides: bool,
) -> Camera:
    """With no more in its lenses than the features need. What `hides` needs a memory."""
    schema = sample.data.schema
    parts, blocks_, names, attention = [], [], list[str](), []
    splits = np.split(mixing, np.cumsum([len(lens.names) for lens in lenses])[:-1])
    for i, lens, own, frames in zip(schema.frames, lenses, splits, sample.frames, strict=True):
        lens, kept = lens.part(np.flatnonzero(own.any(axis=1)))
        parts.append(lens)
        blocks_.append(own[kept])
        prefix = f"{schema.fields[i].name} " * (len(schema.fields) > 1)
        names += [prefix + name for name in lens.names]
        maps = lens.attention(np.concatenate(list(blocks(stills(frames)))))
        attention.append(np.tensordot(np.abs(own[kept]).T, maps, 1).astype(np.float32))
    mixing = np.vstack(blocks_)
    names = [
        " - ".join(names[j] for j in [column.argmax(), *np.flatnonzero(column < 0)])
        for column in mixing.T
    ]
    names += [f"motion of {names[j]}" for j in motion]
    entries = len(memory_of(mixing.shape[1] + len(sample.data.action_space)).rates) * hides
    weights = np.column_stack([*motion.values()]) if motion else np.zeros((entries, 0))
    return Camera(
        full_schema(schema), tuple(parts), mixing, weights, tuple(names), tuple(attention)
    )


def _lead_of_pixels(sample: Sample, judge: Judge, features: np.ndarray) -> float:
    """On the reward and the next frame's principal components, which favour neither."""
    pixels = np.hstack([_thumbnails(frames) for frames in sample.frames])
    coarse = pixels[:, :: 1 + pixels.shape[1] // 1024].astype(np.float32)
    states = coarse @ components(coarse, 8)
    return _overall(*judge.forward(features, states, True)) - _overall(
        *judge.of_pixels(pixels, states)
    )


def _pixels(schema: Schema, is_small: bool, reason: str) -> Choice:
    nothing = np.zeros((0, 0))
    if is_small:
        return Choice(None, f"Frames are taken pixel by pixel: {reason}.")
    note = (
        f"Frames are shrunk to about {THUMBNAIL_SIDE} a side, and taken pixel by pixel: {reason}."
    )
    return Choice(Camera(full_schema(schema), (), nothing, nothing, ()), note)


def _thumbnails(frames: np.ndarray) -> np.ndarray:
    frames = frames.transpose(0, 2, 3, 1)
    layout = Layout(frames.shape[1:])
    parts = [
        layout.shrunk(x, THUMBNAIL_SIDE) for x in np.array_split(frames, 1 + len(frames) // 64)
    ]
    return np.concatenate(parts).reshape(len(frames), -1)


def _overall(outcomes: np.ndarray, states: np.ndarray) -> float:
    return float(
        np.log(outcomes + _FLOOR).sum() + np.log(states + _STATE_FLOOR).sum() / max(len(states), 1)
    )


def _standard(rows: np.ndarray) -> np.ndarray:
    return np.asarray(Scaler.standardizing(rows).scaled(rows)) if rows.size else rows.astype(float)


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _shares(errors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each target's sum of squares; 0 for a constant one, and at most 1."""
    return np.asarray(np.minimum(errors / np.square(targets).sum(axis=0).clip(1e-9), 1))
