"""`foretree collect`."""

import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import foretree as ft
from foretree.cli.environment import Env, EnvArguments, environment
from foretree.cli.guard import guard, refusal
from foretree.cli.options import (
    Force,
    Json,
    Seed,
)
from foretree.cli.results import emit, rescuing
from foretree.support.atomic import is_occupied, write_beside
from foretree.support.errors import ForetreeError, InputError


def collect(
    env: Env,
    steps: Annotated[int, typer.Option(help="Environment steps to record.")],
    output: Annotated[Path, typer.Option(help="A .parquet or .csv file.")],
    policy: Annotated[Path | None, typer.Option(help="Default: random actions.")] = None,
    env_arguments: EnvArguments = None,
    seed: Seed = 0,
    force: Force = False,
    json: Json = False,
) -> None:
    """Record a log from an environment. If it stops early, the steps so far are written."""
    from foretree.logs.write import check_output

    check_output(output, (".parquet", ".csv", ".tsv", ".jsonl"))  # a workbook would round numbers
    guard([(output, "log")], [policy], force)
    if not force and is_occupied(output) and _length(output) != steps:
        raise refusal(output, "exists, and is not the log that this would write")
    loaded = None if policy is None else ft.load(policy)

    def rescue(kept: "ft.Transitions") -> str:
        written = write_beside(output, partial(ft.write_log, kept))
        return f"The {len(kept):,} steps so far are in {written}."

    with environment(env, env_arguments) as made, rescuing("data", "steps", rescue):
        data = ft.collect(made, steps=steps, policy=loaded, seed=seed)
    if force:
        ft.write_log(data, output)
    elif (written := write_beside(output, partial(ft.write_log, data))) != output:
        raise InputError(
            f"{output} holds another log, which only --force replaces. The new one is in {written}."
        )
    episodes = int(data.episodes[-1]) + 1
    result = {"output": str(output), "rows": len(data), "episodes": episodes}
    emit(result, f"Wrote {len(data):,} rows in {episodes:,} episode(s) to {output}.", json)


def _length(log: Path) -> int | None:
    """The rows of an earlier log: no step is spent on a run that cannot equal it."""

    try:
        with warnings.catch_warnings(action="ignore"):
            return len(ft.read_log(log))
    except ForetreeError:
        return None
