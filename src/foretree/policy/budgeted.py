"""A discrete policy that charges a price for some actions, so that few enough rows get them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foretree.policy.core import Core, Foresight, core_class
from foretree.policy.files import under


@dataclass(frozen=True, eq=False)
class BudgetedCore(Core):
    """It chooses by Q-value less price. Its Q-values are those of the core within."""

    kind = "budgeted"
    within: Core
    prices: np.ndarray  #: (actions,) in units of reward

    def q_values(self, features: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        return self.within.q_values(features)

    def merits(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (values := self.q_values(features)) - self.prices, values

    def foresee(self, features: np.ndarray) -> Foresight | None:
        return self.within.foresee(features)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = self.within.to_parts()
        named = {f"within/{name}": array for name, array in arrays.items()}
        return {"kind": self.within.kind, "within": settings}, {"prices": self.prices, **named}

    @classmethod
    def from_parts(
        cls,
        settings: dict[str, Any],
        arrays: dict[str, np.ndarray],
        n_features: int,
        n_actions: int,
    ) -> Self:
        parts = settings["within"], under("within", arrays), n_features, n_actions
        prices = arrays["prices"].astype(float).reshape(n_actions)
        if not np.isfinite(prices).all():
            raise ValueError("an action's price is not finite")
        return cls(core_class(settings["kind"]).from_parts(*parts), prices)
