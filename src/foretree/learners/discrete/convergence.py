"""Finding the fixed point of a backup in far fewer steps than repeating it would take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MEMORY = 8  # results that are mixed
_SETBACK = 1.5  # a trial is dropped if its squared residual is so many times the last


class Solution(NamedTuple):
    values: np.ndarray
    iterations: int
    converged: bool


def fixed_point(
    step: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    *,
    discount: float,
    bounds: tuple[float, float],
    tolerance: float,
    limit: int,
    plain_steps: int = 0,
) -> Solution:
    """Values that `step` leaves alone, to within `tolerance` of their spread, by Anderson mixing.

    Each trial mixes the last few results so as to cancel their residuals (Anderson, 1965). One that
    does worse than plain repetition is dropped, so this converges wherever that does.
    The first `plain_steps` are not mixed.
    """
    # A residual r can hide an error of r / (1 - discount).
    tolerance *= max(1 - discount, 1e-3)
    result = step(start)
    residual = result - start
    results: list[np.ndarray] = []
    residuals: list[np.ndarray] = []
    pause = 0
    for iteration in range(1, limit):
        size = np.abs(residual).max()
        if size <= tolerance * max(np.ptp(result), 0.01 * np.abs(result).max()):
            return Solution(result, iteration, True)
        trial, mixed = result, len(results) > pause and iteration > plain_steps
        if mixed:
            changes = np.array(residuals)
            gram = np.einsum("in,jn->ij", changes, changes)  # not BLAS: its sums vary with threads
            mix = np.linalg.lstsq(gram, np.einsum("in,n->i", changes, residual), rcond=1e-10)[0]
            trial = np.clip(result - np.einsum("i,in->n", mix, np.array(results)), *bounds)
        new_result = step(trial)
        new_residual = new_result - trial
        if mixed and np.square(new_residual).sum() > _SETBACK * np.square(residual).sum():
            results, residuals, pause = [], [], _MEMORY // 2
            continue
        results = [*results, new_result - result][-_MEMORY:]
        residuals = [*residuals, new_residual - residual][-_MEMORY:]
        result, residual = new_result, new_residual
    return Solution(result, limit, False)
