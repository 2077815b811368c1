"""The reader keeps what it cannot rule out, and asks where a guess would matter."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from logs.helpers import pairs, read, saved

import foretree as ft
from foretree.support.errors import InputError

N = 240
RNG = np.random.default_rng(3)
X, NOISE = RNG.normal(size=(2, N))
COIN = RNG.integers(2, size=N)
RUN = {"episode": "per-file", "episode_end": "cutoff"}


def one_step(options=None, **columns):
    rows = len(next(iter(columns.values())))
    frame = pl.DataFrame({"action": COIN[:rows], "reward": NOISE[:rows]} | columns)
    return read(frame, episode="per-row", **options or {})


@pytest.mark.parametrize(
    "name",
    ["day", "hour", "days_to_next_service", "next_service", "propensity_to_buy", "pipe_ID", "id",
     "index", "Ts", "lead_time", "time_left", "end", "timeout", "row"],
)  # fmt: skip
def test_no_name_drops_a_column(name):
    steps = np.arange(N) % 6
    frame = pl.DataFrame({"episode": np.arange(N) // 6, "action": COIN, "reward": NOISE})
    for values in (steps, np.abs(X), *([5 - steps] if "_" in name else [])):
        data = read(frame.with_columns(pl.Series(name, values)), episode_end="terminal")
        assert data.schema.columns == [name]


def test_an_hour_may_pass_midnight():
    hours = (np.arange(N) + 20 * (np.arange(N) // 8)) % 24
    frame = pl.DataFrame({"episode": np.arange(N) // 8, "hour": hours, "action": COIN, "reward": X})
    assert read(frame, episode_end="terminal").observations[:, 0].tolist() == hours.tolist()


def test_what_decides_among_groups_of_actions_is_kept():
    responds = X > 0
    actions = np.array([["add", "swap"], ["keep", "stop"]])[responds * 1, COIN]
    assert one_step(responds=responds, action=actions).schema.columns == ["responds"]
    actions = np.where(responds, "keep", actions)
    offers = np.where(responds, "keep", "add|swap")
    data = one_step({"allowed": "offers"}, responds=responds, action=actions, offers=offers)
    assert data.schema.columns == ["responds"]


@pytest.mark.parametrize("twin", ["NextRoom", "nextRoom", "Next Room", "room_next", "Room (next)"])
def test_spellings_of_a_twin(twin):
    assert pairs(one_step(**{"Room": [1, 2], twin: [2, 5]})) == [(1, 2), (2, 5)]


def test_a_forecast_is_not_taken_for_a_twin():
    with pytest.raises(InputError, match=r"'price_next'.*'level'.*observation"):
        one_step(price=X, price_next=NOISE * X, level=-X)


@pytest.mark.parametrize("order", ["before arm after", "arm before after", "after before arm"])
def test_the_baseline_of_a_change_is_observed_but_not_its_end(order):
    frame = pl.DataFrame({"before": X, "arm": COIN, "after": X + 2 * COIN + NOISE})
    options = {"action": "arm", "reward": "before - after", "episode": "per-row"}
    report = ft.check(frame.select(order.split()), **options)
    assert report.observation == ["before"]
    assert "taken as known before the decision" in " ".join(str(report).split())


def test_a_baseline_that_steered_the_choice_is_not_taken_for_the_result():
    frame = pl.DataFrame({"before": X + COIN, "action": COIN, "after": NOISE})
    with pytest.raises(InputError, match=r"\['before', 'after'\].*ignore"):
        read(frame, reward="before - after", episode="per-row")


@pytest.mark.parametrize("reward", ["-abs(room - 23)", "-abs(next_room - 23)", "comfort"])
def test_readings_from_the_end_of_each_interval(reward):
    wanted, room = np.random.default_rng(0).uniform(18, 26, N), [21.0]
    for setting, noise in zip(wanted, NOISE, strict=True):
        room.append(0.3 * room[-1] + 0.7 * setting + 0.1 * noise)
    comfort = -np.abs(np.array(room[1:]) - 23)
    frame = pl.DataFrame({"room": room[1:], "action": wanted, "comfort": comfort})
    options = {"reward": reward, "observation": "room", **RUN}
    with pytest.raises(InputError, match="measured='after'"):
        read(frame, **options)
    data = read(frame, measured="after", **options)
    assert pairs(data) == list(pairwise(room[1:]))
    np.testing.assert_array_equal(data.actions[:, 0], wanted[1:])
    np.testing.assert_array_equal(data.rewards, comfort[1:])


@pytest.mark.parametrize("dither", [0, 0.1, 1])
def test_a_controller_that_reacts_is_not_taken_for_that(dither):
    rng, level, total, rows = np.random.default_rng(0), 0.0, 0.0, []
    for step in range(600):
        seen, target = level + 0.3 * rng.normal(), step // 150 % 2 * 4.0
        total += 0.1 * (target - seen)
        rows.append((seen, target, valve := 2 * (target - seen) + total + dither * rng.normal()))
        level += (valve - level) / 20
    frame = pl.DataFrame(rows, ["level", "target", "action"], orient="row")
    assert read(frame, reward="-abs(level - target)", **RUN).schema.columns == ["level", "target"]


@pytest.mark.parametrize(
    "labels", [("AA", "Aa", "aa"), ("mW", "MW"), ("AABB", "aabb"), ("mPa", "MPa"), ("b1", "B1")]
)
def test_letter_case_can_be_the_meaning(labels):
    column = list(labels) * 6
    with pytest.raises(InputError, match="categorical"):
        one_step(kind=column)
    direct = ft.Transitions(
        {"kind": column}, column, X[: len(column)], {"kind": column}, [1] * len(column)
    )
    declared = one_step({"categorical": "kind", "action_space": labels}, kind=column, action=column)
    for data in (direct, declared):
        assert data.actions.tolist() == column
        assert data.schema.unstack(data.observations)["kind"].tolist() == column


def test_words_merge_and_that_is_reported():
    data = one_step(side=["Left", "left", "left.", "ON", "on", "on"])
    assert data.schema.unstack(data.observations)["side"].tolist() == ["Left"] * 3 + ["on"] * 3
    assert sum("were taken as" in note for note in data.reading.notes) == 2


def test_letters_are_booleans_only_in_their_pairs():
    data = one_step(a=list("NTYF"), b=list("YNNY"), c=list("TNTN"))
    assert [field.categories is None for field in data.schema.fields] == [False, True, False]


@pytest.mark.parametrize(
    "ending",
    ["6,Total,4.5", "2,Average,1.5\n\n", "6,,4.5", "6,Sum,4.5\n2,Mean,1.5", "End of report"],
)
def test_a_summary_row_is_asked_about(tmp_path, ending):
    path = saved(tmp_path, "x,action,reward\n1,a,1\n2,b,0.5\n3,b,3\n" + ending)
    with pytest.raises(InputError, match=r"row 5.*footer"):
        read(path, episode="per-row")
    rows = len(ending.strip().splitlines())
    assert read(path, episode="per-row", footer=rows).actions.tolist() == ["a", "b", "b"]


def test_subtotals_and_bare_means_are_asked_about(tmp_path):
    rows = "1,a,1\n2,b,0.5\n4,b,3\n"
    for text, row in ((rows + "7,Subtotal,4.5\n" + rows * 3, 5), (rows + "2.33333,,1.5", 5)):
        with pytest.raises(InputError, match=rf"row {row} looks like.*footer"):
            read(saved(tmp_path, "x,action,reward\n" + text), episode="per-row")


@pytest.mark.parametrize("steps", [1, 6])
def test_a_result_that_the_action_moves_both_ways_is_not_observed(steps):
    columns = {"episode": np.arange(N) // steps, "x": X, "action": COIN}
    sales, cost = (2 * COIN - 1) * X + NOISE, COIN + NOISE[::-1]
    with pytest.raises(InputError, match=r"\['sales', 'cost'\].*ignore"):
        read(
            columns | {"sales": sales, "cost": cost}, reward="sales - cost", episode_end="terminal"
        )


def test_a_propensity_score_is_told_by_its_numbers():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([8, 4, 2], 2_000)
    action = (chances.cumsum(axis=1) < rng.random((2_000, 1))).sum(axis=1)
    columns = {"action": action, "reward": rng.normal(size=2_000), "x": chances[:, 1]}
    own = columns | {"propensity_score": chances[np.arange(2_000), action]}
    assert read(own, episode="per-row").schema.columns == ["x"]
    with pytest.raises(InputError, match="propensity="):
        read(columns | {"propensity_score": chances[:, 0]}, episode="per-row")


def test_a_year_may_end_at_24_00():
    stamps = ["12/31 23:00", "12/31 24:00", "01/01 01:00"]
    frame = pl.DataFrame({"at": stamps, "x": range(3)}).with_columns(action=0, reward=0)
    for style in (None, "%m/%d %H:%M"):
        assert pairs(read(frame, time="at", time_format=style, **RUN)) == [(0, 1), (1, 2)]


def test_an_action_may_be_called_total():
    assert len(one_step(action=["total", "partial"] * 20)) == 40


@pytest.mark.parametrize(
    "minutes", [(100, 125, 150, 175, 140, 165, 190), (90, 120, 150, 120, 150, 180)]
)
def test_the_end_of_summer_time_is_not_sorted_away(minutes):
    stamps = [f"2031-10-26 {m // 60:02}:{m % 60:02}" for m in minutes]
    frame = pl.DataFrame({"at": stamps, "x": range(len(stamps))}).with_columns(action=0, reward=0)
    with pytest.raises(InputError, match=r"summer time.*row-order"):
        read(frame, time="at", **RUN)
    assert pairs(read(frame, time="row-order", **RUN))[2:4] == [(2, 3), (3, 4)]


@pytest.mark.parametrize("clock", [[22, 23, 0, 1], ["11:50", "12:50", "01:50", "02:50"]])
def test_a_clock_that_starts_again_is_not_sorted_away(clock):
    frame = pl.DataFrame({"at": clock, "x": range(4)}).with_columns(action=0, reward=0)
    with pytest.raises(InputError, match=r"row 2, column 'at' goes back.*row-order"):
        read(frame, time="at", **RUN)


def test_a_year_that_may_come_first_is_asked_about():
    frame = pl.DataFrame({"at": ["24/01/30", "24/01/31", "24/02/01"], "x": [1, 2, 3]})
    frame = frame.with_columns(action=0, reward=0)
    with pytest.raises(InputError, match="time_format"):
        read(frame, time="at", **RUN)
    assert pairs(read(frame, time="at", time_format="%y/%m/%d", **RUN)) == [(1, 2), (2, 3)]
