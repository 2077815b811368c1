"""A policy that learned noise by heart must not be flattered by that noise."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from evaluation.worlds import DISCOUNT, coin, holds, ladder, ladder_value, noise, play

import foretree as ft
from foretree.evaluation.seen import seen_rows
from foretree.policy.training import Training


def by_heart(data):
    return ft.fitted_q_iteration(data, discount=0.9, iterations=1)


def joined(*logs):
    names = "observations", "actions", "rewards", "next_observations", "terminated"
    return ft.Transitions(*(np.concatenate([getattr(log, x) for log in logs]) for x in names))


@pytest.fixture(params=[False, True], ids=["measurements", "table"])
def table(request):
    return request.param


def test_the_training_log_is_cross_fitted(table, tmp_path):
    data = noise(600, 0, table)
    by_heart(data).save(tmp_path / "p")
    policy = ft.load(tmp_path / "p")
    assert (
        ft.evaluate(lambda x: policy.act(x), data, batched=True).low > 0.1
    )  # what not noticing would give
    ft.write_log(data[np.random.default_rng(0).permutation(600)], tmp_path / "log.csv")
    for log in (data, ft.read_log(tmp_path / "log.csv", episode="per-row")):
        estimate = ft.evaluate(policy, log)
        assert holds(estimate, 0)
        assert "trained again" in str(estimate)


def test_training_episodes_among_others_are_left_out(table):
    old, new = noise(600, 0, table), noise(500, 1, table)
    estimate = ft.evaluate(
        by_heart(old), joined(new, old)[np.random.default_rng(0).permutation(1100)]
    )
    assert estimate.episodes == 500
    assert estimate.logged == pytest.approx(new.rewards.mean())
    followed = by_heart(old).act(new.observations) == new.actions
    assert estimate.value == pytest.approx(new.rewards[followed].mean(), abs=0.05)


def test_part_of_the_training_log_cannot_tell(table):
    data = noise(600, 0, table)
    estimate = ft.evaluate(by_heart(data), data[::2])
    assert not estimate.reliable
    assert "trained on 100%" in estimate.reason
    assert not estimate.methods


def test_a_partial_overlap_is_not_inflated(table):
    data = noise(900, 0, table)
    estimate = ft.evaluate(by_heart(data[:600]), data[200:])
    assert (not estimate.reliable) if table else estimate.episodes == 300


@pytest.mark.parametrize("size", [40, 600, 5000])
def test_a_fresh_log_is_used_whole_even_if_its_rows_are_like_old_ones(table, size):
    policy = by_heart(noise(600, 0, table))
    for seed in range(1, 6):
        assert ft.evaluate(policy, noise(size, seed, table)).episodes == size


def test_episodes_that_were_partly_trained_on_count_as_seen():
    data = ladder(100, 0)
    policy = ft.fit(data[(np.arange(1000) % 2 == 0) & (data.episodes < 50)], discount=DISCOUNT)
    assert ft.evaluate(policy, data).episodes == 50


def test_a_fitted_policy_is_valued_on_its_own_log():
    data = ladder(300, 0)
    policy = ft.fit(data, discount=DISCOUNT)
    estimate = ft.evaluate(policy, data)
    assert holds(estimate, ladder_value(policy.act(np.arange(4))))
    assert estimate.discount == DISCOUNT


def test_another_order_of_columns_and_labels_changes_nothing():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "grade": rng.choice(["A", "B", "C"], 400),
            "heat": rng.normal(size=400),
            "action": rng.choice(["open", "shut"], 400),
            "reward": rng.normal(size=400),
        }
    )
    policy = by_heart(ft.read_log(frame[:200], episode="per-row"))
    other = frame.reverse().select(frame.columns[::-1]).with_columns(extra=rng.random(400))
    estimate = ft.evaluate(
        policy, ft.read_log(other, episode="per-row", action_space=["shut", "open"])
    )
    assert estimate.episodes == 200
    with pytest.raises(ft.ForetreeError, match="heat"):
        ft.evaluate(policy, ft.read_log(other.drop("heat"), episode="per-row"))


def test_a_policy_with_no_record_or_recipe_is_not_trusted():
    data = noise(200, 0)
    assert "does not record" in ft.evaluate(replace(by_heart(data), training=None), data).reason
    regressor = ft.ExtraTreesRegressor(5)
    policy = ft.fitted_q_iteration(data, discount=0.9, iterations=1, regressor=regressor)
    assert "trained on 100%" in ft.evaluate(policy, data).reason


def changed(data, observations, rewards):
    return ft.Transitions(observations, data.actions, rewards, observations, data.terminated)


@pytest.mark.parametrize("decimals", [2, 6])
def test_rounding_and_other_units_do_not_disguise_the_training_log(table, decimals):
    data = noise(600, 0, table)
    policy = by_heart(data)
    disguised = changed(data, data.observations.round(decimals), 100 * data.rewards.round(decimals))
    assert holds(ft.evaluate(policy, disguised), 0)


def test_rounded_training_rows_among_others_cannot_tell():
    data = noise(600, 0)
    rounded = changed(data, data.observations.round(3), data.rewards)
    assert not ft.evaluate(by_heart(data), joined(rounded[:300], noise(300, 1))).reliable


def test_copies_of_a_row_all_count_but_do_not_vouch_for_each_other():
    data = joined(*[noise(500, 0)] * 2)
    estimate = ft.evaluate(by_heart(data), data)
    assert estimate.episodes == 1000
    assert abs(estimate.value) < 0.25  # judged by its copies, it would earn about 0.6
    assert "copies" in str(estimate)


def customers(count, seed):
    """Most never buy, so many of those with the same record are equal in all but their ids."""
    rng = np.random.default_rng(seed)
    spent = np.where(rng.random((count, 1)) < 0.2, 30, rng.uniform(30, 900, (count, 1)).round(2))
    bought = rng.random(count) < 0.1
    return ft.Transitions(spent, rng.integers(2, size=count), bought, spent, [True] * count)


def test_customers_who_look_alike_all_count():
    data = customers(4000, 0)
    for policy in (1, by_heart(customers(4000, 1)), by_heart(data)):
        estimate = ft.evaluate(policy, data)
        assert estimate.episodes == 4000
        assert estimate.logged == pytest.approx(data.rewards.mean())


def test_logs_that_share_their_starts_are_not_one_log():
    def step(x, actions, _time, _rng):
        following = 0.9 * x + actions[:, None] - 0.5
        return following, -np.abs(following[:, 0]), actions < 0

    def log(policy, seed):
        return play(step, lambda n, _: np.linspace(-3, 3, n)[:, None], policy, 150, 14, seed)

    policy, other = by_heart(log(coin, 0)), log(coin, 1)
    estimate = ft.evaluate(policy, other)
    assert "share their starts" in str(estimate)
    assert "trained again" not in str(estimate)
    assert estimate.episodes >= 147  # a few may go the same way for most of their length
    rewards = log(lambda x, _: np.eye(2)[policy.act(x)], 2).rewards.reshape(150, 14)
    assert holds(estimate, (rewards @ DISCOUNT ** np.arange(14)).mean())


def test_a_few_new_episodes_are_enough_to_judge_the_policy_itself():
    old = noise(2000, 0)
    estimate = ft.evaluate(by_heart(old), joined(old, noise(200, 1)))
    assert estimate.episodes == 200
    assert "trained again" not in str(estimate)


def test_a_baseline_is_not_flattered_by_its_training_rows():
    data = noise(600, 0)
    estimate = ft.evaluate(1, data, baseline=by_heart(data))
    assert estimate.verdict == "No clear difference from the baseline"
    assert ft.evaluate(1, data, baseline=by_heart(data[:200])).episodes == 400


def test_the_validation_log_of_a_public_benchmark_is_not_its_training_log(public_data):
    train, later = (
        ft.read_log(public_data / f"neorl2/DMSD-{part}.npz", terminated="done")
        for part in ("train", "val")
    )
    rng = np.random.default_rng(0)
    assert not seen_rows(Training.of(train, None), later, rng).rows.any()
    assert not seen_rows(Training.of(later[:10_000], None), later[10_000:], rng).rows.any()


def test_act_is_no_way_around_the_check():
    data = noise(300, 0)
    assert holds(ft.evaluate(by_heart(data).act, data), 0)


def recorded_log(decimals=12):
    """The log that trained `formats/1-recorded.foretree`."""
    n = np.arange(300)
    x, push = np.sin(n), np.where(n * n % 7 < 2, 1, -1)
    states, rewards = {"x": x.round(decimals)}, -np.abs(x + 0.3 * push)
    return ft.Transitions(states, np.where(push > 0, "up", "down"), rewards, states, n >= 0)


@pytest.mark.parametrize("decimals", [12, 3])
def test_a_released_file_still_knows_its_training_rows(decimals):
    policy = ft.load(Path(__file__).parent.parent / "policy/formats/1-recorded.foretree")
    assert "trained again" in str(ft.evaluate(policy, recorded_log(decimals)))
    assert (policy.explain({"x": 0.5}).unusual, policy.explain({"x": 9}).unusual) == (False, True)


def test_sound_refits_do_not_vouch_for_a_faulty_policy():
    data = ladder(200, 0)
    sound = ft.fitted_q_iteration(data, discount=DISCOUNT, iterations=5)
    faulty = ft.fitted_q_iteration(
        data.replaced(rewards=-data.rewards), discount=DISCOUNT, iterations=5
    )
    estimate = ft.evaluate(replace(faulty, training=sound.training), data)
    assert "trained again" in str(estimate)
    assert holds(estimate, ladder_value(faulty.act(np.arange(4))))
    assert estimate.gain_low < 0


def test_rows_with_a_failed_sensor_do_not_count():
    def log(seed, blanks):
        x, actions = (
            (rng := np.random.default_rng(seed)).normal(size=400),
            rng.integers(2, size=400),
        )
        seen = {"x": np.where(np.arange(400) < blanks, np.nan, x)}
        return ft.Transitions(seen, actions, x * actions, seen, np.ones(400))

    policy, data = by_heart(log(0, 0)), log(1, 10)
    estimate = ft.evaluate(policy, data)
    assert (estimate.episodes, estimate.logged) == (390, pytest.approx(data.rewards[10:].mean()))
    assert "blank in 'x'" in ft.evaluate(policy, log(1, 100)).reason
