"""Results on standard output: text for people, or JSON for machines."""

import json
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.", min=0)]


def emit(result: dict[str, Any], text: str, as_json: bool) -> None:
    """Print `result` as JSON, or else `text`."""
    print(json.dumps(result, default=lambda value: value.tolist()) if as_json else text)
