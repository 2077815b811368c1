"""The options that several commands share, and how their text is read."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import foretree as ft
from foretree.support.errors import InputError


def repeatable(flags: str, form: str, meaning: str) -> Any:
    return typer.Option(*flags.split(), metavar=form, help=f"{meaning} May be repeated.")


Texts = list[str] | None
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace a file, whatever it holds.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.", min=0)]
Saved = Annotated[Path, typer.Argument(help="A saved policy.")]
Output = Annotated[Path, typer.Option(help="Where to save the policy.")]
Report = Annotated[Path | None, typer.Option(help="An HTML page to write.")]
Discount = Annotated[float, typer.Option(help="What a reward one step later is worth, 0 to 1.")]
Horizon = Annotated[int | None, typer.Option(help="Steps to look ahead. Default: measured.")]
Choices = Annotated[Texts, repeatable("--set", "NAME=VALUE", "Fix a choice by hand.")]
MinHold = Annotated[int | None, typer.Option(help="The fewest steps to keep an action for.", min=1)]
MaxMove = Annotated[
    Texts,
    repeatable("--max-move", "[ACTION=]AMOUNT", "The most that the action may change in a step."),
]
Disturbances = Annotated[
    Texts,
    repeatable(
        "--disturbance",
        "COLUMN",
        "A column that the action does not move. By default they are found.",
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Compute on this scheduler's Dask cluster.")
]


def computing_on(scheduler: str | None) -> AbstractContextManager[None]:
    return nullcontext() if scheduler is None else ft.cluster(scheduler)


def assignments(texts: Texts, usage: str, value: Callable[[str], Any]) -> dict[str, Any]:
    """Each NAME=VALUE of an option, whose `usage` is such as `--budget ACTION=SHARE`."""
    (option, form), found = usage.split(), {}
    for text in texts or ():
        # Only a keyword has no = in it. An action's label may.
        pieces = text.partition("=") if form.startswith("NAME") else text.rpartition("=")
        name, equals, given = map(str.strip, pieces)
        if name in found:
            raise InputError(f"{option} gives {name or 'a value'} twice.")
        try:
            if not (name and equals) and not (form.startswith("[") and texts == [text]):
                raise ValueError
            found[name] = value(given)
        except ValueError:
            raise InputError(f"{option} takes {form}, not {text!r}.") from None
    return found


def keywords(texts: Texts, option: str) -> dict[str, Any]:
    """A value is JSON if it can be, and text if not."""

    def value(text: str) -> Any:
        with suppress(ValueError):
            return json.loads(text.lower() if text in ("True", "False") else text)
        return text

    pairs = assignments(texts, f"{option} NAME=VALUE", value).items()
    return {name.replace("-", "_"): each for name, each in pairs}


def chosen(settings: Texts, **own: Any) -> dict[str, Any]:
    """The learner's keywords: those of `--set`, and those with options of their `own`."""
    choices, given = keywords(settings, "--set"), {k: x for k, x in own.items() if x is not None}
    for name in choices.keys() & {*given, "data", "env", "steps", "discount", "seed", "callback"}:
        raise InputError(f"--set cannot give {name}: it is set another way.")
    return given | choices


def moves(texts: Texts) -> Any:
    """`max_move`, from `5`, or from `valve=5` for each action."""
    amounts = assignments(texts, "--max-move [ACTION=]AMOUNT", float)
    return amounts.get("", amounts or None)


def disturbed(texts: Texts, columns: list[str]) -> Texts:
    """As in the other options, commas part the names, unless one holds a comma."""
    names = (x for text in texts or () for x in ([text] if text in columns else text.split(",")))
    return [name.strip() for name in names] or None


def typed(text: str) -> Any:
    """A number or a truth value, if the text is one."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)
