import gc
import os
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from sklearn import ensemble
from sklearn.utils.estimator_checks import parametrize_with_checks

from foretree import ExtraTreesRegressor


def friedman(n, width=6, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    x = rng.random((n, width))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, -1]
    return (x * 255 if dtype == np.uint8 else x).astype(dtype), y + rng.normal(size=n)


def fitted(x, y, weights=None, trees=8, **settings):
    return ExtraTreesRegressor(trees, **{"random_state": 0, **settings}).fit(x, y, weights)


@parametrize_with_checks([ExtraTreesRegressor(5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("dtype", "width", "settings"),
    [
        (np.float32, 4, {}),
        (np.float64, 20, {}),
        (np.uint8, 70, {}),
        (np.uint8, 70, {"min_samples_leaf": 10}),
        (np.float64, 20, {"max_features": 0.3}),
        (np.float64, 40, {"max_features": 2}),
        (np.float64, 6, {"max_depth": 4}),
        (np.float64, 6, {"min_samples_split": 0.05}),
    ],
)
def test_as_accurate_as_scikit_learn_with_the_same_importances(dtype, width, settings):
    x, y = friedman(3000, width, dtype=dtype)
    ours = fitted(x[:1000], y[:1000], trees=400, **settings)
    theirs = ensemble.ExtraTreesRegressor(80, random_state=0, **settings).fit(x[:1000], y[:1000])
    errors = [np.std(model.predict(x[1000:]) - y[1000:]) for model in (ours, theirs)]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)
    assert ours.feature_importances_ == pytest.approx(theirs.feature_importances_, abs=0.03)


@pytest.mark.parametrize(
    ("x_scale", "x_shift", "y_scale", "y_shift"),
    [(1, 0, 1, 0), (1, 0, 1, 1e9), (1, 0, 1e-9, 0), (1e-10, 0, 1, 0), (1, 1.7e9, 1, 0),
     (8e305, 0, 1e250, 0), (1e-310, 0, 1e-250, 0)],
)  # fmt: skip
def test_full_trees_reproduce_targets_at_any_scale(x_scale, x_shift, y_scale, y_shift):
    x = np.arange(200.0)[:, None]
    y, x = np.sin(x[:, 0] / 9) * y_scale + y_shift, x * x_scale + x_shift
    assert fitted(x, y).predict(x) == pytest.approx(y, rel=1e-15, abs=1e-14 * y_scale)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_the_useful_feature_is_found_at_any_scale(scale, shift):
    x, _ = friedman(5000, 20)
    assert fitted(x, x[:, 7] * scale + shift).feature_importances_[7] > 0.95


@given(st.data(), st.sampled_from([np.uint8, np.float32, np.float64]), st.sampled_from([1, None]))
def test_full_trees_predict_the_weighted_mean_of_equal_rows(data, dtype, max_features):
    shape = data.draw(st.tuples(st.integers(1, 30), st.sampled_from([1, 3, 17, 70])))
    finite = hnp.from_dtype(np.dtype(dtype), allow_nan=False, allow_infinity=False)
    x = data.draw(hnp.arrays(dtype, shape, elements=finite))
    y = data.draw(hnp.arrays(float, len(x), elements=st.floats(-100, 100)))
    weights = data.draw(hnp.arrays(float, len(x), elements=st.floats(1e-3, 1e3)))
    same = (x[:, None] == x).all(axis=2) * weights
    with np.errstate(all="ignore"):  # scikit-learn's validation sums the features
        predicted = fitted(x, y, weights, max_features=max_features).predict(x)
    assert predicted == pytest.approx(same @ y / same.sum(axis=1), abs=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_leaves_are_large_enough_and_hold_their_rows_mean(dtype, weighted):
    x, y = friedman(400, dtype=dtype)
    x[200:300] = x[:100]
    weights = np.random.default_rng(0).random(400) if weighted else np.ones(400)
    model = fitted(x, y, weights if weighted else None, min_samples_leaf=7)
    means = []
    for leaves in model.apply(x).T:
        together = leaves[:, None] == leaves
        assert together.sum(axis=1).min() >= 7
        means.append(together @ (weights * y) / (together @ weights))
    assert model.predict(x) == pytest.approx(np.mean(means, axis=0))


def test_prediction_agrees_with_a_plain_walk_and_with_any_batch_size():
    x, y = friedman(60_000)
    model = fitted(x[:10_000], y[:10_000])
    forest, batch = model.forest_, model.predict(x.repeat(2, axis=0))[::2]
    for i in range(0, len(x), 3000):
        leaves = []
        for node in forest.roots[0]:
            while (here := forest.nodes[node])["jump"] > 0:
                node += here["jump"] + (float(x[i, here["feature"]]) > here["threshold"])
            leaves.append(forest.values[node, 0])
        assert batch[i] == model.predict(x[[i]])[0] == pytest.approx(np.mean(leaves))


@pytest.mark.parametrize("max_features", [1.0, "sqrt"])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(max_features):
    x, y = friedman(6000, 20)
    runs = [
        fitted(x[:3000], y[:3000], trees=21, n_jobs=n, max_features=max_features) for n in (1, 2, 4)
    ]
    assert (
        len({(run.predict(x).tobytes(), run.feature_importances_.tobytes()) for run in runs}) == 1
    )
    assert (
        fitted(x[:3000], y[:3000], trees=21, random_state=1).predict(x) != runs[0].predict(x)
    ).any()


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_tied_features_are_chosen_evenly(dtype):
    x = np.repeat([[0], [0], [1], [2]], 100, axis=1).astype(dtype)
    x[1, 0] = 1
    shares = fitted(x, [0, 0, 1, 1], trees=20_000).feature_importances_[1:]
    assert shares.max() < 2 * shares.min()


def test_missing_values_are_told_apart():
    x = np.array([[1.0], [np.nan], [1.0], [2.0], [np.nan]])
    assert fitted(x, [0, 5, 0, 1, 5]).predict(x).tolist() == [0, 5, 0, 1, 5]


def test_several_outputs_share_the_trees():
    x, _ = friedman(500)
    model = fitted(x, x[:, [1, 4]])
    assert model.predict(x) == pytest.approx(x[:, [1, 4]])
    assert model.feature_importances_[[1, 4]].min() > 0.4


@pytest.mark.parametrize(
    "bad",
    [{"n_estimators": 0}, {"max_features": "half"}, {"max_features": 0.0}, {"max_depth": 0},
     {"min_samples_split": 1}, {"min_samples_leaf": 0}, {"n_jobs": 0}],
)  # fmt: skip
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ExtraTreesRegressor(**bad).fit(*friedman(10))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_the_threads(n_jobs):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    x, y = friedman(100_000, 20)
    fitted(x[:20], y[:20])
    before = threading.active_count()

    def interrupt():  # only once the trees grow, however busy the machine is
        while threading.active_count() < before + 1 + n_jobs:
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    timer = threading.Thread(target=interrupt, daemon=True)
    model = ExtraTreesRegressor(10_000, max_depth=8, n_jobs=n_jobs)
    gc.collect()  # Python drops an interrupt that lands in one of Hypothesis's collection callbacks
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y)  # minutes, uninterrupted
    timer.join()
    assert threading.active_count() == before
    assert not hasattr(model, "forest_")
