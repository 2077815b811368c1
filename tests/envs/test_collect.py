import gymnasium as gym
import numpy as np
import pytest

import foretree as ft


class Counter(gym.Env):
    """Counts up in one array that it reuses, as some simulators do."""

    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, float(action), self.count[0] == 3, False, {}


def test_records_episodes_and_marks_the_unfinished_one():
    data = ft.collect(Counter(), steps=5)
    assert data.observations[:, 0].tolist() == [0, 1, 2, 0, 1]
    assert data.next_observations[:, 0].tolist() == [1, 2, 3, 1, 2]
    assert data.terminated.tolist() == [False, False, True, False, False]
    assert data.truncated.tolist() == [False, False, False, False, True]
    assert data.episodes.tolist() == [0, 0, 0, 1, 1]
    assert (data.actions == data.rewards).all()
    assert (data.propensities == 1 / 3).all()


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_a_seed_fixes_everything(env):
    a, b, c = (ft.collect(env, steps=60, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(a.observations, b.observations)
    assert np.array_equal(a.actions, b.actions)
    assert not np.array_equal(a.actions, c.actions)


def test_follows_a_function_or_a_policy():
    assert ft.collect(Counter(), steps=3, policy=lambda x: int(x[0]) - 1).actions.tolist() == [
        -1,
        0,
        1,
    ]
    policy = ft.fitted_q_iteration(ft.collect(Counter(), steps=90), discount=1, iterations=3)
    assert ft.collect(Counter(), steps=3, policy=policy).actions.tolist() == [1, 1, 1]


def test_images_stay_uint8():
    data = ft.collect("foretree/PixelNavigation-v0", steps=25)
    assert (data.observations.dtype, data.observations.shape) == (np.uint8, (25, 30, 30))
    assert data.features()[0].dtype == np.uint8


def test_an_unknown_id_is_named():
    with pytest.raises(ft.ForetreeError, match="CartPoel"):
        ft.collect("CartPoel-v1", steps=1)
