"""What both discrete learners must get right, on problems that can be solved on paper."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import foretree as ft

pytestmark = pytest.mark.filterwarnings("ignore::foretree.logs.findings.LogWarning")


def published(data, discount, **options):
    return ft.fitted_q_iteration(data, discount=discount, iterations=40, **options)


def default(data, discount, **options):
    return ft.fit(data, discount=discount, **options)


both = pytest.mark.parametrize("learn", [published, default])


def table(rows, **options):
    """Transitions from (state, action, reward, next state, terminated) rows."""
    states, actions, rewards, following, ended = zip(*rows, strict=True)
    return ft.Transitions(
        np.c_[[*states]], list(actions), rewards, np.c_[[*following]], ended, **options
    )


@both
def test_a_time_limit_is_not_an_ending(learn):
    rows = [(0, 0, 1, 0, False)] * 2
    assert learn(table(rows, truncated=[False, True]), 0.5).q_values([0]) == pytest.approx([2])
    rows[1] = (0, 0, 1, 0, True)
    assert learn(table(rows, truncated=[False, True]), 0.5).q_values([0]) == pytest.approx([4 / 3])


@both
@pytest.mark.parametrize(
    ("discount", "expected"), [(0.5, [2, 4, 8]), (1, [8, 8, 8]), (0, [0, 0, 8])]
)
def test_the_last_step_counts_and_its_padding_does_not(learn, discount, expected):
    data = table([(0, 0, 0, 1, False), (1, 0, 0, 2, False), (2, 0, 8, np.nan, True)])
    assert learn(data, discount).q_values([[0], [1], [2]])[:, 0] == pytest.approx(
        expected, abs=1e-5
    )


@both
@pytest.mark.parametrize(
    ("labels", "space"),
    [([0, 2, 7], None), ([-1, 0, 1], None), ([-1, 0, 1], gym.spaces.Discrete(3, start=-1)),
     (["a", "b", "c"], None), (["z", "y", "x"], ["z", "y", "x"])],
)  # fmt: skip
def test_actions_keep_their_labels(learn, labels, space, tmp_path):
    rows = [(0, label, pay, 0, True) for label, pay in zip(labels, [-3, -1, -2], strict=True)]
    learn(table(rows, action_space=space), 0.9).save(tmp_path / "p")
    policy = ft.load(tmp_path / "p")
    assert (policy.actions, policy.act([0])) == (labels, labels[1])
    assert policy.q_values([0]) == pytest.approx([-3, -1, -2])
    assert policy.act([0], allowed=[labels[0], labels[2]]) == labels[2]


@both
def test_an_untried_action_is_never_chosen_or_backed_up(learn):
    rows = [
        (1, "a", -1, 1, True),
        (1, "b", -2, 1, True),
        (0, "a", 0, 1, False),
        (0, "b", 0, 1, False),
    ]
    with pytest.warns(UserWarning, match="never tried.*'c'"):
        policy = learn(table(rows, action_space=["a", "b", "c"]), 0.5)
    assert policy.act([1]) == "a"
    assert policy.q_values([0]) == pytest.approx([-0.5, -0.5, -np.inf])
    with pytest.raises(ValueError, match="allowed"):
        policy.act([1], allowed=["c"])


@both
def test_a_forbidden_action_is_not_backed_up(learn):
    rows = [(1, 0, 1, 1, True), (1, 1, 9, 1, True), (0, 0, 0, 1, False), (0, 1, 0, 1, False)]
    data = table(rows, next_allowed=np.array([[True, True]] * 3 + [[True, False]]))
    assert learn(data, 0.5).q_values([0]) == pytest.approx([4.5, 0.5])


@both
def test_ties_go_to_the_first_action(learn):
    assert learn(table([(0, "b", 1, 0, True), (0, "a", 1, 0, True)]), 0.5).act([0]) == "a"


@both
def test_discount_one_needs_an_ending(learn):
    with pytest.raises(ValueError, match="no episode ever terminates"):
        learn(table([(0, 0, 1, 0, False)]), 1)


@both
@pytest.mark.parametrize("discount", [-0.1, 1.5, np.nan, "0.9"])
def test_a_bad_discount_is_named(learn, discount):
    with pytest.raises(ValueError, match="discount"):
        learn(table([(0, 0, 1, 0, True)]), discount)


@both
def test_values_stay_within_what_rewards_allow(learn):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    data = ft.Transitions(x, rng.integers(2, size=300), x[:, 0] > 0, 1.5 * x, np.zeros(300, bool))
    values = learn(data, 0.9).q_values(100 * x)
    assert values.min() >= 0
    assert values.max() <= 10 + 1e-9


@both
@given(st.integers(0, 1000))
def test_equals_value_iteration_on_a_deterministic_table(learn, seed):
    rng = np.random.default_rng(seed)
    arrive, pay, ends = (
        rng.integers(6, size=(6, 3)),
        rng.normal(size=(6, 3)),
        rng.random((6, 3)) < 0.2,
    )
    q = np.zeros((6, 3))
    for _ in range(60):
        q = pay + 0.7 * ~ends * q.max(axis=1)[arrive]
    rows = [(s, a, pay[s, a], arrive[s, a], ends[s, a]) for s in range(6) for a in range(3)]
    assert learn(table(rows * 2), 0.7).q_values(np.c_[:6]) == pytest.approx(q, abs=1e-3)


@both
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(learn, monkeypatch):
    data, results = ft.collect("CartPole-v1", steps=1200), []
    for cores, seed in [(1, 3), (2, 3), (4, 3), (2, 4)]:
        monkeypatch.setattr("os.sched_getaffinity", lambda _, n=cores: range(n), raising=False)
        results.append(learn(data, 0.9, seed=seed).q_values(data.next_observations[:200]).tobytes())
    assert results[0] == results[1] == results[2] != results[3]
