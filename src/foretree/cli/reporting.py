"""`--report`, and an estimate as a command's result."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretree.support.atomic import check_writable
from foretree.support.errors import InputError

if TYPE_CHECKING:
    from foretree.data.transitions import Transitions
    from foretree.evaluation.estimate import Estimate

Report = Annotated[Path | None, typer.Option(help="An HTML page to write.")]


def check_outputs(outputs: Iterable[Path | None], inputs: list[str], what: str = "log") -> None:
    """Before the work: each can be written, and would replace neither another nor an input."""
    from foretree.logs.sources import refuse_overwriting

    paths = [path for path in outputs if path is not None]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("--report and --output must be different files.")
    for path in paths:
        check_writable(path)
        refuse_overwriting(path, inputs, what)


def assessed(
    policy: Any, rows: "Transitions", estimate: "Estimate | None", report: Path | None
) -> tuple[dict[str, Any], list[str]]:
    """Write the report, if asked; the results as data and as lines."""
    result: dict[str, Any] = {} if estimate is None else {"estimate": estimate.to_json()}
    lines = [] if estimate is None else [str(estimate)]
    if report is not None:
        from foretree.report import write_report

        write_report(policy, rows, report, estimate=estimate)
        result["report"] = str(report)
        lines.append(f"Wrote the report to {report}.")
    return result, lines
