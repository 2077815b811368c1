"""Judging features of frames by held-out prediction of the next state and the reward.

They must also tell which action was taken from what followed it (inverse dynamics), which favours
those that are precise and that the action moves.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foretree.data.frames import Layout
from foretree.data.schema import Schema
from foretree.data.split import FOLDS
from foretree.data.transitions import Transitions
from foretree.features.camera import acted, last_seen
from foretree.features.scaling import Scaler
from foretree.features.signals import in_order, runs_of
from foretree.regressors.least_squares import Moments
from foretree.regressors.trees.grow import Grower, Limits

#: The rows that judge, in stretches of so many; and the rows that are held out together.
_ROWS, _STRETCH, BLOCK = 2000, 20, 10
#: Errors count by the logarithm of their share of the variance, plus a floor.
FLOOR, STATE_FLOOR = 0.01, 0.05
MOST_OTHERS = 16  #: of the other columns, and of the action's numbers


@dataclass(frozen=True, eq=False)
class Clips:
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
        later = np.where(data.terminated, footage.now, footage.later)  # an ending's may be padding
        wanted, places = np.unique([footage.now, later], return_inverse=True)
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
            others = own.fitted_to(stacked).features(stacked)[:, :MOST_OTHERS]
        return cls(data, [parts[i] for i in layouts], standard(others), *places.reshape(2, -1))

    @property
    def actions(self) -> np.ndarray:
        return np.asarray(acted(self.data.encoded_actions, self.data.action_space))

    @property
    def goes_on(self) -> np.ndarray:
        """Whether the next row starts where each one arrives."""
        runs = runs_of(self.data)
        return np.append(runs[1:] == runs[:-1], False)

    def filled(self, features: np.ndarray) -> np.ndarray:
        """Features (observations, features), with what is out of sight as it was last seen."""
        now = last_seen(features[self.now], ~np.roll(self.goes_on, 1))
        filled = np.empty_like(features)
        filled[self.later] = np.where(np.isinf(features[self.later]), now, features[self.later])
        filled[self.now] = now
        return filled


class Judge:
    """Held-out errors of predictions from features, which are (observations, features)."""

    def __init__(self, sample: Clips) -> None:
        data, self._sample = sample.data, sample
        rows, self.goes_on = np.arange(len(data)), sample.goes_on
        self.follows = np.roll(self.goes_on, 1)
        #: The rows whose next two frames, as far as the record goes, are not an ending's.
        self.lasts = ~(data.terminated | (self.goes_on & np.roll(data.terminated, -1)))
        self._before = sample.now[rows - self.follows]
        self._after = sample.later[rows + self.goes_on]
        self._actions = standard(sample.actions[:, :MOST_OTHERS])
        self._previous = self._actions[rows - self.follows] * self.follows[:, None]
        self.folds = rows // min(BLOCK, 1 + len(rows) // (4 * FOLDS)) % FOLDS
        #: Of one more feature, in `loss`: Schwarz's criterion for two coefficients, of its value
        #: and of its change. Only blocks of rows count as independent.
        self.price = 2 * np.log(count := 3 + len(rows) / BLOCK) / count
        episodes = np.unique(data.episodes, return_inverse=True)[1]
        self._episode_folds = episodes % FOLDS if episodes.max() + 1 >= FOLDS else self.folds
        self._outcomes = standard(np.column_stack([data.rewards, data.terminated]))

    def loss(self, features: np.ndarray, states: np.ndarray, with_trees: bool = False) -> float:
        """Summed over the reward and ending, the action, and the next values of `states`."""
        outcomes, following = self.forward(features, states, with_trees)
        total = np.log(outcomes + FLOOR).sum() + np.log(self._inverse(features) + FLOOR).mean()
        return float(total + 2 * np.log(following + STATE_FLOOR).sum() / max(len(following), 1))

    def forward(
        self, features: np.ndarray, states: np.ndarray, with_trees: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The unexplained shares of the reward and ending, and of the next `states`."""
        sample, features = self._sample, standard(features)
        now = np.hstack([features[sample.now], sample.others[sample.now]])
        changes = standard(features[sample.now] - features[self._before])
        inputs = np.hstack([now, changes, self._actions, self._previous])
        first, second = np.triu_indices(now.shape[1])
        terms = [inputs, now[:, first] * now[:, second], _products(now, self._actions[:, :4])]
        targets = self._targets(states)
        errors = unexplained(np.hstack(terms), targets, self.folds)
        if with_trees:
            errors = np.minimum(errors, _by_trees(inputs, targets, self.folds))
        return errors[:2], errors[2:]

    def of_trees(self, features: np.ndarray) -> float:
        """The `loss` of trees alone on the reward and ending, in held-out episodes."""
        inputs = np.hstack([features[self._sample.now], self._sample.others[self._sample.now]])
        return float(np.log(_by_trees(inputs, self._outcomes, self._episode_folds) + FLOOR).sum())

    def of_pixels(self, pixels: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`forward`, for trees on the pixels themselves (Ernst, Marée and Wehenkel, 2006)."""
        sample = self._sample
        rest = np.hstack([sample.others[sample.now], self._actions])
        if pixels.dtype.kind != "f":  # bytes, so that the trees are quick
            rest = (128 + 32 * rest).clip(0, 255).astype(np.uint8)
        errors = _by_trees(np.hstack([pixels[sample.now], rest]), self._targets(states), self.folds)
        return errors[:2], errors[2:]

    def noise(self, values: np.ndarray) -> np.ndarray:
        """A bound on the share of each column's variance that is white noise, from its jolts."""
        sample = self._sample
        jolts = values[sample.later] - values[sample.now]
        rows = ~sample.data.terminated
        if (rows & self.follows).any():
            jolts, rows = jolts - values[sample.now] + values[self._before], rows & self.follows
        squares = np.square(jolts[rows]).sum(axis=0) / max(rows.sum(), 1)
        return np.asarray(squares / 6 / (values.var(axis=0) + 1e-30))

    def median_step(self, values: np.ndarray) -> float:
        sample = self._sample
        return float(np.median(np.abs(values[sample.later] - values[sample.now]).max(axis=1)))

    def novelty(self, features: np.ndarray, other: np.ndarray, by_episode: bool) -> np.ndarray:
        """The share of each other column's variance that is no function of the features.

        Unless it is held out `by_episode`, one goal's place would tell where all else was put.
        """
        rows, folds = self._sample.now, self._episode_folds if by_episode else self.folds
        features, other = standard(features[rows]), standard(other[rows])
        terms = np.hstack([features, _products(features, features)])
        fits = [unexplained(x, other, folds) for x in (features, terms)]
        return np.asarray(np.min([*fits, _by_trees(features, other, folds)], axis=0))

    def _targets(self, states: np.ndarray) -> np.ndarray:
        return np.hstack([self._outcomes, standard(states[self._sample.later])])

    def _inverse(self, features: np.ndarray) -> np.ndarray:
        sample, features = self._sample, standard(features)
        path = features[[self._before, sample.now, sample.later, self._after]]
        steps = np.diff(path, axis=0)
        jolts, later = map(standard, np.diff(steps, axis=0))
        others = sample.others[sample.now], sample.others[sample.later]
        terms = [path[1], standard(steps[1]), jolts, later, _products(path[1], jolts), *others]
        terms, rows = [*terms, self._previous], self.lasts
        return unexplained(np.hstack(terms)[rows], self._actions[rows], self.folds[rows])


def _by_trees(inputs: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """`unexplained`, by extremely randomized trees on one half and then on the other."""
    misses, rng, limits = (
        targets.astype(float),
        np.random.default_rng(0),
        Limits(min_samples_split=4),
    )
    for held in (folds % 2 == 0, folds % 2 == 1):
        if held.any() and not held.all():
            forest = Grower(inputs[~held]).grow(targets[~held], n_trees=12, rng=rng, limits=limits)
            misses[held] -= forest[0].predict(inputs[held])[:, 0]
    return _shares(np.square(misses).sum(axis=0), targets)


def unexplained(terms: np.ndarray, targets: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each centred target's share of variance that ridge regression leaves on held-out rows."""
    terms = np.column_stack([terms, np.ones(len(terms))]).astype(float)
    moments = Moments.of(terms, targets.astype(float), folds, FOLDS)
    penalties = (np.full((terms.shape[1], 1), penalty) for penalty in (0.03, 30.0))
    return _shares(np.min([moments.held_out(x).sum(axis=0) for x in penalties], axis=0), targets)


def overall(outcomes: np.ndarray, states: np.ndarray) -> float:
    return float(
        np.log(outcomes + FLOOR).sum() + np.log(states + STATE_FLOOR).sum() / max(len(states), 1)
    )


def standard(rows: np.ndarray) -> np.ndarray:
    return np.asarray(Scaler.standardizing(rows).scaled(rows)) if rows.size else rows.astype(float)


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _shares(errors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each target's sum of squares; 0 for a constant one, and at most 1."""
    return np.asarray(np.minimum(errors / np.square(targets).sum(axis=0).clip(1e-9), 1))
