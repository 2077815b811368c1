"""Fitted Q iteration as Ernst, Marée and Wehenkel (2006) published it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from foretree.data.actions import DiscreteActions
from foretree.data.transitions import Transitions, require_transitions
from foretree.planning.bellman import (
    backup,
    best_values,
    check_discount,
    suboptimality_bound,
    value_bounds,
)
from foretree.policy.core import Core
from foretree.policy.forests import ForestCore, RegressorCore
from foretree.policy.policy import Policy
from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower
from foretree.support.errors import InputError, require_whole
from foretree.support.progress import progress_bar

#: The paper's M. Its other settings are the grower's defaults: all features, fully grown trees.
PAPER_TREES = 50


def fitted_q_iteration(
    data: Transitions,
    *,
    discount: float,
    iterations: int,
    regressor: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Policy:
    """Regress r + discount * max Q(next) on each action's rows, `iterations` times from Q = 0.

    Args:
        regressor: Any scikit-learn regressor; it is cloned for each action and iteration, and
            `seed` sets each `random_state` in it. By default, the paper's 50 fully grown
            Extra-Trees. Only policies on foretree's own trees can be saved.
        progress: Whether to show a bar; by default, only in a terminal.

    The policy's `settings["bound"]` is the paper's equation 6.
    """
    tried, notes = tried_actions(data)
    check_discount(discount, bool(data.terminated.any()))
    require_whole("iterations", iterations)
    require_whole("seed", seed, 0)
    features, next_features = data.features()
    groups = [np.flatnonzero(data.encoded_actions == action) for action in np.flatnonzero(tried)]
    rng = np.random.default_rng(seed)
    if regressor is None:
        regress = _paper_trees(features, groups, tried, rng)
    else:
        regress = _cloned(
            regressor, features, groups, tried, rng, value_bounds(data.rewards, discount)
        )

    with progress_bar("Fitted Q iteration", iterations, progress) as advance:
        core = regress(data.rewards)
        advance()
        for _ in range(iterations - 1):
            next_values = best_values(core.q_values(next_features), data.next_allowed)
            core = regress(backup(data.rewards, data.terminated, next_values, discount))
            advance()

    bound = suboptimality_bound(discount, iterations, float(np.abs(data.rewards).max()))
    settings = {
        "method": "fitted_q_iteration",
        "iterations": int(iterations),
        "bound": bound if bound < np.inf else None,
    }
    policy = Policy(core, data.schema, data.action_space, discount, settings, notes)
    recipe = {"learner": "fitted_q_iteration", "iterations": int(iterations), "seed": int(seed)}
    return policy.trained_on(data, recipe if regressor is None else None)


def tried_actions(data: Transitions) -> tuple[np.ndarray, tuple[str, ...]]:
    """Which actions the data holds, and a note (also given as a warning) if some are missing."""
    require_transitions(data)
    space = data.action_space
    if not isinstance(space, DiscreteActions):
        raise InputError(
            "Fitted Q iteration needs discrete actions, and these are continuous. Use fit, or "
            "list the actions in action_space."
        )
    tried = data.action_counts() > 0
    if tried.all():
        return tried, ()
    missing = ", ".join(repr(space.labels[code]) for code in np.flatnonzero(~tried))
    note = f"Actions never tried, and so never chosen: {missing}."
    warnings.warn(note, stacklevel=3)
    return tried, (note,)


def _paper_trees(
    features: np.ndarray, groups: list[np.ndarray], tried: np.ndarray, rng: np.random.Generator
) -> Callable[[np.ndarray], Core]:
    tables = [Grower(features[rows]) for rows in groups]

    def regress(targets: np.ndarray) -> Core:
        forests = [
            table.grow(targets[rows, None], n_trees=PAPER_TREES, rng=rng)[0]
            for table, rows in zip(tables, groups, strict=True)
        ]
        return ForestCore(Forest.join(forests), tried)

    return regress


def _cloned(
    regressor: Any,
    features: np.ndarray,
    groups: list[np.ndarray],
    tried: np.ndarray,
    rng: np.random.Generator,
    bounds: tuple[float, float],
) -> Callable[[np.ndarray], Core]:
    from sklearn.base import clone

    from foretree.regressors.trees.regressor import ExtraTreesRegressor

    if isinstance(regressor, type) or not hasattr(regressor, "get_params"):
        raise InputError(f"regressor must be a scikit-learn regressor object, not {regressor!r}.")
    seeds = [name for name in regressor.get_params() if name.endswith("random_state")]

    def regress(targets: np.ndarray) -> Core:
        fitted = [
            clone(regressor)
            .set_params(**{name: int(rng.integers(2**31)) for name in seeds})
            .fit(features[rows], targets[rows])
            for rows in groups
        ]
        if type(regressor) is ExtraTreesRegressor:
            return ForestCore(Forest.join([each.forest_ for each in fitted]), tried)
        return RegressorCore(fitted, tried, bounds)

    return regress
