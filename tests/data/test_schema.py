import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foretree.data.schema import Schema
from foretree.support.errors import InputError

COLUMNS = {"x": [1.0, None, 5.0, 3.0], "grade": ["B", "a", "B", None], "on": [True] * 3 + [False]}
SCHEMA = Schema.learn(COLUMNS)


def features(observation, schema=SCHEMA):
    return schema.features(schema.stack(observation)[0]).tolist()


def test_numbers_then_blank_flags_then_categories():
    assert features(COLUMNS) == [[1, 1, 0, 1, 0], [3, 1, 1, 0, 1], [5, 1, 0, 1, 0], [3, 0, 0, 0, 0]]


def test_every_form_of_one_observation_agrees():
    row = {"on": "yes", "Grade": "A", "x": "2", "unrelated": 0}
    forms = [row, [row], pd.Series(row), pd.DataFrame([row]), pl.DataFrame([row]), [2, "a", True]]
    for form in [*forms, np.array([2, 1, 1])]:
        assert features(form) == [[2, 1, 0, 0, 1]]


@given(
    x=st.floats(allow_infinity=False) | st.integers(-9, 9) | st.none(),
    grade=st.sampled_from(["B", "a", "A", "Z", None, 1]),
    kind=st.integers(0, 45).map("k{}".format),
)
def test_the_short_cut_for_one_dict_gives_the_same_features_or_none(x, grade, kind):
    many = {name: values * 10 for name, values in COLUMNS.items()}
    schema = Schema.learn({"kind": [f"k{i}" for i in range(40)], **many})
    row = {"x": x, "on": True, "kind": kind, "grade": grade}
    is_plain = x is not None and x == x and grade in ("B", "a") and int(kind[1:]) < 40
    short = schema.plain_features(row)
    assert short.tolist() == features(row, schema) if is_plain else short is None


def test_a_new_category_counts_as_blank():
    assert features({"x": 1, "grade": "Z", "on": 1}) == features({"x": 1, "grade": None, "on": 1})


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"x": 1, "grde": "a", "on": 1}, "Did you mean 'grde'"),
        ({"x": [1, "warm"], "grade": ["a", "b"], "on": [1, 1]}, "Row 1, column 'x' holds 'warm'"),
        ({"x": np.inf, "grade": "a", "on": 1}, "column 'x' is infinite"),
        ({"x": [1, 2], "grade": ["a"], "on": [1, 1]}, "differ in length"),
        (np.zeros(4), r"shape \(3,\)"),
        (np.array([1, 7, 1]), "'grade' is a category"),
    ],
)
def test_bad_observations(observation, message):
    with pytest.raises(InputError, match=message):
        features(observation)


def test_many_categories_stay_apart_in_few_features():
    users = {"user": [f"u{i}" for i in range(3000)]}
    rows = np.array(features(users, Schema.learn(users)))
    assert rows.shape[1] < 50
    assert len(np.unique(rows, axis=0)) == 3000


def test_images_stay_bytes():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    schema = Schema.learn(images)
    stacked, single = schema.stack(images[1])
    assert single
    np.testing.assert_array_equal(schema.features(stacked), images[1].reshape(1, 12), strict=True)


@given(st.lists(st.tuples(st.none() | st.floats(-1e9, 1e9), st.sampled_from("abc")), min_size=1))
def test_storing_and_unstacking_lose_nothing(rows):
    named = [{"s": {"x": x, "g": grade}} for x, grade in rows]
    schema = Schema.learn(named)
    assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema
    back = schema.unstack(schema.stack(named)[0])
    assert [(None if x != x else x, g) for x, g in zip(*back.values(), strict=True)] == rows
    assert np.isfinite(features(named, schema)).all()
