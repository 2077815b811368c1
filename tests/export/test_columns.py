"""The user's columns and labels, inside the graph."""

import json
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from export.helpers import Exported, assert_same, one_step
from hypothesis import given, settings
from hypothesis import strategies as st

import foretree as ft
from foretree.data.actions import DiscreteActions
from foretree.data.schema import Field, Schema

SPELLED = [
    "Left", "very  hot", "2", "2.5", "-1", "Größe", "café", "a.b", "(x|y)*", "[\\d]^$", "e.g.",
    "\u30ac\u30b9", "\u0130z", "\u03a3\u03bf\u03c2", "5 \u00b5m", "\ufb01ne", "\U0001f642", "none",
]  # fmt: skip


def noisy_policy(columns):
    """Random rewards make the Q-values depend on every feature."""
    rng, rows = np.random.default_rng(0), len(next(iter(columns.values())))
    regressor = ft.ExtraTreesRegressor(5)
    return one_step(columns, np.arange(rows) % 2, rng.normal(size=rows), regressor)


def table(rng, rows, blank):
    def gaps(values):
        return np.where(rng.random(values.shape) < blank, np.nan, values)

    return {
        "grade": rng.choice(["A", "B", "C", ""], rows),
        "heat": gaps(rng.normal(size=rows)),
        "site": rng.choice([f"site {i}" for i in range(70)], rows),
        "arm": gaps(rng.normal(size=(rows, 2, 2))),
        "count": rng.integers(9, size=rows),
        "lit": rng.random(rows) < 0.5,
    }


@pytest.mark.parametrize("logged_blanks", [0, 0.2])
def test_blanks_categories_and_arrays_in_any_order(logged_blanks, tmp_path):
    rng = np.random.default_rng(0)
    policy = noisy_policy(table(rng, 600, logged_blanks))
    exported, rows = (
        Exported(policy, tmp_path),
        dict(reversed(table(rng, 3000, logged_blanks).items())),
    )
    rows["site"][::7] = "unseen"
    for count in (0, 1, 3000):
        assert_same(policy, exported, {name: values[:count] for name, values in rows.items()})


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_images(dtype, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(1200, 6, 5)).astype(dtype)
    if dtype == np.float32:
        images[::3, 2] = np.nan
    policy = noisy_policy({"camera": images[:200]})
    assert_same(policy, Exported(policy, tmp_path), {"camera": images})


def test_a_category_that_the_log_left_blank(tmp_path):
    schema = Schema((Field("kind", (), ()), Field("x")), fills=(0.0, 0.0))
    policy = replace(noisy_policy({"x": np.arange(20.0)}), schema=schema)
    assert_same(policy, Exported(policy, tmp_path), {"kind": ["", "new"], "x": [3, 8]})


def test_history_comes_as_columns(tmp_path):
    rng = np.random.default_rng(0)
    log = {"x": rng.normal(size=200), "action": rng.choice(["l", "r"], 200)}
    log |= {"reward": rng.normal(size=200), "episode": np.arange(200) // 5}
    data = ft.read_log(log, history=2, episode_end="terminal")
    policy = ft.fitted_q_iteration(data, discount=0.9, iterations=2)
    exported = Exported(policy, tmp_path)
    row = {"x": [0.3], "x[-1]": [-1], "action[-1]": ["r"], "x[-2]": [-1], "action[-2]": [""]}
    expected = policy.q_values({"x": 0.3}, history=[{"x": -1, "action": "r"}])
    assert exported(row)["q_values"].tolist() == [expected.tolist()]


def test_infinite_cells_and_uneven_columns_are_errors(tmp_path):
    exported = Exported(noisy_policy({"a": [1.0, 2], "b": [1.0, 2]}), tmp_path)
    with pytest.raises(Exception, match="An observation is infinite"):
        exported({"a": [1, 2], "b": [1, -np.inf]})
    for a, b in [([1], [1, 2]), ([1, 2], [1]), ([], [1]), ([1], [])]:
        with pytest.raises(Exception, match="columns differ in length"):
            exported({"a": a, "b": b})


@pytest.fixture(scope="module")
def spelled(tmp_path_factory):
    policy = noisy_policy({"kind": np.repeat([*SPELLED, ""], 2).tolist()})
    return policy, Exported(policy, tmp_path_factory.mktemp("spelled"))


def test_loose_spellings_find_their_category(spelled):
    texts = [" LEFT. ", "\uff2ceft", "Very\u00a0HOT\n", "2.00", "-1.", "GRÖSSE", "cafe\u0301"]
    texts += ["\uff76\uff9e\uff7d", "5 \u03bcM", "FINE"]
    unknown = ["left..", "veryhot", "2.50", "aXb", "x", "cafe", "Left\nLeft", "  "]
    q_values = assert_same(*spelled, {"kind": ["", *texts, *unknown]})["q_values"]
    is_blank = (q_values == q_values[0]).all(axis=1)
    assert is_blank[1:].tolist() == [False] * len(texts) + [True] * len(unknown)


@settings(max_examples=300)
@given(
    st.sampled_from(SPELLED),
    st.sampled_from([str, str.upper, str.lower, str.title, str.swapcase]),
    st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]),
    st.text(" \t\u3000-", max_size=2),
    st.text(" .0s", max_size=3),
)
def test_any_respelling_acts_as_in_the_policy(spelled, label, case, form, before, after):
    assert_same(*spelled, {"kind": [before + unicodedata.normalize(form, case(label)) + after]})


@pytest.mark.parametrize(("count", "words"), [(2000, 2), (3, 3000)])
def test_very_many_or_very_long_categories_stay_small(count, words, tmp_path):
    names = ["Größe " * words + str(i) for i in range(count)]
    exported = Exported(policy := noisy_policy({"kind": names}), tmp_path)
    assert_same(policy, exported, {"kind": [*names[::9], *map(str.upper, names[::7]), "Größe"]})
    assert exported.path.stat().st_size < 3e6


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([0, 2, 7], np.int64), ([-1, 0, 1], np.int64), ([0.1, 0.25, 3.0], float),
        ([True, False], bool), (["=a", "é b", "c"], object), ([1, 2.5, 3], float),
        ([0, 2**62 + 1], np.int64),
    ],
)  # fmt: skip
def test_labels(labels, dtype, tmp_path):
    rewards = [-3, -1, -2][: len(labels)]
    policy = one_step({"x": [0.0] * len(labels)}, labels, rewards, action_space=labels)
    action = Exported(policy, tmp_path)({"x": [0]})["action"]
    assert (action.tolist(), action.dtype) == ([labels[1]], dtype)


@pytest.mark.parametrize("labels", [["stay", 2], [7, True], [0, 2**70], [0.5, 2**62 + 1]])
def test_labels_that_share_no_type_come_as_text_and_by_index(labels, tmp_path):
    policy = one_step({"x": [0.0, 0.0]}, [0, 1], [0, 1])
    policy = replace(policy, action_space=DiscreteActions(tuple(labels)))
    result = Exported(policy, tmp_path)({"x": [0]})
    assert (result["action"].tolist(), result["action_index"].tolist()) == ([str(labels[1])], [1])


def test_any_column_name_works_and_the_metadata_says_which_is_which(tmp_path):
    names = ["action", "action_", "allowed", "q_values", "_0", "_7", "rows", "", "é °C/h"]
    rows = dict(zip(names, np.random.default_rng(0).normal(size=(9, 100)), strict=True))
    exported = Exported(policy := noisy_policy(rows), tmp_path)
    assert_same(policy, exported, rows)
    assert set(exported(rows, [[False, True]])["action"]) == {1}
    stored = json.loads(exported.session.get_modelmeta().custom_metadata_map["foretree"])
    assert stored == exported.description
    assert (stored["columns"], stored["actions"]) == (names, [0, 1])
    assert [each["name"] for each in stored["inputs"]] == [name or "_" for name in names]
    assert [each["name"] for each in stored["outputs"]] == [
        "action__",
        "action_index",
        "q_values_",
        "failed",
        "unusual",
    ]


def test_categories_that_differ_only_in_letter_case(tmp_path):
    kinds = ["AA", "Aa", "aa", "other"]
    policy = one_step({"kind": kinds * 2}, [0] * 4 + [1] * 4, [1, 0, 1, 0, 0, 2, 0, 3])
    result = assert_same(policy, Exported(policy, tmp_path), {"kind": [*kinds, "OTHER"]})
    assert result["action"].tolist() == [0, 1, 0, 1, 1]
