"""The commands that read and write tables."""

import inspect
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
from typer.main import get_command

import foretree as ft
from foretree.cli import app

LOG = (
    "grade;temp;valve;gain\n" + "A;1,5;=open();1\nA;1,5;shut;0\nB;2,5;=open();0\nB;2,5;shut;3\n" * 2
)
OPTIONS = ("--action", "valve", "--reward", "gain", "--episode", "per-row")


@pytest.fixture
def run(command, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return command


@pytest.fixture
def policy(run):
    data = ft.read_log("log.csv", action="valve", reward="gain", episode="per-row")
    ft.fitted_q_iteration(data, discount=0, iterations=1).save("p")


def test_every_keyword_of_read_log_is_an_option():
    options = [each.name for each in get_command(app).commands["check"].params]
    assert options[2:] == list(inspect.signature(ft.read_log).parameters)[1:]
    assert all(f"\n    {name}: " in ft.read_log.__doc__ for name in options[2:])


def test_check(run):
    assert "discrete: =open() (4), shut (4)" in run("check", "log.csv", *OPTIONS)
    report = json.loads(run("check", "log.csv", *OPTIONS, "--observation", "temp,grade", "--json"))
    assert (report["observation"], report["returns"]["mean"]) == (["temp", "grade"], 1)
    assert "Did you mean 'valve'" in run("check", "log.csv", "--action", "vlave")
    assert "--episode-end" in run("check", "log.csv", *OPTIONS[:4], "--episode", "per-file")
    assert run("check", "absent.csv") == "Error: absent.csv does not exist."


@pytest.mark.parametrize(
    ("space", "actions"),
    [
        ("3,1,0", {"3": 2, "1": 2, "0": 4}),
        ("-1:5", {"gain": [-1, 5]}),
        ("continuous", {"gain": [0, 3]}),
    ],
)
def test_action_spaces(run, space, actions):
    options = ("--action", "gain", "--reward", "temp", "--episode", "per-row", "--json")
    assert (
        json.loads(run("check", "log.csv", *options, "--action-space", space))["actions"] == actions
    )


def test_fit_prints_what_it_took_and_checks_choices(run):
    command = ("fit", "log.csv", *OPTIONS, "--discount", "0.9", "--output")
    assert "grade (2 categories), temp" in run(*command, "p")
    assert ft.load("p").actions == ["=open()", "shut"]
    assert "'horizn' is not a setting" in run(*command, "p", "--set", "horizn=1")
    assert "NAME=VALUE" in run(*command, "p", "--set", "horizon")
    assert "itself an input" in run(*command, "log.csv")


def test_act_matches_columns_by_name_and_keeps_text_as_text(run, policy, tmp_path):
    (tmp_path / "new.csv").write_text("Temp,id,GRADE\n2.5,007,b\n1.5,@x,A\n")
    printed = run("act", "p", "new.csv", "--keep", "id")
    assert (
        printed == "id,action,q_=open(),q_shut,unusual\n007,shut,0.0,3.0,\n'@x,'=open(),1.0,0.0,\n"
    )
    assert json.loads(run("act", "p", "new.csv", "--json"))[1]["action"] == "=open()"
    run("act", "p", "new.csv", "--output", "out.xlsx")
    sheet = zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "<t>=open()</t>" in sheet
    assert "<f>" not in sheet
    (tmp_path / "new.csv").write_text("temp,grade\n2.5,b\nwarm,A\n")
    assert "row 3, column 'temp'" in run("act", "p", "new.csv")
    (tmp_path / "new.csv").write_text("tmp,grade\n2.5,b\n")
    assert "Did you mean 'tmp'" in run("act", "p", "new.csv")


def test_act_builds_history_and_answers_in_the_order_of_the_table(run):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"episode": np.arange(40) // 8, "step": np.arange(40) % 8})
    frame = frame.with_columns(
        x=rng.normal(size=40), action=rng.integers(2, size=40), reward=rng.normal(size=40)
    )
    data = ft.read_log(frame, history=2, episode_end="terminal")
    policy = ft.fitted_q_iteration(data, discount=0.5, iterations=1)
    policy.save("p")
    order = rng.permutation(40)
    frame[order].write_csv("new.csv")
    answers = pl.read_csv(io.StringIO(run("act", "p", "new.csv")))
    np.testing.assert_allclose(answers[:, 1:-1], policy.q_values(data.observations)[order])


def test_act_flags_and_counts_unusual_rows(run, tmp_path):
    (tmp_path / "log.csv").write_text(LOG + LOG.partition("\n")[2] * 9)
    run("fit", "log.csv", *OPTIONS, "--discount", "0", "--output", "p")
    (tmp_path / "new.csv").write_text("grade,temp\nA,1.5\nB,2.5\nA,2.5\nB,90\nC,1.5\nA,\n")
    answers = json.loads(run("act", "p", "new.csv", "--json"))
    assert [row["unusual"] for row in answers] == [False, False, True, True, True, True]
    command = [sys.executable, "-m", "foretree", "act", "p", "new.csv"]
    assert (
        "3 of 6 rows are unlike" in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_collect(run, policy):
    command = ("collect", "CartPole-v1", "--steps", "5", "--output", "c.csv", "--policy", "p")
    assert "takes Discrete(2)" in run(*command)
    assert "50 rows" in run("collect", "CartPole-v1", "--steps", "50", "--output", "c.csv")
    expected = ft.collect("CartPole-v1", steps=50, seed=0).observations
    np.testing.assert_array_equal(ft.read_log("c.csv").observations, expected, strict=True)
    assert ".parquet" in run("collect", "CartPole-v1", "--steps", "50", "--output", "c.txt")


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        (["--help"], {"polars", "numba", "jax", "sklearn"}),
        (["act", "p", "log.csv"], {"jax", "sklearn"}),
    ],
)
def test_commands_import_only_what_they_need(policy, arguments, heavy):
    command = [sys.executable, "-X", "importtime", "-m", "foretree", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert heavy.isdisjoint(line.rpartition("|")[2].strip() for line in lines)


@pytest.mark.parametrize("source", [".", "*.csv"])
def test_a_log_given_by_folder_or_pattern_is_not_overwritten(run, tmp_path, source):
    run("fit", "log.csv", *OPTIONS, "--discount", "0", "--output", "p.foretree")
    assert "itself" in run("fit", source, *OPTIONS, "--discount", "0", "--output", "log.csv")
    assert "itself" in run("act", "p.foretree", source, "--output", "log.csv")
    assert (tmp_path / "log.csv").read_text() == LOG


def test_act_can_keep_an_array_that_it_also_observes(run, tmp_path):
    (tmp_path / "log.csv").write_text("id,s,action,reward\n007,[1 2],a,1\n008,[1 2],b,0\n")
    run("fit", "log.csv", "--episode", "per-row", "--discount", "0", "--output", "p")
    assert run("act", "p", "log.csv", "--keep", "*").splitlines()[1].startswith("007,[1 2],a,1,a,")
