import gymnasium as gym
import numpy as np
import pytest

import foretree as ft
from foretree.learners.continuous import learner
from foretree.support.errors import DivergenceError, InputError

UNIT = gym.spaces.Box(-1, 1, (1,))


def one_step(x, actions, rewards, space=UNIT):
    return ft.Transitions(
        x, actions, rewards, x * np.nan, np.ones(len(x), bool), action_space=space
    )


def chain(padding=np.nan):
    """0 > 1 > 2 > end with rewards 0, 0, 8; and 3 > 3 for ever, cut off, with reward 1."""
    x = np.tile([0.0, 1, 2, 3], 100)[:, None]
    following = np.tile([1, 2, padding, 3], 100)[:, None]
    actions = np.random.default_rng(0).uniform(-1, 1, 400)
    rewards = np.tile([0, 0, 8, 1], 100)
    return ft.Transitions(x, actions, rewards, following, x == 2, truncated=x == 3)


def test_values_count_time_limits_but_not_endings_or_padding():
    x = np.arange(4.0)[:, None]
    values = ft.fit(chain(), discount=0.5).q_values(x)
    np.testing.assert_allclose(values, [2, 4, 8, 2], atol=0.3)
    assert ft.fit(chain(padding=-1e6), discount=0.5).q_values(x).tolist() == values.tolist()


def test_whole_number_actions_in_asymmetric_bounds(tmp_path):
    rng = np.random.default_rng(0)
    x = {"z": rng.normal(size=600), "constant": np.full(600, 5.0)}
    actions = np.column_stack([rng.integers(0, 101, 600), rng.integers(-5, 0, 600)])
    rewards = -(((actions - [70, -4]) / [50, 2]) ** 2).sum(axis=1)
    space = gym.spaces.Box(np.float32([0, -5]), np.float32([100, -1]))
    data = ft.Transitions(x, actions, rewards, x, np.ones(600, bool), action_space=space)
    ft.fit(data, discount=1).save(tmp_path / "p")
    policy = ft.load(tmp_path / "p")
    action = policy.act({"z": 0.3, "constant": 5.001})
    assert (np.abs(action - [70, -4]) < [2, 0.1]).all()
    assert policy.act({"constant": 5.001, "z": 0.3}).tolist() == action.tolist()
    assert space.contains(policy.act({"z": 1e6, "constant": -1e6}))
    assert policy.q_values({"z": 0, "constant": 5}, [20, -2]) == pytest.approx(-2, abs=0.1)


def test_noisy_rewards_of_any_size_in_a_short_log():
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(-1, 1, (2, 500, 1))
    rewards = 1e-9 * (rng.normal(0, 0.3, (500, 1)) - (actions - 0.5 * x) ** 2)
    policy = ft.fit(one_step(1e9 + x, actions, rewards), discount=0.9)
    assert np.abs(policy.act(1e9 + x) - 0.5 * x).mean() < 0.15


def test_actions_keep_to_what_the_log_tried():
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(300, 1)), rng.uniform(-0.4, 0.2, (300, 1))
    policy = ft.fit(one_step(x, actions, actions), discount=0.9)
    assert 0.15 < policy.act(x).min() <= policy.act(x).max() <= 0.2
    assert any("range that the log tried" in note for note in policy.notes)


@pytest.mark.filterwarnings("ignore:.*gives away the reward")
def test_unpredictable_states_shorten_the_horizon_and_values_stay_in_range():
    rng = np.random.default_rng(0)
    x, actions = rng.uniform(0, 1, (501, 1)), rng.uniform(-1, 1, 500)
    policy = ft.fit(ft.Transitions(x[:-1], actions, x[:-1], x[1:], None), discount=0.9)
    assert (policy.settings["horizon"], policy.settings["actual_share"]) == (1, 0.5)
    expected = np.array([0.2, 0.8]) + 0.9 * x.mean() / (1 - 0.9)
    np.testing.assert_allclose(policy.q_values([[0.2], [0.8]]), expected, atol=0.3)
    far = policy.q_values([[-1e4], [1e4]])
    assert 0 <= far.min() <= far.max() <= 10


def test_ctrl_c_keeps_the_policy_so_far(monkeypatch):
    improve, calls = learner.improve_control, iter(range(2))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return improve(*arguments)

    monkeypatch.setattr(learner, "improve_control", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        ft.fit(chain(), discount=0.5)
    assert -1 <= caught.value.policy.act([0.0]) <= 1


@pytest.mark.filterwarnings("ignore:.*gives away the reward")
def test_rewards_that_overflow_are_named():
    x = np.linspace(-1, 1, 20)[:, None]
    with pytest.raises(DivergenceError, match=r"reward has size 1e\+60"):
        ft.fit(one_step(x, np.cos(9 * x), 1e60 * x**3), discount=0.9)


@pytest.mark.parametrize(
    "choice", [{"horizon": 0}, {"horizon": 5000}, {"candidates": 0}, {"width": 1.5}]
)
def test_bad_settings_are_named(choice):
    with pytest.raises(InputError, match=next(iter(choice))):
        ft.fit(chain(), discount=0.5, **choice)


def test_a_heater_is_held_at_its_set_point(public_data):
    runs = [
        np.loadtxt(f, delimiter=",", skiprows=1) for f in sorted(public_data.glob("tclab/*.csv"))
    ]
    now, then = np.vstack([run[:-1] for run in runs]), np.vstack([run[1:] for run in runs])
    rewards = -np.abs(now[:, 1] - 45)
    data = ft.Transitions(
        now[:, 1:3], now[:, 3], rewards, then[:, 1:3], None, action_space="continuous"
    )
    power = ft.fit(data, discount=0.98).act(now[:, 1:3])
    assert power[now[:, 1] <= 35].min() >= 80
    assert power[now[:, 1] >= 55].max() <= 20


def test_a_log_of_an_agent_that_was_still_learning_is_not_copied(public_data):
    """The mean of its controllers swings up far worse than the log's -424."""
    policy = ft.fit(ft.read_log(public_data / "reagent/pendulum.csv"), discount=0.99, seed=21)
    assert ft.evaluate(policy, "Pendulum-v1", discount=1, episodes=10).value > -300
