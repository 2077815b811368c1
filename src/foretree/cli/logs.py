"""`foretree check`, and the options of every command that reads a log."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

import typer

import foretree as ft
from foretree.cli.options import (
    Json,
    typed,
)
from foretree.cli.results import emit
from foretree.logs.options import Options
from foretree.support.errors import InputError

Logs = Annotated[
    list[str], typer.Argument(metavar="LOG...", help="Files, folders, patterns or a Minari id.")
]
_OPTIONS = {each.name: each for each in fields(Options)}
_SPACES = "Labels (a,b,c), bounds (0:100,-1:1), discrete or continuous."


def flag(name: str) -> str:
    """The option that stands for a keyword."""
    return "--" + name.replace("_", "-")


def _parameter(name: str) -> inspect.Parameter:
    """A keyword of `read_log` as an option. One that takes several values may be repeated."""
    option, spelling = _OPTIONS[name], flag(name)
    kind: Any = option.type if option.type in (bool, bool | None, float | None) else str | None
    if option.type in (int, int | None):
        kind = int | None
    elif "Sequence" in str(option.type):
        kind = list[str] | None
    elif kind == bool | None:
        spelling += f"/--no-{name}"
    meaning = _SPACES if name == "action_space" else option.metadata["help"]
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, typer.Option(spelling, help=meaning)],
    )


def with_log_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these of `Options` (by default all). Those set arrive as `**options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        shared = list(map(_parameter, names or _OPTIONS))

        @functools.wraps(command)
        def run(**given: Any) -> None:
            unset = {p.name for p in shared if given[p.name] is p.default}
            command(**{name: value for name, value in given.items() if name not in unset})

        parameters = [*list(inspect.signature(command).parameters.values())[:-1], *shared]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def read(logs: list[str], options: dict[str, Any], reward_needed: bool = True) -> "ft.Transitions":
    """`read_log` for a command that prints the report, and so needs no warnings."""
    from foretree.logs.findings import LogWarning

    warnings.simplefilter("ignore", LogWarning)
    given = dict(options)
    if "action_space" in given:
        given["action_space"] = _action_space(given["action_space"])
    try:
        return ft.read_log(logs, **given)
    except InputError as error:
        if not reward_needed and "reward" not in options and "reward" in str(error):
            return read(logs, options | {"reward": "0"})
        words = set(re.findall(r"\w+_\w+|(?:(?<=[Ss]et )|(?<= in )|(?<=, and ))\w+", str(error)))
        if flags := [flag(name) for name in _OPTIONS if name in words]:
            raise InputError(f"{error} (Options: {', '.join(flags)})") from None
        raise


@with_log_options()
def check(logs: Logs, json: Json = False, **options: Any) -> None:
    """Say what a log holds, and what is wrong with it."""

    report = ft.check(read(logs, options))
    emit(report.to_json(), str(report), json)


def _action_space(text: str) -> Any:
    """'discrete', 'continuous', labels such as 0,2,7, or bounds such as 0:100,-5:-1."""
    if text in ("discrete", "continuous"):
        return text
    pieces = [piece.strip() for piece in text.split(",")]
    bounds = [list(map(typed, piece.split(":"))) for piece in pieces]
    if all(len(pair) == 2 and not any(isinstance(x, str) for x in pair) for pair in bounds):
        from foretree.data.actions import bounded

        return bounded(*zip(*bounds, strict=True))
    labels = list(map(typed, pieces))
    return pieces if any(isinstance(label, str) for label in labels) else labels
