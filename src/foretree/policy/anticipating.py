"""The default discrete policy: Q-values in trees, held to logged practice, that may look ahead."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.features.scaling import Scaler, View
from foretree.models.episodic.expected import ExpectedStep
from foretree.models.episodic.motion import BATCH, FourierRidge
from foretree.planning import lookahead
from foretree.policy.core import Core, Foresight, first_best
from foretree.policy.decision_kernel import scores_of_one
from foretree.policy.files import under
from foretree.policy.forests import spread
from foretree.regressors.trees.forest import Forest
from foretree.support.compiled import kernel

MAX_HORIZON = 1000
_MOTION_ARRAYS = "shift", "scale", "waves", "weights"  # as policy files name them


class Caution(NamedTuple):
    """How firmly to hold to logged practice."""

    margin: float  #: in units of reward
    reach: float = 0.0  #: the margin is halved for an action whose share is 1 / reach

    def held_back(self, q_values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Q-values, lowered for actions that the log seldom took in such states.

        `shares` are the logged frequencies. An action loses in proportion to the log of how much
        rarer it is than the commonest, and one that was never taken ranks below all that were.
        """
        lowered = np.array(q_values, float)
        _hold_back(lowered, np.ascontiguousarray(shares), float(self.margin), float(self.reach))
        return lowered


@kernel
def _hold_back(q_values: Any, shares: Any, margin: float, reach: float) -> None:
    for row in range(len(q_values)):
        worst, commonest = np.inf, 0.0
        for a in range(shares.shape[1]):
            commonest = max(commonest, shares[row, a])
            if shares[row, a] > 0:
                worst = min(worst, q_values[row, a])
        for a in range(shares.shape[1]):
            share = shares[row, a]
            value = q_values[row, a] if share > 0 else min(q_values[row, a], worst)
            rarity = np.log((commonest + 0.01) / (share + 0.01))
            q_values[row, a] = value - margin * rarity / (1 + reach * share)


@dataclass(frozen=True, eq=False)
class AnticipatingCore(Core):
    """The forests have one output for each tried action."""

    kind = "anticipating forest"
    view: View
    #: Its groups add up: they are the Q-values, or a state's level and the actions' effects.
    q_forest: Forest
    tried: np.ndarray  #: (actions,) booleans
    bounds: np.ndarray  #: the least and the most that any return can be
    discount: float
    practice: Forest | None  #: how often the log took each action
    caution: Caution
    model: ExpectedStep | None
    horizon: int

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        return self.merits(features)[1]

    def merits(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranks = self.ranked(self.view(features))
        return spread(ranks, self.tried), spread(ranks.clip(*self.bounds), self.tried)

    def choose(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        return first_best(spread(self.ranked(self.view(features)), self.tried), allowed)

    def foresee(self, features: np.ndarray) -> Foresight | None:
        if self.model is None or not self.horizon:
            return None
        seen = self._scenarios(self.view(features).astype(float))
        return Foresight(
            np.flatnonzero(self.tried),
            seen.scores[0],
            seen.rewards[0],
            seen.endings[0],
            self.view.undone(seen.last_states[0]),
        )

    def ranked(self, states: np.ndarray) -> np.ndarray:
        """The values that decide among the tried actions, for rows that `view` has been given."""
        if self.horizon and len(states):
            parts = (states[i : i + BATCH].astype(float) for i in range(0, len(states), BATCH))
            values = np.concatenate([self._anticipated(part) for part in parts])
        else:
            values = self.estimated(states)
        if self.practice is not None:
            values = self.caution.held_back(values, self.practice.predict(states)[:, 0])
        return values

    def estimated(self, states: np.ndarray) -> np.ndarray:
        """The forest's own Q-values, (..., tried actions)."""
        values = self.q_forest.predict(states.reshape(-1, states.shape[-1]))
        values = values[:, 0] if values.shape[1] == 1 else values.sum(axis=1)
        return values.reshape(*states.shape[:-1], values.shape[-1])

    def _anticipated(self, states: np.ndarray) -> np.ndarray:
        assert self.model is not None
        if len(states) == 1:
            one = scores_of_one(states[0], self.q_forest, self.model, self.horizon, self.discount)
            if np.isfinite(one).all():
                return one
        scores = self._scenarios(states).scores
        if (unscored := ~np.isfinite(scores).all(axis=1)).any():
            scores[unscored] = self.estimated(states[unscored].clip(*self.model.limits[:2]))
        return np.asarray(scores)

    def _scenarios(self, states: np.ndarray) -> lookahead.Scenarios:
        assert self.model is not None
        # A start outside the logged range would be lost whatever it did: take the nearest inside.
        states, count = states.clip(*self.model.limits[:2]), self.q_forest.values.shape[1]
        return lookahead.look_ahead(
            states,
            np.broadcast_to(np.arange(count)[:, None], (len(states), count, 1)),
            actor=lambda each: self.estimated(each).argmax(axis=-1)[..., None],
            critic=lambda each: self.estimated(each).max(axis=-1),
            model=self.model.sample,
            horizon=self.horizon,
            discount=self.discount,
        )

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
            motion = self.model.motion
            arrays = *motion.scaler, motion.frequencies, motion.weights
            groups["motion"] = dict(zip(_MOTION_ARRAYS, arrays, strict=True))
            groups["outcomes"] = self.model.outcomes.to_arrays()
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
        group = partial(under, arrays=arrays)
        view, tried = View(**group("view")), arrays["tried"].astype(bool).reshape(n_actions)
        practice = Forest.from_arrays(group("practice"), n_features) if group("practice") else None
        model = None
        horizon = int(settings["horizon"])
        if horizon or group("motion"):
            outcomes = Forest.from_arrays(group("outcomes"), 2 * n_features + 1)
            shift, scale, frequencies, weights = (group("motion")[x] for x in _MOTION_ARRAYS)
            motion = FourierRidge(Scaler(shift, scale), frequencies, weights)
            model = ExpectedStep(
                motion, outcomes, arrays["limits"], tuple(settings["outside_value"])
            )
            model.check(n_features, int(tried.sum()))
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
            Caution(*settings["caution"]),
            model,
            horizon,
        )
        core.q_values(np.zeros((1, n_features)))  # so that no decision waits for compiled code
        return core
