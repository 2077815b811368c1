"""What is written reads back the same."""

import json
import tempfile
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import polars as pl
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from logs.helpers import assert_same, read
from python_calamine import CalamineWorkbook

import foretree as ft
from foretree.logs.write import write_table
from foretree.policy.tables import act_on_table
from foretree.support.errors import InputError

IMAGE = spaces.Box(0, 255, (5, 6, 3), np.uint8)
MIXED = spaces.Dict(z=spaces.Box(-1, 1, (2,)), step=spaces.Discrete(9), a=spaces.Dict(eye=IMAGE))
THREE = spaces.Discrete(3, start=-1)


class Sampled(gym.Env):
    def __init__(self, observation_space, action_space, masks=False):
        self.observation_space, self.action_space = observation_space, action_space
        self.info = {"action_mask": np.array([1, 0, 1], np.int8)} if masks else {}
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), dict(self.info)

    def step(self, action):
        reward, ends, cut = self.np_random.uniform(size=3)
        return (
            self.observation_space.sample(),
            reward,
            bool(ends < 0.1),
            bool(cut < 0.1),
            dict(self.info),
        )


ENVS = {
    "image": lambda: Sampled(IMAGE, THREE),
    "dict": lambda: Sampled(MIXED, THREE, masks=True),
    "tuple": lambda: Sampled(spaces.Tuple([spaces.Discrete(4), spaces.Box(0, 1, (1,))]), THREE),
    "state": lambda: Sampled(spaces.Discrete(30), spaces.Discrete(20)),
    "box": lambda: Sampled(
        spaces.Box(0, 1, (3,)), spaces.Box(np.float32([0, -5]), np.float32([99, -1]))
    ),
}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("kind", ENVS)
def test_a_collected_log(tmp_path, kind, suffix):
    env, path = ENVS[kind](), tmp_path / f"log.{suffix}"
    data = ft.collect(env, steps=60, seed=0)
    ft.write_log(data, path)
    again = read(path)
    assert_same(again, data)
    assert (again.schema, again.observations.dtype) == (data.schema, data.observations.dtype)
    for name in ("episodes", "propensities", "allowed", "next_allowed"):
        np.testing.assert_array_equal(getattr(again, name), getattr(data, name))
    if kind == "box":
        return
    with warnings.catch_warnings(action="ignore"):
        a, b = (ft.fitted_q_iteration(each, discount=0.5, iterations=1) for each in (data, again))
    raw = env.reset()[0]
    np.testing.assert_array_equal(a.q_values(raw), b.q_values(raw))
    expected = a.act(data.observations, allowed=data.allowed)
    assert act_on_table(a, path)[0]["action"].to_list() == expected.tolist()
    frame = (pl.read_csv if suffix == "csv" else pl.read_parquet)(path)
    assert a.act(frame, allowed=data.allowed).tolist() == expected.tolist()


NUMBERS = st.floats(-1e300, 1e300)
LABELS = ["left", "=1+1", "-", "@home", 'say "hi"', "a,b", "é\nè", "007", "yes"]


@given(
    st.lists(
        st.tuples(NUMBERS | st.just(np.nan), st.sampled_from(LABELS), NUMBERS, st.booleans()),
        min_size=1,
        max_size=12,
    ),
    st.sampled_from(["csv", "tsv", "parquet", "jsonl"]),
)
def test_any_transitions(rows, suffix):
    x, labels, rewards, ends = map(list, zip(*rows, strict=True))
    now, following = {"x": x, "word": labels}, {"x": rewards, "word": labels[::-1]}
    cut = [not end for end in ends]
    data = ft.Transitions(now, labels, rewards, following, ends, truncated=cut, action_space=LABELS)
    with tempfile.TemporaryDirectory() as folder:
        ft.write_log(data, path := Path(folder, f"log.{suffix}"))
        assert_same(read(path), data)


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space = spaces.Dict(z=spaces.Box(-1, 1, (2,)), a=spaces.Box(5, 6, (1,)))
    env = minari.DataCollector(Sampled(space, spaces.Discrete(12)))
    truth = ft.collect(env, steps=40, seed=0)
    dataset = env.create_dataset("sampled-v0")
    for source in (dataset, "sampled-v0", tmp_path / "sampled-v0"):
        data = read(source)
        assert_same(data, truth)
        assert data.schema.columns == ["z_0", "z_1", "a_0"]
    path = tmp_path / "sampled-v0" / "data" / "metadata.json"
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "action_space"})
    )
    with pytest.raises(InputError, match="would run the code"):
        read("sampled-v0")


def test_thousands_of_columns(tmp_path):
    data = ft.collect(Sampled(spaces.Box(0, 255, (30, 30), np.uint8), THREE), steps=5)
    ft.write_log(data, tmp_path / "log.csv")
    assert_same(read(tmp_path / "log.csv"), data)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl", "xlsx"])
def test_names_and_labels_come_back_as_written(tmp_path, suffix):
    words = ["NA", "null", "Left", "left", " x", "'=1", "=1", "1.0", "1", "true", "Total"]
    now = {"+5V": np.arange(11) / 7 + 0.1, "@kind": words, "Time": np.arange(11.0)}
    ends, weights = np.ones(11), np.arange(1, 12) / 3
    data = ft.Transitions(now, words, now["+5V"], now, ends, episodes=words, weights=weights)
    ft.write_log(data, path := tmp_path / f"log.{suffix}")
    again = read(path)
    order = np.argsort(again.weights)
    assert_same(again[order], data)
    assert (again.schema.columns, again.episodes[order].tolist()) == (list(now), words)
    np.testing.assert_array_equal(again.weights[order], weights)


def test_a_workbook_keeps_long_ids(tmp_path):
    write_table(pl.DataFrame({"id": [2**53 + 1, 7]}), tmp_path / "a.xlsx")
    rows = (
        CalamineWorkbook.from_path(tmp_path / "a.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [int(cell) for (cell,) in rows[1:]] == [2**53 + 1, 7]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_full_disk_is_an_error_of_the_system(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    frame = pl.DataFrame({"x": np.random.default_rng(0).normal(size=2_000)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_table(frame, tmp_path / f"a.{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_keeps_its_masks_and_takes_a_space(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    plant = Sampled(spaces.Box(0, 1, (2,)), spaces.Discrete(3), masks=True)
    env = minari.DataCollector(plant, record_infos=True)
    ft.collect(env, steps=20, seed=0)
    data = read(env.create_dataset("masked-v0"))
    assert data.allowed.tolist() == data.next_allowed.tolist() == [[True, False, True]] * 20
    env = minari.DataCollector(Sampled(plant.observation_space, spaces.Box(-1, 1, (1,))))
    ft.collect(env, steps=20, seed=0)
    wider = read(env.create_dataset("box-v0"), action_space=spaces.Box(-3, 3, (1,)))
    assert wider.action_space.high == (3,)
