"""`Policy.explain`, and telling states that are unlike the training data."""

from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foretree as ft
from foretree.data.actions import bounded
from foretree.data.schema import Field, Schema
from foretree.features.scaling import Scaler
from foretree.policy import files
from foretree.policy.agent import Agent
from foretree.policy.familiar import Familiar
from foretree.policy.networks import NetworkCore
from foretree.regressors.networks import Layer
from foretree.support.errors import InputError, PolicyFileError

FORMATS = Path(__file__).parent / "formats"


def ridge(rng, n, width=2):
    rows = rng.normal(size=(n, width))
    rows[:, 1] = rows[:, 0] + 0.1 * rows[:, 1]
    return rows


def clusters(rng, n):
    return rng.normal(size=(n, 5)) + np.eye(5)[0] * rng.choice([-10, 10], (n, 1))


def mixed(rng, n):
    return np.c_[ridge(rng, n), np.eye(20)[rng.zipf(1.6, n) % 20], np.full(n, 5)]


def squares(rng, n):
    images = np.zeros((n, 20, 20), np.uint8)
    for image, (top, left) in zip(images, rng.integers(16, size=(n, 2)), strict=True):
        image[top : top + 5, left : left + 5] = 200
    return images.reshape(n, -1)


#: How to draw usual rows, and the values of the first columns that make them unusual.
KINDS = {
    "ridge": (ridge, [1, -1]),
    "ridge among many": (lambda rng, n: ridge(rng, n, 30), [1, -1]),
    "large offset": (lambda rng, n: ridge(rng, n) + 1.7e9, [1.7e9 + 1, 1.7e9 - 1]),
    "tiny": (lambda rng, n: ridge(rng, n) * 1e-10, [1e-10, -1e-10]),
    "clusters": (clusters, [0]),
    "one-hot and constant": (mixed, [1, -1]),
    "skewed": (lambda rng, n: rng.lognormal(size=(n, 10)), [-20]),
    "few states": (lambda rng, n: np.eye(3)[rng.integers(3, size=n), :2], [1, 1]),
    "wide": (lambda rng, n: ridge(rng, n, 200), [30]),
    "pixels": (squares, [200, 0] * 100),
}


@pytest.mark.parametrize("kind", KINDS)
def test_fresh_rows_pass_and_strange_ones_do_not(kind):
    (draw, strange), rng = KINDS[kind], np.random.default_rng(0)
    familiar, fresh = Familiar.of(draw(rng, 2000)), draw(rng, 3000)
    assert familiar.unusual(fresh).mean() <= 0.012
    fresh[:, : len(strange)] = strange
    assert familiar.unusual(fresh).mean() >= 0.97


@pytest.mark.parametrize(("known", "most"), [(30, 0.05), (10, 0.4)])
def test_fresh_episodes_pass_although_neighbouring_rows_are_near_copies(known, most):
    rng, rates = np.random.default_rng(0), []
    for _ in range(5):
        rows = rng.normal(size=(230, 1, 4)) + 0.05 * rng.normal(size=(230, 50, 4))
        familiar = Familiar.of(rows[:known].reshape(-1, 4), np.arange(known).repeat(50))
        rates.append(familiar.unusual(rows[30:].reshape(-1, 4)).mean())
    assert np.mean(rates) < most


def test_no_training_value_is_stored_not_even_a_lone_outlier():
    rows = ridge(np.random.default_rng(0), 500)
    rows[7] = 4.321, -4.567
    familiar = Familiar.of(rows)
    assert not np.isin(
        rows, np.concatenate([a.ravel() for a in familiar.to_parts().values()])
    ).any()
    gaps = np.abs(familiar.scaled(rows)[7] - familiar.groups.centres).max(axis=1)
    assert gaps.min() > 1


@given(st.integers(1, 60), st.sampled_from([1, 3, 130]), st.sampled_from(["u1", "f4", "f8"]))
def test_any_rows_give_the_same_summary_twice_and_are_mostly_usual(count, width, kind):
    rows = np.random.default_rng(count).integers(1 + count % 7, size=(count, width)).astype(kind)
    familiar = Familiar.from_parts(Familiar.of(rows).to_parts(), width)
    np.testing.assert_equal(familiar.to_parts(), Familiar.of(rows).to_parts())
    assert not familiar.unusual(rows).any()
    assert familiar.unusual(rows + 250.0).all()
    assert familiar.unusual(rows[:0]).shape == (0,)


@pytest.fixture(scope="module")
def table():
    """Actions pay 3, 2 and 0 in every state; a fourth is never tried."""
    rng = np.random.default_rng(0)
    heat, flow = ridge(rng, 900).T
    rows = {"heat": heat, "flow": flow, "age": rng.random(900)}
    rows["grade"] = rng.choice(np.array(["A", "B", None]), 900)
    codes, labels = rng.integers(3, size=900), ["a", "b", "c", "d"]
    data = ft.Transitions(
        rows,
        np.take(labels, codes),
        np.take([3, 2, 0], codes),
        rows,
        [1] * 900,
        action_space=labels,
    )
    with pytest.warns(UserWarning, match="never tried"):
        return ft.fitted_q_iteration(data, discount=0, iterations=1)


ROW = {"heat": 1.0, "flow": 1.0, "age": 0.5, "grade": "A"}


def test_the_margin_is_over_the_best_allowed_action(table):
    why = table.explain(ROW)
    assert dict(why.q_values) == {"a": 3, "b": 2, "c": 0, "d": -np.inf}
    assert (why.action, why.value, why.runner_up, why.margin, why.scenarios) == ("a", 3, "b", 1, ())
    assert "1 over b" in str(why)
    assert "d (never tried)" in str(why)
    why = table.explain(ROW, allowed=iter(["b", "c"]))
    assert (why.action, why.runner_up, why.margin) == ("b", "c", 2)
    assert table.explain(ROW, allowed=["c", "d"]).margin is None
    with pytest.raises(FrozenInstanceError):
        why.margin = 0
    with pytest.raises(InputError, match="no action that the log tried"):
        table.explain(ROW, allowed=["d"])
    with pytest.raises(InputError, match="one observation"):
        table.explain([ROW, ROW])


@pytest.mark.parametrize(
    ("change", "blamed"),
    [
        ({}, set()),
        ({"grade": None}, set()),
        ({"grade": "Z"}, {"grade"}),
        ({"age": 9, "grade": "Z"}, {"age", "grade"}),
        ({"age": 1e300}, {"age"}),
        ({"flow": -1}, {"heat", "flow"}),
    ],
)
def test_the_columns_to_blame_survive_saving(table, tmp_path, change, blamed):
    table.save(tmp_path / "p")
    why = ft.load(tmp_path / "p").explain(ROW | change)
    assert (why.unusual, set(why.unusual_columns)) == (bool(blamed), blamed)


@pytest.mark.parametrize("name", ["limits", "centres", "whiteners", "tailed", "thresholds"])
def test_a_malformed_summary_is_refused(table, tmp_path, name):
    table.save(tmp_path / "p")
    header, arrays = files.read(tmp_path / "p")
    files.write(
        tmp_path / "p", header, arrays | {f"familiar/{name}": arrays[f"familiar/{name}"][1:]}
    )
    with pytest.raises(PolicyFileError, match="damaged"):
        ft.load(tmp_path / "p")


@pytest.mark.parametrize("path", sorted(FORMATS.glob("1-*.foretree")), ids=lambda path: path.stem)
def test_it_agrees_with_act_and_without_a_summary_does_not_know(path):
    policy, has_summary = ft.load(path), path.stem == "1-recorded"
    for x in np.linspace(-1, 1, 15):
        why = policy.explain({"x": x})
        np.testing.assert_array_equal(why.action, policy.act({"x": x}))
        assert why.value == pytest.approx(np.max(policy.q_values({"x": x})))
        assert why.margin >= 0
        assert why.unusual is (False if has_summary else None)
    assert ("not known" in str(why)) != has_summary


def test_tree_scenarios_follow_the_true_dynamics_in_the_users_units():
    rng = np.random.default_rng(0)
    level, up = rng.uniform(100, 200, 1500), rng.random(1500) < 0.5
    after = level + np.where(up, 2, -2)
    data = ft.Transitions(
        {"level": level}, np.where(up, "up", "down"), after / 100, {"level": after}, [0] * 1500
    )
    why = ft.fit(data, discount=0.5, horizon=2).explain({"level": 150})
    for scenario, levels in zip(why.scenarios, ([148, 150], [152, 154]), strict=True):
        assert scenario.leads_to["level"] == pytest.approx(levels[1], abs=0.2)
        assert scenario.rewards == pytest.approx(np.divide(levels, 100), abs=0.01)
        assert scenario.ending < 0.01
    assert (why.action, [each.action for each in why.scenarios]) == ("up", ["down", "up"])
    assert why.margin == pytest.approx(0.04 * 2, abs=0.02)


def test_network_scenarios_match_a_linear_model_worked_by_hand():
    """A push moves the state by itself and pays itself; each step ends with a chance of a half."""
    nothing = (Layer(np.zeros((1, 1)), np.zeros((1, 1))),)
    model = (Layer(np.array([[[0.0, 0, 0, 0], [1, 1, 1, 0]]]), np.zeros((1, 1, 4))),)
    encoder, agent = Scaler(np.array([50.0]), np.array([0.1])), Agent(nothing, nothing, model)
    core = NetworkCore(encoder, agent, np.array([[-1.0], [0.5]]), 2, 0.0, margin=0.1)
    policy = ft.Policy(core, Schema((Field("depth"),)), bounded([0], [100]), 0.0)
    why = policy.explain({"depth": 60})
    assert (why.action, why.runner_up, why.margin) == (75, 50, pytest.approx(0.4))
    told = [(*s.action, s.score, s.rewards, s.ending, s.leads_to["depth"]) for s in why.scenarios]
    assert told == [
        (50, 0, (0, 0), 0.75, 60),
        (0, -1, (-1, 0), 0.75, 50),
        (75, 0.5, (0.5, 0), 0.75, 65),
    ]
    assert "leads to depth 65" in str(why)
    assert replace(policy, core=replace(core, margin=0.6)).explain({"depth": 60}).action == 50


def test_history():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"episode": np.arange(400) // 8, "x": rng.normal(size=400)})
    frame = frame.with_columns(action=rng.choice(["l", "r"], 400), reward=rng.normal(size=400))
    data = ft.read_log(frame, history=1, episode_end="terminal")
    policy = ft.fitted_q_iteration(data, discount=0, iterations=1)
    assert policy.explain({"x": 0}, history=[]).unusual is False
    why = policy.explain({"x": 0}, history=[{"x": 0, "action": "jump"}])
    assert why.unusual_columns == ("action[-1]",)
