import numpy as np
import pytest

from foretree import Transitions
from foretree.errors import InputError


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
