import gymnasium as gym
import jax
import numpy as np
import pytest

import foretree as ft
from foretree.learners.published import maire_learner
from foretree.learners.published.maire_learner import Episode, PublishedLearner, actual_returns
from foretree.support.errors import DivergenceError, InputError


class Toy(gym.Env):
    """Episodes of `length` steps that pay `pay(action)`. It sees a clock and a constant."""

    observation_space = gym.spaces.Dict(
        {"clock": gym.spaces.Box(0, 99, ()), "constant": gym.spaces.Box(0, 9, ())}
    )
    action_space = gym.spaces.Box(np.float32([0, -5]), np.float32([100, -1]))

    def __init__(self, pay=lambda _: 1.0, length=2, terminal=True):
        self.pay, self.length, self.terminal, self.actions = pay, length, terminal, []

    def observe(self):
        return {"clock": np.float32(self.clock), "constant": np.float32(5)}

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        self.actions.append(action)
        self.clock += 1
        over = self.clock == self.length
        return self.observe(), self.pay(action), over and self.terminal, over, {}


START, SECOND = {"clock": 0, "constant": 5}, {"clock": 1, "constant": 5}


def near_70_and_minus_4(action):
    return -1000 * float(((action - [70, -4]) ** 2 / [100**2, 4**2]).sum())


def states(policy, *observations):
    return policy.core.encoder(policy.schema.stack(list(observations))[0])


def actor_action(policy, observation):
    return policy.action_space.decode(policy.core.agent.act(states(policy, observation)))[0]


def test_actual_returns():
    assert actual_returns(np.array([0, 0, 8]), 0.5).tolist() == [2, 4, 8]


def test_the_defaults_are_the_papers():
    policy = ft.anticipative_rl(Toy(), episodes=8)
    chosen = policy.settings
    assert (chosen["optimizer"], chosen["learning_rate"]) == ("sgd", 0.001)
    assert (chosen["candidates"], policy.discount) == (10, 1)
    assert policy.learning_curve.tolist() == [[2 * n, 2] for n in range(1, 9)]


def test_the_critic_learns_actual_returns_even_at_a_time_limit():
    policy = ft.anticipative_rl(Toy(lambda _: 100.0, terminal=False), episodes=8, discount=0.5)
    values = policy.core.agent.value(states(policy, START, SECOND))
    assert values == pytest.approx([150, 100], abs=2)  # bootstrapping would give 200 twice


@pytest.mark.parametrize("terminal", [True, False])
def test_the_model_learns_actual_transitions_and_only_true_endings(terminal):
    policy = ft.anticipative_rl(Toy(lambda _: 100.0, terminal=terminal), episodes=30, warmup=30)
    both = states(policy, START, SECOND)
    following, rewards, endings = policy.core.agent.predict(both, np.zeros((2, 2), np.float32))
    assert following[0] == pytest.approx(both[1], abs=0.1)
    assert rewards == pytest.approx([100, 100], abs=5)
    assert endings == pytest.approx([0, int(terminal)], abs=0.05)


def test_the_actor_stays_at_the_middle_throughout_the_warm_up():
    env = Toy(near_70_and_minus_4)
    policy = ft.anticipative_rl(env, episodes=50, warmup=50, warmup_epsilon=0.3)
    assert not any(part.any() for part in policy.core.agent.actor[-1])
    assert 0.55 < np.mean((np.array(env.actions) == [50, -3]).all(axis=1)) < 0.85


def test_the_users_policy_drives_the_warm_up_and_becomes_the_actor():
    def own(observation):
        return [80, -2] if observation["clock"] else [20, -4]

    env = Toy()
    policy = ft.anticipative_rl(env, episodes=3, warmup=3, warmup_epsilon=0, initial_policy=own)
    assert np.allclose(env.actions, [[20, -4], [80, -2]] * 3)
    for observation in (START, SECOND):
        assert actor_action(policy, observation) == pytest.approx(own(observation), rel=0.02)
    again = Toy()
    ft.anticipative_rl(again, episodes=1, warmup_epsilon=0, initial_policy=policy)
    assert again.actions[0] == pytest.approx(policy.act(START))


@pytest.mark.parametrize(
    "selection",
    [{"selection": "greedy"}, {"epsilon": 1}, {"selection": "gibbs", "temperature": 1e9}],
)
def test_the_actor_learns_the_best_candidate_whichever_is_performed(selection):
    env = Toy(near_70_and_minus_4, length=8)
    policy = ft.anticipative_rl(
        env, episodes=100, warmup_epsilon=1, horizon=1, optimizer="adam", **selection
    )
    assert (np.abs(actor_action(policy, START) - [70, -4]) < [12, 0.5]).all()
    scatter = np.std(np.array(env.actions)[-50:, 0])
    assert scatter < 12 if selection == {"selection": "greedy"} else scatter > 20


def test_an_sgd_update_is_the_rate_times_the_summed_gradient():
    rows = np.zeros((5, 1))
    data = ft.Transitions(
        rows, np.zeros(5) + 0.5, np.ones(5), rows, [0] * 5, action_space=gym.spaces.Box(-1, 1)
    )
    episode = Episode(data, np.full((5, 1), 0.5))
    settings = {"optimizer": "sgd", "learning_rate": 0.01, "passes": 1, "discount": 1}
    learner = PublishedLearner([episode], np.random.default_rng(0), hidden=(), **settings)
    learner.learn(episode)
    # From zero outputs, a bias moves by the rate times the sum of its five targets.
    assert learner.agent.actor[0].biases.item() == pytest.approx(0.01 * 5 * 0.5)
    assert learner.agent.critic[0].biases.item() == pytest.approx(0.01 * (5 + 4 + 3 + 2 + 1))


@pytest.mark.parametrize("seed", [1, 2])
def test_it_learns_to_reach_the_pole_from_pixels(seed):
    policy = ft.anticipative_rl(
        "foretree/Khepera-v0", episodes=80, warmup=50, horizon=1, optimizer="adam", seed=seed
    )
    successes = policy.learning_curve[:, 1] > -1.495
    assert successes[50:].mean() > successes[:50].mean() + 0.2


def test_a_seed_repeats_and_the_policy_survives_a_file(tmp_path):
    first, second, other = (
        ft.anticipative_rl(Toy(near_70_and_minus_4), episodes=8, seed=seed) for seed in (3, 3, 4)
    )
    assert np.array_equal(first.learning_curve, second.learning_curve)
    assert not np.array_equal(first.learning_curve, other.learning_curve)
    first.save(tmp_path / "toy.foretree")
    loaded = ft.load(tmp_path / "toy.foretree")
    assert np.array_equal(loaded.act({"constant": 5, "clock": 0}), second.act(START))
    assert loaded.act({"clock": 0, "constant": 5.001}) in Toy.action_space


def test_nothing_recompiles_for_other_lengths_seeds_or_rates():
    ft.anticipative_rl(Toy(), episodes=4)
    compiled = maire_learner._adapt, maire_learner._rank
    before = [function._cache_size() for function in compiled]
    ft.anticipative_rl(Toy(length=70), episodes=5, seed=1, learning_rate=1e-4, discount=0.9)
    assert [function._cache_size() for function in compiled] == before


def test_an_endless_episode_is_cut_off():
    policy = ft.anticipative_rl(Toy(length=None), episodes=2, time_limit=7)
    assert policy.learning_curve[:, 0].tolist() == [7, 14]


def test_a_reward_far_beyond_the_warm_ups_is_learned_in_the_users_units():
    env = Toy(lambda _: 1e6 if len(env.actions) > 4 else 1.0, length=1)
    policy = ft.anticipative_rl(env, episodes=100, warmup=4, optimizer="adam")
    assert policy.q_values(START) == pytest.approx(1e6, rel=0.1)


def test_blown_up_weights_leave_the_last_good_policy(tmp_path, monkeypatch):
    learn = PublishedLearner.learn

    def reckless_in_episode_7(learner, episode):
        if episode.data.episodes[0] == 6:
            learner.learning_rate = 1e9
        learn(learner, episode)

    monkeypatch.setattr(PublishedLearner, "learn", reckless_in_episode_7)
    with pytest.raises(DivergenceError, match=r"blew up in episode 7.*learning_rate") as caught:
        ft.anticipative_rl(Toy(), episodes=20, warmup=4)
    kept, before = caught.value.policy, ft.anticipative_rl(Toy(), episodes=6, warmup=4)
    assert jax.tree.all(jax.tree.map(np.array_equal, kept.core.agent, before.core.agent))
    assert len(kept.learning_curve) == 7
    kept.save(tmp_path / "kept.foretree")


def test_too_high_a_rate_blows_up_in_the_warm_up():
    with pytest.raises(DivergenceError, match="warm-up") as caught:
        ft.anticipative_rl(Toy(), episodes=4, learning_rate=10)
    assert caught.value.policy.act(START) in Toy.action_space


def test_ctrl_c_keeps_the_policy():
    def pay(_):
        if len(env.actions) == 9:
            raise KeyboardInterrupt
        return 1.0

    env = Toy(pay)
    with pytest.raises(KeyboardInterrupt) as caught:
        ft.anticipative_rl(env, episodes=8)
    assert len(caught.value.policy.learning_curve) == 4


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, 0) for name in ("episodes", "horizon", "candidates", "passes", "warmup")],
        *[(name, 0) for name in ("learning_rate", "temperature", "time_limit")],
        *[(name, 2) for name in ("discount", "epsilon", "warmup_epsilon", "hidden")],
        ("warmup", 5),
        ("horizon", 10**6),
        ("seed", -1),
        ("hidden", (0,)),
        ("learning_rate", "high"),
        ("optimizer", "rmsprop"),
        ("selection", "best"),
        ("initial_policy", "straight"),
        ("initial_policy", lambda _: [1.0]),
        ("initial_policy", lambda _: [1.0, np.nan]),
    ],
)
def test_a_bad_setting_is_named_before_any_step(name, value):
    env = Toy()
    with pytest.raises(InputError, match=name):
        ft.anticipative_rl(env, **{"episodes": 4, name: value})
    assert not env.actions


def test_discrete_actions_are_refused():
    with pytest.raises(InputError, match="use train"):
        ft.anticipative_rl("CartPole-v1", episodes=2)
