import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import foretree as ft
from foretree.cli import app
from foretree.experiments.anticipation_runs import (
    Condition,
    Outcome,
    regression_line,
    run,
    run_all,
    success_curve,
    success_rates,
)
from foretree.learners.published import maire_learner
from foretree.support.errors import InputError

TRIAL = Condition("Khepera", "sgd", horizon=1, seed=0, warmup=4, episodes=12)


def invoke(folder, *options):
    return CliRunner().invoke(app, ["reproduce", "anticipation", "--output", str(folder), *options])


def test_curves_and_lines_by_hand():
    rising = Outcome(TRIAL, [False] * 10 + [True, False] * 5 + [True] * 10, 0, False)
    perfect = Outcome(TRIAL, [True] * 30, 0, False)
    assert success_rates([rising, perfect]).tolist() == [50, 100]
    episodes, rates = success_curve([rising, perfect])
    assert (episodes.tolist(), rates.tolist()) == ([5.5, 15.5, 25.5], [50, 75, 100])
    assert regression_line([rising, perfect]) == pytest.approx((2.5, 50 - 2.5 * 5.5))


def test_a_run_reports_what_the_algorithm_did_in_any_process():
    policy = ft.anticipative_rl("foretree/Khepera-v0", episodes=12, warmup=4, horizon=1)
    successes = (policy.learning_curve[:, 1] > -1.495).tolist()
    assert run(TRIAL) == Outcome(TRIAL, successes[4:], np.mean(successes[:4]), False)
    assert list(run_all([TRIAL], 2)) == [run(TRIAL)]


def test_a_blow_up_is_counted_and_ends_the_successes(monkeypatch):
    monkeypatch.setattr(maire_learner, "WEIGHT_LIMIT", 0)
    outcome = run(TRIAL)
    assert outcome.blew_up
    assert outcome.successes == [False] * 8


def test_the_command_writes_figures_tables_and_every_run(tmp_path):
    options = "--seeds 1 --episodes 8 --horizon 1 --n-jobs 1 --json"
    done = invoke(tmp_path, *options.split())
    assert done.exit_code == 0, done.output
    printed = json.loads(done.stdout)
    results = printed["results"]
    assert [each["Scripted"] for each in printed["without_learning"].values()] == [100] * 3
    runs = [json.loads(line) for line in (tmp_path / "runs.jsonl").read_text().splitlines()]
    assert len({(each["task"], each["optimizer"]) for each in results}) == 6
    assert [each["success"] for each in results] == [[25 * sum(r["successes"])] for r in runs]
    row = (tmp_path / "results.md").read_text().splitlines()[4].split("|")
    assert [cell.strip() for cell in row[1:4]] == [
        "Khepera",
        "SGD",
        f"{results[0]['success'][0]:g}",
    ]
    for name in ("figures-3-4", "figure-5", "thruster"):
        with Image.open(tmp_path / f"{name}.png") as image:
            assert np.asarray(image).std() > 10


@pytest.mark.parametrize(
    ("option", "value"), [("episodes", 1), ("warmup", 0), ("horizon", 0), ("n-jobs", 0)]
)
def test_a_bad_option_is_named_before_anything_is_written(tmp_path, option, value):
    error = invoke(tmp_path / "new", f"--{option}", str(value)).exception
    assert isinstance(error, InputError)
    assert option.replace("-", "_") in str(error)
    assert not (tmp_path / "new").exists()
