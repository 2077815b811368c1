"""`train` with a checkpoint or a log. The environment's own record is the independent answer."""

import json
import os
import shutil
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs.plant import LENGTH, Dial, Plant, recorded, rows

import foretree as ft
from foretree.envs.experience import Experience
from foretree.policy.training import marks
from foretree.runs.checkpoint import read_checkpoint
from foretree.runs.journal import Journal, read_steps
from foretree.support.errors import CheckpointError, InputError

QUICK = {"discount": 0.5, "model": False, "trees": 3}
STATES = np.random.default_rng(0).uniform(-1, 1, (200, 2))


def failing_at(number, error=RuntimeError):
    def fault(step):
        if step == number:
            raise error("the valve is stuck")

    return fault


def stopped(env, error=RuntimeError, **settings):
    with pytest.raises(error) as caught:
        ft.train(env, **settings)
    return caught.value


def accuracy(policy):
    return np.mean(policy.act(STATES) == (STATES[:, 0] > 0))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("step", [1, 11, 261])
def test_an_error_carries_the_steps_and_the_policy(error, step):
    env = Plant(failing_at(step, error))
    caught = stopped(env, error, steps=600, **QUICK)
    assert (rows(caught.data) if step > 1 else caught.data or []) == env.trials
    assert (caught.policy is not None) == (step > 250)
    if caught.policy is not None:
        assert len(caught.policy.training.rows) == step - 1


def test_a_resumed_run_repeats_no_trial_and_continues_its_curve(tmp_path):
    settings = {"steps": 400, "checkpoint": tmp_path / "run", **QUICK}
    first, second, third = Plant(failing_at(11)), Plant(failing_at(251)), Plant()
    stopped(first, **settings)
    stopped(second, **settings)
    policy = ft.train(third, **settings)
    trials = first.trials + second.trials + third.trials
    assert [len(env.trials) for env in (first, second, third)] == [10, 250, 140]
    assert len({tuple(trial[:2]) for trial in trials}) == 400
    data = read_checkpoint(tmp_path / "run")
    assert rows(data) == rows(ft.read_log(tmp_path / "run")) == trials
    assert np.flatnonzero(data.truncated).tolist() == [9, 259]
    ends = [7, *range(10 + LENGTH, 261, LENGTH), *range(260 + LENGTH, 401, LENGTH)]
    returns = [sum(trial[-1] for trial in trials[end - LENGTH : end]) for end in ends]
    assert policy.learning_curve.T.tolist() == [ends, returns]
    assert policy.training.rows.tolist() == sorted(marks(data, with_rewards=False)[0])
    assert np.mean([trial[-1] for trial in third.trials]) > 0.75  # it acted on what it had learned

    again = ft.train(unused := Plant(), **settings)
    assert (again.q_values(STATES) == policy.q_values(STATES)).all()
    assert again.notes == policy.notes
    assert ft.train(unused, **settings | {"trees": 5}).settings["trees"] == 5
    assert not unused.trials
    ft.train(unused, **settings | {"steps": 410})
    assert len(unused.trials) == 10


def test_a_checkpoint_changes_no_result(tmp_path):
    plain = ft.train(Plant(), steps=300, **QUICK)
    kept = ft.train(Plant(), steps=300, checkpoint=tmp_path / "run", **QUICK)
    assert (plain.q_values(STATES) == kept.q_values(STATES)).all()
    assert (ft.load(tmp_path / "run/policy.foretree").act(STATES) == plain.act(STATES)).all()


def test_networks_resume_with_their_weights(tmp_path):
    """Shown the same next rows, a restored learner learns what the original does."""
    from foretree.learners.continuous.learner import Learner

    settings = {"steps": 150, "discount": 0.5, "checkpoint": tmp_path / "run"}
    before = stopped(Dial(failing_at(111)), **settings).policy
    after = stopped(Dial(failing_at(1)), **settings).policy
    assert (before.act(STATES) == after.act(STATES)).all()
    assert before.notes == after.notes
    policy = ft.train(env := Dial(), **settings)
    assert len(env.trials) == 40
    assert np.abs(policy.act(STATES)[:, 0] - STATES[:, 0]).mean() < 0.15

    data = read_checkpoint(tmp_path / "run")
    choices = {"discount": 0.5, "horizon": None, "candidates": 8, "width": None}
    original, copy = (Learner(data[:100], seed=seed, **choices) for seed in (0, 1))
    [*original.learn_model(2), *original.learn_control(2)]
    header, arrays = original.to_parts()
    copy.restore(json.loads(json.dumps(header)), arrays, data[:100])
    for learner in (original, copy):
        learner.show(data)
        [*learner.learn_model(1), *learner.learn_control(1)]
    assert (original.policy("").q_values(STATES) == copy.policy("").q_values(STATES)).all()


def test_each_episode_is_on_disk_as_it_ends_and_each_step_is_written_once(tmp_path, monkeypatch):
    journal, synced, fsync = tmp_path / "run/steps.journal", [], os.fsync

    def spy(descriptor):
        if journal.exists() and os.path.samestat(os.fstat(descriptor), journal.stat()):
            synced.append(journal.read_bytes().count(b"\n"))
        fsync(descriptor)

    def check(step):
        assert journal.read_bytes().count(b"\n") == step - 1

    monkeypatch.setattr(os, "fsync", spy)
    ft.train(Plant(check), steps=30, checkpoint=tmp_path / "run", **QUICK)
    assert {7, 14, 21, 28, 30} <= set(synced)


class Masked(Plant):
    observation_space = gym.spaces.Box(0, 255, (2, 3), np.uint8)
    action_space = gym.spaces.Discrete(3, start=-1)

    def observe(self):
        super().observe()
        return self.np_random.integers(0, 256, (2, 3), np.uint8)

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"action_mask": np.int8([1, self.age % 2, 1])}


@given(st.floats(0, 1))
def test_a_journal_torn_anywhere_keeps_its_whole_lines_and_goes_on(tmp_path_factory, share):
    path = tmp_path_factory.mktemp("torn") / "steps"

    def extend(count):
        journal = Journal(path)
        earlier = read_steps(path)
        experience = Experience(Masked(), count, earlier=earlier, on_step=journal.append)
        for _ in range(count):
            experience.step(-1)
        journal.close()
        return experience.steps

    first, text = extend(10), path.read_bytes()
    path.write_bytes(text[: (size := int(share * len(text)))])
    whole = text[: size + 1].count(b"\n")
    with warnings.catch_warnings(action="error"):
        expected = first[:whole] + extend(3)[-3:]
        np.testing.assert_equal(list(map(tuple, read_steps(path))), list(map(tuple, expected)))


def test_damage_costs_only_the_steps_beside_it_and_never_joins_strangers(tmp_path):
    settings = {"steps": 20, "checkpoint": (folder := tmp_path / "run"), **QUICK}
    ft.train(env := Plant(), **settings)
    lines = (folder / "steps.journal").read_bytes().split(b"\n")
    lines[2] = lines[2].replace(b'"reward":', b'"reward":9')
    (folder / "steps.journal").write_bytes(b"\n".join(lines))
    (folder / "learner.safetensors").write_bytes(b"rubbish")
    with pytest.warns(UserWarning, match="line 3|Learning again") as caught:
        ft.train(more := Plant(), **settings)
    assert len(caught) == 2
    with pytest.warns(UserWarning, match="line 3"):
        data = read_checkpoint(folder)
    assert rows(data) == env.trials[:2] + env.trials[4:] + more.trials
    assert data.truncated[1]


def wider():
    env = Plant()
    env.observation_space = gym.spaces.Box(-2, 2, (2,))
    return env


@pytest.mark.parametrize(
    ("make", "change", "message"),
    [
        (Plant, {"discount": 0.9}, "discount is 0.5, not 0.9"),
        (Plant, {"seed": 1}, "seed is 0, not 1"),
        (Masked, {}, "environment is Plant, not Masked"),
        (wider, {}, "observation space is Box"),
    ],
)
def test_another_runs_checkpoint_is_refused_untouched(tmp_path, make, change, message):
    settings = {"steps": 20, "checkpoint": tmp_path, **QUICK}
    stopped(Plant(failing_at(9)), **settings)
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(CheckpointError, match=message):
        ft.train(env := make(), **settings | change)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before
    assert not env.trials


def test_an_environments_options_are_part_of_its_name(tmp_path):
    ft.train(gym.make("FrozenLake-v1", is_slippery=False), steps=9, checkpoint=tmp_path, **QUICK)
    with pytest.raises(CheckpointError, match="is_slippery=false"):
        ft.train("FrozenLake-v1", steps=9, checkpoint=tmp_path, **QUICK)


def test_unusable_checkpoints_are_refused_before_any_step(tmp_path):
    def second_run(step):
        with pytest.raises(CheckpointError, match="in use"):
            ft.train(Plant(), steps=9, checkpoint=tmp_path / "new", **QUICK)

    ft.train(Plant(second_run), steps=2, checkpoint=tmp_path / "new", **QUICK)
    (tmp_path / "new/run.info").write_text('{"format": 3}')
    (tmp_path / "notes.txt").write_text("mine")
    cases = {"new": "newer format 3", "notes.txt": "not a check", "": "not a check", "a/b": "exist"}
    for name, message in cases.items():
        with pytest.raises(ft.ForetreeError, match=message):
            ft.train(Plant(failing_at(1)), steps=9, checkpoint=tmp_path / name, **QUICK)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "notes.txt"]


def test_an_infinite_observation_does_not_spoil_the_steps_before_it(tmp_path):
    class Overflowing(Plant):
        def observe(self):
            return super().observe() * (np.inf if len(self.trials) == 10 else 1)

    caught = stopped(Overflowing(), InputError, steps=20, checkpoint=tmp_path, **QUICK)
    assert "infinite at step 10" in str(caught)
    assert len(caught.data) == len(read_checkpoint(tmp_path)) == 9


def test_a_log_guides_the_first_step_and_does_not_count(tmp_path):
    log = ft.collect(Plant(), steps=600)
    settings = {"steps": 60, "log": log, "checkpoint": tmp_path, **QUICK}
    stopped(first := Plant(failing_at(31)), **settings)
    policy = ft.train(second := Plant(), **settings)
    trials = first.trials + second.trials
    assert len(trials) == len(read_checkpoint(tmp_path)) == 60
    assert np.mean([trial[-1] for trial in trials]) > 0.75
    assert not {tuple(trial[:2]) for trial in trials} & {tuple(row[:2]) for row in rows(log)}
    assert len(policy.training.rows) == 660
    assert policy.learning_curve[0, 0] == LENGTH
    assert accuracy(policy) > 0.9


def test_networks_learn_from_a_log():
    policy = ft.train(Dial(), steps=2, discount=0.5, log=ft.collect(Dial(), steps=150))
    assert np.abs(policy.act(STATES)[:, 0] - STATES[:, 0]).mean() < 0.15


def named_log(names, labels=(0, 1)):
    log = ft.collect(Plant(), steps=400)
    now, later = (
        {name: x[:, place] for name, place in names.items()}
        for x in (log.observations, log.next_observations)
    )
    actions = [labels[code] for code in log.actions]
    return ft.Transitions(
        now, actions, log.rewards, later, log.terminated, action_space=list(labels[::-1])
    )


def test_a_logs_columns_and_labels_go_by_name_where_there_are_names():
    class Named(gym.ObservationWrapper):
        observation_space = gym.spaces.Dict(
            a=gym.spaces.Box(-1, 1, ()), z=gym.spaces.Box(-1, 1, ())
        )

        def observation(self, state):
            return {"a": state[0], "z": state[1]}

    for env, names in (
        (Named(Plant()), {"z": 1, "spare": 1, "a": 0}),
        (Plant(), {"observation_1": 1, "observation_0": 0}),
    ):
        assert accuracy(ft.train(env, steps=1, log=named_log(names), **QUICK)) > 0.9
    with pytest.warns(UserWarning, match="in this order: .*x.*y"):
        assert accuracy(ft.train(Plant(), steps=1, log=named_log({"x": 0, "y": 1}), **QUICK)) > 0.9


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (lambda: named_log({"x": 0, "y": 1, "z": 1}), "observes 3 number"),
        (lambda: named_log({"x": 0, "y": 1}, ("shut", "open")), "not in action_space"),
        (lambda: ft.collect(Dial(), steps=9), "not in action_space"),
        (lambda: "log.csv", "log must be Transitions"),
    ],
)
def test_a_log_that_does_not_fit_is_refused_before_any_step(log, message):
    with pytest.raises(InputError, match=message):
        ft.train(Plant(failing_at(1)), steps=9, log=log(), **QUICK)


def test_images_and_masks_survive_a_checkpoint_and_serve_as_a_log(tmp_path):
    caught = stopped(Masked(failing_at(20)), steps=30, checkpoint=tmp_path, **QUICK)
    for data in (read_checkpoint(tmp_path), ft.read_log(tmp_path)):
        for name in ("observations", "actions", "next_observations", "allowed", "next_allowed"):
            np.testing.assert_array_equal(getattr(data, name), getattr(caught.data, name))
    assert len(ft.train(Masked(), steps=5, log=data, **QUICK).training.rows) == 24


def test_an_explorer_resumes_too(tmp_path):
    class Unpaid(Dial):
        def step(self, action):
            observation, *_, info = super().step(action)
            return observation, 0.0, False, False, info

    settings = {"steps": 120, "discount": 0.5, "checkpoint": tmp_path}
    stopped(Unpaid(failing_at(105)), **settings)
    policy = ft.train(env := Unpaid(), **settings)
    assert "seeking new states" in " ".join(policy.notes)
    assert (len(env.trials), len(read_checkpoint(tmp_path))) == (16, 120)


def test_a_checkpoint_of_format_1_opens_and_resumes(tmp_path):
    """`trials.jsonl` is the plant's own record of its 30 steps."""
    folder = Path(__file__).parent / "formats"
    shutil.copytree(folder / "1", tmp_path / "run")
    plant, earlier = Plant(), recorded(folder)
    ft.train(plant, steps=40, checkpoint=tmp_path / "run", trees=2)
    assert (len(earlier), len(plant.trials)) == (30, 10)
    assert rows(ft.read_checkpoint(tmp_path / "run")) == earlier + plant.trials


@pytest.mark.parametrize("name", ["1-networks", "2-networks"])
def test_networks_in_a_checkpoint_of_each_format_act_the_same_and_learn_on(name, tmp_path):
    shutil.copytree(Path(__file__).parent / "formats" / name, folder := tmp_path / "run")
    stored, settings = ft.load(folder / "policy.foretree"), {"discount": 0.5, "width": 8}
    opened = ft.train(Dial(failing_at(1)), steps=100, checkpoint=folder, **settings)
    assert (opened.act(STATES) == stored.act(STATES)).all()
    policy = ft.train(env := Dial(), steps=150, checkpoint=folder, **settings)
    assert len(env.trials) == 50
    assert np.abs(policy.act(STATES)[:, 0] - STATES[:, 0]).mean() < 0.15
    assert json.loads((folder / "run.info").read_text())["format"] == 2
