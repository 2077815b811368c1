"""What `foretree fit` and `foretree train` share."""

import json as jsonlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretree.cli.output import emit
from foretree.support.atomic import free_name, is_occupied
from foretree.support.errors import ForetreeError, InputError

if TYPE_CHECKING:
    from foretree.policy.policy import Policy

Discount = Annotated[float, typer.Option(help="What a reward one step later is worth, 0 to 1.")]
Output = Annotated[Path, typer.Option(help="Where to save the policy.")]
Horizon = Annotated[
    int | None, typer.Option(help="Steps to look ahead. Default: from model error.")
]
Choices = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Fix a choice by hand. May be repeated."),
]
_PARTIAL = "Learning stopped early, so this is the best policy until then."


def keywords(pairs: list[str] | None, option: str) -> dict[str, Any]:
    """Each NAME=VALUE of an option as a keyword. A value is JSON if it can be, and text if not."""
    found: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = (piece.strip() for piece in pair.partition("="))
        name = name.replace("-", "_")
        if not (name and equals):
            raise InputError(f"{option} takes NAME=VALUE, not {pair!r}.")
        if name in found:
            raise InputError(f"{option} gives {name} twice.")
        try:
            found[name] = jsonlib.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            found[name] = text
    return found


def chosen(settings: list[str] | None, horizon: int | None) -> dict[str, Any]:
    """The learner's keywords."""
    choices, given = keywords(settings, "--set"), {} if horizon is None else {"horizon": horizon}
    for name in choices.keys() & {*given, "data", "env", "steps", "discount", "seed", "callback"}:
        raise InputError(f"--set cannot give {name}: it is set another way.")
    return given | choices


def deliver(
    learn: Callable[[], "Policy"],
    output: Path,
    as_json: bool,
    *,
    after: Callable[["Policy"], tuple[dict[str, Any], list[str]]],
    **more: Any,
) -> None:
    """Learn, save and describe a policy. A run that stops early still saves what it has.

    `after` runs once the policy is safe, and gives more of the result, as data and as lines.
    """
    try:
        policy = learn()
    except BaseException as error:
        if (kept := getattr(error, "policy", None)) is not None:
            _rescue(kept, output)
        raise
    policy.save(output)
    try:
        further, last_lines = after(policy)
    except BaseException:
        typer.echo(f"Saved the policy to {output}.", err=True)
        raise
    result = {
        "output": str(output),
        "actions": policy.actions,
        "settings": dict(policy.settings),
        "notes": policy.notes,
        **more,
        **further,
    }
    lines = list(policy.notes)
    if (curve := policy.learning_curve) is not None and len(curve):
        result["learning_curve"] = curve
        last = curve[-10:, 1]
        lines.append(
            f"Mean return of the last {len(last)} of {len(curve)} episodes: {last.mean():.4g}."
        )
    emit(result, "\n".join([*lines, f"Saved the policy to {output}.", *last_lines]), as_json)


def _may_take_partial(path: Path) -> bool:
    from foretree.policy.policy import load

    try:
        return not is_occupied(path) or _PARTIAL in load(path).notes
    except ForetreeError:
        return False


def _rescue(policy: "Policy", output: Path) -> None:
    """Save a stopped run's policy, never over a finished one.

    A failure to do so must not hide why it stopped.
    """
    try:
        if not _may_take_partial(output):
            output = output.with_name(f"{output.stem}.partial{output.suffix}")
            output = output if _may_take_partial(output) else free_name(output)
        replace(policy, notes=(*policy.notes, _PARTIAL)).save(output)
    except (OSError, ForetreeError) as error:
        typer.echo(f"Stopped early, and the policy so far could not be saved: {error}", err=True)
    else:
        typer.echo(f"Stopped early. The best policy so far is in {output}.", err=True)
