import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import foretree  # noqa: F401
from foretree.envs import car_on_hill, hiv_treatment


@pytest.mark.parametrize("name", ["CarOnHill", "HIVTreatment"])
def test_passes_gymnasiums_checker(name):
    check_env(gym.make(f"foretree/{name}-v0").unwrapped)


def best_return(start):
    """Search the sequences of actions, breadth first: the soonest win, or else the latest loss.

    One state stands for each cell of a grid. Every path kept is a real one, so a grid that was too
    coarse could only fall short of the optimum. One 130 times as fine finds the same.
    """
    states = start[None]
    for step in range(100):
        states = car_on_hill.advance(states.repeat(2, 0), np.tile(car_on_hill.FORCES, len(states)))
        rewards = car_on_hill.outcome(states)
        if (rewards > 0).any():
            return 0.95**step
        if not len(states := states[rewards == 0]):
            return -(0.95**step)
        states = states[np.unique((states * [60, 20]).round() @ [1, 1j], return_index=True)[1]]
    raise AssertionError("the search did not end")


def test_car_on_hill_has_the_known_optimum():
    optimum = np.mean([best_return(start) for start in car_on_hill.SCORE_STARTS])
    assert optimum == pytest.approx(0.35276, abs=1e-4)


def test_car_on_hill_score_agrees_with_stepping():
    env, returns = car_on_hill.CarOnHill(), []
    for start in car_on_hill.SCORE_STARTS:
        state, _ = env.reset(options={"state": start})
        returns.append(0)
        for step in range(300):
            state, reward, ended, *_ = env.step(int(state[1] > 0))
            returns[-1] += 0.95**step * reward
            if ended:
                break
    assert env.score(lambda states: (states[:, 1] > 0) * 1) == pytest.approx(np.mean(returns))


@pytest.mark.parametrize(("action", "total"), [(0, 3_432_807), (3, 7_001_898)])
def test_hiv_constant_treatments_have_the_known_returns(action, total):
    env = gym.make("foretree/HIVTreatment-v0")
    env.reset()
    steps = [env.step(action) for _ in range(200)]
    assert sum(step[1] for step in steps) == pytest.approx(total, rel=1e-5)
    assert steps[-1][2:4] == (False, True)


def test_hiv_healthy_state_is_an_equilibrium():
    state = np.array(hiv_treatment.HEALTHY)
    assert hiv_treatment.advance(state, 0.0, 0.0) == pytest.approx(state, rel=0.02)
