"""`foretree export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from foretree.cli.guard import Force, guard
from foretree.cli.output import Json, emit

_LOOKAHEAD = {
    "included": "The model looks ahead, as the policy does.",
    "dropped": "The look-ahead was left out, so the model acts differently from the policy.",
    "none": "The policy does not look ahead, and neither does the model.",
}
_JAVASCRIPT = "JavaScript runtimes ignore it, unless you export with --require-allowed."


def export(
    policy: Annotated[Path, typer.Argument(help="A saved policy.")],
    output: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    lookahead: Annotated[
        bool,
        typer.Option(help="Without the look-ahead, the model is smaller but acts differently."),
    ] = True,
    require_allowed: Annotated[
        bool,
        typer.Option(
            "--require-allowed", help="Make allowed a required input, so JavaScript can give it."
        ),
    ] = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a policy as an ONNX model."""
    from foretree.export import export_onnx
    from foretree.policy.policy import load

    guard([(output, "ONNX export")], [policy], force)
    model = export_onnx(
        load(policy), output, lookahead=lookahead, require_allowed=require_allowed, force=force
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
    from foretree.data.cells import listing

    return listing(f"{t['name']!r} {t['type']}[{', '.join(map(str, t['shape']))}]" for t in tensors)
