import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import foretree as ft
from foretree.policy import files
from foretree.support.errors import PolicyFileError

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rows = {"heat": [1.0, 2.0, None, 4.0] * 2, "grade": ["A", "B", "A", "B"] * 2}
    data = ft.Transitions(
        rows, ["low"] * 4 + ["high"] * 4, [1, 0, 1, 0, 0, 1, 0, 1], rows, [True] * 8
    )
    path = tmp_path_factory.mktemp("policy") / "p.foretree"
    ft.fitted_q_iteration(data, discount=0.9, iterations=1).save(path)
    return path


def test_names_and_labels_survive_and_saving_again_gives_the_same_bytes(saved, tmp_path):
    policy = ft.load(saved)
    assert (policy.columns, policy.actions) == (["heat", "grade"], ["high", "low"])
    assert policy.act({"grade": ["A", "B"], "heat": [None, 4]}).tolist() == ["low", "high"]
    policy.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.foretree")), ids=lambda path: path.stem)
def test_files_of_every_format_still_open_and_act(path):
    """Each is for a task whose best action pushes `x` toward 0."""
    actions = ft.load(path).act({"x": [-0.7, 0.7]})
    if actions.dtype.kind == "U":
        assert actions.tolist() == ["up", "down"]
    else:
        assert np.sign(actions).ravel().tolist() == [1, -1]


def test_every_format_has_fixtures():
    formats = {int(path.name.partition("-")[0]) for path in FORMATS.iterdir()}
    assert formats == set(range(1, files.FORMAT_VERSION + 1))


@given(st.data())
def test_any_damage_is_refused_or_harmless(saved, data):
    whole, damaged = saved.read_bytes(), saved.with_name("damaged")
    at = data.draw(st.integers(0, len(whole) - 1) | st.integers(0, 1500))
    flipped = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    damaged.write_bytes(data.draw(st.sampled_from([flipped, whole[:at]])))
    try:
        ft.load(damaged).save(damaged)
    except PolicyFileError:
        return
    assert damaged.read_bytes() == whole


@pytest.mark.parametrize(
    ("name", "value"),
    [("jumps", 0), ("jumps", -2), ("jumps", 10**6), ("features", 99), ("features", -1),
     ("roots", 10**6), ("roots", -1), ("values", np.nan), ("tried", False)],
)  # fmt: skip
def test_bad_trees_under_a_good_checksum_never_reach_a_kernel(saved, tmp_path, name, value):
    header, arrays = files.read(saved)
    arrays[f"core/{name}"].flat[0] = value
    files.write(tmp_path / "p", header, arrays)
    with pytest.raises(PolicyFileError, match="damaged"):
        ft.load(tmp_path / "p")


def test_a_newer_format_is_refused_by_name(tmp_path):
    save_file({}, tmp_path / "p", {"foretree": json.dumps({"format": 99})})
    with pytest.raises(PolicyFileError, match="newer format 99"):
        ft.load(tmp_path / "p")


def test_a_failed_save_leaves_the_old_file_whole(saved, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "p").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ft.load(saved).save(tmp_path / "p")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("p", "old")]


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("", "jax numba sklearn matplotlib polars"),
        ("import foretree.cli", "jax numba sklearn matplotlib polars"),
        (
            f"for p in Path({str(FORMATS)!r}).iterdir(): foretree.load(p).act({{'x': 1}})",
            "jax sklearn",
        ),
    ],
)
def test_heavy_libraries_stay_unloaded(code, absent):
    script = f"import sys, foretree\nfrom pathlib import Path\n{code}\nprint(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not set(absent.split()) & set(loaded.stdout.split())
