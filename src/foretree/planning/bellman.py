"""The Bellman backup, and the limits that the discount puts on values."""

import math
from numbers import Real

import numpy as np

from foretree.support.errors import InputError


def check_discount(discount: float, ever_ends: bool = True) -> None:
    """Refuse a discount outside [0, 1], and 1 itself where returns would be infinite."""
    if isinstance(discount, bool) or not isinstance(discount, Real) or not 0 <= discount <= 1:
        raise InputError(f"discount must be a number from 0 to 1, not {discount!r}.")
    if discount == 1 and not ever_ends:
        raise InputError(
            "discount is 1, but no episode ever terminates, so returns would be infinite. "
            "Use a discount below 1, or mark the rows where episodes end."
        )


def backup(
    rewards: np.ndarray, terminated: np.ndarray, next_values: np.ndarray, discount: float
) -> np.ndarray:
    """r + discount * V(next) (Ernst et al., equation 8), or just r where nothing follows.

    A time limit is not an ending: such rows still count their next state.
    """
    return np.asarray(rewards + discount * np.where(terminated, 0.0, next_values))


def best_values(q_values: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
    """Each row's best allowed Q-value; if no allowed action was tried, the worst tried one's."""
    if allowed is None:
        return np.asarray(q_values.max(axis=1))
    best = np.where(allowed, q_values, -np.inf).max(axis=1)
    return np.where(
        best > -np.inf, best, np.where(q_values > -np.inf, q_values, np.inf).min(axis=1)
    )


def value_bounds(rewards: np.ndarray, discount: float) -> tuple[float, float]:
    """The range in which every discounted sum of these rewards lies."""
    steps = 1 / (1 - discount) if discount < 1 else math.inf
    low, high = float(rewards.min()), float(rewards.max())
    return (low * steps if low < 0 else 0.0), (high * steps if high > 0 else 0.0)


def suboptimality_bound(discount: float, iterations: int, reward_bound: float) -> float:
    """The most that stopping after so many exact backups can cost (Ernst et al., equation 6)."""
    if discount == 1:
        return math.inf
    return 2 * discount**iterations * reward_bound / (1 - discount) ** 2
