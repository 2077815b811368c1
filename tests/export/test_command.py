"""`foretree export`, and what it refuses."""

import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import onnx
import pytest
from export.helpers import one_step
from sklearn.linear_model import Ridge

import foretree as ft
from foretree.export import export_onnx
from foretree.support.errors import InputError

ROOT = Path(__file__).parents[2]
POLICY = ROOT / "tests/policy/formats/1-anticipating-forest.foretree"


@pytest.fixture
def run(command):
    """Exports from a folder that holds the policy `p`."""
    shutil.copy(POLICY, "p")
    return partial(command, "export")


def test_it_says_whether_the_model_acts_as_the_policy_does(run):
    assert "looks ahead, as the policy does" in run("p", "--output", "whole.onnx")
    assert "acts differently" in run("p", "--output", "less.onnx", "--no-lookahead")
    result = json.loads(run("p", "--output", "less.onnx", "--no-lookahead", "--json"))
    assert (result["lookahead"], result["actions"]) == ("dropped", ["down", "up"])
    assert result["bytes"] == Path("less.onnx").stat().st_size < Path("whole.onnx").stat().st_size


def test_versions_are_pinned_and_the_same_policy_gives_the_same_bytes(run):
    run("p", "--output", "a.onnx")
    export_onnx(ft.load("p"), "b.onnx")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()
    model = onnx.load("a.onnx")
    assert (model.ir_version, [each.version for each in model.opset_import]) == (10, [21, 5])


def test_a_policy_file_is_never_overwritten(run):
    Path("link.onnx").symlink_to("p")
    Path("newer.foretree").write_text("unreadable today")
    for output in ("p", "link.onnx", "newer.foretree"):
        assert "--force" in run("p", "--output", output)
        with pytest.raises(ft.ForetreeError, match="is a policy file"):
            ft.export_onnx(ft.load("p"), output)
    assert Path("p").read_bytes() == POLICY.read_bytes()


def test_the_output_is_checked_before_the_policy_is_read(run):
    assert "the folder absent does not exist" in run("missing", "--output", "absent/p.onnx")
    assert "No such file" in run("missing", "--output", "p.onnx")


def test_a_missing_extra_names_its_install_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert re.search(r"pip install .*onnx", run("p", "--output", "p.onnx"))


def full_disk(_):
    raise OSError("No space left on device")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("os.fsync", full_disk, "No space"), ("foretree.export.graph.MAX_BYTES", 20_000, "2 GB")],
)
def test_a_failure_leaves_the_old_file_whole(run, monkeypatch, name, value, message):
    Path("p.onnx").write_text("old")
    monkeypatch.setattr(name, value)
    assert message in run("p", "--output", "p.onnx", "--force")
    assert Path("p.onnx").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["p", "p.onnx"]


def test_a_foreign_regressor_and_a_path_are_refused(tmp_path):
    with pytest.raises(InputError, match="regressor of your own"):
        export_onnx(one_step({"x": [0.0, 1]}, [0, 1], [0, 1], Ridge()), tmp_path / "p.onnx")
    with pytest.raises(InputError, match="needs a Policy"):
        export_onnx(POLICY, tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())


def test_the_example_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/deployment.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(import .*?)```", page, re.S)[1], names)
    assert names["actions"].tolist() == ["open", "shut"]
