"""`foretree fit`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretree.cli.cluster import Scheduler, computing_on
from foretree.cli.guard import Force, guard
from foretree.cli.learning import Choices, Discount, Horizon, Output, chosen, deliver
from foretree.cli.limits import Disturbances, Keep, MaxMove, MinHold, bands, disturbed, moves
from foretree.cli.logs import Logs, read, with_log_options
from foretree.cli.output import Json, Seed
from foretree.cli.reporting import Report, assessed
from foretree.support.errors import InputError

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
    leaves: Annotated[
        int | None, typer.Option(help="Make the policy a rule of at most so many leaves.")
    ] = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ACTION=SHARE",
            help="The most rows that may get an action. Repeatable.",
        ),
    ] = None,
    max_move: MaxMove = None,
    min_hold: MinHold = None,
    keep: Keep = None,
    disturbances: Disturbances = None,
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
    choices |= {} if leaves is None else {"leaves": leaves}
    choices |= {"budget": dict(map(_share, budget))} if budget else {}
    limits = {"max_move": moves(max_move), "min_hold": min_hold, "keep": bands(keep)}
    check_discount(discount)
    guard([(output, "policy"), (report, "report")], logs, force)
    data = read(logs, options)
    limits["disturbances"] = disturbed(disturbances, data.schema.columns)
    choices |= {name: value for name, value in limits.items() if value is not None}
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


def _share(text: str) -> tuple[str, float]:
    """An action and its share, from `mail=0.2` or `mail=20%`."""
    action, _, share = (piece.strip() for piece in text.rpartition("="))
    try:
        return action, float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
    except ValueError:
        raise InputError(f"--budget takes ACTION=SHARE, such as mail=0.2; not {text!r}.") from None
