"""Networks that decide from a memory of the episode, where one observation is not the state."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from foretree.features.memory import Memory
from foretree.policy.core import Recurrent
from foretree.policy.files import under
from foretree.policy.networks import DuelingCore, NetworkCore
from foretree.regressors.networks import Array


class Past(NamedTuple):
    """Each loop's memory of rows, which are an observation's features and the action before it."""

    entries: Array  #: (loops, entries)
    features: Array  #: the latest, which stand in for a failed sensor


def recalled(memory: Memory, entries: Array) -> Array:
    """The latest row, then how far each other entry is from it: a change hides in a level."""
    is_latest = (memory.ages == 0) & (memory.rates == 1)
    latest = np.take(entries, np.flatnonzero(is_latest), axis=1)
    others = np.take(entries, np.flatnonzero(~is_latest), axis=1)
    return np.concatenate(
        [latest, np.take(latest, memory.signals[~is_latest], axis=1) - others], axis=1
    )


@dataclass(frozen=True, eq=False)
class RememberingCore(Recurrent):
    """`within` takes what is `recalled` as its features. An unknown action counts as zeros."""

    kind = "remembering networks"
    memory: Memory
    within: NetworkCore | DuelingCore
    actions: int  #: the labels, which are remembered one-hot, or the numbers of an action
    is_discrete: bool

    def start(self, features: Array, previous: Array) -> Past:
        return Past(self.memory.at_rest(self._rows(features, previous)), features.astype(float))

    def remember(self, memory: Past, features: Array, previous: Array) -> Past:
        features = np.where(np.isnan(features), memory.features, features.astype(float))
        return Past(self.memory.step(memory.entries, self._rows(features, previous)), features)

    def control(self, memory: Past, forecast: Array | None = None) -> tuple[Array, Past]:
        features = recalled(self.memory, memory.entries)
        if self.is_discrete:
            return self.within.q_values(features), memory
        return self.within.choose(features, None), memory

    def choose(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        return self.within.choose(self._at_rest(features), allowed)

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        return self.within.q_values(self._at_rest(features), actions)

    def weigh(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.within.weigh(self._at_rest(features))

    def _at_rest(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(recalled(self.memory, self.fresh(features).entries))

    def _rows(self, features: Array, previous: Array) -> Array:
        if self.is_discrete:
            acted = (previous == np.arange(self.actions, dtype=float)).astype(float)
        else:
            acted = np.where(np.isnan(previous), np.zeros(self.actions), previous)
        return np.concatenate([features.astype(float), acted], axis=1)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.within.to_parts()
        arrays = {f"within/{name}": array for name, array in arrays.items()}
        arrays |= {f"memory/{name}": array for name, array in self.memory._asdict().items()}
        return {"within": settings, "is_discrete": self.is_discrete}, arrays

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        signals, is_discrete = n_features + n_actions, bool(settings["is_discrete"])
        memory = Memory.from_arrays(under("memory", arrays), signals)
        latest = memory.signals[(memory.ages == 0) & (memory.rates == 1)]
        if latest.tolist() != list(range(signals)):
            raise ValueError("its memory does not hold the latest row")
        parts = settings["within"], under("within", arrays), len(memory.rates), n_actions
        within = (DuelingCore if is_discrete else NetworkCore).from_parts(*parts)
        return cls(memory, within, n_actions, is_discrete)
