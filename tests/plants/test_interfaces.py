"""Memory and limits in the commands, in environments, in training and in reports."""

import json
import re
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import polars as pl
import pytest
from plants.simulated import Cellar, Oven, fitted, logged, read, run
from runs.plant import Dial, Plant

import foretree as ft
from foretree.planning.limits import MoveLimits
from foretree.policy.tables import act_on_table
from foretree.runs.limited import LimitedExperience

ONE_RUN = [
    "--action",
    "gas",
    "--episode",
    "per-file",
    "--episode-end",
    "cutoff",
    "--action-space",
    "0:10",
]


class OvenEnv(gym.Env):
    """Every episode is the same."""

    action_space = Oven.space
    observation_space = gym.spaces.Dict(
        {name: gym.spaces.Box(-1e3, 1e3, (), float) for name in ("heat", "target", "draught")}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.oven = Oven(7)
        self.oven.target = 220.0
        return self.oven.row(), {}

    def step(self, action):
        self.oven.step(float(action[0]))
        row = self.oven.row()
        return row, -abs(row["heat"] - row["target"]), False, self.oven.steps == 12, {}


def test_environments_get_a_controller_that_starts_each_episode_afresh():
    policy, env = replace(fitted(Oven), limits=MoveLimits((0.4,), 2)), OvenEnv()
    controller, row, steps = policy.controller(), env.reset()[0], []
    for _ in range(12):
        row, reward, *_ = env.step(action := controller.act(row))
        steps.append((action[0], reward))
    actions, rewards = np.transpose(steps)
    assert ft.collect(env, steps=24, policy=policy).actions[:, 0] == pytest.approx([*actions] * 2)
    estimate = ft.evaluate(policy, env, episodes=2)
    assert estimate.value == pytest.approx(rewards @ Oven.discount ** np.arange(12))


@pytest.mark.parametrize("kind", [Oven, Cellar])
@pytest.mark.parametrize("knows_actions", [True, False])
def test_a_table_is_acted_on_as_a_controller_would(kind, knows_actions):
    policy = replace(fitted(kind), limits=MoveLimits(None, 2))
    sensor, parts, expected = policy.columns[0], [], []
    for episode, (length, blank) in enumerate([(9, [0, 4]), (20, range(6, 13)), (3, [])]):
        frame = run(kind(episode), kind.practice(), length).with_row_index("step")
        frame = frame.with_columns(pl.when(~pl.col("step").is_in(blank)).then(sensor))
        controller, applied = policy.controller(), None
        for row in frame.iter_rows(named=True):
            try:
                expected.append(np.ravel(controller.act(row, applied)).tolist()[0])
            except ft.ForetreeError:
                expected.append(None)
            applied = row[kind.action] if knows_actions else None
        parts.append(frame.with_columns(episode=episode))
    table = pl.concat(parts).with_columns(expected=pl.Series(expected))
    table = table.sample(fraction=1, shuffle=True, seed=0)
    given = table.drop("expected", *[kind.action] * (not knows_actions))
    answers, notes, blank = act_on_table(policy, given)
    assert answers["action"].to_list() == pytest.approx(table["expected"].to_list(), abs=1e-6)
    assert blank == expected.count(None) > 0
    assert any("what was applied" in note for note in notes) != knows_actions


def test_an_applied_action_that_is_none_is_named():
    table = run(Cellar(), Cellar.practice(), 5).with_columns(chiller=pl.lit("turbo"))
    with pytest.raises(ft.ForetreeError, match=r"chiller.*turbo"):
        act_on_table(replace(fitted(Cellar), limits=MoveLimits(None, 2)), table)


def test_the_commands_go_from_one_run_to_a_model_and_to_a_new_target(command):
    run(Oven(), Oven.practice(), 1200).write_csv("oven.csv")
    files = ["--output", "m.foretree", "--report", "m.html", "--json"]
    for _ in range(2):  # the second replaces the first's files
        model = json.loads(command("identify", "oven.csv", *ONE_RUN, *files))
    assert model["responses"]["gas"]["heat"]["gain"]["value"] == pytest.approx(20, rel=0.1)
    assert model["log"]["problems"] == []
    assert "heat after a step in gas" in Path("m.html").read_text("utf-8")
    assert "not a policy" in command("act", "m.foretree", "oven.csv")

    limits = [
        "--max-move",
        "gas=0.5",
        "--min-hold",
        "2",
        "--keep",
        "heat=:215",
        "--disturbance",
        "target,draught",
    ]
    fit = "fit", "oven.csv", *ONE_RUN, "--reward", Oven.reward, "--discount", "0.95"
    assert "Problems     none" in command(*fit, *limits, "--output", "p", "--report", "p.html")
    assert ft.load("p").limits == MoveLimits((0.5,), 2)
    page = Path("p.html").read_text("utf-8")
    assert all(x in page for x in ("Time out of band: heat", "above 215", "Travel per step: gas"))
    assert "What it does where" not in page

    command("retarget", "p", "--reward", "-abs(next_heat - 185)", "--output", "q")
    heat = run(Oven(2), ft.load("q").controller().act, 90)["heat"]
    assert heat[60:].mean() == pytest.approx(185, abs=2)


@pytest.mark.parametrize(
    "option", ["--max-move x", "--max-move 1 --max-move a=2", "--keep heat", "--keep-within a=1:b"]
)
def test_a_limit_that_cannot_be_read_is_refused_before_any_work(command, option):
    error = command("fit", "none.csv", "--discount", "0.9", "--output", "p", *option.split())
    assert error.startswith(f"Error: {option.split()[0]}")


def test_the_last_row_of_a_run_is_counted_but_is_no_problem():
    with warnings.catch_warnings(action="error"):
        report = ft.check(read(Oven, run(Oven(), Oven.practice(), 300)))
    assert (report.problems, list(report.unused.values())) == ([], [1])


def test_a_models_page_keeps_names_as_text_and_draws_another_log(tmp_path):
    def named(seed):
        frame = run(Oven(seed), Oven.practice(), 800).rename({"heat": "<b>heat"})
        return read(Oven, frame, reward=0)

    ft.write_report(ft.identify(named(0)), named(1), tmp_path / "m.html")
    page = (tmp_path / "m.html").read_text("utf-8")
    assert "<b>heat" not in page
    assert all(x in page for x in ("&lt;b&gt;heat", "The worst stretch", "Another log"))
    assert "nan" not in page


def keeps_to(trials, length, max_move, min_hold):
    for start in range(0, len(trials), length):
        moves = np.abs(np.diff([trial[2] for trial in trials[start : start + length]]))
        if (
            moves.max(initial=0) > max_move
            or (np.diff([-1, *np.flatnonzero(moves)]) < min_hold).any()
        ):
            return False
    return True


class Steps(Plant):
    action_space = gym.spaces.Discrete(7, start=-3)


@pytest.mark.parametrize(("kind", "max_move"), [(Dial, 0.1), (Steps, 2)])
def test_whatever_is_asked_the_action_sent_and_stored_is_within_the_limits(kind, max_move):
    env = kind(length=25)
    env.action_space.seed(0)
    experience = LimitedExperience(env, 0, MoveLimits((max_move,), 3))
    for _ in range(200):
        experience.step(env.action_space.sample())
    assert keeps_to(env.trials, 25, max_move, 3)
    assert not keeps_to(env.trials, 25, 0.9 * max_move, 3)
    assert not keeps_to(env.trials, 25, max_move, 4)
    assert experience.transitions().actions.ravel().tolist() == [x[2] for x in env.trials]


def test_training_keeps_to_limits_and_resumes_only_with_them(tmp_path):
    env, options = Steps(length=10), {"discount": 0.5, "checkpoint": tmp_path / "run"}
    ft.train(env, steps=30, max_move=1, min_hold=2, **options)
    with pytest.raises(ft.ForetreeError, match="max_move"):
        ft.train(env, steps=60, **options)
    policy = ft.train(env, steps=60, max_move=1, min_hold=2, **options)
    assert len(env.trials) == 60
    assert keeps_to(env.trials, 10, 1, 2)
    assert policy.limits == MoveLimits((1.0,), 2)


def test_a_policy_that_was_fitted_on_labels_runs_in_the_models_environment():
    env = ft.identify(logged(Cellar), disturbances=["clock", "tariff"]).env(steps=30)
    assert set(ft.collect(env, steps=60, policy=fitted(Cellar)).actions) == {"on", "off"}


def test_the_manuals_loops_bring_the_oven_to_its_target(command):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text("utf-8")
    loops = [x for x in re.findall(r"```python\n(.*?)```", page, re.S) if "read_sensors" in x]
    assert len(loops) == 2
    for loop in loops:
        oven = Oven(4)
        oven.target = 210.0
        names = {"policy": fitted(Oven), "steps": 70, "valve_position": 5.0, "safe_action": [0.0]}
        names |= {"read_sensors": oven.row, "apply": lambda x, oven=oven: oven.step(x[0])}
        exec(loop, names | {"ft": ft, "np": np, "onnxruntime": onnxruntime})
        assert oven.heat == pytest.approx(210, abs=4)
