"""`foretree demo`."""

from pathlib import Path
from typing import Annotated

import typer

from foretree.cli.guard import Force, guard
from foretree.cli.output import Json, Seed, emit

Folder = Annotated[
    Path, typer.Option(help="The folder for the logs, the policies and the reports.")
]


def demo(
    output: Folder = Path("results/demo"), seed: Seed = 0, force: Force = False, json: Json = False
) -> None:
    """Go from two plants' logs to policies and reports, then learn to navigate from raw pixels."""
    from foretree.experiments import demo as dryer
    from foretree.experiments import kiln, pixels

    output.mkdir(parents=True, exist_ok=True)
    guard(zip(dryer.paths(output), ("log", "policy", "report"), strict=True), [], force)
    guard(zip(kiln.paths(output), ("log", "policy", "report", "report"), strict=True), [], force)
    plants = {}
    for name, run in (("dryer", dryer.demo), ("kiln", kiln.demo)):
        plants[name], text = run(output, seed, force=force)
        if not json:
            print(text, end="\n\n", flush=True)
    result, text = pixels.demo(seed)
    emit(result | plants, text, json)
