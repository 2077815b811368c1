import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

import foretree  # noqa: F401
from foretree.envs.pixel_navigation import PixelNavigation

ID = "foretree/PixelNavigation-v0"


@pytest.mark.parametrize("options", [{}, {"observation": "position"}, {"tile_size": 7}])
def test_passes_gymnasiums_checker(options):
    check_env(gym.make(ID, render_mode="rgb_array", **options).unwrapped)


def test_reference_scores():
    env = PixelNavigation("position")
    best = env.optimal_actions().argmax(axis=2)
    assert env.optimal_score() == pytest.approx(0.96567, abs=5e-6)
    assert env.score(lambda p: best[tuple(p.astype(int).T)]) == pytest.approx(0.96567, abs=5e-6)
    assert env.score(lambda p: np.full((len(p), 4), 0.25)) == pytest.approx(0.2763, abs=5e-5)


def test_the_reward_is_for_the_position_before_the_move():
    env = PixelNavigation("position")
    env.reset(options={"position": (20, 40)})
    assert [env.step(a)[1] for a in (1, 1, 3, 0)] == [0, 2, 2, 0]
    assert env.position.tolist() == [45, 25]


def test_the_percept_is_the_window_around_the_agent():
    env = PixelNavigation()
    corner = env.observe(np.array([0, 0]))
    assert corner.dtype == np.uint8
    assert not corner[15:].any()
    assert not corner[:, :15].any()
    assert (corner[5:15, 15:25] == 163).all()  # the paper's bottom left tile
    assert env.observe(np.array([100, 100]))[15, 14] == 11  # and its top right one


def test_observability_is_reported_not_enforced():
    assert PixelNavigation().observability() == (True, 10_201, 10_201)
    assert PixelNavigation(image=np.zeros((8, 8))).observability() == (False, 1, 10_201)


def test_takes_a_picture_from_a_file(tmp_path):
    Image.new("RGB", (300, 200), (90, 90, 90)).save(tmp_path / "grey.png")
    assert (PixelNavigation(image=tmp_path / "grey.png").observe(np.array([50, 50])) == 90).all()


def test_samples_agree_with_stepping():
    pixels, positions = PixelNavigation().sample(30, 1), PixelNavigation("position").sample(30, 1)
    env = PixelNavigation()
    for i, start in enumerate(positions.observations):
        assert (env.reset(options={"position": start})[0] == pixels.observations[i]).all()
        following, reward, *_ = env.step(pixels.actions[i])
        assert (following == pixels.next_observations[i]).all()
        assert reward == pixels.rewards[i]
    assert not pixels.terminated.any()


@pytest.mark.parametrize("bad", [{"tile_size": 0}, {"observation": "depth"}, {"image": [[300]]}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        PixelNavigation(**bad)
