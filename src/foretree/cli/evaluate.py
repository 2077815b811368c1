"""`foretree evaluate`."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretree.cli.cluster import Scheduler, computing_on
from foretree.cli.environment import EnvArguments, environment
from foretree.cli.guard import Force, guard
from foretree.cli.logs import flag, read, typed, with_log_options
from foretree.cli.output import Json, Seed, emit
from foretree.cli.reporting import Report, assessed
from foretree.support.errors import InputError

if TYPE_CHECKING:
    from foretree.policy.policy import Policy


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
    from foretree.evaluation.check import check
    from foretree.evaluation.evaluate import evaluation
    from foretree.policy.policy import load

    if not (logs := files if always is not None else files[1:]):
        raise InputError("Give a policy and then a log or an environment; or --always and a log.")
    is_environment = _is_environment(logs)
    saved = [baseline] if baseline is not None and Path(baseline).is_file() else []
    guard([(report, "report")], [*(files[:-1] if is_environment else files), *saved], force)
    other = None if baseline is None else load(baseline) if saved else _action(baseline)
    policy = load(files[0]) if always is None else _action(always)
    if is_environment:
        if options:
            raise InputError(f"{flag(next(iter(options)))} applies only to a log.")
        opening: Any = environment(logs[0], env_arguments)
    elif env_arguments:
        raise InputError("--env-arg applies only to an environment.")
    else:
        source = read(logs, options if always is not None else _as_trained(policy) | options)
        typer.echo(f"{check(source)}\n", err=True)
        opening = nullcontext(source)
    with computing_on(scheduler), opening as source:
        estimate, rows = evaluation(
            policy,
            source,
            baseline=other,
            by=by,
            discount=discount,
            horizon=horizon,
            episodes=episodes,
            seed=seed,
        )
    result, lines = assessed(policy, rows, estimate, report)
    emit(result.pop("estimate") | result, "\n".join(lines), json)


def _action(text: str) -> Any:
    """A label, or the numbers of a continuous action with commas between them."""
    pieces = [typed(piece.strip()) for piece in text.split(",")]
    return (
        pieces if len(pieces) > 1 and not any(isinstance(x, str) for x in pieces) else typed(text)
    )


def _is_environment(logs: list[str]) -> bool:
    """Whether they are one Gymnasium id, such as `Pendulum-v1` or `my_module:Plant-v0`."""
    import gymnasium as gym

    name = logs[0]
    is_id = name in gym.registry or re.fullmatch(r"[\w.]{2,}:[\w/.-]+", name) is not None
    return len(logs) == 1 and is_id and not Path(name).exists()


def _as_trained(policy: "Policy") -> dict[str, Any]:
    """The options for reading a log that the policy itself settles."""
    from foretree.data.actions import DiscreteActions

    discrete = isinstance(policy.action_space, DiscreteActions)
    options: dict[str, Any] = {"action_space": "discrete" if discrete else "continuous"}
    return options | ({"history": policy.schema.history} if policy.schema.history else {})
