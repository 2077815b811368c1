"""`foretree train`."""

from typing import Annotated

import typer

from foretree.atomic import check_writable
from foretree.cli.learning import Choices, Discount, Horizon, Output, chosen, deliver
from foretree.cli.logs import Env
from foretree.cli.output import Json, Seed


def train(
    env: Env,
    steps: Annotated[int, typer.Option(help="Environment steps to spend.")],
    output: Output,
    discount: Discount = 0.99,
    seed: Seed = 0,
    horizon: Horizon = None,
    settings: Choices = None,
    json: Json = False,
) -> None:
    """Learn a policy by trial and error."""
    import foretree as ft

    choices = chosen(settings, horizon)
    check_writable(output)
    deliver(
        lambda: ft.train(env, steps=steps, discount=discount, seed=seed, **choices), output, json
    )
