"""Whether a log tried different actions in similar states. If not, it cannot compare them."""

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.transitions import Transitions

MIN_ROWS = 30
_ROWS, _NUMBERS, _NEIGHBOURS = 1_500, 2_000_000, 8
_TRIED = "different actions were tried in similar states"
_NEVER = "different actions were hardly ever tried in similar states"


def overlap(data: Transitions) -> tuple[bool, str]:
    """False if the state all but fixes the action, and a phrase that says what was found."""
    actions = data.encoded_actions
    if (actions == actions[0]).all():
        return False, "only one action was ever taken"
    discrete = isinstance(data.action_space, DiscreteActions)
    if discrete and data.propensities is not None and data.propensities.min() >= 1:
        return False, f"{_NEVER}, since every propensity is 1"
    if len(data) < MIN_ROWS:
        return True, "too few rows to tell whether " + _TRIED
    count = min(len(data), _ROWS, max(200, _NUMBERS // data.schema.n_features))
    rows = np.random.default_rng(0).choice(len(data), count, replace=False)
    features = data.schema.features(data.observations[rows]).astype(float)
    spread = features.std(axis=0)
    varying = np.flatnonzero(spread > 0)
    features = (features - features.mean(axis=0))[:, varying] / spread[varying]
    actions = actions[rows].reshape(count, -1).astype(float)
    if not len(varying) or (actions == actions[0]).all():
        return True, _TRIED
    if discrete and (j := _deciding_feature(features, actions[:, 0])) is not None:
        name = data.schema.columns[data.schema.feature_columns[varying[j]]]
        return False, f"{_NEVER}, since column {name!r} gives away the action"
    near = actions[_neighbours(features)]
    if discrete:
        # Under a fixed rule, actions mix only at its borders: never where all neighbours agree.
        agreed = (near == near[:, :1]).all(axis=(1, 2))
        surprises = (actions != near[:, 0])[agreed]
        fixed = agreed.mean() > 0.4 and surprises.mean() < 0.05 * (1 - agreed.mean()) + 1e-9
    else:
        design = np.column_stack([features[:, : count // 10], np.ones(count)])
        low, high = actions.min(axis=0), actions.max(axis=0)
        # A controller is often linear between the limits at which it saturates.
        free = ((actions > low) & (actions < high)).any(axis=1)
        linear = design @ np.linalg.lstsq(design[free], actions[free])[0]
        guesses = (linear.clip(low, high), near[:, :2].mean(axis=1))
        errors = [np.quantile((actions - guess) ** 2, 0.9, axis=0).max() for guess in guesses]
        fixed = min(errors) < 0.002 * actions.var(axis=0).max()
    return (False, _NEVER) if fixed else (True, _TRIED)


def _deciding_feature(features: np.ndarray, actions: np.ndarray) -> int | None:
    """A feature that a few thresholds turn into the action, if there is one."""
    changes = (np.diff(actions[features.argsort(axis=0)], axis=0) != 0).sum(axis=0)
    by_chance = np.count_nonzero(np.diff(actions))  # the rows come in random order
    best = int(changes.argmin())
    return best if changes[best] < min(2 * len(set(actions)), by_chance / 4) else None


def _neighbours(features: np.ndarray) -> np.ndarray:
    """Each row's nearest other rows, nearest first."""
    distances = (features**2).sum(axis=1) - 2 * features @ features.T
    np.fill_diagonal(distances, np.inf)
    near = distances.argpartition(_NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    return np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(axis=1), 1)
