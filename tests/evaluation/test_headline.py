"""The headline: right where the log can tell, and absent where it cannot."""

import json
import re

import gymnasium as gym
import numpy as np
import pytest
from evaluation.worlds import (
    DISCOUNT,
    coin,
    holds,
    ladder,
    ladder_value,
    noise,
    play,
    standardised_error,
)

import foretree as ft


def judged(policy, data, **more):
    return ft.evaluate(policy, data, discount=DISCOUNT, **more)


def test_intervals_are_as_wide_as_the_errors():
    """With 64 logs, intervals that held only 85% of the time would pass one time in ten."""
    value, gain = ladder_value(1), ladder_value(1) - ladder_value(0.5)
    logs = [ladder(400, seed, known=seed % 2, dropout=0.1 * (seed & 2)) for seed in range(64)]
    estimates = [judged(1, data, horizon=10) for data in logs]
    assert 0.6 < standardised_error(estimates, value) < 1.2
    assert 0.6 < standardised_error(estimates, gain, "gain") < 1.2
    assert {each.verdict for each in estimates} == {"Better than logged practice"}


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_the_logging_policy_gains_nothing(dropout):
    logs = [ladder(300, seed, dropout=dropout) for seed in range(6)]
    estimates = [judged(lambda _: [0.5, 0.5], data, horizon=10) for data in logs]
    assert all(abs(each.gain) < 0.1 * ladder_value(0.5) for each in estimates)
    assert all(each.gain_low <= 0 <= each.gain_high for each in estimates)
    assert np.mean([each.logged for each in estimates]) == pytest.approx(ladder_value(0.5), rel=0.1)


def test_the_baseline_is_the_mean_logged_return():
    data = ladder(100, 0)
    returns = data.rewards.reshape(100, 10) * DISCOUNT ** np.arange(10)
    assert judged(1, data).logged == pytest.approx(returns.sum(axis=1).mean())
    assert judged(1, data, horizon=3).logged == pytest.approx(returns[:, :3].sum(axis=1).mean())


def test_noise_seldom_shows_a_gain():
    """Intervals that held only 85% of the time would pass one time in a hundred."""
    estimates = [ft.evaluate(1, noise(150, seed)) for seed in range(150)]
    assert sum(each.low <= 0 <= each.high for each in estimates) >= 138
    assert sum(each.gain_low > 0 for each in estimates) <= 8


@pytest.mark.parametrize("known", [True, False])
def test_an_action_never_taken_where_the_policy_goes_cannot_be_judged(known):
    def timid(states, _rng):
        return np.where(states[:, None] == 2, [1, 0], [0.4, 0.6])

    data = ladder(500, 0, timid, known=known)
    estimate = judged(1, data)
    assert not estimate.reliable
    assert "never did" in estimate.reason
    figures = [getattr(estimate, name) for name in ("value", "low", "high", "gain", "gain_low")]
    assert figures == [None] * 5
    assert not re.search(r"\d\.\d", str(estimate))
    assert holds(judged(lambda rung: int(rung < 2), data), ladder_value([1, 1, 0, 0]))


def drift(states, actions, time, rng):
    following = 0.8 * states + 0.3 * rng.normal(size=states.shape)
    following[:, 0] += 0.3 * (2 * actions.reshape(-1) - 1)
    return following, -np.square(states[:, 0]), np.full(len(states), time == 11)


def spread(count, rng):
    return rng.normal(size=(count, 2))


def mean_return(data):
    return (data.rewards.reshape(-1, 12) * DISCOUNT ** np.arange(12)).sum(axis=1).mean()


def steer(states, _rng=None):
    return np.eye(2)[1 * (states[:, 0] < 0)]


def test_a_long_run_in_a_noisy_plant_is_judged_by_rollouts():
    estimate = judged(steer, play(drift, spread, coin, 400, 12, 0), batched=True)
    assert holds(estimate, mean_return(play(drift, spread, steer, 20_000, 12, 1)))
    assert estimate.method == "model_rollouts"
    assert estimate.gain_low > 0


def test_a_fixed_rule_in_the_log_says_nothing_of_another():
    data = play(drift, spread, steer, 300, 12, 0)
    assert not judged(1, data).reliable
    assert not judged(lambda x: int(x[0] > 0), data).reliable
    assert holds(judged(steer, data, batched=True), mean_return(data))


def test_continuous_actions():
    space = gym.spaces.Box(-1, 2, (1,), float)

    def log(policy, episodes):
        return play(drift, spread, policy, episodes, 12, 0, space=space)

    def gentle(states, _rng=None):
        return (0.5 - states[:, :1]).clip(0, 1)

    data = log(lambda states, rng: rng.uniform(-0.2, 1.2, (len(states), 1)), 300)
    estimate = judged(gentle, data, batched=True)
    assert holds(estimate, mean_return(log(gentle, 20_000)))
    assert {"fitted_q_evaluation", "model_rollouts"} <= set(estimate.methods)
    assert holds(judged(0.5, data), mean_return(log(lambda x, _: 0.5 + 0 * x[:, :1], 20_000)))
    assert not judged(2.0, data).reliable


def test_a_hidden_state_is_noticed():
    whole = play(drift, spread, coin, 500, 12, 0)
    data = ft.Transitions(
        *(whole.observations[:, 1:], whole.actions, whole.rewards, whole.next_observations[:, 1:]),
        whole.terminated,
    )
    estimate = judged(1, data)
    assert not estimate.reliable
    assert "history" in estimate.reason


def test_batches_of_fixed_length_need_no_clock_column():
    def step(states, actions, time, rng):
        paid = actions + (time == 11) * 5 + rng.normal(size=len(states))
        return rng.integers(3, size=len(states)), paid, np.full(len(states), time == 11)

    data = play(step, lambda n, rng: rng.integers(3, size=n), coin, 300, 12, 0)
    assert holds(ft.evaluate(1, data, discount=1), 17)


def test_a_horizon_past_all_that_was_logged_cannot_be_judged():
    def fill(states, actions, _time, rng):
        return states + 1 + 0.1 * rng.random(states.shape), states[:, 0], actions < 0

    data = play(fill, lambda n, rng: rng.random((n, 1)), coin, 200, 5, 0)
    assert judged(1, data).reliable
    assert not judged(1, data, horizon=30).reliable


def test_placeholder_propensities_do_not_mislead():
    data = ladder(500, 0, lambda states, _: np.where(states[:, None] < 1, [0.7, 0.3], [0.3, 0.7]))
    columns = data.observations, data.actions, data.rewards, data.next_observations, data.terminated
    data = ft.Transitions(*columns, episodes=data.episodes, propensities=np.ones(len(data)))
    estimate = judged(lambda _: {0: 0.2, 1: 0.8}, data)
    assert holds(estimate, ladder_value(0.8))
    assert "propensities do not fit" in str(estimate)


def test_every_form_of_one_policy_gives_one_answer():
    data = ladder(200, 0)
    forms = [1, np.int64(1), "1", lambda _: 1, lambda _: [0, 1], lambda _: {1: 1.0}, lambda _: 1.0]
    forms.append(lambda rung: {1: 1} if rung else 1)
    answers = {json.dumps(judged(policy, data).to_json()) for policy in forms}
    answers.add(json.dumps(judged(lambda x: np.ones(len(x)), data, batched=True).to_json()))
    assert len(answers) == 1


def test_a_function_may_draw_its_actions():
    rng = np.random.default_rng(5)
    assert holds(judged(lambda _: int(rng.random() < 0.8), ladder(1000, 0)), ladder_value(0.8))


def test_interleaved_episodes_give_the_same_answer():
    data = ladder(100, 0)
    mixed = data[np.arange(1000).reshape(100, 10).T.ravel()]
    assert judged(1, mixed).to_json() == judged(1, data).to_json()


def test_units_do_not_matter():
    data = ladder(300, 0)
    for scale in (1e-9, 1e9):
        scaled = ft.Transitions(
            *(data.observations, data.actions, scale * data.rewards, data.next_observations),
            data.terminated,
            episodes=data.episodes,
        )
        assert judged(1, scaled).high / scale == pytest.approx(judged(1, data).high, rel=0.01)


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        (1, {"discount": None}, "Set discount"),
        (1, {"discount": 2}, "discount must"),
        (1, {"horizon": 0}, "horizon must"),
        (1, {"horizon": 10**9}, "at most"),
        (1, {"episodes": 5}, "environment"),
        (None, {}, "not an action"),
        (lambda _: [0.5, 0.6], {}, "sum to 1"),
        (lambda _: [0.5, 0.25, 0.25], {}, "for each of"),
        (lambda _: np.nan, {}, "not an action"),
        (lambda _: 1, {"batched": True}, "shape"),
    ],
)
def test_bad_input_is_named(policy, settings, message):
    with pytest.raises(ft.ForetreeError, match=message):
        ft.evaluate(policy, ladder(30, 0), **{"discount": 0.9, **settings})


def test_an_environment_is_run():
    """Pushing left topples the pole in about nine steps."""
    env, lengths = gym.make("CartPole-v1"), []
    for seed in range(400):
        env.reset(seed=seed)
        lengths.append(next(t for t in range(1, 99) if env.step(0)[2]))
    estimate = ft.evaluate(0, "CartPole-v1", discount=1)
    assert holds(estimate, np.mean(lengths))
    assert (estimate.gain, estimate.episodes, estimate.horizon) == (None, 100, 500)
    assert estimate.trials.rewards.sum() == pytest.approx(100 * estimate.value)
    assert ft.evaluate(0, env, discount=0.5, horizon=3, episodes=5).value == 1.75
    with pytest.raises(ft.ForetreeError, match="lacks"):
        ft.evaluate(2, env, discount=1)


@pytest.mark.parametrize("known", [False, True], ids=["delayed cost", "unlogged cause"])
def test_what_the_observation_leaves_out_never_becomes_a_gain(known):
    """Action 1 costs two steps later; or does nothing, but is chosen when a reward is due."""

    def step(states, actions, _time, rng):
        due = rng.integers(2, size=len(states))
        following = np.c_[rng.normal(size=len(states)), actions, states[:, 1], due]
        return following, states[:, 3] if known else actions - 2 * states[:, 2], actions < 0

    def logger(states, _rng):
        return np.where(known * states[:, 3:] > 0, [0.2, 0.8], [0.8, 0.2] if known else 0.5)

    whole = play(step, lambda n, _: np.zeros((n, 4)), logger, 1000, 10, 0, known=True)
    data = ft.Transitions(
        *(whole.observations[:, 0], whole.actions, whole.rewards, whole.next_observations[:, 0]),
        whole.terminated,
        episodes=whole.episodes,
        propensities=whole.propensities if known else None,
    )
    assert judged(1, data).verdict == "Cannot tell"


def test_a_policy_is_asked_only_about_whole_numbers_where_the_log_has_them():
    def step(states, actions, time, rng):
        stock = states[:, 0] + 9 * actions - rng.poisson(4, len(states))
        return np.c_[stock, rng.normal(size=len(states))], -np.abs(stock), actions < 0

    def restock(state):
        assert state[0] == round(state[0])
        return int(state[0] < 0)

    data = play(step, lambda n, rng: np.c_[np.zeros(n), rng.normal(size=n)], coin, 300, 12, 0)
    assert "model_rollouts" in judged(restock, data).methods


def test_an_offset_in_the_rewards_leaves_the_gain_alone():
    def dear(*arguments):
        following, rewards, ends = drift(*arguments)
        return following, rewards + 1000, ends

    plain, offset = (
        judged(steer, play(x, spread, coin, 300, 12, 0), batched=True) for x in (drift, dear)
    )
    assert offset.gain_high - offset.gain_low < 2 * (plain.gain_high - plain.gain_low)
    assert plain.gain_low < offset.gain < plain.gain_high


def one_step(states, actions, rewards):
    return ft.Transitions(states, actions, rewards, states, np.ones(len(states)))


def test_gaps_in_coverage_that_no_single_column_shows():
    rng = np.random.default_rng(0)
    states, amounts, rewards = (
        rng.normal(size=(1000, 5)),
        rng.uniform(-1, 1, 1000),
        rng.random(1000),
    )
    together = one_step(states, amounts[:, None] + 0.02 * rng.normal(size=(1000, 2)), rewards)
    assert ft.evaluate([0.3, 0.3], together).reliable
    assert not ft.evaluate([0.6, -0.6], together).reliable
    half_explored = one_step(states, amounts * np.where(states[:, 0] > 0, 0.02, 1), rewards)
    assert not ft.evaluate(0.7, half_explored).reliable
    by_rule = one_step(states, 1 * (states.sum(axis=1) < 0), rewards)
    assert not ft.evaluate(lambda x: int(x.sum() < 1), by_rule).reliable


def test_rewards_that_were_seldom_or_never_seen():
    states, actions = np.zeros((1000, 1)), np.arange(1000) % 5
    assert "reward is 0" in ft.evaluate(1, one_step(states, actions, np.zeros(1000))).reason
    clicks = np.isin(np.arange(1000), [0, 2, 3, 4, 5])  # none for action 1, in its 200 rows
    assert ft.evaluate(1, one_step(states, actions, clicks)).high > 0.01


def test_shuffled_rows_are_not_taken_for_episodes():
    data = ladder(100, 0)[np.random.default_rng(0).permutation(1000)]
    assert "in order" in judged(1, data).reason
