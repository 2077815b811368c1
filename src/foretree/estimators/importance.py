"""Importance sampling (Precup, Sutton and Singh, 2000): plain, weighted, and each per decision."""

import numpy as np

from foretree.estimators.trajectories import Trajectories

NAMES = (
    "importance_sampling",
    "weighted_importance_sampling",
    "per_decision_importance_sampling",
    "weighted_per_decision_importance_sampling",
)


def importance_sampling(
    log: Trajectories, ratios: np.ndarray, rewards: np.ndarray, discount: float, horizon: int
) -> tuple[dict[str, float | None], float]:
    """The four figures, and the effective number of episodes (Kish).

    `ratios` are each row's probability under the policy over that in the log. An episode that has
    ended keeps its last weight in the normaliser of later steps.
    """
    counted, count = log.within(horizon), len(log)
    logs, zeros = np.log(np.where(ratios > 0, ratios, 1)), ratios == 0
    logs, zeros = (log.running(x)[counted] for x in (logs, zeros))
    logs[zeros > 0] = -np.inf
    step, episode = log.step[counted], log.episode[counted]
    gains = discount**step * rewards[counted]
    last = np.append(np.diff(episode) != 0, True)
    returns = np.bincount(episode, gains, count)
    with np.errstate(all="ignore"):  # weights that overflow or vanish give no figure
        weights, relative = np.exp(logs), np.exp(logs[last] - logs[last].max())
        ended = np.cumsum(np.bincount(step[last] + 1, weights[last]))[:-1]
        figures = (
            weights[last] @ returns / count,
            relative @ returns / relative.sum(),
            weights @ gains / count,
            (np.bincount(step, weights * gains) / (np.bincount(step, weights) + ended)).sum(),
        )
        effective = float(np.nan_to_num(relative.sum() ** 2 / (relative @ relative)))
    found = [float(x) if effective and np.isfinite(x) else None for x in figures]
    return dict(zip(NAMES, found, strict=True)), effective
