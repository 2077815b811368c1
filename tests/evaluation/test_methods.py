"""Each method's own figure, against answers worked out by hand or by plain loops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foretree as ft
from foretree.estimators.importance import importance_sampling
from foretree.estimators.intervals import Sample
from foretree.estimators.trajectories import Trajectories


def uneven(**more):
    zeros = np.zeros((3, 1))
    return ft.Transitions(
        *(zeros, ["a"] * 3, [1, 0, 4], zeros, [True, False, True]),
        **{"episodes": [0, 1, 1], "propensities": [0.5] * 3, "action_space": ["a", "b"], **more},
    )


def test_uneven_episodes():
    estimate = ft.evaluate("a", uneven(), discount=1)
    assert estimate.methods["importance_sampling"] == pytest.approx(9)
    assert estimate.methods["weighted_importance_sampling"] == pytest.approx(3)
    assert estimate.methods["per_decision_importance_sampling"] == pytest.approx(9)
    assert estimate.methods["weighted_per_decision_importance_sampling"] == pytest.approx(19 / 6)
    assert (estimate.reliable, estimate.horizon, estimate.value) == (False, 2, None)
    assert "2 episode" in estimate.reason


def test_weights_that_are_all_zero_get_a_message():
    estimate = ft.evaluate("b", uneven(), discount=1)
    assert set(estimate.methods.values()) == {None}
    assert "never tried" in estimate.reason
    assert "weight is zero" in str(estimate)


def test_a_propensity_of_zero_is_refused():
    with pytest.raises(ft.ForetreeError, match="propensity"):
        uneven(propensities=[0.5, 0, 0.5])


steps = st.tuples(st.sampled_from([0.0, 0.5, 1.0, 4.0]), st.integers(-3, 3))


@given(st.lists(st.lists(steps, min_size=1, max_size=5), min_size=1, max_size=6), st.integers(1, 6))
def test_importance_sampling_agrees_with_a_padded_table(episodes, horizon):
    ratios, rewards = np.array([step for episode in episodes for step in episode]).T
    ids = np.repeat(range(len(episodes)), list(map(len, episodes)))
    zeros, ends = np.zeros((len(ids), 1)), np.append(np.diff(ids) != 0, True)
    log = Trajectories.of(
        ft.Transitions(zeros, ["a"] * len(ids), rewards, zeros, ends, episodes=ids)
    )
    figures, effective = importance_sampling(log, ratios, rewards, 0.9, horizon)

    table = np.array([(episode + [(1, 0)] * 6)[:horizon] for episode in episodes], float)
    weights, gains = table[..., 0].cumprod(axis=1), table[..., 1] * 0.9 ** np.arange(horizon)
    last, returns = weights[:, -1], gains.sum(axis=1)
    if not last.any():
        assert (set(figures.values()), effective) == ({None}, 0)
        return
    expected = [
        (last * returns).mean(),
        last @ returns / last.sum(),
        (weights * gains).sum(axis=1).mean(),
        ((weights * gains).sum(axis=0) / weights.sum(axis=0)).sum(),
    ]
    assert list(figures.values()) == pytest.approx(expected, abs=1e-9)
    assert effective == pytest.approx(last.sum() ** 2 / (last @ last))


def test_open_bandit(public_data):
    data = ft.read_log(
        public_data / "open_bandit/thompson.csv",
        action="item_id",
        reward="click",
        propensity="propensity_score",
        episode="per-row",
        action_space="discrete",
    )
    estimate = ft.evaluate(lambda _: np.full(34, 1 / 34), data)
    assert estimate.methods["importance_sampling"] == pytest.approx(0.003008626, abs=5e-10)
    assert estimate.methods["weighted_importance_sampling"] == pytest.approx(0.003189423, abs=5e-10)
    assert estimate.effective_sample_size == pytest.approx(655.71, abs=0.005)
    assert estimate.low < 0.0046 < estimate.high  # that policy's own click rate


def test_a_time_limit_is_not_an_ending():
    zeros = np.zeros((2, 1))
    data = ft.Transitions(zeros, ["a"] * 2, [1, 1], zeros, [False] * 2, truncated=[False, True])
    for horizon, value in [(None, 1.5), (1, 1), (3, 1.75), (60, 2)]:
        methods = ft.evaluate("a", data, discount=0.5, horizon=horizon).methods
        assert methods["fitted_q_evaluation"] == pytest.approx(value, abs=1e-5)
        assert methods["importance_sampling"] == pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_fitted_q_is_exact_on_a_known_table(seed):
    rng = np.random.default_rng(seed)
    moves, pay, chances = (
        rng.integers(6, size=(6, 3)),
        rng.normal(size=(6, 3)),
        rng.dirichlet([1] * 3, 6),
    )
    states, actions = np.repeat(range(6), 3), np.tile(range(3), 6)
    data = ft.Transitions(
        *(states, actions, pay.ravel(), moves.ravel(), np.zeros(18, bool)), episodes=range(18)
    )
    values = np.zeros(6)
    for _ in range(7):
        values = (chances * (pay + 0.8 * values[moves])).sum(axis=1)
    estimate = ft.evaluate(lambda state: chances[state], data, discount=0.8, horizon=7)
    assert estimate.methods["fitted_q_evaluation"] == pytest.approx(values.mean())


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng: rng.normal(size=20), 0),
        (lambda rng: rng.exponential(size=30), 1),
        (lambda rng: 1.0 * (rng.random(300) < 0.02), 0.02),
    ],
    ids=["few", "skewed", "rare"],
)
def test_intervals_hold_the_mean(draw, mean):
    rng = np.random.default_rng(0)
    intervals = [Sample(draw(rng)[None]).interval() for _ in range(1500)]
    assert 0.93 < np.mean([low <= mean <= high for _, low, high in intervals]) < 0.999


def test_the_luckiest_of_equal_arms_seldom_shows_a_gain():
    """Each fold is judged with the arm that the others chose. Agreement alone gave 8%."""
    rng, claims = np.random.default_rng(0), 0
    arms, folds = np.arange(400) % 4, np.arange(400) // 100
    for paid in rng.normal(size=(1500, 400)):
        sums = np.bincount(4 * folds + arms, paid).reshape(4, 4)
        chosen = (sums.sum(axis=0) - sums).argmax(axis=1)
        instability = min(1, 3 * np.mean(chosen != sums.sum(axis=0).argmax()))
        terms = (4 * (arms == chosen[folds]) - 1) * paid
        claims += Sample(terms[None], instability=instability).claim().low > 0
    assert claims / 1500 < 0.035
    clear = Sample(1 + rng.normal(size=(1, 400)), instability=0)
    assert clear.claim() == pytest.approx(clear.interval())


def test_rounded_measurements_are_not_taken_for_a_table():
    """Most values occur twice, but seldom with the action that is asked about."""
    rng = np.random.default_rng(0)
    x, actions = rng.normal(size=(600, 1)).round(2), rng.integers(6, size=600)
    data = ft.Transitions(x, actions, actions + rng.normal(0, 0.1, 600), x, np.ones(600))
    assert ft.evaluate(5, data).methods["fitted_q_evaluation"] == pytest.approx(5, abs=0.1)
