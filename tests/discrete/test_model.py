"""When the discrete learner trusts a model, and how far."""

import numpy as np
import pytest

import foretree as ft
from foretree.models.validation import ranked_probability_score

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EPISODES, STEPS = 60, 20


def walk(seed, *, constants=0, move=None, ending=None, final=None):
    """A point that is pushed left or right, and is paid for being near 0. It has no noise."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(EPISODES):
        x, fixed = rng.uniform(-1, 1), rng.normal(size=constants)
        for step in range(STEPS):
            action = int(rng.integers(2))
            after = 0.9 * x + 0.2 * action - 0.1 + (move(x, action, rng) if move else 0)
            ends = bool(ending and ending(after, step, rng))
            reward = final(rng) if ends and final else 1 - abs(x)
            rows.append(([x, *fixed], action, reward, [after, *fixed], ends, episode))
            if ends:
                break
            x = after
    *columns, episodes = map(np.array, zip(*rows, strict=True))
    return ft.Transitions(*columns, episodes=episodes)


def fitted(data):
    return ft.fit(data, discount=0.9, trees=3)


def test_a_system_without_chance_gets_a_model_beside_constant_columns():
    policy = fitted(walk(0, constants=3, ending=lambda x, *_: abs(x) > 0.5))
    assert policy.settings["model"]


def test_constant_columns_do_not_hide_one_that_moves_at_random():
    policy = fitted(walk(0, constants=20, move=lambda x, action, rng: 0.3 * rng.normal()))
    assert not policy.settings["model"]


def test_endings_that_come_by_chance_rule_the_model_out():
    policy = fitted(walk(0, ending=lambda x, step, rng: rng.random() < 0.1))
    assert not policy.settings["model"]


def test_a_final_reward_that_comes_by_chance_rules_the_model_out():
    data = walk(0, ending=lambda x, *_: abs(x) < 0.05, final=lambda rng: 10 * rng.normal())
    assert not fitted(data).settings["model"]


def test_rare_setbacks_are_not_taken_for_outliers():
    """Pushing right looks best left of 0, but one push in ten throws the point far back."""
    data = walk(0, move=lambda x, action, rng: -3.0 * (action and rng.random() < 0.1))
    policy = fitted(data)
    assert not policy.settings["model"]
    assert np.mean(policy.act(np.linspace(-0.3, 0, 20)[:, None]) == 0) > 0.5


def test_held_out_runs_stop_where_their_fold_does():
    """Rows of one chain, dealt out as episodes of two steps: few runs can go far without a leak."""
    rng, x = np.random.default_rng(0), [0.5]
    for action in (actions := rng.integers(2, size=400)):
        x.append(0.9 * x[-1] + 0.2 * action - 0.1)
    x, ends = np.array(x)[:, None], np.zeros(400, bool)
    data = ft.Transitions(x[:-1], actions, -abs(x[1:, 0]), x[1:], ends, episodes=np.r_[:400] // 2)
    horizon = fitted(data).settings["horizon"]
    assert 2 <= horizon <= 4  # at most two neighbouring episodes share a fold


def test_one_visit_to_a_state_does_not_forbid_the_other_actions_near_it():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(EPISODES, STEPS))
    x = np.zeros((EPISODES, STEPS + 1))  # every episode starts alike, and no two rows disagree
    for step in range(STEPS):
        x[:, step + 1] = 0.9 * x[:, step] + 0.2 * actions[:, step] - 0.1
    data = ft.Transitions(
        *(x[:, :-1].reshape(-1, 1), actions.ravel(), np.ones(actions.size)),
        *(x[:, 1:].reshape(-1, 1), np.zeros(actions.size, bool)),
    )
    policy = ft.fit(data, discount=0.9, trees=3, model=True)
    shares = policy.core.practice
    assert shares is None or (shares.predict(data.observations) > 0).mean() > 0.95


def test_the_ranked_probability_score_of_a_normal_forecast():
    rng = np.random.default_rng(0)
    scores = ranked_probability_score(rng.normal(size=(4, 50_000)), rng.normal(size=50_000))
    assert scores.mean() == pytest.approx(1 / np.sqrt(np.pi), rel=0.02)
    assert ranked_probability_score(np.full((3, 1), 2.0), np.array([5.0])) == pytest.approx([3])
