"""Small studies: tight intervals, other baselines, subgroups, and few people or one history."""

import json

import numpy as np
import pytest
from evaluation.worlds import DISCOUNT, TRIAL_VALUE, coin, holds, play, standardised_error, trial

import foretree as ft


def tailored(x):
    return 1 * (x[:, 0] > 0)


def judged(data, policy=tailored, discount=1, **more):
    return ft.evaluate(policy, data, discount=discount, batched=True, **more)


def plain_doubly_robust_width(data):
    """Augmented inverse probability weighting, with a least-squares line for each arm and stage."""
    x = data.observations.reshape(-1, 2, 4)
    taken, paid, value, fitted = data.actions.reshape(-1, 2), data.rewards.reshape(-1, 2), 0, 0
    for stage in (1, 0):
        terms, wanted = np.c_[x[:, stage, :3], np.ones(len(x))], tailored(x[:, stage])
        target = paid[:, stage] + fitted
        lines = [
            np.linalg.lstsq(terms[at], target[at])[0] for at in np.eye(2)[taken[:, stage]].T > 0
        ]
        fitted = (terms * np.array(lines)[wanted]).sum(axis=1)
        value = fitted + 2 * (taken[:, stage] == wanted) * (paid[:, stage] + value - fitted)
    return 2 * 1.96 * value.std() / np.sqrt(len(x))


def test_a_trial_gets_honest_intervals_as_tight_as_the_plain_doubly_robust_one():
    logs = [trial(300, seed) for seed in range(30)]
    estimates = [judged(data) for data in logs]
    assert standardised_error(estimates, TRIAL_VALUE) < 1.25
    widths = [each.high - each.low for each in estimates]
    assert np.mean(widths) < 1.1 * np.mean([plain_doubly_robust_width(data) for data in logs])
    # Either single action is worth 0, and so is the coin.
    over_single = [each.comparisons[0] for each in estimates]
    assert standardised_error(over_single, TRIAL_VALUE, "gain") < 1.25
    assert sum(each.verdict == "Better than the best single action" for each in over_single) > 24


def arms(count, seed):
    """Arm b is best for everyone. It adds 1 for women and 0.2 for men."""
    rng = np.random.default_rng(seed)
    rows = {"sex": rng.choice(["f", "m"], count), "age": rng.uniform(20, 80, count)}
    actions = rng.choice(["a", "b", "c"], count)
    effects = (actions == "b") * np.where(rows["sex"] == "f", 1, 0.2)
    rewards = rows["age"] / 10 + effects + 0.5 * rng.normal(size=count)
    return ft.Transitions(rows, actions, rewards, rows, np.ones(count))


def test_beating_the_log_does_not_show_that_personalising_helps():
    estimate = ft.evaluate(lambda row: "b" if row["age"] > 35 else "a", arms(2000, 0))
    (single,) = estimate.comparisons
    assert (estimate.verdict, single.action) == ("Better than logged practice", "b")
    assert single.gain_low < -0.25 * 0.6 < single.gain_high < 0
    assert "Worse than the best single action (b)" in str(estimate)


def test_gains_over_a_baseline_are_paired():
    data = arms(2000, 0)
    estimate = ft.evaluate("b", data, baseline=lambda row: "a" if row["age"] < 23 else "b")
    assert estimate.gain_low < 0.05 * 0.6 < estimate.gain_high
    assert estimate.gain_high - estimate.gain_low < (estimate.high - estimate.low) / 3
    unknown = ft.evaluate("b", data, baseline="d")
    assert (unknown.reliable, unknown.value) == (False, None)
    assert "not the baseline" in unknown.reason


def test_subgroups_get_their_own_gains_also_within_the_training_log():
    data = arms(2000, 0)
    estimate = ft.evaluate(ft.fit(data, discount=1), data, baseline="a", by="sex")
    women, men = estimate.subgroups["f"], estimate.subgroups["m"]
    assert women.gain_low < 1 < women.gain_high
    assert men.gain_low < 0.2 < men.gain_high < women.gain_low
    assert women.episodes == np.sum(data.schema.unstack(data.observations)["sex"] == "f")
    assert json.loads(json.dumps(estimate.to_json()))["subgroups"]["f"]["gain"] == women.gain
    by_age = ft.evaluate("b", data, by="age").subgroups
    assert [each.episodes for each in by_age.values()] == [500] * 4
    assert not any(x.reliable for x in ft.evaluate("b", data[:70], by="age").subgroups.values())


def test_the_verdict_says_what_unseen_loss_would_undo_a_gain():
    """The 500 rows of action 1 would miss, one time in twenty, what comes 3 times in 500."""
    states, actions = np.zeros((1000, 1)), np.arange(1000) % 2
    data = ft.Transitions(states, actions, actions, states, np.ones(1000))
    estimate = ft.evaluate(1, data)
    assert estimate.unseen_share == pytest.approx(3 / 500)
    assert estimate.unseen_loss == pytest.approx(0.5 / (3 / 500))
    assert "once in 167 decisions" in str(estimate)
    assert ft.evaluate(0, data).unseen_loss is None


def tiring(states, actions, _time, rng):
    """The columns are fatigue, a context, and a steady level that is never observed."""
    fatigue, context, level = states.T
    paid = level + actions * context - 0.2 * fatigue + rng.normal(size=len(states))
    return np.c_[0.6 * fatigue + actions, rng.normal(size=len(states)), level], paid, actions < 0


def people(count, length, seed, policy=coin):
    whole = play(
        tiring, lambda n, r: r.normal(size=(n, 3)) * [0, 1, 1], policy, count, length, seed
    )
    now, later = whole.observations[:, :2], whole.next_observations[:, :2]
    columns = now, whole.actions, whole.rewards, later, whole.terminated
    return ft.Transitions(*columns, episodes=whole.episodes)


def when_it_helps(x):
    return 1 * (x[:, 1] > 0)


#: That rule acts as often as the coin, so it tires as much, and gains E max(x, 0) at each step.
STEADY_GAIN = np.sum(DISCOUNT ** np.arange(40)) / np.sqrt(2 * np.pi)


def test_a_few_people_who_differ_give_a_tight_gain():
    estimate = judged(people(30, 120, 0), when_it_helps, DISCOUNT, horizon=40)
    assert estimate.method == "linear_fitted_q_evaluation"
    assert estimate.gain_low < STEADY_GAIN < estimate.gain_high < estimate.gain_low + 1.6
    assert estimate.high - estimate.low > 4  # the people's levels leave the value itself unsure
    assert estimate.gain == pytest.approx(estimate.value - estimate.logged)


def test_one_history_is_judged_in_blocks():
    estimate = judged(people(1, 2000, 0), when_it_helps, DISCOUNT, horizon=40)
    assert estimate.gain_low < STEADY_GAIN < estimate.gain_high < estimate.gain_low + 3
    assert "20 blocks" in str(estimate)


def test_one_history_with_a_late_cost_is_refused():
    def step(x, actions, _time, rng):
        following = np.c_[rng.normal(size=len(x)), 0.8 * x[:, 1] + actions]
        return following, actions - 0.5 * x[:, 1] + 0.3 * rng.normal(size=len(x)), actions < 0

    whole = play(step, lambda n, _: np.zeros((n, 2)), coin, 1, 2000, 0)
    now, later = whole.observations[:, :1], whole.next_observations[:, :1]
    data = ft.Transitions(now, whole.actions, whole.rewards, later, whole.terminated)
    assert "missing from the observation" in judged(data, 1, DISCOUNT).reason


def test_a_dose_that_was_seldom_given_borrows_from_its_neighbours():
    rng = np.random.default_rng(0)
    x, doses = rng.normal(size=(1001, 1)), rng.integers(20, size=1000)
    paid = -np.square(doses - 12) / 20 + x[:-1, 0] + rng.normal(size=1000)
    data = ft.Transitions(x[:-1], doses, paid, x[1:], np.zeros(1000), action_space=range(20))
    estimate = judged(data, 12, DISCOUNT, horizon=40)
    gain = np.mean(np.square(np.arange(20) - 12) / 20) * np.sum(DISCOUNT ** np.arange(40))
    assert estimate.gain_low < gain < estimate.gain_high < 1.25 * gain
    assert holds(estimate, 0)


@pytest.mark.parametrize("stages", [1, 2])
def test_weights_make_up_for_dropouts(stages):
    """Treated people who would have done badly mostly leave before their outcome is known."""
    whole = trial(3000, 0)
    if stages == 1:
        whole = whole[::2]
        whole = whole.replaced(terminated=np.ones(3000, bool))
    staying = np.where(
        whole.terminated & (whole.actions == 1) & (whole.observations[:, 1] < 0), 0.3, 1
    )
    kept = np.random.default_rng(0).random(len(whole)) < staying
    estimate = judged(whole.replaced(weights=1 / staying)[kept], 1)
    assert holds(estimate, 0)
    assert estimate.logged == pytest.approx(whole.rewards.sum() / 3000, abs=0.06)
    assert whole[kept].rewards.sum() / 3000 > estimate.logged + 0.1  # what ignoring them would give
