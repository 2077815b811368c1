"""What a policy needs from the learned function inside it."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from foretree.planning.lookahead import Model

#: Each kind of core that a file may hold, and its class. Files name a kind, never code.
KINDS = {
    "forest": "foretree.policy.forests:ForestCore",
    "anticipating forest": "foretree.policy.anticipating:AnticipatingCore",
    "stacked": "foretree.policy.stacked:StackedCore",
    "budgeted": "foretree.policy.budgeted:BudgetedCore",
    "networks": "foretree.policy.networks:NetworkCore",
}


class Foresight(NamedTuple):
    """What the look-ahead expects of each candidate in one state."""

    places: np.ndarray  #: (scenarios,): which of the candidates of `Core.weigh` each is about
    scores: np.ndarray
    rewards: np.ndarray  #: (scenarios, horizon)
    endings: np.ndarray  #: (scenarios, horizon): each step's chance of being the last
    arrivals: np.ndarray  #: (scenarios, features)


class Core(ABC):
    """Maps features (rows, features) to encoded actions. It knows no names, labels or units."""

    kind: ClassVar[str]

    @abstractmethod
    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        """(rows, actions) for discrete actions, -inf for one that is ruled out.

        For continuous ones, (rows,): the value of `actions` (rows, numbers in [-1, 1]).
        """

    def choose(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        """Each row's encoded action."""
        return first_best(self.q_values(features), allowed)

    def decide(
        self, features: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For discrete actions: `choose` and `q_values`, for the work of one."""
        values = self.q_values(features)
        return first_best(values, allowed), values

    def weigh(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one row (1, features): the encoded candidates, and the values that `choose` ranks."""
        values = self.q_values(features)[0]
        return np.arange(len(values)), values

    def foresee(self, features: np.ndarray) -> Foresight | None:
        """The scenarios of one row (1, features), if the core looks ahead."""
        return None

    @abstractmethod
    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Settings that JSON can hold, and arrays."""

    @classmethod
    @abstractmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        """The inverse of `to_parts`. Raises ValueError for parts that do not fit together."""


def first_best(values: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """For each row, the first of the best allowed actions, or -1 if all are ruled out."""
    if allowed is None:
        return np.asarray(values.argmax(axis=1))
    values = np.where(allowed, values, -np.inf)
    return np.where(values.max(axis=1) > -np.inf, values.argmax(axis=1), -1)


def noting_endings(model: Model, endings: list[np.ndarray]) -> Model:
    """`model`, which also appends each step's chances of ending to `endings`."""

    def step(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        outcome = model(states, actions)
        endings.append(outcome[2])
        return outcome

    return step


def core_class(kind: str) -> type[Core]:
    """The class of a stored kind, imported only now."""
    module, name = KINDS[kind].split(":")
    found: type[Core] = getattr(import_module(module), name)
    return found
