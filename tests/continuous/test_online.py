import gymnasium as gym
import numpy as np
import pytest

import foretree as ft
from foretree.learners.continuous import ensemble, updates
from foretree.support.errors import DivergenceError, InputError


class Toy(gym.Env):
    """Episodes of two steps in one state. A step pays `pay(action, steps so far)`."""

    observation_space = gym.spaces.Dict(z=gym.spaces.Box(0, 9, ()), a=gym.spaces.Box(0, 9, ()))
    action_space = gym.spaces.Box(np.float32([0, -5]), np.float32([100, -1]))

    def __init__(self, pay=lambda action, steps: 1.0, terminal=False):
        self.pay, self.terminal, self.steps = pay, terminal, 0

    def reset(self, *, seed=None, options=None):
        return {"z": np.float32(5), "a": np.float32(2)}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        reward = self.pay(action, self.steps)
        return self.reset()[0], reward, self.terminal, self.steps % 2 == 0, {}


class Lamp(gym.Env):
    """One step: point at the lit column of a noisy picture."""

    observation_space = gym.spaces.Box(0, 255, (8, 9, 3), np.uint8)
    action_space = gym.spaces.Box(0, 8, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.column = self.np_random.integers(9)
        self.picture = self.np_random.integers(0, 30, (8, 9, 3), np.uint8)
        self.picture[:, self.column] += 200
        return self.picture, {}

    def step(self, action):
        return self.picture, -((action[0] - self.column) ** 2), True, False, {}


STATE = {"z": 5, "a": 2}


def mean_return(env, policy, episodes=10, first_seed=1000):
    total = 0.0
    for seed in range(first_seed, first_seed + episodes):
        observation, over, controller = env.reset(seed=seed)[0], False, policy.controller()
        while not over:
            observation, reward, *ends, _ = env.step(controller.act(observation))
            total, over = total + reward, any(ends)
    return total / episodes


def test_a_time_limit_is_not_an_ending():
    env = Toy()
    policy = ft.train(env, steps=71, discount=0.5)
    assert policy.q_values(STATE) == pytest.approx(2, abs=0.01)
    assert env.steps == 71
    assert policy.learning_curve.tolist() == [[steps, 2] for steps in range(2, 71, 2)]


def test_the_best_action_in_asymmetric_bounds_and_the_same_for_one_seed():
    def trained(seed):
        env = Toy(lambda action, _: -(((action - [70, -4]) / [50, 2]) ** 2).sum(), terminal=True)
        return ft.train(env, steps=150, seed=seed)

    action = trained(0).act(STATE)
    assert (np.abs(action - [70, -4]) < [2, 0.1]).all()
    assert trained(0).act({"a": 2, "z": 5}).tolist() == action.tolist()
    assert trained(2**32).act(STATE).tolist() != action.tolist()


def test_discount_1_is_refused_if_no_episode_terminates():
    with pytest.raises(InputError, match="discount is 1"):
        ft.train(Toy(), steps=10, discount=1)


def test_ctrl_c_keeps_the_policy_so_far():
    def pay(action, steps):
        if steps == 61:
            raise KeyboardInterrupt
        return 1.0

    with pytest.raises(KeyboardInterrupt) as caught:
        ft.train(Toy(pay, terminal=True), steps=500)
    assert caught.value.policy.q_values(STATE) == pytest.approx(1)
    assert len(caught.value.policy.learning_curve) == 60


def test_divergence_keeps_the_last_good_policy():
    env = Toy(lambda _, steps: 1.0 if steps <= 50 else 1e60, terminal=True)
    with pytest.raises(DivergenceError, match="largest reward") as caught:
        ft.train(env, steps=500)
    assert caught.value.policy.q_values(STATE) == pytest.approx(1)


def test_images():
    assert mean_return(Lamp(), ft.train(Lamp(), steps=300), episodes=50) > -0.5


@pytest.mark.parametrize("seed", [0])
def test_pendulum_is_learned_and_kept_without_recompiling(seed):
    env, returns, compiled = gym.make("Pendulum-v1"), [], set()

    def watch(steps, policy):
        if steps >= 900:
            compiled.add(
                (ensemble.improve_model._cache_size(), updates.improve_control._cache_size())
            )
            returns.append(mean_return(env, policy))
        return steps == 1250

    policy = ft.train("Pendulum-v1", steps=5000, seed=seed, callback=watch)
    assert len(returns) == 5
    assert min(returns) > -300  # doing nothing scores about -1,200
    assert len(compiled) == 1
    assert policy.settings["horizon"] == 8


def test_a_goal_is_found_with_no_reward_on_the_way():
    env, task = gym.make("MountainCarContinuous-v0"), "MountainCarContinuous-v0"

    def solved(steps, policy):
        return steps % 500 == 0 and mean_return(env, policy, episodes=2) > 80

    policy = ft.train(task, steps=4000, callback=solved)
    assert mean_return(env, policy, first_seed=2000) > 80  # not the episodes that stopped it


class Switches(gym.Env):
    """One step: set each switch to the sign of its reading."""

    observation_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.readings = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.readings, {}

    def step(self, action):
        assert self.action_space.contains(action)
        wanted = (self.readings > 0) + getattr(self.action_space, "start", 0)
        return self.readings, float((action == wanted).mean()), True, False, {}


@pytest.mark.parametrize(
    "space", [gym.spaces.MultiBinary(2), gym.spaces.MultiDiscrete([2, 3], start=[-1, 4])]
)
def test_several_discrete_actions_at_once(space, tmp_path):
    settings = {"checkpoint": tmp_path / "run", "trees": 10}
    ft.train(Switches(space), steps=100, **settings)
    ft.train(Switches(space), steps=500, **settings).save(tmp_path / "p")
    policy = ft.load(tmp_path / "p")
    assert mean_return(Switches(space), policy, episodes=50) > 0.85
    assert all(map(space.contains, policy.act(np.zeros((3, 2)))))
    assert len(ft.collect(Switches(space), steps=5, policy=policy)) == 5
    assert ft.train(Switches(space), steps=20, min_hold=2, trees=2).limits.min_hold == 2


def test_trees_and_networks_compete_and_both_resume(tmp_path):
    settings = {"checkpoint": tmp_path, "steps": 300}
    policy = ft.train("CartPole-v1", **settings)
    assert "did at least as well as" in policy.notes[-1]
    again = ft.train("CartPole-v1", **settings)
    states = np.random.default_rng(0).uniform(-0.1, 0.1, (20, 4))
    assert again.notes == policy.notes
    assert (again.q_values(states) == policy.q_values(states)).all()
    policy = ft.train("CartPole-v1", **settings | {"steps": 500})
    assert mean_return(gym.make("CartPole-v1"), policy, episodes=3) > 150  # at random, 22


def test_networks_stay_out_where_no_step_has_a_future():
    policy = ft.train(Switches(gym.spaces.MultiBinary(2)), steps=300)
    assert not any("networks" in note.lower() for note in policy.notes)


def test_a_hidden_speed_is_remembered(tmp_path):
    angle = gym.spaces.Box(-1, 1, (2,))
    env = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x[:2], angle)
    ft.train(env, steps=1000).save(tmp_path / "p")
    assert mean_return(env, ft.load(tmp_path / "p"), episodes=5) > -400  # without memory, -1,200
