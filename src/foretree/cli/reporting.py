"""`--report`, and an estimate as a command's result."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from foretree.data.transitions import Transitions
    from foretree.evaluation.estimate import Estimate

Report = Annotated[Path | None, typer.Option(help="An HTML page to write.")]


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
