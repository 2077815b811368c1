"""Files as people save and type them."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from logs.helpers import CLEAN, assert_same, pairs, read, saved
from PIL import Image

from foretree.logs import delimited, streams
from foretree.support.errors import InputError

SEMICOLONS = CLEAN.replace(",", ";")
HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1220", "1.220"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1220", "1\u00a0220"),
    "thousands commas": CLEAN.replace("1220.5", '"1,220.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "spaces between cells": CLEAN.replace(",,", ",NA,").replace(",", "  "),
    "NumPy's header": "# " + CLEAN,
    "NumPy's header over spaces": f"# {HEADER}\n" + BODY.replace(",,", ",nan,").replace(",", " "),
    "an optional last column": f"{HEADER},remark\n{BODY}",
    "R's row names": HEADER.replace(",", " ")
    + "".join(
        f'\n"{i}" {x}'
        for i, x in enumerate(BODY.replace(",,", ",NA,").replace(",", " ").splitlines(), 1)
    ),
    "NumPy's header with spaces": f"# {HEADER.replace(',', ' ')}\n{BODY}",
    "dollars": CLEAN.replace("1220.5", '"$1,220.50"').replace("-1.5", "-$1.50"),
    "euros": SEMICOLONS.replace(".", ",").replace("1220,5", "1.220,50 €"),
    "title rows": "Plant 3, reward log\nExported,today\n\n" + CLEAN,
    "units row": f"{HEADER}\n,[s],[°C],,,,[EUR],\n{BODY}",
    "blank rows": CLEAN.replace("\n2,0", "\n\n  \n,,,,,,,\n2,0") + "\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",left", ', "left"'),
    "header case": f"{HEADER.upper()}\n{BODY}",
    "label spellings": CLEAN.replace("left", "Left.", 1),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in data only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "minus signs": CLEAN.replace("-1.5", "\u22121.5"),
    "accountants": CLEAN.replace("-1.5", "(1.5)"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    **{
        f"missing as {x}": CLEAN.replace(",,", f",{x},") for x in ("NA", "n/a", "-", "#N/A", "None")
    },
}


@pytest.fixture
def clean(tmp_path):
    return read(saved(tmp_path, CLEAN, "clean.csv"))


def test_the_clean_file(clean):
    seen = clean.schema.unstack(clean.observations)
    np.testing.assert_array_equal(seen["temp"], [1220.5, 21.25, np.nan, 19.5, 18.5])
    assert seen["grade"].tolist() == ["café", "B", "B", "A", "A"]
    assert seen["open"].tolist() == [1, 0, 1, 1, 0]
    assert clean.actions.tolist() == ["left", "right", "left", "right", "left"]
    assert clean.rewards.tolist() == [0.5, -1.5, 2, 0, 1]


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_file(tmp_path, clean, form):
    assert_same(read(saved(tmp_path, FORMS[form])), clean)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(tmp_path, clean, encoding):
    assert_same(read(saved(tmp_path, CLEAN, encoding=encoding)), clean)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(tmp_path, clean, suffix, module):
    path = tmp_path / f"log.csv.{suffix}"
    path.write_bytes(module.compress(CLEAN.encode()))
    assert_same(read(path), clean)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="Cannot read"):
        read(path)


def test_a_zipped_file(tmp_path, clean):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    assert_same(read(tmp_path / "log.zip"), clean)


def test_other_formats_and_frames(tmp_path, clean):
    frame = pl.read_csv(CLEAN.encode())
    frame.write_parquet(tmp_path / "log.parquet")
    frame.write_ndjson(tmp_path / "log.jsonl")
    frame.write_json(tmp_path / "log.json")
    frame.write_excel(tmp_path / "log.xlsx", position="B3")
    pandas = pd.read_csv(io.StringIO(CLEAN))
    records = pandas.to_dict("records")
    saved(tmp_path, "\n".join(map(json.dumps, records)), "log.with-nan.jsonl")
    frames = [frame, frame.lazy(), pandas, pandas.convert_dtypes(), records, frame.to_dict()]
    frames += [pandas.set_index(["episode", "step"]), pandas.astype({"grade": "category"})]
    for source in [*tmp_path.glob("log.*"), *frames]:
        assert_same(read(source), clean)


def test_cells_unlike_those_at_the_top(tmp_path, monkeypatch):
    rows = [f'{i // 9},{i % 9},{i / 7},"a\nb",{i % 2},{0.5 if i > 150 else 0}' for i in range(200)]
    rows[170] = rows[170].replace(",0.5", ", 0.5 ").replace('"a\nb"', '5" pipe')
    path = saved(tmp_path, "episode,step,x,note,action,reward\n" + "\n".join(rows))
    monkeypatch.setattr(delimited, "_SAMPLE", 300)
    data = read(path, episode_end="terminal")
    assert data.rewards.tolist() == [0] * 151 + [0.5] * 49
    assert data.schema.fields[1].categories == ("a\nb", '5" pipe')


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",0,false\n2,1", ",,false\n2,1", "row 5, column 'reward' is blank"),
        ("right,0", ",0", "row 5, column 'action' is blank"),
        ("19.5", "inf", "row 5, column 'temp' is infinite"),
        ("-1.5", "-inf", "row 3, column 'reward' is blank or infinite"),
        ("19.5", "about 19", "row 5, column 'temp' holds 'about 19'.*categorical"),
        ("0,false\n2,1", "0,\n2,1", "row 5, column 'terminated' is blank"),
        ("0,false\n2,1", "0,maybe\n2,1", "row 5, column 'terminated' holds 'maybe'"),
        ("2,0,", ",0,", "row 5, column 'episode' is blank"),
        (",left,1,true\n", ",le", "row 6 has 6 field"),
        ("1,true\n", "1,true,9\n", "row 6 has 9 field"),
        ("grade", "temp", "2 columns called 'temp'"),
        ("reward", "rewrad", "Did you mean 'rewrad'"),
        (BODY, "", "no rows"),
        (CLEAN, "", "empty"),
    ],
)
def test_faults_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        read(saved(tmp_path, CLEAN.replace(old, new)))
    assert "log.csv" in str(caught.value)


@pytest.mark.parametrize(
    ("cells", "point", "comma"),
    [
        (["1.250", "2,5"], [1.25, 2.5], [1250, 2.5]),
        (["1,250", "2,500"], [1250, 2500], [1.25, 2.5]),
        (["1.251", "987"], [1.251, 987], [1251, 987]),
        (["1.251", "2.304"], [1.251, 2.304], [1251, 2304]),
    ],
)
def test_a_doubtful_mark_is_asked_about(tmp_path, cells, point, comma):
    path = saved(tmp_path, "x;action;reward\n" + "".join(f"{x};a;1\n" for x in cells))
    with pytest.raises(InputError, match=r"row 2, column 'x'.*decimal"):
        read(path, episode="per-row")
    for mark, expected in ((".", point), (",", comma)):
        assert read(path, episode="per-row", decimal=mark).observations[:, 0].tolist() == expected


def test_each_file_has_its_own_decimal_mark(tmp_path):
    saved(tmp_path, "x;action;reward\n1,250;a;0,5\n", "1.csv")
    saved(tmp_path, "Reward,X,Action\n0.5,1.750,b\n", "2.csv")
    assert read(tmp_path, episode="per-row").observations[:, 0].tolist() == [1.25, 1.75]


def test_amounts_with_units_do_not_become_categories(tmp_path):
    path = saved(tmp_path, "x,action,reward\n12.5 kg,a,1\n13.0 kg,b,0\n")
    with pytest.raises(InputError, match=r"'12\.5 kg'"):
        read(path, episode="per-row")


def test_labels_that_look_like_something_else(tmp_path):
    text = "episode,zip,action,reward\n1.1,0123,yes,1\n1.10,4567,no,0\n1.2,-999,none,2\n"
    data = read(saved(tmp_path, text), episode_end="terminal", categorical="zip", missing=[-999])
    assert data.action_space.labels == ("no", "none", "yes")
    assert data.episodes.tolist() == ["1.1", "1.2", "1.10"]
    assert data.schema.fields[0].categories == ("0123", "4567")


def timed(tmp_path, stamps, **options):
    rows = "".join(f'"{stamp}",{x},a,1\n' for x, stamp in reversed(list(enumerate(stamps))))
    path = saved(tmp_path, "when,x,action,reward\n" + rows)
    options |= {"time": "when", "episode": "per-file", "episode_end": "terminal", "max_gap": np.inf}
    return read(path, **options).observations[:, 0].tolist()


@pytest.mark.parametrize(
    "stamps",
    [
        ["2024-01-31T23:00:00", "2024-02-01 09:00:00.5", "2024-02-01 10:00"],
        ["2024-01-31 12:00+02:00", "2024-01-31 11:00Z", "2024-01-31T07:00:00-0500"],
        ["31/01/2024", "01/02/2024", "02/02/2024"],
        ["1/31/24 9:00 AM", "1/31/24 12:30 PM", "1/31/24 1:00 PM"],
        ["02.01.2024", "01.02.2024", "03.02.2024"],
        ["31 Jan 2024", "1 February 2024", "Feb 3, 2024"],
        ["9:59:00", "10:00:00", "10:00:01"],
        ["9", "10", "11"],
        ["31/12/68", "01/01/69", "31/12/99"],
        ["30/12/99", "31/12/99", "01/01/00"],
        ["03/01 23:45:00", "03/01 24:00:00", "03/02 00:15:00"],
        ["12/31 23:00", "01/01 00:00", "01/01 01:00"],
        ["Feb 28 23:00:00", "Feb 29 01:00:00", "Mar  1 00:00:00"],
    ],
)
def test_times(tmp_path, stamps):
    assert timed(tmp_path, stamps) == [0, 1, 2]


def test_a_doubtful_date_is_asked_about(tmp_path):
    stamps = ["02/01/2024", "01/02/2024"]
    with pytest.raises(InputError, match="time_format"):
        timed(tmp_path, stamps)
    assert timed(tmp_path, stamps, time_format="%d/%m/%Y") == [0, 1]
    assert timed(tmp_path, stamps, time_format="%m/%d/%Y") == [1, 0]


def test_workbooks_keep_every_digit_and_ask_for_a_sheet(tmp_path):
    day = datetime.datetime(2024, 3, 1)
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "d/m/yy h:mm"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Some", "words", "about", "the", "log"])
        for name in ("Monday", "Tuesday"):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, ["when", "x", "action", "reward"])
            for row, (hours, x) in enumerate([(1, 1.125), (0, 1.25e-12), (2, "2,5")], 1):
                sheet.write_row(row, 0, [day + datetime.timedelta(hours=hours), x, "a", 1])
    options = {"time": "when", "episode": "per-file", "episode_end": "terminal"}
    with pytest.raises(InputError, match="Set sheet"):
        read(tmp_path / "log.xlsx", **options)
    data = read(tmp_path / "log.xlsx", sheet="tuesday", **options)
    assert data.observations[:, 0].tolist() == [1.25e-12, 1.125, 2.5]


def test_brackets_in_a_path_are_not_a_pattern(tmp_path):
    frame = pl.read_csv(CLEAN.encode())
    for suffix, write in ((".csv", frame.write_csv), (".parquet", frame.write_parquet)):
        write(tmp_path / f"run1{suffix}")
        with pytest.raises(InputError, match="does not exist"):
            read(tmp_path / f"run[1]{suffix}")
        (tmp_path / f"run1{suffix}").rename(tmp_path / f"run[1]{suffix}")
        assert len(read(tmp_path / f"run[1]{suffix}")) == 5


def test_several_files(tmp_path):
    for number in (10, 9):
        saved(tmp_path, f"x,action,reward\n{number},a,1\n{number}.5,b,2\n", f"run{number}.csv")
    for source in (tmp_path, str(tmp_path / "run*.csv"), tmp_path.glob("*.csv")):
        data = read(source, episode="per-file", episode_end="cutoff")
        assert pairs(data) == [(9, 9.5), (10, 10.5)]
    saved(tmp_path, "action,reward\na,1\n", "run11.csv")
    with pytest.raises(InputError, match=r"run11\.csv has no column 'x'"):
        read(tmp_path, episode="per-file", episode_end="cutoff")


def test_nested_fields_match_by_name(tmp_path):
    lines = [
        {"s": {"z": 1, "a": [2, 3]}, "action": {"u": 0.5}, "reward": 1},
        {"reward": 2, "action": {"u": 1.5}, "s": {"a": [5, 6], "z": 4}},
    ]
    data = read(saved(tmp_path, "\n".join(map(json.dumps, lines)), "a.jsonl"), episode="per-row")
    assert data.schema.columns == ["s.z", "s.a_0", "s.a_1"]
    assert data.observations.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert data.actions.tolist() == [[0.5], [1.5]]


def test_arrays_keep_their_shape_and_never_unpickle(tmp_path):
    images = np.arange(48, dtype=np.uint8).reshape(4, 3, 4)
    arrays = {"observations": images, "actions": [0, 1, 0, 1], "rewards": np.ones(4)}
    np.savez(tmp_path / "log.npz", **arrays, terminals=[0, 1, 0, 1])
    data = read(tmp_path / "log.npz", episode="per-file")
    assert data.observations.dtype == np.uint8
    np.testing.assert_array_equal(data.next_observations[[0, 2]], images[[1, 3]])
    np.savez(tmp_path / "log.npz", **arrays, notes=np.array([{}] * 4))
    with pytest.raises(InputError, match="plain arrays"):
        read(tmp_path / "log.npz")


def test_image_paths(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(3, 5, 4, 3), dtype=np.uint8)
    (tmp_path / "frames").mkdir()
    for i, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "frames" / f"{i}.png")
    text = "view,action,reward\nframes/0.png,a,1\nframes\\1.png,b,0\nframes/2.png,a,1\n"
    options = {"episode": "per-file", "episode_end": "cutoff"}
    data = read(saved(tmp_path, text), **options)
    np.testing.assert_array_equal(data.next_observations, images[1:], strict=True)
    with pytest.raises(InputError, match=r"row 4, column 'view' names .*9\.png"):
        read(saved(tmp_path, text.replace("2.png", "9.png")), **options)


def test_a_file_that_expands_too_far_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "ALWAYS_ALLOWED", 10_000)
    path = tmp_path / "log.csv.bz2"
    path.write_bytes(bz2.compress(b"x,action,reward\n" + b"1,a,1\n" * 100_000))
    with pytest.raises(InputError, match="expands"):
        read(path, episode="per-row")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "npz", "jsonl", "csv.gz", "csv.zst"])
def test_noise_is_refused(tmp_path, suffix):
    path = tmp_path / f"log.{suffix}"
    path.write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(InputError, match=r"log\."):
        read(path)


def test_a_quote_left_open_swallows_no_rows(tmp_path):
    path = saved(tmp_path, 'action,reward,note\na,1,fine\nb,2,"oops\na,3,fine\n')
    with pytest.raises(InputError, match="row 3 has a quote left open"):
        read(path, episode="per-row")
