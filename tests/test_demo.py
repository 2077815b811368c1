"""`foretree demo`."""

import json
import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import foretree as ft
from foretree.experiments import kiln, pixels
from foretree.experiments.dryer import BATCHES


def test_the_gain_is_real_and_the_printed_commands_give_the_same_policy(command, monkeypatch):
    monkeypatch.setattr(pixels, "demo", partial(pixels.demo, size=300))
    monkeypatch.setattr(kiln, "ROWS", 2000)
    result = json.loads(command("demo", "--json", "--output", "my demo"))
    assert set(result) == {"score", "optimum", "transitions", "seconds", "dryer", "kiln"}
    dryer, estimate = result["dryer"], result["dryer"]["estimate"]
    assert estimate["gain_low"] > 0
    width = estimate["high"] - estimate["low"]
    assert estimate["value"] == pytest.approx(dryer["true_value"], abs=width)
    logged = pl.read_csv(dryer["log"])["profit"].sum() / BATCHES
    assert dryer["true_value"] - dryer["true_gain"] == pytest.approx(logged, abs=2)
    assert "Better than logged practice" in Path(dryer["report"]).read_text("utf-8")
    plant = result["kiln"]
    assert 0 < plant["estimate"]["per_step"]["gain"] == pytest.approx(plant["true_gain"], rel=0.3)
    assert "Reward per day" in Path(plant["report"]).read_text("utf-8")

    rows = pl.read_csv(dryer["log"])
    actions = ft.load(dryer["policy"]).act(rows)
    Path(dryer["policy"]).unlink()
    printed = [command(*shlex.split(line)[1:]) for line in dryer["commands"]]
    np.testing.assert_array_equal(pl.read_csv(printed[-1].encode())["action"], actions)


def test_the_example_in_the_manual_runs(command, capsys):
    manual = (Path(__file__).parent.parent / "docs/report.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", manual, re.S)[1], {})
    assert capsys.readouterr().out.endswith("('heat',)\n")
    assert re.search(r"above (69|70|71)", Path("report.html").read_text("utf-8"))
