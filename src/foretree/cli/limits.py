"""The options that say how a plant may be run, and what its action does not move."""

from typing import Annotated, Any

import typer

from foretree.support.errors import InputError

MaxMove = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[ACTION=]AMOUNT",
        help="The most that the action may change in a step. By name, it may be repeated.",
    ),
]
MinHold = Annotated[int | None, typer.Option(help="The fewest steps to keep an action for.", min=1)]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        "--keep-within",
        "--keep",
        metavar="COLUMN=LOW:HIGH",
        help="A band to hold a column in; one end may be empty. May be repeated.",
    ),
]
Disturbances = Annotated[
    list[str] | None,
    typer.Option(
        "--disturbance",
        metavar="COLUMN",
        help="Repeat it for each column that the action does not move. By default they are found.",
    ),
]


def moves(texts: list[str] | None) -> Any:
    """`max_move`, from `5`, or from `valve=5` for each action."""
    if not texts:
        return None
    named = _by_name(texts, "--max-move")
    try:
        amounts = {name: float(text) for name, text in named.items()}
    except ValueError:
        amounts = {}
    if not amounts or ("" in amounts and len(amounts) > 1):
        raise InputError(
            f"--max-move takes one number, or ACTION=AMOUNT for each action; not {' '.join(texts)}."
        )
    return amounts.get("", amounts)


def bands(texts: list[str] | None) -> dict[str, tuple[float | None, float | None]] | None:
    """`keep`, from `inside=20:23` or `level=:90`."""
    found = {}
    for name, text in _by_name(texts or [], "--keep-within").items():
        try:
            low, high = (float(end) if end.strip() else None for end in text.split(":"))
        except ValueError:
            low = high = None
        if not name or low is high is None:
            given = f"{name}={text}" if name else text
            raise InputError(
                f"--keep-within takes COLUMN=LOW:HIGH, such as inside=20:23; not {given!r}."
            )
        found[name] = low, high
    return found or None


def disturbed(texts: list[str] | None, columns: list[str]) -> list[str] | None:
    """`disturbances`. As in the other options, commas part the names, unless one holds a comma."""
    if not texts:
        return None
    return [x.strip() for text in texts for x in ([text] if text in columns else text.split(","))]


def _by_name(texts: list[str], option: str) -> dict[str, str]:
    named: dict[str, str] = {}
    for text in texts:
        name, _, value = (piece.strip() for piece in text.rpartition("="))
        if name in named:
            raise InputError(f"{option} gives {name or 'a value'} twice.")
        named[name] = value
    return named
