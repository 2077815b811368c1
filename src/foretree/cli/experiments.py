"""`foretree demo` and `foretree reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from foretree.cli.guard import guard
from foretree.cli.options import Force, Json, Scheduler, Seed, computing_on
from foretree.cli.results import emit

app = typer.Typer(help="Redo a paper's experiments.", no_args_is_help=True, rich_markup_mode=None)
Folder = Annotated[Path, typer.Option(help="The folder for the files.")]
Seeds = Annotated[int, typer.Option(help="How many seeds to run.", min=1)]


def demo(
    output: Folder = Path("results/demo"), seed: Seed = 0, force: Force = False, json: Json = False
) -> None:
    """Go from two plants' logs to policies and reports, then learn to navigate from raw pixels."""
    from foretree.experiments import dryer, kiln, pixels

    _guard(output, (*dryer.FILES, *kiln.FILES), force)
    plants = {}
    for name, plant in (("dryer", dryer), ("kiln", kiln)):
        plants[name], text = plant.demo(output, seed, force)
        if not json:
            print(text, end="\n\n", flush=True)
    result, text = pixels.demo(seed)
    emit(result | plants, text, json)


@app.command()
def pixels(
    output: Folder = Path("results/pixels"),
    seeds: Seeds = 5,
    scheduler: Scheduler = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Figures 1 to 4 of Ernst, Marée and Wehenkel."""
    from foretree.experiments import pixels

    _guard(output, pixels.FILES, force)
    with computing_on(scheduler):
        emit(*pixels.reproduce(output, seeds), json)


@app.command()
def anticipation(
    output: Folder = Path("results/anticipation"),
    seeds: Seeds = 10,
    episodes: Annotated[int, typer.Option(help="Episodes a run, the warm-up included.")] = 130,
    warmup: Annotated[
        int | None, typer.Option(help="Episodes before learning. Default: half, at most 50.")
    ] = None,
    horizon: Annotated[
        list[int] | None, typer.Option(help="A horizon to try; repeat it. Default: 1, 2, 4, 8, 16.")
    ] = None,
    n_jobs: Annotated[int | None, typer.Option(help="Processes. Default: all cores.")] = None,
    scheduler: Scheduler = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Figures 3 to 5 of Maire, and the thruster's speed against the horizon."""
    from foretree.experiments.anticipation import FILES, HORIZONS, reproduce

    _guard(output, FILES, force)
    with computing_on(scheduler):
        emit(*reproduce(output, seeds, episodes, warmup, horizon or HORIZONS, n_jobs), json)


def _guard(folder: Path, names: tuple[str, ...], force: bool) -> None:
    kinds = {".csv": "log", ".foretree": "policy", ".html": "report", ".png": "figure"}
    if folder.is_dir():
        paths = map(folder.joinpath, names)
        guard([(x, kinds.get(x.suffix, "table of results")) for x in paths], [], force)
