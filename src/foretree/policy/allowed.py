"""Which actions a policy may choose among when its caller does not say."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foretree.data.split import FOLDS, Split, some_rows
from foretree.support.errors import InputError

if TYPE_CHECKING:
    from foretree.regressors.trees.forest import Forest

#: The observation counts as settling what is allowed if this share of held-out rows get their
#: whole mask right.
LEAST_ACCURACY = 0.95
_TREES, _VALIDATED_ROWS = 16, 10_000
ASK = (
    "This policy learned where only some actions were allowed, and the observation does not show "
    "which. Give them with allowed (Option: --allowed)."
)


@dataclass(frozen=True, eq=False)
class AllowedActions:
    """A log's masks as a function of the features, by Extra-Trees (Geurts et al., 2006).

    An action is allowed only if every tree says so, which errs towards refusing one at a border.
    """

    forest: "Forest | None"  #: None if the features do not settle the mask, so it must be given

    @classmethod
    def of(cls, features: np.ndarray, masks: np.ndarray, episodes: np.ndarray) -> Self:
        from foretree.regressors.trees.grow import Grower

        rng = np.random.default_rng(0)

        def grown(rows: np.ndarray | slice) -> "Forest":
            targets = masks[rows].astype(float)
            return Grower(features[rows]).grow(targets, n_trees=_TREES, rng=rng)[0]

        if (masks != masks[0]).any():
            rows = some_rows(len(masks), _VALIDATED_ROWS, rng)
            split, right = Split.of(episodes[rows], rng), 0
            for fold in range(FOLDS):
                held = rows[split.held_out(fold)]
                predicted = cls(grown(rows[split.training(fold)])).at(features[held])
                right += (predicted == masks[held]).all(axis=1).sum()
            if right < LEAST_ACCURACY * len(rows):
                return cls(None)
        return cls(grown(slice(None)))

    def at(self, features: np.ndarray) -> np.ndarray:
        """(rows, actions) booleans."""
        if self.forest is None:
            raise InputError(ASK)
        return np.asarray(self.forest.predict(features)[:, 0] == 1)

    def to_parts(self) -> tuple[str, dict[str, np.ndarray]]:
        return ("asked", {}) if self.forest is None else ("learned", self.forest.to_arrays())

    @classmethod
    def from_parts(
        cls, way: Any, arrays: dict[str, np.ndarray], n_features: int, n_actions: int
    ) -> Self:
        """The inverse of `to_parts`. Raises ValueError for parts that do not fit together."""
        from foretree.regressors.trees.forest import Forest

        if way == "asked":
            return cls(None)
        forest = Forest.from_arrays(arrays, n_features)
        if forest.values.shape[1] != n_actions:
            raise ValueError("its record of allowed actions does not match its actions")
        return cls(forest)
