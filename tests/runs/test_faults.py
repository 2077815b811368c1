"""The command line under real signals, kills and a full disk."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from runs.plant import Plant, recorded, rows
from typer.testing import CliRunner

import foretree as ft
from foretree.cli import app
from foretree.runs.checkpoint import read_checkpoint

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")

TRAIN = "train runs.plant:Plant-v0 --discount 0.5 --set model=false --set trees=3 --output p"
#: A background job inherits an ignored SIGINT, and Python then leaves it ignored.
MAIN = """
import resource, signal
from foretree.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
{}
main()
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))


def start(command, fault="0", setup=""):
    arguments = [sys.executable, "-c", MAIN.format(setup), *command.split()]
    return subprocess.Popen(
        arguments, env=os.environ | {"FAULT": fault}, stderr=subprocess.PIPE, text=True
    )


def run(command, **options):
    with start(command, **options) as process:
        message = process.communicate(timeout=200)[1]
    assert "Traceback" not in message
    return process.returncode, message


def invoke(command):
    return CliRunner().invoke(app, command.split())


def test_kills_lose_no_step_and_a_finished_run_is_set_aside():
    command = f"{TRAIN} --steps 2000 --force"
    Path("p").write_text("earlier")
    assert run(command, fault="300 SIGKILL")[0] == -signal.SIGKILL
    assert rows(read_checkpoint("p.checkpoint")) == recorded(".")
    assert len(ft.load("p.checkpoint/policy.foretree").training.rows) == 250

    # This kill comes from outside, at no chosen instant. The fault is for a run that outruns it.
    with start(command, fault="1500 SIGKILL") as process:
        while Path("p.checkpoint/steps.journal").read_bytes().count(b"\n") < 400:
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
        assert "299 steps are done, 1,701 to go" in process.stderr.read()
    stored, taken = rows(read_checkpoint("p.checkpoint")), recorded(".")
    assert stored in (taken, taken[:-1])  # a step may have been under way
    assert Path("p").read_text() == "earlier"

    assert "Resuming from" in invoke(command).stderr
    trials = stored + recorded(".")[len(taken) :]
    assert rows(ft.read_log("p.run-1")) == trials
    assert len({tuple(trial[:2]) for trial in trials}) == len(ft.load("p").training.rows) == 2000

    afresh = invoke(f"{TRAIN} --steps 20 --json")
    assert json.loads(afresh.stdout)["checkpoint"] == "p.run-2"
    assert "Resuming" not in afresh.stderr
    assert len(ft.load("p").training.rows) == 20
    assert len(read_checkpoint("p.run-1")) == 2000


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_keeps_the_policy_of_train(name):
    status, message = run(f"{TRAIN} --steps 600", fault=f"300 {name}")
    assert status == 130
    assert "best policy so far is in p" in message
    assert "same command resumes" in message
    assert len(ft.load("p").training.rows) == len(ft.read_log("p.checkpoint")) == 299


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_keeps_the_policy_of_fit(name):
    ft.write_log(ft.collect(Plant(), steps=300), "log.csv")
    after_one_round = f"""
import foretree.learners.discrete.offline as offline
policies = offline.policies
def interrupted(*given, **more):
    yield next(policies(*given, **more))
    signal.raise_signal(signal.{name})
offline.policies = interrupted
"""
    command = "fit log.csv --discount 0.5 --set model=false --output p"
    assert run(command, setup=after_one_round)[0] == 130
    assert ft.load("p").act([[-0.8, 0], [0.8, 0]]).tolist() == [0, 1]


@pytest.mark.parametrize("error", ["RuntimeError", "EOFError"])
def test_an_environments_error_is_named(error):
    status, message = run(f"{TRAIN} --steps 600", fault=f"11 {error}")
    assert status == 1
    assert f"The environment raised {error} at step 11: the valve is stuck" in message
    assert "plant.py, line" in message
    assert rows(ft.read_log("p.checkpoint")) == recorded(".")


@pytest.mark.parametrize(("limit", "file"), [(8_000, "steps.journal"), (60_000, "policy.foretree")])
def test_a_full_disk_stops_the_run_and_damages_nothing(limit, file):
    Path("p").write_text("earlier")
    command = f"{TRAIN} --steps 280 --force".replace("trees=3", "trees=40 --set node_size=2")
    limited = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    assert invoke(command.replace("--output p", "--output warm")).exit_code == 0  # compiled code
    Path("trials.jsonl").unlink()
    status, message = run(command, setup=limited)
    assert status == 1
    assert file in message.splitlines()[-1]
    assert Path("p").read_text() == "earlier"
    stored = rows(read_checkpoint("p.checkpoint"))
    assert stored == recorded(".") != []
    assert not [*Path().glob(".*"), *Path("p.checkpoint").glob(".*.*")]
    assert invoke(command).exit_code == 0
    assert rows(read_checkpoint("p.run-1"))[: len(stored)] == stored


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--output no/p", "does not exist"),
        ("--output pipe", "not an ordinary file"),
        ("--checkpoint no/c", "does not exist"),
        ("--checkpoint p", "own checkpoint"),
        ("--report no/r.html", "does not exist"),
        ("--report p", "different files"),
        ("--log log.csv --output log.csv", "itself an input"),
        ("--log log.csv", "with --observation"),
        ("--reward pay", "only with --log"),
        ("--set colour=red", "not a setting"),
    ],
)
def test_a_bad_path_or_option_is_reported_before_any_step(options, message):
    os.mkfifo("pipe")
    Path("log.csv").write_text("y,x,action,reward,next_y,next_x\n0.5,0.1,1,1,0.2,0.3\n")
    assert message in str(invoke(f"{TRAIN} --steps 9 {options}").exception)
    assert sorted(os.listdir()) == ["log.csv", "pipe"]


@pytest.mark.filterwarnings("ignore:.*in this order")
def test_starting_from_a_log_with_a_named_checkpoint():
    lines = [
        f"{y},{x},{action:.0f},{pay}" for x, y, action, pay in rows(ft.collect(Plant(), steps=400))
    ]
    Path("log.csv").write_text("\n".join(["y,x,valve,pay", *lines]))
    options = "--log log.csv --action valve --reward pay --episode per-row --observation x,y"
    command = f"{TRAIN} --steps 9 --checkpoint c {options}"
    assert invoke(command).exit_code == 0
    assert ft.load("p").act([[-0.8, 0.8], [0.8, -0.8]]).tolist() == [0, 1]
    assert "9 steps are done, so no new one is taken" in invoke(command).stderr
    assert len(recorded(".")) == 9
    assert invoke(f"{TRAIN} --steps 5 --log c").exit_code == 0
    assert len(ft.load("p").training.rows) == 14


@pytest.mark.parametrize("episodes", [0, 5])
def test_a_report_costs_no_episode_unless_asked(episodes):
    done = invoke(f"{TRAIN} --steps 70 --report r.html --test-episodes {episodes} --json")
    assert done.exit_code == 0, done.exception
    assert len(recorded(".")) == 70 + 7 * episodes
    assert ("estimate" in json.loads(done.stdout)) == bool(episodes)
    assert ("Not evaluated" in Path("r.html").read_text("utf-8")) == (not episodes)
