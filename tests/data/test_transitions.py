from collections import namedtuple

import numpy as np
import pytest

from foretree import Transitions
from foretree.support.errors import InputError


def made(**changes):
    columns = {
        "observations": [[0.0], [1.0], [5.0]],
        "actions": ["a", "b", "a"],
        "rewards": [0, 1, 2],
        "next_observations": [[1.0], [2.0], [6.0]],
        "terminated": [0, 0, 1],
    }
    return Transitions(**columns | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, None, 2]}, "Row 1, column 'reward'"),
        ({"rewards": [0, 1]}, "3 observations"),
        ({"actions": ["a", "b", " "]}, "Row 2, column 'action'"),
        ({"actions": [0.5, np.inf, 1]}, "Row 1, column 'action'"),
        ({"observations": [[0], [-np.inf], [5]]}, "Row 1, column 'observation_0'"),
        ({"observations": [[0], [1, 2], [5]]}, "same length"),
        ({"next_observations": [[np.inf], [2], [6]]}, "Row 0, column 'next_observation_0'"),
        ({"terminated": [0, 2, 1]}, "Row 1, column 'terminated'"),
        ({"terminated": [0, None, 1]}, "Row 1, column 'terminated'"),
        ({"propensities": [0.5, 0, 1]}, "Row 1, column 'propensity'"),
        ({"action_space": ["a", "bb"]}, "Row 1.*Did you mean 'bb'"),
    ],
)
def test_faults_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        made(**changes)


def test_padding_is_replaced_and_terminated_wins():
    data = made(next_observations=[[1], [2], [np.inf]], truncated=[0, 1, 1])
    assert data.next_observations[2] == 5
    assert data.truncated.tolist() == [False, True, False]


def test_an_episode_starts_where_the_chain_breaks():
    assert made().episodes.tolist() == [0, 0, 1]


def test_nobody_can_change_the_rows():
    rewards = np.zeros(3)
    data = made(rewards=rewards)
    rewards[0] = 9
    assert data.rewards[0] == 0
    with pytest.raises(ValueError, match="read-only"):
        data[np.array([0, 2])].rewards[0] = 9


def test_a_selection_keeps_the_actions():
    part = made()[1:2]
    assert (part.actions.tolist(), part.encoded_actions.tolist()) == (["b"], [1])
    assert part.action_space.labels == ("a", "b")


def test_a_read_only_view_does_not_let_its_owner_change_the_rows():
    owner = np.zeros((3, 1))
    view = owner.view()
    view.flags.writeable = False
    data = made(observations=view)
    owner[:] = 7
    assert not data.observations.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episodes": ["a", None, "b"]}, "Row 1, column 'episode' is blank"),
        ({"episodes": [0, 0, np.nan]}, "Row 2, column 'episode' is blank"),
        ({"allowed": ["a", "b"]}, "needs next_allowed"),
    ],
)
def test_incomplete_episodes_and_masks(changes, message):
    with pytest.raises(InputError, match=message):
        made(**changes)


def test_a_selection_cannot_be_empty():
    with pytest.raises(InputError, match="at least one row"):
        made()[:0]


def test_named_tuples_match_by_name_and_a_batch_may_be_empty():
    columns = {"x": [0, 1, 2], "y": [3, 4, 5]}
    schema = made(observations=columns, next_observations=columns).schema
    row = namedtuple("Row", "y x")(1, 2)
    assert schema.stack(row)[0].tolist() == schema.stack([row])[0].tolist() == [[2, 1]]
    assert schema.stack([])[0].shape == (0, 2)
