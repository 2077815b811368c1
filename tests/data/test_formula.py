import json
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import foretree as ft
from foretree.data.formula import Formula
from foretree.support.errors import InputError

X = np.array([-7, 0, 45, 3_000_000])
NAN = np.nan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.1/3600000*x", 0.1 / 3600000 * X),
        ("x/pow(10,12)", X / 1e12),
        ("pow(10,-3)*x", X / 1e3),
        ("1/2 + x*x*x*x", 0.5 + X.astype(float) ** 4),
        ("case when 40<x<50 then 1 else -1 end", [-1, -1, 1, -1]),
        ("50 >= x > -7", [0, 1, 1, 0]),
        ("(x > 0) + (x > 1)", [0, 0, 2, 2]),
        ("x between 0 and 45 and not x in (0, 1)", [0, 0, 1, 0]),
        ("case x when 0 then 5 when 45 then 6 end", [NAN, 5, 6, NAN]),
        ("greatest(x, 1, 2) - least(x, 0)", [9, 2, 45, 3e6]),
        ("if(x <> 0, round(x / 2), ceil(pi()))", [-4, 4, 23, 1.5e6]),
        ("cast(x / 2 as int) + x::float % 4", [-6, 0, 23, 1.5e6]),
        ("coalesce(nullif(x, 0), log(2, 8))", [-7, 3, 45, 3e6]),
        ("0", [0, 0, 0, 0]),
    ],
)
def test_a_formula_computes_as_written_before_and_after_storing(text, expected):
    formula = Formula.parse(text)
    stored = Formula.from_json(json.loads(json.dumps(formula.to_json())))
    assert stored == formula
    np.testing.assert_allclose(stored({"x": X}), expected, rtol=1e-14)


def test_blanks_follow_three_valued_logic():
    columns = {"x": np.array([NAN, NAN]), "y": np.array([0.0, 1.0])}
    for text, expected in {
        "x > 0 or y": [NAN, 1],
        "x <> 0 and y": [0, NAN],
        "case when not x > 0 then 1 else 2 end": [2, 2],
        "x is null": [1, 1],
    }.items():
        np.testing.assert_array_equal(Formula.parse(text)(columns), expected)


def test_columns_broadcast_and_labels_compare():
    formula = Formula.parse("""(mode = 'on') * "a b" + arm.angle""")
    assert formula.names == ("mode", "a b", "arm.angle")
    columns = {"mode": np.array([["on"], ["off"]]), "a b": np.ones(3), "arm.angle": np.array(1)}
    assert formula(columns).tolist() == [[2, 2, 2], [1, 1, 1]]
    on_codes = formula.relabelled(lambda _, label: ["off", "on"].index(label))
    assert on_codes(columns | {"mode": np.array([1, 0, 1])}).tolist() == [2, 1, 2]
    with pytest.raises(InputError, match="text"):
        Formula.parse("mode + 1")({"mode": np.array(["eco"])})
    assert Formula.parse("mode + 1")(columns).tolist() == [[2], [1]]


@pytest.mark.parametrize(
    "text",
    [
        *("a--b", "a b", "-x^2", "x**2", "log(x)", "max(x)", "a = b < c", "a) + (b", "", "1e999"),
        *(
            "select 1",
            "x in (select 1)",
            "open('f')",
            "(" * 900 + "x" + ")" * 900,
            "x+" * 900 + "x",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_what_has_no_one_meaning_is_refused(text):
    with pytest.raises(InputError):
        Formula.parse(text)


@pytest.mark.parametrize("tree", [None, ["eval", 1], ["add", 1], ["column", 3], "x", [[]]])
def test_a_stored_tree_is_checked(tree):
    with pytest.raises(InputError):
        Formula.from_json({"text": "x", "tree": tree})


def test_a_stored_formula_needs_no_parser():
    code = (
        "import sys; from foretree.data.formula import Formula;"
        "assert Formula.from_json({'text': '', 'tree': ['abs', ['column', 'x']]})({'x': -2}) == 2;"
        "assert not {'sqlglot', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_transitions_keep_a_formula_over_their_own_columns():
    times = [datetime(2024, 1, 1) + timedelta(minutes=5 * i) for i in range(4)]
    frame = pl.DataFrame(
        {"at": times, "Room T": [1, 5, 2, 9], "u": [0, 1, 1, 0], "w": [4, 2, 3, 1]}
    )
    options = {"action": "u", "time": "at", "episode": "per-file", "episode_end": "cutoff"}
    data = ft.read_log(frame, reward="next_room_t - U", observation="Room T", **options)[1:]
    assert data.formula.names == ("next_Room T", "u")
    assert data.rewards.tolist() == [1, 8]
    assert (data.action_names, data.reward_name, data.step_seconds) == (
        ("u",),
        "next_room_t - U",
        300,
    )
    assert ft.read_log(frame, reward="2 * w", observation="Room T", **options).formula is None
    assert ft.read_log(frame, reward=0, **options).rewards.tolist() == [0, 0, 0]
