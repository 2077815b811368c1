import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import foretree as ft
from foretree.data.actions import ContinuousActions
from foretree.data.schema import Schema
from foretree.features.scaling import Scaler
from foretree.learners.continuous.fitting import ModelBatch, model_errors
from foretree.policy.agent import Agent
from foretree.policy.networks import NetworkCore
from foretree.regressors.networks import Layer, forward, new_network, rescaled
from foretree.support.errors import InputError


def linear(weights, biases):
    return (Layer(np.float32(weights), np.float32(biases)[..., None, :]),)


def line_core(effects=(1.0,), **options):
    """x moves by `effect` times the action, each step pays 1, V(x) = x and the actor answers 0."""
    weights = [[[0, 0, 0, 0], [effect, 0, 0, 0]] for effect in effects]
    model = linear(weights, [[0, 1, 0, -40]] * len(effects))
    agent = Agent(linear([[0]], [0]), linear([[1]], [0]), model)
    encoder = Scaler(np.zeros(1), np.ones(1))
    return NetworkCore(encoder, agent, np.float32([[-1], [1]]), 2, 0.5, **options)


def random_core():
    rng = np.random.default_rng(0)
    agent = Agent(
        new_network(rng, [3, 8, 2]),
        new_network(rng, [3, 8, 1]),
        new_network(rng, [5, 8, 6], members=4),
    )
    encoder = Scaler(rng.normal(size=4), rng.normal(size=(4, 3)))
    candidates = rng.uniform(-1, 1, (5, 2)).astype(np.float32)
    reach = np.array([[0.1, 0], [0.5, 1]])
    return NetworkCore(encoder, agent, candidates, 3, 0.9, 0.01, reach, np.array([-1.0, 1]))


def test_forward_is_silu_in_numpy_and_jax():
    rng = np.random.default_rng(0)
    network, x = new_network(rng, [3, 5, 2]), rng.normal(size=(7, 3)).astype(np.float32)
    twice = 2 * x @ network[0].weights
    expected = twice / (1 + np.exp(-twice)) @ network[1].weights
    np.testing.assert_allclose(forward(network, x), expected, atol=1e-5)
    np.testing.assert_allclose(jax.jit(forward)(network, jnp.array(x)), expected, atol=1e-5)
    np.testing.assert_allclose(forward(rescaled(network, 3, 1), x), 3 * expected + 1, atol=1e-5)


def test_encoder_survives_offsets_and_constant_columns():
    encoder = Scaler.standardizing(np.array([[1.7e9, 5], [1.7e9 + 2, 5]]))
    np.testing.assert_allclose(encoder(np.array([[1.7e9 + 3, 5.001]])), [[2, 0]], atol=1e-3)


def test_model_errors_by_hand_and_blind_to_padding():
    model = linear(np.zeros((1, 2, 4)), [[0, 1, 5, 0]])
    zeros, changes = jnp.zeros((2, 1)), jnp.array([[3.0], [jnp.nan]])
    steps = ModelBatch(zeros, zeros, changes, jnp.array([3.0, 4.0]), jnp.array([False, True]))
    np.testing.assert_allclose(model_errors(model, steps, jnp.ones(2)), [[9, 4, 1, np.log(2)]])


def test_q_values_by_hand():
    x, action = np.array([[2.0]]), np.array([[1.0]])
    assert line_core().q_values(x, action) == pytest.approx(1 + 0.5 + 0.25 * 3)
    assert line_core(value_bounds=np.array([0.0, 2])).q_values(x, action) == 2


@pytest.mark.parametrize(
    ("effects", "margin", "expected"),
    [((1, 1), 0.2, 1), ((-1, -1), 0.2, -1), ((1, 1), 0.3, 0), ((9, -1), 0, 0)],
)
def test_a_candidate_must_win_by_the_margin_in_every_member(effects, margin, expected):
    assert line_core(effects, margin=margin).choose(np.zeros((1, 1)), None) == expected


def test_a_batch_acts_like_its_rows():
    core, x = random_core(), np.random.default_rng(1).normal(size=(600, 4))
    alone = np.concatenate([core.choose(row[None], None) for row in x[500:]])
    np.testing.assert_allclose(core.choose(x, None)[500:], alone, atol=1e-5)
    assert core.choose(x[:0], None).shape == (0, 2)


def test_an_observation_that_overflows_is_refused():
    with pytest.raises(InputError, match="too far"):
        random_core().choose(np.full((1, 4), 1e300), None)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("actor/1/weights", lambda a: a[:-1]),
        ("critic/0/biases", lambda a: a * np.nan),
        ("model/1/weights", lambda a: a[:2]),
        ("candidates", lambda a: a + 5),
        ("shift", lambda a: a[:-1]),
        ("reach", lambda a: a[:, :1]),
        ("value_bounds", lambda a: a[:1]),
    ],
)
def test_parts_that_do_not_fit_are_refused(name, damage):
    settings, arrays = random_core().to_parts()
    with pytest.raises(ValueError, match="its "):
        NetworkCore.from_parts(settings, arrays | {name: damage(arrays[name])}, 4, 2)


def test_an_endless_horizon_is_refused():
    with pytest.raises(ValueError, match="horizon"):
        NetworkCore.from_parts(*replace(random_core(), horizon=10**9).to_parts(), 4, 2)


def test_a_loaded_policy_acts_the_same_without_jax(tmp_path):
    x = np.arange(8.0).reshape(2, 4)
    space = ContinuousActions((0, -5), (100, -1), ("a", "b"), (2,))
    policy = ft.Policy(random_core(), Schema.learn(x), space, 0.9)
    policy.save(tmp_path / "p")
    code = (
        f"import sys, foretree; p, x = foretree.load(sys.argv[1]), {x.tolist()};"
        "print([p.act(x).tolist(), p.q_values(x).tolist()]);"
        "assert not {'jax', 'sklearn'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "p"], text=True)
    assert printed.strip() == str([policy.act(x).tolist(), policy.q_values(x).tolist()])
