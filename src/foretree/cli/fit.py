"""`foretree fit` and `foretree retarget`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import foretree as ft
from foretree.cli.guard import guard
from foretree.cli.logs import Logs, read, with_log_options
from foretree.cli.options import (
    Choices,
    Discount,
    Disturbances,
    Force,
    Horizon,
    Json,
    MaxMove,
    MinHold,
    Output,
    Report,
    Scheduler,
    Seed,
    Texts,
    assignments,
    chosen,
    computing_on,
    disturbed,
    moves,
    repeatable,
)
from foretree.cli.results import delivered, load_policy

Budget = Annotated[
    Texts, repeatable("--budget", "ACTION=SHARE", "The largest share of rows for an action.")
]
Keep = Annotated[
    Texts,
    repeatable(
        "--keep-within --keep",
        "COLUMN=LOW:HIGH",
        "A band to hold a column in; one end may be empty.",
    ),
]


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
    budget: Budget = None,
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
    from foretree.planning.bellman import check_discount

    choices = chosen(
        settings,
        horizon=horizon,
        leaves=leaves,
        budget=assignments(budget, "--budget ACTION=SHARE", _share) or None,
        keep=assignments(keep, "--keep-within COLUMN=LOW:HIGH", _band) or None,
        max_move=moves(max_move),
        min_hold=min_hold,
    )
    check_discount(discount)
    guard([(output, "policy"), (report, "report")], logs, force)
    data = read(logs, options)
    if disturbances:
        choices["disturbances"] = disturbed(disturbances, data.schema.columns)
    checked = ft.check(data)
    typer.echo(f"{checked}\n", err=json)
    learn = partial(ft.fit, data, discount=discount, seed=seed, **choices)
    with computing_on(scheduler), delivered(learn, output, json) as (policy, result):
        result.add(log=checked.to_json())
        if estimate := ft.evaluate(policy, data, seed=seed) if evaluate else None:
            result.add("", str(estimate), estimate=estimate.to_json())
        result.add_report(report, policy, data, estimate=estimate)


def retarget(
    policy: Annotated[Path, typer.Argument(help="A saved policy that plans with a model.")],
    reward: Annotated[str, typer.Option(help="A formula, such as '-abs(next_T1 - 50)'.")],
    output: Output,
    force: Force = False,
    json: Json = False,
) -> None:
    """Make a policy for a new setpoint or cost from the stored model, with no new data."""
    guard([(output, "policy")], [policy], force)
    with delivered(lambda: load_policy(policy).with_reward(reward), output, json):
        pass


def _share(text: str) -> float:
    """From `0.2` or `20%`."""
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _band(text: str) -> tuple[float | None, float | None]:
    """From `20:23` or `:90`."""
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    if low is high is None:
        raise ValueError
    return low, high
