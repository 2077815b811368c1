"""`foretree identify`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import foretree as ft
from foretree.cli.guard import guard
from foretree.cli.logs import Logs, read, with_log_options
from foretree.cli.options import (
    Disturbances,
    Force,
    Json,
    Report,
    Seed,
    disturbed,
)
from foretree.cli.results import Result


@with_log_options()
def identify(
    logs: Logs,
    output: Annotated[Path | None, typer.Option(help="Where to save the model.")] = None,
    report: Report = None,
    disturbances: Disturbances = None,
    horizon: Annotated[
        int | None, typer.Option(help="Steps in the free runs that judge models. Default: 500.")
    ] = None,
    seed: Seed = 0,
    force: Force = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Learn a model of the system from a log, and say how far it can be followed.

    The log needs no reward.
    """

    guard([(output, "model"), (report, "report")], logs, force)
    data = read(logs, options, reward_needed=False)
    checked = ft.check(data)
    checked = replace(checked, problems=[x for x in checked.problems if "Every reward" not in x])
    typer.echo(f"{checked}\n", err=json)
    named = disturbed(disturbances, data.schema.columns)
    model = ft.identify(data, seed=seed, horizon=horizon, disturbances=named)
    result = Result(model.to_json() | {"log": checked.to_json()}, [str(model)])
    if output is not None:
        model.save(output)
        result.add(f"Saved the model to {output}.", output=str(output))
    result.add_report(report, model, data)
    result.print(json)
