"""`foretree evaluate`."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

import foretree as ft
from foretree.cli.environment import EnvArguments, environment
from foretree.cli.guard import guard
from foretree.cli.logs import flag, read, with_log_options
from foretree.cli.options import (
    Force,
    Json,
    Report,
    Scheduler,
    Seed,
    computing_on,
    typed,
)
from foretree.cli.results import Result, load_policy
from foretree.support.errors import InputError


@with_log_options()
def evaluate(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="POLICY LOG...", help="A saved policy, then logs or a Gymnasium id."
        ),
    ],
    always: Annotated[
        str | None, typer.Option(metavar="ACTION", help="Judge this action in place of POLICY.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="ACTION|POLICY", help="What the gain is over. Default: the log."),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Also judge each subgroup of episodes.")
    ] = None,
    discount: Annotated[float | None, typer.Option(help="Default: the policy's.")] = None,
    horizon: Annotated[
        int | None, typer.Option(help="The steps that count. Default: the longest episode's.")
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="How many to run in an environment. Default: 100.")
    ] = None,
    report: Report = None,
    seed: Seed = 0,
    scheduler: Scheduler = None,
    env_arguments: EnvArguments = None,
    force: Force = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Say how good a policy is, from a log or by running it."""
    if not (logs := files if always is not None else files[1:]):
        raise InputError("Give a policy and then a log or an environment; or --always and a log.")
    is_environment = _is_environment(logs)
    saved = [baseline] if baseline is not None and Path(baseline).is_file() else []
    guard([(report, "report")], [*(files[:-1] if is_environment else files), *saved], force)
    other = None if baseline is None else load_policy(baseline) if saved else _action(baseline)
    policy = load_policy(files[0]) if always is None else _action(always)
    if is_environment:
        if options:
            raise InputError(f"{flag(next(iter(options)))} applies only to a log.")
        opening: Any = environment(logs[0], env_arguments)
    elif env_arguments:
        raise InputError("--env-arg applies only to an environment.")
    else:
        source = read(logs, options if always is not None else _as_trained(policy) | options)
        typer.echo(f"{ft.check(source)}\n", err=True)
        opening = nullcontext(source)
    with computing_on(scheduler), opening as source:
        spans: dict[str, Any] = {"discount": discount, "horizon": horizon, "episodes": episodes}
        estimate = ft.evaluate(policy, source, baseline=other, by=by, seed=seed, **spans)
    result = Result(estimate.to_json(), [str(estimate)])
    result.add_report(report, policy, estimate.trials or source, estimate=estimate)
    result.print(json)


def _action(text: str) -> Any:
    """A label, or the numbers of a continuous action with commas between them."""
    pieces = [typed(piece.strip()) for piece in text.split(",")]
    numbers = len(pieces) > 1 and not any(isinstance(x, str) for x in pieces)
    return pieces if numbers else typed(text)


def _is_environment(logs: list[str]) -> bool:
    """Whether they are one Gymnasium id, such as `Pendulum-v1` or `my_module:Plant-v0`."""
    name = logs[0]
    is_id = name in gym.registry or re.fullmatch(r"[\w.]{2,}:[\w/.-]+", name) is not None
    return len(logs) == 1 and is_id and not Path(name).exists()


def _as_trained(policy: "ft.Policy") -> dict[str, Any]:
    """The options for reading a log that the policy itself settles."""
    from foretree.data.actions import DiscreteActions

    discrete = isinstance(policy.action_space, DiscreteActions)
    options: dict[str, Any] = {"action_space": "discrete" if discrete else "continuous"}
    return options | ({"history": policy.schema.history} if policy.schema.history else {})
