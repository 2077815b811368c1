"""`foretree evaluate`, and the estimate that `foretree fit` gives."""

import json

import pytest
from evaluation.worlds import ladder, ladder_value

import foretree as ft


@pytest.fixture
def run(command):
    for name, seed in (("log.csv", 0), ("later.csv", 1)):
        ft.write_log(ladder(200, seed), name)
    return command


def near(estimate, value):
    return estimate["low"] <= value <= estimate["high"]


def test_fit_judges_its_policy_fairly_and_evaluate_agrees(run, tmp_path):
    fitting = "fit", "log.csv", "--discount", "0.9", "--output", "p"
    estimate = json.loads(run(*fitting, "--json", "--report", "fit.html"))["estimate"]
    value = ladder_value(ft.load("p").act([0, 1, 2, 3]))
    assert near(estimate, value)
    assert "trained again" in estimate["notes"][0]
    assert json.loads(run("evaluate", "p", "log.csv", "--json")) == estimate
    later = json.loads(run("evaluate", "p", "later.csv", "--json", "--report", "later.html"))
    assert near(later, value)
    assert later["episodes"] == 200
    for page in ("fit.html", "later.html"):
        assert "Better than logged practice" in (tmp_path / page).read_text("utf-8")
    assert "Verdict" not in run(*fitting, "--no-evaluate")


def test_one_action_always(run):
    options = "--always", "1", "--discount", "0.9", "--json"
    assert near(json.loads(run("evaluate", "log.csv", *options)), ladder_value(1))
    assert near(
        json.loads(run("evaluate", "log.csv", *options, "--horizon", "4")), ladder_value(1, 4)
    )
    assert json.loads(run("evaluate", "CartPole-v1", *options, "--horizon", "2"))[
        "value"
    ] == pytest.approx(1.9)
    for _ in range(2):  # the second page replaces the first
        assert "Wrote" in run("evaluate", "CartPole-v1", *options[:-1], "--report", "run.html")
    assert "Cannot tell" in run("evaluate", "log.csv", "--always", "7", "--discount", "0.9")


def test_a_baseline_is_an_action_or_a_saved_policy(run):
    ft.fitted_q_iteration(ladder(200, 0), discount=0.9, iterations=1).save("p")
    options = "later.csv", "--always", "1", "--discount", "0.9", "--json", "--baseline"
    estimate = json.loads(run("evaluate", *options, "0", "--by", ft.load("p").columns[0]))
    assert estimate["verdict"] == "Better than always 0"
    assert estimate["gain_low"] <= ladder_value(1) - ladder_value(0) <= estimate["gain_high"]
    assert estimate["comparisons"][0]["verdict"] == "Better than logged practice"
    assert estimate["subgroups"]["0"]["episodes"] == 200
    assert json.loads(run("evaluate", *options, "p"))["baseline"] == "the baseline"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate log.csv", "Give a policy"),
        ("evaluate log.csv later.csv", "not a foretree policy"),
        ("evaluate log.csv --always 1", "Set discount"),
        ("evaluate log.csv --always 1 --discount 1 --by sex", "observed column"),
        ("evaluate CartPole-v1 --always 1 --discount 1 --baseline 0", "apply to a log"),
        ("evaluate log.csv --always 1 --report log.csv", "itself"),
        ("evaluate CartPole-v1 --always 1 --reward r", "only to a log"),
        ("fit log.csv --discount 0.9 --output p --report p", "different files"),
        ("fit log.csv --discount 0.9 --output p --report no/r.html", "does not exist"),
    ],
)
def test_mistakes_are_named_before_the_work(run, tmp_path, words, message):
    assert message in run(*words.split())
    assert not (tmp_path / "p").exists()
