"""`foretree check`, and the options of every command that reads a log."""

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretree.cli.output import Json, emit
from foretree.support.errors import InputError

if TYPE_CHECKING:
    from foretree.data.transitions import Transitions

Logs = Annotated[
    list[str], typer.Argument(metavar="LOG...", help="Files, folders, patterns or a Minari id.")
]
_Text = str | None
_Several = list[str] | None

#: The keywords of `read_log`, with their type and help.
LOG_OPTIONS: dict[str, tuple[Any, str]] = {
    "action": (_Several, "One or more columns of labels, or of numbers."),
    "reward": (_Text, "A column, or SQL such as '-abs(T1 - 45)'; 0 if there is none."),
    "observation": (_Several, "Columns: repeat the option, or use commas or a * pattern."),
    "episode": (_Several, "A column, per-row or per-file."),
    "time": (_Several, "The column that orders an episode's rows, or row-order."),
    "terminated": (_Text, "A flag for rows after which nothing follows."),
    "truncated": (_Text, "A flag for rows where only the record stops."),
    "propensity": (_Text, "The probability of the logged action."),
    "episode_end": (_Text, "How episodes without a flag ended: terminal or cutoff."),
    "time_limit": (int | None, "Episodes of this length were cut off; shorter ones ended."),
    "action_space": (_Text, "Labels (a,b,c), bounds (0:100,-1:1), discrete or continuous."),
    "clip_actions": (bool, "Move actions outside the bounds onto them."),
    "allowed": (_Several, "A flag column for each action, or one that lists those allowed."),
    "next_allowed": (_Several, "The same for the next state."),
    "history": (int | None, "Earlier rows to add to each observation."),
    "ignore": (_Several, "Columns to leave out of the default observation."),
    "categorical": (_Several, "Columns of labels, to be kept exactly as written."),
    "max_gap": (float | None, "Rows further apart in time are not joined."),
    "measured": (_Text, "Whether a row's readings came before or after its action."),
    "stages": (_Several, "For one row per person: the action's column at each stage."),
    "dropouts": (bool | None, "Whether episodes that stop without an outcome were lost to view."),
    "pivot": (_Several, "For one row per reading: the column of names, and that of values."),
    "interval": (_Text, "The time between decisions, such as 5min. Readings are held forward."),
    "time_discount": (_Text, "For uneven steps: a discount per unit of time, such as 0.99/d."),
    "names": (_Several, "The columns' names, for a file with no header."),
    "footer": (int | None, "How many last rows of each file are no data, such as totals."),
    "decimal": (_Text, "The decimal mark, if the file does not make it clear."),
    "missing": (_Several, "What stands for a blank, in place of the usual spellings."),
    "time_format": (_Text, "For dates that are not clear, such as '%d/%m/%Y %H:%M'."),
    "encoding": (_Text, "A text file's encoding, if it is not recognised."),
    "sheet": (_Text, "The sheet of a workbook."),
}


def flag(name: str) -> str:
    """The option that stands for a keyword."""
    return "--" + name.replace("_", "-")


def _spelt(name: str, kind: Any) -> str:
    return f"{flag(name)}/--no-{name}" if kind == bool | None else flag(name)


def with_log_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these of `LOG_OPTIONS` (by default all). Those set arrive as `**options`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[kind, typer.Option(_spelt(name, kind), help=text)],
            )
            for name, (kind, text) in LOG_OPTIONS.items()
            if name in names or not names
        ]

        @functools.wraps(command)
        def run(**given: Any) -> None:
            unset = {p.name for p in shared if given[p.name] is p.default}
            command(**{name: value for name, value in given.items() if name not in unset})

        parameters = [*list(inspect.signature(command).parameters.values())[:-1], *shared]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def read(logs: list[str], options: dict[str, Any], reward_needed: bool = True) -> "Transitions":
    """`read_log` for a command that prints the report, and so needs no warnings."""
    from foretree.logs.findings import LogWarning
    from foretree.logs.read import read_log

    warnings.simplefilter("ignore", LogWarning)
    given = dict(options)
    if "action_space" in given:
        given["action_space"] = _action_space(given["action_space"])
    try:
        return read_log(logs, **given)
    except InputError as error:
        if not reward_needed and "reward" not in options and "reward" in str(error):
            return read(logs, options | {"reward": "0"})
        words = set(re.findall(r"\w+_\w+|(?:(?<=[Ss]et )|(?<= in )|(?<=, and ))\w+", str(error)))
        if flags := [flag(name) for name in LOG_OPTIONS if name in words]:
            raise InputError(f"{error} (Options: {', '.join(flags)})") from None
        raise


@with_log_options()
def check(logs: Logs, json: Json = False, **options: Any) -> None:
    """Say what a log holds, and what is wrong with it."""
    import foretree as ft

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


def typed(text: str) -> Any:
    """A number or a truth value, if the text is one."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)
