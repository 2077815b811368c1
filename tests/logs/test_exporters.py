"""One short run, as particular programs and instruments export it."""

import json
import warnings
from datetime import datetime, timedelta

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata
import scipy.io
from logs.helpers import pairs, read, saved

import foretree as ft
from foretree.support.errors import InputError

U, Y = [0.5, 1.5, 2.5, 3.5, 4.5], [3.0, 1.0, 4.0, 2.0, 5.0]
PAIRS = [(3, 1), (1, 4), (4, 2), (2, 5)]
TIMES = [datetime(2024, 3, 31, 23, 50) + timedelta(minutes=5 * i) for i in range(5)]
RUN = {"action": "u", "reward": "next_y", "episode": "per-file", "episode_end": "cutoff"}


def wide(line, rows=range(5)):
    return "".join(line.format(i=i, t=TIMES[i], u=U[i], y=Y[i]) + "\n" for i in rows)


def long(line, names="yu"):
    series = {"y": Y, "u": U}
    rows = ((k, t, x) for k in names for t, x in zip(TIMES, series[k], strict=True))
    return "".join(line.format(k=k, t=t, x=x, s=int(t.timestamp())) + "\n" for k, t, x in rows)


SEGMENT = "\t\nChannels\t2\t\nSamples\t{}\t{}\n***End_of_Header***\t\nX_Value\tu\tX_Value\ty\n"
CHANNELS = "0.{i}\t{u}\t0.{i}\t{y}"
TEXTS = {
    "LabVIEW's segments": "LabVIEW Measurement\t\nSeparator\tTab\n"
    + (SEGMENT.format(3, 3) + wide(CHANNELS, [0, 1, 2]))
    + (SEGMENT.format(2, 2) + wide(CHANNELS, [3, 4])),
    "a logger that restarts": "u,y\n"
    + wide("{u},{y}", [0, 1])
    + "u,y\n"
    + wide("{u},{y}", [2, 3, 4]),
    "two rows of units": '"TOA5","CR1000"\n"TIMESTAMP","y","u"\n"TS","C","V"\n"","Avg",""\n'
    + wide('"{t}",{y},{u}'),
    "comments": "# u y\n"
    + wide("{u} {y}", [0, 1])
    + "# pause\n"
    + wide("{u} {y}", [2, 3, 4])
    + "# end",
    "an unused end": "u,y\n" + wide("{u},{y}") + "\0" * 99,
    "Fortran's exponents": "u y\n" + wide("{u}D+00 {y}D+00"),
    "padded signs": "u,y\n" + wide("+ {u},+ {y}"),
    "JSON by column": pd.DataFrame({"u": U, "y": Y}).to_json(indent=1),
    "JSON round its rows": json.dumps(
        {"id": 7, "feeds": [{"u": u, "y": y} for u, y in zip(U, Y, strict=True)]}
    ),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_files(tmp_path, form):
    data = read(saved(tmp_path, TEXTS[form]), **RUN)
    assert (data.schema.columns, pairs(data), data.actions[:, 0].tolist()) == (["y"], PAIRS, U[:4])


def test_names_must_fit_a_file_of_tabs_and_spaces(tmp_path):
    path = saved(tmp_path, wide("  {i}  {u}\t {y}\t"))
    assert pairs(read(path, names="step,u,y", **RUN)) == PAIRS
    for names, message in (("u,y", "3 field"), ("step,u,y,z", "names has 4")):
        with pytest.raises(InputError, match=message):
            read(path, names=names, **RUN)


@pytest.mark.parametrize(
    "stamp",
    [
        *("{t:%a %b %d %H:%M:%S %Y}", "{t:%a, %d %b %Y %H:%M:%S} +0000", "{t:%d%b%Y:%H:%M:%S}"),
        *("{t} EST", "{t} +0000 UTC", "{t:%a %b %d %Y %H:%M:%S} GMT+0100 (CET)", "{t}:250"),
        *("{t:%Y%m%dT%H%M%S}", "{t:%Y%m%d%H%M}", "{t:%Y-%m-%d_%H:%M:%S}"),
    ],
)
def test_timestamps(tmp_path, stamp):
    text = "at,u,y\n" + wide(f'"{stamp}",{{u}},{{y}}', range(4, -1, -1))
    data = read(saved(tmp_path, text), time="at", **RUN)
    assert (pairs(data), data.step_seconds) == (PAIRS, 300)


def test_durations_as_text():
    for form in (str, lambda x: str(pd.Timedelta(x)), lambda x: f"{x // timedelta(hours=1)}:00:00"):
        spans = [form(timedelta(hours=30 * i)) for i in range(5)]
        data = read({"at": spans, "u": U, "y": Y}, time="at", **RUN)
        assert (pairs(data), data.step_seconds) == (PAIRS, 30 * 3600)


INFLUX = "#group,false,false,true\n#default,_result,,\n,_start,_time,_value,_field\n"
READINGS = {
    "_field,_value": "\n".join(INFLUX + long(",2024-03-01T00:00:00Z,{t},{x},{k}", k) for k in "yu"),
    "tag,value": "tag,time,value\n" + long("{k},{s}000,{x}"),
    "entity,state": "entity,state,changed,mode,unit,icon\n" + long("{k},{x},{t}"),
}


@pytest.mark.parametrize("pivot", READINGS)
def test_readings(tmp_path, pivot):
    data = read(saved(tmp_path, READINGS[pivot]), pivot=pivot, interval="5min", **RUN)
    assert (pairs(data), data.step_seconds) == (PAIRS, 300)


@pytest.mark.parametrize("history", [0, 1])
def test_a_policy_acts_on_the_readings_that_it_learned_from(command, tmp_path, history):
    saved(tmp_path, "tag,value,time\n" + "".join(long("{k},{x},{t}").splitlines(True)[::-1]))
    options = {"pivot": "tag,value", "interval": 300, "action_space": "discrete"}
    data = read("log.csv", history=history, **options, **RUN)
    (policy := ft.fitted_q_iteration(data, discount=0, iterations=1)).save("p")
    words = "act p log.csv --pivot tag,value --interval 5min --episode per-file --keep y --json"
    rows = json.loads(command(*words.split()))
    assert [float(row["y"]) for row in rows] == Y
    assert [row["q_0.5"] for row in rows[:4]] == policy.q_values(data.observations)[:, 0].tolist()


def test_a_late_sensor_costs_no_rows_and_a_reading_has_attributes(tmp_path):
    text = "name,value,time,target\n" + long("{k},{x},{t},{x}") + f"new,7,{TIMES[3]},\n"
    options = RUN | {"pivot": "name,value", "interval": 300, "action": "u.target", "ignore": "u"}
    data = read(saved(tmp_path, text), **options)
    np.testing.assert_array_equal(data.observations.T, [Y[:4], [np.nan] * 3 + [7]])
    assert data.actions[:, 0].tolist() == U[:4]


def test_two_series_of_one_name_are_not_mixed(tmp_path):
    text = "room,name,value,time\n" + long("a,{k},{x},{t}") + long("b,{k},-{x},{t}", "y")
    with pytest.raises(InputError, match="several readings of 'y'"):
        read(saved(tmp_path, text), pivot="name,value", interval=300, **RUN)
    options = RUN | {"action": "a.u", "reward": "next_b.y", "pivot": "room,name,value"}
    assert read(saved(tmp_path, text), interval=300, **options).rewards.tolist() == [-1, -4, -2, -5]


def test_a_code_of_bad_quality_is_a_blank_that_interval_accepts(tmp_path):
    text = "tag,value,time,Quality\n" + long("{k},{x},{t},192")
    text = text.replace(f"y,4.0,{TIMES[2]},192", f"y,0,{TIMES[2]},24")
    with warnings.catch_warnings(action="error"):
        data = ft.read_log(saved(tmp_path, text), pivot="tag,value", interval=300, **RUN)
    assert data.rewards.tolist() == [1, 2, 5]


@pytest.mark.parametrize("word", ["", "Bad Input", "Shutdown", "unknown", "ovf", "1.#QNAN", ".a"])
def test_a_failed_sensor_costs_one_step_of_a_run(tmp_path, word):
    path = saved(tmp_path, "u,y\n" + wide("{u},{y}").replace("4.0", word))
    with pytest.warns(UserWarning, match="1 rows whose outcome is not known"):
        data = ft.read_log(path, **RUN)
    assert (data.rewards.tolist(), data.truncated.tolist()) == ([1, 2, 5], [True, False, True])


def test_a_row_of_dashes_is_a_gap(tmp_path):
    path = saved(tmp_path, "u,y\n" + wide(" {u}, {y}").replace("2.5, 4.0", "---,---"))
    assert pairs(read(path, **RUN)) == [(3, 1), (2, 5)]


def test_words_for_a_fault_are_labels_among_labels():
    modes = ["run", "shutdown", "bad", "shutdown"]
    frame = {"episode": [0, 0, 1, 1], "x": modes, "action": modes, "reward": [0, 0, 1, 0]}
    data = read(frame, episode_end="terminal")
    assert data.actions.tolist() == modes
    assert data.schema.unstack(data.observations)["x"].tolist() == modes


@pytest.mark.parametrize("code", [-9999, 999.9, 9.9e37])
def test_a_number_that_stands_for_a_blank_is_asked_about(code):
    frame, options = {"u": U, "y": [3, 1, code, 2, 5]}, RUN | {"reward": 0}
    with pytest.raises(InputError, match=r"row 2, column 'y'.*missing"):
        read(frame, **options)
    assert np.isnan(read(frame, missing=[code], **options).observations[2, 0])
    assert read(frame, missing="NA", **options).observations[2, 0] == code


def test_a_code_in_the_action_or_the_reward_is_asked_about_but_a_penalty_is_not():
    coded = [3, 1, 4, 2, -999]
    for column in "uy":
        with pytest.raises(InputError, match=f"row 4, column '{column}'.*missing"):
            read({"u": U, "y": Y, "x": Y, column: coded}, observation="x", **RUN)
    options = RUN | {"reward": "y", "episode_end": "terminal", "observation": "x"}
    assert read({"u": U, "y": coded, "x": Y}, **options).rewards.tolist() == coded


def test_a_blank_action_costs_one_step_unless_columns_are_logged_in_turn():
    assert pairs(read({"u": [0.5, None, 1, 2, 3], "y": Y}, **RUN)) == [(3, 1), (4, 2), (2, 5)]
    with pytest.raises(InputError, match="set interval"):
        read({"u": [0.5, None] * 3, "y": [None, 1, None, 2, None, 3]}, **RUN | {"reward": "y+1"})


def test_one_run_in_a_file_for_each_day_or_each_sensor(tmp_path):
    options = RUN | {"episode": "one-run", "time": "time"}
    for day, rows in (("b", [0, 1]), ("a", [2, 3, 4])):
        saved(tmp_path, "time,u,y\n" + wide("{t},{u},{y}", rows), f"{day}.txt")
    assert pairs(read(tmp_path, **options)) == PAIRS
    for name in "uy":
        saved(tmp_path, f"time,{name}\n" + long("{t},{x}", name), f"{name}.csv")
    assert pairs(read(tmp_path, interval="5 minutes", **options)) == PAIRS


def test_tags_may_be_numbers_and_readings_may_lack_a_header(tmp_path):
    path = saved(tmp_path, long("{t},{k},{x}").replace("y", "7").replace("u", "8"))
    options = RUN | {"action": "8", "reward": "next_7", "pivot": "tag,value", "interval": 300}
    assert pairs(read(path, names="time,tag,value", **options)) == PAIRS
    with pytest.raises(InputError, match="no header"):
        read(saved(tmp_path, long("{t},{k},{x}")), **RUN)


def test_energyplus_is_asked_about_even_where_the_numbers_show_nothing():
    rng, name = np.random.default_rng(0), "ZONE:Temperature [C](Hourly)"
    run, options = {"u": rng.random(99), name: rng.random(99)}, RUN | {"reward": f'"next_{name}"'}
    with pytest.raises(InputError, match=r"EnergyPlus.*measured='after'"):
        read(run, **options)
    assert read(run, measured="after", **options).actions[:, 0].tolist() == run["u"][1:].tolist()


def records(**fields):
    """A MATLAB struct array."""
    array = np.zeros(len(next(iter(fields.values()))), [(name, "O") for name in fields])
    for i in range(len(array)):
        array[i] = tuple(values[i] for values in fields.values())
    return array


SIGNALS = records(values=np.array([U, Y])[..., None], label="uy")
ARRAYS = {
    "a struct beside settings.mat": {"rig": {"u": U, "y": Y, "info": {"gains": [1, 2]}}, "fs": 9},
    "Simulink.mat": {"scope": {"time": np.arange(5.0), "signals": SIGNALS}},
    "columns.npz": {"u": np.c_[U], "y": np.c_[Y]},
    "rows.npz": {"u": [U], "y": [Y]},
    "sideways.npz": {"data": [U, Y]},
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays(tmp_path, name):
    path, arrays = tmp_path / name, ARRAYS[name]
    scipy.io.savemat(path, arrays) if name.endswith("mat") else np.savez(path, **arrays)
    assert pairs(read(path, names="u,y" if "data" in arrays else None, **RUN)) == PAIRS


def test_several_runs_in_one_file(tmp_path):
    runs = {"u": [np.array(U[:2]), np.array(U[2:])], "y": [np.array(Y[:2]), np.array(Y[2:])]}
    scipy.io.savemat(tmp_path / "a.mat", {"runs": records(**runs)})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"data/run_{9 + i}/{k}": x[i] for k, x in runs.items() for i in (0, 1)})
    for path in tmp_path.iterdir():
        assert pairs(read(path, **RUN | {"episode": None})) == [(3, 1), (4, 2), (2, 5)]
    batch = {"observations": np.arange(6.0).reshape(2, 3, 1), "actions": np.eye(2, dtype=int)}
    data = read(batch | {"rewards": np.ones((2, 2))}, episode_end="cutoff")
    assert pairs(data) == [(0, 1), (1, 2), (3, 4), (4, 5)]


def test_value_labels_that_mean_no_answer_or_look_like_numbers(tmp_path):
    frame = pd.DataFrame({"age": [30, 98, 50], "kids": [1, 2, 1], "arm": [1, 2, 2], "y": Y[:3]})
    labels = {"age": {98: "Don't know"}, "kids": {1: "0", 2: "1-2"}, "arm": {1: "none", 2: "drug"}}
    pyreadstat.write_dta(frame, path := tmp_path / "a.dta", variable_value_labels=labels)
    options = {"action": "arm", "episode": "per-row", "ignore": "y"}
    data = read(path, reward="y - (arm = 'drug')", **options)
    seen = data.schema.unstack(data.observations)
    np.testing.assert_array_equal(seen["age"], [30, np.nan, 50])
    assert (seen["kids"].tolist(), data.rewards.tolist()) == (["0", "1-2", "0"], [3, 0, 3])
    assert read(path, reward="y", action_space=[1, 2], **options).actions.tolist() == [1, 2, 2]


def test_an_outcome_may_be_a_factor_of_digits(tmp_path):
    frame = pd.DataFrame({"action": list("aba"), "reward": list("011")}, dtype="category")
    rdata.write_rds(tmp_path / "a.rds", frame)
    assert read(tmp_path / "a.rds", episode="per-row").rewards.tolist() == [0, 1, 1]


def test_next_observations_are_held_once_and_survive_a_selection():
    data = read({"episode": [0, 0, 1, 1, 1], "u": U, "y": Y}, **RUN | {"episode": None})
    assert "next_observations" not in vars(data)
    assert pairs(data[::-1]) == [(2, 5), (4, 2), (3, 1)]
    assert pairs(data.replaced(observations=-data.observations)) == [(-3, 1), (-4, 2), (-2, 5)]


def test_a_test_signal_is_no_fixed_rule_for_having_a_history():
    push = np.sin(np.arange(400) / 9)
    run = {"u": push, "y": np.random.default_rng(0).normal(size=400)}
    assert not ft.check(run, history=2, **RUN).problems


def test_an_outage_is_a_gap_without_naming_the_clock_but_weekends_are_not():
    def read(days, **options):
        frame = pl.DataFrame({"when": np.datetime64("2024-01-01") + days, "x": days % 11 + 0.5})
        frame = frame.with_columns(action=days % 3 > 0, reward=np.sin(days))
        return ft.read_log(frame, **{"episode": "per-file", "episode_end": "cutoff"} | options)

    days = np.arange(140)
    offline, weekdays = days[(days < 60) | (days >= 70)], days[days % 7 < 5]
    with pytest.warns(UserWarning, match="gap"):
        assert len(read(offline)) == 128
    assert len(read(offline, time="row-order")) == 129
    assert len(read(weekdays)) == 99
    assert len(read(offline, episode_end="terminal")) == 130  # a late visit is still the next


@pytest.mark.parametrize(
    ("ids", "episode", "count"),
    [(None, "per-file", 2), (None, "one-run", 1), ("episode", None, 4), ("batch", "batch", 4)],
)
def test_no_episode_spans_two_runs_of_a_file(ids, episode, count):
    run = {"u": U[:4], "y": Y[:4]} | ({ids: [0, 0, 1, 1]} if ids else {})
    data = read({"day1": run, "day2": run}, **RUN | {"episode": episode})
    assert (len(set(data.episodes)), len(data), data.schema.columns) == (count, 8 - count, ["y"])


@pytest.mark.parametrize(("top", "cell"), [("# a note\ncolour", "#ff000{i}"), ("#", "# {i}")])
def test_a_row_that_starts_with_a_hash_need_not_be_a_comment(tmp_path, top, cell):
    path = saved(tmp_path, f"{top},u,y\n" + wide(cell + ",{u},{y}"))
    assert pairs(read(path, observation="y", **RUN)) == PAIRS


def test_words_beside_a_few_levels_are_not_taken_for_failed_readings():
    stars = {"u": U * 4, "y": Y * 4, "stars": ["0", "*", "**", "***"] * 5}
    assert len(read(stars, **RUN).schema.fields[1].categories) == 4
    with pytest.raises(InputError, match="'shutdown', which is not a number"):
        read({"u": ["50", "100", "shutdown", "50", "100"] * 4, "y": Y * 4}, **RUN)


def test_a_last_action_called_none_is_an_action():
    log = {"episode": [1, 1, 2, 2], "x": Y[:4], "action": ["drug", "None"] * 2, "reward": U[:4]}
    assert read(log, episode_end="terminal").actions.tolist() == log["action"]


@pytest.mark.parametrize("codes", [[-999.9], [9.9e37], [9999999], [-9999, -999, 9999]])
def test_the_remedy_for_missing_codes_blanks_them_all(codes):
    log = {"x": np.float32([*Y, *codes]), "action": np.resize([0, 1], 5 + len(codes))}
    options = {"reward": 0, "episode": "per-row", "observation": "x"}
    with pytest.raises(InputError, match="far from") as caught:
        read(log, **options)
    told = str(caught.value).split("set missing to ")[1].partition(". If")[0].split(" and ")
    assert np.isnan(read(log, missing=told, **options).observations[5:]).all()


def test_a_declared_action_is_no_missing_code():
    log, prices = {"action": [0, 49, 999, 0, 49], "reward": Y}, [0, 49, 999]
    assert read(log, episode="per-row", action_space=prices).actions.tolist() == log["action"]


def test_an_outcome_may_be_to_refuse(tmp_path):
    frame = pd.DataFrame({"action": list("abab"), "reward": [0, 1, 1, 1]})
    labels = {"reward": {0: "Refused", 1: "Accepted"}}
    pyreadstat.write_sav(frame, path := tmp_path / "a.sav", variable_value_labels=labels)
    assert read(path, episode="per-row", dropouts=True).rewards.tolist() == [0, 1, 1, 1]
