"""`foretree demo`."""

from pathlib import Path
from typing import Annotated

import typer

from foretree.cli.guard import Force, guard
from foretree.cli.output import Json, Seed, emit

Folder = Annotated[Path, typer.Option(help="The folder for the log, the policy and the report.")]


def demo(
    output: Folder = Path("results/demo"), seed: Seed = 0, force: Force = False, json: Json = False
) -> None:
    """Go from a plant's log to a policy and its report, then learn to navigate from raw pixels."""
    from foretree.experiments import demo as dryer
    from foretree.experiments import pixels

    output.mkdir(parents=True, exist_ok=True)
    guard(zip(dryer.paths(output), ("log", "policy", "report"), strict=True), [], force)
    plant, text = dryer.demo(output, seed, force=force)
    if not json:
        print(text, end="\n\n", flush=True)
    result, text = pixels.demo(seed)
    emit(result | {"dryer": plant}, text, json)
