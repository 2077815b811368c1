"""What plants, labs and statistical packages export."""

import multiprocessing
import sqlite3
import zipfile
from datetime import date, timedelta

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata
import scipy.io
import xlsxwriter
from gymnasium.spaces import Box
from logs.helpers import pairs, read, saved

import foretree as ft
from foretree.support.errors import InputError

RUN = {"episode": "per-file", "episode_end": "cutoff"}
RIG = pd.DataFrame({"drive": [0.5, -1.5, 2.5, 0.0], "level": [3.0, 1.0, 4.0, 2.0]})


def to_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def to_matlab_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name in RIG:
            file.create_dataset(name, data=[RIG[name]]).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "7.3.mat": to_matlab_7_3,
    "sas7bdat": lambda path: pyreadstat.write_sas7bdat(RIG, path),
    "units.txt": lambda path: np.savetxt(
        path, np.c_[range(4), RIG], header="Time (s)  drive  level", comments=""
    ),
    "mat": lambda path: scipy.io.savemat(path, {**RIG.to_dict("list"), "gain": 2.0}),
    "struct.mat": lambda path: scipy.io.savemat(path, {"rig": RIG.to_dict("list")}),
    "h5": lambda path: to_hdf5(path, RIG.to_dict("list") | {"serial": [7]}),
    "rows.h5": lambda path: to_hdf5(path, {f"run/{x}": [RIG[x]] for x in RIG}),
    "records.h5": lambda path: to_hdf5(path, {"run": RIG.to_records(index=False)}),
    "dta": lambda path: RIG.to_stata(path, write_index=False),
    "sav": lambda path: pyreadstat.write_sav(RIG, path),
    "xpt": lambda path: pyreadstat.write_xport(RIG, path),
    "rds": lambda path: rdata.write_rds(path, RIG),
    "RData": lambda path: rdata.write_rda(path, {"rig": RIG}),
    "feather": lambda path: pl.DataFrame(RIG.to_dict("list")).write_ipc(path),
    "txt": lambda path: np.savetxt(path, RIG, header="drive level"),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_formats(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"rig.{suffix}")
    data = read(path, action="drive", reward="-level", **RUN)
    assert pairs(data) == [(3, 1), (1, 4), (4, 2)]
    assert data.actions[:, 0].tolist() == [0.5, -1.5, 2.5]
    path.write_bytes(path.read_bytes()[:60][::-1])
    with pytest.raises(InputError, match=r"rig\."):
        read(path, action="drive", reward="-level", **RUN)


def test_the_dates_of_r_order_the_rows(tmp_path):
    rdata.write_rds(path := tmp_path / "a.rds", RIG[::-1].assign(day=[9.0, 8, 7, 6]))
    stored = rdata.parser.parse_file(path)
    days, dated = stored.object.value[2], rdata.conversion.ConverterFromPythonToR()
    days.attributes = dated.convert_to_r_attributes({"class": "Date"})
    days.info.attributes = days.info.object = True
    rdata.unparser.unparse_file(path, stored)
    data = read(path, action="drive", reward="-level", time="day", **RUN)
    assert (pairs(data), data.step_seconds) == ([(3, 1), (1, 4), (4, 2)], 86_400)


def test_arrays_that_lie_sideways_or_belong_to_another_run():
    arrays = RIG.to_dict("list") | {"pair": np.arange(8.0).reshape(2, 4), "check": np.ones(3)}
    with pytest.raises(InputError, match=r"'check' has 3, not 4.*ignore"):
        read(arrays, action="drive", reward=0, **RUN)
    data = read(arrays, action="drive", reward=0, ignore="check", **RUN)
    assert data.observations[1].tolist() == [1, 1, 5]


def test_value_labels_name_the_arms_but_leave_the_outcome_a_number(tmp_path):
    labels = {"arm": {1: "placebo", 2: "drug"}, "well": {0: "ill", 1: "cured"}}
    frame = pd.DataFrame({"arm": [1, 2, 2], "well": [0, 1, 0]})
    pyreadstat.write_sav(frame, path := tmp_path / "a.sav", variable_value_labels=labels)
    data = read(path, action="arm", reward="well", episode="per-row")
    assert (data.actions.tolist(), data.rewards.tolist()) == (
        ["placebo", "drug", "drug"],
        [0, 1, 0],
    )


def test_the_layout_of_d4rl_needs_no_option(tmp_path):
    arrays = {"observations": np.arange(5.0)[:, None], "actions": np.full((5, 1), 0.5)}
    arrays |= {"rewards": np.ones(5), "terminals": np.arange(5) == 1, "timeouts": np.arange(5) == 4}
    to_hdf5(tmp_path / "d.hdf5", arrays | {"infos/qpos": np.ones((5, 2)), "metadata/w": np.ones(9)})
    assert pairs(read(tmp_path / "d.hdf5")) == [(0, 1), (1, None), (2, 3), (3, 4)]


def test_other_formats_are_refused_by_name(tmp_path):
    sqlite3.connect(tmp_path / "plant.log").execute("create table t (x)").connection.close()
    with pytest.raises(InputError, match="SQLite"):
        read(tmp_path / "plant.log")
    RIG.to_pickle(tmp_path / "rig.pkl")
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "rig.pkl")


@pytest.mark.parametrize("text", ["1,a,0.5\n2,b,1.5\n", "1 a 0.5\n2 b 1.5\n", "1;a;0,5\n2;b;1,5\n"])
def test_a_file_with_no_header_takes_names(tmp_path, text):
    with pytest.raises(InputError, match=r"no header.*names"):
        read(saved(tmp_path, text), episode="per-row")
    data = read(saved(tmp_path, text), names="x,action,reward", episode="per-row")
    assert (data.observations[:, 0].tolist(), data.rewards.tolist()) == ([1, 2], [0.5, 1.5])


def test_sums_of_money_are_amounts(tmp_path):
    rows = "".join(f'"${300 * i:,}","(${1000 + i:,})"\n' for i in range(1, 13))
    data = read(saved(tmp_path, "action,reward\n" + rows), episode="per-row")
    assert (data.action_space.high, data.rewards[0]) == ((3600,), -1001)
    with pytest.raises(InputError, match="currencies"):
        read(saved(tmp_path, "action,reward\na,$3\nb,€4\n"), episode="per-row")


@pytest.mark.parametrize("empty", [",,,", "", ",,,7"])
def test_rows_left_empty_are_a_gap(tmp_path, empty):
    rows = ["", "1,on", "2,off", "", "", "5,on", "6,on", ""]
    text = "".join(f"10:0{i}:00{f',{x},{i}' if x else empty}\n" for i, x in enumerate(rows))
    data = read(saved(tmp_path, "clock,x,action,weather\n" + text), reward="next_x", **RUN)
    assert (pairs(data), data.truncated.tolist()) == ([(1, 2), (5, 6)], [True, True])
    assert data.reading.unused["rows left empty"][0] == 4


def test_one_row_for_each_reading(tmp_path):
    readings = [
        *(("room", x, t) for x, t in [(19, "00:10"), (20, "07:00"), ("unavailable", "16:00")]),
        ("room", 22, "21:00"),
        *(("heater", x, t) for x, t in [("on", "01:00"), ("off", "10:00"), ("on", "31:00")]),
    ]  # fmt: skip
    text = "".join(f"{name},{x},2030-01-01T08:{t}Z\n" for name, x, t in readings)
    path = saved(tmp_path, "entity,state,changed\n" + text)
    options = {"action": "heater", "reward": "next_room", **RUN}
    with pytest.raises(InputError, match=r"pivot.*entity,state.*interval"):
        read(path, **options)
    data = read(path, pivot="entity,state", interval="5min", **options)
    np.testing.assert_array_equal(pairs(data), [(19, 20), (20, 20), (np.nan, 22), (22, 22)])
    assert (data.actions.tolist(), data.step_seconds) == (["on", "off", "off", "off"], 300)


def test_a_reading_of_bad_quality_is_blank():
    rows = [(t, "x", x, "Bad" if t == 1 else "Good") for t, x in enumerate([5, 0, 7])]
    frame = pl.DataFrame([(0, "action", 1, "Good"), *rows], list("tnvq"), orient="row")
    data = read(frame, time="t", pivot="n,v", interval=1, reward=0, **RUN)
    np.testing.assert_array_equal(pairs(data), [(5, np.nan), (np.nan, 7)])


def test_an_interval_holds_the_columns_of_a_wide_table_forward():
    frame = pl.DataFrame(
        {"t": [0.0, 0.7, 2.1, 3.0], "x": [1, None, 3, 4], "action": [0, 1, None, 0]}
    )
    data = read(frame, time="t", interval=1, reward=0, **RUN)
    assert (pairs(data), data.actions.tolist()) == ([(1, 1), (1, 1), (1, 4)], [0, 1, 1])


def test_a_log_may_observe_nothing(command, tmp_path):
    saved(tmp_path, "action,reward\n" + "a,0\nb,1\nc,0.5\n" * 3)
    data = read("log.csv", episode="per-row")
    ft.fitted_q_iteration(data, discount=0, iterations=1).save("p")
    assert ft.load("p").act({}) == "b"
    assert command("act", "p", "log.csv").count("\nb,") == 9


def workbook(path, fill):
    with xlsxwriter.Workbook(path) as book:
        old, sheet = book.add_worksheet("Old"), book.add_worksheet("New")
        for each, x in ((old, 0), (sheet, 7)):
            each.write_row(0, 0, ["episode", "x", "action", "reward"])
            each.write_column(1, 1, [x, x + 1])
            each.write_column(1, 2, ["a", "b"])
        sheet.activate()
        old.hide()
        sheet.merge_range("A2:A3", "first")
        fill(sheet)
    return read(path, episode_end="terminal")


def test_a_workbook_is_read_as_it_looks(tmp_path):
    def formulas(*values):
        return lambda sheet: [
            sheet.write_formula(row, 3, f"=B{row + 1}-7", value=x)
            for row, x in enumerate(values, 1)
        ]

    data = workbook(tmp_path / "a.xlsx", formulas(0, 1))
    assert (pairs(data), data.rewards.tolist()) == ([(7, 8), (8, None)], [0, 1])
    for stand_in in (0, ""):
        with pytest.raises(InputError, match=r"row 2, column 'reward'.*never calculated"):
            workbook(tmp_path / "a.xlsx", formulas(stand_in, stand_in))


def test_merged_cells_in_an_open_document(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" office:string-value="{text}" {more}/>'

    rows = [
        "".join(map(cell, ["x", "y", "action", "reward"])),
        cell(1, 'table:number-columns-repeated="2"') + cell("a", 'table:number-rows-spanned="2"'),
        cell(2) + cell(3) + "<table:covered-table-cell/>",
    ]
    rows = [
        f"<table:table-row>{x}{cell(i) * bool(i)}</table:table-row>" for i, x in enumerate(rows)
    ]
    spaces = (
        f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table")
    )
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="Log">{"".join(rows)}</table:table>'
        file.writestr("content.xml", f"<office:body {' '.join(spaces)}>{table}</office:body>")
    assert read(path, episode="per-row").actions.tolist() == ["a", "a"]


def test_folders_of_a_partitioned_table_are_columns(tmp_path):
    frame = pl.DataFrame({"plant": ["A", "B b", "A"], "year": [1, 1, 2], "reward": [1, 2, 3]})
    frame.with_columns(action=0).write_parquet(tmp_path / "all=1", partition_by=["plant", "year"])
    for path in tmp_path.rglob("*.parquet"):
        pl.read_parquet(path.read_bytes()).select("action", "reward").write_parquet(path)
    for source in (
        tmp_path / "all=1",
        tmp_path / "all=1/*/*/*.parquet",
        tmp_path.rglob("*.parquet"),
    ):
        data = read(source, episode="per-row")
        seen = {name: x.tolist() for name, x in data.schema.unstack(data.observations).items()}
        assert seen == {"plant": ["A", "A", "B b"], "year": [1, 2, 1]}


def test_durations_and_dates_can_name_episodes():
    for ids in ([timedelta(hours=h) for h in (9, 9, 10)], [date(2030, 1, d) for d in (9, 9, 10)]):
        frame = pl.DataFrame({"episode": ids, "x": [1, 2, 3]}).with_columns(action=0, reward=0)
        assert pairs(read(frame, episode_end="terminal")) == [(1, 2), (2, None), (3, None)]


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_the_largest_number_is_no_bound(kind):
    space = Box(-np.finfo(kind).max, np.finfo(kind).max, (1,), kind)
    with pytest.raises(InputError, match="finite bounds"):
        read(RIG, action="drive", reward=0, action_space=space, **RUN)


@pytest.mark.parametrize("masks", [[[1, 1], [1, 1]], [[1, 1, 1], [1, 1]], [["a"], ["d"]]])
def test_a_mask_that_does_not_fit(masks):
    frame = pl.DataFrame({"ok": masks, "action": ["a", "b"], "reward": [0, 1]})
    with pytest.raises(InputError, match="column 'ok'"):
        read(frame, allowed="ok", action_space=list("abc"), episode="per-row")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_worker_says_why_it_cannot_read(tmp_path):
    path = saved(tmp_path, "x,next_x,action,reward\n1,2,a,0\n")
    read(path)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(ft.ForetreeError, match="spawn"),
    ):
        pool.apply_async(read, (path,)).get(timeout=20)
