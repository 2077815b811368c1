"""The default discrete policy: a forest of Q-values, held to logged practice, that may look ahead."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.lookahead import look_ahead
from foretree.policy.core import Core, first_best
from foretree.policy.forests import spread
from foretree.trees.forest import Forest

MAX_HORIZON = 1000
_BATCH = 512  # rows that go through the model together, to stay in the cache


@dataclass(frozen=True, eq=False)
class View:
    """Features as the trees see them: with skewed columns on a log scale."""

    skewed: np.ndarray  #: indices of the columns to compress
    floors: np.ndarray  #: for each of those, the size below which it stays linear

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if self.skewed.size:
            features = features.astype(float)
            features[:, self.skewed] = np.arcsinh(features[:, self.skewed] / self.floors)
        return features


@dataclass(frozen=True, eq=False)
class Motion:
    """The change of state under each action: linear in the state and in fixed random waves of it."""

    shift: np.ndarray  #: (features,)
    scale: np.ndarray  #: (features,)
    waves: np.ndarray  #: (features + 1, waves); the last row is the phase
    weights: np.ndarray  #: (actions, 1 + features + waves, features + draws of the error)

    def basis(self, states: np.ndarray) -> np.ndarray:
        z = (states - self.shift) * self.scale
        waves = np.cos(z @ self.waves[:-1] + self.waves[-1], dtype=np.float32)  # ten times as fast
        return np.concatenate([np.ones((len(z), 1)), z, waves], axis=1)

    def __call__(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The next states, and their expected squared error in units of a typical step."""
        outputs, width = np.empty((len(states), self.weights.shape[2])), states.shape[1]
        for start in range(0, len(states), _BATCH):
            part = slice(start, start + _BATCH)
            every = self.basis(states[part]) @ self.weights
            outputs[part] = every[actions[part], np.arange(every.shape[1])]
        return states + outputs[:, :width], np.square(outputs[:, width:]).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Model:
    """Predicts a step. A scenario that leaves the logged range risks ending at a low value."""

    motion: Motion
    outcomes: Forest  #: state, predicted next state and action to running reward, final reward, chance of ending
    limits: np.ndarray  #: (3, features): the logged low and high, and 1 / the margin beyond them
    outside_value: float  #: the discounted value of being lost

    @staticmethod
    def inputs(states: np.ndarray, following: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.hstack([states, following, actions[:, None]])

    def __call__(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The next states, the expected rewards and the chances of ending."""
        rows, codes, batch = (
            states.reshape(-1, states.shape[-1]),
            actions.reshape(-1),
            states.shape[:-1],
        )
        following, doubt = self.motion(rows, codes)
        running, final, ending = self.outcomes.predict(self.inputs(rows, following, codes))[
            :, :, 0
        ].T
        low, high, sharpness = self.limits
        beyond = np.square(
            np.maximum(np.maximum(low - following, following - high), 0) * sharpness
        ).sum(1)
        # Where episodes were seen to end nearby, the log's range stops for that very reason.
        ending = np.where(ending > 0.1, (ending + beyond) / (1 + beyond), ending)
        doubt = np.square(5 * doubt) + beyond
        lost = (1 - ending) * doubt / (1 + doubt)
        rewards = (1 - ending - lost) * running + ending * final + lost * self.outside_value
        return (
            following.reshape(states.shape),
            rewards.reshape(batch),
            (ending + lost).reshape(batch),
        )


def held_back(q_values: np.ndarray, shares: np.ndarray, caution: float) -> np.ndarray:
    """Q-values, lowered for actions that the log seldom took in such states.

    `shares` are the logged frequencies. An action loses `caution` times the log of how much rarer
    it is than the commonest, and one that was never taken ranks below all that were.
    """
    taken = shares > 0
    if not taken.all():
        worst = np.where(taken, q_values, np.inf).min(axis=1, keepdims=True)
        q_values = np.where(taken, q_values, np.minimum(q_values, worst))
    shares = shares + 0.01
    return np.asarray(q_values + caution * np.log(shares / shares.max(axis=1, keepdims=True)))


@dataclass(frozen=True, eq=False)
class AnticipatingCore(Core):
    """The forests have one output for each tried action."""

    kind = "anticipating forest"
    view: View
    q_forest: (
        Forest  #: its groups add up: the Q-values, or a state's level and the actions' effects
    )
    tried: np.ndarray  #: (actions,) booleans
    bounds: np.ndarray  #: the least and the most that any return can be
    discount: float
    practice: Forest | None  #: how often the log took each action
    caution: float
    model: Model | None
    horizon: int

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        return spread(self.ranked(self.view(features)).clip(*self.bounds), self.tried)

    def choose(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        return first_best(spread(self.ranked(self.view(features)), self.tried), allowed)

    def ranked(self, states: np.ndarray) -> np.ndarray:
        """The values that decide among the tried actions, for rows that `view` has been given."""
        if self.horizon and len(states):
            parts = np.array_split(states.astype(float), 1 + len(states) // _BATCH)
            values = np.concatenate([self._anticipated(part) for part in parts])
        else:
            values = self.estimated(states)
        if self.practice is not None:
            values = held_back(values, self.practice.predict(states)[:, 0], self.caution)
        return values

    def estimated(self, states: np.ndarray) -> np.ndarray:
        """The forest's own Q-values, (..., tried actions)."""
        values = self.q_forest.predict(states.reshape(-1, states.shape[-1])).sum(axis=1)
        return values.reshape(*states.shape[:-1], values.shape[-1])

    def _anticipated(self, states: np.ndarray) -> np.ndarray:
        count = self.q_forest.values.shape[1]
        scores = look_ahead(
            states,
            np.broadcast_to(np.arange(count)[:, None], (len(states), count, 1)),
            actor=lambda each: self.estimated(each).argmax(axis=-1)[..., None],
            critic=lambda each: self.estimated(each).max(axis=-1),
            model=self.model,  # type: ignore[arg-type]
            horizon=self.horizon,
            discount=self.discount,
        ).scores
        if (unscored := ~np.isfinite(scores).all(axis=1)).any():
            scores[unscored] = self.estimated(states[unscored])
        return np.asarray(scores)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {name: getattr(self, name) for name in ("discount", "caution", "horizon")}
        groups = {
            "view": vars(self.view),
            "q": self.q_forest.to_arrays(),
            "": {"tried": self.tried, "bounds": self.bounds},
        }
        if self.practice is not None:
            groups["practice"] = self.practice.to_arrays()
        if self.model is not None:
            settings["outside_value"] = self.model.outside_value
            groups["motion"], groups["outcomes"] = (
                vars(self.model.motion),
                self.model.outcomes.to_arrays(),
            )
            groups[""]["limits"] = self.model.limits
        named = {
            f"{group}/{name}".lstrip("/"): a
            for group, parts in groups.items()
            for name, a in parts.items()
        }
        return settings, named

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        def group(prefix: str) -> dict[str, np.ndarray]:
            return {n.split("/")[1]: a for n, a in arrays.items() if n.startswith(prefix + "/")}

        view, tried = View(**group("view")), arrays["tried"].astype(bool).reshape(n_actions)
        practice = Forest.from_arrays(group("practice"), n_features) if group("practice") else None
        model = None
        horizon = int(settings["horizon"])
        if horizon or group("motion"):
            outcomes = Forest.from_arrays(group("outcomes"), 2 * n_features + 1)
            model = Model(
                Motion(**group("motion")), outcomes, arrays["limits"], settings["outside_value"]
            )
        q_forest = Forest.from_arrays(group("q"), n_features)
        if q_forest.values.shape[1] != tried.sum() or not 0 <= horizon <= MAX_HORIZON:
            raise ValueError("its trees or its horizon do not match its actions")
        core = cls(
            view,
            q_forest,
            tried,
            arrays["bounds"],
            settings["discount"],
            practice,
            settings["caution"],
            model,
            horizon,
        )
        core.q_values(np.zeros((1, n_features)))  # parts of the wrong shape fail now, not in use
        return core
