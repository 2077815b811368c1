"""`foretree reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from foretree.cli.cluster import Scheduler, computing_on
from foretree.cli.guard import Force, guard
from foretree.cli.output import Json, emit

app = typer.Typer(help="Redo a paper's experiments.", no_args_is_help=True, rich_markup_mode=None)
Folder = Annotated[Path, typer.Option(help="The folder for plots and tables.")]
Seeds = Annotated[int, typer.Option(help="How many seeds to run.", min=1)]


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
        result, text = reproduce(
            output,
            seeds,
            episodes=episodes,
            warmup=warmup,
            horizons=horizon or HORIZONS,
            n_jobs=n_jobs,
        )
    emit(result, text, json)


def _guard(folder: Path, names: tuple[str, ...], force: bool) -> None:
    if folder.is_dir():
        kinds = ("figure" if name.endswith(".png") else "table of results" for name in names)
        guard(zip(map(folder.joinpath, names), kinds, strict=True), [], force)
