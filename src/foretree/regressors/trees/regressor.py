"""The trees behind scikit-learn's estimator protocol."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from foretree.regressors.trees.forest import FEATURE_TYPES
from foretree.regressors.trees.grow import Grower, Limits
from foretree.support.errors import InputError, require_whole

_INPUT: dict[str, Any] = {
    "dtype": [np.float64, np.float32, np.uint8],
    "ensure_all_finite": "allow-nan",
    "accept_sparse": False,
}


class ExtraTreesRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006).

    Each node draws one random cut for each of `max_features` features and keeps the one that
    lowers the squared error most. The parameters mean what they do in scikit-learn, except that
    `n_jobs=None` uses every core. A `random_state` gives the same bits on any number of threads.

    uint8, float32 and float64 features are used as they are. NaN counts as larger than any value.

    Attributes:
        forest_: The grown trees.
        feature_importances_: Each feature's share of the drop in squared error.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_features: int | float | str | None = 1.0,
        min_samples_split: int | float = 2,
        min_samples_leaf: int | float = 1,
        max_depth: int | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees on `X` (rows, features) and `y` (rows,) or (rows, outputs)."""
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **_INPUT)
        targets = np.asarray(y, np.float64).reshape(len(y), -1)
        limits = self._limits(*X.shape)
        weights = None
        if sample_weight is not None:
            weights = _weights(sample_weight, len(X))
            if not (used := weights > 0).all():
                X, targets, weights = X[used], targets[used], weights[used]
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        self.forest_, gains = Grower(X).grow(
            targets,
            n_trees=self.n_estimators,
            rng=np.random.default_rng(seed),
            limits=limits,
            weights=weights,
            n_jobs=self.n_jobs,
        )
        self.n_outputs_ = targets.shape[1]
        self.feature_importances_ = _shares(_shares(gains).sum(axis=0))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The mean over trees of each row's leaf."""
        rows = self._rows(X)
        means = self.forest_.predict(rows, self.n_jobs)[:, 0]
        return means[:, 0] if self.n_outputs_ == 1 else means

    def apply(self, X: Any) -> np.ndarray:
        """The number of the leaf that each row reaches in each tree, as (rows, trees)."""
        rows = self._rows(X)
        return self.forest_.apply(rows, self.n_jobs).T

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rows(self, X: Any) -> np.ndarray:
        # scikit-learn's validation takes ten times as long as predicting one row.
        if (
            type(X) is np.ndarray
            and X.dtype in FEATURE_TYPES
            and hasattr(self, "forest_")
            and not hasattr(self, "feature_names_in_")
            and X.shape[1:] == (self.n_features_in_,)
            and len(X)
            and (X.dtype == np.uint8 or not np.isinf(X).any())
        ):
            return X
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False, **_INPUT))

    def _limits(self, n_rows: int, n_features: int) -> Limits:
        require_whole("n_estimators", self.n_estimators)
        if self.max_depth is not None:
            require_whole("max_depth", self.max_depth)
        rules = {"sqrt": math.sqrt(n_features), "log2": math.log2(n_features), None: n_features}
        if self.max_features in rules:
            drawn = rules[self.max_features]
        else:
            drawn = _count("max_features", self.max_features, n_features, 1)
        split = _count("min_samples_split", self.min_samples_split, n_rows, 2)
        leaf = _count("min_samples_leaf", self.min_samples_leaf, n_rows, 1)
        return Limits(max(1, int(drawn)), max(2, math.ceil(split)), math.ceil(leaf), self.max_depth)


def _count(name: str, value: Any, total: int, minimum: int) -> float:
    """A setting given as a count, or as a fraction of `total`."""
    if isinstance(value, Integral) and int(value) >= minimum:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1:
        return float(value) * total
    raise InputError(
        f"{name} must be a whole number from {minimum} up or a fraction in (0, 1], not {value!r}."
    )


def _weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {weights.shape}; expected ({n_rows},).")
    if weights.min() < 0 or not weights.any():
        raise InputError(
            "sample_weight must not be negative, and needs at least one non-zero weight."
        )
    return np.asarray(weights)


def _shares(amounts: np.ndarray) -> np.ndarray:
    totals = amounts.sum(axis=-1, keepdims=True)
    return np.asarray(amounts / np.where(totals > 0, totals, 1))
