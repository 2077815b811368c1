"""Order, borders and endings."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs.helpers import assert_same, pairs, read

import foretree as ft
from foretree.support.errors import InputError


def log(**columns):
    rows = len(columns["x"])
    return pl.DataFrame({"action": ["go"] * rows, "reward": [1.0] * rows} | columns, strict=False)


def test_the_last_step_of_a_chain_counts():
    data = read(log(x=[0, 1, 2], reward=[0, 0, 8]), episode="per-file", episode_end="terminal")
    policy = ft.fitted_q_iteration(data, discount=0.5, iterations=3)
    np.testing.assert_allclose(policy.q_values({"x": [0, 1, 2]})[:, 0], [2, 4, 8])


def test_a_cut_off_last_row_is_counted_and_reported():
    frame = log(episode=[1, 1, 1, 2], x=[0, 1, 2, 7], terminated=[0, 0, 0, 1])
    data = ft.read_log(frame)
    assert any("1 last rows" in note and "row 2" in note for note in ft.check(data).notes)
    assert pairs(data) == [(0, 1), (1, 2), (7, None)]
    assert data.truncated.tolist() == [False, True, False]
    assert data.reading.returns.tolist() == [3, 1]


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=6), st.randoms())
def test_any_order_of_rows_gives_the_true_transitions(episodes, random):
    rows, expected = [{"episode": "a", "step": 0, "x": -1, "terminated": True}], [(-1, None)]
    for number, (length, ends) in enumerate(episodes, 8):
        for step in range(length):
            x, last = 100 * number + step, step == length - 1
            rows.append(
                {"episode": f"e{number}", "step": step, "x": x, "terminated": last and ends}
            )
            if ends or not last:
                expected.append((x, None if last else x + 1))
    random.shuffle(rows)
    data = read(log(**pl.DataFrame(rows).to_dict()), observation="x")
    assert pairs(data) == expected
    assert len(data) + sum(count for count, _ in data.reading.unused.values()) == len(rows)


def test_interleaved_episodes_without_a_time_column():
    data = read(log(episode=list("ABAB"), x=[0, 10, 1, 11]), episode_end="cutoff")
    assert pairs(data) == [(0, 1), (10, 11)]


def test_no_transition_spans_missing_steps():
    frame = log(episode=[1] * 5, step=[0, 1, 2, 5, 6], x=[0, 1, 2, 5, 6])
    data = read(frame, episode_end="terminal")
    assert pairs(data) == [(0, 1), (1, 2), (5, 6), (6, None)]
    assert "1 gap" in data.reading.problems[0]
    assert len(read(frame, episode_end="terminal", max_gap=3)) == 5


def test_uneven_times_are_joined_and_reported():
    frame = log(episode=[1] * 4, day=[0, 3, 7, 40], x=[5, 1, 2, 3])
    data = read(frame, time="day", episode_end="terminal")
    assert (len(data), len(data.reading.problems)) == (4, 1)


def test_repeats():
    copied = read(log(episode=[1] * 4, step=[0, 1, 1, 2], x=[5, 6, 6, 7]), episode_end="terminal")
    assert pairs(copied) == [(5, 6), (6, 7), (7, None)]
    assert copied.reading.unused["exact duplicates"][0] == 1
    clashing = log(episode=[1] * 3, step=[1, 1, 0], x=[6, 7, 5])
    with pytest.raises(InputError, match=r"row 0 and .*row 1.*row-order"):
        read(clashing, episode_end="terminal")
    data = read(clashing, time=["step", "row-order"], episode_end="terminal")
    assert pairs(data) == [(5, 6), (6, 7), (7, None)]


def test_a_clock_that_was_not_named_must_agree_with_the_rows():
    frame = log(episode=[1] * 3, Time=[2.0, 0.0, 1.0], x=[7, 5, 6])
    with pytest.raises(InputError, match="Set time='Time'"):
        read(frame, episode_end="cutoff")
    assert pairs(read(frame, time="time", episode_end="cutoff")) == [(5, 6), (6, 7)]


def test_ids_shared_between_files():
    first = log(episode=[0, 0], step=[0, 1], x=[1, 2])
    again, later = (log(episode=[0, 0], step=steps, x=[8, 9]) for steps in ([0, 1], [2, 3]))
    assert pairs(read([first, again], episode_end="cutoff")) == [(1, 2), (8, 9)]
    assert pairs(read([first, later], episode_end="cutoff")) == [(1, 2), (2, 8), (8, 9)]
    with pytest.raises(InputError, match="per-file"):
        read([first.drop("step"), again.drop("step")], episode_end="cutoff")


def test_ids_that_differ_in_case():
    typed = log(episode=["Run a", "run a "], step=[0, 1], x=[1, 2])
    assert pairs(read(typed, episode_end="terminal")) == [(1, 2), (2, None)]
    tokens = log(episode=["aB", "Ab"], step=[0, 0], x=[1, 2])
    assert read(tokens, episode_end="terminal").terminated.all()


def test_end_flags_split_a_file_whose_steps_restart():
    frame = log(step=[0, 1, 0, 1], x=[1, 2, 8, 9], terminated=[0, 1, 0, 1])
    assert pairs(read(frame, episode="per-file")) == [(1, 2), (2, None), (8, 9), (9, None)]


def test_episodes_and_endings_are_asked_for():
    with pytest.raises(InputError, match=r"per-row.*per-file"):
        read(log(x=[1, 2]))
    for more in ({}, {"next_x": [2, 3]}):
        with pytest.raises(InputError, match=r"episode_end.*time_limit.*terminated='done'"):
            read(log(episode=[1, 1], x=[1, 2], done=[0, 1], **more))
    assert read(log(x=[1, 2]), episode="per-row").terminated.all()


def test_rows_with_their_next_state_bootstrap():
    data = read(log(x=[1, 2, 7], next_x=[2, 3, 8]))
    assert pairs(data) == [(1, 2), (2, 3), (7, 8)]
    assert data.episodes.tolist() == [0, 0, 1]


def test_a_time_limit_tells_cut_off_from_ended():
    frame = log(episode=[1, 1, 1, 2, 2], x=[1, 2, 3, 7, 8], next_x=[2, 3, 4, 8, 9])
    flagged = frame.with_columns(done=pl.Series([0, 0, 1, 0, 1]))
    for data in (read(frame, time_limit=3), read(flagged, time_limit=3, terminated="done")):
        assert data.terminated.tolist() == [0, 0, 0, 0, 1]
        assert data.truncated.tolist() == [0, 0, 1, 0, 0]
    with pytest.raises(InputError, match="more than time_limit"):
        read(frame, time_limit=2)


@pytest.mark.parametrize("padding", [None, float("nan"), float("inf"), "END"])
def test_padding_after_a_terminal_row_is_ignored(padding):
    data = read(log(x=[1.0, 2.0], next_x=[2.0, padding], terminated=[0, 1]))
    assert np.isfinite(data.next_observations).all()


def test_other_next_states_must_be_usable():
    with pytest.raises(InputError, match="row 0, column 'next_x' is infinite"):
        read(log(x=[1.0, 2.0], next_x=[float("inf"), 3.0], terminated=[0, 1]))
    data = read(log(episode=[1, 1], x=[1, 2], next_x=[2, None]), episode_end="cutoff")
    assert (pairs(data), data.truncated.tolist()) == ([(1, 2)], [True])


def test_a_last_row_may_hold_only_the_final_observation():
    columns = {"episode": [1, 1, 1, 2, 2], "x": [1, 2, 3, 7, 8], "action": [0, 1, None, 0, None]}
    data = read(log(**columns, reward=[1, 2, None, 3, None]), time_limit=2)
    assert pairs(data) == [(1, 2), (2, 3), (7, None)]
    late = log(**columns, reward=[None, 1, 2, None, 3])
    with pytest.raises(InputError, match="next_reward"):
        read(late, time_limit=2)
    assert read(late, time_limit=2, reward="next_reward").rewards.tolist() == [1, 2, 3]


def test_a_done_column_is_not_passed_over():
    frame = log(x=[1, 2, 7], next_x=[2, 3, 8], done=[0, 1, 0])
    for options in ({}, {"episode": "per-file", "episode_end": "cutoff"}):
        with pytest.raises(InputError, match=r"row 1.*terminated='done'"):
            read(frame, **options)
    assert not read(frame, ignore="done").terminated.any()


def test_a_stray_blank_is_a_fault_even_in_a_row_that_is_no_transition():
    for name in ("action", "reward"):
        frame = log(episode=[1, 1, 2, 2], x=[1, 2, 3, 4], **{name: [1, None, 0, 1]})
        with pytest.raises(InputError, match=f"row 1, column '{name}' is blank"):
            read(frame, episode_end="cutoff")


def test_a_time_of_day_is_not_sorted_across_midnight():
    frame = log(episode=[1] * 3, clock=["23:59:00", "00:00:00", "00:01:00"], x=[1, 2, 3])
    with pytest.raises(InputError, match="midnight"):
        read(frame, time="clock", episode_end="cutoff")
    assert pairs(read(frame, episode_end="cutoff")) == [(1, 2), (2, 3)]


def jobs():
    """Three jobs each. A slow one pays 1.5 and takes 10 days; a quick one pays 1 and takes 1."""
    slow = np.random.default_rng(0).integers(2, size=(200, 3))
    days = np.cumsum(waits := 1 + 9 * slow, axis=1) - waits + np.arange(200)[:, None]
    episode, done = np.divmod(np.arange(600), 3)
    columns = {"episode": episode, "day": days.ravel(), "done_so_far": done}
    return pl.DataFrame(columns | {"action": slow.ravel(), "reward": 1 + slow.ravel() / 2})


def test_a_discount_per_unit_of_time():
    options = {"time": "day", "episode_end": "terminal"}
    data = read(jobs(), time_discount=0.9, **options)
    dated = jobs().with_columns(pl.col("day").cast(pl.Date))
    assert_same(read(dated, time_discount="0.9/d", **options), data)
    policy = ft.fit(data, discount=1)
    assert policy.act({"done_so_far": [0, 1, 2], "elapsed": [0, 1, 2]}).tolist() == [0, 0, 1]
    estimate = ft.evaluate(1, data, discount=1)
    assert estimate.value == pytest.approx(1.5 * (1 + 0.9**10 + 0.9**20), abs=0.02)
    for frame, wrong, message in (
        (dated, {}, "needs a unit"),
        (jobs(), {"episode_end": "cutoff"}, "episodes that end.*interval"),
        (jobs(), {"time": None}, "needs time"),
        (jobs(), {"time_discount": "much"}, "at most 1"),
    ):
        with pytest.raises(InputError, match=message):
            read(frame, **options | {"time_discount": 0.9} | wrong)
