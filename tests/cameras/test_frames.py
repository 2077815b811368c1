"""Storing frames, and encoding them."""

import tracemalloc

import av
import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from cameras.scenes import TABLE, Slide, drawn
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.signal import lfilter

import foretree as ft
from foretree.data.frames import Layout
from foretree.envs.pixel_navigation import PixelNavigation
from foretree.models.encoders.choice import choose_camera
from foretree.support.errors import InputError


@given(st.integers(113, 300), st.integers(113, 300), st.booleans())
def test_shrinking_takes_the_means_of_blocks(height, width, channels_first):
    frame = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    given = frame.transpose(2, 0, 1) if channels_first else frame
    small = Layout(given.shape).planar(given[None])[0].transpose(1, 2, 0)
    factor, (rows, columns, _) = height // len(small), small.shape
    expected = np.asarray(Image.fromarray(frame).reduce(factor))[:rows, :columns]
    assert 56**2 / 1.1 < rows * columns <= 112**2
    assert np.abs(small.astype(int) - expected).max() <= 1  # Pillow rounds in fixed point


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.data())
def test_rows_come_back_as_they_were_given_from_one_copy_of_each_frame(links, choices):
    rng, count = np.random.default_rng(0), len(links) + 1
    now = {"view": rng.integers(256, size=(count, 10, 12), dtype=np.uint8), "x": rng.random(count)}
    now["x"][0] = np.nan
    later = {name: np.roll(x, -1, axis=0) for name, x in now.items()}
    later["x"][:-1][~np.array(links)] += 1
    data = ft.Transitions(now, [0] * count, [0] * count, later, [False] * count)
    assert data.footage.parts[0].nbytes == 120 * (2 * count - sum(links))
    assert data.episodes[-1] == len(links) - sum(links)
    assert data.schema.flagged == (120,)
    rows = np.array(choices.draw(st.lists(st.integers(0, count - 1), min_size=1)))
    for stacked, named in (data[rows].observations, now), (data[rows].next_observations, later):
        expected = np.column_stack([named["view"].reshape(count, -1), named["x"]])
        np.testing.assert_array_equal(stacked, expected[rows])


def test_collecting_and_checking_frames_beside_a_number_takes_little_more_than_their_bytes():
    ft.check(ft.collect(Slide(beside=True), steps=30))  # imports and compiles
    tracemalloc.start()
    data = ft.collect(Slide(beside=True, zoom=3), steps=240)
    report = ft.check(data)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.3 * 260 * 90 * 120 * 3
    assert report.observation == ["view[90, 120, 3]", "heat"]
    env = Slide(beside=True, zoom=3)
    first = env.reset(seed=0)[0]
    assert data[:1].observations[0].tolist() == [*first["view"].ravel(), first["heat"]]


@pytest.mark.parametrize("beside", [False, True])
def test_a_written_log_holds_each_frame_once_as_bytes(tmp_path, beside):
    data, path = ft.collect(Slide(beside=beside), steps=36), tmp_path / "log.parquet"
    data = data[np.arange(36) != 5]  # so that one episode has a gap
    ft.write_log(data, path)
    table, name = pl.read_parquet(path), "view" if beside else "observation"
    assert table[name].dtype == pl.Array(pl.UInt8, (30, 40, 3))
    assert table[f"next_{name}"].count() == 4
    read = ft.read_log(path)
    assert read.schema.fields == data.schema.fields
    assert read.footage.parts[read.schema.frames[0]].nbytes == 39 * 3600
    np.testing.assert_array_equal(read.observations, data.observations)
    np.testing.assert_array_equal(read.next_observations, data.next_observations)
    # With a row taken out, the one before it must not get a later frame for its next.
    pl.concat([table[:20], table[21:]]).write_parquet(path, metadata=pl.read_parquet_metadata(path))
    with pytest.raises(InputError, match="the next step's row is gone"):
        ft.read_log(path)


def explained(columns, truth):
    terms = np.column_stack([columns, np.ones(len(columns))])
    return 1 - (truth - terms @ np.linalg.lstsq(terms, truth)[0]).var(axis=0) / truth.var(axis=0)


@pytest.mark.parametrize("form", ["grey floats", "channels first"])
def test_the_features_hold_a_puck_its_speed_and_a_small_goal_but_no_decoy(form):
    data = ft.collect(env := Slide(discrete=False), steps=480, seed=len(form))
    change = {
        "grey floats": lambda x: np.float32(x @ [0.9, 0.1, 0] / 255),
        "channels first": lambda x: x.transpose(0, 3, 1, 2),
    }[form]
    pair = change(data.observations), change(data.next_observations)
    data = ft.Transitions(pair[0], data.actions, data.rewards, pair[1], data.terminated)
    camera = choose_camera(data).camera
    shares = explained(camera.watched(data).observations, np.array(env.states))
    assert (shares > (0.9 if form == "grey floats" else 0.99)).all()
    if form != "grey floats":
        assert camera.attention[0][:, 20:].sum() < 0.01 * camera.attention[0].sum()


def test_a_thin_part_of_the_same_colour_is_told_from_a_thick_one():
    rng, rows = np.random.default_rng(0), 300
    pushes = rng.normal(size=(rows + 1, 2))
    x, angle = (lfilter([1], [1, -1.75, 0.8], pushes, axis=0) / 8).T
    x, cells = 20 + 8 * np.tanh(x), np.moveaxis(np.indices(TABLE.shape[:2])[::-1], 0, -1)
    hubs, rods = np.column_stack([x, 0 * x + 15]), np.column_stack([np.sin(angle), np.cos(angle)])
    offsets, rods = cells - hubs[:, None, None], rods[:, None, None]
    off_rod = offsets - (offsets * rods).sum(-1, keepdims=True).clip(0, 12) * rods
    cover = np.maximum(4 - np.linalg.norm(offsets, axis=-1), 1.4 - np.linalg.norm(off_rod, axis=-1))
    frames = np.uint8(TABLE + cover.clip(0, 1)[..., None] * ([220, 40, 30] - TABLE))
    data = ft.Transitions(frames[:-1], pushes[1:], np.cos(angle[1:]), frames[1:], [False] * rows)
    truth = np.column_stack([x, np.sin(angle), np.cos(angle)])[:-1]
    assert (explained(choose_camera(data).camera.watched(data).observations, truth) > 0.95).all()


def test_an_object_out_of_sight_stays_where_it_was_last_seen():
    rng = np.random.default_rng(0)
    places = 20 + 26 * np.sin(np.arange(201) / 8)  # the frame is 40 across
    frames = np.array([drawn([(x, 9)], rng) for x in places])
    data = ft.Transitions(frames[:-1], rng.random(200), places[:-1], frames[1:], [False] * 200)
    camera = choose_camera(data).camera
    shown, entries = camera.watched(data).observations, None
    seen = 19.5 + 20 * shown[:, camera.names.index("object 1 x")]
    assert np.abs(seen - places[:-1].clip(0, 39)).max() < 2
    for i in range(40):  # a control loop sees the same as a log
        previous = data.encoded_actions[[i - 1]] * (i > 0)
        row, entries = camera.step(entries, frames[i], previous)
        np.testing.assert_allclose(row[0], shown[i], atol=1e-3)


def test_single_decisions_need_no_next_frames():
    rng = np.random.default_rng(0)
    places, actions = rng.uniform(5, 25, (300, 2, 2)), rng.integers(2, size=300)
    frames = np.array([drawn(each, rng) for each in places])
    gaps = places[:, 0, 0] - places[:, 1, 0]
    data = ft.Transitions(frames, actions, gaps * (actions - 0.5), 0 * frames, [True] * 300)
    camera = choose_camera(data).camera
    assert not camera.remembers
    assert explained(camera.watched(data).observations, gaps) > 0.97


def test_a_view_that_moves_as_a_whole_goes_to_trees_pixel_by_pixel():
    data = PixelNavigation().sample(250, 0)
    assert choose_camera(data).camera is None
    pair = [
        x.repeat(2, axis=1).repeat(2, axis=2) for x in (data.observations, data.next_observations)
    ]
    large = ft.Transitions(pair[0], data.actions, data.rewards, pair[1], data.terminated)
    shown = choose_camera(large).camera.watched(large).observations
    assert shown.dtype == np.uint8
    np.testing.assert_array_equal(shown, data.observations.reshape(250, -1))


@pytest.mark.parametrize("inertia", [0, 1])
def test_a_small_board_is_looked_up_unless_it_hides_a_speed(inertia):
    actions, places, speed = np.random.default_rng(0).integers(2, size=600), [5], 0
    for action in actions:
        speed = np.clip(inertia * speed + 2 * action - 1, -2, 2)
        places.append((places[-1] + speed) % 12)
    frames = np.eye(12, dtype=bool)[places][:, None].repeat(10, axis=1)
    data = ft.Transitions(frames[:-1], actions, places[1:], frames[1:], [False] * 600)
    assert ("they repeat" in choose_camera(data).note) == (not inertia)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("noise", [0, 255])
def test_frames_that_show_nothing_still_give_a_camera_that_works(rows, noise):
    rng = np.random.default_rng(0)
    frames = rng.integers(noise + 1, size=(rows + 1, 30, 30, 3), dtype=np.uint8)
    actions = rng.uniform(-1, 1, (rows, 1))
    data = ft.Transitions(
        *(frames[:-1], actions, actions[:, 0], frames[1:], [False] * rows),
        action_space=gym.spaces.Box(-1, 1, (1,)),
    )
    assert np.isfinite(choose_camera(data).camera.watched(data).observations).all()


def test_frames_past_the_limits_are_refused_before_any_step():
    env = Slide()
    env.observation_space = gym.spaces.Box(0, 255, (1500, 1500), np.uint8)
    with pytest.raises(InputError, match="the limit is 2,073,600 pixels"):
        ft.train(env, steps=10)
    env.observation_space = gym.spaces.Tuple([Slide().observation_space] * 5)
    with pytest.raises(InputError, match="has 5 frames; the limit is 4"):
        ft.train(env, steps=10)


def write_video(path, frames):
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 10)
        codec = stream.codec_context
        (codec.height, codec.width), codec.pix_fmt = frames.shape[1:3], "bgr0"
        for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
            container.mux(stream.encode(frame))


def test_a_log_names_videos_and_frame_numbers(tmp_path):
    rng = np.random.default_rng(0)
    small = np.array([drawn([(4 + 3 * i, 9)], rng) for i in range(10)])
    write_video(tmp_path / "a.mkv", small[:6].repeat(4, axis=1).repeat(4, axis=2))
    write_video(tmp_path / "b.avi", small[6:].repeat(4, axis=1).repeat(4, axis=2))
    table = pl.DataFrame(
        {
            "episode": [1, 1, 1, 2, 2],
            "video": ["a.mkv"] * 3 + ["b.avi"] * 2,
            "frame": [0, 2, 5, 1, 3],
            "load": [0.5, 0.1, 0.7, 0.2, 0.9],
            "action": ["l", "r", "l", "r", "l"],
            "reward": [1.0, 0.0, 3.0, 2.0, 5.0],
        }
    )

    def read(table):
        table.write_csv(tmp_path / "log.csv")
        return ft.read_log(tmp_path / "log.csv", measured="before", episode_end="cutoff")

    data = read(table)
    assert [(x.name, x.full_shape) for x in data.schema.fields] == [
        ("video", (120, 160, 3)),
        ("load", ()),
    ]
    for stacked, rows in (data.observations, [0, 2, 7]), (data.next_observations, [2, 5, 9]):
        frames = data.schema.unstack(stacked)["video"]
        np.testing.assert_array_equal(frames, small[rows].repeat(2, axis=1).repeat(2, axis=2))
    (tmp_path / "list.mp4").write_text("#EXTM3U\n#EXTINF:1,\na.mkv\n")
    for wrong, message in [
        (table.drop("frame"), "each row needs its frame's number"),
        (table.with_columns(frame=pl.Series([0, 2, 6, 1, 3])), "past the end .* has 6 frames"),
        (table.with_columns(frame=pl.Series([0.0, 0.5, 2, 1, 3])), "whole number from 0"),
        (table.with_columns(video=pl.lit("gone.mp4")), "there is no such file"),
        (table.with_columns(video=pl.lit("list.mp4")), "list.mp4, which cannot be read"),
    ]:
        with pytest.raises(InputError, match=message):
            read(wrong)
