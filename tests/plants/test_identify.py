import warnings
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env
from plants.simulated import Cellar, Oven, logged, read, run

import foretree as ft
from foretree.data.actions import DiscreteActions
from foretree.envs.spaces import LabelledActions
from foretree.identification.responses import Response
from foretree.policy import files

ONE_RUN = {"episode": "per-file", "episode_end": "cutoff", "reward": 0}


@cache
def identified(kind):
    return ft.identify(logged(kind))


def trips(episodes=150, seed=0):
    """Short episodes: pushes move a cart and make its wheel squeal, and the edge ends it."""
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        place, wheel = rng.normal(), "quiet"
        for _ in range(15):
            push = str(rng.choice(["left", "none", "right"]))
            over = place > 2
            reward = place + (push == "none") + 0.1 * rng.normal()
            rows.append((episode, place, wheel, 7.0, push, reward, over))
            if over:
                break
            place = 0.9 * place + {"left": -0.5, "none": 0, "right": 0.5}[push] + 0.1 * rng.normal()
            wheel = "loud" if rng.random() < (0.1 if push == "none" else 0.7) else "quiet"
    names = ["episode", "place", "wheel", "mass", "action", "reward", "terminated"]
    return pl.DataFrame(rows, names, orient="row")


def read_trips(frame):
    observed = [name for name in frame.columns if name in ("place", "wheel", "mass")]
    return ft.read_log(frame, observation=observed, episode_end="cutoff")


@cache
def cart():
    return ft.identify(read_trips(trips()))


def test_a_fresh_run_is_simulated_within_its_band():
    frame = run(Oven(seed=3), Oven.practice(), 900)
    model, data = identified(Oven), read(Oven, frame)
    heat, simulated = frame["heat"].to_numpy()[:-1], model.simulate(data, warmup=50)
    assert np.array_equal(simulated["heat"][:50], heat[:50])
    assert np.array_equal(simulated["draught"], frame["draught"][:-1])
    assert np.std(simulated["heat"] - heat) < 0.6  # the sensor's own noise is 0.3
    low, high = model.band(data)["heat"]
    assert 0.8 < np.mean((low <= heat) & (heat <= high)) < 0.98


def test_a_simulation_never_reads_later_measurements_or_minds_the_order_of_columns():
    frame = run(Oven(seed=3), Oven.practice(), 200)
    blank = frame.with_columns(pl.when(pl.int_range(200) < 20).then("heat"))
    blank = blank.select(reversed(frame.columns))
    one, other = (
        identified(Oven).simulate(read(Oven, each, reward=0), warmup=20) for each in (frame, blank)
    )
    np.testing.assert_allclose(one["heat"], other["heat"], rtol=1e-12)


def test_interleaved_episodes_are_simulated_in_the_order_given():
    data = read_trips(trips(6, seed=1).select(pl.exclude("place"), "place"))
    steps = np.arange(len(data)) - np.searchsorted(data.episodes, data.episodes)
    order = np.argsort(steps, kind="stable")
    plain, mixed = cart().simulate(data, warmup=2), cart().simulate(data[order], warmup=2)
    assert np.array_equal(plain["place"][order], mixed["place"])
    after_a_push = (np.roll(data.actions, 1) != "none")[steps >= 2]
    assert np.array_equal(plain["wheel"][steps >= 2] == "loud", after_a_push)


def test_the_response_has_the_ovens_gain_lag_and_dead_time():
    response = identified(Oven).responses["gas"]["heat"]
    assert response.gain.value == pytest.approx(20, rel=0.05)
    assert response.time_constant.value == pytest.approx(-1 / np.log(11 / 12), rel=0.1)
    assert response.dead_time.value == pytest.approx(3, abs=0.5)
    assert response.gain.low < response.gain.value < response.gain.high


@pytest.mark.parametrize(("gain", "lag", "dead"), [(2e-6, 5, 0), (-3e5, 80, 17)])
def test_an_uncertain_tail_does_not_sway_the_fit(gain, lag, dead):
    steps = np.arange(1, 401)
    curve = gain * (1 - np.exp(-np.maximum(steps - dead, 0) / lag))
    drifts = gain * np.random.default_rng(0).normal(size=(13, 1)) * (steps > 300)
    response = Response.of("per unit", curve + drifts[0], curve + drifts[1:], dead)
    assert [each.value for each in response[1:3]] == pytest.approx([gain, lag], rel=0.02)
    assert response.dead_time.value == pytest.approx(dead, abs=0.2)


def test_labels_have_a_response_each():
    responses = cart().responses
    gains = {name: each["place"].gain.value for name, each in responses.items()}
    settled = {"action=left": -5, "action=none": 0, "action=right": 5}
    (base,) = settled.keys() - gains.keys()
    assert gains == pytest.approx({x: settled[x] - settled[base] for x in gains}, rel=0.15)


def test_the_summary_covers_constants_reward_and_ending():
    model, text = cart(), " ".join(str(cart()).split())
    assert (model.moved, list(model.errors)) == (["place", "wheel"],) * 2
    assert "mass: never varied" in text
    assert model.errors["place"].errors[0] == pytest.approx(0.1, rel=0.15)
    assert model.reward_error < 0.2
    assert model.ending.error < 0.6
    assert "of steps end an episode" in text


def test_a_loop_without_excitation_is_said_not_to_show_the_effect():
    model = ft.identify(read(Oven, run(Oven(moving=False), Oven.practice(dither=0), 1200)))
    assert "does not show the action's effect" in " ".join(str(model).split())
    assert model.responses == {}


@pytest.mark.parametrize("make", [lambda: identified(Oven), lambda: identified(Cellar), cart])
def test_a_saved_model_is_the_same_environment_and_passes_the_checker(make, tmp_path):
    make().save(tmp_path / "m.foretree")
    loaded = ft.load(tmp_path / "m.foretree")
    assert isinstance(loaded, ft.SystemModel)
    assert str(loaded) == str(make())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*symmetric and normalized")
        check_env(loaded.env(), skip_render_check=True)
    one, other = (ft.collect(each.env(), steps=30) for each in (make(), loaded))
    assert np.array_equal(one.next_observations, other.next_observations)
    assert np.array_equal(one.rewards, other.rewards)


def test_the_environment_has_the_carts_chances_rewards_and_endings():
    data = ft.collect(cart().env(), steps=2000)
    now, later = map(data.schema.unstack, (data.observations, data.next_observations))
    idle = data.actions == "none"
    assert np.mean(later["wheel"][idle] == "loud") == pytest.approx(0.1, abs=0.05)
    assert np.mean(later["wheel"][~idle] == "loud") == pytest.approx(0.7, abs=0.05)
    assert np.std((later["place"] - 0.9 * now["place"])[idle]) == pytest.approx(0.1, rel=0.2)
    assert np.std(data.rewards - now["place"] - idle) == pytest.approx(0.1, rel=0.25)
    assert data.terminated[now["place"] > 2.2].mean() > 0.7
    assert data.terminated[now["place"] < 1.5].mean() < 0.01


def test_the_environment_takes_another_reward():
    env = identified(Oven).env(reward="next_heat - 2 * gas", steps=2)
    env.reset(seed=0)
    observation, reward, _, truncated, _ = env.step([4.0])
    assert (reward, truncated) == (pytest.approx(observation["heat"] - 8), False)
    assert env.step([4.0])[3]


@pytest.mark.parametrize(
    "labels", [(0, 1), (-1, 0, 1), (0, 2, 7), (0, 100), ("on", "off"), (0.5, 1)]
)
def test_an_action_is_its_label_or_its_number(labels):
    space, codes = LabelledActions(DiscreteActions(labels)), list(range(len(labels)))
    assert list(map(space.code, labels)) == [space.code(space.start + x) for x in codes] == codes


def test_two_actions_and_blank_readings():
    rng, level, rows = np.random.default_rng(0), 0.0, []
    for inflow, drain in rng.uniform(0, 1, (1500, 2)):
        rows.append((level if rng.random() > 0.02 else None, inflow, 10 * drain))
        level += 0.2 * (3 * inflow - drain - level) + 0.01 * rng.normal()
    frame = pl.DataFrame(rows, ["level", "inflow", "drain"], orient="row")
    model = ft.identify(ft.read_log(frame, action=["inflow", "drain"], **ONE_RUN))
    gains = [model.responses[name]["level"].gain.value for name in ("inflow", "drain")]
    assert gains == pytest.approx([3, -0.1], rel=0.1)
    one, other = (
        model.simulate(ft.read_log(frame, action=names, **ONE_RUN))["level"]
        for names in (["inflow", "drain"], ["drain", "inflow"])
    )
    np.testing.assert_array_equal(one, other)


def test_a_level_that_never_settles_gets_a_slope_and_no_gain():
    rng = np.random.default_rng(0)
    flow = rng.uniform(-1, 1, (30, 20))
    level = 0.5 * (flow.cumsum(axis=1) - flow) + 0.001 * rng.normal(size=flow.shape)
    columns = {"episode": np.arange(600) // 20, "level": level.ravel(), "action": flow.ravel()}
    model = ft.identify(ft.read_log(columns, reward=0, episode_end="cutoff"))
    response = model.responses["action"]["level"]
    assert response.gain.value / response.time_constant.value == pytest.approx(0.5, rel=0.02)
    assert "does not settle" in " ".join(str(model).split())
    assert "per unit, time constant" not in " ".join(str(model).split())


def test_what_cannot_be_modelled_is_refused():
    rng = np.random.default_rng(0)
    wide = pl.DataFrame(rng.normal(size=(300, 70)))
    with pytest.raises(ft.ForetreeError, match="too many columns"):
        ft.identify(ft.read_log(wide, action="column_0", **ONE_RUN))
    with pytest.raises(ft.ForetreeError, match="too little data"):
        ft.identify(logged(Oven)[:100])
    with pytest.raises(ft.ForetreeError, match="nothing to model"):
        ft.identify(logged(Oven), disturbances=["heat", "target", "draught"])
    with pytest.raises(ft.ForetreeError, match="does not fit the model"):
        identified(Oven).simulate(logged(Cellar))


@pytest.mark.parametrize("name", ["excerpt/runs", "members/sources", "mean/outputs"])
def test_a_file_that_points_outside_its_arrays_is_refused(name, tmp_path):
    identified(Oven).save(path := tmp_path / "m.foretree")
    header, arrays = files.read(path)
    files.write(path, header, arrays | {name: arrays[name] + 1000})
    with pytest.raises(ft.ForetreeError, match="damaged"):
        ft.load(path)


@pytest.mark.parametrize("name", ["2-model", "2-transfer"])
def test_a_model_file_of_format_2_still_opens(name):
    """It was identified from a run of x <- 0.8 x + 0.4 push, whose gain is 2."""
    model = ft.load(Path(__file__).with_name(f"{name}.foretree"))
    assert model.responses["push"]["x"].gain.value == pytest.approx(2, rel=0.05)
    steady = {"x": np.zeros(200), "push": np.arange(200) // 100 * 0.5}
    simulated = model.simulate(ft.read_log(steady, action="push", **ONE_RUN))["x"]
    assert simulated[-1] == pytest.approx(1, abs=0.1)


def drifting(control, steps, seed):
    """A lag under a slow load that nobody measures, and what it would have read without that."""
    rng, level, plain, load, rows = np.random.default_rng(seed), 0.0, 0.0, 0.0, []
    for step in range(steps):
        reading = level + 0.1 * rng.normal()
        rows.append((reading, valve := control(step, reading), plain))
        level, plain = level + (valve + load - level) / 15, plain + (valve - plain) / 15
        load = 0.999 * load + 0.05 * rng.normal()
    frame = pl.DataFrame(rows, ["level", "valve", "plain"], orient="row")
    return ft.read_log(frame.drop("plain"), action="valve", **ONE_RUN), frame["plain"].to_numpy()


@pytest.mark.parametrize("seed", range(2))
def test_a_long_free_run_neither_drifts_nor_follows_the_controller(seed, tmp_path):
    rng, integral = np.random.default_rng(seed), 0.0

    def controller(_, reading):
        nonlocal integral
        integral -= reading / 15
        return integral - reading + 2 * rng.normal()

    ft.identify(drifting(controller, 6000, seed)[0]).save(tmp_path / "m.foretree")
    data, plain = drifting(lambda step, _: 2.0 - 4 * (step // 700 % 2), 2800, 9)
    simulated = ft.load(tmp_path / "m.foretree").simulate(data)["level"]
    assert np.std((simulated - plain[:-1])[700:]) < 0.6  # the level itself swings by 2


def driven(steps, delay, leak):
    """A level that follows the valve after a delay, and a noisy flow that follows at once."""
    rng, level, flow, pipe, rows = np.random.default_rng(0), 0.0, 0.0, [0.0] * delay, []
    for _ in range(steps):
        seen = level + 0.1 * rng.normal()
        pipe.append(valve := rng.normal() - 0.3 * seen)
        rows.append({"level": seen, "flow": flow + 0.4 * rng.normal(), "action": valve})
        level, flow = level + (pipe.pop(0) - leak * level) / 5, flow + (valve - flow) / 5
    return pl.DataFrame(rows)


def test_one_columns_dead_time_hides_no_quicker_answer():
    found = ft.identify(ft.read_log(driven(1500, 3, 1), **ONE_RUN)).responses["action"]
    for name, dead_time in (("level", 3), ("flow", 0)):
        assert found[name].gain.value == pytest.approx(1, abs=0.15)
        assert found[name].dead_time.value == pytest.approx(dead_time, abs=0.3)


@pytest.mark.parametrize(("delay", "length"), [(3, 900), (0, 2)])
def test_an_integrator_does_not_settle(delay, length):
    frame = driven(900, delay, 0).select("level", "action", episode=pl.row_index() // length)
    data = ft.read_log(frame, reward=0, episode_end="cutoff", measured="before")
    found = ft.identify(data).responses["action"]["level"]
    assert not found.settles
    assert found.dead_time.value == pytest.approx(delay, abs=0.3)
    assert found.curve[delay + 2] == pytest.approx(2 / 5, rel=0.1)
