"""The settings of the default discrete learner."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from foretree.policy.anticipating import MAX_HORIZON
from foretree.regressors.trees.averaging import NO_POOLING
from foretree.support.errors import InputError, require_whole


@dataclass(frozen=True)
class Choices:
    """What may be set by hand. None means: choose from the data."""

    model: bool | None = None  #: whether a model fills in the actions that were not taken
    horizon: int | None = None  #: steps to look ahead with it when acting
    node_size: int | None = None  #: this and the next two are those of `Smoothing`
    pooling: float | None = None
    shrinkage: float | None = None
    caution: float = 1.0  #: how firmly to hold to logged practice; 0 ignores it
    trees: int = 40
    max_iterations: int = 2000  #: backups between two growths of the trees

    def __post_init__(self) -> None:
        for name, least in {"horizon": 0, "node_size": 2, "trees": 1, "max_iterations": 2}.items():
            if getattr(self, name) is not None or name in ("trees", "max_iterations"):
                require_whole(name, getattr(self, name), least)
        for name in ("pooling", "shrinkage", "caution"):
            value = getattr(self, name)
            if (value is not None or name == "caution") and not (
                isinstance(value, Real) and 0 <= float(value) < np.inf
            ):
                raise InputError(f"{name} must be a number of at least 0, not {value!r}.")
        if (self.horizon or 0) > MAX_HORIZON:
            raise InputError(f"horizon must be at most {MAX_HORIZON}, not {self.horizon}.")
        if self.model not in (None, True, False):
            raise InputError(f"model must be true or false, not {self.model!r}.")
        if (self.horizon or self.model) and (self.smoothing or self.model is False):
            raise InputError(
                "A horizon above 0 needs a model; node_size, pooling and shrinkage need none."
            )

    @property
    def need_trees(self) -> bool:
        """Whether a setting was given that only the trees, or their model, have."""
        return bool(self.smoothing or self.model or self.horizon)

    @property
    def smoothing(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("node_size", "pooling", "shrinkage")}
        fixed = {name: value for name, value in given.items() if value is not None}
        return fixed | ({"pooling": NO_POOLING} if self.pooling == 0 else {})
