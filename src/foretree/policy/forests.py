"""Q-functions with one regressor for each action that was tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.policy.core import Core
from foretree.regressors.trees.forest import Forest
from foretree.support.errors import PolicyFileError


def spread(values: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """Q-values of the tried actions as those of all actions, with -inf for the rest."""
    if values.shape[1] == len(tried):
        return values
    everything = np.full((len(values), len(tried)), -np.inf)
    everything[:, tried] = values
    return everything


@dataclass(frozen=True, eq=False)
class ForestCore(Core):
    """One group of trees for each tried action."""

    kind = "forest"
    forest: Forest
    tried: np.ndarray  #: (actions,) booleans

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        return spread(self.forest.predict(features)[:, :, 0], self.tried)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {"tried": self.tried, **self.forest.to_arrays()}

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        forest, tried = Forest.from_arrays(arrays, n_features), arrays["tried"].astype(bool)
        if tried.shape != (n_actions,) or tried.sum() != len(forest.roots):
            raise ValueError("its trees do not match its actions")
        return cls(forest, tried)


@dataclass(frozen=True, eq=False)
class RegressorCore(Core):
    """One of the user's own fitted regressors for each tried action, kept within `bounds`."""

    kind = "regressor"
    regressors: Sequence[Any]
    tried: np.ndarray
    bounds: tuple[float, float]

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        values = np.column_stack([regressor.predict(features) for regressor in self.regressors])
        return spread(values.astype(float).clip(*self.bounds), self.tried)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        kind = type(self.regressors[0])
        raise PolicyFileError(
            f"A policy built on {kind.__module__}.{kind.__name__} cannot be saved: that would need "
            "pickle, which runs code on loading. Fit it with foretree.ExtraTreesRegressor."
        )
