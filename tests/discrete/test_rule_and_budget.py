"""`leaves=` and `budget=`, and saving and exporting what the stacked learner gives."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from export.helpers import Exported, assert_same
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import foretree as ft
from foretree.cli import app
from foretree.learners.discrete.budget import prices_for, with_budget

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def customers(seed, rows=3000):
    rng = np.random.default_rng(seed)
    return {
        "age": rng.integers(18, 80, rows) * 1.0,
        "region": rng.choice(["north", "south", "west"], rows).astype(object),
        "spend": np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(0, 2, rows)),
    }


def in_band(people):
    return np.where(
        (people["age"] > 30) & (people["age"] <= 60) & (people["region"] != "west"), 1, -1
    )


def rising(people):
    return people["age"] / 30


@cache
def log(gain, confounded=False):
    people, rng = customers(0), np.random.default_rng(1)
    chance = np.where(people["age"] > 70, 0, people["age"] / 100) if confounded else 0.5
    mailed = rng.random(3000) < chance
    rewards = mailed * gain(people) + 0.5 * rng.normal(size=3000)
    return ft.Transitions(people, np.where(mailed, "mail", "wait"), rewards, people, [True] * 3000)


def test_a_rule_is_the_policy_and_prints_in_the_users_words():
    policy, people = ft.fit(log(in_band), discount=1, leaves=4), customers(5)
    assert np.mean((policy.act(people) == "mail") == (in_band(people) > 0)) > 0.98
    assert len(np.unique(policy.q_values(people), axis=0)) == 4
    (mailing,) = [line for line in str(policy).splitlines() if ": mail" in line]
    assert "age is above 30 and at most 60" in mailing
    assert "region is not west" in mailing
    assert mailing in policy.notes


def test_a_rule_names_blanks_and_spends_no_leaf_for_nothing():
    policy = ft.fit(log(lambda people: 2 * np.isnan(people["spend"]) - 1), discount=1, leaves=8)
    assert [line.split(" (")[0] for line in policy.settings["rule"]] == [
        "If spend is not blank: wait",
        "If spend is blank: mail",
    ]


@pytest.mark.parametrize("leaves", [None, 3])
def test_a_budget_goes_to_those_who_gain_most(leaves):
    policy = ft.fit(log(rising), discount=1, budget={"mail": 0.2}, leaves=leaves)
    mailed = policy.act(people := customers(5)) == "mail"
    assert 0.16 < np.mean(policy.act(customers(0)) == "mail") <= 0.2
    assert people["age"][mailed].mean() > 71
    assert policy.explain({k: v[0] for k, v in people.items()}).action == policy.act(people)[0]


def test_a_larger_budget_keeps_the_ranking_and_is_not_spent_on_harm():
    small, people = ft.fit(log(in_band), discount=1, budget={"mail": 0.1}), customers(5)
    large = with_budget(small, log(in_band), {"mail": 0.9})
    few, many = small.act(people) == "mail", large.act(people) == "mail"
    assert many[few].all()
    assert many.mean() == pytest.approx(np.mean(in_band(people) > 0), abs=0.03)
    assert (large.settings["budget"], len(large.notes)) == ({"mail": 0.9}, len(small.notes))


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from([0, 1, 9]))
def test_prices_keep_every_share_even_with_ties(seed, digits):
    rng = np.random.default_rng(seed)
    values, shares = rng.normal(size=(60, 4)).round(digits), np.append(rng.random(3) / 2, 1)
    values[:, 1] = values[:, 0]
    chosen = (values - prices_for(values, np.full(60, 1 / 60), shares)).argmax(axis=1)
    assert (np.bincount(chosen, minlength=4) / 60 <= shares + 1e-9).all()


@pytest.mark.parametrize("options", [{}, {"leaves": 3}, {"budget": {"mail": 0.1}}])
def test_saved_refitted_and_exported_policies_act_alike(options, tmp_path):
    data, people = log(in_band, True), customers(5, 300)
    policy = ft.fit(data, discount=1, trees=8, **options)
    policy.save(tmp_path / "policy")
    loaded = ft.load(tmp_path / "policy")
    recipe = {name: value for name, value in loaded.training.recipe.items() if name != "learner"}
    for other in (loaded, ft.fit(data, discount=1, **recipe)):
        assert (other.q_values(people) == policy.q_values(people)).all()
        assert (str(other), other.act(people).tolist()) == (
            str(policy),
            policy.act(people).tolist(),
        )
    assert_same(policy, Exported(policy, tmp_path), people, tolerance=1e-9)


def test_stages_with_actions_of_their_own_are_saved_and_exported(tmp_path):
    rng = np.random.default_rng(0)
    stage, x = np.tile([0, 1], 100), rng.normal(size=200)
    states, actions = np.c_[x, -stage], 2 * stage + rng.integers(2, size=200)
    rewards = x * (actions % 2) + 0.3 * rng.normal(size=200)
    data = ft.Transitions(states, actions, rewards, np.roll(states, -1, axis=0), stage == 1)
    ft.fit(data, discount=1).save(tmp_path / "policy")
    policy = ft.load(tmp_path / "policy")
    assert (policy.act(states) // 2 == stage).all()
    assert_same(policy, Exported(policy, tmp_path), states, tolerance=1e-9)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"leaves": 0}, "leaves"),
        ({"leaves": 1000}, "at most 64"),
        ({"budget": 0.2}, "budget must give"),
        ({"budget": {"mial": 0.2}}, "'mial'.*mail"),
        ({"budget": {"mail": 20}}, "from 0 to 1"),
        ({"budget": {"mail": 0.2, "wait": 0.2}}, "cannot be kept"),
    ],
)
def test_bad_options_are_named(bad, message):
    with pytest.raises(ValueError, match=message):
        ft.fit(log(rising)[:100], discount=1, **bad)


def test_the_command_takes_both(tmp_path):
    data = log(rising)[:600]
    table = {
        "age": data.observations[:, 0],
        "action": data.actions.tolist(),
        "reward": data.rewards,
    }
    pl.DataFrame(table).write_csv(tmp_path / "log.csv")
    words = ["fit", str(tmp_path / "log.csv"), "--episode", "per-row", "--discount", "1"]
    words += ["--no-evaluate", "--leaves", "2", "--output", str(tmp_path / "policy")]
    result = CliRunner().invoke(app, [*words, "--budget", "mail=30%"])
    assert "If age is above" in result.output
    assert ft.load(tmp_path / "policy").settings["budget"] == {"mail": 0.3}
