import numpy as np
import pytest
from logs.helpers import CLEAN, saved

import foretree as ft

RNG = np.random.default_rng(0)
STATES = RNG.normal(size=(1500, 4))
RULE = STATES @ [1, -1, 0.5, 0.2]


def report_of(actions, states=STATES):
    rewards = RNG.normal(size=len(states))
    return ft.check(ft.Transitions(states, actions, rewards, states, np.ones(len(states))))


def test_the_counts(tmp_path):
    text = CLEAN.replace("1,true", "1,false").replace(",false,", ",true,")
    report = ft.check(saved(tmp_path, text), action_space=["left", "right", "wait"])
    assert (report.rows, report.transitions, report.episodes, report.terminated) == (5, 4, 2, 1)
    assert report.actions == {"left": 2, "right": 2, "wait": 0}
    assert (report.blanks, report.constant) == (["temp"], ["open"])
    assert "never tried: 'wait'" in str(report)
    assert "row 6" in str(report)


@pytest.mark.parametrize(
    ("actions", "tried"),
    [
        (RULE > 0, False),
        (STATES[:, 2] > 0.3, False),
        (np.zeros(1500, int), False),
        (np.digitize(RULE, [-1, 1]), False),
        (RULE, False),
        (RULE.clip(-2, 2), False),
        ((RULE > 0) ^ (RNG.uniform(size=1500) < 0.1), True),
        ((STATES[:, 0] > 0.8) & (RNG.uniform(size=1500) < 0.5), True),
        (RNG.integers(5, size=1500), True),
        (RNG.uniform(size=1500) < 0.03, True),
        (RULE + 0.3 * RNG.normal(size=1500), True),
    ],
)
def test_overlap(actions, tried):
    report = report_of(actions)
    assert report.overlap.startswith("different actions were tried") == tried
    assert bool(report.problems) != tried


def test_overlap_in_a_few_states():
    states = RNG.integers(12, size=(600, 1))
    assert "hardly ever" in report_of(states[:, 0] % 3, states).overlap
    assert not report_of(RNG.integers(3, size=600), states).problems


def test_a_misspelt_label_and_duplicates():
    assert "'lefft'" in report_of(["lefft", *RNG.choice(["left", "right"], 1499)]).problems[0]
    rows = np.array([0, 1, 2, 1, 1])
    data = ft.Transitions(STATES[rows], rows, rows, STATES[rows], np.ones(5))
    assert ft.check(data).duplicates == 2


def test_fit_runs_the_checks():
    data = ft.Transitions(STATES[:60], STATES[:60, 0] > 0, RULE[:60], STATES[:60], np.ones(60))
    with pytest.warns(UserWarning, match="hardly ever"):
        ft.fit(data, discount=0.9)


def test_the_public_logs(public_data):
    keys = {"episode": "mdp_id", "time": "sequence_number", "time_limit": 200}
    for name, counts, mean in [
        ("cartpole", (3470, 29, 20), 119.655),
        ("pendulum", (8600, 43, 0), -424.275),
    ]:
        folder = public_data / "reagent"
        for report in (
            ft.check(folder / f"{name}.csv"),
            ft.check(folder / f"{name}_training.json.bz2", **keys),
        ):
            assert (report.transitions, report.episodes, report.terminated) == counts
            assert report.returns["mean"] == pytest.approx(mean, abs=1e-3)
            assert not report.problems


def test_the_public_bandit_log(public_data):
    data = ft.read_log(
        public_data / "open_bandit" / "thompson.csv",
        action="item_id",
        reward="click",
        propensity="propensity_score",
        episode="per-row",
        action_space="discrete",
    )
    assert (data.rewards / 34 / data.propensities).mean() == pytest.approx(0.003008626)
    assert len(data.schema.columns) == 39


def test_the_public_heater_logs(public_data):
    options = {"episode": "per-file", "episode_end": "cutoff", "action_space": "continuous"}
    report = ft.check(public_data / "tclab", action="Q1", reward="-abs(T1 - 45)", **options)
    assert (report.episodes, report.rows - report.transitions) == (12, 12)
    assert (report.observation, report.constant) == (["T1", "T2", "Q2"], ["Q2"])
    assert not any("gives away" in problem for problem in report.problems)
