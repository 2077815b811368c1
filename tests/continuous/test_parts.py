"""The default agent's parts that need no learning."""

from types import SimpleNamespace

import numpy as np
import pytest

import foretree as ft
from foretree.data.schema import Schema
from foretree.learners.continuous import trust
from foretree.learners.continuous.actors import Categorical, Gaussian
from foretree.learners.continuous.encoding import IMAGE_COMPONENTS, fit_encoder, pixel_mask
from foretree.learners.continuous.exploration import Noise, novelty
from foretree.learners.continuous.hidden_state import needed_span
from foretree.learners.continuous.replay import ReplayBuffer
from foretree.learners.continuous.updates import lambda_return
from foretree.learners.retention import BestSoFar
from foretree.models.selection import NO_MEMORY
from foretree.policy.agent import ENDING
from foretree.regressors.networks import Layer, forward


def replay_of(x, following, rewards=None, terminated=None, **options):
    rewards = np.zeros(len(x)) if rewards is None else rewards
    actions = np.linspace(-0.5, 0.5, len(x))
    x, following = (np.array(a, float).reshape(len(x), -1) for a in (x, following))
    data = ft.Transitions(x, actions, rewards, following, terminated, **options)
    return ReplayBuffer(data, data.schema, data.encoded_actions, None)


def test_actual_returns_stop_at_endings_and_time_limits():
    # 0 > 1 > 2 > end, then 5 > 6 > 7 (cut off), then a new episode that happens to start at 7.
    replay = replay_of(
        [0, 1, 2, 5, 6, 7],
        [1, 2, 99, 6, 7, 8],
        [0, 0, 8, 1, 1, 100],
        [0, 0, 1, 0, 0, 0],
        truncated=[0, 0, 0, 0, 1, 0],
    )
    total, discount, last = replay.returns(np.arange(5), 8, 0.5)
    assert total.tolist() == [2, 4, 8, 1.5, 1]
    assert discount.tolist() == [0, 0, 0, 0.25, 0.5]
    assert last[3] == replay.encoder(np.array([[7.0]]))


def test_rare_endings_are_oversampled_and_their_odds_corrected():
    replay = replay_of(np.arange(1000), np.arange(1000) + 1, terminated=np.arange(1000) == 999)
    share = replay.batches(np.random.default_rng(0), [np.arange(1000)], (3, 64)).terminated.mean()
    assert share == 1 / 16
    fitted = (Layer(np.zeros((2, 4)), np.full((1, 4), np.log(share / (1 - share)))),)
    odds = np.exp(forward(replay.in_units(fitted), np.zeros((1, 2)))[0, ENDING])
    assert odds == pytest.approx(1 / 999, rel=1e-4)


def test_drift_of_a_model_that_stands_still():
    x, rng, every = np.arange(12), np.random.default_rng(0), np.ones((2, 12), bool)
    still = SimpleNamespace(predict_each=lambda states, actions: (states, None, None))
    errors = trust.drift(still, replay_of(x, x + 1), every, 4, rng)
    np.testing.assert_allclose(errors, np.array([1, 4, 9, 16]) / x.var(), rtol=1e-5)
    assert trust.trusted_horizon(errors) == 2
    unordered = trust.drift(still, replay_of(x[::-1], x[::-1] + 1), every, 4, rng)
    np.testing.assert_allclose(unordered, np.array([1, 2, 3, 4]) / x.var(), rtol=1e-5)
    in_pairs = trust.drift(still, replay_of(x, x + 1), x // 2 % 2 == [[0], [1]], 4, rng)
    np.testing.assert_allclose(in_pairs, np.array([1, 4, 5, 6]) / x.var(), rtol=1e-5)


def test_images_are_projected_and_other_features_kept():
    rng = np.random.default_rng(0)
    hidden, speed = rng.normal(size=(400, 3)), rng.normal(50, 0.01, 400)
    images = hidden @ rng.normal(size=(3, 100)) + rng.normal(0, 0.1, (400, 100))
    observations = {"camera": images.reshape(-1, 10, 10), "speed": speed}
    schema = Schema.learn(observations)
    features = schema.features(schema.stack(observations)[0])
    first = fit_encoder(features[:300], pixel_mask(schema), None)
    states = fit_encoder(features, pixel_mask(schema), first)(features)
    assert states.shape == (400, IMAGE_COMPONENTS + 1)
    np.testing.assert_allclose(states[:, -1], (speed - speed.mean()) / speed.std(), atol=1e-4)
    assert (np.linalg.lstsq(states, hidden - hidden.mean(axis=0))[1] / 400 < 0.01).all()
    assert np.corrcoef(states.ravel(), first(features).ravel())[0, 1] > 0.98


def test_noise_is_correlated_in_time_and_has_spells_of_none():
    noise = Noise(np.random.default_rng(0), Gaussian(1))
    draws = np.concatenate([noise() for _ in range(20_000)])
    assert 0.1 < (draws == 0).mean() < 0.3
    assert np.corrcoef(draws[1:], draws[:-1])[0, 1] > 0.2


def test_the_gaussians_entropy_is_that_of_a_histogram_of_its_actions():
    actor, rng = Gaussian(1), np.random.default_rng(0)
    actions, entropies = actor.sample(np.array([[0.5, -0.2]]), actor.noise(rng, (100_000,)))
    density, edges = np.histogram(actions, 100, density=True)
    density = density[density > 0]
    expected = -(density * np.log(density)).sum() * (edges[1] - edges[0])
    assert entropies.mean() == pytest.approx(expected, abs=0.02)


def test_categorical_actions_are_drawn_with_the_softmax_of_the_outputs():
    actor, chances = Categorical(3), np.array([0.2, 0.5, 0.3])
    noise = actor.noise(np.random.default_rng(0), (20_000,))
    actions, entropy = actor.sample(np.log(chances) + 7, noise)
    np.testing.assert_allclose(actions.mean(axis=0), chances, atol=0.01)
    assert entropy == pytest.approx(-chances @ np.log(chances) / np.log(3))


@pytest.mark.parametrize("weight", [0.0, 0.25, 1.0])
def test_the_lambda_return_mixes_the_returns_of_one_step_and_two(weight):
    rewards, discounts, values = np.array([[1.0, 2], [0.5, 0.5], [10, 20]])
    one, two = 1 + 0.5 * 10, 1 + 0.5 * (2 + 0.5 * 20)
    assert lambda_return(rewards, discounts, values, weight) == (1 - weight) * one + weight * two


def test_the_more_exact_prediction_gets_the_weight():
    shared, model, critic = np.random.default_rng(0).normal(size=(3, 5_000))
    assert trust.stacking_weight(shared + model, shared + critic + 9) == pytest.approx(
        0.5, abs=0.05
    )
    assert trust.stacking_weight(shared + model / 10, shared + critic) > 0.95
    assert trust.stacking_weight(shared + model, shared + critic / 10) < 0.05
    assert trust.stacking_weight(shared, shared) is None
    assert [trust.useful_horizon(each, 8) for each in (0, 0.75, 0.85, 1)] == [2, 2, 8, 8]


@pytest.mark.parametrize("inertia", [0.0, 0.9])
def test_memory_is_needed_only_if_a_speed_is_hidden(inertia):
    rng, speed, x = np.random.default_rng(0), 0.0, [0.0]
    for action in (actions := rng.uniform(-1, 1, 400)):
        speed = inertia * speed + action + rng.normal()
        x.append(x[-1] + speed)
    now, later, actions = np.c_[x[:-1]], np.c_[x[1:]], actions[:, None]
    data = ft.Transitions(now, actions, np.zeros(400), later, None)
    span = needed_span(NO_MEMORY, data, now, later, actions, later - now - actions)
    assert span == ((2, 1) if inertia else NO_MEMORY)


def test_novelty_is_the_distance_to_the_tenth_neighbour():
    states = np.random.default_rng(0).normal(size=(50, 2))
    expected = np.sort(np.linalg.norm(states[:, None] - states, axis=-1))[:, 10]
    np.testing.assert_allclose(novelty(states), expected)


def best_of(returns):
    """Each policy is the number of the round in which it earned its return."""
    best = BestSoFar()
    for number, earned in enumerate(returns):
        best = best.after(number, 2_000 + 100 * number, [earned])
    return best


@pytest.mark.parametrize("seed", range(5))
def test_a_collapse_brings_back_a_policy_from_before_it_until_training_recovers(seed):
    levels = np.r_[np.linspace(0, 100, 15), [100] * 5, 30, 30, np.linspace(110, 150, 6)]
    returns = levels + np.random.default_rng(seed).normal(0, 5, len(levels))
    collapsed = best_of(returns[:22])
    assert collapsed.is_ahead
    assert levels[collapsed.policy] >= 90
    assert not best_of(returns).is_ahead


def test_luck_alone_seldom_brings_back_an_earlier_policy():
    returns = np.random.default_rng(0).normal(np.linspace(0, 1, 20), 1, (40, 20))
    assert sum(best_of(each).is_ahead for each in returns) <= 4


@pytest.mark.parametrize("slope", [0.0, 1.0])
def test_the_states_share_of_a_reward_that_is_a_sum(slope):
    x = np.random.default_rng(0).normal(size=250)
    replay = replay_of(x, x)
    replay.rewards = slope * replay.states[:, 0] + replay.actions[:, 0]
    exact = SimpleNamespace(predict=lambda s, a: (s, slope * s[:, 0] + a[:, 0], None))
    expected = slope**2 / (slope**2 + replay.actions.var())
    assert trust.state_share(exact, replay) == pytest.approx(expected, abs=0.15)
