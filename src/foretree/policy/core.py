"""What a policy needs from the learned function inside it."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from foretree.data.actions import ActionSpace
from foretree.data.schema import Schema
from foretree.regressors.networks import Array
from foretree.support.errors import InputError

#: Each kind of core that a file may hold, and its class. Files name a kind, never code.
KINDS = {
    "forest": "foretree.policy.forests:ForestCore",
    "anticipating forest": "foretree.policy.anticipating:AnticipatingCore",
    "stacked": "foretree.policy.stacked:StackedCore",
    "budgeted": "foretree.policy.budgeted:BudgetedCore",
    "networks": "foretree.policy.networks:NetworkCore",
    "predictive": "foretree.policy.predictive:PredictiveCore",
    "dueling networks": "foretree.policy.networks:DuelingCore",
    "remembering networks": "foretree.policy.remembering:RememberingCore",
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

    def merits(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For discrete actions: the values by which `choose` ranks them, and the `q_values`."""
        return (values := self.q_values(features)), values

    def choose(self, features: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        """Each row's encoded action."""
        return first_best(self.merits(features)[0], allowed)

    def decide(
        self, features: np.ndarray, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For discrete actions: `choose` and `q_values`, for the work of one."""
        merits, values = self.merits(features)
        return first_best(merits, allowed), values

    def weigh(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For one row (1, features): the encoded candidates, and their merits."""
        merits = self.merits(features)[0][0]
        return np.arange(len(merits)), merits

    def foresee(self, features: np.ndarray) -> Foresight | None:
        """The scenarios of one row (1, features), if the core looks ahead."""
        return None

    def with_reward(self, reward: str) -> Self:
        """This core, planning for another reward formula."""
        raise InputError(
            "This policy does not plan with a model, so it has none to reuse. Read the log with "
            "the new reward, and fit again."
        )

    @abstractmethod
    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Settings that JSON can hold, and arrays."""

    @classmethod
    def from_stored(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        schema: Schema,
        space: ActionSpace,
    ) -> Self:
        """The inverse of `to_parts`. Raises ValueError for parts that do not fit together."""
        return cls.from_parts(settings, arrays, schema.n_features, len(space))

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        """`from_stored`, for a core that needs only the sizes."""
        raise NotImplementedError


class Recurrent(Core):
    """A core that keeps a memory, which is a tuple of arrays (rows, ...), one row for each loop.

    In its features, NaN is a failed sensor. Without a past, a decision is a fresh loop's first.
    """

    @property
    def horizon(self) -> int:
        """The steps of a forecast that it can use."""
        return 0

    @abstractmethod
    def start(self, features: Array, previous: Array) -> Any:
        """The memory at a first observation. `previous` (rows, numbers) is the encoded action, or
        the code, that was applied until now; NaN if that is not known."""

    @abstractmethod
    def remember(self, memory: Any, features: Array, previous: Array) -> Any:
        """The memory one step later, after `previous` was applied."""

    @abstractmethod
    def control(self, memory: Any, forecast: Array | None = None) -> tuple[Array, Any]:
        """The encoded action, or a rank for each label; and the memory with any plan in it.

        `forecast` is the features of the coming steps (rows, steps, features), NaN where unknown.
        """

    def fresh(self, features: np.ndarray) -> Any:
        return self.start(features, np.full((len(features), 1), np.nan))


def first_best(values: Array, allowed: Array | None) -> Array:
    """For each row, the first of the best allowed actions, or -1 if all are ruled out."""
    if allowed is None:
        return values.argmax(axis=1)
    values = np.where(allowed, values, -np.inf)
    return np.where(values.max(axis=1) > -np.inf, values.argmax(axis=1), -1)


def core_class(kind: str) -> type[Core]:
    """The class of a stored kind, imported only now."""
    module, name = KINDS[kind].split(":")
    found: type[Core] = getattr(import_module(module), name)
    return found
