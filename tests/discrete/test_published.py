import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import foretree as ft
from foretree.envs.pixel_navigation import PixelNavigation
from foretree.experiments import pixels


@pytest.fixture(scope="module")
def data():
    return ft.collect("CartPole-v1", steps=200)


def test_follows_equation_8_with_any_regressor(data):
    policy = ft.fitted_q_iteration(
        data, discount=0.9, iterations=3, regressor=KNeighborsRegressor(3)
    )
    x, following, q = data.observations, data.next_observations, np.zeros((len(data), 2))
    for _ in range(3):
        y = data.rewards + 0.9 * ~data.terminated * q.max(axis=1)
        models = [
            KNeighborsRegressor(3).fit(x[data.actions == a], y[data.actions == a]) for a in (0, 1)
        ]
        q = np.column_stack([model.predict(following) for model in models])
    assert policy.q_values(following) == pytest.approx(q)


def test_a_diverging_regressor_is_kept_in_range():
    x = np.linspace(-1, 1, 20)[:, None]
    data = ft.Transitions(x, [0] * 20, x[:, 0] > 0, 3 * x, [False] * 20)
    policy = ft.fitted_q_iteration(data, discount=0.9, iterations=60, regressor=LinearRegression())
    assert policy.q_values([[-1e6], [1e6]])[:, 0] == pytest.approx([0, 10])


def test_the_seed_reaches_a_nested_regressor_but_leaves_the_users_object_alone(data):
    regressor = make_pipeline(RandomForestRegressor(2))
    a, b = (
        ft.fitted_q_iteration(data, discount=0.9, iterations=3, regressor=regressor) for _ in "ab"
    )
    assert (a.q_values(data.observations) == b.q_values(data.observations)).all()
    assert regressor[0].random_state is None


def test_only_our_own_trees_can_be_saved(data, tmp_path):
    options = {"discount": 0.9, "iterations": 2}
    ft.fitted_q_iteration(data, regressor=ft.ExtraTreesRegressor(3), **options).save(
        tmp_path / "ours"
    )
    with pytest.raises(ft.ForetreeError, match=r"LinearRegression cannot be saved.*pickle"):
        ft.fitted_q_iteration(data, regressor=LinearRegression(), **options).save(
            tmp_path / "theirs"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["ours"]


def test_the_bound_is_the_papers():
    assert pixels.learn(PixelNavigation("position"), 300, 0).settings["bound"] == 0.015625


def test_the_demo_learns_from_raw_pixels():
    result, text = pixels.demo(seed=1)
    assert 0.97 * 0.96567 < result["score"] <= 0.96568
    assert "0.9657" in text


def test_the_reproduction_writes_figures_and_tables(tmp_path):
    result, _ = pixels.reproduce(tmp_path, seeds=2, sizes=(500,), tile_sizes=(50,))
    assert np.mean(result["position"][500]) > np.mean(result["pixels"][500]) + 0.1
    assert max(result["distinct_percepts"][50]) < 10_201
    assert len(list(tmp_path.glob("figure-?.png"))) == 4
    assert f"{np.mean(result['tiles'][50]):.3f} ±" in (tmp_path / "results.md").read_text("utf-8")
