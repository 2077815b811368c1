"""Trials as they are stored: stages side by side, dropouts, and actions in several columns."""

import io

import numpy as np
import polars as pl
import pytest
from export.helpers import Exported
from gymnasium.spaces import MultiDiscrete
from logs.helpers import assert_same, read

import foretree as ft
from foretree.support.errors import InputError

WIDE = pl.DataFrame(
    {
        "age": [30, 40, 50],
        "one": ["talk", "pill", "talk"],
        "mid": [1.5, 2.5, 3.5],
        "two": ["more", None, "less"],
        "end": [7.0, 8.0, 9.0],
    }
)
NAN = np.nan


def test_one_row_for_each_person():
    shuffled = WIDE.select("one", "two", "end", "mid", "age")
    with pytest.raises(InputError, match="does not show which are known"):
        read(shuffled, stages="one,two", reward="end")
    for frame, stages in (
        (WIDE, "one,two"),
        (WIDE, ["one", "two"]),
        (shuffled, ["age,one", "mid,two"]),
    ):
        data = read(frame, stages=stages, reward="end - age")
        seen = data.schema.unstack(data.observations)
        assert data.actions.tolist() == ["talk", "more", "pill", "talk", "less"]
        assert data.rewards.tolist() == [0, -23, -32, 0, -41]
        assert data.terminated.tolist() == [0, 1, 1, 0, 1]
        assert seen["one"].tolist() == [None, "talk", None, None, "talk"]
        np.testing.assert_array_equal(seen["mid"], [NAN, 1.5, NAN, NAN, 3.5])
        np.testing.assert_array_equal(data.next_observations[0], data.observations[1])


def test_each_stage_may_have_its_reward_and_its_propensity():
    frame = WIDE.with_columns(p=0.5, q=0.25)[[0, 2]]
    data = read(frame, stages="one,two", reward="mid,end", propensity="p,q")
    assert data.rewards.tolist() == [1.5, 7, 3.5, 9]
    assert data.propensities.tolist() == [0.5, 0.25] * 2


def test_stages_are_not_taken_for_one_joint_action():
    with pytest.raises(InputError, match=r"'mid'.*stages"):
        read(WIDE[[0, 2]], action="one,two", reward="end", episode="per-row")


def trial(seed, n=3_000):
    """The outcome's mean is 0.5. People who are doing badly leave, more so on the second drug."""
    rng = np.random.default_rng(seed)
    one, two = rng.integers(2, size=(2, n))
    start = rng.normal(size=n)
    mid = start + rng.normal(size=n)
    end = mid + two + 0.5 * rng.normal(size=n)
    frame = pl.DataFrame({"start": start, "one": one, "mid": mid, "two": two, "end": end})
    return frame, lambda x: pl.Series(rng.random(n) < 1 / (1 + np.exp(1 + 0.8 * x.to_numpy())))


def blanked(frame, rows, *names):
    return frame.with_columns(pl.when(~rows).then(name) for name in names)


@pytest.mark.parametrize("when", ["after the action", "before the action", "before the visit"])
def test_weights_make_up_for_those_who_left(when):
    frame, leaves = trial(0)
    left, names = {
        "after the action": (leaves(frame["mid"] - frame["two"]), ["end"]),
        "before the action": (leaves(frame["mid"]), ["two", "end"]),
        "before the visit": (leaves(frame["start"]), ["mid", "two", "end"]),
    }[when]
    options = {"stages": "one,two", "reward": "end"}
    with pytest.raises(InputError, match="set dropouts"):
        read(lost := blanked(frame, left, *names), **options)
    data = read(lost, dropouts=True, **options)
    ends = data.terminated
    assert (ft.check(data).dropouts, ends.sum()) == (left.sum(), (~left).sum())
    assert data.truncated.sum() == (0 if when == "before the visit" else left.sum())
    assert data.rewards[ends].mean() - frame["end"].mean() > 0.2
    weighted = np.average(data.rewards[ends], weights=data.weights[ends])
    assert weighted == pytest.approx(frame["end"].mean(), abs=0.07)


def test_people_with_no_row_for_the_last_stage_are_asked_about():
    frame, leaves = trial(1, 400)
    frame = frame.with_row_index("episode")
    first = frame.select("episode", step=0, x="start", action="one", reward=0.0)
    second = frame.select("episode", step=1, x="mid", action="two", reward="end")
    long = pl.concat([first, second.filter(~(left := leaves(frame["start"])))])
    with pytest.raises(InputError, match="stop early with no outcome"):
        read(long, episode_end="terminal")
    assert read(long, episode_end="terminal", dropouts=True).reading.dropouts == left.sum()
    assert read(long, episode_end="terminal", dropouts=False).terminated.sum() == 400


@pytest.mark.parametrize("speeds", [(0, 1, 2), ("off", "low", "high")])
def test_an_action_in_several_columns(command, tmp_path, speeds):
    rng = np.random.default_rng(0)
    fan, flap = rng.integers(3, size=120), rng.integers(2, size=120)
    columns = {"x": rng.integers(2, size=120), "fan": np.array(speeds)[fan], "flap": flap}
    pl.DataFrame(columns | {"reward": fan - flap}).write_csv("log.csv")
    data = read("log.csv", action="fan,flap", episode="per-row")
    assert (len(data.action_space), data.action_names) == (6, ("fan", "flap"))
    ft.write_log(data, "again.csv")
    assert_same(read("again.csv"), data)
    ft.fitted_q_iteration(data, discount=0, iterations=1).save("p")
    policy, best = ft.load("p"), {"fan": speeds[2], "flap": 0}
    assert policy.act({"x": 1}) == best
    assert policy.act({"x": [0, 1]})["fan"].tolist() == [speeds[2]] * 2
    assert pl.read_csv(io.StringIO(command("act", "p", "log.csv")))[0, :2].to_dicts() == [best]
    exported = Exported(policy, tmp_path)({"x": [1]})
    assert {name: exported[f"action.{name}"][0] for name in best} == best
    for same in (best, tuple(best.values()), f"flap=0,fan={speeds[2]}"):
        assert data.action_space.choices[data.action_space.encode(same)[0]] == (speeds[2], 0)


def test_joint_actions_from_arrays_and_from_a_space():
    actions, x = {"a": [0, 1, 1], "b": [2, 0, 2]}, np.zeros((3, 1))
    assert ft.Transitions(x, actions, x, x, [1] * 3).action_space.choices == (
        (0, 2),
        (1, 0),
        (1, 2),
    )
    data = ft.Transitions(x, actions, x, x, [1] * 3, action_space=MultiDiscrete([2, 3]))
    assert data.encoded_actions.tolist() == [2, 3, 5]


@pytest.mark.filterwarnings("ignore")
def test_dropouts_do_not_bias_the_estimate():
    frame, leaves = trial(2, 1_000)
    left, options = leaves(frame["mid"] - frame["two"]), {"stages": "one,two", "reward": "end"}
    data = read(blanked(frame, left, "end"), dropouts=True, **options)
    estimate = ft.evaluate(1, data, discount=1)
    assert estimate.low < 1 < estimate.high < 1.3
    assert frame.filter(~left, two=1)["end"].mean() > 1.3


@pytest.mark.filterwarnings("ignore")
def test_dropouts_do_not_mislead_the_learner():
    """The first drug is worse by 0.5, but those whom it fails leave, so it looks the better."""
    frame, leaves = trial(3, 1_500)
    harm = pl.col("one") * (2 * (pl.col("mid") - pl.col("start")) - 0.5)
    frame = frame.with_columns(pl.col("mid", "end") + harm)
    left = leaves(frame["mid"]) & (frame["one"] == 1)
    seen = frame.filter(~left).group_by("one").agg(pl.mean("end")).sort("one")["end"]
    assert seen[1] > seen[0] + 0.3
    data = read(blanked(frame, left, "end"), stages="one,two", reward="end", dropouts=True)
    starts = data.observations[~data.terminated]
    assert np.mean(ft.fit(data, discount=1, progress=False).act(starts) == 0) > 0.8
