"""`foretree export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import foretree as ft
from foretree.cli.guard import guard
from foretree.cli.options import (
    Force,
    Json,
    Saved,
)
from foretree.cli.results import emit, load_policy
from foretree.data.cells import listing

_LOOKAHEAD = {
    "included": "The model looks ahead, as the policy does.",
    "dropped": "The look-ahead was left out, so the model acts differently from the policy.",
    "none": "The policy does not look ahead, and neither does the model.",
}
_WITHOUT = "Without the look-ahead, the model is smaller but acts differently."
_REQUIRED = "Make allowed a required input, so JavaScript can give it."
_JAVASCRIPT = "JavaScript runtimes ignore it, unless you export with --require-allowed."


def export(
    policy: Saved,
    output: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    lookahead: Annotated[bool, typer.Option(help=_WITHOUT)] = True,
    require_allowed: Annotated[bool, typer.Option("--require-allowed", help=_REQUIRED)] = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a policy as an ONNX model."""

    guard([(output, "ONNX export")], [policy], force)
    model = ft.export_onnx(
        load_policy(policy),
        output,
        lookahead=lookahead,
        require_allowed=require_allowed,
        force=force,
    )
    size = output.stat().st_size
    inputs, optional = list(model["inputs"]), list[dict[str, Any]]()
    if "allowed" in model:
        (inputs if model["allowed"]["required"] else optional).append(model["allowed"])
    lines = [
        f"Wrote {output} ({size:,} bytes). {_LOOKAHEAD[model['lookahead']]}",
        f"It needs ONNX Runtime {model['onnxruntime']} or later.",
        f"Inputs: {_listed(inputs)}",
        *([f"Optional input: {_listed(optional)}. {_JAVASCRIPT}"] if optional else []),
        f"Outputs: {_listed(model['outputs'])}",
    ]
    emit({"output": str(output), "bytes": size, **model}, "\n".join(lines), json)


def _listed(tensors: list[dict[str, Any]]) -> str:
    return listing(f"{t['name']!r} {t['type']}[{', '.join(map(str, t['shape']))}]" for t in tensors)
