"""The stack and its linear candidates, against the functions that made the data."""

import numpy as np
import pytest

from foretree.data.split import Split
from foretree.regressors import stack
from foretree.regressors.linear import NormalEquations, ridge, sparse


def fitted(x, y, weights=None):
    rng = np.random.default_rng(0)
    return stack.fit(x, y, weights, split=Split.of(np.arange(len(y)), rng), rng=rng)


def test_without_noise_both_linear_fits_are_least_squares():
    x = np.random.default_rng(0).normal(size=(50, 6))
    truth = np.array([2.0, 0, 0, -1, 0, 0])
    moments = NormalEquations(x.T @ x, x.T @ x @ truth, np.square(x @ truth).sum(), 50)
    assert ridge(moments, np.ones(6)) == pytest.approx(truth, abs=1e-5)
    assert sparse(moments, np.ones(6)) == pytest.approx(truth, abs=1e-4)


@pytest.mark.parametrize(
    ("truth", "error"),
    [
        (lambda x: 0 * x[:, 0] + 7, 0.1),
        (lambda x: x[:, 0] - x[:, 1], 0.15),
        (lambda x: 2.0 * (abs(x[:, 2]) < 0.7), 0.35),
        (lambda x: x[:, 0] * x[:, 3], 0.2),
    ],
)
def test_finds_a_constant_a_line_a_band_and_a_product_among_idle_columns(truth, error):
    rng = np.random.default_rng(0)
    x, fresh = rng.normal(size=(2, 800, 8))
    fit = fitted(x, truth(x) + rng.normal(size=800))
    assert np.std(fit.model.predict(fresh)[:, 0] - truth(fresh)) < error
    assert np.std(fit.held_out - truth(x)) < 1.3 * error


def test_units_and_offsets_change_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    y = x[:, 0] ** 2 + rng.normal(size=300)
    moved = x * [1e-9, 1, 1e9] + [0, 1.7e9, 0]
    other = fitted(moved, 1e9 + 100 * y).model.predict(moved)
    assert np.std((other - 1e9) / 100 - fitted(x, y).model.predict(x)) < 0.05


def test_weights_count():
    y = np.arange(400) % 2 * 1.0
    fit = fitted(np.zeros((400, 1)), y, 1 + 2 * y)
    assert fit.model.predict(np.zeros((1, 1))) == pytest.approx(0.75, abs=0.01)


def test_effects_are_found_although_the_state_drives_the_action():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    chance = 1 / (1 + np.exp(-1.5 * x[:, 0]))
    taken = (rng.random(3000) < chance) * 1
    y = (taken - chance) * (0.5 + x[:, 1]) + rng.normal(size=3000)
    given = stack.Treatments(taken, np.c_[1 - chance, chance])
    dataset = stack.Dataset.of(x, Split.of(np.arange(3000), rng))
    effects = np.diff(stack.Regression(dataset, given).fit(y, rng, 40).model.predict(x))[:, 0]
    assert np.sqrt(np.mean((effects - 0.5 - x[:, 1]) ** 2)) < 0.15


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_handful_of_rows_gives_about_their_mean(rows):
    x = np.arange(rows)[:, None] * 1.0
    assert fitted(x, np.full(rows, 3.0)).model.predict(x) == pytest.approx(3)
