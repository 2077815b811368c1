"""The compiled grower and walks against plain NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest

from foretree.regressors.trees.forest import Forest
from foretree.regressors.trees.grow import Grower, Limits


def grown(x, y, trees=1, **settings):
    return Grower(x).grow(y, n_trees=trees, rng=np.random.default_rng(0), **settings)


def nodes_and_rows(forest, x, node=0):
    """Each node of a tree, and the rows of `x` that reach it."""
    waiting = [(node, np.arange(len(x)))]
    while waiting:
        node, rows = waiting.pop()
        yield node, rows
        threshold, feature, jump = forest.nodes[node].tolist()
        if jump > 0:
            left = x[rows, feature].astype(float) <= threshold
            waiting += [(node + jump, rows[left]), (node + jump + 1, rows[~left])]


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize(
    ("outputs", "repeats", "weighted", "min_leaf"),
    [(1, 0, False, 1), (1, 20, False, 4), (1, 300, False, 1), (2, 20, False, 1), (3, 20, True, 4)],
)
def test_every_split_of_binary_features_is_the_best(dtype, outputs, repeats, weighted, min_leaf):
    # All cuts of such a feature are alike. The scales differ, so nodes must centre their own terms.
    rng = np.random.default_rng(0)
    x = (rng.random((1000, 70)) < rng.uniform(0.1, 0.9, 70)).astype(dtype)
    x = np.vstack([x, x[[0] * repeats]])
    y = x[:, [69, 0, 17, 40]] @ [[1e7], [1e4], [30], [3]] + rng.normal(size=(len(x), outputs))
    w = rng.uniform(0.01, 1, len(x)) if weighted else np.ones(len(x))
    limits = Limits(min_samples_leaf=min_leaf)
    forest, gains = grown(x, y, limits=limits, weights=w if weighted else None)
    expected = np.zeros(70)
    for node, rows in nodes_and_rows(forest, x):
        ones, mean = x[rows].astype(float), np.average(y[rows], axis=0, weights=w[rows])
        allowed = np.minimum(ones.sum(axis=0), (1 - ones).sum(axis=0)) >= min_leaf
        if forest.nodes["jump"][node] < 0:
            assert not allowed.any()
            assert forest.values[node] == pytest.approx(mean, rel=1e-12, abs=1e-9)
            continue
        squares = ((ones.T @ (w[rows, None] * (y[rows] - mean))) ** 2).sum(axis=1)
        sides = (w[rows] @ ones) * (w[rows] @ (1 - ones)) / w[rows].sum()
        drops = np.where(allowed, squares / np.maximum(sides, 1e-9), 0)
        feature = forest.nodes["feature"][node]
        assert drops[feature] >= 0.99 * drops.max()
        expected[feature] += drops[feature]
    assert gains[0] / gains.sum() == pytest.approx(expected / expected.sum(), rel=0.01, abs=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_cuts_are_uniform_over_each_features_range(dtype):
    x = np.repeat([[10], [60], [210]], 70, axis=1).astype(dtype)
    forest, _ = grown(x, np.array([[1.0], [0], [1]]), 4000, limits=Limits(max_depth=1))
    cuts = np.sort(forest.nodes["threshold"][forest.roots[0]])  # all score the same
    assert cuts == pytest.approx(np.linspace(10, 210, 4000), abs=7)


def test_drawn_features_that_fill_part_of_a_second_block_leave_no_node_empty():
    rng = np.random.default_rng(0)
    x, y = rng.random((400, 250)) * 2.0 ** np.arange(250), rng.random((400, 1))
    forest, _ = grown(x, y, limits=Limits(max_features=17))
    assert min(len(rows) for _, rows in nodes_and_rows(forest, x)) == 1
    assert (forest.predict(x)[:, 0] == y).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_a_large_batch_reaches_the_leaves_of_a_plain_walk(dtype):
    # Thresholds lie outside a byte's range, and between one float32 and the next.
    rng = np.random.default_rng(0)
    levels = np.array([-40, -0.5, 0, 1 - 1e-9, 1, 1 + 1e-9, 3, 200, 255, 300, np.nan])
    x = rng.choice(levels, (60, 3))
    groups = [grown(x, rng.random((60, 2)), 11, limits=Limits(max_depth=d))[0] for d in (None, 2)]
    forest = Forest.join(groups)
    rows = rng.choice(levels[[2, 4, 6, 7, 8]] if dtype == np.uint8 else levels, (4100, 3))
    rows = rows.astype(dtype)
    leaves = np.empty((forest.roots.size, len(rows)), int)
    for tree, root in enumerate(forest.roots.flat):
        for node, reaching in nodes_and_rows(forest, rows, root):
            leaves[tree, reaching] = node  # a node comes before its children
    assert (forest.apply(rows) == leaves - forest.roots.reshape(-1, 1)).all()
    means = forest.values[leaves.T].reshape(len(rows), 2, 11, 2).mean(axis=2)
    predicted = forest.predict(rows)
    np.testing.assert_allclose(predicted, means, rtol=1e-12)
    assert (predicted[:100] == forest.predict(rows[:100])).all()


DIGEST = """
import hashlib
import numpy as np
from foretree.regressors.trees.grow import Grower

rng, digest = np.random.default_rng(0), hashlib.sha256()
x, y = rng.integers(256, size=(2000, 70), dtype=np.uint8), rng.random((2000, 1))
for weights in (None, rng.random(2000)):
    forest, gains = Grower(x).grow(y, n_trees=2, rng=rng, weights=weights)
    digest.update(forest.nodes.tobytes() + forest.values.tobytes() + gains.tobytes())
print(digest.hexdigest())
"""


def test_a_seed_gives_the_same_bits_with_the_plainest_instruction_set(capsys):
    exec(DIGEST, {})
    plain = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    theirs = subprocess.check_output([sys.executable, "-c", DIGEST], env=plain, text=True)
    assert theirs == capsys.readouterr().out
