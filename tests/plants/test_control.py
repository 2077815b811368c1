"""`fit`, the controller and `evaluate` on one run, judged on the plants' own equations."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from plants.simulated import Cellar, Oven, earned, fitted, logged, read, run

import foretree as ft
from foretree.planning.limits import MoveLimits
from foretree.support.errors import InputError


@cache
def worth(kind):
    """The long-run reward of a step under the policy, and under practice."""
    controls = fitted(kind).controller().act, kind.practice()
    return [earned(kind(3), control, 2000) for control in controls]


@pytest.mark.parametrize("kind", [Oven, Cellar])
def test_one_run_gives_a_policy_that_beats_practice_and_evaluate_says_by_how_much(kind):
    (ours, practice), estimate = worth(kind), ft.evaluate(fitted(kind), logged(kind))
    assert ours > 0.6 * practice  # both are costs
    assert estimate.verdict == "Better than logged practice"
    assert estimate.per_step["gain"] == pytest.approx(ours - practice, rel=0.25)
    assert estimate.per_step["logged"] == pytest.approx(logged(kind).rewards.mean(), rel=0.15)


def test_a_harmful_rule_is_called_worse():
    def rule(row):
        return "on" if row["air"] > (5.2 if row["tariff"] > 0.5 else 6.2) else "off"

    estimate, truth = (
        ft.evaluate(rule, logged(Cellar), discount=0.95),
        earned(Cellar(3), rule, 2400),
    )
    assert truth < worth(Cellar)[1]
    assert estimate.gain_high < 0
    assert estimate.per_step["value"] == pytest.approx(truth, rel=0.05)


def test_a_rule_that_leaves_the_log_gets_no_answer():
    estimate = ft.evaluate("off", logged(Cellar), discount=0.95)
    assert not estimate.reliable
    assert "beyond the logged range" in estimate.reason


def test_the_policy_goes_toward_the_best_point_only_as_far_as_the_log_does():
    air = run(Cellar(3), fitted(Cellar).controller().act, 500)["air"]
    seen = logged(Cellar).observations[:, 0]
    assert seen.max() < 7.7  # the reward is best at 8
    assert air.mean() > seen.mean() + 0.3
    assert air.quantile(0.95) < seen.max() + 0.1 * np.ptp(seen)


def test_without_excitation_the_policy_is_practice_and_says_what_would_help():
    data = read(Oven, run(Oven(moving=False), Oven.practice(dither=0), 1500))
    policy = ft.fit(data, discount=0.95)
    assert policy.settings["method"] == "cloned practice"
    assert "add a random ±" in " ".join(policy.notes)
    controls = policy.controller().act, Oven.practice(dither=0)
    ours, practice = (earned(Oven(3, moving=False), each, 1000) for each in controls)
    assert ours == pytest.approx(practice, rel=0.1)
    assert not ft.evaluate(policy, data).reliable
    assert policy.controller().act(Oven().row(), applied=5.6)[0] == pytest.approx(5.6)
    with pytest.raises(InputError, match="did not show what the action does"):
        policy.with_reward("-abs(next_heat - 210)")


def test_a_load_that_the_log_never_had_leaves_no_offset():
    heat = run(Oven(2, load=-10, moving=False), fitted(Oven).controller().act, 400)["heat"]
    assert abs(heat[200:].mean() - 200) < 0.3


def test_a_new_reward_needs_no_new_data():
    controller = fitted(Oven).with_reward("-abs(next_heat - target - 8)").controller()
    assert abs(run(Oven(2, moving=False), controller.act, 200)["heat"][100:].mean() - 208) < 0.5


def test_a_band_is_kept_at_the_cost_of_reward():
    policy = ft.fit(logged(Oven), discount=0.95, keep={"heat": (None, 205)})
    oven = Oven(2, moving=False)
    oven.target = 215.0
    heat = run(oven, policy.controller().act, 300)["heat"]
    assert heat[100:].mean() > 200
    assert (heat > 205).mean() < 0.05
    assert any("heat is expected outside" in note for note in policy.notes)


def test_it_takes_over_without_a_bump():
    """At rest with more gas than usual, as under a load."""
    row = {"heat": 200.0, "target": 200.0, "draught": 0.0}
    assert fitted(Oven).controller().act(row, applied=5.6)[0] == pytest.approx(5.6, abs=0.1)


def test_a_forecast_is_acted_on_before_the_dead_time_would_make_it_late():
    row = {"heat": 200.0, "target": 200.0, "draught": 0.0}
    plain, warned = (
        fitted(Oven).controller().act(row, applied=5.0, forecast=each)[0]
        for each in (None, {"target": [200, 200, 200, 215]})
    )
    assert warned > plain + 0.3
    with pytest.raises(InputError, match="target"):
        fitted(Oven).controller().act(row, forecast={"targt": [215]})


def test_gas_that_was_really_applied_is_allowed_for():
    row, advice = {"heat": 200.0, "target": 200.0, "draught": 0.0}, []
    for applied in (5.0, 6.0):
        controller = fitted(Oven).controller()
        controller.act(row, applied=5.0)
        controller.act(row, applied=applied)
        advice.append(controller.act(row, applied=5.0)[0])
    assert advice[1] < advice[0] - 0.05  # the extra is still in the pipe


def test_a_few_blanks_are_ridden_out_and_then_named():
    oven, controller, twin = Oven(2), fitted(Oven).controller(), fitted(Oven).controller()
    for step in range(45):
        row = oven.row()
        action = controller.act(row | ({"heat": None} if step >= 40 else {}))
        assert action == pytest.approx(twin.act(row), abs=0.3)
        oven.step(action[0])
    with pytest.raises(InputError, match="heat"):
        controller.act(row | {"heat": None})
    assert np.isfinite(controller.act(row))


@pytest.mark.parametrize(("max_move", "min_hold"), [(0.05, 1), (0.3, 4)])
def test_limits_are_never_broken(max_move, min_hold):
    policy = replace(fitted(Oven), limits=MoveLimits((max_move,), min_hold))
    gas = run(Oven(2), policy.controller().act, 200)["gas"]
    assert 0 < gas.diff().abs().max() <= max_move + 1e-12
    assert gas.rle().struct.field("len")[:-1].min() >= min_hold


@pytest.mark.parametrize("kind", [Oven, Cellar])
def test_a_saved_policy_runs_the_same_loop(kind, tmp_path):
    fitted(kind).save(tmp_path / "p")
    ours, loaded = (
        run(kind(1), x.controller().act, 30) for x in (fitted(kind), ft.load(tmp_path / "p"))
    )
    assert ours.equals(loaded)


def test_history_given_to_act_is_the_controllers_memory():
    rows = run(Oven(2), Oven.practice(), 30)
    controller, applied = fitted(Oven).controller(), None
    for row in rows.to_dicts():
        applied, action = row.pop("gas"), controller.act(row, applied)
    assert fitted(Oven).act(row, history=rows[:-1]) == pytest.approx(action, abs=0.1)


def test_a_run_cut_into_days_is_no_more_hopeful_than_the_whole():
    """Each day could otherwise spend the cold that the walls stored the day before."""
    frame = run(Cellar(), Cellar.practice(), 2400).with_columns(
        day=pl.int_range(2400) // 24, season=np.random.default_rng(0).normal(size=2400).cumsum()
    )

    def rule(row):
        return "on" if row["air"] > 6.5 else "off"

    truth = earned(Cellar(), rule, 2400) - logged(Cellar).rewards.mean()
    estimate = ft.evaluate(rule, read(Cellar, frame, episode="day"), discount=1)
    assert estimate.per_step["gain_low"] <= truth <= estimate.per_step["gain_high"]


def test_batches_that_start_afresh_are_judged_from_their_starts():
    def batch(seed):
        oven = Oven(seed)
        oven.heat = 180.0 + seed % 7
        return run(oven, lambda row: 5 + oven.rng.normal(), 40).with_columns(batch=seed)

    data = read(Oven, pl.concat(map(batch, range(40))), episode="batch")
    estimate = ft.evaluate(fitted(Oven), data)
    assert estimate.per_step is None
    assert estimate.horizon == 39


def test_a_usual_dose_with_dither_is_a_practice_and_is_kept_without_evidence():
    rng, rows = np.random.default_rng(0), []
    for patient in range(30):
        level = rng.normal()
        for _ in range(rng.integers(20, 40)):
            dose = min(rng.exponential(0.02), 1.0)
            rows.append({"patient": patient, "level": level, "dose": dose, "reward": rng.normal()})
            level = 0.9 * level + 0.3 * rng.normal()
    options = {"episode": "patient", "episode_end": "terminal", "action_space": "continuous"}
    policy = ft.fit(ft.read_log(rows, action="dose", reward="reward", **options), discount=0.9)
    assert policy.act({"level": [-1.0, 0.0, 1.0]}) == pytest.approx(0.02, abs=0.005)
