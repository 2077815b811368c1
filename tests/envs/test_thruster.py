import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from foretree.envs.thruster import Thruster
from foretree.support.errors import InputError


def play(env, policy, seed):
    observation, _ = env.reset(seed=seed)
    rewards, over = [], False
    while not over:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        assert observation in env.observation_space
        assert info["success"] == terminated
        rewards.append(reward)
        over = terminated or truncated
    return rewards


@pytest.mark.filterwarnings("error")
def test_passes_gymnasiums_checker():
    check_env(gym.make("foretree/Thruster-v0").unwrapped)


@pytest.mark.parametrize("speed", ["fast", "slow", 0.7])
def test_going_straight_succeeds_exactly_when_the_line_meets_the_target(speed):
    env, outcomes = gym.make("foretree/Thruster-v0", speed=speed), set()
    for seed in range(25):
        distance, bearing = env.reset(seed=seed)[0]
        hits = bool(distance * abs(math.sin(bearing)) <= 0.1)
        rewards = play(env, lambda _: [0.0], seed)
        assert rewards == ([-0.01] * (len(rewards) - 1) + [1] if hits else [-0.01] * 150)
        outcomes.add(hits)
    assert outcomes == {True, False}


@pytest.mark.parametrize(("speed", "step"), [("fast", 0.05), ("slow", 0.01)])
def test_steering_at_the_target_always_arrives_at_the_set_speed(speed, step):
    env = gym.make("foretree/Thruster-v0", speed=speed)
    for seed in range(20):
        distance = env.reset(seed=seed)[0][0]
        rewards = play(env, lambda observation: 5 * observation[1:], seed)
        assert rewards[-1] == 1
        assert 0 <= len(rewards) - (distance - 0.1) / step < 2


def test_full_left_turns_a_fifth_of_a_radian_and_no_more():
    env = Thruster(speed=1e-9)
    before = env.reset(seed=0)[0][1]
    assert env.step(np.array([7.0]))[0][1] == pytest.approx(before - 0.2, abs=1e-6)


def test_rendering_follows_the_vehicle():
    env = Thruster(render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step([0.0])
    assert before.shape == (384, 384, 3)
    assert (env.render() != before).any()


@pytest.mark.parametrize("speed", [0, -1, math.nan, math.inf, "medium", None])
def test_a_bad_speed_is_refused(speed):
    with pytest.raises(InputError, match="speed"):
        Thruster(speed)


@pytest.mark.parametrize("action", [[math.nan], [0, 0], "left", None])
def test_a_bad_action_is_refused(action):
    with pytest.raises(InputError, match="action"):
        Thruster().step(action)
