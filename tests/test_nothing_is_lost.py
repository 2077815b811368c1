"""What commands may replace, and what they keep when they stop."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import foretree as ft
from foretree.cli import app
from foretree.cli.guard import kind_of
from foretree.policy import files
from foretree.support.atomic import replacing

RIG = """
import gymnasium as gym

class Rig(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, breaks_at=None):
        self.pay, self.breaks_at, self.steps = pay, breaks_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        if self.steps == self.breaks_at:
            raise EOFError("the cable is out")
        return 0, self.pay * action, True, False, {}

gym.register("OwnRig-v0", Rig)
"""
COLLECT = ("collect", "own_rig:Rig", "--steps", "8", "--output")
WRITERS = {
    "policy": "fit log.csv --discount 0 --no-evaluate --output",
    "report": "evaluate log.csv --always 1 --discount 0 --report",
    "ONNX export": "export p --output",
    "table of actions": "act p log.csv --output",
    "log": "collect own_rig:Rig --steps 5 --output",
}


@pytest.fixture
def run(command, monkeypatch):
    """In a folder with a user's own environment, a log of it and a policy."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("own_rig.py").write_text(RIG)
    command(*COLLECT, "log.csv")
    ft.fitted_q_iteration(ft.read_log("log.csv"), discount=0.5, iterations=1).save("p")
    return command


def test_a_file_is_replaced_only_by_its_own_kind_whatever_its_name(run):
    held = {"other": b"notes", "page": b"<!doctype html><title>Mine</title>"}
    for kind, writer in WRITERS.items():
        run(*writer.split(), "out.csv", "--force")
        held[kind] = Path("out.csv").read_bytes()
        assert kind_of(Path("out.csv")) == (None if kind == "log" else kind)
    files.write("out.csv", {"kind": "dynamics"}, {})
    assert kind_of(Path("out.csv")) == "model"
    held["model"] = Path("out.csv").read_bytes()
    for kind, writer in WRITERS.items():
        for other, content in held.items():
            Path("out.csv").write_bytes(content)
            assert ("--force" in run(*writer.split(), "out.csv")) == (other != kind)
            assert other == kind or Path("out.csv").read_bytes() == content


@pytest.mark.parametrize("suffix", ["tsv", "parquet", "jsonl", "xlsx"])
def test_actions_replace_actions_in_every_format_but_not_a_log(run, suffix):
    act = "act", "p", "log.csv", "--output", f"a.{suffix}"
    assert "Wrote" in run(*act)
    assert "Wrote" in run(*act)
    ft.write_log(ft.read_log("log.csv"), f"a.{suffix}")
    assert "--force" in run(*act)
    Path(f"a.{suffix}").write_bytes(b"\xff\x00damaged")
    assert "--force" in run(*act)


def test_another_log_of_the_same_length_goes_beside_the_first(run):
    before = Path("log.csv").read_bytes()
    assert "log.1.csv" in run(*COLLECT, "log.csv", "--env-arg", "pay=3")
    assert Path("log.csv").read_bytes() == before
    assert set(ft.read_log("log.1.csv").rewards) == {0, 3}


def test_collect_keeps_its_steps_when_the_environment_fails(run):
    assert "the cable is out" in run(*COLLECT, "part.csv", "--env-arg", "breaks_at=6")
    assert pl.read_csv("part.csv")["action"].equals(pl.read_csv("log.csv")["action"][:5])
    with pytest.raises(EOFError) as caught:
        ft.collect(sys.modules["own_rig"].Rig(breaks_at=4), steps=8)
    assert len(caught.value.data) == 3


def test_a_failed_train_keeps_the_finished_policy_and_its_checkpoint_is_safe(run):
    finished = Path("p").read_bytes()
    train = "train", "own_rig:OwnRig-v0", "--steps", "600", "--env-arg", "breaks_at=260"
    for _ in range(2):
        assert "the cable is out" in run(*train, "--output", "p")
    assert Path("p").read_bytes() == finished
    assert [path.name for path in Path().glob("p*partial*")] == ["p.partial"]
    assert ft.load("p.partial").act(0) == 1
    for writer, name in [("policy", "policy.foretree"), ("log", "steps.parquet")]:
        assert "part of a checkpoint" in run(*WRITERS[writer].split(), f"p.checkpoint/{name}")


def test_mistakes_in_naming_an_environment_are_named(run):
    assert "'gain'" in run(*COLLECT, "x.csv", "--env-arg", "gain=2")
    assert "Rog" in run("collect", "own_rig:Rog", "--steps", "1", "--output", "x.csv")
    assert "gymnasium.Env" in run("collect", "os:getcwd", "--steps", "1", "--output", "x.csv")


def test_the_demo_keeps_another_log(run):
    Path("dryer.csv").write_text("my,own\n1,2\n")
    assert "--force" in run("demo", "--output", ".")
    assert [path.read_text() for path in Path().glob("dryer*")] == ["my,own\n1,2\n"]
    Path("results.md").write_text("Mine")
    assert "--force" in run("reproduce", "pixels", "--output", ".")


def test_every_command_can_be_forced_but_the_one_that_writes_nothing():
    commands = [
        *app.registered_commands,
        *app.registered_groups[0].typer_instance.registered_commands,
    ]
    lacking = [each.callback for each in commands if "force" not in each.callback.__annotations__]
    assert [each.__name__ for each in lacking] == ["check"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "p").write_text("old")
    path.chmod(mode)
    with replacing(path) as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & 0o077
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_on_macos_the_drive_is_told_to_flush(tmp_path, monkeypatch):
    calls = []
    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, request: calls.append(request))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    monkeypatch.setattr(sys, "platform", "darwin")
    with replacing(tmp_path / "p") as scratch:
        scratch.write_text("new")
    assert calls == [51, 51]  # the file, then its folder


def test_on_windows_a_pattern_of_columns_is_not_taken_for_files(run, monkeypatch):
    Path("observation_notes.txt").touch()
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    assert not run("check", "log.csv", "--observation", "obs*").startswith("Error")
