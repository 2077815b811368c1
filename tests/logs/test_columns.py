"""Actions, rewards, the choice of observations, history and allowed actions."""

import numpy as np
import polars as pl
import pytest
from gymnasium.spaces import Box
from logs.helpers import read

import foretree as ft
from foretree.support.errors import InputError

N = 200
RNG = np.random.default_rng(0)
X, Y, REWARD = RNG.normal(size=(3, N))
CHOICE = RNG.integers(3, size=N)
LOG = pl.DataFrame({"episode": np.arange(N) // 20, "x": X, "action": CHOICE, "reward": REWARD})


def changed(options=None, **columns):
    frame = LOG.with_columns(pl.Series(name, values) for name, values in columns.items())
    return read(frame, **{"episode_end": "terminal"} | (options or {}))


def test_kinds_of_action():
    assert changed(action=CHOICE * 40.0 + 10).action_space.labels == (10, 50, 90)
    assert changed(action=CHOICE > 0).action_space.labels == (False, True)
    assert changed(action=[f"{i % 20:03}" for i in range(N)]).action_space.labels[7] == "007"
    assert changed(action=Y).action_space.high == (Y.max(),)
    with pytest.raises(InputError, match=r"11 different whole numbers.*action_space"):
        changed(action=np.arange(N) % 11)
    both = changed({"action": ["u", "action"]}, u=Y)
    assert (both.action_space.names, both.actions.shape) == (("u", "action"), (N, 2))


def test_whole_numbers_stay_continuous_when_declared_so():
    doses = 10.0 + 4 * (CHOICE > 0)
    for declared, bounds in (("continuous", (10, 14)), (Box(0, 20, (1,)), (0, 20))):
        space = changed({"action_space": declared}, action=doses).action_space
        assert (*space.low, *space.high) == bounds
    with pytest.raises(InputError, match=r"row \d+, column 'action' is outside.*clip_actions"):
        changed({"action_space": Box(0, 12, (1,))}, action=doses)
    clipped = changed({"action_space": Box(0, 12, (1,)), "clip_actions": True}, action=doses)
    assert clipped.actions.max() == 12


@pytest.mark.parametrize(
    "column",
    [
        CHOICE,
        np.array(["stay", "go", "back"])[CHOICE],
        CHOICE == 1,
        np.where(CHOICE == 2, Y, np.nan),
        np.where((CHOICE == 2) | (X > 1.7), np.abs(Y), 0),
    ],
)
def test_a_cause_or_a_result_of_the_action_is_asked_about(column):
    with pytest.raises(InputError, match=r"'extra' gives away the action.*measured.*ignore"):
        changed(extra=column)
    assert changed({"ignore": "extra"}, extra=column).schema.columns == ["x"]
    report = ft.check(changed({"measured": "before"}, extra=column))
    assert report.observation == ["x", "extra"]
    assert any("'extra' gives away" in problem for problem in report.problems)


@pytest.mark.parametrize(
    "column",
    [
        (-100 * REWARD).round(2),
        np.exp(REWARD),
        REWARD.reshape(-1, 20).cumsum(axis=1).ravel(),
        REWARD.reshape(-1, 20)[:, ::-1].cumsum(axis=1)[:, ::-1].ravel(),
        REWARD.reshape(-1, 20).sum(axis=1).repeat(20),
    ],
)
def test_a_copy_of_the_reward_is_not_observed_unless_asked_for(column):
    data = changed(extra=column)
    assert data.schema.columns == ["x"]
    assert data.reading.left_out["extra"].startswith("gives away")
    report = ft.check(changed({"observation": ["x", "extra"]}, extra=column))
    assert any("'extra' gives away" in problem for problem in report.problems)


def test_state_that_shapes_the_reward_or_action_is_observed():
    grade = RNG.integers(2, size=N)
    slow = np.round(40 + np.cumsum(np.abs(Y)) / 20, 1)
    cases = [
        {"z": grade, "reward": 10 * grade + CHOICE},
        {"z": np.array(["A", "B"])[grade], "reward": 10 * grade + CHOICE + Y},
        {"z": slow, "reward": -np.abs(slow - 45.02)},
        {"z": Y, "action": Y > 0},
    ]
    for columns in cases:
        assert changed(**columns).schema.columns == ["x", "z"]


def test_bookkeeping_is_not_observed():
    data = changed(
        **{"": np.arange(N), "n": np.arange(N) + 7, "Time (s)": np.arange(N) * 0.3},
        ticket=[f"t{i}" for i in range(N)],
        logged=[f"2024-01-{1 + i // 20:02}" for i in range(N)],
        next_action=np.roll(CHOICE, -1),
        nothing=[None] * N,
        T=Y,
    )
    assert data.schema.columns == ["x", "T"]
    assert len(data.reading.left_out) == 7


def test_twins_choose_the_observation():
    twins = {"next_x": Y, "y": Y, "next_action": CHOICE}
    assert changed(**twins).schema.columns == ["x"]
    mixed = changed({"observation": "y,x"}, **twins)
    np.testing.assert_array_equal(mixed.next_observations[:19], np.c_[Y[1:20], Y[:19]])
    with pytest.raises(InputError, match="twin of 'level'"):
        changed(**twins, level=X, next_levle=Y)


def test_a_category_has_one_code_in_both_twins():
    data = changed(g=["a", "b", "c", "1"] * 50, next_g=["1"] * 200, next_x=Y)
    assert set(data.schema.unstack(data.next_observations)["g"]) == {"1"}


def test_limits():
    rows = 30_000
    frame = pl.DataFrame({"user": [f"u{i // 2}" for i in range(rows)], "action": np.arange(rows)})
    frame = frame.with_columns(reward=1.0)
    with pytest.raises(InputError, match="30,000 actions"):
        read(frame, episode="per-row", action_space="discrete")
    with pytest.raises(InputError, match="'user' has 15,000 categories"):
        read(frame.with_columns(action=1), episode="per-row")


def test_reward_expressions():
    np.testing.assert_allclose(changed({"reward": "-abs(X - 1)"}).rewards, -np.abs(X - 1))
    dotted = changed({"reward": 'pow(s.a, 2) * "b c"'}, **{"s.a": X, "b c": Y})
    np.testing.assert_allclose(dotted.rewards, X**2 * Y)
    gain = read(LOG, reward="next_x - x", episode_end="cutoff")
    np.testing.assert_allclose(gain.rewards, np.diff(X.reshape(-1, 20)).ravel())
    with pytest.raises(InputError, match=r"reward reads \['income'\].*ignore"):
        changed({"reward": "income - cost"}, income=Y + CHOICE, cost=REWARD)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rewad", "Did you mean 'reward'"),
        ("abs(xx)", "Did you mean 'x'"),
        ("x y", "expression"),
        ("__import__('os').getcwd()", "expression"),
        ("x in (select x from read_csv('other.csv'))", "cannot hold"),
        ("1 / (x - x)", "row 0.*infinite"),
    ],
)
def test_bad_reward_expressions(text, message):
    with pytest.raises(InputError, match=message):
        changed({"reward": text})


def test_history_stays_within_an_episode():
    frame = pl.DataFrame(
        {"episode": [1, 1, 1, 2], "x": [1, 2, 3, 9], "action": [0.5, 1.5, 2.5, 3.5]}
    )
    data = read(frame.with_columns(reward=0), history=2, episode_end="terminal")
    nan = np.nan
    assert data.schema.columns == ["x", "x[-1]", "action[-1]", "x[-2]", "action[-2]"]
    expected = [[1, 1, nan, 1, nan], [2, 1, 0.5, 1, nan], [3, 2, 1.5, 1, 0.5], [9, 9, nan, 9, nan]]
    np.testing.assert_array_equal(data.observations, expected)
    np.testing.assert_array_equal(data.next_observations[:2], expected[1:3])


def test_a_policy_with_history_remembers_a_cue(tmp_path):
    cues, guesses = np.random.default_rng(1).integers(2, size=(2, 100))
    frame = pl.DataFrame(
        {
            "episode": np.arange(200) // 2,
            "light": np.c_[cues, np.full(100, 5)].ravel(),
            "turn": np.array(["left", "right"])[np.c_[guesses[::-1], guesses].ravel()],
            "reward": np.c_[np.zeros(100), cues == guesses].ravel(),
        }
    )
    data = read(frame, action="turn", history=1, episode_end="terminal")
    ft.fitted_q_iteration(data, discount=0.9, iterations=2).save(tmp_path / "p")
    policy = ft.load(tmp_path / "p")
    for cue, turn in enumerate(["left", "right"]):
        earlier = [{"light": 5, "turn": "right"}, {"turn": "left", "light": cue}]
        assert policy.act({"light": 5}, history=earlier) == turn
    np.testing.assert_allclose(policy.q_values({"light": 0}, history=[]), 0.9)
    with pytest.raises(InputError, match="needs history"):
        policy.act({"light": 5})


def test_ways_to_say_what_was_allowed():
    expected = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 1]], bool)
    base = {"episode": [1] * 3, "x": [1, 2, 3], "action": ["a", "b", "c"], "reward": [0] * 3}
    flags = {f"may_{label}": expected[:, j] for j, label in reversed(list(enumerate("abc")))}
    for columns, option in [
        (flags, "may_*"),
        (flags, {label: f"may_{label}" for label in "abc"}),
        ({"legal": expected.astype(int).tolist()}, "legal"),
        ({"legal": [["c", "a"], ["b", "c"], ["a", "b", "c"]]}, "legal"),
        ({"legal": ["a|c", "B, c", "a;b;c"]}, "legal"),
    ]:
        data = read(pl.DataFrame(base | columns), allowed=option, episode_end="terminal")
        np.testing.assert_array_equal(data.allowed, expected)
        np.testing.assert_array_equal(data.next_allowed[:2], expected[1:])
        assert data.schema.columns == ["x"]
    with pytest.raises(InputError, match="row 1, column 'action'"):
        read(pl.DataFrame(base | {"ok": ["a", "a", "c"]}), allowed="ok", episode_end="terminal")


def test_blanks_and_new_categories_work_when_acting():
    grade = np.array(["A", "B"])[RNG.integers(2, size=N)]
    frame = LOG.with_columns(
        x=pl.Series(np.where(Y > 1, np.nan, X)),
        grade=pl.Series(grade),
        reward=pl.Series((grade == "A") + 1 == CHOICE),
    )
    policy = ft.fitted_q_iteration(
        read(frame, episode="per-row", ignore="episode"), discount=0, iterations=1
    )
    assert policy.act({"grade": "a", "x": None}) == policy.act({"x": 0.1, "grade": "A"}) == 2
    assert policy.act(pl.DataFrame({"Grade": ["B"], "x": [0.0]})).tolist() == [1]
    assert policy.act({"x": 0, "grade": "never seen"}) in (1, 2)


@pytest.mark.parametrize(
    "cells",
    [
        ["[1.5, 2]", "[-3e0, 4]"],
        ["[ 1.5  2. ]", "[-3.\n  4. ]"],
        ["(1.5, 2)", "(-3, 4)"],
        ["[np.float32(1.5), np.int64(2)]", "[np.float32(-3.0), 4]"],
    ],
)
def test_arrays_saved_as_text_are_numbers(cells, tmp_path):
    columns = {"state": cells, "next_state": cells[::-1], "action": ["[0.25]", "[0.5]"]}
    pl.DataFrame(columns | {"reward": [1, 0]}).write_csv(path := tmp_path / "log.csv")
    data = read(path)
    assert data.observations.tolist() == [[1.5, 2], [-3, 4]]
    assert data.next_observations.tolist() == [[-3, 4], [1.5, 2]]
    assert data.actions.tolist() == [[0.25], [0.5]]
    labelled = read(path, categorical="state", action_space="discrete")
    assert set(labelled.schema.fields[0].categories) == set(cells)
    assert labelled.actions.tolist() == ["[0.25]", "[0.5]"]


def test_a_reward_compares_labels_in_any_spelling():
    frame = pl.DataFrame({"x": [1, 5, 2, 2], "action": ["left", "Left", "left.", "right"]})
    data = read(frame, reward="case when action = 'LEFT' then 1 else 0 end", episode="per-row")
    assert data.rewards.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("option", ["code_*", "code_a,code_b"])
def test_labels_keep_their_digits_however_their_columns_are_named(option, tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "code_a,code_b,action,reward\n1.1,7,a,0\n1.10,007,b,1\n"
    )
    data = read(path, categorical=option, observation=option, episode="per-row")
    assert [set(each.categories) for each in data.schema.fields] == [{"1.1", "1.10"}, {"7", "007"}]


def test_the_return_to_come_is_a_giveaway_in_cut_off_episodes_too():
    to_come = REWARD.reshape(-1, 20)[:, ::-1].cumsum(axis=1)[:, ::-1].ravel()
    data = changed({"episode_end": "cutoff"}, extra=to_come)
    assert data.reading.left_out["extra"] == "gives away the reward"
