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


class Odd(gym.Env):
    """Scales its action in place, and answers with what it was made with."""

    observation_space = gym.spaces.Box(np.finfo(float).min, np.finfo(float).max, (2,), float)

    def __init__(self, seen=(0.0, 0.0), reward=0.0, mask=None):
        self.seen, self.reward = np.array(seen), reward
        self.info = {} if mask is None else {"action_mask": mask}
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if mask is None else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        action *= 0.1
        return self.seen, self.reward, True, False, self.info


def test_the_action_that_was_sent_is_stored_whatever_the_environment_does_to_it():
    constant = np.array([0.5], np.float32)
    assert ft.collect(Odd(), steps=3, policy=lambda _: constant).actions.tolist() == [[0.5]] * 3


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Odd(reward=np.ones(2)), "step 1. It must be one finite number"),
        (Odd(reward=None), "reward None"),
        (Odd(mask=[1, 1, 1]), r"action_mask has shape \(3,\)"),
        (Odd(seen=(np.nan, np.nan), mask=[1, 1]), "Every observation so far is NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore:The environment's observation_0 is NaN")
def test_faults_of_an_environment_are_named(env, message):
    with pytest.raises(ft.ForetreeError, match=message):
        ft.train(env, steps=5)


def test_a_missing_reading_is_reported_once():
    with pytest.warns(UserWarning, match="observation_1 is NaN at step 1") as caught:
        ft.collect(Odd(seen=(0, np.nan)), steps=5)
    assert len(caught) == 1
