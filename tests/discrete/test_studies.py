"""The stacked learner on small, noisy studies whose best policies are known."""

import numpy as np
import pytest

import foretree as ft
from foretree.models.plant import Plant

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FRESH = np.random.default_rng(99).normal(size=(1000, 4))


def one_step(seed, outcome, chance=lambda x: 0.5, rows=400, **options):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 4))
    treated = (rng.random(rows) < chance(x)) * 1
    rewards = outcome(x, treated) + rng.normal(size=rows)
    data = ft.Transitions(x, treated, rewards, x, [True] * rows, **options)
    return ft.fit(data, discount=1, seed=seed)


def test_with_no_sign_of_who_responds_everyone_gets_the_best_single_action():
    policies = [one_step(seed, lambda x, a: x[:, 0] + 0.5 * a, lambda x: 0.3) for seed in range(8)]
    single = [each for each in policies if each.act(FRESH).all()]
    assert len(single) >= 7
    assert any("best single action, 1" in each.notes[0] for each in single)


def test_with_nothing_to_observe_it_names_the_best_action():
    rng = np.random.default_rng(0)
    arms, nothing = rng.choice(list("abcd"), 400), np.zeros((400, 1))
    won = rng.random(400) < np.where(arms == "c", 0.8, 0.2)
    policy = ft.fit(ft.Transitions(nothing, arms, won, nothing, [True] * 400), discount=1)
    assert policy.q_values([0.0]) == pytest.approx([0.2, 0.2, 0.8, 0.2], abs=0.1)
    assert "best single action, 'c'" in policy.notes[0]
    assert not policy.settings["stages"][0]["departs"]


def test_a_first_action_that_the_next_state_forgets_gets_its_whole_credit():
    rng = np.random.default_rng(0)
    states, actions = np.c_[np.tile([0, 1], 400), rng.normal(size=800)], rng.integers(2, size=800)
    rewards = states[:, 0] * (np.roll(actions, 1) + rng.normal(size=800))
    data = ft.Transitions(states, actions, rewards, np.roll(states, -1, axis=0), states[:, 0])
    assert ft.fit(data, discount=1).q_values([0, 0.0]) == pytest.approx([0, 1], abs=0.2)


def test_rare_actions_are_not_credited_with_what_only_the_usual_ones_show():
    """Doses 0 to 2 are usual and rise in worth. The rare ones above are merely average."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 2))
    usual = (x[:, 0] > 0) + rng.integers(2, size=4000)
    doses = np.where(rng.random(4000) < 0.9, usual, rng.integers(8, size=4000))
    rewards = 0.3 * np.where(doses < 3, doses - 1, 0) + rng.normal(size=4000)
    policy = ft.fit(ft.Transitions(x, doses, rewards, x, [True] * 4000), discount=1)
    assert np.mean(policy.act(x) == 2) > 0.5
    assert np.mean(policy.act(x) > 2) < 0.1


def test_without_evidence_of_a_gain_it_delivers_practice_and_says_so():
    def usual(x):
        return 0.15 + 0.7 * (x[:, 0] > 0)

    policies = [one_step(seed, lambda x, a: 2 * x[:, 0], usual) for seed in range(8)]
    kept = [each for each in policies if each.settings["follows_practice"]]
    assert len(kept) >= 7
    assert np.mean([each.act(FRESH) == (FRESH[:, 0] > 0) for each in kept]) > 0.93
    assert all("follows logged practice" in each.notes[0] for each in kept)


def test_it_leaves_a_practice_that_is_wrong():
    policy = one_step(0, lambda x, a: (2 - a) * x[:, 0], lambda x: 0.2 + 0.6 * (x[:, 0] > 0), 800)
    assert np.mean(policy.act(FRESH) == (FRESH[:, 0] < 0)) > 0.85


def test_what_practice_never_does_is_not_done():
    rng = np.random.default_rng(0)
    x = np.c_[rng.random(500) < 0.3, rng.normal(size=500)]
    runs = (x[:, 0] == 0) & (rng.random(500) < 0.7)
    rewards = 10 * runs + rng.normal(size=500)
    data = ft.Transitions(x, np.where(runs, "run", "stop"), rewards, x, [True] * 500)
    assert (ft.fit(data, discount=1).act(x) == np.where(x[:, 0], "stop", "run")).all()


@pytest.mark.parametrize("reward", [0.0, 1e6])
def test_where_nothing_ever_differs_practice_stands(reward):
    x = np.random.default_rng(0).normal(size=(200, 2))
    data = ft.Transitions(x, (x[:, 0] > 0) * 1, np.full(200, reward), x, [True] * 200)
    assert np.mean(ft.fit(data, discount=1).act(x) == data.actions) > 0.95


def test_weights_decide_between_two_groups_that_look_alike():
    rng = np.random.default_rng(0)
    x, treated, helped = rng.normal(size=(600, 1)), rng.integers(2, size=600), np.arange(600) < 200
    rows = x, treated, treated * np.where(helped, 1, -1) + 0.1 * rng.normal(size=600), x
    for weights, best in [(None, 0), (1 + 7 * helped, 1)]:
        data = ft.Transitions(*rows, [True] * 600, weights=weights)
        assert np.mean(ft.fit(data, discount=1).act(x) == best) > 0.9


def test_neighbouring_doses_share_their_rows():
    rng = np.random.default_rng(0)
    x, doses = rng.uniform(-1, 1, (600, 2)), rng.integers(40, size=600)
    rewards = -np.square((doses - 20 - 10 * x[:, 0]) / 10) + rng.normal(size=600)
    data = ft.Transitions(x, doses, rewards, x, [True] * 600, action_space=range(40))
    assert np.abs(ft.fit(data, discount=1).act(x) - 20 - 10 * x[:, 0]).mean() < 2.5


@pytest.mark.parametrize("dropouts", [0, 100])
def test_the_first_stage_is_judged_by_the_best_second_one(dropouts):
    """Preparing costs 0.5, and doubles as the only way to gain 2 from the second treatment."""
    rng = np.random.default_rng(0)
    (first, second), idle = rng.integers(2, size=(2, 400)), rng.normal(size=400)
    outcome = -0.5 * first + first * (4 * second - 2) + rng.normal(size=400)
    one, two = np.c_[np.zeros((400, 2)), idle], np.c_[np.ones(400), first, idle]
    data = ft.Transitions(
        *(np.r_[one, two], np.r_[first, second], np.r_[0 * outcome, outcome], np.r_[two, two]),
        np.arange(800) >= 400,
        episodes=np.tile(np.arange(400), 2),
    )
    policy = ft.fit(data[: 800 - dropouts], discount=1)
    assert len(policy.settings["stages"]) == 2
    assert policy.act([[0, 0, 0.0], [1, 1, 0.0]]).tolist() == [1, 1]
    assert policy.q_values([0, 0, 0.0]) == pytest.approx([0, 1.5], abs=0.35)


def test_people_who_are_treated_more_because_they_are_worse_off_do_not_fake_harm():
    rng = np.random.default_rng(0)
    person, frailty = np.arange(30).repeat(40), rng.normal(size=30).repeat(40)
    x, treated = rng.normal(size=(1201, 2)), rng.random(1200) < 0.5 + 0.3 * np.tanh(frailty)
    rewards = 0.5 * treated - 2 * frailty + rng.normal(size=1200)
    assert rewards[treated].mean() < rewards[~treated].mean()
    data = ft.Transitions(x[:-1], treated * 1, rewards, x[1:], [False] * 1200, episodes=person)
    assert ft.fit(data, discount=0).act(x).mean() > 0.95


def test_in_one_long_noisy_run_it_pays_now_for_later():
    """An effort costs 1 and adds 1 to a store, which pays 0.6 of itself and keeps 0.7."""
    rng = np.random.default_rng(0)
    efforts, store = rng.integers(2, size=1500), [0.0]
    for effort in efforts:
        store.append(0.7 * store[-1] + effort + 0.5 * rng.normal())
    x = np.c_[store, rng.normal(size=(1501, 3))]
    rewards = 0.6 * x[:-1, 0] - efforts + rng.normal(size=1500)
    data = ft.Transitions(x[:-1], efforts, rewards, x[1:], [False] * 1500)
    policy = ft.fit(data, discount=0.9)
    assert policy.settings["method"] == "stacked_q_learning"
    assert np.diff(policy.q_values(x)).mean() == pytest.approx(0.54 / 0.37 - 1, abs=0.25)
    assert not ft.fit(data, discount=0).act(x).any()
    assert policy.training.recipe["model"] is False  # so that refits test no dynamics again


def test_a_rule_names_its_stages_and_a_note_asks_for_stages_that_are_not_observed():
    rng = np.random.default_rng(0)
    stage, actions = np.tile([0, 1], 100), rng.integers(2, size=200)
    x, rewards = np.c_[rng.normal(size=200), stage], (actions == stage) + rng.normal(0, 0.3, 200)
    shown, hidden = (
        ft.Transitions(each, actions, rewards, np.roll(each, -1, axis=0), stage == 1)
        for each in (x, x[:, :1])
    )
    rule = ft.fit(shown, discount=1, leaves=2)
    endings = [line.split(": ")[1] for line in rule.settings["rule"]]
    assert endings == ["0 (50% of rows, all at stage 1)", "1 (50% of rows, all at stage 2)"]
    assert "stages apart" not in " ".join(rule.notes)
    assert "stages apart" in " ".join(ft.fit(hidden, discount=1, trees=8).notes)


def test_feedback_does_not_make_a_fully_observed_stock_seem_to_need_memory():
    def stock(seed):
        rng, levels, orders = np.random.default_rng(seed), [5.0], []
        for _ in range(800):
            usual = np.clip(round(10 - levels[-1] + rng.normal(0, 2)), 0, 15)
            orders.append(usual if rng.random() < 0.8 else rng.integers(16))
            levels.append(max(min(levels[-1] + orders[-1], 25) - rng.poisson(6), 0))
        x = np.c_[levels]
        return ft.Transitions(
            x[:-1], orders, -x[1:, 0], x[1:], [False] * 800, action_space=range(16)
        )

    plants = [Plant.of(stock(seed), 0.95, np.random.default_rng(seed)) for seed in range(4)]
    assert any(each.dynamics.remembers for each in plants)  # free runs do gain by it
    assert not any(each.needs_memory for each in plants)


@pytest.mark.parametrize("caution", [0, 1])
def test_one_row_has_the_q_values_that_it_has_in_a_batch(caution):
    """Practice is logistic, never gives 3 where x is low, and is wrong where z is high."""
    rng = np.random.default_rng(0)
    x, z = (states := rng.normal(size=(3000, 2))).T
    actions = (np.outer(x, [-1, 0, 1, 0]) + rng.gumbel(size=(3000, 4))).argmax(axis=1)
    actions[(actions == 3) & (x < 0)] = 0
    rewards = np.sin(3 * x * z) + (actions == 1) * z + 0.3 * rng.normal(size=3000)
    data = ft.Transitions(states, np.array([*"abcd"])[actions], rewards, states, np.ones(3000))
    policy, fresh = ft.fit(data, discount=1, caution=caution), 2 * rng.normal(size=(200, 2))
    one_by_one = [policy.q_values(row) for row in fresh]
    assert np.abs(one_by_one - policy.q_values(fresh)).max() < 1e-12
