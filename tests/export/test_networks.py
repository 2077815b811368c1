"""Network policies under ONNX Runtime, against `Policy.act`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from export.helpers import Exported, assert_same

import foretree as ft
from foretree.data.actions import ContinuousActions, DiscreteActions, bounded
from foretree.data.schema import Schema
from foretree.features.memory import Memory
from foretree.features.scaling import Scaler
from foretree.policy.agent import Agent
from foretree.policy.networks import DuelingCore, NetworkCore
from foretree.policy.remembering import RememberingCore
from foretree.regressors.networks import new_network, rescaled

LOW, HIGH = np.array([0.0, -5]), np.array([100.0, -1])


def random_policy(rows, members=3, **changes):
    """Random networks on a state of 4 numbers, to which any wider rows are projected."""
    rng, schema = np.random.default_rng(0), Schema.learn(rows)
    encoder = Scaler.standardizing(schema.features(schema.stack(rows)[0]))
    if (width := schema.n_features) != 4:
        projection = rng.normal(size=(width, 4)) / np.sqrt(width)
        encoder = Scaler(encoder.shift, encoder.scale[:, None] * projection)
    agent = Agent(
        new_network(rng, [4, 16, 16, 2]),
        new_network(rng, [4, 16, 1]),
        new_network(rng, [6, 16, 7], members=members, output_gain=0.3),
    )
    for weights, _ in agent.model:  # members that mostly agree, so that candidates can win
        weights[:] = weights[0] + 0.1 * weights
    candidates = rng.uniform(-1, 1, (5, 2)).astype(np.float32)
    core = NetworkCore(encoder, agent, candidates, 3, 0.9, 0.1, np.array([[0.1, 0], [0.5, 1]]))
    return ft.Policy(replace(core, **changes), schema, bounded(LOW, HIGH), 0.9)


def actor_alone(policy):
    return replace(policy, core=replace(policy.core, candidates=np.empty((0, 2))))


def assert_close(policy, exported, rows):
    """In single precision, a near tie between candidates may go either way."""
    actions, expected = exported(rows)["action"], policy.act(rows)
    assert (actions.shape, actions.dtype) == (expected.shape, expected.dtype)
    span = np.subtract(policy.action_space.high, policy.action_space.low)
    apart = (np.abs(actions - expected).reshape(-1, len(span)) > 1e-5 * span).any(axis=1)
    assert apart.sum() <= len(actions) // 1000
    return actions


@pytest.mark.parametrize(
    "changes",
    [{}, {"margin": 0.0, "horizon": 1}, {"members": 1, "reach": None}],
    ids=str,
)
def test_the_lookahead_for_any_batch_size(changes, tmp_path):
    rows = 1.7e9 + np.random.default_rng(1).normal(size=(3001, 4)) * 3
    policy = random_policy(rows[:20], **changes)
    exported = Exported(policy, tmp_path)
    for count in (0, 1, 3001):
        actions = assert_close(policy, exported, rows[:count])
    assert ((actions >= LOW) & (actions <= HIGH)).all()
    assert 0.02 < (policy.act(rows) != actor_alone(policy).act(rows)).any(axis=1).mean() < 0.98


def test_without_the_lookahead_the_actor_decides_alone(tmp_path):
    rows = np.random.default_rng(1).normal(size=(500, 4)).astype(np.float32)
    exported = Exported(random_policy(rows), tmp_path, lookahead=False)
    assert_close(actor_alone(random_policy(rows)), exported, rows)
    assert exported.description["lookahead"] == "dropped"


def test_images_of_bytes_are_projected(tmp_path):
    images = np.random.default_rng(1).integers(256, size=(1000, 8, 8, 3), dtype=np.uint8)
    exported = Exported(policy := random_policy(images), tmp_path)
    assert exported.session.get_inputs()[0].type == "tensor(uint8)"
    assert_close(policy, exported, images)


def test_columns_with_blanks_and_categories(tmp_path):
    rng = np.random.default_rng(1)
    rows = {"heat": rng.choice([np.nan, 1, 2, 7], 500), "grade": rng.choice(["A", "B", ""], 500)}
    assert_close(policy := random_policy(rows), Exported(policy, tmp_path), rows)


@pytest.mark.parametrize(("shape", "dtype"), [((2,), "float32"), ((2, 1), "float64")])
def test_a_saturated_actor_stays_within_its_bounds(shape, dtype, tmp_path):
    rows = np.random.default_rng(1).normal(size=(500, 4))
    policy = actor_alone(random_policy(rows, reach=np.array([[0, 0], [1.1, 1.1]])))
    agent = policy.core.agent._replace(actor=rescaled(policy.core.agent.actor, np.float32(5)))
    space = ContinuousActions(tuple(LOW), tuple(HIGH), ("a", "b"), shape, dtype)
    policy = replace(policy, core=replace(policy.core, agent=agent), action_space=space)
    actions = assert_close(policy, Exported(policy, tmp_path), rows).reshape(-1, 2)
    np.testing.assert_array_equal([actions.min(axis=0), actions.max(axis=0)], [LOW, HIGH])


def test_a_member_that_overflows_leaves_the_choice_to_the_actor(tmp_path):
    rows = np.random.default_rng(1).normal(size=(500, 4))
    policy = random_policy(rows)
    policy.core.agent.model[0].biases[1] = 3e38
    assert_close(policy, exported := Exported(policy, tmp_path), rows)
    assert_close(actor_alone(policy), exported, rows)


def test_an_observation_beyond_single_precision_is_an_error_not_nan(tmp_path):
    policy = random_policy(np.eye(4))
    with pytest.raises(Exception, match="too far from the data"):
        Exported(policy, tmp_path)(np.full((1, 4), 1e300))


def test_the_file_of_format_1(tmp_path):
    policy = ft.load(Path(__file__).parents[1] / "policy/formats/1-networks.foretree")
    assert_close(policy, Exported(policy, tmp_path), {"x": np.linspace(-3, 3, 2001)})


def random_dueling(size):
    rng = np.random.default_rng(0)
    networks = (new_network(rng, [size, 16, outputs]) for outputs in (1, 3))
    return DuelingCore(Scaler(np.zeros(size), np.ones(size)), *networks, np.array([-0.1, 9]))


def test_networks_for_discrete_actions(tmp_path):
    rows = np.random.default_rng(1).normal(size=(300, 4))
    policy = ft.Policy(random_dueling(4), Schema.learn(rows), DiscreteActions(tuple("abc")), 0.9)
    policy.save(tmp_path / "p")
    result = assert_same(policy, Exported(ft.load(tmp_path / "p"), tmp_path), rows, tolerance=1e-5)
    assert len(set(result["action"])) == 3


@pytest.mark.parametrize("is_discrete", [False, True])
def test_networks_with_a_memory_follow_their_controller(is_discrete, tmp_path):
    rng = np.random.default_rng(1)
    rows, actions = rng.normal(size=(30, 2)), 3 if is_discrete else 2
    memory = Memory.of([0] * (2 + actions), 2, 4)
    wide = random_policy(rng.normal(size=(9, len(memory.rates))))
    within = random_dueling(len(memory.rates)) if is_discrete else wide.core
    space = DiscreteActions((0, 1, 2)) if is_discrete else wide.action_space
    core = RememberingCore(memory, within, actions, is_discrete)
    ft.Policy(core, Schema.learn(rows), space, 0.9).save(tmp_path / "p")
    policy = ft.load(tmp_path / "p")
    controller, session = policy.controller(), Exported(policy, tmp_path).session
    widths = {each.name: each.shape[1] for each in session.get_inputs()}
    feed = {"memory": np.zeros((1, widths["memory"]))}
    if "applied" in widths:
        feed["applied"] = np.full((1, widths["applied"]), np.nan)
    taken = []
    for row in rows:
        feed["observation"] = row[None]
        action, feed["memory"] = session.run(["action", "next_memory"], feed)
        taken.append(controller.act(row))
        np.testing.assert_allclose(action[0], taken[-1], atol=1e-3)
    assert not np.allclose(taken, policy.act(rows))
