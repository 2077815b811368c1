"""Tree policies under ONNX Runtime, against `Policy.act`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from export.helpers import Exported, assert_same, grown, one_step

import foretree as ft
from foretree.data.actions import DiscreteActions
from foretree.data.schema import Schema
from foretree.features.scaling import Scaler, View
from foretree.models.episodic.expected import ExpectedStep
from foretree.models.episodic.motion import FourierRidge
from foretree.policy import files
from foretree.policy.anticipating import AnticipatingCore, Caution
from foretree.policy.forests import ForestCore
from foretree.regressors.trees.forest import Forest

FORMATS = Path(__file__).parents[1] / "policy" / "formats"


def anticipating(horizon=3, **changes):
    """Random parts: a log-scaled column, summed groups, an untried action, practice and a model."""
    rng = np.random.default_rng(0)
    states, steps = rng.normal(size=(300, 3)), rng.normal(size=(300, 7))
    outcomes = [rng.normal(size=300), rng.normal(size=300), rng.random(300) ** 3]
    weights = rng.normal(size=(3, 1 + 3 + 16, 3 + 2)) * [0.1, 0.1, 0.1, 0.02, 0.02]
    model = ExpectedStep(
        FourierRidge(Scaler(rng.normal(size=3), rng.random(3)), rng.normal(size=(4, 16)), weights),
        Forest.join([grown(steps, each[:, None]) for each in outcomes]),
        np.array([[-2.0] * 3, [2.0] * 3, [3.0] * 3]),
        (-2.0, 0.5),
    )
    core = AnticipatingCore(
        View(np.array([1]), np.array([0.7])),
        Forest.join([grown(states, rng.normal(size=(300, 3))) for _ in range(2)]),
        np.array([False, True, True, True]),
        np.array([-1.0, 1.0]),
        0.9,
        grown(states, np.eye(3)[rng.integers(3, size=300)]),
        Caution(0.1, 2.0),
        model,
        horizon,
    )
    space = DiscreteActions(("never", "a", "b", "c"))
    return ft.Policy(replace(core, **changes), Schema.learn(states), space, 0.9)


def observations(rows):
    """A third lie far outside the log."""
    rng = np.random.default_rng(1)
    return rng.normal(size=(rows, 3)) * rng.choice([1, 1, 30], (rows, 1))


@pytest.mark.parametrize("horizon", [0, 1, 4])
def test_the_default_policy_for_any_batch_size_and_mask(horizon, tmp_path):
    policy, tolerance = anticipating(horizon), 1e-5 if horizon else 1e-14
    exported = Exported(policy, tmp_path)
    assert exported.description["lookahead"] == ("included" if horizon else "none")
    for rows in (0, 1, 257, 3001):
        result = assert_same(policy, exported, observations(rows), tolerance=tolerance)
        assert result["q_values"].shape == (rows, 4)
    assert set(result["action"]) == {"a", "b", "c"}
    allowed = np.random.default_rng(2).random((3001, 4)) < 0.5
    allowed[:, 2] |= ~allowed[:, 1:].any(axis=1)
    assert_same(policy, exported, observations(3001), allowed, tolerance)
    assert_same(policy, exported, observations(300), [[True, True, False, True]], tolerance)


@pytest.mark.parametrize("horizon", [1, 2, 7])
def test_one_state_is_scored_as_in_a_batch(horizon):
    policy, rows = anticipating(horizon, bounds=np.array([-99.0, 99.0])), observations(300)
    alone = [policy.q_values(row) for row in rows]
    np.testing.assert_allclose(alone, policy.q_values(rows), atol=1e-5)


@pytest.mark.parametrize(
    "name", ["limits", "motion/shift", "motion/waves", "motion/weights", "outcomes/roots"]
)
def test_a_model_of_the_wrong_shape_never_reaches_a_kernel(name, tmp_path):
    anticipating().save(tmp_path / "p")
    header, arrays = files.read(tmp_path / "p")
    files.write(tmp_path / "p", header, arrays | {f"core/{name}": arrays[f"core/{name}"][:-1]})
    with pytest.raises(ft.ForetreeError, match="damaged: its model does not match"):
        ft.load(tmp_path / "p")


def test_a_mask_that_cannot_be_followed_is_an_error(tmp_path):
    exported = Exported(anticipating(0), tmp_path)
    with pytest.raises(Exception, match="No action that the log tried is allowed"):
        exported(observations(2), [[0, 1, 0, 0], [1, 0, 0, 0]])
    with pytest.raises(Exception, match="allowed must have one row"):
        exported(observations(1), np.ones((3, 4)))


def test_scores_that_overflow_fall_back_on_the_forest(tmp_path):
    model = anticipating().core.model
    wild = replace(model, motion=replace(model.motion, weights=model.motion.weights * 1e200))
    policy, rows = anticipating(model=wild, practice=None), observations(500).clip(-2, 2)
    with np.errstate(all="ignore"):
        result = assert_same(policy, Exported(policy, tmp_path), rows)
    np.testing.assert_array_equal(result["q_values"], anticipating(0, practice=None).q_values(rows))


def test_without_the_lookahead_it_is_the_policy_of_horizon_0(tmp_path):
    exported, rows = Exported(anticipating(), tmp_path, lookahead=False), observations(1000)
    result = assert_same(anticipating(0), exported, rows, tolerance=1e-14)
    assert (result["action"] != anticipating().act(rows)).any()
    assert exported.description["lookahead"] == "dropped"


def test_a_longer_lookahead_does_not_store_the_forests_again(tmp_path):
    short, long = (Exported(anticipating(h), tmp_path).path.stat().st_size for h in (1, 20))
    assert long < 1.1 * short


def test_a_fitted_default_policy_that_looks_ahead(tmp_path):
    data = ft.collect("CartPole-v1", steps=300, seed=0)
    policy = ft.fit(data, discount=0.9, horizon=3, trees=4)
    rows = np.vstack([data.observations, 3 * data.observations])
    assert_same(policy, Exported(policy, tmp_path), rows, tolerance=1e-4)


@pytest.mark.parametrize("name", ["1-forest", "1-anticipating-forest"])
def test_files_of_format_1(name, tmp_path):
    policy = ft.load(FORMATS / f"{name}.foretree")
    rows = {"x": np.linspace(-3, 3, 2001)}
    assert_same(policy, Exported(policy, tmp_path), rows, tolerance=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-10, 0), (1, 1.7e9)])
def test_q_values_keep_their_bits_on_and_beside_every_threshold(dtype, scale, shift, tmp_path):
    x = (np.arange(200) * scale + shift).astype(dtype)
    policy = one_step({"x": x}, [0, 1] * 100, np.sin(np.arange(200) / 9))
    cuts = policy.core.forest.to_arrays()["thresholds"][:3000].astype(dtype)
    rows = np.concatenate([x, cuts, np.nextafter(cuts, -np.inf), np.nextafter(cuts, np.inf)])
    exported = Exported(policy, tmp_path, threads=3)
    assert exported.description["inputs"][0]["type"] == np.dtype(dtype).name
    assert_same(policy, exported, {"x": rows})


def test_one_leaf_trees_tell_large_values_apart_and_ties_go_to_the_first(tmp_path):
    policy = one_step({"x": [0.0] * 3}, [0, 1, 2], [1e8, 1e8 + 1, 1e8 + 1])
    result = Exported(policy, tmp_path)({"x": [5.0]})
    assert result["action"].tolist() == [1]
    assert result["q_values"].tolist() == [[1e8, 1e8 + 1, 1e8 + 1]]


def test_one_leaf_trees_among_others_and_a_tree_used_twice(tmp_path):
    rows = observations(50)
    flat, varied = grown(rows, np.full((50, 1), 0.3)), grown(rows, rows[:, :1])
    forest = Forest.join([flat, varied, flat])
    forest = replace(forest, roots=forest.roots[::-1, [0, 1, 1, 3]])
    policy = replace(anticipating(), core=ForestCore(forest, np.array([1, 1, 0, 1], bool)))
    assert_same(policy, Exported(policy, tmp_path), observations(500))


def test_a_tiny_caution_settles_ties_and_equal_shares_stay_tied(tmp_path):
    rng, rows = np.random.default_rng(0), observations(1001)
    common, rare = rng.uniform(0.4, 0.9, 1001), rng.uniform(0.01, 0.3, 1001)
    policy = anticipating(
        0,
        q_forest=grown(rows, np.zeros((1001, 3))),
        practice=grown(rows, np.column_stack([rare, common, rare])),
        caution=Caution(1e-12),
    )
    exported = Exported(policy, tmp_path)
    assert set(exported(rows)["action"]) == {"b"}
    for batch in np.split(rows, 143):  # the end of a tensor is where rounding may differ
        result = exported(batch, [[1, 1, 0, 1]])
        np.testing.assert_array_equal(result["q_values"][:, 1], result["q_values"][:, 3])
        assert set(result["action"]) == {"a"}


def test_a_log_scale_holds_from_tiny_to_huge_values(tmp_path):
    rows = np.zeros((1200, 3))
    rows[:, 1] = np.logspace(-20, 300, 1200) * np.tile([1, -1], 600)
    states = anticipating().core.view(rows)
    policy = anticipating(0, q_forest=grown(states, np.sin(states[:, [1, 1, 1]] + [0, 1, 2])))
    assert_same(policy, Exported(policy, tmp_path), rows, tolerance=1e-14)
