"""`foretree identify`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from foretree.cli.guard import Force, guard
from foretree.cli.limits import Disturbances, disturbed
from foretree.cli.logs import Logs, read, with_log_options
from foretree.cli.output import Json, Seed, emit
from foretree.cli.reporting import Report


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
    import foretree as ft

    guard([(output, "model"), (report, "report")], logs, force)
    data = read(logs, options, reward_needed=False)
    checked = ft.check(data)
    checked = replace(checked, problems=[x for x in checked.problems if "Every reward" not in x])
    typer.echo(f"{checked}\n", err=json)
    named = disturbed(disturbances, data.schema.columns)
    model = ft.identify(data, seed=seed, horizon=horizon, disturbances=named)
    result, lines = model.to_json() | {"log": checked.to_json()}, [str(model)]
    if output is not None:
        model.save(output)
        result["output"] = str(output)
        lines.append(f"Saved the model to {output}.")
    if report is not None:
        ft.write_report(model, data, report)
        result["report"] = str(report)
        lines.append(f"Wrote the report to {report}.")
    emit(result, "\n".join(lines), json)
