"""Structured treatment interruption for HIV (Ernst, Stan, Gonçalves and Wehenkel, 2006)."""

from typing import Any

import gymnasium as gym
import numpy as np

from foretree.support.compiled import kernel
from foretree.support.errors import InputError

DISCOUNT, DAYS = 0.98, 5
#: For each action, the efficacy of the reverse transcriptase and the protease inhibitor.
EFFICACIES = ((0.0, 0.0), (0.7, 0.0), (0.0, 0.3), (0.7, 0.3))
UNHEALTHY = (163573.0, 5.0, 11945.0, 46.0, 63919.0, 24.0)
HEALTHY = (967839.0, 621.0, 76.0, 6.0, 415.0, 353108.0)
_SUBSTEPS = 1000  # a viral peak infects macrophages at some 200 a day; longer steps are unstable


@kernel
def _rates(state: np.ndarray, e1: float, e2: float, out: np.ndarray) -> None:
    t1, t2, i1, i2, virus, effectors = state[0], state[1], state[2], state[3], state[4], state[5]
    infected = i1 + i2
    new1, new2 = (1 - e1) * 8e-7 * virus * t1, (1 - 0.34 * e1) * 1e-4 * virus * t2
    out[0], out[1] = 10000 - 0.01 * t1 - new1, 31.98 - 0.01 * t2 - new2
    out[2], out[3] = new1 - (0.7 + 1e-5 * effectors) * i1, new2 - (0.7 + 1e-5 * effectors) * i2
    out[4] = (1 - e2) * 70 * infected - 13 * virus - new1 - new2
    growth = 0.3 * infected / (infected + 100) - 0.25 * infected / (infected + 500) - 0.1
    out[5] = 1 + growth * effectors


@kernel
def advance(state: np.ndarray, e1: float, e2: float) -> np.ndarray:
    """The state five days later, by the classical Runge-Kutta method."""
    state, step = state.copy(), DAYS / _SUBSTEPS
    probe, rates, change = np.empty(6), np.zeros(6), np.zeros(6)
    for _ in range(_SUBSTEPS):
        for lead, weight in ((0.0, 1.0), (0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
            for j in range(6):
                probe[j] = state[j] + lead * step * rates[j]
            _rates(probe, e1, e2, rates)
            for j in range(6):
                change[j] += weight * rates[j]
        for j in range(6):
            state[j], change[j] = state[j] + step / 6 * change[j], 0.0
    return state


class HIVTreatment(gym.Env[np.ndarray, Any]):
    """Choose drugs every five days so that the immune system takes over. A model, not advice.

    Observation: per millilitre, healthy T cells and macrophages, infected ones of each, free
        virus, and immune effectors.
    Actions: 0 no drug, 1 the reverse transcriptase inhibitor, 2 the protease inhibitor, 3 both.
    Reward: effectors, less virus and drug costs, before the step. The discount is 0.98.
    Episodes: start in the unhealthy equilibrium, or at `options={"state": ...}`; never terminate.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 1e8, (6,), np.float64)
        self.action_space = gym.spaces.Discrete(4)
        self.state = np.array(UNHEALTHY)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = np.array((options or {}).get("state", UNHEALTHY), float).reshape(6)
        return self.state.copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in self.action_space:
            raise InputError(f"The action must be 0, 1, 2 or 3, not {action!r}.")
        e1, e2 = EFFICACIES[action]
        reward = 1000 * self.state[5] - 0.1 * self.state[4] - 20000 * e1**2 - 2000 * e2**2
        self.state = advance(self.state, e1, e2)
        return self.state.copy(), float(reward), False, False, {}
