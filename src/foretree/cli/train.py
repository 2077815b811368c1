"""`foretree train`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

import foretree as ft
from foretree.cli.environment import Env, EnvArguments, environment
from foretree.cli.guard import guard
from foretree.cli.logs import flag, read, with_log_options
from foretree.cli.options import (
    Choices,
    Discount,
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
    chosen,
    computing_on,
    moves,
    repeatable,
)
from foretree.cli.results import delivered
from foretree.support.errors import InputError

Checkpoint = Annotated[
    Path | None,
    typer.Option(help="A folder to keep the run in, and resume from. Default: OUTPUT.checkpoint."),
]
StartLogs = Annotated[Texts, repeatable("--log", "LOG", "A log or checkpoint to start from.")]
TestEpisodes = Annotated[
    int, typer.Option(help="Further episodes to run, to measure the finished policy.", min=0)
]


@with_log_options()
def train(
    env: Env,
    steps: Annotated[int, typer.Option(help="Environment steps to spend.")],
    output: Output,
    discount: Discount = 0.99,
    seed: Seed = 0,
    max_move: MaxMove = None,
    min_hold: MinHold = None,
    horizon: Horizon = None,
    settings: Choices = None,
    checkpoint: Checkpoint = None,
    report: Report = None,
    test_episodes: TestEpisodes = 0,
    scheduler: Scheduler = None,
    env_arguments: EnvArguments = None,
    force: Force = False,
    json: Json = False,
    logs: StartLogs = None,
    **options: Any,
) -> None:
    """Learn a policy by trial and error. If it is stopped, the same command resumes."""
    from foretree.learners.defaults import train_with_rows
    from foretree.runs.loop import Run

    run = Run(steps, discount, seed, chosen(settings, horizon=horizon), moves(max_move), min_hold)
    folder = checkpoint or Path(f"{output}.checkpoint")
    _check_paths(output, report, folder, logs or [], force)
    log = _read_start(logs or [], options)
    if test_episodes == 1:
        raise InputError("--test-episodes must be at least 2, to give an interval.")
    rows: list[ft.Transitions] = []

    def learn() -> "ft.Policy":
        policy, data = train_with_rows(made, run, checkpoint=folder, log=log)
        rows.append(data)
        return policy

    with computing_on(scheduler), environment(env, env_arguments) as made, _notices():
        if log is not None and "observation" not in options:
            _require_names(log, made)
        try:
            with delivered(learn, output, json) as (policy, result):
                estimate = None
                if test_episodes:
                    estimate = ft.evaluate(policy, made, episodes=test_episodes, seed=seed)
                    result.add(str(estimate), estimate=estimate.to_json())
                result.add_report(report, policy, rows[0], estimate=estimate)
                kept = checkpoint or _retired(folder, output)
                result.add(f"The run's steps are in {kept}.", checkpoint=str(kept))
        except BaseException as error:
            if rows or getattr(error, "data", None) is not None:
                typer.echo(f"The steps are in {folder}. The same command resumes.", err=True)
            raise


def _check_paths(
    output: Path, report: Path | None, folder: Path, logs: list[str], force: bool
) -> None:
    from foretree.runs.checkpoint import is_checkpoint

    for path in [output, *filter(None, [report]), *map(Path, logs)]:
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{path} would be part of this run's own checkpoint, {folder}.")
    inputs = [log for log in logs if not is_checkpoint(log)]
    guard([(output, "policy"), (report, "report")], inputs, force)


def _read_start(logs: list[str], options: dict[str, Any]) -> "ft.Transitions | None":
    from foretree.runs.checkpoint import is_checkpoint

    if not logs:
        if options:
            raise InputError(f"{flag(next(iter(options)))} applies only with --log.")
        return None
    whole = len(logs) == 1 and not options and is_checkpoint(logs[0])
    log = ft.read_checkpoint(logs[0]) if whole else read(logs, options)
    typer.echo(f"{ft.check(log)}\n", err=True)
    return log


def _require_names(log: "ft.Transitions", env: Any) -> None:
    from foretree.data.cells import listing
    from foretree.envs.experience import space_schema
    from foretree.runs.start import goes_by_place

    if goes_by_place(log.schema, space_schema(env.observation_space)):
        raise InputError(
            "The environment's observations have no names. Give the log's columns "
            f"({listing(log.schema.columns)}) with --observation, in the environment's order."
        )


def _retired(folder: Path, output: Path) -> Path:
    """Move a finished run aside, so that the next one starts afresh and no trial is destroyed."""
    names = (Path(f"{output}.run-{number}") for number in count(1))
    return folder.rename(next(name for name in names if not name.exists()))


@contextmanager
def _notices() -> Iterator[None]:
    """Show on standard error what the library logs, such as that it resumes."""
    logger, handler = logging.getLogger("foretree"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
