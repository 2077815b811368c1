import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from foretree.planning.lookahead import (
    best,
    look_ahead,
    scenario_score,
    selection_probabilities,
    with_random,
)
from foretree.planning.rollout import free_runs, in_turn, rollout

both = pytest.mark.parametrize("xp", [np, jnp])


@both
def test_the_papers_score(xp):
    score = scenario_score(xp.array([1.0, 2.0, 4.0]), xp.full(3, 0.5), xp.array(16.0))
    assert score == 1 + 0.5 * 2 + 0.25 * 4 + 0.125 * 16


@both
def test_nothing_counts_after_a_terminal_step_not_even_nan(xp):
    rewards, discounts = xp.array([1.0, 2.0, np.nan]), xp.array([0.5, 0.0, np.nan])
    assert scenario_score(rewards, discounts, xp.array(np.inf)) == 1 + 0.5 * 2


def walk(states, candidates):
    """Each step costs 1; the actor steps by 1; reaching 3 ends it; a negative action gives NaN."""
    xp = states.__array_namespace__()

    def model(state, action):
        following = state + xp.where(action < 0, xp.nan, action)
        return following, -xp.ones(following.shape[:-1]), following[..., 0] >= 3

    parts = {"actor": xp.ones_like, "critic": lambda s: s[..., 0] - 10, "model": model}
    return look_ahead(states, candidates, **parts, horizon=2, discount=0.5).scores


@pytest.mark.parametrize(("xp", "run"), [(np, walk), (jnp, jax.jit(walk))])
def test_each_candidate_gets_its_own_horizon_and_nan_never_wins(xp, run):
    candidates = with_random(xp.array([[-1.0]]), xp.array([[0.0], [2.0], [3.0]]))
    scores = run(xp.zeros((1, 1)), candidates)
    assert scores.tolist() == [[-np.inf, -1 - 0.5 + 0.25 * (1 - 10), -1.5, -1]]
    assert best(candidates, scores).tolist() == [[3]]
    assert best(candidates, xp.array([[np.nan, -5, -5, np.nan]])).tolist() == [[0]]


def test_scores_equal_returns_in_the_true_pendulum():
    env = PendulumEnv()

    def step(state, action):
        env.state = state
        reward = env.step(action)[1]
        return env.state, reward

    def model(states, actions):
        following, rewards = map(np.array, zip(*map(step, states, actions), strict=True))
        return following, rewards, np.zeros(len(states))

    start, candidates = np.array([0.4, -1.0]), np.array([[-2.0], [0.3], [2.0]])
    parts = {"actor": lambda s: -s[..., 1:], "critic": lambda s: 3 * s[..., 0], "model": model}
    scores = look_ahead(start, candidates, **parts, horizon=5, discount=0.9).scores
    for action, score in zip(candidates, scores, strict=True):
        env.state, total = start, 0.0
        for t in range(5):
            total += 0.9**t * env.step(action if t == 0 else -env.state[1:])[1]
        assert score == pytest.approx(total + 0.9**5 * 3 * env.state[0])


def test_selection_rules():
    scores = np.array([1e6, np.nan, 1e6 + 2 * np.log(3)])
    assert selection_probabilities(scores, "greedy").tolist() == [0, 0, 1]
    assert selection_probabilities(scores, "epsilon-greedy", epsilon=0.2) == pytest.approx(
        [0.1, 0, 0.9]
    )
    assert selection_probabilities(scores, "gibbs", temperature=2) == pytest.approx([0.25, 0, 0.75])
    assert selection_probabilities(np.full(2, np.nan), "gibbs").tolist() == [1, 0]
    with pytest.raises(ValueError, match="selection"):
        selection_probabilities(scores, "softmax")


@pytest.mark.parametrize("scan", [in_turn, jax.lax.scan])
def test_a_rollout_gives_each_step_its_own_time_and_noise(scan):
    def sample(states, actions, noise):
        return 2 * states + actions + noise, states

    noise = [jnp.array([100.0, 0.0, 1000.0])]
    last, (seen,) = rollout(sample, lambda _, time: time, jnp.ones(1), 3, noise, scan)
    assert np.ravel(seen).tolist() == [1, 102, 205]
    assert last.tolist() == [1412]


def test_a_rollout_stops_once_every_run_is_dropped():
    def sample(states, actions):
        return (states + actions)[states < 2], len(states)

    assert rollout(sample, lambda *_: 1, np.arange(3), 1000)[1] == [(3, 2, 1)]


def test_a_free_run_is_fed_its_own_predictions_until_its_record_stops():
    states, actions, successors = np.c_[[0.0, 50, 60]], np.c_[[1.0, 2, 4]], np.array([2, -1, 1])
    rows, arrivals = free_runs(lambda s, a: (s + a,), states, actions, successors, np.r_[0, 1], 3)
    assert rows.tolist() == [[0, 1], [2, -1], [1, -1]]
    assert arrivals[rows >= 0, 0].tolist() == [1, 52, 5, 7]
