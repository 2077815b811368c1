"""`foretree act`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from foretree.cli.guard import guard
from foretree.cli.logs import with_log_options
from foretree.cli.options import Force, Json, Saved
from foretree.cli.results import emit, load_policy


@with_log_options(
    *("observation", "allowed", "episode", "time", "max_gap", "pivot", "interval"),
    *("decimal", "missing", "time_format", "encoding", "sheet", "names", "footer"),
)
def act(
    policy: Saved,
    tables: Annotated[list[str], typer.Argument(metavar="TABLE...", help="Rows to act on.")],
    output: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv, .parquet, .jsonl or .xlsx file.")
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(help="Columns to copy to the result.")] = None,
    force: Force = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Give each row's action and Q-values, and flag unusual rows. By default it prints CSV.

    A policy with memory goes through each episode in order of time. The table's own action column,
    if it has one, says what was applied.
    """
    from foretree.logs.write import check_output, for_spreadsheet, write_table
    from foretree.policy.tables import act_on_table

    if output is not None:
        check_output(output)
        guard([(output, "table of actions")], [policy, *tables], force)
    frame, notes, blank = act_on_table(load_policy(policy), tables, keep=keep, **options)
    for note in notes:
        typer.echo(note, err=True)
    if output is not None:
        write_table(frame, output)
        result = {"output": str(output), "rows": frame.height, "without_action": blank}
        emit(result, f"Wrote {frame.height:,} rows to {output}.", json)
    else:
        text = frame.write_json() + "\n" if json else for_spreadsheet(frame).write_csv()
        sys.stdout.buffer.write(text.encode())
