"""The model of logged practice, against the rules that made the logs."""

import numpy as np
import pytest

from foretree.data.split import Split
from foretree.models.practice import Practice, Support


def practice(x, actions, count, **more):
    rng = np.random.default_rng(0)
    return Practice.of(x, actions, count, Split.of(np.arange(len(x)), rng), rng, **more)


def test_unequal_random_allocation_is_seldom_taken_for_a_practice():
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        found.append(practice(rng.normal(size=(200, 4)), (rng.random(200) < 0.7) * 1, 2))
    assert sum(each.randomised for each in found) >= 18
    assert np.mean([each.chances[:, 1].mean() for each in found]) == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize(
    "rule", [lambda x: 1 / (1 + np.exp(-x.sum(axis=1))), lambda x: 0.1 + 0.8 * (abs(x[:, 0]) < 0.7)]
)
def test_a_weighted_sum_and_a_band_are_both_recovered(rule):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 5))
    found = practice(x, (rng.random(2000) < rule(x)) * 1, 2)
    assert not found.randomised
    assert np.abs(found.chances[:, 1] - rule(x)).mean() < 0.07


def test_the_logs_own_propensities_count_unless_they_are_placeholders():
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(500, 2)), rng.integers(4, size=500)
    assert (practice(x, actions, 4, stated=np.full(500, 0.25)).propensities == 0.25).all()
    placeholders = practice(x, actions, 4, stated=np.ones(500))
    assert not placeholders.uses_stated
    assert placeholders.propensities == pytest.approx(0.25, abs=0.06)


def test_a_draw_among_the_allowed_actions_is_randomised():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 2))
    allowed = np.c_[np.ones(900, bool), x[:, 0] > 0, x[:, 0] > -0.5]
    found = practice(x, (rng.random((900, 3)) * allowed).argmax(axis=1), 3, allowed=allowed)
    assert found.randomised
    assert found.chances == pytest.approx(allowed / allowed.sum(axis=1, keepdims=True), abs=0.06)


def test_support_extends_to_a_doses_neighbours_only():
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(2, size=400), rng.normal(size=400)]
    actions, asked = np.where(x[:, 0], rng.integers(5, size=400), 0), np.array([[0.0, 0], [1, 0]])
    assert Support.of(x, actions, 5, rng)(asked).sum(axis=1).tolist() == [1, 5]
    assert Support.of(x, actions, 5, rng, np.arange(5))(asked)[0].tolist() == [1, 1, 0, 0, 0]
