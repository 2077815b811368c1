"""`foretree fit`."""

from typing import Any

import typer

from foretree.atomic import check_writable
from foretree.cli.learning import Choices, Discount, Horizon, Output, chosen, deliver
from foretree.cli.logs import Logs, read, with_log_options
from foretree.cli.output import Json, Seed


@with_log_options()
def fit(
    logs: Logs,
    discount: Discount,
    output: Output,
    seed: Seed = 0,
    horizon: Horizon = None,
    settings: Choices = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Learn a policy from a log."""
    import foretree as ft
    from foretree.bellman import check_discount
    from foretree.logs.sources import refuse_overwriting

    choices = chosen(settings, horizon)
    check_discount(discount)
    check_writable(output)
    refuse_overwriting(output, logs, "log")
    data = read(logs, options)
    report = ft.check(data)
    typer.echo(f"{report}\n", err=json)
    deliver(
        lambda: ft.fit(data, discount=discount, seed=seed, **choices),
        output,
        json,
        log=report.to_json(),
    )
