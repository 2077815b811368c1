"""The default agent's parts that need no learning."""

from types import SimpleNamespace

import numpy as np
import pytest

import foretree as ft
from foretree.data.schema import Schema
from foretree.learners.continuous import trust
from foretree.learners.continuous.encoding import IMAGE_COMPONENTS, fit_encoder, pixel_mask
from foretree.learners.continuous.exploration import Noise, novelty, rank_scores
from foretree.learners.continuous.replay import Replay
from foretree.learners.continuous.retention import Keeper
from foretree.policy.agent import ENDING
from foretree.regressors.networks import Layer, forward


def replay_of(x, following, rewards=None, terminated=None, **options):
    rewards = np.zeros(len(x)) if rewards is None else rewards
    actions = np.linspace(-0.5, 0.5, len(x))
    x, following = (np.array(a, float).reshape(len(x), -1) for a in (x, following))
    data = ft.Transitions(x, actions, rewards, following, terminated, **options)
    return Replay(data, data.schema, data.encoded_actions, None)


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
    share = replay.batches(np.random.default_rng(0), np.arange(1000), (3, 64)).terminated.mean()
    assert share == 1 / 16
    fitted = (Layer(np.zeros((2, 4)), np.full((1, 4), np.log(share / (1 - share)))),)
    odds = np.exp(forward(replay.in_units(fitted), np.zeros((1, 2)))[0, ENDING])
    assert odds == pytest.approx(1 / 999, rel=1e-4)


def test_drift_of_a_model_that_stands_still():
    x = np.arange(12)
    still = SimpleNamespace(predict=lambda states, actions: (states, None, None))
    errors = trust.drift(still, replay_of(x, x + 1), x, 4)
    np.testing.assert_allclose(errors, np.array([1, 4, 9, 16]) / x.var(), rtol=1e-5)
    assert trust.trusted_horizon(errors) == 2
    unordered = trust.drift(still, replay_of(x[::-1], x[::-1] + 1), x, 4)
    np.testing.assert_allclose(unordered, np.array([1, 2, 3, 4]) / x.var(), rtol=1e-5)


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


def test_noise_is_correlated_in_time_and_within_bounds():
    noise = Noise(np.random.default_rng(0), 1)
    actions = np.concatenate([noise.added_to(np.zeros(1), False) for _ in range(5000)])
    assert np.abs(actions).max() == 1
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] > 0.3


def test_rank_scores_ignore_skew_and_constant_columns():
    scores = rank_scores(np.array([[1000.0, 5], [0, 5], [1, 5]]))
    np.testing.assert_allclose(scores, [[np.log(5), 0], [-np.log(5), 0], [0, 0]])


def test_novelty_is_the_distance_to_the_tenth_neighbour():
    states = np.random.default_rng(0).normal(size=(50, 2))
    expected = np.sort(np.linalg.norm(states[:, None] - states, axis=-1))[:, 10]
    np.testing.assert_allclose(novelty(states), expected)


@pytest.mark.parametrize(("old", "new"), [(-1, 1), (1, -1)])
def test_a_trusted_model_keeps_the_actor_that_steers_to_the_goal(old, new):
    def steering(gain):
        return SimpleNamespace(act=lambda x: np.tanh(gain * x))

    def predict(agent, x, action):
        return x + 0.1 * action, -(x[..., 0] ** 2), np.zeros(x.shape[:-1])

    replay = replay_of(np.arange(20), np.arange(20) + 1)
    learner = SimpleNamespace(
        replay=replay,
        agent=steering(new),
        world=SimpleNamespace(predict=predict),
        rng=np.random.default_rng(0),
        errors=[0],
        discount=0.9,
    )
    keeper = Keeper()
    for gain in (old, new):
        core = SimpleNamespace(encoder=replay.encoder, agent=steering(gain))
        keeper.offer(SimpleNamespace(core=core, gain=gain), learner, [])
    assert keeper.policy.gain == -1


def test_real_episodes_judge_when_the_model_cannot():
    keeper, learner, kept = Keeper(), SimpleNamespace(errors=[0.9]), []
    # Each policy comes with the returns of the one before: b did well, c badly, d about as well.
    offers = {"a": [], "b": [1], "c": [1, 1, 1, 0], "d": [-1, 1, -1, -1], "e": [1, 1, 0, 0.9]}
    for policy, returns in offers.items():
        keeper.offer(policy, learner, returns)
        kept.append(keeper.policy)
    assert kept == list("abbbd")
