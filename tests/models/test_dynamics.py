import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import foretree as ft
from foretree.data.split import FOLDS, Split
from foretree.features.memory import Memory
from foretree.features.signals import Signals
from foretree.models.dynamics import Dynamics
from foretree.models.validation import HeldOut, advantage

seeds = st.integers(0, 2**32 - 1)


def modelled(columns, action, horizon=100):
    rows = {name: np.asarray(x, float) for name, x in columns.items()}
    now, then = (
        {name: x[part] for name, x in rows.items()} for part in (slice(-1), slice(1, None))
    )
    data = ft.Transitions(now, action[:-1], 0 * action[:-1], then, None, action_space="continuous")
    signals, rng = Signals.of(data), np.random.default_rng(0)
    held_out = HeldOut.of(signals.series(data), horizon, rng)
    return Dynamics.of(signals, held_out, rng), held_out


def lagged(inputs, lag, delay=0):
    pole = np.exp(-1 / lag)
    return lfilter([0] * (delay + 1) + [1 - pole], [1, -pole], inputs)


@given(seeds, st.integers(0, 5), st.integers(1, 4))
@settings(max_examples=20, deadline=None, derandomize=True)
def test_a_memory_is_delays_and_averages(seed, delay, lags):
    x = np.random.default_rng(seed).normal(size=(40, 1))
    memory = Memory.of([delay], lags, 4)
    held = memory.before(x, np.zeros(40, int), np.zeros((1, 1)), np.array([39]))
    delayed = np.append(np.zeros(delay), x[:, 0])[:40]
    averages = [lfilter([1 / n], [1, 1 / n - 1], delayed)[-1] for n in (2, 4)]
    got = memory.step(held, x[39:])[0]
    np.testing.assert_allclose(got[: delay + lags], x[::-1, 0][: delay + lags])
    np.testing.assert_allclose(got[delay + lags :], averages)


@given(seeds, st.lists(st.integers(1, 400), min_size=1, max_size=40))
@settings(max_examples=40, deadline=None, derandomize=True)
def test_a_block_is_in_one_episode_and_one_fold(seed, lengths):
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    split = Split.of(episodes, np.random.default_rng(seed))
    for block in np.unique(split.blocks):
        rows = np.flatnonzero(split.blocks == block)
        assert (np.diff(rows) == 1).all()
        assert np.ptp(episodes[rows]) == np.ptp(split.folds[rows]) == 0
    assert len(episodes) < 100 or len(np.unique(split.folds)) == FOLDS


def test_a_long_dead_time_and_a_slow_lag_are_found_beside_a_disturbance():
    rng = np.random.default_rng(0)
    action, wind = rng.normal(size=400).repeat(30), lagged(rng.normal(size=12_000), 50) * 10
    level = lagged(2 * action, 300, delay=32) + lagged(wind, 20) + 0.01 * rng.normal(size=12_000)
    dynamics = modelled({"level": level, "wind": wind, "idle": 0 * wind}, action, 400)[0]
    assert (dynamics.moved, dynamics.disturbances) == (["level"], ["wind"])
    assert abs(dynamics.dead_time - 32) <= 2
    assert dynamics.family == "linear"
    assert dynamics.validation.errors[-1, 0] * level.std() < 0.02


def test_memory_is_kept_only_where_it_helps():
    rng = np.random.default_rng(0)
    action, shocks = rng.normal(size=(2, 2000))
    level = lagged(action + 0.3 * shocks, 5)
    assert not modelled({"level": level}, action)[0].remembers
    assert modelled({"level": lagged(level, 5)}, action)[0].remembers


def test_a_bend_gets_a_curved_family():
    rng = np.random.default_rng(0)
    action = rng.uniform(-2, 2, 2000)
    level = lagged(action + action**2 + 0.05 * rng.normal(size=2000), 5)
    dynamics = modelled({"level": level}, action)[0]
    assert dynamics.family != "linear"
    assert dynamics.validation.errors[-1, 0] < 0.1


def test_an_action_that_does_nothing_is_not_said_to():
    rng = np.random.default_rng(0)
    action, shocks = rng.normal(size=(2, 2000))
    assert not modelled({"level": lagged(shocks, 5)}, action)[0].shown


def test_a_held_out_run_never_enters_rows_that_trained_its_model():
    action = np.random.default_rng(0).normal(size=2000)
    dynamics, held_out = modelled({"level": lagged(action, 5)}, action)
    starts, leads = np.nonzero(~np.isnan(held_out.misses(dynamics.members)[..., 0]))
    first, folds = held_out.starts[starts], held_out.groups % FOLDS
    assert leads.max() > 90
    assert (folds[first + leads] == folds[first]).all()


def test_one_wild_group_does_not_decide_a_comparison():
    losses = np.random.default_rng(0).uniform(1, 2, (24, 3))
    others = 1.3 * losses
    losses[0] = 1e9
    assert advantage(losses, others) > 0
    assert advantage(losses, others) == pytest.approx(-advantage(others, losses))


def test_a_setpoint_on_a_schedule_is_not_moved():
    rng, level, rows = np.random.default_rng(0), 0.0, []
    for target in (rng.uniform(0.5, 1.5, 100) * np.tile([1, -1], 50)).repeat(20):
        rows.append((level, target, action := 2 * target - level + 0.2 * rng.normal()))
        level += (action - level) / 8
    level, target, action = np.transpose(rows)
    assert modelled({"level": level, "target": target}, action)[0].moved == ["level"]


def test_an_angle_is_moved_through_its_speed():
    data = ft.collect("Pendulum-v1", steps=1000, seed=0)
    assert len(ft.identify(data, horizon=10).moved) == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_clock_is_not_moved_by_what_follows_the_day(seed):
    rng, hour = np.random.default_rng(seed), np.arange(6000) % 48
    action = rng.normal(size=6000)
    level = lagged(action + 8 * (hour >= 44), 3) + 0.05 * rng.normal(size=6000)
    assert modelled({"level": level, "hour": hour}, action)[0].moved == ["level"]


def test_the_dead_time_is_found_among_many_columns_that_look_like_setpoints():
    rng = np.random.default_rng(0)
    action, columns = rng.normal(size=3000), {}
    for pair in range(4):
        weather = lagged(rng.normal(size=3000), 30) * 8
        columns |= {f"x{pair}{k}": weather + 0.1 * rng.normal(size=3000) for k in range(2)}
    for name in ("x00", "x31"):
        moved = columns | {name: columns[name] + lagged(action, 3, delay=5)}
        assert modelled(moved, action)[0].dead_time == 5


def test_an_alarm_is_not_fed_back_but_a_latch_is():
    rng = np.random.default_rng(0)
    action = rng.normal(size=3000)
    level = lagged(action, 5) + 0.02 * rng.normal(size=3000)
    latch = np.zeros(3000)
    for step in range(2999):
        latch[step + 1] = latch[step] if abs(action[step]) < 1.5 else action[step] > 0
    for flag, is_read in ((level > 0.1, False), (latch, True)):
        dynamics = modelled({"level": level, "flag": flag}, action)[0]
        assert (1 in dynamics.mean.reads, dynamics.moved) == (is_read, ["level", "flag"])
