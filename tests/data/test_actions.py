import json

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from foretree.data.actions import declared_space, infer_space, space_from_json, space_to_json
from foretree.support.errors import InputError


def inferred(values, declared=None):
    return infer_space(np.array(values).reshape(len(values), -1), declared)


def test_labels_are_sorted_unless_declared():
    assert inferred([7, 0, 2, 7]).labels == (0, 2, 7)
    assert inferred(["right", "left", "Left", "left"]).labels == ("Left", "left", "right")
    assert inferred(["b"], ["b", "a"]).labels == ("b", "a")
    assert declared_space(Discrete(3, start=-1)).encode([1, -1.0]).tolist() == [2, 0]


def test_declared_labels_may_differ_only_in_case():
    assert declared_space(["a", "A"]).encode(["A", "a"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("values", "declared", "message"),
    [
        (range(11), None, "action_space"),
        ([[0, x] for x in range(11)], None, "action_space"),
        (["a"], "continuous", "numbers"),
        ([1], [1, 1], "twice"),
        ([1], Box(-np.inf, 0, (1,)), "finite bounds"),
        ([1], Box(0, 9, (2,), np.int64), "action_space must be"),
        ([1], MultiDiscrete([10] * 4), "10,000 actions"),
    ],
)
def test_unclear_or_wrong_spaces(values, declared, message):
    with pytest.raises(InputError, match=message):
        inferred(values, declared)


def test_masks():
    space = declared_space([0, 2, 7])
    for allowed in ([7, 0], {0, 7}, [True, False, True], {0: True, 7: True}, np.int8([1, 0, 1])):
        assert space.mask(allowed, 2).tolist() == [[True, False, True]] * 2
    with pytest.raises(InputError, match="allowed holds 3"):
        space.mask([3], 1)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_decoded_actions_stay_inside_a_stored_box(u, v):
    box = Box(np.float32([0, -5]), np.float32([100, -1]))
    space = space_from_json(json.loads(json.dumps(space_to_json(declared_space(box)))))
    action = space.decode(np.array([u, v]))[0]
    assert action in box
    np.testing.assert_allclose(space.encode(action)[0], np.clip([u, v], -1, 1), atol=1e-6)


@pytest.mark.parametrize(
    "allowed",
    [
        [0, 1, 1],
        np.float32([0, 1, 1]),
        iter([2, 1]),
        {2: None, 1: None}.keys(),
        pd.DataFrame({2: [True], 1: [True], 0: [False]}),
        pd.Series({"2": True, "1": True, "0": False}),
    ],
)
def test_flags_are_not_mistaken_for_labels_nor_names_for_places(allowed):
    assert declared_space([0, 1, 2]).mask(allowed, 1).tolist() == [[False, True, True]]


def test_zeros_and_ones_are_labels_where_they_can_be():
    assert declared_space([0, 1]).mask([0, 1], 1).tolist() == [[True, True]]
    assert declared_space(["a", "b"]).mask([0, 1], 1).tolist() == [[False, True]]
    assert declared_space([False, True]).mask([True], 1).tolist() == [[False, True]]


@pytest.mark.parametrize(
    "allowed", [[False, True], [[np.nan, 1, 0]], [[2, 1, 2]], {0: "no"}, {0: [True, False]}]
)
def test_masks_that_are_no_flags(allowed):
    with pytest.raises(InputError, match="allowed"):
        declared_space([0, 1, 2]).mask(allowed, 1)
