"""What `fit` and `train` add to the published algorithm, for discrete actions."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foretree as ft
from foretree.envs.pixel_navigation import PixelNavigation
from foretree.learners.discrete.convergence import fixed_point

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def mean_return(task, act, episodes=3):
    env, total = gym.make(task), 0.0
    for episode in range(episodes):
        observation, over = env.reset(seed=episode)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + reward, terminated or truncated
    return total / episodes


def noise_log(seed, n=2000):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n + 1, 3))
    actions = np.where(rng.random(n) < 0.7, x[:-1, 0] > 0, rng.integers(3, size=n))
    return ft.Transitions(x[:-1], actions, rng.normal(size=n), x[1:], np.arange(n) % 10 == 9)


@pytest.mark.parametrize("seed", [0, 1])
def test_looks_ahead_on_a_smooth_system_and_balances_from_random_play(seed, tmp_path):
    data = ft.collect("CartPole-v1", steps=2000, seed=seed)
    policy = ft.fit(data, discount=0.99, seed=seed)
    assert policy.settings["horizon"] > 1
    policy.save(tmp_path / "p")
    loaded = ft.load(tmp_path / "p")
    assert (
        loaded.q_values(data.observations[:50]) == policy.q_values(data.observations[:50])
    ).all()
    assert mean_return("CartPole-v1", loaded.act) > 400


def test_the_public_cartpole_log(public_data):
    policy = ft.fit(ft.read_log(public_data / "reagent/cartpole.csv"), discount=0.98)
    assert mean_return("CartPole-v1", lambda x: int(policy.act(x) == "right")) > 450


def test_pixels_switch_the_model_off_and_beat_the_published_algorithm():
    env = PixelNavigation()
    data = env.sample(2000, seed=7)
    policy = ft.fit(data, discount=0.5)
    assert (policy.settings["model"], policy.settings["horizon"]) == (False, 0)
    assert env.score(policy) > env.score(ft.fitted_q_iteration(data, discount=0.5, iterations=10))
    with pytest.raises(ValueError, match="cannot be used here"):
        ft.fit(data, discount=0.5, horizon=3)


@pytest.mark.parametrize("seed", range(3))
def test_on_pure_noise_it_follows_practice_and_expects_nothing(seed):
    policy = ft.fit(noise_log(seed), discount=0.9, seed=seed)
    tests = np.random.default_rng(9).normal(size=(500, 3))
    assert not policy.settings["model"]
    assert np.mean(policy.act(tests) == (tests[:, 0] > 0)) > 0.95
    assert abs(policy.q_values(tests).max(axis=1).mean()) < 0.4  # the published one expects over 3
    assert any("logged practice" in note for note in policy.notes)


def test_one_lucky_row_does_not_win():
    rng = np.random.default_rng(0)
    states, actions = rng.integers(5, size=(2000, 1)), rng.integers(2, size=2000)
    rewards = 0.5 * actions + rng.normal(size=2000)
    states[0], actions[0], rewards[0] = 3, 2, 2.5
    policy = ft.fit(ft.Transitions(states, actions, rewards, states, [True] * 2000), discount=0.9)
    assert policy.act(np.c_[:5]).tolist() == [1] * 5


def test_an_action_is_not_chosen_in_a_state_where_it_was_never_tried():
    states, actions, rewards = np.c_[[0, 0, 1] * 30], ["a", "b", "a"] * 30, [0, 5, -1] * 30
    policy = ft.fit(ft.Transitions(states, actions, rewards, states, [True] * 90), discount=0.9)
    assert policy.act([[0], [1]]).tolist() == ["b", "a"]
    assert policy.act([1], allowed=["b"]) == "b"


def test_finds_a_small_effect_under_a_confounded_large_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 4))
    actions = np.where(rng.random(4000) < 0.6, x[:, 1] > 0, rng.integers(2, size=4000))
    rewards = 3 * x[:, 1] + actions * np.sign(x[:, 0]) * 0.5 + rng.normal(size=4000)
    policy = ft.fit(ft.Transitions(x, actions, rewards, x, [True] * 4000), discount=0.9)
    assert np.mean(policy.act(x) == (x[:, 0] > 0)) > 0.85


def test_converges_quickly_at_a_discount_near_one():
    states = np.c_[[0, 1, 2] * 5]
    data = ft.Transitions(states, [0] * 15, states[:, 0] == 0, (states + 1) % 3, [False] * 15)
    policy = ft.fit(data, discount=0.9999)
    assert policy.q_values([0]) == pytest.approx([1 / (1 - 0.9999**3)], rel=1e-4)
    assert policy.settings["converged"]
    assert policy.settings["iterations"] < 200


def test_says_so_if_it_runs_out_of_iterations():
    policy = ft.fit(corridor(1), discount=0.99, max_iterations=3)
    assert not policy.settings["converged"]
    assert "Not converged" in policy.notes[-1]


def corridor(repeats, length=30):
    states, actions = np.arange(length).repeat(2 * repeats), np.tile([0, 1], length * repeats)
    following = np.maximum(states + 2 * actions - 1, 0)
    return ft.Transitions(states, actions, following == length, following, following == length)


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("discount", [0.6, 0.999, 1])
def test_heads_for_the_goal_even_when_dawdling_costs_nothing(repeats, discount):
    assert ft.fit(corridor(repeats), discount=discount).act(np.arange(30)).all()


def test_a_state_that_never_ends_does_not_spoil_the_others():
    data = ft.Transitions([0, 0, 1], [0, 1, 0], [-1, -5, -1], [0, 0, 1], [False, True, False])
    assert ft.fit(data, discount=1).q_values(0) == pytest.approx([-6, -5], abs=1e-3)


def test_a_rare_action_that_is_plainly_better_wins():
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(100, 2)), (np.arange(100) % 14 == 0) * 1
    data = ft.Transitions(x, actions, 10 * actions + 0.1 * rng.normal(size=100), x, [True] * 100)
    assert ft.fit(data, discount=0.9).act(x).mean() > 0.9


def test_the_model_survives_shuffled_rows_a_clock_and_a_state_outside_the_log():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(40, 20))
    x = rng.normal(size=(40, 1)) + np.c_[np.zeros(40), (0.2 * actions - 0.1).cumsum(axis=1)]
    clock, site = np.tile(np.arange(21.0), (40, 1)), rng.random((40, 1)).repeat(21, axis=1)
    states, order = np.stack([x, clock, site], axis=2), rng.permutation(800)
    here, there = states[:, :-1].reshape(-1, 3)[order], states[:, 1:].reshape(-1, 3)[order]
    data = ft.Transitions(
        here, actions.ravel()[order], 3 - abs(there[:, 0]), there, there[:, 1] == 20
    )
    policy = ft.fit(data, discount=0.9, horizon=4)
    assert ft.fit(data, discount=0.9).settings["model"]
    assert policy.q_values([1, 3, 1.2]) == pytest.approx(policy.q_values([1, 3, 0.9]), rel=0.05)
    assert policy.act([[1, 3, 1.2], [-1, 3, 1.2]]).tolist() == [0, 1]


@given(st.integers(0, 10_000), st.sampled_from([0.5, 0.95, 0.995]))
def test_the_accelerated_iteration_finds_the_optimal_values(seed, discount):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.full(12, 0.1), (12, 3)), rng.normal(size=(12, 3))
    options = {"discount": discount, "bounds": (-np.inf, np.inf), "tolerance": 1e-6, "limit": 5000}
    found = fixed_point(lambda v: (rewards + discount * moves @ v).max(1), np.zeros(12), **options)
    best = np.arange(12), (rewards + discount * moves @ found.values).argmax(axis=1)
    exact = np.linalg.solve(np.eye(12) - discount * moves[best], rewards[best])
    assert found.converged
    assert found.values == pytest.approx(exact, abs=1e-3)


def test_choices_can_be_set_by_hand():
    fixed = {"node_size": 17, "pooling": 2.0, "shrinkage": 3.0, "trees": 5}
    settings = ft.fit(noise_log(0, 300), discount=0.9, **fixed).settings
    assert {name: settings[name] for name in fixed} == fixed


@pytest.mark.parametrize("bad", [{"horizon": -1}, {"pooling": "a"}, {"trees": 0}, {"tres": 3}])
def test_bad_choices_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ft.fit(noise_log(0, 60), discount=0.9, **bad)


class Lock(gym.Env):
    """Only one action in three leads on, and any other back to the start: 3**-12 by luck."""

    action_space = gym.spaces.Discrete(3, start=5)

    def __init__(self, space, show):
        self.observation_space, self.show = space, show

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.show(0), {}

    def step(self, action):
        self.place = self.place + 1 if action == 5 + self.place**2 % 7 % 3 else 0
        return self.show(self.place), float(self.place == 12), self.place == 12, False, {}


spaces = gym.spaces


@pytest.mark.parametrize(
    ("space", "show"),
    [
        (spaces.Discrete(13), int),
        (spaces.Tuple([spaces.Discrete(4), spaces.Discrete(4)]), lambda i: divmod(i, 4)),
        (spaces.Dict(z=spaces.Discrete(4), a=spaces.Box(0, 3, (2,))),
         lambda i: {"z": i // 4, "a": np.full(2, i % 4, np.float32)}),
        (spaces.Box(0, 255, (4, 4), np.uint8),
         lambda i: np.eye(16, dtype=np.uint8)[i].reshape(4, 4)),
    ],
)  # fmt: skip
def test_train_finds_a_sparse_reward_with_any_kind_of_observation(space, show):
    policy = ft.train(Lock(space, show), steps=2000, discount=0.9)
    assert [policy.act(show(i)) for i in range(12)] == [5 + i**2 % 7 % 3 for i in range(12)]
    assert policy.learning_curve[-1, 0] <= 2000


def test_train_balances_a_pole_and_spends_exactly_its_steps():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    policy = ft.train(env, steps=1100)
    assert sum(env.length_queue) + env.episode_lengths in (1100, 1100 + env.length_queue[-1])
    assert policy.learning_curve[:, 1].tolist() == list(env.return_queue)
    assert mean_return("CartPole-v1", policy.act) > 300


def test_ctrl_c_keeps_the_last_policy():
    def interrupt(steps, policy):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        ft.train("FrozenLake-v1", steps=1000, callback=interrupt)
    assert caught.value.policy.act(0) in range(4)


def test_a_goal_reached_only_a_few_times_is_not_smoothed_away():
    data = ft.collect("FrozenLake8x8-v1", steps=50_000, seed=2)
    assert 0 < data.rewards.sum() < 10
    assert mean_return("FrozenLake8x8-v1", ft.fit(data, discount=0.99, seed=2).act, 50) > 0.15
