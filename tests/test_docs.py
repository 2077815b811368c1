import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.main import get_command

import foretree as ft
from foretree.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.fixture
def plant_log(command):
    """The file that the README and the page on logs speak of."""
    rng = np.random.default_rng(0)
    columns = {
        "batch": np.arange(600) // 3,
        "temperature": rng.uniform(60, 80, 600),
        "grade": rng.choice(["A", "B"], 600),
        "valve": rng.choice(["open", "shut"], 600),
    }
    pl.DataFrame(columns | {"yield": rng.normal(columns["valve"] == "open")}).write_csv("plant.csv")


# These pages' examples are checked more closely beside their code. The robot's needs a robot.
ELSEWHERE = {"deployment", "report", "robot"}
WITH_EXAMPLES = [p for p in PAGES if examples(p, "python") and p.stem not in ELSEWHERE]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_example_runs(page, plant_log):
    names = {}
    exec(examples(page, "python")[0], names)
    made = [names[name] for name in ("policy", "model", "data") if name in names]
    assert isinstance(made[0], ft.Policy | ft.SystemModel | ft.ExtraTreesRegressor | ft.Transitions)


def test_the_readme_goes_from_a_csv_file_to_a_report(command, plant_log):
    lines = examples("README.md", "sh")[1].replace("\\\n", "").splitlines()
    printed = [command(*shlex.split(line, comments=True)[1:]) for line in lines]
    assert not [text for text in printed if text.startswith("Error")]
    assert "Better than logged practice" in Path("plant.html").read_text("utf-8")
    assert set(pl.read_csv(printed[-1].encode())["action"]) == {"open"}


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    commands = [f"foretree {name}" for name in get_command(app).commands]
    assert [name for name in ft.__all__ + commands if f"`{name}" not in reference] == []
