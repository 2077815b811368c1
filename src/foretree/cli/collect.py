"""`foretree collect`."""

from pathlib import Path
from typing import Annotated

import typer

from foretree.cli.logs import Env
from foretree.cli.output import Json, Seed, emit


def collect(
    env: Env,
    steps: Annotated[int, typer.Option(help="Environment steps to record.")],
    output: Annotated[Path, typer.Option(help="A .parquet or .csv file.")],
    policy: Annotated[Path | None, typer.Option(help="Default: random actions.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Record a log from an environment."""
    import foretree as ft
    from foretree.logs.write import check_output

    check_output(output, (".parquet", ".csv", ".tsv", ".jsonl"))  # a workbook would round numbers
    loaded = None if policy is None else ft.load(policy)
    data = ft.collect(env, steps=steps, policy=loaded, seed=seed)
    ft.write_log(data, output)
    episodes = int(data.episodes[-1]) + 1
    result = {"output": str(output), "rows": len(data), "episodes": episodes}
    emit(result, f"Wrote {len(data):,} rows in {episodes:,} episode(s) to {output}.", json)
