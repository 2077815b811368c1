"""`budget=`: a limited action goes to the rows that gain most (Luedtke and van der Laan, 2016)."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from foretree.data.actions import ActionSpace, DiscreteActions
from foretree.data.cells import CellError
from foretree.data.split import some_rows
from foretree.data.transitions import Transitions
from foretree.policy.budgeted import BudgetedCore
from foretree.policy.policy import Policy
from foretree.support.errors import InputError

_CELLS = 10**7  # a budget: the Q-values from which prices are set
_TIE = 1e-11  # as a share of the Q-values: gains that differ by less do so by rounding
_SLACK = 1e-9  # what rounding may add to a share


def shares_of(budget: Any, space: ActionSpace) -> np.ndarray:
    """The most that each action may get, checked; 1 for those that `budget` does not name."""
    assert isinstance(space, DiscreteActions)
    if not isinstance(budget, Mapping) or not budget:
        example = {space.labels[-1]: 0.2}
        raise InputError(f"budget must give actions their shares, as {example}; not {budget!r}.")
    shares = np.ones(len(space))
    for label, share in budget.items():
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise InputError(f"budget for {label!r} must be a share from 0 to 1, not {share!r}.")
        try:
            shares[space.encode([label])] = share
        except CellError as error:
            raise InputError(f"budget {error.problem}") from None
    return shares


def with_budget(policy: Policy, data: Transitions, budget: Mapping[Any, float]) -> Policy:
    """The same ranking of rows, priced so that the rows of `data` keep to this budget.

    It replaces any earlier budget. `data` must have the policy's columns and actions.
    """
    within = policy.core.within if isinstance(policy.core, BudgetedCore) else policy.core
    policy, shares = replace(policy, core=within), shares_of(budget, policy.action_space)
    _, values, weights = sampled_values(policy, data, _CELLS // len(shares))
    prices = prices_for(values, weights, shares)
    given = np.bincount((values - prices).argmax(axis=1), weights, len(shares))
    said = tuple(
        f"Budget: {policy.actions[a]!r} goes to {given[a]:.1%} of rows like the log's, of at most "
        f"{shares[a]:.1%}" + (f": where it gains over {prices[a]:.3g}." if prices[a] else ".")
        for a in np.flatnonzero(shares < 1)
    )
    notes = tuple(note for note in policy.notes if not note.startswith("Budget: "))
    settings = {**policy.settings, "budget": {str(k): float(v) for k, v in budget.items()}}
    return replace(policy, core=BudgetedCore(within, prices), settings=settings, notes=notes + said)


def sampled_values(policy: Policy, data: Transitions, most: int) -> tuple[np.ndarray, ...]:
    """Of at most so many rows: the features, Q-values (-inf if not allowed) and weights (sum 1)."""
    if len(data) > most:
        data = data[some_rows(len(data), most, np.random.default_rng(0))]
    features = policy.schema.features(data.observations)
    values = policy.core.q_values(features)
    if data.allowed is not None:
        open_ = data.allowed | (np.arange(values.shape[1]) == data.encoded_actions[:, None])
        values = np.where(open_, values, -np.inf)
    weights = np.ones(len(data)) if data.weights is None else data.weights
    return features, values, weights / weights.sum()


def prices_for(values: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The least prices at which no action is best for more than its share of the rows' weight.

    Rows that gain alike are treated alike, so a share may not be used up.
    """
    prices, step = np.zeros(len(shares)), _TIE * (np.abs(values[values > -np.inf]).max() or 1.0)
    free = (values[:, shares >= 1] > -np.inf).any(axis=1)
    while True:
        chosen = (values - prices).argmax(axis=1)
        excess = np.bincount(chosen, weights, len(shares)) - shares
        if excess[action := excess.argmax()] <= _SLACK:
            return prices
        rows = np.flatnonzero((chosen == action) & free)
        if weights[rows].sum() < excess[action] - _SLACK:
            raise InputError(
                "The budget cannot be kept: in too many rows, every action that was tried and is "
                "allowed has a limit. Raise a share, or leave an action out of budget."
            )
        others = np.delete(values[rows] - prices, action, axis=1).max(axis=1)
        gains = values[rows, action] - prices[action] - others
        order = np.argsort(gains)
        last = np.searchsorted(weights[rows][order].cumsum(), excess[action] - _SLACK)
        prices[action] += gains[order[min(last, len(rows) - 1)]] + step
        step *= 1.2  # or two limited actions could pass the same rows to and fro for ever
