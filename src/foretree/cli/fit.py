"""`foretree fit`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretree.cli.cluster import Scheduler, computing_on
from foretree.cli.guard import Force, guard
from foretree.cli.learning import Choices, Discount, Horizon, Output, chosen, deliver
from foretree.cli.logs import Logs, read, with_log_options
from foretree.cli.output import Json, Seed
from foretree.cli.reporting import Report, assessed

if TYPE_CHECKING:
    from foretree.policy.policy import Policy


@with_log_options()
def fit(
    logs: Logs,
    discount: Discount,
    output: Output,
    report: Report = None,
    evaluate: Annotated[
        bool, typer.Option(help="Estimate the policy's value, which takes four more fits.")
    ] = True,
    seed: Seed = 0,
    horizon: Horizon = None,
    settings: Choices = None,
    scheduler: Scheduler = None,
    force: Force = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Learn a policy from a log, and say how good it is."""
    import foretree as ft
    from foretree.planning.bellman import check_discount

    choices = chosen(settings, horizon)
    check_discount(discount)
    guard([(output, "policy"), (report, "report")], logs, force)
    data = read(logs, options)
    checked = ft.check(data)
    typer.echo(f"{checked}\n", err=json)

    def assess(policy: "Policy") -> tuple[dict[str, Any], list[str]]:
        estimate = ft.evaluate(policy, data, seed=seed) if evaluate else None
        result, lines = assessed(policy, data, estimate, report)
        return result, ["", *lines] if evaluate else lines

    with computing_on(scheduler):
        deliver(
            lambda: ft.fit(data, discount=discount, seed=seed, **choices),
            output,
            json,
            after=assess,
            log=checked.to_json(),
        )
