"""`foretree retarget`."""

from pathlib import Path
from typing import Annotated

import typer

from foretree.cli.guard import Force, guard
from foretree.cli.learning import Output, deliver
from foretree.cli.output import Json


def retarget(
    policy: Annotated[Path, typer.Argument(help="A saved policy that plans with a model.")],
    reward: Annotated[str, typer.Option(help="A formula, such as '-abs(next_T1 - 50)'.")],
    output: Output,
    force: Force = False,
    json: Json = False,
) -> None:
    """Make a policy for a new setpoint or cost from the stored model, with no new data."""
    from foretree.policy.policy import load

    guard([(output, "policy")], [policy], force)
    deliver(lambda: load(policy).with_reward(reward), output, json, after=lambda _: ({}, []))
