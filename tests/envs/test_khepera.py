import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from foretree.envs.khepera import Khepera, simulator
from foretree.envs.khepera.behaviours import SPIN, avoid, shows_pole
from foretree.envs.khepera.simulator import SimulatedRobot
from foretree.support.errors import InputError


def robot_at(x, y=0.0, degrees=0.0, seed=0):
    return SimulatedRobot(np.random.default_rng(seed), x, y, math.radians(degrees))


def steer_at_the_pole(picture):
    left = (31.5 - np.flatnonzero(picture < 150).mean()) / 16
    return [-left, left]


def success_rate(policy, episodes):
    env, successes = gym.make("foretree/Khepera-v0"), 0
    env.reset(seed=0)
    for _ in range(episodes):
        (picture, _), total, over = env.reset(), 0.0, False
        while not over:
            picture, reward, terminated, truncated, info = env.step(policy(picture))
            total, over = total + reward, terminated or truncated
        assert info["success"] == terminated != truncated
        assert total == pytest.approx(1.01 - 0.01 * info["steps"] if terminated else -1.5)
        successes += terminated
    return successes / episodes


@pytest.mark.filterwarnings("error")
def test_passes_gymnasiums_checker():
    check_env(gym.make("foretree/Khepera-v0").unwrapped)


def test_the_wheels_drive_a_circle_of_the_right_size(monkeypatch):
    monkeypatch.setattr(simulator, "WHEEL_NOISE", 0)
    robot = robot_at(200, 0)
    for _ in range(20):
        robot.drive(4, 12)
    # Wheels 53 mm apart at speeds 1 to 3 circle a point 53 mm to the left, at 8 x 8.2 mm/s.
    angle = 2 * 8 * 8.2 / 53
    assert robot.heading == pytest.approx(angle)
    expected = 200 + 53 * math.sin(angle), 53 - 53 * math.cos(angle)
    assert (robot.x, robot.y) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(("degrees", "rest"), [(0, -29 - 15), (180, 29 - 400)])
def test_the_pole_and_the_walls_are_solid(monkeypatch, degrees, rest):
    monkeypatch.setattr(simulator, "WHEEL_NOISE", 0)
    robot = robot_at(-200, 0, degrees)
    for _ in range(60):
        robot.drive(8, 8)
    assert robot.x == pytest.approx(rest)


def test_infrared_sensors_fade_over_50_mm():
    assert not any(robot_at(200, 200).proximity())
    wall_on_the_left = robot_at(0, 400 - 29 - 10).proximity()
    diagonal = 39 * math.sqrt(2) - 29
    expected = [1023 * 0.8, 1023 * (1 - diagonal / 50), 0, 0, 0, 0, 0, 0]
    assert wall_on_the_left == pytest.approx(expected)
    pole_behind = robot_at(29 + 15 + 25).proximity()
    assert pole_behind == pytest.approx([0] * 6 + [1023 / 2] * 2)


@pytest.mark.parametrize(
    ("distance", "degrees"), [(80, 0), (300, -10), (150, 17), (150, -20), (150, 40), (150, 180)]
)
def test_the_camera_agrees_with_one_ray_for_each_pixel(distance, degrees):
    rays = np.radians(degrees + 18 - 36 * (np.arange(64) + 0.5) / 64)
    on_pole = (np.abs(distance * np.sin(rays)) < 15) & (np.cos(rays) > 0)
    picture = robot_at(-distance, 0, degrees).picture()
    assert np.abs(picture - np.where(on_pole, 70, 245)).max() <= 10
    assert shows_pole(picture) == (picture.var() >= 800) == on_pole.any()


def test_avoidance_turns_away_from_what_is_close():
    assert avoid([300] * 8) is None
    assert avoid([0, 400, 0, 0, 0, 0, 0, 0]) == pytest.approx((0.35 * 24, 0.35 * 5))
    assert avoid([0, 0, 0, 0, 400, 0, 0, 0]) == pytest.approx((0.35 * 5, 0.35 * 24))


def test_the_target_picture_matches_close_to_the_pole_and_facing_it():
    target = Khepera().target

    def matches(distance, degrees):
        return target.matches(robot_at(-distance, 0, degrees, seed=distance).picture())

    assert all(matches(d, a) for d in (75, 80, 88) for a in (-8, -3, 0, 5, 8))
    assert not any(matches(d, a) for d in (95, 120, 300) for a in range(-20, 21))
    assert not any(matches(d, a) for d in (75, 80, 88) for a in (-20, -12, 12, 20, 180))
    assert not target.matches(np.full(64, 70, np.uint8))


def test_the_agent_is_asked_only_when_its_action_will_be_obeyed():
    env, rng, driven = Khepera(), np.random.default_rng(0), []
    drive = env.robot.drive
    env.robot.drive = lambda *wheels: (driven.append(wheels), drive(*wheels))
    reflexes = set()
    for seed in range(20):
        (picture, info), over = env.reset(seed=seed), False
        while not over:
            assert picture.var() >= 800
            assert max(env.robot.proximity()) <= 300
            action, before = rng.uniform(-1, 1, 2), info["steps"]
            driven.clear()
            picture, _, terminated, truncated, info = env.step(action)
            assert driven[0] == pytest.approx(8 + 4 * action)
            assert len(driven) == info["steps"] - before
            reflexes.update("spin" if wheels == SPIN else "avoid" for wheels in driven[1:])
            over = terminated or truncated
    assert reflexes == {"spin", "avoid"}
    driven.clear()
    with pytest.warns(UserWarning, match="over"):
        assert env.step([0, 0])[1:4] == (0, terminated, truncated)
    assert not driven
    with pytest.raises(gym.error.ResetNeeded):
        Khepera().step([0, 0])


def test_avoiding_comes_before_spinning():
    env, driven = Khepera(), []
    env.reset(seed=0)
    env.robot.x, env.robot.y, env.robot.heading = 350, 0, 0  # facing a wall, the pole behind
    drive = env.robot.drive
    env.robot.drive = lambda *wheels: (driven.append(wheels), drive(*wheels))
    env.step([0, 0])
    assert driven[1] != SPIN
    assert SPIN in driven


def test_the_wander_takes_20_seconds_and_leads_all_over_the_field():
    env, driven, starts = Khepera(), [], []
    env.reset(seed=0)
    drive = env.robot.drive
    env.robot.drive = lambda *wheels: (driven.append(wheels), drive(*wheels))
    for _ in range(100):
        driven.clear()
        env.reset()
        assert len(driven) >= 200
        starts.append((env.robot.x, env.robot.y))
    assert np.hypot(*np.transpose(starts)).min() > 195  # the spin drifts a little
    quadrants = np.bincount((np.array(starts) > 0) @ [1, 2], minlength=4)
    assert quadrants.min() >= 12


def test_a_seed_erases_the_past():
    used, fresh = Khepera(), Khepera()
    used.reset(seed=1)
    used.step([1, -1])
    assert np.array_equal(used.reset(seed=2)[0], fresh.reset(seed=2)[0])
    assert np.array_equal(used.reset()[0], fresh.reset()[0])


def test_seeing_is_needed_and_enough():
    assert success_rate(steer_at_the_pole, 100) >= 0.98
    assert 0.2 < success_rate(lambda _: [0, 0], 100) < 0.55


def test_rendering_shows_the_field_and_both_pictures():
    env = Khepera("rgb_array")
    picture, _ = env.reset(seed=0)
    frame = env.render()
    assert frame.shape == (416, 384, 3)
    assert np.array_equal(frame[384, ::6, 0], picture)
    assert np.array_equal(frame[-1, ::6, 0], env.target.picture)
    assert not frame[192, 192].any()  # the pole


@pytest.mark.parametrize("target", [[1, 2], ["a"] * 64, [300] * 64, [math.nan] * 64, [245] * 64])
def test_a_bad_target_is_refused(target):
    with pytest.raises(InputError, match="target"):
        Khepera(target=target)
