"""Policies with a camera, from learning to deployment."""

import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cameras.scenes import Slide, drawn, mean_return, score
from export.helpers import Exported
from PIL import Image

import foretree as ft
from foretree.estimators.target_policy import TargetPolicy
from foretree.evaluation.seen import seen_rows
from foretree.evaluation.watched import behind_cameras
from foretree.policy import files
from foretree.policy.tables import act_on_table
from foretree.support.errors import InputError, PolicyFileError

TREES = {"model": False, "trees": 10}


@pytest.fixture(scope="module")
def data():
    return ft.collect(Slide(beside=True), steps=720)


@pytest.fixture(scope="module")
def policy(data):
    return ft.fit(data, discount=0.8, **TREES)


def episode(policy, env, seed=7):
    """A controller's observations and actions."""
    controller, rows = policy.controller(), []
    observation = env.reset(seed=seed)[0]
    for _ in range(12):
        rows.append((observation, action := controller.act(observation)))
        observation = env.step(action)[0]
    return rows


def assert_exported_alike(policy, env, folder):
    exported, memory = Exported(policy, folder), {}
    for observation, action in episode(policy, env):
        named = observation if isinstance(observation, dict) else {"observation": observation}
        feed = {name: np.asarray(value)[None] for name, value in named.items()} | memory
        result, memory["memory"] = exported.session.run(["action", "next_memory"], feed)
        np.testing.assert_allclose(result[0], action, atol=0.02)


def test_fit_steers_to_a_goal_that_is_only_seen(policy):
    assert policy.has_memory
    assert score(Slide(beside=True), policy) > 0.7


def test_the_file_the_graph_the_history_and_the_command_all_act_alike(policy, tmp_path, command):
    policy.save("p.foretree")
    rows = episode(ft.load("p.foretree"), env := Slide(beside=True))
    actions = [action for _, action in rows]
    assert actions == [action for _, action in episode(policy, env)]
    assert set(actions) == {0, 1}
    assert_exported_alike(policy, env, tmp_path)
    history = [seen | {"action": action} for seen, action in rows]
    assert [policy.act(history[i], history=history[:i]) for i in (0, 5, 11)] == [
        actions[i] for i in (0, 5, 11)
    ]
    assert policy.explain(history[5], history=history[:5]).action == actions[5]
    for i, row in enumerate(history):
        Image.fromarray(row["view"]).save(f"{i}.png")
        row |= {"view": f"{i}.png", "heat": float(row["heat"]), "step": i, "episode": 0}
    pl.DataFrame(history[::-1]).write_csv("rows.csv")
    answers = pl.read_csv(command("act", "p.foretree", "rows.csv").encode())
    assert answers["action"].to_list() == actions[::-1]


def test_a_wrong_frame_is_refused_and_leaves_the_controller_as_it_was(policy):
    rows, controller = episode(policy, Slide(beside=True)), policy.controller()
    for observation, action in rows:
        with pytest.raises(InputError, match=r"'view' must have shape \(30, 40, 3\)"):
            controller.act(observation | {"view": observation["view"][..., 0]})
        with pytest.raises(InputError, match="is blank"):
            controller.act(observation | {"view": np.full((30, 40, 3), np.nan)})
        assert controller.act(observation) == action


@pytest.mark.parametrize(
    "name", ["mixing", "motion", "0/hidden_weights", "0/least", "0/backgrounds", "0/attention"]
)
def test_a_camera_whose_parts_do_not_fit_is_refused(policy, tmp_path, name):
    policy.save(path := tmp_path / "p.foretree")
    header, arrays = files.read(path)
    files.write(path, header, arrays | {f"camera/{name}": arrays[f"camera/{name}"][..., 1:]})
    with pytest.raises(PolicyFileError, match="is damaged"):
        ft.load(path)


@pytest.mark.parametrize("name", ["2-camera", "2-detector"])
def test_a_stored_camera_still_opens_and_acts(name):
    """Each was fitted on `Slide`. The first tells objects by their colours."""
    controller = ft.load(Path(__file__).parent / f"formats/{name}.foretree").controller()
    for puck, mark, action in (10, 28, 1), (28, 10, 0):
        controller.reset()
        assert controller.act(drawn([(puck, 6), (mark, 15)], np.random.default_rng(0))) == action


def test_evaluate_agrees_with_episodes_and_knows_the_training_rows(policy, data):
    env = Slide(beside=True)
    truth = mean_return(env, lambda: policy.controller().act, 40)
    measured = ft.evaluate(policy, env, episodes=20, discount=1, horizon=12)
    assert measured.low < truth < measured.high
    # The test for a hidden state refuses about half of such logs, even given the true state.
    logs = (ft.collect(env, steps=360, seed=seed) for seed in range(1, 13))
    logged = next(x for log in logs if (x := ft.evaluate(policy, log, discount=1)).reliable)
    assert logged.value == pytest.approx(truth, abs=25)  # random pushes earn 80 less
    # Another machine may round the features otherwise.
    camera = replace(policy.camera, mixing=policy.camera.mixing * 1.001)
    assert seen_rows(
        policy.training, camera.watched(data[:240]), np.random.default_rng(0)
    ).rows.all()
    with pytest.raises(InputError, match=r"policy observes: view\[30, 40, 3\], heat"):
        ft.evaluate(policy, ft.collect(Slide(), steps=30))


@pytest.mark.parametrize("batched", [False, True])
def test_a_function_of_frames_is_judged_on_features_and_its_own_decisions(policy, data, batched):
    def toward_the_mark(seen):
        red, _, blue = np.moveaxis(seen["view"].astype(float), -1, 0)
        return 1 * ((blue - red)[..., 15, :].argmax(-1) > (red - blue)[..., 6, :].argmax(-1))

    _, stand_in, log = behind_cameras(policy, toward_the_mark, data, batched)
    assert log.observations.shape[1] < 12
    target = TargetPolicy(stand_in, log.schema, log.action_space, batched)
    expected = toward_the_mark(data.schema.unstack(data.observations))
    np.testing.assert_array_equal(target(log.observations), np.eye(2)[expected])
    if batched:
        truth = mean_return(Slide(beside=True), lambda: toward_the_mark, 40)
        logged = ft.evaluate(toward_the_mark, data, discount=1, batched=True)
        assert logged.low < truth < logged.high < logged.low + 80  # random pushes earn 70 less


def test_two_policies_in_one_log_each_see_through_their_own_camera(policy, data):
    mirrored = replace(policy, camera=replace(policy.camera, mixing=-policy.camera.mixing))
    *pair, log = behind_cameras(policy, mirrored, data[::12])  # the episodes' first rows
    starts = data.schema.unstack(data[::12].observations)
    for behind, whole in zip(pair, (policy, mirrored), strict=True):
        assert (
            behind.act(log.schema.unstack(log.observations)).tolist() == whole.act(starts).tolist()
        )
    assert (policy.act(starts) != mirrored.act(starts)).mean() > 0.5


def test_the_report_shows_that_it_looks_at_the_puck_and_the_mark(policy, data, tmp_path):
    ft.write_report(policy, data[:120], tmp_path / "page.html")
    section = (tmp_path / "page.html").read_text("utf-8").partition("Where it looks")[2]
    picture = base64.b64decode(re.findall(r'base64,([^"]+)"', section)[1])
    grey = np.array(Image.open(io.BytesIO(picture)).convert("L"), float)
    heat = (grey.max() - grey).sum(axis=1)
    assert heat[[6, 15]].min() > 5 * heat[20:].max()


def test_train_keeps_large_frames_small_and_resumes(tmp_path):
    env, options = Slide(zoom=4), {"discount": 0.8, "checkpoint": tmp_path / "run", **TREES}
    first = ft.train(env, steps=250, **options)
    assert sum(x.stat().st_size for x in (tmp_path / "run").iterdir()) < 1.6 * 271 * 60 * 80 * 3
    again = ft.train(env, steps=250, **options)
    assert episode(again, env)[-1][1] == episode(first, env)[-1][1]
    policy = ft.train(env, steps=520, **options)
    assert len(env.states) == 520 + 24
    assert score(env, policy) > 0.4
    assert_exported_alike(policy, env, tmp_path)
    rows = episode(policy, env)
    for i, (frame, _) in enumerate(rows):
        Image.fromarray(frame).save(tmp_path / f"{i}.png")
    table = pl.DataFrame({"observation": [str(tmp_path / f"{i}.png") for i in range(12)]})
    assert act_on_table(policy, table)[0]["action"].to_list() == [action for _, action in rows]
    log = ft.read_checkpoint(tmp_path / "run")
    assert log.schema.shape == (60, 80, 3)
    started = ft.train(env, steps=1, log=log[:240], discount=0.8, **TREES)
    assert len(started.training.rows) == 241
    assert started.camera.schema.shape == (120, 160, 3)


def test_train_with_continuous_actions(tmp_path):
    policy = ft.train(env := Slide(discrete=False), steps=300, discount=0.8)
    assert score(env, policy) > 0.7
    assert_exported_alike(policy, env, tmp_path)


def test_refits_of_a_policy_of_pixels_choose_no_encoder(monkeypatch):
    rng, offers = np.random.default_rng(0), iter([(None, "")])  # a second would stop the test
    frames, actions = rng.integers(256, size=(80, 10, 10), dtype=np.uint8), np.arange(80) % 2
    log = ft.Transitions(frames, actions, actions + rng.random(80), frames, np.ones(80, bool))
    monkeypatch.setattr("foretree.learners.defaults.choose_camera", lambda _: next(offers))
    assert ft.evaluate(ft.fit(log, discount=1), log).gain == pytest.approx(0.5, abs=0.15)
